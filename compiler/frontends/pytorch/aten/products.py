"""Matrix products and convolutions."""

from collections.abc import Sequence
from math import prod
from typing import Any

import torch

from .....dialects.support.mlir import ir
from .....dialects.support.ops import defining_op, name_of, shape_of
from .....passes.importing.tensors import (
    Slide,
    apply,
    broadcast,
    convert,
    convolution,
    dot,
    element_of,
    expand,
    full,
    is_float,
    reshape,
    reverse,
    transpose,
)
from .table import Op, aten, decomposition, rule

Numbers = Sequence[int]


def _before_widening(value: ir.Value) -> ir.Value:
    op = defining_op(value)
    source = op.operands[0] if op and name_of(op) == "stablehlo.convert" else value
    is_wider = element_of(source).width < element_of(value).width
    return source if is_wider and is_float(source) and is_float(value) else value


@rule(aten.mm, aten.bmm, aten.matmul, aten._int_mm)
def _product(op: Op, *factors: ir.Value) -> Any:
    """Decompositions widen 16-bit operands to get a sum in f32, which the product does itself."""
    if min(len(shape_of(factor)) for factor in factors) < 2:
        return NotImplemented
    if 0 in shape_of(factors[0]):
        return full(0, op.shape, op.element)
    narrow = tuple(map(_before_widening, factors))
    if element_of(narrow[0]) == element_of(narrow[1]):
        factors = narrow
    *batch, _, _ = op.shape
    left, right = (expand(factor, (*batch, *shape_of(factor)[-2:])) for factor in factors)
    rank = len(batch)
    return dot(left, right, [range(rank)] * 2, ([rank + 1], [rank]), op.element)


