"""The predict pass: what the report can say of a kernel before it has run."""

from dataclasses import dataclass

from ...dialects.support.attributes import from_attribute, to_attribute
from ...dialects.support.entry import entry_function, target_of, tensor_labels
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, name_of
from ..analysis.layouts import Layouts
from ..backend import backend_of
from ..support.base import Pass
from .arithmetic import multiply_add_rate
from .exceptions import find_exceptions
from .least_bytes import least_bytes


@dataclass(frozen=True)
class Predict(Pass):
    """Adds to each kernel's report its exceptions, its lower bounds and, on a GPU, its counters."""

    name = "predict"

    def run(self, module: ir.Module) -> None:
        function, backend = entry_function(module), backend_of(target_of(module))
        layouts, labels = Layouts(function), tensor_labels(function)
        for kernel in (op for op in body_of(function) if name_of(op) == "tile.kernel"):
            report = from_attribute(kernel.report) | backend.counters(kernel, layouts)
            report["exceptions"] = find_exceptions(kernel, layouts, labels)
            report["least_bytes"] = least_bytes(kernel, layouts)
            report["multiply_add_rate"] = multiply_add_rate(kernel, backend.target)
            kernel.attributes["report"] = to_attribute(report)
