"""Runs a CPU program with every buffer against pages that cannot be touched.

The simulator checks each address of a GPU kernel. A CPU kernel that reads past an array would give
the right result, until one day the array ends where its mapping does. Here it dies at once.
"""

import ctypes
import mmap
from functools import partial
from unittest import mock

import numpy as np

from ongrain.compiler.runtime import cpu
from ongrain.compiler.runtime.call import bind
from ongrain.compiler.runtime.pool import available_threads
from ongrain.compiler.runtime.view import HOST_ALIGNMENT, span_bytes

_FENCE_BYTES = 1 << 20
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def fenced_bytes(at_end, size, alignment=HOST_ALIGNMENT):
    """Memory full of NaNs that starts at one fence, or ends as near the other as it may."""
    room = size + -size % mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, room + 2 * _FENCE_BYTES), np.uint8)
    for start in 0, _FENCE_BYTES + room:
        assert _protect(whole.ctypes.data + start, _FENCE_BYTES, 0) == 0
    inside = whole[_FENCE_BYTES : _FENCE_BYTES + room]
    inside[:] = 0xFF
    return inside[at_end * (room - size) // alignment * alignment :][:size]


class FencedRunner(cpu.CpuRunner):
    """It launches twice, once against each fence, and keeps the second results."""

    def launch(self, arrays, call):
        specs = call.sizes.specs
        places = [(x.pointer, span_bytes(spec)) for x, spec in zip(arrays, specs, strict=True)]
        for at_end in False, True:
            copies = {place: _copied(at_end, *place, alignment=1) for place in places}
            with mock.patch.multiple(
                cpu,
                mapped_bytes=partial(fenced_bytes, at_end),
                _aligned=lambda x, at_end=at_end: _copied(at_end, x.ctypes.data, x.size),
            ):
                machine = cpu._Machine(self.executable, available_threads())
                machine.start(
                    [copies[place].ctypes.data for place in places], copies, 0, call.sizes, None
                )
        for pointer, size in places[len(self.executable.inputs) :]:
            ctypes.memmove(pointer, copies[pointer, size].ctypes.data, size)


def _copied(at_end, pointer, size, alignment=HOST_ALIGNMENT):
    copy = fenced_bytes(at_end, size, alignment)
    ctypes.memmove(copy.ctypes.data, pointer, size)
    return copy


def run_fenced(program, *arrays):
    """The results, as a tuple."""
    return tuple(FencedRunner(program._executable).run(bind(program._executable, arrays, {})))
