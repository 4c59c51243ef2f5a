"""Calls and traps. Branches are not steps: they end the basic blocks that `routine` builds."""

from ..batch import Batch, Step
from ..syntax import Function, Operand, Variable
from .decoder import Decoder, UnknownError, failure, rule


@rule("call")
def _call(op: Decoder) -> Step:
    op.take("uni")
    operands = list(op.instruction.operands)
    results = operands.pop(0) if operands and isinstance(operands[0], list) else []
    if len(operands) not in (1, 2):
        raise UnknownError  # An indirect call.
    name, arguments = operands[0], operands[1] if len(operands) == 2 else []
    callee = op.symbol(name, Function)
    if callee.body is None:
        return failure(f"unknown instruction: a call of '{callee.name}', which is not defined here")
    if callee.is_kernel:
        raise op.malformed("a kernel cannot be called")
    op.needs.calls[op.function].append(callee)
    passed = list(zip(_variables(op, arguments, callee.parameters), callee.parameters, strict=True))
    returned = list(zip(callee.results, _variables(op, results, callee.results), strict=True))

    def copy(batch: Batch, pairs: list[tuple[Variable, Variable]]) -> None:
        addresses = batch.launch.layout.addresses
        for source, target in pairs:
            size = min(source.size, target.size)
            batch.local_space.copy(addresses[source], addresses[target], size)

    def step(batch: Batch) -> None:
        copy(batch, passed)
        batch.call(callee)
        copy(batch, returned)

    return step


def _variables(op: Decoder, names: Operand, formals: list[Variable]) -> list[Variable]:
    if not isinstance(names, list) or len(names) != len(formals):
        raise op.malformed("the arguments or results do not match the function's")
    actuals = [op.symbol(name, Variable) for name in names]
    if any(variable.space != "local" for variable in actuals + formals):
        raise op.malformed("arguments and results must be .param variables of a device function")
    op.needs.variables.update(dict.fromkeys(actuals + formals))
    return actuals


@rule("trap")
def _trap(op: Decoder) -> Step:
    return failure("the kernel executed a trap")


@rule("nanosleep", types=("u32",))
def _sleep(op: Decoder) -> Step:
    return lambda batch: None
