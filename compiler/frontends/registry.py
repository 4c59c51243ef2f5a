"""Which front end reads a source. None is imported until a source needs it."""

import importlib
import os
import re
from typing import Any

from ...errors import CompileError
from ...isolation import isolated
from .model import Imported, Model
from .source import Source

_BY_PACKAGE = {
    "torch": "pytorch",
    **dict.fromkeys(("jax", "jaxlib"), "jax"),
    **dict.fromkeys(("onnx", "onnx_ml_pb2"), "onnx"),
}
_ZIP = b"PK\x03\x04"
_ONNX = re.compile(rb"\x08[\x01-\x1f]")  # Protobuf's field 1, the IR version.
_FLATBUFFER = re.compile(rb"(?s)[^\0]\0\0\0")
_PORTABLE_ARTIFACT = re.compile(rb"(?s)ML\xefR.StableHLO_v")
_HLO = re.compile(
    r"^[ \t]*(HloModule\s|(ROOT\s+)?%?[\w.-]+ *= *\(*(pred|[a-z]+\d+\w*)\[)", re.MULTILINE
)
"""A module's header, or an instruction up to its shape: a fusion may be pasted by itself."""
_HEAD = 1 << 20


def open_model(
    given: object, example_inputs: Any = None, constants: Any = None, dynamic_shapes: Any = None
) -> Model:
    source = given
    if not (name := _object_front_end(given)):
        source = read = Source.read(given)
        if not (name := _file_front_end(read)):
            return Model(lambda: Imported(read))
    front_end = isolated(importlib.import_module, f".{name}", __package__)
    model: Model = front_end.open_model(source, example_inputs, constants, dynamic_shapes)
    return model


def _object_front_end(given: object) -> str | None:
    if isinstance(given, str | os.PathLike):
        return None
    packages = (kind.__module__.partition(".")[0] for kind in type(given).__mro__)
    return next((_BY_PACKAGE[package] for package in packages if package in _BY_PACKAGE), None)


def _file_front_end(source: Source) -> str | None:
    if source.data.startswith(_ZIP):
        # The user, and not whoever made the file, decides whether PyTorch sees it.
        if source.path and source.path.suffix.lower() == ".pt2":
            return "pytorch"
        raise CompileError(
            f"{source.name} is a zip archive, as PyTorch's files are, but is not named as one",
            hint="if it is from torch.export.save, pass it as a file whose name ends in .pt2",
        )
    if _ONNX.match(source.data):
        return "onnx"
    if _FLATBUFFER.match(source.data) and _PORTABLE_ARTIFACT.search(source.data):
        return "jax"
    return "hlo" if _HLO.search(source.text, endpos=_HEAD) else None
