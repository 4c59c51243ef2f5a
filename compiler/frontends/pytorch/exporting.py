"""From what compile() was given to an exported program, and an example for each of its tensors."""

from collections.abc import Mapping, Sequence
from functools import cache
from traceback import format_tb
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves, tree_map_only

from ....errors import CompileError
from ....isolation import exclusive, isolated
from ...options.examples import read_example
from ..source import Source
from .marking import mark_dynamic, noting_branches
from .pt2 import read_program
from .shaped import innermost_line
from .specs import Spec, Unsupported, element_name, gist

_GIVE_EXAMPLES = "pass example_inputs: a list of the arguments, or a dictionary by name"


class Exported(NamedTuple):
    program: ExportedProgram
    guards: Sequence[Any]
    """What the model's code assumed of its sizes, in SymPy or as Python."""
    examples: Any
    dynamic_shapes: Any
    """These two are the options, as they apply to its flat list of tensors."""


def as_exported(source: Any, examples: Any, dynamic_shapes: Any) -> Exported:
    if isinstance(source, Source):
        source = read_program(source)
    if isinstance(source, ExportedProgram):
        return Exported(source, source._guards_code, examples, dynamic_shapes)
    if isinstance(source, torch.nn.Module):
        return _export(source, examples, dynamic_shapes)
    hint = "pass a torch.nn.Module or an ExportedProgram"
    raise CompileError(f"cannot compile a {type(source).__name__}", hint=hint)


def by_position(examples: Any, names: Sequence[str]) -> dict[int, Any]:
    """The examples of the user's tensors. Any further ones are of buffers, and say nothing new."""
    hint = f"its arguments are {', '.join(names)}"
    if isinstance(examples, Mapping):
        if unknown := [key for key in examples if key not in (*names, *range(len(names)))]:
            message = f"example_inputs names {unknown[0]!r}, which is no argument"
            raise CompileError(message, hint=hint)
        found = [examples.get(name, examples.get(at)) for at, name in enumerate(names)]
    else:
        leaves = [] if examples is None else tree_leaves(examples)
        found = [leaf for leaf in leaves if not isinstance(leaf, int | float | str)]
    if 0 < len(found) < len(names):
        message = f"example_inputs has {len(found)} arrays, and the program takes {len(names)}"
        raise CompileError(message, hint=hint)
    return {position: each for position, each in enumerate(found) if each is not None}


def example_spec(given: Any, label: str) -> Spec:
    if isinstance(given, torch.Tensor):
        check_plain(given, label)
        return Spec(tuple(given.shape), given.stride(), given.dtype, given.device)
    example = read_example(given, label)
    dtype = getattr(torch, example.dtype.name, None)
    if dtype is None:
        raise CompileError(f"{label} is of {example.dtype}, which PyTorch does not have")
    plain = torch.empty(example.shape, device="meta").stride()
    strides = example.strides if example.strides and min(example.strides) >= 0 else plain
    return Spec(example.shape, strides, dtype, torch.device("cpu"))


def check_plain(tensor: torch.Tensor, label: str) -> None:
    """Raises unless a program could take or return it."""
    try:
        if is_traceable_wrapper_subclass(tensor):
            raise Unsupported(f"a {type(tensor).__name__} is not a plain tensor")
        element_name(Spec.of(tensor, size_of=lambda _: 0).real.dtype)
    except Unsupported as refusal:
        raise CompileError(f"{label}: {refusal}", hint="convert it first") from None


@exclusive()
@cache
def _load_exporter() -> None:
    """The first export imports much, and a signal must not cut that short."""
    torch.export.export(torch.nn.ReLU(), (torch.zeros(2, device="cpu"),))


def _export(module: torch.nn.Module, examples: Any, dynamic_shapes: Any) -> Exported:
    if examples is None:
        raise CompileError("a torch module cannot be traced without examples", hint=_GIVE_EXAMPLES)
    if not isinstance(examples, Mapping | list | tuple):
        examples = [examples]
    for position, leaf in enumerate(tree_leaves(examples)):
        if isinstance(leaf, torch.Tensor):
            check_plain(leaf, f"example {position}")
    traced = tree_map_only(np.ndarray, lambda x: example_spec(x, "an example").empty(), examples)
    traced, marks, dynamic_shapes = mark_dynamic(module, traced, dynamic_shapes)
    args, kwargs = ((), dict(traced)) if isinstance(traced, Mapping) else (tuple(traced), {})
    isolated(_load_exporter)
    try:
        with exclusive(), torch.no_grad(), noting_branches(marks is not None) as branches:
            program = torch.export.export(module, args, kwargs, dynamic_shapes=marks)
    except Exception as failure:  # It runs the user's code.
        reason = f"{type(failure).__name__}: {gist(failure)}"
        message = f"torch.export cannot trace this {type(module).__name__}: {reason}"
        hint = 'check the examples, or use torch.compile(model, backend="ongrain")'
        place = innermost_line("".join(format_tb(failure.__traceback__)[1:]))
        raise CompileError(message, place, hint) from failure
    arrays = [leaf for leaf in tree_leaves(examples) if hasattr(leaf, "shape")]
    return Exported(program, branches, arrays, dynamic_shapes)
