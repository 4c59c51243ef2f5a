"""specialize-shapes: from the arguments' shapes to a shape for every tensor.

Where all are static, each source dialect has upstream passes that push shapes through its own ops.
They take turns until no dynamic size is left, or they resolve no more. Upstream cannot say that two
symbolic sizes are the same, so those are inferred here, and named in the types.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from ....dialects.algebra.index_map import Shape
from ....dialects.algebra.symbols import Contradiction, parse_size
from ....dialects.support.diagnostics import error_at, source_location
from ....dialects.support.entry import ARGUMENTS, NAME, entry_function, signature_attributes
from ....dialects.support.mlir import ir
from ....dialects.support.ops import (
    DYNAMIC,
    body_of,
    create,
    defining_op,
    name_of,
    nested_ops,
    shape_of,
    tensor_type,
    users_of,
)
from ....dialects.support.sizes import current_symbols
from ....errors import CompileError
from ...support.base import Pass
from ...support.signature import adopt_layout_modes, is_dynamic, update_signature
from ...support.upstream import run_upstream
from ..check_limits import CheckLimits
from ..extents import any_symbolic, current, require_at_least, require_equal
from ..import_tosa import ImportTosa
from ..rewriting import (
    Rule,
    apply_rules,
    dialects_in,
    drop_signs,
    first_error,
    known_array,
    source_name,
)
from .deferred import expand_deferred, is_deferred
from .inference import infer_shapes
from .name_sizes import name_sizes
from .require_inside import require_inside

_GIVE_SHAPES = "pass example_inputs to ongrain.compile, or --shape NAME=1x32 to the command"
_AGREE = "give the arguments shapes that agree with each other and with the graph"
_ACCEPT_EXACT_TYPES = ("stablehlo.", "chlo.", "shape.", "tosa.", "tensor.concat", "func.return")
"""Ops that stay valid when an operand's type becomes more exact."""


@dataclass(frozen=True)
class SpecializeShapes(Pass):
    """Gives every tensor a shape, which is symbolic where the arguments leave it open."""

    name: ClassVar[str] = "specialize-shapes"
    shapes: tuple[str, ...] = ()
    """One for each argument, such as 1x32; a scalar's is empty. By default, the present ones."""

    def run(self, module: ir.Module) -> None:
        function = entry_function(module)
        if self.shapes:
            set_argument_shapes(function, [_parse_shape(text) for text in self.shapes])
        declare_free_sizes(function, {}, {})
        try:
            (_infer if current_symbols().values else _propagate)(module, function)
        except ir.MLIRError as failure:
            raise first_error(failure, _AGREE) from None
        _check_assertions(function)
        adopt_layout_modes(function)


def set_argument_shapes(function: ir.OpView, shapes: Sequence[Shape | None]) -> None:
    """Gives the arguments their sizes, and nothing else. None leaves an argument as it is.

    The sizes may be symbolic. Call it within `symbols_of`.
    """
    block = body_of(function)
    if len(shapes) != len(block.arguments):
        message = f"the function has {len(block.arguments)} arguments, but {len(shapes)} shapes"
        raise error_at(function, f"{message} were given", "give one shape for each argument")
    for argument, shape in zip(block.arguments, shapes, strict=True):
        if shape is None:
            continue
        declared = argument.type
        if not _can_have(argument, shape):
            raise CompileError(
                f"{_label(argument)} is a {declared}, which cannot have shape {shape}",
                source_location(argument.location),
                "only the sizes written ? are free",
            )
        if is_dynamic(declared):
            with ir.InsertionPoint.at_block_begin(block), argument.location:
                cast = create("tensor.cast", [argument], [declared])
            argument.replace_all_uses_except(cast.result, cast.operation)
            argument.set_type(tensor_type(current(shape), declared.element_type))
    _bypass_casts(function)


