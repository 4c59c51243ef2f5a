"""Copies of the arguments that large products would read off grain, many times over.

An argument's layout is fixed, but a copy's is not. Weights that come as [filter, channel, 3, 3]
suit no convolution of channels-last data, and a small transpose costs less than reading them an
element at a time in every block. So they are offered a copy in the layout that they have. The
search for layouts then either finds a better one for it, or drops it.

The model forgives a read that skips elements, since no tile can help that. Such a copy is not left
to the search. Nor is one without which two arguments would need K in different orders.
"""

from collections.abc import Sequence
from math import prod

from ...dialects.algebra.index import Dim, Index
from ...dialects.algebra.index_map import IndexMap
from ...dialects.algebra.size import hint
from ...dialects.layout import FOR_PRODUCTS, PINNED, copy, view
from ...dialects.support.elements import element_bytes, tensor_bytes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, defining_op, name_of, shape_of
from ...dialects.targets import SECTOR_BYTES
from ..analysis.graph import CONCAT, is_reduction, loops_of, through_views
from ..analysis.layouts import Layouts, Order, dense_in, layout_order
from ..kernel_ir.stage import size_of

_MANY_USES, _LEAST_WORK = 256, 1 << 24
"""Multiply-adds, for each element of an argument and in all. Below them a copy would not pay."""
_FEW_CHANNELS, _LONG_FILTER = 3, 256
"""The length is in bytes or, with so few channels, in elements."""


def copy_awkward_operands(function: ir.OpView) -> None:
    layouts, copies = Layouts(function), dict[tuple[ir.Value, Order], ir.Value]()
    for product in list(filter(is_reduction, body_of(function))):
        loops = loops_of(product)
        varying = [frozenset().union(*(x.dims for x in at.results)) for _, at in loops.inputs]
        shared = frozenset.intersection(*varying) if varying else frozenset()
        fastest = _fastest_in_arguments(loops.inputs, layouts)
        for position, (value, index_map) in enumerate(loops.inputs):
            source, seen = through_views(value)
            least = max(_MANY_USES * hint(prod(shape_of(source))), _LEAST_WORK)
            if defining_op(source) is not None or hint(prod(loops.extents)) < least:
                continue
            point = index_map.then(seen).results
            operand = _Operand(source, layouts, point, loops.rank, shared, fastest)
            if not (order := operand.order_for_a_copy()):
                continue
            with ir.InsertionPoint(product), product.location:
                if (source, order) not in copies:
                    copies[source, order] = made = copy(source, dense_in(order, shape_of(source)))
                    for mark in (
                        (FOR_PRODUCTS, PINNED) if operand.must_be_copied else (FOR_PRODUCTS,)
                    ):
                        made.owner.attributes[mark] = ir.UnitAttr.get()
                is_plain = seen.is_identity_on(shape_of(source))
                copied = copies[source, order]
                product.operands[position] = copied if is_plain else view(copied, seen)


def _fastest_in_arguments(
    inputs: Sequence[tuple[ir.Value, IndexMap]], layouts: Layouts
) -> set[Dim]:
    """The loops along which an operand is contiguous, and will stay so."""
    found = set[Dim]()
    for value, index_map in inputs:
        source, seen = through_views(value)
        address = layouts[source].address(index_map.then(seen).results)
        if _is_argument(source):
            found.update(dim for dim in address.dims if address.slope(dim) == 1)
    return found


def _is_argument(value: ir.Value) -> bool:
    """Or an argument with a border."""
    while (op := defining_op(value)) is not None and name_of(op) == CONCAT:
        value, _ = through_views(max(op.operands, key=lambda piece: tensor_bytes(piece.type)))
    return op is None


class _Operand:
    def __init__(
        self,
        source: ir.Value,
        layouts: Layouts,
        point: Sequence[Index],
        parallel_loops: int,
        shared: frozenset[Dim],
        fastest: set[Dim],
    ) -> None:
        """`shared` are the loops along which all operands vary."""
        self._shape, self._size = shape_of(source), element_bytes(source.type.element_type)
        self._order, self._address = layout_order(layouts[source]), layouts[source].address(point)
        self._whole = [a for a in self._order if size_of(point[a].dims) == self._shape[a]]
        """The axes of which it takes each element once."""
        self._k_axes = [a for a in self._whole if max(point[a].dims).position >= parallel_loops]
        self._channels = [a for a in self._whole if not shared.isdisjoint(point[a].dims)]
        self._clashing = [
            a for a in self._k_axes if a != self._order[0] and not fastest.isdisjoint(point[a].dims)
        ]
        """The axis of K along which the other operand is contiguous, if this one is not."""

    @property
    def must_be_copied(self) -> bool:
        return self.skips or bool(self._clashing)

    @property
    def skips(self) -> bool:
        return all(self._address.slope(dim) not in (1, -1) for dim in self._address.dims)

    @property
    def _has_long_filters(self) -> bool:
        """Otherwise a tile with many rows makes up for what a clash wastes of them."""
        length = hint(prod(self._shape[a] for a in self._k_axes))
        is_thin = hint(self._shape[self._clashing[0]]) <= _FEW_CHANNELS
        return length * (1 if is_thin else self._size) > _LONG_FILTER

    def order_for_a_copy(self) -> Order:
        """Empty if it needs none."""
        if not self._whole or any(self._address.divisions()):
            return ()
        if self.skips:
            leading = sorted(self._whole, key=self._k_axes.__contains__)
            return tuple(dict.fromkeys((*leading, *self._order)))
        is_weight = len(self._whole) == len(self._order) and len(self._k_axes) > 1
        # With its filters fastest, it is read in whole vectors in any order of K.
        is_fussy = self._order[0] in self._k_axes
        # With few channels, as in a network's first layer, no order gives long runs.
        is_deep = any(hint(self._shape[a]) * self._size >= SECTOR_BYTES for a in self._channels)
        if is_weight and is_fussy and self._clashing:
            order = tuple(dict.fromkeys((*self._clashing, *self._order)))
            return order if is_deep or self._has_long_filters else ()
        return self._order if is_weight and is_fussy and is_deep else ()
