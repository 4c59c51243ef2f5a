"""What a stage does to memory, from the address maps and guards of its ops.

Requests follow the vectors that code generation will find, warp by warp. Units of DRAM depend only
on which elements a block touches, so they are counted over its box of the iteration space.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from ...dialects.elements import element_bytes
from ...dialects.index import Dim, Index
from ...dialects.mlir import ir
from ...dialects.ops import name_of, nested_ops
from ...dialects.routes import Strides
from ...dialects.swizzle import Swizzle
from ...dialects.targets import BANK_BYTES, BANK_ROW_BYTES, DRAM_UNIT_BYTES, SECTOR_BYTES, WARP_SIZE
from ...dialects.tile import indices_of, layout_name
from ...dialects.tile_layout import TileLayout
from ..analysis.frame import Frame, Guards, Vector, find_vectors
from ..analysis.terms import simplest_guards
from .samples import Array, Points, sample_tiles

_IDLE = -1
"""The address of a lane or an element that a guard switches off."""
_LARGEST_BOX = 1 << 16

Totals = Counter[str]
"""Sums over a launch, by name. They are weighted, and so not whole numbers."""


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
        self.frame = Frame(self.space, stage.tile_shape, threads)
        self.totals = Totals()
        self.transfers = Counter[ir.OpView]()
        """How many memory instructions each op has in a thread."""
        self.loaded_bytes, self.held_bytes = Counter[ir.Operation](), Counter[ir.Operation]()
        """By stage or sweep: what a block loads in one step of it, and what a thread then holds."""
        self._boxes: dict[tuple[str, ir.Value], dict[_Access, None]] = {}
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
        places = {
            register: self.frame.access(layout, register, address, guards)
            for register in self.frame.places(layout)
        }
        before, region = self.totals["load_bytes"], op.operation.parent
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
        vectors = find_vectors(places, access.size)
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
                self.totals[name] += counts.sum(axis=(0, 2)) @ samples.weights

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
        self.totals["dram_fewest"] += scale * fewest @ samples.weights
        self.totals["dram_touched"] += scale * touched @ samples.weights

    def _convert(self, op: ir.OpView) -> None:
        frame, size = self.frame, element_bytes(op.result.type.element_type)
        writer, reader = self.layout(op.source), self.layout(op.result)
        points = Points({frame.thread: np.arange(self.threads)})
        first_replica = simplest_guards([writer.replica(frame.thread) * -1])
        for layout, guards in (writer, first_replica), (reader, ()):
            match op.route:
                case Swizzle(_, width):
                    # It has no conflicts, so any addresses that have none will do.
                    vector = Vector(Index.of(frame.thread) * width, guards, [[0]] * width)
                    vectors = [vector] * len(op.route.accesses(layout, reader)[1])
                case Strides() as route:
                    places = {
                        register: (
                            route.offset(layout.coordinates(place), size),
                            simplest_guards([*guards, *frame.within_tile(layout, register)]),
                        )
                        for register, place in frame.places(layout).items()
                    }
                    vectors = find_vectors(places, size)
                case _:
                    return
            self.transfers[op] += len(vectors)
            for width, addresses in _by_width(vectors, points, size):
                self._count_wavefronts(op, addresses, width)

    def _reduce(self, op: ir.OpView) -> None:
        """Each warp writes a partial result for each row, and reads those of its partners."""
        layout = self.layout(op.results[0])
        mask = layout.mask(self.reduced)
        partners = 1 << sum(bool(image & mask) for image in layout.warp.images)
        if partners == 1:
            return
        rows = len({layout.register(register) & ~mask for register in self.frame.places(layout)})
        self.transfers[op] = rows * (1 + partners) * len(op.results)
        self.totals["wavefronts"] += self.transfers[op] * layout.warp.size * self.repeats(op)

    def _count_wavefronts(self, op: ir.OpView, addresses: Array, width: int) -> None:
        """Lanes are served a row of banks at a time, until the busiest bank is done."""
        word = max(width, BANK_BYTES)
        banks = BANK_ROW_BYTES // word
        served = np.sort(addresses.reshape(-1, banks) // word)
        slots = served % banks + banks * np.arange(len(served))[:, None]
        demands = np.bincount(slots[_firsts(served)], minlength=served.size)
        passes = demands.reshape(served.shape).max(axis=1)
        self.totals["wavefronts"] += passes.sum() * self.repeats(op)
        self.totals["conflicts"] += (passes - (passes > 0)).sum() * self.repeats(op)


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


def _shrink(box: dict[Dim, int], swept: Sequence[Dim], access: _Access) -> float:
    """Shortens long sweeps, across the grain first. Returns how many such boxes make the whole."""
    whole = prod(box.values())
    for least in 32, 1:
        for dim in sorted(swept, key=lambda dim: -abs(access.address.slope(dim))):
            while prod(box.values()) > _LARGEST_BOX and box[dim] >= 2 * least:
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
