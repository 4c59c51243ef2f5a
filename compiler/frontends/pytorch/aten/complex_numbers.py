"""Complex tensors, each as a real one with a last dimension for its two parts, and their FFTs.

Every op here takes the parts apart and stacks its results again. Those slices and concats cancel,
so between kernels the parts are interleaved or planar as any other layout is.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from .....dialects.support.mlir import ir
from .....dialects.support.ops import shape_of
from .....passes.importing.fourier import Pair, fourier_transform, real_inverse
from .....passes.importing.tensors import apply, concatenate, like, narrow, reshape
from ..specs import Unsupported
from .table import Op, aten, complex_decomposition, decomposition, rule

Parts = tuple[Any, Any]

rule(aten.view_as_real, aten.view_as_complex)(lambda _, value: value)


def _parts(z: Any, dtype: torch.dtype | None = None) -> Parts:
    """Of a tensor or a number, which may be real."""
    if not torch.is_tensor(z):
        return z.real, z.imag
    parts = torch.view_as_real(z).unbind(-1) if z.is_complex() else (z, torch.zeros_like(z))
    real, imaginary = (x.to(dtype or x.dtype).contiguous() for x in parts)
    return real, imaginary


@decomposition(aten.complex)
def _joined(real: Tensor, imaginary: Tensor) -> Tensor:
    return torch.view_as_complex(torch.stack(torch.broadcast_tensors(real, imaginary), -1))


@decomposition(aten.polar)
def _polar(length: Tensor, angle: Tensor) -> Tensor:
    return _joined(length * angle.cos(), length * angle.sin())


def _linear(op: Any, data: Sequence[int], *args: Any, **kwargs: Any) -> Any:
    """The same op on each part of the arguments at these places."""
    if dtype := kwargs.get("dtype"):
        if not dtype.is_complex:
            return NotImplemented
        kwargs["dtype"] = dtype.to_real()

    def of_part(part: int) -> Any:
        taken = partial(tree_map, lambda z: _parts(z)[part])
        return op(*(taken(each) if at in data else each for at, each in enumerate(args)), **kwargs)

    return tree_map(_joined, of_part(0), of_part(1))


_LINEAR = {
    (0,): (
        "_unsafe_view alias cat clone cumsum detach diagonal expand flip gather index.Tensor"
        " index_select lift_fresh_copy mean mean.dim neg permute repeat roll select.int"
        " select_backward slice.Tensor slice_backward split.Tensor split_with_sizes squeeze"
        " squeeze.dim squeeze.dims stack sum sum.dim_IntList t transpose.int unbind.int unfold"
        " unfold_backward unsqueeze view zeros_like new_zeros empty_like"
    ),
    (): "zeros empty.memory_format",
    (0, 1): "copy full_like select_scatter slice_scatter",
    (0, 2): "constant_pad_nd index_put",
    (1,): "full",
    (1, 2): "where.self",
}
for _data, _names in _LINEAR.items():
    for _name, _, _overload in (each.partition(".") for each in _names.split()):
        _op = getattr(getattr(aten, _name), _overload or "default")
        complex_decomposition(_op)(partial(_linear, _op, _data))
complex_decomposition(aten.scalar_tensor)(partial(_linear, aten.scalar_tensor, [0]))


@complex_decomposition(aten._to_copy)
def _converted(z: Tensor, **options: Any) -> Any:
    if (dtype := options.get("dtype") or z.dtype).is_complex:
        return _linear(aten._to_copy, [0], z, **options)
    return aten._to_copy(z != 0 if dtype == torch.bool else _parts(z)[0], **options)


def _arithmetic(*ops: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers a function of parts, which gives parts or a real tensor."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        @complex_decomposition(*ops)
        def on_tensors(*operands: Any, **options: Any) -> Tensor:
            like = next(filter(torch.is_tensor, operands))
            dtype = torch.result_type(operands[0], operands[-1]).to_real()
            blank = torch.empty((), dtype=dtype, device=like.device)
            pairs = (_parts(z, dtype) for z in operands)
            tensors = (
                [x if torch.is_tensor(x) else blank.new_full((), x) for x in p] for p in pairs
            )
            found = function(*tensors, **options)
            return found if torch.is_tensor(found) else _joined(*found)

        return function

    return register


def _product(multiply: Any, x: Parts, y: Parts) -> Parts:
    (a, b), (c, d) = x, y
    return multiply(a, c) - multiply(b, d), multiply(a, d) + multiply(b, c)


_times = _arithmetic(aten.mul.Tensor, aten.mul.Scalar)(partial(_product, torch.mul))
_arithmetic(aten.mm, aten.bmm, aten.mv, aten.dot)(partial(_product, torch.matmul))


@_arithmetic(aten.add.Tensor, aten.add.Scalar)
def _sum(x: Parts, y: Parts, alpha: complex = 1) -> Parts:
    y = _times(y, _parts(alpha)) if alpha.imag else (y[0] * alpha.real, y[1] * alpha.real)
    return x[0] + y[0], x[1] + y[1]


@_arithmetic(aten.div.Tensor, aten.div.Scalar)
def _quotient(x: Parts, y: Parts) -> Parts:
    """By Smith's method, in which no square overflows."""
    (a, b), (c, d) = x, y
    is_wide = c.abs() >= d.abs()
    large, small = torch.where(is_wide, c, d), torch.where(is_wide, d, c)
    ratio = small / large
    real = torch.where(is_wide, a + b * ratio, a * ratio + b) / (large + small * ratio)
    imaginary = torch.where(is_wide, b - a * ratio, b * ratio - a) / (large + small * ratio)
    is_zero = (c == 0) & (d == 0)
    return torch.where(is_zero, a / 0, real), torch.where(is_zero, b / 0, imaginary)


