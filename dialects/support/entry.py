"""The entry function, and what the module's attributes say about how it is called.

Once imported, a module holds one function, `@main`. Its arguments and results may carry:

    ongrain.name      a string
    ongrain.unsigned  unit: the caller sees this signless integer tensor as unsigned
    ongrain.layout    a #layout.memory, or "auto" on a result; row-major if absent
    ongrain.donated   unit: a result may reuse this argument's memory
    ongrain.seeding   on the last argument: it is a seed, and what a call that omits it gets
    ongrain.reuses    on a result: the position of the argument whose memory it does reuse
"""

from dataclasses import replace
from typing import Any, Literal

from ...errors import CompileError
from ..targets import DEFAULT_TARGET, Target, find_target
from .attributes import to_attribute
from .mlir import ir
from .ops import body_of, name_of, terminator_of

NAME = "ongrain.name"
UNSIGNED = "ongrain.unsigned"
LAYOUT = "ongrain.layout"
DONATED = "ongrain.donated"
SEEDING = "ongrain.seeding"
TARGET = "ongrain.target"
REUSES = "ongrain.reuses"
TEMP_BYTES = "ongrain.temp_bytes"
FUSION = "ongrain.fusion"
PRECISION = "ongrain.precision"
PROPAGATE_PANELS = "ongrain.propagate_panels"
CANDIDATE_RANK = "ongrain.candidate_rank"
"""On the module: which of the cost model's plans each kernel takes. Its best is 0."""
CONCATS = "ongrain.concats"

REORDERABLE = "ongrain.reorderable"
"""On a generic that reduces: its body may combine elements and partial results in any order."""

AUTO = "auto"
FUSION_MODES = ("tiled", "block", "blind", "off")
PRECISIONS = ("exact", "tf32")

Side = Literal["arg_attrs", "res_attrs"]
ARGUMENTS: Side = "arg_attrs"
RESULTS: Side = "res_attrs"


def entry_function(module: ir.Module) -> ir.OpView:
    """The function named main, or else the only public one."""
    functions = [op for op in module.body if name_of(op) == "func.func" and op.regions[0].blocks]
    named = [op for op in functions if op.attributes["sym_name"].value == "main"]
    public = [op for op in functions if _is_public(op)]
    for candidates in (named, public, functions):
        if len(candidates) == 1:
            return candidates[0]
    if not functions:
        hint = "see whether the file is empty, or has only a part of a module"
        raise CompileError("the source has no function to compile", hint=hint)
    found = ", ".join(f"@{op.attributes['sym_name'].value}" for op in functions)
    raise CompileError(
        f"cannot tell which function to compile: the module has {found}",
        hint="name the entry function @main, or make it the only public one",
    )


def _is_public(function: ir.OpView) -> bool:
    attributes = function.attributes
    return "sym_visibility" not in attributes or attributes["sym_visibility"].value == "public"


def signature_attributes(function: ir.OpView, side: Side) -> list[dict[str, ir.Attribute]]:
    """A dictionary for each argument, or for each result."""
    if side in function.attributes:
        return [{item.name: item.attr for item in entry} for entry in function.attributes[side]]
    signature = function.attributes["function_type"].value
    return [{} for _ in (signature.inputs if side == ARGUMENTS else signature.results)]


def set_signature_attributes(
    function: ir.OpView, side: Side, entries: list[dict[str, Any]]
) -> None:
    function.attributes[side] = to_attribute(entries)


def tensor_labels(function: ir.OpView) -> dict[ir.Value, str]:
    """What to call each argument and result in a message."""
    block, labels = body_of(function), {}
    for side, kind, values in (
        (RESULTS, "result", terminator_of(block).operands),
        (ARGUMENTS, "argument", block.arguments),
    ):
        for n, entry in enumerate(signature_attributes(function, side)):
            labels[values[n]] = f"{kind} '{entry[NAME].value}'" if NAME in entry else f"{kind} {n}"
    return labels


def target_of(module: ir.Module) -> Target:
    attributes = module.operation.attributes
    target = find_target(attributes[TARGET].value) if TARGET in attributes else DEFAULT_TARGET
    rank = getattr(attributes.get(CANDIDATE_RANK), "value", 0)
    if type(rank) is not int or rank < 0:
        raise CompileError(
            f"{CANDIDATE_RANK} cannot be {attributes[CANDIDATE_RANK]}", hint="the best plan is 0"
        )
    return replace(target, allows_tf32=precision_of(module) == "tf32", candidate_rank=rank)


def target_around(op: ir.OpView | ir.Operation) -> Target | None:
    """That of the nearest module around an op that names one."""
    parent = op.operation
    while parent is not None and TARGET not in parent.attributes:
        parent = parent.parent
    return None if parent is None else find_target(parent.attributes[TARGET].value)


def precision_of(module: ir.Module) -> str:
    """With "tf32", an f32 product may round its operands to 10 bits of mantissa."""
    attributes = module.operation.attributes
    if PRECISION not in attributes:
        return "exact"
    precision = getattr(attributes[PRECISION], "value", None)
    if precision not in PRECISIONS:
        message = f"unknown precision {attributes[PRECISION]}"
        raise CompileError(message, hint=f"use one of {', '.join(PRECISIONS)}")
    return str(precision)


def propagates_panels(module: ir.Module) -> bool:
    """Whether a CPU's products may leave their results in packed panels."""
    return bool(getattr(module.operation.attributes.get(PROPAGATE_PANELS), "value", True))


def set_target(module: ir.Module, target: Target) -> None:
    module.operation.attributes[TARGET] = to_attribute(target.name)