def _can_have(argument: ir.BlockArgument, shape: Shape) -> bool:
    """A size that has a name already is required to be the one that is given."""
    if len(shape) != argument.type.rank:
        return False
    try:
        for axis, extent in enumerate(shape):
            if (own := shape_of(argument)[axis]) != DYNAMIC:
                if own != extent and not any_symbolic([own, extent]):
                    return False
                require_equal(own, extent, f"as dimension {axis} of {_label(argument)}")
    except Contradiction:
        return False
    return True


def declare_free_sizes(
    function: ir.OpView, names: Mapping[int, Sequence[str]], known: Mapping[int, Shape]
) -> None:
    """Each size that is left open is a symbol of its own, until an op requires otherwise.

    `names` may say what the source calls an argument's sizes, such as "2*b + 1". `known` has
    the shapes of which only some sizes were given.
    """
    symbols, shapes = current_symbols(), list[Shape | None]()
    entries = signature_attributes(function, ARGUMENTS)
    for n, (argument, entry) in enumerate(zip(body_of(function).arguments, entries, strict=True)):
        shape = list(known.get(n, shape_of(argument))) if is_dynamic(argument.type) else []
        label = entry[NAME].value if NAME in entry else f"arg{n}"
        for axis in (axis for axis, extent in enumerate(shape) if extent == DYNAMIC):
            own = re.sub(r"\W|^(?=\d)", "_", f"{label}_{axis}", flags=re.ASCII)
            given = names[n][axis] if n in names else ""
            shape[axis] = parse_size(given or symbols.fresh_name(own), symbols.declare)
            require_at_least(shape[axis], 0, "since it is the extent of a tensor")
        shapes.append(tuple(shape) or None)
    if any(shapes):
        set_argument_shapes(function, shapes)


def _infer(module: ir.Module, function: ir.OpView) -> None:
    module.operation.verify()
    values = (value for op in nested_ops(function) for value in op.results)
    if not any(is_dynamic(value.type) for value in values):
        return
    dialects = dialects_in(function)
    if dialects & {"stablehlo", "chlo"}:
        infer_shapes(module)
    else:
        ImportTosa().run(module)  # Only linalg says what its sizes are.
        drop_signs(module)
        name_sizes(function := entry_function(module))
        require_inside(function)
    module.operation.verify()


def _bypass_casts(function: ir.OpView) -> None:
    """Hands static tensors straight to the users into which upstream does not fold their casts."""
    for cast in [op for op in body_of(function) if name_of(op) == "tensor.cast"]:
        if is_dynamic(cast.result.type) and cast.operands[0].type.has_static_shape:
            for user in users_of(cast.result):
                if name_of(user).startswith(_ACCEPT_EXACT_TYPES):
                    user.operation.replace_uses_of_with(cast.result, cast.operands[0])
            if not users_of(cast.result):
                cast.erase()
    update_signature(function)


def _propagate(module: ir.Module, function: ir.OpView) -> None:
    module.operation.verify()
    counts: list[int] = []
    while dynamic := _unsized_values(function):
        # A round may only fold the sizes that the next one uses, so one idle round is no failure.
        if len(counts) > 2 and len(dynamic) >= counts[-2]:
            raise _stays_dynamic(dynamic[0])
        counts.append(len(dynamic))
        run_upstream(module, *_refinement_passes(dialects_in(function)))
        apply_rules(module, _LEFT_BY_UPSTREAM)
        _bypass_casts(function)
        CheckLimits().run(module)
        module.operation.verify()
    if counts:
        run_upstream(module, "symbol-dce")  # Of the deferred ops' bodies.


def _sized_reshape(op: ir.OpView) -> Sequence[ir.Value] | None:
    if not is_dynamic(op.result.type) or (sizes := known_array(op.operands[1])) is None:
        return None
    if (sizes < 0).any():
        raise error_at(op, f"cannot reshape to {sizes.tolist()}", _AGREE)
    return _resized(op, sizes.tolist())


