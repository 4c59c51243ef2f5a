"""From a module's `dynamic_shapes` to what torch.export takes.

Export is told only which axes vary. It finds out for itself what the module needs of them, and the
user's names, bounds and sums are applied to the program that it returns.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from inspect import signature
from traceback import walk_stack
from typing import Any
from unittest.mock import patch

import sympy
import torch
from torch.export import Dim, ShapesCollection
from torch.utils._pytree import key_get, tree_flatten_with_path, tree_unflatten

from ....dialects.algebra.size import hint
from ....dialects.algebra.symbols import Contradiction, Symbols
from ....errors import CompileError
from ...options import read_dims
from ..model import Argument, Signature
from .exported_sizes import name_for
from .shaped import TORCH
from .specs import numpy_dtype
from .symbolic import size_oblivious


def mark_dynamic(
    module: torch.nn.Module, examples: Any, dynamic_shapes: Any
) -> tuple[Any, ShapesCollection | None, Any]:
    """Returns the examples to trace with, their marks, and the option by tensors' positions."""
    if dynamic_shapes is None:
        return examples, None, None
    leaves, nest = tree_flatten_with_path(examples)
    values = [value for _, value in leaves]
    places = [at for at, value in enumerate(values) if isinstance(value, torch.Tensor)]
    keys = [*examples] if isinstance(examples, Mapping) else _parameters(module, len(examples))
    paths = [_path(leaves[at][0], keys) for at in places]
    names = [name_for([key, *map(_key, rest)]) for key, rest in paths]
    flat = _flattened(dynamic_shapes, keys, paths, names)

    arguments = [
        Argument(name, (None,) * values[at].ndim, numpy_dtype(values[at].dtype))
        for name, at in zip(names, places, strict=True)
    ]
    shapes = {position: tuple(values[at].shape) for position, at in enumerate(places)}
    marks, symbols = ShapesCollection(), Symbols()
    for position, axes in read_dims(Signature(arguments, []), shapes, flat).items():
        # A size of 0 or 1 would be traced as a special case. A hint is neither.
        try:
            usual = {axis: hint(dim.declare(symbols)) for axis, dim in axes.items()}
        except Contradiction as failure:
            raise CompileError(f"dynamic_shapes asks that {failure}, which cannot be") from None
        old = values[places[position]]
        shape = [usual.get(axis, extent) for axis, extent in enumerate(old.shape)]
        new = torch.empty_permuted(shape, old.dim_order(), dtype=old.dtype, device=old.device)
        values[places[position]], marks[new] = new, dict.fromkeys(axes, Dim.AUTO)
    if isinstance(flat, Mapping):
        flat = {names.index(key) if key in names else key: axes for key, axes in flat.items()}
    return tree_unflatten(values, nest), marks, flat


@contextmanager
def noting_branches(is_dynamic: bool) -> Iterator[list[sympy.Basic]]:
    """Gives each condition on sizes by which the model's own code goes one way, while it is traced.

    Export would take `if length > 1` to be true, and say nothing. Its guards cannot tell that
    question from PyTorch's own about strides, which would rule out a batch of 1.
    """
    branches, decide = list[sympy.Basic](), torch.SymBool.__bool__

    def noted(condition: torch.SymBool) -> bool:
        holds: bool = decide(condition)
        files = (frame.f_code.co_filename for frame, _ in walk_stack(sys._getframe(1)))
        if not next(file for file in files if file != torch.__file__).startswith(TORCH):
            branches.append(condition.node.expr if holds else sympy.Not(condition.node.expr))
        return holds

    with patch.object(torch.SymBool, "__bool__", noted), size_oblivious(is_dynamic):
        yield branches


def _parameters(module: torch.nn.Module, count: int) -> list[str]:
    """The names of so many positional arguments."""
    names: list[str] = []
    for name, parameter in signature(module.forward).parameters.items():
        is_starred = parameter.kind == parameter.VAR_POSITIONAL
        names += [f"{name}_{at}" for at in range(count)] if is_starred else [name]
    return (names + [f"args_{at}" for at in range(count)])[:count]


def _key(entry: Any) -> Any:
    return next(getattr(entry, field) for field in ("key", "idx", "name") if hasattr(entry, field))


def _path(entries: Any, keys: list[str]) -> tuple[str, Any]:
    """An argument's name, and the way to a tensor inside it."""
    first = _key(entries[0])
    return first if first in keys else keys[first], entries[1:]


def _flattened(given: Any, keys: list[str], paths: list[tuple[str, Any]], names: list[str]) -> Any:
    """As in torch.export, the entry for a list or a dictionary of tensors may be nested alike."""
    if isinstance(given, list | tuple) and len(given) == len(keys):
        given = dict(zip(keys, given, strict=True))
    if not isinstance(given, Mapping):
        return given
    flat = {key: axes for key, axes in given.items() if key not in keys}
    for name, (key, rest) in zip(names, paths, strict=True):
        if given.get(key) is not None:
            try:
                flat[name] = key_get(given[key], rest)
            except (LookupError, TypeError, AttributeError):
                message = f"dynamic_shapes has no entry for {name}, a part of {key}"
                raise CompileError(message, hint=f"nest it as {key} is, or name {name}") from None
    return flat
