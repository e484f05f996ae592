"""The modes of `core/dispatch.py`, under the short name that the tour uses."""

from froog.core.dispatch import Mode as Mode
from froog.core.dispatch import context as context
from froog.core.dispatch import using as using
