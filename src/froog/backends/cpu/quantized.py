"""The CPU's entries for quantised matrices. The kernels are in c/quantized.c."""

from __future__ import annotations

from collections.abc import Callable

from froog.backends.cpu import handwritten
from froog.backends.cpu.blocking import blocks
from froog.backends.cpu.handwritten import Arguments
from froog.backends.cpu.native import Launch, Library
from froog.backends.walker import Walker
from froog.compiler.heavy import HeavyKernel, Layout
from froog.compiler.plan import Call
from froog.compiler.simplify import Builder
from froog.composites.quantized import BLOCK, PANEL, Kind, dequantize, quantized_matmul
from froog.core import dtypes
from froog.core import primitives as P
from froog.core.records import HEAVY, Op
from froog.transforms.graph import Node

ROUND, PRODUCT = Op("round_tokens", HEAVY), Op("quantized_product", HEAVY)

_MOST_EXACT = 1 << 16  # weights; a matrix this small is not worth the error of rounding its input
_FEW_TOKENS = 8
_ROUNDED_WORDS = 12  # the size of `Rounded`
_COLUMNS = 2 * PANEL  # of the result, in one task
_TILE = 64  # tokens that share the unpacking of a block


def rounds_input(panels: tuple[int, ...], kind: Kind) -> bool:
    return panels[0] * PANEL * kind.depth(panels[1]) > _MOST_EXACT


def _suits_product(call: Node, _: object) -> bool:
    return call.dtype.itemsize <= 4 and rounds_input(call.inputs[1].shape, call.params["kind"])


def _product(call: Node, build: Builder) -> Node:
    """Rounding is a call of its own, so that products of one input share it."""
    x, panels = call.inputs
    x, shape = build.op(P.cast, x, dtype=dtypes.float32), (x.shape[0], x.shape[1] // BLOCK, _ROUNDED_WORDS)
    rounded = build.add(Node(ROUND, (x,), shape, dtypes.uint32, call.params))
    product = build.add(Node(PRODUCT, (rounded, panels), call.shape, dtypes.float32, call.params))
    return build.op(P.cast, product, dtype=call.dtype)


def _in_float32(call: Node, build: Builder) -> Node | None:
    panels, user = call.inputs
    if call.dtype == dtypes.float32:
        return None
    user = build.op(P.cast, user, dtype=dtypes.float32)
    wide = build.add(Node(dequantize, (panels, user), call.shape, dtypes.float32, call.params))
    return build.op(P.cast, wide, dtype=call.dtype)


def _tile(tokens: int) -> int:
    return blocks(tokens, blocks(tokens, _TILE))


def _rounding(call: Call) -> Arguments:
    tokens, depth = call.inputs[0].shape
    return Arguments([tokens, _tile(tokens), depth], tokens, extra_work=64 * tokens * depth)


def _multiplying(call: Call) -> Arguments:
    (tokens, columns), depth = call.outputs[0].shape, call.inputs[0].shape[1] * BLOCK
    panels, tile = [matrix.shape[0] for matrix in call.inputs[1:]], _tile(tokens)
    tasks = blocks(tokens, tile) * sum(blocks(count, 2) for count in panels)
    work = (tokens + 8) * columns * depth  # fetching a weight takes as long as using it for several tokens
    return Arguments([tokens, tile, depth, len(panels), *panels], tasks, tile * _COLUMNS, columns, work)


def _dequantizing(call: Call) -> Arguments:
    depth, rows = call.outputs[0].shape
    return Arguments([0, 0, depth, 1, rows // PANEL], depth // call.params["kind"].span)


def _launches(
    function: str, arguments: Callable[[Call], Arguments]
) -> Callable[[Call, Walker], list[Launch]]:
    def launches(call: Call, walker: Walker) -> list[Launch]:
        options = call.params["kind"]._asdict().items()
        defines = "".join(f"#define {name.upper()} {int(value)}\n" for name, value in options)
        library = Library(("byte_dots.h", "quantized.c"), dtypes.float32, defines)
        return [handwritten.launch(call, library, function, arguments(call))]

    return launches


_PANELS = (0, 1, 2)
KERNELS = (
    HeavyKernel([quantized_matmul], _suits_product, _product),
    HeavyKernel([ROUND], launches=_launches("round_tokens", _rounding)),
    HeavyKernel(
        [PRODUCT],
        layout=lambda call, _: Layout([_PANELS] * len(call.inputs), [None], epilogue=True),
        launches=_launches("quantized_product", _multiplying),
        takes_several=lambda call: call.shape[0] <= _FEW_TOKENS,
    ),
    HeavyKernel(
        [dequantize],
        rewrite=_in_float32,
        layout=Layout([_PANELS, None], [None]),
        launches=_launches("dequantize", _dequantizing),
    ),
)
