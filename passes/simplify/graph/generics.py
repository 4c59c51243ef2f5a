"""Elementwise work and reductions, and how their bodies read tensors."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import inf, nan

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import IndexMap, Shape, dims_of
from ....dialects.algebra.size import Size, is_at_least, is_symbolic
from ....dialects.support.mlir import ir
from .nodes import (
    MAX_SUNK_OPS,
    Accumulator,
    Elementwise,
    Extract,
    Literal,
    Operation,
    Read,
    Recurrence,
    Reduced,
    Reduction,
    ScalarNode,
    TensorNode,
    scalars_in,
)
from .requirements import require_at_least
from .scalars import arith, literal
from .views import is_inside, splat, view, window

# The associative ops, and the identity of each for a width in bits.
IDENTITIES: dict[str, Callable[[int], float]] = {
    "addf": lambda _: -0.0,
    "mulf": lambda _: 1.0,
    "maximumf": lambda _: -inf,
    "minimumf": lambda _: inf,
    **dict.fromkeys(["maxnumf", "minnumf"], lambda _: nan),
    **dict.fromkeys(["addi", "ori", "xori", "maxui"], lambda _: 0),
    **dict.fromkeys(["andi", "minui"], lambda _: -1),
    "muli": lambda _: 1,
    "maxsi": lambda bits: -(2 ** (bits - 1)),
    "minsi": lambda bits: 2 ** (bits - 1) - 1,
}


def read(tensor: TensorNode, coordinates: Sequence[Index] | None = None) -> ScalarNode:
    """An element of an input: by default, the one at the loops' own point."""
    if tensor.uniform:
        return tensor.uniform
    if coordinates is None:
        return Read(tensor, IndexMap.identity(tensor.shape).results)
    shape, margins = _shape_read(point := tuple(coordinates), tensor.shape)
    for margin in margins:
        require_at_least(
            margin, 0, f"this op reads outside an operand of shape {list(tensor.shape)}"
        )
    if shape != tensor.shape:
        tensor = window(tensor, [0] * len(shape), shape)
    return tensor.uniform or Read(tensor, point)


@lru_cache(maxsize=1 << 12)
def _shape_read(coordinates: tuple[Index, ...], shape: Shape) -> tuple[Shape, list[Size]]:
    """With what must be at least 0. To linalg, an axis that a loop alone indexes has its extent."""
    extents, margins = [], []
    for index, extent in zip(coordinates, shape, strict=True):
        low, high = index.bounds
        if any(index.divisions()):  # They may be wider than what it reaches.
            margins += [x for x in (high, extent - 1 - low) if not is_symbolic(x)]
        else:
            margins += low, extent - 1 - high
        extents.append(loop.extent if (loop := bare_loop(index)) else extent)
    return tuple(extents), [margin for margin in margins if not is_at_least(margin, 0)]


def bare_loop(index: Index) -> Dim | None:
    match index.terms:
        case [(Dim() as dim, 1)] if index.constant == 0:
            return dim
    return None


def extract(tensor: TensorNode, indices: Sequence[ScalarNode]) -> ScalarNode:
    """An element at any indices. If the loops alone determine them, it is read from a view."""
    coordinates = _static_coordinates(tensor, indices)
    if tensor.uniform or coordinates is None:
        return tensor.uniform or Extract(tensor, tuple(indices))
    loops, index_map = over_own_loops(coordinates)
    seen = view(tensor, index_map)
    if loops or seen.uniform:
        return read(seen, [Index.of(dim) for dim in loops])
    return Extract(tensor, tuple(indices))


def element_at(tensor: TensorNode, coordinates: Sequence[Index]) -> ScalarNode:
    """At coordinates that are known to lie inside it, whatever their bounds show."""
    loops, index_map = over_own_loops(coordinates)
    return read(view(tensor, index_map), [*map(Index.of, loops)])


def over_own_loops(coordinates: Sequence[Index]) -> tuple[tuple[Dim, ...], IndexMap]:
    """The loops that the coordinates depend on, and the map from a box of just those loops."""
    loops = tuple(sorted({dim for index in coordinates for dim in index.dims}))
    shape = tuple(dim.extent for dim in loops)
    renamed = dict(zip(loops, map(Index.of, dims_of(shape)), strict=True))
    return loops, IndexMap(shape, tuple(index.substitute(renamed) for index in coordinates))


