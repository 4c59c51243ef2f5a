"""Where a kernel's variables lie.

Generic addresses have one window each for shared and local memory. All else is global, including
constants and kernel parameters. Variables lie apart, so that an index that runs off one is caught
before it reaches the next.
"""

from collections.abc import Iterable

import numpy as np

from .lanes import Array
from .memory import SPACING
from .syntax import Variable

WINDOW_BITS = 56
WINDOWS = {"shared": 0x7E << WINDOW_BITS, "local": 0x7F << WINDOW_BITS}
MODULE_VARIABLES = 0x70 << WINDOW_BITS
EXTENTS = 0x60 << WINDOW_BITS
_INDEX_SHIFT = 16


class Segment:
    """The variables of a block's shared memory, or of a thread's local memory.

    They are packed as a GPU packs them, and then moved apart by multiples of `gap`, which changes
    neither their banks nor any alignment that an access can need.
    """

    def __init__(self, variables: list[Variable], gap: int, dynamic_bytes: int = 0) -> None:
        self.addresses: dict[Variable, int] = {}
        starts, ends = [0], [0]
        for variable in variables:
            if variable.size:
                starts.append(_align(ends[-1] + gap, variable.alignment))
                ends.append(starts[-1] + variable.size)
                self.addresses[variable] = starts[-1]
        if dynamic := [variable for variable in variables if not variable.size]:
            starts.append(_align(ends[-1] + gap, max(16, *(v.alignment for v in dynamic))))
            ends.append(starts[-1] + dynamic_bytes)
            self.addresses.update(dict.fromkeys(dynamic, starts[-1]))
        self.size = _align(ends[-1], 16)
        self._starts, self._ends = np.array(starts), np.array(ends)

    def holds(self, address: Array, width: int) -> Array:
        end = self._ends[np.searchsorted(self._starts, address, side="right") - 1]
        inside: Array = (address >= 0) & (address <= end - width)
        return inside

    def describe(self, address: int) -> str:
        if not self.addresses:
            return f"at {address:#x}"
        distances = np.maximum(self._starts - address, address - self._ends)
        nearest = 1 + int(distances[1:].argmin())
        start, end = int(self._starts[nearest]), int(self._ends[nearest])
        name = next(v.name for v, at in self.addresses.items() if at == start)
        return f"at offset {address - start} of '{name}' ({end - start} bytes)"


class Layout:
    def __init__(self, variables: Iterable[Variable], dynamic_shared_bytes: int) -> None:
        variables = list(variables)
        shared = [variable for variable in variables if variable.space == "shared"]
        local = [variable for variable in variables if variable.space == "local"]
        self.shared = Segment(shared, gap=1024, dynamic_bytes=dynamic_shared_bytes)
        self.local = Segment(local, gap=16)
        self.globals = {
            variable: MODULE_VARIABLES + index * SPACING + (index << _INDEX_SHIFT)
            for index, variable in enumerate(variables)
            if variable.space not in WINDOWS
        }
        self.addresses = self.shared.addresses | self.local.addresses | self.globals


def whole_parameter_address(address: Array) -> Array:
    """It may have been cut to 32 bits, so those say which variable it is too."""
    low = address & 0xFFFFFFFF
    whole: Array = MODULE_VARIABLES + (low >> _INDEX_SHIFT) * SPACING + low
    return whole


def _align(address: int, alignment: int) -> int:
    return -(-address // alignment) * alignment
