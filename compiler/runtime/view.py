"""Where an array's elements lie, whoever owns them and on whichever device."""

import ctypes
import mmap
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..executable import TensorSpec

HOST_ALIGNMENT = 64
"""A cache line, which is also what JAX needs to adopt memory without a copy."""
_WORTH_MAPPING, _WORTH_HUGE_PAGES = 1 << 20, 1 << 22
_OVERLAP_BUDGET = 100_000
"""Exact overlap is NP-complete. Past this many candidates, two arrays are taken to overlap."""
_AFTER_HEADERS = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_uint64))
"""At an eighth of any object's address, the first word after its header."""


@dataclass(slots=True, eq=False, repr=False)
class View:
    array: Any
    """The array as its user knows it."""
    pointer: int
    """The address of element (0, ..., 0)."""
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    steps: tuple[int, ...]
    """Strides in bytes."""
    gpu: int | None = None
    """The device's ordinal, or None for host memory."""
    writable: bool = True
    loan: object = None
    """What keeps the memory alive, where `array` does not: a DLPack capsule, for one."""
    stream: int | None = None
    """On a GPU, where its owner queues work on it. None if the owner does not tell."""

    @property
    def native_dtype(self) -> np.dtype[Any]:
        return self.dtype if self.dtype.isnative else self.dtype.newbyteorder("=")

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest address, and one past the highest."""
        low = high = self.pointer
        for extent, step in zip(self.shape, self.steps, strict=True):
            if extent == 0:
                return self.pointer, self.pointer
            if step < 0:
                low += (extent - 1) * step
            else:
                high += (extent - 1) * step
        return low, high + self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        """Whether its range is exactly as large as its elements."""
        low, high = self.bounds
        return high - low == prod(self.shape) * self.dtype.itemsize

    @property
    def may_repeat(self) -> bool:
        """Whether two elements may share memory. False if each dimension clears those inside it."""
        if 0 in self.shape:
            return False
        reach = self.dtype.itemsize
        for step, extent in sorted(zip(map(abs, self.steps), self.shape, strict=True)):
            if extent > 1 and step < reach:
                return True
            reach += (extent - 1) * step
        return False

    def has_steps(self, steps: tuple[int, ...]) -> bool:
        """A step that is never taken, as along an extent of 1, may be anything."""
        return (
            self.steps == steps
            or 0 in self.shape
            or all(n == 1 or a == b for n, a, b in zip(self.shape, self.steps, steps, strict=True))
        )

    def is_same(self, other: "View") -> bool:
        """Whether two views of one shape hold each element in the same place, in the same way."""
        return (
            self.pointer == other.pointer
            and self.gpu == other.gpu
            and self.dtype == other.dtype
            and self.has_steps(other.steps)
        )

    def as_numpy(self) -> NDArray[Any]:
        """The same memory, kept alive. On a GPU it is only geometry: never read or print it."""
        interface = {
            "version": 3,
            # NumPy takes a null pointer for a request to allocate.
            "data": (self.pointer or HOST_ALIGNMENT, False),
            "shape": self.shape,
            "strides": self.steps,
            "typestr": f"|V{self.dtype.itemsize}",
        }
        holder = SimpleNamespace(__array_interface__=interface, view=self)
        return np.asarray(holder).view(self.dtype)


def steps_of(strides: Sequence[int], dtype: np.dtype[Any]) -> tuple[int, ...]:
    size = dtype.itemsize
    return tuple([stride * size for stride in strides])


def span_bytes(spec: TensorSpec) -> int:
    """From the first element to the end of the last, gaps included."""
    if 0 in spec.shape:
        return 0
    last = sum((n - 1) * stride for n, stride in zip(spec.shape, spec.strides, strict=True))
    return (last + 1) * spec.dtype.itemsize


def row_major_strides(shape: Sequence[int]) -> tuple[int, ...]:
    strides = [1] * len(shape)
    for axis in range(len(shape) - 1, 0, -1):
        strides[axis - 1] = strides[axis] * shape[axis]
    return tuple(strides)


def data_address(array: NDArray[Any]) -> int:
    """As `array.ctypes.data`, but ten times as fast. NumPy's ABI has it first after the header."""
    return _AFTER_HEADERS[id(array) // 8]  # type: ignore[no-any-return]


def numpy_view(array: NDArray[Any]) -> View:
    return View(
        array, data_address(array), array.shape, array.dtype, array.strides, None,
        array.flags.writeable,
    )  # fmt: skip


def host_bytes(size: int) -> NDArray[np.uint8]:
    """Aligned host memory, not initialized."""
    try:
        padded = np.empty(size + HOST_ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise MemoryError(f"could not allocate {size:,} bytes") from None
    start = -padded.ctypes.data % HOST_ALIGNMENT
    return padded[start : start + size]


def mapped_bytes(size: int) -> NDArray[np.uint8]:
    """As `host_bytes`, but the system gets it back. malloc would keep some for each thread."""
    if size < _WORTH_MAPPING:
        return host_bytes(size)
    try:
        pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except (OSError, OverflowError):
        raise MemoryError(f"could not allocate {size:,} bytes") from None
    if sys.platform == "linux" and size >= _WORTH_HUGE_PAGES:
        try:
            pages.madvise(mmap.MADV_HUGEPAGE)  # As NumPy asks for.
        except OSError as error:
            if error.errno is None:  # Otherwise this kernel has none to give.
                raise
    return np.frombuffer(pages, np.uint8)


def host_empty(spec: TensorSpec) -> View:
    return laid_over(host_bytes(span_bytes(spec)), spec)


def laid_over(memory: NDArray[np.uint8], spec: TensorSpec) -> View:
    steps = steps_of(spec.strides, spec.dtype)
    return numpy_view(np.ndarray(spec.shape, spec.dtype, memory, strides=steps))


def crossing_pairs(views: Sequence[View]) -> Iterator[tuple[int, int]]:
    """The positions of views whose address ranges meet, each pair in both orders."""
    reaching: list[tuple[int, int]] = []
    for (low, high), position in sorted((view.bounds, at) for at, view in enumerate(views)):
        if low == high:
            continue
        reaching = [(end, other) for end, other in reaching if end > low]
        for _, other in reaching:
            if views[other].gpu == views[position].gpu:
                yield position, other
                yield other, position
        reaching.append((high, position))


def share_memory(first: View, second: View) -> bool:
    """Whether a byte belongs to both. Ranges can meet without that, as two columns' do."""
    try:
        return np.shares_memory(first.as_numpy(), second.as_numpy(), _OVERLAP_BUDGET)  # type: ignore[arg-type, unused-ignore]
    except np.exceptions.TooHardError:
        return True
