"""Global memory as the host sees it. It outlives launches."""

import bisect
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...errors import RunError
from .lanes import Array

SPACING = 1 << 36
"""Buffers lie at least this far apart, so that no stray index lands in a neighbour."""

_FIRST_ALLOCATION = 1 << 48
"""Above the host's own addresses, at which callers may want to map arrays."""


class Extent(NamedTuple):
    """A range of memory. As a launch's parameter, a pointer that may reach only these bytes."""

    address: int
    size: int


@dataclass(eq=False)
class Region:
    """Bytes at an address, and which of them have been written."""

    address: int
    data: Array
    written: Array

    def part(self, address: int, size: int) -> "Region":
        span = slice(address - self.address, address - self.address + size)
        return Region(address, self.data[span], self.written[span])


class Memory:
    """A device's memory: regions at 64-bit addresses, with exact bounds."""

    def __init__(self) -> None:
        self._regions: list[Region] = []
        self._next_address = _FIRST_ALLOCATION

    def allocate(self, size: int) -> int:
        """The address, a multiple of 256, of `size` bytes that count as unwritten."""
        try:
            data = np.zeros(size, np.uint8)
        except (MemoryError, ValueError) as error:
            raise RunError(f"cannot allocate {size} bytes of simulated memory") from error
        return self.map(data, written=False)

    def map(self, array: Array, address: int | None = None, written: bool = True) -> int:
        """Makes a flat uint8 array part of memory, without a copy, and returns its address."""
        if array.dtype != np.uint8 or array.ndim != 1 or not array.flags.c_contiguous:
            raise RunError("only a flat, contiguous uint8 array can be mapped")
        if address is None:
            address = self._next_address
            self._next_address += (array.size // SPACING + 2) * SPACING
        last = self.region_before(address + max(array.size, 1) - 1)
        if last and last.address + max(last.data.size, 1) > address:
            raise RunError(f"{array.size} bytes at {address:#x} overlap memory that is in use")
        flags = (np.ones if written else np.zeros)(array.size, np.bool_)
        bisect.insort(self._regions, Region(address, array, flags), key=lambda r: r.address)
        return address

    def free(self, address: int) -> None:
        region = self.region_before(address)
        if region is None or region.address != address:
            raise RunError(f"cannot free {address:#x}: no allocation starts there")
        self._regions.remove(region)

    def read(self, address: int, size: int) -> Array:
        """A copy of the bytes, written or not."""
        return self.region(address, size).data.copy()

    def write(self, address: int, data: Array | bytes) -> None:
        if isinstance(data, bytes):
            data = np.frombuffer(data, np.uint8)
        region = self.region(address, data.nbytes)
        if not region.data.flags.writeable:
            raise RunError(f"the memory at {address:#x} is read-only")
        region.data[:] = data.ravel().view(np.uint8)
        region.written[:] = True

    def mark_unwritten(self, address: int, size: int) -> None:
        """Makes it an error for a kernel to read these bytes until they are written again."""
        self.region(address, size).written[:] = False

    def region(self, address: int, size: int) -> Region:
        """A view of the bytes, which must lie in one allocation."""
        whole = self.region_before(address)
        if whole is None or size < 0 or address + size > whole.address + whole.data.size:
            raise RunError(f"{size} bytes at {address:#x} are out of bounds of every allocation")
        return whole.part(address, size)

    def region_before(self, address: int) -> Region | None:
        """The last allocation that starts at or before the address."""
        index = bisect.bisect_right(self._regions, address, key=lambda r: r.address)
        return self._regions[index - 1] if index else None
