"""froog: tensors, gradients, and a compiler that makes them fast."""

from froog.tensor import Tensor  # isort: skip  (first, since the core's modules refer to each other)
from froog.autograd import no_grad
from froog.backends import best_device
from froog.dispatch import TraceError
from froog.functions.elementwise import *  # noqa: F403
from froog.jitting import jit

__version__ = "1.0.0"
