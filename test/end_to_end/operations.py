"""StableHLO's ops, each as its text beside its meaning in NumPy.

Floats carry a bound on their error, by running error analysis. It is zero while operands are exact
and results fit their type, whatever is fused or reordered. Otherwise each op passes on its
operands' errors and adds its own rounding, as docs/numerics.md allows. An op whose outcome this
cannot predict, such as a comparison of inexact values, raises `Unsuitable`. So does arithmetic on
inexact values beside NaN or infinities. Where there is no error, the sign of a zero counts.
"""

from math import prod

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .graph import BOOL, F32, F64, Op, Value, is_float, tensor_type, types_of

ELEMENTARY_ULPS = 4
"""2 for the function, and as many again for NumPy's own."""

EXACT = {
    "negate": np.negative,
    "abs": np.abs,
    "not": np.invert,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
ARITHMETIC = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply}
STEPS = {
    "floor": np.floor,
    "ceil": np.ceil,
    "round_nearest_even": np.rint,
    "sign": lambda x: np.where(x == 0, x, np.sign(x)),
}
MONOTONIC = {
    "exponential": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
COMPARISONS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


class Unsuitable(Exception):
    """The op is invalid on these operands, or its result could not be checked."""


def require(condition):
    if not condition:
        raise Unsuitable


def argument(array):
    array = np.asarray(array)
    return Value(array.dtype, array.astype(F64) if is_float(array.dtype) else array)


def constant(array):
    value = argument(array)
    literal = str(value.ideal.tolist()).lower() if value.size else ""
    if value.dtype != BOOL and (value.size > 8 or any(map(str.isalpha, literal))):
        literal = f'"0x{array.tobytes().hex()}"'
    op = Op(f"stablehlo.constant dense<{literal}> : {value.type}")
    return Value(value.dtype, value.ideal, op=op)


def iota(shape, dtype, axis):
    counted = np.arange(shape[axis])
    require(dtype != BOOL and (counted.astype(dtype) == counted).all())
    column = argument(counted.astype(dtype)).ideal.reshape(-1, *[1] * (len(shape) - axis - 1))
    op = Op(f"stablehlo.iota dim = {axis} : {tensor_type(shape, dtype)}")
    return Value(dtype, np.broadcast_to(column, shape), op=op)


def _result(text, operands, dtype, ideal, error=None, moves=False):
    ideal = np.asarray(ideal)
    if is_float(dtype) and not (is_finite := np.isfinite(ideal)).all():
        require(not _are_finite(*operands) and (moves or are_exact(*operands)))
        require((np.isinf(ideal.astype(F32).astype(dtype).astype(F32)) >= np.isinf(ideal)).all())
        error = None if error is None else np.where(is_finite, error, 0)
    error = np.asarray(error) if error is not None and np.any(error) else None
    if is_float(dtype) and ideal.size:
        largest = abs(ideal).max(initial=0, where=is_finite)
        require(largest < float(ml_dtypes.finfo(dtype).max) / 2)
        require(error is None or error.max() <= largest / 16)  # Or anything would pass.
    signature = f"({types_of(operands)}) -> {tensor_type(ideal.shape, dtype)}"
    return Value(dtype, ideal, error, Op(f"{text} : {signature}", tuple(operands)))


def slots(first, stop):
    return ", ".join(f"${number}" for number in range(first, stop))


def _plain(name, operands):
    return f"stablehlo.{name} {slots(0, len(operands))}"


def are_exact(*values):
    return all(value.error is None for value in values)


def _are_finite(*values):
    return all(np.isfinite(value.ideal).all() for value in values if value.is_float)


def _with_signed_zeros(name, ideal, negative, positive):
    """NumPy's maximum takes either zero. The masks say where there was one of each sign."""
    if name not in ("maximum", "minimum"):
        return ideal
    is_negative = negative if name == "minimum" else ~positive
    return np.where(ideal == 0, np.where(is_negative, -0.0, 0.0), ideal)


def _zeros_in(array):
    return (array == 0) & np.signbit(array), (array == 0) & ~np.signbit(array)


def _epsilon(dtype):
    """Of the type in which arithmetic on `dtype` is done."""
    return np.finfo(F64 if dtype == F64 else F32).eps


def _fits(ideal, dtype):
    """An f64 counts only if it fits f32, since `ideal` may itself have been rounded to f64."""
    return np.asarray(ideal).astype(F32).astype(dtype).astype(F64) == ideal


def _rounded(ideal, dtype, error, ulps=0):
    """The error after one more rounding."""
    limits = ml_dtypes.finfo(dtype)
    relative = float(limits.eps) + ulps * _epsilon(dtype)
    grown = error + relative * (abs(ideal) + error) + (1 + ulps) * float(limits.smallest_subnormal)
    return grown if ulps else np.where((error == 0) & _fits(ideal, dtype), 0.0, grown)


# Elementwise ops.


def elementwise(name, *operands):
    dtype, ideals = operands[0].dtype, [each.ideal for each in operands]
    error = None
    if name in STEPS:
        require(are_exact(*operands))
        ideal = STEPS[name](*ideals)
    elif name in EXACT:
        ideal = EXACT[name](*ideals)
        if is_float(dtype):
            ideal = _with_signed_zeros(name, ideal, *np.any([*map(_zeros_in, ideals)], 0))
        error = None if are_exact(*operands) else sum(each.bound for each in operands)
    elif name in MONOTONIC:
        (x,), function = operands, MONOTONIC[name]
        ideal = function(x.ideal)
        spread = np.maximum(*(abs(function(x.ideal + e) - ideal) for e in (x.bound, -x.bound)))
        error = _rounded(ideal, dtype, spread, ELEMENTARY_ULPS)
    elif is_float(dtype):
        ideal, error = _float_arithmetic(name, *operands)
    else:
        ideal = ARITHMETIC[name](*ideals) if name in ARITHMETIC else _divided(*ideals)[name]
    return _result(_plain(name, operands), operands, dtype, ideal, error)


def _float_arithmetic(name, x, y):
    if name == "divide":
        require(not _are_finite(y) or (abs(y.ideal) > 2 * y.bound).all())
        require(_are_finite(y) or are_exact(y))
        ideal = x.ideal / y.ideal
        spread = (x.bound + abs(ideal) * y.bound) / (abs(y.ideal) - y.bound)
        return ideal, _rounded(ideal, x.dtype, spread, ELEMENTARY_ULPS)
    ideal = ARITHMETIC[name](x.ideal, y.ideal)
    if are_exact(x, y):
        spread = 0.0
    elif name == "multiply":
        spread = x.bound * (abs(y.ideal) + y.bound) + abs(x.ideal) * y.bound
        # Zero times a number whose sign is in doubt is either zero.
        in_doubt = np.any([(e.bound > 0) & (e.bound >= abs(e.ideal)) for e in (x, y)], 0)
        spread = np.where(in_doubt, np.maximum(spread, np.finfo(F64).tiny), spread)
    else:
        spread = x.bound + y.bound
    return ideal, _rounded(ideal, x.dtype, spread)


def _divided(x, y):
    remainder = np.where(y == 0, x, np.fmod(x, y))
    quotient = np.where(y == 0, ~np.zeros_like(x), (x - remainder) // y)
    return {"divide": quotient, "remainder": remainder}


def compare(direction, x, y):
    require(are_exact(x, y))
    ideal = COMPARISONS[direction](x.ideal, y.ideal)
    return _result(f"stablehlo.compare {direction}, $0, $1", (x, y), BOOL, ideal)


def convert(x, dtype):
    error = None
    if not is_float(dtype):
        require(are_exact(x))
        ideal = x.ideal.astype(dtype)
        require(dtype == BOOL or not x.is_float or (ideal == np.trunc(x.ideal)).all())
    else:
        ideal = x.ideal.astype(F64)
        if are_exact(x) and (_fits(ideal, F32) & (abs(ideal) < 2**53)).all():
            ideal = ideal.astype(dtype).astype(F64)  # A cast in the graph must round.
        else:
            error = _rounded(ideal, dtype, x.bound, ulps=1)
    return _result("stablehlo.convert $0", (x,), dtype, ideal, error)


# Ops that move elements, and their errors with them.


def _moved(text, function, *moved, before=(), after=()):
    ideal = function(*(each.ideal for each in moved))
    error = None if are_exact(*moved) else function(*(each.bound for each in moved))
    return _result(text, (*before, *moved, *after), moved[0].dtype, ideal, error, moves=True)


def select(condition, x, y):
    text = "stablehlo.select $0, $1, $2"
    return _moved(text, lambda a, b: np.where(condition.ideal, a, b), x, y, before=[condition])


def transpose(x, order):
    return _moved(f"stablehlo.transpose $0, dims = {order}", lambda a: a.transpose(order), x)


def reshape(x, shape):
    return _moved("stablehlo.reshape $0", lambda a: a.reshape(shape), x)


def reverse(x, axes):
    return _moved(f"stablehlo.reverse $0, dims = {axes}", lambda a: np.flip(a, axes), x)


def broadcast(x, shape, axes):
    def spread(a):
        new = [axis for axis in range(len(shape)) if axis not in axes]
        return np.broadcast_to(np.expand_dims(a.transpose(np.argsort(axes).tolist()), new), shape)

    return _moved(f"stablehlo.broadcast_in_dim $0, dims = {axes}", spread, x)


def slice_of(x, ranges):
    text = ", ".join(f"{start}:{stop}:{step}" for start, stop, step in ranges)
    return _moved(f"stablehlo.slice $0 [{text}]", lambda a: a[*(slice(*r) for r in ranges), ...], x)


def concatenate(pieces, axis):
    text = f"{_plain('concatenate', pieces)}, dim = {axis}"
    return _moved(text, lambda *arrays: np.concatenate(arrays, axis), *pieces)


def _padded(array, filler, low, high, interior):
    for axis, (before, after, gap) in enumerate(zip(low, high, interior, strict=True)):
        extent = array.shape[axis]
        padded = before + extent + max(extent - 1, 0) * gap + after
        require(padded >= 0)
        places = before + np.arange(extent) * (gap + 1)
        kept = (places >= 0) & (places < padded)
        grown = np.full(
            (*array.shape[:axis], padded, *array.shape[axis + 1 :]), filler, array.dtype
        )
        grown[*[slice(None)] * axis, places[kept]] = array.compress(kept, axis)
        array = grown
    return array


def pad(x, filler, low, high, interior):
    text = f"stablehlo.pad $0, $1, low = {low}, high = {high}, interior = {interior}"
    return _moved(text, lambda a, b: _padded(a, b, low, high, interior), x, filler)


def gather(x, indices, axis):
    require(x.shape[axis])
    last = min(x.shape[axis] - 1, np.iinfo(indices.dtype).max)
    clamped = np.clip(indices.ideal, 0, last).astype(np.int64)
    offsets = [*range(axis), *range(axis + indices.rank, x.rank - 1 + indices.rank)]
    sizes = [1 if each == axis else extent for each, extent in enumerate(x.shape)]
    text = (
        f'"stablehlo.gather"($0, $1) <{{dimension_numbers = #stablehlo.gather<'
        f"offset_dims = {offsets}, collapsed_slice_dims = [{axis}], start_index_map = [{axis}], "
        f"index_vector_dim = {indices.rank}>, slice_sizes = {array_attribute(sizes)}}}>"
    )
    return _moved(text, lambda a: a.take(clamped, axis), x, after=[indices])


def _window_at(starts, sizes, shape):
    corner = [
        min(max(int(start.ideal), 0), extent - size)
        for start, size, extent in zip(starts, sizes, shape, strict=True)
    ]
    return tuple(slice(first, first + size) for first, size in zip(corner, sizes, strict=True))


def dynamic_slice(x, starts, sizes):
    text = f"stablehlo.dynamic_slice {slots(0, 1 + x.rank)}, sizes = {sizes}"
    return _moved(text, lambda a: a[_window_at(starts, sizes, x.shape)], x, after=starts)


def dynamic_update_slice(x, update, starts):
    def updated(array, part):
        array = array.copy()
        array[_window_at(starts, update.shape, x.shape)] = part
        return array

    text = f"stablehlo.dynamic_update_slice {slots(0, 2 + x.rank)}"
    return _moved(text, updated, x, update, after=starts)


# Reductions.


def _sum_error(ideal, dtype, spread, magnitude, terms, operands):
    """Whole numbers add exactly in any order, while the sum of their magnitudes fits f32."""
    are_whole = all(not (abs(each.ideal - np.rint(each.ideal)) > 0).any() for each in operands)
    is_exact = are_whole & (spread == 0) & (magnitude < 2**24)
    reordered = (terms + 1) * _epsilon(dtype) * (magnitude + spread)
    return _rounded(ideal, dtype, spread + np.where(is_exact, 0.0, reordered))


def identity(name, dtype):
    if is_float(dtype):
        highest = np.inf if np.isinf(dtype.type(np.inf)) else float(ml_dtypes.finfo(dtype).max)
        lowest = -highest
    else:
        lowest, highest = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if name == "and":
        return constant(np.asarray(~np.zeros((), dtype)))
    return constant(np.array({"maximum": lowest, "minimum": highest}.get(name, 0), dtype))


def _reduced(text, name, x, gathered, axes):
    """`gathered(array, filler)` puts the terms of each result along `axes`."""
    start = identity(name, x.dtype)
    terms, axes = gathered(x.ideal, start.ideal), tuple(axes)
    ideal = (EXACT | ARITHMETIC)[name].reduce(terms, axes, terms.dtype, initial=start.ideal)
    if x.is_float:
        ideal = _with_signed_zeros(name, ideal, *(each.any(axes) for each in _zeros_in(terms)))
    error = None
    if x.is_float and name == "add":
        spread, count = gathered(x.bound, 0).sum(axes), prod(terms.shape[axis] for axis in axes)
        error = _sum_error(ideal, x.dtype, spread, abs(terms).sum(axes), count, [x])
    elif not are_exact(x):
        error = gathered(x.bound, 0).max(axes, initial=0)
    return _result(text, (x, start), x.dtype, ideal, error)


def reduce(name, x, axes):
    text = f"stablehlo.reduce($0 init: $1) applies stablehlo.{name} across dimensions = {axes}"
    return _reduced(text, name, x, lambda array, _: array, axes)


def argmax(x, axis):
    """The maxima, and the first index of each."""
    require(are_exact(x) and x.dtype != BOOL and x.shape[axis] and (x.ideal == x.ideal).all())
    index = np.dtype("i4")
    places = iota(x.shape, index, axis)
    operands = (x, places, identity("maximum", x.dtype), identity("minimum", index))
    first = x.ideal.argmax(axis, keepdims=True)
    ideals = (
        np.take_along_axis(x.ideal, first, axis).squeeze(axis),
        first.squeeze(axis).astype(index),
    )
    results = [Value(x.dtype, ideals[0]), Value(index, ideals[1])]
    t, i, b = (tensor_type((), dtype) for dtype in (x.dtype, index, BOOL))
    text = f"""\
stablehlo.reduce($0 init: $2), ($1 init: $3) across dimensions = [{axis}] \
: ({types_of(operands)}) -> ({types_of(results)})
    reducer(%a: {t}, %b: {t}) (%i: {i}, %j: {i}) {{
      %above = stablehlo.compare GT, %a, %b : ({t}, {t}) -> {b}
      %level = stablehlo.compare EQ, %a, %b : ({t}, {t}) -> {b}
      %earlier = stablehlo.compare LT, %i, %j : ({i}, {i}) -> {b}
      %tie = stablehlo.and %level, %earlier : {b}
      %wins = stablehlo.or %above, %tie : {b}
      %best = stablehlo.select %wins, %a, %b : {b}, {t}
      %place = stablehlo.select %wins, %i, %j : {b}, {i}
      stablehlo.return %best, %place : {t}, {i}
    }}"""
    op = Op(text, operands, results=2)
    return [Value(each.dtype, each.ideal, op=op, position=n) for n, each in enumerate(results)]


def array_attribute(numbers):
    return f"array<i64: {', '.join(map(str, numbers))}>"


def _windows(array, filler, sizes, strides, dilations, padding):
    """The window's place on the leading axes, and the place within it on as many trailing ones."""
    array = _padded(array, filler, *zip(*padding, strict=True), [0] * array.ndim)
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)]
    require(all(span <= extent for span, extent in zip(spans, array.shape, strict=True)))
    steps = tuple(slice(None, None, step) for step in (*strides, *dilations))
    return sliding_window_view(array, spans)[steps]


