"""Resize and GridSample.

Resizing is separable, and its taps are known at compile time. Along each axis, tap t of every
output is one `select` of the input, so a nearest-neighbour upsampling is only a view. Along an axis
of symbolic size the program computes the taps, unless it only repeats each element.
"""

from functools import partial
from itertools import product
from math import ceil, floor
from typing import Any, TypeVar

import numpy as np

from .....dialects.algebra.size import Size, Undecided, divide, is_symbolic, largest, smallest
from .....dialects.support.constants import Array
from .....errors import CompileError
from .....passes.importing import tensors
from .....passes.importing.extents import any_symbolic
from ..node import Node, rule
from ..ratios import Ratio, scaled
from ..tensor import (
    INDEX,
    Tensor,
    apply,
    as_tensor,
    chain,
    clip,
    constant,
    iota,
    require_positive,
    stack,
    where,
)
from .indexing import gather, repeat, select, take

_Number = TypeVar("_Number", Tensor, Array)
_RADII = {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2, "bicubic": 2}
_ROUNDINGS = {
    "round_prefer_floor": ("ceil", -0.5),
    "round_prefer_ceil": ("floor", 0.5),
    "floor": ("floor", 0),
    "ceil": ("ceil", 0),
}
"""Each with what is added first."""
_DIGITS = 9
"""16.5 / (22 / 18) - 0.5 is 13, but falls just short of it in floats."""
_F64 = np.dtype(np.float64)


def _near_cubic(d: _Number, a: float) -> _Number:
    """Keys's cubic kernel at a distance of at most 1."""
    return (d * (a + 2) - (a + 3)) * d * d + 1


def _far_cubic(d: _Number, a: float) -> _Number:
    return ((d * a - 5 * a) * d + 8 * a) * d - 4 * a


def _cubic(a: float, d: Array) -> Array:
    return np.select([d <= 1, d < 2], [_near_cubic(d, a), _far_cubic(d, a)])


def _linear(d: Array) -> Array:
    return np.where(d < 1, 1 - d, 0)


def _sources(mode: str, x: Any, extent: Size, size: Size, scale: Any) -> Any:
    """Where in the input each output lies, for an array or a tensor `x` of their numbers."""
    match mode:
        case "align_corners" | "tf_crop_and_resize":
            return x * (extent - 1) / largest(size - 1, 1)
        case "asymmetric":
            return x / scale
    centred = (x + 0.5) / scale - 0.5
    match mode:
        case "half_pixel":
            return centred
        case "half_pixel_symmetric":
            return centred + (1 - size / (scale * extent)) / 2 * extent
        case "pytorch_half_pixel":
            return centred * smallest(size - 1, 1)
        case "tf_half_pixel_for_nn":
            return centred + 0.5
    raise CompileError(f"coordinate_transformation_mode={mode!r} is not supported")


def _taps(node: Node, sources: Array, extent: int, scale: float) -> tuple[Array, Array]:
    """[tap, output]: positions in the input, and their weights."""
    if not (radius := node.choice("mode", _RADII)):
        default = "floor" if scale >= 1 else "ceil"  # Before opset 11, which has the attribute.
        rounding, shift = node.choice("nearest_mode", _ROUNDINGS, default)
        return getattr(np, rounding)(sources.round(_DIGITS) + shift)[None], np.ones((1, 1))
    kernel = _linear if radius == 1 else partial(_cubic, node.attribute("cubic_coeff_a", -0.75))
    stretch = min(scale, 1) if node.attribute("antialias") else 1
    reach = ceil(radius / stretch)
    positions = np.add.outer(np.arange(1 - reach, reach + 1), np.floor(sources))
    weights = kernel(abs(positions - sources) * stretch)
    if node.attribute("exclude_outside"):
        weights *= (positions >= 0) & (positions < extent)
    with np.errstate(invalid="ignore"):
        return positions, weights / weights.sum(axis=0)


def _weights(t: Tensor, radius: int, a: float) -> list[Tensor]:
    """Of the taps around a place that lies `t` past the last one before it."""
    if radius == 1:
        return [1 - t, t]
    return [_far_cubic(t + 1, a), _near_cubic(t, a), _near_cubic(1 - t, a), _far_cubic(2 - t, a)]


