"""The decoder and its files, against transformers and the `gguf` package."""

import json
import shutil
import struct
import subprocess
import sys

import numpy as np
import pytest
from app_support import hub_folder
from language_support import (
    BOS,
    FAMILIES,
    gguf_vocabulary,
    random_model,
    reference_logits,
    write_gguf,
    write_model,
)
from quantized_support import KINDS, random_blocks, relative_error
from support import need

import froog
from froog import models, nn
from froog.formats import gguf_file
from froog.models.decoder_files import gguf_vocabulary as vocabularies

torch, gguf = need("torch"), need("gguf")
TOKENS = np.random.default_rng(0).integers(260, size=(2, 13))  # longer than the windows
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = ["Hello, world!  It's 12345.\n\n\tdef f(x):", " naïve 日本語 🐸 ", "<|im_end|>x", ""]


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("llama"))


@pytest.fixture
def folder(llama, tmp_path):
    return shutil.copytree(llama, tmp_path / "model")


def edit_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_match_transformers_from_a_folder_and_from_gguf(family, tmp_path):
    reference = random_model(family)
    reference.save_pretrained(tmp_path, max_shard_size="100KB")
    expected = reference_logits(reference, TOKENS)
    for weights in tmp_path, write_gguf(reference, tmp_path / "model.gguf"):
        model = models.load(weights=weights)
        assert model.tokenizer is None
        np.testing.assert_allclose(model(TOKENS).numpy(), expected, atol=3e-4)


def test_the_cache_gives_the_same_logits_past_a_window(tmp_path, device):
    reference = random_model(
        "gemma3", num_hidden_layers=2, layer_types=["sliding_attention", "full_attention"]
    )
    reference.save_pretrained(tmp_path)
    cache, ids = models.Cache(models.load(weights=tmp_path).to(device)), TOKENS[0].tolist()
    expected = reference_logits(reference, [ids])[0]
    for length in range(3, len(ids) + 1):
        np.testing.assert_allclose(cache.read(ids[:length]).numpy(), expected[length - 1], atol=3e-4)


def test_a_config_in_the_spelling_of_transformers_4(folder):
    expected = models.load(weights=folder)(TOKENS).numpy()
    rotation = json.loads((folder / "config.json").read_text())["rope_parameters"]
    edit_config(folder, rope_parameters=None, rope_theta=rotation.pop("rope_theta"), rope_scaling=rotation)
    np.testing.assert_array_equal(models.load(weights=folder)(TOKENS).numpy(), expected)


def test_padding_on_either_side_changes_nothing(llama, mode):
    model, ids = models.load(weights=llama), TOKENS[0, :6].tolist()
    batch, mask = [[0, 0, *ids], [*ids, 0, 0]], [[0, 0] + [1] * 6, [1] * 6 + [0, 0]]
    found = mode(model)(froog.asarray(batch), froog.asarray(mask)).numpy()
    for part in found[0, 2:], found[1, :6]:
        np.testing.assert_allclose(part, model([ids]).numpy()[0], atol=1e-4)


def test_angles_at_position_8000_are_float32_in_a_bfloat16_model():
    reference, positions = random_model("llama3").model.rotary_emb, np.array([[8000, 8001]])
    config = models.decoder_files.configs.decoder_config(reference.config.to_dict())
    rotation = models.decoder.Rotation.at(froog.asarray(positions), 32, config.theta, config.stretch)
    turned = rotation.turn(froog.ones((1, 2, 1, 32), dtype=froog.bfloat16))
    cos, sin = (each.numpy()[:, :, None] for each in reference(torch.ones(1), torch.tensor(positions)))
    assert turned.dtype == froog.bfloat16
    expected = cos + sin * np.repeat([-1, 1], 16)
    np.testing.assert_allclose(turned.numpy().astype(np.float32), expected, atol=0.01)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_gemma_does_not_overflow_in_16_bits(tmp_path, dtype, device):
    reference = random_model("gemma3", num_hidden_layers=2)
    with torch.no_grad():
        reference.model.layers[0].post_feedforward_layernorm.weight.fill_(60_000)
    reference.to(getattr(torch, dtype)).save_pretrained(tmp_path)
    model = models.load(weights=tmp_path).to(device)
    assert model.lm_head.weight.dtype == getattr(froog, dtype)
    assert relative_error(model(TOKENS), reference_logits(reference.float(), TOKENS)) < 0.05