def _window_text(name, x, sizes, strides, dilations, padding):
    t = tensor_type((), x.dtype)
    return (
        f'"stablehlo.reduce_window"($0, $1) <{{window_dimensions = {array_attribute(sizes)}, '
        f"window_strides = {array_attribute(strides)}, "
        f"window_dilations = {array_attribute(dilations)}, "
        f"padding = dense<{padding}> : tensor<{x.rank}x2xi64>}}> ({{\n"
        f"    ^bb0(%a: {t}, %b: {t}):\n      %c = stablehlo.{name} %a, %b : {t}\n"
        f"      stablehlo.return %c : {t}\n    }})"
    )


def reduce_window(name, x, *geometry):
    """The geometry is the windows' sizes, strides, dilations and padding."""

    def gathered(array, filler):
        return _windows(array, filler, *geometry)

    return _reduced(_window_text(name, x, *geometry), name, x, gathered, range(x.rank, 2 * x.rank))


def scan(name, x, axis, is_reversed):
    """As `reduce_window` would give it, in linear time. The elements must be whole numbers."""
    sizes, ones = [extent if n == axis else 1 for n, extent in enumerate(x.shape)], [1] * x.rank
    padding = [[0, size - 1] if is_reversed else [size - 1, 0] for size in sizes]

    def running(function, array):
        flipped = [axis] * is_reversed
        return np.flip(function.accumulate(np.flip(array, flipped), axis, array.dtype), flipped)

    ideal, error = running((EXACT | ARITHMETIC)[name], x.ideal), None
    if x.is_float and name == "add":
        error = _sum_error(ideal, x.dtype, 0, running(np.add, abs(x.ideal)), sizes[axis], [x])
    text = _window_text(name, x, sizes, ones, ones, padding)
    return _result(text, (x, identity(name, x.dtype)), x.dtype, ideal, error)


