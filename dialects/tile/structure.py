"""Finding one's way around a kernel: its stages, their ops, and what those read and write."""

from collections.abc import Iterator
from typing import Any

from ..algebra.index import Index
from ..algebra.index_map import Shape
from ..algebra.tile_layout import TileLayout
from ..support.attributes import from_attribute, index_map_from
from ..support.mlir import ir
from ..support.ops import body_of, defining_op, name_of
from ..support.verification import require

_FIRST_OFFSET = {"tile.load": 1, "tile.store": 2}
_FIRST_OWN_TILE = {"tile.load": 1, "tile.dot": 2, "tile.broadcast": 1, "tile.only_where": 1}


def updates_of(kernel: ir.OpView) -> list[tuple[ir.Value, ir.Value]]:
    """Each operand that a kernel updates, with the result that it becomes."""
    pairs = from_attribute(kernel.attributes["updates"]) if "updates" in kernel.attributes else ()
    return [(kernel.operands[base], kernel.results[result]) for base, result in pairs]


def stage_of(op: ir.OpView) -> Any:
    parent = op.operation.parent
    while parent is not None and parent.name != "tile.stage":
        parent = parent.parent
    require(parent is not None, "must be inside a tile.stage")
    return parent.opview


def kernel_of(stage: ir.OpView) -> ir.OpView:
    parent = (stage_of(stage) if is_operand(stage) else stage).operation.parent
    require(parent.name == "tile.kernel", "must be inside a tile.kernel")
    return parent.opview


def is_operand(stage: ir.OpView) -> bool:
    """Whether it lies in a loop of another stage, and yields tiles to it."""
    return name_of(stage.operation.parent) == "tile.loop"


def by_warpgroups(stage: ir.OpView) -> bool:
    """Whether it is an operand of `wgmma`."""
    return any("warpgroups" in use.owner.attributes for x in stage.results for use in x.uses)


def overlaps_steps(loop: ir.OpView) -> bool:
    """Whether a step's `wgmma` runs on into the next, as it may if nothing else reads its sums."""
    ops = list(body_of(loop))
    is_one_dot = [*map(name_of, ops)] == ["tile.stage", "tile.stage", "tile.dot", "tile.yield"]
    return is_one_dot and "warpgroups" in ops[2].attributes


def uses_warpgroups(kernel: ir.OpView) -> bool:
    return any(by_warpgroups(each) for stage in body_of(kernel) for each in operand_stages(stage))


def ops_of(stage: ir.OpView) -> Iterator[ir.OpView]:
    """Its ops in order, with those of its loops, but not those of combiners or operands."""
    for op in body_of(stage):
        yield op
        if name_of(op) == "tile.loop":
            yield from body_of(op)


def operand_stages(stage: ir.OpView) -> list[ir.OpView]:
    """The stages in its loops, in order."""
    return [op for op in ops_of(stage) if name_of(op) == "tile.stage"]


def counted_loops(stage: ir.OpView) -> list[ir.OpView]:
    return [op for op in body_of(stage) if name_of(op) == "tile.loop" and "steps" in op.attributes]


def has_producer(kernel: ir.OpView) -> bool:
    return any("ring" in stage.attributes for stage in body_of(kernel))


def owner_of(tile: ir.Value) -> ir.OpView:
    """The op whose result or argument it is, though that be packed in a tuple."""
    op = defining_op(tile) or tile.owner.owner.opview
    is_unpacked = name_of(op) == "builtin.unrealized_conversion_cast" and op.operands
    return owner_of(op.operands[0]) if is_unpacked else op


def home_of(tile: ir.Value) -> Any:
    """The stage whose tile it is, and whose layouts it names."""
    op = owner_of(tile)
    return op if name_of(op) == "tile.stage" else stage_of(op)


def layout_of(tile: ir.Value) -> TileLayout:
    layout: TileLayout = home_of(tile).tile_layouts[layout_name(tile)]
    return layout


def own_operands(op: ir.OpView) -> list[ir.Value]:
    """The tiles that it takes from its own stage."""
    return list(op.operands)[_FIRST_OWN_TILE.get(name_of(op), 0) :]


def layout_name(value: ir.Value) -> str:
    return str(value.type.encoding.value)


def indices_of(op: ir.OpView, attribute: str, space: Shape) -> tuple[Index, ...]:
    return index_map_from(op.attributes[attribute], space).results


def offsets_of(op: ir.OpView) -> list[ir.Value]:
    """What data adds to the address of a load or a store."""
    first = _FIRST_OFFSET.get(name_of(op))
    return [] if first is None else list(op.operands)[first:]


def overreaches(load: ir.OpView) -> bool:
    """Whether it may read elements beside those that it wants."""
    return "overreach" in load.attributes or "staged" in load.attributes


def reached_buffers(access: ir.OpView) -> slice:
    """Which of the kernel's buffers a load or a store touches. A table spans several."""
    first = access.operands[_FIRST_OFFSET[name_of(access)] - 1].arg_number
    count = from_attribute(access.attributes["table"])[0] if "table" in access.attributes else 1
    return slice(first, first + count)
