"""What a step of the check is given, and how it ends."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ...errors import Error

OK, SLOW, SKIPPED = "ok", "slow", "skipped"
FAILED, CRASHED, HUNG, NOT_RUN = FAILURES = "FAILED", "CRASHED", "HUNG", "NOT RUN"


@dataclass(frozen=True)
class Setting:
    target: str
    quick: bool

    @property
    def is_gpu(self) -> bool:
        return self.target.startswith("cuda")

    @property
    def scale(self) -> int:
        """The factor on a case's outer extent. It is odd, so that edges stay ragged."""
        return 1 if self.quick else 47


class Note(Protocol):
    """Adds facts to the step's record, at once."""

    def __call__(self, **facts: Any) -> None: ...


class Verdict(NamedTuple):
    status: str
    summary: str


class Failure(Error):
    """The machine did something other than it should have."""


class Skipped(Exception):
    """The step needs what this machine does not have."""


@dataclass(frozen=True)
class Step:
    name: str
    """A group and a member, such as "product/f16"."""
    run: Callable[[Setting, Note], Verdict]
    """It goes to another process, so it is a module's function or a `partial` of one."""
    share: float = 1 / 8
    """Of the check's time. A step that takes longer is taken to hang."""

    @property
    def group(self) -> str:
        return self.name.partition("/")[0]
