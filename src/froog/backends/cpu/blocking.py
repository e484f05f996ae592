"""In what blocks the kernels in c/ do their work, so that it fits the caches and all threads get a share."""

from __future__ import annotations

import itertools
import math
from typing import Any

from froog.backends.cpu import native, threads
from froog.backends.cpu.handwritten import Arguments, storage_kind
from froog.compiler.plan import Call, View
from froog.core.dtypes import DType
from froog.core.records import (
    HEAVY,
    Op,
)
from froog.core.shapes import Shape

# What products.py makes of matmul and of the three convolutions.
PACK, MATMUL = Op("pack", HEAVY), Op("tiled_matmul", HEAVY)
CONV = Op("tiled_conv", HEAVY)
CONV_INPUT = Op("tiled_conv_input", HEAVY)
CONV_WEIGHT = Op("tiled_conv_weight", HEAVY)
WINOGRAD_FILTERS = Op("winograd_filters", HEAVY)
WINOGRAD = Op("winograd", HEAVY)
WINOGRAD_WEIGHT = Op("winograd_weight", HEAVY)
DEPTHWISE = Op("depthwise", HEAVY)
DEPTHWISE_INPUT = Op("depthwise_input", HEAVY)
DEPTHWISE_WEIGHT = Op("depthwise_weight", HEAVY)

_TILE_ROWS = 6
_MOST_ROWS = 192  # of a task's block
MOST_UNPACKED_ROWS = 264  # up to here each task packs its own pieces of the right operand
_DEPTH = 512  # the longest run that a tile sums: six such rows stay in the first-level cache
_TURNED_DEPTH = 128  # the same for a transposed operand, whose far-apart lines crowd the second level
_PANEL_BYTES = 256 * 1024  # of the right operand that a task works on at a time, within the second level
_BLOCK_BYTES = 24 * 1024  # of a shallow product's result, which should reach its epilogue in the first level
_ONE_THREADS_PRODUCT = (
    300_000  # multiplications; one thread takes all of a smaller one, so more tasks only cost
)
_SLIDES = {(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)}  # the filter widths and strides that depthwise.c unrolls


