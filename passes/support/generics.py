"""Building linalg's structured ops on tensors."""

from collections.abc import Sequence
from typing import Any

from ...dialects.algebra.index_map import IndexMap
from ...dialects.algebra.size import is_symbolic
from ...dialects.layout import size_value
from ...dialects.support.mlir import ir
from ...dialects.support.ops import create, tensor_type, types_of
from .regions import Region, add_region


def empty(shape: Sequence[int], element: ir.Type) -> ir.Value:
    sizes = [size_value(extent) for extent in shape if is_symbolic(extent)]
    return create("tensor.empty", sizes, [tensor_type(shape, element)]).result


def fill(scalar: ir.Value, out: ir.Value) -> ir.Value:
    return _structured("linalg.fill", [scalar], [out], lambda new, _: [new]).result


def generic(
    inputs: Sequence[ir.Value],
    maps: Sequence[IndexMap | range],
    outs: Sequence[ir.Value],
    body: Region,
    reductions: int = 0,
) -> ir.OpView:
    """It has a parallel loop for each dimension of the outs, and then those that reduce.

    Each input is indexed by a map of the loops, or by a range of them. The body takes an element
    of each input and of each out.
    """
    rank = outs[0].type.rank

    def as_map(loops: IndexMap | range) -> IndexMap | ir.Attribute:
        if isinstance(loops, IndexMap):
            return loops
        dims = [ir.AffineDimExpr.get(loop) for loop in loops]
        return ir.AffineMapAttr.get(ir.AffineMap.get(rank + reductions, 0, dims))

    return _structured(
        "linalg.generic",
        inputs,
        outs,
        body,
        indexing_maps=[*map(as_map, maps), *[as_map(range(rank))] * len(outs)],
        iterator_types=_iterators("parallel", rank) + _iterators("reduction", reductions),
    )


def _iterators(kind: str, count: int) -> list[ir.Attribute]:
    return [ir.Attribute.parse(f"#linalg.iterator_type<{kind}>")] * count if count else []


def _structured(
    name: str, inputs: Sequence[ir.Value], outs: Sequence[ir.Value], body: Region, **attributes: Any
) -> ir.OpView:
    operands, segments = [*inputs, *outs], ir.DenseI32ArrayAttr.get([len(inputs), len(outs)])
    op = create(name, operands, types_of(outs), 1, operandSegmentSizes=segments, **attributes)
    elements = [getattr(kind, "element_type", kind) for kind in types_of(operands)]
    add_region(op, elements, body, "linalg.yield")
    return op
