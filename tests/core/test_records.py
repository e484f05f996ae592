"""What a primitive's record must say, since leaving it out gives wrong numbers and no error."""

import pytest

from froog.composites.complex_parts import FORMULAS
from froog.core import primitives as P
from froog.core.autograd import Primitive
from froog.core.records import ELEMENTWISE

# compiler/pairs.py applies the first kind to each part alone, and spells out the second itself.
LINEAR = {P.negative, P.add, P.subtract, P.where, P.transfer, P.barrier}
IN_THE_PASS = {P.cast, P.multiply, P.from_parts, P.imag, P.conj}
CURVED = [
    op
    for op in vars(P).values()
    if isinstance(op, Primitive) and op.kind == ELEMENTWISE and op.rule and op not in LINEAR | IN_THE_PASS
]


@pytest.mark.parametrize("op", CURVED, ids=str)
def test_an_elementwise_primitive_refuses_complex_numbers_or_has_a_formula(op):
    way_out = "see 'Complex numbers' under 'A primitive' in docs/extending.md"
    assert op.real_only or op in FORMULAS, way_out
    assert op.real_only or op.holomorphic or op is P.magnitude, way_out
