"""Random bits that are a function of the call's seed, the node, and the element's position.

So noise has no state. It fuses like any elementwise work, and is the same on every target and for
any number of threads. The function is Threefry-2x32 with 20 rounds (Salmon et al., 2011), which
takes a key and a counter of 64 bits each. A node's key is the seed, enciphered with the node's own
number, and then with the trip of each loop around it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from math import prod

import onnx

from ....dialects.support.elements import integer
from ....dialects.support.mlir import ir
from ....passes.arithmetic.scalar import Scalar
from ....passes.importing import tensors
from ...executable import Seeding
from .tensor import INDEX, Tensor, constant, iota

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_PARITY = 0x1BD11BDA
_KEY_INJECTIONS = 5


class Seed:
    """The program's last argument, which it has only if a node asks for it."""

    def __init__(self, declare: Callable[[], Tensor]) -> None:
        self._declare, self._tensor = declare, list[Tensor]()
        self.seeding: Seeding | None = None
        """A model whose nodes all have seeds of their own expects each load to repeat its calls."""

    def taken(self, has_own: bool) -> Tensor:
        self.seeding = "counted" if has_own and self.seeding != "fresh" else "fresh"
        self._tensor = self._tensor or [self._declare()]
        return self._tensor[0]


@dataclass(frozen=True)
class Stream:
    """One node's noise."""

    seed: Seed
    path: tuple[str, ...] = ()
    """The outputs of the node, and before them those of the nodes in whose bodies it is."""
    trips: tuple[Tensor, ...] = ()

    def of(self, node: onnx.NodeProto) -> Stream:
        return replace(self, path=(*self.path, *node.output))

    def on(self, trip: Tensor | None) -> Stream:
        return self if trip is None else replace(self, trips=(*self.trips, trip))

    def bits(self, shape: Sequence[int], own_seed: float | None) -> Tensor:
        """An int64 for each element. Nodes with equal seeds of their own get the same."""
        name = repr(self.path if own_seed is None else own_seed).encode()
        number = constant(int.from_bytes(sha256(name).digest()[:8], "little", signed=True), INDEX)
        key = self.seed.taken(own_seed is not None)
        for counter in number, *self.trips:
            key = _enciphered(key, counter)
        return _enciphered(key, iota([prod(shape)], 0)).reshape(*shape)


def _enciphered(key: Tensor, counters: Tensor) -> Tensor:
    operands = [key.broadcast_to(counters.shape).value, counters.value]
    return Tensor(tensors.map_scalars(operands, integer(64), _threefry))


def _threefry(key: ir.Value, counter: ir.Value) -> list[ir.Value]:
    def halves(word: ir.Value) -> list[Scalar]:
        return [(Scalar(word) >> n).apply("arith.trunci", to=integer(32)) for n in (32, 0)]

    keys, (x, y) = halves(key), halves(counter)
    keys.append(keys[0] ^ keys[1] ^ _PARITY)
    x, y = x + keys[0], y + keys[1]
    for group in range(1, _KEY_INJECTIONS + 1):
        for distance in _ROTATIONS[(group - 1) % 2]:
            x += y
            y = (y << distance | y >> 32 - distance) ^ x
        x, y = x + keys[group % 3], y + keys[(group + 1) % 3] + group
    high, low = (half.apply("arith.extui", to=integer(64)) for half in (x, y))
    return [(high << 32 | low).value]
