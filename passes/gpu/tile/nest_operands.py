"""What a nest fetches into shared memory, and the layouts that chain its products."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ....dialects.algebra.chained import right_layout, with_k_in_registers
from ....dialects.algebra.fragments import Box, operand_layouts, sum_layout, warpgroup_layouts
from ....dialects.algebra.index import Dim
from ....dialects.algebra.size import Size, ceil_div, limits
from ....dialects.algebra.tile_layout import TileLayout
from ....dialects.targets import BANK_BYTES, WARP_SIZE
from ....dialects.tile import STEP, WHOLE
from ...kernel_ir.products import Contraction, Product
from ...kernel_ir.stage import Stage
from ...kernel_ir.terms import BufferRef, Term
from ..schedule.nests.cost import NestPlan, k_tile
from ..schedule.products.flattening import operand_stage
from .operand_layouts import OperandLoads, OperandStaging

_LEAST_DEPTH = 16
"""Every instruction's K divides it."""


class Fetched(NamedTuple):
    stage: Stage
    staging: OperandStaging
    follows: tuple[int, int, int]


class NestOperands:
    def __init__(self, plan: NestPlan, threads: int, stageable: Collection[BufferRef]) -> None:
        self.form, self.tile, self._threads, self._stageable = *plan[:2], threads, stageable
        form, tile, (_, _, middle) = self.form, self.tile, self.form.nest.dims
        self.steps = ceil_div(middle.extent, tile.middle)
        self._runs: list[int] = []
        self.of_firsts = {first.total: self._of_first(first) for first in form.firsts}
        left, right = (x.staging.fragments for x in next(iter(self.of_firsts.values())))
        self.first_sums = sum_layout(next(iter(form.firsts.values())).instruction, left, right)

        instruction = next(iter(form.lasts.values())).instruction
        values = {
            last.total: self._along_middle(each.operands[1], form.columns, tile.columns)
            for last, each in form.lasts.items()
        }
        if form.by_warpgroups:
            shape = Box(1, tile.rows, tile.columns, tile.middle)
            right = warpgroup_layouts(instruction, shape, threads)[1]
        else:
            run = next(iter(values.values()))[1].run_for(instruction)
            right = right_layout(instruction, self.first_sums, tile.columns, run)
        self.values = {
            total: self._for_a_dot(stage, loads, right, (0, 2, STEP))
            for total, (stage, loads) in values.items()
        }
        left = self.first_sums if instruction.mma else with_k_in_registers(self.first_sums)
        self.last_sums = sum_layout(instruction, left, right)

    def matrix(self, load: Term) -> Fetched:
        """A load along both rows and `middle`, which is wanted beside the first products' sums."""
        stage, loads = self._along_middle(load, self.form.nest.dims.rows, self.tile.rows)
        return Fetched(stage, loads.staged(self.first_sums), (0, 1, STEP))

    def _of_first(self, first: Product) -> Sequence[Fetched]:
        """All have the runs that suit the first of them, so that their sums lie alike."""
        each, [k], (_, *sides) = self.form.firsts[first], first.total.over, self.form.nest.dims
        shape, instruction = Box(self.tile.batch, *self.tile[:2], k_tile(k)), each.instruction
        depth = ceil_div(limits(k.extent)[1], _LEAST_DEPTH) * _LEAST_DEPTH
        operands = [
            self._operand(term, side, k, depth, shape.operand(number))
            for number, (term, side) in enumerate(zip(each.operands, sides, strict=True))
        ]
        runs = [1 if instruction.by_warpgroups else x.run_for(instruction) for _, x in operands]
        self._runs = runs = self._runs or runs
        own = max(instruction.shape[0], shape.batch * shape.m * WARP_SIZE // self._threads), shape.n
        k_run = BANK_BYTES // instruction.operand_bytes if instruction.mma else 1
        layouts: Sequence[TileLayout] = operand_layouts(
            instruction, shape, self._threads, (runs[0], runs[1]), k_run, own
        )
        return [
            self._for_a_dot(stage, loads, layout, (0, side, WHOLE))
            for (stage, loads), layout, side in zip(operands, layouts, (1, STEP), strict=True)
        ]

    def _for_a_dot(
        self,
        stage: Stage,
        loads: OperandLoads,
        fragments: TileLayout,
        follows: tuple[int, int, int],
    ) -> Fetched:
        if not self.form.by_warpgroups:
            return Fetched(stage, loads.staged(fragments), follows)
        return Fetched(stage, loads.staged_for_warpgroups(fragments, STEP in follows), follows)

    def _along_middle(self, term: Term, side: Dim, size: int) -> tuple[Stage, OperandLoads]:
        middle, step = self.form.nest.dims.middle, self.tile.middle
        return self._operand(term, side, middle, self.steps * step, (self.tile.batch, size, step))

    def _operand(
        self, term: Term, side: Dim, k: Dim, depth: Size, shape: tuple[int, ...]
    ) -> tuple[Stage, OperandLoads]:
        """Over the batch, `side`, and `k` padded with zeros to that depth."""
        form = Contraction((), (self.form.nest.dims.batch,), (side,), (), (k,))
        stage = operand_stage(term, form, 0, depth)
        return stage, OperandLoads(stage, shape, self._threads, self._stageable)
