"""specialize-shapes: from the arguments' shapes to a static shape for every tensor.

Each source dialect has upstream passes that push shapes through its own ops. They take turns
until no dynamic size is left, or a round resolves none.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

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
    terminator_of,
)
from ..errors import CompileError
from .base import Pass
from .importing import dialect_of, dialects_in, first_error, source_name
from .signature import adopt_layout_modes, is_dynamic, update_signature
from .upstream import run_upstream

_GIVE_SHAPES = "pass example_inputs to ongrain.compile, or --shape NAME=1x32 to the command"
_ACCEPT_REFINEMENT = ("stablehlo", "chlo", "tosa", "func")
"""Dialects whose ops stay valid when an operand's type becomes more exact."""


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
            hint = "give the arguments shapes that agree with each other and with the graph"
            raise first_error(failure, hint) from None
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
                _refine(argument, tensor_type(shape, declared.element_type))
    update_signature(function)


def _refine(value: ir.Value, exact: ir.Type) -> None:
    strict = [use for use in value.uses if dialect_of(use.owner) not in _ACCEPT_REFINEMENT]
    places = [(use.owner, use.operand_number) for use in strict]
    loose = value.type
    value.set_type(exact)
    if places:
        cast = create("tensor.cast", [value], [loose])
        for user, position in places:
            user.operands[position] = cast.result


def _propagate(module: ir.Module, function: ir.OpView) -> None:
    dynamic = _dynamic_values(function)
    while dynamic:
        before = len(dynamic)
        run_upstream(module, *_refinement_passes(dialects_in(function)))
        _return_exact_types(function)
        module.operation.verify()
        if len(dynamic := _dynamic_values(function)) >= before:
            op = dynamic[0].owner
            raise error_at(
                op,
                f"the shape of this {source_name(op)} stays dynamic: {dynamic[0].type}",
                f"sizes may depend on the arguments' shapes, not on their data; {_GIVE_SHAPES}",
            )


def _refinement_passes(dialects: set[str]) -> list[str]:
    passes = []
    if "tosa" in dialects:
        passes += ["func.func(tosa-infer-shapes{fold-shape-expressions=true})"]
    if dialects & {"stablehlo", "chlo"}:
        passes += ["stablehlo-refine-shapes", "func.func(stablehlo-canonicalize-dynamism)"]
    if dialects & {"linalg", "tensor", "shape"}:
        passes = ["resolve-shaped-type-result-dims", "canonicalize", *passes]
    return passes


def _return_exact_types(function: ir.OpView) -> None:
    """Upstream casts each result back to the type that the signature promised."""
    end = terminator_of(body_of(function))
    for position, value in enumerate(list(end.operands)):
        cast = defining_op(value)
        if cast is not None and name_of(cast) == "tensor.cast" and is_dynamic(value.type):
            end.operands[position] = cast.operands[0]
            if not any(value.uses):
                cast.erase()
    update_signature(function)


def _dynamic_values(function: ir.OpView) -> list[ir.Value]:
    return [value for op in nested_ops(function) for value in op.results if is_dynamic(value.type)]


def _parse_shape(text: str) -> Shape:
    if not re.fullmatch(r"(\d{1,18}(x\d{1,18})*)?", text):
        raise CompileError(f"{text!r} is not a shape", hint="write shapes=1x32,4x4")
    return tuple(int(extent) for extent in text.split("x") if extent)


def _label(argument: ir.BlockArgument) -> str:
    entry = signature_attributes(argument.owner.owner, ARGUMENTS)[argument.arg_number]
    return f"argument {entry[NAME].value!r}" if NAME in entry else f"argument {argument.arg_number}"
