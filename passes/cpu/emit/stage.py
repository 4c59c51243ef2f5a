"""Lowers a tile.stage for a CPU: a task for each tile, and in it the steps of `steps.py`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import delinearize, linearize
from ....dialects.algebra.size import Size, hint, is_symbolic
from ....dialects.support.mlir import ir
from ...kernel_ir.accesses import accesses_of
from ...kernel_ir.reader import STREAMS, read_stage
from ...kernel_ir.stage import Stage
from ..schedule.cost import lead_of, leading_access, vector_instructions
from .function import KernelFunction, Values
from .loop_split import LoopSplit, Part, Segment, keeps_alignment, nest
from .loops import Hook, StepLoops, Walk
from .prefetch import prefetches
from .steps import RowPass, plan_steps

Tasks = Callable[[Size, Callable[[Index], object]], object]
"""Runs a body for each number below a count."""
_Parts = Mapping[Dim, Part]


def emit_stage(function: KernelFunction, op: ir.OpView, is_in_place: bool, tasks: Tasks) -> None:
    function.release_scratch()
    _StageLoops(function, op, is_in_place).emit(tasks)


class _StageLoops:
    def __init__(self, function: KernelFunction, op: ir.OpView, is_in_place: bool) -> None:
        self.function, self.stage, self.is_in_place = function, read_stage(op), is_in_place
        stage, self.streams = self.stage, STREAMS in op.attributes
        self.tile = dict(zip(stage.dims, op.tile_shape, strict=True))
        self.origins = {dim: function.lane(dim.extent) for dim in stage.dims}
        is_cut = not stage.partial and any(self.tile[dim] != dim.extent for dim in stage.reduced)
        plan = partial(plan_steps, function, stage, self.tile, self.origins, self.streams)
        self.passes = plan(is_cut)
        self.short_rows = plan(False) if is_cut and self._rows_may_fit() else None
        """The steps for a call whose symbolic rows fit in the tile, and so are read only once."""
        self.splits = {
            dim: LoopSplit(
                dim.extent,
                size,
                is_in_place or dim in stage.reduced or keeps_alignment(stage, dim, size),
            )
            for dim, size in self.tile.items()
        }
        is_looped = any(each.is_looped for each in self.passes)
        self.looped = stage.reduced + stage.ordered if is_looped else ()
        self.apart = [dim for dim in stage.dims if dim not in self.looped]

    def _rows_may_fit(self) -> bool:
        is_reread = sum(each.is_looped for each in self.passes) > 1 and not self.stage.ordered
        return is_reread and all(hint(dim.extent) <= self.tile[dim] for dim in self.stage.reduced)

    def emit(self, tasks: Tasks) -> None:
        for segments in product(*(self.splits[dim].segments for dim in self.apart)):

            def run(task: Index, segments: Sequence[Segment] = segments) -> None:
                numbers = delinearize(task, [segment.parts for segment in segments])
                parts = (s.part(self.function, n) for s, n in zip(segments, numbers, strict=True))
                self._run_tile(dict(zip(self.apart, parts, strict=True)))

            tasks(prod(segment.parts for segment in segments), run)

    def _run_tile(self, rows: _Parts) -> None:
        if not self.looped:
            self._in_one_tile(self.passes, rows)
        elif (short := self.short_rows) is None:
            self._in_loops(rows)
        else:
            ends = ((dim.extent - 1, self.tile[dim] - dim.extent) for dim in self.looped)
            self.function.either(
                [Index.of(margin) for both in ends for margin in both],
                lambda: self._in_one_tile(short, {**rows, **self._whole_rows()}),
                lambda: self._in_loops(rows),
                (),
            )

    def _whole_rows(self) -> _Parts:
        segments = ((dim, self.splits[dim].segments[0]) for dim in self.looped)
        return {dim: segment.part(self.function, Index.of(0)) for dim, segment in segments}

    def _in_one_tile(self, passes: Sequence[RowPass], parts: _Parts) -> Values:
        self._run([step for each in passes for step in each.steps], parts, moving=self.apart)
        return []

    def _in_loops(self, rows: _Parts) -> Values:
        for each in self.passes:
            if each.is_looped:
                self._loop(each, rows)
            else:
                self._run(each.steps, rows, moving=())
        return []

    def _loop(self, each: RowPass, rows: _Parts) -> None:
        def visit(parts: list[Part], _: Values) -> Values:
            along = dict(zip(self.looped, parts, strict=True))
            self._run(each.steps, {**rows, **along}, self.looped)
            return []

        nest(self.function, [self.splits[dim] for dim in self.looped], visit)

    def _run(self, steps: Sequence[Stage], parts: _Parts, moving: Sequence[Dim]) -> None:
        """`moving` has the dimensions along which the next tile lies."""
        ragged = {dim: part for dim, part in parts.items() if is_symbolic(part.size)}
        if not (ragged and self.streams and all(hint(d.extent) >= self.tile[d] for d in ragged)):
            self._walk(steps, parts, moving, self.streams and not ragged)
            return
        # Streaming stores need runs of a static length, so whole tiles get code of their own.
        whole = {**parts, **{dim: x._replace(size=self.tile[dim]) for dim, x in ragged.items()}}
        self.function.either(
            [Index.of(part.size - self.tile[dim]) for dim, part in ragged.items()],
            lambda: self._walk(steps, whole, moving, streams=True),
            lambda: self._walk(steps, parts, moving, streams=False),
            (),
        )

    def _walk(
        self, steps: Sequence[Stage], parts: _Parts, moving: Sequence[Dim], streams: bool
    ) -> Values:
        corner = {dim: part.start for dim, part in parts.items()}
        corner |= {self.origins[dim]: start for dim, start in corner.items()}
        sizes = {dim: part.size for dim, part in parts.items()}
        walk = Walk(corner, sizes, self.is_in_place, streams)
        busiest = max(reversed(steps), key=self._cost)
        for step in steps:
            hook = self._prefetcher(steps, parts, moving) if step is busiest else None
            with self.function.loop_nest():
                StepLoops(self.function, step, replace(walk, on_chunk=hook)).emit()
        return []

    def _cost(self, step: Stage) -> float:
        points = prod(self.tile[dim] for dim in step.dims)
        return points * vector_instructions(step.terms, self.function.cpu)

    def _prefetcher(
        self, steps: Sequence[Stage], parts: _Parts, moving: Sequence[Dim]
    ) -> Hook | None:
        counts = [self.splits[dim].parts for dim in moving]
        loads = {
            (access.origin.buffer, access.address.variable_part): access
            for step in steps
            for access in accesses_of(step)
            if not access.is_store and access.origin.buffer.role != "scratch"
        }
        fetches = prefetches(self.function, loads.values(), self.tile, self._straight_order(steps))
        if not fetches or prod(counts) == 1:
            return None
        following = linearize([parts[dim].number for dim in moving], counts) + 1
        numbers = dict(zip(moving, delinearize(following % prod(counts), counts), strict=True))
        builder = self.function.builder
        corner = {dim: part.start for dim, part in parts.items()} | {
            dim: self.function.variable(builder.index(number * self.tile[dim]), dim.extent)
            for dim, number in numbers.items()
        }

        def prefetch(chunk: Index, chunks: int) -> None:
            for fetch in fetches:
                fetch.emit(corner, chunk, chunks)

        return prefetch

    def _straight_order(self, steps: Sequence[Stage]) -> list[Dim]:
        """That of the loops, fastest first, if one step goes through the tile without a break."""
        step, *others = sorted(steps, key=lambda step: -len(step.dims))
        if any(len(other.dims) == len(step.dims) for other in others):
            return []
        leader = leading_access(step, accesses_of(step))
        if step.reduced and lead_of(leader, step.dims, self.function.cpu) not in step.reduced:
            return []
        return [*leader.direction, *(dim for dim in step.dims[::-1] if dim not in leader.steps)]
