"""The small integer tensors with which a source computes its shapes, as arrays of sizes.

An element is None where data decides it, or an op that is not known here. A boolean is 0 or 1.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from ....dialects.algebra.size import Size, is_at_least, is_symbolic, largest, smallest
from ....dialects.support.constants import Array, constant_array
from ....dialects.support.limits import MAX_RANK
from ....dialects.support.mlir import ir, stablehlo
from ....dialects.support.ops import DYNAMIC, defining_op, name_of, shape_of
from ...arithmetic.arith import INTEGER_PREDICATES
from ...support.signature import is_unsigned
from ..extents import common_shape, current

_MOST_ELEMENTS = 2 * MAX_RANK
"""Those of a padding."""


@dataclass(frozen=True)
class Made:
    """A value, to be matched by the op that made it. A comparison's name is its direction."""

    __match_args__ = ("name", "operands")
    value: ir.Value

    @property
    def name(self) -> str:
        if (op := defining_op(self.value)) is None:
            return ""
        if name_of(op) == "stablehlo.compare":
            return str(
                stablehlo.ComparisonDirectionAttr(op.attributes["comparison_direction"]).value
            )
        if name_of(op) == "arith.cmpi":
            return INTEGER_PREDICATES[op.attributes["predicate"].value].removeprefix("s").upper()
        return name_of(op).partition(".")[2]

    @property
    def operands(self) -> list["Made"]:
        return list(map(Made, self.value.owner.operands))


class ShapeArithmetic:
    def __init__(self) -> None:
        self._arrays: dict[ir.Value, Array] = {}

    def __getitem__(self, value: ir.Value) -> Array:
        known = self._arrays.get(value)
        if known is None:
            return np.full(
                [1 if n == DYNAMIC else n for n in getattr(value.type, "shape", ())], None
            )
        return _each(lambda size: current([size])[0], known)

    def __setitem__(self, value: ir.Value, sizes: Array) -> None:
        self._arrays[value] = sizes

    def evaluate(self, op: ir.OpView) -> None:
        if len(op.results) != 1 or not holds_sizes(op.result):
            return
        made = Made(op.result)
        reads_sizes = all(map(holds_sizes, op.operands))
        if made.name in _FROM_SHAPES:
            found = _FROM_SHAPES[made.name](op, self)
        elif not (reads_sizes and any(operand in self._arrays for operand in op.operands)):
            return
        elif name_of(op) == "shape.broadcast":
            shapes = [self[operand].tolist() for operand in op.operands]
            found = None if any(None in shape for shape in shapes) else common_shape(shapes)
        elif floored := self._floored(made):
            found = _each(floored[0], self[floored[1].value], self[floored[2].value])
        elif made.name in _ELEMENTWISE:
            found = _each(_ELEMENTWISE[made.name], *map(self.__getitem__, op.operands))
        elif made.name in _MOVES:
            found = _MOVES[made.name](op, *map(self.__getitem__, op.operands))
        else:
            return
        if found is not None:
            self[op.result] = np.array(found, object)

    def division(self, remainder: Made) -> tuple[Size, Size] | None:
        """What is divided by what, if this is the remainder of two sizes."""
        floored = self._floored(remainder)
        if floored and floored[0] is _floor_remainder:
            size, divisor = (self[made.value].item() for made in floored[1:])
            return size, divisor
        return None

    def _floored(self, made: Made) -> tuple[Callable[..., Any], Made, Made] | None:
        """JAX rounds a quotient down by correcting one that is rounded towards zero."""
        match made:
            case Made(
                "select",
                [
                    Made("and", [Made("NE", signs), Made("NE", [Made("remainder", pair), zero])]),
                    Made(correction, [rounded, step]),
                    uncorrected,
                ],
            ) if rounded == uncorrected and self._is(zero, 0):
                match correction, rounded, signs:
                    case "subtract", Made("divide", operands), [Made("sign", a), Made("sign", b)]:
                        if operands == pair == a + b and self._is(step, 1):
                            return _floor_quotient, pair[0], pair[1]
                    case "add", Made("remainder", operands), [Made("LT", a), Made("LT", b)]:
                        is_against_zero = self._is(a[1], 0) and self._is(b[1], 0)
                        if operands == pair and is_against_zero and [a[0], b[0]] == [rounded, step]:
                            return _floor_remainder, pair[0], pair[1]
        return None

    def _is(self, made: Made, number: int) -> bool:
        return all(size == number for size in self[made.value].flat)


def holds_sizes(value: ir.Value) -> bool:
    """Narrower and unsigned integers would wrap around."""
    element = getattr(kind := value.type, "element_type", kind)
    if isinstance(kind, ir.UnrankedTensorType):
        return False
    if isinstance(element, ir.IndexType):
        return isinstance(kind, ir.IndexType) or kind.rank < 2
    is_wide = isinstance(element, ir.IntegerType) and element.width in (1, 32, 64)
    shape = getattr(kind, "shape", ())
    return (
        is_wide and not is_unsigned(kind) and DYNAMIC not in shape and prod(shape) <= _MOST_ELEMENTS
    )


