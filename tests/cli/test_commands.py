"""The commands, as their users meet them."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from app_support import (
    hub_folder,
    lite0_weights,
    photo,
    serving,
    write_crops,
    write_idx_set,
    write_idx_squares,
)
from PIL import Image, ImageOps
from support import need

import froog
from froog import cli, formats, models
from froog.cli import training

FILES = Path(__file__).parents[1] / "files"


def assert_same_weights(first, second):
    first, second = froog.load(first), froog.load(second)
    assert first.keys() == second.keys()
    for key in first:
        np.testing.assert_array_equal(first[key].numpy(), second[key].numpy(), err_msg=key)


def test_the_main_job_and_classifying_with_its_result(run, tmp_path):
    done = subprocess.run([sys.executable, "-m", "froog", "train", "--json"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["test_accuracy"] >= 0.96 and report["seconds"] > 0 and "epoch 1/" in done.stderr
    assert (report["device"], report["ranks"]) == (froog.best_device(), 1)

    (tmp_path / "digits").mkdir()
    digits = froog.data.digits()
    for index, image in enumerate(digits.test_images[:40, 0]):
        drawing = Image.fromarray(np.uint8(image * 255))
        on_paper = ImageOps.expand(ImageOps.invert(drawing.resize((140, 140))), (10, 60, 90, 5), "white")
        (on_paper if index % 2 else drawing).save(tmp_path / "digits" / f"{index:02}.png")
    found, _ = run("classify", "digits", "--weights", report["weights"], "--json")
    guesses = [int(result["top"][0]["label"]) for result in found["results"]]
    assert np.mean(guesses == digits.test_labels[:40]) >= 0.9


def test_eager_and_compiled_training_agree(run, tmp_path, device):
    options = "--data", write_idx_set(tmp_path / "set"), "--epochs", 2, "--batch-size", 20, "--device", device
    compiled, eager, other = (
        run("train", *options, *more, "--json")[0] for more in ([], ["--eager"], ["--seed=1"])
    )
    assert compiled["test_loss"] == pytest.approx(eager["test_loss"], rel=1e-2)
    assert compiled["test_loss"] != other["test_loss"] and compiled["device"] == device


@pytest.mark.parametrize(
    "arguments, status, message",
    [
        ("train --data nowhere", 1, "nowhere is not a folder"),
        ("train --data .", 1, "no subfolder with pictures"),
        ("train --device abacus", 1, "unknown device 'abacus'"),
        ("train --model vgg", 1, "unknown model 'vgg'"),
        ("train --model resnet18", 1, "use convnet or mlp"),
        ("train --pretrained", 1, "no pretrained weights"),
        ("train --out .", 1, "is a folder"),
        ("train --plot curves.xyz", 1, "must end in .png"),
        ("train --model mlp --lr 1e30", 1, "diverged"),
        ("train --epochs 0", 2, "whole number from 1"),
        ("train --lr nan", 2, "above 0"),
        ("classify gone.jpg", 1, "gone.jpg: No such file"),
        ("classify .", 1, "holds no pictures"),
        ("generate hi --weights gone", 1, "gone: No such file"),
        ("generate hi --model resnet18", 1, "not a model of text"),
        ("generate hi --temperature -1", 2, "0 or more"),
    ],
)
def test_bad_input_is_explained(run, arguments, status, message):
    out, err = run(*arguments.split(), status=status)
    assert message in err and not out


def test_train_and_val_folders_are_the_two_parts(run, tmp_path):
    write_crops(tmp_path / "set" / "Train", {"cat": "chelsea.png", "cup": "coffee.png"}, 8)
    write_crops(tmp_path / "set" / "val", {"cup": "coffee.png"}, 3)
    options = "train", "--data", "set", "--model", "mlp", "--size", "12", "--epochs", "20", "--eager"
    report, notices = run(*options, "--json")
    assert "on 16 images of 2 classes" in notices and report["classes"] == ["cat", "cup"]
    assert report["test_accuracy"] > 0.5  # so the one class of val/ kept its number
    write_crops(tmp_path / "set" / "val", {"dog": "chelsea.png"}, 1)
    assert f"has the class dog, which {Path('set', 'Train')} lacks" in run(*options, status=1)[1]


def test_a_truncated_data_file_is_named(run, tmp_path):
    path = write_idx_set(tmp_path / "set") / "t10k-images-idx3-ubyte.gz"
    path.write_bytes(path.read_bytes()[:500])
    assert f"{path}: it is truncated" in run("train", "--data", path.parent, status=1)[1]


@pytest.mark.parametrize("stop, status", [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_stopped_process_resumes_exactly(run, tmp_path, stop, status):
    options = ["train", "--model", "mlp", "--epochs", "12", "--batch-size", "50", "--device", "cpu"]
    whole, _ = run(*options, "--out", "whole.safetensors", "--json")
    with subprocess.Popen(
        [sys.executable, "-m", "froog", *options], stderr=subprocess.PIPE, text=True
    ) as process:
        while not (tmp_path / "froog-model.checkpoint.safetensors").exists() and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(stop)
        said = process.stderr.read()
        assert "Traceback" not in said and process.wait() == status
        assert stop == signal.SIGKILL or "add --resume --out froog-model.safetensors" in said
    assert "cannot resume with --lr 0.1" in run("train", "--resume", "--lr", 0.1, status=1)[1]
    resumed, err = run("train", "--resume", "--device", "cpu", "--json")
    assert "from step" in err and resumed["history"] == whole["history"]
    assert_same_weights("whole.safetensors", "froog-model.safetensors")


def interrupt_at(step, patch):
    schedule = training.schedule

    def interrupting(done, steps):
        if done == step:
            signal.raise_signal(signal.SIGINT)
        return schedule(done, steps)

    patch.setattr(training, "schedule", interrupting)


def test_resuming_repeats_augmentation_and_dropout(run, tmp_path, monkeypatch):
    folder = write_crops(tmp_path / "photos", {"cat": "chelsea.png", "coffee": "coffee.png"}, 5)
    options = ["train", "--data", folder, "--weights", lite0_weights(), "--size", 40, "--batch-size", 4]
    options += ["--epochs", 2, "--device", "cpu", "--eager"]
    run(*options, "--out", "whole.safetensors")
    with monkeypatch.context() as patch:
        interrupt_at(2, patch)
        assert "--resume" in run(*options, status=130)[1]
    (folder / "cat" / "0.JPG").rename(tmp_path / "0.JPG")
    assert "not what the run began with" in run(*options, "--resume", status=1)[1]
    (tmp_path / "0.JPG").rename(folder / "cat" / "0.JPG")
    run(*options, "--resume")
    assert_same_weights("whole.safetensors", "froog-model.safetensors")


def test_forgetting_resume_keeps_each_unfinished_or_unreadable_run(run, tmp_path, monkeypatch):
    checkpoint, before = tmp_path / "froog-model.checkpoint.safetensors", []
    froog.save({"version": 2, "settings": {}}, checkpoint)
    for step in 1, 2:
        before.append(checkpoint.read_bytes())
        with monkeypatch.context() as patch:
            interrupt_at(step, patch)
            run("train", "--model", "mlp", "--epochs", 1, status=130)
    assert [Path(f"{checkpoint}{end}").read_bytes() for end in (".old", ".old2")] == before


@pytest.mark.parametrize(
    "key, damage, message",
    [
        (
            "random",
            lambda old: [*old[:2], 2**31 - 1, *old[3:]],
            "'position' should be a number from 0 to 624",
        ),
        ("losses", lambda old: old[1:], "disagree on how far"),
        ("predictions", lambda old: np.full((2, 8), 2), "not among the model's classes"),
        ("settings", lambda old: old | {"lr": -1.0}, "'lr' should be a number"),
    ],
)
def test_a_checkpoint_that_would_mislead_is_refused(run, tmp_path, key, damage, message):
    state = froog.load(source := FILES / "checkpoint-v1.safetensors")
    damaged = state | {key: damage(state[key])}
    froog.save(damaged, "froog-model.checkpoint.safetensors", formats._metadata(source))
    _, err = run("train", "--resume", "--data", write_idx_squares(tmp_path / "set"), status=1)
    assert "cannot resume from froog-model.checkpoint.safetensors" in err and message in err


def test_files_of_version_1_still_work(run, tmp_path):
    model = models.load(weights=FILES / "model-v1.safetensors")
    assert model.classes == ("0", "1") and model.preprocessing.shape == (1, 2, 2)
    shutil.copy(FILES / "checkpoint-v1.safetensors", "froog-model.checkpoint.safetensors")
    report, err = run("train", "--resume", "--data", write_idx_squares(tmp_path / "set"), "--json")
    assert "from step 3" in err and report["test_accuracy"] == 1
    for key, value in froog.load(report["weights"]).items():
        np.testing.assert_allclose(value.numpy(), model.state_dict()[key].numpy(), atol=1e-4)


def test_fine_tuning_a_pretrained_resnet(run, tmp_path):
    need("matplotlib")
    hub_folder("timm/resnet18.a1_in1k")
    classes = {"chat é": "chelsea.png", "$\\coffee{$": "coffee.png", "火箭": "rocket.jpg"}
    folder = write_crops(tmp_path / "photos", classes, 10)
    (folder / "chat é" / "broken.jpg").write_bytes(b"\xff\xd8\xff")
    options = "--model", "resnet18", "--pretrained", "--size", 64, "--epochs", 4, "--batch-size", 8
    report, err = run("train", "--data", folder, *options, "--plot", "plots/run.png", "--json")
    assert report["test_accuracy"] > 0.8 and "broken.jpg" in err
    assert np.asarray(Image.open("plots/run.png")).std() > 10
    found, _ = run("classify", *map(photo, classes.values()), "--weights", report["weights"], "--json")
    assert [result["top"][0]["label"] for result in found["results"]] == list(classes)
    assert sum(guess["probability"] for guess in found["results"][0]["top"]) == pytest.approx(1, abs=1e-5)


def test_classify_goes_on_after_a_bad_file(run, tmp_path, device):
    need("matplotlib")
    hub_folder("timm/resnet18.a1_in1k")
    (tmp_path / "bad.jpg").write_text("not a picture")
    with serving(photo("coffee.png").parent) as url:
        sources = photo("chelsea.png"), "bad.jpg", f"{url}/gone.png", f"{url}/coffee.png"
        options = "--model", "resnet18", "--top", 2, "--device", device, "--plot", "x.svg", "--json"
        report, err = run("classify", *sources, *options, status=1)
    cat, coffee = (result["top"] for result in report["results"])
    assert "cat" in cat[0]["label"] and coffee[0]["label"] == "espresso" and len(cat) == 2
    assert [error["image"] for error in report["errors"]] == list(sources[1:3]) and "bad.jpg" in err
    assert "espresso" in Path("x.svg").read_text()


def test_classify_prints_five_classes_and_viz_needs_no_display(run, monkeypatch):
    need("matplotlib").use("agg")
    monkeypatch.setenv("VIZ", "1")
    out, err = run("classify", photo("coffee.png"), "--weights", lite0_weights())
    assert len(out.splitlines()) == 7 and "%  espresso" in out and "1 picture in" in out
    assert "froog-classify.png" in err and Path("froog-classify.png").exists()


def test_weights_that_cannot_be_fetched_come_with_advice(tmp_path):
    env = {**os.environ, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    command = [sys.executable, "-m", "froog", "classify", photo("coffee.png")]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert all(word in done.stderr for word in ("timm/efficientnet_b0", "--weights", "--model resnet18"))


@pytest.fixture
def small_gpt(tmp_path):
    """A folder with a random model that has one token for each byte."""
    need("tokenizers")  # the file is written by hand, since the library's versions build one differently
    letters = map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])  # GPT-2's, for the 256 bytes
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    pieces = {"type": "BPE", "vocab": {letter: i for i, letter in enumerate(letters)}, "merges": []}
    tokenizer = {"version": "1.0", "model": pieces, "pre_tokenizer": byte_level, "decoder": byte_level}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    models.save(models.GPT2(256, 100, width=16, layers=1, heads=2), tmp_path / "model.safetensors")
    return tmp_path


def test_streamed_text_is_the_whole_text_and_follows_the_seed(run, small_gpt):
    options = "generate", "é", "--weights", small_gpt, "--tokens", 90, "--top-k", 0
    first, again, other = (run(*options, "--seed", seed, "--json")[0] for seed in (1, 1, 2))
    assert first["tokens"] == again["tokens"] != other["tokens"] and len(first["tokens"]) == 90
    assert any(128 < ord(character) < 0xFFFD for character in first["completion"])
    assert run(*options, "--seed", 1)[0] == cli.common.printable(first["text"]) + "\n"


def test_generate_at_the_limits_of_the_context(run, small_gpt):
    assert "prompt has 100 tokens" in run("generate", "x" * 100, "--weights", small_gpt, status=1)[1]
    report, err = run("generate", "x" * 98, "--weights", small_gpt, "--json")
    assert len(report["tokens"]) == 2 and "room for only 2" in err
    assert len(run("generate", "", "--weights", small_gpt, "--json")[0]["tokens"]) == 50


def test_devices_says_what_works_and_why_not(run):
    report, _ = run("devices", "--json")
    devices = {device["name"]: device for device in report["devices"]}
    assert devices.keys() >= froog.core.devices.MODULES.keys() and devices[report["default"]]["available"]
    assert all(device["description" if device["available"] else "reason"] for device in devices.values())
    assert len(run("devices")[0].splitlines()) >= len(devices)
