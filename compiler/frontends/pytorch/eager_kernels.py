"""The few ops that PyTorch takes apart while it traces, and otherwise than eager mode does.

It does so in kernels written in Python, which run before any decomposition of ours could.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._dynamo.convert_frame import compile_lock

from .aten.losses import multi_margin, multilabel_margin
from .aten.resizing import RESIZES

aten = torch.ops.aten

_EARLY = DispatchKey.Autograd, DispatchKey.CompositeImplicitAutograd


def _dropout(tensor: Tensor, probability: float, train: bool) -> Tensor:
    """With nothing to drop, the result is the operand itself, and no copy."""
    if not (train and probability and tensor.numel()):
        return tensor
    return tensor * 0 if probability == 1 else aten.native_dropout(tensor, probability, True)[0]


def _bernoulli(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """In place, the numbers are drawn in the order of memory, and not in that of rows."""
    order = tensor.dim_order()
    drawn = aten.bernoulli.p(tensor.detach().permute(order), *args or [0.5], **kwargs)
    return tensor.copy_(drawn.movedim(tuple(range(tensor.ndim)), order))


class _UnsafeSplit(torch.autograd.Function):  # type: ignore[misc]
    """The pieces are views, but autograd takes each for a tensor of its own, which may change."""

    @staticmethod
    def forward(context: Any, split: Any, tensor: Tensor, sizes: Any, dim: int) -> Any:
        context.dim = dim
        with torch._C._ExcludeDispatchKeyGuard(DispatchKeySet(DispatchKey.ADInplaceOrView)):
            return tuple(split(tensor, sizes, dim))

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> Any:
        return None, torch.cat(grads, context.dim), None, None


def _unsafe_split(split: Any, tensor: Tensor, sizes: Any, dim: int = 0) -> list[Tensor]:
    return list(_UnsafeSplit.apply(split, tensor, sizes, dim))


def _resize(op: Any, image: Tensor, sizes: Sequence[int] | None, *settings: Any) -> Tensor:
    """Eager's own kernel cannot take symbolic sizes."""
    *aligns_corners, scales = settings
    if sizes is None:
        pairs = zip(image.shape[2:], scales, strict=True)
        sizes = [n * int(by) if by == int(by) else torch.sym_int(n * by) for n, by in pairs]
    return op(image, sizes, *aligns_corners, *scales or ())


def _resize_backward_meta(op: Any, grad: Tensor, sizes: Any, shape: Any, *settings: Any) -> Tensor:
    """Eager's own cannot take symbolic sizes either. It is asked for the order of the strides."""

    def usual(extents: Sequence[Any]) -> list[int]:
        return [n if isinstance(n, int) else n.node.hint for n in extents]

    sample = torch.empty_strided(usual(grad.shape), usual(grad.stride()), device="meta")
    found = op._op_dk(DispatchKey.Meta, sample, usual(sizes), usual(shape), *settings)
    return torch.empty_permuted(shape, found.dim_order(), dtype=grad.dtype, device="meta")


_KERNELS: dict[Any, Callable[..., Any] | None] = {
    aten.bernoulli_.float: _bernoulli,
    aten.dropout.default: _dropout,
    aten.multi_margin_loss.default: multi_margin,
    aten.multilabel_margin_loss_forward.default: multilabel_margin,
    aten.polygamma_.default: lambda tensor, order: tensor.copy_(tensor.polygamma(order)),
    aten.unsafe_split.Tensor: partial(_unsafe_split, aten.split.Tensor),
    aten.unsafe_split_with_sizes.default: partial(_unsafe_split, aten.split_with_sizes.default),
}
"""With None, the op stays whole, and has eager's gradient."""
for _op in (getattr(aten, name) for name in RESIZES):
    _KERNELS |= {_op.vec: partial(_resize, _op.default), _op.default: None}
_BACKWARDS = [getattr(aten, f"{name}_backward").default for name in RESIZES]


@contextmanager
def eager_kernels() -> Iterator[dict[Any, Callable[..., Any]]]:
    """Trace inside this. It gives the kernels, since export would keep some of their ops whole.

    They are the whole process's, hence Dynamo's lock.
    """
    with compile_lock:
        theirs = {op: op.py_kernels.copy() for op in (*_KERNELS, *_BACKWARDS)}
        try:
            for op, kernel in _KERNELS.items():
                kept = {key: each for key, each in theirs[op].items() if key not in _EARLY}
                _install(op, kept | dict.fromkeys(_EARLY if kernel else (), kernel))
            for op in _BACKWARDS:
                _install(op, {DispatchKey.Meta: partial(_resize_backward_meta, op)} | theirs[op])
            yield {op: kernel for op, kernel in _KERNELS.items() if kernel}
        finally:
            for op, kernels in theirs.items():
                _install(op, kernels)


def _install(op: Any, kernels: dict[Any, Any]) -> None:
    op.py_kernels = kernels
    op._dispatch_cache.clear()
