"""Along which dimensions each of a stage's ops varies. Along the others it is a broadcast."""

from ...dialects.algebra.index import Index
from ...dialects.algebra.index_map import Shape
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, name_of
from ...dialects.tile import indices_of, ops_of

_FOLDS = "tile.loop", "tile.accumulate", "tile.reduce"
_MAPS = "address", "guards", "map"


def variation(stage: ir.OpView) -> dict[ir.OpView, frozenset[int]]:
    """For each op on tiles, in order. A fold varies as its operands do, and its results less."""
    space, ops, values = stage.space, {}, dict[ir.Value, frozenset[int]]()
    kept = frozenset(range(len(space))).difference(stage.reduced_dims)
    for op in ops_of(stage):
        own = frozenset(dim.position for index in maps_of(op, space) for dim in index.dims)
        if name_of(op) in ("tile.dot", "tile.broadcast"):
            own = frozenset(range(op.shared.value if "shared" in op.attributes else len(space)))
        ops[op] = own.union(*(values.get(operand, ()) for operand in op.operands))
        values |= dict.fromkeys(op.results, kept if name_of(op) in _FOLDS else ops[op])
        if name_of(op) == "tile.loop":
            values |= dict.fromkeys(body_of(op).arguments, kept)
    return ops


def maps_of(op: ir.OpView, space: Shape) -> list[Index]:
    """Those that take the stage's coordinates."""
    names = () if name_of(op) == "tile.loop" else filter(op.attributes.__contains__, _MAPS)
    return [index for name in names for index in indices_of(op, name, space)]
