"""Each layer loads the state of its PyTorch twin, and matches its outputs, gradients and new state."""

import numpy as np
import pytest
from layer_support import chances, close, compare, normal, rng, torch

import froog
from froog import nn
from froog.nn import functional as F


def case(name, inputs, *args, **kwargs):
    inputs = inputs if isinstance(inputs, list) else [normal(*inputs)]
    label = "-".join([name, *map(str, args), *kwargs]).replace(" ", "")
    return pytest.param(lambda nn: getattr(nn, name)(*args, **kwargs), inputs, id=label)


VOLUMES, IMAGES, LINES = (2, 4, 5, 4, 6), (2, 4, 7, 6), (2, 4, 9)
LABELS = np.array([2, 0, 3, 3, 1])
LAYERS = [
    case("Linear", (2, 3, 5), 5, 4),
    case("Linear", (5,), 5, 4, bias=False),
    case("Embedding", [np.array([[1, 3, 1], [0, 4, 3]])], 5, 3, padding_idx=-2),
    case("Conv1d", LINES, 4, 6, 3, stride=2, padding=1, groups=2),
    case("Conv1d", (4, 9), 4, 2, 4, padding="same", padding_mode="circular"),
    case("Conv2d", IMAGES, 4, 6, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2),
    case("Conv2d", IMAGES, 4, 4, 3, padding="same", dilation=2, groups=4, bias=False),
    case("Conv2d", (4, 7, 6), 4, 3, 3, padding=2, padding_mode="reflect"),
    case("Conv2d", IMAGES, 4, 3, 3, padding=(0, 2), padding_mode="replicate"),
    case("ConvTranspose1d", LINES, 4, 2, 3, stride=3, output_padding=2),
    case("ConvTranspose2d", IMAGES, 4, 6, 3, stride=2, padding=1, output_padding=1, groups=2),
    case("ConvTranspose2d", IMAGES, 4, 2, 2, output_padding=1, dilation=2),
    case(
        "Conv3d", VOLUMES, 4, 6, (3, 2, 3), stride=(2, 1, 2), padding=(2, 0, 1), dilation=(2, 1, 1), groups=2
    ),
    case("Conv3d", VOLUMES[1:], 4, 4, 3, padding="same", groups=4, padding_mode="replicate"),
    case("ConvTranspose3d", VOLUMES, 4, 6, 3, stride=2, padding=1, output_padding=1, groups=2),
    case("ConvTranspose3d", VOLUMES[1:], 4, 2, (2, 1, 2), output_padding=1, dilation=2),
    case("MaxPool3d", VOLUMES, 3, 2, 1, ceil_mode=True),
    case("AvgPool3d", VOLUMES, (2, 3, 2), 2, 1, count_include_pad=False),
    case("AdaptiveAvgPool3d", VOLUMES, (2, None, 3)),
    case("BatchNorm3d", VOLUMES, 4),
    case("InstanceNorm1d", LINES[1:], 4),
    case("InstanceNorm2d", IMAGES, 4, affine=True, track_running_stats=True),
    case("PixelShuffle", IMAGES, 2),
    case("PixelUnshuffle", VOLUMES, 2),
    case("Unfold", IMAGES, (3, 2), dilation=(1, 2), padding=1, stride=(2, 1)),
    case("Fold", (2, 12, 8), (4, 4), (3, 2), dilation=(1, 2), padding=1, stride=(2, 1)),
    case("Upsample", IMAGES, size=(10, 4), mode="bicubic", align_corners=True),
    case("MaxPool1d", LINES, 2, dilation=2),
    case("MaxPool2d", IMAGES, 3, 2, 1, ceil_mode=True),
    case("MaxPool2d", [np.ones((1, 1, 4, 4), np.float32)], 2),
    case("AvgPool1d", LINES, 2, ceil_mode=True),
    case("AvgPool2d", IMAGES, 3, 2, 1, ceil_mode=True),
    case("AvgPool2d", IMAGES, 3, 1, 1, count_include_pad=False),
    case("AdaptiveAvgPool1d", LINES, 3),
    case("AdaptiveAvgPool2d", IMAGES, 1),
    case("AdaptiveAvgPool2d", IMAGES, (3, 8)),
    case("AdaptiveMaxPool1d", LINES, 4),
    case("AdaptiveMaxPool2d", IMAGES, (None, 4)),
    case("Upsample", IMAGES, scale_factor=2),
    case("Upsample", IMAGES, size=(10, 4)),
    case("Upsample", IMAGES, scale_factor=1.7, mode="bilinear"),
    case("Upsample", LINES, size=14, mode="linear", align_corners=True),
    case("BatchNorm1d", (6, 4), 4, momentum=None),
    case("BatchNorm1d", LINES, 4, affine=False, track_running_stats=False),
    case("BatchNorm2d", IMAGES, 4),
    pytest.param(lambda nn: nn.BatchNorm2d(4).eval(), [normal(*IMAGES)], id="BatchNorm2d-eval"),
    case("LayerNorm", IMAGES, (7, 6)),
    case("LayerNorm", LINES, 9, elementwise_affine=False),
    case("GroupNorm", IMAGES, 2, 4),
    case("GroupNorm", LINES, 4, 4),
    case("RMSNorm", LINES, 9),
    case("Flatten", IMAGES, 1, 2),
    case("Unflatten", LINES, 2, (3, -1)),
    case("PReLU", IMAGES, 4),
    case("GLU", IMAGES, 1),
    case("Softmax", LINES, 1),
    case("LogSoftmax", LINES, -1),
    case("LSTM", (3, 2, 4), 4, 5),
    case("LSTM", (2, 4), 4, 3, 2, bias=False, bidirectional=True),
    case("GRU", [normal(2, 3, 4), normal(2, 2, 5)], 4, 5, batch_first=True, bidirectional=True),
    case("LSTMCell", (2, 4), 4, 5),
    case("RNN", [normal(6, 2, 4), normal(2, 2, 5)], 4, 5, 2),
    case("RNN", [normal(6, 4)], 4, 5, nonlinearity="relu", bias=False, bidirectional=True),
    case("RNNCell", [normal(2, 4), normal(2, 5)], 4, 5, nonlinearity="relu"),
    case("GRUCell", [normal(4), normal(5)], 4, 5),
    case("MultiheadAttention", [normal(3, 2, 8), normal(5, 2, 4), normal(5, 2, 6)], 8, 2, kdim=4, vdim=6),
    case("MultiheadAttention", [normal(3, 8), normal(5, 8), normal(5, 8)], 8, 4, bias=False),
    case("TransformerEncoderLayer", (2, 3, 8), 8, 2, 16, 0.0, "gelu", batch_first=True, norm_first=True),
    case("CrossEntropyLoss", [normal(5, 4), LABELS]),
    case("CrossEntropyLoss", [normal(4), np.array(2)], reduction="sum"),
    case("CrossEntropyLoss", [normal(1, 4, 5), LABELS[None]], ignore_index=3, reduction="none"),
    case("NLLLoss", [normal(5, 4), LABELS], ignore_index=0),
    case("MSELoss", [normal(5, 4), normal(5, 4)]),
    case("L1Loss", [normal(5, 4), normal(5, 4)], reduction="sum"),
    case("SmoothL1Loss", [normal(5, 4), normal(5, 4)], beta=0.5),
    case("HuberLoss", [normal(5, 4), normal(5, 4)], delta=0.7),
    case("BCELoss", [chances(5, 4), chances(5, 4)]),
    case("KLDivLoss", [normal(5, 4), chances(5, 4)], reduction="batchmean"),
]


