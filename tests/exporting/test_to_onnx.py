"""Exported ONNX files pass the checker, and give froog's results in ONNX Runtime."""

import numpy as np
import pytest
from export_support import assert_same, eager, exported, looping, onnx, session
from operations import ROWS

import froog
from froog import models, nn
from froog.core import primitives as P
from froog.exporting import to_onnx
from froog.nn import functional as F


def normal(*shape, dtype=np.float32):
    return np.random.randn(*shape).astype(dtype)


def trained(module):
    """In eval mode, and with no weight left at 0 or 1."""
    for name, tensor in module._saved().items():
        if tensor.dtype.kind == "f" and tensor.ndim == 1:
            tensor.assign(np.random.uniform(0.5, 1.5, tensor.shape) - 1 * name.endswith(("bias", "mean")))
    return module.eval()


@pytest.mark.parametrize("name", ROWS)
def test_each_entry_of_the_table(name, tmp_path):
    row = ROWS[name]
    assert_same(exported(row.ours, row.inputs(), tmp_path)(*row.inputs()), eager(row.ours, *row.inputs()))


@pytest.mark.parametrize(
    "name",
    [
        "conv2d strided",
        "conv2d grouped",
        "conv_transpose2d strided",
        "max_pool2d overlapping",
        "avg_pool2d tiles",
    ]
    + ["attention causal=True", "read slices", "read arrays", "flip", "softmax", "cumulative_sum"],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_gradients(name, dtype, tmp_path):
    row = ROWS[name]

    def total(*inputs):
        results = row.ours(*inputs)
        return sum(y.sin().sum() for y in (results if isinstance(results, list) else [results]))

    arrays = row.inputs(dtype)
    gradients = froog.grad(total, tuple(i for i, x in enumerate(arrays) if x.dtype.kind == "f"))
    assert_same(
        exported(gradients, arrays, tmp_path)(*arrays), eager(gradients, *arrays), 500 * np.finfo(dtype).eps
    )


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"])
def test_integers_round_shift_and_wrap_as_ours(dtype, tmp_path):
    def work(a, b):
        results = [a + b, a * b, -a, abs(a), a // b, a % b, a << b, a >> b, a ** (b & 3), a < b, a.maximum(b)]
        return [
            *results,
            a.sum(0),
            a.max(0),
            a.sort(0),
            a.pad(1),
            froog.where(a > b, a, b),
            (a & 3) @ (a & 3).T,
        ]

    info = np.iinfo(dtype)
    a = np.array([[info.min], [-7], [-1], [0], [7], [info.max]]).astype(dtype)
    b = np.array([-2, -1, 0, 1, 2, 7, 70]).astype(dtype)
    assert_same(exported(work, (a, b), tmp_path)(a, b), eager(work, a, b))


def test_small_arguments_keep_their_digits(tmp_path):
    x = np.float32([-1e-20, 1e-9, 1e-4, -0.3])
    found = exported(lambda x: (x.expm1(), x.log1p()), [x], tmp_path)(x)
    np.testing.assert_allclose(found, [np.expm1(x), np.log1p(x)], 1e-6)


IMAGES, SEQUENCES = (2, 4, 9, 8), (2, 5, 8)
LAYERS = [
    (lambda: nn.Linear(8, 3), SEQUENCES, "Gemm"),
    (lambda: nn.Conv1d(5, 3, 3, padding=1), SEQUENCES, "Conv"),
    (lambda: nn.Conv2d(4, 6, 3, padding=1, groups=2), IMAGES, "Conv"),
    (lambda: nn.ConvTranspose2d(4, 3, 3, stride=2, padding=1, output_padding=1), IMAGES, "ConvTranspose"),
    (lambda: nn.BatchNorm2d(4), IMAGES, "BatchNormalization"),
    (lambda: nn.BatchNorm1d(5, affine=False), SEQUENCES, "BatchNormalization"),
    (lambda: nn.LayerNorm(8), SEQUENCES, "LayerNormalization"),
    (lambda: nn.LayerNorm((9, 8), elementwise_affine=False), IMAGES, "LayerNormalization"),
    (lambda: nn.GroupNorm(2, 4), IMAGES, "GroupNormalization"),
    (lambda: nn.GroupNorm(4, 4), IMAGES, "InstanceNormalization"),
    (lambda: nn.RMSNorm(8), SEQUENCES, "RMSNormalization"),
    (lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True), IMAGES, "MaxPool"),
    (lambda: nn.MaxPool1d(2), SEQUENCES, "MaxPool"),
    (lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False), IMAGES, "AveragePool"),
    (lambda: nn.AdaptiveAvgPool2d((4, 3)), IMAGES, None),
    (lambda: nn.Upsample(scale_factor=1.5, mode="bilinear"), IMAGES, None),
    (nn.GELU, SEQUENCES, "Gelu"),
    (nn.SiLU, SEQUENCES, "Swish"),
    (lambda: nn.Softmax(1), SEQUENCES, "Softmax"),
    (lambda: nn.LogSoftmax(-1), SEQUENCES, "LogSoftmax"),
    (nn.Dropout, SEQUENCES, "Identity"),
    (lambda: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), SEQUENCES, "Attention"),
    (lambda: nn.LSTM(8, 3, bidirectional=True), SEQUENCES, None),
    (lambda: nn.GRU(8, 3, 2), SEQUENCES, None),
    (lambda: nn.quantize(nn.Linear(64, 32)), (3, 64), None),
]


