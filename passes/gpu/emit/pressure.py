"""Keeping a thread within its registers.

Arithmetic is generated last, so that all loads are in flight together. Where there are too many for
that, as in a window of 7 x 7, the arithmetic on the first ones is done before the next are issued.
"""

from itertools import takewhile
from math import ceil

from ....dialects.support.elements import element_bytes, integer
from ....dialects.support.mlir import ir
from ....dialects.support.ops import create, name_of
from ....dialects.targets import LOADED_REGISTERS, REGISTER_BYTES
from ....dialects.tile import ops_of
from ...analysis.variation import variation
from ...emit.builder import Builder
from .accesses import Accesses
from .packing import pack

_CONSTRAINTS = {16: "h", 32: "r", 64: "l"}


def waiting_at(later: ir.OpView) -> list[ir.Value]:
    """The results of earlier arithmetic on data that are still wanted from this op on."""
    earlier = list(takewhile(later.__ne__, later.operation.block))
    data, computed = set[ir.Value](), list[ir.Value]()
    for op in earlier:
        if name_of(op) in ("tile.load", "tile.convert", "tile.accumulate"):
            data.update(op.results)
        elif not name_of(op).startswith("tile.") and not data.isdisjoint(op.operands):
            data.add(op.result)
            computed.append(op.result)
    done = set(earlier)
    return [tile for tile in computed if any(use.owner not in done for use in tile.uses)]


def pin(builder: Builder, value: ir.Value) -> None:
    """Has it computed here. LLVM would move the work to its store, and keep the operands alive."""
    bits = max(16, 8 * element_bytes(value.type))
    words, effects = pack(builder, [value], integer(bits)), ir.UnitAttr.get()
    create(
        "llvm.inline_asm",
        words,
        asm_string="",
        constraints=_CONSTRAINTS[bits],
        has_side_effects=effects,
    )


def peak_registers(stage: ir.OpView, threads: int) -> int:
    """About the most that data takes at a time. Addresses and tests come on top."""
    accesses, ops, varies = Accesses(stage, threads), list(ops_of(stage)), variation(stage)
    last_use = {tile: time for time, op in enumerate(ops) for tile in op.operands}
    alive, peak, held = dict[ir.Value, int](), 0, 0

    def registers(tile: ir.Value, least_bytes: int) -> int:
        layout = accesses.layout(tile)
        mask = layout.mask(list(varies[tile.owner.opview]))
        values = {layout.register(r) & mask for r in accesses.demanded.registers(tile)}
        size = max(element_bytes(tile.type.element_type), least_bytes)
        return len(values) * size // REGISTER_BYTES

    def totals(tile: ir.Value) -> int:
        layout = accesses.layout(tile)
        rows = {
            layout.register(r) & ~layout.mask(stage.reduced_dims)
            for r in accesses.indexing.places(layout)
        }
        return len(rows) * ceil(element_bytes(tile.type.element_type) / REGISTER_BYTES)

    for time, op in enumerate(ops):
        if is_load := name_of(op) == "tile.load":
            family = accesses.family(op)
            needed = family.registers(op.result) if family else accesses.load(op).registers(op)
            held += needed
        elif name_of(op) == "tile.convert":
            needed = registers(op.result, 1)
        else:
            alive |= {x: totals(x) for x in op.results if name_of(op) == "tile.reduce"}
            continue
        if held > LOADED_REGISTERS or not is_load:
            # What is worked out early is no longer packed.
            alive |= {x: registers(x, REGISTER_BYTES if is_load else 1) for x in waiting_at(op)}
            alive = {tile: count for tile, count in alive.items() if last_use.get(tile, 0) > time}
            held = needed if is_load else held
        alive[op.result] = needed
        peak = max(peak, sum(alive.values()))
    return peak
