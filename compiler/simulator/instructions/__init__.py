"""What each instruction does. Importing a module of rules files them in the table."""

from ..batch import Batch, Step, Wait
from ..lanes import restrict
from ..syntax import Function, Instruction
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
    waits,
    warp,
    warpgroup,
    wmma,
)
from .decoder import PRED, RULES, Decoder, Needs, UnknownError, failure
from .warpgroup_registers import guard_registers

__all__ = ["Decoder", "Needs", "decode", "guard_registers", "interleaves"]

_MANY_TYPES = ("cvt", "set", "slct", "dp2a", "dp4a", "mma", "wmma", "wgmma")
_INTERLEAVING = "mbarrier", "wgmma", "setmaxnreg"


def interleaves(kernel: Function) -> bool:
    """Whether it, or a function that it calls, has warps that must run apart from each other."""
    functions = [kernel]
    for function in functions:
        for instruction in function.body or ():
            if _interleaves(instruction):
                return True
            for name in instruction.operands if instruction.opcode.startswith("call") else ():
                callee = instruction.scope.find(name) if isinstance(name, str) else None
                if isinstance(callee, Function) and callee not in functions:
                    functions.append(callee)
    return False


def _interleaves(instruction: Instruction) -> bool:
    name, *words = instruction.opcode.split(".")
    if name not in ("bar", "barrier"):
        return name in _INTERLEAVING or "bulk" in words
    return "arrive" in words or ("sync" in words and len(instruction.operands) > 1)


def decode(op: Decoder) -> Step:
    """The step that runs an instruction other than a branch. An unknown one fails if reached."""
    try:
        if (op.name, op.type) not in RULES or (len(op.types) > 1 and op.name not in _MANY_TYPES):
            raise UnknownError
        step = RULES[op.name, op.type](op)
        if op.modifiers:
            raise UnknownError
    except UnknownError:
        step, op.gate = failure(f"unknown instruction '{op.instruction.opcode}'"), None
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

    def guarded_gate(batch: Batch) -> Wait | None:
        outer, mask = batch.mask, restrict(batch.mask, guard(batch))
        if mask is None or gate is None:
            return None
        batch.mask = mask
        wait = gate(batch)
        batch.mask = outer
        return wait

    if gate := op.gate:
        op.gate = guarded_gate
    return guarded
