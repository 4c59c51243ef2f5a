"""One copy of each constant on each GPU, for all the programs that use it.

On the host, equal constants are already one array, so an array's identity finds its copy.
"""

from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from .device_array import Allocation
from .driver import DEFAULT_STREAM, Device


class _Copy(Allocation):
    def __init__(self, device: Device, constant: NDArray[np.uint8]) -> None:
        super().__init__(device, constant.size, for_program=True)
        self._original = constant  # While it lives, no other array has its identity.
        if constant.size:
            dense = np.ascontiguousarray(constant)
            device.upload(self.pointer, dense.ctypes.data, dense.size, DEFAULT_STREAM)


_COPIES: WeakValueDictionary[tuple[Device, int], _Copy] = WeakValueDictionary()


def uploaded(device: Device, constant: NDArray[np.uint8]) -> Allocation:
    """The device's context must be current."""
    key = device, id(constant)
    return _COPIES.get(key) or _COPIES.setdefault(key, _Copy(device, constant))