def test_a_gguf_file_that_mixes_every_kind(tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 256}
    reference, values, kinds = random_model("llama2", **sizes), {}, iter([*KINDS, "F16", "BF16"] * 2)

    def encode(name, matrix):
        kind = gguf.GGMLQuantizationType[next(kinds)]
        if kind.name in KINDS:
            raw, _ = random_blocks(kind.name, *matrix.shape, seed=len(values))
        else:
            raw = gguf.quants.quantize(matrix, kind)
        values[name] = gguf.quants.dequantize(raw, kind)
        return raw, kind

    mixed = models.load(weights=write_gguf(reference, tmp_path / "mixed.gguf", encode=encode))
    plain = write_gguf(reference, tmp_path / "plain.gguf", encode=lambda name, _: (values[name], None))
    weights = {name: x for name, x in mixed.named_modules() if isinstance(x, nn.QuantizedWeight)}
    assert {x.kind for x in weights.values()} == set(KINDS)
    floats = models.load(weights=plain)
    for name, weight in weights.items():
        np.testing.assert_allclose(weight, floats.state_dict()[name].numpy(), atol=1e-6, err_msg=name)
    assert relative_error(mixed(TOKENS), floats(TOKENS).numpy()) < 0.1


def test_a_quantised_model_saves_with_its_tokenizer(llama, tmp_path):
    model = models.load(weights=llama, quantize=4)
    assert (model.model.layers[0].mlp.up_proj.weight.bits, model.lm_head.weight.bits) == (4, 8)
    models.save(model, tmp_path / "small")
    again, hello = models.load(weights=tmp_path / "small"), [{"role": "user", "content": "é"}]
    np.testing.assert_array_equal(again(TOKENS).numpy(), model(TOKENS).numpy())
    assert again.tokenizer.encode_chat(hello) == model.tokenizer.encode_chat(hello)
    assert again.lm_head.weight is again.model.embed_tokens.weight


def test_gpt2_can_be_quantised_and_saved(tmp_path):
    model, tokens = models.GPT2(50, 8, width=64, layers=1, heads=2).eval(), froog.asarray([[1, 2, 3]])
    expected = model(tokens).numpy()
    models.save(nn.quantize(model, 8), tmp_path / "small")
    again = models.load(weights=tmp_path / "small")
    assert again.h[0].attn.c_attn.weight.bits == 8 and relative_error(again(tokens), expected) < 0.03


