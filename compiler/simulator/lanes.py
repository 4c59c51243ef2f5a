"""One value for every thread of a batch of blocks.

A value is a 2-D array that broadcasts to (blocks, threads). An axis along which it does not vary
has length 1, so a constant is (1, 1), `%ctaid` is (blocks, 1), and a shared-memory address is
usually (1, threads). NumPy's broadcasting thus keeps uniform work small without any analysis.
A mask is a value of booleans. Values are never changed in place.
"""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
Lane: TypeAlias = tuple[int, int]
"""A block's index in its batch, and a thread's in its block."""

WARP = 32
EVERY_LANE: Array = np.ones((1, 1), np.bool_)

UNSIGNED: dict[int, DType] = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


class Fault(Exception):
    """A thread did something wrong. The batch adds the kernel, the line and the thread's name."""

    def __init__(self, lane: Lane, message: str) -> None:
        super().__init__(message)
        self.lane = lane


def uniform(value: Any, dtype: Any) -> Array:
    return np.array(value, dtype, ndmin=2)


def bits(value: Array) -> Array:
    return value.view(UNSIGNED[value.itemsize])


def first(mask: Array) -> Lane:
    return divmod(int(mask.argmax()), int(mask.shape[1]))


def value_at(value: Array, lane: Lane) -> int:
    return int(value[lane[0] % value.shape[0], lane[1] % value.shape[1]])


def within(mask: Array, condition: Array) -> Array:
    return condition if mask is EVERY_LANE else mask & condition


def restrict(mask: Array, condition: Array) -> Array | None:
    """The lanes of `mask` that meet the condition, or None if there is none."""
    count = np.count_nonzero(condition)
    if count == condition.size:
        return mask
    if count == 0:
        return None
    result = within(mask, condition)
    return result if result.any() else None


def union(left: Array, right: Array) -> Array:
    result: Array = left | right
    return EVERY_LANE if result.all() else result


def spread(value: Array, shape: tuple[int, ...]) -> Array:
    return value if value.shape == shape else np.broadcast_to(value, shape)


def active(mask: Array, *values: Array) -> list[Array]:
    """The values of the mask's lanes, flat and side by side."""
    shape = np.broadcast(mask, *values).shape
    if mask is EVERY_LANE:
        return [spread(value, shape).ravel() for value in values]
    mask = spread(mask, shape)
    return [spread(value, shape)[mask] for value in values]


def ballot(mask: Array, threads: int) -> Array:
    """For each warp, a 32-bit word with a bit for each lane of the mask."""
    return np.packbits(spread(mask, (len(mask), threads)), axis=1, bitorder="little").view("<u4")


def select(condition: Array, chosen: Array, other: Array) -> Array:
    """`np.where` on bits, which keeps a uniform choice free."""
    if condition.size == 1:
        return chosen if condition[0, 0] else other
    return np.where(condition, chosen, other.view(chosen.dtype))


def unpack(value: Array, count: int) -> list[Array]:
    """Cuts a value into equal parts, lowest first."""
    size = value.itemsize // count
    return [(bits(value) >> 8 * size * part).astype(UNSIGNED[size]) for part in range(count)]


def pack(parts: list[Array]) -> Array:
    """Joins equal parts, lowest first."""
    size = parts[0].itemsize
    dtype = UNSIGNED[size * len(parts)]
    result: Array = bits(parts[0]).astype(dtype)
    for position, part in enumerate(parts[1:], 1):
        result = result | bits(part).astype(dtype) << 8 * size * position
    return result
