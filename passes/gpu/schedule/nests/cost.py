"""The cost model for a nest: whether a tile fits, and how long it takes. It times nothing.

Warps divide the rows and never `middle`, so a fold of a row needs only shuffles. Warps for which
no rows are left repeat the first products, and divide the columns.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil, prod
from typing import NamedTuple

from .....dialects.algebra.fragments import WGMMA_SIDE, Instruction
from .....dialects.algebra.index import Dim
from .....dialects.algebra.linear_layout import ceil_log2
from .....dialects.algebra.size import limits
from .....dialects.support.elements import element_bytes
from .....dialects.targets import (
    BANK_BYTES,
    ON_GRAIN,
    PRODUCT_SHARED_BYTES,
    REGISTER_BYTES,
    SHARED_BYTES,
    SMALL_KERNEL_BYTES,
    VECTOR_BYTES,
    WARP_SIZE,
    WARPGROUP_SHARED_BYTES,
    WARPGROUP_SIZE,
)
from ....kernel_ir.accesses import Tile
from ....kernel_ir.terms import Load, Reduce, Term, postorder
from ....kernel_ir.traffic import MemoryTraffic
from ..cost import instructions_of, penalty, roofline
from ..products.cost import DotTiling
from .form import NestForm, NestTile
from .skipping import find_skips, share_left

THREADS, SHORTEST_SIDE = 128, 16
WARPS = THREADS // WARP_SIZE
_DATA_REGISTERS, _STATE_REGISTERS = 197, 44
_ROW_REGISTERS = {True: 1.25, False: 3.5}
"""For each row of a warp, with tensor cores and without: totals, addresses and operands."""
_LIVE_SUMS = 1.5
"""Registers for each of a first product's sums, with its weight and what lies between."""
_STEP_CODE, _PER_TRANSFER = 4500, 4
_STEP_OVERHEAD, _PER_FOLD = 100, 40
"""As instructions. They stand for waiting too: at the barrier, and for a fold's shuffles."""
_EXPOSED = 0.2


class NestPlan(NamedTuple):
    form: NestForm
    tile: NestTile
    slots: int


@dataclass(frozen=True, kw_only=True)
class GpuNestTiling(DotTiling):
    plans: tuple[NestPlan, ...]
    """One for each dimension of columns. They run side by side."""


def threads_for(form: NestForm, tile: NestTile) -> int:
    return THREADS * tile.rows // WGMMA_SIDE if form.by_warpgroups else THREADS


def k_tile(k: Dim) -> int:
    """All of a first product's K."""
    return max(SHORTEST_SIDE, 1 << ceil_log2(limits(k.extent)[1]))


class _Work(NamedTuple):
    """Of one step, in each thread."""

    registers: float = 0
    instructions: float = 0
    shared_traffic: float = 0
    tensor_seconds: float = 0
    slot_bytes: float = 0
    steady_bytes: float = 0
    """These two are the shared memory that the block takes."""


