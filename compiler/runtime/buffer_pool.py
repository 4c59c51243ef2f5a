"""Memory for results, which is used again once the caller has dropped them.

Fresh memory on the host takes a page fault for each page, which costs more than most kernels do. On
a GPU, it takes more calls to the driver than a launch. So a result holds a lease on its memory. The
array and every view of it keep the lease alive, and when the last has gone, the memory is a spare.

No code in Python runs at that moment. An interrupt that came during it would be lost.
"""

import ctypes
import weakref
from collections import deque
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...dialects.algebra.size import is_symbolic
from ..executable import TensorSpec
from ..sizing import Geometry
from .device_array import Allocation, DeviceArray
from .driver import Device
from .view import data_address, host_bytes

SPARES = 2
_MOST_DEVICE_BYTES = 1 << 20
"""A larger result goes back to the GPU's pool, where all programs can use its memory."""


def grown(capacity: int, needed: int) -> int:
    """The next size of a workspace. Under calls that keep growing, it seldom moves."""
    return max(needed, capacity + capacity // 2)


class _Terms(weakref.ref[Any]):
    """A lease holds its own. When the lease ends, they are passed to the callback."""

    __slots__ = ("memory",)
    memory: Any


class BufferPool:
    """Makes arrays for one result of one program."""

    gpu: int | None = None

    def __init__(self, spec: TensorSpec) -> None:
        self.spec = spec
        self._varies = any(map(is_symbolic, spec.shape + spec.strides))
        self._spares: deque[_Terms] = deque(maxlen=SPARES)

    def empty(self, geometry: Geometry) -> Any:
        raise NotImplementedError

    def _spare(self, size: int) -> Any:
        """Memory that is large enough, but not so large that a small result would hold it up."""
        try:
            memory = self._spares.pop().memory
        except IndexError:
            return None
        return memory if size <= memory.size <= 2 * size else None

    def _capacity(self, size: int) -> int:
        """A size that varies is rounded up by at most a quarter, so that the next may fit too."""
        unit = 1 << max(size.bit_length() - 3, 0) if self._varies else 1
        return size + -size % unit

    def _lend(self, lease: Any, memory: object) -> Any:
        lease.terms = terms = _Terms(lease, self._spares.append)
        terms.memory = memory
        return lease


class _HostMemory:
    __slots__ = ("address", "bytes", "lease_type", "size")

    def __init__(self, size: int) -> None:
        self.size, self.bytes = size, host_bytes(size)
        self.address, self.lease_type = data_address(self.bytes), _lease_type(size)


@lru_cache(maxsize=256)
def _lease_type(size: int) -> Any:
    return type("Lease", (ctypes.Array,), {"_type_": ctypes.c_char, "_length_": size})


class HostBufferPool(BufferPool):
    def empty(self, geometry: Geometry) -> NDArray[Any]:
        shape, _, steps, span = geometry
        return np.ndarray(shape, self.spec.dtype, self.lease(span), 0, steps)

    def lease(self, size: int) -> Any:
        """A buffer of at least so many bytes."""
        memory = self._spare(size) or _HostMemory(self._capacity(size))
        return self._lend(memory.lease_type.from_address(memory.address), memory)


class DeviceBufferPool(BufferPool):
    """Its arrays are all ordered on the default stream, so a spare can be used at once."""

    def __init__(self, spec: TensorSpec, device: Device) -> None:
        super().__init__(spec)
        self._device, self.gpu = device, device.ordinal

    def empty(self, geometry: Geometry) -> DeviceArray:
        shape, strides, _, span = geometry
        is_kept, memory = span <= _MOST_DEVICE_BYTES, self._spare(span)
        if memory is None or memory.on_any_stream:
            with self._device as device:
                memory = Allocation(device, self._capacity(span) if is_kept else span)
        spec = self.spec
        if shape != spec.shape or strides != spec.strides:
            spec = TensorSpec(spec.name, shape, spec.dtype, strides)
        array = DeviceArray(self._device, spec, memory)
        if is_kept:
            self._lend(array, memory)
        return array