def blocks(total: int, size: int) -> int:
    return -(-total // size)


def _even_block(total: int, most: int, unit: int = 1) -> int:
    """A multiple of `unit`, at most about `most`, that splits `total` evenly."""
    return blocks(blocks(total, blocks(total, max(most, unit))), unit) * unit


def panel_width(columns: int, dtype: DType) -> int:
    lanes, vectors = native.tile_shape(dtype)
    return _even_block(columns, lanes * vectors, lanes)


def shared_width(rows: int, columns: int, dtype: DType) -> int:
    """With few rows and many threads, narrower panels give each thread filters of its own."""
    width, lanes = panel_width(columns, dtype), native.tile_shape(dtype)[0]
    is_enough = blocks(columns, width) * max(1, rows // 48) >= threads.count() - 1
    return width if is_enough else min(width, 2 * lanes)


def _matrices(view: View) -> list[int]:
    outer, inner, rows, columns = view.shape
    return [outer * inner, inner, rows, columns, *view.strides]


def packing(call: Call, dtype: DType) -> Arguments:
    batches, panels, rows, width = call.outputs[0].shape
    row_block = _even_block(rows, 128, 8)
    sizes = [
        *_matrices(call.inputs[0]),
        width,
        row_block,
        call.params["row_taps"],
        call.params["column_taps"],
        storage_kind(call.inputs[0].storage.dtype),
    ]
    tasks = batches * panels * blocks(rows, row_block)
    return Arguments(sizes, tasks, extra_work=48 * math.prod(call.outputs[0].shape))


def _bands(batches: int, rows: int, row_cells: int, right_cells: int) -> int:
    """Into how many bands to cut the rows, each of which moves `row_cells`, for threads to keep to.

    What one core wrote is slow for another to reach, but each band must read the whole right operand.
    """
    share = threads.count() // math.gcd(threads.count(), batches)
    most = min(share, rows * row_cells // right_cells, rows // _TILE_ROWS)
    return max((bands for bands in range(2, most + 1) if share % bands == 0), default=1)


def _result_blocks(
    batches: int, rows: int, columns: int, depth: int, dtype: DType, width: int, longest_run: int = _DEPTH
) -> tuple[list[int], int]:
    """The rows and columns of a task's block with the number of bands, and the number of tasks."""
    bands = _bands(batches, rows, depth + 2 * columns, depth * columns)
    batches, rows = batches * bands, blocks(rows, bands)
    run = min(depth, longest_run)
    column_block = _even_block(columns, min(_PANEL_BYTES // (run * dtype.itemsize), 512), width)
    # A right operand that does not stay in the cache should serve many rows each time it is fetched.
    resident = depth * column_block * dtype.itemsize <= _PANEL_BYTES
    most_rows = max(12, _BLOCK_BYTES // (column_block * dtype.itemsize)) if resident else _MOST_ROWS
    row_block = _even_block(rows, most_rows, _TILE_ROWS)

    def tasks() -> int:
        return batches * blocks(rows, row_block) * blocks(columns, column_block)

    is_small = batches * (rows + 3) * columns * (depth + 8) < _ONE_THREADS_PRODUCT
    team = 1 if is_small else threads.count()
    while tasks() < 6 * team and (tasks() % team or tasks() < 2 * team) and team > 1:
        if column_block > width and (column_block >= row_block or not resident):
            column_block = _even_block(columns, column_block - width, width)
        elif row_block > 2 * _TILE_ROWS:
            row_block = _even_block(rows, row_block - _TILE_ROWS, _TILE_ROWS)
        else:
            break
    return [row_block, column_block, bands], tasks()


def _share(panels: int, usual: int, team: int) -> int:
    """The panels of a task: near `usual`, and so that each of `team` threads gets as many tasks."""
    return blocks(panels, team * max(1, round(panels / (usual * team))))


def _deep_blocks(batches: int, rows: int, columns: int, width: int, turns_right: bool) -> tuple[int, int]:
    """The rows and columns of a block that fetches both operands anew for each piece of the depth.

    Large blocks fetch the least for their work, and many small ones leave no thread idle.
    """
    team = threads.count()
    right = 48 if turns_right else 16  # a block's share of the right operand costs as much as so many rows

    def cost(block: tuple[int, int]) -> float:
        tasks = batches * blocks(rows, block[0]) * blocks(columns, block[1])
        return (blocks(tasks, team) + 0.25 * (team > 1)) * (block[0] + right) * (block[1] + 16)

    heights = {_even_block(rows, MOST_UNPACKED_ROWS // n, _TILE_ROWS) for n in (1, 2, 3, 4, 6, 8)}
    widths = {_even_block(columns, 64 * n, width) for n in (1, 2, 3, 4)}
    return min(itertools.product(sorted(heights), sorted(widths)), key=cost)


def matmul(call: Call, dtype: DType) -> Arguments:
    (a, b), columns, packed = call.inputs, call.outputs[0].shape[-1], call.params["packed"]
    batches, (rows, depth), width = a.shape[0] * a.shape[1], a.shape[2:], panel_width(columns, dtype)
    is_transposed = a.strides[3] != 1
    deepest = _TURNED_DEPTH if is_transposed else _DEPTH
    is_deep = rows >= 64 and depth > (_DEPTH // 2 if is_transposed else _DEPTH)
    if is_deep or rows > MOST_UNPACKED_ROWS and not packed:
        turns_right = not packed and b.strides[3] != 1
        (row_block, column_block), bands = _deep_blocks(batches, rows, columns, width, turns_right), 1
        deepest = _TURNED_DEPTH if is_transposed else _DEPTH // 2
    elif packed:
        run = 2 * deepest if is_transposed else deepest  # the next piece is fetched beside this one
        (row_block, column_block, bands), _ = _result_blocks(batches, rows, columns, depth, dtype, width, run)
    else:
        # Each task packs for itself, so rows are split only when there are too few columns to share out, or
        # when the epilogue writes much, as an optimizer does.
        written = columns * (len(call.epilogue.stores) if call.epilogue else 1)
        bands = _bands(batches, rows, written, depth * columns) if rows >= 16 * _TILE_ROWS else 1
        team, panels, band = blocks(threads.count(), bands), blocks(columns, width), blocks(rows, bands)
        row_block = _even_block(band, blocks(band, blocks(team, batches * panels)), _TILE_ROWS)
        column_block = width
        if b.strides[3] == 1 and rows <= 4 * _TILE_ROWS:  # memory sets the pace: read long runs of it
            column_block = width * _share(panels, 16, blocks(team, batches))
            deepest = 16 if column_block > width else 64
        elif depth <= _DEPTH // 2 and panels >= 2 * team:  # the epilogue counts: give it long rows
            column_block = _even_block(columns, min(4, panels // (2 * team)) * width, width)
    depth_block = _even_block(depth, deepest, 8)
    right = [1, 1, depth, columns, 0, 0, 0, 0] if packed else _matrices(b)
    sizes = [*_matrices(a), *right, width, 0, 1, 1, storage_kind(b.storage.dtype)]
    fetches = a.storage.nbytes + b.storage.nbytes > _PANEL_BYTES
    sizes += [row_block, column_block, bands, depth_block, packed, fetches]
    tasks = batches * bands * blocks(blocks(rows, bands), row_block) * blocks(columns, column_block)
    turned_cells = row_block // _TILE_ROWS * 8 * (depth_block + 2)
    cells = (row_block + depth_block) * column_block + turned_cells
    # With few rows, fetching the right operand is most of the work.
    return Arguments(sizes, tasks, cells, columns, extra_work=6 * math.prod(b.shape))


def _geometry(params: dict[str, Any]) -> list[int]:
    x, w, y, padding = (params[name] for name in ("x", "w", "y", "padding"))
    return [
        x[0], x[2], x[3], x[1], y[2], y[3], y[1], params["groups"],
        w[2], w[3], *params["stride"], padding[0][0], padding[1][0], *params["dilation"],
    ]  # fmt: skip


def _run(params: dict[str, Any]) -> int:
    """With few channels, a whole row of the filter is read as one run."""
    w: Shape = params["w"]
    contiguous = params["groups"] == 1 and params["dilation"][1] == 1
    return w[3] if contiguous and w[1] <= 32 and w[1] * w[3] <= _DEPTH else 1


def _run_cells(w: Shape) -> int:
    """Scratch for the list of where each tap lies."""
    return 6 * w[2] * w[3] + 32


def conv(call: Call, dtype: DType) -> Arguments:
    w, y, groups = (call.params[name] for name in ("w", "y", "groups"))
    filters, depth, run = w[0] // groups, math.prod(w[1:]), _run(call.params)
    pixels, width = y[0] * y[2] * y[3], call.inputs[1].shape[-1]
    (row_block, column_block, bands), tasks = _result_blocks(groups, pixels, filters, depth, dtype, width)
    cells = run * w[1]
    depth_block = _even_block(cells, _DEPTH) if cells > _DEPTH else _even_block(depth, _DEPTH + 64, cells)
    depth_block += depth_block % 2  # the pointers after it in the scratch must be aligned
    sizes = [*_geometry(call.params), width, row_block, column_block, depth_block, run, bands]
    scratch = row_block * column_block + depth_block * (1 + 3 * _TILE_ROWS) + _run_cells(w)
    return Arguments(sizes, tasks, scratch, y[1])


def conv_input(call: Call, dtype: DType) -> Arguments:
    x, w, y, groups = (call.params[name] for name in ("x", "w", "y", "groups"))
    cells, filters, team = math.prod(w[1:]), w[0] // groups, threads.count()
    width, line_bytes = panel_width(cells, dtype), x[3] * w[1] * dtype.itemsize
    column_block = _even_block(cells, min(_PANEL_BYTES // (filters * dtype.itemsize), 512), width)
    # Neighbouring bands both compute the output lines that they share, so bands are not made thin.
    thinnest = max(1, 8 * (w[2] - 1) * call.params["dilation"][0])
    band = _even_block(
        x[2], max(thinnest, min(2 * _PANEL_BYTES // line_bytes, blocks(x[0] * groups * x[2], team)))
    )
    parts = blocks(x[2], band)
    wanted = blocks(192, y[2] * y[3]) if cells * filters * dtype.itemsize > _PANEL_BYTES else 1
    images = 1 if parts > 1 else max(1, min(wanted, x[0] // team, 2 * _PANEL_BYTES // (line_bytes * x[2])))
    sizes = [*_geometry(call.params), width, images, column_block, 0, 1, parts]
    scratch = 4 * _TILE_ROWS * column_block + _run_cells(w) + images * band * x[3] * w[1]
    return Arguments(sizes, blocks(x[0], images) * parts * groups, scratch, x[1])


def weight_blocks(op: Op, params: dict[str, Any], dtype: DType) -> tuple[int, int, int]:
    """The channels and filters of a task, and the number of tasks for each part of the pixels."""
    w, groups = params["w"], params["groups"]
    filters, lanes = w[0] // groups, native.tile_shape(dtype)[0]
    if op is WINOGRAD_WEIGHT:
        most_channels, most_filters = 128, 128
    else:
        most_channels, most_filters = w[1] if _run(params) > 1 else 288 // (w[2] * w[3]), 256
    channels = min(w[1], _even_block(w[1], most_channels, lanes))
    column_block = _even_block(filters, most_filters, panel_width(filters, dtype))
    return channels, column_block, groups * blocks(w[1], channels) * blocks(filters, column_block)


def conv_weight(call: Call, dtype: DType) -> Arguments:
    w, parts = call.params["w"], call.params["parts"]
    channels, column_block, tasks = weight_blocks(call.op, call.params, dtype)
    rows, depth_block = channels * w[2] * w[3], 160
    width = panel_width(w[0] // call.params["groups"], dtype)
    sizes = [*_geometry(call.params), width, channels, column_block, depth_block, _run(call.params), parts]
    cells = depth_block * (column_block + rows + 48) + (rows + 1) * (column_block + 32) + _run_cells(w)
    if call.op is WINOGRAD_WEIGHT:
        both = channels + column_block + 64
        cells = max(cells, (4 * depth_block + 5) * both + 16 * (channels + 1) * (column_block + 32))
    return Arguments(sizes, tasks * parts, cells)


def _filters(w: Shape, flipped: bool, width: int) -> list[int]:
    filters, channels = (w[0], 9 * w[1]), (w[1], 9)
    (depth, depth_step), (columns, column_step) = (filters, channels) if flipped else (channels, filters)
    return [depth, columns, depth_step, column_step, flipped, width]


def winograd_filters(call: Call, dtype: DType) -> Arguments:
    sizes = _filters(call.inputs[0].shape, call.params["flipped"], call.outputs[0].shape[-1])
    return Arguments(sizes, call.outputs[0].shape[0] * blocks(sizes[0], 64))


def winograd(call: Call, dtype: DType) -> Arguments:
    (_, channels, *_), (images, filters, height, width) = call.params["x"], call.params["y"]
    squares, panel = images * blocks(height, 2) * blocks(width, 2), call.inputs[2].shape[-1]
    team = threads.count()
    row_block = _even_block(squares, 66, _TILE_ROWS)
    column_block = _even_block(filters, 256, panel)

    def tasks() -> int:
        return blocks(squares, row_block) * blocks(filters, column_block)

    while tasks() < 6 * team and tasks() % team and column_block > panel:
        column_block = _even_block(filters, column_block - panel, panel)
    if tasks() < 3 * team and tasks() % team:  # then fewer squares each, to fill the last round of tasks
        down = blocks(tasks(), team) * team // blocks(filters, column_block)
        row_block = min(row_block, max(2 * _TILE_ROWS, 2 * blocks(squares, 2 * down)))
    # The filters of two products, this one and the next, share the cache with the transformed pixels.
    at_once = _even_block(column_block, _PANEL_BYTES // 4 // (channels * dtype.itemsize), panel)
    sizes = [*_geometry(call.params), panel, row_block, column_block, at_once, 1, 1]
    sizes += _filters(call.inputs[1].shape, call.params["flipped"], panel)
    return Arguments(sizes, tasks(), (4 * row_block + 1) * (channels + at_once + column_block + 64), filters)


def depthwise(call: Call, dtype: DType) -> Arguments:
    x, w, y, parts = *(call.params[name] for name in ("x", "w", "y")), call.params.get("parts", 1)
    tasks = {DEPTHWISE: y[0] * y[2], DEPTHWISE_INPUT: x[0] * x[2], DEPTHWISE_WEIGHT: parts}[call.op]
    pixels = 2048 // x[1]
    slides = (w[3], call.params["stride"][1]) in _SLIDES and call.params["dilation"][1] == 1
    sizes = [*_geometry(call.params), 0, pixels, 0, 0, w[3] if slides else 1, parts]
    # A block may run over by eight pixels. Then come a pixel of zeros, the runs, and narrow filters' copy.
    return Arguments(sizes, tasks, (pixels + 9) * x[1] + 6 * _run_cells(w), x[1])
