"""The models against timm, efficientnet-pytorch and transformers, and their files.

FROOG_TEST_LARGE=1 adds the larger checkpoints and variants.
"""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from app_support import hub_folder, import_timm, lite0_weights, photo
from support import need

import froog
from froog import models, optim
from froog.models import hub
from froog.nn import functional as F

torch = need("torch")
large = pytest.mark.skipif(os.environ.get("FROOG_TEST_LARGE") != "1", reason="set FROOG_TEST_LARGE=1")


def larger(*names):
    return [pytest.param(name, marks=large) for name in names]


def logits(model, x, mode=lambda fn: fn, device="cpu"):
    model.to(device)
    with froog.no_grad():
        return mode(model)(froog.Tensor(x, device=device)).numpy()


def assert_matches(model, reference, x, **where):
    with torch.no_grad():
        expected = reference.eval()(torch.from_numpy(x)).numpy()
    assert np.abs(expected[0] - expected[1]).max() > 0.05, "the reference ignores its input"
    # On CUDA, convolutions round their inputs to TF32.
    tolerance = 5e-2 if where.get("device", "cpu").startswith("cuda") else 1e-3
    np.testing.assert_allclose(logits(model, x, **where), expected, atol=tolerance)


def photos(preprocessing):
    return np.stack([preprocessing(photo(name)) for name in ("chelsea.png", "coffee.png")])


def calibrated(reference, size):
    """Random weights with the batch-norm statistics of real activations, so that the input matters."""
    for module in reference.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            torch.nn.init.uniform_(module.weight, 0.5, 1.0)
            torch.nn.init.normal_(module.bias, std=0.3)
    preprocessing, rng = froog.data.Preprocessing((size, size)), np.random.default_rng(0)
    x = np.stack([preprocessing(photo(name), rng) for name in ("chelsea.png", "coffee.png") * 4])
    with torch.no_grad():
        reference.train()(torch.from_numpy(x))
    return x[:2]


@pytest.mark.parametrize(
    "name",
    ["efficientnet_b0", "tf_efficientnet_b2"]
    + larger("efficientnet_b1", "efficientnet_b3", *(f"tf_efficientnet_b{n}" for n in range(4, 9))),
)
def test_efficientnet_matches_timm(tmp_path, name):
    timm = import_timm()
    torch.manual_seed(0)
    reference = timm.create_model(name)
    x = calibrated(reference, 76)  # halving gives both even and odd sizes, which are padded differently
    timm.models._hub.save_for_hf(reference, tmp_path, safe_serialization=True)
    model = models.load(weights=tmp_path)
    assert_matches(model, reference, x)
    config = reference.pretrained_cfg
    assert (
        model.preprocessing.shape == config["input_size"] and model.preprocessing.crop == config["crop_pct"]
    )
    torch.save(reference.state_dict(), tmp_path / f"{name}_aa-0123.pth")
    assert_matches(models.load(weights=tmp_path / f"{name}_aa-0123.pth"), reference, x)


@pytest.mark.parametrize("variant", ["b1", "b3", "b4", "b5", "b6", "b7", "b8", *larger("l2")])
def test_every_efficientnet_has_timms_shapes(variant):
    with torch.device("meta"):
        reference = import_timm().create_model(f"efficientnet_{variant}", pretrained=False)
    with froog.nn.init._skipped():
        state = models.EfficientNet(variant).state_dict()
    assert {k: v.shape for k, v in state.items()} == {k: v.shape for k, v in reference.state_dict().items()}


@pytest.mark.parametrize("name", ["efficientnet-b0", *larger("efficientnet-b3")])
def test_efficientnet_matches_efficientnet_pytorch(tmp_path, name):
    torch.manual_seed(0)
    reference = need("efficientnet_pytorch").EfficientNet.from_name(name, image_size=76)
    x = calibrated(reference, 76)
    torch.save(reference.state_dict(), tmp_path / "adv-weights.pth", _use_new_zipfile_serialization=False)
    model = models.load(name, tmp_path / "adv-weights.pth")
    assert_matches(model, reference, x)
    assert model.preprocessing.mean == (0.5, 0.5, 0.5)


