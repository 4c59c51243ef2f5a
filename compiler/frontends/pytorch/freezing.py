"""Which of a graph's inputs are constants, and whether they still have the same values."""

from collections.abc import Iterable, Sequence
from typing import Any
from weakref import ref

import torch

from ...storage.keys import key_of
from .seals import Seal, intact_seals, seal

_Stamp = tuple[Seal | None, int, int]


class Frozen:
    """One module's parameters and buffers. Modules of one class share a graph, but not this.

    A call compares a stamp for each tensor. Only one whose stamp differs is read.
    """

    def __init__(self, inputs: Sequence[Any], positions: Iterable[int]) -> None:
        candidates = [at for at in positions if _has_elements(inputs[at])]
        self.digests = {at: digest for at in candidates if (digest := _seal_and_read(inputs[at]))}
        self.positions = list(self.digests)
        self.exposed = [at for at in candidates if not seal(inputs[at])]
        """Those that cannot be frozen, since a change would not show."""
        self.plans: dict[Any, Any] = {}
        self._tensors = [ref(inputs[at]) for at in self.positions]
        self._stamps = self._stamp(inputs)

    @property
    def is_alive(self) -> bool:
        return all(tensor() is not None for tensor in self._tensors)

    def updated(self, inputs: Sequence[Any]) -> "Frozen":
        """Itself, if no value has changed.

        A parameter that has is frozen anew. A buffer that has is state, and is not.
        """
        stamps, known = self._stamp(inputs), self._stamps
        if stamps == known:
            return self
        suspects = (at for at, a, b in zip(self.positions, known, stamps, strict=True) if a != b)
        changed = {at for at in suspects if _seal_and_read(inputs[at]) != self.digests[at]}
        if not changed:
            self._stamps = self._stamp(inputs)
            return self
        state = {at for at in changed if not isinstance(inputs[at], torch.nn.Parameter)}
        return Frozen(inputs, (at for at in self.positions if at not in state))

    def _stamp(self, inputs: Sequence[Any]) -> list[_Stamp]:
        """The version is for whoever writes to a bare address, and then tells PyTorch."""
        tensors = [inputs[at] for at in self.positions]
        return [
            (intact, each.storage_offset(), 0 if each.is_inference() else each._version)
            for each, intact in zip(tensors, intact_seals(tensors), strict=True)
        ]


def _seal_and_read(tensor: torch.Tensor) -> str | None:
    """A digest of its values. None if it cannot be sealed, or no program could take it."""
    # To read it in place would take its address, and break the seal.
    return key_of(tensor.detach().to("cpu", copy=True)) if seal(tensor) else None


def _has_elements(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and value.numel() > 0
