"""Resize and GridSample.

Resizing is separable, and its taps are known at compile time. Along each axis, tap t of every
output is one `select` of the input, so a nearest-neighbour upsampling is only a view.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from math import ceil, floor
from typing import Any, TypeVar

import numpy as np

from .....dialects.support.constants import Array
from .....errors import CompileError
from ..node import Node, rule
from ..tensor import INDEX, Tensor, apply, chain, clip, constant, stack, where
from .indexing import gather, select

_Number = TypeVar("_Number", Tensor, Array)
_RADII = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def _near_cubic(d: _Number, a: float) -> _Number:
    """Keys's cubic kernel at a distance of at most 1."""
    return (d * (a + 2) - (a + 3)) * d * d + 1


def _far_cubic(d: _Number, a: float) -> _Number:
    return ((d * a - 5 * a) * d + 8 * a) * d - 4 * a


def _cubic(a: float, d: Array) -> Array:
    return np.select([d <= 1, d < 2], [_near_cubic(d, a), _far_cubic(d, a)])


def _linear(d: Array) -> Array:
    return np.where(d < 1, 1 - d, 0)


def _sources(mode: str, extent: int, size: int, scale: float, roi: Array) -> Array:
    """Where in the input each output lies."""
    x, exact, (start, end) = np.arange(size, dtype=np.float64), scale * extent, roi
    centred = (x + 0.5) / scale - 0.5
    spread = x * (extent - 1) / (size - 1) if size > 1 else x * 0
    cropped = spread * (end - start) if size > 1 else x * 0 + (end - start) * (extent - 1) / 2
    sources: dict[str, Array] = {
        "align_corners": spread,
        "asymmetric": x / scale,
        "half_pixel": centred,
        "half_pixel_symmetric": centred + extent / 2 * (1 - size / exact),
        "pytorch_half_pixel": centred if size > 1 else x * 0,
        "tf_crop_and_resize": cropped + start * (extent - 1),
        "tf_half_pixel_for_nn": centred + 0.5,
    }
    if mode not in sources:
        raise CompileError(f"coordinate_transformation_mode={mode!r} is not supported")
    return sources[mode]


def _taps(node: Node, sources: Array, extent: int, scale: float) -> tuple[Array, Array]:
    """[tap, output]: positions in the input, and their weights."""
    if not (radius := node.choice("mode", _RADII)):
        default = "floor" if scale >= 1 else "ceil"  # Before opset 11, which has the attribute.
        rounding = node.choice("nearest_mode", _ROUNDINGS, default)
        # 16.5 / (22 / 18) - 0.5 is 13, but falls just short of it in floats.
        return rounding(sources.round(9))[None], np.ones((1, 1))
    kernel = _linear if radius == 1 else partial(_cubic, node.attribute("cubic_coeff_a", -0.75))
    stretch = min(scale, 1) if node.attribute("antialias") else 1
    reach = ceil(radius / stretch)
    positions = np.add.outer(np.arange(1 - reach, reach + 1), np.floor(sources))
    weights = kernel(abs(positions - sources) * stretch)
    if node.attribute("exclude_outside"):
        weights *= (positions >= 0) & (positions < extent)
    with np.errstate(invalid="ignore"):
        return positions, weights / weights.sum(axis=0)


def _sizes_and_scales(node: Node, extents: list[int]) -> tuple[list[int], list[float]]:
    policies: dict[str, Any] = {"stretch": None, "not_larger": min, "not_smaller": max}
    policy = node.choice("keep_aspect_ratio_policy", policies, "stretch")
    if node.has(3) and node[3].size:
        sizes = node.known(3).tolist()
        scales = [size / extent for size, extent in zip(sizes, extents, strict=True)]
        if policy:
            scales = [policy(scales)] * len(scales)
            sizes = [floor(scales[0] * extent + 0.5) for extent in extents]
        return sizes, scales
    scales = node.numbers("scales", 2 if node.version >= 11 else 1)
    return np.multiply(scales, extents, dtype=np.float32).astype(INDEX).tolist(), scales


