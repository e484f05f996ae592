"""The base of modules and optimizers, which spares `jit` a look at each of their attributes."""

from typing import Any


class _WithAttributes:
    pass


_TABLE = vars(_WithAttributes)["__dict__"]
table_of_watched = _TABLE.__get__  # `vars`, for those who promise to change nothing


class Watched(_WithAttributes):
    """An object whose attributes steer a computation. One counter tells `jit` that none has changed."""

    _edits = [0]

    def __setattr__(self, name: str, value: Any) -> None:
        if table_of_watched(self).get(name, self) is not value:
            Watched._edits[0] += 1
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        Watched._edits[0] += 1
        object.__delattr__(self, name)

    @property
    def __dict__(self) -> dict[str, Any]:
        Watched._edits[0] += 1  # whoever asks for `vars(self)` may write into it
        return table_of_watched(self)

    @__dict__.setter
    def __dict__(self, table: dict[str, Any]) -> None:
        _TABLE.__set__(self, table)
