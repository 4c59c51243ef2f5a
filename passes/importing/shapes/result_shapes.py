"""The shapes of the results of StableHLO's ops that the tensor builder cannot build in every form.

Each rule also requires what its op needs of the operands' shapes.
"""

from collections.abc import Callable, Sequence

from ....dialects.algebra.index_map import Shape
from ....dialects.algebra.size import Size, Undecided
from ....dialects.support.mlir import ir, stablehlo
from ....dialects.support.ops import name_of, shape_of
from ...support.regions import is_tensor
from ..extents import any_symbolic, require_alike, require_at_least, require_equal
from ..indexed.building import along
from ..stablehlo.windows import window_numbers, window_padding
from ..tensors import Slide, element_of, spread_of, window_counts

Shapes = Sequence[Shape]


def result_shapes(op: ir.OpView) -> Shapes | None:
    """None if there is no telling."""
    if not all(map(is_tensor, op.operands)):
        return None
    name = name_of(op).partition(".")[2]
    if name == "custom_call" and op.attributes["call_target_name"].value in _REMARKS:
        name = "optimization_barrier"
    rule = _RULES.get(name)
    return rule(op, *map(shape_of, op.operands)) if rule else None


def _elementwise(op: ir.OpView, *shapes: Shape) -> Shapes:
    """A select's condition and a clamp's bounds may be scalars."""
    whole = [shape for shape in shapes if shape] or [()]
    require_alike(whole, "since their tensors are combined element by element")
    return [whole[0]] * len(op.results)


def _reduce(op: ir.OpView, *shapes: Shape) -> Shapes:
    require_alike(shapes[: len(op.results)], "since their tensors are reduced together")
    axes = list(op.attributes["dimensions"])
    return [tuple(n for axis, n in enumerate(shapes[0]) if axis not in axes)] * len(op.results)


def _counts(op: ir.OpView, extents: Shape, sizes: Sequence[Size], gaps: str, holes: str) -> Shape:
    """Of the windows, given the names of the dilations of a window and of what it slides over."""
    rank, padding = len(extents), window_padding(op, holes, len(extents))
    steps = (window_numbers(op, name, rank) for name in ("window_strides", gaps))
    slides = [Slide(*row, *edges[:2]) for *row, edges in zip(sizes, *steps, padding, strict=True)]
    spread = [spread_of(n, edges[2] + 1) for n, edges in zip(extents, padding, strict=True)]
    return window_counts(slides, spread)


def _windows(op: ir.OpView, shape: Shape) -> Shape:
    sizes = window_numbers(op, "window_dimensions", len(shape))
    return _counts(op, shape, sizes, "window_dilations", "base_dilations")


def _reduce_window(op: ir.OpView, *shapes: Shape) -> Shapes:
    require_alike(shapes[: len(op.results)], "since their tensors are reduced together")
    return [_windows(op, shapes[0])] * len(op.results)


def _select_and_scatter(op: ir.OpView, shape: Shape, source: Shape, _: Shape) -> Shapes:
    require_alike([source, _windows(op, shape)], "since each window has an element to scatter")
    return [shape]


def _convolution(op: ir.OpView, image: Shape, kernel: Shape) -> Shapes:
    axes = stablehlo.ConvDimensionNumbers(op.attributes["dimension_numbers"])
    features = kernel[axes.kernel_input_feature_dimension]
    features *= op.attributes["feature_group_count"].value
    where = "as the features of a convolution's image and of its filters"
    require_equal(image[axes.input_feature_dimension], features, where)
    extents = tuple(image[axis] for axis in axes.input_spatial_dimensions)
    taps = [kernel[axis] for axis in axes.kernel_spatial_dimensions]
    counts = _counts(op, extents, taps, "rhs_dilation", "lhs_dilation")
    shape = dict(zip(axes.output_spatial_dimensions, counts, strict=True))
    batch = image[axes.input_batch_dimension] // op.attributes["batch_group_count"].value
    shape[axes.output_batch_dimension] = batch
    shape[axes.output_feature_dimension] = kernel[axes.kernel_output_feature_dimension]
    return [tuple(shape[axis] for axis in sorted(shape))]


def _require_batches(operand: Shape, indices: Shape, *axes: Sequence[int]) -> None:
    for own, other in zip(*axes, strict=True):
        require_equal(operand[own], indices[other], "as the batches of a tensor and its indices")


def _rows(indices: Shape, vector: int) -> Shape:
    return indices[:vector] + indices[vector + 1 :]


def _gather(op: ir.OpView, source: Shape, indices: Shape) -> Shapes:
    axes = stablehlo.GatherDimensionNumbers(op.attributes["dimension_numbers"])
    _require_batches(source, indices, axes.operand_batching_dims, axes.start_indices_batching_dims)
    dropped = {*axes.collapsed_slice_dims, *axes.operand_batching_dims}
    sizes = enumerate(window_numbers(op, "slice_sizes", len(source)))
    shape = list(_rows(indices, axes.index_vector_dim))
    for dim, size in zip(axes.offset_dims, (n for a, n in sizes if a not in dropped), strict=True):
        shape.insert(dim, size)
    return [tuple(shape)]


