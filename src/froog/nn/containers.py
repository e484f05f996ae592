"""Modules that only hold others."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from froog.nn.module import Module, Parameter

__all__ = ["ModuleDict", "ModuleList", "ParameterDict", "ParameterList", "Sequential"]


class _Container(Module):
    """Items are attributes, named by their key or position."""

    _holds: type = Module

    def _items(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if isinstance(value, self._holds)}

    def _checked(self, item: Any) -> Any:
        if not isinstance(item, self._holds):
            raise TypeError(f"{type(self).__name__}: expected a {self._holds.__name__}, not {item!r}")
        return item

    def __len__(self) -> int:
        return len(self._items())


class _List(_Container):
    def __init__(self, items: Iterable[Any] = ()) -> None:
        self.extend(items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items().values())

    def _name(self, index: int) -> str:
        if not -len(self) <= index < len(self):
            raise IndexError(f"{type(self).__name__}: index {index} is out of range for {len(self)} items")
        return list(self._items())[index]

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return (
                ModuleList(list(self)[index]) if self._holds is Module else ParameterList(list(self)[index])
            )
        return vars(self)[self._name(index)]

    def __setitem__(self, index: int, item: Any) -> None:
        setattr(self, self._name(index), self._checked(item))

    def __delitem__(self, index: int | slice) -> None:
        items = list(self)
        del items[index]
        self._renumber(items)

    def _renumber(self, items: list[Any]) -> None:
        for name in self._items():
            delattr(self, name)
        self.extend(items)

    def append(self, item: Any) -> Any:
        """Add an item at the end."""
        return self.extend([item])

    def extend(self, items: Iterable[Any]) -> Any:
        """Add items at the end."""
        position = len(self)
        for item in [self._checked(item) for item in items]:
            while str(position) in vars(self):
                position += 1
            setattr(self, str(position), item)
        return self

    def insert(self, index: int, item: Any) -> None:
        """Add an item before position `index`."""
        items = list(self)
        items.insert(index, self._checked(item))
        self._renumber(items)


class Sequential(_List):
    """Calls its modules in turn. One dict of modules gives them names.

    >>> nn.Sequential(nn.Linear(4, 8), nn.ReLU())
    Sequential(  # 40 parameters
      (0): Linear(in_features=4, out_features=8)  # 40 parameters
      (1): ReLU()
    )
    """

    def __init__(self, *modules: Any) -> None:
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                setattr(self, name, self._checked(module))
        else:
            self.extend(modules)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(dict(list(self._items().items())[index]))
        return super().__getitem__(index)

    def forward(self, x: Any) -> Any:
        for module in self:
            x = module(x)
        return x


class ModuleList(_List):
    """A list of modules.

    >>> len(nn.ModuleList(nn.Linear(2, 2) for _ in range(3)))
    3
    """


class ParameterList(_List):
    """A list of parameters.

    >>> list(nn.ParameterList([nn.Parameter([1.0])]).state_dict())
    ['0']
    """

    _holds = Parameter


class _Dict(_Container):
    def __init__(self, items: Any = ()) -> None:
        self.update(items)

    def __getitem__(self, key: str) -> Any:
        return self._items()[key]

    def __setitem__(self, key: str, item: Any) -> None:
        if not isinstance(key, str) or "." in key or hasattr(type(self), key):
            raise KeyError(
                f"{type(self).__name__}: {key!r} must be a string without dots, and no method's name"
            )
        setattr(self, key, self._checked(item))

    def __delitem__(self, key: str) -> None:
        delattr(self, key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._items())

    def keys(self) -> Iterable[str]:
        """The names."""
        return self._items().keys()

    def values(self) -> Iterable[Any]:
        """The items."""
        return self._items().values()

    def items(self) -> Iterable[tuple[str, Any]]:
        """Names with their items."""
        return self._items().items()

    def update(self, items: Any) -> None:
        """Add the items of a dict, or pairs of name and item."""
        for key, item in dict(items).items():
            self[key] = item


class ModuleDict(_Dict):
    """Modules by name.

    >>> list(nn.ModuleDict({"head": nn.Linear(2, 2)}).state_dict())
    ['head.weight', 'head.bias']
    """


class ParameterDict(_Dict):
    """Parameters by name.

    >>> nn.ParameterDict({"gain": nn.Parameter([1.0])})["gain"].shape
    (1,)
    """

    _holds = Parameter
