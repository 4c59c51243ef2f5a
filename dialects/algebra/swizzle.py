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

from ..targets import BANK_BYTES, BANK_ROW_BYTES, VECTOR_BYTES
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
