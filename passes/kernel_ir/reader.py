"""From the ops of a tile.stage back to terms, as later passes have left its arithmetic."""

from collections.abc import Sequence

from ...dialects.algebra.index import Index
from ...dialects.algebra.index_map import dims_of
from ...dialects.layout import COMBINE
from ...dialects.support.attributes import from_attribute
from ...dialects.support.mlir import ir
from ...dialects.support.ops import attributes_of, body_of, name_of, terminator_of
from ...dialects.tile import indices_of
from .stage import Stage, Store, StoreOrder
from .terms import (
    Apply,
    BufferRef,
    Combiner,
    Coordinate,
    Load,
    Parameter,
    Reduce,
    Term,
    Test,
    simplest_guards,
)

THREADED, STREAMS, IN_ORDER, SPAN = "threaded", "streams", "in_order", "span"
"""The attributes that cpu/tile.py sets."""


def read_stage(op: ir.OpView) -> Stage:
    """A buffer's position is that of the kernel's block argument."""
    return StageReader(op).stage


class StageReader:
    """Any op with one result that it does not know is arithmetic, and any with none is skipped."""

    def __init__(self, stage: ir.OpView) -> None:
        self._space, self.dims = stage.space, tuple(dims_of(stage.space))
        self._reduced = tuple(self.dims[position] for position in stage.reduced_dims)
        self._reorderable = IN_ORDER not in stage.attributes
        self.terms: dict[ir.Value, Term] = {}
        self.stores: dict[ir.OpView, Store] = {}
        self._read(body_of(stage))
        self.stage = Stage(self.dims, tuple(self.stores.values()), "partial" in stage.attributes)

    def _read(self, block: ir.Block) -> None:
        for op in block:
            if name_of(op) == "tile.store":
                self.stores[op] = self._store(op)
            elif op.results or op.regions:
                self.terms.update(zip(op.results, self._results(op), strict=True))

    def _results(self, op: ir.OpView) -> Sequence[Term]:
        match name_of(op):
            case "tile.loop":
                return self._region(op, self._of(op.operands))
            case "tile.accumulate":
                operands = self._of(op.operands)
                parameters = [Parameter(x.type, (), n) for n, x in enumerate(operands)]
                combiner = Combiner(self._region(op, parameters), self._reorderable)
                first = operands[0].type, operands, self._reduced, combiner, 0
                return Reduce(*first).siblings
            case "tile.load":
                return [self._load(op)]
            case "tile.index":
                kind = Coordinate if isinstance(_element(op), ir.IndexType) else Test
                return [kind(_element(op), (), *self._indices(op, "map"))]
        attributes = attributes_of(op)
        if isinstance(attributes.get("value"), ir.DenseElementsAttr):
            attributes["value"] = attributes["value"].get_splat_value()
        return [Apply(_element(op), self._of(op.operands), name_of(op), tuple(attributes.items()))]

    def _region(self, op: ir.OpView, arguments: Sequence[Term]) -> tuple[Term, ...]:
        self.terms.update(zip(body_of(op).arguments, arguments, strict=True))
        self._read(body_of(op))
        return self._of(terminator_of(body_of(op)).operands)

    def _load(self, op: ir.OpView) -> Load:
        (source, *offsets), attributes = op.operands, op.attributes
        buffer = BufferRef(source.arg_number, 0)
        if "table" in attributes:
            count, pitch = from_attribute(attributes["table"])
            buffer = buffer._replace(elements=count * pitch, role="table", pitch=pitch)
        elif SPAN in attributes:
            buffer = buffer._replace(elements=from_attribute(attributes[SPAN]), is_dense=True)
        guards = simplest_guards(self._indices(op, "guards"))
        [address] = self._indices(op, "address")
        return Load(_element(op), self._of(offsets), buffer, address, guards)

    def _store(self, op: ir.OpView) -> Store:
        (value, buffer, *offsets), order = op.operands, None
        if COMBINE in op.attributes:
            order = StoreOrder(self._indices(op, "order")[0], op.attributes[COMBINE].value)
        [address], target = self._indices(op, "address"), BufferRef(buffer.arg_number, 0)
        return Store(target, address, self.terms[value], self._of(offsets), order)

    def _of(self, values: Sequence[ir.Value]) -> tuple[Term, ...]:
        return tuple(self.terms[value] for value in values)

    def _indices(self, op: ir.OpView, attribute: str) -> tuple[Index, ...]:
        return indices_of(op, attribute, self._space)


def _element(op: ir.OpView) -> ir.Type:
    return getattr(op.result.type, "element_type", op.result.type)
