"""ONNX models. This module is also a back end in the sense of `onnx.backend`.

Each node becomes StableHLO by a rule in `rules/`, or else by the body that the standard gives for
its op. No native importer is involved, so no model can crash the process.
"""

from ..model import import_framework

import_framework("onnx", "onnx")

from .backend import Backend  # noqa: E402
from .parts import part_of  # noqa: E402
from .reading import open_model  # noqa: E402

is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device

__all__ = [
    "Backend",
    "is_compatible",
    "open_model",
    "part_of",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]
