"""Tensors that behave as NumPy's do, over the builder of StableHLO.

ONNX defines its ops in NumPy's terms, so a rule reads much like its op's definition:
`exp(x - x.max(axes))`. Operands that do not fit raise an error. Where their sizes are symbolic,
what they need to fit is required of each call.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from ....dialects.algebra.index_map import Shape
from ....dialects.algebra.size import (
    Size,
    Symbol,
    common_divisor,
    divide,
    is_symbolic,
    terms_of,
    variables_of,
)
from ....dialects.support.constants import Array
from ....dialects.support.elements import dtype_of, element_type
from ....dialects.support.mlir import ir
from ....dialects.support.ops import defining_op, shape_of
from ....dialects.support.sizes import current_symbols
from ....errors import CompileError
from ....passes.importing import tensors
from ....passes.importing.extents import (
    Span,
    any_symbolic,
    current,
    require_at_least,
    require_equal,
)
from ....passes.support import regions

DType = np.dtype[Any]
BOOL, INDEX = np.dtype(np.bool_), np.dtype(np.int64)


def _operator(name: str, swap: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    return lambda a, b: apply(name, b, a) if swap else apply(name, a, b)


def _comparison(direction: str) -> Callable[[Tensor, Operand], Tensor]:
    def compare(a: Tensor, b: Operand) -> Tensor:
        return built(tensors.compare(direction, *values_of(_aligned([a, b]))))

    return compare


@dataclass(frozen=True, eq=False)
class Tensor:
    value: ir.Value

    __add__, __radd__ = _operator("add"), _operator("add", swap=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swap=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swap=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swap=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lt__, __le__, __gt__, __ge__ = (_comparison(name) for name in ("LT", "LE", "GT", "GE"))
    equals, differs = _comparison("EQ"), _comparison("NE")

    def __neg__(self) -> Tensor:
        return apply("negate", self)

    def __invert__(self) -> Tensor:
        return apply("not", self)

    def __abs__(self) -> Tensor:
        return self if self.dtype.kind == "u" else apply("abs", self)

    @cached_property
    def _first_shape(self) -> Shape:
        return shape_of(self.value)

    @property
    def shape(self) -> Shape:
        """With all that has been learnt of its symbols."""
        return current(self._first_shape)

    @cached_property
    def dtype(self) -> DType:
        return dtype_of(self.value.type.element_type)

    @property
    def rank(self) -> int:
        return len(self._first_shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_float(self) -> bool:
        return is_float(self.dtype)

    def axis(self, axis: int, added: int = 0) -> int:
        """Counted from the front, in a tensor that has `added` more dimensions."""
        if not -self.rank - added <= axis < self.rank + added:
            raise CompileError(f"axis {axis} is out of range for shape {self.shape}")
        return axis % (self.rank + added)

    def astype(self, dtype: Any) -> Tensor:
        return Tensor(tensors.convert(self.value, element_type(np.dtype(dtype))))

    def widened(self) -> Tensor:
        """In f32 if it is of narrower floats."""
        return self.astype(np.float32) if self.is_float and self.dtype.itemsize < 4 else self

    def reshape(self, *shape: int) -> Tensor:
        """One extent may be -1."""
        given = current(extent for extent in shape if extent != -1)
        is_valid = len(shape) - len(given) < 2 and all(is_symbolic(n) or n >= 0 for n in given)
        known = shape
        if is_valid and -1 in shape:
            why = f"to reshape {self.shape} to {shape}"
            rest = exact_quotient(self.size, 1 if 0 in given else prod(given), why)
            known = tuple(rest if extent == -1 else extent for extent in shape)
        if not is_valid or differ(prod(known), self.size):
            raise CompileError(f"cannot reshape {self.shape} to {shape}")
        return Tensor(tensors.reshape(self.value, known))

    def with_axis(self, axis: int, *extents: int) -> Tensor:
        """Reshapes one dimension into several, or into none."""
        return self.reshape(*self.shape[:axis], *extents, *self.shape[axis + 1 :])

    def unsqueeze(self, axis: int) -> Tensor:
        axis = self.axis(axis, added=1)
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    def along(self, axis: int, rank: int) -> Tensor:
        """Reshaped so that it broadcasts from `axis` on, and not from the back."""
        return self.reshape(*self.shape, *[1] * (rank - axis - self.rank))

    def transpose(self, *order: int) -> Tensor:
        return built(tensors.transpose(self.value, order))

    def move_axis(self, source: int, destination: int) -> Tensor:
        order = list(range(self.rank))
        order.insert(self.axis(destination), order.pop(source))
        return self.transpose(*order)

    def broadcast_to(self, shape: Sequence[int]) -> Tensor:
        if current(shape) == self.shape:
            return self
        common = tensors.common_shape([self.shape, tuple(shape)])
        if len(common) != len(shape) or not all(map(agree, common, shape)):
            raise CompileError(f"cannot broadcast {self.shape} to {tuple(shape)}")
        return Tensor(tensors.expand(self.value, shape))

    def flip(self, *axes: int) -> Tensor:
        return built(tensors.reverse(self.value, axes))

    def slice(self, axis: int, kept: Span | range) -> Tensor:
        if isinstance(kept, range) and kept.step < 0:
            return self.slice(axis, kept[::-1]).flip(axis)
        return built(tensors.narrow(self.value, axis, kept))

    def at(self, axis: int, position: int) -> Tensor:
        return self.slice(axis, Span(position, 1)).with_axis(axis)

    def split(self, axis: int, sizes: Sequence[int]) -> list[Tensor]:
        if any(not is_symbolic(n) and n < 0 for n in sizes) or not agree(
            sum(sizes), self.shape[axis]
        ):
            raise CompileError(f"cannot split {self.shape[axis]} elements into {list(sizes)}")
        starts = accumulate(sizes, initial=0)
        return [self.slice(axis, Span(start, n)) for start, n in zip(starts, sizes, strict=False)]

    def pad(self, fill: Operand, low: Sequence[int], high: Sequence[int]) -> Tensor:
        if all(amount == 0 for amount in (*low, *high)):
            return self
        padding = [(before, after, 0) for before, after in zip(low, high, strict=True)]
        return built(tensors.pad(self.value, as_tensor(fill, self.dtype).reshape().value, padding))

    def reduce(self, name: str, axes: Iterable[int]) -> Tensor:
        """By a binary op of StableHLO. The axes are kept, with an extent of 1."""
        start = identity(name, self.dtype)
        return fold([self], [start], axes, lambda a, b: [apply(name, a, b)])[0]

    def sum(self, axes: Iterable[int]) -> Tensor:
        return self.reduce("add", axes)

    def max(self, axes: Iterable[int]) -> Tensor:
        return self.reduce("maximum", axes)

    def mean(self, axes: Sequence[int]) -> Tensor:
        wide = self.widened() if self.is_float else self.astype(f"{self.dtype.kind}8")
        return (wide.sum(axes) / prod(self.shape[axis] for axis in axes)).astype(self.dtype)


Operand = Tensor | float | Array
Body = Callable[..., Sequence[Tensor]]


def differ(first: Size, second: Size) -> bool:
    """Whether they are unequal numbers."""
    return first != second and not any_symbolic([first, second])


def agree(first: Size, second: Size) -> bool:
    """Whether they can be equal. If that depends on the sizes, it is required."""
    first, second = current((first, second))
    require_equal(first, second, "for an op's operands to fit")
    return not differ(*current((first, second)))


def require_positive(size: Size, why: str) -> None:
    """Of each factor, since that narrows its range."""
    for variable in variables_of(size) if len(terms_of(size)) == 1 else ():
        if isinstance(variable, Symbol):
            require_at_least(variable.size, 1, why)
    require_at_least(size, 1, why)


def exact_quotient(size: Size, divisor: Size, why: str) -> Size:
    """Symbolic sizes are required to leave no remainder."""
    size, divisor = current((size, divisor))
    whole, rest = divide(size, divisor)
    if rest == 0 or not any_symbolic([size, divisor]):
        return whole
    unit = common_divisor(size, divisor)
    size, divisor = size // unit, divisor // unit
    require_positive(divisor, why)
    reason = f"{size} is a multiple of {divisor}, {why}"
    return current_symbols().require_multiple(size, divisor, reason)


def is_float(dtype: DType) -> bool:
    """NumPy's kinds do not cover the types of ml_dtypes."""
    return "float" in dtype.name


