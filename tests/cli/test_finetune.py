"""`froog finetune`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from language_support import BOS, CHATML, TURN_END, write_model, write_tokenizer
from PIL import Image
from support import missing, need

import froog
from froog import models, nn
from froog.cli.finetuning import checkpoint, examples, rows, steps
from froog.cli.finetuning import run as running
from froog.cli.finetuning.examples import Example

FILES = Path(__file__).parents[1] / "files"
PAIRS = [{"prompt": f"{n}?", "completion": "frög" + "!" * (n % 3)} for n in range(10)]
TALK = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, "abcd")]


def lines(values):
    return "".join(json.dumps(value, ensure_ascii=False) + "\n" for value in values)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = write_model(tmp_path_factory.mktemp("llama"), num_hidden_layers=1)
    (folder / "pairs.jsonl").write_text(lines(PAIRS), "utf-8")
    return folder


@pytest.fixture
def options(folder):
    return (
        "finetune",
        "--weights",
        folder,
        "--data",
        folder / "pairs.jsonl",
        "--batch-size",
        4,
        "--device",
        "cpu",
    )


def weights(folder):
    return np.concatenate(
        [x.numpy().ravel() for x in froog.load(Path(folder, "adapter_model.safetensors")).values()]
    )


def read(tmp_path, text):
    (tmp_path / "data").write_bytes(text if isinstance(text, bytes) else text.encode())
    return rows.read(str(tmp_path / "data"))


def test_files_are_read_alike_however_they_were_saved(tmp_path):
    values = [PAIRS[0], {"text": "a\u2028b", "id": 7}, {"messages": TALK}]
    clean = [row[1:] for row in read(tmp_path, lines(values))]
    assert [row[1:] for row in read(tmp_path, lines(values).replace("user", "User "))] == clean
    assert clean[1][0] == "a\u2028b"
    for text in lines(values), json.dumps(values), json.dumps(values, indent=2):
        for saved in (
            "\ufeff" + text,
            text.replace("\n", "\r\n"),
            "\n" + text.replace("\n", "\n \n"),
            text.strip(),
        ):
            assert [row[1:] for row in read(tmp_path, saved)] == clean


@pytest.mark.parametrize(
    "bad, words",
    [
        ('{"text": "a"', "not valid JSON"),
        ('"text"', "must be an object"),
        ('{"question": "a"}', "needs .*question"),
        ('{"text": 7}', "must be a string"),
        ('{"text": " "}', "empty"),
        ('{"text": "a", "text": "b"}', "twice"),
        ('{"prompt": "a", "completion": ""}', "no reply"),
        ('{"messages": [{"role": "user", "content": "a"}]}', "no reply"),
        ('{"messages": [{"role": "bot", "content": "a"}]}', "message 1: its role is 'bot'"),
        ('{"messages": [{"role": "user"}]}', 'no "content"'),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, bad, words):
    for text in (
        f'{{"text": "a"}}\r\n\r\n{bad}\r\n{{"text": "b"}}',
        f'[\n{{"text": "a"}},\n{bad},\n{{"text": "b"}}]',
    ):
        with pytest.raises(ValueError, match=f"data, line 3: .*{words}"):
            read(tmp_path, text)


@pytest.mark.parametrize(
    "text, words",
    [
        ("", "no rows"),
        ('[{"text": "a"},', "cut short"),
        ('{"text": "a"}\n{"text": "é"}'.encode("cp1252"), "2: .*UTF-8"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, words):
    with pytest.raises(ValueError, match=words):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "template, value, longest, learnt",
    [
        (CHATML, {"messages": TALK}, 99, [[*b"b", TURN_END, *b"d", TURN_END]]),
        (CHATML, {"prompt": TALK[:3], "completion": TALK[3:]}, 99, [[*b"d", TURN_END]]),
        (CHATML, {"prompt": "a", "completion": "</s>"}, 99, [[*b"</s>", TURN_END]]),
        (None, {"prompt": "a", "completion": "bc"}, 99, [[*b"bc", TURN_END]]),
        (CHATML, {"text": "abcd"}, 3, [[*b"abc"], [*b"d", TURN_END]]),
        (  # old replies are written otherwise than the last, and nothing ends them
            "{% for m in messages %}{{ '>' * (loop.last and m.role != 'user') }}{{ m.content }}{% endfor %}",
            {"messages": TALK},
            99,
            [[*b">b", TURN_END], [*b">d", TURN_END]],
        ),
    ],
    ids=range(6),
)
def test_the_replies_and_their_end_tokens_count(folder, tmp_path, template, value, longest, learnt):
    tokenizer = models.load(
        weights=write_tokenizer(shutil.copytree(folder, tmp_path / "m"), template)
    ).tokenizer
    found = examples.of_rows(read(tmp_path, lines([value])), tokenizer, longest, 260)
    assert [ids[counted + 1].tolist() for ids, counted in found] == learnt
    assert template or found[0].ids[0] == BOS


def test_each_token_weighs_the_same_however_the_batch_is_cut(folder, monkeypatch, device):
    """Padding is token 0, which here is also a token to learn."""
    monkeypatch.setattr(steps, "_CPU_TOKENS", 32)
    monkeypatch.setattr(steps, "_GPU_TOKENS", 32)
    sizes = {30: 1, 12: 3, 9: 2}  # tokens, and how many of the last ones count
    batch = [
        Example(np.append(np.random.randint(256, size=n), 0), np.arange(n - m, n)) for n, m in sizes.items()
    ]
    model = nn.add_lora(models.load(weights=folder)).to(device)
    work = steps.Steps(model, [batch])
    assert len(work.packer.arrays(batch)) == 2
    total = sum(
        nn.functional.cross_entropy(model(ids[None])[0][counted], ids[counted + 1], reduction="sum")
        for ids, counted in batch
    )
    (total / 6).backward()
    expected = np.concatenate([each.grad.numpy().ravel() for each in work.trained])
    assert work.loss([batch]) == pytest.approx(total.item() / 6, rel=1e-4)
    assert work.train(batch, lr=0.0) == pytest.approx(total.item() / 6, rel=1e-4)
    clipped = expected / max(np.linalg.norm(expected), 1)
    np.testing.assert_allclose(work.weights.grad.numpy(), clipped, atol=1e-5)


def test_a_quantised_model_learns_its_replies(run, options):
    more = "--quantize", 8, "--epochs", 25, "--lr", 0.02, "--recompute", "--plot", "losses.png"
    report, err = run(*options, *more, "--out", "frog", "--json")
    assert report["validation_loss"] < report["validation_loss_before"] / 3 and "epoch 25/25" in err
    assert Image.open("losses.png").width > 500
    reply = models.chat(models.load(adapter="frog"), [{"role": "user", "content": "3?"}], 20, temperature=0)
    assert ("".join(reply).rstrip("!"), reply.ending) == ("frög", "end")


def test_a_run_that_is_cut_resumes_to_the_same_adapter(run, options, monkeypatch):
    whole, _ = run(*options, "--epochs", 2, "--out", "whole", "--json")
    train, count = steps.Steps.train, iter(range(4))

    def dying(*arguments):
        if next(count, None) is None:
            raise OSError("the power is gone")
        return train(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(running, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(steps.Steps, "train", dying)
        run(*options, "--epochs", 2, "--out", "cut", status=1)
    assert "has 0.001" in run("finetune", "--out", "cut", "--resume", "--lr", 1, status=1)[1]
    Path("other").write_text(lines(PAIRS[::-1]), "utf-8")
    assert (
        "not what the run began"
        in run("finetune", "--out", "cut", "--resume", "--data", "other", status=1)[1]
    )
    resumed, err = run("finetune", "--out", "cut", "--resume", "--device", "cpu", "--json")
    assert "from step 4" in err and resumed["history"] == whole["history"]
    np.testing.assert_array_equal(weights("cut"), weights("whole"))


def test_two_ranks_train_what_one_does(run, options):
    need("mpi4py")
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if not launcher:
        missing("there is no mpiexec")
    one, _ = run(*options, "--epochs", 2, "--out", "one", "--json")  # the last batch has one row
    command = [
        launcher,
        "-n",
        2,
        sys.executable,
        "-m",
        "froog",
        *options,
        "--epochs",
        2,
        "--out",
        "two",
        "--json",
    ]
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["validation_loss"] == pytest.approx(one["validation_loss"], rel=1e-4)
    np.testing.assert_allclose(weights("two"), weights("one"), atol=1e-4)


def test_a_checkpoint_of_version_1_resumes(run):
    Path("old").mkdir()
    shutil.copy(FILES / "finetune-v1.safetensors", Path("old", checkpoint.NAME))
    Path("data").write_text(lines(PAIRS), "utf-8")
    moved = "--data", "data", "--weights", FILES / "decoder-v1.safetensors"
    report, err = run("finetune", "--out", "old", "--resume", *moved, "--epochs", 2, "--json")
    assert "from step 2" in err and report["steps"] == 4
    assert report["validation_loss"] < report["history"][0]["validation_loss"]
