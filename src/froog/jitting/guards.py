"""Tell in microseconds whether places still hold what they held when the function was traced."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import chain
from operator import is_
from typing import Any

from froog.jitting.places import MISSING, Place, same
from froog.jitting.watched import Watched

_Probe = tuple[Callable[[], Any], Any, str]  # with the value that it must give, and its name
_BORDER = (MISSING,)  # between two containers, so that no item can pass from one to the next unseen


class Guards:
    def __init__(self, places: list[Place]) -> None:
        self.probes: list[_Probe] = []
        self.counted_probes: list[_Probe] = []  # looked at only after an edit of a module or an optimizer
        self.containers: list[Place] = []
        self.views: list[Iterable[Any]] = []
        for place in places:
            if not place.is_counted and (views := place.way.views(place.owner)):
                self.containers.append(place)
                self.views += [*views, _BORDER]
            else:
                probe = place.way.probe(place.owner), place.value, place.name
                (self.counted_probes if place.is_counted else self.probes).append(probe)
        self.counted_probes += self.probes
        self.edits = -1
        self.items: list[object] = []  # of all containers, when they were last found unchanged

    def broken(self) -> str | None:
        """The name of a value that has changed, if any has."""
        edits = Watched._edits[0]
        try:
            for probe, value, name in self.probes if edits == self.edits else self.counted_probes:
                if probe() is not value and not same(probe(), value):
                    return name
        except (AttributeError, ValueError):  # a slot or a cell was emptied
            return name
        self.edits = edits
        if self.views:
            items = [*chain.from_iterable(self.views)]
            if len(items) != len(self.items) or not all(map(is_, items, self.items)):
                for place in self.containers:
                    if not same(place.read(), place.value):
                        return place.name
                self.items = items
        return None
