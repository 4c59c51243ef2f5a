"""What each instruction does. Importing a module of rules files them in the table."""

from ..batch import Batch, Step
from ..lanes import restrict
from . import (  # noqa: F401
    access,
    bitwise,
    comparison,
    control,
    conversion,
    copies,
    floating,
    integer,
    matrix,
    warp,
    wmma,
)
from .decoder import PRED, RULES, Decoder, Needs, UnknownError, failure

__all__ = ["Decoder", "Needs", "decode"]

_MANY_TYPES = ("cvt", "set", "slct", "dp2a", "dp4a", "mma", "wmma")


def decode(op: Decoder) -> Step:
    """The step that runs an instruction other than a branch. An unknown one fails if reached."""
    try:
        if (op.name, op.type) not in RULES or (len(op.types) > 1 and op.name not in _MANY_TYPES):
            raise UnknownError
        step = RULES[op.name, op.type](op)
        if op.modifiers:
            raise UnknownError
    except UnknownError:
        step = failure(f"unknown instruction '{op.instruction.opcode}'")
    return step if op.instruction.guard is None else _guarded(op, step)


def _guarded(op: Decoder, step: Step) -> Step:
    assert op.instruction.guard is not None
    guard = op.source(op.instruction.guard, PRED)
    targets = frozenset(op.writes)
    op.reads += op.writes  # The lanes that are switched off keep the old value.

    def guarded(batch: Batch) -> None:
        outer = batch.mask, batch.preserved
        mask = restrict(batch.mask, guard(batch))
        if mask is batch.mask:
            step(batch)
        elif mask is not None:
            batch.mask, batch.preserved = mask, targets
            step(batch)
            batch.mask, batch.preserved = outer

    return guarded
