"""The host's part in loops, branches and assertions. It is the same for every runtime."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count

from ...errors import RunError
from ..executable import Branch, Buffer, Check, Copy, CustomCall, Loop, Step

Action = range | CustomCall | Copy | Check
Read = Callable[[Buffer], bytes]
"""A buffer's contents, once all the actions so far are done."""

_LAUNCHES_AT_ONCE = 64


def follow(steps: Sequence[Step], read: Read | None) -> Iterator[Action]:
    """What to do next. The caller does each thing before it asks for another.

    Without `read` there is no data to go by, and every step is taken once.
    """
    for step in steps:
        if isinstance(step, Action):
            yield step
        elif read is None:
            for inner in step.cases if isinstance(step, Branch) else step.bodies:
                yield from follow(inner, None)
        elif isinstance(step, Branch):
            case = min(_integer(read(step.selector)), len(step.cases) - 1)
            yield from follow(step.cases[case], read)
        else:
            yield from _repeat(step, read)


def verify(check: Check, status: bytes) -> None:
    if number := _integer(status):
        raise RunError(f"an assertion failed: {check.messages[number - 1]}")


def _repeat(loop: Loop, read: Read) -> Iterator[Action]:
    for trip in count():
        which = trip % len(loop.bodies)
        if trip == loop.trips or (loop.flags and not _integer(read(loop.flags[which]))):
            yield from loop.settle if which else ()
            return
        yield from follow(loop.bodies[which], read)


def unrolled(steps: Sequence[Step], table: list[int], is_brief: Sequence[bool]) -> tuple[Step, ...]:
    """The same work, with many trips of a counted loop of brief launches as one run.

    The ranges are of places in `table`, which lists launches and is extended with those runs.
    """
    result: list[Step] = []
    for step in steps:
        if isinstance(step, Branch):
            step = replace(step, cases=tuple(unrolled(x, table, is_brief) for x in step.cases))
        elif isinstance(step, Loop):
            step = replace(step, bodies=tuple(unrolled(x, table, is_brief) for x in step.bodies))
            once = _launches_of(step, table)
            if step.trips and once and all(is_brief[launch] for launch in once):
                rounds = min(max(1, _LAUNCHES_AT_ONCE // len(once)), step.trips // len(step.bodies))
                runs, rest = divmod(step.trips, max(1, rounds) * len(step.bodies))
                run = range(len(table), len(table) + rounds * len(once))
                table += once * rounds
                result.append(Loop(((run,),), runs, (), ()))
                step = replace(step, trips=rest)
        result.append(step)
    return tuple(result)


def _launches_of(loop: Loop, table: Sequence[int]) -> list[int]:
    """Those of each body in turn, or none if the host has a part in them."""
    steps = [step for body in loop.bodies for step in body]
    runs = [step for step in steps if isinstance(step, range)]
    return [table[place] for run in runs for place in run] if runs == steps else []


def _integer(data: bytes) -> int:
    """Unsigned, so that a negative selector is past the last case."""
    return int.from_bytes(data, "little")
