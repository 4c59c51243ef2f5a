"""The core of building scalar code: arith's constants, comparisons and binary ops.

`Scalar` gives it Python's notation, and a kernel's `Builder` makes it build nothing twice. Wherever
a scalar may stand, so may a vector or a tensor of them.
"""

from collections.abc import Sequence
from typing import Any

from ...dialects.algebra.size import Polynomial
from ...dialects.support.elements import integer, number_attribute
from ...dialects.support.mlir import ir
from ...dialects.support.ops import create

SHAPED = ir.RankedTensorType, ir.VectorType
# In the order of arith's enumerations.
INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = (
    *("false", "oeq", "ogt", "oge", "olt", "ole", "one", "ord"),
    *("ueq", "ugt", "uge", "ult", "ule", "une", "uno", "true"),
)


def scalar_type(type: ir.Type) -> ir.Type:
    return type.element_type if isinstance(type, SHAPED) else type


def with_element(type: ir.Type, element: ir.Type) -> ir.Type:
    """Of the same shape and encoding."""
    if isinstance(type, ir.RankedTensorType):
        return ir.RankedTensorType.get(type.shape, element, type.encoding)
    return ir.VectorType.get(type.shape, element) if isinstance(type, ir.VectorType) else element


def comparison(predicate: str, type: ir.Type) -> tuple[str, int]:
    """The op that compares values of this type, and its number for the predicate."""
    if isinstance(scalar_type(type), ir.FloatType):
        return "arith.cmpf", FLOAT_PREDICATES.index(predicate)
    return "arith.cmpi", INTEGER_PREDICATES.index(predicate)


class Arith:
    """Creates ops at the insertion point. A number takes the type of the value beside it."""

    def op(
        self, name: str, operands: Sequence[ir.Value], type: ir.Type, **attributes: Any
    ) -> ir.Value:
        """An op with one result and no effects."""
        return create(name, operands, [type], **attributes).result

    def constant(self, number: float, type: ir.Type) -> ir.Value:
        if isinstance(number, Polynomial):
            size = self.op("layout.size", (), ir.IndexType.get(), value=number)
            return size if size.type == type else self.op("arith.index_cast", (size,), type)
        attribute = number_attribute(scalar_type(type), number)
        if isinstance(type, SHAPED):
            attribute = ir.DenseElementsAttr.get_splat(type, attribute)
        return self.op("arith.constant", (), type, value=attribute)

    def arith(self, name: str, left: ir.Value, right: ir.Value | float) -> ir.Value:
        return self.op(f"arith.{name}", (left, self._beside(left, right)), left.type)

    def compare(self, predicate: str, left: ir.Value, right: ir.Value | float) -> ir.Value:
        name, number = comparison(predicate, left.type)
        operands, type = (left, self._beside(left, right)), with_element(left.type, integer(1))
        return self.op(name, operands, type, predicate=number)

    def _beside(self, value: ir.Value, other: ir.Value | float) -> ir.Value:
        return other if isinstance(other, ir.Value) else self.constant(other, value.type)
