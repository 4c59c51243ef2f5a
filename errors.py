"""The only exceptions that a user's mistake raises, and one for ongrain's own."""

import os
import traceback
from collections.abc import Sequence
from dataclasses import dataclass

_MOST_PLACES = 5


@dataclass(frozen=True)
class SourceLocation:
    """A place in a source file. Lines and columns count from 1, and are 0 where there are none."""

    file: str
    line: int = 0
    column: int = 0
    node: str = ""
    """In a graph that is not text."""

    def __str__(self) -> str:
        if self.line:
            return f"{self.file}:{self.line}:{self.column}"
        return f"{self.file}, node {self.node!r}" if self.node else self.file


class Error(Exception):
    """The base of ongrain's errors."""


class CompileError(Error):
    """A source or an option is wrong or unsupported.

    It prints as a compiler's diagnostic: location, message, source line, and the way out.
    """

    def __init__(
        self,
        message: str,
        location: SourceLocation | None = None,
        hint: str | None = None,
        source_line: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        self.hint = hint
        self.source_line = source_line

    def __str__(self) -> str:
        prefix = f"{self.location}: " if self.location else ""
        lines = [f"{prefix}error: {self.message}"]
        if self.location and self.source_line is not None:
            lines += _excerpt(self.source_line, self.location.column)
        if self.hint:
            lines.append(f"note: {self.hint}")
        return "\n".join(lines)


class StaticSizeError(CompileError):
    """An op needs to know sizes that are symbolic. It would compile if they were fixed."""

    symbols: Sequence[str] = ()


def all_at_once(errors: Sequence[CompileError]) -> CompileError:
    """The first of several refusals, rewritten to list them all. Equal ones are counted."""
    first, places = errors[0], dict[str, list[SourceLocation | None]]()
    if len(errors) == 1:
        return first
    for error in errors:
        places.setdefault(error.message, []).append(error.location)
    lines = [f"{len(errors)} ops are refused"]
    for message, found in places.items():
        names = list(dict.fromkeys(repr(at.node) if at.node else str(at) for at in found if at))
        if len(names) > _MOST_PLACES:
            names[_MOST_PLACES:] = [f"and {len(names) - _MOST_PLACES} more"]
        lines.append(f"{len(found):5} x {message}")
        lines += [f"        at {', '.join(names)}"] * bool(names)
    first.message = "\n".join(lines)
    first.hint = "\nnote: ".join(dict.fromkeys(error.hint for error in errors if error.hint))
    return first


class RunError(Error):
    """A program was called wrongly, or failed while it ran."""


class InternalError(Error):
    """A fault of ongrain's own. `replay` is a command that repeats it, if there is one."""

    def __init__(self, failure: BaseException, replay: str | None = None, holds: str = "") -> None:
        super().__init__(failure, replay, holds)
        self.replay = replay
        self._holds = holds
        self._failure = f"{type(failure).__name__}: {failure}"
        frames = reversed(traceback.extract_tb(failure.__traceback__)[-4:])
        self._places = [f"{os.path.basename(f.filename)}:{f.lineno} in {f.name}" for f in frames]

    def __str__(self) -> str:
        lines = [f"internal error: {self._failure}", f"raised at {', from '.join(self._places)}"]
        if self.replay:
            lines.append(f"this repeats it: {self.replay}")
            lines.append(f"that file has the model's graph {self._holds}")
        lines.append("this is a bug in ongrain; please report it with the command and its input")
        return "\nnote: ".join(lines)


def _excerpt(line: str, column: int, width: int = 200) -> list[str]:
    """The line and a caret under the column. A line of weights can be megabytes long."""
    start = max(0, column - 1 - width // 2) if len(line) > width else 0
    shown = line[start : start + width] + ("..." if len(line) > start + width else "")
    return [shown, " " * (column - 1 - start) + "^"]
