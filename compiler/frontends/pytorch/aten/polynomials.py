"""Orthogonal polynomials, whose degrees are data. A loop takes their recurrence to the highest."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .table import aten, decomposition
from .tracer import loop

Step = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]
"""From x, k, and the polynomials of degrees k and k - 1, that of degree k + 1."""

_STEPS: dict[str, Step] = {
    "hermite_polynomial_h": lambda x, k, last, before: 2 * x * last - 2 * k * before,
    "hermite_polynomial_he": lambda x, k, last, before: x * last - k * before,
    "laguerre_polynomial_l": lambda x, k, last, before: (
        ((2 * k + (1 - x)) * last - k * before) / (k + 1)
    ),
    "legendre_polynomial_p": lambda x, k, last, before: (
        ((2 * k + 1) * x * last - k * before) / (k + 1)
    ),
}
_CHEBYSHEV = {
    "t": (0, torch.cos),
    "u": (1, torch.sin),
    "v": (0.5, torch.cos),
    "w": (0.5, torch.sin),
}
"""At cos(a), that of degree n is wave((n + shift) * a) / wave(shift * a)."""


def _operands(x: Any, degree: Any) -> tuple[Tensor, Tensor]:
    like = x if torch.is_tensor(x) else degree
    dtype = torch.result_type(x, degree)
    dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()
    x, degree = torch.broadcast_tensors(
        *(
            n.to(dtype) if torch.is_tensor(n) else like.new_full((), n, dtype=dtype)
            for n in (x, degree)
        )
    )
    return x, torch.where(degree.isfinite(), degree.trunc(), -1)


def _recurrence(step: Step, x: Tensor, degree: Tensor, first: Tensor) -> Tensor:
    """`first` is the polynomial of degree 1."""

    def is_due(k: Tensor, last: Tensor) -> Tensor:
        return (k < degree) & ~last.isnan()

    def trip(k: Tensor, last: Tensor, before: Tensor) -> list[Tensor]:
        return [
            k + 1,
            torch.where(is_due(k, last), step(x, k.to(x.dtype), last, before), last),
            last,
        ]

    state = [x.new_ones((), dtype=torch.int64), first, torch.ones_like(x)]
    _, last, _ = loop(lambda k, last, _: is_due(k, last).any(), trip, state)
    return torch.where(degree > 0, last, degree == 0)


def _classical(step: Step, *operands: Any) -> Tensor:
    x, degree = _operands(*operands)
    return _recurrence(step, x, degree, step(x, x.new_zeros(()), x.new_ones(()), x.new_zeros(())))


def _chebyshev(kind: str, is_shifted: bool, *operands: Any) -> Tensor:
    """Between -1 and 1, a high degree takes no loop."""
    (x, degree), (shift, wave) = _operands(*operands), _CHEBYSHEV[kind]
    x = 2 * x - 1 if is_shifted else x
    is_wave, angle = (x.abs() < 1) & (degree > 8), x.double().acos()
    first = x if kind == "t" else 2 * x + {"u": 0, "v": -1, "w": 1}[kind]
    rest = _recurrence(lambda x, _, a, b: 2 * x * a - b, x, torch.where(is_wave, 0, degree), first)
    return torch.where(is_wave, wave((degree.double() + shift) * angle) / wave(shift * angle), rest)


_FUNCTIONS = {name: partial(_classical, step) for name, step in _STEPS.items()} | {
    f"{prefix}chebyshev_polynomial_{kind}": partial(_chebyshev, kind, bool(prefix))
    for kind in _CHEBYSHEV
    for prefix in ("", "shifted_")
}
for _name, _function in _FUNCTIONS.items():
    _packet = getattr(aten, f"special_{_name}")
    decomposition(_packet.default, _packet.x_scalar, _packet.n_scalar)(_function)
