"""Ops that no target has, or that upstream expands wrongly, in terms of simpler ones."""

import math

from ...dialects.support.elements import dtype_of, float_limits, integer
from ...dialects.support.mlir import ir
from ...dialects.support.ops import create
from .scalar import Rule, Scalar

# Up to here, repeated multiplication stays within 2 ULP.
_MULTIPLIED_EXPONENTS = range(4)


def _constant_power(x: Scalar, exponent: int) -> Scalar:
    if exponent == 0:
        return x.constant(1)
    power = x
    for digit in f"{exponent:b}"[1:]:
        power = power * power * x if digit == "1" else power * power
    return power


def _integer_power(op: ir.Operation, x: Scalar, n: Scalar) -> Scalar:
    """Wraps around. A negative exponent gives 0, unless x is 1 or -1."""
    if n.literal is not None and n.literal >= 0:
        return _constant_power(x, int(n.literal))
    power, square = x.constant(1), x
    for bit in range(n.width):
        square = square * square if bit else x
        power = power.where((n & (1 << bit)).compare("ne", 0), power * square)
    return power.where(n.compare("slt", 0) & abs(x).compare("ne", 1), 0)


def _float_power(op: ir.Operation, x: Scalar, y: Scalar) -> Scalar | None:
    return _constant_power(x, int(y.literal)) if y.literal in _MULTIPLIED_EXPONENTS else None


def _float_to_integer_power(op: ir.Operation, x: Scalar, n: Scalar) -> Scalar:
    """In f64, since f32 would round a large exponent. The sign comes from the integer."""
    if n.literal in _MULTIPLIED_EXPONENTS:
        return _constant_power(x, n.literal)
    f64 = ir.F64Type.get()
    size = abs(x).to_float(f64).apply("math.powf", n.apply("arith.sitofp", to=f64))
    size = size.to_float(x.element)
    return size.where((n & 1).compare("ne", 0), size.apply("math.copysign", x))


def _is_normal(x: Scalar, smallest_normal: float) -> Scalar:
    return abs(x).compare("oge", smallest_normal) & abs(x).compare("olt", math.inf)


def _flush_denormals(x: Scalar, smallest_normal: float) -> Scalar:
    zero = x.constant(0).apply("math.copysign", x)
    return x.where(abs(x).compare("olt", smallest_normal), zero)


_ON_SUBNORMALS = {"math.isnormal": _is_normal, "arith.flush_denormals": _flush_denormals}
TYPE_DEPENDENT = frozenset(_ON_SUBNORMALS)
"""The ops that would give another result on the same number in a wider type."""


def as_if_of_type(op: ir.Operation, x: Scalar, kind: ir.Type) -> Scalar:
    """One of those, on a number that x holds exactly."""
    return _ON_SUBNORMALS[op.name](x, float(float_limits(dtype_of(kind)).smallest_normal))


def _clamp(op: ir.Operation, x: Scalar, low: Scalar, high: Scalar) -> Scalar:
    return x.apply("arith.minimumf", high).apply("arith.maximumf", low)


def _extended(op: ir.Operation, x: Scalar, y: Scalar) -> tuple[Scalar, ...] | None:
    """Upstream lowers these ops for integers of a fixed width only."""
    if not isinstance(x.element, ir.IndexType):
        return None
    x, y = (scalar.apply("arith.index_cast", to=integer(64)) for scalar in (x, y))
    if "mul" not in op.name:
        low, flag = create(op.name, [x.value, y.value], [x.value.type, op.results[1].type]).results
        return Scalar(low).apply("arith.index_cast", to=ir.IndexType.get()), Scalar(flag)
    words = create(op.name, [x.value, y.value], [x.value.type] * 2).results
    return tuple(Scalar(word).apply("arith.index_cast", to=ir.IndexType.get()) for word in words)


EXPANSIONS: dict[str, Rule] = {
    **{f"arith.{name}_extended": _extended for name in ("addui", "subui", "mulsi", "mului")},
    **dict.fromkeys(_ON_SUBNORMALS, lambda op, x: as_if_of_type(op, x, x.element)),
    "math.clampf": _clamp,
    "math.fpowi": _float_to_integer_power,
    "math.ipowi": _integer_power,
    "math.isfinite": lambda op, x: abs(x).compare("olt", math.inf),
    "math.isinf": lambda op, x: abs(x).compare("oeq", math.inf),
    "math.isnan": lambda op, x: x.compare("uno", x),
    "math.powf": _float_power,
    "math.sincos": lambda op, x: (x.apply("math.sin"), x.apply("math.cos")),
}