def _bilinear(text, function, x, y, terms, dtype):
    dtype = dtype or x.dtype
    require(x.dtype != BOOL)
    ideal, error = function(*(e.ideal.astype(F64 if e.is_float else dtype) for e in (x, y))), None
    if x.is_float:
        ideal = ideal + 0.0  # A sum starts from +0.
        spread = function(x.bound, abs(y.ideal) + y.bound) + function(abs(x.ideal), y.bound)
        magnitude = function(abs(x.ideal), abs(y.ideal))
        error = _sum_error(ideal, dtype, spread, magnitude, terms, [x, y])
    return _result(text, (x, y), dtype, ideal, error)


def dot_general(x, y, left, right, batch, contracted, dtype=None):
    """`left` and `right` label the operands' axes with integers, as in `einsum`."""

    def axes(labels):
        return f"{[left.index(each) for each in labels]} x {[right.index(each) for each in labels]}"

    free = [each for each in left + right if each not in batch + contracted]
    text = (
        f"stablehlo.dot_general $0, $1, batching_dims = {axes(batch)}, "
        f"contracting_dims = {axes(contracted)}"
    )
    terms = prod(x.shape[left.index(each)] for each in contracted)

    def multiplied(a, b):
        return np.einsum(a, left, b, right, batch + free, optimize=True)

    return _bilinear(text, multiplied, x, y, terms, dtype)


