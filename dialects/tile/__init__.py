"""The tile dialect: a kernel as the work of one block on one tile.

A `tile.stage` cuts an iteration space into tiles. Inside it, every value is a tensor of the tile's
shape, and arithmetic is arith's and math's. A value's encoding names one of the stage's layouts,
which says who holds which element; only `tile.convert` changes it. Maps take the coordinates of
the whole iteration space, and ops mask whatever lies outside it.

Each block takes one tile of the parallel dimensions. If a tile does not cover the reduced
dimensions, a `tile.loop` steps through them.

A matrix product is a stage over a batch, M and N, with a loop that counts steps of K. The loop
holds a stage for each operand, with a tile of its own, and a `tile.dot` of what they yield. Such a
stage may take dots itself, which is how one product's sums become the next one's operand.
"""

from collections.abc import Sequence
from itertools import filterfalse
from math import prod
from typing import Any

from ..algebra.boxes import Boxes, TensorView
from ..algebra.chained import with_k_in_registers
from ..algebra.fragments import MMA_BYTES, Instruction, are_fragments, sum_layout
from ..algebra.index import Index
from ..algebra.index_map import IndexMap, Shape
from ..algebra.linear_layout import LinearLayout
from ..algebra.size import ceil_div, is_symbolic, limits
from ..algebra.swizzle import FixedSwizzle, Swizzle
from ..algebra.tile_layout import TileLayout
from ..layout import COMBINE, Tensor, combiners_of, verify_result_layouts
from ..support.attributes import from_attribute, index_map_from, to_attribute
from ..support.elements import element_bytes
from ..support.mlir import ext, ir
from ..support.ops import (
    DYNAMIC,
    body_of,
    name_of,
    shape_of,
    tensor_type,
    terminator_of,
    types_of,
)
from ..support.verification import require, verifier
from ..targets import MBARRIER_BYTES, SM_CONSUMERS, WARP_SIZE, WARPGROUP_SIZE
from .checks import (
    elements_of,
    verify_access,
    verify_arithmetic,
    verify_body,
    verify_fold,
    verify_index,
    verify_shared,
    verify_staged,
    verify_tiles,
)
from .routes import Route, route_from, shared_bytes, verify_route
from .structure import (
    by_warpgroups,
    counted_loops,
    has_producer,
    home_of,
    indices_of,
    is_operand,
    kernel_of,
    layout_name,
    layout_of,
    offsets_of,
    operand_stages,
    ops_of,
    overlaps_steps,
    overreaches,
    own_operands,
    owner_of,
    reached_buffers,
    stage_of,
    updates_of,
    uses_warpgroups,
)

__all__ = [
    "STEP",
    "WHOLE",
    "TileDialect",
    "boxes_attribute",
    "by_warpgroups",
    "counted_loops",
    "has_producer",
    "home_of",
    "indices_of",
    "is_operand",
    "kernel_of",
    "layout_name",
    "layout_of",
    "offsets_of",
    "operand_stages",
    "ops_of",
    "overlaps_steps",
    "overreaches",
    "own_operands",
    "reached_buffers",
    "stage_of",
    "tile_layout_attribute",
    "updates_of",
    "uses_warpgroups",
]

_MOST_THREADS = 1024
STEP, WHOLE = 3, -1
"""What a dimension of an operand may follow, beside the three of the stage around it."""


class TileDialect(ext.Dialect, name="tile"):
    pass


class LayoutAttr(ext.Attribute, dialect=TileDialect, name="layout"):
    """#tile.layout<axes, register, lane, warp>, the fields of a `TileLayout`."""

    axes: ir.ArrayAttr
    register: ir.ArrayAttr
    lane: ir.ArrayAttr
    warp: ir.ArrayAttr


def tile_layout_attribute(layout: TileLayout) -> ir.Attribute:
    fields = layout.axes, layout.register.images, layout.lane.images, layout.warp.images
    return LayoutAttr.get(*map(to_attribute, fields))


