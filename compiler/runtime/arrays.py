"""The kinds of array that a program takes and returns.

No framework is imported here: whoever passes one of its arrays has imported it already.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import ml_dtypes
import numpy as np

from ...errors import RunError
from ..executable import TensorSpec
from ..sizing import Geometry
from . import dlpack
from .buffer_pool import BufferPool, HostBufferPool
from .device_array import DeviceArray
from .driver import DEFAULT_STREAM, open_device
from .transfer import copy
from .view import View, data_address, host_empty, numpy_view, row_major_strides, steps_of

_WORTH_POOLING = 1 << 20
"""In bytes. A smaller tensor is torch's own, so that it can be resized."""
_PACKED_BY_JAX = tuple(map(np.dtype, (ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float4_e2m1fn)))
"""Our kernels take a byte for each element, as NumPy does, so these cross through the host."""


_is_nested = attrgetter("is_nested")
Guard = Callable[[Sequence[Any]], bool]
Maker = Callable[[Geometry], Any]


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
    """NumPy's arrays, and those of any DLPack producer that has no subclass here."""

    precedence = 0
    """Where arguments on one device differ in kind, results are of the highest."""

    def stream(self, array: Any) -> int | None:
        """The stream on which the array's owner is working, if it tells."""
        return None

    def view(self, array: Any, stream: int) -> View:
        """The array's memory. A DLPack producer readies it for work on `stream`."""
        if isinstance(array, np.ndarray):
            return numpy_view(array)
        if isinstance(array, np.generic):
            return numpy_view(np.asarray(array))
        if not hasattr(array, "__dlpack__"):
            raise RunError(
                f"a {type(array).__name__} is not an array; "
                "pass a NumPy array, a torch or JAX tensor, or anything with __dlpack__"
            )
        view = dlpack.borrow(array, stream)
        if view.gpu is not None:
            with suppress(TypeError, ValueError):  # That protocol has fewer types.
                view.stream = getattr(array, "__cuda_array_interface__", {}).get("stream")
        return view

    def empty(self, spec: TensorSpec, gpu: int | None) -> View:
        """Memory for a result or a converted argument. On a GPU its context is current."""
        return host_empty(spec) if gpu is None else DeviceArray(open_device(gpu), spec).view()

    def is_direct(self, array: Any) -> bool:
        """Whether `guard` and `address` tell all that a call needs to know of an array."""
        return isinstance(array, np.ndarray)

    def guard(self, arrays: Sequence[Any], is_sized: bool) -> Guard:
        """Tells whether as many other arrays differ from these only in address and contents.

        Unless `is_sized`, their extents and strides may differ too.
        """
        form = self._form if is_sized else self._form_at_any_size
        types, forms = list(map(type, arrays)), list(map(form, arrays))
        return lambda new: list(map(type, new)) == types and list(map(form, new)) == forms

    _form: Any = attrgetter("shape", "dtype", "strides", "flags.writeable")
    _form_at_any_size: Any = attrgetter("ndim", "dtype", "flags.writeable")
    address: Any = staticmethod(data_address)
    strides: Any = attrgetter("strides")
    has_steps = True
    """Whether `strides` counts bytes, and not elements."""

    def maker(self, pool: BufferPool) -> Maker:
        """What makes arrays for a result, on the device that the program runs on."""
        return pool.empty

    def result(self, view: View) -> Any:
        """What the caller gets for memory that came from `empty` or a maker."""
        return view.array

    def overwritten(self, arrays: Sequence[Any]) -> None:
        """Tells the arrays' owner that a call writes to them."""


class Ours(Kind):
    """DeviceArrays."""

    def view(self, array: Any, stream: int) -> View:
        return DeviceArray.view(array)

    def is_direct(self, array: Any) -> bool:
        return isinstance(array, DeviceArray)

    _form = attrgetter("form")
    _form_at_any_size = staticmethod(lambda array: (array.form[::2], len(array.form[1])))
    address = attrgetter("pointer")
    has_steps = False


class MoreThanElements(Kind):
    """A subclass whose values are not just what its memory holds."""

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def view(self, array: Any, stream: int) -> View:
        raise RunError(f"it is a {type(array).__name__}, {self._reason}")


