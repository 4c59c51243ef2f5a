"""The host's part in loops, branches and assertions. It is the same for every runtime."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count

from ...errors import RunError
from ..executable import Branch, Buffer, Check, Copy, CustomCall, Loop, Step

Action = range | CustomCall | Copy
Read = Callable[[Buffer], bytes]
"""A buffer's contents, once all the actions so far are done."""


def follow(steps: Sequence[Step], read: Read | None) -> Iterator[Action]:
    """What to do next. The caller does each thing before it asks for another.

    Without `read` there is no data to go by: every step is taken once, and nothing is checked.
    """
    for step in steps:
        if isinstance(step, Action):
            yield step
        elif isinstance(step, Check):
            if read and (status := _integer(read(step.status))):
                raise RunError(f"an assertion failed: {step.messages[status - 1]}")
        elif read is None:
            for inner in step.cases if isinstance(step, Branch) else step.bodies:
                yield from follow(inner, None)
        elif isinstance(step, Branch):
            case = min(_integer(read(step.selector)), len(step.cases) - 1)
            yield from follow(step.cases[case], read)
        else:
            yield from _repeat(step, read)


def _repeat(loop: Loop, read: Read) -> Iterator[Action]:
    for trip in count():
        turn = trip % len(loop.bodies)
        if trip == loop.trips or (loop.flags and not _integer(read(loop.flags[turn]))):
            yield from loop.settle if turn else ()
            return
        yield from follow(loop.bodies[turn], read)


def _integer(data: bytes) -> int:
    """Unsigned, so that a negative selector is past the last case."""
    return int.from_bytes(data, "little")
