"""A compiled program as plain data: all that the runtimes need, and nothing of MLIR."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True)
class TensorSpec:
    """An argument or a result. Strides count elements, and none is negative."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Buffer:
    """The memory behind one of a kernel's pointers."""

    space: Literal["input", "output", "arena", "constant"]
    position: int
    """Which input, output or constant; in the arena, the offset in bytes, a multiple of 256."""
    size: int
    """In bytes."""


@dataclass(frozen=True)
class Kernel:
    """One launch. Launches of the same code have the same name."""

    name: str
    code: str = field(repr=False)
    """PTX, or the CPU's assembly."""
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    shared_bytes: int
    """All of it is dynamic shared memory."""
    buffers: tuple[Buffer, ...] = field(repr=False)
    """Its parameters, in order. A GPU kernel may declare them as one array; a CPU kernel takes
    one pointer, to such an array."""
    machine_code: bytes = field(default=b"", repr=False)
    """For the CPU: an object file that defines `name`."""


@dataclass(frozen=True)
class CustomCall:
    """A call of the function that is registered under `name` when the program runs."""

    name: str
    launches_before: int
    operands: tuple[tuple[TensorSpec, Buffer], ...]
    results: tuple[tuple[TensorSpec, Buffer], ...]


@dataclass(frozen=True)
class Executable:
    target: str
    """Such as "cuda:sm_90" or "cpu"."""
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    kernels: tuple[Kernel, ...]
    constants: tuple[np.ndarray[Any, np.dtype[np.uint8]], ...]
    arena_bytes: int
    donations: dict[int, int]
    """For an output that lives in a donated input's memory, that input. Their specs match."""
    calls: tuple[CustomCall, ...] = ()
    donated: tuple[int, ...] = ()
    """The inputs that the caller gave up, whether or not an output lives in them."""

    @property
    def steps(self) -> list[range | CustomCall]:
        """In order: the calls, and between them the runs of launches, by position in `kernels`."""
        steps: list[range | CustomCall] = []
        start = 0
        for call in self.calls:
            steps += [range(start, call.launches_before), call]
            start = call.launches_before
        return [step for step in (*steps, range(start, len(self.kernels))) if step]


POINTER_ALIGNMENT = 16
"""What GPU kernels assume of every pointer. CPU kernels assume an element's size."""
