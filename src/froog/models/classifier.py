"""What the image models have in common."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

from froog import nn
from froog.data import Preprocessing


class Classifier(nn.Module):
    """A model from images, `(N, C, H, W)`, to logits, `(N, classes)`, that knows how it is to be used.

    `preprocessing` turns a picture into its input, and `classes` names its outputs.

    >>> model = froog.models.MLP(classes=["cat", "dog"])
    >>> model.classes, model.preprocessing.shape
    (('cat', 'dog'), (1, 28, 28))
    """

    _head: str  # the attribute that holds the last layer
    _options: dict[str, Any]  # the arguments that build this model again, apart from the classes

    def __init__(self, classes: int | Sequence[str], preprocessing: Preprocessing) -> None:
        super().__init__()
        self.classes = _names(classes)
        self.preprocessing = preprocessing

    def replace_head(self, classes: int | Sequence[str]) -> None:
        """Get ready to be fine-tuned: swap the last layer for one with these classes, which starts at zero.

        >>> model = froog.models.MLP()
        >>> model.replace_head(["odd", "even"])
        >>> model(froog.zeros((1, 1, 28, 28))).tolist()
        [[0.0, 0.0]]
        """
        old = getattr(self, self._head).weight
        self.classes = _names(classes)
        head = nn.Linear(old.shape[1], len(self.classes))
        for parameter in head.parameters():
            nn.init.zeros_(parameter)
        setattr(self, self._head, head.to(old.device, old.dtype))


@cache
def imagenet_classes() -> tuple[str, ...]:
    return tuple(Path(__file__).with_name("imagenet_classes.txt").read_text("utf-8").splitlines())


def _names(classes: int | Sequence[str]) -> tuple[str, ...]:
    names = tuple(map(str, classes if isinstance(classes, Sequence) else range(classes)))
    if not names or isinstance(classes, str):
        raise ValueError(f"classes must be a count above 0 or a list of names, not {classes!r}")
    return names
