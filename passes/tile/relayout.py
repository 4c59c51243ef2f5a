"""Copies around a kernel that no tile puts on grain, which give it a tensor in another layout.

A window that slides over small planes, or by a stride, wants a few bytes of each sector at a time.
With its channels fastest, the same convolution moves whole vectors. The copy is an ordinary
transposition, and is offered only where it moves less than the kernel touches as it is.
"""

from collections.abc import Iterator, Sequence
from itertools import product

from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.algebra.size import hint
from ...dialects.layout import copy, set_result_layouts
from ...dialects.support.elements import tensor_bytes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import add_block, body_of, create, shape_of
from ..analysis.graph import is_update
from ..analysis.layouts import Layouts, dense_in, layout_order
from ..kernel_ir.trace import Refusal
from ..schedule.kernel import describe_kernel
from ..schedule.scheduler import Scheduler
from ..schedule.tiling import TOO_SLOW
from ..schedule.work import fusion_layouts, work_in

Relayout = dict[int, MemoryLayout]
"""New layouts, by position among a fusion's operands and then its results."""

_MOST_TRIED = 4
_MOST_COPIED = 0.75
"""As a share of the bytes in the sectors that the kernel touches."""
_REASON = "the next kernel would be off grain in the layout that this one reads"
_RESULT_REASON = "it would be off grain in the layout that the next kernel writes"


def relayouts(
    fusion: ir.OpView, layouts: Layouts, scheduler: Scheduler, touched_bytes: int
) -> list[Relayout]:
    """Of its largest operand, its largest result or both. Those modelled as fastest come first."""
    if any(map(is_update, body_of(fusion))) or not fusion.operands:
        return []
    tensors, work, target = [*fusion.operands, *fusion.results], work_in(fusion), scheduler.target
    sizes = [hint(tensor_bytes(tensor.type)) for tensor in tensors]

    def copied(relayout: Relayout) -> int:
        return sum(2 * sizes[position] for position in relayout)

    def seconds(relayout: Relayout) -> float:
        chosen = [relayout.get(position, layouts[x]) for position, x in enumerate(tensors)]
        try:
            own = describe_kernel(work, fusion_layouts(work, chosen), scheduler).seconds
        except Refusal:
            return float("inf")
        copies = copied(relayout) / target.bytes_per_second + len(relayout) * target.launch_seconds
        return own + copies

    def choices(positions: Sequence[int]) -> list[Relayout]:
        return [{}, *({n: x} for n in positions for x in _other_layouts(tensors[n], layouts))]

    by_size = sorted(range(len(tensors)), key=sizes.__getitem__, reverse=True)
    read = [position for position in by_size if position < len(fusion.operands)]
    written = [position for position in by_size if position not in read]
    usual, *others = (a | b for a, b in product(choices(read[:1]), choices(written[:1])))
    others = [each for each in others if copied(each) <= _MOST_COPIED * touched_bytes]
    # Weights may have to follow the data.
    others = [min((each | more for more in choices(read[1:2])), key=seconds) for each in others]
    fastest, limit = sorted(others, key=seconds)[:_MOST_TRIED], TOO_SLOW * seconds(usual)
    return [each for each in fastest if seconds(each) < limit]


def _other_layouts(tensor: ir.Value, layouts: Layouts) -> Iterator[MemoryLayout]:
    """Each with another dimension fastest."""
    order = layout_order(layouts[tensor])
    for axis in order[1:]:
        yield dense_in(tuple(dict.fromkeys((axis, *order))), shape_of(tensor))


def with_copies(
    fusion: ir.OpView, relayout: Relayout, layouts: Layouts
) -> tuple[list[ir.OpView], list[ir.Value]]:
    """The fusions that do the same by way of those layouts, in order, and their results."""
    fusions, operands = list[ir.OpView](), list(fusion.operands)

    def copied(tensor: ir.Value, layout: MemoryLayout, reason: str) -> ir.Value:
        fusions.append(
            op := create("layout.fusion", [tensor], [tensor.type], regions=1, reason=reason)
        )
        with ir.InsertionPoint(block := add_block(op, [tensor.type])):
            create("layout.yield", [copy(block.arguments[0], layout)])
        set_result_layouts(op, [layout])
        return op.result

    for position in relayout.keys() & range(len(operands)):
        operands[position] = copied(operands[position], relayout[position], _REASON)
    fusions.append(clone := fusion.operation.clone().opview)
    for position, operand in enumerate(operands):
        clone.operands[position] = operand
    wanted = dict(enumerate((layouts[x] for x in fusion.results), len(operands)))
    set_result_layouts(clone, [relayout.get(position, x) for position, x in wanted.items()])
    results = [
        copied(result, layout, fusion.attributes["reason"].value) if n in relayout else result
        for result, (n, layout) in zip(clone.results, wanted.items(), strict=True)
    ]
    if results != list(clone.results):
        clone.attributes["reason"] = ir.StringAttr.get(_RESULT_REASON)
    return fusions, results