def convolution(x, weights, labels, groups, strides, dilations, padding, **rare):
    """`labels` has a string for each operand and the result, such as "b01f", "01io" and "b01f".

    `rare` may have the image's `spacing`, the `reversal` of windows, `groups_batch` and a `dtype`.
    """
    spatial = "012"[: x.rank - 2]
    spacing, reversal = (
        rare.get(k, [n] * len(spatial)) for k, n in (("spacing", 1), ("reversal", 0))
    )
    grouped_axis = 0 if rare.get("groups_batch") else 1

    def convolved(image, filters):
        image = np.einsum(f"{labels[0]}->bf{spatial}".translate(_LETTERS), image)
        filters = np.einsum(f"{labels[1]}->oi{spatial}".translate(_LETTERS), filters)
        image = _padded(image, 0, [0] * x.rank, [0] * x.rank, [0, 0, *(n - 1 for n in spacing)])
        filters = np.flip(filters, [2 + axis for axis, flag in enumerate(reversal) if flag])
        sizes, edges = [1, 1, *filters.shape[2:]], [[0, 0], [0, 0], *padding]
        windows = _windows(image, 0, sizes, [1, 1, *strides], [1, 1, *dilations], edges)
        windows = windows.squeeze((x.rank, x.rank + 1))
        within = "uvw"[: len(spatial)]
        formula = f"bi{spatial}{within},fi{within}->{labels[2]}".translate(_LETTERS)
        pairs = zip(np.split(windows, groups, grouped_axis), np.split(filters, groups), strict=True)
        parts = [np.einsum(formula, *pair, optimize=True) for pair in pairs]
        return np.concatenate(parts, labels[2].index("f"))

    image, filters, result = (f"[{', '.join(each)}]" for each in labels)
    text = (
        f"stablehlo.convolution($0, $1) dim_numbers = {image}x{filters}->{result}, "
        f"window = {{stride = {strides}, pad = {padding}, lhs_dilate = {spacing}, "
        f"rhs_dilate = {dilations}, reverse = {str([*map(bool, reversal)]).lower()}}} "
        f"{{batch_group_count = {1 if grouped_axis else groups} : i64, "
        f"feature_group_count = {groups if grouped_axis else 1} : i64}}"
    )
    terms = weights.size // weights.shape[labels[1].index("o")]
    return _bilinear(text, convolved, x, weights, terms, rare.get("dtype"))


_LETTERS = str.maketrans("012", "xyz")
