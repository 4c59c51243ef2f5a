"""What torch.compile has sent through ongrain in this process, and the warnings about it."""

import warnings
from collections import deque
from dataclasses import dataclass, field

from torch.fx import Node

from ....errors import CompileError, SourceLocation
from ...report import Report
from .shaped import location_of, op_name

WHOLE_GRAPH = "the whole graph"
_MANY_COMPILES = 6


@dataclass(frozen=True)
class Fallback:
    """An op that runs in eager mode because it cannot be compiled."""

    op: str
    reason: str
    location: SourceLocation | None

    @staticmethod
    def of(node: Node, refusal: Exception) -> "Fallback":
        return Fallback(op_name(node), str(refusal), location_of(node))

    def as_error(self, way_out: str = "express it with other ops") -> CompileError:
        hint = f'{way_out}, or let torch.compile(..., backend="ongrain") run it, with "fallback" on'
        return CompileError(f"{self.op} cannot be compiled: {self.reason}", self.location, hint)


@dataclass(frozen=True)
class Compilation:
    """One graph, compiled for some shapes."""

    function: str
    kind: str
    """One of "inference", "forward" and "backward"."""
    inputs: dict[str, str]
    """What it is specialized for: each input's type and strides, or its value."""
    reports: list[Report] = field(default_factory=list)
    """One for each program. Eager ops may stand between two."""
    fallbacks: list[Fallback] = field(default_factory=list)
    symbols: list[str] = field(default_factory=list)
    """The sizes that may vary."""
    fixed: dict[str, str] = field(default_factory=dict)
    """For each size that Dynamo left symbolic and that had to be fixed, why."""


_HISTORY: deque[Compilation] = deque(maxlen=1024)


def history() -> list[Compilation]:
    """The latest 1,024 compilations, oldest first."""
    return list(_HISTORY)


def clear_history() -> None:
    _HISTORY.clear()


class Watch:
    """Follows one Python function through its compilations, so that each warning comes once."""

    def __init__(self, function: str) -> None:
        self.function = function
        self._reported: set[str] = set()
        self._noted: set[Fallback] = set()
        self._count = 0
        self._last_inputs: dict[str, str] = {}

    def note(self, record: Compilation) -> None:
        _HISTORY.append(record)
        for fallback in record.fallbacks:
            place = f" ({fallback.location})" if fallback.location else ""
            self.warn(
                fallback.op,
                f"{fallback.op}{place} runs in eager mode: {fallback.reason}. "
                'With options={"fallback": False} this is an error.',
            )
        if record.kind == "backward" or (record.symbols and not record.fixed):
            return
        self._count += 1
        if self._count == _MANY_COMPILES:
            advice = "Avoid dynamic=False, and pass numbers that change as tensors."
            if reason := next(iter(record.fixed.values()), None):
                advice = f"Pad inputs to a few sizes, since {reason}."
            self.warn(
                "recompiles",
                f"{self.function} has been compiled {self._count} times for fixed sizes, last "
                f"because {_difference(self._last_inputs, record.inputs)}. {advice}",
            )
        self._last_inputs = record.inputs

    def note_once(self, fallback: Fallback) -> None:
        """For calls that run in eager mode, though others of the same graph may not."""
        if fallback not in self._noted:
            self._noted.add(fallback)
            self.note(Compilation(self.function, "forward", {}, fallbacks=[fallback]))

    def warn(self, subject: str, message: str) -> None:
        if subject not in self._reported:
            self._reported.add(subject)
            warnings.warn(f"ongrain: {message}", stacklevel=2)


def _difference(old: dict[str, str], new: dict[str, str]) -> str:
    changes = [
        f"{name} changed from {old[name]} to {now}"
        for name, now in new.items()
        if old.get(name, now) != now
    ]
    # A size that varies is an input too, but the tensor that has it says more.
    telling = sorted(changes, key=lambda change: "strides" not in change)
    return " and ".join(telling[:2]) or "a guard failed, which TORCH_LOGS=recompiles shows"
