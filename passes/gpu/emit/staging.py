"""Where in shared memory each thread writes and reads, in conversions and in reductions."""

from collections.abc import Sequence
from dataclasses import dataclass

from ....dialects.algebra.fragments import MatrixLoad, matrix_load
from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.linear_layout import LinearLayout, ceil_log2
from ....dialects.algebra.swizzle import Swizzle
from ....dialects.algebra.tile_layout import TileLayout, bit_of
from ....dialects.support.elements import element_bytes
from ....dialects.support.mlir import ir
from ....dialects.targets import VECTOR_BYTES
from ....dialects.tile.routes import Strides
from ...kernel_ir.terms import simplest_guards
from ..tile.thread_indexing import ThreadIndexing
from ..tile.vectors import Guards, Vector


@dataclass(frozen=True)
class Staged:
    """One side of a conversion. An element of padding is in no register."""

    vectors: list[Vector[Guards]]
    swizzle: LinearLayout | None = None
    """From a thread's number to what it XORs with the addresses, which are then constants."""
    matrices: MatrixLoad | None = None
    """If so, each vector is an `ldmatrix`, with the address of one of its rows."""


def staged(
    indexing: ThreadIndexing, op: ir.OpView, writer: TileLayout, reader: TileLayout, writing: bool
) -> Staged:
    """Of a tile.convert that goes through shared memory."""
    layout, route = writer if writing else reader, op.route
    size = element_bytes(op.result.type.element_type)
    if isinstance(route, Strides):
        return Staged(indexing.staged(layout, route, size, writing))

    holders: dict[int, list[int]] = {}
    for register in indexing.places(layout):
        holders.setdefault(layout.register(register), []).append(register)
    unit = route.memory.images[: ceil_log2(VECTOR_BYTES // size)]
    if not writing and "slots" in op.through and (matrices := matrix_load(layout, unit)):
        return _by_matrices(route, layout, matrices, holders)

    # One side may have more neighbours in its registers than the two have in common.
    (of_thread, starts), width = route.accesses(layout, reader), route.vector
    while width * size < VECTOR_BYTES and not width & of_thread.reach:
        if {start ^ width for start in starts} != set(starts):
            break
        starts, width = [start for start in starts if not start & width], 2 * width

    guards = simplest_guards([layout.replica(indexing.thread) * -1] if writing else [])
    vectors = [
        Vector(Index.of(at), guards, [holders.get(route.memory(at + n), []) for n in range(width)])
        for at in starts
    ]
    return Staged(vectors, of_thread)


def _by_matrices(
    route: Swizzle, layout: TileLayout, matrices: MatrixLoad, holders: dict[int, list[int]]
) -> Staged:
    offset_of, elements = route.memory.inverse(), range(matrices.received.size)
    vectors: list[Vector[Guards]] = [
        Vector(Index.of(offset_of(at)), (), [holders[at ^ matrices.received(n)] for n in elements])
        for at in map(matrices.instructions, range(matrices.instructions.size))
    ]
    return Staged(vectors, (matrices.addressing + layout.warp).then(offset_of), matrices)


class Partials:
    """The array in which the warps that share rows leave their results for one another.

    Lanes that share a row divide its results among them, and then combine them by shuffles. Slots
    are numbered by the reader's lanes first, so neither side has bank conflicts.
    """

    def __init__(self, thread: Dim, layout: TileLayout, mask: int) -> None:
        """The threads whose positions differ only under `mask` share rows."""
        self._thread, every = thread, range(len(layout.thread.images))
        sharing = [bit for bit in every if layout.thread.images[bit] & mask]
        lanes = [bit for bit in sharing if bit < len(layout.lane.images)]
        warps = sharing[len(lanes) :]
        self._warp_of = dict(zip(lanes, warps, strict=False))
        self._low = sorted([*self._warp_of, *(bit for bit in every if bit not in sharing)])
        self._high = warps[len(self._warp_of) :]

        self.lanes = list(self._warp_of)
        """The bits of the lane's number that choose among the results."""
        self.per_row = 1 << len(self._low) + len(self._high)
        self.writers = simplest_guards([self._number(lanes) * -1])

    def written(self, row: int) -> Index:
        bits = [self._warp_of.get(bit, bit) for bit in self._low] + self._high
        return self._number(bits) + row * self.per_row

    def read(self, row: int) -> list[Index]:
        """More than one, if fewer lanes than warps share the row."""
        first = self._number(self._low) + row * self.per_row
        return [first + step for step in range(0, self.per_row, 1 << len(self._low))]

    def _number(self, bits: Sequence[int]) -> Index:
        return Index.sum((bit_of(self._thread, bit), 1 << n) for n, bit in enumerate(bits))
