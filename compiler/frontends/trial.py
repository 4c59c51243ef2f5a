"""Reads bytecode in a child process first, since MLIR's reader can crash on a damaged file."""

import subprocess
import sys

_SECONDS, _BYTES_A_SECOND = 30, 10 << 20
_CHILD = """
import sys
sys.path[:] = sys.argv[1:]
from ongrain.compiler.frontends.source import Source
from ongrain.dialects.context import mlir_context
from ongrain.dialects.diagnostics import source_location
from ongrain.dialects.ops import nested_ops
from ongrain.passes.select_entry import SelectEntry
with mlir_context():
    module = Source("", sys.stdin.buffer.read()).parse()
    SelectEntry().run(module)
    for op in nested_ops(module.operation):
        source_location(op.location)
"""


def survives_reading(data: bytes) -> bool:
    """An ordinary error counts as surviving, and is left for the real reading to report."""
    command = [sys.executable, "-c", _CHILD, *map(str, sys.path)]
    seconds = _SECONDS + len(data) / _BYTES_A_SECOND
    try:
        child = subprocess.run(command, input=data, capture_output=True, timeout=seconds)
    except subprocess.TimeoutExpired:
        return False
    except OSError:
        return True  # An embedded Python may have no executable to start.
    return child.returncode >= 0
