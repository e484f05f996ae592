"""LoRA on any module, and adapters to and from PEFT."""

import json
import warnings

import numpy as np
import pytest
from language_support import random_model, reference_logits
from quantized_support import relative_error
from support import need

import froog
from froog import models, nn, optim
from froog.nn import functional as F

TOKENS = np.array([[3, 1, 4, 1, 5, 9]])


def network():
    return nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 32))


def disturb(model, std=0.1):
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            nn.init.normal_(parameter, std=std)
    return model


@pytest.mark.parametrize("bits", [None, 4])
def test_only_the_adapters_learn(bits, mode, device):
    model = (nn.quantize(network(), bits) if bits else network()).to(device)
    x, y = froog.random.normal((8, 64), device=device), froog.random.normal((8, 32), device=device)
    before, state = model(x).numpy(), model.state_dict()
    np.testing.assert_array_equal(nn.add_lora(model)(x).numpy(), before)
    optimizer = optim.Adam(model.parameters(), lr=0.01)

    @mode
    def step(x, y):
        loss = F.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    losses = [step(x, y).item() for _ in range(30)]
    assert losses[-1] < losses[0] / 4
    assert all(np.array_equal(model.state_dict()[key].numpy(), old.numpy()) for key, old in state.items())


@pytest.mark.parametrize("bits", [None, 4])
def test_merging_keeps_the_effect(bits):
    model, x = nn.quantize(network(), bits) if bits else network(), froog.random.normal((8, 64))
    plain = model(x).numpy()
    effect = disturb(nn.add_lora(model, rank=4, alpha=6))(x).numpy() - plain
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        nn.merge_lora(model)
    assert not any("lora" in key for key in model.state_dict())
    assert relative_error(model(x) - plain, effect) < (0.05 if bits else 1e-5)


def test_an_effect_that_rounding_swallows_is_warned_of():
    with pytest.warns(UserWarning, match="may not survive"):
        nn.merge_lora(disturb(nn.add_lora(nn.quantize(network())), std=1e-4))


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="no linear layer is called 'q_proj'; the names are 0, 2"):
        nn.add_lora(network(), targets=["q_proj"])
    with pytest.raises(ValueError, match="adapters already"):
        nn.add_lora(nn.add_lora(network()))
    with pytest.raises(ValueError, match="no adapters"):
        nn.merge_lora(network())


def reference_model(family):
    if family != "gpt2":
        return random_model(family)
    transformers = need("transformers")
    sizes = {"vocab_size": 30, "n_positions": 8, "n_embd": 24, "n_layer": 2, "n_head": 3}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, initializer_range=0.3)).eval()


@pytest.mark.parametrize("family", ["llama3", "gpt2"])
def test_our_adapter_loads_here_and_in_peft(family, tmp_path):
    reference = reference_model(family)
    reference.save_pretrained(tmp_path / "base")
    model = disturb(nn.add_lora(models.load(weights=tmp_path / "base"), rank=4, alpha=6))
    models.save_adapter(model, tmp_path / "adapter", str(tmp_path / "base"))
    expected = model(froog.asarray(TOKENS)).numpy()
    assert np.abs(reference_logits(reference, TOKENS) - expected).max() > 0.1
    np.testing.assert_array_equal(
        models.load(adapter=tmp_path / "adapter")(froog.asarray(TOKENS)).numpy(), expected
    )
    theirs = need("peft").PeftModel.from_pretrained(reference, tmp_path / "adapter")
    np.testing.assert_allclose(reference_logits(theirs, TOKENS), expected, atol=3e-4)
    np.testing.assert_allclose(nn.merge_lora(model)(froog.asarray(TOKENS)).numpy(), expected, atol=3e-4)


@pytest.mark.parametrize(
    "options",
    [{}, {"use_rslora": True, "rank_pattern": {"v_proj": 2}, "alpha_pattern": {"layers.1.mlp.up_proj": 3}}],
)
def test_pefts_adapter_loads_here(options, tmp_path):
    peft, reference = need("peft"), random_model("qwen3")
    reference.save_pretrained(tmp_path / "base")
    config = peft.LoraConfig(r=4, target_modules=["v_proj", "up_proj"], init_lora_weights=False, **options)
    theirs = peft.get_peft_model(reference, config)
    theirs.save_pretrained(tmp_path / "adapter")
    model = models.load(weights=tmp_path / "base", adapter=tmp_path / "adapter")
    np.testing.assert_allclose(model(TOKENS).numpy(), reference_logits(theirs, TOKENS), atol=3e-4)


def test_an_adapter_that_would_mean_something_else_is_refused(tmp_path):
    models.save_adapter(nn.add_lora(network()), tmp_path)
    with pytest.raises(ValueError, match="for another model"):
        models.load_adapter(nn.Sequential(nn.Linear(64, 8)), tmp_path)
    path = tmp_path / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"use_dora": True}))
    with pytest.raises(ValueError, match="use_dora"):
        models.load_adapter(network(), tmp_path)
