"""The two parts of a complex tensor: taking it apart, putting it together, and arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from .....dialects.support.constants import Array, create_constant
from .....dialects.support.diagnostics import error_at
from .....dialects.support.elements import element_type, integer
from .....dialects.support.mlir import ir
from .....dialects.support.ops import create, defining_op, name_of, shape_of, tensor_type
from ....support.regions import boxed, unboxed
from ...rewriting import source_name
from ...tensors import (
    apply,
    bitcast,
    compare,
    concatenate,
    convert,
    element_of,
    like,
    narrow,
    reshape,
    up_to_date,
)

Parts = Sequence[ir.Value]

REINTERPRET = "builtin.unrealized_conversion_cast"
"""Between a complex tensor and its memory: a real one, with a last dimension of 2."""


def is_complex(value: ir.Value) -> bool:
    return isinstance(getattr(value.type, "element_type", None), ir.ComplexType)


def part_type(value: ir.Value) -> ir.RankedTensorType:
    return tensor_type(shape_of(value), element_of(value).element_type)


def memory_type(value: ir.Value) -> ir.RankedTensorType:
    return tensor_type((*shape_of(value), 2), element_of(value).element_type)


def parts_of(value: ir.Value) -> Parts:
    """A real operand, such as an index, stands for itself in both."""
    if not is_complex(value):
        return value, value
    op = defining_op(value)
    if op and name_of(op) == "stablehlo.complex":
        return list(op.operands)
    return [create(f"stablehlo.{x}", [value], [part_type(value)]).result for x in ("real", "imag")]


def joined(parts: Parts) -> ir.Value:
    kind = tensor_type(shape_of(parts[0]), ir.ComplexType.get(element_of(parts[0])))
    return create("stablehlo.complex", list(map(up_to_date, parts)), [kind]).result


def interleaved(parts: Parts) -> ir.Value:
    shape = shape_of(parts[0])
    return concatenate([reshape(part, (*shape, 1)) for part in parts], len(shape))


def deinterleaved(memory: ir.Value) -> Parts:
    *shape, _ = shape_of(memory)
    return [reshape(narrow(memory, len(shape), range(n, n + 1)), shape) for n in (0, 1)]


def constant_memory(array: Array) -> ir.Value:
    part = array.real.dtype
    return create_constant(array[..., None].view(part), element_type(part))


def refusal(op: ir.OpView) -> Exception:
    hint = "apply it to the real and imaginary parts, as two tensors of floats"
    return error_at(op, f"{source_name(op)} is not supported on complex numbers", hint)


@dataclass(frozen=True)
class Part:
    """A tensor of floats or of booleans, with operators, so that a formula reads as one."""

    value: ir.Value

    def like(self, other: Part | float) -> Part:
        return other if isinstance(other, Part) else Part(like(other, self.value))

    def apply(self, name: str, *others: Part | float) -> Part:
        return Part(apply(name, self.value, *(self.like(other).value for other in others)))

    def compare(self, direction: str, other: Part | float) -> Part:
        return Part(compare(direction, self.value, self.like(other).value))

    def equals(self, other: Part | float) -> Part:
        return self.compare("EQ", other)

    def select(self, chosen: Part | float, otherwise: Part) -> Part:
        return self.apply("select", otherwise.like(chosen), otherwise)

    def to(self, element: ir.Type) -> Part:
        return Part(convert(self.value, element))

    def with_sign_of(self, other: Part) -> Part:
        """Of a magnitude. A zero has a sign too, which picks the side of a branch cut."""
        bits = Part(bitcast(other.value, integer(element_of(other.value).width)))
        return (bits < 0).select(-self, self)

    def multiply_add(self, factor: Part, addend: Part) -> Part:
        """With one rounding."""
        operands = [self.value, factor.value, addend.value]
        if self.value.type.rank:
            return Part(apply("math.fma", *operands))
        element = element_of(self.value)  # It may be in a body, which cannot compute on tensors.
        scalars = [unboxed(operand, element) for operand in operands]
        return Part(boxed(create("math.fma", scalars, [element]).result))

    def __add__(self, other: Part | float) -> Part:
        return self.apply("add", other)

    def __sub__(self, other: Part | float) -> Part:
        return self.apply("subtract", other)

    def __mul__(self, other: Part | float) -> Part:
        return self.apply("multiply", other)

    def __truediv__(self, other: Part | float) -> Part:
        return self.apply("divide", other)

    def __neg__(self) -> Part:
        return self.apply("negate")

    def __abs__(self) -> Part:
        return self.apply("abs")

    def __lt__(self, other: Part | float) -> Part:
        return self.compare("LT", other)

    def __gt__(self, other: Part | float) -> Part:
        return self.compare("GT", other)

    def __and__(self, other: Part) -> Part:
        return self.apply("and", other)

    def __or__(self, other: Part) -> Part:
        return self.apply("or", other)