@pytest.mark.parametrize("build, inputs", LAYERS)
def test_layer_matches_its_twin(build, inputs, device, mode):
    compare(build, inputs, device, mode)


def test_activations(device, mode):
    names = "ReLU ReLU6 Hardtanh LeakyReLU ELU SELU GELU SiLU Mish Sigmoid LogSigmoid Tanh"
    names += " Softplus Hardsigmoid Hardswish"
    x = np.concatenate([normal(20) * 3, np.float32([0, 1, -1, 6, 100, -100])])

    def build(nn):
        return nn.ModuleList([nn.GELU("tanh"), nn.Softplus(2, 3), *(getattr(nn, n)() for n in names.split())])

    compare(build, [x], device, mode, lambda layers, x: [layer(x) for layer in layers])


@pytest.mark.parametrize("target", [LABELS, np.array([2, -100, 3, -100, 1]), chances(5, 4)])
def test_weighted_and_smoothed_cross_entropy(target, device, mode):
    def build(nn):
        return nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 0.5, 3.0]), label_smoothing=0.2)

    compare(build, [normal(5, 4), target], device, mode)


def test_weighted_binary_cross_entropy_of_extreme_logits(device, mode):
    def build(nn):
        return nn.BCEWithLogitsLoss(torch.tensor([1.0, 2.0, 3.0]), pos_weight=torch.tensor([2.0, 0.5, 1.0]))

    compare(build, [np.float32([[0, 200, -200], [1, -2, 3]]), chances(2, 3)], device, mode)


