"""Operands and results of mixed types, in the form that MLIR can verify.

Dialects that are defined in Python are checked by IRDL, which makes all the values of a variadic
list have one type. A kernel's inputs do not. So wherever MLIR verifies, prints or parses our ops,
such a list is a single tuple, packed and unpacked by builtin casts:

    %0 = builtin.unrealized_conversion_cast %a, %b : tensor<2xf32>, tensor<3xi8> to tuple<...>
    %1 = "layout.fusion"(%0) ...

Passes never see the tuples, and an op that has one is verified as it is unpacked.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from .diagnostics import error_at
from .mlir import ir
from .ops import attributes_of, create, defining_op, is_used, name_of, nested_ops, types_of
from .verification import has_tuples, problem_with

_CAST = "builtin.unrealized_conversion_cast"
_VARIADIC = {
    *(f"layout.{name}" for name in ("bind", "branch", "call", "fusion", "join", "loop")),
    *(f"layout.{name}" for name in ("update", "yield")),
    *(f"tile.{name}" for name in ("accumulate", "kernel", "launch", "loop", "reduce")),
    *(f"tile.{name}" for name in ("stage", "yield")),
}


@contextmanager
def packed(module: ir.Module) -> Iterator[None]:
    """Packs the module's mixed lists for a while. Handles to its ops do not survive."""
    for op in _variadic_ops(module):
        operands, results = types_of(op.operands), types_of(op.results)
        if len(set(operands)) > 1 or len(set(results)) > 1:
            with ir.InsertionPoint(op), op.location:
                _retype(op, _packed(operands), _packed(results))
    yield
    unpack(module)


def unpack(module: ir.Module) -> None:
    """Raises CompileError if an op that had tuples is malformed."""
    unpacked = []
    for op in filter(has_tuples, _variadic_ops(module)):
        with ir.InsertionPoint(op), op.location:
            operands, results = (_unpacked(types_of(side)) for side in (op.operands, op.results))
            unpacked.append(_retype(op, operands, results))
    if unpacked:
        _remove_casts(module)
    for op in unpacked:
        verify = getattr(type(op), "verify_invariants", None)
        if verify and (problem := problem_with(op, verify.__wrapped__)):
            raise error_at(op, problem)


def _variadic_ops(module: ir.Module) -> list[ir.OpView]:
    return [op for op in nested_ops(module.operation) if name_of(op) in _VARIADIC]


def _packed(types: list[ir.Type]) -> list[ir.Type]:
    return [ir.TupleType.get_tuple(types)] if len(set(types)) > 1 else types


def _unpacked(types: list[ir.Type]) -> list[ir.Type]:
    if len(types) == 1 and isinstance(types[0], ir.TupleType):
        return [types[0].get_type(position) for position in range(types[0].num_types)]
    return types


def _retype(op: ir.OpView, operands: list[ir.Type], results: list[ir.Type]) -> ir.OpView:
    """Replaces an op by one with these types, and casts on either side of it."""
    attributes = attributes_of(op)
    new = create(name_of(op), _cast(op.operands, operands), results, len(op.regions), **attributes)
    for old_region, region in zip(op.regions, new.regions, strict=True):
        for block in list(old_region):
            block.append_to(region)
    for old, value in zip(op.results, _cast(new.results, types_of(op.results)), strict=True):
        old.replace_all_uses_with(value)
    op.erase()
    return new


def _cast(values: Sequence[ir.Value], types: list[ir.Type]) -> list[ir.Value]:
    return list(values if types_of(values) == types else create(_CAST, values, types).results)


def _remove_casts(module: ir.Module) -> None:
    """Those that undo each other."""
    casts = [op for op in nested_ops(module.operation) if name_of(op) == _CAST]
    for cast in casts:
        source = defining_op(cast.operands[0]) if cast.operands else None
        if source is None or name_of(source) != _CAST:
            continue
        is_inverse = types_of(source.operands) == types_of(cast.results)
        if is_inverse and list(source.results) == list(cast.operands):
            for result, value in zip(cast.results, source.operands, strict=True):
                result.replace_all_uses_with(value)
    for cast in reversed(casts):
        if not any(map(is_used, cast.results)):
            cast.erase()
