"""Memory for results, which is used again once the caller has dropped them.

Fresh memory takes a page fault for each page, which costs more than most kernels do. So an array is
made over a lease. The array and every view of it keep the lease alive, and when the last has gone,
the lease hands its memory back.
"""

import ctypes
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..executable import TensorSpec
from .view import View, host_bytes, span_bytes, steps_of

_SPARES = 2
_Memory = tuple[NDArray[np.uint8], int]
"""With its address."""


class Recycler:
    """Makes arrays for one result of one program."""

    def __init__(self, spec: TensorSpec) -> None:
        self.spec, self.size = spec, span_bytes(spec)
        self._steps = steps_of(spec.strides, spec.dtype)
        self._spares: deque[_Memory] = deque(maxlen=_SPARES)
        self._lease_at = _lease_type(self.size).from_address

    def empty(self) -> View:
        try:
            memory = self._spares.pop()
        except IndexError:
            fresh = host_bytes(self.size)
            memory = fresh, fresh.ctypes.data
        spec, lease = self.spec, self._lease_at(memory[1])
        lease.terms = self._spares, memory
        array = np.ndarray(spec.shape, spec.dtype, lease, 0, self._steps)
        return View(array, memory[1], spec.shape, spec.dtype, self._steps, loan=lease)


def _lease_type(size: int) -> Any:
    class Lease(ctypes.Array[ctypes.c_char]):
        _type_, _length_ = ctypes.c_char, size
        terms: tuple[deque[_Memory], _Memory]

        def __del__(self) -> None:
            spares, memory = self.terms
            spares.append(memory)

    return Lease
