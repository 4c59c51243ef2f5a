"""Which base address each of a kernel's pointers is measured from."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from ..executable import Buffer, Executable


def locate(executable: Executable, buffer: Buffer) -> tuple[int, int]:
    """A slot, and an offset in bytes. Slots run: inputs, outputs, constants, the arena."""
    if buffer.space == "input":
        return buffer.position, 0
    first = len(executable.inputs)
    if buffer.space == "output":
        return first + buffer.position, 0
    first += len(executable.outputs)
    if buffer.space == "constant":
        return first + buffer.position, 0
    return first + len(executable.constants), buffer.position


def address_of(executable: Executable, buffer: Buffer, bases: Sequence[int]) -> int:
    slot, offset = locate(executable, buffer)
    return bases[slot] + offset


def picker(positions: Sequence[int]) -> Callable[[Any], Any]:
    """As `itemgetter`, but it gives a sequence for one position or none as well."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))
