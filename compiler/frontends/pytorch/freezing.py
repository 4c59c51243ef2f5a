"""Which of a graph's inputs are constants, and whether they still have the same values."""

from collections.abc import Iterable, Sequence
from operator import attrgetter
from types import SimpleNamespace
from typing import Any
from weakref import ref

import torch

from ...storage.keys import key_of
from .seals import Seal, address_of, for_reading, intact_seals, seal

_Stamp = tuple[Seal | None, int, int]
_VERSION = attrgetter("_version")
_NO_VERSION = SimpleNamespace(_version=0)
"""Stands in for a tensor that was made in inference mode."""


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
        self._uncounted = {at: _NO_VERSION for at in self.positions if inputs[at].is_inference()}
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
        offsets = map(torch.Tensor.storage_offset, tensors)
        versions = map(_VERSION, map(self._uncounted.get, self.positions, tensors))
        return list(zip(intact_seals(tensors), offsets, versions, strict=True))


def _seal_and_read(tensor: torch.Tensor) -> str | None:
    """A digest of its values. None if it cannot be sealed, or no program could take it."""
    return key_of(for_reading(tensor).cpu()) if seal(tensor) else None


def _has_elements(value: Any) -> bool:
    """In its memory, and not by way of a flag."""
    is_plain = isinstance(value, torch.Tensor) and value.layout == torch.strided
    is_plain = is_plain and not (value.is_neg() or value.is_conj())
    return is_plain and bool(value.numel() and address_of(value))
