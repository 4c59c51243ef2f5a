"""How a scan or a scatter combines elements, and what is known about that."""

from collections.abc import Callable
from dataclasses import dataclass

from ....dialects.support.mlir import ir
from ....dialects.support.ops import shape_of
from ...simplify.graph.generics import IDENTITIES
from .building import Tensors, Terms, at, each_at, number, pointwise


@dataclass(frozen=True)
class ScanOp:
    combine: Callable[[Terms, Terms], Terms]
    """From the earlier elements and the later ones, one of each tensor."""
    op: str = ""
    """If it is one associative op of arith, such as "addf", that op."""
    identity: Tensors = ()
    """Of rank 0. With one, or with an op, the combiner must commute."""

    @classmethod
    def of(cls, op: str) -> "ScanOp":
        return cls(lambda left, right: [left[0].apply(f"arith.{op}", right[0])], op)

    @property
    def can_reorder(self) -> bool:
        return bool(self.op or self.identity)

    def neutral(self, tensors: Tensors) -> Terms:
        """The elements that change nothing, if it `can_reorder`."""
        if not self.op:
            return each_at(self.identity, ())
        kind = tensors[0].type.element_type
        return [number(IDENTITIES[self.op](getattr(kind, "width", 64)), kind)]

    def accumulating_in(self, tensors: Tensors) -> list[ir.Value]:
        """Sums and products of narrow floats accumulate in f32."""
        single = ir.F32Type.get()
        if self.op in ("addf", "mulf") and tensors[0].type.element_type.width < single.width:
            return [converted(tensors[0], single)]
        return list(tensors)


def converted(tensor: ir.Value, element: ir.Type) -> ir.Value:
    """Floats, in another width."""
    if tensor.type.element_type == element:
        return tensor
    return pointwise(shape_of(tensor), lambda point: [at(tensor, point).to_float(element)])[0]