def limits(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest value."""
    element = element_type(dtype)
    return tensors.extreme(element, largest=False), tensors.extreme(element, largest=True)


def identity(name: str, dtype: DType) -> Any:
    return tensors.neutral(name, element_type(dtype))


def built(value: ir.Value) -> Tensor:
    """An op is verified as soon as it is built, so that an error names its node."""
    if op := defining_op(value):
        op.verify()
    return Tensor(value)


def all_built(results: Sequence[ir.Value]) -> list[Tensor]:
    """The results of one op."""
    return [built(results[0]), *map(Tensor, results[1:])]


def on_values(body: Body) -> regions.Body:
    return lambda *values: values_of(body(*map(Tensor, values)))


def values_of(operands: Iterable[Tensor]) -> list[ir.Value]:
    return [operand.value for operand in operands]


def constant(data: Any, dtype: Any = None) -> Tensor:
    with np.errstate(over="ignore"):
        data = np.asarray(data, dtype)
    return Tensor(tensors.constant(data, element_type(data.dtype)))


def as_tensor(operand: Operand, dtype: DType) -> Tensor:
    """A number may be a symbolic size."""
    if isinstance(operand, Tensor):
        return operand
    data = np.asarray(operand)
    if data.dtype == object and any_symbolic(data.flat):
        sizes = [Tensor(tensors.full(n, [1], element_type(INDEX))) for n in data.flat]
        return concatenate(sizes, 0).reshape(*data.shape).astype(dtype)
    with np.errstate(over="ignore"):
        return constant(data.astype(dtype))


def iota(shape: Sequence[int], axis: int, dtype: DType = INDEX) -> Tensor:
    return built(tensors.iota(shape, axis, element_type(dtype)))


def _aligned(operands: Sequence[Operand], shape: Shape = ()) -> list[Tensor]:
    """Broadcast to one shape. Numbers and arrays take the tensors' dtype."""
    dtypes = list(dict.fromkeys(each.dtype for each in operands if isinstance(each, Tensor)))
    if len(dtypes) > 1:
        raise CompileError(f"its operands are of {dtypes[0]} and of {dtypes[1]}")
    given = [as_tensor(operand, dtypes[0]) for operand in operands]
    shape = tensors.common_shape([shape, *(each.shape for each in given)])
    return [x if x.shape == shape else Tensor(tensors.expand(x.value, shape)) for x in given]


def apply(name: str, *operands: Operand) -> Tensor:
    """An elementwise op."""
    return built(tensors.apply(name, *values_of(_aligned(operands))))


def chain(name: str, operands: Iterable[Tensor]) -> Tensor:
    return reduce(lambda a, b: apply(name, a, b), operands)


def where(condition: Tensor, yes: Operand, no: Operand) -> Tensor:
    choices = _aligned([yes, no], condition.shape)
    operands = [condition.broadcast_to(choices[0].shape), *choices]
    return built(tensors.apply("select", *values_of(operands)))


def clip(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return apply("minimum", apply("maximum", x, low), high)


def concatenate(pieces: Sequence[Tensor], axis: int) -> Tensor:
    return built(tensors.concatenate(values_of(pieces), axis))


def stack(pieces: Sequence[Tensor], axis: int = 0) -> Tensor:
    axis = pieces[0].axis(axis, added=1)
    return concatenate([piece.unsqueeze(axis) for piece in pieces], axis)


def fold(
    operands: Sequence[Tensor], starts: Sequence[Any], axes: Iterable[int], body: Body
) -> list[Tensor]:
    """A reduction of several tensors together. The axes are kept, with an extent of 1."""
    first = operands[0]
    reduced = sorted({first.axis(axis) for axis in axes})
    if not reduced:
        return list(operands)
    results = all_built(tensors.reduce(values_of(operands), starts, reduced, on_values(body)))
    kept = [1 if axis in reduced else extent for axis, extent in enumerate(first.shape)]
    return [result.reshape(*kept) for result in results]
