"""Which of a graph's inputs are constants, and whether they still have the same values."""

from collections.abc import Iterable, Sequence
from typing import Any
from weakref import ref

import torch


class Frozen:
    """One module's parameters and buffers. Modules of one class share a graph, but not this."""

    def __init__(self, inputs: Sequence[Any], positions: Iterable[int]) -> None:
        self.positions = [at for at in positions if _can_freeze(inputs[at])]
        self.plans: dict[Any, Any] = {}
        self._tensors = [ref(inputs[at]) for at in self.positions]
        self._stamps = self._stamp(inputs)

    @property
    def is_alive(self) -> bool:
        return all(tensor() is not None for tensor in self._tensors)

    def is_current(self, inputs: Sequence[Any]) -> bool:
        return self._stamps == self._stamp(inputs) and self.is_alive

    def renewed(self, inputs: Sequence[Any]) -> "Frozen":
        """A parameter that has changed is frozen anew. A buffer that has is state, and is not."""
        stamps = zip(self.positions, self._stamps, self._stamp(inputs), strict=True)
        kept = (at for at, old, new in stamps if old == new or _is_parameter(inputs[at]))
        return Frozen(inputs, kept)

    def _stamp(self, inputs: Sequence[Any]) -> list[tuple[int, int]]:
        tensors = [inputs[at] for at in self.positions]
        return [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in tensors]


def _is_parameter(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter)


def _can_freeze(value: Any) -> bool:
    """A tensor that was made in inference mode does not count its changes."""
    is_plain = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return is_plain and (_is_parameter(value) or not value.is_inference())
