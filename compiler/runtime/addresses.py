"""Which base address each of a kernel's pointers is measured from."""

from collections.abc import Sequence

from ...dialects.algebra.size import Size
from ..executable import Buffer, Executable
from ..sizing import Sizes


def locate(executable: Executable, buffer: Buffer) -> tuple[int, Size]:
    """A slot, and an offset in bytes. Slots run: inputs, outputs, constants, the arena, and null.

    A symbol's value is passed as an offset from null.
    """
    if buffer.space == "input":
        return buffer.position, 0
    first = len(executable.inputs)
    if buffer.space == "output":
        return first + buffer.position, 0
    first += len(executable.outputs)
    if buffer.space == "constant":
        return first + buffer.position, 0
    first += len(executable.constants)
    if buffer.space == "arena":
        return first, buffer.position
    return first + 1, executable.symbols[buffer.position].size


def address_of(executable: Executable, buffer: Buffer, bases: Sequence[int], sizes: Sizes) -> int:
    slot, offset = locate(executable, buffer)
    return bases[slot] + sizes.of(offset)
