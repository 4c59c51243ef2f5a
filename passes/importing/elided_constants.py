"""A module without its weights, and fill-elided-constants, after which it compiles all the same."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ...dialects.support.constants import constant_attribute
from ...dialects.support.elements import dtype_of
from ...dialects.support.limits import MAX_RANK
from ...dialects.support.mlir import ir
from ...dialects.support.ops import nested_ops
from ..support.base import Pass
from .stablehlo.complex_numbers.parts import is_complex

_DATA_ATTRIBUTES = ("value", "values", "initial_value")
_ELIDED = "dense_resource<elided"


def elide_constants(module: ir.Module) -> None:
    """Leaves a resource without data for each tensor but a splat, or what may be a shape."""
    elided: dict[ir.Attribute, ir.Attribute] = {}
    for op, name, value in _tensor_attributes(module):
        is_splat = isinstance(value, ir.DenseElementsAttr) and value.is_splat
        if not is_splat and not _may_be_a_shape(value.type):
            if value not in elided:
                elided[value] = ir.Attribute.parse(f"{_ELIDED}{len(elided)}> : {value.type}")
            op.attributes[name] = elided[value]


@dataclass(frozen=True)
class FillElidedConstants(Pass):
    """Makes up data for the constants that a reproducer leaves out."""

    name: ClassVar[str] = "fill-elided-constants"

    def run(self, module: ir.Module) -> None:
        filled: dict[ir.Attribute, ir.Attribute] = {}
        random = np.random.default_rng(0)
        for op, name, value in _tensor_attributes(module):
            if not isinstance(value, ir.DenseElementsAttr) and str(value).startswith(_ELIDED):
                if value not in filled:
                    # No splat, which would be folded. Integers are 0 or 1, as they may be indices.
                    element = value.type.element_type
                    data = random.random(value.type.shape, np.float32) + 0.5
                    data.flat[:2] = 0.5, 1
                    data = data if isinstance(element, ir.FloatType) else np.floor(data)
                    filled[value] = constant_attribute(data.astype(dtype_of(element)), element)
                op.attributes[name] = filled[value]


def _tensor_attributes(module: ir.Module) -> Iterator[tuple[ir.OpView, str, ir.Attribute]]:
    for op in nested_ops(module.operation):
        if any(map(is_complex, op.results)):
            continue  # The bindings cannot read such an attribute.
        for name in _DATA_ATTRIBUTES:
            if name in op.attributes and isinstance(op.attributes[name].type, ir.ShapedType):
                yield op, name, op.attributes[name]


def _may_be_a_shape(tensor: ir.Type) -> bool:
    is_short = tensor.rank <= 1 and sum(tensor.shape) <= MAX_RANK
    return 0 in tensor.shape or (is_short and str(tensor.element_type) in ("i32", "i64", "index"))
