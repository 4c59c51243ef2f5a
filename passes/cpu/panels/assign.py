"""Keeps the tensors between a CPU's kernels in panels, where that spares products their packing.

A product would like to find an operand with its rows or columns in the lanes of vectors. Whichever
kernel writes that tensor would then like its own operands so, and the preference spreads: a norm, a
rotation or a softmax between two products runs on panels, with one row in each lane. The search
that settles the other layouts then decides, for all these tensors at once, by the model's prices.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from math import gcd, inf, prod

from ....dialects.algebra.memory_layout import Factor, MemoryLayout
from ....dialects.layout import set_result_layouts
from ....dialects.support.elements import element_bytes, tensor_bytes
from ....dialects.support.entry import entry_function, target_of
from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of, name_of, shape_of, users_of
from ....dialects.targets import Target
from ...analysis.graph import is_constant, is_reduction, is_update, reads_of
from ...analysis.layouts import Layouts, layout_order
from ...kernel_ir.products import contraction_of, without_idle_guards
from ...kernel_ir.stage import Stage, Store
from ...kernel_ir.terms import Load, postorder
from ...kernel_ir.trace import Refusal
from ...schedule.kernel import KernelPlan, describe_kernel
from ...schedule.work import fusion_layouts, work_in
from ...support.base import Pass
from ...support.minimize import Cost, Setting, minimize
from ..schedule.blocks import panel_width
from ..schedule.scheduler import CpuScheduler
from . import carries_panels

_LEAST_BYTES = 16 << 10
_MOST_CANDIDATES = 2
_BUDGET_PER_KERNEL = 32
_INERTIA = 1.001
"""On a kernel's time for each tensor in panels, so that a tie leaves layouts as they are."""

_Preference = tuple[ir.Value, int]
"""A tensor, and the axis that it would have in lanes."""


@dataclass(frozen=True)
class AssignPanels(Pass):
    """Gives the tensors around a CPU's products the layout of panels, where that is faster."""

    name = "assign-panels"

    def run(self, module: ir.Module) -> None:
        if carries_panels(module):
            _Assignment(entry_function(module), target_of(module)).settle()


