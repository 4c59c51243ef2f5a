"""Tensors and calls of ops, described without their data."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import torch
from torch._C import _AutoDispatchBelowAutograd
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_leaves, tree_map

from ....dialects.algebra.memory_layout import MemoryLayout
from ....dialects.algebra.size import Size, Undecided, hint, is_symbolic, largest
from ....dialects.algebra.symbols import Contradiction
from ....dialects.support.elements import COMPLEX_DTYPES, DTYPES
from .expressions import without_pitches
from .symbolic import Formula, SymInts, from_torch, symints, to_torch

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


def numpy_dtype(dtype: torch.dtype) -> np.dtype[Any]:
    if dtype in _COMPLEX:
        return COMPLEX_DTYPES[f"complex<{element_name(dtype.to_real())}>"]
    return DTYPES[element_name(dtype)]


@dataclass(frozen=True)
class Spec:
    """A tensor as eager mode would lay it out. Strides and the offset count elements."""

    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    dtype: torch.dtype
    device: torch.device
    offset: Size = 0

    @staticmethod
    def of(tensor: torch.Tensor, size_of: Callable[[Any], Size] = from_torch) -> Spec:
        if tensor.layout != torch.strided:
            raise Unsupported(f"{tensor.layout} tensors are not supported")
        layout = tuple(tensor.shape), tuple(tensor.stride()), tensor.storage_offset()
        spec = Spec(*layout[:2], tensor.dtype, tensor.device, layout[2]).with_sizes(size_of)
        return replace(spec, strides=tuple(map(without_pitches, spec.strides)))

    def with_sizes(self, change: Callable[[Any], Any]) -> Spec:
        shape, strides = tuple(map(change, self.shape)), tuple(map(change, self.strides))
        return Spec(shape, strides, self.dtype, self.device, change(self.offset))

    @property
    def real(self) -> Spec:
        """As a program sees it: a complex tensor has a last dimension for its two parts."""
        if self.dtype not in _COMPLEX:
            return self
        strides = *(2 * stride for stride in self.strides), 1
        return Spec((*self.shape, 2), strides, self.dtype.to_real(), self.device, 2 * self.offset)

    @property
    def type(self) -> str:
        return self.type_of(element_name(self.real.dtype))

    @property
    def outer_type(self) -> str:
        """In the signature of a program that its user calls, a complex tensor is one."""
        if self.dtype not in _COMPLEX:
            return self.type
        part = replace(self, dtype=self.dtype.to_real())
        return part.type_of(f"complex<{element_name(part.dtype)}>")

    def type_of(self, element: str) -> str:
        extents = "".join("?x" if is_symbolic(n) else f"{n}x" for n in self.real.shape)
        names = ", ".join(f'"{n}"' for n in self.shape if is_symbolic(n))
        return f"tensor<{extents}{element}{f', [{names}]' if names else ''}>"

    @property
    def span(self) -> Size:
        """From the first element to the end of the last."""
        steps = zip(self.shape, self.strides, strict=True)
        return 0 if 0 in self.shape else 1 + sum((n - 1) * stride for n, stride in steps)

    @property
    def may_overlap(self) -> bool:
        return not MemoryLayout.strided(self.shape, self.strides).is_injective

    @property
    def is_dense(self) -> bool:
        return not self.may_overlap and self.span == prod(self.shape)

    @property
    def allocation(self) -> tuple[Callable[..., torch.Tensor], tuple[Any, ...], dict[str, Any]]:
        """A function that makes such a tensor, and its arguments."""
        kind = {"dtype": self.dtype, "device": self.device}
        if self.offset == 0:
            return torch.empty_strided, (self.shape, self.strides), kind
        count = largest(self.offset + self.span, 0)
        return _empty_at_offset, (count, self.shape, self.strides, self.offset), kind

    def empty(self) -> torch.Tensor:
        """A fake one, if it is symbolic."""
        allocate, sizes, kind = self.allocation
        return allocate(*tree_map(to_torch, sizes), **kind)

    def __str__(self) -> str:
        dtype = str(self.dtype).removeprefix("torch.")
        return f"{dtype}{list(self.shape)} with strides {self.strides}"


def _empty_at_offset(count: int, *layout: Any, **kind: Any) -> torch.Tensor:
    return torch.empty(count, **kind).as_strided(*layout)


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that `Spec.real` describes."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def specs_of(values: Any) -> Any:
    """The same nest of values, with a Spec for each tensor, and a size for each SymInt."""
    return tree_map(lambda x: Spec.of(x) if isinstance(x, torch.Tensor) else from_torch(x), values)


def sizes_in(values: Any) -> list[Size]:
    """The symbolic ones, in a nest of Specs and numbers."""
    sizes = []
    for leaf in tree_leaves(values):
        if isinstance(leaf, Spec):
            sizes += [*leaf.shape, *leaf.strides, leaf.offset]
        else:
            sizes += leaf.sizes if isinstance(leaf, Formula) else [leaf]
    return list(filter(is_symbolic, sizes))


def _at_hints(leaf: Any) -> Any:
    if isinstance(leaf, Formula):
        return leaf.hint
    return leaf.with_sizes(hint) if isinstance(leaf, Spec) else hint(leaf)


@dataclass(frozen=True)
class Call:
    """An op with a Spec for each tensor. Layers repeat, so all work on calls is cached."""

    op: Any
    args: Sequence[Any] = field(compare=False)
    kwargs: Mapping[str, Any] = field(compare=False)
    key: str = field(init=False)
    """The arguments as text, where 1, 1.0 and True differ, and so do the two zeros."""
    scope: SymInts | None = field(init=False)
    """What gives the symbols in the key their meaning, if there are any."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "key", repr((self.args, self.kwargs, torch.get_default_dtype())))
        is_static = not ((scope := symints()).symbols and sizes_in((self.args, self.kwargs)))
        object.__setattr__(self, "scope", None if is_static else scope)

    def at_hints(self) -> Call:
        return Call(self.op, *tree_map(_at_hints, (self.args, self.kwargs)))

    @contextmanager
    def requiring(self, work: Callable[[Call], object]) -> Iterator[None]:
        """Requires what PyTorch assumes of its sizes, while the `work` is done on it.

        Much of PyTorch knows only numbers, and fails in its own ways on a symbol. So a failure
        is Undecided, unless the work fails with static sizes too.
        """
        if self.scope is None:
            yield
            return
        try:
            with self.scope.guarded(f"for {self.op}"):
                yield
        except Exception as failure:
            work(self.at_hints())
            if isinstance(failure, Undecided | Contradiction | MemoryError):
                raise
            raise Undecided(*sizes_in((self.args, self.kwargs))) from failure

    def fake_arguments(self) -> tuple[Sequence[Any], Mapping[str, Any]]:
        """Call it under a FakeTensorMode."""
        args, kwargs = tree_map(
            lambda x: x.empty() if isinstance(x, Spec) else to_torch(x), (self.args, self.kwargs)
        )
        return args, kwargs


@lru_cache(maxsize=4096)
def infer(call: Call) -> Any:
    """What eager mode would return, as Specs. Raises if that depends on data."""
    finding_shapes = call.scope.finding_shapes() if call.scope else enable_python_dispatcher()
    with call.requiring(infer.__wrapped__), finding_shapes:
        env = call.scope.env if call.scope else ShapeEnv()
        fakes = FakeTensorMode(allow_fallback_kernels=False, shape_env=env)
        # At autograd's level, some ops turn into decompositions that have other strides.
        with fakes, torch.no_grad(), _AutoDispatchBelowAutograd():
            args, kwargs = call.fake_arguments()
            known = len(env.var_to_range)
            results = call.op(*args, **kwargs)
        if len(env.var_to_range) > known:
            raise Unsupported("a size or a number in it depends on data")
        return specs_of(results)
