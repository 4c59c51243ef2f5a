"""From the bytes of a file to text that MLIR's parser can safely be given."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from ...dialects.limits import MAX_ALIAS_DEPTH, MAX_NESTING, MAX_OPS, MAX_TOKEN
from ...errors import CompileError, SourceLocation

PARSED_TEXT = "-"
"""The file that MLIR's locations name when it parses from memory."""

_FENCE = re.compile(r"^[ \t]*(?:```|~~~).*$", re.MULTILINE)
_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*[mK]")
_BLANK = re.compile(r"(?:\s++|//.*+)*+")
_OPENING = re.compile(r'[#!%][\w$.-]++\s*[=:,]|"?[a-z_]\w*+\.[a-z_]|module\b|\{-#|\Z')
"""An alias, an op or its result, the file's resources, or the end."""
_STRING = rb'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_NOT_CODE = re.compile(_STRING + rb"|//[^\n]*|->|>=|<=")
_DEPTH_CHANGE = np.array([(c in b"([{<") - (c in b")]}>") for c in range(256)], np.int8)
_CHUNK = 1 << 22
_WORD = re.compile(rb"[\w?]{0,%d}" % (MAX_TOKEN + 1))
_LONG_MAP = re.compile(rb"affine_(?:map|set)\s*<[^<>]{%d}" % (MAX_TOKEN + 1))
_ALIAS = re.compile(rb"[#!][\w$.-]+")
_DEFINITION = re.compile(rb"\n[ \t]*+(%s)[ \t]*=(.*)" % _ALIAS.pattern)
_BROKEN_LIST = re.compile(
    rb"\)\s*(permutation|dimensions)\b(?!\s*=\s*\[\s*(-?\d{1,18}(\s*,\s*-?\d{1,18})*)?\s*\])"
)
_ESCAPE = re.compile(rb"\\(?:([0-9a-fA-F]{2})|.)")
_HIGH_ESCAPE = re.compile(rb"\\[89a-fA-F]")

_Problem = tuple[int, str, str]
"""An offset, what is wrong there, and the way out."""


