"""What the host needs to know of a GPU's work: checks, and the conditions of loops and branches.

To learn anything, the host must wait. So a check's status is only copied aside on the GPU, and all
such copies come back together when something depends on them.
"""

import numpy as np

from ..executable import Check
from .control import verify
from .driver import Device

READBACK_BYTES = 1 << 14


class Readback:
    """For one call. The device's context must be current."""

    def __init__(self, device: Device, memory: int, stream: int) -> None:
        """`memory` is the address of READBACK_BYTES on the GPU."""
        self._device, self._memory, self._stream = device, memory, stream
        self._checks: list[tuple[Check, slice]] = []
        self._size = 0

    def note(self, check: Check, address: int) -> None:
        if self._size > READBACK_BYTES // 2:
            self.settle()
        self._checks.append((check, self._copy(address, check.status.size)))

    def settle(self) -> bytes:
        """Raises the first noted check that has failed."""
        checks, size, self._checks, self._size = self._checks, self._size, [], 0
        data = self._download(self._memory, size) if size else b""
        for check, place in checks:
            verify(check, data[place])
        return data

    def read(self, address: int, size: int) -> bytes:
        """A few bytes. The same wait settles the checks."""
        if not self._checks:
            return self._download(address, size)
        place = self._copy(address, size)
        return self.settle()[place]

    def _copy(self, address: int, size: int) -> slice:
        self._device.copy(self._memory + self._size, address, size, self._stream)
        self._size += size
        return slice(self._size - size, self._size)

    def _download(self, address: int, size: int) -> bytes:
        data = np.empty(size, np.uint8)
        self._device.download(data.ctypes.data, address, size, self._stream)
        return data.tobytes()
