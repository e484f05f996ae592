"""With dynamic axes, a file is right at other sizes, or the export is refused."""

import math

import numpy as np
import pytest
from export_support import assert_same, eager, exported, onnx

import froog
from froog import models, nn
from froog.nn import functional as F

TABLE = froog.Tensor(np.arange(400, dtype=np.float32).reshape(100, 4))
FOLLOWED = {
    "mean": lambda x: (x.mean(0), x.mean(), x.var(0)),
    "arithmetic": lambda x: x * x.shape[0] + 1 / math.sqrt(x.shape[0]) - (len(x) ** 2 + 1),
    "reshape": lambda x: x.reshape(x.shape[0] * 2, 2).reshape(2, -1, 1).sum(0),
    "halves": lambda x: (x[: len(x) // 2].sum(0), x[(len(x) + 2) // 3 :]),
    "slices": lambda x: (x[-1], x[1:] - x[:-1], x[::2], x[::-1], x[:8], x[-8:]),
    "joined": lambda x: froog.concat([x, x, x[:1]]).cumulative_sum(0).pad([(1, 2), (0, 0)]),
    "positions": lambda x: x + TABLE[: len(x)] + froog.arange(len(x))[:, None] + np.arange(len(x))[:, None],
    "made": lambda x: froog.ones((len(x), len(x))).tril() @ x + froog.Tensor(np.ones(x.shape, np.float32)),
    "masks": lambda x: (np.tri(len(x)) @ x, np.triu(np.ones((len(x),) * 2), 1) @ x, froog.eye(len(x)) @ x),
    "sorted": lambda x: (x.sort(0), x.argmax(0), x.softmax(0)),
    "padded to a multiple": lambda x: x.pad([(0, -len(x) % 8), (0, 0)]).reshape(-1, 32),
    "a shortcut at one": lambda x: x if len(x) == 1 else x.flip(0),
}
REFUSED = {
    "branch": lambda x: x * 2 if x.shape[0] > 500 else x + 2,
    "one size": lambda x: x.exp() if x.shape[0] == 37 else x,
    "size one": lambda x: x.exp() if len(x) == 1 else x,
    "a number that jumps": lambda x: x * (3 if x.shape[0] % 2 else 5 + len(x)),
    "loop": lambda x: sum(x[i] * i for i in range(len(x))),
    "fixed": lambda x: x.reshape(6, 4) + 1,
    "array": lambda x: x * np.hanning(len(x))[:, None].astype(np.float32),
    "unknown formula": lambda x: x * math.sin(len(x)),
}


def normal(*shape):
    return np.random.randn(*shape).astype(np.float32)


@pytest.mark.parametrize("name", FOLLOWED)
def test_right_at_other_sizes(name, tmp_path):
    run = exported(FOLLOWED[name], [normal(6, 4)], tmp_path, dynamic_axes={"x": {0: "n"}})
    for size in 1, 2, 6, 9, 17, 50, 99:
        x = normal(size, 4)
        assert_same(run(x), eager(FOLLOWED[name], x))


@pytest.mark.parametrize("name", REFUSED)
def test_refused_with_the_line(name, tmp_path):
    line = REFUSED[name].__code__.co_firstlineno
    with pytest.raises(froog.TraceError, match=f"test_dynamic_axes.py:{line}"):
        froog.export(REFUSED[name], (normal(6, 4),), tmp_path / "net.onnx", dynamic_axes={0: [0]})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "axes",
    [
        {"a": {0: "n"}, "b": {-2: "n"}},
        {0: [0], 1: [0]},
        ({0: "n"}, {0: "n"}),
        {0: "n"},
        {"input0": 0, "b": 0},
    ],
)
def test_ways_to_name_axes(axes, tmp_path):
    run = exported(lambda a, b: a * b, [normal(1, 3), normal(1, 3)], tmp_path, dynamic_axes=axes)
    a, b = normal(7, 3), normal(7, 3)
    assert_same(run(a, b), [a * b])


def test_independent_axes_of_one_size_stay_independent(tmp_path):
    def work(a, b):
        return froog.concat([a, b]).mean(0), (a @ b.T).reshape(len(b), len(a))

    run = exported(work, [normal(3, 2), normal(3, 2)], tmp_path, dynamic_axes={"a": [0], "b": [0]})
    a, b = normal(9, 2), normal(14, 2)
    assert_same(run(a, b), eager(work, a, b))


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"y": [0]}, r"names 'y', but the inputs are \['x'\]"),
        ({"x": [2]}, "axis 2"),
        ({"x": {0: "n", 1: "n"}}, "2 and 3"),
    ],
)
def test_bad_axes(axes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        froog.export(lambda x: -x, (normal(2, 3),), tmp_path / "net.onnx", dynamic_axes=axes)


def test_images_of_any_size(tmp_path):
    down, up = nn.Conv2d(3, 4, 3, stride=2, padding=1), nn.ConvTranspose2d(4, 2, 2, stride=2)

    def work(x):
        y = F.max_pool2d(down(x).relu(), 3, 2, 1)
        return up(F.interpolate(y, scale_factor=2)), F.adaptive_avg_pool2d(y, 1), y.flatten(2).mT.softmax(1)

    run = exported(work, [normal(1, 3, 32, 32)], tmp_path, dynamic_axes={"x": {0: "n", 2: "h", 3: "w"}})
    for shape in (1, 3, 32, 32), (3, 3, 21, 50), (2, 3, 1, 47):
        assert_same(run(x := normal(*shape)), eager(work, x))


@pytest.mark.parametrize("length", [1, 24])
def test_gpt2_takes_any_batch_and_length(length, tmp_path):
    model = models.GPT2(vocabulary=50, context=24, width=16, layers=1, heads=2).eval()
    axes = {0: {0: "batch", 1: "length"}}
    run = exported(model, [np.ones((1, length), np.int64)], tmp_path, dynamic_axes=axes)
    for shape in (1, 1), (3, 17), (2, 24):
        assert_same(run(tokens := np.random.randint(50, size=shape)), eager(model, tokens))
    sizes = onnx.load(tmp_path / "net.onnx").graph.output[0].type.tensor_type.shape.dim
    assert [size.dim_param or size.dim_value for size in sizes] == ["batch", "length", 50]
