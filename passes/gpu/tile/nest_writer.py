"""Writes a nest as tile ops. The stage is its epilogue, and has a loop for each pass:

    loop over middle, carrying the last products' sums and the totals
      a stage for each operand that is fetched
      only_where a mask leaves anything
      a stage over the rows and middle: the first dots, the folds, and the weights
      the last dots, after the sums have decayed by as much as a running maximum rose

The weights never leave their registers.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from ....dialects.algebra.fragments import Instruction
from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import IndexMap
from ....dialects.algebra.size import ceil_div, limits
from ....dialects.algebra.tile_layout import TileLayout
from ....dialects.support.attributes import to_attribute
from ....dialects.support.elements import integer
from ....dialects.support.mlir import ir
from ....dialects.support.ops import add_block, create, types_of
from ....dialects.targets import MBARRIER_BYTES
from ....dialects.tile import STEP
from ...kernel_ir.stage import Stage, Store
from ...kernel_ir.terms import (
    BufferRef,
    Reduce,
    Term,
    Test,
    apply,
    constant,
    postorder,
    rewrite,
)
from ..schedule.nests.cost import NestPlan
from ..schedule.nests.skipping import find_skips
from ..schedule.products.flattening import Sums
from .nest_operands import Fetched, NestOperands
from .product_writer import OperandWriter, dot, with_sums
from .thread_layouts import Assignment, assign_thread_layouts
from .thread_mapping import Distribution
from .writer import BlockWriter

_Make = Callable[[ir.Type], ir.OpView]
"""Writes the op that brings a value into a stage."""
_ROWS, _WHOLE_TILE = 2, 3
"""How many dimensions two stages share, if a value goes from one to the other."""


def write_nest(
    plan: NestPlan,
    threads: int,
    buffers: Mapping[BufferRef, ir.Value],
    stageable: Collection[BufferRef],
) -> int:
    """Returns the shared memory that it takes."""
    writer = _NestWriter(plan, threads, buffers, stageable)
    writer.write()
    return writer.shared_bytes


class _NestWriter(BlockWriter):
    def __init__(
        self,
        plan: NestPlan,
        threads: int,
        buffers: Mapping[BufferRef, ir.Value],
        stageable: Collection[BufferRef],
    ) -> None:
        self.plan, self.operands = plan, NestOperands(plan, threads, stageable)
        form, (batch, rows, _) = plan.form, plan.form.nest.dims
        dims = batch, rows, Dim(2, form.columns.extent)
        folds = dict.fromkeys(x for each in form.passes for fold in each for x in fold.siblings)
        self.results = {
            fold: Sums(
                fold.type, (), n, (*map(Index.of, dims[: _ROWS + (form.columns in fold.dims)]),)
            )
            for n, fold in enumerate(folds)
        }
        """What stands for each fold in the epilogue."""
        epilogue = form.nest.stage.replacing(dict[Term, Term](self.results.items()))
        epilogue = epilogue.substitute({form.columns: Index.of(dims[2])}, dims)
        tile = dict(zip(dims, self.operands.last_sums.tile, strict=True))
        usual = assign_thread_layouts(epilogue, tile, threads, Distribution.PADDED, stageable)
        assignment = with_sums(usual, epilogue, [self.operands.last_sums] * len(folds), stageable)
        of_rows = {store: 0 for store in epilogue.stores if dims[2] not in store.address.dims}
        pins = assignment.of_access | dict[Term | Store, int](of_rows.items())
        super().__init__(epilogue, replace(assignment, of_access=pins), buffers)

    def _fill(self) -> None:
        done: dict[Term, ir.Value] = {}
        for folds in self.plan.form.passes:
            carried = list(dict.fromkeys(sibling for fold in folds for sibling in fold.siblings))
            firsts = (fold.initial[fold.position] for fold in carried)
            initial = [self._op(first, [], self._type(first, 0)).result for first in firsts]
            done |= _PassWriter(self, carried, done).write(initial)
        self.values |= {(leaf, 0): done[fold] for fold, leaf in self.results.items()}
        super()._fill()

    def of_rows(self, tile: ir.Value) -> ir.Value:
        """A value of each row, from the stage between the products."""
        type = self._type(constant(tile.type.element_type, 0), 0)
        return _broadcast(tile, _ROWS, type).result


class _PassWriter:
    def __init__(
        self, outer: _NestWriter, folds: list[Reduce], done: Mapping[Term, ir.Value]
    ) -> None:
        """`done` are the folds of earlier passes."""
        self.outer, self.operands, self.form, self.folds = (
            outer,
            outer.operands,
            outer.plan.form,
            folds,
        )
        self.lasts = {x.total: each for x, each in self.form.lasts.items() if x.total in folds}
        self.totals = [fold for fold in folds if fold not in self.lasts]
        self.done, self.offset, self.has_boxes = done, 0, False
        self.makers: dict[Term, _Make] = {}
        """For each leaf that stands for a value from outside the stage between."""
        self.leaves: dict[Term, Term] = {}
        """The leaves of the first products, of matrices that are fetched, and of earlier folds."""

    def write(self, initial: list[ir.Value]) -> dict[Term, ir.Value]:
        steps, types = self.operands.steps, types_of(initial)
        guards, wanted = find_skips(self.form, self.outer.plan.tile)
        counts = *map(ceil_div, self.outer.space, self.outer.tile), steps
        skips = {"guards": IndexMap(counts, guards)} if guards else {}
        loop = create("tile.loop", initial, types, regions=1, steps=steps, **skips)
        with ir.InsertionPoint(body := add_block(loop, types)):
            before = dict(zip(self.folds, body.arguments, strict=True))
            self._bring_in([*self.form.between(self.folds), *postorder(filter(None, [wanted]))])
            values = {total: self._fetch(self.operands.values[total]) for total in self.lasts}
            if wanted:
                create("tile.only_where", [*self._between(self._in_stage([wanted], {})).values()])
            after = self._step(before, values)
            create("tile.yield", [after[fold] for fold in self.folds])
        if self.has_boxes:
            loop.attributes["barriers"] = to_attribute(self.offset)
            self.offset += self.outer.plan.slots * MBARRIER_BYTES
        self.outer.shared_bytes = max(self.outer.shared_bytes, self.offset)
        return dict(zip(self.folds, loop.results, strict=True))

    def _bring_in(self, terms: Sequence[Term]) -> None:
        firsts = {first.total: each.instruction for first, each in self.form.firsts.items()}
        for term in dict.fromkeys(terms):
            if isinstance(term, Reduce) and term in firsts:
                operands = [*map(self._fetch, self.operands.of_firsts[term])]
                make, shared = partial(_dot_from_zero, firsts[term], operands), _WHOLE_TILE
            elif self.form.is_matrix(term):
                fetched = self._fetch(self.operands.matrix(term))
                make, shared = partial(_broadcast, fetched, _WHOLE_TILE), _WHOLE_TILE
            elif term in self.done:
                make, shared = partial(_broadcast, self.done[term], _ROWS), _ROWS
            else:
                continue
            self.leaves[term] = self._leaf(term.type, shared, make)

    def _leaf(self, type: ir.Type, shared: int, make: _Make) -> Term:
        leaf = Sums(type, (), len(self.makers), (*map(Index.of, self.form.nest.dims[:shared]),))
        self.makers[leaf] = make
        return leaf

    def _fetch(self, operand: Fetched) -> ir.Value:
        stage, staging, follows = operand
        slots = self.outer.plan.slots if staging.is_copied else 2
        slots = min(slots, limits(self.operands.steps)[1]) if STEP in follows else 1
        writer = OperandWriter(stage, staging, self.outer.buffers, self.offset, slots)
        fragments = writer.following(*follows)
        self.offset += writer.shared_bytes
        self.has_boxes |= bool(staging.boxes)
        return fragments

    def _step(
        self, before: Mapping[Reduce, ir.Value], values: Mapping[Reduce, ir.Value]
    ) -> dict[Reduce, ir.Value]:
        form = self.form
        old = {
            x: self._leaf(x.type, _ROWS, partial(_broadcast, before[x], _ROWS)) for x in self.totals
        }
        in_stage = cache(lambda term: self._in_stage([term], old)[0])
        decay = None
        if form.exponential and form.peak:
            decay = form.exponential(old[form.peak], in_stage(form.peak))

        def updated(total: Reduce) -> Term:
            if total is form.peak:
                return in_stage(total)
            kept = [old[sibling] for sibling in total.siblings]
            if decay and form.is_rescaled(total):
                kept = [apply("arith.mulf", *kept, decay)]
            return total.combiner([*kept, *map(in_stage, total.siblings)])[total.position]

        totals = {total: updated(total) for total in self.totals}
        weights = {x: self._inside(in_stage(each.operands[0])) for x, each in self.lasts.items()}
        tiles = self._between([*totals.values(), *weights.values(), *filter(None, [decay])])
        after = {total: self.outer.of_rows(tiles[term]) for total, term in totals.items()}
        for total, each in self.lasts.items():
            sums = before[total]
            if decay and form.is_rescaled(total):
                sums = create(
                    "arith.mulf", [sums, self.outer.of_rows(tiles[decay])], [sums.type]
                ).result
            after[total] = dot(each.instruction, tiles[weights[total]], values[total], sums).result
        return after

    def _in_stage(self, roots: Sequence[Term], old: Mapping[Reduce, Term]) -> list[Term]:
        """As one step has them. Folds cover its tile, but a maximum runs on from the `old`."""

        def step(term: Term, operands: tuple[Term, ...]) -> Term:
            if term is self.form.peak:
                operands = old[self.form.peak], *operands[1:]
            return self.leaves.get(term) or term.rebuilt(operands, {})

        return rewrite(roots, step)

    def _inside(self, weight: Term) -> Term:
        """Past the end of `middle` the values are zeros, but a weight might not be finite."""
        middle = self.form.nest.dims.middle
        if middle.extent % self.outer.plan.tile.middle == 0:
            return weight
        exists = Test(integer(1), (), middle.extent - 1 - Index.of(middle))
        return apply("arith.select", exists, weight, constant(weight.type, 0))

    def _between(self, terms: Sequence[Term]) -> dict[Term, ir.Value]:
        """Writes a stage over the rows and `middle` that yields them."""
        terms = list(dict.fromkeys(terms))
        stores = (Store(BufferRef(0, 0, "scratch"), Index.of(0), term) for term in terms)
        stage = Stage(self.form.nest.dims, tuple(stores), partial=True)
        writer = _BetweenWriter(stage, self.operands.first_sums, self.outer.buffers, self.makers)
        return dict(zip(terms, writer.yielded(), strict=True))


class _BetweenWriter(BlockWriter):
    def __init__(
        self,
        stage: Stage,
        layout: TileLayout,
        buffers: Mapping[BufferRef, ir.Value],
        makers: Mapping[Term, _Make],
    ) -> None:
        pins: dict[Term | Store, int] = dict.fromkeys(stage.stores, 0)
        super().__init__(stage, Assignment(Distribution.PADDED, [layout], pins), buffers)
        self._makers, self._wanted = makers, [(store.value, 0) for store in stage.stores]

    def yielded(self) -> list[ir.Value]:
        types = [self._type(*placed) for placed in self._wanted]
        return list(self.write(types, follows=(0, 1, STEP)).results)

    def _fill(self) -> None:
        for level in self.stage.reduction_levels:
            self._reduce(level)
        self._compute(self._schedule(self._wanted))
        create("tile.yield", [self.values[placed] for placed in self._wanted])

    def _op(self, term: Term, operands: list[ir.Value], type: ir.Type) -> ir.OpView:
        return (
            self._makers[term](type) if term in self._makers else super()._op(term, operands, type)
        )


def _broadcast(source: ir.Value, shared: int, type: ir.Type) -> ir.OpView:
    return create("tile.broadcast", [source], [type], shared=shared)


def _dot_from_zero(instruction: Instruction, operands: list[ir.Value], type: ir.Type) -> ir.OpView:
    zeros = ir.DenseElementsAttr.get_splat(type, ir.FloatAttr.get(type.element_type, 0))
    return dot(instruction, *operands, create("arith.constant", (), [type], value=zeros).result)
