"""The host's part in loops, branches, checks and found sizes. plan.py has it as machine code."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count

from ...errors import RunError
from ..executable import Bind, Branch, Buffer, Check, Copy, CustomCall, Loop, Step
from ..sizing import Sizes

Action = range | CustomCall | Copy | Check | Bind
Read = Callable[[Buffer], bytes]
"""A buffer's contents, once all the actions so far are done."""


def follow(
    steps: Sequence[Step], read: Read | None, sizes: Callable[[], Sizes]
) -> Iterator[Action]:
    """What to do next. The caller does each thing before it asks for another.

    `sizes` gives those that are bound by then. Without `read` there is no data to go by, and every
    step is taken once.
    """
    for step in steps:
        if isinstance(step, Action):
            yield step
        elif read is None:
            for inner in step.cases if isinstance(step, Branch) else step.bodies:
                yield from follow(inner, None, sizes)
        elif isinstance(step, Branch):
            case = min(_integer(read(step.selector)), len(step.cases) - 1)
            yield from follow(step.cases[case], read, sizes)
        else:
            yield from _repeat(step, read, sizes)


def verify(check: Check, status: bytes) -> None:
    if number := _integer(status):
        raise RunError(failure(check.messages[number - 1]))


def rebound(sizes: Sizes, bind: Bind, read: Read) -> Sizes:
    """Raises RunError if the program cannot have the sizes that it has found."""
    data = [read(found.source) for found in bind.sizes]
    return sizes.after(bind, [int.from_bytes(each, "little", signed=True) for each in data])


def failure(message: str) -> str:
    return f"an assertion failed: {message}"


def _repeat(loop: Loop, read: Read, sizes: Callable[[], Sizes]) -> Iterator[Action]:
    trips = None if loop.trips is None else max(sizes().of(loop.trips), 0)
    for trip in count():
        which = trip % len(loop.bodies)
        if trip == trips or (loop.flags and not _integer(read(loop.flags[which]))):
            yield from loop.settle if which else ()
            return
        yield from follow(loop.bodies[which], read, sizes)


def _integer(data: bytes) -> int:
    """Unsigned, so that a negative selector is past the last case."""
    return int.from_bytes(data, "little")
