"""Special functions.

CHLO has a few, and zeta is a sum. For the others, the singularities and the growth are taken out
by a formula, and the smooth rest is a Chebyshev series. That is fitted to eager's own function in
f64 when it is first needed, and is as long as the element type can tell.
"""

from collections.abc import Callable
from functools import cache, partial, reduce
from math import factorial, log, pi, sqrt
from typing import Any

import numpy as np
import torch
from numpy.polynomial import Chebyshev
from torch import Tensor, special
from torch.utils._python_dispatch import _disable_current_modes

from .....dialects.support.mlir import ir
from .....passes.importing.tensors import apply, compare, convert, expand, like
from .networks import widened
from .table import Op, aten, decomposition, prims, rule

Function = Callable[[Tensor], Tensor]

_MOST_TERMS = 40
_BERNOULLI = 1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510


def _in_chlo(name: str, op: Op, *operands: Any) -> ir.Value:
    """In f64, since its formulas cancel near their poles and zeros."""
    wide = (expand(each, op.shape, ir.F64Type.get()) for each in operands)
    return convert(apply(f"chlo.{name}", *wide), op.element)


rule(prims.lgamma)(partial(_in_chlo, "lgamma"))
rule(prims.erf_inv)(partial(_in_chlo, "erf_inv"))


@rule(prims.digamma)
def _digamma(op: Op, x: ir.Value) -> ir.Value:
    """At either zero it is infinite."""
    pole = apply("divide", like(-1, x), x)
    return apply("select", compare("EQ", x, 0), pole, _in_chlo("digamma", op, x))


@rule(prims.nextafter)
def _next_after(op: Op, *operands: Any) -> ir.Value:
    return apply("chlo.next_after", *(expand(each, op.shape, op.element) for each in operands))


def _zeta_of_positive(s: Tensor, q: Tensor) -> Tensor:
    """The first terms of the sum, and the rest by the Euler-Maclaurin formula."""
    head, end = reduce(torch.add, ((q + n) ** -s for n in range(10))), q + 9
    last = end**-s
    tail, derivative = last * end / (s - 1) - last / 2, last * s / end
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        tail = tail + derivative * (bernoulli / factorial(2 * k))
        derivative = derivative * (s + 2 * k - 1) * (s + 2 * k) / end**2
    return torch.where(last < head * 2**-53, head, head + tail)


@decomposition(prims.zeta)
def _zeta(s: Any, q: Any) -> Tensor:
    """The terms below zero are the difference of two sums the other way."""
    like = s if torch.is_tensor(s) else q
    s, q = (x.double() if torch.is_tensor(x) else like.double().new_full((), x) for x in (s, q))
    above = _zeta_of_positive(s, torch.where(q > 0, q, q - q.floor()))
    below = _zeta_of_positive(s, q.ceil() - q) - _zeta_of_positive(s, 1 - q)
    below = torch.where(s.isinf(), s, below)
    across = torch.where(s == s.floor(), above + torch.where(s % 2 == 1, -below, below), torch.nan)
    total = torch.where(q > 0, above, torch.where(q == q.floor(), torch.inf, across))
    return torch.where(s == 1, torch.inf, torch.where(s < 1, torch.nan, total)).to(like.dtype)


@decomposition(aten.polygamma)
def _polygamma(order: int, tensor: Tensor) -> Tensor:
    if not order:
        return tensor.digamma()
    x = tensor.double()
    if order > 1:
        return special.zeta(order + 1, x) * (-1) ** (order + 1) * float(factorial(order))
    series = _zeta_of_positive(x.new_full((), 2), torch.where(x < 0.5, 1 - x, x))
    series = torch.where(x == torch.inf, 0, series)
    return torch.where(x < 0.5, (pi / (pi * x).sin()) ** 2 - series, series)


@cache
def _coefficients(function: Function, low: float, high: float, dtype: torch.dtype) -> list[float]:
    with _disable_current_modes():
        fit = Chebyshev.interpolate(
            lambda x: function(torch.from_numpy(x)).numpy(), _MOST_TERMS, (low, high)
        )
    return list(map(float, fit.trim(torch.finfo(dtype).eps / 16 * np.abs(fit.coef).max()).coef))


def _fitted(function: Function, low: float, high: float) -> Function:
    """The same, between those ends, by Clenshaw's recurrence."""

    def series(x: Tensor) -> Tensor:
        first, *rest = _coefficients(function, low, high, x.dtype)
        twice, near, far = (x - (low + high) / 2) * (4 / (high - low)), x * 0, x * 0
        for coefficient in reversed(rest):
            near, far = twice * near - far + coefficient, near
        return twice / 2 * near - far + first

    return series


def _unary(*ops: Any) -> Callable[[Function], Function]:
    """Registers a function of f32 or f64."""

    def register(function: Function) -> Function:
        decomposition(*ops)(lambda x: function(widened(x.to(torch.result_type(x, 1.0)))))
        return function

    return register


def _decaying(scaled: Function, start: float) -> Function:
    """From `start` on, a function that falls as the square root of x."""
    series = _fitted(lambda inverse: scaled(1 / inverse) / inverse.sqrt(), 0, 1 / start)
    return lambda x: series(1 / x) / x.sqrt()


