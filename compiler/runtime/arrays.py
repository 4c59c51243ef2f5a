"""The kinds of array that a program takes and returns.

No framework is imported here: whoever passes one of its arrays has imported it already.
"""

import sys
from functools import lru_cache
from operator import attrgetter, methodcaller
from typing import Any, Literal, NamedTuple

import ml_dtypes
import numpy as np

from ...errors import RunError
from ..executable import TensorSpec
from . import dlpack
from .device_array import DeviceArray
from .driver import DEFAULT_STREAM, open_device
from .recycling import Recycler
from .transfer import copy
from .view import View, data_address, host_empty, numpy_view, row_major_strides, steps_of

_WORTH_RECYCLING = 1 << 20
"""In bytes. A smaller tensor is torch's own, so that it can be resized."""
_PACKED_BY_JAX = tuple(map(np.dtype, (ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float4_e2m1fn)))
"""Our kernels take a byte for each element, as NumPy does, so these cross through the host."""


class Description(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    """In the machine's byte order, whatever the array's."""
    strides: tuple[int, ...] | None
    """In elements, and possibly zero or negative; None if they are not whole elements."""
    device: Literal["cpu", "cuda"]


def describe(array: Any) -> Description:
    """Raises RunError if it is no array that a program could take."""
    try:
        view = kind_of(array).view(array, DEFAULT_STREAM)
    except RunError as error:
        raise RunError(f"the array cannot be used: {error}") from error
    size = view.dtype.itemsize or 1
    is_whole = all(
        n <= 1 or step % size == 0 for n, step in zip(view.shape, view.steps, strict=True)
    )
    return Description(
        view.shape,
        view.native_dtype,
        tuple(step // size for step in view.steps) if is_whole else None,
        "cpu" if view.gpu is None else "cuda",
    )


class Kind:
    """NumPy's arrays on the host, ours on a GPU, and any DLPack producer's that has no subclass."""

    precedence = 0
    """Where arguments on one device differ in kind, results are of the highest."""

    def stream(self, array: Any) -> int | None:
        """The stream on which the array's owner is working, if it tells."""
        return None

    def view(self, array: Any, stream: int) -> View:
        """The array's memory, ready for work on `stream`."""
        if isinstance(array, DeviceArray) and stream == DEFAULT_STREAM:
            return array.view()
        if isinstance(array, np.ndarray):
            return numpy_view(array)
        if isinstance(array, np.generic):
            return numpy_view(np.asarray(array))
        if not hasattr(array, "__dlpack__"):
            raise RunError(
                f"a {type(array).__name__} is not an array; "
                "pass a NumPy array, a torch or JAX tensor, or anything with __dlpack__"
            )
        return dlpack.borrow(array, stream)

    def empty(self, spec: TensorSpec, gpu: int | None) -> View:
        """Memory for a result or a converted argument. On a GPU its context is current."""
        return host_empty(spec) if gpu is None else DeviceArray(open_device(gpu), spec).view()

    def is_direct(self, array: Any) -> bool:
        """Whether `form` and `address` tell all that a call needs to know of an array."""
        return isinstance(array, np.ndarray)

    form: Any = attrgetter("__class__", "shape", "dtype", "strides", "flags.writeable")
    address: Any = staticmethod(data_address)

    def recycled(self, recycler: Recycler) -> View:
        """As `empty`, for a result on the host."""
        return recycler.empty()

    def result(self, view: View) -> Any:
        """What the caller gets for memory that came from `empty`."""
        return view.array

    def overwritten(self, array: Any) -> None:
        """Tells the array's owner that a call has written to it."""


class Torch(Kind):
    """Tensors are read directly and made by torch, whose allocator then orders their reuse."""

    precedence = 2

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
        plain = [np.dtype(name) for name in ("bool", "float16", "float32", "float64", *integers)]
        bytes_wide = ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")
        names = ("bfloat16", *(f"float8_{name}" for name in bytes_wide))
        narrow = [np.dtype(getattr(ml_dtypes, name)) for name in names]
        self._to_torch = {dtype: getattr(torch, dtype.name) for dtype in (*plain, *narrow)}
        self._to_numpy = {theirs: ours for ours, theirs in self._to_torch.items()}

    def stream(self, array: Any) -> int | None:
        if not array.is_cuda:
            return None
        return self._torch.cuda.current_stream(array.device).cuda_stream or DEFAULT_STREAM

    def view(self, array: Any, stream: int) -> View:
        if not (array.is_cuda or array.is_cpu):
            raise RunError(f"it is on {array.device}; move it to the CPU or to CUDA")
        if array.dtype not in self._to_numpy:
            raise RunError(f"its element type, {array.dtype}, is not supported")
        # Torch negates lazily, by a flag that the memory does not show.
        dense = array.resolve_neg() if array.is_neg() else array
        dtype = self._to_numpy[array.dtype]
        try:
            pointer, shape, strides = dense.data_ptr(), tuple(dense.shape), dense.stride()
        except RuntimeError as error:
            raise RunError(f"it is not a plain strided tensor: {error}") from error
        if not pointer and 0 not in shape:
            raise RunError("it has no memory behind it")
        is_recorded = array.requires_grad and self._torch.is_grad_enabled()
        gpu = array.get_device() if array.is_cuda else None
        writable = dense is array and not is_recorded
        return View(dense, pointer, shape, dtype, steps_of(strides, dtype), gpu, writable)

    def empty(self, spec: TensorSpec, gpu: int | None) -> View:
        dtype, device = self._dtype(spec), "cpu" if gpu is None else f"cuda:{gpu}"
        try:
            array = self._torch.empty_strided(spec.shape, spec.strides, dtype=dtype, device=device)
        except RuntimeError as error:
            raise RunError(f"torch could not allocate {spec.name!r}: {error}") from error
        steps = steps_of(spec.strides, spec.dtype)
        return View(array, array.data_ptr(), spec.shape, spec.dtype, steps, gpu)

    def is_direct(self, array: Any) -> bool:
        return isinstance(array, self._torch.Tensor) and not array.is_neg()

    def form(self, array: Any) -> tuple[Any, ...]:
        flags = array.is_cpu, array.is_neg(), array.requires_grad and self._torch.is_grad_enabled()
        return array.__class__, array.shape, array.dtype, array.stride(), flags

    address = methodcaller("data_ptr")

    def recycled(self, recycler: Recycler) -> View:
        spec, torch = recycler.spec, self._torch
        if recycler.size < _WORTH_RECYCLING:
            return self.empty(spec, None)
        view = recycler.empty()
        storage = torch.frombuffer(view.loan, dtype=torch.uint8).untyped_storage()
        view.array = torch.empty(0, dtype=self._dtype(spec), device="cpu")
        view.array.set_(storage, 0, spec.shape, spec.strides)
        return view

    def overwritten(self, array: Any) -> None:
        """Autograd then refuses a backward pass that needs the old values."""
        self._torch.autograd.graph.increment_version(array)

    def _dtype(self, spec: TensorSpec) -> Any:
        if spec.dtype not in self._to_torch:
            raise RunError(
                f"{spec.name!r} is of {spec.dtype}, which torch does not have; pass NumPy arrays"
            )
        return self._to_torch[spec.dtype]


class Jax(Kind):
    precedence = 1

    def __init__(self, jax: Any) -> None:
        self._jax = jax

    def is_direct(self, array: Any) -> bool:
        return False

    def view(self, array: Any, stream: int) -> View:
        if array.dtype in _PACKED_BY_JAX:
            view = numpy_view(np.asarray(array))
        else:
            view = dlpack.borrow(array, stream)
        view.writable = False  # JAX's arrays are immutable, though its capsules do not say so.
        return view

    def result(self, view: View) -> Any:
        # Unless told otherwise, JAX would narrow a 64-bit result.
        with self._jax.enable_x64(True):
            if view.gpu is None:
                return self._jax.device_put(view.array, self._jax.devices("cpu")[0])
            if view.dtype in _PACKED_BY_JAX:
                device = self._jax.local_devices(backend="cuda")[view.gpu]
                return self._jax.device_put(view.array.numpy(), device)
            return self._jax.dlpack.from_dlpack(self._without_gaps(view).array)

    def _without_gaps(self, view: View) -> View:
        """JAX adopts dimensions in any order, but no padding."""
        if view.is_dense:
            return view
        spec = TensorSpec("", view.shape, view.dtype, row_major_strides(view.shape))
        dense = self.empty(spec, view.gpu)
        copy(dense, view, DEFAULT_STREAM)
        return dense


PLAIN = Kind()


def kind_of(array: Any) -> Kind:
    return _kind_of_type(array.__class__)


@lru_cache(maxsize=64)
def _kind_of_type(array_type: type) -> Kind:
    packages = {base.__module__.partition(".")[0] for base in array_type.__mro__}
    if "torch" in packages and issubclass(array_type, sys.modules["torch"].Tensor):
        return Torch(sys.modules["torch"])
    if packages & {"jax", "jaxlib"} and hasattr(array_type, "__dlpack__"):
        return Jax(sys.modules["jax"])
    return PLAIN
