"""Arithmetic in Python's notation, and rules that replace one op by such arithmetic.

    def average(op: ir.Operation, x: Scalar, y: Scalar) -> Scalar:
        return (x & y) + ((x ^ y) >> 1)

A `Scalar` may also stand for each element of a vector or a tensor, and a rule reads the same: all
that it creates, constants included, has its shape and encoding.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ...dialects.support.mlir import ir
from ...dialects.support.ops import defining_op, name_of
from .arith import Arith, scalar_type, with_element

_ARITH = Arith()


def is_half(type_: ir.Type) -> bool:
    return isinstance(scalar_type(type_), ir.F16Type | ir.BF16Type)


@dataclass(frozen=True)
class Scalar:
    """A value whose operators create ops at the insertion point. `>>` shifts zeros in."""

    value: ir.Value

    @property
    def element(self) -> ir.Type:
        return scalar_type(self.value.type)

    @property
    def width(self) -> int:
        return 64 if isinstance(self.element, ir.IndexType) else int(self.element.width)

    @property
    def literal(self) -> Any:
        """The number, if this is a constant whose elements are all the same; otherwise None."""
        op = defining_op(self.value)
        if op is None or name_of(op) != "arith.constant":
            return None
        attribute = op.attributes["value"]
        if isinstance(attribute, ir.DenseElementsAttr) and attribute.is_splat:
            attribute = attribute.get_splat_value()
        return attribute.value if isinstance(attribute, ir.IntegerAttr | ir.FloatAttr) else None

    @property
    def unbroadcast(self) -> "Scalar":
        """The one that a vector repeats, if it does."""
        op = defining_op(self.value)
        return Scalar(op.operands[0]) if op and name_of(op) == "vector.broadcast" else self

    def constant(self, number: float) -> "Scalar":
        """A constant of this scalar's type. An integer wraps around."""
        return Scalar(_ARITH.constant(number, self.value.type))

    def apply(
        self, name: str, *others: "Scalar | float", to: ir.Type | None = None, **attributes: Any
    ) -> "Scalar":
        """The op `name` on this scalar and the others. `to` is the element type of the result."""
        operands = [self.value, *(self._coerce(other).value for other in others)]
        result = self.value.type if to is None else with_element(self.value.type, to)
        return Scalar(_ARITH.op(name, operands, result, **attributes))

    def compare(self, predicate: str, other: "Scalar | float") -> "Scalar":
        return Scalar(_ARITH.compare(predicate, self.value, self._coerce(other).value))

    def where(self, condition: "Scalar", other: "Scalar | float") -> "Scalar":
        """This scalar, except that it is `other` where the condition holds."""
        return condition.apply("arith.select", self._coerce(other), self, to=self.element)

    def bitcast(self, element: ir.Type) -> "Scalar":
        return self.apply("arith.bitcast", to=element)

    def to_float(self, element: ir.Type) -> "Scalar":
        """This float, extended or rounded to another width."""
        if element == self.element:
            return self
        return self.apply(
            "arith.extf" if element.width > self.width else "arith.truncf", to=element
        )

    def __add__(self, other: "Scalar | float") -> "Scalar":
        return self.apply(f"arith.add{self._kind}", other)

    def __sub__(self, other: "Scalar | float") -> "Scalar":
        return self.apply(f"arith.sub{self._kind}", other)

    def __mul__(self, other: "Scalar | float") -> "Scalar":
        return self.apply(f"arith.mul{self._kind}", other)

    def __abs__(self) -> "Scalar":
        return self.apply(f"math.abs{self._kind}")

    def __and__(self, other: "Scalar | int") -> "Scalar":
        return self.apply("arith.andi", other)

    def __or__(self, other: "Scalar | int") -> "Scalar":
        return self.apply("arith.ori", other)

    def __xor__(self, other: "Scalar | int") -> "Scalar":
        return self.apply("arith.xori", other)

    def __lshift__(self, other: int) -> "Scalar":
        return self.apply("arith.shli", other)

    def __rshift__(self, other: int) -> "Scalar":
        return self.apply("arith.shrui", other)

    @property
    def _kind(self) -> str:
        return "f" if isinstance(self.element, ir.FloatType) else "i"

    def _coerce(self, other: "Scalar | float") -> "Scalar":
        return other if isinstance(other, Scalar) else self.constant(other)


Rule = Callable[..., Scalar | tuple[Scalar, ...] | None]
"""From an op and a scalar for each operand, to what replaces its results; None leaves the op."""


def ops_in(root: ir.Operation) -> list[ir.Operation]:
    """Every op inside the root. A value's definition comes before its uses."""
    found: list[ir.Operation] = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        found.append(op)
        return ir.WalkResult.ADVANCE

    root.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found[1:]


def apply_rule(op: ir.Operation, rule: Rule) -> None:
    with ir.InsertionPoint(op), op.location:
        replacement = rule(op, *map(Scalar, op.operands))
    if replacement is None:
        return
    scalars = replacement if isinstance(replacement, tuple) else (replacement,)
    for result, scalar in zip(op.results, scalars, strict=True):
        result.replace_all_uses_with(scalar.value)
    op.erase()


def apply_rules(root: ir.Operation, rules: Mapping[str, Rule]) -> None:
    """Applies to each op the rule under its name. What the rules create is not rewritten again."""
    for op in ops_in(root):
        if rule := rules.get(op.name):
            apply_rule(op, rule)
