"""Linear layouts: maps between bit vectors that are linear over F2.

Such a map is known from the image of each input bit, and the image of any input is the XOR of
the images of its set bits. Take a 4x4 tile, and number its elements 4 * row + column. If lane
bits 0 and 1 have the images 4 and 8, and register bits 0 and 1 have 1 and 2, then each lane holds
a row. An image of 0 replicates: flipping that bit changes nothing.

XOR makes swizzles linear too. If the offsets 1, 2, 4 and 8 of shared memory hold the elements
1, 2, 5 and 10, then row r is stored with its columns XORed by r, and a column is spread over four
banks as a row is. Composing a thread's layout with the inverse of that one gives its addresses.

    a + b         inputs side by side, into the same outputs: lane + warp is the thread's layout
    a * b         the product: inputs and outputs side by side, so that `b` counts whole `a`s
    a / b         the layout `c` for which b * c is a, if there is one
    a.then(b)     composition
    a.inverse()

Every extent is a power of two, and nothing carries, so global memory uses `Index` instead.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from operator import or_


@dataclass(frozen=True)
class LinearLayout:
    images: tuple[int, ...]
    """Of each input bit, from the lowest."""

    @staticmethod
    def identity(bits: int) -> LinearLayout:
        return LinearLayout(tuple(1 << bit for bit in range(bits)))

    @property
    def size(self) -> int:
        """The number of inputs."""
        return 1 << len(self.images)

    @property
    def reach(self) -> int:
        """The bits that are set in some output."""
        return reduce(or_, self.images, 0)

    @property
    def is_bijective(self) -> bool:
        return self.reach == self.size - 1 and len(_echelon(self.images)) == len(self.images)

    def __call__(self, value: int) -> int:
        result = 0
        for bit, image in enumerate(self.images):
            if value >> bit & 1:
                result ^= image
        return result

    def __add__(self, higher: LinearLayout) -> LinearLayout:
        return LinearLayout(self.images + higher.images)

    def __mul__(self, higher: LinearLayout) -> LinearLayout:
        width = self.reach.bit_length()
        return self + LinearLayout(tuple(image << width for image in higher.images))

    def __truediv__(self, lower: LinearLayout) -> LinearLayout | None:
        width, rest = lower.reach.bit_length(), self.images[len(lower.images) :]
        quotient = LinearLayout(tuple(image >> width for image in rest))
        return quotient if lower * quotient == self else None

    def then(self, outer: LinearLayout) -> LinearLayout:
        return LinearLayout(tuple(map(outer, self.images)))

    def inverse(self) -> LinearLayout:
        """For each output, an input that gives it. Of replicas, it picks the lowest.

        Raises ValueError unless every output up to the highest bit is reached.
        """
        pivots = _echelon(self.images)
        if sorted(pivots) != list(range(1, len(pivots) + 1)):
            raise ValueError("the layout misses some of its outputs")
        return LinearLayout(tuple(_reduce(1 << bit, 0, pivots)[1] for bit in range(len(pivots))))


def independent(vectors: Iterable[int], of: Iterable[int] = ()) -> list[int]:
    """Those of the vectors that are no XOR of earlier ones and of the vectors in `of`."""
    pivots, kept = _echelon(of), []
    for vector in vectors:
        if rest := _reduce(vector, 0, pivots)[0]:
            pivots[rest.bit_length()] = rest, 0
            kept.append(vector)
    return kept


_Pivots = dict[int, tuple[int, int]]
"""By its length in bits: an output, and the input that gives it."""


def _echelon(images: Iterable[int]) -> _Pivots:
    pivots: _Pivots = {}
    for bit, image in enumerate(images):
        output, source = _reduce(image, 1 << bit, pivots)
        if output:
            pivots[output.bit_length()] = output, source
    return pivots


def _reduce(output: int, source: int, pivots: _Pivots) -> tuple[int, int]:
    while pivot := pivots.get(output.bit_length()):
        output, source = output ^ pivot[0], source ^ pivot[1]
    return output, source


def ceil_log2(value: int) -> int:
    return (value - 1).bit_length()
