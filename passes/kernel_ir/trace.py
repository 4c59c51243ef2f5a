"""From a kernel's tensor ops to terms, by asking of each op: what is your element at this point?"""

from collections.abc import Callable, Container, Generator, Sequence
from functools import cache
from itertools import count, groupby
from math import prod
from typing import NamedTuple

from ...dialects.algebra.index import Dim, Index
from ...dialects.algebra.index_map import pieces_reached
from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.algebra.size import is_at_least, is_long
from ...dialects.layout import COMBINE, FOR_EACH, piece_starts
from ...dialects.support.attributes import from_attribute
from ...dialects.support.entry import REORDERABLE
from ...dialects.support.mlir import ir
from ...dialects.support.ops import attributes_of, body_of, defining_op, is_used, name_of, shape_of
from ..analysis.graph import (
    CONCAT,
    COPY,
    SIZE,
    UPDATE,
    VIEW,
    is_constant,
    is_update,
    loops_of,
    through_views,
)
from ..support.recursion import Memoized
from .combiners import fold, is_closed
from .dynamic import clamp, dynamic_address, dynamic_point, is_below, scattered, with_data
from .stage import Store, StoreOrder
from .tables import FEWEST_IN_A_TABLE, runs_of_one_pattern, tabulate
from .terms import (
    Apply,
    BufferRef,
    Combiner,
    Coordinate,
    Load,
    Parameter,
    Reduce,
    Term,
    apply,
    choose_span,
    constant,
    constant_value,
    postorder,
    simplest_guards,
)

_VISITS_PER_OP = 16
"""A chain of stencils asks for exponentially many elements. This is where tracing gives up."""
_THIN = 16
"""The most columns of a piece that is interleaved in registers."""
_READS_ITS_BASE = "it reads a tensor that the kernel would be overwriting"


class Refusal(Exception):
    """These ops cannot be one kernel. The message says why, for the report."""


class _Element(NamedTuple):
    value: ir.Value
    point: tuple[Index, ...]
    guards: tuple[Index, ...]
    """The conditions under which anyone looks at it. Elsewhere the point may be out of bounds."""


_Tracing = Generator[_Element, Term, Term]