@_arithmetic(aten.sgn)
def _direction(z: Parts) -> Parts:
    length = torch.hypot(*z)
    return torch.where(length == 0, 0, z[0] / length), torch.where(length == 0, 0, z[1] / length)


@_arithmetic(aten.exp)
def _exponential(z: Parts) -> Parts:
    length = z[0].exp()
    return length * z[1].cos(), torch.where(z[1] == 0, z[1], length * z[1].sin())


_arithmetic(aten.sub.Tensor, aten.sub.Scalar)(lambda x, y, alpha=1: _sum(x, y, -alpha))
_arithmetic(aten.reciprocal)(
    lambda z: _quotient((torch.ones_like(z[0]), torch.zeros_like(z[0])), z)
)
_arithmetic(aten._conj, aten._conj_physical)(lambda z: (z[0], -z[1]))
_arithmetic(aten.abs)(lambda z: torch.hypot(*z))
_arithmetic(aten.angle)(lambda z: torch.atan2(z[1], z[0]))
_arithmetic(aten.log)(lambda z: (torch.hypot(*z).log(), torch.atan2(z[1], z[0])))
_arithmetic(aten.eq.Tensor, aten.eq.Scalar)(lambda x, y: (x[0] == y[0]) & (x[1] == y[1]))
_arithmetic(aten.ne.Tensor, aten.ne.Scalar)(lambda x, y: (x[0] != y[0]) | (x[1] != y[1]))
_arithmetic(aten.isnan)(lambda z: z[0].isnan() | z[1].isnan())
complex_decomposition(aten.pow.Tensor_Scalar)(lambda z, n: z * z if n == 2 else NotImplemented)


def _pair(op: Op, value: ir.Value) -> Pair:
    [operand] = op.operands
    if operand.dtype.to_real() not in (torch.float32, torch.float64):
        raise Unsupported(f"it transforms {operand.dtype}")
    if not operand.dtype.is_complex:
        return value, None
    real, imaginary = (narrow(value, len(operand.shape), range(n, n + 1)) for n in (0, 1))
    return reshape(real, operand.shape), reshape(imaginary, operand.shape)


def _scaled(part: ir.Value, shape: Sequence[int], dims: Sequence[int], scaling: int) -> ir.Value:
    """By the signal's size to the power of 0, -1/2 or -1."""
    factor = prod(shape[dim] for dim in dims) ** (-scaling / 2)
    return apply("multiply", part, like(factor, part)) if scaling else part


def _spectrum(op: Op, value: ir.Value, dims: Sequence[int], scaling: int, inverts: bool) -> Any:
    z = _pair(op, value)
    for dim in reversed(dims):
        z = fourier_transform(z, dim, inverts, op.shape[dim])
    parts = (_scaled(x or like(0, z[0]), op.operands[0].shape, dims, scaling) for x in z)
    return concatenate([reshape(x, (*shape_of(x), 1)) for x in parts], len(op.shape))


rule(aten._fft_r2c)(lambda op, x, dims, scaling, _: _spectrum(op, x, dims, scaling, False))
rule(aten._fft_c2c)(
    lambda op, z, dims, scaling, forward: _spectrum(op, z, dims, scaling, not forward)
)


@rule(aten._fft_c2r)
def _signal(op: Op, value: ir.Value, dims: Sequence[int], scaling: int, length: int) -> ir.Value:
    z, (*others, last) = _pair(op, value), dims
    for dim in others:
        z = fourier_transform(z, dim, is_inverse=True)
    real, imaginary = (x and narrow(x, last, range(length // 2 + 1)) for x in z)
    return _scaled(real_inverse((real, imaginary), last, length), op.shape, dims, scaling)
