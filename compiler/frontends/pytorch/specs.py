"""Tensors and calls of ops, described without their data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import prod
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_map_only

from ....dialects.support.elements import DTYPES

_ELEMENTS = {
    getattr(torch, dtype.name): name
    for name, dtype in DTYPES.items()
    if name != "index" and hasattr(torch, dtype.name) and not dtype.name.endswith(("int2", "int4"))
}
_COMPLEX = torch.complex64, torch.complex128


class Unsupported(Exception):
    """An op cannot be compiled, at least with these arguments. The message says why."""


def gist(failure: Exception) -> str:
    """The first line of one of PyTorch's long messages."""
    return str(failure).strip().partition("\n")[0]


def element_name(dtype: torch.dtype) -> str:
    """MLIR's name for an element type."""
    if dtype not in _ELEMENTS:
        raise Unsupported(f"elements of {dtype} are not supported")
    return _ELEMENTS[dtype]


@dataclass(frozen=True)
class Spec:
    """A tensor as eager mode would lay it out. Strides and the offset count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    offset: int = 0

    @staticmethod
    def of(tensor: torch.Tensor) -> Spec:
        if tensor.layout != torch.strided:
            raise Unsupported(f"{tensor.layout} tensors are not supported")
        shape, strides = tuple(tensor.shape), tuple(tensor.stride())
        return Spec(shape, strides, tensor.dtype, tensor.device, tensor.storage_offset())

    @property
    def real(self) -> Spec:
        """As a program sees it: a complex tensor has a last dimension for its two parts."""
        if self.dtype not in _COMPLEX:
            return self
        strides = *(2 * stride for stride in self.strides), 1
        return Spec((*self.shape, 2), strides, self.dtype.to_real(), self.device, 2 * self.offset)

    @property
    def type(self) -> str:
        return f"tensor<{''.join(f'{n}x' for n in self.real.shape)}{element_name(self.real.dtype)}>"

    @property
    def span(self) -> int:
        """From the first element to the end of the last."""
        steps = zip(self.shape, self.strides, strict=True)
        return 0 if 0 in self.shape else 1 + sum((n - 1) * stride for n, stride in steps)

    @property
    def may_overlap(self) -> bool:
        reach = 1
        for stride, extent in sorted(zip(self.strides, self.shape, strict=True)):
            if extent > 1 and stride < reach:
                return 0 not in self.shape
            reach += (extent - 1) * stride
        return False

    @property
    def is_dense(self) -> bool:
        return not self.may_overlap and self.span == prod(self.shape)

    def empty(self) -> torch.Tensor:
        if not self.offset:
            return torch.empty_strided(
                self.shape, self.strides, dtype=self.dtype, device=self.device
            )
        memory = torch.empty(self.offset + self.span, dtype=self.dtype, device=self.device)
        return memory.as_strided(self.shape, self.strides, self.offset)

    def __str__(self) -> str:
        dtype = str(self.dtype).removeprefix("torch.")
        return f"{dtype}{list(self.shape)} with strides {self.strides}"


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that `Spec.real` describes."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def specs_of(values: Any) -> Any:
    """The same nest of values, with a Spec for each tensor."""
    return tree_map_only(torch.Tensor, Spec.of, values)


@dataclass(frozen=True)
class Call:
    """An op with a Spec for each tensor. Layers repeat, so all work on calls is cached."""

    op: Any
    args: Sequence[Any] = field(compare=False)
    kwargs: Mapping[str, Any] = field(compare=False)
    key: str = field(init=False)
    """The arguments as text, where 1, 1.0 and True differ, and so do the two zeros."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", repr((self.args, self.kwargs, torch.get_default_dtype())))

    def fake_arguments(self) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """Call it under a FakeTensorMode."""
        args, kwargs = tree_map_only(Spec, Spec.empty, (self.args, self.kwargs))
        return args, kwargs


@lru_cache(maxsize=4096)
def infer(call: Call) -> Any:
    """What eager mode would return, as Specs. Raises if that depends on data."""
    fakes = FakeTensorMode(allow_fallback_kernels=False, shape_env=ShapeEnv())
    # At autograd's level, some ops turn into decompositions that have other strides.
    with fakes, enable_python_dispatcher(), torch.no_grad(), torch._C._AutoDispatchBelowAutograd():
        args, kwargs = call.fake_arguments()
        results = call.op(*args, **kwargs)
    if fakes.shape_env.var_to_range:
        raise Unsupported("a size or a number in it depends on data")
    return specs_of(results)