class Tracer:
    def __init__(
        self,
        work: Container[ir.OpView],
        layout_of: Callable[[ir.Value], MemoryLayout],
        most_interleaved: int = 0,
    ) -> None:
        """A row of up to `most_interleaved` thin pieces that are only loaded gets no table."""
        self._work, self._most_interleaved = work, most_interleaved
        self._layout_of = layout_of
        self._element = Memoized(self._trace)
        self._loops_of = cache(loops_of)
        self._through_views = cache(through_views)
        self._positions = count()
        self._reduction_dims: dict[tuple[ir.OpView, tuple[Index, ...]], tuple[Dim, ...]] = {}
        self._visits: dict[ir.OpView, int] = {}
        self.buffers: dict[ir.Value, BufferRef] = {}
        """The tensors that are read from memory, or updated there."""
        self._tables: list[BufferRef] = []
        self._updated: set[ir.Value] = set()

    @property
    def pointers(self) -> int:
        """At least how many the loads need."""
        tabled = [member for table in self._tables for member in table.members]
        return len(self.buffers) + len(tabled) - len(set(tabled))

    def store(
        self, value: ir.Value, layout: MemoryLayout, buffer: BufferRef
    ) -> tuple[tuple[Dim, ...], Store]:
        """The store that writes a result, and the variables that it runs over."""
        self._visits.clear()
        if (op := defining_op(value)) is not None and op in self._work and is_update(op):
            return self._update(op, layout, buffer)
        dims = self._new_dims(shape_of(value))
        point = tuple(map(Index.of, dims))
        return dims, Store(buffer, layout.address(point), self._element(_Element(value, point, ())))

    def _update(
        self, op: ir.OpView, layout: MemoryLayout, buffer: BufferRef
    ) -> tuple[tuple[Dim, ...], Store]:
        """It runs over the piece alone. The rest of the result is in memory already."""
        (base, piece, *_), type = op.operands, ir.IndexType.get()
        if defining_op(base) in self._work:
            raise Refusal("it must be in memory before it is updated in place")
        if base in self.buffers and base not in self._updated:
            raise Refusal(_READS_ITS_BASE)
        self._updated.add(base)
        self._buffer(base)
        dims, indices, tests = self._new_dims(shape_of(piece)), [], []
        here, corner = tuple(map(Index.of, dims)), from_attribute(op.corner)
        for dim, start, extent, kind in zip(dims, op.starts, shape_of(base), corner, strict=True):
            if kind == FOR_EACH:
                indices.append(self._element(_Element(start, here, ())))
                tests.append(is_below(indices[-1], extent))
                continue
            is_known = not isinstance(start, ir.Value)
            first = constant(type, start) if is_known else self._element(_Element(start, (), ()))
            within = Coordinate(type, (), Index.of(dim))
            indices.append(apply("arith.addi", within, clamp(first, extent - dim.extent)))
        point, by_data = dynamic_point(indices, self._new_dims(shape_of(base)))
        address, offsets = dynamic_address(layout.address(point), by_data)
        if tests:
            rows = (
                x if kind == FOR_EACH else Index.of(0) for x, kind in zip(here, corner, strict=True)
            )
            address, offsets = scattered(address, offsets, layout.address(tuple(rows)), tests)
        if _holds_reduction(offsets):
            raise Refusal("it is a reduction that says where an update goes")
        value, order = self._element(_Element(piece, here, ())), None
        if COMBINE in op.attributes:
            if _holds_reduction([value]):
                raise Refusal("it is a reduction, and its consumer scatters row by row")
            order = StoreOrder(here[corner.index(FOR_EACH)], op.attributes[COMBINE].value)
        return dims, Store(buffer, address, value, offsets, order)

    def _buffer(self, value: ir.Value) -> BufferRef:
        if value not in self.buffers:
            elements, layout = prod(shape_of(value)), self._layout_of(value)
            is_dense = layout.span == elements and layout.is_injective
            self.buffers[value] = BufferRef(
                len(self.buffers), elements, is_dense=is_dense, is_constant=is_constant(value)
            )
        return self.buffers[value]

    def _new_dims(self, shape: Sequence[int]) -> tuple[Dim, ...]:
        return tuple(Dim(next(self._positions), extent) for extent in shape)

    def _trace(self, element: _Element) -> _Tracing:
        value, point, guards = element
        op = defining_op(value)
        name = op and name_of(op)
        if name == VIEW:
            source, index_map = self._through_views(value)
            return (yield _Element(source, index_map(point), guards))
        if op is None or op not in self._work:
            return self._load(value, self._layout_of(value).address(point), guards)
        self._visits[op] = self._visits.get(op, 0) + 1
        if self._visits[op] > _VISITS_PER_OP * len(op.results):
            raise Refusal("it would be recomputed at too many different points")
        if name == UPDATE:
            raise Refusal("it updates a tensor in place, which must be read from memory")
        if name == COPY:
            return (yield _Element(op.source, point, guards))
        if name == CONCAT:
            return (yield from self._concat(op, point, guards))
        results = yield from self._generic(op, point, guards)
        return results[int(value.result_number)]

    def _load(self, value: ir.Value, address: Index, guards: tuple[Index, ...]) -> Term:
        if value in self._updated:
            raise Refusal(_READS_ITS_BASE)
        buffer = self._buffer(value)
        if buffer.elements == 1:  # Reading it is safe anywhere, so all its users share one load.
            address, guards = Index.of(self._layout_of(value).offset), ()
        return Load(value.type.element_type, (), buffer, address, guards)

    def _concat(
        self, op: ir.OpView, point: tuple[Index, ...], guards: tuple[Index, ...]
    ) -> _Tracing:
        axis, starts, operands = op.attributes["dim"].value, piece_starts(op), list(op.operands)
        along = point[axis]

        def piece_at(piece: int, place: Index, guards: tuple[Index, ...]) -> _Element:
            return _Element(operands[piece], (*point[:axis], place, *point[axis + 1 :]), guards)

        spans: dict[int, Term] = {}
        reached = pieces_reached(along, starts)
        is_row = 0 < axis == len(point) - 1 and len(operands) <= self._most_interleaved
        for width, alike in groupby(reached, lambda n: starts[n + 1] - starts[n]):
            pieces = list(alike)
            if len(pieces) >= FEWEST_IN_A_TABLE:
                place, terms = (along - starts[pieces[0]]) % width, {}
                nonempty = simplest_guards([*guards, Index.of(width - 1)])
                for piece in pieces:
                    terms[piece] = yield piece_at(piece, place, nonempty)
                is_thin = is_row and is_at_least(_THIN, width)
                is_interleaved = is_thin and all(isinstance(x, Load) for x in terms.values())
                for run in () if is_interleaved else runs_of_one_pattern(terms):
                    number = (along - starts[run[0]]) // width
                    spans[run[0]] = tabulate([terms[n] for n in run], number, self._tables)
                    pieces = [piece for piece in pieces if piece not in run]
            for piece in pieces:
                place = along - starts[piece]
                inside = simplest_guards([*guards, place, width - 1 - place])
                place = place if is_long(width) else Index.of(0)
                spans[piece] = yield piece_at(piece, place, inside)
        return choose_span(along, [(starts[piece], spans[piece]) for piece in sorted(spans)])

    def _generic(
        self, op: ir.OpView, point: tuple[Index, ...], guards: tuple[Index, ...]
    ) -> Generator[_Element, Term, list[Term]]:
        loops, body = self._loops_of(op), body_of(op)
        if (op, point) not in self._reduction_dims:
            self._reduction_dims[op, point] = self._new_dims(loops.extents[loops.rank :])
        over = self._reduction_dims[op, point]
        whole = (*point, *map(Index.of, over))

        arguments, terms = list(body.arguments), {}
        for (operand, index_map), argument in zip(loops.inputs, arguments, strict=False):
            if is_used(argument):
                terms[argument] = yield _Element(operand, index_map(whole), guards)
        inputs = list(terms.values())
        for position, argument in enumerate(arguments[len(loops.inputs) :]):
            terms[argument] = Parameter(argument.type, (), position)
        results = yield from self._scalar_ops(body, terms, whole, guards)
        if not over:
            return results

        initial = []
        for value in loops.initial:
            if (fill := defining_op(value)) and name_of(fill) == "linalg.fill":
                initial.append(_scalar_op(fill.operands[0].owner, ()))
            else:
                initial.append((yield _Element(value, point, guards)))
        promised = None
        if (
            REORDERABLE in op.attributes
            and len(inputs) == len(loops.inputs)
            and [term.type for term in inputs] == [term.type for term in initial]
            and all(constant_value(term) is not None for term in initial)
        ):
            # Partial results will stand in for the elements, so the body must not look past them.
            in_order = enumerate([*arguments[len(inputs) :], *arguments[: len(inputs)]])
            terms = {argument: Parameter(argument.type, (), n) for n, argument in in_order}
            general = yield from self._scalar_ops(body, terms, whole, guards)
            combiner = Combiner(tuple(general), reorderable=True)
            promised = (combiner, inputs) if is_closed(combiner) else None
        varying = tuple(dim for dim in over if is_long(dim.extent))
        if (totals := fold(varying, initial, results, promised)) is None:
            raise Refusal("a reduction that gathers by its own accumulator is a loop")
        return totals

    def _scalar_ops(
        self,
        body: ir.Block,
        terms: dict[ir.Value, Term],
        point: tuple[Index, ...],
        guards: tuple[Index, ...],
    ) -> Generator[_Element, Term, list[Term]]:
        def term_of(value: ir.Value) -> Term:
            # The canonicalizer moves constants out of bodies.
            return terms.get(value) or _scalar_op(value.owner, ())

        *ops, end = body
        for op in ops:
            name = name_of(op)
            if name == "linalg.index":
                terms[op.result] = Coordinate(op.result.type, (), point[op.attributes["dim"].value])
            elif name == "tensor.extract":
                tensor, *indices = op.operands
                terms[op.result] = yield from self._gather(tensor, [*map(term_of, indices)], guards)
            else:
                terms[op.result] = _scalar_op(op, tuple(map(term_of, op.operands)))
        return list(map(term_of, end.operands))

    def _gather(self, tensor: ir.Value, indices: list[Term], guards: tuple[Index, ...]) -> _Tracing:
        point, by_data = dynamic_point(indices, self._new_dims(shape := shape_of(tensor)))
        # No index can be clamped into an empty dimension.
        clamped = (n for index, n in zip(point, shape, strict=True) if not index.is_within(n))
        nonempty = (Index.of(n - 1) for n in (*clamped, *(dim.extent for dim in by_data)))
        element = yield _Element(tensor, point, simplest_guards([*guards, *nonempty]))
        if _holds_reduction([element]) or (gathered := with_data(element, by_data)) is None:
            raise Refusal("its consumer gathers from it by data")
        return gathered


def _holds_reduction(terms: Sequence[Term]) -> bool:
    return any(isinstance(term, Reduce) for term in postorder(terms))


def _scalar_op(op: ir.OpView, operands: tuple[Term, ...]) -> Term:
    if name_of(op) == SIZE:
        return constant(op.result.type, from_attribute(op.attributes["value"]))
    return Apply(op.result.type, operands, name_of(op), tuple(attributes_of(op).items()))
