"""The ops that fill tiles and move them: from and to memory, and between layouts."""

from collections.abc import Sequence
from math import prod

from ..algebra.boxes import Boxes, TensorView
from ..algebra.size import limits
from ..algebra.swizzle import FixedSwizzle, Swizzle
from ..layout import COMBINE, Tensor, combiners_of
from ..support.attributes import from_attribute, index_map_from
from ..support.elements import element_bytes
from ..support.mlir import ext, ir
from ..support.ops import (
    body_of,
    name_of,
    terminator_of,
)
from ..support.verification import require, verifier
from ..targets import MBARRIER_BYTES
from .checks import (
    elements_of,
    verify_access,
    verify_index,
    verify_shared,
    verify_staged,
    verify_tiles,
)
from .dialect import TileDialect
from .routes import Route, route_from, shared_bytes, verify_route
from .structure import (
    by_warpgroups,
    indices_of,
    is_operand,
    layout_name,
    offsets_of,
    overlaps_steps,
    stage_of,
)


class LoadOp(ext.Operation, dialect=TileDialect, name="load"):
    """The elements at `address` plus any offset; 0 where a guard is negative.

    `multiple` promises a divisor of the offset. With `table = [count, pitch]`, addresses run on
    through that many of the kernel's buffers, from this one, as if they were `pitch` apart.
    With `overreach`, it may read whole aligned vectors of which it wants only a part.

    With `staged`, it picks from a copy of the tile's footprint, in `bytes` of shared memory from
    `offset` on. The footprint is spans of `length` elements, from `first` past the tile's
    corner, repeated by each [stride, count] of `levels`, and kept `padding` vectors apart.
    The loads of one buffer in one region share it. `overreach` then applies to the copy.
    """

    buffer: ext.Operand[Tensor]
    offsets: Sequence[ext.Operand[Tensor]]
    address: ir.AffineMapAttr
    guards: ir.AffineMapAttr
    output: ext.Result[Tensor]

    @verifier
    def verify_invariants(self) -> None:
        buffer, *offsets = self.operands
        verify_access(self, buffer, self.result, offsets)
        indices_of(self, "guards", stage_of(self).space)
        verify_staged(self, "first")


class StoreOp(ext.Operation, dialect=TileDialect, name="store"):
    """Writes a tile. Where the address ignores the reduced dimensions, it writes once.

    With `combine`, as on a layout.update, points may meet. They go as the map `order` rises.
    With `staged`, its spans are gathered in shared memory: `offset`, `bytes`, `length` and
    `padding` are as on a load.
    """

    source: ext.Operand[Tensor]
    destination: ext.Operand[Tensor]
    offsets: Sequence[ext.Operand[Tensor]]
    address: ir.AffineMapAttr

    # Beside a variadic field, the bindings cannot read the fixed ones.
    value = property(lambda self: self.operands[0])
    buffer = property(lambda self: self.operands[1])

    @verifier
    def verify_invariants(self) -> None:
        verify_access(self, self.buffer, self.value, offsets_of(self))
        verify_staged(self)
        if COMBINE in self.attributes:
            known = combiners_of(self.value.type.element_type)
            require(from_attribute(self.attributes[COMBINE]) in known, "cannot combine in that way")
            require("order" in self.attributes, "needs an order to combine in")
            verify_index(self, "order")


class IndexOp(ext.Operation, dialect=TileDialect, name="index"):
    """The map's value at each element; as an i1, whether that value is at least 0."""

    map: ir.AffineMapAttr
    output: ext.Result[Tensor]

    @verifier
    def verify_invariants(self) -> None:
        verify_tiles(self, [self.result])
        verify_index(self, "map")
        require(str(self.result.type.element_type) in ("index", "i1"), "gives index or i1")


class ConvertOp(ext.Operation, dialect=TileDialect, name="convert"):
    """The same tile in another layout. `through` holds one of the routes of routes.py.

    A route through shared memory also has an `offset`, the byte at which it starts. At the end of
    an operand it has `slots`, each for one step's tile; and with `async`, it takes the place of the
    load that it converts, whose elements never stop in registers. With `boxes` too, TMA copies
    them: it holds the fields of a `TensorView`, and each point's coordinates in that, under `at`.
    """

    source: ext.Operand[Tensor]
    through: ir.DictAttr
    output: ext.Result[Tensor]

    @property
    def route(self) -> Route:
        return route_from(from_attribute(self.through))

    @property
    def fixed_swizzle(self) -> FixedSwizzle:
        """Of an operand of `wgmma`."""
        tile, route = stage_of(self).tile_shape, self.route
        is_along_k = isinstance(route, Swizzle) and route.memory(1) == 1
        return FixedSwizzle(tile, 1 + is_along_k, element_bytes(self.output.type.element_type))

    @property
    def boxes(self) -> Boxes | None:
        fields = from_attribute(self.through).get("boxes")
        if fields is None:
            return None
        is_whole = isinstance(fields, dict) and {*fields} == {*TensorView._fields, "at"}
        require(is_whole, "needs a tensor map's fields in its boxes, and coordinates")
        coordinates = index_map_from(fields.pop("at"), stage_of(self).space).results
        return Boxes(TensorView(**fields), coordinates, self.fixed_swizzle)

    @verifier
    def verify_invariants(self) -> None:
        tiles = self.source, self.output
        verify_tiles(self, tiles, one_layout=False)
        require(len({*elements_of(tiles)}) == 1, "cannot change the element type")
        layouts, size = stage_of(self).tile_layouts, element_bytes(self.output.type.element_type)
        writer, reader = (layouts[layout_name(tile)] for tile in tiles)
        verify_route(self.route, writer, reader, size)
        through = from_attribute(self.through)
        if needed := shared_bytes(self.route, writer.tile, size):
            verify_shared(self, through.get("offset"), needed * through.get("slots", 1))
        if is_operand(stage := stage_of(self)):
            is_last = list(terminator_of(body_of(stage)).operands) == [self.output]
            require(
                is_last and isinstance(self.route, Swizzle), "must end its operand, by a swizzle"
            )
            steps = prod(limits(stage.tile_counts[dim])[1] for dim in stage.loop_dims)
            fewest = min(2 + overlaps_steps(stage.operation.parent.opview), steps)
            require(through.get("slots", 0) >= fewest, f"needs at least {fewest} slots")
            is_load = name_of(self.source.owner) == "tile.load"
            require(is_load or "async" not in through, "can be async only after a load")
        if by_warpgroups(stage):
            swizzle = self.fixed_swizzle
            is_fixed = isinstance(self.route, Swizzle) and self.route.memory == swizzle.memory
            is_aligned = through["offset"] % swizzle.ALIGNMENT == 0
            is_fixed &= swizzle.is_readable
            require(is_fixed and is_aligned, "needs the hardware's swizzle, and its alignment")
        if boxes := self.boxes:
            require(
                by_warpgroups(stage) and "async" in through, "has boxes, but is no async operand"
            )
            barriers = stage.operation.parent.attributes
            offset = from_attribute(barriers["barriers"]) if "barriers" in barriers else None
            verify_shared(self, offset, through["slots"] * MBARRIER_BYTES)
            count = len(boxes.view.extents) + len(boxes.view.windows)
            require(len(boxes.coordinates) == count, "needs a coordinate for each side and window")
