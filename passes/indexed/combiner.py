"""How a scan or a scatter combines elements, and what is known about that."""

from collections.abc import Callable
from dataclasses import dataclass

from ...dialects.mlir import ir
from ...dialects.ops import shape_of
from .building import Tensors, Terms, at, pointwise


@dataclass(frozen=True)
class Combiner:
    combine: Callable[[Terms, Terms], Terms]
    """From the earlier elements and the later ones, one of each tensor."""
    op: str = ""
    """If it is one associative op of arith, such as "addf", that op."""

    @classmethod
    def of(cls, op: str) -> "Combiner":
        return cls(lambda left, right: [left[0].apply(f"arith.{op}", right[0])], op)

    def accumulating_in(self, tensors: Tensors) -> list[ir.Value]:
        """Sums and products of narrow floats accumulate in f32."""
        if (
            self.op in ("addf", "mulf")
            and tensors[0].type.element_type.width < ir.F32Type.get().width
        ):
            return [converted(tensors[0], ir.F32Type.get())]
        return list(tensors)


def converted(tensor: ir.Value, element: ir.Type) -> ir.Value:
    """Floats, in another width."""
    if tensor.type.element_type == element:
        return tensor
    return pointwise(shape_of(tensor), lambda point: [at(tensor, point).to_float(element)])[0]