class Torch(Kind):
    """Tensors are read directly and made by torch, whose allocator then orders their reuse."""

    precedence, has_steps = 2, False

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
        floats = "float16", "float32", "float64", "complex64", "complex128"
        plain = [np.dtype(name) for name in ("bool", *floats, *integers)]
        bytes_wide = ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")
        names = ("bfloat16", *(f"float8_{name}" for name in bytes_wide))
        narrow = [np.dtype(getattr(ml_dtypes, name)) for name in names]
        self._to_torch = {dtype: getattr(torch, dtype.name) for dtype in (*plain, *narrow)}
        self._to_numpy = {theirs: ours for ours, theirs in self._to_torch.items()}
        self.address, self.strides = torch.Tensor.data_ptr, torch.Tensor.stride

    def stream(self, array: Any) -> int | None:
        if (gpu := self._gpu_of(array)) is None:
            return None
        # As Inductor's code does, since torch.cuda.current_stream takes microseconds.
        return self._torch._C._cuda_getCurrentRawStream(gpu) or DEFAULT_STREAM

    def view(self, array: Any, stream: int) -> View:
        if not (array.is_cuda or array.is_cpu):
            raise RunError(f"it is on {array.device}; move it to the CPU or to CUDA")
        if array.dtype not in self._to_numpy:
            raise RunError(f"its element type, {array.dtype}, is not supported")
        if array.is_nested or array.layout != self._torch.strided:
            raise RunError("it is a sparse or a nested tensor; pass a dense one")
        # Torch negates and conjugates by flags, and has zeros with no memory.
        is_lazy = array.is_neg() or array.is_conj() or array._is_zerotensor()
        dense = array.clone() if is_lazy else array
        dtype = self._to_numpy[array.dtype]
        try:
            pointer, shape, strides = dense.data_ptr(), tuple(dense.shape), dense.stride()
            storage = dense.untyped_storage()
        except RuntimeError as error:
            raise RunError(f"it is not a plain strided tensor: {error}") from error
        is_recorded = array.requires_grad and self._torch.is_grad_enabled()
        writable, steps = dense is array and not is_recorded, steps_of(strides, dtype)
        gpu, stream_there = self._gpu_of(array), self.stream(array)
        view = View(dense, pointer, shape, dtype, steps, gpu, writable, stream=stream_there)
        if 0 not in shape and view.bounds[1] > (storage.data_ptr() or -1) + storage.nbytes():
            raise RunError("it has no memory behind it")
        return view

    def empty(self, spec: TensorSpec, gpu: int | None) -> View:
        array = self._allocator(spec, gpu)(spec)
        steps = steps_of(spec.strides, spec.dtype)
        return View(array, array.data_ptr(), spec.shape, spec.dtype, steps, gpu)

    def is_direct(self, array: Any) -> bool:
        return isinstance(array, self._torch.Tensor)

    def guard(self, arrays: Sequence[Any], is_sized: bool) -> Guard:
        """Dynamo's, which sees every flag of a tensor in a fraction of Python's time."""
        sizes = [list(array.shape) if is_sized else [None] * len(array.shape) for array in arrays]
        check = self._torch._C._dynamo.guards.TensorGuards(
            *arrays,
            dynamic_dims_sizes=sizes,
            dynamic_dims_strides=[list(array.stride()) for array in arrays] if is_sized else sizes,
        ).check
        is_recording = self._torch.is_grad_enabled
        may_record = is_recording() or not any(array.requires_grad for array in arrays)

        def are_alike(new: Sequence[Any]) -> bool:
            try:
                if any(map(_is_nested, new)):  # Dynamo's guard would abort the process on one.
                    return False
            except AttributeError:
                return False
            return (may_record or not is_recording()) and bool(check(*new))

        return are_alike

    def maker(self, pool: BufferPool) -> Maker:
        allocate = self._allocator(pool.spec, pool.gpu)
        if not isinstance(pool, HostBufferPool):
            return allocate
        return lambda x: allocate(x) if x.span < _WORTH_POOLING else self._over_lease(pool, x)

    def overwritten(self, arrays: Sequence[Any]) -> None:
        """Autograd then refuses a backward pass that needs the old values."""
        self._torch.autograd.graph.increment_version(arrays)

    def _gpu_of(self, array: Any) -> int | None:
        return array.get_device() if array.is_cuda else None

    def _device(self, gpu: int | None) -> Any:
        return self._torch.device("cpu" if gpu is None else f"cuda:{gpu}")

    def _allocator(
        self, spec: TensorSpec, gpu: int | None
    ) -> Callable[[Geometry | TensorSpec], Any]:
        make, dtype, device = self._torch.empty_strided, self._dtype(spec), self._device(gpu)

        def allocate(geometry: Geometry | TensorSpec) -> Any:
            try:
                return make(geometry.shape, geometry.strides, dtype=dtype, device=device)
            except RuntimeError as error:
                raise RunError(f"torch could not allocate {spec.name!r}: {error}") from error

        return allocate

    def _over_lease(self, pool: HostBufferPool, geometry: Geometry) -> Any:
        torch, (shape, strides, _, span) = self._torch, geometry
        memory = torch.frombuffer(pool.lease(span), dtype=torch.uint8, count=span)
        array = torch.empty(0, dtype=self._dtype(pool.spec), device="cpu")
        return array.set_(memory.untyped_storage(), 0, shape, strides)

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
    if "torch" in packages and issubclass(array_type, tensor := sys.modules["torch"].Tensor):
        if _overrides(array_type, tensor, "__torch_dispatch__"):
            return MoreThanElements("which gives its own meaning to ops; pass a plain tensor")
        return Torch(sys.modules["torch"])
    if packages & {"jax", "jaxlib"} and hasattr(array_type, "__dlpack__"):
        return Jax(sys.modules["jax"])
    if issubclass(array_type, np.ndarray):
        if issubclass(array_type, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
            return MoreThanElements("whose mask would be lost; pass its filled(value)")
        if _overrides(array_type, np.ndarray, "__array_ufunc__"):
            hint = "pass np.asarray of it, if its bare elements are meant"
            return MoreThanElements(f"which has arithmetic of its own; {hint}")
    return Ours() if issubclass(array_type, DeviceArray) else PLAIN


def _overrides(subclass: type, base: type, name: str) -> bool:
    return getattr(subclass, name, None) is not getattr(base, name, None)
