"""Writes a graph as the body of a function."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ....dialects.algebra.index import Index
from ....dialects.algebra.index_map import IndexMap, dims_of
from ....dialects.layout import size_value, view
from ....dialects.support.constants import create_constant
from ....dialects.support.entry import REORDERABLE
from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of, create, shape_of, tensor_type, type_shape
from ...support.generics import empty, fill, generic
from .generics import bare_loop, over_own_loops
from .nodes import (
    Argument,
    Concat,
    Constant,
    Elementwise,
    Extract,
    Literal,
    LoopIndex,
    Node,
    Opaque,
    OpaqueResult,
    Operation,
    Read,
    Reduced,
    Reduction,
    ScalarNode,
    SymbolicSize,
    TensorNode,
    View,
    postorder,
    scalars_in,
)


class Writer:
    def __init__(self, results: Sequence[TensorNode], effects: Sequence[Opaque]) -> None:
        self._results = results
        self.live = live = dict.fromkeys(postorder([*results, *effects]))
        uses = Counter([*results, *(used for node in live for used in node.inputs)])
        self.flattened = {
            piece
            for node in live
            if isinstance(node, Concat)
            for piece in node.pieces
            if isinstance(piece, Concat) and piece.axis == node.axis and uses[piece] == 1
        }
        for node in live:  # An outer concat stands for those that are flattened into it.
            for piece in filter(self.flattened.__contains__, node.inputs):
                node.locations += piece.locations
        # Work keeps the source's order, which bounds what is alive at once. Everything else
        # comes just before its first use.
        work = [node for node in live if _is_work(node)]
        self._order = list(postorder([*sorted(work, key=lambda node: node.serial), *results]))
        self._written: dict[Node, Any] = {}
        self._outs: dict[tuple[ir.Type, ScalarNode | None], ir.Value] = {}

    def replace_body(self, function: ir.OpView) -> None:
        block = body_of(function)
        *old, terminator = block
        for argument in block.arguments:  # Types are equal only if their sizes are spelt alike.
            argument.set_type(tensor_type(shape_of(argument), argument.type.element_type))
        with ir.InsertionPoint(terminator):
            for node in self._order:
                if not (isinstance(node, ScalarNode) or node in self.flattened or _is_splat(node)):
                    self._value(node)
            results = [self._value(result) for result in self._results]
        for position, result in enumerate(results):
            terminator.operands[position] = result
        signature = ir.FunctionType.get(
            [a.type for a in block.arguments], [r.type for r in results]
        )
        function.attributes["function_type"] = ir.TypeAttr.get(signature)
        for op in reversed(old):
            op.erase()

    def _value(self, node: Node) -> Any:
        if node not in self._written:
            with ir.Location.fused(list(node.locations)):
                self._written[node] = self._write(node)
        return self._written[node]

    def _write(self, node: Node) -> Any:
        match node:
            case Argument():
                return node.value
            case Literal():
                return self._scalar(node, {})
            case Constant(attribute=None):
                return create_constant(node.array, node.element, may_defer=True)
            case Constant():
                return create("arith.constant", [], [_type_of(node)], value=node.attribute).result
            case View():
                return view(self._value(node.source), node.map)
            case Concat():
                pieces = [self._value(piece) for piece in self._pieces(node)]
                return create("tensor.concat", pieces, [_type_of(node)], dim=node.axis).result
            case Elementwise():
                out = self._out(_type_of(node))
                return out if 0 in node.shape else self._generic([out], [node.body]).result
            case Reduced():
                return self._value(node.reduction).results[node.position]
            case Opaque():
                operands = [self._value(operand) for operand in node.operands]
                return create(node.name, operands, node.types, **dict(node.attributes))
            case OpaqueResult():
                return self._value(node.op).results[node.position]
        assert isinstance(node, Reduction)
        outs = [self._init(each.init) for each in node.recurrences]
        op = self._generic(outs, [each.update for each in node.recurrences], node)
        if node.elements is not None:
            op.attributes[REORDERABLE] = ir.UnitAttr.get()
        return op

    def _pieces(self, concat: Concat) -> list[TensorNode]:
        pieces, pending = [], list(reversed(concat.pieces))
        while pending:
            piece = pending.pop()
            if isinstance(piece, Concat) and piece in self.flattened:
                pending += reversed(piece.pieces)
            else:
                pieces.append(piece)
        return pieces

    def _init(self, init: TensorNode) -> ir.Value:
        if isinstance(init.uniform, Literal):
            return self._out(_type_of(init), init.uniform)
        return self._value(init)

    def _out(self, kind: ir.Type, filling: Literal | None = None) -> ir.Value:
        """A tensor.empty, or a fill of one."""
        if (kind, filling) not in self._outs:
            if filling is None:
                self._outs[kind, filling] = empty(type_shape(kind), kind.element_type)
            else:
                self._outs[kind, filling] = fill(self._value(filling), self._out(kind))
        return self._outs[kind, filling]

    def _generic(
        self,
        outs: Sequence[ir.Value],
        yielded: Sequence[ScalarNode],
        reduction: Reduction | None = None,
    ) -> ir.OpView:
        rank, reduced = outs[0].type.rank, reduction.reduced if reduction else ()
        loops = (*shape_of(outs[0]), *reduced)
        body = scalars_in([*((reduction and reduction.elements) or ()), *yielded])
        reads = [scalar for scalar in body if isinstance(scalar, Read)]
        inputs = [self._value(each.tensor) for each in reads]
        points = [each.coordinates for each in reads]
        for position, point in enumerate(points):
            if any(index.sizes for index in point):  # The maps of linalg take no symbols.
                own, index_map = over_own_loops(point)
                inputs[position] = view(inputs[position], index_map)
                points[position] = tuple(map(Index.of, own))

        sized = {bare_loop(index) for point in points for index in point}
        if unsized := [dim for dim in dims_of(loops)[rank:] if dim not in sized]:
            window = tensor_type([dim.extent for dim in unsized], outs[0].type.element_type)
            inputs.append(self._out(window))
            points.append(tuple(map(Index.of, unsized)))

        def compute(*arguments: ir.Value) -> list[ir.Value]:
            values: dict[ScalarNode, ir.Value] = dict(zip(reads, arguments, strict=False))
            if reduction:
                accumulators = [each.accumulator for each in reduction.recurrences]
                values.update(zip(accumulators, arguments[len(inputs) :], strict=True))
            for scalar in body:
                if scalar not in values:
                    values[scalar] = self._scalar(scalar, values)
            return [values[scalar] for scalar in yielded]

        maps = [IndexMap(loops, point) for point in points]
        return generic(inputs, maps, outs, compute, len(reduced))

    def _scalar(self, scalar: ScalarNode, values: dict[ScalarNode, ir.Value]) -> ir.Value:
        match scalar:
            case Literal():
                return create("arith.constant", [], [scalar.type], value=scalar.value).result
            case SymbolicSize():
                return size_value(scalar.value)
            case LoopIndex():
                return create("linalg.index", [], [scalar.type], dim=scalar.dim.position).result
            case Extract():
                operands = [self._value(scalar.tensor), *(values[i] for i in scalar.indices)]
                return create("tensor.extract", operands, [scalar.type]).result
        assert isinstance(scalar, Operation)
        operands = [values[operand] for operand in scalar.operands]
        op = create(scalar.name, operands, scalar.types, **dict(scalar.attributes))
        return op.results[scalar.position]


def _is_splat(node: Node) -> bool:
    return isinstance(node, TensorNode) and node.uniform is not None


def _is_work(node: Node) -> bool:
    return isinstance(node, Concat | Elementwise | Reduction | Opaque) and not _is_splat(node)


def _type_of(tensor: TensorNode) -> ir.RankedTensorType:
    return tensor_type(tensor.shape, tensor.element)
