"""Writes a stage whose tile a block's threads share, with its conversions and exchanges."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from ....dialects.algebra.size import Size, is_symbolic
from ....dialects.support.elements import element_bytes
from ....dialects.support.mlir import ir
from ....dialects.support.ops import create, types_of
from ....dialects.targets import REGISTER_BYTES, SHARED_BYTES, VECTOR_BYTES
from ...kernel_ir.stage import Stage, Store
from ...kernel_ir.terms import BufferRef, Combiner, Load, Term
from ...kernel_ir.writer import Placed, StageWriter, write_combiner
from .conversions import choose_route
from .footprints import Footprint
from .placement import place_conversions
from .spans import Spans
from .thread_layouts import Assignment
from .thread_mapping import Distribution


class BlockWriter(StageWriter):
    def __init__(
        self, stage: Stage, assignment: Assignment, buffers: Mapping[BufferRef, ir.Value]
    ) -> None:
        super().__init__(stage, assignment.layouts, buffers)
        self.assignment, self._sources = assignment, place_conversions(stage, assignment)
        self.shared_bytes = self._shared_end = 0
        self._footprints: dict[tuple[ir.Block, BufferRef], dict[str, Any]] = {}

    def _layout_of(self, store: Store) -> int:
        return self.assignment.of_access[store]

    def _partial_pitch(self, store: Store, tiles: Size) -> Size:
        """Its buffer may have gaps, which keep each tile's results in sectors of their own."""
        if is_symbolic(elements := store.buffer.elements):
            return super()._partial_pitch(store, tiles)
        return elements // tiles

    def _when_crowded(self, wanted: Sequence[Placed], steps: list[Placed]) -> list[Placed]:
        """The deepest first, so that each load of a long sum comes just before its first use.

        Its other uses follow as soon as they can, which frees its registers.
        """
        steps = self._walk(wanted, lambda x: sorted(x.operands, key=lambda y: -self._depths[y]))
        times: dict[Placed, int] = {}
        for time, (term, layout) in enumerate(steps):
            is_transfer = isinstance(term, Load) or self._source(term, layout) != layout
            ready = max((times.get((x, layout), 0) for x in term.operands), default=0)
            times[term, layout] = time if is_transfer else ready
        return sorted(steps, key=times.__getitem__)

    @cached_property
    def _depths(self) -> dict[Term, int]:
        depths: dict[Term, int] = {}
        for term in self.stage.terms:
            depths[term] = 1 + max(map(depths.__getitem__, term.operands), default=0)
        return depths

    def _loaded_bytes(self, load: Load) -> int:
        """A lone element, or a byte in arithmetic, takes a whole register in each thread.

        A cover may take two pieces for any run.
        """
        access, tile = self.accesses[load], dict(zip(self.stage.dims, self.tile, strict=True))
        is_packed = access.element_bytes > 1 or self.stage.moves_only
        width = access.element_bytes * (access.vector(tile) if is_packed else 1)
        spread = max(1, REGISTER_BYTES // width)
        threads, wanted = self.layouts[0].thread.size, super()._loaded_bytes(load)
        if load in self.assignment.routes.covered and not access.is_shifted:
            return max(wanted * spread, 2 * wanted, 2 * VECTOR_BYTES * threads)
        return max(wanted * spread, REGISTER_BYTES * threads)

    def _route(self, access: Load | Store) -> dict[str, Any]:
        routes = self.assignment.routes
        if spans := routes.spans.get(access):
            return {"staged": self._room_for(spans)}
        covers = {"overreach": ir.UnitAttr.get()} if access in routes.covered else {}
        if not (footprint := routes.footprints.get(access.buffer)):
            return covers
        if (key := (ir.InsertionPoint.current.block, access.buffer)) not in self._footprints:
            self._footprints[key] = self._room_for(footprint)
        return {"staged": self._footprints[key], **covers}

    def _source(self, term: Term, layout: int) -> int:
        return self._sources[term][layout]

    def _step(self, term: Term, layout: int) -> ir.OpView:
        if (source := self._source(term, layout)) == layout:
            return super()._step(term, layout)
        return self._convert(term, source, layout, self._type(term, layout))

    def _across_threads(self, combiner: Combiner, partial: list[ir.Value]) -> list[ir.Value]:
        layout, reduced = self.layouts[0], self.reduced_dims
        if not any(image & layout.mask(reduced) for image in layout.thread.images):
            return partial
        sizes = (element_bytes(value.type.element_type) for value in partial)
        offset = self._allocate(layout.partial_results(reduced) * sum(sizes))
        op = create("tile.reduce", partial, types_of(partial), regions=1, offset=offset)
        write_combiner(op, combiner, partial * 2)
        return list(op.results)

    def _convert(self, term: Term, source: int, target: int, type: ir.Type) -> ir.OpView:
        writer, reader = (self.layouts[number] for number in (source, target))
        ignored = [dim.position for dim in self.stage.dims if dim not in term.dims]
        if self.assignment.distribution is Distribution.PADDED:
            ignored = []
        through, size = choose_route(writer, reader, element_bytes(term.type), ignored)
        if size:
            through["offset"] = self._allocate(size)
        return create("tile.convert", [self.values[term, source]], [type], through=through)

    def _room_for(self, copy: Footprint | Spans) -> dict[str, Any]:
        size = copy.elements * copy.element_bytes
        return {
            "offset": self._allocate(size),
            "bytes": size,
            "padding": copy.padding,
            **copy.fields,
        }

    def _allocate(self, size: int) -> int:
        """Fresh shared memory while it lasts, which saves barriers; then it is used again."""
        offset = -(-self._shared_end // VECTOR_BYTES) * VECTOR_BYTES
        if offset + size > SHARED_BYTES:
            offset = 0
        self._shared_end = offset + size
        self.shared_bytes = max(self.shared_bytes, self._shared_end)
        return offset