def test_lstm_continues_from_a_state(device, mode):
    inputs = [normal(2, 3, 4), normal(2, 3, 5), normal(2, 3, 5)]
    compare(lambda nn: nn.LSTM(4, 5, 2), inputs, device, mode, lambda layer, x, h, c: layer(x, (h, c)))


@pytest.mark.parametrize("need_weights", [False, True])
def test_masked_self_attention(need_weights, device, mode):
    def call(layer, x, padding, future):
        return layer(x, x, x, padding, need_weights, future, average_attn_weights=False)

    inputs = [
        normal(2, 3, 8),
        np.array([[False] * 3, [False, False, True]]),
        np.triu(np.ones((3, 3), bool), 1),
    ]
    compare(lambda nn: nn.MultiheadAttention(8, 2, batch_first=True), inputs, device, mode, call)


def test_transformer_encoder(device, mode):
    def build(nn):
        return nn.TransformerEncoder(
            nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True), 2, nn.LayerNorm(4)
        )

    compare(build, [normal(2, 3, 4)], device, mode)


QKV = [normal(2, 4, 3, 8), normal(2, 4, 5, 8), normal(2, 4, 5, 6)]
BLIND_ROW = np.array([[True, False, True, True, False], [False] * 5, [True] * 5])


@pytest.mark.parametrize(
    "name, inputs, options",
    [
        ("scaled_dot_product_attention", QKV, {"is_causal": True, "scale": 0.3}),
        ("scaled_dot_product_attention", [*QKV, BLIND_ROW], {}),
        ("scaled_dot_product_attention", [*QKV, normal(2, 1, 3, 5)], {}),
        (
            "scaled_dot_product_attention",
            [QKV[0], normal(2, 2, 5, 8), normal(2, 2, 5, 8)],
            {"enable_gqa": True},
        ),
        ("normalize", [normal(3, 4)], {"p": 3}),
        ("cosine_similarity", [normal(3, 4), normal(1, 4)], {}),
        ("pad", [normal(2, 3, 4)], {"pad": (1, -2, 0, 3), "value": 2.0}),
    ],
)
def test_function_matches_its_twin(name, inputs, options, device, mode):
    def call(layer, *xs):
        return getattr(F if isinstance(layer, nn.Module) else torch.nn.functional, name)(*xs, **options)

    compare(lambda nn: nn.Identity(), inputs, device, mode, call)


