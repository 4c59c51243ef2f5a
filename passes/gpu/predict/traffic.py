"""What a stage does to memory, from the address maps and guards of its ops.

Requests follow the vectors that code generation emits, warp by warp. Units of DRAM depend only
on which elements a block touches, so they are counted over its box of the iteration space.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.linear_layout import LinearLayout, ceil_log2
from ....dialects.algebra.swizzle import Swizzle
from ....dialects.support.elements import element_bytes
from ....dialects.support.mlir import ir
from ....dialects.support.ops import name_of
from ....dialects.targets import (
    BANK_BYTES,
    BANK_ROW_BYTES,
    DRAM_UNIT_BYTES,
    WARP_SIZE,
    WARPGROUP_SIZE,
)
from ....dialects.tile import by_warpgroups, indices_of, is_operand, operand_stages, ops_of
from ....dialects.tile.routes import Strides
from ..emit.accesses import Accesses
from ..emit.staging import Partials
from ..tile.vectors import (
    IDLE,
    Array,
    Guards,
    Points,
    Vector,
    by_width,
    count_requests,
    distinct,
    firsts,
    never,
)
from .samples import sample_tiles

_LARGEST_BOX = 1 << 15

Totals = Counter[str]
"""Sums over a launch, by name."""


@dataclass(frozen=True)
class _Access:
    kind: str
    """Either "load" or "store"."""
    buffer: ir.Value
    size: int
    address: Index
    guards: Guards


class Traffic:
    def __init__(self, stage: ir.OpView, threads: int, effort: int, copies: int = 1) -> None:
        """`effort` is about how many addresses to evaluate for each access.

        The stage of an operand is run in `copies`, one for each tile along the other operand.
        """
        self.copies = copies
        self.stage, self.threads, self.effort = stage, threads, effort
        self.space, self.reduced = stage.space, stage.reduced_dims
        self.looped = stage.loop_dims
        self.parallel = [dim for dim in range(len(self.space)) if dim not in self.looped]
        self._accesses = Accesses(stage, threads)
        self.indexing, self.layout = self._accesses.indexing, self._accesses.layout
        self.demanded = self._accesses.demanded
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
        self.totals = Totals({name: count * copies for name, count in self.totals.items()})
        self.operands = [
            Traffic(operand, threads, effort, stage.tile_counts[2 - number % 2])
            for number, operand in enumerate(operand_stages(stage))
        ]
        for operand in self.operands:
            self.totals.update(operand.totals)

    def repeats(self, op: ir.OpView) -> int:
        """How many times the launch's blocks, all together, run an op."""
        return prod(self.indexing.tile_numbers[dim].extent for dim in self._varying(op))

    def _varying(self, op: ir.OpView) -> Sequence[int]:
        in_loop = name_of(op.operation.parent) == "tile.loop" or is_operand(self.stage)
        return range(len(self.space)) if in_loop else self.parallel

    def _load(self, op: ir.OpView) -> None:
        size, region = element_bytes(op.result.type.element_type), op.operation.parent
        [address], guards = (indices_of(op, name, self.space) for name in ("address", "guards"))
        before, vectors = self.totals["load_bytes"], _made(self._accesses.load(op).vectors)
        self._count_requests(op, _Access("load", op.operands[0], size, address, guards), vectors)
        self.loaded_bytes[region] += (self.totals["load_bytes"] - before) // self.repeats(op)
        self.held_bytes[region] += size * sum(len(vector.registers) for vector in vectors)

    def _store(self, op: ir.OpView) -> None:
        [address] = indices_of(op, "address", self.space)
        access = _Access("store", op.buffer, element_bytes(op.value.type.element_type), address, ())
        self._count_requests(op, access, _made(self._accesses.store(op)))

    def _count_requests(
        self, op: ir.OpView, access: _Access, vectors: list[Vector[Guards]]
    ) -> None:
        if not vectors:
            return
        self._boxes.setdefault((access.kind, access.buffer), {})[access] = None
        self.transfers[op] = len(vectors)
        wanted = self.effort // (self.threads * len(vectors))
        points, weights = self._sample(self._varying(op), wanted, access.guards)
        requests = count_requests(vectors, access.size, points, weights)
        self.totals["requests"] += round(requests.made)
        self.totals[f"{access.kind}_bytes"] += round(requests.bytes)
        self.totals[f"{access.kind}_fewest"] += round(requests.fewest)
        self.totals[f"{access.kind}_touched"] += round(requests.touched)

    def _sample(
        self, varying: Sequence[int], wanted: int, guards: Guards = ()
    ) -> tuple[Points, Array]:
        """A row of threads for each of some tiles, and how many tiles each stands for."""
        samples = sample_tiles(self.indexing, varying, wanted, guards)
        values = {number: column[:, None] for number, column in samples.numbers.items()}
        threads = {self.indexing.thread: np.arange(self.threads)[None]}
        return Points(values | threads), samples.weights

    def _count_units(self, accesses: Sequence[_Access]) -> None:
        """Of one buffer, over all of a block's loads of it, or all of its stores."""
        indexing, size = self.indexing, accesses[0].size
        spans = [a.address.dims.union(*(guard.dims for guard in a.guards)) for a in accesses]
        used = sorted(frozenset().union(*spans))
        box = {
            d: d.extent if d.position in self.looped else indexing.tile[d.position] for d in used
        }
        scale = _shrink(box, [dim for dim in used if dim.position in self.looped], accesses[0])
        elements = sum(prod(box[dim] for dim in dims) for dims in spans)
        every_guard = tuple(guard for access in accesses for guard in access.guards)
        samples = sample_tiles(indexing, self.parallel, self.effort // elements, every_guard)

        rows = []
        for access, dims in zip(accesses, spans, strict=True):
            first, *steps = np.indices(
                [len(samples.weights), *(box[d] for d in sorted(dims))], sparse=True
            )
            values, guards = {Dim(-1, 1): first}, list(access.guards)
            for dim, step in zip(sorted(dims), steps, strict=True):
                tiles = samples.numbers[indexing.tile_numbers[dim.position]][first]
                values[dim] = tiles * indexing.tile[dim.position] + step
                if dim.extent % box[dim]:
                    guards.append(dim.extent - 1 - Index.of(dim))
            rows.append(Points(values).where(guards, access.address).reshape(first.size, -1))
        addresses = np.sort(np.concatenate(rows, axis=1))
        fewest = -(-distinct(addresses) * size // DRAM_UNIT_BYTES)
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
    ) -> None:
        """Lanes are served a row of banks at a time, until the busiest bank is done."""
        self.transfers[op] += len(vectors)
        dims = {dim for vector in vectors for guard in vector.context for dim in guard.dims}
        points, weights = self._sample([n.position for n in dims - {self.indexing.thread}], 1)
        weights = weights * (self.repeats(op) / weights.sum())
        flips = np.array([*map(swizzle, range(self.threads))]) * size if swizzle else 0
        for width, plain in by_width(vectors, size, points):
            addresses = np.where(plain == IDLE, IDLE, plain ^ flips)
            word = max(width, BANK_BYTES)
            banks = BANK_ROW_BYTES // word
            served = np.sort(addresses.reshape(-1, banks) // word)
            slots = served % banks + banks * np.arange(len(served))[:, None]
            demands = np.bincount(slots[firsts(served)], minlength=served.size)
            passes = demands.reshape(len(plain), len(weights), -1, banks).max(axis=-1)
            for name, counts in ("wavefronts", passes), ("conflicts", passes - (passes > 0)):
                self.totals[name] += round(counts.sum(axis=(0, 2)) @ weights)


def _made(vectors: Sequence[Vector[Guards]]) -> list[Vector[Guards]]:
    return [vector for vector in vectors if not never(vector.context)]


def _shrink(box: dict[Dim, int], looped: Sequence[Dim], access: _Access) -> float:
    """Shortens long loops, across the grain first. Returns how many such boxes make the whole."""
    whole = prod(box.values())
    for least, largest in (32, _LARGEST_BOX), (1, 8 * _LARGEST_BOX):
        for dim in sorted(looped, key=lambda dim: -abs(access.address.slope(dim))):
            while prod(box.values()) > largest and box[dim] >= 2 * least:
                box[dim] //= 2
    return whole / prod(box.values())
