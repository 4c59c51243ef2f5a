"""What the import passes share: rewriting a source's ops, and refusing those that are left."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from ...dialects.support.constants import Array, constant_array
from ...dialects.support.diagnostics import error_at, source_location
from ...dialects.support.entry import entry_function
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, create, defining_op, name_of, nested_ops
from ...dialects.support.sizes import refusing_sizes
from ...errors import CompileError, all_at_once
from ..support.signature import is_unsigned
from ..support.upstream import run_upstream

Rule = Callable[[ir.OpView], Sequence[ir.Value] | None]
"""Builds the values that replace an op's results, or returns None to keep the op."""

_SOURCE_DIALECTS = ("stablehlo", "chlo", "shape", "tosa")
_CONTROL_FLOW = (
    *("scf.for", "scf.if", "scf.index_switch", "scf.while"),
    *("stablehlo.case", "stablehlo.if", "stablehlo.while", "tosa.cond_if", "tosa.while_loop"),
)
STANDS_FOR = "ongrain.stands_for"
"""On an op that a front end builds in the place of another: that one's name, for the report."""
_WAYS_OUT = {
    "rng": "use rng_bit_generator, or pass the random numbers as an argument",
    "custom_call": "export with plain ops in its place, or split the graph at this call",
}


def dialect_of(op: ir.OpView | ir.Operation) -> str:
    return name_of(op).partition(".")[0]


def dialects_in(op: ir.OpView | ir.Operation) -> set[str]:
    return {dialect_of(inner) for inner in nested_ops(op)}


def source_name(op: ir.OpView | ir.Operation) -> str:
    """The name of the source's op that this one came from."""
    return str(op.location.name_str) if names_an_op(op.location) else name_of(op)


def names_an_op(location: ir.Location) -> bool:
    """As each does once select-entry has run."""
    is_named = isinstance(location, ir.NameLoc)
    return is_named and location.context.is_registered_operation(location.name_str)


def graph_ops(op: ir.OpView) -> Iterator[ir.OpView]:
    """The ops on whole tensors, in order. A loop or a conditional comes after those in it."""
    for inner in (each for region in op.regions for block in region for each in block):
        if name_of(inner) in _CONTROL_FLOW:
            yield from graph_ops(inner)
        yield inner


def apply_rules(module: ir.Module, rules: Mapping[str, Rule]) -> None:
    """Gives each op of the entry's graph, in order, to the rule under its name."""
    refusals = []
    for op in list(graph_ops(entry_function(module))):
        if rule := rules.get(name_of(op)):
            try:
                with ir.InsertionPoint(op), op.location, refusing_sizes(source_name(op)):
                    values = rule(op)
            except CompileError as refusal:
                refusals.append(refusal)
                continue
            if values is not None:
                for old, new in zip(op.results, values, strict=True):
                    old.replace_all_uses_with(new)
                op.erase()
    if refusals:
        raise all_at_once(refusals)


def known_array(value: ir.Value) -> Array | None:
    """A tensor's elements, if it is a constant."""
    op = defining_op(value)
    is_constant = op is not None and name_of(op) in ("arith.constant", "stablehlo.constant")
    return constant_array(op) if is_constant else None


def scalar_constant(value: ir.Value) -> float | None:
    """The number in a tensor of rank 0, if it is a constant."""
    op = defining_op(value)
    while op is not None and name_of(op) in ("stablehlo.broadcast_in_dim", "stablehlo.reshape"):
        op = defining_op(op.operands[0])
    is_known = op is not None and name_of(op) == "stablehlo.constant"
    return constant_array(op).item() if is_known else None


def concat(op: ir.OpView, axis: int) -> Sequence[ir.Value]:
    """Upstream would lower a concat to branches or to slices, which hide what it is."""
    return [create("tensor.concat", op.operands, [op.result.type], dim=axis).result]


def refuse(op: ir.OpView) -> CompileError:
    name = source_name(op)
    if "call_target_name" in op.attributes:
        name += f" @{op.attributes['call_target_name'].value}"
    hint = _WAYS_OUT.get(name_of(op).partition(".")[2])
    hint = hint or "express it with other ops, or compute it outside the compiled function"
    return error_at(op, f"{name} is not supported", hint)


def first_error(failure: ir.MLIRError, hint: str | None = None) -> CompileError:
    if not failure.error_diagnostics:
        return CompileError(failure.message, hint=hint)
    first = failure.error_diagnostics[0]
    return CompileError(first.message.strip(), source_location(first.location), hint)


def lower(module: ir.Module, *passes: str) -> None:
    """Runs upstream's conversions, and refuses whatever they cannot convert."""
    try:
        run_upstream(module, *passes)
    except ir.MLIRError as failure:
        hint = "this form of the op is not supported: express it with other ops"
        raise first_error(failure, hint) from None


def finish(module: ir.Module) -> None:
    """Refuses the source's ops that are left, and clears away the conversions' scaffolding."""
    lower(module, "trivial-dce")
    if refusals := list(map(refuse, _left_in(module.operation))):
        raise all_at_once(refusals)
    drop_signs(module)
    lower(module, "canonicalize", "cse")


def _left_in(op: ir.OpView | ir.Operation) -> Iterator[ir.OpView]:
    """The source's ops, but not those in their bodies."""
    for inner in (each for region in op.regions for block in region for each in block):
        yield from [inner] if dialect_of(inner) in _SOURCE_DIALECTS else _left_in(inner)


def drop_signs(module: ir.Module) -> None:
    """Makes integers signless, once the ops that work on them say how they read them."""
    function = entry_function(module)
    values = [*body_of(function).arguments, *(v for op in nested_ops(function) for v in op.results)]
    if any(map(is_unsigned, {value.type for value in values})):
        lower(module, "stablehlo-convert-to-signless", "reconcile-unrealized-casts")
