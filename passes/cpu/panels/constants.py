"""Packs a product's constant matrices at compile time.

The layout depends on the weights alone, and not on how many rows they are multiplied with, so
programs for different numbers of tokens share one copy. Elements keep their type: narrow weights
are widened by the micro-kernel, and cost only their own bytes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import prod

import numpy as np

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import IndexMap, Shape, dims_of, linearize
from ....dialects.panel import Axis, blocking_of, is_product
from ....dialects.support.attributes import to_attribute
from ....dialects.support.constants import Array, constant_array, create_constant
from ....dialects.support.entry import entry_function, target_of
from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of, defining_op, name_of, shape_of, users_of
from ....dialects.targets.processors import Processor
from ....dialects.tile import indices_of, stage_of
from ...analysis.graph import is_stored_constant
from ...support.base import Pass
from ..schedule.blocks import panel_width
from ..schedule.matrices import is_weight
from .reading import read_matrices

_CHUNK = 1 << 16
"""Elements gathered at a time, so that their addresses stay in cache."""


@dataclass(frozen=True)
class PackConstants(Pass):
    """Lays out the constant operands of a CPU's products in panels."""

    name = "pack-constants"

    def run(self, module: ir.Module) -> None:
        cpu, block, packed = target_of(module).cpu, body_of(entry_function(module)), cache(_packed)
        constants = [op for op in block if is_stored_constant(op)]
        for kernel in [op for op in block if name_of(op) == "tile.kernel"]:
            for operand, buffer in zip(
                list(kernel.operands), body_of(kernel).arguments, strict=False
            ):
                source, loads = defining_op(operand), users_of(buffer)
                if source is None or not is_stored_constant(source):
                    continue
                readings = [_reading(load, cpu) for load in loads]
                if parts := _all_distinct(readings):
                    kernel.operands[buffer.arg_number] = value = packed(operand, parts)
                    buffer.set_type(value.type)
                    for load, reading in zip(loads, readings, strict=True):
                        _redirect(load, parts[: parts.index(reading) + 1])
        for op in constants:
            if not users_of(op.result):
                op.erase()


@dataclass(frozen=True)
class _Reading:
    """A matrix in a constant, and the panels that it is wanted in."""

    address: Index
    dims: tuple[Dim, Dim, Dim]
    """The batch, the rows or the columns, and the depth."""
    width: int
    depth: int
    """Of a block."""

    @property
    def shape(self) -> Shape:
        """Matrices, blocks of the depth, panels, steps, and the lanes of a step."""
        batch, across, depth = (dim.extent for dim in self.dims)
        return batch, -(-depth // self.depth), -(-across // self.width), self.depth, self.width

    @property
    def packed_address(self) -> Index:
        batch, across, depth = map(Index.of, self.dims)
        panel = batch, depth // self.depth, across // self.width
        return linearize([*panel, depth % self.depth, across % self.width], self.shape)

    def gather(self, elements: Array, panels: Array) -> None:
        """Fills a list of panels. Their padding repeats the last element, and is never read."""
        steps, lanes = np.arange(self.depth)[:, None], np.arange(self.width)
        count = max(1, _CHUNK // (self.depth * self.width))
        for first in range(0, len(panels), count):
            numbers = np.arange(first, min(first + count, len(panels)))[:, None, None]
            batch, block, panel = np.unravel_index(numbers, self.shape[:3])
            point = batch, panel * self.width + lanes, block * self.depth + steps
            inside = {d: np.minimum(x, d.extent - 1) for d, x in zip(self.dims, point, strict=True)}
            panels[first : first + count] = elements.take(self.address.evaluate(inside))


def _reading(load: ir.OpView, cpu: Processor) -> _Reading | None:
    stage = stage_of(load)
    if not is_product(stage) or len(load.operands) > 1 or "table" in load.attributes:
        return None
    dims, [address] = dims_of(stage.space), indices_of(load, "address", stage.space)
    elements = prod(shape_of(load.operands[0]))
    if indices_of(load, "guards", stage.space) or not is_weight(address, dims, elements):
        return None
    blocking = blocking_of(stage)
    batch = dims[Axis.BATCH] if dims[Axis.BATCH] in address.dims else Dim(Axis.BATCH, 1)
    if dims[Axis.ROW] in address.dims:
        across, width = dims[Axis.ROW], blocking.tile[0]
    else:
        usual = panel_width(cpu, read_matrices(stage).element_bytes)
        across, width = dims[Axis.COLUMN], min(blocking.tile[1], usual)
    return _Reading(address, (batch, across, dims[Axis.DEPTH]), width, blocking.block[1])


def _all_distinct(readings: Sequence[_Reading | None]) -> tuple[_Reading, ...]:
    """Nothing, if any load needs the constant as it is."""
    return tuple(dict.fromkeys(filter(None, readings))) if all(readings) else ()


def _packed(constant: ir.Value, parts: Sequence[_Reading]) -> ir.Value:
    """The parts lie one after another."""
    elements = np.ascontiguousarray(constant_array(constant.owner.opview)).reshape(-1)
    sizes = [prod(part.shape) for part in parts]
    whole = np.empty(sum(sizes), elements.dtype)
    for part, panels in zip(parts, np.split(whole, np.cumsum(sizes)[:-1]), strict=True):
        part.gather(elements, panels.reshape(-1, part.depth, part.width))
    with ir.InsertionPoint(constant.owner), constant.owner.location:
        shape = parts[0].shape if len(parts) == 1 else whole.shape
        return create_constant(whole.reshape(shape), constant.type.element_type)


def _redirect(load: ir.OpView, parts: Sequence[_Reading]) -> None:
    """To the last of these parts."""
    address = parts[-1].packed_address + sum(prod(part.shape) for part in parts[:-1])
    load.attributes["address"] = to_attribute(IndexMap(stage_of(load).space, (address,)))
