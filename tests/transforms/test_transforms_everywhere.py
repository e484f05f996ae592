"""The transforms on the library's layers and functions, against plain loops and finite differences."""

import numpy as np
import pytest

import froog
from froog import Tensor, checkpoint, grad, jvp, nn, vmap
from froog.nn import functional as F


def written(x):
    y = x * 1
    y[1:, [0, 2]] = x[:2, :2] ** 2
    return y


def first(make):
    layer = make()
    return lambda x: layer(x)[0]


def attending():
    layer = nn.MultiheadAttention(4, 2, batch_first=True)
    return lambda x: layer(x[None], x[None], x[None], need_weights=False)[0]


def embedding():
    layer = nn.Embedding(3, 2)
    return lambda x: layer(x.argmax(axis=0)) * x[0, :2]


FUNCTIONS = {
    "split": lambda x: froog.split(x, 2, axis=1)[1],
    "unstack": lambda x: froog.unstack(x)[0] * froog.unstack(x)[2],
    "sort": lambda x: froog.sort(x) * x,
    "topk": lambda x: froog.topk(x, 2)[0],
    "index": lambda x: x[[2, 0, 2], ::-1],
    "index by data": lambda x: x[x.argmax(axis=0)],
    "write": written,
    "einsum": lambda x: froog.einsum("ij,kj,kl->il", x, x, x),
    "statistics": lambda x: x.var(axis=0) + x.prod(axis=0) + froog.logsumexp(x, axis=0),
    "cumulative": lambda x: froog.cumulative_prod(x, axis=1) + froog.cumulative_sum(x, axis=0),
    "move": lambda x: froog.tril(froog.roll(froog.tile(froog.pad(x, 1), (1, 2)), 1)),
    "softmax": lambda x: F.softmax(x, 0) + F.log_softmax(x, 1),
    "activations": lambda x: F.gelu(x) + F.silu(x) + F.leaky_relu(x),
    "cross entropy": lambda x: F.cross_entropy(x, froog.asarray([0, 3, 1]), label_smoothing=0.1),
    "pools": lambda x: F.avg_pool2d(x[None, None], 2) + F.adaptive_avg_pool2d(x[None, None], (1, 2)),
}
LAYERS = {
    "LSTM": lambda: first(lambda: nn.LSTM(4, 3)),
    "GRU": lambda: first(lambda: nn.GRU(4, 3, bidirectional=True)),
    "attention": attending,
    "Embedding": embedding,
    "norms": lambda: nn.Sequential(nn.LayerNorm(4), nn.RMSNorm(4), nn.BatchNorm1d(4).eval()),
    "Conv1d": lambda: nn.Conv1d(3, 2, 2, padding="same"),
    "up": lambda: lambda x, f=nn.ConvTranspose2d(1, 2, 2, 2): F.interpolate(f(x[None, None]), scale_factor=2),  # noqa: B008
}


@pytest.mark.parametrize("name", [*FUNCTIONS, *LAYERS])
def test_transforms_agree_with_loops_and_differences(name):
    f = FUNCTIONS[name] if name in FUNCTIONS else LAYERS[name]()
    xs, v = np.random.standard_normal((2, 3, 4)), np.random.standard_normal((3, 4))

    def loss(f):
        return lambda x: froog.sin(f(x)).sum()

    def close(got, expected):
        np.testing.assert_allclose(got.numpy(), expected, rtol=1e-4, atol=1e-6)

    close(vmap(f)(xs), [f(Tensor(x)).numpy() for x in xs])
    slope = grad(loss(f))
    slopes = [slope(x).numpy() for x in xs]
    close(vmap(slope)(xs), slopes)
    close(grad(loss(vmap(f)))(xs), slopes)
    close(grad(loss(checkpoint(vmap(f))))(xs), slopes)
    with froog.no_grad():
        close(vmap(slope)(xs), slopes)
        curvature = [(slope(x + 1e-6 * v) - slope(x - 1e-6 * v)).numpy() / 2e-6 for x in xs]
    close(jvp(grad(loss(checkpoint(f))), (xs[0],), (v,))[1], curvature[0])
    close(vmap(lambda x: jvp(slope, (x,), (v,))[1])(xs), curvature)
    close(grad(lambda xs: (vmap(slope)(xs) * v).sum())(xs), curvature)
