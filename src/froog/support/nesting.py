"""Nested lists, tuples and dicts, taken apart into their leaves and put together again. Internal."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

# None for a leaf; else (type, a dict's keys or None, the children's structures). Hashable.
Structure = Any


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    """The leaves of `tree` in order, and its structure. Whatever is no container is a leaf, None too."""
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves)


def _take_apart(tree: Any, leaves: list[Any]) -> Structure:
    kind = type(tree)
    if kind is tuple or kind is list or (isinstance(tree, tuple) and hasattr(kind, "_fields")):
        return kind, None, tuple([_take_apart(child, leaves) for child in tree])
    if kind is dict or kind is OrderedDict:
        return kind, tuple(tree), tuple([_take_apart(child, leaves) for child in tree.values()])
    leaves.append(tree)
    return None


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The reverse of `flatten`."""
    return _put_together(structure, iter(leaves))


def _put_together(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, parts = structure
    children = [_put_together(part, leaves) for part in parts]
    if keys is not None:
        return kind(zip(keys, children))
    return kind(children) if kind is tuple or kind is list else kind(*children)


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """`tree` with `function` applied to each leaf."""
    leaves, structure = flatten(tree)
    return unflatten(structure, [function(leaf) for leaf in leaves])


def align(name: str, outline: Any, structure: Structure, spread: bool = False) -> list[Any]:
    """For each leaf of `structure`, what `outline` holds there. With `spread`, one value serves a branch."""
    if structure is None:
        return [outline]
    kind, keys, parts = structure
    if spread and not isinstance(outline, (dict, list, tuple)):
        children = [outline] * len(parts)
    elif keys is not None and isinstance(outline, dict) and set(outline) == set(keys):
        children = [outline[key] for key in keys]
    elif keys is None and isinstance(outline, (list, tuple)) and len(outline) == len(parts):
        children = list(outline)
    else:
        wanted = f"of length {len(parts)}" if keys is None else f"with the keys {list(keys)}"
        raise ValueError(f"{name} must be nested like the values: expected a {kind.__name__} {wanted}")
    return [leaf for child, part in zip(children, parts) for leaf in align(name, child, part, spread)]
