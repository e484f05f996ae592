"""Every row of the table of PyTorch's spellings is true: theirs is loud here, and ours means the same."""

import contextlib
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import need

import froog
from froog import nn, optim
from froog.functions import spellings

CALLS = [row for row in spellings.rows() if not row.theirs.endswith("=")]
VALUES = {
    "x": np.float32([[1, -2, 3], [0.5, 4, -6]]),
    "y": np.float32([[2, 1, -1], [3, 4, 5]]),
    "p": np.float32([[0.2, 0.3, 0.5], [0.1, 0.6, 0.3]]),
    "v": np.float32([1, 2, 3]),
    "mask": np.array([[True, False, True], [False, False, True]]),
    "index": np.array([[2, 0], [1, 2]]),
}
UNEQUAL = ("rand", "normal", "uniform", "bernoulli", "multinomial", "empty", "Tensor(2", "grad", "backward")


def scope(library, make):
    names = {name: make(value.copy()) for name, value in VALUES.items()}
    names |= {"torch": library, "nn": library.nn, "a": VALUES["v"].copy(), "w": make(VALUES["x"].copy())}
    return names | {"model": library.nn.Linear(3, 2), "f": library.sum, "froog": froog, "optim": optim}


def run(code, names):
    """The value of an expression, or else the tensor that the statements wrote."""
    with contextlib.suppress(SyntaxError):
        return eval(code, names)
    exec(code, names)
    return names[code[0]]


@pytest.mark.parametrize("row", CALLS, ids=lambda row: row.theirs)
def test_theirs_is_loud_and_names_ours(row):
    """When froog gains one of these names, its row has to go."""
    with warnings.catch_warnings(), pytest.raises((AttributeError, TypeError, ValueError, Warning)) as caught:
        warnings.simplefilter("error")
        run(row.theirs, scope(froog, froog.asarray))
    assert str(spellings.by_key()[row.key]) in str(caught.value)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "row", [row for row in CALLS if row.ours and "cuda" not in row.theirs], ids=lambda row: row.theirs
)
def test_ours_does_what_theirs_does(row):
    torch = need("torch")
    got = run(row.ours, scope(froog, froog.asarray))
    if isinstance(got, froog.Tensor) and not any(word in row.theirs for word in (*UNEQUAL, "checkpoint")):
        want = run(row.theirs, scope(torch, torch.from_numpy))
        assert (got.shape, got.dtype.name) == (want.shape, str(want.dtype).removeprefix("torch."))
        np.testing.assert_allclose(got.astype(froog.complex128).numpy(), want.cdouble(), rtol=1e-5)


@pytest.mark.parametrize(
    "call, ours",
    [
        (lambda x: x.sum(dim=1), "axis="),
        (lambda x: x.mean(1, keepdim=True), "keepdims="),
        (lambda x: froog.stack([x, x], dim=1), "axis="),
        (lambda x: x.std(unbiased=True), "correction="),
        (lambda x: x.tril(diagonal=1), "k="),
        (lambda x: x.to("cpu", non_blocking=True), "leave it out"),
        (lambda x: x.backward(retain_graph=True), "leave it out"),
        (lambda x: optim.AdamW([x], fused=True), "leave it out"),
        (lambda x: froog.data.batches(x, batch_size=2), "size="),
        (lambda x: x.data.zero_(), "nn.init.zeros_"),
        (lambda x: froog.random.randn(2), "froog.random.normal"),
    ],
)
def test_keywords_and_other_places(call, ours):
    with pytest.raises((TypeError, AttributeError), match=ours):
        call(froog.ones((2, 3)))


def test_absent_names_stay_absent():
    x, model = froog.ones(2), nn.Linear(2, 2)
    assert not hasattr(x, "permute") and "permute" not in dir(x) and not hasattr(model, "cuda")
    model.half = nn.Linear(2, 1)
    assert "half.weight" in model.state_dict()


def test_the_page_has_the_table():
    page = (Path(__file__).parents[2] / "docs/from-pytorch.md").read_text("utf-8")
    assert page.endswith(spellings.TABLE.read_text("utf-8")), "run `python docs/make_spellings.py`"