def boxes_attribute(boxes: Boxes, space: Shape) -> ir.Attribute:
    return to_attribute(boxes.view._asdict() | {"at": IndexMap(space, boxes.coordinates)})


class KernelOp(
    ext.Operation,
    dialect=TileDialect,
    name="kernel",
    traits=[ir.IsIsolatedFromAboveTrait, ir.NoTerminatorTrait],
):
    """Stages side by side. Its block has an argument for each input, then for each output.

    `updates` may list pairs of an input's position and an output's. That output starts as that
    input, in the same memory, and the kernel writes only a part of it.
    """

    inputs: Sequence[ext.Operand[Any]]
    layouts: ir.ArrayAttr
    threads: ir.IntegerAttr
    shared_bytes: ir.IntegerAttr
    report: ir.DictAttr
    outputs: Sequence[ext.Result[Any]]
    body: ext.Region

    @verifier
    def verify_invariants(self) -> None:
        block, buffers = body_of(self), [*self.operands, *self.results]
        require(types_of(block.arguments) == types_of(buffers), "needs an argument per buffer")
        plain = (b.type == tensor_type(shape_of(b), b.type.element_type) for b in buffers)
        is_known = all(DYNAMIC not in shape_of(buffer) for buffer in buffers)
        require(is_known and all(plain), "needs buffers of known shapes, with no other encoding")
        require({*map(name_of, block)} == {"tile.stage"}, "must hold stages, and nothing else")
        require(0 < self.threads.value <= _MOST_THREADS, f"needs 1 to {_MOST_THREADS} threads")
        require(self.shared_bytes.value >= 0, "needs at least 0 bytes of shared memory")
        require(all(a.type == b.type for a, b in updates_of(self)), "cannot update to another type")
        verify_result_layouts(self)


class LaunchOp(ext.Operation, dialect=TileDialect, name="launch"):
    """What is left of a kernel once its code is in the module named `kernel`."""

    inputs: Sequence[ext.Operand[Any]]
    kernel: ir.FlatSymbolRefAttr
    blocks: Any
    threads: ir.IntegerAttr
    shared_bytes: Any
    outputs: Sequence[ext.Result[Any]]


