"""StableHLO's sorts, gathers, scatters and dynamic pads, in the terms of `indexed`."""

from collections.abc import Callable, Sequence
from math import prod

from ....dialects.algebra.size import Size, limits, smallest
from ....dialects.support.elements import integer
from ....dialects.support.mlir import ir, stablehlo
from ....dialects.support.ops import body_of, name_of, shape_of, terminator_of, users_of
from ...arithmetic.scalar import Scalar
from ...support.regions import boxed, inline, only_op
from ...support.signature import is_unsigned
from ..extents import any_symbolic, current, require_at_least
from ..indexed.building import (
    Point,
    Tensors,
    Terms,
    along,
    at,
    digits,
    each_at,
    number,
    placed,
    pointwise,
)
from ..indexed.orders import Key, interleaved, position_at, with_nans_largest
from ..indexed.radix_select import integer_key
from ..indexed.scan_op import ScanOp
from ..indexed.scatter import scatter
from ..indexed.sort import sort
from ..tensors import apply, convert, element_of, like, reshape, without_sign

# For floats, signed integers, unsigned ones and booleans.
_ASSOCIATIVE = {
    "stablehlo.add": ("addf", "addi", "addi", "ori"),
    "stablehlo.multiply": ("mulf", "muli", "muli", "andi"),
    "stablehlo.maximum": ("maximumf", "maxsi", "maxui", "ori"),
    "stablehlo.minimum": ("minimumf", "minsi", "minui", "andi"),
    **{f"stablehlo.{name}": (f"{name}i",) * 4 for name in ("and", "or", "xor")},
}


def without_signs(tensors: Tensors) -> list[ir.Value]:
    return list(map(without_sign, tensors))


def as_results(tensors: Tensors, op: ir.OpView) -> list[ir.Value]:
    """The inverse of `without_signs`, for what replaces an op."""
    return [convert(x, element_of(old)) for x, old in zip(tensors, op.results, strict=True)]


def as_function(block: ir.Block) -> Callable[[Terms], Terms]:
    """A region on tensors of rank 0, as a function of signless scalars."""

    def call(terms: Terms) -> Terms:
        pairs = zip(terms, block.arguments, strict=True)
        arguments = [convert(boxed(x.value), model.type.element_type) for x, model in pairs]
        return each_at(without_signs(inline(block, arguments)), ())

    return call


def combiner_of(block: ir.Block) -> ScanOp:
    op, kind = only_op(block), block.arguments[0].type.element_type
    if op is None or name_of(op) not in _ASSOCIATIVE or len(block.arguments) > 2:
        return ScanOp(lambda left, right: as_function(block)([*left, *right]))
    of_floats, signed, unsigned, of_booleans = _ASSOCIATIVE[name_of(op)]
    if isinstance(kind, ir.FloatType):
        return ScanOp.of(of_floats)
    return ScanOp.of(of_booleans if kind.width == 1 else unsigned if is_unsigned(kind) else signed)


def expand_sort(op: ir.OpView) -> Sequence[ir.Value]:
    block, shape = body_of(op), shape_of(op.operands[0])
    axis = (op.attributes["dimension"].value if "dimension" in op.attributes else -1) % len(shape)

    def precedes(left: Terms, right: Terms) -> Scalar:
        return as_function(block)(interleaved(left, right))[0]

    def reach(user: ir.OpView) -> int:
        if name_of(user) == "layout.view":
            return int(user.index_map.results[axis].limits[1]) + 1
        is_slice = name_of(user) == "stablehlo.slice"
        return int(user.attributes["limit_indices"][axis] if is_slice else limits(shape[axis])[1])

    order = with_nans_largest(precedes) if _is_bare_float_comparison(block) else precedes
    wanted = (reach(user) for result in op.results for user in users_of(result))
    tensors, first = without_signs(op.operands), max(wanted, default=0)
    return as_results(sort(tensors, axis, order, first, _key(block)), op)


def _key(block: ir.Block) -> Key | None:
    """Of a comparator that is one < or > of the first tensor's elements."""
    test, (left, right, *_) = only_op(block), block.arguments
    if test is None or name_of(test) != "stablehlo.compare" or {*test.operands} != {left, right}:
        return None
    direction = stablehlo.ComparisonDirectionAttr(test.attributes["comparison_direction"]).value
    element = left.type.element_type
    if direction not in ("LT", "GT") or getattr(element, "width", 0) < 16:
        return None
    flip = -((direction == "GT") == (test.operands[0] == left))
    return lambda x: integer_key(x, is_unsigned(element), _is_total(test)) ^ flip


