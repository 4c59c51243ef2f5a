"""An array on a GPU, for callers who bring no framework.

All work on one is ordered on the default stream, so its memory is allocated and freed on that
stream with no wait. A consumer may use it on any stream, so memory that was lent waits for the
whole device before it is freed.
"""

import sys
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...errors import RunError
from ..executable import TensorSpec
from . import dlpack
from .driver import DEFAULT_STREAM, Device, open_device
from .view import View, host_empty, numpy_view, span_bytes, steps_of

_NO_ORDERING = -1
"""The stream by which a DLPack consumer says that it orders the work itself."""


class Allocation:
    """Device memory that lives as long as this object. Make it inside `with device:`."""

    __slots__ = ("device", "on_any_stream", "pointer", "size")

    def __init__(self, device: Device, size: int, for_program: bool = False) -> None:
        """A program's own memory lasts, and is used on its callers' streams."""
        self.device, self.size, self.on_any_stream = device, size, for_program
        self.pointer = 0
        if size:
            self.pointer = device.allocate(size, DEFAULT_STREAM, lasting=for_program)

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if not self.pointer or is_finalizing():
            return
        # A failure here is the context's, and the next call reports it to someone who can act.
        with suppress(RunError), self.device as device:
            if self.on_any_stream:
                device.synchronize_all()
            device.free(self.pointer, DEFAULT_STREAM)


@dataclass(slots=True, eq=False)
class Borrowed:
    """Device memory that is `owner`'s to free."""

    device: Device
    pointer: int
    size: int
    owner: object
    on_any_stream: bool = False


class DeviceArray:
    """Has `shape`, `dtype`, `strides` in elements, and `pointer`."""

    __slots__ = (
        "__weakref__",
        "_memory",
        "_spec",
        "_steps",
        "dtype",
        "pointer",
        "shape",
        "strides",
    )

    def __init__(self, device: Device, spec: TensorSpec, memory: Borrowed | None = None) -> None:
        """New memory is not initialized. Make it inside `with device:`."""
        self._memory = memory or Allocation(device, span_bytes(spec))
        self._spec = spec
        self._steps = steps_of(spec.strides, spec.dtype)
        self.shape, self.dtype, self.strides = spec.shape, spec.dtype, spec.strides
        self.pointer = self._memory.pointer

    @classmethod
    def from_numpy(cls, array: NDArray[Any], gpu: int = 0) -> "DeviceArray":
        """A copy on the GPU, with its dimensions in the same order in memory."""
        dense = array.astype(array.dtype.newbyteorder("="), order="K")
        strides = tuple(step // dense.itemsize for step in dense.strides)
        spec = TensorSpec("", dense.shape, dense.dtype, strides)
        with open_device(gpu) as device:
            result = cls(device, spec)
            if dense.size:
                device.upload(result.pointer, dense.ctypes.data, dense.nbytes, DEFAULT_STREAM)
        return result

    def numpy(self) -> NDArray[Any]:
        """A copy on the host, with the same strides. It waits for the GPU."""
        host = host_empty(self._spec)
        if self._memory.size:
            with self._memory.device as device:
                device.download(host.pointer, self.pointer, self._memory.size, DEFAULT_STREAM)
        result: NDArray[Any] = host.array
        return result

    def view(self) -> View:
        gpu = self._memory.device.ordinal
        return View(self, self.pointer, self.shape, self.dtype, self._steps, gpu)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("an array on a GPU cannot become a NumPy array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._memory.device.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        here = self.__dlpack_device__()
        wanted = tuple(dl_device or here)
        if wanted == (dlpack.CPU, 0) and copy is not False:
            return dlpack.lend(numpy_view(self.numpy()), max_version, is_copy=True)
        if wanted != here:
            raise BufferError("a DeviceArray is shared where it lies, or copied to the host")
        lent = self._duplicate() if copy else self
        if stream is not None and stream not in (DEFAULT_STREAM, _NO_ORDERING):
            with self._memory.device as device:
                device.order(DEFAULT_STREAM, stream)
        lent._memory.on_any_stream = True
        return dlpack.lend(lent.view(), max_version, is_copy=lent is not self)

    def _duplicate(self) -> "DeviceArray":
        with self._memory.device as device:
            twin = DeviceArray(device, self._spec)
            if size := twin._memory.size:
                device.copy(twin.pointer, self.pointer, size, DEFAULT_STREAM)
        return twin

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        self._memory.on_any_stream = True
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "data": (self.pointer, False),
            "strides": self._steps,
            "stream": DEFAULT_STREAM,
        }

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, strides={self.strides})"