def _resized_at_run_time(
    node: Node, x: Tensor, axis: int, mode: str, size: Size, scale: float | Tensor
) -> Tensor:
    extent, radius = x.shape[axis], node.choice("mode", _RADII)
    number = None if isinstance(scale, Tensor) else scale
    is_smoothed = node.attribute("antialias") and (number is None or number < 1)
    is_unsaid = (
        number is None and not radius and node.proto.op_type == "Resize" and node.version < 11
    )
    if is_smoothed or is_unsaid or mode.startswith("tf_"):
        raise Undecided(extent, size)
    if number and number == int(number) and not radius and mode != "align_corners":
        places = np.arange(3 * number)  # They recur with each element, so three tell.
        [positions], _ = _taps(node, _sources(mode, places, 3, len(places), number), 3, number)
        if np.array_equal(positions, places // number):
            return repeat(x, axis, int(number))
    require_positive(extent, "since it is resized")
    factor = as_tensor(scale, _F64)
    sources = _sources(mode, iota([size], 0).astype(_F64), extent, size, factor)

    def tap(positions: Tensor) -> Tensor:
        return take(x, axis, clip(positions.astype(INDEX), 0, extent - 1))

    if not radius:
        default = "ceil" if number and number < 1 else "floor"
        rounding, shift = node.choice("nearest_mode", _ROUNDINGS, default)
        rounded = apply("round_nearest_even", sources * 10**_DIGITS) / 10**_DIGITS
        return tap(apply(rounding, rounded + shift))
    base = apply("floor", sources)
    positions = [base + offset for offset in range(1 - radius, radius + 1)]
    weights = _weights(sources - base, radius, node.attribute("cubic_coeff_a", -0.75))
    if node.attribute("exclude_outside"):
        pairs = zip(positions, weights, strict=True)
        weights = [where((at >= 0) & (at < extent), weight, 0) for at, weight in pairs]
        weights = [weight / chain("add", weights) for weight in weights]
    spread = (weight.astype(x.dtype).along(axis, x.rank) for weight in weights)
    return chain("add", (tap(at) * weight for at, weight in zip(positions, spread, strict=True)))


def _scale(size: Size, extent: Size) -> float | Tensor:
    """A tensor if it depends on the sizes."""
    if not any_symbolic([size, extent]):
        return size / extent
    whole, rest = divide(size, extent)
    return as_tensor(size, _F64) / extent if rest != 0 or is_symbolic(whole) else whole


def _by_scales(node: Node, extents: list[Size]) -> tuple[list[Size], list[Any]]:
    """Where the model computes a scale from sizes, each call checks what its rounding gives."""
    position = 2 if node.version >= 11 else 1
    if node.has(position) and not node.value(position).has_formulas:
        factors = [node[position].at(0, at) for at in range(len(extents))]
        pairs = zip(factors, extents, strict=True)
        found = [node.find((factor * n).astype(INDEX), usual=n) for factor, n in pairs]
        return found, [factor.astype(_F64) for factor in factors]
    given = node.value(position).formulas().flat if node.has(position) else node.attribute("scales")
    scales = [x.as_number() if isinstance(x, Ratio) else x for x in given]
    sizes = [scaled(*pair) for pair in zip(extents, scales, strict=True)]
    for at, (extent, size) in enumerate(zip(extents, sizes, strict=True)):
        if isinstance(scales[at], Ratio):
            scale = node[position].at(0, at)
            is_right = (scale * extent).astype(INDEX).equals(size)
            tensors.check(is_right.value, f"a Resize's scale is rounded so that it misses {size}")
            scales[at] = scale.astype(_F64)
    return sizes, scales


def _sizes_and_scales(node: Node, extents: list[Size]) -> tuple[list[Size], list[Any]]:
    policies: dict[str, Any] = {"stretch": None, "not_larger": min, "not_smaller": max}
    policy = node.choice("keep_aspect_ratio_policy", policies, "stretch")
    if not node.has(3) or node[3].size == 0:
        return _by_scales(node, extents)
    sizes = [node.find(n, usual=x) for n, x in zip(node.amounts(3), extents, strict=True)]
    pairs = list(zip(sizes, extents, strict=True))
    if not policy:
        return sizes, [_scale(*pair) for pair in pairs]
    scale = policy(size / extent for size, extent in pairs)
    return [floor(scale * extent + 0.5) for extent in extents], [scale] * len(sizes)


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
    for axis, size, scale, (start, end) in zip(axes, sizes, scales, rois, strict=True):
        extent, spaced = x.shape[axis], (-1, *[1] * (x.rank - 1 - axis))
        if scale == 1 and (start, end) == (0, 1):
            continue
        if isinstance(scale, Tensor) or any_symbolic([extent, size]):
            x = _resized_at_run_time(node, x, axis, mode, size, scale)
            continue
        sources = _sources(mode, np.arange(size, dtype=_F64), extent, size, scale)
        if crops:
            sources = sources if size > 1 else sources + (extent - 1) / 2
            sources = sources * (end - start) + start * (extent - 1)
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


def _reflect(x: Tensor, low: float, high: Any) -> Tensor:
    span = high - low
    if not isinstance(span, Tensor) and not span:
        return x * 0 + low
    period = where(span > 0, 2 * span, 1) if isinstance(span, Tensor) else 2 * span
    return high - abs(apply("remainder", abs(x - low), period) - span)  # type: ignore[no-any-return]


def _grid_taps(node: Node, grid: Tensor, extent: Size) -> list[tuple[Tensor, Tensor]]:
    """Along one axis: positions in the input, and their weights."""
    margin = 0 if node.attribute("align_corners") else 0.5
    last = as_tensor(extent - 1, grid.dtype) if is_symbolic(extent) else extent - 1
    low, high = -margin, last + margin
    x = (grid + 1) * ((high - low) / 2) + low
    padding = node.choice("padding_mode", {n: n for n in ("zeros", "border", "reflection")})
    radius = node.choice("mode", _RADII)
    base = apply("floor" if radius else "round_nearest_even", x)
    t = x - base
    weights = _weights(t, radius, -0.75) if radius else [t * 0 + 1]
    taps = []
    for offset, weight in enumerate(weights, start=min(1 - radius, 0)):
        place = _reflect(base + offset, low, high) if padding == "reflection" else base + offset
        inside = clip(place, 0, last)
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
    for axis in axes:
        require_positive(x.shape[axis], "since it is sampled")
    taps = [_grid_taps(node, grid.at(last, x.rank - 1 - axis), x.shape[axis]) for axis in axes]
    terms = []
    for corner in product(*taps):
        places, weights = zip(*corner, strict=True)
        weight = chain("multiply", weights).astype(x.dtype).unsqueeze(1)
        terms.append(gather(x, axes, stack(places, -1), batches=1) * weight)
    return chain("add", terms).astype(node[0].dtype)
