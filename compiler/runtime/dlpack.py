"""DLPack capsules, read and written.

Neither direction has a deleter in Python. One would run with an exception pending, on a foreign
thread or after the interpreter has gone, and a ctypes callback survives none of those well.

To read, we borrow: the capsule keeps its name, so its producer's destructor calls the deleter,
once, when we drop it. To write, NumPy exports an array of plain integers that stands at the same
address and keeps ours alive, and we correct the device and the type in its capsule.
"""

import ctypes
from typing import Any

import ml_dtypes
import numpy as np

from ...errors import RunError
from .view import View, row_major_strides, steps_of

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
_VERSION = (1, 1)
"""The first to have 8-bit floats."""
_READ_ONLY, _COPIED = 1, 2
_BYTE_FLOATS = ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")

_DTYPES: dict[tuple[int, int], np.dtype[Any]] = {
    **{(0, bits): np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{(1, bits): np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{(2, bits): np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    (4, 16): np.dtype(ml_dtypes.bfloat16),
    **{(5, bits): np.dtype(f"complex{bits}") for bits in (64, 128)},
    (6, 8): np.dtype(np.bool_),
    **{(code, 8): np.dtype(f"float8_{name}") for code, name in enumerate(_BYTE_FLOATS, 7)},
}
"""By DLPack's type code and bits."""
CODES = {dtype: code for (code, _), dtype in _DTYPES.items()}


class _Tensor(ctypes.Structure):
    """DLTensor, with its device and type structs laid flat. It opens a DLManagedTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    """DLManagedTensorVersioned."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own, since the attributes of `ctypes.pythonapi` are the whole process's.
_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def borrow(array: Any, stream: int) -> View:
    """A producer's memory. On a GPU, the producer puts its pending work ahead of `stream`."""
    try:
        capsule = _request_capsule(array, stream)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError) as error:
        raise RunError(f"it cannot be shared through DLPack: {error}") from error
    tensor, flags = _open(capsule)
    dtype = _DTYPES.get((tensor.code, tensor.bits))
    if dtype is None or tensor.lanes != 1:
        raise RunError(
            f"its element type (DLPack code {tensor.code}, {tensor.lanes} x {tensor.bits} bits) "
            "is not supported"
        )
    shape = tuple(tensor.shape[: tensor.ndim])
    strides = tensor.strides[: tensor.ndim] if tensor.strides else row_major_strides(shape)
    return View(
        array,
        (tensor.data or 0) + tensor.byte_offset,
        shape,
        dtype,
        steps_of(strides, dtype),
        gpu=tensor.device_id if _is_on_gpu(tensor.device_type) else None,
        # What is written to a copy never reaches the producer.
        writable=not flags & (_READ_ONLY | _COPIED),
        loan=capsule,
    )


def lend(view: View, max_version: tuple[int, int] | None, is_copy: bool = False) -> object:
    """A capsule whose consumer keeps `view` alive until it calls the deleter."""
    if view.dtype not in CODES:
        raise BufferError(f"{view.dtype} cannot be shared through DLPack")
    kind = "c" if view.dtype.kind == "c" else "u"  # No integer is as wide as a complex128.
    carrier = view.as_numpy().view(f"{kind}{view.dtype.itemsize}")
    capsule = carrier.__dlpack__(max_version=max_version) if max_version else carrier.__dlpack__()
    tensor, _ = _open(capsule)
    tensor.code = CODES[view.dtype]
    tensor.data = None if 0 in view.shape else view.pointer
    if view.gpu is not None:
        tensor.device_type, tensor.device_id = CUDA, view.gpu
    if managed := _versioned(capsule):
        managed.minor = max(managed.minor, _VERSION[1])
        managed.flags |= _COPIED * is_copy
    return capsule


def _request_capsule(array: Any, stream: int) -> object:
    device_type, _ = array.__dlpack_device__()
    ordering = {"stream": stream} if _is_on_gpu(device_type) else {}
    try:
        return array.__dlpack__(max_version=_VERSION, **ordering)
    except TypeError:  # A producer from before DLPack 1.0.
        return array.__dlpack__(**ordering)


def _is_on_gpu(device_type: int) -> bool:
    if device_type not in (CPU, CUDA, CUDA_HOST, CUDA_MANAGED):
        raise RunError(f"it is on DLPack device type {device_type}; move it to the CPU or to CUDA")
    return device_type in (CUDA, CUDA_MANAGED)


def _open(capsule: object) -> tuple[_Tensor, int]:
    """The tensor inside a capsule, and its flags."""
    if _is_capsule(capsule, b"dltensor"):
        return _Tensor.from_address(_capsule_pointer(capsule, b"dltensor")), 0
    if (managed := _versioned(capsule)) is None:
        raise RunError("its __dlpack__ did not return an unused DLPack capsule")
    if managed.major != _VERSION[0]:
        raise RunError(f"it speaks DLPack {managed.major}, and ongrain speaks {_VERSION[0]}")
    return managed.tensor, managed.flags


def _versioned(capsule: object) -> _Versioned | None:
    if not _is_capsule(capsule, b"dltensor_versioned"):
        return None
    return _Versioned.from_address(_capsule_pointer(capsule, b"dltensor_versioned"))
