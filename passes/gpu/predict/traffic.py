"""What a stage does to memory, from the address maps and guards of its ops.

Requests follow the vectors that code generation emits, warp by warp. Units of DRAM depend only
on which elements a block touches, so they are counted over its box of the iteration space.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from operator import mul
from typing import NamedTuple

import numpy as np

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.linear_layout import LinearLayout, ceil_log2
from ....dialects.algebra.size import hint
from ....dialects.algebra.swizzle import Swizzle
from ....dialects.support.elements import element_bytes
from ....dialects.support.mlir import ir
from ....dialects.support.ops import name_of, shape_of
from ....dialects.targets import (
    BANK_BYTES,
    BANK_ROW_BYTES,
    DRAM_UNIT_BYTES,
    WARP_SIZE,
    WARPGROUP_SIZE,
)
from ....dialects.tile import STEP, by_warpgroups, indices_of, is_operand, operand_stages, ops_of
from ....dialects.tile.routes import Strides
from ...kernel_ir.terms import simplest_guards
from ..emit.accesses import Accesses
from ..emit.staging import Partials
from ..schedule.nests.skipping import share_left
from ..tile.thread_indexing import thread_indexing
from ..tile.vectors import (
    Array,
    Guards,
    Points,
    Vector,
    count_requests,
    count_wavefronts,
    distinct,
    never,
)
from .samples import sample_tiles

_LARGEST_BOX = 1 << 15
_FEWEST_TILES, _MOST_TILES = 16, 128

Totals = Counter[str]
"""Sums over a launch, by name."""


class Effort(NamedTuple):
    addresses: int
    """About how many to evaluate for each access."""
    times: int = 1
    """Multiplies the tiles that are sampled."""

    def tiles(self, addresses_in_each: int) -> int:
        wanted = self.addresses // addresses_in_each
        return min(max(wanted, _FEWEST_TILES), _MOST_TILES) * self.times


@dataclass(frozen=True)
class _Access:
    kind: str
    """Either "load" or "store"."""
    buffer: ir.Value
    size: int
    address: Index
    guards: Guards
    piece: int = 1
    """It reads aligned pieces of so many elements."""
    is_padded: bool = False
    """Whether its rows run on to the end of a loop's last tile, past that of the space."""


