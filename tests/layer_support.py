"""Comparing a layer with its PyTorch twin: outputs, gradients and new state."""

import numpy as np
from support import need

import froog
from froog import nn

torch = need("torch")
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def chances(*shape):
    return rng.uniform(0.05, 0.95, shape).astype(np.float32)


def leaves(value):
    if isinstance(value, (tuple, list)):
        return [leaf for part in value for leaf in leaves(part)]
    return [] if value is None else [value]


def close(ours, theirs, tolerance=2e-4):
    theirs = theirs.detach().numpy()
    assert ours.shape == theirs.shape and ours.dtype == theirs.dtype
    np.testing.assert_allclose(ours.numpy(), theirs, rtol=tolerance, atol=tolerance / 4)


def compare(build, inputs, device, mode, call=lambda layer, *inputs: layer(*inputs)):
    """`build(nn)` makes the layer from either library."""
    torch.manual_seed(0)
    ours, theirs = build(nn).to(device), build(torch.nn)
    for value in theirs.state_dict().values():
        if value.is_floating_point() and value.ndim == 1:  # gains of 1 and shifts of 0 would hide mistakes
            value.add_(torch.rand_like(value) * 0.5)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict())
    twins = [torch.tensor(x, requires_grad=x.dtype.kind == "f") for x in inputs]
    expected = leaves(call(theirs, *twins))
    seeds = [normal(*y.shape) for y in expected]
    sum((y * torch.tensor(seed)).sum() for y, seed in zip(expected, seeds)).backward()

    @mode
    def run(*xs):
        outputs = leaves(call(ours, *xs))
        sum(froog.sum(y * seed) for y, seed in zip(outputs, seeds)).backward()
        return outputs, [x.grad for x in xs]

    outputs, gradients = run(
        *(froog.Tensor(x, device=device, requires_grad=x.dtype.kind == "f") for x in inputs)
    )
    for y, twin in zip(outputs, expected, strict=True):
        close(y, twin)
    gradients += [p.grad for p in ours.parameters()]
    for gradient, twin in zip(gradients, [*twins, *theirs.parameters()], strict=True):
        if twin.grad is not None:
            close(gradient, twin.grad)
    for key, value in ours.state_dict().items():
        close(value, theirs.state_dict()[key])