def test_real_lite0_weights_recognise_real_photos(mode, device):
    model = models.load(weights=lite0_weights())
    cat, coffee = logits(model, photos(model.preprocessing), mode, device).argmax(axis=1)
    assert "cat" in model.classes[cat] and model.classes[coffee] == "espresso"


def test_an_efficientnet_of_unknown_origin_gets_a_warning(tmp_path):
    with froog.nn.init._skipped():
        froog.save(models.EfficientNet("b0").state_dict(), tmp_path / "w")
    with pytest.warns(UserWarning, match="tf_efficientnet_b0"):
        assert not models.load("efficientnet-b0", tmp_path / "w").style.tensorflow
    assert models.load("tf_efficientnet_b0", tmp_path / "w").style.tensorflow
    with pytest.raises(ValueError, match="is for efficientnet-b0, not efficientnet-b1"):
        models.load("efficientnet_b1", tmp_path / "w")


def test_efficientnet_trains_and_drops_blocks_at_random():
    model = models.EfficientNet("b0", classes=2, dropout=0.0)
    x, y = froog.Tensor(np.random.randn(8, 3, 32, 32).astype(np.float32)), froog.asarray([0, 1] * 4)
    with froog.no_grad():
        assert model(x).tolist() != model(x).tolist()
    opt, losses = optim.Adam(model.parameters(), lr=1e-3), []
    for _ in range(3):
        froog.seed(0)
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        opt.step()
        losses.append(loss.item())
    assert all(parameter.grad is not None for parameter in model.parameters()) and losses[-1] < losses[0]


@pytest.mark.parametrize("name", ["resnet18", *larger("resnet50")])
def test_pretrained_resnet_matches_timm(name, mode, device):
    folder = hub_folder(f"timm/{name}.a1_in1k")
    reference = import_timm().create_model(name)
    reference.load_state_dict(need("safetensors.torch").load_file(folder / "model.safetensors"))
    model = models.load(name)
    assert not model.training and model.preprocessing.crop == 0.95
    assert_matches(model, reference, photos(model.preprocessing), mode=mode, device=device)


def test_resnet50_matches_timm(tmp_path):
    torch.manual_seed(0)
    reference = import_timm().create_model("resnet50", num_classes=7)
    x = calibrated(reference, 64)
    wrapped = {"epoch": 3, "state_dict": {f"module.{k}": v for k, v in reference.state_dict().items()}}
    torch.save(wrapped, tmp_path / "w.pt")
    assert_matches(models.load("resnet50", tmp_path / "w.pt"), reference, x)


@pytest.mark.parametrize("name", ["distilgpt2", *larger("gpt2")])
def test_pretrained_gpt2_matches_transformers(name):
    folder = hub_folder(models.loading.REPOSITORIES[name], "tokenizer.json")
    reference = need("transformers").GPT2LMHeadModel.from_pretrained(folder).eval()
    tokenizer = need("tokenizers").Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode("The frog sat on a log, and after a while it began to think about").ids
    with torch.no_grad():
        expected = reference(torch.tensor([prompt])).logits.numpy()
        text = reference.generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False)[0].tolist()
    model = models.load(name)
    np.testing.assert_allclose(logits(model, np.array([prompt])), expected, atol=1e-3)
    assert prompt + list(models.generate(model, prompt, 20, temperature=0)) == text


@pytest.fixture
def small_gpt():
    model = models.GPT2(vocabulary=40, context=70, width=16, layers=2, heads=2).eval()
    for parameter in model.parameters():
        froog.nn.init.normal_(parameter, std=0.5)
    return model


@pytest.mark.parametrize("length", [1, 32, 33, 65])
def test_the_cache_gives_what_the_whole_sequence_gives(small_gpt, device, length):
    text = np.random.randint(40, size=length).tolist()
    text += models.generate(small_gpt.to(device), text, 70 - length, temperature=0)
    assert (
        logits(small_gpt, np.array([text]), device=device)[0, length - 1 : -1].argmax(1).tolist()
        == text[length:]
    )