def _sized_bitcast(op: ir.OpView) -> Sequence[ir.Value] | None:
    """To narrower elements it adds a dimension, and to wider ones it drops one."""
    source, result = op.operands[0].type, op.result.type
    if is_dynamic(source) or not is_dynamic(result) or not result.has_rank:
        return None
    return _resized(op, [*source.shape, *result.shape[source.rank :]][: result.rank])


def _resized(op: ir.OpView, shape: Sequence[int]) -> Sequence[ir.Value]:
    result = tensor_type(shape, op.result.type.element_type)
    return [create(name_of(op), op.operands, [result]).result]


def _keeping_types(rule: Rule) -> Rule:
    """Not every user accepts a more exact type."""

    def with_casts(op: ir.OpView) -> Sequence[ir.Value] | None:
        if (values := rule(op)) is None:
            return None
        return [
            new if new.type == old.type else create("tensor.cast", [new], [old.type]).result
            for old, new in zip(op.results, values, strict=True)
        ]

    return with_casts


_LEFT_BY_UPSTREAM = {
    "stablehlo.bitcast_convert": _keeping_types(_sized_bitcast),
    "stablehlo.custom_call": _keeping_types(expand_deferred),
    "tensor.reshape": _keeping_types(_sized_reshape),
}


def _stays_dynamic(value: ir.Value) -> CompileError:
    op = value.owner
    if name_of(op) == "tensor.cast" and (user := next(iter(users_of(value)), None)):
        # A cast of a static tensor folds into any user that it suits.
        message = f"cannot give this {source_name(user)} an operand of type {op.operands[0].type}"
        return error_at(user, message, _AGREE)
    return error_at(
        op,
        f"the shape of this {source_name(op)} stays dynamic: {value.type}",
        f"sizes may depend on the arguments' shapes, not on their data; {_GIVE_SHAPES}",
    )


def _refinement_passes(dialects: set[str]) -> list[str]:
    passes = []
    if "tosa" in dialects:
        passes += ["func.func(tosa-infer-shapes{fold-shape-expressions=true})"]
    if dialects & {"stablehlo", "chlo"}:
        passes += ["stablehlo-refine-shapes", "func.func(stablehlo-canonicalize-dynamism)"]
    if dialects & {"linalg", "tensor", "shape"}:
        passes += [
            "convert-elementwise-to-linalg",
            "resolve-shaped-type-result-dims",
            "canonicalize",
        ]
        passes += ["reify-result-shapes", "canonicalize"]  # Only this sizes a pad or a concat.
    return passes


def _check_assertions(function: ir.OpView) -> None:
    """torch-mlir asserts what it assumed of dynamic sizes. By now those conditions are folded."""
    for op in body_of(function):
        condition = defining_op(op.operands[0]) if name_of(op) == "cf.assert" else None
        if condition is None or name_of(condition) != "arith.constant":
            continue
        if not condition.attributes["value"].value:
            message = f"the arguments' shapes fail an assertion: {op.attributes['msg'].value}"
            raise error_at(op, message, _AGREE)


def _unsized_values(function: ir.OpView) -> list[ir.Value]:
    """Those of dynamic shapes, and the results of the ops that wait for sizes."""
    results = ((value, is_deferred(op)) for op in nested_ops(function) for value in op.results)
    return [value for value, waits in results if waits or is_dynamic(value.type)]


def _parse_shape(text: str) -> Shape:
    if not re.fullmatch(r"(\d{1,18}(x\d{1,18})*)?", text):
        raise CompileError(f"{text!r} is not a shape", hint="write shapes=1x32,4x4")
    return tuple(int(extent) for extent in text.split("x") if extent)


def _label(argument: ir.BlockArgument) -> str:
    entry = signature_attributes(argument.owner.owner, ARGUMENTS)[argument.arg_number]
    return f"argument {entry[NAME].value!r}" if NAME in entry else f"argument {argument.arg_number}"
