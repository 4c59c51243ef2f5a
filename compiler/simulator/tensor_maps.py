"""Tensor maps: what a bulk copy knows of an array, and of the boxes in which it is moved.

The driver's 128 bytes are opaque, so these have a form of their own.
"""

import struct
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import numpy as np

from ...errors import RunError
from .lanes import Array, Fault

TENSOR_MAP_BYTES = 128
_MOST_DIMS, _MOST_WINDOWS, _PIECE = 5, 3, 16
_MARK = b"tensormp"
_FORM = struct.Struct(f"<8sQ3H{_MOST_DIMS}Q{_MOST_DIMS}Q{_MOST_DIMS}H?{'hhB' * _MOST_WINDOWS}")
_CORNER_BITS = {3: 16, 4: 8, 5: 5}
"""By the rank, for im2col: those of a window's corners, and of a copy's offsets."""


@dataclass(frozen=True)
class TensorMap:
    """The arguments of `cuTensorMapEncodeTiled` or `Im2col`. Dimensions go fastest first."""

    base: Any
    """Whatever a pointer's argument may be."""
    element_bytes: int
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    """In bytes, of each dimension but the first."""
    box: tuple[int, ...]
    swizzle: int = 0
    """The width of the rows that it permutes, in bytes."""
    offset: int = 0
    """From `base` to the first element, in bytes."""
    is_tf32: bool = False
    """Whether a load rounds its f32 elements to that."""
    windows: tuple[tuple[int, int, int], ...] = ()
    """For im2col, of each dimension between the channels and the batch: where the first window
    starts, how far past the end the last may, and their step. The box is of channels and pixels."""

    def encode(self) -> bytes:
        """`base` must be an address."""
        if problem := self._problem():
            raise RunError(f"a tensor map needs {problem}")
        rank = len(self.extents)
        rows = ((*row, *[0] * _MOST_DIMS)[:_MOST_DIMS] for row in self._rows)
        fields = self.base + self.offset, self.element_bytes, rank, self.swizzle
        windows = (*self.windows, *[(0, 0, 0)] * _MOST_WINDOWS)[:_MOST_WINDOWS]
        return _FORM.pack(_MARK, *fields, *chain(*rows), self.is_tf32, *chain(*windows))

    @property
    def _rows(self) -> tuple[tuple[int, ...], ...]:
        return self.extents, self.strides, self.box

    def _problem(self) -> str:
        """The limits are the driver's, but that a swizzled box must fill its rows."""
        if not all(isinstance(row, tuple | list) for row in self._rows):
            return "tuples as its extents, strides and box"
        numbers = (
            self.base,
            self.offset,
            self.element_bytes,
            *self.extents,
            *self.strides,
            *self.box,
        )
        if not all(isinstance(number, int | np.integer) and number >= 0 for number in numbers):
            return "an array as its base, and integers that are not negative"
        rank = len(self.extents)
        has_sides = len(self.box) == (2 if self.windows else rank)
        if not (has_sides and 1 <= rank == len(self.strides) + 1 <= _MOST_DIMS):
            box = "and a side of its box for each, or two for im2col"
            return f"1 to {_MOST_DIMS} dimensions, with a stride for each but the first, {box}"
        if self.windows and not self._has_valid_windows():
            return "a window for each dimension but two, with corners and a step in CUDA's ranges"
        row, start = self.box[0] * self.element_bytes, self.base + self.offset
        rules = {
            "elements of 1, 2, 4 or 8 bytes": self.element_bytes in (1, 2, 4, 8),
            "elements of 4 bytes for tf32": self.element_bytes == 4 or not self.is_tf32,
            "a start that is a multiple of 16 bytes": start % _PIECE == 0 and start < 1 << 64,
            "extents from 1 to 2^32": all(0 < extent <= 1 << 32 for extent in self.extents),
            "strides that are multiples of 16 bytes, below 2^40": all(
                stride % _PIECE == 0 and stride < 1 << 40 for stride in self.strides
            ),
            "a box with sides from 1 to 256": all(0 < side <= 256 for side in self.box),
            "a box whose rows are a multiple of 16 bytes": row % _PIECE == 0,
            "no swizzle, or one of 32, 64 or 128 bytes that is as wide as the box": (
                self.swizzle == 0 or self.swizzle == row in (32, 64, 128)
            ),
        }
        return next((rule for rule, holds in rules.items() if not holds), "")

    def _has_valid_windows(self) -> bool:
        rank, windows = len(self.extents), np.array(self.windows, object)
        if windows.shape != (rank - 2, 3) or any(type(n) is not int for n in windows.flat):
            return False
        reach = 1 << _CORNER_BITS[rank] - 1
        return all(
            -reach <= min(low, high) <= max(low, high) < reach and 0 < step <= 8 and low < n + high
            for n, (low, high, step) in zip(self.extents[1:], self.windows, strict=False)
        )

    def _pixels(self, corner: tuple[int, ...], offsets: tuple[int, ...]) -> Array:
        """Windows follow one another from the corner on, through rows and into the next image."""
        channels, carry = self._steps
        places = [corner[0] + channels]
        for axis, (low, high, step) in enumerate(self.windows, 1):
            count = -(-(self.extents[axis] + high - low) // step)
            first, between = divmod(corner[axis] - low, step)
            offset = offsets[axis - 1] if offsets else 0
            if between or not 0 <= first < count or offset >> _CORNER_BITS[len(corner)]:
                problem = f"im2col has no window at {corner} with the offsets {offsets}"
                raise Fault((0, 0), f"out-of-bounds access: {problem}")
            carry, number = np.divmod(first + carry, count)
            places.append(low + number * step + offset)
        return np.array([*places, corner[-1] + carry])

    def pieces(self, corner: tuple[int, ...], offsets: tuple[int, ...]) -> tuple[Array, Array]:
        """For each 16 bytes of a box, in order: their address, and how many lie in the array."""
        at = self._pixels(corner, offsets) if self.windows else self._steps + np.c_[[*corner]]
        extents = np.array(self.extents)[:, None]
        is_inside = ((at >= 0) & (at < extents)).all(axis=0)
        sizes = np.minimum((extents[0] - at[0]) * self.element_bytes, _PIECE) * is_inside
        return self.base + np.array([self.element_bytes, *self.strides]) @ at, sizes

    @cached_property
    def _steps(self) -> Array:
        per_piece = _PIECE // self.element_bytes
        counts = *self.box[:0:-1], self.box[0] // per_piece
        steps: Array = np.indices(counts).reshape(len(counts), -1)[::-1].copy()
        steps[0] *= per_piece
        return steps


@lru_cache(maxsize=64)
def decoded(data: bytes) -> TensorMap | None:
    mark, base, size, rank, swizzle, *numbers = _FORM.unpack(data)
    extents, strides, box = (tuple(numbers[n * _MOST_DIMS :][:rank]) for n in range(3))
    is_tf32, *rest = numbers[3 * _MOST_DIMS :]
    windows = tuple(each for each in zip(*[iter(rest)] * 3, strict=True) if each[2])
    fields = base, size, extents, strides[:-1], box[:2] if windows else box, swizzle
    return TensorMap(*fields, 0, is_tf32, windows) if mark == _MARK else None


def swizzled(address: Array, width: int) -> Array:
    """A piece's place in its row is XORed with the number of its 128 bytes of shared memory."""
    return address ^ (address >> 3 & width - _PIECE) if width else address