class NestModel:
    def __init__(self, form: NestForm, share: float, threads: int) -> None:
        self.form, self.target, self.share = form, form.target, share
        self.threads, self.warps = threads, threads // WARP_SIZE
        self._most_shared = WARPGROUP_SHARED_BYTES if form.by_warpgroups else PRODUCT_SHARED_BYTES
        self.memory = MemoryTraffic(form.nest.stage)
        self._accesses = {access.origin: access for access in self.memory.accesses}

    def price(self, tile: NestTile, length: int, parts: int = 1) -> GpuNestTiling | None:
        """With `middle` in so many parts of that length. None if the tile does not fit."""
        form, target = self.form, self.target
        passes = [_Work(*map(sum, zip(*self._step(x, tile), strict=True))) for x in form.passes]
        most = _Work(*map(max, zip(*passes, strict=True)))
        results = tile.batch * tile.rows * tile.columns
        sums = results * sum(element_bytes(x.total.type) for x in form.lasts)
        registers = most.registers + sums / self.threads / REGISTER_BYTES
        slots = 2 + (3 * most.slot_bytes + most.steady_bytes <= self._most_shared * 2 / 3)
        shared = round(slots * most.slot_bytes + most.steady_bytes)
        widest = max(access.element_bytes for access in self.memory.accesses)
        if (
            registers > _DATA_REGISTERS
            or most.instructions > _STEP_CODE
            or shared > self._most_shared
            or results * max(widest, BANK_BYTES) > SHARED_BYTES
        ):
            return None

        own, covered = self._spread(tile), self._spread(tile._replace(middle=length))
        blocks = parts * prod(ceil(x.at_hints.extent / own[x]) for x in form.nest.stage.parallel)
        steps = max(1, ceil(length / tile.middle) * share_left(find_skips(form, tile).guards))
        sms = target.compute_units * self.share
        rounds = ceil(blocks / sms) if self.share == 1 else max(1, blocks / sms)
        resident = target.resident_blocks(
            self.threads, self.threads * (registers + _STATE_REGISTERS), shared
        )
        # One warp for each scheduler hides none of its own latencies.
        stalls = 1 + 0.25 / min(resident, rounds)
        traffic = self.memory.traffic(covered) / min(1, 1.5 * blocks / sms)
        waits = ceil(rounds / resident) * len(passes) * (1 + 0.6 * steps / (slots - 1))
        seconds = roofline(
            rounds * steps * stalls * sum(map(self._seconds, passes)) * self.share,
            traffic / target.bytes_per_second,
            waits * target.latency_seconds * self.share,
            exposed=_EXPOSED,
        )
        gap = self._efficiency_gap(covered)
        return GpuNestTiling(
            own,
            self.threads,
            seconds * penalty(gap),
            blocks,
            gap,
            kinds=tuple((dim,) for dim in reversed(form.nest.stage.dims[1:])),
            plans=(NestPlan(form, tile, slots),),
        )

    def _spread(self, tile: NestTile) -> dict[Dim, int]:
        dims = self.form.nest.stage.dims
        sizes = tile.batch, *tile[:3], *map(k_tile, dims[4:])
        return {dim: min(size, dim.at_hints.extent) for dim, size in zip(dims, sizes, strict=True)}

    def _seconds(self, step: _Work) -> float:
        """An SM moves as many bytes of shared memory in a cycle as it has lanes."""
        each = self.threads * self.target.compute_units / self.target.instructions_per_second
        units = step.tensor_seconds, step.instructions * each, step.shared_traffic * each
        return roofline(*units, exposed=_EXPOSED)

    def _step(self, folds: list[Reduce], tile: NestTile) -> Iterator[_Work]:
        form, spread = self.form, self._spread(tile)
        between = form.between(folds)
        instruction = next(iter(form.firsts.values())).instruction
        batch, warps = tile.batch, self.warps // tile.batch
        rows = max(instruction.shape[0], tile.rows // warps)
        held = rows * tile.middle / WARP_SIZE
        for first, each in form.firsts.items():
            if first.total in between:
                k, (left, right) = k_tile(first.total.over[0]), each.operands
                yield _Work(held * _LIVE_SUMS * element_bytes(each.sum_type) / REGISTER_BYTES)
                yield _Work(steady_bytes=batch * tile.rows * k * element_bytes(left.type))
                yield self._fetch(right, batch * tile.middle * k, spread)
                yield self._dot(each.instruction, rows, tile.middle, k)
        for last, each in form.lasts.items():
            if last.total in folds:
                columns = max(SHORTEST_SIDE, tile.columns * tile.rows // rows // warps)
                yield self._fetch(each.operands[1], batch * tile.middle * tile.columns, spread)
                yield self._dot(each.instruction, rows, columns, tile.middle)
                yield _Work(instructions=form.is_rescaled(last.total) * rows * columns / WARP_SIZE)
        for term in between:
            if form.is_matrix(term):
                yield self._fetch(term, batch * tile.rows * tile.middle, spread)
            if form.nest.dims.middle in term.dims and not isinstance(term, Reduce):
                words = isinstance(term, Load) * max(1, element_bytes(term.type) / REGISTER_BYTES)
                yield _Work(held * words / 2, held * instructions_of(term))
        totals = sum(form.columns not in fold.dims for fold in folds)
        yield _Work(
            rows * _ROW_REGISTERS[bool(instruction.mma)],
            _STEP_OVERHEAD + (held + _PER_FOLD) * totals,
        )

    def _fetch(self, operand: Term, elements: int, tile: Tile) -> _Work:
        """What is not copied as it is waits in registers for a step."""
        terms, size = postorder([operand]), element_bytes(operand.type)
        each, registers = elements / self.threads, 0.0
        instructions = each * sum(instructions_of(x) for x in terms if not isinstance(x, Load))
        for load in (self._accesses[term] for term in terms if isinstance(term, Load)):
            width = load.vector(tile) * load.element_bytes
            transfers = each / load.vector(tile)
            is_copied = load.origin is operand and width >= BANK_BYTES
            # With a symbolic stride, no constant leads from one address to the next.
            address = 3 if load.address.sizes else 2
            registers += transfers * (address + (not is_copied) * width / REGISTER_BYTES)
            instructions += transfers * _PER_TRANSFER
        return _Work(registers, instructions, each * size, slot_bytes=elements * size)

    def _dot(self, instruction: Instruction, rows: int, columns: int, k: int) -> _Work:
        """Given a warp's share."""
        products, size = rows * columns * k, instruction.operand_bytes
        if not instruction.mma:  # Lanes that read the same words are served together.
            read = (rows / 4 + columns / 8) * k * size
            issued = products / WARP_SIZE * size / 4 + read / VECTOR_BYTES
            return _Work(instructions=issued, shared_traffic=read / 2)
        if instruction.by_warpgroups:  # Four warps share one read of the right operand.
            rate = self.target.warpgroup_products_per_second / self.target.compute_units
            read = (rows / WARP_SIZE + columns / WARPGROUP_SIZE) * k * size
            return _Work(0, 0, read, self.warps * products / rate)
        read = (rows + columns) * k * size / WARP_SIZE
        rate = self.target.tensor_products_per_second * 2 / size / self.target.compute_units
        issued = products / prod(instruction.shape) + read / VECTOR_BYTES
        return _Work(0, issued, read, self.warps * products / rate)

    def _efficiency_gap(self, covered: Tile) -> float:
        if sum(self.memory.moved(x, covered) for x in self.memory.accesses) < SMALL_KERNEL_BYTES:
            return 0
        return max(0, ON_GRAIN - self.memory.worst_efficiency(covered))
