"""A jitted module: a twin of the module that shares all its attributes, and differs only in being called."""

from __future__ import annotations

import functools
import types
from typing import Any


def jitted_module(module: Any, jitted: Any) -> Any:
    kind: type = type(module)
    twin: Any = object.__new__(_twin_class(kind))
    object.__setattr__(twin, "__dict__", vars(module))
    object.__setattr__(twin, "_jitted", jitted)
    return twin


@functools.lru_cache(maxsize=256)
def _twin_class(kind: type) -> Any:
    if "_jitted" in vars(kind):
        return kind
    members = {
        "__slots__": ("_jitted",),
        "__module__": kind.__module__,
        "__doc__": kind.__doc__,
        "__call__": lambda self, *args, **kwargs: self._jitted(*args, **kwargs),
        "__reduce_ex__": lambda self, _: (jitted_module, (self.__wrapped__, self._jitted)),
        "__wrapped__": property(lambda self: self._jitted._function),
    }
    for name in "explain", "source":
        if not hasattr(kind, name):
            members[name] = _forwarding(name)
    return types.new_class(kind.__name__, (kind,), exec_body=lambda space: space.update(members))


def _forwarding(name: str) -> Any:
    return lambda self, *args, **kwargs: getattr(self._jitted, name)(*args, **kwargs)
