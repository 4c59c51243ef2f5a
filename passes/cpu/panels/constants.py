"""Packs a product's constant matrices at compile time.

The layout depends on the weights alone, and not on how many rows they are multiplied with, so
programs for different numbers of tokens share one copy. Elements keep their type: narrow weights
are widened by the micro-kernel, and cost only their own bytes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, prod

import numpy as np

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import IndexMap, dims_of
from ....dialects.panel import WORD, Axis, blocking_of, is_product
from ....dialects.support.attributes import to_attribute
from ....dialects.support.constants import Array, constant_array, create_constant, fresh_array
from ....dialects.support.elements import element_bytes
from ....dialects.support.entry import entry_function, target_of
from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of, is_used, name_of, shape_of, users_of
from ....dialects.targets.processors import Processor
from ....dialects.tile import indices_of, ops_of, stage_of
from ....isolation import in_parallel
from ...analysis.graph import is_constant, is_stored_constant
from ...support.base import Pass
from ..schedule.blocks import panel_width
from ..schedule.matrices import is_weight, steps_per_element
from .tied import tables_in, tie_tables
from .weights import WeightPanels

_THREADS = 4


@dataclass(frozen=True)
class PackConstants(Pass):
    """Lays out the constant operands of a CPU's products in panels."""

    name = "pack-constants"

    def run(self, module: ir.Module) -> None:
        block = body_of(entry_function(module))
        uses = _packable_uses(block, target_of(module).cpu)
        tables = tables_in(block)
        arrays = [(constant_array(constant.owner.opview), parts) for constant, parts in uses]
        packed = in_parallel(lambda job: _packed(*job), arrays, _THREADS)
        for ((constant, parts), buffers), array in zip(uses.items(), packed, strict=True):
            with ir.InsertionPoint(constant.owner), constant.owner.location:
                value = create_constant(array, constant.type.element_type)
            if len(parts) == 1:
                tie_tables(tables, value, parts[0])
            for kernel, buffer, readings in buffers:
                kernel.operands[buffer.arg_number] = value
                buffer.set_type(value.type)
                for load, reading in zip(users_of(buffer), readings, strict=True):
                    _redirect(load, parts[: parts.index(reading) + 1])
        for op in [op for op in block if is_stored_constant(op) and not is_used(op.result)]:
            op.erase()


def _reading(load: ir.OpView, cpu: Processor) -> WeightPanels | None:
    stage = stage_of(load)
    if not is_product(stage) or len(load.operands) > 1 or "table" in load.attributes:
        return None
    dims, [address] = dims_of(stage.space), indices_of(load, "address", stage.space)
    elements = prod(shape_of(load.operands[0]))
    if indices_of(load, "guards", stage.space) or not is_weight(address, dims, elements):
        return None
    blocking = blocking_of(stage)
    batch = dims[Axis.BATCH] if dims[Axis.BATCH] in address.dims else Dim(Axis.BATCH, 1)
    if dims[Axis.M] in address.dims:
        across, width = dims[Axis.M], blocking.tile[0]
    else:
        total = next(op for op in ops_of(stage) if name_of(op) == "tile.accumulate")
        usual = panel_width(cpu, element_bytes(total.result.type.element_type))
        across, width = dims[Axis.N], min(blocking.tile[1], usual)
    k, block = dims[Axis.K], blocking.block[1]
    parts = [indices_of(part, "address", stage.space)[0] for part in _word_of(load)]
    steps = gcd(block, *(steps_per_element(part, k) for part in parts))
    groups = Dim(k.position, k.extent // steps)
    addresses = tuple(part.substitute({k: Index.of(groups) * steps}) for part in parts)
    return WeightPanels(addresses, (batch, across, groups), width, block // steps, steps)


def _word_of(load: ir.OpView) -> list[ir.OpView]:
    """The loads that make a word with it, in order; or itself alone."""
    match users_of(load.result):
        case [word] if name_of(word) == WORD:
            parts = [part.owner.opview for part in word.operands]
            if {*map(name_of, parts)} == {"tile.load"} and all(
                x.operands[0] == load.operands[0] and len(users_of(x.result)) == 1 for x in parts
            ):
                return parts
    return [load]


_Use = tuple[ir.OpView, ir.Value, list[WeightPanels]]
"""A kernel, its buffer for a constant, and how each load of that reads it."""


def _packable_uses(
    block: ir.Block, cpu: Processor
) -> dict[tuple[ir.Value, tuple[WeightPanels, ...]], list[_Use]]:
    """By constant and distinct readings. None where any load needs the constant as it is."""
    uses: dict[tuple[ir.Value, tuple[WeightPanels, ...]], list[_Use]] = {}
    for kernel in (op for op in block if name_of(op) == "tile.kernel"):
        for operand, buffer in zip(kernel.operands, body_of(kernel).arguments, strict=False):
            if not is_constant(operand):
                continue
            loads = users_of(buffer)
            readings = [reading for load in loads if (reading := _reading(load, cpu))]
            if readings and len(readings) == len(loads):
                key = operand, tuple(dict.fromkeys(readings))
                uses.setdefault(key, []).append((kernel, buffer, readings))
    return uses


def _packed(elements: Array, parts: Sequence[WeightPanels]) -> Array:
    """The parts lie one after another."""
    if any(any(address.divisions()) for part in parts for address in part.addresses):
        elements = np.ascontiguousarray(elements).reshape(-1)  # Once, and not for each chunk.
    sizes = [prod(part.shape) for part in parts]
    whole = fresh_array(sum(sizes), elements.dtype)
    for part, panels in zip(parts, np.split(whole, np.cumsum(sizes)[:-1]), strict=True):
        part.fill(elements, panels.reshape(part.shape))
    return whole.reshape(parts[0].shape) if len(parts) == 1 else whole


def _redirect(load: ir.OpView, parts: Sequence[WeightPanels]) -> None:
    """To the last of these parts."""
    address = parts[-1].packed_address + sum(prod(part.shape) for part in parts[:-1])
    address += _word_of(load).index(load)
    load.attributes["address"] = to_attribute(IndexMap(stage_of(load).space, (address,)))
