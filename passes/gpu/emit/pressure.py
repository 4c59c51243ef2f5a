"""Keeping a thread within its registers.

Arithmetic is generated last, so that all loads are in flight together. Where there are too many for
that, as in a window of 7 x 7, the arithmetic on the first ones is done before the next are issued.
Both LLVM and ptxas would undo that, and each has to be stopped in its own way.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import takewhile
from math import ceil

from ....dialects.algebra.size import is_at_least
from ....dialects.support.elements import element_bytes, integer
from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of, create, name_of, nested_ops
from ....dialects.targets import (
    FEWEST_RESIDENT,
    LOADED_REGISTERS,
    REGISTER_BYTES,
    SM_REGISTERS,
    Target,
)
from ....dialects.tile import layout_of, operand_stages, ops_of
from ....dialects.tile.routes import Strides
from ...analysis.variation import variation
from ...emit.builder import Builder
from ..tile.vectors import displaced, registers_of
from .accesses import Accesses
from .packing import pack
from .staging import Partials

_CONSTRAINTS = {16: "h", 32: "r", 64: "l"}
_USES = {
    16: "cvt.u32.u16 y, {}; nanosleep.u32 y;",
    32: "nanosleep.u32 {};",
    64: "mov.b64 {{y, z}}, {}; nanosleep.u32 y; nanosleep.u32 z;",
}
"""For a value of each width, instructions that ptxas cannot drop, and that touch no memory."""
_USUAL_REGISTERS, MOST_REGISTERS = 128, 256
_FRAGMENT_REGISTERS = 56
_FEW_POINTERS = 8
"""So many are part of any thread's state."""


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
    _assemble("", _words(builder, [value]))


def end_basic_block(builder: Builder, number: int, values: Sequence[ir.Value]) -> None:
    """With a way out that uses the values, so that ptxas keeps both loads and work on their sides.

    It would hoist loads over pins and barriers until it spills, and sink a whole sum into the
    guard of its store. A grid has one dimension, so no thread takes this way. Each needs its own
    number, from 1, or ptxas would know that from the one before. Over a `trap` in place of the
    `exit`, it would hoist reads of shared memory.
    """
    words = _words(builder, values)
    uses = " ".join(_USES[word.type.width].format(f"${n}") for n, word in enumerate(words))
    test = f"mov.u32 y, %ctaid.y; setp.ne.u32 p, y, {number};"
    _assemble(f"{{ .reg .b32 y, z; .reg .pred p; {test} @p bra on; {uses} exit; on: }}", words)


def keep_loops_rolled(function: ir.OpView) -> None:
    """Those with a barrier in each step, unless they feed tensor cores.

    Their registers are estimated for one step. Unrolled, several steps' reads are done at once.
    """
    rolled = ir.Attribute.parse("#llvm.loop_annotation<unroll = <disable = true>>")
    for loop in (op for op in nested_ops(function) if name_of(op) == "scf.for"):
        inside = set(map(name_of, nested_ops(loop)))
        if "gpu.barrier" in inside and "nvvm.mma.sync" not in inside:
            loop.attributes["loop_annotation"] = rolled


def _words(builder: Builder, values: Sequence[ir.Value]) -> list[ir.Value]:
    types = (integer(max(16, 8 * element_bytes(value.type))) for value in values)
    return [pack(builder, [value], type)[0] for value, type in zip(values, types, strict=True)]


def _assemble(code: str, words: Sequence[ir.Value]) -> None:
    create(
        "llvm.inline_asm",
        words,
        asm_string=code,
        constraints=",".join(_CONSTRAINTS[word.type.width] for word in words),
        has_side_effects=ir.UnitAttr.get(),
    )


