"""A compiled program as plain data: all that the runtimes need, and nothing of MLIR.

Any `Size` here may be an expression in the program's symbols, which a call binds from the shapes of
its arguments, or finds in its data at a `Bind`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from ..dialects.algebra.size import Size, Symbol
from ..dialects.algebra.symbols import Constraint
from ..dialects.targets.processors import Processor
from ..isolation import isolated
from .sizing import Sizing

Seeding = Literal["fresh", "counted"]
"""The seed of a call that gives none: a random one, or the number of such calls before it."""


@dataclass(frozen=True)
class TensorSpec:
    """An argument or a result. Strides count elements, and none is negative."""

    name: str
    shape: tuple[Size, ...]
    dtype: np.dtype[Any]
    strides: tuple[Size, ...]


@dataclass(frozen=True)
class Buffer:
    """The memory behind one of a kernel's pointers."""

    space: Literal["input", "output", "arena", "constant", "symbol"]
    """A symbol has no memory: its value is passed in the place of a pointer."""
    position: Size
    """Its number among its kind; in the arena, the offset in bytes, a multiple of 256."""
    size: Size
    """In bytes."""


@dataclass(frozen=True)
class Kernel:
    """One launch. Launches of the same code have the same name."""

    name: str
    code: str = field(repr=False)
    """PTX, or the CPU's assembly."""
    grid: tuple[Size, int, int]
    """With no block, nothing is launched."""
    block: tuple[int, int, int]
    shared_bytes: Size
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
    operands: tuple[tuple[TensorSpec, Buffer], ...]
    results: tuple[tuple[TensorSpec, Buffer], ...]


@dataclass(frozen=True)
class Copy:
    source: Buffer
    target: Buffer


@dataclass(frozen=True)
class Check:
    """Fails with message n - 1 if the integer in `status` is n, and passes if it is 0."""

    status: Buffer
    messages: tuple[str, ...]


@dataclass(frozen=True)
class Branch:
    """Takes the case that the integer in `selector` names, or the last if there is none such."""

    selector: Buffer
    cases: tuple[tuple[Step, ...], ...]


@dataclass(frozen=True)
class Loop:
    """Runs its bodies in turn: `trips` times, or while the next body's flag is set.

    One body does if it updates all its state in place. Otherwise a second is the same code with the
    buffers exchanged, and after an odd number of trips `settle` brings the state home.
    """

    bodies: tuple[tuple[Step, ...], ...]
    trips: Size | None
    flags: tuple[Buffer, ...]
    settle: tuple[Copy, ...]


@dataclass(frozen=True)
class Found:
    """A size that a kernel has left in memory, as an i64."""

    source: Buffer
    size: Size
    symbol: str
    """The one that this tells. With none, the size is known already and is only compared."""
    subject: str


@dataclass(frozen=True)
class Bind:
    """Gives the steps after it more sizes. The results are made at the last that is in no body."""

    sizes: tuple[Found, ...]


Step = range | CustomCall | Copy | Check | Bind | Branch | Loop
"""A range is a run of launches, by position in `kernels`."""


def every_step(steps: Sequence[Step]) -> Iterator[Step]:
    """These steps and those inside them, each once."""
    for step in steps:
        yield step
        if isinstance(step, Branch | Loop):
            for inner in step.cases if isinstance(step, Branch) else step.bodies:
                yield from every_step(inner)


@dataclass(frozen=True)
class Executable:
    target: str
    """Such as "cuda:sm_90" or "cpu"."""
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    kernels: tuple[Kernel, ...]
    constants: tuple[np.ndarray[Any, np.dtype[np.uint8]], ...]
    arena_bytes: Size
    donations: dict[int, int]
    """For an output that lives in a donated input's memory, that input. Their specs match."""
    schedule: tuple[Step, ...] = ()
    """By default, all the kernels in order."""
    donated: tuple[int, ...] = ()
    """The inputs that the caller gave up, whether or not an output lives in them."""
    processor: Processor | None = None
    """The CPU that the machine code is for, which a saved program takes with it."""
    symbols: tuple[Symbol, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    seeding: Seeding | None = None
    """If it is random. The last input is then its seed."""

    @property
    def sizing(self) -> Sizing:
        """Made once. A `cached_property` would hold a lock that a fork could copy."""
        known: dict[str, Sizing] = self.__dict__
        return known.get("_sizing") or known.setdefault("_sizing", isolated(Sizing, self))

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.schedule or ((range(len(self.kernels)),) if self.kernels else ())

    @property
    def binds(self) -> tuple[Bind, ...]:
        return tuple(step for step in every_step(self.steps) if isinstance(step, Bind))

    @property
    def calls(self) -> tuple[CustomCall, ...]:
        return tuple(step for step in every_step(self.steps) if isinstance(step, CustomCall))


POINTER_ALIGNMENT = 16
"""What GPU kernels assume of every pointer. CPU kernels assume an element's size."""