def _each(function: Callable[..., Any], *arrays: Array) -> Array:
    def guarded(*sizes: Size | None) -> Size | None:
        found: Size | None = function(*sizes) if None not in sizes or function in _LAZY else None
        if found is None or is_symbolic(found):
            return found
        return int(found) if abs(found) < 1 << 63 else None

    return np.array(np.frompyfunc(guarded, len(arrays), 1)(*arrays), object)


def _floor_quotient(size: Size, divisor: Size) -> Size | None:
    return size // divisor if divisor != 0 and is_at_least(divisor, 0) else None


def _floor_remainder(size: Size, divisor: Size) -> Size | None:
    return size % divisor if is_at_least(divisor, 1) else None


def _quotient(size: Size, divisor: Size) -> Size | None:
    """Rounded towards zero."""
    if not is_at_least(divisor, 1):
        return None
    return largest(size, 0) // divisor - largest(-size, 0) // divisor


def _remainder(size: Size, divisor: Size) -> Size | None:
    quotient = _quotient(size, divisor)
    return None if quotient is None else size - quotient * divisor


def _reaches(size: Size, limit: Size) -> Size:
    """1 where it is at least the limit, and otherwise 0."""
    return smallest(largest(size - limit + 1, 0), 1)


def _select(condition: Size | None, this: Size | None, that: Size | None) -> Size | None:
    if condition is None or this is None or that is None:
        return this if condition == 1 or this == that else that if condition == 0 else None
    return that + condition * (this - that)


def _clamp(low: Size | None, size: Size | None, high: Size | None) -> Size | None:
    if low is None or size is None or high is None:
        return low if low == high else None
    return smallest(largest(size, low), high)


def _constant(op: ir.OpView, _: ShapeArithmetic) -> Any:
    if isinstance(op.result.type, ir.RankedTensorType):
        return constant_array(op).astype(np.int64).tolist()
    return abs(n) if isinstance(n := op.attributes["value"].value, bool) else n


def _extent(op: ir.OpView, axis: Size | None) -> Size | None:
    return dict[Size | None, Size | None](enumerate(_shape(op) or ())).get(axis)


def _shape(op: ir.OpView) -> list[Size | None] | None:
    if not isinstance(op.operands[0].type, ir.RankedTensorType):
        return None
    return [None if extent == DYNAMIC else extent for extent in shape_of(op.operands[0])]


def _converted(op: ir.OpView, sizes: Array) -> Array:
    element = getattr(op.result.type, "element_type", op.result.type)
    if getattr(element, "width", 64) == 1:
        return _each(lambda size: smallest(abs(size), 1), sizes)
    fits = getattr(element, "width", 64) == 64
    return _each(lambda n: n if fits or is_symbolic(n) or abs(n) < 1 << 31 else None, sizes)


def _sliced(op: ir.OpView, sizes: Array) -> Array:
    box = (op.attributes[key] for key in ("start_indices", "limit_indices", "strides"))
    return sizes[tuple(map(slice, *box))]


def _element(_: ir.OpView, sizes: Array, *places: Array) -> Any:
    point = tuple(place.item() for place in places)
    return (
        sizes[point]
        if all(type(n) is int for n in point) and point in np.ndindex(sizes.shape)
        else None
    )


_LAZY = _select, _clamp
"""They may know their result without all of their operands."""
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("add", "addi"), operator.add),
    **dict.fromkeys(("subtract", "subi"), operator.sub),
    **dict.fromkeys(("multiply", "muli"), operator.mul),
    **dict.fromkeys(("divide", "divsi"), _quotient),
    **dict.fromkeys(("remainder", "remsi"), _remainder),
    **dict.fromkeys(("maximum", "maxsi"), largest),
    **dict.fromkeys(("minimum", "minsi"), smallest),
    "EQ": lambda a, b: _reaches(a, b) * _reaches(b, a),
    "NE": lambda a, b: 1 - _reaches(a, b) * _reaches(b, a),
    "GE": _reaches,
    "GT": lambda a, b: _reaches(a, b + 1),
    "LE": lambda a, b: _reaches(b, a),
    "LT": lambda a, b: _reaches(b, a + 1),
    "abs": abs,
    "clamp": _clamp,
    "negate": operator.neg,
    "select": _select,
}
_MOVES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("convert", "index_cast"), _converted),
    "broadcast_in_dim": lambda op, x: None if x.size > 1 else np.resize(x, shape_of(op.result)),
    "cast": lambda _, sizes: sizes,
    "concatenate": lambda op, *pieces: np.concatenate(pieces, op.attributes["dimension"].value),
    "extract": _element,
    "from_elements": lambda op, *sizes: np.reshape(np.stack(sizes), shape_of(op.result)),
    "reshape": lambda op, sizes, *_: sizes.reshape(shape_of(op.result)),
    "slice": _sliced,
}
_FROM_SHAPES: dict[str, Callable[[ir.OpView, ShapeArithmetic], Any]] = {
    "const_shape": lambda op, _: list(op.attributes["shape"]),
    "constant": _constant,
    "dim": lambda op, known: _extent(op, known[op.operands[1]].item()),
    "get_dimension_size": lambda op, _: _extent(op, op.attributes["dimension"].value),
    "shape_of": lambda op, _: _shape(op),
}