def test_random_geometries():
    """Window arithmetic, where off-by-one mistakes live: the result is PyTorch's, or both refuse."""
    pick = np.random.default_rng(1).integers
    for _ in range(60):
        x, w = normal(1, 2, *pick(1, 9, 2)), normal(2, 2, *pick(1, 4, 2))
        size, stride, gap = (int(n) for n in pick(1, 4, 3))
        pad, ceil = int(pick(0, size // 2 + 1)), bool(pick(2))
        for name, arrays, args in [
            ("max_pool2d", [x], (size, stride, pad, 1, ceil)),
            ("avg_pool2d", [x], (size, stride, pad, ceil, gap == 1)),
            ("adaptive_avg_pool2d", [x], ((size, stride * gap),)),
            ("adaptive_max_pool2d", [x], ((size, stride * gap),)),
            ("interpolate", [x], ((size * gap, stride + 4), None, "bilinear", ceil)),
            ("interpolate", [x], (None, size / 2 + gap / 3)),
            ("conv2d", [x, w], (None, stride, pad, gap)),
            ("conv_transpose2d", [x, w], (None, stride, pad, int(ceil), 1, gap)),
        ]:
            try:
                expected = getattr(torch.nn.functional, name)(*map(torch.tensor, arrays), *args)
            except RuntimeError:
                expected = None
            if expected is None or not expected.numel():
                with pytest.raises(ValueError):
                    getattr(F, name)(*arrays, *args)
            else:
                close(getattr(F, name)(*arrays, *args), expected)


SMOOTH = {
    "batch_norm": lambda F, x, w: F.batch_norm(x, None, None, w, w, training=True),
    "layer_norm": lambda F, x, w: F.layer_norm(x, (4,), w, w),
    "group_norm": lambda F, x, w: F.group_norm(x, 1, w, w),
    "gelu": lambda F, x, w: F.gelu(x * w) + F.gelu(x, approximate="tanh") + F.silu(x),
    "log_softmax": lambda F, x, w: F.log_softmax(x * w, 1),
    "cross_entropy": lambda F, x, w: F.cross_entropy(
        x * w, LABELS if F is nn.functional else torch.tensor(LABELS)
    ),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_closed_form_gradients_survive_transforms(name):
    xs, w, v = rng.standard_normal((2, 5, 4)), rng.standard_normal(4), rng.standard_normal((5, 4))

    def results(library, functional, transforms):
        def loss(x, w):
            return library.sum(library.sin(SMOOTH[name](functional, x, w)))

        def penalty(x, w):
            return library.sum(transforms.grad(loss)(x, w) ** 2)

        batch, weight, tangent = (library.asarray(array) for array in (xs, w, v))
        return [
            transforms.grad(penalty)(batch[0], weight),
            transforms.grad(penalty, 1)(batch[0], weight),
            transforms.jvp(lambda x: SMOOTH[name](functional, x, weight), (batch[0],), (tangent,))[1],
            transforms.vmap(lambda x: transforms.grad(loss, 1)(x, weight))(batch),
            transforms.grad(lambda w: library.sum(transforms.vmap(lambda x: loss(x, w))(batch)))(weight),
        ]

    expected = results(torch, torch.nn.functional, torch.func)
    for ours, theirs in zip(results(froog, F, froog), expected):
        close(ours, theirs, 1e-8)


def test_recurrent_gradients_survive_transforms():
    layer, xs = nn.GRU(3, 4).to(froog.float64), rng.standard_normal((2, 3, 3))

    def loss(x):
        return froog.sum(layer(x)[0] ** 2)

    each = np.stack([froog.grad(loss)(froog.asarray(x)).numpy() for x in xs])
    np.testing.assert_allclose(froog.vmap(froog.grad(loss))(froog.asarray(xs)).numpy(), each)
    np.testing.assert_allclose(
        froog.grad(lambda x: froog.sum(froog.vmap(loss)(x)))(froog.asarray(xs)).numpy(), each
    )
    curvature = froog.jvp(froog.grad(loss), (froog.asarray(xs[0]),), (froog.asarray(xs[1]),))[1]
    ahead, behind = (froog.grad(loss)(froog.asarray(xs[0] + h * xs[1])).numpy() for h in (1e-6, -1e-6))
    np.testing.assert_allclose(curvature.numpy(), (ahead - behind) / 2e-6, atol=1e-7)
