"""Lays out constant weights, at compile time, for products and sliding windows.

A product walks K in the order that suits its activations, and that is not settled until
their layouts are. With its filters as the fastest dimension, a weight is read in whole vectors in
any such order. A plain matrix can be read either way round, so it is left alone unless only its
other direction is aligned.
"""

from dataclasses import dataclass
from math import prod

from ...dialects.algebra.index_map import IndexMap
from ...dialects.layout import view
from ...dialects.support.constants import constant_array, create_constant
from ...dialects.support.elements import element_bytes
from ...dialects.support.entry import entry_function
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, defining_op, is_used, shape_of
from ...dialects.targets import VECTOR_BYTES
from ..analysis.graph import Loops, is_reduction, is_stored_constant, loops_of, require_normal_form
from ..support.base import Pass

_Axes = tuple[int, ...]


@dataclass(frozen=True)
class RelayoutConstants(Pass):
    """Transposes the constant operands of products, so that they are read in whole vectors."""

    name = "relay-constants"
    only_depthwise: bool = False
    """For a target that packs the weights of all other products later."""

    def run(self, module: ir.Module) -> None:
        function = entry_function(module)
        require_normal_form(function)
        transposed: dict[tuple[ir.Value, _Axes], ir.Value] = {}
        for op in list(filter(is_reduction, body_of(function))):
            loops = loops_of(op)
            for position, (operand, index_map) in enumerate(loops.inputs):
                source = defining_op(operand)
                if source is None or not is_stored_constant(source):
                    continue
                order = _best_order(operand, index_map, loops.rank)
                is_wanted = not self.only_depthwise or _is_depthwise(loops, index_map)
                if is_wanted and order != tuple(sorted(order)):
                    if (operand, order) not in transposed:
                        transposed[operand, order] = _transposed(source, order)
                    op.operands[position] = transposed[operand, order]
        for constant in dict.fromkeys(constant for constant, _ in transposed):
            if not is_used(constant):
                constant.owner.erase()


def _best_order(weight: ir.Value, index_map: IndexMap, parallel_loops: int) -> _Axes:
    """Slowest first."""
    shape, width = shape_of(weight), VECTOR_BYTES // element_bytes(weight.type.element_type)
    long = [axis for axis, extent in enumerate(shape) if extent > 1]
    own = [a for a in long if all(d.position < parallel_loops for d in index_map.results[a].dims)]
    k_axes = [axis for axis in long if axis not in own]
    gains_alignment = prod(shape[axis] for axis in own) % width == 0 and any(
        shape[axis] % width for axis in k_axes
    )
    if not own or own[0] > max(k_axes, default=0) or not (len(k_axes) > 1 or gains_alignment):
        return tuple(range(len(shape)))
    return (*(axis for axis in range(len(shape)) if axis not in own), *own)


def _is_depthwise(loops: Loops, weights: IndexMap) -> bool:
    """Whether each filter has an input of its own."""
    filters = {dim for index in weights.results for dim in index.dims if dim.position < loops.rank}
    return all(filters <= {d for x in read.results for d in x.dims} for _, read in loops.inputs)


def _transposed(constant: ir.OpView, order: _Axes) -> ir.Value:
    """The same tensor, as a view of a constant whose dimensions are in that order."""
    array = constant_array(constant).transpose(order).copy()
    back = [order.index(axis) for axis in range(len(order))]
    with ir.InsertionPoint(constant), constant.location:
        stored = create_constant(array, constant.result.type.element_type)
        return view(stored, IndexMap.transpose(array.shape, back))
