"""The base of modules and optimizers, which spares `jit` a look at each of their attributes."""

from typing import Any


class Watched:
    """An object whose attributes steer a computation. One counter tells `jit` that none has changed."""

    _edits = [0]

    def __setattr__(self, name: str, value: Any) -> None:
        if vars(self).get(name, self) is not value:
            Watched._edits[0] += 1
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        Watched._edits[0] += 1
        object.__delattr__(self, name)