class StageOp(ext.Operation, dialect=TileDialect, name="stage", traits=[ir.NoTerminatorTrait]):
    """One iteration space, its tile, and the layouts that its values use, by name.

    In a loop it is an operand, which does one tile at each step and yields values of it. `follows`
    says which tile, for each dimension: that of the outer stage along its dimension 0, 1 or 2, the
    loop's `STEP`, or the only one, which is `WHOLE`.

    With `ring`, a producer copies the operands of all its loops into the same slots, so many of
    them, by TMA. Each slot has two mbarriers, and nothing else in the stage uses that memory.

    With `turns`, a block does so many neighbouring tiles along each dimension, one after another.
    """

    extents: ir.ArrayAttr
    tile: ir.ArrayAttr
    reduced: ir.ArrayAttr
    layouts: ir.DictAttr
    yielded: Sequence[ext.Result[Any]]
    body: ext.Region

    @property
    def space(self) -> Shape:
        return tuple(from_attribute(self.extents))

    @property
    def tile_shape(self) -> Shape:
        return tuple(from_attribute(self.tile))

    @property
    def reduced_dims(self) -> tuple[int, ...]:
        return tuple(from_attribute(self.reduced))

    @property
    def followed(self) -> tuple[int, ...]:
        require("follows" in self.attributes, "needs to say what it follows")
        return tuple(from_attribute(self.attributes["follows"]))

    @property
    def loop_dims(self) -> tuple[int, ...]:
        """In a stage marked `partial` there are none: each block reduces one tile of a row."""
        if is_operand(self):
            return tuple(dim for dim, followed in enumerate(self.followed) if followed == STEP)
        return () if "partial" in self.attributes else self.reduced_dims

    @property
    def tile_counts(self) -> Shape:
        return tuple(map(ceil_div, self.space, self.tile_shape))

    @property
    def turn_counts(self) -> Shape:
        if "turns" not in self.attributes:
            return (1,) * len(self.tile)
        return tuple(from_attribute(self.attributes["turns"]))

    @property
    def blocks(self) -> int:
        looped, counts = self.loop_dims, map(ceil_div, self.tile_counts, self.turn_counts)
        return prod(count for dim, count in enumerate(counts) if dim not in looped)

    @property
    def tile_layouts(self) -> dict[str, TileLayout]:
        layouts = {}
        for entry in self.layouts:
            require(str(entry.attr).startswith("#tile.layout<"), "expected a #tile.layout")
            axes, *maps = map(from_attribute, ir.DynamicAttr(entry.attr).params)
            layouts[entry.name] = TileLayout(self.tile_shape, axes, *map(LinearLayout, maps))
        return layouts

    @verifier
    def verify_invariants(self) -> None:
        space, tile, kernel = self.space, self.tile_shape, kernel_of(self)
        numbers = *filterfalse(is_symbolic, space), *tile
        require(all(type(n) is int for n in numbers), "needs integer extents and tile")
        # An instruction's rows and columns may be more than a matrix has.
        multiplies = is_operand(self) or bool(operand_stages(self))
        sizes = zip(tile, space, strict=False)
        fits = len(tile) == len(space) and all(
            t > 0 and (is_symbolic(e) or t <= e or multiplies) for t, e in sizes
        )
        require(fits, "needs a tile that fits in its extents")
        require(set(self.reduced_dims) <= set(range(len(space))), "reduces an unknown dimension")
        threads = kernel.attributes["threads"].value
        for name, layout in self.tile_layouts.items():
            require(layout.is_valid, f"has a layout '{name}' that does not cover the tile")
            sized = layout.thread.size == threads and layout.lane.size == min(threads, WARP_SIZE)
            require(sized, f"has a layout '{name}' that is not for {threads} threads")
            whole = all(tile[dim] == space[dim] for axis in layout.axes for dim in axis[1:])
            require(whole, f"has a layout '{name}' that merges a dimension which the tile cuts")
        verify_arithmetic(body_of(self), self)
        if is_operand(self):
            self._verify_as_operand()
        require(is_operand(self) or not self.results, "can have results only in a loop")
        if "ring" in self.attributes:
            self._verify_ring(threads)
        if "turns" in self.attributes:
            self._verify_turns()

    def _verify_turns(self) -> None:
        is_plain = not (is_operand(self) or operand_stages(self) or has_producer(kernel_of(self)))
        is_static = not any(map(is_symbolic, self.space))
        require(is_plain and is_static, "can take turns only with static extents and no product")
        turns, counts = self.turn_counts, enumerate(self.tile_counts)
        most = [1 if dim in self.loop_dims else max(count, 1) for dim, count in counts]
        fits = len(turns) == len(most) and all(
            type(each) is int and 0 < each <= limit for each, limit in zip(turns, most, strict=True)
        )
        require(fits, "needs no more turns than it has tiles")

    def _verify_ring(self, threads: int) -> None:
        slots, loops = from_attribute(self.attributes["ring"]), counted_loops(self)
        require(threads in (WARPGROUP_SIZE, SM_CONSUMERS), "needs one warpgroup or two for a ring")
        require(type(slots) is int and slots >= 2 and bool(loops), "needs a loop, and two slots")
        places = set()
        for loop in loops:
            operands = (op for op in body_of(loop) if name_of(op) == "tile.stage")
            ends = [terminator_of(body_of(each)).operands[0].owner.opview for each in operands]
            is_boxed = all(name_of(end) == "tile.convert" and end.boxes for end in ends)
            is_plain = overlaps_steps(loop) and not loop.step_guards
            require(is_boxed and is_plain, "needs boxes in a ring, at every step")
            throughs = [from_attribute(end.through) for end in ends]
            require({x["slots"] for x in throughs} == {slots}, "needs its ring's count of slots")
            barriers = from_attribute(loop.attributes.get("barriers", to_attribute(-1)))
            verify_shared(loop, barriers, 2 * slots * MBARRIER_BYTES)
            places.add((barriers, *(each["offset"] for each in throughs)))
        require(len(places) == 1, "needs one place for the ring of all its loops")

    def _verify_as_operand(self) -> None:
        outer, loop = stage_of(self), self.operation.parent.opview
        require("steps" in loop.attributes, "must be in a loop that counts steps")
        counts = dict(enumerate(loop.counts)) | {WHOLE: 1}
        in_step = tuple(map(counts.get, self.followed)) == self.tile_counts and all(
            outer.tile_shape[followed] == size
            for followed, size in zip(self.followed, self.tile_shape, strict=True)
            if followed not in (STEP, WHOLE)
        )
        require(in_step and len(self.space) == 3, "needs the tiles of what it follows")
        verify_body(self, [], types_of(self.results))
        verify_tiles(terminator_of(body_of(self)), list(self.results), one_layout=False)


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


