"""Refuses text that is cut short or past the limits, before MLIR's parser sees it."""

import re
from collections.abc import Iterator

import numpy as np

from ....dialects.support.limits import MAX_ALIAS_DEPTH, MAX_NESTING, MAX_OPS, MAX_TOKEN
from ....errors import CompileError
from ..text import place_in

_STRING = rb'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_NOT_CODE = re.compile(_STRING + rb"|//[^\n]*|->|>=|<=")
_DEPTH_CHANGE = np.array([(c in b"([{<") - (c in b")]}>") for c in range(256)], np.int8)
_CHUNK = 1 << 22
_WORD = re.compile(rb"[\w?]{0,%d}" % (MAX_TOKEN + 1))
_LONG_MAP = re.compile(rb"affine_(?:map|set)\s*<[^<>]{%d}" % (MAX_TOKEN + 1))
_ALIAS = re.compile(rb"[#!][\w$.-]+")
_DEFINITION = re.compile(rb"\n[ \t]*+(%s)[ \t]*=(.*)" % _ALIAS.pattern)

_Problem = tuple[int, str, str]
"""An offset, what is wrong there, and the way out."""


def screen(text: str, name: str) -> None:
    code = code_of(text)
    for check in _deep_brackets, _open_braces, _long_tokens, _deep_aliases:
        for offset, message, hint in check(code):
            raise CompileError(message, place_in(code, offset, name), hint)


def code_of(text: str) -> bytes:
    """With blanks for its strings, comments and arrows, so that each bracket is one."""
    return _NOT_CODE.sub(lambda match: b" " * min(len(match[0]), MAX_TOKEN), text.encode())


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
    if code.count(b"{") > code.count(b"}"):
        opened: list[int] = []
        for brace in re.finditer(rb"[{}]", code):
            if brace[0] == b"{":
                opened.append(brace.start())
            elif opened:
                opened.pop()
        yield opened[-1], "this brace is never closed", "see whether the file is cut short"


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