class _Assignment:
    def __init__(self, function: ir.OpView, target: Target) -> None:
        self._target, self._layouts = target, Layouts(function)
        self._fusions = [op for op in body_of(function) if _is_plain_fusion(op)]
        self._free = {
            tensor
            for fusion in self._fusions
            for tensor in fusion.results
            if tensor_bytes(tensor.type) >= _LEAST_BYTES and self._layouts[tensor].is_strided
            if tensor.type.has_static_shape
            if all(map(_is_plain_fusion, users_of(tensor)))
        }
        self._work_in, self._has_weights = cache(work_in), cache(_has_weights)
        self._tensors = cache(_tensors)

    def settle(self) -> None:
        candidates = self._candidates()
        numbers = {tensor: number for number, tensor in enumerate(candidates)}
        costs = []
        for fusion in self._fusions:
            if own := {x: candidates[x] for x in _tensors(fusion) if x in candidates}:
                variables = tuple(numbers[tensor] for tensor in own)
                costs.append(Cost(variables, partial(self._price, fusion, own), 1))
        sizes = [len(layouts) for layouts in candidates.values()]
        choices = minimize(sizes, costs, _BUDGET_PER_KERNEL * len(costs))
        for (tensor, layouts), choice in zip(candidates.items(), choices, strict=True):
            self._layouts[tensor] = layouts[choice]
        for fusion in dict.fromkeys(tensor.owner.opview for tensor in candidates):
            set_result_layouts(fusion, [self._layouts[result] for result in fusion.results])

    def _candidates(self) -> dict[ir.Value, list[MemoryLayout]]:
        """For each tensor that is preferred in panels, its present layout and then those."""
        found: dict[ir.Value, list[MemoryLayout]] = {}
        pending = [each for fusion in self._fusions for each in self._operand_preferences(fusion)]
        for tensor, axis in pending:  # It grows as the preferences spread.
            layouts = found.setdefault(tensor, [self._layouts[tensor]])
            wanted = self._in_panels(tensor, axis)
            if wanted and wanted not in layouts and len(layouts) <= _MOST_CANDIDATES:
                layouts.append(wanted)
                for fusion in tensor.owner.opview, *users_of(tensor):
                    if not self._has_weights(fusion):
                        pending += self._following(fusion, tensor, axis)
        return {tensor: layouts for tensor, layouts in found.items() if len(layouts) > 1}

    def _operand_preferences(self, fusion: ir.OpView) -> Iterator[_Preference]:
        """None beside constant weights: those are in panels, and the other side is broadcast."""
        reduces = any(map(is_reduction, body_of(fusion)))
        if not reduces or self._free.isdisjoint(fusion.operands) or self._has_weights(fusion):
            return
        for stage, tensors in self._stages(fusion):
            contraction = contraction_of(without_idle_guards(stage))
            if not (contraction and contraction.m and contraction.n):
                continue
            for term in postorder(stage.reductions):
                if isinstance(term, Load) and term.buffer.role == "input":
                    tensor = tensors["input"][term.buffer.position]
                    for dim in contraction.n[-1], contraction.m[-1]:
                        yield from self._preference(tensor, term.address.slope(dim))

    def _following(self, fusion: ir.OpView, tensor: ir.Value, axis: int) -> Iterator[_Preference]:
        """The axes of a kernel's tensors along which it moves as it does along this one."""
        stride = self._layouts[tensor].strides[axis]
        for stage, tensors in self._stages(fusion):
            every: list[Load | Store] = [*stage.stores, *stage.loads]
            accesses = [
                (tensors[x.buffer.role][x.buffer.position], x.address)
                for x in every
                if x.buffer.role in tensors
            ]
            moves = (
                (dim, stride // slope)
                for dim in stage.parallel
                for slope in (address.slope(dim) for x, address in accesses if x == tensor)
                if 0 < slope <= stride < slope * dim.extent
            )
            for dim, steps in dict.fromkeys(moves):
                for other, address in accesses:
                    yield from self._preference(other, address.slope(dim) * steps)

    def _preference(self, tensor: ir.Value, stride: int) -> Iterator[_Preference]:
        layout = self._layouts[tensor]
        axes = layout_order(layout) if tensor in self._free else ()
        return ((tensor, axis) for axis in axes if layout.strides[axis] == stride)

    def _in_panels(self, tensor: ir.Value, axis: int) -> MemoryLayout | None:
        """Only whole panels: other kernels than products would have to divide to find the last."""
        shape, cpu = shape_of(tensor), self._target.cpu
        size = max(4, element_bytes(tensor.type.element_type))
        width = gcd(shape[axis], panel_width(cpu, size))
        if width * size < cpu.vector_bytes:
            return None
        dimensions, stride = [(Factor(extent, 0),) for extent in shape], width
        for other in layout_order(self._layouts[tensor]):
            if other != axis:
                dimensions[other], stride = (Factor(shape[other], stride),), stride * shape[other]
        split = Factor(shape[axis] // width, prod(shape) // shape[axis] * width), Factor(width, 1)
        return MemoryLayout((*dimensions[:axis], split, *dimensions[axis + 1 :]))

    def _price(
        self, fusion: ir.OpView, candidates: dict[ir.Value, list[MemoryLayout]], setting: Setting
    ) -> float:
        for (tensor, layouts), choice in zip(candidates.items(), setting, strict=True):
            self._layouts[tensor] = layouts[choice]
        kernel = self._describe(fusion)
        return kernel.seconds * _INERTIA ** sum(map(bool, setting)) if kernel else inf

    def _stages(self, fusion: ir.OpView) -> Iterator[tuple[Stage, dict[str, Sequence[ir.Value]]]]:
        """Each with the tensors that its buffers stand for, by role."""
        if kernel := self._describe(fusion):
            inputs = [fusion.operands[argument.arg_number] for argument in kernel.inputs]
            tensors = {"input": inputs, "result": fusion.results}
            yield from ((stage, tensors) for stage, _ in kernel.stages if not stage.has_sizes)

    def _describe(self, fusion: ir.OpView) -> KernelPlan | None:
        """With the layouts as they are."""
        work = self._work_in(fusion)
        layout_of = fusion_layouts(work, [self._layouts[x] for x in self._tensors(fusion)])
        try:
            return describe_kernel(work, layout_of, CpuScheduler(self._target))
        except Refusal:
            return None


def _tensors(fusion: ir.OpView) -> list[ir.Value]:
    return [*fusion.operands, *fusion.results]


def _is_plain_fusion(op: ir.OpView) -> bool:
    """One that updates a tensor in place must leave its layout alone."""
    return name_of(op) == "layout.fusion" and not any(map(is_update, body_of(op)))


def _has_weights(fusion: ir.OpView) -> bool:
    """Whether a reduction in it reads a constant."""
    reads = (read for op in body_of(fusion) if is_reduction(op) for read in reads_of(op))
    return any(is_constant(read.source) for read in reads)
