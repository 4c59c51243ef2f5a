"""The `onnx.backend` interface."""

import unittest
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from ....dialects.support.constants import Array
from ....errors import CompileError, RunError
from ...api import compile
from ...program import Program
from ...runtime.driver import visible_architecture
from .node import CONTROL_FLOW, DependsOnData
from .reading import inputs_of, open_model


class Unsupported(CompileError, unittest.SkipTest):
    """ONNX's test runner counts this as a skip. The exception that it suggests counts as a pass."""


class PreparedModel(base.BackendRep):  # type: ignore[misc]
    """Compiles at the first run with each set of shapes.

    Where a shape depends on an input's data, as a Reshape's may, it also compiles for each value.
    """

    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        self._model, self._options = model, options
        self._names = [each.name for each in inputs_of(model)]
        self._results = base.namedtupledict("Outputs", [each.name for each in model.graph.output])
        self._fixed: set[str] = set()
        self._programs: dict[object, Program] = {}

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """Takes an array, a list of arrays, or a dictionary of them by name."""
        arrays = self._by_name(inputs)
        try:
            program = self._program(arrays)
        except CompileError as error:
            raise Unsupported(error.message, error.location, error.hint) from None
        results = program(*(array for name, array in arrays.items() if name not in self._fixed))
        results = results if isinstance(results, tuple) else (results,)
        named: tuple[Any, ...] = self._results(*map(np.asarray, results))
        return named

    def _by_name(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            inputs = dict(zip_longest(self._names, listed))
        if {name for name, given in inputs.items() if given is not None} != set(self._names):
            raise RunError(f"the model takes exactly these inputs: {', '.join(self._names)}")
        return {name: _as_array(inputs[name]) for name in self._names}

    def _program(self, arrays: Mapping[str, Array]) -> Program:
        while True:
            constants = {name: arrays[name] for name in sorted(self._fixed)}
            key = (
                tuple(array.shape for array in arrays.values()),
                tuple((name, array.tobytes()) for name, array in constants.items()),
            )
            try:
                if key not in self._programs:
                    self._programs[key] = compile(
                        self._model, example_inputs=arrays, constants=constants, **self._options
                    )
                return self._programs[key]
            except DependsOnData as error:
                # An input that is more than a list of sizes is data, and never folded unasked.
                if any(name == CONTROL_FLOW or arrays[name].ndim > 1 for name in error.names):
                    raise
                self._fixed.update(error.names)


def _as_array(given: Any) -> Array:
    is_stored = isinstance(given, onnx.TensorProto)
    return np.asarray(onnx.numpy_helper.to_array(given) if is_stored else given)


class Backend(base.Backend):  # type: ignore[misc]
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> PreparedModel:
        """The options are those of `ongrain.compile`."""
        if not cls.supports_device(device):
            hint = 'use "CPU", or "CUDA" where there is a GPU'
            raise Unsupported(f"there is no device {device!r}", hint=hint)
        try:
            open_model(model, None, None)
        except CompileError as error:
            raise Unsupported(error.message, error.location, error.hint) from None
        for tolerance in "rtol", "atol":  # ONNX's test runner passes on its own settings.
            options.pop(tolerance, None)
        return PreparedModel(model, {"target": device.partition(":")[0].lower(), **options})

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Sequence[Any],
        device: str = "CPU",
        outputs_info: Any = None,
        opset_version: int | None = None,
        **options: Any,
    ) -> tuple[Any, ...]:
        make = onnx.helper
        arrays = dict(zip(filter(None, node.input), map(_as_array, inputs), strict=False))
        declared = [
            make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in arrays.items()
        ]
        results = [make.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = make.make_opsetid(node.domain, opset_version or onnx.defs.onnx_opset_version())
        graph = make.make_graph([node], node.op_type, declared, results)
        model = make.make_model(graph, opset_imports=[opset])
        return cls.prepare(model, device, **options).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU" or (device in ("CUDA", "CUDA:0") and bool(visible_architecture()))
