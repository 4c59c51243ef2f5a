"""name-sizes: gives each plain `?` of linalg and tensor ops the name of its size.

`normalize` needs none of this. But a loop's state must be named before its body is outlined, and a
cache before it is updated in place. The sizes are those that `normalize` would find.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ....dialects.algebra.index_map import Shape
from ....dialects.layout import size_value
from ....dialects.support.entry import ARGUMENTS, DONATED, entry_function, signature_attributes
from ....dialects.support.memo import forget
from ....dialects.support.mlir import ir
from ....dialects.support.ops import (
    DYNAMIC,
    body_of,
    defining_op,
    name_of,
    nested_ops,
    tensor_type,
)
from ....dialects.support.sizes import current_symbols
from ...simplify.graph.assertions import Assertions
from ...simplify.graph.generics import extract
from ...simplify.graph.inserts import Canvas
from ...simplify.graph.nodes import (
    Argument,
    Opaque,
    OpaqueResult,
    ScalarNode,
    TensorNode,
    new_graph,
)
from ...simplify.graph.reader import Reader
from ...simplify.graph.requirements import SymbolsRedefined
from ...simplify.graph.scalars import known_size
from ...simplify.graph.views import with_shape
from ...support.base import Pass
from ...support.regions import is_tensor
from ...support.signature import is_dynamic, update_signature
from ...support.upstream import run_upstream
from ..rewriting import dialect_of
from .size_names import named

_LOOPS, _BRANCHES = ("scf.for", "scf.while"), ("scf.if", "scf.index_switch")


@dataclass(frozen=True)
class NameSizes(Pass):
    """Names the symbolic sizes in every type, if an argument may be updated in place."""

    name = "name-sizes"

    def run(self, module: ir.Module) -> None:
        function = entry_function(module)
        is_donated = any(DONATED in entry for entry in signature_attributes(function, ARGUMENTS))
        if is_donated and any(name_of(op) == "tensor.insert_slice" for op in body_of(function)):
            name_sizes(function)


def name_sizes(function: ir.OpView) -> None:
    """Also makes a `layout.size` of each index that is one, and drops the casts."""
    results = (value for op in nested_ops(function) for value in op.results)
    if not (current_symbols().values and any(is_dynamic(value.type) for value in results)):
        return
    run_upstream(function, "trivial-dce")
    found = _read(function)
    for value, node in found:
        if isinstance(node, TensorNode | Canvas) and DYNAMIC in value.type.shape:
            value.set_type(named(value.type, node.shape))
        elif _is_computed_index(value) and (size := known_size(node)) is not None:
            with ir.InsertionPoint(value.owner), value.location:
                value.replace_all_uses_with(size_value(size))
    for op in nested_ops(function):
        if name_of(op) == "tensor.cast" and op.result.type == op.operands[0].type:
            op.result.replace_all_uses_with(op.operands[0])
    run_upstream(function, "trivial-dce")
    update_signature(function)


def _is_computed_index(value: ir.Value) -> bool:
    op = defining_op(value) if isinstance(value.type, ir.IndexType) else None
    return op is not None and name_of(op) not in ("arith.constant", "layout.size")


def _read(function: ir.OpView) -> list[tuple[ir.Value, Any]]:
    while True:
        reader, block = _ShapeReader(Assertions(always_runs=True)), body_of(function)
        try:
            with new_graph(), function.location:
                reader.run(block, list(map(Argument, block.arguments)), None)
            return reader.outside_bodies()
        except SymbolsRedefined:
            forget()


class _ShapeReader(Reader):
    """Reads each region of a loop or a branch once. Of their results it knows only the shapes."""

    def outside_bodies(self) -> list[tuple[ir.Value, Any]]:
        def is_outside(value: ir.Value) -> bool:
            op = value.owner.owner if isinstance(value.owner, ir.Block) else value.owner.parent
            while name_of(op) in _LOOPS + _BRANCHES:
                op = op.parent
            return name_of(op) == "func.func"

        return [pair for pair in self._values.items() if is_outside(pair[0])]

    def _evaluate(
        self,
        op: ir.OpView,
        types: Sequence[ir.Type],
        operands: list[Any],
        loops: Sequence[ScalarNode] | None,
    ) -> Sequence[Any]:
        name = name_of(op)
        if name == "cf.assert" and name_of(op.parent) != "func.func":
            return []  # It may never run, so it requires nothing.
        if loops is not None:
            return super()._evaluate(op, types, operands, loops)
        if dialect_of(op) == "tm_tensor":
            return self._like(operands[-len(types) :])
        if name in _LOOPS:
            return self._loop(op, operands)
        if name in _BRANCHES and any(
            is_tensor(x) for y in (op, *nested_ops(op)) for x in y.results
        ):
            sides = [self.run(block, (), None) for region in op.regions for block in region]
            return self._alike(sides, "the branches give tensors of different shapes")
        if name == "scf.index_switch":
            return [self._unknown(None, kind) for kind in types]
        if name.startswith("layout.") and name not in ("layout.size", "layout.view"):
            return self._opaque(op, operands)
        return super()._evaluate(op, types, operands, loops)

    def _loop(self, op: ir.OpView, operands: list[Any]) -> Sequence[Any]:
        reason = "a loop changes the shape of its state"
        if name_of(op) == "scf.for":
            following = self.run(body_of(op), self._like([operands[0], *operands[3:]]), None)
            return self._alike([operands[3:], following], reason)
        before, after = (region.blocks[0] for region in op.regions)
        _, *results = self.run(before, self._like(operands), None)
        self._alike([operands, self.run(after, self._like(results), None)], reason)
        return self._like(results)

    def _alike(self, sides: Sequence[Sequence[Any]], reason: str) -> list[Any]:
        for first, *others in zip(*sides, strict=True):
            for other in others if isinstance(first, TensorNode) else ():
                with_shape(other, first.shape, reason)
        return self._like(sides[0])

    def _like(self, nodes: Sequence[Any]) -> list[Any]:
        return [
            self._unknown(*((x.shape, x.element) if isinstance(x, TensorNode) else (None, x.type)))
            for x in nodes
        ]

    def _unknown(self, shape: Shape | None, element: ir.Type) -> Any:
        """A tensor, or with no shape a scalar."""
        types = (tensor_type(shape or (), element),)
        tensor = OpaqueResult(Opaque("", (), (), types, None), 0)
        return extract(tensor, []) if shape is None else tensor
