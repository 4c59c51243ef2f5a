"""Tensors that behave as NumPy's do, and write StableHLO at the current insertion point.

ONNX defines its ops in NumPy's terms, so a rule reads much like its op's definition:
`exp(x - x.max(axes))`. Shapes are static. Operands that do not fit raise an error.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from math import prod
from typing import Any

import ml_dtypes
import numpy as np

from ....dialects.algebra.index_map import Shape
from ....dialects.support.constants import Array, dense_attribute
from ....dialects.support.elements import dtype_of, element_type
from ....dialects.support.mlir import ir, stablehlo
from ....dialects.support.ops import add_block, create, shape_of, tensor_type
from ....errors import CompileError
from ....passes.importing.stablehlo.ops import array, broadcast, convert

DType = np.dtype[Any]
BOOL, INDEX = np.dtype(np.bool_), np.dtype(np.int64)


def _operator(name: str, swap: bool = False) -> Callable[[Tensor, Operand], Tensor]:
    return lambda a, b: apply(name, b, a) if swap else apply(name, a, b)


def _comparison(direction: str) -> Callable[[Tensor, Operand], Tensor]:
    def compare(a: Tensor, b: Operand) -> Tensor:
        attribute = stablehlo.ComparisonDirectionAttr.get(direction)
        operands = _aligned([a, b])
        return emit("compare", operands, operands[0].shape, BOOL, comparison_direction=attribute)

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
    def shape(self) -> Shape:
        return shape_of(self.value)

    @cached_property
    def dtype(self) -> DType:
        return dtype_of(self.value.type.element_type)

    @property
    def rank(self) -> int:
        return len(self.shape)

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
        return Tensor(convert(self.value, element_type(np.dtype(dtype))))

    def widened(self) -> Tensor:
        """In f32 if it is of narrower floats."""
        return self.astype(np.float32) if self.is_float and self.dtype.itemsize < 4 else self

    def reshape(self, *shape: int) -> Tensor:
        """One extent may be -1."""
        rest = prod(extent for extent in shape if extent != -1)
        known = tuple(self.size // max(rest, 1) if extent == -1 else extent for extent in shape)
        if shape.count(-1) > 1 or min(known, default=0) < 0 or prod(known) != self.size:
            raise CompileError(f"cannot reshape {self.shape} to {shape}")
        return self if known == self.shape else emit("reshape", [self], known)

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
        if order == tuple(range(self.rank)):
            return self
        shape = [self.shape[axis] for axis in order]
        return emit("transpose", [self], shape, permutation=array(order))

    def move_axis(self, source: int, destination: int) -> Tensor:
        order = list(range(self.rank))
        order.insert(self.axis(destination), order.pop(source))
        return self.transpose(*order)

    def broadcast_to(self, shape: Sequence[int]) -> Tensor:
        if tuple(shape) == self.shape:
            return self
        if np.broadcast_shapes(self.shape, tuple(shape)) != tuple(shape):
            raise CompileError(f"cannot broadcast {self.shape} to {tuple(shape)}")
        return Tensor(broadcast(self.value, shape, range(len(shape) - self.rank, len(shape))))

    def flip(self, *axes: int) -> Tensor:
        return emit("reverse", [self], self.shape, dimensions=array(axes))

    def slice(self, axis: int, kept: range) -> Tensor:
        if kept.step < 0:
            return self.slice(axis, kept[::-1]).flip(axis)
        if kept == range(self.shape[axis]):
            return self
        ranges = [kept if at == axis else range(extent) for at, extent in enumerate(self.shape)]
        return emit(
            "slice",
            [self],
            list(map(len, ranges)),
            start_indices=array(each[0] if each else 0 for each in ranges),
            limit_indices=array(each[-1] + 1 if each else 0 for each in ranges),
            strides=array(each.step if len(each) > 1 else 1 for each in ranges),
        )

    def at(self, axis: int, position: int) -> Tensor:
        return self.slice(axis, range(position, position + 1)).with_axis(axis)

    def split(self, axis: int, sizes: Sequence[int]) -> list[Tensor]:
        if sum(sizes) != self.shape[axis] or min(sizes) < 0:
            raise CompileError(f"cannot split {self.shape[axis]} elements into {list(sizes)}")
        ends = np.cumsum(sizes).tolist()
        return [self.slice(axis, range(end - n, end)) for end, n in zip(ends, sizes, strict=True)]

    def pad(self, fill: Operand, low: Sequence[int], high: Sequence[int]) -> Tensor:
        if not any([*low, *high]):
            return self
        return emit(
            "pad",
            [self, as_tensor(fill, self.dtype).reshape()],
            [sum(parts) for parts in zip(low, self.shape, high, strict=True)],
            edge_padding_low=array(low),
            edge_padding_high=array(high),
            interior_padding=array([0] * self.rank),
        )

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


def is_float(dtype: DType) -> bool:
    """NumPy's kinds do not cover the types of ml_dtypes."""
    return "float" in dtype.name


