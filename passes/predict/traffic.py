"""What a stage does to memory, from the address maps and guards of its ops.

Requests follow the vectors that code generation will find, warp by warp. Units of DRAM depend only
on which elements a block touches, so they are counted over its box of the iteration space.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from ...dialects.elements import element_bytes
from ...dialects.index import Dim, Index
from ...dialects.mlir import ir
from ...dialects.ops import name_of, nested_ops, users_of
from ...dialects.routes import Strides
from ...dialects.swizzle import Swizzle
from ...dialects.targets import (
    BANK_BYTES,
    BANK_ROW_BYTES,
    DRAM_UNIT_BYTES,
    SECTOR_BYTES,
    VECTOR_BYTES,
    WARP_SIZE,
)
from ...dialects.tile import indices_of, layout_name
from ...dialects.tile_layout import TileLayout, bit_of
from ..analysis.frame import Guards, Vector, find_vectors, frame_of
from ..analysis.terms import simplest_guards
from .samples import Array, Points, sample_tiles
from .variation import only_for_totals

_IDLE = -1
"""The address of a lane or an element that a guard switches off."""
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
    def __init__(self, stage: ir.OpView, threads: int, effort: int) -> None:
        """`effort` is about how many addresses to evaluate for each access."""
        self.stage, self.threads, self.effort = stage, threads, effort
        self.space, self.layouts, self.reduced = stage.space, stage.tile_layouts, stage.reduced_dims
        self.swept = stage.swept_dims
        self.parallel = [dim for dim in range(len(self.space)) if dim not in self.swept]
        self.frame = frame_of(self.space, stage.tile_shape, threads)
        self.totals = Totals()
        self.transfers = Counter[ir.OpView]()
        """How many memory instructions each op has in a thread."""
        self.loaded_bytes, self.held_bytes = Counter[ir.Operation](), Counter[ir.Operation]()
        """By stage or sweep: what a block loads in one step of it, and what a thread then holds."""
        self._boxes: dict[tuple[str, ir.Value], dict[_Access, None]] = {}
        self._done: set[object] = set()
        self._for_totals = only_for_totals(stage)
        handlers = {
            "tile.load": self._load,
            "tile.store": self._store,
            "tile.convert": self._convert,
            "tile.reduce": self._reduce,
        }
        for op in nested_ops(stage):
            if handler := handlers.get(name_of(op)):
                handler(op)
        for accesses in self._boxes.values():
            self._count_units(list(accesses))

    def layout(self, tile: ir.Value) -> TileLayout:
        layout: TileLayout = self.layouts[layout_name(tile)]
        return layout

    def repeats(self, op: ir.OpView) -> int:
        """How many times the launch's blocks, all together, run an op."""
        return prod(self.frame.tile_numbers[dim].extent for dim in self._varying(op))

    def _varying(self, op: ir.OpView) -> Sequence[int]:
        in_sweep = name_of(op.operation.parent) == "tile.sweep"
        return range(len(self.space)) if in_sweep else self.parallel

    def _load(self, op: ir.OpView) -> None:
        layout, size = self.layout(op.result), element_bytes(op.result.type.element_type)
        [address], guards = (indices_of(op, name, self.space) for name in ("address", "guards"))
        before, region = self.totals["load_bytes"], op.operation.parent
        wanted, places = self._wanted_by(op, layout), {}
        for register in self.frame.places(layout):
            at, conditions = self.frame.access(layout, register, address, guards)
            places[register] = at, conditions + wanted
        self._count_requests(op, _Access("load", op.operands[0], size, address, guards), places)
        self.loaded_bytes[region] += (self.totals["load_bytes"] - before) // self.repeats(op)
        self.held_bytes[region] += size * len(set(places.values()))

    def _store(self, op: ir.OpView) -> None:
        value, buffer, *_ = op.operands
        layout, size = self.layout(value), element_bytes(value.type.element_type)
        [address] = indices_of(op, "address", self.space)
        places = {r: self.frame.store(layout, r, address) for r in self.frame.places(layout)}
        self._count_requests(op, _Access("store", buffer, size, address, ()), places)

    def _count_requests(
        self, op: ir.OpView, access: _Access, places: dict[int, tuple[Index, Guards]]
    ) -> None:
        self._boxes.setdefault((access.kind, access.buffer), {})[access] = None
        # LLVM does not load again what a thread has loaded outside any branch.
        found = {
            (op.operation.parent, access.buffer, v.address, v.context, len(v.registers)): v
            for v in find_vectors(places, access.size)
        }
        vectors = [vector for key, vector in found.items() if key not in self._done]
        self._done.update(key for key, vector in found.items() if not vector.context)
        self.transfers[op] = sum(all(g.bounds[1] >= 0 for g in v.context) for v in vectors)
        wanted = self.effort // (self.threads * max(1, len(vectors)))
        samples = sample_tiles(self.frame, self._varying(op), wanted)
        values = {number: column[:, None] for number, column in samples.numbers.items()}
        points = Points(values | {self.frame.thread: np.arange(self.threads)[None]})
        for width, addresses in _by_width(vectors, points, access.size):
            warps = np.sort(addresses.reshape(*addresses.shape[:2], -1, WARP_SIZE))
            moved = _distinct(warps) * width
            for name, counts in (
                (f"{access.kind}_bytes", moved),
                ("requests", moved > 0),
                (f"{access.kind}_fewest", -(-moved // SECTOR_BYTES)),
                (f"{access.kind}_touched", _distinct(warps // SECTOR_BYTES)),
            ):
                self.totals[name] += round(counts.sum(axis=(0, 2)) @ samples.weights)

    def _count_units(self, accesses: Sequence[_Access]) -> None:
        """Of one buffer, over all of a block's loads of it, or all of its stores."""
        frame, size = self.frame, accesses[0].size
        spans = [a.address.dims.union(*(guard.dims for guard in a.guards)) for a in accesses]
        used = sorted(frozenset().union(*spans))
        box = {d: d.extent if d.position in self.swept else frame.tile[d.position] for d in used}
        scale = _shrink(box, [dim for dim in used if dim.position in self.swept], accesses[0])
        elements = sum(prod(box[dim] for dim in dims) for dims in spans)
        samples = sample_tiles(frame, self.parallel, self.effort // elements)

        rows = []
        for access, dims in zip(accesses, spans, strict=True):
            first, *steps = np.indices(
                [len(samples.weights), *(box[d] for d in sorted(dims))], sparse=True
            )
            values, guards = {Dim(-1, 1): first}, list(access.guards)
            for dim, step in zip(sorted(dims), steps, strict=True):
                tiles = samples.numbers[frame.tile_numbers[dim.position]][first]
                values[dim] = tiles * frame.tile[dim.position] + step
                if dim.extent % box[dim]:
                    guards.append(dim.extent - 1 - Index.of(dim))
            rows.append(Points(values).where(guards, access.address, _IDLE).reshape(first.size, -1))
        addresses = np.sort(np.concatenate(rows, axis=1))
        fewest = -(-_distinct(addresses) * size // DRAM_UNIT_BYTES)
        touched = _distinct(addresses // (DRAM_UNIT_BYTES // size))
        self.totals["dram_fewest"] += round(scale * float(fewest @ samples.weights))
        self.totals["dram_touched"] += round(scale * float(touched @ samples.weights))

    def _convert(self, op: ir.OpView) -> None:
        frame, size = self.frame, element_bytes(op.result.type.element_type)
        writer, reader = self.layout(op.source), self.layout(op.result)
        first_replica = simplest_guards([writer.replica(frame.thread) * -1])
        for layout, guards in (writer, first_replica), (reader, self._wanted_by(op, reader)):
            match op.route:
                case Swizzle() as route:
                    # It has no conflicts, so any addresses that have none will do.
                    count, width = _swizzled_vectors(route, layout, reader, size)
                    vector = Vector(Index.of(frame.thread) * width, guards, [[0]] * width)
                    vectors = [vector] * count
                case Strides() as route:
                    staged = frame.staged(layout, route, size, writing=layout is writer)
                    vectors = [replace(each, context=each.context + guards) for each in staged]
                case _:
                    return
            self._count_wavefronts(op, vectors, size)

    def _reduce(self, op: ir.OpView) -> None:
        """Each warp writes a partial result for each row, and reads those of its partners."""
        layout, thread = self.layout(op.results[0]), self.frame.thread
        mask = layout.mask(self.reduced)
        if not layout.warp.reach & mask:
            return
        kinds: dict[str, list[Index]] = {"lanes": [], "warps": [], "others": []}
        for n, image in enumerate(layout.thread.images):
            sharing = "lanes" if n < len(layout.lane.images) else "warps"
            kinds[sharing if image & mask else "others"].append(bit_of(thread, n))
        lane, warp, other = (
            Index.sum((bit, 1 << n) for n, bit in enumerate(bits)) for bits in kinds.values()
        )
        partners, pitch = 1 << len(kinds["warps"]), 1 << len(kinds["others"])
        rows = self._rows(layout)
        readers = self._wanted_by(op, layout)
        writes = [(other + (warp + r * partners) * pitch, (lane * -1,)) for r in range(rows)]
        reads = [(other + slot * pitch, readers) for slot in range(rows * partners)]
        for total in op.results:
            size = element_bytes(total.type.element_type)
            for places in writes, reads:
                self._count_wavefronts(op, find_vectors(dict(enumerate(places)), size), size)

    def _rows(self, layout: TileLayout) -> int:
        """Of how many rows a thread holds a part."""
        mask = layout.mask(self.reduced)
        return len({layout.register(register) & ~mask for register in self.frame.places(layout)})

    def _wanted_by(self, op: ir.OpView, layout: TileLayout) -> Guards:
        """The threads that run an op's reads.

        Of threads that hold the same values, only the first writes them, to either memory. If that
        takes one branch, LLVM moves into it what nothing else needs.
        """
        stores, (user, *others) = self._for_totals.get(op, ()), users_of(op.results[0]) or [op]
        if stores and (len(stores) == 1 or self._rows(layout) == 1):
            alike = self.reduced
        elif name_of(op) != "tile.convert" and name_of(user) == "tile.convert" and not others:
            if not isinstance(user.route, Strides):
                return ()
            alike = [dim for dim, stride in enumerate(user.route.strides) if not stride]
        else:
            return ()
        mask, thread = layout.mask(alike), self.frame.thread
        idle = (n for n, image in enumerate(layout.thread.images) if not image & ~mask)
        return simplest_guards([Index.sum((bit_of(thread, n), -1) for n in idle)])

    def _count_wavefronts(self, op: ir.OpView, vectors: list[Vector[Guards]], size: int) -> None:
        """Lanes are served a row of banks at a time, until the busiest bank is done."""
        self.transfers[op] += len(vectors)
        points = Points({self.frame.thread: np.arange(self.threads)})
        for width, addresses in _by_width(vectors, points, size):
            word = max(width, BANK_BYTES)
            banks = BANK_ROW_BYTES // word
            served = np.sort(addresses.reshape(-1, banks) // word)
            slots = served % banks + banks * np.arange(len(served))[:, None]
            demands = np.bincount(slots[_firsts(served)], minlength=served.size)
            passes = demands.reshape(served.shape).max(axis=1)
            self.totals["wavefronts"] += int(passes.sum()) * self.repeats(op)
            self.totals["conflicts"] += int((passes - (passes > 0)).sum()) * self.repeats(op)


def _by_width(
    vectors: Sequence[Vector[Guards]], points: Points, size: int
) -> Iterator[tuple[int, Array]]:
    """Each width in bytes, with the byte addresses of those vectors at every point."""
    groups: dict[int, list[Array]] = {}
    for vector in vectors:
        addresses = points.where(vector.context, vector.address * size, _IDLE)
        groups.setdefault(len(vector.registers) * size, []).append(addresses)
    for width, group in groups.items():
        yield width, np.stack(group)


def _swizzled_vectors(
    swizzle: Swizzle, layout: TileLayout, reader: TileLayout, size: int
) -> tuple[int, int]:
    """How many a thread moves, and their elements. LLVM joins those that are neighbours."""
    (of_thread, starts), width = swizzle.accesses(layout, reader), swizzle.vector
    while width * size < VECTOR_BYTES and not width & of_thread.reach:
        if {start ^ width for start in starts} != set(starts):
            break
        starts, width = [start for start in starts if not start & width], 2 * width
    return len(starts), width


def _shrink(box: dict[Dim, int], swept: Sequence[Dim], access: _Access) -> float:
    """Shortens long sweeps, across the grain first. Returns how many such boxes make the whole."""
    whole = prod(box.values())
    for least, largest in (32, _LARGEST_BOX), (1, 8 * _LARGEST_BOX):
        for dim in sorted(swept, key=lambda dim: -abs(access.address.slope(dim))):
            while prod(box.values()) > largest and box[dim] >= 2 * least:
                box[dim] //= 2
    return whole / prod(box.values())


def _firsts(rows: Array) -> Array:
    """Marks the first of each value in sorted rows."""
    marks = np.empty(rows.shape, np.bool_)
    marks[..., 0], marks[..., 1:] = rows[..., 0] != _IDLE, rows[..., 1:] != rows[..., :-1]
    return marks


def _distinct(rows: Array) -> Array:
    counts: Array = np.count_nonzero(_firsts(rows), axis=-1)
    return counts
