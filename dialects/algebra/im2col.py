"""When a load's tiles are windows over an image, which TMA can copy in its im2col mode.

The load is over a batch, pixels and K, as an implicit GEMM leaves it. Its address and its guards
are each a sum of a part that follows the pixel and a part that does not. The first parts are cut
into the pixel's digits, which are the image's axes. The second parts say which tap and which
channel each place of K is. With 3 x 3 windows over 56 x 56 pixels of 64 channels, padded by 1,
pixel p and place k are at:

    channel k % 64    column p % 56 + k // 64 % 3 - 1    row p // 56 % 56 + k // 192 - 1

A copy walks on from its first pixel through rows and images, so tiles may be cut anywhere. A step
of K must be channels of one tap. That is checked at every place, so only the count of images may be
symbolic.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from ..targets import VECTOR_BYTES
from .boxes import MOST_EXTENT, Boxes, TensorView
from .index import Atom, Dim, Index, Quotient
from .index_map import Shape, dims_of
from .size import Size, divide, hint, is_at_least, is_symbolic, known_divisor
from .swizzle import FixedSwizzle

_CORNER_BITS = {1: 16, 2: 8, 3: 5}
"""By the count of axes: the driver's limit on a window's corners, and on its taps."""
_MOST_STEP, _MOST_PLACES = 8, 1 << 20


class _Axis(NamedTuple):
    number: Index
    """The digit of the pixel's number."""
    windows: Size
    slope: int
    """What the next window adds to the address."""
    guards: list[tuple[int, Index]]
    """Each is that many windows, plus a part that follows K."""


class _Side(NamedTuple):
    """A dimension of the array."""

    stride: int
    extent: int
    first: int
    """Where it starts, counted from the first tap of the first window."""
    step: int
    tap: Index


def find_windows(
    address: Index, guards: Sequence[Index], space: Shape, tile: Shape, size: int, elements: Size
) -> Boxes | None:
    """As `find_boxes`."""
    batch, pixels, k = dims_of(space)
    if any(x.sizes for x in (address, *guards)) or is_symbolic(space[0] * space[2]):
        return None
    if space[0] * space[2] > _MOST_PLACES or space[2] % tile[2]:
        return None
    if not (axes := _axes(address, guards, pixels)):
        return None
    *spatial, images = axes
    rest = address.substitute({pixels: Index.of(0)})
    depths = [guard for guard in guards if pixels not in guard.dims]
    places = _Places(batch, k, depths)
    if len(spatial) not in _CORNER_BITS or not places.is_wanted.any():
        return None
    for steps in product(*map(_steps, spatial)):
        found = _cut(rest, spatial, steps, places)
        if found and (boxes := _boxes(*found, axes, places, tile, size)):
            view = boxes.view
            spans = zip((size, *view.strides), view.extents, strict=True)
            last = view.offset + sum(stride * (extent - 1) for stride, extent in spans)
            if is_at_least((elements - 1) * size, last) and hint(images.windows) <= MOST_EXTENT:
                return boxes
    return None


class _Places:
    """Every place of the batch and of K, and which of them the guards leave."""

    def __init__(self, batch: Dim, k: Dim, guards: Sequence[Index]) -> None:
        self.guards, self._grid = guards, np.indices((batch.extent, k.extent))
        self._values = {batch: self._grid[0], k: self._grid[1]}
        self.is_wanted = np.ones(self._grid[0].shape, np.bool_)
        for guard in guards:
            self.is_wanted &= self.of(guard) >= 0

    def of(self, index: Index) -> Any:
        return np.broadcast_to(index.evaluate(self._values), self._grid[0].shape)

    def ends(self, index: Index) -> tuple[int, int]:
        """Among those that are wanted."""
        values = self.of(index)[self.is_wanted]
        return int(values.min()), int(values.max())


def _axes(address: Index, guards: Sequence[Index], pixels: Dim) -> list[_Axis]:
    """Fastest first, and then the images, which have no guards. Empty if there are none such."""
    cuts = {1}
    for atom in (x for index in (address, *guards) for x in index.divisions()):
        if pixels in atom.operand.dims:
            inner = atom.operand.terms[0][0]
            cuts.add(atom.divisor * (inner.divisor if isinstance(inner, Quotient) else 1))
    units = [cut for cut in sorted(cuts) if not is_at_least(cut, pixels.extent)] or [1]
    divisions = [divide(outer, inner) for inner, outer in pairwise([*units, pixels.extent])]
    if any(rest != 0 for _, rest in divisions):
        return []
    digits = [Dim(-1 - n, count) for n, (count, _) in enumerate(divisions)]
    split = {pixels: Index.sum(zip(map(Index.of, digits), units, strict=True))}

    def slopes(index: Index) -> tuple[dict[Atom, int], Index] | None:
        index, rest = index.substitute(split), index.substitute({pixels: Index.of(0)})
        found = dict((index - rest).terms)
        return (found, rest) if {*found} <= {*digits} else None

    of_address, *of_guards = parts = [slopes(index) for index in (address, *guards)]
    if not of_address or not all(x and len(x[0]) <= 1 for x in of_guards):
        return []
    axes = []
    for digit, unit in zip(digits, units, strict=True):
        own = [(x[0][digit], x[1]) for x in parts[1:] if x and digit in x[0]]
        window = Index.of(pixels) // unit
        window = window if digit == digits[-1] else window % digit.extent
        axes.append(_Axis(window, digit.extent, of_address[0].get(digit, 0), own))
    if not is_symbolic(axes[-1].windows) and (len(axes) < 3 or axes[-1].guards):
        axes.append(_Axis(Index.of(0), 1, 0, []))  # It may be an axis of the only image.
    is_simple = all(axis.slope > 0 for axis in axes[:-1]) and not axes[-1].guards
    return axes if is_simple else []