class DotOp(ext.Operation, dialect=TileDialect, name="dot"):
    """Adds a product of (batch, M, K) and (batch, N, K) to sums over its stage's batch, M and N.

    Operand stages yield both, as fragments. `mma` has their types for `mma.sync`, and is empty for
    plain multiply-adds. With `warpgroups` it is `wgmma`, and operands stay in shared memory. A left
    one of 16 bits may be in registers.
    """

    left: ext.Operand[Tensor]
    right: ext.Operand[Tensor]
    sums: ext.Operand[Tensor]
    mma: ir.ArrayAttr
    output: ext.Result[Tensor]

    @verifier
    def verify_invariants(self) -> None:
        verify_tiles(self, [self.sums, self.result])
        require(self.sums.type == self.result.type, "must return sums like those that it takes")
        operands, mma = (self.left, self.right), tuple(from_attribute(self.mma))
        stages = [home_of(operand) for operand in operands]
        is_yielded = all(name_of(owner_of(x)) == "tile.stage" for x in operands)
        require(is_yielded, "needs a stage for each operand")
        (batch, *sides), k = stage_of(self).space, stages[0].followed[2]
        fits = [(*x.space[:2], x.followed[2]) for x in stages] == [(batch, n, k) for n in sides]
        require(fits, "needs operands over its batch, its M or N, and one K")
        if "warpgroups" in self.attributes:
            lasts = (terminator_of(body_of(stage)).operands[0].owner for stage in stages)
            left_is_staged, right_is_staged = (name_of(last) == "tile.convert" for last in lasts)
            is_halves = element_bytes(self.left.type.element_type) == 2
            require(
                right_is_staged and (left_is_staged or is_halves), "needs operands in shared memory"
            )
        types, sums = elements_of(operands), self.result.type.element_type
        size = element_bytes(types[0])
        takes = [MMA_BYTES.get(name) for name in mma] == [size] * 2 if mma else types[0] == sums
        require(takes and types[0] == types[1], "has operands that its instruction does not take")
        instruction = Instruction(mma, size, "warpgroups" in self.attributes)
        left, right = map(layout_of, operands)
        left = left if mma else with_k_in_registers(left)
        require(are_fragments(instruction, left, right), "needs its instruction's fragments")
        is_in_place = sum_layout(instruction, left, right) == layout_of(self.result)
        require(is_in_place, "leaves its sums in another layout")


class BroadcastOp(ext.Operation, dialect=TileDialect, name="broadcast"):
    """What a loop carries or an operand yields, as a tile of this stage. No data moves.

    The two stages share their first `shared` dimensions, and the source varies along no other.
    """

    source: ext.Operand[Tensor]
    shared: ir.IntegerAttr
    output: ext.Result[Tensor]

    @verifier
    def verify_invariants(self) -> None:
        verify_tiles(self, [self.result])
        tiles = self.source, self.result
        is_held = name_of(owner_of(self.source)) in ("tile.loop", "tile.stage")
        require(is_held, "needs a value of a loop or of an operand")
        require(len({*elements_of(tiles)}) == 1, "cannot change the element type")
        first, second = (
            (
                x.tile[: self.shared.value],
                [x.leading(at, self.shared.value) for at in x.thread.images],
            )
            for x in map(layout_of, tiles)
        )
        require(first == second, "needs layouts in which each thread keeps its elements")


