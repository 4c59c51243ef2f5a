"""Memory layouts: where each element of a tensor lies, counted in elements.

Each dimension is split into factors, slowest first, and each factor has a stride. One factor a
dimension is a strided array, as in PyTorch or a view into a concat. A 10x7 matrix packed in
panels of 4 rows is ((3, 28), (4, 1)), ((7, 4),): the factors of its rows cover 12, so the last
panel is padded.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from math import prod
from typing import NamedTuple

from .index import Index
from .index_map import delinearize, pitch_of
from .size import Size, divide, hint, is_at_least, is_long, is_symbolic, smallest, sort_key


class Factor(NamedTuple):
    extent: Size
    stride: Size


@dataclass(frozen=True)
class MemoryLayout:
    dimensions: tuple[tuple[Factor, ...], ...]
    offset: Size = 0

    @staticmethod
    def strided(shape: Sequence[Size], strides: Sequence[Size], offset: Size = 0) -> MemoryLayout:
        factors = zip(shape, strides, strict=True)
        return MemoryLayout(tuple((Factor(*factor),) for factor in factors), offset)

    @staticmethod
    def dense(shape: Sequence[Size], minor_to_major: Sequence[int] | None = None) -> MemoryLayout:
        """No gaps, with dimensions listed from fastest to slowest. Row-major by default."""
        return _dense(tuple(shape), None if minor_to_major is None else tuple(minor_to_major))

    @cached_property
    def padded_shape(self) -> tuple[Size, ...]:
        return tuple(prod(factor.extent for factor in factors) for factors in self.dimensions)

    @property
    def is_strided(self) -> bool:
        return all(len(factors) == 1 for factors in self.dimensions)

    @cached_property
    def strides(self) -> tuple[Size, ...]:
        """The stride of each dimension's fastest factor."""
        return tuple(factors[-1].stride for factors in self.dimensions)

    @cached_property
    def at_hints(self) -> MemoryLayout:
        dimensions = (tuple(Factor(*map(hint, factor)) for factor in x) for x in self.dimensions)
        return MemoryLayout(tuple(dimensions), hint(self.offset))

    @cached_property
    def span(self) -> Size:
        """How many elements a buffer needs to hold this layout, unless a symbolic extent is 0."""
        if 0 in self.padded_shape:
            return 0
        reach = sum((extent - 1) * stride for fs in self.dimensions for extent, stride in fs)
        return self.offset + reach + 1

    @cached_property
    def footprint(self) -> Size:
        """The span at every size: 0 whenever an extent is."""
        may_be_0 = (n for n in self.padded_shape if is_symbolic(n) and not is_at_least(n, 1))
        unseen = [extent for extent in may_be_0 if divide(self.span, extent)[1] != 0]
        return self.span * smallest(prod(unseen), 1)

    @cached_property
    def is_injective(self) -> bool:
        """Whether the strides nest, which proves that no two elements share an address."""
        reach = 0
        factors = [x for each in self.dimensions for x in each if is_long(x.extent)]
        factors.sort(key=lambda x: (sort_key(x.stride), sort_key(x.extent)))
        while factors:
            # The hints misorder the strides after an extent that is usually 0 or 1.
            factors.sort(key=lambda x: x.stride != reach + 1)
            extent, stride = factors.pop(0)
            if not is_at_least(stride, reach + 1):
                return self.span == 0
            reach += (extent - 1) * stride
        return True

    def address(self, coordinates: Sequence[Index]) -> Index:
        return _address(self, tuple(coordinates))

    def window(self, starts: Sequence[Size], shape: Sequence[Size]) -> MemoryLayout:
        """The layout of a box inside this one, which must be strided."""
        skipped = sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        return MemoryLayout.strided(shape, self.strides, self.offset + skipped)


@lru_cache(maxsize=1 << 12)
def _dense(shape: tuple[Size, ...], minor_to_major: tuple[int, ...] | None) -> MemoryLayout:
    strides, stride = [0] * len(shape), 1
    for axis in reversed(range(len(shape))) if minor_to_major is None else minor_to_major:
        strides[axis] = stride
        stride *= pitch_of(shape[axis])
    return MemoryLayout.strided(shape, strides)


@lru_cache(maxsize=1 << 13)
def _address(layout: MemoryLayout, coordinates: tuple[Index, ...]) -> Index:
    parts = []
    for coordinate, factors in zip(coordinates, layout.dimensions, strict=True):
        digits = delinearize(coordinate, [factor.extent for factor in factors])
        parts += [(digit, factor.stride) for digit, factor in zip(digits, factors, strict=True)]
    return Index.sum(parts, layout.offset)
