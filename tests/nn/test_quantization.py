"""Quantised weights against the `gguf` package and NumPy. For kernels see backends/test_quantized.py."""

import copy
import pickle
import tracemalloc
from pathlib import Path

import gguf
import numpy as np
import pytest
from quantized_support import KINDS, random_blocks, random_weight, relative_error

import froog
from froog import nn
from froog.nn import functional as F

FILES = Path(__file__).parents[1] / "files"


@pytest.mark.parametrize("kind", KINDS)
def test_gguf_blocks_are_kept_exactly(kind):
    for rows, depth in (19, 512), (3, 256 if "K" in kind else 96):
        raw, values = random_blocks(kind, rows, depth)
        weight = nn.QuantizedWeight.from_gguf(kind, (rows, depth), raw.tobytes())
        np.testing.assert_array_equal(weight.dequantize().numpy(), values)
        order = [2, 0, 0, rows - 1]
        np.testing.assert_array_equal(F.embedding([order], weight).numpy(), values[None, order])
        picked = nn.QuantizedWeight.from_gguf(kind, (rows, depth), raw, rows=order)
        np.testing.assert_array_equal(picked.dequantize().numpy(), values[order])


@pytest.mark.parametrize("kind", KINDS)
def test_conversion_needs_little_more_room_than_the_file(kind):
    raw = np.tile(random_blocks(kind, 16, 4096)[0], (512, 1))
    tracemalloc.start()
    weight = nn.QuantizedWeight.from_gguf(kind, (8192, 4096), raw)
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert weight.nbytes <= 1.03 * raw.nbytes
    assert peak - kept < 0.3 * raw.nbytes
    np.testing.assert_array_equal(F.embedding([8191], weight).numpy(), F.embedding([15], weight).numpy())


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0"])
def test_rounding_is_closer_than_ggufs_own(kind):
    matrix = np.random.default_rng(0).standard_t(5, (40, 320)).astype(np.float32) * 0.05
    matrix[3] = 0
    number = gguf.GGMLQuantizationType[kind]
    theirs = gguf.quants.dequantize(gguf.quants.quantize(matrix, number), number)
    ours = nn.QuantizedWeight.from_float(matrix, kind).dequantize().numpy()
    assert np.linalg.norm(ours - matrix) < 0.97 * np.linalg.norm(theirs - matrix)
    assert not ours[3].any()


