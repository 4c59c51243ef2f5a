"""A kernel's other lower bound: its multiply-adds, and how fast its target can do them."""

from collections.abc import Sequence

from ...dialects.algebra.fragments import MMA_BYTES
from ...dialects.algebra.size import Size
from ...dialects.panel import DOT
from ...dialects.support.attributes import from_attribute
from ...dialects.support.elements import element_bytes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import name_of, nested_ops
from ...dialects.targets import Target
from ...dialects.targets.dots import DOTS
from ..kernel_ir.products import is_sum_of_products
from ..kernel_ir.stage import Stage, size_of

_PRODUCT = "tile.dot"


def multiply_adds(stages: Sequence[Stage]) -> Size:
    """The terms of every sum of products."""
    totals = (total for stage in stages for total in stage.reductions if is_sum_of_products(total))
    return sum(size_of(total.dims | frozenset(total.over)) for total in totals)


def multiply_add_rate(kernel: ir.OpView, target: Target) -> float:
    """That of the fastest instruction among a tile.kernel's products."""
    rates = (_rate(op, target) for op in nested_ops(kernel) if name_of(op) in (_PRODUCT, DOT))
    return max(rates, default=target.multiply_adds_per_second)


def _rate(op: ir.OpView, target: Target) -> float:
    if name_of(op) == DOT:
        return target.multiply_adds_per_second * DOTS[op.instruction.value].steps
    if mma := from_attribute(op.mma):
        rates = target.tensor_products_per_second, target.warpgroup_products_per_second
        return rates["warpgroups" in op.attributes] * 2 / MMA_BYTES[mma[0]]
    return target.multiply_adds_per_second * 4 / element_bytes(op.result.type.element_type)
