"""Writes one stage, with its tile and layouts given, as tile ops."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise
from math import prod
from string import ascii_lowercase
from typing import Any

from ...dialects.algebra.index import Index
from ...dialects.algebra.index_map import IndexMap, linearize
from ...dialects.algebra.size import Size, ceil_div
from ...dialects.algebra.tile_layout import TileLayout
from ...dialects.support.elements import element_bytes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import add_block, create, types_of
from ...dialects.tile import tile_layout_attribute
from ..support.recursion import Memoized
from .accesses import accesses_of
from .dynamic import multiple_of
from .stage import Stage, Store, size_of
from .terms import (
    Apply,
    BufferRef,
    Combiner,
    Coordinate,
    Load,
    Parameter,
    Reduce,
    Term,
    Test,
    postorder,
)

Placed = tuple[Term, int]
"""A term, in one of the stage's layouts."""

_BYTES_IN_FLIGHT_PER_THREAD = 400


class StageWriter:
    """As it stands, for a tile that one thread holds in one layout. A subclass may convert."""

    def __init__(
        self, stage: Stage, layouts: Sequence[TileLayout], buffers: Mapping[BufferRef, ir.Value]
    ) -> None:
        self.stage, self.layouts, self.buffers = stage, layouts, buffers
        self.accesses = {access.origin: access for access in accesses_of(stage)}
        self.space = tuple(dim.extent for dim in stage.dims)
        self.tile = layouts[0].tile
        covered = all(self.tile[dim.position] == dim.extent for dim in stage.reduced)
        self.is_looped = not (covered or stage.partial)
        self.values: dict[Placed, ir.Value] = {}

    @property
    def reduced_dims(self) -> list[int]:
        return [dim.position for dim in self.stage.reduced]

    def write(self, results: Sequence[ir.Type] = (), **attributes: Any) -> ir.OpView:
        stage, layouts = self.stage, self.layouts
        op = create(
            "tile.stage",
            (),
            results,
            regions=1,
            extents=self.space,
            tile=self.tile,
            reduced=self.reduced_dims,
            layouts={_name(n): tile_layout_attribute(layout) for n, layout in enumerate(layouts)},
            **attributes,
        )
        if stage.partial:
            op.attributes["partial"] = ir.UnitAttr.get()
        with ir.InsertionPoint(add_block(op)):
            self._fill()
        return op

    def _fill(self) -> None:
        stage = self.stage
        for level in stage.reduction_levels:
            self._reduce(level)
        along_rows = [store for store in stage.stores if stage.spans_rows(store)]
        self._store([store for store in stage.stores if store not in along_rows], in_loop=False)
        self._store(along_rows, in_loop=self.is_looped and bool(along_rows))

    def _store(self, stores: Sequence[Store], in_loop: bool) -> None:
        layout_of = {store: self._layout_of(store) for store in stores}
        with self._pass([(term, layout_of[s]) for s in stores for term in s.operands], [], in_loop):
            for store in stores:
                value, *offsets = (self.values[term, layout_of[store]] for term in store.operands)
                self._write_store(store, value, offsets)

    def _write_store(self, store: Store, value: ir.Value, offsets: list[ir.Value]) -> None:
        address = self._map(store.address + self._partial_offset(store))
        operands = value, self.buffers[store.buffer], *offsets
        attributes = _offset_attributes(store.offsets) | self._route(store)
        if order := store.order:
            attributes |= {"combine": order.combine, "order": self._map(order.iteration)}
        create("tile.store", operands, address=address, **attributes)

    def _partial_offset(self, store: Store) -> Index:
        """Each tile of the rows writes its partial results after those of the one before."""
        stage = self.stage
        if not stage.partial or stage.spans_rows(store):
            return Index.of(0)
        numbers = [Index.of(dim) // self.tile[dim.position] for dim in stage.reduced]
        counts = [ceil_div(dim.extent, self.tile[dim.position]) for dim in stage.reduced]
        return linearize(numbers, counts) * self._partial_pitch(store, prod(counts))

    def _partial_pitch(self, store: Store, tiles: Size) -> Size:
        return size_of(self.stage.parallel)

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
        with self._pass(elements, carried, self.is_looped):
            for fold, span in zip(folds, spans, strict=True):
                operands = [*carried[span], *(self.values[term, 0] for term in fold.elements)]
                op = create("tile.accumulate", operands, types_of(carried[span]), regions=1)
                write_combiner(op, fold.combiner, operands)
                carried[span] = op.results
        for fold, span in zip(folds, spans, strict=True):
            totals = self._across_threads(fold.combiner, carried[span])
            self.values |= {(term, 0): x for term, x in zip(fold.siblings, totals, strict=True)}

    def _across_threads(self, combiner: Combiner, partial: list[ir.Value]) -> list[ir.Value]:
        return partial

    @contextmanager
    def _pass(self, wanted: list[Placed], carried: list[ir.Value], in_loop: bool) -> Iterator[None]:
        """Computes terms, in a loop if asked. The caller's block updates `carried` in place."""
        steps = self._schedule(wanted)
        if not in_loop:
            self._compute(steps)
            yield
            return
        inside = [step for step in steps if not step[0].dims.isdisjoint(self.stage.reduced)]
        self._compute([step for step in steps if step[0].dims.isdisjoint(self.stage.reduced)])
        op = create("tile.loop", carried, types_of(carried), regions=1)
        body = add_block(op, types_of(carried))
        carried[:] = body.arguments
        with ir.InsertionPoint(body):
            self._compute(inside)
            yield
            create("tile.yield", carried)
        carried[:] = op.results
        for step in inside:
            del self.values[step]

    def _schedule(self, wanted: Sequence[Placed]) -> list[Placed]:
        """What is still to be computed, in order. Loads go first, to be in flight together."""
        steps = self._walk(wanted, lambda term: term.operands)
        loads = [(t, layout) for t, layout in steps if isinstance(t, Load) and not t.operands]
        loaded = sum(map(self._loaded_bytes, {term for term, _ in loads}))
        if loaded > _BYTES_IN_FLIGHT_PER_THREAD * self.layouts[0].thread.size:
            return self._when_crowded(wanted, steps)
        loads.sort(key=lambda placed: self._source(*placed) != placed[1])
        return list(dict.fromkeys(loads + steps))

    def _walk(
        self, wanted: Sequence[Placed], operands: Callable[[Term], Sequence[Term]]
    ) -> list[Placed]:
        steps: list[Placed] = []

        def visit(placed: Placed) -> Generator[Placed, None, None]:
            if placed not in self.values:
                term, layout = placed
                source = self._source(term, layout)
                yield from (
                    [(x, layout) for x in operands(term)] if source == layout else [(term, source)]
                )
                steps.append(placed)

        walk = Memoized(visit)
        for placed in wanted:
            walk(placed)
        return steps

    def _when_crowded(self, wanted: Sequence[Placed], steps: list[Placed]) -> list[Placed]:
        return steps

    def _loaded_bytes(self, load: Load) -> int:
        """What it takes of a block's registers."""
        return element_bytes(load.type) * prod(self.tile[dim.position] for dim in load.address.dims)

    def _compute(self, steps: Sequence[Placed]) -> None:
        for term, layout in steps:
            self.values[term, layout] = self._step(term, layout).result

    def _step(self, term: Term, layout: int) -> ir.OpView:
        operands = [self.values[operand, layout] for operand in term.operands]
        return self._op(term, operands, self._type(term, layout))

    def _layout_of(self, store: Store) -> int:
        return 0

    def _route(self, access: Load | Store) -> dict[str, Any]:
        """The attributes that say how it gets to memory, if not directly."""
        return {}

    def _source(self, term: Term, layout: int) -> int:
        """The layout in which a term is computed, if it is wanted in this one."""
        return layout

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
        attributes |= self._route(load)
        return create("tile.load", [self.buffers[buffer], *offsets], [type], **attributes)

    def _map(self, *indices: Index) -> IndexMap:
        return IndexMap(self.space, indices)


def _offset_attributes(offsets: Sequence[Term]) -> dict[str, Any]:
    return {"multiple": multiple_of(offsets[0])} if offsets else {}


def _name(layout: int) -> str:
    return ascii_lowercase[layout] if layout < len(ascii_lowercase) else f"layout{layout}"


def write_combiner(op: ir.OpView, combiner: Combiner, tiles: Sequence[ir.Value]) -> None:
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
