"""How a product's operands get from memory into fragments.

An operand is loaded in a layout that follows its largest load, and converted like any other tile.
Shared memory keeps it in the direction in which it came, 16 bytes together, so a plain load can be
copied there with no stop in registers, and is transposed, if need be, as it is read. An operand
that takes arithmetic, and that no two warps share, is loaded as fragments and stays in registers.

For `wgmma` the swizzle is the hardware's, and TMA copies any plain load whose tiles are boxes, or
windows. Elements of other than 16 bits must lie along K there, so threads turn any that do not.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product, takewhile
from math import prod

from ....dialects.algebra.boxes import Boxes, find_boxes
from ....dialects.algebra.fragments import (
    Box,
    Instruction,
    matrix_layout,
    matrix_load,
    operand_layouts,
    warpgroup_layouts,
)
from ....dialects.algebra.im2col import find_windows
from ....dialects.algebra.index_map import Shape
from ....dialects.algebra.linear_layout import LinearLayout, ceil_log2
from ....dialects.algebra.size import hint
from ....dialects.algebra.swizzle import FixedSwizzle, Swizzle, swizzle_around
from ....dialects.algebra.tile_layout import TileLayout
from ....dialects.support.elements import element_bytes
from ....dialects.targets import BANK_BYTES, SECTOR_BYTES, VECTOR_BYTES, WARP_SIZE
from ...kernel_ir.accesses import Access, accesses_of
from ...kernel_ir.stage import Stage, Store
from ...kernel_ir.terms import BufferRef, Load, Term
from .covers import find_reads
from .routing import may_be_covered
from .thread_indexing import thread_indexing
from .vectors import Guards, Vector, find_vectors, never

_BATCH, _SIDE, _K = range(3)
_LANE_BITS = ceil_log2(WARP_SIZE)
_TOLERABLE_WASTE, _WORTH_COVERING = 1.1, 1.2
_SAMPLED_REGISTERS = 32
_TF32_BYTES = 4
"""`wgmma` would cut its low bits off, so TMA or a thread rounds it on the way."""


@dataclass(frozen=True)
class OperandStaging:
    """How one operand gets from memory into fragments."""

    loaded: TileLayout
    fragments: TileLayout
    swizzle: Swizzle | None
    """None if the two layouts are the same."""
    is_copied: bool = False
    """Whether it goes from global to shared memory by itself, while the block works."""
    boxes: Boxes | None = None
    """If so, TMA does that."""
    covered: Collection[Term | Store] = ()
    """The loads that may read covers."""
    waste: float = 1
    """The sectors that its largest load touches, over the fewest."""


def plan_staging(
    instruction: Instruction,
    stages: Sequence[Stage],
    shape: Box,
    threads: int,
    stageable: Collection[BufferRef] = (),
) -> list[OperandStaging]:
    """For the left operand and the right."""
    operands = [
        OperandLoads(stage, shape.operand(n), threads, stageable) for n, stage in enumerate(stages)
    ]
    stagings = _stagings(instruction, operands, shape, threads)
    return [
        replace(staging, covered=operand.covered, waste=operand.waste)
        if stageable or operand.covered
        else staging
        for operand, staging in zip(operands, stagings, strict=True)
    ]


def _stagings(
    instruction: Instruction, operands: Sequence["OperandLoads"], shape: Box, threads: int
) -> list[OperandStaging]:
    if instruction.by_warpgroups:
        pairs = zip(operands, warpgroup_layouts(instruction, shape, threads), strict=True)
        return [operand.staged_for_warpgroups(fragments) for operand, fragments in pairs]
    own = instruction.warp_tile(shape, threads)
    size, k_run, direct = instruction.operand_bytes, 1, None
    if instruction.mma:
        k_run = BANK_BYTES // size
        for side, operand in enumerate(operands):
            if own[1 - side] == shape[2 - side] and operand.fragment_run >= k_run:
                direct, k_run = operand, operand.fragment_run
                break
    runs = [operand.run_for(instruction) for operand in operands]
    layouts = operand_layouts(instruction, shape, threads, (runs[0], runs[1]), k_run)
    return [
        OperandStaging(fragments, fragments, None)
        if operand is direct
        else operand.staged(fragments)
        for operand, fragments in zip(operands, layouts, strict=True)
    ]


class OperandLoads:
    def __init__(
        self, stage: Stage, shape: Shape, threads: int, stageable: Collection[BufferRef]
    ) -> None:
        self.shape, self.threads, self.value = shape, threads, stage.stores[0].value
        self.size = element_bytes(self.value.type)
        self.indexing = thread_indexing(tuple(dim.extent for dim in stage.dims), shape, threads)
        loads = [access for access in accesses_of(stage) if not access.is_store]
        # An operand that is one load follows it, however many indices it gathers by.
        own = [load for load in loads if load.origin is self.value]
        self.leader = max(own or loads, key=_distinct_bytes, default=None)
        directed = (dim.position for dim in (self.leader.direction if self.leader else ()))
        self.lead = next((dim for dim in directed if dim != _BATCH), _K)
        self.covered: set[Term | Store] = {load.origin for load in loads if load.is_shifted}
        self.vector = self._widest_vector()
        self.loaded = self._best_layout()
        if self.leader and may_be_covered(self.leader, stageable):
            self._try_covers(self.leader)

    @property
    def waste(self) -> float:
        return self._waste(self.loaded) if self.leader else 1

    @property
    def fragment_run(self) -> int:
        """The run of K that a thread would load at once, if that is the way to load it. Else 0."""
        if not self.leader or isinstance(self.value, Load) or self.lead != _K:
            return 0
        run = min(self.vector, self.shape[_K] // 4)
        first = self._vectors(self.leader, self._layout(self.lead, run))[0]
        return run if 4 * len(first.registers) * self.leader.element_bytes >= SECTOR_BYTES else 0

    def run_for(self, instruction: Instruction) -> int:
        """How many neighbouring rows or columns of its fragments a thread had best hold."""
        if instruction.mma and self.lead == _K:
            return 1
        # `ldmatrix` transposes pairs of bytes, and anything wider is read in vectors.
        size = self.size
        return 2 // size if instruction.mma and size <= 2 else min(4, VECTOR_BYTES // size)

    def staged(self, fragments: TileLayout) -> OperandStaging:
        unit = tuple(self._bits(self.lead)[: ceil_log2(VECTOR_BYTES // self.size)])
        matrices = matrix_load(fragments, unit)
        reading = matrices.addressing if matrices else fragments.lane
        memory = swizzle_around(unit, self.loaded.lane, reading, self.loaded.padded_size, self.size)
        swizzle = self._between(self.loaded, fragments, memory)
        return OperandStaging(
            self.loaded, fragments, swizzle, self._can_be_copied(), covered=self.covered
        )

    def staged_for_warpgroups(self, fragments: TileLayout, by_tma: bool = True) -> OperandStaging:
        if by_tma and (boxes := self._boxes()):  # Its layout is then only for counting.
            loaded = self._layout(boxes.swizzle.lead, VECTOR_BYTES // self.size)
            swizzle = self._between(loaded, fragments, boxes.swizzle.memory)
            return OperandStaging(loaded, fragments, swizzle, True, boxes)
        loaded, fixed = self.loaded, FixedSwizzle(self.shape, self.lead, self.size)
        is_copied = fixed.is_readable and self.size != _TF32_BYTES and self._can_be_copied()
        if not fixed.is_readable:
            loaded, fixed = self._turning_layout(), replace(fixed, lead=_K)
        swizzle = self._between(loaded, fragments, fixed.memory)
        return OperandStaging(loaded, fragments, swizzle, is_copied, covered=self.covered)

    def _turning_layout(self) -> TileLayout:
        """A thread loads a block by rows, and stores it by columns. Lanes still fill a sector."""
        across, along = self._bits(_SIDE), self._bits(_K)
        share = max(ceil_log2(prod(self.shape) // self.threads), 0)
        narrowest = self.leader.element_bytes if self.leader else self.size
        wide = min(ceil_log2(self.vector), ceil_log2(VECTOR_BYTES // narrowest), (share + 1) // 2)
        deep = min(share - wide, ceil_log2(VECTOR_BYTES // self.size))
        beside = across[wide : max(wide + 1, ceil_log2(SECTOR_BYTES // narrowest))]
        lanes = (along[deep:][: _LANE_BITS - len(beside)] + beside + across[wide + len(beside) :])[
            :_LANE_BITS
        ]
        inside = across[:wide] + along[:deep]
        return self._completed(inside, lanes, across + along)

    def _between(self, loaded: TileLayout, fragments: TileLayout, memory: LinearLayout) -> Swizzle:
        held = set(loaded.register.images) & set(fragments.register.images)
        unit = memory.images[: ceil_log2(VECTOR_BYTES // self.size)]
        return Swizzle(memory, 1 << len(list(takewhile(held.__contains__, unit))))

    def _boxes(self) -> Boxes | None:
        load, space = self.value, tuple(dim.extent for dim in self.indexing.dims)
        if not isinstance(load, Load) or load.operands or load.buffer.members:
            return None
        given = load.address, load.guards, space, self.shape, self.size, load.buffer.elements
        boxes = find_boxes(*given) or find_windows(*given)
        if not boxes or not boxes.swizzle.is_readable:
            return None
        return boxes._replace(view=boxes.view._replace(is_tf32=self.size == _TF32_BYTES))

    def _try_covers(self, leader: Access) -> None:
        """Takes the runs that a thread can best cover, if its own loads would waste more."""
        best, before = self._waste(self.loaded), self.covered
        if best <= _WORTH_COVERING or leader.is_shifted:
            return
        self.covered, chosen = before | {leader.origin}, None
        for lead, width, layout in self._layouts_of_runs(leader):
            if (waste := self._waste(layout)) * _TOLERABLE_WASTE < best:
                best, chosen = waste, (lead, width, layout)
            if best <= _TOLERABLE_WASTE:
                break
        if chosen:
            self.lead, self.vector, self.loaded = chosen
        else:
            self.covered = before

    def _layouts_of_runs(self, load: Access) -> Iterator[tuple[int, int, TileLayout]]:
        """Each with its lead and its vector. In the last, a thread has whole windows."""
        widths = range(ceil_log2(VECTOR_BYTES // load.element_bytes), 0, -1)
        for width, lead in product((1 << bits for bits in widths), (_K, _SIDE)):
            if width <= self.shape[lead] and self._has_runs(load, lead, width):
                for lanes in self._lane_counts(width):
                    yield lead, width, self._layout(lead, width, lanes)
        if (step := self.shape[_K]) * self.threads <= prod(self.shape):
            yield _K, step, self._layout(_K, step)

    def _has_runs(self, load: Access, lead: int, width: int) -> bool:
        layout = self._layout(lead, width)
        first, *rest = (self.indexing.access(layout, r, load.address, ())[0] for r in range(width))
        return rest == [first + step for step in range(1, width)]

    def _can_be_copied(self) -> bool:
        """Each vector must be a word at least, and arrive as it is."""
        if not (self.leader and isinstance(self.value, Load)) or self.value in self.covered:
            return False
        return self.vector * self.size >= BANK_BYTES and all(
            each.registers == [[each.registers[0][0] + n] for n in range(self.vector)]
            for each in self._vectors(self.leader, self.loaded)
        )

    def _widest_vector(self) -> int:
        """The most elements whose largest load is one instruction, in every thread."""
        if not self.leader or self.indexing.dims[self.lead] in self.leader.gathered:
            return 1
        # Two elements may come out of each one that is loaded.
        most = 2 * VECTOR_BYTES // self.leader.element_bytes
        width = min(most, self.shape[self.lead])
        while width > 1:
            layout = self._layout(self.lead, width)
            count = len(self._vectors(self.leader, layout))
            is_small = (
                not isinstance(self.value, Load) and layout.padded_size < width * self.threads
            )
            straddles = self.leader.is_shifted and 2 * width == most
            if count * width <= layout.register.size * (1 + straddles) and not (
                is_small and width * self.size > VECTOR_BYTES
            ):
                break
            width //= 2
        return width

    def _best_layout(self) -> TileLayout:
        """Lanes follow the load. If it jumps, as a window or a group does, some go across."""
        usual = self._layout(self.lead, self.vector)
        if not self.leader or self._waste(usual) <= _TOLERABLE_WASTE:
            return usual
        layouts = {walk: self._layout(walk[0], self.vector, walk[1]) for walk in self._walks()}
        self.lead, _ = best = min(layouts, key=lambda walk: self._waste(layouts[walk]))
        return layouts[best]

    def _walks(self) -> Iterator[tuple[int, int]]:
        """A dimension, and how many lane bits follow it."""
        for lead in (self.lead, _SIDE + _K - self.lead)[: 1 + (self.vector == 1)]:
            for lanes in self._lane_counts(self.vector):
                yield lead, lanes

    def _lane_counts(self, vector: int) -> range:
        """Of bits. With a vector they fill 16 bytes at least, or shared memory has conflicts."""
        return range(_LANE_BITS, ceil_log2(max(1, VECTOR_BYTES // self.size // vector)) - 1, -1)

    def _waste(self, layout: TileLayout) -> float:
        """The first registers stand for the rest."""
        assert self.leader
        vectors = self._vectors(self.leader, layout, _SAMPLED_REGISTERS)
        fewest, touched = self.indexing.sectors(vectors, self.leader.element_bytes)
        return touched / fewest if fewest else 1

    def _layout(self, lead: int, vector: int, lanes_along: int = _LANE_BITS) -> TileLayout:
        along, across = self._bits(lead), self._bits(_BATCH) + self._bits(_SIDE + _K - lead)
        inside, along = along[: ceil_log2(vector)], along[ceil_log2(vector) :]
        lanes = (along[:lanes_along] + across + along[lanes_along:])[:_LANE_BITS]
        return self._completed(inside, lanes, along + across)

    def _completed(self, inside: list[int], lanes: list[int], every: list[int]) -> TileLayout:
        """The other bits go to warps, and then to registers."""
        rest = [bit for bit in every if bit not in inside + lanes]
        count = ceil_log2(self.threads)
        threads = (lanes + rest + [0] * count)[:count]
        registers = inside + [bit for bit in rest if bit not in threads]
        return matrix_layout(self.shape, registers, threads[:_LANE_BITS], threads[_LANE_BITS:])

    def _bits(self, dim: int) -> list[int]:
        return [prod(self.shape[dim + 1 :]) << bit for bit in range(ceil_log2(self.shape[dim]))]

    def _vectors(
        self, load: Access, layout: TileLayout, most: int | None = None
    ) -> list[Vector[Guards]]:
        indexing = self.indexing
        places = {
            r: indexing.access(layout, r, load.address, load.guards)
            for r in islice(indexing.places(layout), most)
        }
        if load.origin in self.covered:
            found = find_reads(
                places, load.element_bytes, load.origin.buffer.elements, [load.address]
            ).instructions
        else:
            found = find_vectors(places, load.element_bytes, load.offset_multiple)
        return [vector for vector in found if not never(vector.context)] or found[:1]


def _distinct_bytes(load: Access) -> int:
    """Once dimensions are flattened, a broadcast seems to vary along the whole of them."""
    return min(load.bytes, hint(load.origin.buffer.elements) * load.element_bytes)