def _scatter(op: ir.OpView, *shapes: Shape) -> Shapes:
    axes = stablehlo.ScatterDimensionNumbers(op.attributes["scatter_dimension_numbers"])
    count, windows = len(op.results), axes.update_window_dims
    bases, indices, updates = shapes[:count], shapes[count], shapes[count + 1 :]
    for side in bases, updates:
        require_alike(side, "since their tensors are scattered together")
    _require_batches(
        bases[0], indices, axes.input_batching_dims, axes.scatter_indices_batching_dims
    )
    rows = tuple(n for dim, n in enumerate(updates[0]) if dim not in windows)
    where = "since a scatter has an index for each update"
    require_alike([_rows(indices, axes.index_vector_dim), rows], where)
    dropped = {*axes.inserted_window_dims, *axes.input_batching_dims}
    room = tuple(n for axis, n in enumerate(bases[0]) if axis not in dropped)
    _require_fit(room, [updates[0][dim] for dim in windows])
    return bases


def _require_fit(shape: Shape, piece: Sequence[Size]) -> None:
    for extent, size in zip(shape, piece, strict=True):
        require_at_least(extent, size, "so that a slice lies inside its tensor")


def _dynamic_slice(op: ir.OpView, shape: Shape, *_: Shape) -> Shapes:
    _require_fit(shape, sizes := tuple(op.attributes["slice_sizes"]))
    return [sizes]


def _dynamic_update_slice(_: ir.OpView, shape: Shape, piece: Shape, *starts: Shape) -> Shapes:
    _require_fit(shape, piece)
    return [shape]


def _bitcast(op: ir.OpView, shape: Shape) -> Shapes:
    old, new = element_of(op.operands[0]).width, element_of(op.result).width
    if old < new:
        require_equal(shape[-1], new // old, "as the parts of a wider element")
    return [shape if old == new else (*shape, old // new) if old > new else shape[:-1]]


def _top_k(op: ir.OpView, shape: Shape) -> Shapes:
    require_at_least(shape[-1], k := op.attributes["k"].value, "to take the top so many")
    return [along(shape, len(shape) - 1, k)] * 2


def _batch_norm(op: ir.OpView, shape: Shape, *others: Shape) -> Shapes:
    features = (shape[op.attributes["feature_index"].value],)
    for other in others:
        require_alike([features if len(other) == 1 else shape, other], "in a batch norm")
    return [shape, features, features][: len(op.results)]


def _cholesky(_: ir.OpView, shape: Shape) -> Shapes:
    require_equal(shape[-2], shape[-1], "as the sides of a square matrix")
    return [shape]


def _triangular_solve(op: ir.OpView, matrix: Shape, given: Shape) -> Shapes:
    side = given[-2 if op.attributes["left_side"].value else -1]
    require_alike([matrix, (*given[:-2], side, side)], "in a triangular solve")
    return [given]


def _fft(op: ir.OpView, shape: Shape) -> Shapes:
    lengths = list(op.attributes["fft_length"])
    if any_symbolic(shape[-len(lengths) :]):
        raise Undecided(*shape[-len(lengths) :])
    is_real = stablehlo.FftTypeAttr(op.attributes["fft_type"]).value == "RFFT"
    return [(*shape[:-1], lengths[-1] // 2 + 1 if is_real and lengths[-1] else lengths[-1])]


_REMARKS = "Sharding", "LayoutConstraint"
_KEEP_SHAPE = (
    "abs add and atan2 cbrt ceil clamp compare complex convert cosine count_leading_zeros divide"
    " exponential exponential_minus_one floor imag is_finite log log_plus_one logistic map maximum"
    " minimum multiply negate not or popcnt power real reduce_precision remainder round_nearest_afz"
    " round_nearest_even rsqrt select shift_left shift_right_arithmetic shift_right_logical sign"
    " sine sort sqrt subtract tan tanh xor"
    # Those of CHLO.
    " acos acosh asin asinh atan atanh bessel_i1e conj cosh digamma erf erf_inv erfc is_inf"
    " is_neg_inf is_pos_inf lgamma mulhi next_after polygamma sinh square zeta"
)
_RULES: dict[str, Callable[..., Shapes]] = {
    **dict.fromkeys(_KEEP_SHAPE.split(), _elementwise),
    **{f"batch_norm_{kind}": _batch_norm for kind in ("grad", "inference", "training")},
    "bitcast_convert": _bitcast,
    "cholesky": _cholesky,
    "convolution": _convolution,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "fft": _fft,
    "gather": _gather,
    "optimization_barrier": lambda _, *shapes: shapes,
    "reduce": _reduce,
    "reduce_window": _reduce_window,
    "scatter": _scatter,
    "select_and_scatter": _select_and_scatter,
    "top_k": _top_k,
    "triangular_solve": _triangular_solve,
}
