"""From the bytes of a file to text that MLIR's parser can safely be given."""

import codecs
import re

import numpy as np

from ...errors import CompileError, SourceLocation

MAX_NESTING = 200
"""MLIR's parser recurses on brackets, and overflows its stack at a few thousand."""

_STRING = rb'"[^"\\\n]*(?:\\.[^"\\\n]*)*"'
_NOT_BRACKETS = re.compile(_STRING + rb"|//[^\n]*|->|>=|<=")
_DEPTH_CHANGE = np.array([(c in b"([{<") - (c in b")]}>") for c in range(256)], np.int8)


def decode(data: bytes, name: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark and carriage returns."""
    try:
        text = data.decode(_encoding_of(data))
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise CompileError(
            f"{name} is neither MLIR text nor MLIR bytecode",
            hint="export the model as StableHLO, TOSA or linalg on tensors; save text as UTF-8",
        )
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _encoding_of(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a mark, UTF-16 shows in the zero half of the ASCII characters that IR starts with.
    for encoding, pattern in ("utf-16-le", rb"([\t-~]\0){4}"), ("utf-16-be", rb"(\0[\t-~]){4}"):
        if re.match(pattern, data):
            return encoding
    return "utf-8-sig"


def check_nesting(text: str, name: str) -> None:
    code = _NOT_BRACKETS.sub(lambda match: b" " * len(match[0]), text.encode())
    changes = _DEPTH_CHANGE[np.frombuffer(code, np.uint8)]
    brackets = np.flatnonzero(changes)
    too_deep = brackets[np.cumsum(changes[brackets]) > MAX_NESTING]
    if too_deep.size:
        offset = int(too_deep[0])
        line, column = code.count(b"\n", 0, offset) + 1, offset - code.rfind(b"\n", 0, offset)
        raise CompileError(
            f"brackets are nested more than {MAX_NESTING} deep",
            SourceLocation(name, line, column),
            "look for brackets that are never closed, or flatten the nested regions",
        )