def _is_total(comparison: ir.OpView) -> bool:
    return "TOTALORDER" in str(comparison.attributes.get("compare_type"))


def _is_bare_float_comparison(block: ir.Block) -> bool:
    test = only_op(block)
    if test is None or name_of(test) != "stablehlo.compare":
        return False
    return isinstance(test.operands[0].type.element_type, ir.FloatType) and not _is_total(test)


def expand_dynamic_pad(op: ir.OpView) -> Sequence[ir.Value]:
    """Data says where the operand lies in the result, whose shape is known."""
    source, filling = without_signs(op.operands[:2])
    lows, _, gaps = (convert(amounts, integer(64)) for amounts in op.operands[2:])

    def element(point: Point) -> Terms:
        places, is_padding = [], number(0, integer(1))
        for axis, (index, extent) in enumerate(zip(point, shape_of(source), strict=True)):
            low, gap = (position_at(amounts, [number(axis)]) for amounts in (lows, gaps))
            places.append((index - low).apply("arith.divsi", gap + 1))
            is_between = (places[-1] * (gap + 1)).compare("ne", index - low)
            is_padding |= is_between | places[-1].compare("uge", extent)
        return [at(source, places).where(is_padding, at(filling, ()))]

    return as_results(pointwise(shape_of(op.result), element), op)


def expand_gather(op: ir.OpView) -> Sequence[ir.Value]:
    numbers = stablehlo.GatherDimensionNumbers(op.attributes["dimension_numbers"])
    [source], indices = without_signs(op.operands[:1]), _as_starts(op.operands[1])
    vector, shape = numbers.index_vector_dim, shape_of(op.result)
    dropped = {*numbers.collapsed_slice_dims, *numbers.operand_batching_dims}
    kept = [axis for axis in range(source.type.rank) if axis not in dropped]
    batches = zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True)
    sizes = {axis: shape[dim] for axis, dim in zip(kept, numbers.offset_dims, strict=True)}
    for axis, extent in enumerate(shape_of(source)):
        require_at_least(extent, sizes.get(axis, 0), "so that a gather's slices fit")
        if axis not in sizes and extent not in shape:
            require_at_least(extent, smallest(prod(shape), 1), "so that there is a row to gather")

    sizes = dict(zip(sizes, current(sizes.values()), strict=True))

    def element(point: Point) -> Terms:
        row = [index for dim, index in enumerate(point) if dim not in numbers.offset_dims]
        places = {axis: point[dim] for axis, dim in zip(kept, numbers.offset_dims, strict=True)}
        places |= {axis: row[dim - (dim > vector)] for axis, dim in batches}
        for component, axis in enumerate(numbers.start_index_map):
            start = _start(indices, row, vector, component).apply("arith.maxsi", 0)
            start = start.apply("arith.minsi", shape_of(source)[axis] - sizes.get(axis, 1))
            places[axis] = start + places[axis] if axis in places else start
        return [at(source, [places.get(axis) or number(0) for axis in range(source.type.rank)])]

    return as_results(pointwise(shape_of(op.result), element), op)


def expand_update_slice(op: ir.OpView) -> Sequence[ir.Value] | None:
    """Upstream lowers only those of static shapes."""
    if not any_symbolic(*map(shape_of, op.operands[:2])):
        return None
    (base, piece), corner = without_signs(op.operands[:2]), list[Size | Scalar]()
    for start, extent, size in zip(op.operands[2:], shape_of(base), shape_of(piece), strict=True):
        if extent == size:
            corner.append(0)
        else:
            place = position_at(_as_starts(start), ()).apply("arith.maxsi", 0)
            corner.append(place.apply("arith.minsi", extent - size))
    return as_results([placed(piece, base, corner)], op)


def saturated(starts: ir.Value) -> ir.Value:
    """Starts are read as signed 64-bit numbers, and the largest ui64s must not become negative."""
    if not (is_unsigned(starts.type) and element_of(starts).width == 64):
        return starts
    return apply("minimum", starts, like((1 << 63) - 1, starts))


def _as_starts(indices: ir.Value) -> ir.Value:
    return convert(saturated(indices), integer(64)) if is_unsigned(indices.type) else indices


