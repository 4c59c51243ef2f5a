"""Random tile layouts, drawn with no help from the compiler's own designer."""

from math import prod

import pytest

from ongrain.dialects.algebra.linear_layout import LinearLayout
from ongrain.dialects.algebra.tile_layout import TileLayout


class Layouts:
    @staticmethod
    def of(tile, axes, register, lane, warp):
        parts = (LinearLayout(tuple(images)) for images in (register, lane, warp))
        return TileLayout(tuple(tile), tuple(sorted(axes)), *parts)

    @staticmethod
    def merged_axes(rng, tile):
        """The dimensions in any order, cut into axes anywhere."""
        dims, axes = [dim for dim, size in enumerate(tile) if size > 1], []
        for dim in rng.sample(dims, len(dims)):
            axes.append((*axes.pop(), dim) if axes and rng.random() < 0.6 else (dim,))
        return axes

    def random(self, rng, tile, threads, axes=None):
        """Bits go anywhere. About half of the layouts replicate registers, lanes or warps."""
        axes = axes or [(dim,) for dim, size in enumerate(tile) if size > 1]
        bits = sum((prod(tile[dim] for dim in axis) - 1).bit_length() for axis in axes)
        thread_bits = threads.bit_length() - 1
        images = [1 << bit for bit in range(bits)] + [0] * rng.choice([0, 0, 0, 1, 1, 2])
        images += [0] * (thread_bits - len(images))
        rng.shuffle(images)
        thread, register = images[:thread_bits], images[thread_bits:]
        return self.of(tile, axes, register, thread[:5], thread[5:])

    def near(self, rng, layout, swaps, permute_lanes):
        """The same warps, with registers permuted and some of their bits traded with lanes."""
        register, lane = list(layout.register.images), list(layout.lane.images)
        rng.shuffle(register)
        for r, n in zip(range(len(register)), rng.sample(range(len(lane)), swaps), strict=False):
            register[r], lane[n] = lane[n], register[r]
        rng.shuffle(register)
        if permute_lanes:
            rng.shuffle(lane)
        return self.of(layout.tile, layout.axes, register, lane, layout.warp.images)


@pytest.fixture(scope="session")
def layouts():
    return Layouts()
