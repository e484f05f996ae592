"""The two products of attention, on one block of scores.

A work group owns some rows of one side, queries or keys, and meets the other side's `SPAN` rows at a time.
The block of scores stays in registers: each thread has `rows` of its rows, and a few cells of each.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from froog.backends.gpu.launch import Launch
from froog.backends.gpu.writer import GpuWriter, ceil_div
from froog.compiler.plan import View
from froog.compiler.render import combined
from froog.core.dtypes import DType

SPAN = 64
_PARTS = "xyzw"


class Rows:
    """The rows of (B, H, L, D) that belong to one head of the keys.

    If `share` heads do, they take turns: row `r` is position `r / share` of head `r % share`.
    """

    def __init__(self, w: GpuWriter, view: View, batch: str, head: str, share: int, count: str = "") -> None:
        self.w, self.view, self.share, self.count, self.width = w, view, share, count, view.shape[3]
        self.strides = [w.size(stride * (size > 1)) for size, stride in zip(view.shape, view.strides)]
        self.first = w.let(
            f"{w.size(view.offset)} + {batch} * {self.strides[0]} + {head} * {share} * {self.strides[1]}"
        )

    def at(self, row: str, column: str | int) -> str:
        _, head, position, step = self.strides
        turn = f" + {row} % {self.share} * {head}" if self.share > 1 else ""
        return f"{self.first} + {row} / {self.share} * {position}{turn} + {column} * {step}"

    def get(self, row: str, column: str | int) -> str:
        """Rows past the end repeat the last."""
        row = self.w.let(self.w.smaller(row, f"{self.count} - 1"))
        return self.w.get(self.view.storage, self.at(row, column))

    def put(self, row: str, column: str | int, value: str) -> None:
        storage = self.view.storage
        self.w.put(storage, self.at(row, column), self.w.dialect.rounded(value, storage.dtype))


class Tiles(ABC):
    own: int  # rows of the work group
    threads: int
    rows: int  # of one thread
    sharers: int  # neighbouring threads that share a row

    def __init__(self, w: GpuWriter, dtype: DType) -> None:
        """`dtype` is the one to compute in."""
        self.w, self.dtype = w, dtype

    # Where a thread's cells lie: `i` counts its rows, and `j` its columns.

    @abstractmethod
    def row(self, i: str) -> str: ...

    @abstractmethod
    def column(self, j: str) -> str: ...

    @abstractmethod
    def cell(self, tile: str, i: str, j: str) -> str: ...

    def columns(self, width: int) -> int:
        return ceil_div(width, self.sharers)

    def each_row(self) -> Iterator[str]:
        return self.w.unrolled(self.rows)

    def each_column(self, width: int = SPAN) -> Iterator[str]:
        return self.w.unrolled(self.columns(width))

    def filled(self, size: int, value: str) -> str:
        """A new array in registers."""
        w, name = self.w, self.w.variable("tile")
        w.write(w.dialect.array(w.dialect.type(self.dtype), name, size))
        for at in w.unrolled(size):
            w.write(f"{name}[{at}] = {value};")
        return name

    def zeros(self, width: int) -> str:
        return self.filled(self.rows * self.columns(width), self.w.zero(self.dtype))

    # Tiles that read ahead are told what is to come. Blocks from `end` on do not.

    def begin(self, own: Sequence[Rows], others: Sequence[Rows], top: str, first: str, end: str) -> None:
        self.top = top

    def enter(self, block: str, following: str) -> None:
        self.block = block

    @abstractmethod
    def dots(self, *pairs: tuple[Rows, Rows]) -> list[str]:
        """For each pair, the products of the own rows of the first with the block's rows of the second."""

    @abstractmethod
    def add_products(self, *triples: tuple[str, str, Rows]) -> None:
        """For each (total, weights, rows), add the weights times the block's rows to the total."""

    @abstractmethod
    def pool(self, op: str, numbers: str) -> None:
        """Replace a thread's number for each of its rows by the "sum" or "max" over all that share it."""

    def store(self, tile: str, target: Rows, i: str, row: str, factor: str) -> None:
        """The thread's row `i` of `tile`, times `factor`."""
        w = self.w
        for j in self.each_column(target.width):
            column = w.let(self.column(j))
            with w.block(f"if ({column} < {target.width})"):
                target.put(row, column, w.number(f"{self.cell(tile, i, j)} * {factor}", self.dtype))

    def launch(self, groups: int) -> Launch:
        return self.w.launch(groups, self.threads)