class Traffic:
    def __init__(self, stage: ir.OpView, threads: int, effort: Effort, copies: float = 1) -> None:
        """The stage of an operand is run in `copies`, one for each tile that it does not follow."""
        self.copies = copies
        self.stage, self.threads, self.effort = stage, threads, effort
        self.space, self.reduced = stage.space, stage.reduced_dims
        self.looped = stage.loop_dims
        self.parallel = [dim for dim in range(len(self.space)) if dim not in self.looped]
        self._accesses = Accesses(stage, threads)
        self.indexing, self.layout = self._accesses.indexing, self._accesses.layout
        self.demanded = self._accesses.demanded
        covered = tuple(map(mul, stage.tile_shape, stage.turn_counts))
        self._of_blocks = thread_indexing(self.space, covered, threads)
        """With all that a block does in turns as one tile."""
        self.blocks = prod(self._of_blocks.usual_counts[dim] for dim in self.parallel)
        self.totals = Totals()
        self.transfers = Counter[ir.OpView]()
        """How many memory instructions each op has in a thread."""
        self.loaded_bytes, self.held_bytes = Counter[ir.Operation](), Counter[ir.Operation]()
        """By stage or loop: what a block loads in one step of it, and what a thread then holds."""
        self._boxes: dict[tuple[str, ir.Value], dict[_Access, None]] = {}
        handlers = {
            "tile.load": self._load,
            "tile.store": self._store,
            "tile.convert": self._convert,
            "tile.reduce": self._reduce,
        }
        for op in ops_of(stage):
            if handler := handlers.get(name_of(op)):
                handler(op)
        for accesses in self._boxes.values():
            self._count_units(list(accesses))
        self.totals = Totals({name: round(count * copies) for name, count in self.totals.items()})
        self.operands = [
            Traffic(operand, threads, effort, self._copies(operand))
            for operand in operand_stages(stage)
        ]
        for operand in self.operands:
            self.totals.update(operand.totals)

    def _copies(self, operand: ir.OpView) -> float:
        runs = self.repeats(operand) if operand.loop_dims else self.blocks
        return runs / prod(max(hint(count), 1) for count in operand.tile_counts)

    def _steps(self, loop: ir.OpView) -> int:
        """Of all blocks together."""
        return round(self.blocks * hint(loop.counts[STEP]) * share_left(loop.step_guards))

    def repeats(self, op: ir.OpView) -> int:
        """How many times the launch's blocks, all together, run an op."""
        if "steps" in op.operation.parent.attributes:
            return self._steps(op.operation.parent.opview)
        return prod(self.indexing.usual_counts[dim] for dim in self._varying(op))

    def _varying(self, op: ir.OpView) -> Sequence[int]:
        in_loop = name_of(op.operation.parent) == "tile.loop" or is_operand(self.stage)
        return range(len(self.space)) if in_loop else self.parallel

    def _load(self, op: ir.OpView) -> None:
        size, region = element_bytes(op.result.type.element_type), op.operation.parent
        [address], guards = (indices_of(op, name, self.space) for name in ("address", "guards"))
        access, before = (
            _Access("load", op.operands[0], size, address, guards),
            self.totals["load_bytes"],
        )
        if not (family := self._accesses.family(op)):
            vectors = _made(self._accesses.load(op).vectors)
            self._count_requests(op, access, vectors)
        else:
            vectors = family.reads[op.result].instructions
            covers = family.reads[op.result].covers
            pieces = [family.copy.source] if family.copy else [x.pieces[0] for x in covers]
            access = replace(access, piece=max((len(x.registers) for x in pieces), default=1))
            if family.copy or any(own for x in covers for _, own in x.picks.values()):
                relaxed = self._in_any_tile(access)
                access = replace(access, guards=relaxed, is_padded=not family.copy)
            self._boxes.setdefault((access.kind, access.buffer), {})[access] = None
            if not family.copy:
                self._count_requests(op, access, vectors)
            elif op == family.loads[0]:
                slot, exists, source = family.copy
                self._count_requests(op, access, [source], slot)
                written = Vector(Index.of(slot) * access.piece, exists, source.registers)
                self._count_wavefronts(op, [written], size, lanes=slot)
            if family.copy:
                self._count_wavefronts(op, vectors, size)
        self.loaded_bytes[region] += (self.totals["load_bytes"] - before) // self.repeats(op)
        self.held_bytes[region] += size * sum(len(vector.registers) for vector in vectors)

    def _in_any_tile(self, access: _Access) -> Guards:
        """For pieces that are read whole, even where this tile's guards skip their elements."""
        indexing, address = self.indexing, access.address
        dims = zip(indexing.step_dims, indexing.dims, strict=True)
        steps = {step: Index.of(dim) % step.extent for step, dim in dims}
        parts = filter(None, map(indexing.within_tile, access.guards))
        guards = [guard.substitute(steps) + corner.limits[1] for corner, guard in parts]
        return simplest_guards([*guards, address, prod(shape_of(access.buffer)) - 1 - address])

    def _store(self, op: ir.OpView) -> None:
        [address] = indices_of(op, "address", self.space)
        access = _Access("store", op.buffer, element_bytes(op.value.type.element_type), address, ())
        if "staged" not in op.attributes:
            self._count_requests(op, access, _made(self._accesses.store(op)))
            return
        vectors, flushes = self._accesses.spans(op)
        self._count_wavefronts(op, _made(vectors), access.size)
        for slot, reads, write, _ in flushes:
            self._count_wavefronts(op, reads.instructions, access.size, lanes=slot)
            self._count_requests(op, access, [write], slot)

    def _count_requests(
        self,
        op: ir.OpView,
        access: _Access,
        vectors: list[Vector[Guards]],
        lanes: Dim | None = None,
    ) -> None:
        """Each vector is moved for each value of `lanes`, which is usually the thread's number."""
        if not vectors:
            return
        lanes = lanes or self.indexing.thread
        self._boxes.setdefault((access.kind, access.buffer), {})[access] = None
        self.transfers[op] += len(vectors) * lanes.extent // self.threads
        wanted = self.effort.tiles(lanes.extent * len(vectors))
        points, weights = self._sample(self._varying(op), wanted, lanes, access.guards)
        requests = count_requests(vectors, access.size, points, weights)
        self.totals["requests"] += round(requests.made)
        self.totals[f"{access.kind}_bytes"] += round(requests.bytes)
        self.totals[f"{access.kind}_fewest"] += round(requests.fewest)
        self.totals[f"{access.kind}_touched"] += round(requests.touched)

    def _sample(
        self, varying: Sequence[int], wanted: int, lanes: Dim, guards: Guards = ()
    ) -> tuple[Points, Array]:
        """A row of lanes for each of some tiles, and how many tiles each stands for."""
        samples = sample_tiles(self.indexing, varying, wanted, guards)
        values = {number: column[:, None] for number, column in samples.numbers.items()}
        return Points(values | {lanes: np.arange(lanes.extent)[None]}), samples.weights

    def _count_units(self, accesses: Sequence[_Access]) -> None:
        """Of one buffer, over all of a block's loads of it, or all of its stores."""
        indexing, size = self._of_blocks, accesses[0].size
        spans = [a.address.dims.union(*(guard.dims for guard in a.guards)) for a in accesses]
        used = sorted(frozenset().union(*spans))
        space = list(indexing.usual_space)
        for at in (d.position for d in used if d.position in self.looped):
            if any(x.is_padded and x.address.slope(indexing.dims[at]) == 1 for x in accesses):
                space[at] = indexing.usual_counts[at] * indexing.tile[at]
        box = {d: (space if d.position in self.looped else indexing.tile)[d.position] for d in used}
        scale = _shrink(box, [dim for dim in used if dim.position in self.looped], accesses[0])
        elements = sum(prod(box[dim] for dim in dims) for dims in spans)
        every_guard = tuple(guard for access in accesses for guard in access.guards)
        samples = sample_tiles(indexing, self.parallel, self.effort.tiles(elements), every_guard)

        rows = []
        for access, dims in zip(accesses, spans, strict=True):
            first, *steps = np.indices(
                [len(samples.weights), *(box[d] for d in sorted(dims))], sparse=True
            )
            values, guards = {Dim(-1, 1): first}, list(access.guards)
            for dim, step in zip(sorted(dims), steps, strict=True):
                tiles = samples.numbers[indexing.tile_numbers[dim.position]][first]
                values[dim] = tiles * indexing.tile[dim.position] + step
                if space[dim.position] % box[dim]:
                    guards.append(space[dim.position] - 1 - Index.of(dim))
            rows.append(Points(values).where(guards, access.address).reshape(first.size, -1))
        addresses = np.sort(np.concatenate(rows, axis=1))
        piece = max(access.piece for access in accesses)
        fewest = -(-distinct(addresses // piece) * piece * size // DRAM_UNIT_BYTES)
        touched = distinct(addresses // (DRAM_UNIT_BYTES // size))
        self.totals["dram_fewest"] += round(scale * float(fewest @ samples.weights))
        self.totals["dram_touched"] += round(scale * float(touched @ samples.weights))

    def _convert(self, op: ir.OpView) -> None:
        size = element_bytes(op.result.type.element_type)
        if by_warpgroups(self.stage):
            self._count_for_warpgroups(op, size)
        elif isinstance(op.route, Strides | Swizzle):
            for side in self._accesses.convert(op):
                if side.matrices:
                    self._count_matrices(op, side.vectors, size)
                else:
                    self._count_wavefronts(op, _made(side.vectors), size, side.swizzle)

    def _count_for_warpgroups(self, op: ir.OpView, size: int) -> None:
        """`wgmma` reads its part of a tile once for four warps, and TMA takes no instructions."""
        writes, layout = self._accesses.writes(op), self.layout(op.result)
        self._count_wavefronts(op, _made(writes.vectors), size, writes.swizzle)
        threads = LinearLayout(layout.thread.images[: ceil_log2(WARPGROUP_SIZE)])
        passes = (size << (layout.register + threads).reach.bit_count()) // BANK_ROW_BYTES
        self.totals["wavefronts"] += passes * self.repeats(op) * self.threads // WARPGROUP_SIZE
        if op.boxes:
            self.transfers[op] = self.transfers[op.source.owner.opview] = 0

    def _count_matrices(self, op: ir.OpView, vectors: list[Vector[Guards]], size: int) -> None:
        """Each matrix is one row of banks, since the swizzle was derived for its lanes."""
        self.transfers[op] += len(vectors)
        matrices = sum(len(vector.registers) for vector in vectors) * size // BANK_BYTES
        self.totals["wavefronts"] += matrices * self.repeats(op) * self.threads // WARP_SIZE

    def _reduce(self, op: ir.OpView) -> None:
        layout = self.layout(op.results[0])
        mask = layout.mask(self.reduced)
        if not layout.warp.reach & mask:
            return
        partials = Partials(self.indexing.thread, layout, mask)
        needed, vectors = self.demanded.warps(*op.results), []
        for row in range(len({layout.register(r) & ~mask for r in self.indexing.places(layout)})):
            vectors.append(Vector(partials.written(row), partials.writers, [[row]]))
            vectors += [Vector(slot, needed, [[row]]) for slot in partials.read(row)]
        for total in op.results:
            self._count_wavefronts(op, vectors, element_bytes(total.type.element_type))

    def _count_wavefronts(
        self,
        op: ir.OpView,
        vectors: list[Vector[Guards]],
        size: int,
        swizzle: LinearLayout | None = None,
        lanes: Dim | None = None,
    ) -> None:
        lanes = lanes or self.indexing.thread
        self.transfers[op] += len(vectors) * lanes.extent // self.threads
        dims = {dim for x in vectors for index in (x.address, *x.context) for dim in index.dims}
        wanted = self.effort.tiles(lanes.extent * max(1, len(vectors)))
        points, weights = self._sample([n.position for n in dims - {lanes}], wanted, lanes)
        weights = weights * (self.repeats(op) / weights.sum())
        flips = np.array([*map(swizzle, range(self.threads))]) * size if swizzle else 0
        wavefronts, conflicts = count_wavefronts(vectors, size, points, weights, flips)
        self.totals.update(wavefronts=round(wavefronts), conflicts=round(conflicts))


def _made(vectors: Sequence[Vector[Guards]]) -> list[Vector[Guards]]:
    return [vector for vector in vectors if not never(vector.context)]


def _shrink(box: dict[Dim, int], looped: Sequence[Dim], access: _Access) -> float:
    """Shortens long loops, across the grain first. Returns how many such boxes make the whole."""
    whole = prod(box.values())
    for least, largest in (32, _LARGEST_BOX), (1, 8 * _LARGEST_BOX):
        for dim in sorted(looped, key=lambda dim: -abs(hint(access.address.slope(dim)))):
            while prod(box.values()) > largest and box[dim] >= 2 * least:
                box[dim] //= 2
    return whole / prod(box.values())
