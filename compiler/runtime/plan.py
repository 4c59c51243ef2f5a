"""A program's steps as a flat list of instructions, which the machine code of plan.ll follows.

Python runs a CPU program so, and an exported library any program. They thus share one meaning of
loops, branches and checks. The code returns to its host only at a `STOP` or a `PAUSE`, with that
instruction's position, and the host resumes it at the next. This is a loop of three trips:

    0  SET     counter 0 to 3
    1  COUNT   counter 0, or else go to 5
    2  LAUNCH  kernel 0, with 16 tasks
    3  PAUSE
    4  JUMP    1
    5  STOP

A negative number in an instruction or an offset stands for a symbolic size, which is looked up in
the call's table of sizes.
"""

from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path

import numpy as np

from ...dialects.algebra.size import Size
from ..executable import Bind, Branch, Buffer, Check, Copy, CustomCall, Executable, Loop, Step
from .addresses import locate
from .control import failure
from .float_mode import mode_functions


def plan_ir(family: str) -> str:
    """It lacks the actions of a device."""
    return Path(__file__).with_suffix(".ll").read_text() + mode_functions(family) + "\n"


class _Op(IntEnum):
    """Each has two numbers, a and b, and some buffers. plan.ll has the same codes."""

    STOP = 0
    PAUSE = 1
    """Stops once enough work has been done, so that the host can take an interrupt."""
    LAUNCH = 2
    """The executable's kernel number a, with b tasks. With none, it is skipped."""
    COPY = 3
    """a bytes, to the first buffer from the second."""
    SKIP = 4
    """As many instructions as the buffer's unsigned integer of a bytes says, but at most b."""
    JUMP = 5
    """To b."""
    SET = 6
    """Counter a to b."""
    COUNT = 7
    """Takes one from counter a, or if it has run out jumps to b."""


class Plan:
    def __init__(self, executable: Executable) -> None:
        self._executable, self._operand = executable, executable.sizing.table.operand
        self.stops: dict[int, CustomCall | Bind | str] = {}
        """By position, what the host is to do, or the message to fail with."""
        self.counters = 0
        self._rows: list[list[int]] = []
        self._places: list[tuple[int, int]] = []
        self._steps(executable.steps, depth=0)
        self.end = self._add(_Op.STOP)
        self.instructions = np.array(self._rows, np.int64)
        """Each is its code, a, b, the first of its places, and their count."""
        self.places = np.array(self._places, np.int64)
        """For each buffer, a slot and an offset."""
        self.most_buffers = max(count for *_, count in self._rows)

    def _steps(self, steps: Sequence[Step], depth: int) -> None:
        for step in steps:
            match step:
                case range():
                    for number in step:
                        kernel = self._executable.kernels[number]
                        self._add(_Op.LAUNCH, number, kernel.grid[0], kernel.buffers)
                case Copy(source, target):
                    self._add(_Op.COPY, source.size, buffers=(target, source))
                case CustomCall() | Bind():
                    self.stops[self._add(_Op.STOP)] = step
                case Check():
                    self._check(step)
                case Branch():
                    self._branch(step, depth)
                case Loop():
                    self._loop(step, depth)

    def _check(self, check: Check) -> None:
        self._skip(check.status, len(check.messages))
        passed = self._add(_Op.JUMP)
        for message in check.messages:
            self.stops[self._add(_Op.STOP)] = failure(message)
        self._land([passed])

    def _branch(self, branch: Branch, depth: int) -> None:
        self._skip(branch.selector, len(branch.cases) - 1)
        entries, exits = [self._add(_Op.JUMP) for _ in branch.cases], []
        for entry, case in zip(entries, branch.cases, strict=True):
            self._land([entry])
            self._steps(case, depth)
            exits.append(self._add(_Op.JUMP))
        self._land(exits)

    def _loop(self, loop: Loop, depth: int) -> None:
        """Its counter is its depth among loops."""
        if loop.trips is not None:
            self.counters = max(self.counters, depth + 1)
            self._add(_Op.SET, depth, loop.trips)
        top, settled, unsettled = len(self._rows), list[int](), list[int]()
        for which, body in enumerate(loop.bodies):
            exits = unsettled if which else settled
            if loop.trips is not None:
                exits.append(self._add(_Op.COUNT, depth))
            if loop.flags:
                self._skip(loop.flags[which], 1)
                exits.append(self._add(_Op.JUMP))
            self._steps(body, depth + 1)
            self._add(_Op.PAUSE)
        self._add(_Op.JUMP, b=top)
        self._land(unsettled)
        self._steps(loop.settle, depth)
        self._land(settled)

    def _skip(self, integer: Buffer, most: int) -> None:
        self._add(_Op.SKIP, integer.size, most, [integer])

    def _add(self, op: _Op, a: Size = 0, b: Size = 0, buffers: Sequence[Buffer] = ()) -> int:
        self._rows.append([op, self._operand(a), self._operand(b), len(self._places), len(buffers)])
        places = (locate(self._executable, buffer) for buffer in buffers)
        self._places += ((slot, self._operand(offset)) for slot, offset in places)
        return len(self._rows) - 1

    def _land(self, jumps: Sequence[int]) -> None:
        """Makes them lead to the next instruction."""
        for jump in jumps:
            self._rows[jump][2] = len(self._rows)
