"""The cost model for matrix products on a GPU: how long one takes with a given tile.

A block steps through K. Each step takes as long as its busiest unit does: the tensor cores,
the issue of instructions, or shared memory. Against that stand the traffic to DRAM and L2, and the
latency that the pipeline fails to hide. Like the other model, it ranks plans and times nothing.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, prod, sqrt
from operator import truediv

from .....dialects.algebra.fragments import WGMMA_SIDE, Box
from .....dialects.algebra.index import Dim
from .....dialects.algebra.size import ceil_div, limits
from .....dialects.support.elements import element_bytes
from .....dialects.targets import (
    BANK_BYTES,
    ON_GRAIN,
    PRODUCT_SHARED_BYTES,
    SHARED_BYTES,
    SMALL_KERNEL_BYTES,
    VECTOR_BYTES,
    WARP_SIZE,
    WARPGROUP_SHARED_BYTES,
    WARPGROUP_SIZE,
    Target,
)
from ....kernel_ir.accesses import Access, Tile
from ....kernel_ir.products import Contraction
from ....kernel_ir.stage import size_of
from ....kernel_ir.terms import Load, Reduce, Term, postorder
from ....kernel_ir.traffic import MemoryTraffic
from ....schedule.tiling import Tiling
from ..cost import instructions_of, penalty, roofline
from .flattening import Multiplication

_USUAL_THREADS, _MOST_SLOTS = 128, 4
_SCHEDULERS, _STATE_REGISTERS, _POINTER_REGISTERS = 4, 48, 2
_SUM_REGISTERS = {True: 128, False: 64}
"""What a thread may give to sums, with tensor cores and without."""
_DATA_REGISTERS = 168
"""The same for sums and what is loaded beside them."""
_STEP_CODE, _EPILOGUE_CODE = 1400, 4000
_STEP_OVERHEAD, _ADDRESSING = 12, 80
"""A thread's instructions for each step, and once."""
_EXPOSED = 0.2
"""With a barrier at each step, less of the work overlaps than in other kernels."""
_CROSSED = 0.3
"""The share of its efficiency that an operand keeps if its loads run in both directions."""
_PER_TRANSFER = 8
"""Of the epilogue, with its address and its way through shared memory."""


@dataclass(frozen=True, kw_only=True)
class DotTiling(Tiling):
    """Of a stage whose loops hold dots. Their fragments fix its layouts and its threads."""

    kinds: tuple[tuple[Dim, ...], ...]
    """The dimensions along which it can move an operand in vectors, in groups, the best first."""


@dataclass(frozen=True, kw_only=True)
class GpuProductTiling(DotTiling):
    form: Contraction
    """With each kind of dimension in the order in which it is flattened, slowest first."""
    multiplications: tuple[Multiplication, ...]
    shape: Box
    slots: int
    """How many steps' tiles of an operand shared memory holds, if they are copied as they are."""


@dataclass(frozen=True, eq=False)
class _Operand:
    side: int
    size: int
    loads: list[Access]
    arithmetic: int
    """Instructions for each element. With none, it need not pass through registers."""


_Loads = Mapping[_Operand, float]
"""How many each operand takes in a step, in all threads."""


@dataclass(frozen=True, eq=False)
class BlockPlan:
    """What one block does with a tile of some shape, apart from waiting for memory."""

    shape: Box
    tile: Tile
    threads: int
    slots: int
    resident: int
    """How many fit on an SM."""
    step_seconds: float
    last_seconds: float


def usual_extents(form: Contraction) -> Box:
    """At the hints."""
    return Box(*(size_of([dim.at_hints for dim in kind]) for kind in form.kinds))


def spread(form: Contraction, shape: Box) -> dict[Dim, int]:
    """About the part of each of the stage's dimensions that a tile covers."""
    tile = {}
    for size, kind in zip(shape, form.kinds, strict=True):
        for dim in reversed(kind):
            tile[dim] = min(size, dim.at_hints.extent)
            size = max(1, round(size / dim.at_hints.extent))
    return tile


