"""The layout of shared memory that takes a tile from one linear layout to another.

An offset in shared memory has three fields. From the lowest: the place in a vector, the bank,
and the row of 128 bytes. Bits that both sides keep in registers make the vector, so both sides
move it whole. A conflict is two lanes, served together, whose elements differ only in the row.
So each row bit is made of something that no such two lanes differ by, on either side: a bit that
neither side's lanes use, or the XOR of one that only the writer's use and one that only the
reader's do. There are always enough of these, so there is never a conflict.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ..targets import BANK_BYTES, BANK_ROW_BYTES, VECTOR_BYTES
from .index_map import Shape
from .linear_layout import LinearLayout, ceil_log2, independent
from .tile_layout import TileLayout


@dataclass(frozen=True)
class Swizzle:
    memory: LinearLayout
    """From an offset, in elements, to the position in the tile that is kept there."""
    vector: int
    """How many elements each access moves."""

    def slots(self, layout: TileLayout) -> LinearLayout | None:
        """From the number of one of a thread's vectors, then the thread, to a vector in memory.

        None if the layout does not hold whole vectors in its registers.
        """
        vector = LinearLayout.identity(ceil_log2(self.vector))
        inside = vector.then(self.memory)
        if not set(inside.images) <= set(layout.register.images):
            return None
        between = LinearLayout(tuple(independent(layout.register.images, of=inside.images)))
        return (inside + between + layout.thread).then(self.memory.inverse()) / vector

    def accesses(self, layout: TileLayout, reader: TileLayout) -> tuple[LinearLayout, list[int]]:
        """The offset of each thread, and those that it XORs with it to find its vectors.

        Padding is moved too, since that needs no guard, unless the reader has no register for it.
        """
        slots = self.slots(layout)
        assert slots is not None
        offsets = tuple(slot * self.vector for slot in slots.images)
        count = len(offsets) - len(layout.thread.images)
        of_vector, of_thread = LinearLayout(offsets[:count]), LinearLayout(offsets[count:])
        starts, read = sorted(map(of_vector, range(of_vector.size))), reader.register.reach
        return of_thread, [at for at in starts if not reader.is_padding(self.memory(at) & read)]


@dataclass(frozen=True)
class FixedSwizzle:
    """The one that TMA writes and `wgmma` reads, for an operand's tile of (1, M or N, K).

    The tile is cut along `lead` into strips of at most 128 bytes, which lie one after another.
    Within a strip, each 16 bytes' place in their row is XORed with the number of their row of
    banks. The hardware takes that number from the address, so a tile starts on a multiple of 1,024.
    """

    tile: Shape
    lead: int
    element_bytes: int

    ALIGNMENT = 8 * BANK_ROW_BYTES

    @property
    def is_along_k(self) -> bool:
        return self.lead == 2

    @property
    def is_readable(self) -> bool:
        """`wgmma` transposes only elements of 16 bits."""
        return self.is_along_k or self.element_bytes == 2

    @property
    def width(self) -> int:
        """Of a strip, in elements."""
        return min(self.tile[self.lead], BANK_ROW_BYTES // self.element_bytes)

    @property
    def row_bytes(self) -> int:
        return self.width * self.element_bytes

    @property
    def period_bytes(self) -> int:
        return 8 * self.row_bytes

    @property
    def strip_bytes(self) -> int:
        return self.tile[3 - self.lead] * self.row_bytes

    @cached_property
    def memory(self) -> LinearLayout:
        """As a `Swizzle`'s."""
        every = LinearLayout.identity(ceil_log2(self.tile[1] * self.tile[2])).images
        k, side = every[: ceil_log2(self.tile[2])], every[ceil_log2(self.tile[2]) :]
        (along, across), inside = (k, side) if self.is_along_k else (side, k), ceil_log2(self.width)
        images = [*along[:inside], *across, *along[inside:]]
        piece, row = (ceil_log2(n // self.element_bytes) for n in (VECTOR_BYTES, BANK_ROW_BYTES))
        for bit in range(inside - piece):
            images[row + bit] ^= images[piece + bit]
        return LinearLayout(tuple(images))


def derive_swizzle(writer: TileLayout, reader: TileLayout, element_bytes: int) -> Swizzle:
    """The layouts must have the same axes."""
    every = LinearLayout.identity(ceil_log2(writer.padded_size)).images
    shared = [bit for bit in writer.register.images if bit and bit in reader.register.images]
    vector = shared[: ceil_log2(VECTOR_BYTES // element_bytes)]

    # A bank is wider than a narrow access. Lanes that share a word do not conflict.
    unit_bytes = max(element_bytes << len(vector), BANK_BYTES)
    unit = independent([*vector, *writer.lane.images, *every])
    unit = unit[: ceil_log2(unit_bytes // element_bytes)]
    served = ceil_log2(BANK_ROW_BYTES // unit_bytes)
    writing, reading = (LinearLayout(side.lane.images[:served]) for side in (writer, reader))
    memory = swizzle_around(unit, writing, reading, writer.padded_size, element_bytes)
    return Swizzle(memory, 1 << len(vector))


def swizzle_around(
    unit: Sequence[int], writer: LinearLayout, reader: LinearLayout, size: int, element_bytes: int
) -> LinearLayout:
    """A memory of `size` elements whose lowest bits are `unit`, for the lanes of both sides."""
    every = LinearLayout.identity(ceil_log2(size)).images
    bank_bits = ceil_log2(BANK_ROW_BYTES // (element_bytes << len(unit)))
    writing, reading = (independent(side.images, of=unit)[:bank_bits] for side in (writer, reader))
    unused = independent(every, of=[*unit, *writing, *reading])
    pairs = zip(independent(writing, of=reading), independent(reading, of=writing), strict=False)
    row_bits = max(0, len(every) - len(unit) - bank_bits)
    rows = [*unused, *(first ^ second for first, second in pairs)][:row_bits]
    banks = independent([*writing, *every], of=[*unit, *rows])
    return LinearLayout((*unit, *banks, *rows))