@pytest.mark.parametrize(
    "changes, words",
    [
        ({"model_type": "mamba"}, "'mamba', which froog does not have"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"vocab_size": 2**24, "hidden_size": 2**24}, "more weights than it holds"),
        ({"num_hidden_layers": 3}, "lacks model.layers.2"),
        ({"intermediate_size": 100}, "gate_proj.weight has shape"),
        ({"num_key_value_heads": 3}, "must divide"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "'yarn'"),
        ({"hidden_act": "relu"}, "'relu'"),
        ({"quantization_config": {"quant_method": "awq"}}, "awq"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(folder, changes, words):
    edit_config(folder, **changes)
    with pytest.raises(ValueError, match=words):
        models.load(weights=folder)


def test_bad_gguf_files_are_refused(tmp_path):
    reference, path = random_model("llama2", hidden_size=256), tmp_path / "model.gguf"

    def refused(words):
        with pytest.raises(ValueError, match=f"model.gguf.*{words}"):
            models.load(weights=path)

    whole = write_gguf(reference, path).read_bytes()
    for length in 5, 30, 500, len(whole) // 2, len(whole) - 40:
        path.write_bytes(whole[:length])
        refused("cut short")
    path.write_bytes(whole[:8] + struct.pack("<Q", 2**60) + whole[16:])
    refused("claims .* tensors")
    write_gguf(reference, path, architecture="mamba")
    refused("'mamba'")
    write_gguf(reference, path, block_count=2**31)
    refused("block_count")
    write_gguf(
        reference, path, encode=lambda *_: (np.zeros((4, 84), np.uint8), gguf.GGMLQuantizationType.Q2_K)
    )
    refused("Q2_K")


def test_a_damaged_gguf_header_gives_a_model_or_a_refusal(llama, tmp_path):
    path = write_gguf(
        random_model("llama3", num_hidden_layers=1), tmp_path / "x.gguf", gguf_vocabulary(llama)
    )
    whole, rng, refusals = np.fromfile(path, np.uint8), np.random.default_rng(0), 0
    header = min(tensor.offset for tensor in gguf_file.read(path)[1].values())
    for _ in range(150):
        damaged = whole.copy()
        damaged[rng.integers(-1200, 1000) % header] = rng.choice([0, 1, 9, 127, 255])  # mostly not the tokens
        damaged.tofile(path)
        try:
            model = models.load(weights=path)
            assert model.tokenizer is None or model.tokenizer.encode("a")
        except ValueError:
            refusals += 1
    assert 30 < refusals < 150


def test_the_vocabulary_of_a_gguf_file_splits_as_the_original(tmp_path):
    folder = hub_folder(SMOL, "tokenizer.json", "tokenizer_config.json")
    path = write_gguf(random_model("llama2"), tmp_path / "model.gguf", gguf_vocabulary(folder, "smollm"))
    ours, theirs = (
        models.load(weights=path).tokenizer,
        need("transformers").AutoTokenizer.from_pretrained(folder),
    )
    for text in TEXTS:
        assert ours.encode(text) == theirs.encode(text)
        assert ours.decode(ours.encode(text), special=True) == text
    hello = [{"role": "user", "content": TEXTS[0]}]
    expected = theirs.apply_chat_template(hello, add_generation_prompt=True, return_dict=False)
    assert ours.encode_chat(hello) == expected
    assert gguf_file.read(path)[0]["tokenizer.ggml.pre"] == "smollm"


def test_a_sentence_piece_vocabulary_joins_by_score():
    pieces = {"▁": -9, "a": -9, "b": -9, "c": -9, "bc": -1, "ab": -2, "▁a": -3}
    tokens = ["<unk>", "<s>", "</s>", "<0xC3>", "<0xA9>", *pieces]
    values = {"model": "llama", "tokens": tokens, "bos_token_id": 1, "eos_token_id": 2}
    values |= {"token_type": [2, 3, 3, 6, 6] + [1] * 7, "scores": [0] * 5 + list(pieces.values())}
    tokenizer = vocabularies.tokenizer({f"ggml.{key}": value for key, value in values.items()})
    ids = tokenizer.encode("abc é")
    assert [tokens[i] for i in ids] == ["<s>", "▁a", "bc", "▁", "<0xC3>", "<0xA9>"]
    assert (tokenizer.decode(ids), tokenizer.end_ids) == ("abc é", (2,))


def test_a_gguf_file_starts_a_text_with_its_token(llama, tmp_path):
    path = write_gguf(random_model("llama3"), tmp_path / "model.gguf", gguf_vocabulary(llama))
    assert models.load(weights=path).tokenizer.encode("a") == [BOS, ord("a")]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
def test_a_real_model_answers_within_its_memory():
    program = f"""
from froog import models
model = models.load({SMOL!r})
question = {{"role": "user", "content": "What is the capital of France?"}}
print("".join(models.chat(model, [question], 8, temperature=0)))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    size = (hub_folder(SMOL) / "model.safetensors").stat().st_size
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    reply, kilobytes = done.stdout.splitlines()
    assert reply == "The capital of France is Paris."
    assert int(kilobytes) * 1024 < 1.3 * size + 200e6
