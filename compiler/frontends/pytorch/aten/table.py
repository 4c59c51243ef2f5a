"""Which rule or decomposition each op has."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false

from .....dialects.support.mlir import ir
from ..specs import Spec, element_name

_Function = TypeVar("_Function", bound=Callable[..., Any])

RULES: dict[Any, Callable[..., Any]] = {}
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}
"""Ours, which prevail over PyTorch's."""
COMPLEX_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}
"""The only ones for a call with complex numbers."""

aten, prims = torch.ops.aten, torch.ops.prims


def element_type(dtype: torch.dtype) -> ir.Type:
    return ir.Type.parse(element_name(dtype))


def is_empty(tensor: torch.Tensor) -> bool:
    """For a shortcut: one that may be empty, at some symbolic sizes, goes the long way."""
    return bool(guard_or_false(tensor.numel() == 0))


@dataclass(frozen=True)
class Op:
    """What a rule knows besides its arguments."""

    operands: Sequence[Spec]
    results: Sequence[Spec]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.results[0].shape

    @property
    def element(self) -> ir.Type:
        return element_type(self.results[0].dtype)


def rule(*ops: Any) -> Callable[[_Function], _Function]:
    """A rule takes an `Op`, then the op's arguments, with a value for each tensor.

    Any integer may be a symbolic size. A float that follows from sizes is a value of rank 0.

    It returns the results' values, or NotImplemented to leave this call to a decomposition.
    """
    return _registrar(RULES, ops)


def decomposition(*ops: Any) -> Callable[[_Function], _Function]:
    """A decomposition takes and returns tensors. It may give None for a result that it lacks."""
    return _registrar(DECOMPOSITIONS, ops)


def complex_decomposition(*ops: Any) -> Callable[[_Function], _Function]:
    return _registrar(COMPLEX_DECOMPOSITIONS, ops)


def _registrar(table: dict[Any, Any], ops: Sequence[Any]) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        table.update(dict.fromkeys(_overloads(ops), function))
        return function

    return register


def _overloads(ops: Sequence[Any]) -> Iterator[Any]:
    """An op that is given without its overload stands for its default one."""
    return (op.default if isinstance(op, torch._ops.OpOverloadPacket) else op for op in ops)