def thread_registers(kernel: ir.OpView, target: Target) -> int:
    """How many each may have. Two blocks must fit on an SM, if there is a second for any."""
    stages, room = list(body_of(kernel)), SM_REGISTERS // int(kernel.threads.value)
    is_alone = is_at_least(target.compute_units, sum(stage.blocks for stage in stages))
    least = MOST_REGISTERS if is_alone or any(map(operand_stages, stages)) else _USUAL_REGISTERS
    return min(MOST_REGISTERS, room, max(least, room // FEWEST_RESIDENT))


def peak_registers(stage: ir.OpView, threads: int) -> int:
    """About the most that data takes at a time. Addresses and tests come on top."""
    if operand_stages(stage):
        loops = (op for op in body_of(stage) if name_of(op) == "tile.loop")
        return max(_around_dots(loop, threads) for loop in loops)
    accesses, ops, varies = Accesses(stage, threads), list(ops_of(stage)), variation(stage)
    last_use = {tile: time for time, op in enumerate(ops) for tile in op.operands}
    alive, peak, held, kept = dict[ir.Value, int](), 0, 0, 0
    loaded, reused = _loads(accesses, ops)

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
            held += (needed := loaded[op.result])
        elif name_of(op) == "tile.convert":
            needed = registers(op.result, 1)
            if isinstance(op.route, Strides):  # Narrow elements may come one at a time.
                size = element_bytes(op.result.type.element_type)
                needed = registers_of(accesses.convert(op)[1].vectors, size)
        else:
            if name_of(op) == "tile.reduce":
                own = {x: totals(x) for x in op.results}
                # Each total has its neighbours' beside it, and in a loop the next loads.
                beside = sum(own.values()) * _partials_read(accesses, op, stage.reduced_dims)
                peak = max(peak, sum(own.values()) + max(beside, sum(alive.values())))
                alive |= own
            continue
        if held > LOADED_REGISTERS or not is_load:
            # What is worked out early is no longer packed.
            alive |= {x: registers(x, REGISTER_BYTES if is_load else 1) for x in waiting_at(op)}
            alive = {tile: count for tile, count in alive.items() if last_use.get(tile, 0) > time}
            held = needed if is_load else held
            kept = sum(size for (first, last), size in reused.items() if first < time <= last)
        alive[op.result] = needed
        peak = max(peak, kept // REGISTER_BYTES + sum(alive.values()))
    return peak


def _partials_read(accesses: Accesses, reduce: ir.OpView, dims: Sequence[int]) -> int:
    """How many of the other warps' results a thread reads for each of its totals, or else 1."""
    layout = accesses.layout(reduce.results[0])
    return len(Partials(accesses.indexing.thread, layout, layout.mask(dims)).read(0))


def _loads(
    accesses: Accesses, ops: Sequence[ir.OpView]
) -> tuple[dict[ir.Value, int], Counter[tuple[int, int]]]:
    """The registers that each fills; and the bytes that later ones use, by when they are alive.

    That is how the taps of a window share an element among a thread's results. One that is picked
    only once mostly stays packed until then. Loads that share an address keep its pointer.
    """
    times = {op.result: time for time, op in enumerate(ops) if name_of(op) == "tile.load"}
    filled, spans, packed = {}, dict[Hashable, tuple[int, int]](), set[Hashable]()
    pointers: dict[Hashable, tuple[int, int]] = {}
    for tile, time in times.items():
        if family := accesses.family(op := ops[time]):
            filled[tile] = family.registers(tile)
            starts = {displaced(vector.address)[0] for vector in family.reads[tile].vectors}
            filled[tile] += max(0, len(starts) - _FEW_POINTERS)
            for users in family.reads[tile].holders:
                spans[tile, users[0]] = time, max(times[family.elements[n][0]] for n in users)
                packed.update([(tile, users[0])] if len(users) == 1 else [])
        else:
            filled[tile] = (loads := accesses.load(op)).registers(op)
            spans |= {source: (times[source[0]], time) for source in loads.repeats.values()}
            for vector in loads.vectors:
                base = op.operands[0], displaced(vector.address)[0]
                pointers[base] = pointers.get(base, (time,))[0], time
    reused = Counter[tuple[int, int]]()
    for first, last in [span for span in pointers.values() if span[0] < span[1]][_FEW_POINTERS:]:
        reused[first, last] += 2 * REGISTER_BYTES
    for element, (first, last) in spans.items():
        size = element_bytes(ops[first].result.type.element_type)
        reused[first, last] += max(size, REGISTER_BYTES // (1 + (element in packed)))
    return filled, reused


def _around_dots(loop: ir.OpView, threads: int) -> int:
    """Its sums, their fragments, and the loads for its next step, each with its address."""
    operands = [op for op in body_of(loop) if name_of(op) == "tile.stage"]
    dots = (op for x in (loop, *operands) for op in body_of(x) if name_of(op) == "tile.dot")
    sums = sum(
        layout_of(x.result).register.size * element_bytes(x.result.type.element_type) for x in dots
    )
    taken = sums // REGISTER_BYTES + _FRAGMENT_REGISTERS
    for operand in (each for each in operands if each.loop_dims):
        accesses, ops = Accesses(operand, threads), list(ops_of(operand))
        is_copied = any("async" in op.through for op in ops if name_of(op) == "tile.convert")
        for load in (op for op in ops if name_of(op) == "tile.load"):
            family, size = accesses.family(load), element_bytes(load.result.type.element_type)
            vectors = family.reads[load.result].instructions if family else accesses.vectors(load)
            data = family.registers(load.result) if family else registers_of(vectors, size)
            taken += len(vectors) + (0 if is_copied else data)
    return taken