def decode(data: bytes, name: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, carriage returns or a fence.

    A terminal's colours are dropped.
    """
    encoding = _encoding_of(data)
    if encoding == "utf-8-sig" and b"\0" in data:
        raise _not_text(name)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as failure:
        if encoding != "utf-8-sig" or re.search(rb"[\1-\10\16-\37]", data[:4096]):
            raise _not_text(name) from None
        raise CompileError(
            f"the byte {failure.object[failure.start]:#x} is not UTF-8",
            place_in(failure.object, failure.start, name),
            "save the file as UTF-8",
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
    """Gives an error that lies in this text the text's name, and the line."""
    if (place := error.location) and place.file in (PARSED_TEXT, name):
        error.location = replace(place, file=name) if place.line else None
        if error.source_line is None and text:
            error.source_line = line_of(text, place.line)
    return error


def line_of(text: str, number: int) -> str:
    """Empty if there is no such line. The rest, which may be gigabytes, is not split."""
    found = re.match(rf"(?:.*+\n){{{number - 1}}}+(.*)", text) if 0 < number <= len(text) else None
    return found[1] if found else ""


def _not_text(name: str) -> CompileError:
    return CompileError(
        f"{name} has binary data, and is neither MLIR text nor MLIR bytecode nor a known model",
        hint="export the model as StableHLO, TOSA, linalg, HLO text, ONNX or .pt2",
    )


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


def check_limits(text: str, name: str) -> None:
    """Refuses what would crash the parser, or keep it busy for minutes."""
    _check_opening(text, name)
    data = text.encode()
    code = _NOT_CODE.sub(lambda match: b" " * min(len(match[0]), MAX_TOKEN), data)
    for check in _deep_brackets, _open_braces, _long_tokens, _deep_aliases, _broken_lists:
        for offset, message, hint in check(code):
            raise CompileError(message, place_in(code, offset, name), hint)
    _check_locations(data, name)


def _check_opening(text: str, name: str) -> None:
    """The first word gives away most files of something else, however large they are."""
    blank = _BLANK.match(text)
    if blank and not _OPENING.match(text, blank.end()):
        raise CompileError(
            f"{name} does not start as MLIR or HLO text does",
            place_in(before := blank[0].encode(), len(before), name),
            "start it with module, func.func or HloModule, or put the IR in a Markdown code block",
        )


def _check_locations(data: bytes, name: str) -> None:
    """The bindings abort the process when they are asked for a name that is not UTF-8."""
    for location in re.finditer(rb"\bloc\(.*", data) if _HIGH_ESCAPE.search(data) else ():
        try:
            _ESCAPE.sub(
                lambda found: bytes.fromhex((found[1] or b"20").decode()), location[0]
            ).decode()
        except UnicodeDecodeError:
            place, hint = place_in(data, location.start(), name), "print the IR without locations"
            raise CompileError("a name in this location is not UTF-8", place, hint) from None


def place_in(data: bytes, offset: int, name: str) -> SourceLocation:
    line, column = data.count(b"\n", 0, offset) + 1, offset - data.rfind(b"\n", 0, offset)
    return SourceLocation(name, line, column)


def _deep_brackets(code: bytes) -> Iterator[_Problem]:
    depth = 0
    for start in range(0, len(code), _CHUNK):
        changes = _DEPTH_CHANGE[np.frombuffer(code[start : start + _CHUNK], np.uint8)]
        brackets = np.flatnonzero(changes)
        for offset in brackets[depth + np.cumsum(changes[brackets]) > MAX_NESTING]:
            hint = "look for brackets that are never closed, or flatten the nested regions"
            yield start + int(offset), f"brackets are nested more than {MAX_NESTING} deep", hint
        depth += int(changes.sum())


def _open_braces(code: bytes) -> Iterator[_Problem]:
    """Not every op's parser survives the end of a file."""
    if code.count(b"{") > code.count(b"}"):
        opened: list[int] = []
        for brace in re.finditer(rb"[{}]", code):
            if brace[0] == b"{":
                opened.append(brace.start())
            elif opened:
                opened.pop()
        yield opened[-1], "this brace is never closed", "see whether the file is cut short"


def _broken_lists(code: bytes) -> Iterator[_Problem]:
    """linalg's parsers go on after failing to read these."""
    for found in _BROKEN_LIST.finditer(code) if b"linalg." in code else ():
        yield found.start(1), "expected a list of dimensions", f"write {found[1].decode()} = [1, 0]"


def _long_tokens(code: bytes) -> Iterator[_Problem]:
    limit = f"is longer than {MAX_TOKEN} characters"
    for at in range(MAX_TOKEN, len(code), MAX_TOKEN):  # A longer word covers one of these.
        before, after = _WORD.match(code[at - MAX_TOKEN : at][::-1]), _WORD.match(code, at)
        if before and after and len(before[0]) + len(after[0]) > MAX_TOKEN:
            yield at - len(before[0]), f"this number, shape or name {limit}", "shorten it"
    for found in _LONG_MAP.finditer(code):
        yield found.start(), f"this affine map {limit}", "simplify it"


def _deep_aliases(code: bytes) -> Iterator[_Problem]:
    depths: dict[bytes, int] = {}
    sizes: dict[bytes, int] = {}
    for definition in _DEFINITION.finditer(b"\n" + code):
        alias, used = definition[1], [n for n in _ALIAS.findall(definition[2]) if n in depths]
        depths[alias] = 1 + max((depths[each] for each in used), default=0)
        sizes[alias] = 1 + sum(sizes[each] for each in used)
        if depths[alias] > MAX_ALIAS_DEPTH or sizes[alias] > MAX_OPS:
            message = f"aliases nest over {MAX_ALIAS_DEPTH} deep, or grow past {MAX_OPS:,} parts"
            yield (
                definition.start(1) - 1,
                message,
                "flatten them, or print the IR without locations",
            )
