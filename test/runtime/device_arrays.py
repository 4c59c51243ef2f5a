"""Arrays on a GPU as other libraries would hand them over."""

import sys
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace

import numpy as np

from ongrain.compiler.runtime import dlpack, driver
from ongrain.compiler.runtime.device_array import DeviceArray
from ongrain.compiler.runtime.view import View

from .programs import element_strides, size_of, spec


def create_stream():
    with driver.open_device() as device:
        return device.create_stream()


@contextmanager
def captured(stream):
    """Yields a list, which then holds the graph and an instance of it."""
    opened, graphs = driver.open_driver(), []
    api = opened.api
    with driver.open_device() as device:
        mode = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
        opened.call(api.cuStreamBeginCapture, stream, mode)
        try:
            yield graphs
        finally:
            graph = opened.call(api.cuStreamEndCapture, stream)
        graphs += graph, device.instantiate(graph)


class Foreign:
    """A DLPack producer's copy of a `strided` array, with the same gaps and misalignment."""

    def __init__(self, array, gpu=0):
        self._array, self._gpu, self.dtype = array, gpu, array.dtype
        self._padding = array.base.ctypes.data % 64
        self._offset = array.ctypes.data - array.base.ctypes.data + self._padding
        self.memory = DeviceArray.from_numpy(np.pad(array.base, (self._padding, 0)), gpu)
        self.pointer = self.memory.pointer + self._offset
        self.streams = []

    def __dlpack_device__(self):
        return dlpack.CUDA, self._gpu

    def __dlpack__(self, stream=None, max_version=None):
        self.streams.append(stream)
        array = self._array
        view = View(self.memory, self.pointer, array.shape, array.dtype, array.strides, self._gpu)
        return dlpack.lend(view, max_version)

    def numpy(self):
        array = self._array
        return np.ndarray(
            array.shape, array.dtype, self.memory.numpy(), self._offset, array.strides
        )


def imitate_torch(monkeypatch):
    """As much of torch's CUDA tensors as the runtime uses. Their memory is never unmapped."""
    torch, gpu, kept = ModuleType("torch"), driver.open_device(), []

    class Tensor:
        __module__ = "torch"
        is_cuda, is_nested, requires_grad, layout = True, False, False, "strided"

        def __init__(self, shape, strides, dtype, device="cuda:0"):
            self.shape, self.dtype, self._strides = shape, dtype, strides
            self._size = size_of(spec("", strides, shape, dtype))
            with gpu:
                self._pointer = int(gpu._relaxed(driver.open_driver().api.cuMemAlloc, self._size))

        def is_neg(self):
            return False

        _is_zerotensor = is_conj = is_neg

        def untyped_storage(self):
            return SimpleNamespace(data_ptr=self.data_ptr, nbytes=lambda: self._size)

        def get_device(self):
            return 0

        def stride(self):
            return self._strides

        def data_ptr(self):
            return self._pointer

        def numpy(self):
            data = np.empty(self._size, np.uint8)
            with gpu:
                gpu.download(data.ctypes.data, self.data_ptr(), self._size, torch.stream)
            steps = [stride * np.dtype(self.dtype).itemsize for stride in self._strides]
            return np.ndarray(self.shape, self.dtype, data, strides=steps)

    def tensor(array):
        """Its values arrive by a copy that is still pending on the current stream."""
        result = Tensor(array.shape, element_strides(array), array.dtype.name)
        kept.append(source := DeviceArray.from_numpy(array))
        with gpu:
            gpu.copy(result.data_ptr(), source.pointer, array.nbytes, torch.stream)
        return result

    def guards(*tensors, dynamic_dims_sizes, **_):
        is_sized = not any(None in sizes for sizes in dynamic_dims_sizes)

        def form(x):
            return x.dtype, (x.shape, x.stride()) if is_sized else len(x.shape)

        def forms(tensors):
            return [type(x) is Tensor and form(x) for x in tensors]

        known = forms(tensors)
        return SimpleNamespace(check=lambda *new: forms(new) == known)

    torch.__getattr__ = lambda name: name  # A dtype is its name.
    torch.Tensor = torch.empty_strided = Tensor
    torch.tensor, torch.stream = tensor, create_stream()
    torch.device, torch.is_grad_enabled = str, lambda: True
    torch.autograd = SimpleNamespace(graph=SimpleNamespace(increment_version=lambda _: None))
    torch._C = SimpleNamespace(
        _cuda_getCurrentRawStream=lambda _: torch.stream,
        _dynamo=SimpleNamespace(guards=SimpleNamespace(TensorGuards=guards)),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    return torch