class OnlyWhereOp(ext.Operation, dialect=TileDialect, name="only_where"):
    """A warp in which no element is true may skip the rest of a step, and keep what it carries."""

    wanted: ext.Operand[Tensor]

    @verifier
    def verify_invariants(self) -> None:
        require("steps" in self.operation.parent.attributes, "must be in a loop that counts steps")
        is_yielded = name_of(owner_of(self.wanted)) == "tile.stage"
        require(is_yielded and str(self.wanted.type.element_type) == "i1", "needs an operand of i1")


class LoopOp(ext.Operation, dialect=TileDialect, name="loop"):
    """Runs its body on each tile of the reduced dimensions, in order, carrying accumulators.

    With `steps` it counts that many, carries whole tiles, and may hold operands. It leaves out
    the steps at which one of its `guards` is negative. Those take the numbers of the block's tile
    and of the step, in which they are linear. If TMA copies an operand, `barriers` is the offset
    in shared memory of an mbarrier for each slot.
    """

    initial: Sequence[ext.Operand[Any]]
    final: Sequence[ext.Result[Any]]
    body: ext.Region

    @property
    def counts(self) -> Shape:
        """Of its stage's tiles, and then of its steps."""
        return *stage_of(self).tile_counts, from_attribute(self.attributes["steps"])

    @property
    def step_guards(self) -> tuple[Index, ...]:
        return indices_of(self, "guards", self.counts) if "guards" in self.attributes else ()

    @verifier
    def verify_invariants(self) -> None:
        counts_steps = "steps" in self.attributes
        verify_tiles(self, list(self.results), one_layout=not counts_steps)
        verify_body(self, types_of(self.operands), types_of(self.results))
        require(types_of(self.operands) == types_of(self.results), "must return what it carries")
        require(self.operation.parent.name == "tile.stage", "cannot be inside another")
        require(not is_operand(stage_of(self)), "cannot be inside an operand")
        verify_arithmetic(body_of(self), stage_of(self))
        if counts_steps:
            require(len(self.counts) == STEP + 1, "needs a stage over a batch, M and N")
            divided = (x.operand.dims for guard in self.step_guards for x in guard.divisions())
            is_linear = all(dim.position != STEP for dims in divided for dim in dims)
            require(is_linear, "needs guards that are linear in its step")


class AccumulateOp(
    ext.Operation, dialect=TileDialect, name="accumulate", traits=[ir.IsIsolatedFromAboveTrait]
):
    """Each thread folds its own elements, in order, into accumulators, which come first."""

    values: Sequence[ext.Operand[Any]]
    accumulators: Sequence[ext.Result[Any]]
    combiner: ext.Region

    @verifier
    def verify_invariants(self) -> None:
        verify_fold(self, elements_of(self.operands))


class ReduceOp(
    ext.Operation, dialect=TileDialect, name="reduce", traits=[ir.IsIsolatedFromAboveTrait]
):
    """Combines the accumulators of the threads that share a row. Each gets the result.

    Warps exchange theirs through shared memory, from the byte `offset` on.
    """

    accumulators: Sequence[ext.Operand[Any]]
    offset: ir.IntegerAttr
    totals: Sequence[ext.Result[Any]]
    combiner: ext.Region

    @verifier
    def verify_invariants(self) -> None:
        elements = elements_of(self.operands)
        require(len(elements) == len(self.results), "needs a result for each accumulator")
        partials = verify_fold(self, elements * 2).partial_results(stage_of(self).reduced_dims)
        if partials:
            verify_shared(self, self.offset.value, partials * sum(map(element_bytes, elements)))


class YieldOp(ext.Operation, dialect=TileDialect, name="yield", traits=[ir.IsTerminatorTrait]):
    """Ends a loop, a combiner or an operand."""

    values: Sequence[ext.Operand[Any]]
