"""What the compiler decided, and why, as plain data."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class KernelReport:
    name: str
    ops: list[str]
    """The source's ops that the kernel carries out."""
    reason: str
    """Why the kernel ends where it does."""
    moves_only: bool
    exceptions: list[str]
    """Accesses that the graph itself scatters, which need not be on grain."""
    bytes: int
    """The size of the tensors that it reads and writes."""


@dataclass(frozen=True)
class CopyReport:
    """A kernel that only moves data."""

    kernel: str
    bytes: int
    cause: str


@dataclass(frozen=True)
class ConcatReport:
    shape: list[int]
    axis: int
    operands: int
    bytes: int
    lowering: str
    """One of "strided writes", "read in place" and "one kernel"."""


@dataclass(frozen=True)
class Report:
    kernels: list[KernelReport]
    temp_bytes: int
    copies: list[CopyReport]
    concats: list[ConcatReport]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
