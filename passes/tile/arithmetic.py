"""A kernel's other lower bound: its multiply-adds, and how fast its target can do them."""

from collections.abc import Sequence

from ...dialects.algebra.fragments import MMA_BYTES
from ...dialects.algebra.size import Size
from ...dialects.support.attributes import from_attribute
from ...dialects.support.elements import element_bytes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import name_of, nested_ops
from ...dialects.targets import Target
from ..kernel_ir.products import is_sum_of_products
from ..kernel_ir.stage import Stage, size_of


def multiply_adds(stages: Sequence[Stage]) -> Size:
    """The terms of every sum of products."""
    totals = (total for stage in stages for total in stage.reductions if is_sum_of_products(total))
    return sum(size_of(total.dims | frozenset(total.over)) for total in totals)


def multiply_add_rate(kernel: ir.OpView, target: Target) -> float:
    """That of the fastest instruction among a tile.kernel's products."""
    products = (op for op in nested_ops(kernel) if name_of(op) == "tile.product")
    return max((_rate(op, target) for op in products), default=target.multiply_adds_per_second)


def _rate(product: ir.OpView, target: Target) -> float:
    if mma := from_attribute(product.mma):
        by_warpgroups = "warpgroups" in product.attributes
        rates = target.tensor_products_per_second, target.warpgroup_products_per_second
        return rates[by_warpgroups] * 2 / MMA_BYTES[mma[0]]
    sums = product.result.type.element_type
    in_pairs = (
        isinstance(sums, ir.IntegerType) and not target.is_gpu and target.cpu.multiplies_pairs
    )
    return target.multiply_adds_per_second * (1 + in_pairs) * 4 / element_bytes(sums)
