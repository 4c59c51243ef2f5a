"""ONNX Runtime on the CPU, given what PyTorch exports."""

import logging
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from ongrain.compiler.runtime.pool import available_threads
from ongrain.tools.arrays import Array

from ..cases import Case
from . import Call, Prepared, as_tuple
from .pytorch import as_array, as_tensor

_OPSET = 23
"""It has ops for whole norms and for attention."""


def open_session(model: Any, threads: int) -> Any:
    """Of a path or of bytes. All graph optimizations are on by default."""
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    return runtime.InferenceSession(model, options, ["CPUExecutionProvider"])


class OnnxRuntime:
    name = "ONNX Runtime"

    def __init__(self) -> None:
        runtime, self._torch = import_module("onnxruntime"), import_module("torch")
        import_module("onnxscript")  # The exporter would only miss it at the first case.
        logging.getLogger("torch.onnx").setLevel(logging.ERROR)
        self.description = f"onnxruntime {runtime.__version__}, with bound results"

    def prepare(self, case: Case, inputs: Sequence[Array]) -> Prepared:
        model = self._export(case, inputs)
        session = open_session(model.SerializeToString(), available_threads())

        def bound() -> Call:
            binding, graph = session.io_binding(), model.graph
            arguments = [as_tensor(array) for array in inputs]
            results = [self._empty(value.type.tensor_type) for value in graph.output]
            _bind(binding.bind_input, graph.input, arguments)
            _bind(binding.bind_output, graph.output, results)

            def call(addressed_by_the_binding: object = arguments) -> list[Any]:
                session.run_with_iobinding(binding)
                return results

            return call

        return Prepared(tuple(map(as_array, bound()())), bound)

    def _export(self, case: Case, inputs: Sequence[Array]) -> Any:
        torch, function = self._torch, case.in_torch()

        class Module(torch.nn.Module):  # type: ignore[misc,name-defined]
            def forward(self, *tensors: Any) -> Any:
                return as_tuple(function(*tensors))

        tensors = tuple(torch.empty(x.shape, dtype=getattr(torch, x.dtype.name)) for x in inputs)
        with warnings.catch_warnings(action="ignore"):
            exported = torch.onnx.export(Module().eval(), tensors, opset_version=_OPSET)
        return exported.model_proto

    def _empty(self, kind: Any) -> Any:
        dtype = import_module("onnx").helper.tensor_dtype_to_np_dtype(kind.elem_type)
        shape = [dim.dim_value for dim in kind.shape.dim]
        return self._torch.empty(shape, dtype=getattr(self._torch, dtype.name))


def _bind(bind: Any, values: Sequence[Any], tensors: Sequence[Any]) -> None:
    """By address, since its NumPy interface has no bfloat16."""
    for value, tensor in zip(values, tensors, strict=True):
        element = value.type.tensor_type.elem_type
        bind(value.name, "cpu", 0, element, list(tensor.shape), tensor.data_ptr())
