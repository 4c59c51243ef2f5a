"""Memory for results, which is used again once the caller has dropped them.

Fresh memory on the host takes a page fault for each page, which costs more than most kernels do. On
a GPU, it takes more calls to the driver than a launch. So a result holds a lease on its memory. The
array and every view of it keep the lease alive, and when the last has gone, the memory is a spare.

No code in Python runs at that moment. An interrupt that came during it would be lost.
"""

import ctypes
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..executable import TensorSpec
from .device_array import Allocation, DeviceArray
from .driver import Device
from .view import host_bytes, span_bytes, steps_of

SPARES = 2
_MOST_DEVICE_BYTES = 1 << 20
"""A larger result goes back to the GPU's pool, where all programs can use its memory."""


class _Terms(weakref.ref[Any]):
    """A lease holds its own. When the lease ends, they are passed to the callback."""

    __slots__ = ("memory",)
    memory: Any


class BufferPool:
    """Makes arrays for one result of one program."""

    gpu: int | None = None

    def __init__(self, spec: TensorSpec) -> None:
        self.spec, self.size = spec, span_bytes(spec)
        self._spares: deque[_Terms] = deque(maxlen=SPARES)

    def empty(self) -> Any:
        raise NotImplementedError

    def _lend(self, lease: Any, memory: object) -> Any:
        lease.terms = terms = _Terms(lease, self._spares.append)
        terms.memory = memory
        return lease


class HostBufferPool(BufferPool):
    def __init__(self, spec: TensorSpec) -> None:
        super().__init__(spec)
        self._steps = steps_of(spec.strides, spec.dtype)
        fields = {"_type_": ctypes.c_char, "_length_": self.size}
        self._lease_type: Any = type("Lease", (ctypes.Array,), fields)

    def empty(self) -> NDArray[Any]:
        return np.ndarray(self.spec.shape, self.spec.dtype, self.lease(), 0, self._steps)

    def lease(self) -> Any:
        """A buffer of bytes."""
        try:
            memory = self._spares.pop().memory
        except IndexError:
            fresh = host_bytes(self.size)
            memory = fresh, fresh.ctypes.data
        return self._lend(self._lease_type.from_address(memory[1]), memory)


class DeviceBufferPool(BufferPool):
    """Its arrays are all ordered on the default stream, so a spare can be used at once."""

    def __init__(self, spec: TensorSpec, device: Device) -> None:
        super().__init__(spec)
        self._device, self.gpu = device, device.ordinal

    def empty(self) -> DeviceArray:
        try:
            memory = self._spares.pop().memory
        except IndexError:
            memory = None
        if memory is None or memory.on_any_stream:
            with self._device as device:
                memory = Allocation(device, self.size)
        array = DeviceArray(self._device, self.spec, memory)
        if self.size <= _MOST_DEVICE_BYTES:
            self._lend(array, memory)
        return array