def _start(indices: ir.Value, row: Point, vector: int, component: int) -> Scalar:
    """One component of a row's index vector, whose dimension may be left out if it is the last."""
    place = (*row[:vector], number(component), *row[vector:])
    return position_at(indices, place[: indices.type.rank])


def expand_scatter(op: ir.OpView) -> Sequence[ir.Value]:
    count, block = len(op.results), body_of(op)
    bases, indices, updates = op.operands[:count], op.operands[count], op.operands[count + 1 :]
    bases, updates = (without_signs(as_results(side, op)) for side in (bases, updates))
    if 0 in shape_of(bases[0]) + shape_of(updates[0]):
        return as_results(bases, op)
    plan = _ScatterPlan(op, indices, shape_of(updates[0]))
    pieces = pointwise(plan.piece_shape, lambda point: each_at(updates, plan.update_point(point)))
    places = dict(zip(plan.indexed, pointwise(plan.places_shape, plan.places), strict=True))
    replaces = list(terminator_of(block).operands) == list(block.arguments)[count:]
    is_promised = "unique_indices" in op.attributes and op.attributes["unique_indices"].value
    unique = plan.is_one_window or is_promised
    if plan.is_lifted:
        bases = [reshape(base, plan.base_shape) for base in bases]
    results = scatter(bases, pieces, places, None if replaces else combiner_of(block), unique)
    if plan.is_lifted:
        results = [reshape(result, plan.base_shape[1:]) for result in results]
    return as_results(results, op)


class _ScatterPlan:
    """The rows are the points of the scatter dimensions, and of the windows on indexed axes.

    If no axis is indexed, the base gets a new one in front, to which every row goes.
    """

    def __init__(self, op: ir.OpView, indices: ir.Value, updates: tuple[int, ...]) -> None:
        numbers = stablehlo.ScatterDimensionNumbers(op.attributes["scatter_dimension_numbers"])
        self._indices = _as_starts(indices)
        self._updates, self._vector = updates, numbers.index_vector_dim
        self.is_lifted = not numbers.scattered_dims_to_operand_dims
        self.indexed = numbers.scattered_dims_to_operand_dims or [0]
        self.base_shape = (1,) * self.is_lifted + shape_of(op.operands[0])

        windows, batching = numbers.update_window_dims, numbers.input_batching_dims
        dropped = {*numbers.inserted_window_dims, *batching}
        kept = (axis for axis in range(op.operands[0].type.rank) if axis not in dropped)
        self._scattered = [dim for dim in range(len(updates)) if dim not in windows]
        batches = (n - (n > self._vector) for n in numbers.scatter_indices_batching_dims)
        self._batches = {
            a + self.is_lifted: self._scattered[n] for a, n in zip(batching, batches, strict=True)
        }
        self._windows = {a + self.is_lifted: dim for a, dim in zip(kept, windows, strict=True)}
        self._rows = [dim for dim in self._scattered if dim not in self._batches.values()]
        self.is_one_window = prod(updates[dim] for dim in self._rows) == 1
        self._rows += [self._windows[axis] for axis in self.indexed if axis in self._windows]

        self._direct = {a: dim for a, dim in self._windows.items() if a not in self.indexed}
        self._direct |= self._batches
        self.piece_shape, self.places_shape = map(self._shape, (self._direct, self._batches))

    def _shape(self, dims: dict[int, int]) -> tuple[int, ...]:
        shape = [self._updates[dims[a]] if a in dims else 1 for a in range(len(self.base_shape))]
        return along(shape, min(self.indexed), prod(self._updates[dim] for dim in self._rows))

    def update_point(self, point: Point) -> Point:
        row = digits(point[min(self.indexed)], [self._updates[dim] for dim in self._rows])
        found = dict(zip(self._rows, row, strict=True))
        found |= {dim: point[axis] for axis, dim in self._direct.items()}
        return [found[dim] for dim in range(len(self._updates))]

    def places(self, point: Point) -> Terms:
        if self.is_lifted:
            return [number(0)]
        update, places = self.update_point(point), []
        row = [update[dim] for dim in self._scattered]
        for component, axis in enumerate(self.indexed):
            start = _start(self._indices, row, self._vector, component)
            places.append(start + update[self._windows[axis]] if axis in self._windows else start)
        return places
