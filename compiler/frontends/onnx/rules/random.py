"""Random ops, from the bits of `noise.py`. No runtime shares another's numbers, only their laws."""

from collections.abc import Sequence
from math import pi

import ml_dtypes
import numpy as np

from .....errors import CompileError
from .....passes.importing import tensors
from ..node import NOISE, Node, Result, Value, rule
from ..tensor import DType, Tensor, apply, constant, is_float, where
from .windows import pooled

_F32, _F64 = np.dtype(np.float32), np.dtype(np.float64)


def _noisy(x: Tensor) -> Value:
    """It is never folded, whatever its inputs are."""
    return Value(x, sources=frozenset([NOISE]))


def _bits(node: Node, shape: Sequence[int]) -> Tensor:
    return node.stream.bits(shape, node.attribute("seed"))


def _fraction(bits: Tensor, digits: int, dtype: DType) -> Tensor:
    """The highest bits, as a number from 0 up to but without 1."""
    whole = apply("shift_right_logical", bits, 64 - digits)
    return (whole.astype(np.int32) if digits < 32 else whole).astype(dtype) * 2.0**-digits


def _uniform(node: Node, shape: Sequence[int], dtype: DType) -> Tensor:
    """In f32 or f64, with no more digits than the type has, so that none is rounded up to 1."""
    digits = ml_dtypes.finfo(dtype).nmant + 1  # type: ignore[no-untyped-call]
    return _fraction(_bits(node, shape), digits, _F64 if dtype == _F64 else _F32)


def _wanted(node: Node) -> tuple[Sequence[int], DType]:
    like = node.optional(0)
    dtype = node.dtype("dtype", like.dtype if like else _F32)
    if not is_float(dtype):
        raise CompileError(f"it cannot make numbers of {dtype}", hint="give it a float dtype")
    return like.shape if like else node.attribute("shape"), dtype


@rule("RandomUniform", "RandomUniformLike")
def _random_uniform(node: Node) -> Value:
    (shape, dtype), (low, high) = _wanted(node), node.attributes("low", "high").values()
    return _noisy((_uniform(node, shape, dtype) * (high - low) + low).astype(dtype))


@rule("RandomNormal", "RandomNormalLike")
def _random_normal(node: Node) -> Value:
    """By Box and Muller's transform, of the two halves of an element's bits."""
    shape, dtype = _wanted(node)
    bits, (digits, wide) = _bits(node, shape), (32, _F64) if dtype == _F64 else (24, _F32)
    radius = apply("sqrt", apply("log", 1 - _fraction(bits, digits, wide)) * -2)
    turn = _fraction(apply("shift_left", bits, 32), digits, wide)
    normal = radius * apply("cosine", turn * (2 * pi))
    return _noisy((normal * node.attribute("scale") + node.attribute("mean")).astype(dtype))


@rule("Bernoulli")
def _bernoulli(node: Node) -> Value:
    chance = node[0].widened()
    is_drawn = _uniform(node, chance.shape, chance.dtype) < chance
    return _noisy(is_drawn.astype(node.dtype("dtype", node[0].dtype)))


@rule("Multinomial")
def _multinomial(node: Node) -> Value:
    """A sample is the number of classes whose running total a uniform number has reached."""
    logits, (batch, classes) = node[0].astype(_F64), node[0].shape
    weights = apply("exponential", logits - logits.max([1]))
    totals = pooled(weights, "add", tensors.window_along(2, 1, classes, classes - 1))
    drawn = _uniform(node, (batch, node.attribute("sample_size")), _F64) * totals.max([1])
    is_passed = totals.unsqueeze(1) <= drawn.unsqueeze(2)
    return _noisy(is_passed.astype(node.dtype("dtype")).sum([2]).with_axis(2))


@rule("Dropout")
def _dropout(node: Node) -> tuple[Result, ...]:
    node.ignore("is_test", "ratio", "seed")
    x, given = node[0], (position for position in (1, 2) if node.has(position))
    if not node.has(2) or any(node.is_known(n) and not node.known(n).any() for n in given):
        return node.value(0), constant(1, bool if node.version >= 10 else x.dtype).broadcast_to(
            x.shape
        )
    wide = x.widened()
    ratio = where(node[2], (node.optional(1) or constant(0.5)).astype(wide.dtype), 0).reshape()
    tensors.check(((ratio >= 0) & (ratio < 1)).value, "a Dropout's ratio is not in [0, 1)")
    is_kept = _uniform(node, x.shape, wide.dtype) >= ratio
    scaled = wide * is_kept.astype(wide.dtype) * (1 / (1 - ratio))
    return _noisy(scaled.astype(x.dtype)), _noisy(is_kept)