_NEAR_I0, _FAR_I0 = _fitted(special.i0e, 0, 8), _decaying(special.i0e, 8)
_NEAR_I1, _FAR_I1 = _fitted(lambda x: special.i1e(x) / x, 0, 8), _decaying(special.i1e, 8)


@_unary(prims.bessel_i0e)
def _i0e(x: Tensor) -> Tensor:
    return torch.where(x.abs() <= 8, _NEAR_I0(x.abs()), _FAR_I0(x.abs()))


@_unary(prims.bessel_i1e)
def _i1e(x: Tensor) -> Tensor:
    return torch.where(x.abs() <= 8, _NEAR_I1(x.abs()) * x, _FAR_I1(x.abs()) * x.sign())


_i0 = _unary(prims.bessel_i0, aten.special_modified_bessel_i0)(lambda x: x.abs().exp() * _i0e(x))
_i1 = _unary(prims.bessel_i1, aten.special_modified_bessel_i1)(lambda x: x.abs().exp() * _i1e(x))


def _second_kind(order: int) -> None:
    """K0 and K1, which near 0 are I0 and I1 times a logarithm, and a smooth rest."""
    plain, scaled = (f"{prefix}modified_bessel_k{order}" for prefix in ("", "scaled_"))

    def singular(x: Tensor, first_kind: Function) -> Tensor:
        return (x / 2).log() * first_kind(x) * (1 if order else -1)

    def rest(square: Tensor) -> Tensor:
        x = square.sqrt()
        return (
            getattr(special, plain)(x) - singular(x, special.i1 if order else special.i0)
        ) * x**order

    near, far = _fitted(rest, 0, 4), _decaying(getattr(special, scaled), 2)

    def value(is_scaled: bool, x: Tensor) -> Tensor:
        small = near(x * x) / x**order + singular(x, _i1 if order else _i0)
        small, large = (small * x.exp(), far(x)) if is_scaled else (small, far(x) * (-x).exp())
        return torch.where(x == 0, torch.inf, torch.where(x <= 2, small, large))

    for name in plain, scaled:
        _unary(getattr(aten, f"special_{name}"))(partial(value, name == scaled))


def _oscillating(order: int) -> None:
    """J and Y. From 5 on they are the parts of one wave, whose amplitude is smooth in 1 / x."""
    j, y = (getattr(special, f"bessel_{kind}{order}") for kind in "jy")

    def turned(x: Tensor, real: Tensor, imaginary: Tensor, sign: int) -> tuple[Tensor, Tensor]:
        phase = x - (2 * order + 1) * pi / 4
        cosine, sine = phase.cos(), phase.sin() * sign
        return real * cosine - imaginary * sine, real * sine + imaginary * cosine

    def singular(x: Tensor, first_kind: Tensor) -> Tensor:
        return (x.log() * first_kind - (1 / x if order else 0)) * (2 / pi)

    amplitudes = [_decaying(lambda x, n=n: turned(x, j(x), y(x), -1)[n], 5) for n in (0, 1)]  # type: ignore[misc]
    near_j = _fitted(lambda x: j(x) / x**order, 0, 5)
    near_y = _fitted(lambda x: y(x) - singular(x, j(x)), 0, 5)

    def wave(x: Tensor) -> tuple[Tensor, Tensor]:
        return turned(x, amplitudes[0](x), amplitudes[1](x), 1)

    @_unary(getattr(prims, f"bessel_j{order}"))
    def first(x: Tensor) -> Tensor:
        size = x.abs()
        return torch.where(size <= 5, near_j(size) * x**order, wave(size)[0] * x.sign() ** order)

    @_unary(getattr(aten, f"special_bessel_y{order}"))
    def second(x: Tensor) -> Tensor:
        small = near_y(x) + singular(x, near_j(x) * x**order)
        return torch.where(x == 0, -torch.inf, torch.where(x <= 5, small, wave(x)[1]))


for _order in 0, 1:
    _second_kind(_order)
    _oscillating(_order)

_unary(prims.spherical_bessel_j0)(
    lambda x: torch.where(x == 0, 1, torch.where(x.isinf(), 0, x.sin() / x))
)
_ERFCX = _fitted(lambda t: special.erfcx(3 / t - 3) / t, 0, 1)


@_unary(prims.erfcx)
def _erfcx(x: Tensor) -> Tensor:
    t = 3 / (3 + x.abs())
    falling = _ERFCX(t) * t
    square = x.double() ** 2  # Its rounding would be the result's, times the square itself.
    return torch.where(x < 0, 2 * square.exp().to(x.dtype) - falling, falling)


_MIDDLE = _fitted(lambda square: special.ndtri(0.5 + square.sqrt()) / square.sqrt(), 0, 0.35**2)
_TAIL = _fitted(lambda u: special.ndtri((-u.exp()).exp()) / (u / 2).exp(), log(1.8), log(708))


@_unary(prims.ndtri)
def _normal_quantile(p: Tensor) -> Tensor:
    offset, depth = p - 0.5, -torch.minimum(p, 1 - p).log()
    tail = torch.where(depth.isinf(), -sqrt(2), _TAIL(depth.log())) * depth.sqrt()
    return torch.where(offset.abs() <= 0.35, _MIDDLE(offset**2) * offset, -offset.sign() * tail)