def test_generation_traces_twice_at_most(small_gpt, monkeypatch):
    traces, extend = [], models.GPT2._extend
    monkeypatch.setattr(models.GPT2, "_extend", lambda *args: (traces.append(1), extend(*args))[1])
    assert len(list(models.generate(small_gpt, [1] * 40, 30))) == 30 and len(traces) == 2


def test_text_past_the_context_is_refused(small_gpt):
    with pytest.raises(ValueError, match="60 tokens of prompt and 11 new.*70"):
        models.generate(small_gpt, [1] * 60, 11)
    with pytest.raises(ValueError, match="at most 70"):
        small_gpt(froog.zeros((1, 71), dtype=froog.int64))


def test_small_gpt2_matches_transformers_with_gradients(tmp_path, mode, device):
    transformers = need("transformers")
    sizes = {"vocab_size": 30, "n_positions": 12, "n_embd": 24, "n_layer": 2, "n_head": 3}
    reference = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, initializer_range=0.3)).eval()
    reference.save_pretrained(tmp_path)
    model, tokens = models.load("gpt2", tmp_path).to(device), np.random.randint(30, size=(2, 9))

    @mode
    def step(tokens):
        F.cross_entropy(model(tokens)[:, :-1].reshape((-1, 30)), tokens[:, 1:].reshape((-1,))).backward()

    step(froog.Tensor(tokens, device=device))
    reference(torch.tensor(tokens), labels=torch.tensor(tokens)).loss.backward()
    for name, parameter in model.named_parameters():
        expected = reference.get_parameter(f"transformer.{name}").grad.numpy()
        np.testing.assert_allclose(parameter.grad.numpy(), expected, atol=1e-4, err_msg=name)


def test_a_saved_model_describes_itself(tmp_path, small_gpt):
    model = models.ConvNet((3, 12, 16), ["a", "é $x$"])
    for original, x in ((model, np.ones((1, 3, 12, 16), np.float32)), (small_gpt, np.array([[1, 2]]))):
        models.save(original, tmp_path / "m")
        np.testing.assert_array_equal(logits(models.load(weights=tmp_path / "m"), x), logits(original, x))
    models.save(model, tmp_path / "m")
    again = models.load(weights=tmp_path / "m")
    assert (again.classes, again.preprocessing) == (model.classes, model.preprocessing)


@pytest.mark.parametrize("dtype", [froog.float16, froog.float64])
def test_a_new_head_has_the_dtype_of_the_old(dtype):
    model = models.MLP().to(dtype=dtype)
    model.replace_head(3)
    assert {parameter.dtype for parameter in model.parameters()} == {dtype}
    assert model(froog.zeros((1, 1, 28, 28), dtype=dtype)).dtype == dtype


def test_unsuitable_weights_are_refused_by_name(tmp_path):
    path = tmp_path / "model.safetensors"
    state = models.MLP().state_dict()
    for saved, metadata, cause in [
        ({"w": froog.ones(2)}, None, "are not those of"),
        ({"epoch": 3}, None, "no named weights"),
        ({**state, "extra": froog.ones(2)}, None, "extra"),
        (state, {"froog.model": json.dumps({"version": 2})}, "version 2; upgrade"),
        (state, {"froog.model": "[]"}, "malformed"),
    ]:
        froog.save(saved, path, metadata)
        with pytest.raises(ValueError, match=f"(?s)model.safetensors.*{cause}"):
            models.load(weights=path)
    froog.save(state, path)
    (tmp_path / "config.json").write_text('{"architecture": "resnetblur18"}')
    with pytest.raises(ValueError, match="resnetblur18"):
        models.load(weights=tmp_path)
    with pytest.raises(ValueError, match="unknown model 'vgg'.*resnet18"):
        models.load("vgg")


def test_cached_weights_load_without_importing_the_hubs_library(tmp_path):
    source = hub_folder("timm/resnet18.a1_in1k").parents[1]
    shutil.copytree(source, tmp_path / "hub" / source.name, copy_function=lambda a, b: os.symlink(a, b))
    code = "import sys, froog; froog.models.load('resnet18'); print('huggingface_hub' in sys.modules)"
    env = {**os.environ, "HF_HUB_CACHE": str(tmp_path / "hub")}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == "False\n"
    assert hub._cached("timm/resnet18.a1_in1k", "absent.json") is None
