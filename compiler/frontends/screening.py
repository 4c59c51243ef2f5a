"""Refuses text that would crash MLIR's parser, or keep it busy for minutes."""

import re
from collections.abc import Iterator

import numpy as np

from ...dialects.limits import MAX_ALIAS_DEPTH, MAX_NESTING, MAX_OPS, MAX_TOKEN
from ...errors import CompileError
from .text import place_in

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


def screen(text: str, name: str) -> None:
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
