"""Fetching the next tile while this one is worked on.

Hardware follows a few long runs by itself. It cannot follow a tile's many short ones, nor get ahead
while a step works in scratch memory. So the next tile's lines are asked for, a few with each chunk.
A prefetch never faults, so the addresses need only be mostly right.
"""

from collections.abc import Iterable, Mapping, Sequence
from math import prod

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import delinearize
from ....dialects.algebra.size import hint
from ....dialects.support.elements import integer
from ....dialects.support.mlir import ir
from ....dialects.support.ops import create
from ...kernel_ir.accesses import Access, Tile
from ...kernel_ir.terms import range_under, simplest_guards
from .function import KernelFunction, Values
from .transfers import pointer_to

_LINES_AT_ONCE = 8
_FOLLOWED_RUN_BYTES = 2048
_NEAR_SHARE = 1 / 3
"""What fits in so much of the last-level cache is faster without."""
_INTO_L2 = 2
"""LLVM's number for that locality."""


def prefetches(
    function: KernelFunction, loads: Iterable[Access], tile: Tile, order: Sequence[Dim]
) -> list["Prefetch"]:
    """Those that are worth making. `order` is that of the loops, if one step has them all."""
    far = (x for x in loads if x.bytes > _NEAR_SHARE * function.cpu.shared_cache)
    fetches = (Prefetch(function, access, tile) for access in far)
    return [x for x in fetches if x.is_possible and not x.is_left_to_hardware(order)]


class Prefetch:
    """Of one load. A tile holds runs `along` some dimensions, side by side `across` others."""

    def __init__(self, function: KernelFunction, access: Access, tile: Tile) -> None:
        whole = (dim for dim in access.steps if tile[dim] == dim.extent)
        self._ranges = {dim: range_under(access.guards, dim) for dim in whole}
        """A piece of a concat has only a part of each row."""
        self.function, self.access = function, access
        self.tile = {**tile, **{dim: len(part) for dim, part in self._ranges.items()}}
        self.run_bytes, self.along = access.element_bytes, list[Dim]()
        for dim, step in access.steps.items():
            if step > self.run_bytes + function.cpu.line_bytes:
                break
            self.run_bytes += (self.tile[dim] - 1) * step
            self.along.append(dim)
        self.across = [dim for dim in reversed(access.steps) if dim not in self.along]

    @property
    def is_possible(self) -> bool:
        """Not if data decides the addresses, or if guards exclude most of them."""
        access = self.access
        extents = (len(self._ranges[x]) if x in self._ranges else x.extent for x in access.dims)
        return not access.offsets and 2 * access.bytes > hint(prod(extents)) * access.element_bytes

    def is_left_to_hardware(self, order: Sequence[Dim]) -> bool:
        """Whether loops in this order, fastest first, take it in long runs."""
        length, steps = self.access.element_bytes, self.access.steps
        for dim in (dim for dim in order if dim in steps and self.tile[dim] > 1):
            if steps[dim] > length + self.function.cpu.line_bytes:
                break
            length += (self.tile[dim] - 1) * steps[dim]
        return length >= _FOLLOWED_RUN_BYTES

    def emit(self, corner: Mapping[Dim, Index], chunk: Index, chunks: int) -> None:
        """One chunk's share of the tile at this corner."""
        line = self.function.cpu.line_bytes
        offsets = [*range(0, self.run_bytes - 1, line), self.run_bytes - 1]
        bursts = -(-len(offsets) // _LINES_AT_ONCE)
        offsets = offsets[: -(-len(offsets) // bursts)]
        shape = [*(self.tile[dim] for dim in self.across), bursts]
        share = -(-prod(shape) // chunks)

        def fetch(step: Index) -> None:
            number = chunk * share + step
            *place, burst = delinearize(number, shape)
            address = self.access.address.substitute(self._point(corner, place))
            self.function.builder.guarded(
                simplest_guards([prod(shape) - 1 - number, *self._in_table(address)]),
                lambda: self._fetch(address, burst * len(offsets) * line, offsets),
            )

        self.function.repeat(share, fetch)

    def _point(self, corner: Mapping[Dim, Index], place: Sequence[Index]) -> dict[Dim, Index]:
        """Where a run starts."""
        backwards = [dim for dim in self.along if hint(self.access.address.slope(dim)) < 0]
        steps = {dim: Index.of(self.tile[dim] - 1) for dim in backwards}
        steps.update(zip(self.across, place, strict=True))
        starts = {**corner, **{dim: Index.of(part.start) for dim, part in self._ranges.items()}}
        return {dim: start + steps.get(dim, 0) for dim, start in starts.items()}

    def _in_table(self, address: Index) -> list[Index]:
        """A table's pointer is really loaded, so that must exist."""
        buffer = self.access.origin.buffer
        return [address, buffer.elements - 1 - address] if buffer.pitch else []

    def _fetch(self, address: Index, start: Index, offsets: Sequence[int]) -> Values:
        builder, load = self.function.builder, self.access.origin
        pointer = pointer_to(
            self.function, load.buffer, integer(8 * self.access.element_bytes), address
        )
        flags = {"rw": 0, "hint": _INTO_L2, "cache": 1}
        attributes = {name: ir.IntegerAttr.get(builder.i32, n) for name, n in flags.items()}
        for offset in offsets:
            line = builder.advance(pointer, start + offset)
            create("llvm.intr.prefetch", [line], **attributes)
        return []
