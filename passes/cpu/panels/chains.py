"""Joins products into chains, through which a block of rows goes while it is in cache.

If a product's result is the next one's operand, row for row, then a task that has computed some
rows of the one can go on with the same rows of the other. It writes them straight into the panels
that the next micro-kernel reads. So only the first product of a chain packs, and the tensors
between them are never in memory. Where the vectors run along those rows, they are called columns,
and the same holds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

from ....dialects.algebra.index import Index
from ....dialects.algebra.index_map import dims_of
from ....dialects.algebra.size import is_symbolic
from ....dialects.layout import layout_attribute
from ....dialects.panel import (
    HAND_OVER,
    PACK,
    TAKE,
    Axis,
    Blocking,
    blocking_of,
    is_product,
    panel_layout,
    set_blocking,
)
from ....dialects.support.attributes import from_attribute
from ....dialects.support.elements import tensor_bytes
from ....dialects.support.entry import entry_function, target_of
from ....dialects.support.mlir import ir
from ....dialects.support.ops import (
    add_block,
    attributes_of,
    body_of,
    create,
    name_of,
    nested_ops,
    types_of,
    users_of,
)
from ....dialects.targets import Target
from ....dialects.tile import indices_of, stage_of
from ...analysis.graph import is_stored_constant
from ...support.base import Pass
from . import carries_panels
from .chain_tasks import chain_blockings
from .marks import as_handed, block_layout, handed_layout

_WIDENINGS = "arith.extf", "arith.extsi", "arith.extui"


@dataclass(frozen=True)
class ChainProducts(Pass):
    """Runs consecutive products of a CPU in one kernel, with their results left in panels."""

    name = "chain-products"

    def run(self, module: ir.Module) -> None:
        if not carries_panels(module):
            return
        target, chain = target_of(module), None
        for op in list(body_of(entry_function(module))):
            if _only_multiplies(op):
                chain = (chain and _extended(chain, op, target)) or op
            elif not is_stored_constant(op):
                chain = None


def _only_multiplies(op: ir.OpView) -> bool:
    is_kernel = name_of(op) == "tile.kernel" and "updates" not in op.attributes
    if not is_kernel or [is_product(stage) for stage in body_of(op)] != [True]:
        return False
    # Only its rows share out a chain's work, and a call may bring few.
    return not any(map(is_symbolic, body_of(op).operations[0].space))


class _Link(NamedTuple):
    tensor: ir.Value
    store: ir.OpView
    reading: list[ir.OpView]
    """From the load to the operand."""
    axis: Axis


def _extended(chain: ir.OpView, kernel: ir.OpView, target: Target) -> ir.OpView | None:
    """One kernel that does the work of both, if there can be one and it is faster."""
    stages = [*body_of(chain), *body_of(kernel)]
    if (link := _link(chain, kernel)) is None:
        return None
    if any(_axis_of(op) is not link.axis for op in nested_ops(chain) if name_of(op) == TAKE):
        return None
    is_kept = len(users_of(link.tensor)) > 1
    saved = tensor_bytes(link.tensor.type) * (1 if is_kept else 2)
    if (blockings := chain_blockings(stages, link.axis, saved, target)) is None:
        return None
    _hand_over(link, is_kept)
    for stage, blocking in zip(stages, blockings, strict=True):
        _reblock(stage, blocking)
    for before, after in pairwise(stages):
        _agree_on_panels(before, after, link.axis)
    return _merged(chain, kernel, saved)


def _link(chain: ir.OpView, kernel: ir.OpView) -> _Link | None:
    """The one tensor between the two, if it is all of an operand, as its last stage stores it."""
    shared = [(n, x) for n, x in enumerate(kernel.operands) if x in list(chain.results)]
    if len(shared) != 1:
        return None
    [(position, tensor)] = shared
    loads = users_of(body_of(kernel).arguments[position])
    stores = users_of(body_of(chain).arguments[len(chain.operands) + tensor.result_number])
    if len(loads) != 1 or len(stores) != 1 or stage_of(stores[0]) != list(body_of(chain))[-1]:
        return None
    reading = _way_to_operand(loads[0])
    if not all(map(_is_summed, users_of(reading[-1].result))):
        return None
    axes = (axis for axis in (Axis.M, Axis.N) if _mirrors(stores[0], loads[0], axis))
    return next((_Link(tensor, stores[0], reading, axis) for axis in axes), None)


def _way_to_operand(load: ir.OpView) -> list[ir.OpView]:
    """The load, and the widenings and the packing that are each the only user of the one before."""
    ops = [load]
    while len(users := users_of(ops[-1].result)) == 1 and name_of(users[0]) in (*_WIDENINGS, PACK):
        ops.append(users[0])
    return ops


def _is_summed(op: ir.OpView) -> bool:
    return all(name_of(user) == "tile.accumulate" for user in users_of(op.result))


def _mirrors(store: ir.OpView, load: ir.OpView, axis: Axis) -> bool:
    """Whether the load reads along the axis and along K what the store wrote along both sides."""
    written, read, other = stage_of(store).space, stage_of(load).space, axis.other
    if len(store.operands) > 2 or len(load.operands) > 1 or "table" in load.attributes:
        return False
    same = written[Axis.BATCH], written[axis], written[other]
    if same != (read[Axis.BATCH], read[axis], read[Axis.K]) or indices_of(load, "guards", read):
        return False
    renamed = {dims_of(written)[other]: Index.of(dims_of(read)[Axis.K])}
    [stored], [loaded] = indices_of(store, "address", written), indices_of(load, "address", read)
    return stored.substitute(renamed) == loaded


def _axis_of(op: ir.OpView) -> Axis:
    return Axis.N if panel_layout(op.attributes).strides[Axis.N] else Axis.M


def _hand_over(link: _Link, is_kept: bool) -> None:
    """The layouts are settled later, with the size of a task."""
    value, operand, later = link.store.value, link.reading[-1], ir.UnitAttr.get()
    with ir.InsertionPoint(link.store), link.store.location:
        for op in link.reading:
            if name_of(op) in _WIDENINGS:
                tile = value.type.shape, op.result.type.element_type, value.type.encoding
                value = create(name_of(op), [value], [ir.RankedTensorType.get(*tile)]).result
        create(HAND_OVER, [value], layout=later)
    with ir.InsertionPoint(operand), operand.location:
        taken = create(TAKE, [], [operand.result.type], layout=later)
    operand.result.replace_all_uses_with(taken.result)
    for op in [*reversed(link.reading), *([] if is_kept else [link.store])]:
        op.erase()


def _reblock(stage: ir.OpView, blocking: Blocking) -> None:
    ops = list(nested_ops(stage))
    stores = any(name_of(op) == "tile.store" for op in ops)
    set_blocking(stage, replace(blocking, transposes=blocking.transposes and stores))
    for op in ops:
        if name_of(op) == PACK:
            along_k = from_attribute(op.lanes)[Axis.K] > 1
            layout = block_layout(blocking, _axis_of(op), along_k)
            op.attributes["layout"] = layout_attribute(layout)


def _agree_on_panels(before: ir.OpView, after: ir.OpView, axis: Axis) -> None:
    taken = handed_layout(blocking_of(after), axis, after.space[Axis.K])
    for stage, name, layout in (before, HAND_OVER, as_handed(taken, axis)), (after, TAKE, taken):
        [op] = (op for op in nested_ops(stage) if name_of(op) == name)
        op.attributes["layout"] = layout_attribute(layout)


def _merged(chain: ir.OpView, kernel: ir.OpView, saved_bytes: int) -> ir.OpView:
    """With those buffers of the two that their stages still use."""
    inputs, outputs, layouts = dict[ir.Value, ir.Value](), dict[ir.Value, ir.Value](), []
    least_bytes = dict[ir.Value, int]()
    for op in chain, kernel:
        arguments = list(body_of(op).arguments)
        least_bytes |= zip(arguments, from_attribute(op.report["least_bytes"]), strict=True)
        read, written = arguments[: len(op.operands)], arguments[len(op.operands) :]
        inputs |= {b: x for b, x in zip(read, op.operands, strict=True) if users_of(b)}
        for buffer, result, layout in zip(written, op.results, op.layouts, strict=True):
            if users_of(buffer):
                outputs[buffer] = result
                layouts.append(layout)
    buffers, operands, results = [*inputs, *outputs], [*inputs.values()], [*outputs.values()]
    attributes = attributes_of(kernel)
    report = _report([chain, kernel], saved_bytes)
    report["least_bytes"] = [least_bytes[buffer] for buffer in buffers]
    attributes |= {"layouts": layouts, "report": report}
    with ir.InsertionPoint(kernel), kernel.location:
        merged = create("tile.kernel", operands, types_of(results), regions=1, **attributes)
        block = add_block(merged, types_of(buffers))
    for stage in [*body_of(chain), *body_of(kernel)]:
        block.append(stage)
    for old, new in zip([*buffers, *results], [*block.arguments, *merged.results], strict=True):
        old.replace_all_uses_with(new)
    kernel.erase()
    chain.erase()
    return merged


def _report(kernels: Sequence[ir.OpView], saved_bytes: int) -> dict[str, Any]:
    first, second = (from_attribute(kernel.report) for kernel in kernels)
    keys = "ops", "locations", "layers", "bytes", "multiply_adds", "concats", "exceptions"
    summed = {key: first[key] + second[key] for key in keys}
    return {**second, **summed, "bytes": summed["bytes"] - saved_bytes}
