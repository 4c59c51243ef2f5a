"""check-limits: refuses a module that is too large or too deep, before any pass works on it."""

from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from math import prod
from typing import ClassVar

from ...dialects.support.diagnostics import error_at, source_location
from ...dialects.support.elements import DTYPES
from ...dialects.support.limits import MAX_NESTING, MAX_OPS, MAX_RANK, MAX_TENSOR_BYTES
from ...dialects.support.mlir import ir
from ...dialects.support.ops import name_of
from ...errors import CompileError
from ..support.base import Pass
from .check_amounts import check_amounts

_CALLEE_ATTRIBUTES = {"func.call": "callee", "stablehlo.composite": "decomposition"}


@dataclass
class _Function:
    op: ir.OpView
    ops: int
    callees: list[str]
    depth: int = 0


@dataclass(frozen=True)
class CheckLimits(Pass):
    """Refuses a module that is past the limits on nesting, ops, rank, sizes or amounts."""

    name: ClassVar[str] = "check-limits"

    def run(self, module: ir.Module) -> None:
        checked: set[ir.Type] = set()
        functions = {
            op.attributes["sym_name"].value: _survey(op, checked)
            for op in module.body
            if name_of(op) == "func.func"
        }
        _check_inlined(functions)


def _survey(function: ir.OpView, checked: set[ir.Type]) -> _Function:
    found, pending = _Function(function, 0, []), [(function, 0)]
    while pending and found.ops <= MAX_OPS:
        op, depth = pending.pop()
        if depth > MAX_NESTING:
            message = f"regions are nested more than {MAX_NESTING} deep"
            raise error_at(op, message, "flatten the nested regions")
        check_amounts(op)
        if key := _CALLEE_ATTRIBUTES.get(name_of(op)):
            found.callees.append(op.attributes[key].value)
        values = list(op.results)
        for block in (block for region in op.regions for block in region):
            values += block.arguments
            inner = [(each, depth + 1) for each in block]
            found.ops += len(inner)
            pending += reversed(inner)
        for value in values:
            if (kind := value.type) not in checked:
                checked.add(kind)
                _check_tensor(value)
    return found


def _check_tensor(value: ir.Value) -> None:
    if not isinstance(tensor := value.type, ir.RankedTensorType):
        return
    if tensor.rank > MAX_RANK:
        message = f"a tensor has rank {tensor.rank}, and the limit is {MAX_RANK}"
        raise CompileError(message, source_location(value.location), "merge some dimensions")
    if any(n < 0 and not tensor.is_dynamic_dim(axis) for axis, n in enumerate(tensor.shape)):
        hint = "check the amounts that crop it, and the arguments' shapes"
        raise CompileError(f"{tensor} has a negative size", source_location(value.location), hint)
    element = DTYPES.get(str(tensor.element_type))
    # An empty tensor still has strides, which are products of its other extents.
    size = prod(max(extent, 1) for extent in tensor.shape) * (element.itemsize if element else 1)
    if size > MAX_TENSOR_BYTES:
        message = f"{tensor} is too large: the limit is {MAX_TENSOR_BYTES >> 40} TiB for a tensor"
        hint = "check its sizes, or compute it in parts"
        raise CompileError(message, source_location(value.location), hint)


def _check_inlined(functions: dict[str, _Function]) -> None:
    """Forty functions that each call the next twice are a trillion ops."""
    graph = {name: [f for f in each.callees if f in functions] for name, each in functions.items()}
    try:
        order = list(TopologicalSorter(graph).static_order())
    except CycleError:
        return  # select-entry says where, if the entry reaches it.
    for name in order:
        function, callees = functions[name], [functions[callee] for callee in graph[name]]
        function.ops += sum(callee.ops for callee in callees)
        function.depth = max((callee.depth + 1 for callee in callees), default=0)
        if function.depth > MAX_NESTING:
            message = f"calls are nested more than {MAX_NESTING} deep"
            raise error_at(function.op, message, "write some of the functions in place")
        if function.ops > MAX_OPS:
            message = f"@{name} has more than {MAX_OPS:,} ops once its calls are inlined"
            raise error_at(function.op, message, "use a loop, or compile it in parts")
