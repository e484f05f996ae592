"""ONNX's operators, each a short function on froog's own operations. `table` says how they are called."""

from froog.onnx.operators import (  # noqa: F401 (each adds its operators to the table)
    attention,
    control,
    convolution,
    detection,
    elementwise,
    fused,
    indexing,
    movement,
    normalization,
    pooling,
    products,
    quantization,
    random,
    recurrent,
    reductions,
    resizing,
    sampling,
    sequences,
    signals,
)
from froog.onnx.operators.table import find  # noqa: F401
