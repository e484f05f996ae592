"""One work group's walk over the blocks of scores that it can see, and the rules that hide some of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from froog.backends.gpu.attention.calls import BLOCK, CHANGED, SEEN
from froog.backends.gpu.attention.tiles import SPAN, Rows, Tiles
from froog.backends.gpu.launch import Launch
from froog.backends.gpu.reductions import wide
from froog.backends.gpu.walker import GpuWalker
from froog.backends.gpu.writer import GpuWriter, ceil_div
from froog.compiler.plan import Call, View
from froog.compiler.render import is_half
from froog.core import dtypes
from froog.core.dtypes import DType
from froog.support import strides as S

MakeTiles = Callable[[GpuWriter, DType, int], Tiles]
_CACHE_BYTES = 24 << 20
PerCell = Callable[[str, str], str]  # from a thread's `i` and `j`


class Sweep:
    """The work group owns a tile of queries and walks along the keys, or with `by_keys` the other way round.

    The queries of all heads that share their keys count as one sequence; see `Rows`.
    """

    def __init__(
        self, call: Call, walker: GpuWalker, make_tiles: MakeTiles, by_keys: bool = False, parts: int = 1
    ) -> None:
        """`parts` work groups share each walk."""
        w = self.w = GpuWriter.of_call(call, walker.target, walker.generic)
        q, k = call.inputs[:2]
        self.params, self.by_keys, self.parts = call.params, by_keys, parts
        self.dtype, self.share = wide(q.storage.dtype), q.shape[1] // k.shape[1]
        count = k.shape[2] if by_keys else q.shape[2] * self.share
        self.tiles = make_tiles(w, self.dtype, SPAN if w.target.steady and q.shape[2] > 1 else count)
        tiles = ceil_div(count, self.tiles.own)
        self.groups = tiles * parts * k.shape[1] * k.shape[0]
        # The longest causal walks start first, for as many heads together as the cache can serve.
        other = q.shape[2] * self.share if by_keys else k.shape[2]
        room = _CACHE_BYTES // (2 * other * k.shape[3] * k.storage.dtype.itemsize) * self.params["causal"]
        heads = k.shape[0] * k.shape[1]
        together = next(n for n in range(min(max(room, 1), heads), 0, -1) if heads % n == 0)
        within, tile, self.part, rest = w.digits("group", [together, tiles, parts])
        self.head, self.batch = w.digits(w.let(f"{rest} * {w.count(together)} + {within}"), [k.shape[1]])
        tile = tile if by_keys else f"({w.count(tiles - 1)} - {tile})"
        self.top = w.let(f"{tile} * {self.tiles.own}")

        self.query_count, self.key_room = w.count(q.shape[2] * self.share), w.count(k.shape[2])
        self.pieces = _pieces(call)
        self.offset = self._per_example("offset", "0")
        self.key_count = self._clamped(self._per_example("length", self.key_room), self.key_room)
        self.mask = self.queries(call.inputs[-2]) if self.params["masked"] else None
        if self.mask:
            self.summary = Rows(w, self.pieces["summary"], self.batch, self.head, 1)
        # How far behind its query a visible key may lie.
        window = self.params["window"]
        self.least = 0 if self.params["causal"] else 1 - window if window else None
        self.most = window - 1 if window else None
        # For 16-bit operands the scale can be left to `Weights`, which rounds a little more.
        is_added = self.mask is not None and self.mask.view.storage.dtype != dtypes.boolean
        is_quick = w.dialect.has_quick_functions and is_half(q.storage.dtype)
        self.scales = is_added or not is_quick or self.params["scale"] <= 0
        self._staged: dict[str, Callable[[str], str]] = {}  # shared arrays, and how to read a query's cell

    def queries(self, view: View, batch: str = "") -> Rows:
        return Rows(self.w, view, batch or self.batch, self.head, self.share, self.query_count)

    def keys(self, view: View) -> Rows:
        return Rows(self.w, view, self.batch, self.head, 1, self.key_count)

    def constant(self, value: float, dtype: DType | None = None) -> str:
        return self.w.dialect.literal(np.asarray(value, dtype or self.dtype))

    def own_rows(self) -> Iterator[tuple[str, str]]:
        """`i` and the row's number, for those of the thread's rows that exist."""
        for i in self.tiles.each_row():
            row = self.w.let(f"{self.top} + {self.tiles.row(i)}")
            with self.w.block(f"if ({row} < {self.key_room if self.by_keys else self.query_count})"):
                yield i, row

    def per_query(self, view: View, column: int, factor: float = 1) -> PerCell:
        """A number that each query has, times `factor`. Ask for it before the walk."""
        w, rows, name = self.w, self.queries(view), self.w.variable("of_query")
        dtype = view.storage.dtype

        def read(query: str) -> str:
            return w.number(f"{rows.get(w.let(query), column)} * {self.constant(factor, dtype)}", dtype)

        if self.by_keys:
            w.shared.append((w.dialect.type(dtype), name, 2 * SPAN))  # blocks take turns at the halves
            w.write(w.dialect.variable(w.dialect.type(dtype), f"next_{name}", w.zero(dtype)))
            self._staged[name] = read
            return lambda i, j: f"{name}[turn + {self.tiles.column(j)}]"
        w.write(w.dialect.array(w.dialect.type(dtype), name, self.tiles.rows))
        for i in self.tiles.each_row():
            w.write(f"{name}[{i}] = {read(f'{self.top} + {self.tiles.row(i)}')};")
        return lambda i, j: f"{name}[{i}]"

    @contextmanager
    def blocks(self, *pairs: tuple[Rows, Rows], also: Sequence[Rows] = ()) -> Iterator[list[str]]:
        """A loop that yields the products of each pair of queries' and keys' rows. The first are the scores.

        `also` names the other rows that the loop will multiply by.
        """
        w, tiles = self.w, self.tiles
        pairs = tuple((b, a) for a, b in pairs) if self.by_keys else pairs
        first, end = self._range()
        w.write(w.dialect.variable(w.dialect.index_type, "ahead", first))
        self._skip_hidden(end)
        own, others = zip(*pairs)
        tiles.begin(own, list(dict.fromkeys([*others, *also])), self.top, "ahead", end)
        w.write(w.dialect.variable(w.dialect.index_type, "turn", "0"))
        self._read_ahead()
        with w.block(f"while (ahead < {end})"):
            self.block = w.let("ahead")
            w.write(f"ahead += {SPAN}; turn = {SPAN} - turn;")
            self._skip_hidden(end)
            for name in self._staged:  # the tiles come to a barrier before these are read
                w.write(f"if (lane < {SPAN}) {{ {name}[turn + lane] = next_{name}; }}")
            tiles.enter(self.block, "ahead")
            self._read_ahead()
            products = tiles.dots(*pairs)
            self._apply_rules(products[0])
            yield products

    def place(self, i: str, j: str) -> tuple[str, str]:
        """A cell's query and key."""
        own = self.w.let(f"{self.top} + {self.tiles.row(i)}")
        other = self.w.let(f"{self.block} + {self.tiles.column(j)}")
        return (other, own) if self.by_keys else (own, other)

    def launch(self) -> Launch:
        return self.tiles.launch(self.groups)

    def _read_ahead(self) -> None:
        for name, read in self._staged.items():
            self.w.write(f"next_{name} = {read(f'ahead + lane % {SPAN}')};")

    def _per_example(self, name: str, default: str) -> str:
        if name not in self.pieces:
            return default
        rows = Rows(self.w, self.pieces[name], self.batch, "0", 1)
        return self.w.let(self.w.dialect.to_index(self.w.get(rows.view.storage, rows.first)))

    def _clamped(self, value: str, most: str) -> str:
        w, value = self.w, self.w.let(value)
        return w.let(w.dialect.select(f"({value} < 0)", "0", w.smaller(value, most)))

    def _position(self, query: str) -> str:
        """Among the keys."""
        return f"(({query}) / {self.share} + {self.offset})"

    def _range(self) -> tuple[str, str]:
        """The rows of the other side that lengths and positions let this work group see."""
        w, last = self.w, f"{self.top} + {self.tiles.own - 1}"
        if self.by_keys:
            length = w.let(f"{self.query_count} / {self.share}")
            start = "0" if self.least is None else f"{self.top} + {self.least} - {self.offset}"
            stop = length if self.most is None else f"{last} + {self.most + 1} - {self.offset}"
            first, end = (w.let(f"{self._clamped(x, length)} * {self.share}") for x in (start, stop))
            end = w.let(w.dialect.select(f"({self.top} < {self.key_count})", end, "0"))
        else:
            last = w.smaller(w.let(last), f"{self.query_count} - 1")
            start = "0" if self.most is None else f"{self._position(self.top)} - {self.most}"
            stop = self.key_count if self.least is None else f"{self._position(last)} + {1 - self.least}"
            first, end = (self._clamped(x, self.key_count) for x in (start, stop))
        first = w.let(f"{first} / {SPAN} * {SPAN}")
        if self.parts > 1:
            step = w.count(self.parts * SPAN)
            each = w.let(f"({end} - {first} + {step} - 1) / {step} * {SPAN}")
            first = w.let(f"{first} + {self.part} * {each}")
            end = w.let(w.smaller(f"{first} + {each}", end))
        return first, end

    def _has(self, bit: int, block: str) -> str:
        """Whether the mask's summary has `bit` where the own rows meet `block`."""
        own, other = self.w.let(f"{self.top} / {BLOCK}"), self.w.let(f"{block} / {BLOCK}")
        cell = self.summary.at(*((other, own) if self.by_keys else (own, other)))
        return f"(({self.w.get(self.summary.view.storage, cell)} & {bit}) != 0)"

    def _skip_hidden(self, end: str) -> None:
        if self.mask:
            with self.w.block(f"while (ahead < {end})"):
                self.w.write(f"if {self._has(SEEN, 'ahead')} {{ break; }}")
                self.w.write(f"ahead += {SPAN};")

    def _visible(self, queries: Sequence[str], keys: Sequence[str]) -> list[str]:
        """What must hold if all are to see each other. Both give their first and their last."""
        conditions = [f"({keys[-1]} < {self.key_count})"]
        if self.by_keys:  # else the results of further queries are just not stored
            conditions.append(f"({queries[-1]} < {self.query_count})")
        if self.least is not None:
            conditions.append(f"({self._position(queries[0])} - ({keys[-1]}) >= {self.least})")
        if self.most is not None:
            conditions.append(f"({self._position(queries[-1])} - ({keys[0]}) <= {self.most})")
        return conditions

    def _apply_rules(self, scores: str) -> None:
        w, tiles = self.w, self.tiles
        for i in tiles.each_row() if self.scales else ():
            for j in tiles.each_column():
                w.write(f"{tiles.cell(scores, i, j)} *= {self.constant(self.params['scale'])};")
        own, other = (self.top, f"{self.top} + {tiles.own - 1}"), (self.block, f"{self.block} + {SPAN - 1}")
        is_plain = self._visible(other, own) if self.by_keys else self._visible(own, other)
        if self.mask:
            is_plain.append(f"!{self._has(CHANGED, self.block)}")
        with w.block(f"if (!({' & '.join(is_plain)}))"):
            for i in tiles.each_row():
                for j in tiles.each_column():
                    self._hide(tiles.cell(scores, i, j), *self.place(i, j))

    def _hide(self, score: str, query: str, key: str) -> None:
        w, visible = self.w, self._visible([query], [key])
        if self.mask:
            dtype = self.mask.view.storage.dtype
            cell = w.number(self.mask.get(query, w.smaller(key, f"{self.key_room} - 1")), dtype)
            if dtype == dtypes.boolean:
                visible.append(cell)
            else:
                w.write(f"{score} += {cell};")
        is_visible = w.number(" & ".join(visible), dtypes.boolean)
        w.write(f"{score} = {w.dialect.select(is_visible, score, self.constant(-math.inf))};")


def _pieces(call: Call) -> dict[str, View]:
    found, joined = {}, call.inputs[-1]
    start = joined.offset
    for name, shape in call.params["pieces"]:
        found[name] = View(joined.storage, shape, S.dense(shape), start)
        start += math.prod(shape)
    return found
