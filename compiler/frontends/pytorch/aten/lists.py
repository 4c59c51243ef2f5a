"""The `_foreach` ops, in which optimizers are written: one op for each tensor of a list."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from .table import aten, decomposition

_PLAIN = (
    "abs add clamp_max clamp_min div exp lerp log mul neg pow reciprocal rsqrt"
    " sigmoid sign sqrt sub"
)


def _extreme(name: str, left: Tensor, right: Any) -> Tensor:
    return left.clamp_min(right) if name == "maximum" else left.clamp_max(right)


def _scaled(name: str, base: Tensor, left: Tensor, right: Tensor, value: Any = 1) -> Tensor:
    return getattr(torch, name)(base, left, right, value=value)


def _norm(tensor: Tensor, order: float = 2, dtype: torch.dtype | None = None) -> Tensor:
    return torch.linalg.vector_norm(tensor, order, dtype=dtype)


def _for_each(function: Any, *args: Any, **kwargs: Any) -> list[Tensor]:
    count = len(next(each for each in args if isinstance(each, list)))
    columns = (each if isinstance(each, list) else [each] * count for each in args)
    return [function(*row, **kwargs) for row in zip(*columns, strict=True)]


_FUNCTIONS = {
    **{name: getattr(torch, name) for name in _PLAIN.split()},
    **{name: partial(_extreme, name) for name in ("maximum", "minimum")},
    **{name: partial(_scaled, name) for name in ("addcdiv", "addcmul")},
    "copy": aten.copy,
    "norm": _norm,
}
for _name, _function in _FUNCTIONS.items():
    _packet = getattr(aten, f"_foreach_{_name}")
    for _overload in _packet.overloads():
        # That of addcmul has one number for each tensor in a tensor on the host.
        if "out" not in _overload and not (_overload == "Tensor" and "addc" in _name):
            decomposition(getattr(_packet, _overload))(partial(_for_each, _function))
