"""From the bytes of a file to text, and from a place in that text to an error's line."""

import json
import re
from dataclasses import replace
from itertools import islice

from ...errors import CompileError, SourceLocation

PARSED_TEXT = "-"
"""The file that MLIR's locations name when it parses from memory."""

_FENCE = re.compile(r"^[ \t]*(?:```|~~~).*$", re.MULTILINE)
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*[mK]")


def decode(data: bytes, name: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, carriage returns or a fence.

    A terminal's colours are dropped.
    """
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as failure:
        if b"\0" in data:
            raise _not_text(name) from None
        raise CompileError(
            f"the byte {failure.object[failure.start]:#x} is not UTF-8",
            place_in(failure.object, failure.start, name),
            "save the file as UTF-8, if it is text",
        ) from None
    if "\0" in text:
        raise _not_text(name)
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if "\x1b" in text:
        text = _COLOUR_CODE.sub("", text)
    # A web page indents with no-break spaces.
    return _without_fence(text.replace("\xa0", " "), name)


def point_at(error: CompileError, name: str, text: str) -> CompileError:
    """Gives an error that lies in this text the text's name, and the line.

    One that has no place gets the whole file.
    """
    if (place := error.location) and place.file in (PARSED_TEXT, name) and not place.node:
        error.location = replace(place, file=name) if place.line else None
        if error.source_line is None and text and place.line:
            error.source_line = line_of(text, place.line)
    if not error.location and not name.startswith("<") and name not in error.message:
        error.location = SourceLocation(name)
    return error


def line_of(text: str, number: int) -> str:
    """Empty if there is no such line. The rest, which may be gigabytes, is not split."""
    found = re.match(rf"(?:.*+\n){{{number - 1}}}+(.*)", text) if 0 < number <= len(text) else None
    return found[1] if found else ""


def place_in(data: bytes, offset: int, name: str) -> SourceLocation:
    line, column = data.count(b"\n", 0, offset) + 1, offset - data.rfind(b"\n", 0, offset)
    return SourceLocation(name, line, column)


def _not_text(name: str) -> CompileError:
    return CompileError(
        f"{name} has binary data, and is neither MLIR text nor MLIR bytecode nor a known model",
        hint="export the model as StableHLO, TOSA, linalg, HLO text, ONNX or .pt2",
    )


def _without_fence(text: str, name: str) -> str:
    """What is inside a Markdown code block, on the lines where it was."""
    fences = list(islice(_FENCE.finditer(text), 3)) if "```" in text or "~~~" in text else []
    if not fences:
        return text
    start, end = fences[0].end(), fences[1].start() if fences[1:] else len(text)
    if fences[2:]:
        raise CompileError(
            "there is more than one Markdown code block",
            SourceLocation(name, text.count("\n", 0, fences[2].start()) + 1, 1),
            "keep only the block that has the IR",
        )
    if not fences[1:] and not text[start:].strip():  # Only the closing fence was copied.
        return text[: fences[0].start()]
    return "\n" * text.count("\n", 0, start) + text[start:end]
