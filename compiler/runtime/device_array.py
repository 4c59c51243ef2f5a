"""An array on a GPU, for callers who bring no framework.

All work on one is ordered on the default stream, so its memory is allocated and freed on that
stream with no wait. Memory that was lent for use on another stream is set aside instead.
"""

import sys
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..executable import TensorSpec
from . import dlpack
from .driver import DEFAULT_STREAM, Device, open_device
from .reclaim import reclaimer_of
from .view import View, host_empty, numpy_view, span_bytes, steps_of

_NO_ORDERING = -1
"""The stream by which a DLPack consumer says that it orders the work itself."""


class Allocation:
    """Device memory that lives as long as this object. Make it inside `with device:`."""

    __slots__ = ("device", "on_any_stream", "pointer", "size")
    stream = DEFAULT_STREAM

    def __init__(self, device: Device, size: int, for_program: bool = False) -> None:
        """A program's own memory lasts."""
        self.device, self.size, self.on_any_stream, self.pointer = device, size, False, 0
        if size:
            self.pointer = reclaimer_of(device).allocate(size, lasting=for_program)

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if getattr(self, "pointer", 0) and not is_finalizing():
            reclaimer_of(self.device).free(self.pointer, self.size, self.on_any_stream)


@dataclass(slots=True, eq=False)
class Borrowed:
    """Device memory that is `owner`'s to free, and that it uses next on `stream`."""

    device: Device
    pointer: int
    size: int
    owner: object
    stream: int
    on_any_stream: bool = False


@lru_cache(maxsize=1024)
def _form(
    gpu: int, shape: tuple[int, ...], dtype: np.dtype[Any], strides: tuple[int, ...]
) -> tuple[int, tuple[int, ...], np.dtype[Any], tuple[int, ...]]:
    """Equal forms are mostly one object, and so quick to compare."""
    return gpu, shape, dtype, strides


class DeviceArray:
    """Has `shape`, `dtype`, `strides` in elements, and `pointer`."""

    __slots__ = ("__weakref__", "_memory", "form", "pointer", "terms")

    def __init__(
        self, device: Device, spec: TensorSpec, memory: Allocation | Borrowed | None = None
    ) -> None:
        """New memory is not initialized. Make it inside `with device:`."""
        self._memory = memory or Allocation(device, span_bytes(spec))
        self.form = _form(device.ordinal, spec.shape, spec.dtype, spec.strides)
        self.pointer = self._memory.pointer
        self.terms: object = None
        """On which its memory is recycled."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.form[1]

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.form[2]

    @property
    def strides(self) -> tuple[int, ...]:
        return self.form[3]

    @property
    def _spec(self) -> TensorSpec:
        return TensorSpec("", *self.form[1:])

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
        if size := span_bytes(self._spec):  # Recycled memory may be larger.
            with self._memory.device as device:
                device.download(host.pointer, self.pointer, size, DEFAULT_STREAM)
        result: NDArray[Any] = host.array
        return result

    def view(self) -> View:
        gpu, shape, dtype, strides = self.form
        steps = steps_of(strides, dtype)
        return View(self, self.pointer, shape, dtype, steps, gpu, stream=DEFAULT_STREAM)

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
        if stream and stream != DEFAULT_STREAM:
            lent._memory.on_any_stream |= stream != lent._memory.stream
            if stream != _NO_ORDERING:
                with self._memory.device as device:
                    device.order(DEFAULT_STREAM, stream)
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
            "strides": steps_of(self.strides, self.dtype),
            "stream": DEFAULT_STREAM,
        }

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, strides={self.strides})"