@pytest.mark.parametrize(("make", "shape", "operator"), LAYERS)
def test_layers(make, shape, operator, tmp_path):
    layer, x = trained(make()), normal(*shape)

    def first(x):
        return y[0] if isinstance(y := layer(x), tuple) else y

    run = exported(first, [x], tmp_path, dynamic_axes={"x": {0: "n"}} if operator else None)
    assert_same(run(x), eager(first, x))
    if operator:
        assert operator in run.operators
        assert_same(run(x[:1]), eager(first, x[:1]))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_other_float_types(dtype, tmp_path):
    model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.SiLU(), nn.MaxPool2d(2), nn.Linear(3, 8))
    model, x = trained(model).to(dtype), normal(*IMAGES)

    def work(x):
        y = model(x.astype(dtype))
        return F.scaled_dot_product_attention(y, y, y).tanh().astype("float32")

    assert_same(exported(work, [x], tmp_path)(x), eager(work, x), 1e-6 if dtype == "float64" else 0.04)


@pytest.mark.parametrize("kind", ["bool", "float", "lowest"])
def test_attention_with_masks_and_shared_heads(kind, tmp_path):
    seen = np.random.rand(2, 1, 3, 5) < 0.6
    seen[0, 0, 1] = False
    hidden = -np.inf if kind == "float" else np.finfo(np.float32).min
    mask = seen if kind == "bool" else np.where(seen, 0, hidden).astype(np.float32)

    def work(q, k, v, mask):
        return [F.scaled_dot_product_attention(q, k, v, m, enable_gqa=True) for m in (mask, mask[:, :, :1])]

    arrays = normal(2, 4, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 6), mask
    assert_same(exported(work, arrays, tmp_path)(*arrays), eager(work, *arrays))


@pytest.mark.parametrize("make", [models.MLP, models.ConvNet, lambda: models.ResNet(18), models.EfficientNet])
def test_image_models(make, tmp_path):
    model = trained(make())
    shape = (1, 28, 28) if isinstance(model, (models.MLP, models.ConvNet)) else (3, 32, 32)
    x = normal(2, *shape)
    assert_same(exported(model, [x], tmp_path)(x), eager(model, x), 1e-3)
    stored = {each.name for each in onnx.load(tmp_path / "net.onnx").graph.initializer}
    assert stored >= dict(model.named_parameters()).keys()


@pytest.mark.parametrize("options", [{}, {"windows": (3,), "head_norms": True, "gelu": True, "tied": True}])
def test_decoders_take_any_batch_and_length(options, tmp_path):
    model = trained(models.Decoder(models.DecoderConfig(50, 16, 24, 1, 4, 2, context=40, **options)))
    ones = np.ones((1, 8), np.int64)
    run = exported(model, [ones, ones], tmp_path, dynamic_axes={0: "batch", 1: "length"})
    for shape in (1, 1), (3, 17):
        arrays = np.random.randint(50, size=shape), np.random.randint(3, size=shape)
        assert_same(run(*arrays), eager(model, *arrays))
    assert "RMSNormalization" in run.operators


