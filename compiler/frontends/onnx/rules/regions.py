"""Ops of detection networks, which read an image at places that data decides."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from .....passes.importing import tensors
from ..node import Node, rule
from ..tensor import (
    INDEX,
    Tensor,
    all_built,
    apply,
    chain,
    clip,
    constant,
    iota,
    on_values,
    stack,
    values_of,
    where,
)
from .indexing import checked, gather, take
from .products import contract
from .windows import declared_slides, with_bias

_SAMPLES_IN_A_TRIP = 2
"""Along each axis, where the size of a region decides how many its bins have."""


def _corners(image: Tensor, leading: Sequence[Tensor], point: Sequence[Tensor]) -> list[Tensor]:
    """The weighted pixels around each point, of an image that is zero outside.

    It is [leading..., spatial..., channel], and the results are [point..., channel].
    """
    axes = []
    for place, extent in zip(point, image.shape[len(leading) : -1], strict=True):
        low = apply("floor", place)
        taps = (low, 1 - (place - low)), (low + 1, place - low)
        axes.append([(at, weight, (at >= 0) & (at < extent)) for at, weight in taps])
    terms = []
    for corner in product(*axes):
        places, weights, flags = zip(*corner, strict=True)
        is_inside = chain("and", flags)
        indices = [*leading, *(where(is_inside, at, 0).astype(INDEX) for at in places)]
        shape = tensors.common_shape(each.shape for each in indices)
        rows = stack([each.broadcast_to(shape) for each in indices], -1)
        term = gather(image, range(len(indices)), rows) * chain("multiply", weights).unsqueeze(-1)
        terms.append(where(is_inside.unsqueeze(-1), term, 0))
    return terms


@rule("RoiAlign")
def _roi_align(node: Node) -> Tensor:
    """Samples are [region, row of bins, column of bins, row in the bin, column in the bin]."""
    image, batches = node[0].widened().move_axis(1, -1), checked(node[2], node[0].shape[0])
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0}
    shift = node.choice("coordinate_transformation_mode", shifts, "output_half_pixel")
    boxes = node[1].widened() * node.attribute("spatial_scale") - shift
    bins, ratio = node.attributes("output_height", "output_width"), node.attribute("sampling_ratio")
    combiner = node.choice("mode", {"avg": "add", "max": "maximum"})
    side = ratio if ratio > 0 else _SAMPLES_IN_A_TRIP
    box = (1, *bins.values(), side, side)
    starts = [boxes.at(1, n).along(0, 5) for n in (1, 0)]
    sizes = [boxes.at(1, n).along(0, 5) - start for n, start in zip((3, 2), starts, strict=True)]
    sizes = [
        (size if shift else apply("maximum", size, 1)) / box[n] for n, size in enumerate(sizes, 1)
    ]
    counts = [constant(ratio, boxes.dtype) if ratio > 0 else apply("ceil", size) for size in sizes]
    counts = [where(count > 0, count, 0) for count in counts]
    nothing = tensors.neutral(combiner, tensors.element_of(image.value))

    def samples(*firsts: Tensor | int) -> Tensor:
        """Of `side` rows and columns in each bin, combined."""
        point, is_wanted, is_near = [], [], []
        for axis, (start, size, count) in enumerate(zip(starts, sizes, counts, strict=True)):
            number, extent = iota(box, 3 + axis, size.dtype) + firsts[axis], image.shape[1 + axis]
            place = start + iota(box, 1 + axis, size.dtype) * size + (number + 0.5) * size / count
            point.append(clip(place, 0, extent - 1))
            is_wanted.append(number < count)
            is_near.append((place >= -1) & (place <= extent))
        values = chain(combiner, _corners(image, [batches.along(0, 5)], point))
        values = where(chain("and", is_near).unsqueeze(-1), values, 0)
        return where(chain("and", is_wanted).unsqueeze(-1), values, nothing).reduce(
            combiner, [3, 4]
        )

    def trip(row: Tensor, column: Tensor, so_far: Tensor) -> list[Tensor]:
        wraps = column + side >= most[1]
        so_far = apply(combiner, so_far, samples(row, column))
        return [where(wraps, row + side, row), where(wraps, 0, column + side), so_far]

    if ratio > 0:
        y = samples(0, 0)
    else:
        most = [count.max(range(5)).reshape() for count in counts]
        shape, zero = (*boxes.shape[:1], *box[1:3], 1, 1, image.shape[-1]), constant(0, boxes.dtype)
        state = values_of([zero, zero, constant(nothing, image.dtype).broadcast_to(shape)])
        goes_on = on_values(lambda row, *_: [row < most[0]])
        y = all_built(tensors.while_loop(state, goes_on, on_values(trip)))[-1]
    count = (counts[0] * counts[1]).unsqueeze(-1)
    y = where(count > 0, y / count if combiner == "add" else y, 0)
    return y.at(4, 0).at(3, 0).move_axis(-1, 1).astype(node[0].dtype)


@rule("MaxRoiPool")
def _max_roi_pool(node: Node) -> Tensor:
    """Columns and then rows, each as a maximum over the whole axis under a mask."""
    y = take(node[0], 0, checked(node[1].at(1, 0).astype(INDEX), node[0].shape[0]))
    boxes = apply("round_nearest_afz", node[1].widened() * node.attribute("spatial_scale"))
    is_filled = []
    for side, count in enumerate(reversed(node.attribute("pooled_shape")), 1):
        start, end = (boxes.at(1, n).along(0, 5) for n in (side, side + 2))
        size, number = (
            apply("maximum", end - start + 1, 1) / count,
            iota([count, 1, 1], 0, start.dtype),
        )
        places = iota([y.shape[3]], 0, start.dtype) - start
        is_inside = (places >= apply("floor", number * size)) & (
            places < apply("ceil", (number + 1) * size)
        )
        y = where(is_inside, y.unsqueeze(2), -np.inf).max([4]).at(4, 0)  # It transposes too.
        is_filled.append(is_inside.max([4]).at(4, 0))
    return where(is_filled[0].move_axis(2, 3) & is_filled[1], y, 0)


@rule("DeformConv")
def _deform_conv(node: Node) -> Tensor:
    """Samples are [batch, offset group, tap..., output...]."""
    x, weights, offsets = node[0].widened(), node[1], node[2].widened()
    groups, offset_groups = node.attributes("group", "offset_group").values()
    batch, taps, outputs = x.shape[0], weights.shape[2:], offsets.shape[2:]
    box, rank = (batch, offset_groups, *taps, *outputs), len(taps)
    offsets = offsets.reshape(*box[: 2 + rank], rank, *outputs)
    point = []
    for axis, slide in enumerate(declared_slides(node, taps)):
        tap, output = iota(box, 2 + axis), iota(box, 2 + rank + axis)
        plain = output * slide.stride + tap * slide.dilation - slide.before
        point.append(plain.astype(x.dtype) + offsets.at(2 + rank, axis))
    image = x.with_axis(1, offset_groups, -1).move_axis(2, -1)
    samples = chain("add", _corners(image, [iota(box, 0), iota(box, 1)], point))
    if node.has(4):
        samples *= node[4].widened().reshape(*box, 1)
    depth = weights.size // weights.shape[0]
    columns = samples.move_axis(-1, 2).reshape(batch, groups, depth, -1).astype(weights.dtype)
    terms = [(columns, [*"bgkp"]), (weights.reshape(groups, -1, depth), [*"gfk"])]
    y = contract(terms, "bgfp", weights.dtype)
    return with_bias(y.reshape(batch, -1, *outputs), node.optional(3))
