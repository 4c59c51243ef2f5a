"""The ops that hold work: kernels, their stages, and the loops in those."""

from collections.abc import Sequence
from itertools import filterfalse
from math import prod
from typing import Any

from ..algebra.index import Index
from ..algebra.index_map import Shape
from ..algebra.linear_layout import LinearLayout
from ..algebra.size import ceil_div, is_symbolic
from ..algebra.tile_layout import TileLayout
from ..layout import verify_result_layouts
from ..support.attributes import from_attribute, to_attribute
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
    verify_arithmetic,
    verify_body,
    verify_shared,
    verify_tiles,
)
from .dialect import TileDialect
from .structure import (
    counted_loops,
    has_producer,
    indices_of,
    is_operand,
    kernel_of,
    operand_stages,
    overlaps_steps,
    stage_of,
    updates_of,
)

_MOST_THREADS = 1024
STEP, WHOLE = 3, -1
"""What a dimension of an operand may follow, beside the three of the stage around it."""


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


class YieldOp(ext.Operation, dialect=TileDialect, name="yield", traits=[ir.IsTerminatorTrait]):
    """Ends a loop, a combiner or an operand."""

    values: Sequence[ext.Operand[Any]]