@pytest.mark.parametrize("depth, size", [(512, 0.05), (512, 1e-5), (512, 3000), (576, 0.05), (100, 0.05)])
def test_four_bits_have_a_fifth_less_error_than_ggufs_q4_0(depth, size):
    matrix = (np.random.default_rng(0).standard_t(5, (40, depth)) * size).astype(np.float32)
    matrix[3], matrix[4] = 0, size
    layer = nn.Linear(depth, 40)
    layer.weight.assign(matrix)
    ours = nn.quantize(layer).weight.dequantize().numpy()
    whole, number = matrix[:, : depth // 32 * 32], gguf.GGMLQuantizationType.Q4_0
    theirs = gguf.quants.dequantize(gguf.quants.quantize(whole, number), number)
    assert np.std(ours - matrix) < 0.82 * np.std(theirs - whole)
    assert not ours[3].any()


def test_products_and_their_gradients(device, mode):
    weight, values = random_weight("Q5_1", 21, 96)
    x, bias, g = (np.random.randn(*shape).astype(np.float32) for shape in [(2, 3, 96), (21,), (2, 3, 21)])
    weight.to(device)

    @mode
    def run(x, bias, g):
        y, pull = froog.vjp(lambda x, bias: F.linear(x, weight, bias), x, bias)
        return y, x @ weight.T, *pull(g)

    y, unbiased, dx, dbias = run(*(froog.asarray(part, device=device) for part in (x, bias, g)))
    assert relative_error(y, x @ values.T + bias) < 1e-5
    assert relative_error(unbiased, x @ values.T) < 1e-5
    assert relative_error(dx, g @ values) < 1e-5
    assert relative_error(dbias, g.sum((0, 1))) < 1e-5


def test_vmap_and_second_derivatives():
    weight, values = random_weight("Q4_0", 16, 64)
    x = np.random.randn(3, 64).astype(np.float32)
    gradient = froog.grad(lambda x: (F.linear(x, weight) ** 2).sum() / 2)
    assert relative_error(froog.vmap(gradient)(froog.asarray(x)), x @ values.T @ values) < 1e-5
    second = froog.grad(lambda x: gradient(x).sum())(froog.asarray(x[0]))
    assert relative_error(second, (values.T @ values).sum(0)) < 1e-5


class Tied(nn.Module):
    def __init__(self):
        self.embed, self.positions = nn.Embedding(50, 64), nn.Embedding(16, 64)
        self.layers = [nn.TransformerEncoderLayer(64, 2, 100, dropout=0, batch_first=True)]
        self.head, self.tiny = nn.Linear(64, 50, bias=False), nn.Linear(1, 1)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        return self.head(self.layers[0](self.embed(ids) + self.positions.weight[: ids.shape[1]]))


IDS = froog.asarray([[1, 49, 7]])


@pytest.mark.parametrize("bits, error", [(4, 0.05), (5, 0.03), (8, 0.01)])
def test_any_module(bits, error, mode):
    froog.seed(0)
    model = Tied()
    run = mode(model)
    expected = run(IDS).numpy()
    assert nn.quantize(model, bits) is model
    assert model.head.weight is model.embed.weight
    assert (model.head.weight.bits, model.layers[0].linear2.weight.bits) == (8, bits)
    assert isinstance(model.tiny.weight, nn.Parameter)
    assert 0 < relative_error(run(IDS), expected) < error


def test_another_dtype_leaves_the_blocks_alone():
    model = nn.quantize(Tied())
    expected, blocks = model(IDS).numpy(), model.embed.weight.dequantize().numpy()
    assert model.to("bfloat16")(IDS).dtype == froog.bfloat16
    assert relative_error(model(IDS), expected) < 0.03
    np.testing.assert_array_equal(model.to(froog.float32).embed.weight.dequantize().numpy(), blocks)


def test_saving_loading_and_copying(tmp_path):
    model = nn.quantize(Tied())
    model.layers[0].linear1.weight = random_weight("Q5_1", 100, 64)[0]
    froog.save(model.state_dict(), tmp_path / "model.safetensors")
    state = froog.load(tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=r"nn.quantize\(model, like=state\)"):
        Tied().load_state_dict(state)
    loaded = nn.quantize(Tied(), like=state)
    loaded.load_state_dict(state)
    for other in loaded, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(other(IDS).numpy(), model(IDS).numpy())
        assert other.head.weight is other.embed.weight


def test_a_file_of_version_1_opens():
    state = froog.load(FILES / "quantized-v1.safetensors")
    model = nn.quantize(nn.ModuleDict({kind: nn.Linear(256, 2, bias=False) for kind in KINDS}), like=state)
    model.load_state_dict({key: value for key, value in state.items() if "values" not in key})
    for kind in KINDS:
        np.testing.assert_array_equal(
            model[kind].weight.dequantize().numpy(), state[f"values.{kind}"].numpy()
        )


def test_a_bad_weight_is_named_and_nothing_changes():
    model = nn.Sequential(nn.Linear(64, 16), nn.Linear(64, 16))
    for bad in np.nan, np.inf, 1e9:
        model[1].weight.data[3, 5] = bad
        with pytest.raises(ValueError, match="1.weight.*finite"):
            nn.quantize(model)
        assert isinstance(model[0].weight, nn.Parameter)


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda w: nn.quantize(nn.Linear(2, 2), 3), ValueError, "bits must be one of 4, 5, 8"),
        (lambda w: nn.quantize(w.dequantize()), TypeError, "expected a module"),
        (lambda w: nn.quantize(nn.Linear(2, 2), like={"weight.q4_0_v2": 0}), ValueError, "upgrade froog"),
        (lambda w: w.from_gguf("Q2_K", (1, 256), b""), ValueError, "Q2_K"),
        (lambda w: w.from_gguf("Q4_0", (2, 32), bytes(35)), ValueError, "takes 36 bytes, not 35"),
        (lambda w: w.from_gguf("Q4_K", (8, 32), bytes(144)), ValueError, "multiple of 256"),
        (lambda w: w.from_gguf("Q4_0", (2, 32), bytes(36), rows=[2]), ValueError, "from 0 to 1"),
        (lambda w: w.from_float(np.ones(64, np.float32)), ValueError, "only a matrix"),
        (lambda w: F.linear(froog.ones((2, 64)), w), ValueError, "does not fit"),
        (lambda w: F.embedding([5], w), IndexError, "5"),
    ],
)
def test_mistakes(call, error, words):
    with pytest.raises(error, match=words):
        call(random_weight("Q4_0", 5, 32)[0])
