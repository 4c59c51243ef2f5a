"""Diagnostics as ongrain-opt prints them, and as --verify-diagnostics matches them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..dialects.support.diagnostics import source_location
from ..dialects.support.mlir import ir
from ..errors import CompileError, SourceLocation

_EXPECTATION = re.compile(
    r"expected-(?P<severity>error|warning|remark|note)(?P<regex>-re)?\s*"
    r"(?:@(?P<where>[+-]\d+|above|below|unknown))?\s*\{\{(?P<text>.*)\}\}\s*$"
)


@dataclass(frozen=True)
class Diagnostic:
    severity: str
    message: str
    location: SourceLocation | None
    is_hint: bool = False
    """A hint is a note that a test may expect, but need not."""

    def render(self, file: str, lines: Sequence[str]) -> str:
        place = self.location
        if place is None or self.is_hint:
            return f"{self.severity}: {self.message}"
        place = replace(place, file=file) if place.file == "-" else place
        known = place.file == file and 0 < place.line <= len(lines)
        error = CompileError(self.message, place, None, lines[place.line - 1] if known else None)
        return f"{place}: {self.severity}" + str(error).removeprefix(f"{place}: error")


def from_mlir(diagnostic: ir.Diagnostic | ir.DiagnosticInfo) -> list[Diagnostic]:
    """A diagnostic and its notes, less the one that prints the op, which may hold all weights."""
    return [
        Diagnostic(each.severity.name.lower(), each.message, source_location(each.location))
        for each in (diagnostic, *diagnostic.notes)
        if not each.message.startswith("see current operation")
    ]


def from_failure(failure: CompileError | ir.MLIRError) -> list[Diagnostic]:
    if isinstance(failure, CompileError):
        error = Diagnostic("error", failure.message, failure.location)
        hint = [Diagnostic("note", failure.hint, failure.location, True)] if failure.hint else []
        return [error, *hint]
    found = [each for error in failure.error_diagnostics for each in from_mlir(error)]
    return found or [Diagnostic("error", failure.message, None)]


@dataclass(frozen=True)
class _Expectation:
    severity: str
    text: str
    pattern: re.Pattern[str]
    line: int | None
    written_at: SourceLocation

    def matches(self, diagnostic: Diagnostic) -> bool:
        line = diagnostic.location.line if diagnostic.location else None
        same = (diagnostic.severity, line) == (self.severity, self.line)
        return same and bool(self.pattern.search(diagnostic.message))


def mismatches(
    diagnostics: Sequence[Diagnostic], file: str, lines: Sequence[str], only_expected: bool
) -> list[Diagnostic]:
    """An error for each diagnostic that no comment expects, and for each comment left unmet."""
    expectations = list(_expectations(file, lines))
    unexpected = [
        replace(each, severity="error", message=f"unexpected {each.severity}: {each.message}")
        for each in diagnostics
        if not (only_expected or each.is_hint or any(e.matches(each) for e in expectations))
    ]
    unmet, unclaimed = [], list(diagnostics)
    for expected in expectations:
        if found := next(filter(expected.matches, unclaimed), None):
            unclaimed.remove(found)
        else:
            message = f'expected {expected.severity} "{expected.text}" was not produced'
            unmet.append(Diagnostic("error", message, expected.written_at))
    return unexpected + unmet


def _expectations(file: str, lines: Sequence[str]) -> Iterator[_Expectation]:
    comments = {
        number: found
        for number, line in enumerate(lines, 1)
        if (found := _EXPECTATION.search(line))
    }
    for number, found in comments.items():
        place = SourceLocation(file, number, found.start() + 1)
        line: int | None = number
        match found["where"]:
            case "above" | "below" as where:
                line = number
                while line in comments:
                    line += 1 if where == "below" else -1
            case "unknown":
                line = None
            case str() as offset:
                line = number + int(offset)
        yield _Expectation(found["severity"], found["text"], _pattern(found, place), line, place)


def _pattern(comment: re.Match[str], place: SourceLocation) -> re.Pattern[str]:
    """Plain text, but for the parts in double braces of an `expected-error-re`."""
    text = comment["text"]
    parts = re.split(r"\{\{(.*?\}*)\}\}", text) if comment["regex"] else [text]
    pattern = "".join(f"(?:{part})" if i % 2 else re.escape(part) for i, part in enumerate(parts))
    try:
        return re.compile(pattern)
    except re.error as failure:
        raise CompileError(f"invalid regular expression: {failure.msg}", place) from None