def _static_coordinates(
    tensor: TensorNode, indices: Sequence[ScalarNode]
) -> tuple[Index, ...] | None:
    coordinates = tuple(index.affine for index in indices if index.affine is not None)
    is_static = len(coordinates) == len(indices) and is_inside(coordinates, tensor.shape)
    return coordinates if is_static else None


def elementwise(shape: Shape, body: ScalarNode) -> TensorNode:
    """The tensor whose element at each point of the loops is `body`."""
    if isinstance(body, Read):
        return view(body.tensor, IndexMap(shape, body.coordinates))
    if isinstance(body, Extract):
        coordinates = _static_coordinates(body.tensor, body.indices)
        if coordinates is not None:
            return view(body.tensor, IndexMap(shape, coordinates))
    return splat(shape, body)


def sinkable(scalar: ScalarNode) -> ScalarNode:
    """A function's scalar, in a form that is small enough to repeat in every body that uses it."""
    return scalar if scalar.size <= MAX_SUNK_OPS else Extract(Elementwise((), scalar), ())


def reduce(
    reduced: Shape, recurrences: Sequence[Recurrence], elements: tuple[ScalarNode, ...] | None
) -> list[TensorNode]:
    """The last values of recurrences that depend on each other."""
    if step := associative_step(recurrences):
        combiner, init = step[0].name.removeprefix("arith."), recurrences[0].init
        return [accumulate(reduced, combiner, init, step[1], elements is not None)]
    # Reordering feeds accumulators back in as elements, so the two must still pair up.
    reads = {s for s in scalars_in(each.update for each in recurrences) if isinstance(s, Read)}
    pairs = len(reads) == len(recurrences) and reads == set(elements or ())
    reduction = Reduction(reduced, tuple(recurrences), elements if pairs else None)
    return [Reduced(reduction, position) for position in range(len(recurrences))]


def associative_step(recurrences: Sequence[Recurrence]) -> tuple[Operation, ScalarNode] | None:
    """The op and its term, if all that happens is that one associative op takes in a term."""
    match recurrences:
        case [Recurrence(accumulator, _, Operation() as update)]:
            combiner = update.name.removeprefix("arith.")
            terms = [operand for operand in update.operands if operand is not accumulator]
            if combiner in IDENTITIES and len(terms) == 1 and not accumulators_in(terms[0]):
                return update, terms[0]
    return None


def accumulators_in(scalar: ScalarNode) -> list[int]:
    return [node.number for node in scalars_in([scalar]) if isinstance(node, Accumulator)]


def accumulate(
    reduced: Shape, combiner: str, init: TensorNode, term: ScalarNode, reorderable: bool = False
) -> TensorNode:
    """A reduction by one associative op. It starts from a constant, whatever the init is."""
    narrow = term.type
    is_sum_or_product = combiner in ("addf", "mulf")
    widens = isinstance(narrow, ir.FloatType) and narrow.width <= (16 if is_sum_or_product else 8)
    wide = ir.F32Type.get() if widens else narrow

    def widen(scalar: ScalarNode) -> ScalarNode:
        return arith("extf", scalar, to=wide) if widens else scalar

    if widens and isinstance(term, Operation) and term.name == "arith.mulf":
        term = arith("mulf", *map(widen, term.operands))
    else:
        term = widen(term)

    first = widen(read(init))
    bits = 64 if isinstance(wide, ir.IndexType) else wide.width
    start = first if isinstance(first, Literal) else literal(IDENTITIES[combiner](bits), wide)
    accumulator = Accumulator(0, wide)
    update = arith(combiner, accumulator, term)
    recurrence = Recurrence(accumulator, splat(init.shape, start), update)
    total = read(Reduced(Reduction(reduced, (recurrence,), () if reorderable else None), 0))
    if start is not first:
        total = arith(combiner, total, first)
    return elementwise(init.shape, arith("truncf", total, to=narrow) if widens else total)