def _steps(axis: _Axis) -> Iterator[int]:
    """Between windows, in pixels. A guard tells it."""
    told = {abs(scale) for scale, _ in axis.guards}
    return (n for n in range(1, _MOST_STEP + 1) if axis.slope % n == 0 and told <= {n})


def _cut(
    rest: Index, axes: Sequence[_Axis], steps: Sequence[int], places: _Places
) -> tuple[list[_Side], Index, int] | None:
    """Into a tap along each axis, and a channel. Returns those, and where the first of all is."""
    taps = {}
    for number, (axis, step) in enumerate(zip(axes, steps, strict=True)):
        for scale, part in axis.guards[:1]:
            tap = part * (scale // step)
            taps[number] = tap - places.ends(tap)[0]
            rest -= taps[number] * (axis.slope // step)
    start = places.ends(rest)[0]
    rest, sides = rest - start, list[_Side]()
    for number, (axis, step) in reversed(list(enumerate(zip(axes, steps, strict=True)))):
        stride = axis.slope // step
        if number not in taps:
            has_taps = places.ends(rest)[1] >= stride
            taps[number], rest = (
                (rest // stride, rest % stride) if has_taps else (Index.of(0), rest)
            )
        first, last = 0, step * (axis.windows - 1) + places.ends(taps[number])[1]
        for scale, part in axis.guards:
            low, high = places.ends(part - taps[number] * (scale // step))
            if low != high:
                return None
            first, last = (max(first, -low), last) if scale > 0 else (first, min(last, low))
        sides.insert(0, _Side(stride, last - first + 1, first, step, taps[number]))
    return sides, rest, start + sum(side.first * side.stride for side in sides)


def _boxes(
    sides: Sequence[_Side],
    channel: Index,
    start: int,
    axes: Sequence[_Axis],
    places: _Places,
    tile: Shape,
    size: int,
) -> Boxes | None:
    lowest, highest = places.ends(channel)
    channels, bits, taps = highest + 1, _CORNER_BITS[len(sides)], [side.tap for side in sides]
    if (places.of(channel)[~places.is_wanted] < channels).any():
        # A step that is not wanted is sent past the last channel, where a copy gives zeros.
        for guard in places.guards:
            channel -= guard // (1 + max(map(abs, guard.bounds))) * (channels + -channels % tile[2])
    extents = channels, *(side.extent for side in sides), axes[-1].windows
    strides = [1, *(side.stride for side in sides)]
    strides.append(axes[-1].slope if axes[-1].windows != 1 else strides[-1] * extents[-2])
    windows = [
        (-side.first, side.step * (axis.windows - 1) + 1 - side.first - side.extent, side.step)
        for side, axis in zip(sides, axes, strict=False)
    ]
    runs, *held = (places.of(x).reshape(-1, tile[2]) for x in (channel, *taps))
    is_legal = (
        min(start, lowest, *(extent - 1 for extent in extents[:-1])) >= 0
        and all(a * n <= b for (a, b), n in zip(pairwise(strides), extents, strict=False))
        and known_divisor(start, *strides[1:], *runs[:, 0].tolist()) * size % VECTOR_BYTES == 0
        and all(-1 << bits - 1 <= corner < 1 << bits - 1 for x in windows for corner in x[:2])
        and (runs == runs[:, :1] + np.arange(tile[2])).all()
        and ((runs >= 0) & (runs < channels) == places.is_wanted.reshape(runs.shape)).all()
        and all((x == x[:, :1]).all() and 0 <= x.min() <= x.max() < 1 << bits for x in held)
    )
    if not is_legal:
        return None
    swizzle, in_bytes = FixedSwizzle(tile, 2, size), tuple(x * size for x in strides[1:])
    box = swizzle.width, tile[1]
    view = TensorView(size, extents, in_bytes, box, swizzle.row_bytes, start * size, False, windows)
    corner = [axis.number * x.step - x.first for axis, x in zip(axes, sides, strict=False)]
    return Boxes(view, (channel, *corner, axes[-1].number, *taps), swizzle)