@decomposition(aten.linear)
def _linear(tensor: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> Any:
    if weight.ndim != 2 or (bias is not None and bias.ndim > 1):
        return NotImplemented
    rows = tensor.reshape(prod(tensor.shape[:-1]), tensor.shape[-1])
    product = rows @ weight.t() if bias is None else torch.addmm(bias, rows, weight.t())
    return product.reshape(*tensor.shape[:-1], weight.shape[0])


def _without_product(
    base: torch.Tensor, left: torch.Tensor, right: torch.Tensor, beta: Any = 1, alpha: Any = 1
) -> Any:
    """With an alpha of 0, BLAS reads neither operand, so that their NaNs do not show.

    On a CPU, eager's own loops take the 16-bit types and small batched products, and do read them.
    """
    if alpha != 0:
        return NotImplemented
    is_small_batch = left.ndim == 3 and left.shape[1] * prod(right.shape[1:]) < 400
    if base.is_cpu and (base.itemsize < 4 or is_small_batch):
        return NotImplemented
    shape = *left.shape[:-1], *right.shape[left.ndim - 1 :]
    return base.new_zeros(shape) if beta == 0 else (base * beta).to(base.dtype).expand(shape)


decomposition(aten.addmm, aten.addmv, aten.baddbmm)(_without_product)


@decomposition(aten._addmm_activation)
def _activated_product(*operands: torch.Tensor, use_gelu: bool = False, **scales: Any) -> Any:
    if scales.get("alpha") != 0:
        return NotImplemented
    total, form = torch.addmm(*operands, **scales), "none" if operands[0].is_cpu else "tanh"
    return aten.gelu(total, approximate=form) if use_gelu else total.relu()


@decomposition(aten.addbmm)
def _summed_products(
    base: torch.Tensor, left: torch.Tensor, right: torch.Tensor, **scales: Any
) -> Any:
    return torch.addmm(base, left.transpose(0, 1).flatten(1), right.flatten(0, 1), **scales)


@decomposition(aten._trilinear)
def _trilinear(*operands: Any) -> torch.Tensor:
    """Each of three tensors comes with the dimensions that it lacks."""
    tensors, lacking, summed = operands[:3], operands[3:6], operands[6]
    rank = tensors[0].ndim + len(lacking[0])
    first, second, third, kept = (
        [dim for dim in range(rank) if dim not in {n % rank for n in dims}]
        for dims in (*lacking, summed)
    )
    wanted = sorted({*first, *second} & {*third, *kept})
    pair = torch.einsum(tensors[0], first, tensors[1], second, wanted)
    return torch.einsum(pair, wanted, tensors[2], third, kept)


def _each(numbers: Numbers, rank: int) -> list[int]:
    """One number may stand for every spatial dimension."""
    return list(numbers) * (rank // len(numbers))


@rule(aten.convolution)
def _convolution(op: Op, image: ir.Value, weight: ir.Value, bias: Any, *settings: Any) -> ir.Value:
    rank = len(op.shape) - 2
    *window, transposed, _, groups = settings
    strides, padding, dilation = (_each(numbers, rank) for numbers in window)
    gaps: Numbers = ()
    slides = list(map(Slide, shape_of(weight)[2:], strides, dilation, padding, padding))
    if transposed:  # The same as a plain one over an image with gaps, by the mirrored filters.
        weight, gaps = _mirrored(weight, groups), strides
        slides = list(map(_over_gaps, slides, shape_of(image)[2:], op.shape[2:]))
    sums = ir.F32Type.get() if is_float(image) and op.element.width < 32 else op.element
    result = convolution(image, weight, slides, groups, sums, gaps)
    if bias is not None:
        result = apply("add", result, broadcast(convert(bias, sums), op.shape, [1]))
    return convert(result, op.element)


def _over_gaps(slide: Slide, extent: int, count: int) -> Slide:
    """For so many results from an image whose elements lie a stride apart."""
    after = count + slide.before - (extent - 1) * slide.stride - 1
    return Slide(slide.size, 1, slide.dilation, slide.reach - 1 - slide.before, after)


def _mirrored(weight: ir.Value, groups: int) -> ir.Value:
    """From [inputs, outputs of a group, ...] to [outputs, inputs of a group, ...], reversed."""
    inputs, outputs, *sizes = shape_of(weight)
    grouped = reshape(weight, (groups, inputs // groups, outputs, *sizes))
    swapped = transpose(grouped, [0, 2, 1, *range(3, 3 + len(sizes))])
    shape = (groups * outputs, inputs // groups, *sizes)
    return reverse(reshape(swapped, shape), range(2, len(shape)))


@decomposition(aten.convolution_backward)
def _convolution_backward(
    grad: torch.Tensor, image: torch.Tensor, weight: torch.Tensor, _: Any, *settings: Any
) -> tuple[torch.Tensor | None, ...]:
    *window, transposed, _, groups, wanted = settings
    rank = image.ndim - 2
    strides, padding, dilation = (_each(numbers, rank) for numbers in window)
    # The plain convolution, which a transposed one runs backwards, is from large to small.
    large, small = (grad, image) if transposed else (image, grad)
    slides = map(Slide, weight.shape[2:], strides, dilation, padding)
    unseen = [
        0 if transposed else 2 * slide.before + extent - (count - 1) * slide.stride - slide.reach
        for slide, extent, count in zip(slides, large.shape[2:], small.shape[2:], strict=True)
    ]

    def of_image() -> torch.Tensor:
        found = aten.convolution(grad, weight, None, *window, not transposed, unseen, groups)
        return found[tuple(map(slice, image.shape))]  # An output padding can add windows.

    def of_weight() -> torch.Tensor:
        """Sums over the batch as if it were the features, with `small` as the filters."""
        samples = large.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        steps = dilation, padding, strides
        found = aten.convolution(samples, small.transpose(0, 1), None, *steps, False, [0], groups)
        return found.transpose(0, 1)[tuple(map(slice, weight.shape))]

    def of_bias() -> torch.Tensor:
        return grad.sum([0, *range(2, grad.ndim)])

    gradients = of_image, of_weight, of_bias
    return tuple(find() if wants else None for find, wants in zip(gradients, wanted, strict=True))
