"""The ops of arith and math on whole arrays, with the meaning that docs/numerics.md gives them.

Integers are signless, and held as signed. Each op says how it reads its operands, and its result is
then rounded, or wrapped around, to its type. An op that is not here is left for the kernels.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ....dialects.support.constants import Array
from ....dialects.support.elements import dtype_of
from ...arithmetic.arith import FLOAT_PREDICATES, INTEGER_PREDICATES
from ..graph.nodes import Operation

_Function = Callable[..., Any]


def _signed(x: Array) -> Array:
    return -x.astype(np.int8) if x.dtype == bool else x


def _unsigned(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def _single(x: Array) -> Array:
    return x.astype(np.float32) if x.itemsize < 4 else x


def _double(x: Array) -> Array:
    return x.astype(np.float64)


def _quotient(x: Array, y: Array) -> Array:
    return np.where(y == 0, ~np.zeros_like(x), (x - np.fmod(x, y)) // y)


def _remainder(x: Array, y: Array) -> Array:
    return np.where(y == 0, x, np.fmod(x, y))


def _maximum(x: Array, y: Array) -> Array:
    """Of two equal numbers only zeros differ, and +0 is the greater."""
    return np.where(x == y, np.where(np.signbit(x), y, x), np.maximum(x, y))


_INTEGER: dict[str, _Function] = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _quotient, "rem": _remainder},
    **{"max": np.maximum, "min": np.minimum, "shr": np.right_shift, "shl": np.left_shift},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "ext": np.asarray},
}
_EXACT: dict[str, _Function] = {
    **{"arith.addf": np.add, "arith.subf": np.subtract, "arith.mulf": np.multiply},
    **{"arith.divf": np.divide, "arith.remf": np.fmod, "arith.negf": np.negative},
    **{"arith.maximumf": _maximum, "arith.minimumf": lambda x, y: -_maximum(-x, -y)},
    **{"arith.extf": np.asarray, "arith.truncf": np.asarray, "arith.convertf": np.asarray},
    **{"math.absf": np.abs, "math.copysign": np.copysign, "math.sqrt": np.sqrt},
    **{"math.floor": np.floor, "math.ceil": np.ceil, "math.trunc": np.trunc},
    "math.roundeven": np.rint,
}
ELEMENTARY: dict[str, _Function] = {
    **{f"math.{name}": getattr(np, name) for name in ("exp", "exp2", "expm1", "cbrt")},
    **{f"math.{name}": getattr(np, name) for name in ("log", "log2", "log10", "log1p")},
    **{f"math.{name}": getattr(np, name) for name in ("sin", "cos", "tan", "tanh", "atan2")},
    "math.rsqrt": lambda x: 1 / np.sqrt(x),
    "math.erf": np.vectorize(math.erf, otypes=[np.float64]),
    # NumPy takes a square root for one exponent of 0.5, which differs at -0 and -infinity.
    "math.powf": lambda x, y: np.power(*map(np.array, np.broadcast_arrays(x, y))),
}
_OPS: dict[str, tuple[Callable[[Array], Array], _Function]] = {
    **{f"arith.{name}i": (_unsigned, function) for name, function in _INTEGER.items()},
    **{f"arith.{name}ui": (_unsigned, function) for name, function in _INTEGER.items()},
    **{f"arith.{name}si": (_signed, function) for name, function in _INTEGER.items()},
    **{f"arith.{name}": (_signed, np.asarray) for name in ("trunci", "index_cast", "sitofp")},
    **{f"arith.{name}": (_unsigned, np.asarray) for name in ("index_castui", "uitofp")},
    **{name: (_single, function) for name, function in _EXACT.items()},
    **{name: (_double, function) for name, function in ELEMENTARY.items()},
    "math.absi": (_signed, np.abs),
    "arith.select": (np.asarray, np.where),
}
_RELATIONS = {
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
}


def numpy_function(op: Operation) -> Callable[..., Array] | None:
    """What computes the op from an array for each operand, or None if nothing does."""
    attributes, dtype = dict(op.attributes), dtype_of(op.type)
    if op.name == "arith.cmpi":
        return partial(_compare_integers, INTEGER_PREDICATES[attributes["predicate"].value])
    if op.name == "arith.cmpf":
        return partial(_compare_floats, FLOAT_PREDICATES[attributes["predicate"].value])
    if op.name in ("arith.fptosi", "arith.fptoui"):
        return partial(_to_integer, dtype, op.name == "arith.fptosi") if dtype != np.bool_ else None
    if op.name == "arith.bitcast":
        return lambda x: x.view(dtype)
    if op.name not in _OPS or "roundingmode" in attributes:
        return None
    return partial(_apply, *_OPS[op.name], dtype)


def _apply(
    reading: _Function, function: _Function, dtype: np.dtype[Any], *operands: Array
) -> Array:
    result = np.asarray(function(*map(reading, operands)))
    if result.dtype == dtype:
        return result
    if dtype == np.bool_:
        return np.asarray(result & 1, bool)
    is_half = dtype.itemsize == 2 and dtype.kind != "i"
    return (_round_to_odd(result) if is_half else result).astype(dtype)


def _round_to_odd(x: Array) -> Array:
    """An f32 that rounds to 16 bits as x would. NumPy's own casts may round twice."""
    nearest = x.astype(np.float32, copy=False)
    if nearest is x:
        return x
    exact = x.astype(np.longdouble)
    bits = _unsigned(nearest) - (abs(nearest) > abs(exact))
    return np.asarray(bits | (nearest != exact)).view(np.float32)


def _compare_integers(predicate: str, *operands: Array) -> Array:
    reading = _unsigned if predicate.startswith("u") else _signed
    return np.asarray(_RELATIONS[predicate[-2:]](*map(reading, operands)))


def _compare_floats(predicate: str, *operands: Array) -> Array:
    x, y = map(_single, operands)
    relation = _RELATIONS.get(predicate[1:])
    if_ordered = relation(x, y) if relation else predicate in ("ord", "true")
    return np.where(np.isnan(x) | np.isnan(y), predicate[0] in "ut", if_ordered)


def _to_integer(dtype: np.dtype[Any], signed: bool, x: Array) -> Array:
    kind = dtype if signed else np.dtype(f"u{dtype.itemsize}")
    limits, x = np.iinfo(kind), np.nan_to_num(_double(x))
    inside = np.maximum(x, float(limits.min)).astype(kind)
    saturated: Array = np.where(x >= float(limits.max + 1), kind.type(limits.max), inside)
    return saturated.view(dtype)