@rule("Resize", "Upsample")
def _resize(node: Node) -> Tensor:
    node.ignore("antialias", "cubic_coeff_a", "exclude_outside", "mode", "nearest_mode")
    x, fill = node[0], node.attribute("extrapolation_value")
    axes = [x.axis(axis) for axis in node.attribute("axes", range(x.rank))]
    mode = node.attribute("coordinate_transformation_mode", "asymmetric")
    crops = mode == "tf_crop_and_resize"
    rois = node.known(1).reshape(2, -1).T if crops else np.array([(0, 1)] * len(axes))
    sizes, scales = _sizes_and_scales(node, [x.shape[axis] for axis in axes])
    if node.attribute("mode") != "nearest":
        x = x.widened() if x.is_float else x.astype(np.float32)
    outside = []
    for axis, size, scale, roi in zip(axes, sizes, scales, rois, strict=True):
        extent, spaced = x.shape[axis], (-1, *[1] * (x.rank - 1 - axis))
        if scale == 1 and tuple(roi) == (0, 1):
            continue
        sources = _sources(mode, extent, size, scale, roi)
        positions, weights = _taps(node, sources, extent, scale)
        taps = [select(x, axis, row) for row in positions.clip(0, extent - 1).astype(INDEX)]
        if len(taps) > 1:
            taps = [tap * row.reshape(spaced) for tap, row in zip(taps, weights, strict=True)]
        x = chain("add", taps)
        outside.append(((sources < 0) | (sources > extent - 1)).reshape(spaced))
    if crops and outside:
        x = where(chain("or", map(constant, outside)), fill, x)
    if x.is_float and not node[0].is_float:
        raise CompileError("integers can only be resized with mode='nearest'")
    return x.astype(node[0].dtype)


def _reflect(x: Tensor, low: float, high: float) -> Tensor:
    span = high - low
    return high - abs(apply("remainder", abs(x - low), 2 * span) - span) if span else x * 0 + low


def _grid_taps(node: Node, grid: Tensor, extent: int) -> list[tuple[Tensor, Tensor]]:
    """Along one axis: positions in the input, and their weights."""
    margin = 0 if node.attribute("align_corners") else 0.5
    low, high = -margin, extent - 1 + margin
    x = (grid + 1) * ((high - low) / 2) + low
    padding = node.choice("padding_mode", {n: n for n in ("zeros", "border", "reflection")})
    radius = node.choice("mode", _RADII)
    base = apply("floor" if radius else "round_nearest_even", x)
    t = x - base
    weights = [t * 0 + 1] if radius == 0 else [1 - t, t]
    if radius == 2:
        near = [_near_cubic(d, -0.75) for d in (t, 1 - t)]
        weights = [_far_cubic(t + 1, -0.75), *near, _far_cubic(2 - t, -0.75)]
    taps = []
    for offset, weight in enumerate(weights, start=min(1 - radius, 0)):
        place = _reflect(base + offset, low, high) if padding == "reflection" else base + offset
        inside = clip(place, 0, extent - 1)
        if padding == "zeros":
            weight = where(inside.equals(place), weight, 0)
        taps.append((inside.astype(np.int32), weight))
    return taps


@rule("GridSample")
def _grid_sample(node: Node) -> Tensor:
    x, grid = node[0].widened(), node[1].widened()
    if not x.is_float:
        raise CompileError("only floats are supported")
    axes = range(2, x.rank)
    last = grid.rank - 1
    taps = [_grid_taps(node, grid.at(last, x.rank - 1 - axis), x.shape[axis]) for axis in axes]
    terms = []
    for corner in product(*taps):
        places, weights = zip(*corner, strict=True)
        weight = chain("multiply", weights).astype(x.dtype).unsqueeze(1)
        terms.append(gather(x, axes, stack(places, -1), batches=1) * weight)
    return chain("add", terms).astype(node[0].dtype)
