"""Reads a source in a child process first, where MLIR might crash on it.

That is so of any bytecode, which may be damaged, and of text with certain numbers, which some ops'
parsers and verifiers use before they check them. Other text is spared the child's second.
"""

import re
import subprocess
import sys

from ...errors import CompileError
from .text import place_in

_SECONDS, _BYTES_A_SECOND = 30, 10 << 20
_CHILD = """
import sys
sys.path[:] = sys.argv[1:]
from ongrain.compiler.frontends.parsing import parse_bytecode, parse_text
from ongrain.dialects.context import mlir_context
from ongrain.dialects.diagnostics import source_location
from ongrain.dialects.ops import nested_ops
from ongrain.passes.select_entry import SelectEntry
data = sys.stdin.buffer.read()
with mlir_context():
    is_bytecode = data.startswith(b"ML\\xefR")
    module = parse_bytecode(data, "") if is_bytecode else parse_text(data.decode(), "")
    SelectEntry().run(module)
    for op in nested_ops(module.operation):
        source_location(op.location)
"""
_DOUBTFUL_NUMBERS = {
    "tensor.pad": r"(?:low|high)\b[^\]>]*?(-?9223372036854775808|0x8000000000000000)",
    "tensor.concat": r"dim\s*[(=]\s*(-\s*\d+|\d{19,}|0x)",
    "chlo.broadcast_": r"broadcast_dimensions\s*=[^>]*?(-\s*\d+|\d{19,}|0x)",
    "top": r"k\s*=\s*(-\s*\d+|\d{19,}|0x)",
    "conv": r"(?:dim_numbers\s*=\s*|hlo\.conv<)[][\w\s,?>-]*?(\d{4,}|0x)",
}
"""For a word of an op's name, the pattern of a number that may kill its parser or verifier."""


def try_bytecode(data: bytes, name: str) -> None:
    if not _survives_reading(data):
        raise CompileError(f"{name} is damaged bytecode", hint="export it again, or as text")


def try_text(text: str, name: str) -> None:
    patterns = (pattern for word, pattern in _DOUBTFUL_NUMBERS.items() if word in text)
    doubtful = next(filter(None, (re.search(pattern, text) for pattern in patterns)), None)
    if doubtful and not _survives_reading(text.encode()):
        before = text[: doubtful.start(1)].encode()
        raise CompileError(
            "this number is out of range, and MLIR cannot read it",
            place_in(before, len(before), name),
            "give an axis, a count or an amount that fits the op's tensors",
        )


def _survives_reading(data: bytes) -> bool:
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
