"""The layers of froog 0.5, under their old names."""

from froog.nn import BatchNorm2D, Dropout, swish
from froog.utils import Linear

__all__ = ["BatchNorm2D", "DropoutLayer", "Linear", "swish"]


class DropoutLayer(Dropout):
    """Zeroes each element of a tensor of any shape with probability `p`, while `training` is true.

    >>> layer = froog.ops.DropoutLayer(0.5)
    >>> layer.training = False
    >>> layer(froog.Tensor([1, 2])).tolist()
    [1.0, 2.0]
    """
