"""Linear algebra, as in the Array API standard. A matrix is the last two axes; any others are a batch.

Integers become float32, and 16-bit floats are factorised in float32 and give float32.
"""

from typing import TYPE_CHECKING

from numpy.linalg import LinAlgError as LinAlgError

from froog.functions import spellings
from froog.functions.manipulation import matrix_transpose
from froog.functions.products import matmul, outer, tensordot, vecdot
from froog.linalg.decompositions import cholesky, eig, eigh, eigvals, eigvalsh, qr, svd, svdvals
from froog.linalg.determinants import det, slogdet
from froog.linalg.equations import inv, lstsq, matrix_rank, pinv, solve, solve_triangular
from froog.linalg.measures import cross, diagonal, matrix_norm, norm, trace, vector_norm
from froog.linalg.powers import matrix_exp, matrix_power

__all__ = [
    "cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "lstsq", "matmul",
    "matrix_exp", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "norm", "outer", "pinv",
    "qr", "slogdet", "solve", "solve_triangular", "svd", "svdvals", "tensordot", "trace", "vecdot",
    "vector_norm",
]  # fmt: skip

if not TYPE_CHECKING:  # so that type checkers still catch a misspelt name
    __getattr__ = spellings.explain_missing(__name__, "torch")