class ProductModel:
    def __init__(
        self,
        memory: MemoryTraffic,
        form: Contraction,
        multiplications: tuple[Multiplication, ...],
        target: Target,
        share: float,
    ) -> None:
        self.form, self.target, self.share, self.memory = form, target, share, memory
        self.multiplications, self.instruction = multiplications, multiplications[0].instruction
        self.extents = usual_extents(form)
        self._accesses = {access.origin: access for access in self.memory.accesses}
        self._operands = [
            [self._operand(side, term) for side, term in enumerate(each.operands)]
            for each in self.multiplications
        ]
        values = (term for store in memory.stage.stores for term in store.operands)
        epilogue = postorder(values, stop=lambda term: isinstance(term, Reduce))
        self._epilogue = sum(map(instructions_of, epilogue))
        beside = [self._accesses[term] for term in epilogue if isinstance(term, Load)]
        whole = [a for a in beside if all(a.dims & {*kind} for kind in (form.m, form.n))]
        self._beside_bytes = sum(access.element_bytes for access in whole)
        stores = [access for access in self.memory.accesses if access.is_store]
        self._around = whole + stores
        """The accesses of the epilogue that are as large as its tile."""
        self._numbers = range(len(self._operands))
        self._is_copied = not any(operand.arithmetic for pair in self._operands for operand in pair)
        self._sum_bytes = sum(max(4, element_bytes(x.sum_type)) for x in self.multiplications)
        self._memory_sides: dict[BlockPlan, tuple[float, float]] = {}

    def _operand(self, side: int, term: Term) -> _Operand:
        terms = postorder([term])
        loads = [self._accesses[each] for each in terms if isinstance(each, Load)]
        arithmetic = sum(instructions_of(each) for each in terms if not isinstance(each, Load))
        return _Operand(side, element_bytes(term.type), loads, arithmetic)

    def counts(self, shape: Box) -> Box:
        """How many tiles there are along each kind of dimension."""
        return Box(*map(ceil, map(truediv, self.extents, shape)))

    def block(self, shape: Box) -> BlockPlan | None:
        """None if it does not fit."""
        slots, shared = self._pipeline(shape, limits(ceil_div(size_of(self.form.k), shape.k))[1])
        converted = prod(shape.sums) * max(access.element_bytes for access in self._around)
        if not slots or converted > SHARED_BYTES:
            return None
        tile, threads = spread(self.form, shape), self._threads(shape)
        loads = {f: self._transfers(f, shape, tile) for pair in self._operands for f in pair}
        if not (registers := self._registers(shape, tile, threads, loads)):
            return None
        resident = self.target.resident_blocks(threads, threads * registers, max(shared, converted))
        step = sum(self._step_seconds(n, shape, threads, loads) for n in self._numbers)
        last = self._last_seconds(shape, tile, threads)
        return BlockPlan(shape, tile, threads, slots, resident, step, last)

    def least_seconds(self, block: BlockPlan, parts: int) -> float:
        """A bound on `price`, for a fraction of the work: as if memory cost nothing."""
        return self._seconds(block, parts, traffic=0)

    def price(self, block: BlockPlan, parts: int) -> GpuProductTiling:
        """With K split into that many parts."""
        traffic, efficiency_gap = self._memory_side(block)
        return GpuProductTiling(
            block.tile,
            block.threads,
            seconds=self._seconds(block, parts, traffic) * penalty(efficiency_gap),
            blocks=prod(self.counts(block.shape).sums) * parts,
            efficiency_gap=efficiency_gap,
            kinds=(self.form.k, self.form.n, self.form.m),
            form=self.form,
            multiplications=self.multiplications,
            shape=block.shape,
            slots=block.slots,
        )

    def _memory_side(self, block: BlockPlan) -> tuple[float, float]:
        """The traffic and the efficiency gap. DRAM sees all of a block's K, the cache a step's."""
        if block not in self._memory_sides:
            tile, traffic = block.tile, self.memory.traffic
            covered = {**tile, **{dim: dim.at_hints.extent for dim in self.form.k}}
            mean = (3 * traffic(covered) + traffic(tile)) / 4
            self._memory_sides[block] = mean, self._efficiency_gap(tile, covered)
        return self._memory_sides[block]

    def _seconds(self, block: BlockPlan, parts: int, traffic: float) -> float:
        target, sms = self.target, self.target.compute_units * self.share
        counts, sums = self.counts(block.shape), prod(block.shape.sums)
        blocks, steps = prod(counts.sums) * parts, ceil(counts.k / parts)
        # The blocks of its neighbours fill what its last round leaves idle.
        rounds = ceil(blocks / sms) if self.share == 1 else max(1, blocks / sms)
        together, waves = min(block.resident, rounds), ceil(rounds / block.resident)
        # Each scheduler needs a warp, and more than one unless each has many sums to work on.
        warps = together * block.threads / WARP_SIZE
        stalls = 1 + 8 / max(warps, _SCHEDULERS) / sqrt(sums / block.threads)
        stalls *= max(1, _SCHEDULERS / warps)
        working = rounds * (steps * block.step_seconds + block.last_seconds) * stalls
        # While a block stores its results, only its neighbours keep the SM busy.
        stored = sums * sum(access.element_bytes for access in self._around)
        working += rounds * stored * target.compute_units / target.bytes_per_second / together**2
        steps_ahead = max(1, block.slots - 1) if self._is_copied else 1
        waits = 1 + 0.6 * steps * len(self._numbers) / steps_ahead
        return roofline(
            working * self.share,
            traffic / target.bytes_per_second / min(1, 1.5 * blocks / sms),
            waves * waits * target.latency_seconds * self.share,
            exposed=_EXPOSED,
        )

    def _threads(self, shape: Box) -> int:
        rows, columns, _ = (instruction := self.instruction).shape
        if instruction.by_warpgroups:
            return WARPGROUP_SIZE * shape.m // WGMMA_SIDE
        sums = prod(shape.sums)
        if sums * self._sum_bytes > 4 * _SUM_REGISTERS[bool(instruction.mma)] * _USUAL_THREADS:
            return 2 * _USUAL_THREADS
        usual = min(_USUAL_THREADS, WARP_SIZE * sums // (rows * columns))
        return max(usual, WARP_SIZE * shape.batch)

    def _pipeline(self, shape: Box, most_steps: int) -> tuple[int, int]:
        """The slots, or 0 if three do not fit, and their bytes. A fourth must leave much room."""
        step = max(
            sum(prod(shape.operand(f.side)) * f.size for f in pair) for pair in self._operands
        )
        room = max(min(3, PRODUCT_SHARED_BYTES // step), PRODUCT_SHARED_BYTES // 2 // step)
        if self.instruction.by_warpgroups:  # Only a second block is worth the fourth.
            room = WARPGROUP_SHARED_BYTES // step
            room = room // 2 if room >= 6 else room
        slots = min(_MOST_SLOTS, most_steps, room)
        return slots if slots >= min(3, most_steps) else 0, slots * step

    def _registers(self, shape: Box, tile: Tile, threads: int, loads: _Loads) -> int:
        """About how many a thread needs. 0 if it would have too many, or too much code."""
        sums = prod(shape.sums) / threads
        held = sums * (self._sum_bytes / 4 + self.instruction.sums_apart)
        has_tensor_cores = all(each.instruction.mma for each in self.multiplications)
        loaded = code = 0.0
        for operand, transfers in loads.items():
            elements = prod(shape.operand(operand.side)) / threads
            # Each load in flight has an address too, and a narrow one a whole register.
            vectors = transfers / threads
            if any(load.address.sizes for load in operand.loads):
                loaded += _POINTER_REGISTERS * vectors  # No constant leads from one to the next.
            data = sum(load.bytes_in(tile) for load in operand.loads) / threads / 4
            loaded += vectors + (max(vectors, data) if operand.arithmetic else 0)
            code += elements * operand.arithmetic + 4 * vectors
        code += 0 if has_tensor_cores else sums * shape.k
        most = held + max(loaded, sums * self._beside_bytes / 4)
        too_long = code > _STEP_CODE * len(self._operands) or sums * self._epilogue > _EPILOGUE_CODE
        if held > _SUM_REGISTERS[has_tensor_cores] or most > _DATA_REGISTERS or too_long:
            return 0
        return min(255, round(_STATE_REGISTERS + most + held / 2))

    def _transfers(self, operand: _Operand, shape: Box, tile: Tile) -> float:
        """A step's loads, in all threads. Each loads a broadcast once for each of its vectors."""
        elements, total = prod(shape.operand(operand.side)), 0.0
        own = self.form.batch + self.form.kinds[1 + operand.side] + self.form.k
        for load in operand.loads:
            repeats = prod(tile[dim] for dim in own if dim not in load.varies_along)
            total += elements / min(2 * VECTOR_BYTES, repeats * load.vector(tile))
        return total

    def _step_seconds(self, number: int, shape: Box, threads: int, loads: _Loads) -> float:
        instruction, products = self.multiplications[number].instruction, prod(shape)
        own = instruction.warp_tile(shape, threads)
        if instruction.by_warpgroups:
            issued, read = 0.0, (WGMMA_SIDE + own[1]) * threads // WARPGROUP_SIZE
            rate = self.target.warpgroup_products_per_second * 2 / instruction.operand_bytes
            tensor_seconds = products * self.target.compute_units / rate
        elif instruction.mma:
            issued = products * WARP_SIZE / prod(instruction.shape)
            read = sum(own) * threads // WARP_SIZE
            rate = self.target.tensor_products_per_second * 2 / instruction.operand_bytes
            tensor_seconds = products * self.target.compute_units / rate
        else:
            issued, tensor_seconds = products * max(1, instruction.operand_bytes / 4), 0.0
            # Lanes that read the same words are served together.
            read = (own[0] // 4 + own[1] // 8) * threads // 2
        shared: float = read * shape.k * instruction.operand_bytes
        issued += (
            0 if instruction.by_warpgroups else shared / VECTOR_BYTES
        ) + threads * _STEP_OVERHEAD
        for operand in self._operands[number]:
            elements, copies = prod(shape.operand(operand.side)), loads[operand]
            guards = sum(len(load.guards) for load in operand.loads) / max(1, len(operand.loads))
            issued += elements * operand.arithmetic + copies * (2 + guards)
            shared += max(elements * operand.size, copies * BANK_BYTES)
        # An SM moves as many bytes of shared memory in a cycle as it has lanes.
        units = tensor_seconds, self._seconds_of(issued), self._seconds_of(shared)
        return roofline(*units, exposed=_EXPOSED)

    def _last_seconds(self, shape: Box, tile: Tile, threads: int) -> float:
        each = self._epilogue + sum(_PER_TRANSFER / access.vector(tile) for access in self._around)
        return self._seconds_of(prod(shape.sums) * each + threads * _ADDRESSING)

    def _seconds_of(self, instructions: float) -> float:
        """On one SM."""
        return instructions * self.target.compute_units / self.target.instructions_per_second

    def _efficiency_gap(self, tile: Tile, covered: Tile) -> float:
        moved = sum(self.memory.moved(access, tile) for access in self.memory.accesses)
        if moved / self.share < SMALL_KERNEL_BYTES:
            return 0
        crossed = any(
            self._is_crossed(operand, tile) for pair in self._operands for operand in pair
        )
        efficiency = self.memory.worst_efficiency(tile, covered)
        return max(0, ON_GRAIN - efficiency * (_CROSSED if crossed else 1))

    def _is_crossed(self, operand: _Operand, tile: Tile) -> bool:
        """Whether it has large loads in both directions. All are done in the layout of one."""
        most = max((load.bytes_in(tile) for load in operand.loads), default=0)
        large = (load for load in operand.loads if load.steps and 8 * load.bytes_in(tile) > most)
        return len({load.direction[0] in self.form.k for load in large}) > 1