def limits(dtype: DType) -> tuple[Any, Any]:
    """The least and the greatest value."""
    if dtype == BOOL:
        return False, True
    if not is_float(dtype):
        bounds = ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]
        return bounds.min, bounds.max
    return -np.inf, np.inf


def identity(name: str, dtype: DType) -> Any:
    least, greatest = limits(dtype)
    return {"add": 0, "multiply": 1, "maximum": least, "minimum": greatest}[name]


def emit(
    name: str,
    operands: Sequence[Tensor],
    shape: Sequence[int],
    dtype: DType | None = None,
    **attributes: Any,
) -> Tensor:
    """An op of StableHLO, or of CHLO. By default its elements are as the last operand's."""
    if min(shape, default=0) < 0:
        raise CompileError(f"its result would have the shape {tuple(shape)}")
    element = operands[-1].value.type.element_type if dtype is None else element_type(dtype)
    name = name if "." in name else f"stablehlo.{name}"
    op = create(name, values_of(operands), [tensor_type(shape, element)], **attributes)
    op.verify()
    return Tensor(op.result)


def emit_with_bodies(
    name: str,
    operands: Sequence[Tensor],
    results: Sequence[tuple[Sequence[int], DType]],
    parameters: Sequence[tuple[Sequence[int], DType]],
    *bodies: Body,
    **attributes: Any,
) -> list[Tensor]:
    """An op with a region for each body. Results and parameters are shapes with their dtypes."""
    types = [tensor_type(shape, element_type(dtype)) for shape, dtype in (*results, *parameters)]
    result_types, parameter_types = types[: len(results)], types[len(results) :]
    op = create(f"stablehlo.{name}", values_of(operands), result_types, len(bodies), **attributes)
    for region, body in enumerate(bodies):
        block = add_block(op, parameter_types, region)
        with ir.InsertionPoint(block):
            create("stablehlo.return", values_of(body(*map(Tensor, block.arguments))))
    op.verify()
    return list(map(Tensor, op.results))


def values_of(tensors: Iterable[Tensor]) -> list[ir.Value]:
    return [tensor.value for tensor in tensors]


def constant(data: Any, dtype: Any = None) -> Tensor:
    with np.errstate(over="ignore"):
        data = np.asarray(data, dtype)
    value = dense_attribute(data, element_type(data.dtype))
    return emit("constant", [], data.shape, data.dtype, value=value)


def as_tensor(operand: Operand, dtype: DType) -> Tensor:
    if isinstance(operand, Tensor):
        return operand
    with np.errstate(over="ignore"):
        return constant(np.asarray(operand).astype(dtype))


def iota(shape: Sequence[int], axis: int, dtype: DType = INDEX) -> Tensor:
    return emit("iota", [], shape, dtype, iota_dimension=axis)


def _aligned(operands: Sequence[Operand], shape: Shape = ()) -> list[Tensor]:
    """Broadcast to one shape. Numbers and arrays take the tensors' dtype."""
    dtypes = list(dict.fromkeys(each.dtype for each in operands if isinstance(each, Tensor)))
    if len(dtypes) > 1:
        raise CompileError(f"its operands are of {dtypes[0]} and of {dtypes[1]}")
    tensors = [as_tensor(operand, dtypes[0]) for operand in operands]
    shape = np.broadcast_shapes(shape, *(tensor.shape for tensor in tensors))
    return [tensor.broadcast_to(shape) for tensor in tensors]


def apply(name: str, *operands: Operand) -> Tensor:
    """An elementwise op."""
    tensors = _aligned(operands)
    return emit(name, tensors, tensors[0].shape)


def chain(name: str, operands: Iterable[Tensor]) -> Tensor:
    return reduce(lambda a, b: apply(name, a, b), operands)


def where(condition: Tensor, yes: Operand, no: Operand) -> Tensor:
    choices = _aligned([yes, no], condition.shape)
    shape = choices[0].shape
    return emit("select", [condition.broadcast_to(shape), *choices], shape)


def clip(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return apply("minimum", apply("maximum", x, low), high)


def concatenate(pieces: Sequence[Tensor], axis: int) -> Tensor:
    pieces = [piece for piece in pieces if piece.size] or pieces
    if len(pieces) == 1:
        return pieces[0]
    shape = list(pieces[0].shape)
    shape[axis] = sum(piece.shape[axis] for piece in pieces)
    return emit("concatenate", pieces, shape, dimension=axis)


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
    shape = [extent for axis, extent in enumerate(first.shape) if axis not in reduced]
    results = emit_with_bodies(
        "reduce",
        [*operands, *(constant(start, x.dtype) for start, x in zip(starts, operands, strict=True))],
        [(shape, x.dtype) for x in operands],
        [((), x.dtype) for x in operands] * 2,
        body,
        dimensions=array(reduced),
    )
    kept = [1 if axis in reduced else extent for axis, extent in enumerate(first.shape)]
    return [result.reshape(*kept) for result in results]
