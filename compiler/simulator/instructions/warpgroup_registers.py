"""Guards the registers of `wgmma`: from its issue to its wait, and from other uses to its fence.

Compilers copy sums from one virtual register to another while they are in flight, and ptxas makes
nothing of such a `mov`. So it passes a register's state on. Only the instructions that name one of
these registers are checked, and the others cost what they did.
"""

from ..batch import Batch, Step
from ..clocks import Stamp
from ..interleaving import WARPGROUP, Warpgroup, interleaved
from ..lanes import WARP, Fault
from ..syntax import Register
from .decoder import Decoder

_IN_FLIGHT = "register in flight: {} of a wgmma that has not been waited for"


def claim_registers(group: Warpgroup, op: Decoder) -> Stamp:
    if group.touched is None or not group.touched.isdisjoint(op.sums + op.factors):
        after = "" if group.touched is None else ", after the last other use of its registers"
        raise Fault((0, 0), f"missing fence: wgmma needs a wgmma.fence before it{after}")
    if any(group.sums.get(each, 0) > group.products.finished for each in op.factors):
        raise Fault((0, 0), _IN_FLIGHT.format("wgmma reads the sums"))
    stamp = group.products.issue()
    group.sums.update(dict.fromkeys(op.sums, stamp.time))
    group.factors.update(dict.fromkeys(op.factors, stamp.time))
    return stamp


def guard_registers(ops: list[Decoder], steps: dict[int, Step]) -> None:
    """`steps` are by the op's position."""
    watched = {register for op in ops for register in op.sums + op.factors}
    moves = [{*op.reads, *op.writes} for op in ops if watched and _is_move(op)]
    while linked := [move for move in moves if move & watched and move - watched]:
        watched.update(*linked)
    for position, step in steps.items() if watched else ():
        op = ops[position]
        if not op.sums and not watched.isdisjoint(op.reads + op.writes):
            steps[position] = _guarded(op, step, watched)


def _is_move(op: Decoder) -> bool:
    return op.name == "mov" and len(op.writes) == 1 and len(op.reads) <= 1


def _guarded(op: Decoder, step: Step, watched: set[Register]) -> Step:
    used = [register for register in op.reads + op.writes if register in watched]
    use = _move if _is_move(op) else _use

    def guarded(batch: Batch) -> None:
        block = interleaved(batch)
        for number, warp in {warp // WARPGROUP: warp for warp in block.warps()[::-1]}.items():
            if problem := use(block.warpgroups[number], op, used):
                raise Fault((0, warp * WARP), _IN_FLIGHT.format(problem))
        step(batch)

    return guarded


def _use(group: Warpgroup, op: Decoder, used: list[Register]) -> str:
    finished = group.products.finished
    if any(group.sums.get(register, 0) > finished for register in used):
        return f"{op.instruction.opcode} touches the sums"
    if any(group.factors.get(register, 0) > finished for register in op.writes):
        return f"{op.instruction.opcode} overwrites an operand"
    if group.touched is not None:
        group.touched.update(used)
    return ""


def _move(group: Warpgroup, op: Decoder, used: list[Register]) -> str:
    (target,), source = op.writes, op.reads[0] if op.reads else None
    time = group.sums.get(source, 0) if source else 0
    if (
        max(group.sums.get(target, 0), group.factors.get(target, 0))
        > group.products.finished
        >= time
    ):
        return "mov overwrites a register"
    group.sums[target] = time
    if group.touched is not None:
        (group.touched.add if source in group.touched else group.touched.discard)(target)
    return ""
