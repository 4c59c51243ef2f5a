"""Convolution, as the product of a view of sliding windows with the weights.

A transposed convolution has holes between its inputs, which most taps would only multiply by zero.
With one hole in each gap and the weights a, b, c, d, the outputs are in turn

    b * x[q] + d * x[q + 1]        a * x[q] + c * x[q + 1]

So they are two **phases** of an ordinary convolution over x. Phases with as many taps read the same
window, and are only more filters of one product. Interleaving them afterwards is a view.

Whether a tap meets a zero or nothing matters only if its weight is not finite. StableHLO says that
it meets a zero, so NaNs are put where the phases would have had them. The transposed convolutions
of PyTorch and ONNX, marked `SKIPS_ZEROS`, meet nothing, though even a phase reads padding. For such
weights alone, they are computed again with each tap masked.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf, nan, prod

import numpy as np

from ....dialects.algebra.index_map import Shape
from ....dialects.algebra.size import hint, is_at_least
from ....dialects.support.constants import Array, create_constant
from ....dialects.support.elements import integer, is_narrow
from ....dialects.support.mlir import ir, stablehlo
from ....dialects.support.ops import shape_of
from ...arithmetic.scalar import Scalar
from ..extents import any_symbolic
from ..indexed.building import (
    Point,
    Terms,
    at,
    concatenated,
    digits,
    number,
    pointwise,
    reduction,
    repeat,
)
from ..tensors import (
    SKIPS_ZEROS,
    Padding,
    apply,
    broadcast,
    combining,
    compare,
    convert,
    dot,
    element_of,
    full,
    indexed_view,
    is_float,
    like,
    pad,
    reduce,
    reshape,
    reverse,
    transpose,
    without_sign,
)
from .windows import coordinates_in, window_numbers, window_padding

_FEWEST_PRODUCTS = 16
"""For each tap and output place. With fewer, the holes cost less than interleaving the phases."""


@dataclass(frozen=True)
class _Axis:
    """Along it, output q takes input q * stride + t * dilation times tap t, after padding.

    With a period, each q has that many outputs, and phase p takes tap (t + 1) * period - 1 - p.
    """

    outputs: int
    taps: int
    stride: int
    dilation: int
    padding: Padding
    period: int = 1
    phases: range = range(1)
    start: int = 0
    """How many of the interleaved outputs come before those that are wanted."""

    def without_holes(self, inputs: int) -> "_Axis":
        low, _, holes = self.padding
        if any_symbolic([low, holes, self.taps]) or (self.stride, self.dilation) != (1, 1):
            return self
        if not 0 < holes < hint(self.outputs):
            return self
        period = holes + 1
        first, last = -(low // period), -((low + 1 - self.outputs) // period)
        padding = -first, last + -(-self.taps // period) - inputs, 0
        start = holes - low - first * period
        return _Axis(last + 1 - first, self.taps, 1, 1, padding, period, range(period), start)

    def meets_zeros(self, inputs: int, has_phases: bool) -> bool:
        """Whether any tap may fall on padding, or on a hole that no phase skips."""
        low, high, holes = self.padding
        if any_symbolic(
            [inputs, self.outputs, self.taps, self.stride, self.dilation], self.padding
        ):
            return not all(is_at_least(0, amount) for amount in (low, high, holes))
        starts = np.arange(self.outputs) * self.stride - low
        places = np.add.outer(starts, np.arange(self.taps) * self.dilation)
        element, past = np.divmod(places, holes + 1)
        return bool(np.where(past, not has_phases, (element < 0) | (element >= inputs)).any())

    def parts(self) -> list["_Axis"]:
        """Its phases, in runs that have as many taps each."""
        taps, longer = divmod(self.taps, self.period)
        shorter = self.period - longer
        runs = (self.phases[:shorter], taps), (self.phases[shorter:], taps + 1)
        return [replace(self, phases=phases, taps=count) for phases, count in runs if phases]


def expand_convolution(op: ir.OpView) -> Sequence[ir.Value]:
    shape = shape_of(op.result)
    if 0 in shape:
        return [full(0, shape, op.result.type.element_type)]
    convolution = _Convolution(op)
    result = convolution.expand()
    if SKIPS_ZEROS not in op.attributes or not convolution.meets_zeros():
        return [result]
    # A loop of one trip or none leaves the result where it lies, and constant weights drop it.
    trips = at(_any_not_finite(op.operands[1]), ()).apply(
        "arith.index_castui", to=ir.IndexType.get()
    )
    return repeat(trips, [result], lambda *_: [_Convolution(op, has_phases=False).masked()])


def _any_not_finite(tensor: ir.Value) -> ir.Value:
    flags = apply("not", compare("LT", apply("abs", _widened(tensor)), inf))
    return reduce([flags], [False], range(flags.type.rank), combining("or"))[0]


def _widened(tensor: ir.Value) -> ir.Value:
    return convert(tensor, ir.F32Type.get()) if element_of(tensor).width < 32 else tensor


class _Convolution:
    """Its sums are [group, batch, output..., phase..., filter]."""

    def __init__(self, op: ir.OpView, has_phases: bool = True) -> None:
        self.op, self.element = op, op.result.type.element_type
        self.numbers = numbers = stablehlo.ConvDimensionNumbers(op.attributes["dimension_numbers"])
        self.batch_groups = op.attributes["batch_group_count"].value
        self.groups = self.batch_groups * op.attributes["feature_group_count"].value
        tensor, kernel = op.operands
        self.batches = shape_of(op.result)[numbers.output_batch_dimension]
        self.features = shape_of(kernel)[numbers.kernel_input_feature_dimension]
        self.filters = shape_of(kernel)[numbers.kernel_output_feature_dimension] // self.groups
        self.inputs = _along(tensor, numbers.input_spatial_dimensions)
        self.is_empty = 0 in shape_of(tensor) + shape_of(kernel)
        self.axes = self._declared_axes()
        is_large = hint(self.features * self.filters) >= _FEWEST_PRODUCTS
        if has_phases and is_large and not (self.is_empty or is_narrow(self.element)):
            self.axes = list(map(_Axis.without_holes, self.axes, self.inputs))
        self.rank = len(self.axes)

        along = dict(zip(numbers.input_spatial_dimensions, self.axes, strict=True))
        self.padding = [along[n].padding if n in along else (0, 0, 0) for n in range(self.rank + 2)]
        self.padded = pad(tensor, 0, self.padding)
        self.kernel = self._reversed(kernel)

    def expand(self) -> ir.Value:
        sums, has_phases = self._sums([]), any(axis.period > 1 for axis in self.axes)
        if has_phases and is_float(sums) and SKIPS_ZEROS not in self.op.attributes:
            sums = self._with_nans_from_holes(sums)
        return self._as_result(sums)

    def meets_zeros(self) -> bool:
        """Whether `expand` would make a NaN out of an infinite weight and no input."""
        if self.is_empty or not is_float(self.op.result):
            return False
        rows = zip(self._declared_axes(), self.inputs, self.axes, strict=True)
        return any(axis.meets_zeros(inputs, used.period > 1) for axis, inputs, used in rows)

    def masked(self) -> ir.Value:
        """Only of the taps that fall on the input. It is a plain reduction, and far slower."""
        everywhere = full(True, shape_of(self.op.operands[0]), integer(1))
        inside = self._windows(self.axes, pad(everywhere, False, self.padding))
        windows, filters = self._windows(self.axes, self.padded), self._filters(self.axes)
        last = windows.type.rank
        box, summed = (*shape_of(windows), self.filters), range(2 + self.rank, last)
        filters = reshape(filters, [box[dim] for dim in (0, *summed, last)])
        terms = apply(
            "multiply",
            broadcast(_widened(windows), box, range(last)),
            broadcast(_widened(filters), box, [0, *summed, last]),
        )
        terms = apply("select", broadcast(inside, box, range(last)), terms, like(0, terms))
        [sums] = reduce([terms], [0], summed, combining("add"))
        with_phases = (*box[: summed.start], *[1] * self.rank, self.filters)
        return self._as_result(convert(reshape(sums, with_phases), self.element))

    def _as_result(self, sums: ir.Value) -> ir.Value:
        """In its order, with a group's filters together and the phases interleaved."""
        numbers, rank = self.numbers, self.rank
        dims = {numbers.output_batch_dimension: [1], numbers.output_feature_dimension: [0, -1]}
        starts = [0] * (rank + 2)
        for n, position in enumerate(numbers.output_spatial_dimensions):
            dims[position], starts[position] = [2 + n, 2 + rank + n], self.axes[n].start
        shape, groups = shape_of(sums), [dims[position] for position in sorted(dims)]
        order = [dim % len(shape) for group in groups for dim in group]
        ordered = transpose(sums, order)
        whole = reshape(ordered, [prod(shape[d] for d in group) for group in groups])
        wanted = coordinates_in(result := shape_of(self.op.result))
        if shape_of(whole) == result:
            return whole
        return indexed_view(whole, result, [x + n for x, n in zip(wanted, starts, strict=True)])

    def _declared_axes(self) -> list[_Axis]:
        op, numbers = self.op, self.numbers
        rank, kernel = len(self.inputs), op.operands[1]
        columns = (
            _along(op.result, numbers.output_spatial_dimensions),
            _along(kernel, numbers.kernel_spatial_dimensions),
            window_numbers(op, "window_strides", rank),
            window_numbers(op, "rhs_dilation", rank),
            window_padding(op, "lhs_dilation", rank),
        )
        return [_Axis(*fields) for fields in zip(*columns, strict=True)]

    def _reversed(self, kernel: ir.Value) -> ir.Value:
        flags = self.op.attributes.get("window_reversal") or ()
        dims = [
            d for d, on in zip(self.numbers.kernel_spatial_dimensions, flags, strict=False) if on
        ]
        return reverse(kernel, dims)

    def _sums(self, parts: list[_Axis]) -> ir.Value:
        """Of these phases along the first axes, and of all along the others."""
        if len(parts) == self.rank:
            return self._product(parts)
        pieces = [self._sums([*parts, part]) for part in self.axes[len(parts)].parts()]
        if len(pieces) == 1:
            return pieces[0]
        pieces = list(map(without_sign, pieces))
        return convert(concatenated(pieces, 2 + self.rank + len(parts)), self.element)

    def _product(self, axes: Sequence[_Axis]) -> ir.Value:
        windows, filters, rank = self._windows(axes, self.padded), self._filters(axes), self.rank
        summed = range(2 + rank, 3 + 2 * rank), range(1, 2 + rank)
        return dot(windows, filters, ([0], [0]), summed, self.element)

    def _windows(self, axes: Sequence[_Axis], padded: ir.Value) -> ir.Value:
        """[group, batch, output..., tap..., feature]"""
        numbers, outputs, taps = self.numbers, [a.outputs for a in axes], [a.taps for a in axes]
        box = (self.groups, self.batches, *outputs, *taps, self.features)
        group, batch, *places, feature = coordinates_in(box)
        if self.batch_groups > 1:
            batch += group * self.batches
        else:
            feature += group * self.features
        point = {numbers.input_batch_dimension: batch, numbers.input_feature_dimension: feature}
        for n, (dim, axis) in enumerate(zip(numbers.input_spatial_dimensions, axes, strict=True)):
            point[dim] = places[n] * axis.stride + places[self.rank + n] * axis.dilation
        return indexed_view(padded, box, [point[dim] for dim in sorted(point)])

    def _filters(self, axes: Sequence[_Axis]) -> ir.Value:
        """[group, tap..., feature, phase..., filter]"""
        numbers, rank = self.numbers, self.rank
        taps, phases = [a.taps for a in axes], [len(a.phases) for a in axes]
        box = (self.groups, *taps, self.features, *phases, self.filters)
        group, *places, output = coordinates_in(box)
        point = {
            numbers.kernel_input_feature_dimension: places[rank],
            numbers.kernel_output_feature_dimension: group * self.filters + output,
        }
        for n, (dim, axis) in enumerate(zip(numbers.kernel_spatial_dimensions, axes, strict=True)):
            phase = places[rank + 1 + n] + axis.phases.start
            point[dim] = (places[n] + 1) * axis.period - 1 - phase
        return indexed_view(self.kernel, box, [point[dim] for dim in sorted(point)])

    def _with_nans_from_holes(self, sums: ir.Value) -> ir.Value:
        """StableHLO fills holes with zeros, so a weight that is not finite spoils other phases."""
        periods, shape = [axis.period for axis in self.axes], shape_of(sums)
        phases = _integers(np.arange(prod(periods)).reshape(periods))
        lowest, highest = self._phases_not_finite(periods)

        def spoilt(point: Point) -> Terms:
            phase, channel = at(phases, point[-1 - self.rank : -1]), (point[0], point[-1])
            low, high = at(lowest, channel), at(highest, channel)
            is_spoilt = low.compare("slt", phase) | high.compare("sgt", phase)
            return [at(sums, point).where(is_spoilt, nan)]

        return pointwise(shape, spoilt)[0]

    def _phases_not_finite(self, periods: list[int]) -> list[ir.Value]:
        """For each group and filter, the lowest and the highest that take such a weight."""
        taps, count = [axis.taps for axis in self.axes], prod(periods)
        takers = _integers(np.ravel_multi_index(tuple(-1 - np.indices(taps)), periods, mode="wrap"))
        weights = self._filters([replace(axis, period=1, phases=range(1)) for axis in self.axes])
        shape = (self.groups, *taps, self.features, self.filters)
        weights = reshape(convert(weights, self.element), shape)

        def bounds(point: Point, place: Scalar) -> Terms:
            *window, feature = digits(place, (*taps, self.features))
            weight, taker = at(weights, (point[0], *window, feature, point[1])), at(takers, window)
            is_finite = abs(weight).compare("olt", inf)
            return [taker.where(is_finite, count), taker.where(is_finite, -1)]

        return reduction(
            (self.groups, self.filters),
            prod(taps) * self.features,
            bounds,
            identity=lambda: [number(count, integer(32)), number(-1, integer(32))],
            combine=lambda a, b: [a[0].apply("arith.minsi", b[0]), a[1].apply("arith.maxsi", b[1])],
        )


def _integers(values: Array) -> ir.Value:
    return create_constant(values.astype(np.int32), integer(32))


def _along(tensor: ir.Value, dims: Sequence[int]) -> Shape:
    return tuple(shape_of(tensor)[dim] for dim in dims)
