"""The layout of each tensor in a function.

Signatures, copies and kernels state theirs. Elementwise work and concats take the order of
dimensions that their operands have, so that they read and write in one direction.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import TypeVar

from ...dialects.algebra.index import Index
from ...dialects.algebra.index_map import IndexMap, Shape
from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.algebra.size import hint, is_long
from ...dialects.layout import layout_from, result_layouts
from ...dialects.support.diagnostics import error_at
from ...dialects.support.entry import ARGUMENTS, AUTO, LAYOUT, Side, signature_attributes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, name_of, shape_of, type_shape
from .graph import CONCAT, GENERIC, is_reduction, is_update, is_work, loops_of, through_views

Order = tuple[int, ...]
"""The dimensions longer than 1, from fastest to slowest."""
_Item = TypeVar("_Item")


class Layouts:
    def __init__(self, function: ir.OpView) -> None:
        block = body_of(function)
        self._layouts = dict(
            zip(block.arguments, signature_layouts(function, ARGUMENTS), strict=True)
        )
        for op in block:
            self.infer(op)

    def __getitem__(self, value: ir.Value) -> MemoryLayout:
        return self._layouts.get(value) or MemoryLayout.dense(shape_of(value))

    def __setitem__(self, value: ir.Value, layout: MemoryLayout) -> None:
        self._layouts[value] = layout

    def infer(self, op: ir.OpView) -> None:
        """Finds the layouts of a new or changed op's results."""
        if "layouts" in op.attributes:
            self._layouts.update(zip(op.results, result_layouts(op), strict=True))
            return
        if is_work(op):
            order = next((order for _, order in self.operand_orders(op) if order), ())
            self._layouts |= {result: dense_in(order, shape_of(result)) for result in op.results}

    def fills(self, value: ir.Value, layout: MemoryLayout) -> bool:
        """Whether a value, perhaps a view, is a whole buffer with exactly this layout."""
        (source, index_map), shape = through_views(value), shape_of(value)
        if 0 in shape:
            return True
        wanted = layout.address(IndexMap.identity(shape).results)
        actual = self[source].address(index_map.results)
        return actual == wanted and self[source].span == layout.span

    def operand_orders(self, op: ir.OpView) -> Iterator[tuple[int, Order | None]]:
        """The direction of each operand that has one, which a broadcast does not.

        None stands for a direction that no order of the op's dimensions describes.
        """
        for position, index_map in directed_operands(op):
            source, view = through_views(op.operands[position])
            address = self[source].address(index_map.then(view).results)
            if len(address.dims) == sum(map(is_long, shape_of(op.results[0]))):
                yield position, order_of(address)


def directed_operands(op: ir.OpView) -> list[tuple[int, IndexMap]]:
    """The operands that run in an op's own direction, each with the map by which it is read."""
    if name_of(op) == CONCAT:
        return [(n, IndexMap.identity(shape_of(piece))) for n, piece in enumerate(op.operands)]
    if is_update(op):
        return [(1, IndexMap.identity(shape_of(op.operands[1])))]
    if name_of(op) == GENERIC and not is_reduction(op):
        return [(n, index_map) for n, (_, index_map) in enumerate(loops_of(op).inputs)]
    return []


@lru_cache(maxsize=1 << 12)
def order_of(address: Index) -> Order | None:
    if any(address.divisions()):
        return None
    by_stride = sorted(address.dims, key=lambda dim: (abs(hint(address.slope(dim))), -dim.position))
    return tuple(dim.position for dim in by_stride)


@lru_cache(maxsize=1 << 12)
def dense_in(order: Order, shape: Shape) -> MemoryLayout:
    """Dimensions that are not listed stay where a row-major layout has them."""
    return MemoryLayout.dense(shape, rearranged(range(len(shape))[::-1], order))


@lru_cache(maxsize=1 << 12)
def layout_order(layout: MemoryLayout) -> Order:
    long = (axis for axis, extent in enumerate(layout.padded_shape) if is_long(extent))
    return tuple(sorted(long, key=layout.at_hints.strides.__getitem__))


def rearranged(items: Sequence[_Item], model: Iterable[_Item]) -> tuple[_Item, ...]:
    """The items that the model has take its order, in their places. The others do not move."""
    common = dict.fromkeys(item for item in model if item in items)
    listed = iter(common)
    return tuple(next(listed) if item in common else item for item in items)


def signature_layouts(function: ir.OpView, side: Side) -> list[MemoryLayout | None]:
    """Of the arguments or of the results. None is a result's that the compiler may choose."""
    signature = function.attributes["function_type"].value
    types = signature.inputs if side == ARGUMENTS else signature.results
    layouts: list[MemoryLayout | None] = []
    for type, attributes in zip(types, signature_attributes(function, side), strict=True):
        if LAYOUT not in attributes:
            layouts.append(MemoryLayout.dense(type_shape(type)))
        elif attributes[LAYOUT] == ir.StringAttr.get(AUTO):
            layouts.append(None)
        else:
            try:
                layouts.append(layout_from(attributes[LAYOUT], type_shape(type)))
            except (ValueError, TypeError) as problem:
                hint = "write #layout.memory<[extents], [strides], 0>"
                raise error_at(function, f"bad {LAYOUT} for {type}: {problem}", hint) from None
    return layouts
