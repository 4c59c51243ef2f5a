"""What the compiler decided, and why, as plain data. docs/report.md explains each field."""

import re
from dataclasses import asdict, dataclass, field
from typing import Any

_HEAVY_OPS = "conv(?!ert)|dot|matmul", "reduce"


@dataclass(frozen=True)
class Prediction:
    """The simulator's counters, as worked out from the index maps."""

    global_bytes: int
    global_requests: int
    load_efficiency: float
    store_efficiency: float
    dram_bytes: int
    dram_efficiency: float
    shared_wavefronts: int
    bank_conflicts: int
    instructions: int
    on_grain: bool


@dataclass(frozen=True)
class Occupancy:
    blocks: int
    resident_blocks: int
    """How many fit on one SM."""
    bytes_in_flight: int
    """What the blocks on one SM load before they wait."""
    last_wave_fill: float
    fills_gpu: bool
    """Whether the first three are enough to keep memory busy."""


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
    predicted: Prediction | None
    """None on a CPU, and where data decides an address."""
    modelled: Occupancy | None
    """None on a CPU."""
    locations: list[str] = field(default_factory=list)
    """Of each op in the source; empty where that is not known."""
    reads: list[int] = field(default_factory=list)
    writes: list[int] = field(default_factory=list)
    """Positions in the report's tensors. Together they are the kernel's pointers."""
    least_bytes: int = 0
    """What it would move if it read each byte that it needs once, and wrote each once."""
    distance: float | None = None
    """Its predicted bytes of DRAM, over the least."""
    misses: list[str] = field(default_factory=list)
    """The bounds of the guarantee that it is predicted to break, if the guarantee covers it."""
    layers: list[str] = field(default_factory=list)
    """The model's own name for each op; empty where it has none."""
    multiply_adds: int = 0
    """The terms of its sums of products."""
    multiply_add_expression: str = ""
    """For those, if they are symbolic."""
    multiply_add_rate: float = 0
    """How many a second the target's data allows, by the instruction that it uses."""

    @property
    def main_layers(self) -> list[str]:
        """Those of its products or else its reductions, or else that of its last op with one."""
        named = [(op, layer) for op, layer in zip(self.ops, self.layers, strict=False) if layer]
        for pattern in _HEAVY_OPS:
            if heavy := [layer for op, layer in named if re.search(pattern, op)]:
                return list(dict.fromkeys(heavy))
        return [layer for _, layer in named[-1:]]

    @property
    def layer(self) -> str:
        return next(iter(self.main_layers), "")


@dataclass(frozen=True)
class TensorReport:
    """A tensor that is in memory."""

    name: str
    role: str
    """One of "argument", "result", "constant" and "temporary"."""
    element: str
    shape: list[int]
    layout: str
    strides: list[int]
    offset: int
    bytes: int
    origin: str
    """What makes it, if no kernel does: a concat of pieces in place, a call, a loop or a branch."""
    sources: list[int]
    """The tensors that it is then made from."""
    shape_expressions: list[str] = field(default_factory=list)
    """For each axis, if any is symbolic."""

    @property
    def type(self) -> str:
        return f"{self.element}[{','.join(self.shape_expressions or map(str, self.shape))}]"


@dataclass(frozen=True)
class SizeReport:
    """A symbolic size. All the report's figures are at the hints."""

    name: str
    min: int
    max: int
    hint: int


@dataclass(frozen=True)
class CopyReport:
    """A kernel that only moves data."""

    kernel: str
    bytes: int
    cause: str


@dataclass(frozen=True)
class ConcatReport:
    """One of the source's concats. Savings are against a kernel of its own that copies it."""

    location: str
    shape: list[int]
    axis: int
    outermost: bool
    """Whether the axis is the slowest in memory, so that each piece is one stretch of it."""
    operands: int
    bytes: int
    lowering: str
    """One of `LOWERINGS`."""
    launches_saved: int
    bytes_saved: int


LOWERINGS = "strided writes", "one kernel", "read in place", "flattened", "view", "folded"
"""A concat that meets several of these fates is listed under the first."""


@dataclass(frozen=True)
class Findings:
    kernels: list[KernelReport]
    temp_bytes: int
    copies: list[CopyReport]
    concats: list[ConcatReport]
    tensors: list[TensorReport] = field(default_factory=list)
    least_bytes: int = 0
    """What any program must move: the bytes that it needs of its inputs, and its results."""
    sizes: list[SizeReport] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    """What a call's sizes must meet besides their ranges."""
    temp_expression: str = ""
    """For `temp_bytes`, if that is symbolic."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
