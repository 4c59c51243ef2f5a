"""XLA's HLO text: a whole module from a dump, or only the computations of one fusion."""

import re
import subprocess
import sys
from importlib.metadata import version
from typing import Any

from ...errors import CompileError, SourceLocation
from . import hlo_converter
from .hlo_converter import CONVERTED, REFUSED
from .model import Imported, Model, import_framework
from .source import Source
from .text import point_at

_REFUSALS = {
    r"constant\(\s*\{\.\.\.\}\s*\)": (
        "the dump left out this constant's data",
        "dump with --xla_dump_large_constants, or make it a parameter",
    ),
    r"\]\{[\d,]*:[^}]*\bT\(": (
        "tiled layouts are not supported",
        "remove the :T(...) from each layout, or dump the module for a GPU or a CPU",
    ),
}
_STRINGS_AND_COMMENTS = re.compile(r'"(?:[^"\\\n]|\\.)*"|//[^\n]*')
_CORRECT_IT = "paste a whole module, or a computation after all those that it calls"


def open_model(source: Source, example_inputs: Any, constants: Any, dynamic_shapes: Any) -> Model:
    import_framework("jaxlib", "jax")
    return Model(lambda: _lower(source), identity=(source.name, source.data, version("jaxlib")))


def _lower(source: Source) -> Imported:
    code = _STRINGS_AND_COMMENTS.sub(lambda found: " " * len(found[0]), source.text)
    for pattern, (message, hint) in _REFUSALS.items():
        if found := re.search(pattern, code):
            start = found.start()
            line, column = code.count("\n", 0, start) + 1, start - code.rfind("\n", 0, start)
            raise _error(source, message, hint, line, column)
    # -P keeps this folder, with its jax.py, out of the child's path.
    command = [sys.executable, "-P", hlo_converter.__file__, re.sub(r'["\\]', "/", source.name)]
    child = subprocess.run(command, input=source.text.encode(), capture_output=True)
    if not child.stdout.endswith(CONVERTED):
        raise _failure(source, child)
    return Imported(Source(f"{source.name} as MLIR", child.stdout.removesuffix(CONVERTED)))


def _failure(source: Source, child: subprocess.CompletedProcess[bytes]) -> CompileError:
    if not child.stdout.endswith(REFUSED):
        lines = child.stderr.decode(errors="replace").splitlines() or ["it crashed"]
        reason = next((line[line.find("Check") :] for line in lines if "Check" in line), lines[-1])
        return CompileError(f"XLA cannot read {source.name}: {reason}", hint=_CORRECT_IT)
    reason = child.stdout.removesuffix(REFUSED).decode(errors="replace")
    if found := re.search(r"(\d+):(\d+): error: (?:Syntax error:\n)?(.*)", reason):
        return _error(source, found[3], _CORRECT_IT, int(found[1]), int(found[2]))
    return CompileError(f"{source.name} is not valid HLO: {reason}", hint=_CORRECT_IT)


def _error(source: Source, message: str, hint: str, line: int, column: int) -> CompileError:
    place = SourceLocation(source.name, line, max(column, 1))
    return point_at(CompileError(message, place, hint), source.name, source.text)
