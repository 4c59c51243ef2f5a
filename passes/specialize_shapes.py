"""specialize-shapes: from the arguments' shapes to a static shape for every tensor.

Each source dialect has upstream passes that push shapes through its own ops. They take turns
until no dynamic size is left, or they resolve no more.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ..dialects.constants import constant_array
from ..dialects.diagnostics import error_at, source_location
from ..dialects.entry import ARGUMENTS, NAME, entry_function, signature_attributes
from ..dialects.index_map import Shape
from ..dialects.mlir import ir
from ..dialects.ops import (
    body_of,
    create,
    defining_op,
    name_of,
    nested_ops,
    tensor_type,
    users_of,
)
from ..errors import CompileError
from .base import Pass
from .check_limits import CheckLimits
from .importing import dialects_in, first_error, source_name
from .signature import adopt_layout_modes, is_dynamic, update_signature
from .upstream import run_upstream

_GIVE_SHAPES = "pass example_inputs to ongrain.compile, or --shape NAME=1x32 to the command"
_AGREE = "give the arguments shapes that agree with each other and with the graph"
_ACCEPT_EXACT_TYPES = ("stablehlo.", "chlo.", "shape.", "tosa.", "tensor.concat", "func.return")
"""Ops that stay valid when an operand's type becomes more exact."""


@dataclass(frozen=True)
class SpecializeShapes(Pass):
    """Gives every tensor a static shape."""

    name: ClassVar[str] = "specialize-shapes"
    shapes: tuple[str, ...] = ()
    """One for each argument, such as 1x32; a scalar's is empty. By default, the present ones."""

    def run(self, module: ir.Module) -> None:
        function = entry_function(module)
        if self.shapes:
            set_argument_shapes(function, [_parse_shape(text) for text in self.shapes])
        for argument in body_of(function).arguments:
            if is_dynamic(argument.type):
                message = f"{_label(argument)} has a dynamic shape, {argument.type}"
                raise CompileError(message, source_location(argument.location), _GIVE_SHAPES)
        try:
            _propagate(module, function)
        except ir.MLIRError as failure:
            raise first_error(failure, _AGREE) from None
        _check_assertions(function)
        adopt_layout_modes(function)


def set_argument_shapes(function: ir.OpView, shapes: Sequence[Shape | None]) -> None:
    """Fixes the arguments' dynamic sizes, and nothing else. None leaves an argument as it is."""
    block = body_of(function)
    if len(shapes) != len(block.arguments):
        message = f"the function has {len(block.arguments)} arguments, but {len(shapes)} shapes"
        raise error_at(function, f"{message} were given", "give one shape for each argument")
    for argument, shape in zip(block.arguments, shapes, strict=True):
        if shape is None:
            continue
        declared = argument.type
        if len(shape) != declared.rank or not all(
            declared.is_dynamic_dim(axis) or declared.shape[axis] == extent
            for axis, extent in enumerate(shape)
        ):
            raise CompileError(
                f"{_label(argument)} is a {declared}, which cannot have shape {shape}",
                source_location(argument.location),
                "only the sizes written ? are free",
            )
        if is_dynamic(declared):
            with ir.InsertionPoint.at_block_begin(block), argument.location:
                cast = create("tensor.cast", [argument], [declared])
            argument.replace_all_uses_except(cast.result, cast.operation)
            argument.set_type(tensor_type(shape, declared.element_type))
    _bypass_casts(function)


def _bypass_casts(function: ir.OpView) -> None:
    """Hands static tensors straight to the users into which upstream does not fold their casts."""
    for cast in [op for op in body_of(function) if name_of(op) == "tensor.cast"]:
        if is_dynamic(cast.result.type) and not is_dynamic(cast.operands[0].type):
            for user in users_of(cast.result):
                if name_of(user).startswith(_ACCEPT_EXACT_TYPES):
                    user.operation.replace_uses_of_with(cast.result, cast.operands[0])
            if not users_of(cast.result):
                cast.erase()
    update_signature(function)


def _propagate(module: ir.Module, function: ir.OpView) -> None:
    module.operation.verify()
    counts: list[int] = []
    while dynamic := _dynamic_values(function):
        # A round may only fold the sizes that the next one uses, so one idle round is no failure.
        if len(counts) > 2 and len(dynamic) >= counts[-2]:
            raise _stays_dynamic(dynamic[0])
        counts.append(len(dynamic))
        run_upstream(module, *_refinement_passes(dialects_in(function)))
        CheckLimits().run(module)
        _size_by_constants(function)
        _bypass_casts(function)
        module.operation.verify()


def _size_by_constants(function: ir.OpView) -> None:
    """Upstream leaves a reshape's type dynamic even once its sizes are known."""
    for op in [op for op in nested_ops(function) if name_of(op) == "tensor.reshape"]:
        sizes, declared = defining_op(op.operands[1]), op.result.type
        if is_dynamic(declared) and sizes is not None and name_of(sizes) == "arith.constant":
            if min(shape := constant_array(sizes).tolist(), default=0) < 0:
                raise error_at(op, f"cannot reshape to {shape}", _AGREE)
            with ir.InsertionPoint(op), op.location:
                sized = create(
                    name_of(op), op.operands, [tensor_type(shape, declared.element_type)]
                )
                cast = create("tensor.cast", [sized.result], [declared])
            op.result.replace_all_uses_with(cast.result)
            op.erase()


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


def _dynamic_values(function: ir.OpView) -> list[ir.Value]:
    return [value for op in nested_ops(function) for value in op.results if is_dynamic(value.type)]


def _parse_shape(text: str) -> Shape:
    if not re.fullmatch(r"(\d{1,18}(x\d{1,18})*)?", text):
        raise CompileError(f"{text!r} is not a shape", hint="write shapes=1x32,4x4")
    return tuple(int(extent) for extent in text.split("x") if extent)


def _label(argument: ir.BlockArgument) -> str:
    entry = signature_attributes(argument.owner.owner, ARGUMENTS)[argument.arg_number]
    return f"argument {entry[NAME].value!r}" if NAME in entry else f"argument {argument.arg_number}"
