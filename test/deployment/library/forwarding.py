"""Gives the stand-in driver the calls that forwarding.c takes from a library."""

import ctypes
import inspect
from collections import Counter
from ctypes import c_char, c_int, c_uint32, c_uint64, string_at

from cuda.bindings import driver as real

_FORWARD = ctypes.CFUNCTYPE(c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_longlong))
_RESULTS = {
    **dict.fromkeys(["cuDeviceGet", "cuDeviceGetAttribute"], c_int),
    **dict.fromkeys(["cuDevicePrimaryCtxRetain", "cuCtxPopCurrent", "cuMemAlloc"], c_uint64),
    **dict.fromkeys(["cuModuleLoadDataEx", "cuModuleGetFunction"], c_uint64),
    "cuGetErrorString": ctypes.c_char_p,
    **dict.fromkeys(["cuTensorMapEncodeTiled", "cuTensorMapEncodeIm2col"], c_char * 128),
}
"""What each of these writes through its first argument."""
_UNDOES = {
    "cuDevicePrimaryCtxRelease": "cuDevicePrimaryCtxRetain",
    "cuMemFree": "cuMemAlloc",
    "cuModuleUnload": "cuModuleLoadDataEx",
}


def _read(kind, count, address):
    return list((kind * count).from_address(address))


def _jit(image, count, options, values):
    options = [*map(real.CUjit_option, _read(c_int, count, options))]
    assert [each.name[7:] for each in options] == [
        "ERROR_LOG_BUFFER",
        "ERROR_LOG_BUFFER_SIZE_BYTES",
    ]
    _, size = _read(c_uint64, count, values)
    return string_at(image) + b"\0", count, options, [bytearray(size), size]


def _tensor_map(type, rank, base, extents, strides, box, steps, interleave, swizzle, ahead, fill):
    return (
        *(real.CUtensorMapDataType(type), real.cuuint32_t(rank), base),
        [*map(real.cuuint64_t, _read(c_uint64, rank, extents))],
        [*map(real.cuuint64_t, _read(c_uint64, rank - 1, strides))],
        *([*map(real.cuuint32_t, _read(c_uint32, rank, row))] for row in (box, steps)),
        *(real.CUtensorMapInterleave(interleave), real.CUtensorMapSwizzle(swizzle)),
        *(real.CUtensorMapL2promotion(ahead), real.CUtensorMapFloatOOBfill(fill)),
    )


def _windows(type, rank, base, extents, strides, lower, upper, channels, pixels, steps, a, b, c, d):
    tiled = _tensor_map(type, rank, base, extents, strides, steps, steps, a, b, c, d)
    corners = (_read(c_int, rank - 2, each) for each in (lower, upper))
    return *tiled[:5], *corners, *map(real.cuuint32_t, (channels, pixels)), *tiled[6:]


def _launch(address, function, table, extra):
    """NVIDIA's bindings say where each field is."""
    given, config = real.CUlaunchConfig(address), real.CUlaunchConfig()
    for name in [f"{each}Dim{axis}" for each in ("grid", "block") for axis in "XYZ"]:
        setattr(config, name, getattr(given, name))
    config.sharedMemBytes, config.hStream = given.sharedMemBytes, given.hStream
    first = c_uint64.from_address(given.hStream.getPtr() + 8).value
    config.attrs, config.numAttrs = [real.CUlaunchAttribute(first)], given.numAttrs
    return config, function, table, extra


_CONVERSIONS = {
    "cuLaunchKernelEx": _launch,
    "cuGetErrorString": lambda status: [real.CUresult(status)],
    "cuDeviceGetAttribute": lambda kind, device: (real.CUdevice_attribute(kind), device),
    "cuModuleLoadDataEx": _jit,
    "cuModuleGetFunction": lambda module, name: (module, string_at(name)),
    "cuFuncSetAttribute": lambda function, kind, n: (function, real.CUfunction_attribute(kind), n),
    "cuTensorMapEncodeTiled": _tensor_map,
    "cuTensorMapEncodeIm2col": _windows,
}


class Forwarding:
    def __init__(self, driver, stand_in):
        self.stand_in, self.faults, self._successes = stand_in, [], Counter()
        self._callback = _FORWARD(self._forward)
        pointer = ctypes.cast(self._callback, ctypes.c_void_p).value
        ctypes.c_void_p.in_dll(driver, "forward").value = pointer

    @property
    def has_leaked(self):
        return any(self._successes[a] != self._successes[b] for a, b in _UNDOES.items())

    def _forward(self, name, words):
        try:
            status = self._call(name.decode(), words)
            self._successes[name.decode()] += not status
            return status
        except BaseException as fault:  # It cannot pass through C.
            self.faults.append(fault)
            return real.CUresult.CUDA_ERROR_UNKNOWN

    def _call(self, name, words):
        if name == "cuDevicePrimaryCtxRelease":  # The stand-in keeps its contexts for good.
            return 0
        function, first = getattr(self.stand_in, name), int(name in _RESULTS)
        convert = _CONVERSIONS.get(name)
        given = words[first : first + len(inspect.signature(convert or function).parameters)]
        arguments = convert(*given) if convert else given
        status, *results = function(*arguments)
        if convert is _jit:
            ctypes.memmove(
                c_uint64.from_address(given[3]).value, bytes(arguments[3][0]), arguments[3][1]
            )
        if first and not status:
            self._write(_RESULTS[name].from_address(words[0]), *results)
        return status

    def _write(self, out, result):
        if isinstance(result, real.CUtensorMap):
            assert ctypes.addressof(out) % 64 == 0
            out.raw = string_at(result.getPtr(), len(out))
        elif isinstance(result, bytes):
            out.value = self._text = result
        else:
            out.value = int(result)
