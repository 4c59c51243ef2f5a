"""Lays out the entry and its outlined bodies as one list of launches, and the steps that run them.

A body's plan of memory speaks of its own inputs, outputs and arena. Here its inputs and outputs
become the buffers that its caller passes, and its arena comes after the caller's.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ...dialects.algebra.size import Size, largest
from ...dialects.layout import result_layouts
from ...dialects.support.attributes import from_attribute
from ...dialects.support.diagnostics import error_at
from ...dialects.support.elements import dtype_of
from ...dialects.support.entry import (
    RESULTS,
    REUSES,
    TEMP_BYTES,
    entry_function,
    signature_attributes,
)
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, name_of, type_shape, types_of
from ...dialects.support.outlined import outlined_bodies
from ...dialects.support.sizes import current_symbols
from ...passes.analysis.graph import BIND, BRANCH, CHECK, LOOP, is_call, is_stored_constant
from ...passes.memory.arena import aligned
from ..executable import (
    Bind,
    Branch,
    Buffer,
    Check,
    Copy,
    CustomCall,
    Found,
    Loop,
    Step,
    TensorSpec,
)
from ..runtime.custom_calls import how_to_register, is_registered


@dataclass(frozen=True)
class _Frame:
    """Where a function's buffers are. The entry's inputs and outputs are the program's own."""

    inputs: Sequence[Buffer] = ()
    outputs: Sequence[Buffer] = ()
    arena: Size = 0


class Linked:
    def __init__(self, module: ir.Module) -> None:
        self.launches: list[tuple[ir.OpView, tuple[Buffer, ...]]] = []
        """Each tile.launch with its buffers. That of a body may come several times."""
        self.constants: list[ir.OpView] = []
        self.arena_bytes = 0
        self._bodies = {body.attributes["sym_name"].value: body for body in outlined_bodies(module)}
        self._first_constant: dict[ir.OpView, int] = {}
        self.steps = self._steps(entry_function(module), _Frame())

    def _steps(self, function: ir.OpView, frame: _Frame) -> tuple[Step, ...]:
        if function not in self._first_constant:
            self._first_constant[function] = len(self.constants)
            self.constants += filter(is_stored_constant, body_of(function))
        end = frame.arena + from_attribute(function.attributes[TEMP_BYTES])
        self.arena_bytes = largest(self.arena_bytes, end)
        steps: list[Step] = []
        for op in body_of(function):
            if name_of(op) == "tile.launch":
                run = steps.pop() if steps and isinstance(steps[-1], range) else None
                start = run.start if isinstance(run, range) else len(self.launches)
                self.launches.append((op, self._buffers(op, function, frame)))
                steps.append(range(start, len(self.launches)))
            elif name_of(op) == BIND:
                steps += self._bind(op, self._buffers(op, function, frame), aligned(end))
            elif is_call(op):
                steps.append(self._host_step(op, self._buffers(op, function, frame), aligned(end)))
        return tuple(steps)

    def _buffers(self, op: ir.OpView, function: ir.OpView, frame: _Frame) -> tuple[Buffer, ...]:
        passed = {"input": frame.inputs, "output": frame.outputs}
        shifts = {"arena": frame.arena, "constant": self._first_constant[function]}
        return tuple(
            replace(passed[space][position], size=size)
            if passed.get(space)
            else Buffer(space, position + shifts.get(space, 0), size)
            for space, position, size in from_attribute(op.attributes["buffers"])
        )

    def _host_step(self, op: ir.OpView, buffers: Sequence[Buffer], arena: Size) -> Step:
        operands, results = buffers[: len(op.operands)], buffers[len(op.operands) :]
        if name_of(op) == CHECK:
            return Check(operands[0], from_attribute(op.messages))
        if name_of(op) == BRANCH:
            frame = _Frame(operands[1:], results, arena)
            cases = (self._steps(self._bodies[name.value], frame) for name in op.callees)
            return Branch(operands[0], tuple(cases))
        if name_of(op) == LOOP:
            return self._loop(op, results, operands[len(results) :], arena)
        if not is_registered(name := op.callee.value):
            raise error_at(op, f"custom call @{name} is not registered", how_to_register(name))
        arrays = tuple(zip(_call_specs(op), buffers, strict=True))
        return CustomCall(name, arrays[: len(operands)], arrays[len(operands) :])

    def _bind(self, op: ir.OpView, buffers: Sequence[Buffer], arena: Size) -> list[Step]:
        symbols, count = current_symbols(), len(op.operands)
        listed = zip(buffers, from_attribute(op.sizes), from_attribute(op.subjects), strict=False)
        found = (
            Found(source, symbols.values[name], str(symbols.found_by(name) or ""), subject)
            for source, name, subject in listed
        )
        frame = _Frame(buffers[len(op.sizes) : count], buffers[count:], arena)
        return [Bind(tuple(found)), *self._steps(self._bodies[op.callee.value], frame)]

    def _loop(
        self, op: ir.OpView, state: Sequence[Buffer], others: Sequence[Buffer], arena: Size
    ) -> Loop:
        """What the body cannot update in place goes back and forth to a second buffer."""
        body, spare = self._bodies[op.callee.value], list(state)
        for position, entry in enumerate(signature_attributes(body, RESULTS)):
            if REUSES not in entry and state[position].size != 0:
                spare[position] = replace(state[position], space="arena", position=arena)
                arena = aligned(arena + state[position].size)
        settle = tuple(Copy(a, b) for a, b in zip(spare, state, strict=True) if a != b)
        iterations = [(state, spare), (spare, state)] if settle else [(state, state)]
        bodies = (self._steps(body, _Frame([*old, *others], new, arena)) for old, new in iterations)
        if "trips" in op.attributes:
            return Loop(tuple(bodies), from_attribute(op.attributes["trips"]), (), settle)
        return Loop(tuple(bodies), None, tuple(old[0] for old, _ in iterations), settle)


def _call_specs(call: ir.OpView) -> Iterator[TensorSpec]:
    names = [f"operand {n}" for n in range(len(call.operands))]
    names += [f"result {n}" for n in range(len(call.results))]
    layouts = call.required_layouts + result_layouts(call)
    for position, type in enumerate(types_of([*call.operands, *call.results])):
        dtype = dtype_of(type.element_type, position in from_attribute(call.unsigned))
        yield TensorSpec(names[position], type_shape(type), dtype, layouts[position].strides)
