"""Writes one stage, with its tile and layouts chosen, as tile ops."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from math import prod
from string import ascii_lowercase
from typing import Any

from ...dialects.algebra.index import Index
from ...dialects.algebra.index_map import IndexMap, linearize
from ...dialects.support.elements import element_bytes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import add_block, create, types_of
from ...dialects.targets import SHARED_BYTES, VECTOR_BYTES
from ...dialects.tile import tile_layout_attribute
from ..gpu.tile.conversions import choose_route
from ..gpu.tile.placement import place_conversions
from ..gpu.tile.thread_layouts import Assignment
from ..gpu.tile.thread_mapping import Style
from ..support.recursion import Memoized
from .accesses import accesses_of
from .dynamic import multiple_of
from .stage import Stage, Store, size_of
from .terms import (
    Apply,
    Buffer,
    Combiner,
    Coordinate,
    Load,
    Parameter,
    Reduce,
    Term,
    Test,
    postorder,
)

_Placed = tuple[Term, int]
"""A term, in one of the stage's layouts."""

_BYTES_IN_FLIGHT_PER_THREAD = 400


class StageWriter:
    def __init__(
        self, stage: Stage, assignment: Assignment, buffers: Mapping[Buffer, ir.Value]
    ) -> None:
        self.stage, self.assignment, self.buffers = stage, assignment, buffers
        self.accesses = {access.origin: access for access in accesses_of(stage)}
        self.space = tuple(dim.extent for dim in stage.dims)
        self.tile = assignment.layouts[0].tile
        covered = all(self.tile[dim.position] == dim.extent for dim in stage.reduced)
        self.sweeps = not (covered or stage.partial)
        self.sources = place_conversions(stage, assignment)
        self.values: dict[_Placed, ir.Value] = {}
        self.shared_bytes = self._shared_end = 0

    @property
    def reduced_dims(self) -> list[int]:
        return [dim.position for dim in self.stage.reduced]

    def write(self) -> None:
        stage, layouts = self.stage, self.assignment.layouts
        op = create(
            "tile.stage",
            regions=1,
            extents=self.space,
            tile=self.tile,
            reduced=self.reduced_dims,
            layouts={_name(n): tile_layout_attribute(layout) for n, layout in enumerate(layouts)},
        )
        if stage.partial:
            op.attributes["partial"] = ir.UnitAttr.get()
        with ir.InsertionPoint(add_block(op)):
            self._fill()

    def _fill(self) -> None:
        stage = self.stage
        for level in stage.reduction_levels:
            self._reduce(level)
        along_rows = [store for store in stage.stores if stage.spans_rows(store)]
        self._store([store for store in stage.stores if store not in along_rows], sweep=False)
        self._store(along_rows, sweep=self.sweeps and bool(along_rows))

    def _store(self, stores: Sequence[Store], sweep: bool) -> None:
        layout_of = self.assignment.of_access
        with self._pass([(term, layout_of[s]) for s in stores for term in s.operands], [], sweep):
            for store in stores:
                value, *offsets = (self.values[term, layout_of[store]] for term in store.operands)
                address = self._map(store.address + self._partial_offset(store))
                operands = value, self.buffers[store.buffer], *offsets
                attributes = _offset_attributes(store.offsets)
                if order := store.order:
                    attributes |= {"combine": order.combine, "turn": self._map(order.turn)}
                create("tile.store", operands, address=address, **attributes)

    def _partial_offset(self, store: Store) -> Index:
        """Each tile of the rows writes its partial results after those of the one before."""
        stage = self.stage
        if not stage.partial or stage.spans_rows(store):
            return Index.of(0)
        numbers = [Index.of(dim) // self.tile[dim.position] for dim in stage.reduced]
        counts = [number.bounds[1] + 1 for number in numbers]
        return linearize(numbers, counts) * size_of(stage.parallel)

    def _reduce(self, level: Sequence[Reduce]) -> None:
        folds = list(dict.fromkeys(term.siblings[0] for term in level))
        initial = [(term, 0) for fold in folds for term in fold.initial]
        self._compute(self._schedule(initial))
        carried = [self.values[placed] for placed in initial]
        elements = [(term, 0) for fold in folds for term in fold.elements]
        spans = [
            slice(*ends)
            for ends in pairwise(accumulate((len(f.initial) for f in folds), initial=0))
        ]
        with self._pass(elements, carried, self.sweeps):
            for fold, span in zip(folds, spans, strict=True):
                operands = [*carried[span], *(self.values[term, 0] for term in fold.elements)]
                op = create("tile.accumulate", operands, types_of(carried[span]), regions=1)
                _write_combiner(op, fold.combiner, operands)
                carried[span] = op.results
        for fold, span in zip(folds, spans, strict=True):
            totals = self._across_threads(fold.combiner, carried[span])
            self.values |= {(term, 0): x for term, x in zip(fold.siblings, totals, strict=True)}

    def _across_threads(self, combiner: Combiner, partial: list[ir.Value]) -> list[ir.Value]:
        layout, reduced = self.assignment.layouts[0], self.reduced_dims
        if not any(image & layout.mask(reduced) for image in layout.thread.images):
            return partial
        sizes = (element_bytes(value.type.element_type) for value in partial)
        offset = self._allocate(layout.partial_results(reduced) * sum(sizes))
        op = create("tile.reduce", partial, types_of(partial), regions=1, offset=offset)
        _write_combiner(op, combiner, partial * 2)
        return list(op.results)

    @contextmanager
    def _pass(self, wanted: list[_Placed], carried: list[ir.Value], sweep: bool) -> Iterator[None]:
        """Computes terms, in a sweep if asked. The caller's block updates `carried` in place."""
        steps = self._schedule(wanted)
        if not sweep:
            self._compute(steps)
            yield
            return
        inside = [step for step in steps if not step[0].dims.isdisjoint(self.stage.reduced)]
        self._compute([step for step in steps if step[0].dims.isdisjoint(self.stage.reduced)])
        op = create("tile.sweep", carried, types_of(carried), regions=1)
        body = add_block(op, types_of(carried))
        carried[:] = body.arguments
        with ir.InsertionPoint(body):
            self._compute(inside)
            yield
            create("tile.yield", carried)
        carried[:] = op.results
        for step in inside:
            del self.values[step]

    def _schedule(self, wanted: Sequence[_Placed]) -> list[_Placed]:
        """What is still to be computed, in order. Loads go first, to be in flight together."""
        steps: list[_Placed] = []

        def visit(placed: _Placed) -> Generator[_Placed, None, None]:
            if placed not in self.values:
                term, layout = placed
                source = self.sources[term][layout]
                yield from (
                    [(x, layout) for x in term.operands] if source == layout else [(term, source)]
                )
                steps.append(placed)

        walk = Memoized(visit)
        for placed in wanted:
            walk(placed)
        loads = [(t, layout) for t, layout in steps if isinstance(t, Load) and not t.operands]
        loaded = sum(
            element_bytes(term.type) * prod(self.tile[dim.position] for dim in term.address.dims)
            for term in {term for term, _ in loads}
        )
        if loaded > _BYTES_IN_FLIGHT_PER_THREAD * self.assignment.layouts[0].thread.size:
            return steps
        loads.sort(key=lambda placed: self.sources[placed[0]][placed[1]] != placed[1])
        return list(dict.fromkeys(loads + steps))

    def _compute(self, steps: Sequence[_Placed]) -> None:
        for term, layout in steps:
            type = self._type(term, layout)
            if (source := self.sources[term][layout]) != layout:
                op = self._convert(term, source, layout, type)
            else:
                op = self._op(term, [self.values[x, layout] for x in term.operands], type)
            self.values[term, layout] = op.result

    def _type(self, term: Term, layout: int) -> ir.Type:
        return ir.RankedTensorType.get(self.tile, term.type, ir.StringAttr.get(_name(layout)))

    def _op(self, term: Term, operands: list[ir.Value], type: ir.Type) -> ir.OpView:
        match term:
            case Apply(name="arith.constant"):
                value = ir.DenseElementsAttr.get_splat(type, dict(term.attributes)["value"])
                return create(term.name, (), [type], value=value)
            case Apply():
                return create(term.name, operands, [type], **dict(term.attributes))
            case Load():
                return self._load(term, operands, type)
        assert isinstance(term, Coordinate | Test)
        return create("tile.index", (), [type], map=self._map(*term.indices))

    def _load(self, load: Load, offsets: list[ir.Value], type: ir.Type) -> ir.OpView:
        access, buffer = self.accesses[load], load.buffer
        # Lanes past the edge are masked only along the dimensions that the maps mention.
        edges = [dim.extent - 1 - Index.of(dim) for dim in sorted(access.gathered)]
        attributes = _offset_attributes(load.operands)
        attributes |= {
            "address": self._map(load.address),
            "guards": self._map(*load.guards, *edges),
        }
        if buffer.members:
            attributes["table"] = len(buffer.members), buffer.pitch
        if access.may_overreach:
            attributes["overreach"] = ir.UnitAttr.get()
        return create("tile.load", [self.buffers[buffer], *offsets], [type], **attributes)

    def _convert(self, term: Term, source: int, target: int, type: ir.Type) -> ir.OpView:
        writer, reader = (self.assignment.layouts[number] for number in (source, target))
        ignored = [dim.position for dim in self.stage.dims if dim not in term.dims]
        if self.assignment.style is Style.PADDED:
            ignored = []
        through, size = choose_route(writer, reader, element_bytes(term.type), ignored)
        if size:
            through["offset"] = self._allocate(size)
        return create("tile.convert", [self.values[term, source]], [type], through=through)

    def _allocate(self, size: int) -> int:
        """Fresh shared memory while it lasts, which saves barriers; then it is used again."""
        offset = -(-self._shared_end // VECTOR_BYTES) * VECTOR_BYTES
        if offset + size > SHARED_BYTES:
            offset = 0
        self._shared_end = offset + size
        self.shared_bytes = max(self.shared_bytes, self._shared_end)
        return offset

    def _map(self, *indices: Index) -> IndexMap:
        return IndexMap(self.space, indices)


def _offset_attributes(offsets: Sequence[Term]) -> dict[str, Any]:
    return {"multiple": multiple_of(offsets[0])} if offsets else {}


def _name(layout: int) -> str:
    return ascii_lowercase[layout] if layout < len(ascii_lowercase) else f"layout{layout}"


def _write_combiner(op: ir.OpView, combiner: Combiner, tiles: Sequence[ir.Value]) -> None:
    block = add_block(op, [tile.type.element_type for tile in tiles])
    values: dict[Term, ir.Value] = {}
    with ir.InsertionPoint(block):
        for term in postorder(combiner.results):
            if isinstance(term, Parameter):
                values[term] = block.arguments[term.position]
            else:
                assert isinstance(term, Apply)
                operands = [values[operand] for operand in term.operands]
                values[term] = create(
                    term.name, operands, [term.type], **dict(term.attributes)
                ).result
        create("tile.yield", [values[term] for term in combiner.results])
