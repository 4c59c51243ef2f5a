"""A rough count of a stage's instructions.

Each op costs its usual number of PTX instructions for each distinct value that a thread holds of
it. What LLVM then folds, shares or hoists is not known here, least of all in address arithmetic.
"""

from ....dialects.algebra.fragments import MMA_BYTES, MMA_K_BYTES
from ....dialects.algebra.size import hint
from ....dialects.support.attributes import from_attribute
from ....dialects.support.elements import element_bytes, integer
from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of, defining_op, name_of
from ....dialects.targets.instructions import GPU_INDEX_DIVISION, gpu_instructions
from ....dialects.tile import by_warpgroups, home_of
from ...analysis.variation import maps_of, variation
from .traffic import Traffic

_PROLOGUE, _PER_BUFFER, _PER_ITERATION = 4, 4, 4
_PER_TRANSFER = 1.5


def count_instructions(traffic: Traffic) -> float:
    total: float = (_PROLOGUE + GPU_INDEX_DIVISION * len(traffic.parallel)) * traffic.blocks
    for op, dims in variation(traffic.stage).items():
        if not _is_settled(op, traffic):
            total += _per_thread(op, dims, traffic) * traffic.repeats(op)
    return float(total * traffic.threads * traffic.copies) + sum(
        map(count_instructions, traffic.operands)
    )


def _is_settled(op: ir.OpView, traffic: Traffic) -> bool:
    """Whether it is a test that each register's place decides, or only picks by such a test."""
    match name_of(op):
        case "tile.accumulate" if [*map(name_of, body_of(op))] == ["arith.ori", "tile.yield"]:
            source = defining_op(op.operands[1])
            return source is not None and _is_settled(source, traffic)
        case "arith.select":
            test = op.operands[0]
        case "tile.index" if op.result.type.element_type == integer(1):
            test = op.result
        case _:
            return False
    registers = traffic.indexing.places(traffic.layout(test))
    return all(traffic.demanded.known(test, register) is not None for register in registers)


def _per_thread(op: ir.OpView, dims: frozenset[int], traffic: Traffic) -> float:
    name = name_of(op)
    if name in ("tile.loop", "tile.yield"):
        return _PER_ITERATION
    if name in ("tile.stage", "tile.broadcast", "tile.only_where"):
        return 0
    tiles = op.operands if name == "tile.store" else op.results
    layout = traffic.layout(tiles[0])
    mask = layout.mask(list(dims))
    values = len({layout.register(register) & mask for register in traffic.indexing.places(layout)})
    transfers = traffic.transfers[op]
    match name:
        case "tile.dot":
            operand = home_of(op.right)
            per_step = layout.register.size * min(operand.tile_shape[2], hint(operand.space[2]))
            if mma := from_attribute(op.mma):  # One gives four sums their share of 32 bytes.
                per_step //= 4 * MMA_K_BYTES // MMA_BYTES[mma[0]]
            if "warpgroups" in op.attributes:  # One does that for all of them.
                per_step //= layout.register.size // 4
            return float(per_step)
        case "tile.convert" if by_warpgroups(traffic.stage):
            return _PER_BUFFER + transfers * _PER_TRANSFER
        case "tile.load" if by_warpgroups(traffic.stage) and not transfers:
            return _PER_BUFFER
        case "tile.load" | "tile.store" | "tile.convert":
            divisions = sum(
                GPU_INDEX_DIVISION
                for index in maps_of(op, traffic.space)
                for _ in index.divisions()
            )
            is_packed = element_bytes(tiles[0].type.element_type) < 4 and values > transfers
            return _PER_BUFFER + transfers * (_PER_TRANSFER + divisions) + values * is_packed / 2
        case "tile.accumulate":
            return values * sum(map(_cost, body_of(op)))
        case "tile.reduce":
            across = layout.mask(traffic.reduced)
            shuffles = sum(bool(image & across) for image in layout.lane.images)
            steps = values * shuffles + transfers / len(op.results)
            return float(steps * (len(op.results) + sum(map(_cost, body_of(op)))))
    return values * _cost(op)


def _cost(op: ir.OpView) -> float:
    return 0 if name_of(op) == "tile.yield" else gpu_instructions(name_of(op))