def test_loops_and_branches_stay_what_they_are(tmp_path):
    run = exported(looping, [normal(6, 3)], tmp_path, dynamic_axes={0: [0]})
    assert {"Loop", "If"} <= set(run.operators)
    for x in abs(normal(1, 3)), -abs(normal(9, 3)):
        assert_same(run(x), eager(looping, x))


@pytest.mark.parametrize(
    ("opset", "last"), [(23, lambda x: x), (24, F.silu), (26, lambda x: F.silu(x.copysign(-x)))]
)
def test_operators_run_under_each_later_opset(opset, last, tmp_path):
    model = nn.Sequential(nn.GroupNorm(2, 4), nn.RMSNorm(8), nn.GELU(), nn.LayerNorm(8), nn.AvgPool2d(2))

    def work(x):
        y = model(x)
        return last(F.scaled_dot_product_attention(y, y, y, y[..., :1, :] > 0).log_softmax(-1))

    assert_same(exported(work, [x := normal(*IMAGES)], tmp_path)(x), eager(work, x))
    assert onnx.load(tmp_path / "net.onnx").opset_import[0].version == opset


def test_every_float16_is_read_from_its_bits(tmp_path):
    bits = np.arange(2**16).astype(np.uint16)
    (found,) = exported(lambda x: P.bitcast(x, dtype=froog.float16), [bits], tmp_path)(bits)
    np.testing.assert_array_equal(found, bits.view(np.float16))


def test_fourier_transforms_at_any_length_and_complex_ends_as_pairs(tmp_path):
    turn = froog.Tensor(np.complex64([1j, 2 - 1j]))

    def work(z):
        half = froog.fft.rfft(z.real, axis=0) * turn
        return froog.fft.ifft(z * 1j, axis=0), froog.fft.irfft(half, len(z), axis=0)

    run = exported(work, [np.ones((6, 2), np.complex64)], tmp_path, dynamic_axes={"z": [0]})
    for length in 1, 2, 9, 16:
        pairs = normal(length, 2, 2)
        first, second = eager(work, pairs.view(np.complex64)[..., 0])
        assert_same(run(pairs), [np.stack([first.real, first.imag], -1), second])


def test_a_bad_index_is_an_error_there_too(tmp_path):
    run = exported(nn.Embedding(5, 3), [np.array([1, 2])], tmp_path)
    for bad in 5, -1:
        with pytest.raises(Exception, match="out of data bounds"):
            run(np.array([0, bad]))


def test_weights_beyond_protobufs_limit_go_into_a_file_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(to_onnx, "_MOST_INLINE_BYTES", 1000)
    model, x = nn.Sequential(nn.Linear(70, 70), nn.Linear(70, 30)), normal(2, 70)
    assert_same(exported(model, [x], tmp_path)(x), eager(model, x))
    assert (tmp_path / "net.onnx").stat().st_size < 2000 < (tmp_path / "net.onnx.data").stat().st_size
    assert_same(eager(froog.onnx.load(tmp_path / "net.onnx"), x), eager(model, x))


def test_names_are_kept_as_text(tmp_path):
    odd = 'a"\n) é'
    weights = nn.Module()
    setattr(weights, odd, nn.Parameter([1.0, 2.0]))
    weights.forward = lambda x, count: {"x": x[odd] * getattr(weights, odd) * count, "same": x[odd]}
    froog.export(weights, ({odd: normal(2)}, 3), tmp_path / "net.onnx")
    graph = onnx.load(tmp_path / "net.onnx").graph
    assert [x.name for x in (*graph.input, *graph.output, graph.initializer[0])] == [
        f"x.{odd}",
        "x",
        "same",
        odd,
    ]
    assert_same(session(tmp_path / "net.onnx")(np.float32([1, 1])), [np.float32([3, 6]), np.float32([1, 1])])
