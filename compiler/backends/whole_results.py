"""Results that a library misses though they are whole, such as `pow(9, 0.5)` and `log2(8)`.

The error is in the last place, but a floor or a cast to an integer makes it a difference of 1.
"""

from ...dialects.support.elements import integer
from ...dialects.support.mlir import ir
from ...passes.arithmetic.scalar import Scalar

_ULPS = {"math.cbrt": 3, "math.log2": 1, "math.log10": 1, "math.powf": 1}
"""The most by which each is known to miss in f64."""
MISSED_BY_LIBDEVICE = tuple(_ULPS)
MISSED_BY_LIBM = ("math.cbrt",)


def in_f64(op: ir.Operation, x: Scalar, *others: Scalar) -> Scalar:
    wide, *rest = (scalar.to_float(ir.F64Type.get()) for scalar in (x, *others))
    return wide.apply(op.name, *rest).to_float(x.element)


def exact_if_whole(op: ir.Operation, x: Scalar, *others: Scalar) -> Scalar:
    """In f64, which is enough for an f32. An f64 is moved to a whole number that is that near."""
    result = in_f64(op, x, *others)
    if x.width < 64:
        return result
    whole = result.apply("math.roundeven")
    distance = abs(result.bitcast(integer(64)) - whole.bitcast(integer(64)))
    is_missed = distance.compare("ule", _ULPS[op.name]) & whole.compare("one", 0)
    if not op.name.startswith("math.log"):  # A fraction's power may truly lie that near.
        is_missed &= x.compare("oeq", x.apply("math.roundeven"))
    return result.where(is_missed, whole)
