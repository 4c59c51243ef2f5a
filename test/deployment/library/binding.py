"""An exported library, called through ctypes as a C program would call it."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_void_p

import numpy as np

OK, BAD_ARGUMENT, CHECK_FAILED, OUT_OF_MEMORY, BAD_WEIGHTS, BAD_DEVICE = range(6)
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}


class Type(ctypes.Structure):
    _fields_ = (("code", c_uint8), ("bits", c_uint8), ("lanes", ctypes.c_uint16))


class Tensor(ctypes.Structure):
    _fields_ = (
        *(("data", c_void_p), ("device_type", c_int32), ("device_id", c_int32)),
        *(("ndim", c_int32), ("dtype", Type), ("shape", POINTER(c_int64))),
        *(("strides", POINTER(c_int64)), ("byte_offset", ctypes.c_uint64)),
    )


class Spec(ctypes.Structure):
    _fields_ = (
        *(("name", c_char_p), ("dtype", Type), ("ndim", c_int32), ("shape", POINTER(c_int64))),
        *(("strides", POINTER(c_int64)), ("is_donated", c_int32), ("donor", c_int32)),
    )


class Options(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("threads", c_int32), ("gpu", c_int32), ("stream", c_void_p))


class Failure(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


def integers(values):
    return (c_int64 * len(values))(*values)


def tensor(array, **changes):
    if isinstance(array, Tensor):
        return array
    fields = {
        "data": array.ctypes.data,
        "device_type": 1,
        "ndim": array.ndim,
        "dtype": Type(_CODES[array.dtype.name.rstrip("0123456789")], 8 * array.itemsize, 1),
        "shape": integers(array.shape),
        "strides": integers([step // array.itemsize for step in array.strides]),
    }
    return Tensor(**fields | changes)


def tensors(arrays):
    """The two arguments that pass them."""
    return (Tensor * len(arrays))(*map(tensor, arrays)), c_size_t(len(arrays))


class Library:
    def __init__(self, path, name=None):
        self.path, self._name, self._code = path, name or path.stem, ctypes.CDLL(str(path))
        self.error.restype = c_char_p
        self.input.restype = self.output.restype = POINTER(Spec)

    def __getattr__(self, function):
        return getattr(self._code, f"ongrain_{self._name}_{function}")


class Context:
    def __init__(self, library, **options):
        self.library, self.handle = library, c_void_p()
        options = Options(**{"size": ctypes.sizeof(Options)} | options)
        try:
            self._check(library.create(byref(options), byref(self.handle)))
        except Failure:
            self.__exit__()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.library.destroy(self.handle)

    def describe(self, inputs):
        count = self.library.output_count()
        outputs, sizes = (Tensor * count)(), (c_size_t * count)()
        given = *tensors(inputs), outputs, c_size_t(count), sizes
        self._check(self.library.describe_outputs(self.handle, *given))
        return list(outputs), list(sizes)

    def run(self, inputs, outputs):
        self._check(self.library.run(self.handle, *tensors(inputs), *tensors(outputs)))
        return outputs

    def _check(self, status):
        message = self.library.error(self.handle).decode()
        assert bool(status) == bool(message)
        if status:
            raise Failure(status, message)


def exported(program, folder):
    program.export_library(folder / "model.so")
    return Library(folder / "model.so")


def poisoned(program):
    """An array for each result."""
    return [np.full(spec.shape, 77, spec.dtype) for spec in program.outputs]