class PlainTiles(Tiles):
    """Multiply-adds on slabs in shared memory. A thread has four rows and four columns of a block, which lie
    a quarter of it apart, as in products.py."""

    rows, sharers = 4, 16
    _DEPTH = 32  # of a slab
    _PITCH = sharers + 1  # quads, so that those of one column lie in different banks

    def __init__(self, w: GpuWriter, dtype: DType, count: int) -> None:
        """`count` rows are to be shared out among work groups."""
        super().__init__(w, dtype)

        def fits(own: int) -> bool:
            quads = SPAN * (own // 4 + 1) + self._DEPTH * self._PITCH + 2 * SPAN  # see `Sweep.per_query`
            return 4 * own <= w.target.threads and quads * 4 * dtype.itemsize <= w.target.shared_bytes

        self.own = next((own for own in (64, 32) if count > 16 and fits(own)), 16)
        self.threads, self.apart = 4 * self.own, self.own // 4
        self.x, self.y = w.let(f"lane % {self.sharers}"), w.let(f"lane / {self.sharers}")
        quad = w.dialect.quad_type(dtype)
        w.shared += [(quad, "mine", SPAN * (self.apart + 1)), (quad, "theirs", self._DEPTH * self._PITCH)]

    def row(self, i: str) -> str:
        return f"{self.y} + {i} * {self.apart}"

    def column(self, j: str) -> str:
        return f"{self.x} + {j} * {self.sharers}"

    def cell(self, tile: str, i: str, j: str) -> str:
        return f"{tile}[{j} * 4 + {i}]"

    def dots(self, *pairs: tuple[Rows, Rows]) -> list[str]:
        w, results = self.w, [self.zeros(SPAN) for _ in pairs]
        for result, (own, other) in zip(results, pairs):
            depth = min(self._DEPTH, own.width)
            with w.repeat("0", str(own.width), str(depth)) as start:
                w.write(w.dialect.barrier)
                sides = ("mine", own, self.top, self.apart), ("theirs", other, self.block, self.sharers)
                for slab, rows, top, apart in sides:
                    for k, quad in self._shared_out(depth, apart):
                        cells = [(f"{top} + {quad} + {n * apart}", f"{start} + {k}") for n in range(4)]
                        w.write(f"{slab}[{k} * {apart + 1} + {quad}] = {self._gathered(rows, cells)};")
                w.write(w.dialect.barrier)
                self._multiply(result, "0", depth, range(4))
        return results

    def add_products(self, *triples: tuple[str, str, Rows]) -> None:
        w = self.w
        for total, weights, rows in triples:
            w.write(w.dialect.barrier)
            for j in map(str, range(4)):
                self._publish(self.column(j), [self.cell(weights, str(i), j) for i in range(4)])
            for left in range(0, rows.width, SPAN):
                columns = range(left // self.sharers, self.columns(min(left + SPAN, rows.width)))
                with w.repeat("0", str(SPAN), str(self._DEPTH)) as start:
                    for quad, k in self._shared_out(self.sharers, self._DEPTH):
                        row = f"{self.block} + {start} + {k}"
                        cells = [(row, f"{quad} + {j * self.sharers}") for j in columns]
                        w.write(f"theirs[{k} * {self._PITCH} + {quad}] = {self._gathered(rows, cells)};")
                    w.write(w.dialect.barrier)
                    self._multiply(total, start, self._DEPTH, columns)
                    w.write(w.dialect.barrier)

    def pool(self, op: str, numbers: str) -> None:
        w = self.w
        w.write(w.dialect.barrier)
        self._publish(self.x, [f"{numbers}[{i}]" for i in range(4)])
        w.write(w.dialect.barrier)
        first = self._quad(self._mine("0"))
        w.write(" ".join(f"{numbers}[{i}] = {first}.{part};" for i, part in enumerate(_PARTS)))
        for other in w.unrolled(self.sharers - 1):
            quad = self._quad(self._mine(f"{other} + 1"))
            for i, part in enumerate(_PARTS):
                number = f"{numbers}[{i}]"
                w.write(f"{number} = {combined(w.dialect, op, number, f'{quad}.{part}', self.dtype)};")

    def _shared_out(self, fast: int, slow: int) -> Iterator[tuple[str, str]]:
        """This thread's pairs of numbers below `fast` and `slow`. Neighbours differ in the first."""
        w, size = self.w, fast * slow
        for turn in w.unrolled(ceil_div(size, self.threads)):
            number = w.let(f"lane + {turn} * {self.threads}")
            with w.block(f"if ({number} < {size})" if size % self.threads else ""):
                yield w.let(f"{number} % {fast}"), w.let(f"{number} / {fast}")

    def _gathered(self, rows: Rows, cells: Sequence[tuple[str, str]]) -> str:
        """A quad of these rows and columns, with zeros for those that do not exist."""
        w, zero, parts = self.w, self.w.zero(self.dtype), []
        for row, column in cells:
            row, column = w.let(row), w.let(column)
            value = w.get(rows.view.storage, rows.at(row, column))
            exists = f"(({row} < {rows.count}) & ({column} < {rows.width}))"
            parts.append(w.number(w.dialect.select(exists, value, zero), self.dtype))
        return w.dialect.quad(parts + [zero] * (4 - len(parts)), self.dtype)

    def _mine(self, k: str) -> str:
        return f"mine[({k}) * {self.apart + 1} + {self.y}]"

    def _publish(self, k: str, parts: list[str]) -> None:
        self.w.write(f"{self._mine(k)} = {self.w.dialect.quad(parts, self.dtype)};")

    def _quad(self, value: str) -> str:
        name, dialect = self.w.variable("q"), self.w.dialect
        self.w.write(dialect.declare(dialect.quad_type(self.dtype), name, value))
        return name

    def _multiply(self, total: str, start: str, depth: int, columns: range) -> None:
        w = self.w
        for k in w.unrolled(depth):
            down = self._quad(self._mine(f"{start} + {k}"))
            across = self._quad(f"theirs[{k} * {self._PITCH} + {self.x}]")
            for j, right in zip(columns, _PARTS):
                for i, left in enumerate(_PARTS):
                    cell = self.cell(total, str(i), str(j))
                    value = w.dialect.multiply_add(f"{down}.{left}", f"{across}.{right}", cell, self.dtype)
                    w.write(f"{cell} = {value};")
