"""From an ONNX graph to a StableHLO function, node by node."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ....dialects.constants import Array
from ....dialects.elements import element_type
from ....dialects.limits import MAX_OPS
from ....dialects.mlir import ir
from ....dialects.ops import add_block, create, tensor_type
from ....errors import CompileError
from ....passes.importing import first_error
from ....passes.signature import update_signature
from . import rules  # noqa: F401 (fills RULES)
from .functions import body_of_op, opsets_of, with_attributes
from .node import RULES, Node, Result, Value
from .tensor import DType, Tensor, constant, values_of

_MAX_INLINE_ELEMENTS = 256
"""A larger constant is a weight, which goes beside the IR and not through it."""
_MAX_DEPTH = 50
_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError)
"""What a rule raises when a node's attributes or operands are not what its op allows."""
_RANDOM = ("Random", "Bernoulli", "Multinomial")


@dataclass(frozen=True)
class _Scope:
    values: MutableMapping[str, Value]
    opsets: Mapping[str, int]
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    """Those of the node that called the function in whose body this is."""
    depth: int = 0


class Converter:
    """Writes @main at the current insertion point: its inputs first, then its weights."""

    def __init__(self, model: onnx.ModelProto, folder: Path | None) -> None:
        self.weights: dict[int, Array] = {}
        self._model, self._folder = model, folder
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self._scope, self._count = _Scope({}, opsets_of(model)), 0
        kind = ir.TypeAttr.get(ir.FunctionType.get([], []))
        self._main = create("func.func", regions=1, sym_name="main", function_type=kind)
        self._block = add_block(self._main)

    def add_input(self, name: str, shape: Sequence[int], dtype: DType, known: Array | None) -> None:
        sources = frozenset([name] if known is None else [])
        self._scope.values[name] = Value(self._argument(shape, dtype), known, sources)

    def convert(self) -> None:
        with ir.InsertionPoint(self._block):
            results = self._graph(self._model.graph, self._scope)
            create("func.return", values_of(result.tensor for result in results))
        update_signature(self._main)

    def _argument(self, shape: Sequence[int], dtype: DType) -> Tensor:
        kind = tensor_type(shape, element_type(dtype))
        return Tensor(self._block.add_argument(kind, ir.Location.unknown()))

    def _constant(self, data: Array) -> Value:
        if data.size <= _MAX_INLINE_ELEMENTS:
            return Value(constant(data), data)
        tensor = self._argument(data.shape, data.dtype)
        self.weights[len(self._block.arguments) - 1] = data
        return Value(tensor, data)

    def _array(self, stored: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        if isinstance(stored, onnx.SparseTensorProto):
            values, indices = self._array(stored.values), self._array(stored.indices)
            dense = np.zeros(tuple(stored.dims), values.dtype)
            (dense.flat if indices.ndim == 1 else dense)[tuple(np.atleast_2d(indices.T))] = values
            return dense
        if onnx.external_data_helper.uses_external_data(stored) and self._folder is None:
            hint = "pass the model's path, or load it with its data: onnx.load(path)"
            raise CompileError(f"the data of {stored.name!r} is in another file", hint=hint)
        try:
            return np.asarray(onnx.numpy_helper.to_array(stored, str(self._folder)))
        except (OSError, onnx.checker.ValidationError, *_MALFORMED) as failure:
            hint = "keep the files of external weights beside the model, as they were saved"
            raise CompileError(f"cannot read {stored.name!r}: {failure}", hint=hint) from None

    def _graph(self, graph: onnx.GraphProto, scope: _Scope) -> list[Value]:
        for stored in graph.initializer:
            scope.values[stored.name] = self._constant(self._array(stored))
        for sparse in graph.sparse_initializer:
            scope.values[sparse.values.name] = self._constant(self._array(sparse))
        return self._nodes(graph.node, [output.name for output in graph.output], scope)

    def _subgraph(
        self, outer: _Scope, graph: onnx.GraphProto, arguments: Sequence[Value]
    ) -> list[Value]:
        own = dict(zip((each.name for each in graph.input), arguments, strict=True))
        return self._graph(graph, replace(outer, values=ChainMap(own, outer.values)))

    def _nodes(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: _Scope
    ) -> list[Value]:
        for proto in nodes:
            label = proto.name or next(iter(proto.output), "")
            try:
                with ir.Location.current if scope.depth else ir.Location.name(label):
                    results = self._node(with_attributes(proto, scope.attributes), scope)
                if any(proto.output[len(results) :]):
                    raise ValueError(f"only its first {len(results)} outputs are supported")
            except (CompileError, ir.MLIRError, *_MALFORMED) as failure:
                raise _in_node(failure, proto.op_type, None if scope.depth else label) from None
            scope.values.update(zip(proto.output, results, strict=False))
        return [_find(scope, name) for name in outputs]

    def _node(self, proto: onnx.NodeProto, scope: _Scope) -> list[Value]:
        self._count += 1
        if self._count > MAX_OPS:
            hint = "compile the model in parts"
            raise CompileError(f"inlined, the model has more than {MAX_OPS:,} nodes", hint=hint)
        values = [_find(scope, name) if name else None for name in proto.input]
        if function := self._functions.get((proto.domain, proto.op_type, proto.overload)):
            return self._inline(function, function.attribute_proto, proto, values, scope)
        schema = _schema(proto, scope.opsets)
        node = Node(proto, scope.opsets, schema, values, partial(self._subgraph, scope))
        if proto.op_type == "Constant":
            return [self._constant(self._literal(node))]
        if schema.domain == "" and proto.op_type in RULES:
            return self._apply_rule(node)
        if function := body_of_op(node):
            defaults = [each.default_value for each in schema.attributes.values()]
            return self._inline(function, defaults, proto, values, scope)
        return self._fold(node)

    def _literal(self, node: Node) -> Array:
        [name] = [each.name for each in node.proto.attribute]
        if name in ("value", "sparse_value"):
            return self._array(node.attribute(name))
        data = np.asarray(node.attribute(name))
        return data if "string" in name else data.astype("f4" if "float" in name else "i8")

    def _apply_rule(self, node: Node) -> list[Value]:
        node.ignore("consumed_inputs")
        given = RULES[node.proto.op_type](node)
        for attribute in node.proto.attribute:
            if attribute.name not in node.read:
                raise ValueError(f"its attribute {attribute.name} is not supported")
        node.results = [self._result(r, node) for r in (given if type(given) is tuple else [given])]
        return node.results

    def _result(self, result: Result | Any, node: Node) -> Value:
        if isinstance(result, Value):
            return result
        if isinstance(result, np.ndarray):
            return self._constant(result)
        sources = frozenset().union(*(value.sources for value in node.values if value))
        return Value(result, None, sources, node)

    def _fold(self, node: Node) -> list[Value]:
        """An op with no rule will do on constants, as NonZero does in some exporters' `arange`."""
        if node.proto.op_type.startswith(_RANDOM):
            raise CompileError("random ops are not supported", hint="pass the numbers as an input")
        if any(value and value.sources for value in node.values):
            hint = "express it with other ops, or cut it out with onnx.utils.extract_model"
            raise CompileError("this op is not supported", hint=hint)
        for value in filter(None, node.values):
            value.evaluate()
        return [self._constant(np.asarray(array)) for array in node.run_reference()]

    def _inline(
        self,
        function: onnx.FunctionProto,
        defaults: Sequence[onnx.AttributeProto],
        call: onnx.NodeProto,
        values: Sequence[Value | None],
        outer: _Scope,
    ) -> list[Value]:
        if outer.depth > _MAX_DEPTH:
            raise ValueError("the function is recursive")
        given = {name: value for name, value in zip(function.input, values, strict=False) if value}
        absent = {name: "" for name in function.input if name not in given}
        nodes = [_renamed(node, absent) for node in function.node] if absent else function.node
        attributes = {each.name: each for each in (*defaults, *call.attribute) if each.type}
        scope = _Scope(given, {**outer.opsets, **opsets_of(function)}, attributes, outer.depth + 1)
        wanted = [inner for inner, name in zip(function.output, call.output, strict=False) if name]
        results = iter(self._nodes(nodes, wanted, scope))
        skipped = Value([])
        return [next(results) if name else skipped for name in call.output[: len(function.output)]]


def _renamed(node: onnx.NodeProto, names: Mapping[str, str]) -> onnx.NodeProto:
    renamed = onnx.NodeProto()
    renamed.CopyFrom(node)
    renamed.input[:] = [names.get(name, name) for name in node.input]
    return renamed


def _find(scope: _Scope, name: str) -> Value:
    if name not in scope.values:
        hint = "check the model with onnx.checker.check_model"
        raise CompileError(f"{name!r} is used before it is defined", hint=hint)
    return scope.values[name]


def _schema(proto: onnx.NodeProto, opsets: Mapping[str, int]) -> onnx.defs.OpSchema:
    domain = "" if proto.domain == "ai.onnx" else proto.domain
    try:
        schema = onnx.defs.get_schema(proto.op_type, opsets.get(domain, 1), domain)
    except onnx.defs.SchemaError:
        raise CompileError(
            f"opset {opsets.get(domain)} of {domain or 'ai.onnx'} has no such op that onnx knows",
            hint="export the model with standard ops, and without a runtime's own optimizations",
        ) from None
    if not schema.min_input <= len(proto.input) <= schema.max_input:
        raise ValueError(f"it cannot take {len(proto.input)} inputs")
    given = {attribute.name for attribute in proto.attribute}
    for name, attribute in schema.attributes.items():
        if attribute.required and name not in given:
            raise ValueError(f"its attribute {name} is missing")
    return schema


def _in_node(failure: Exception, op_type: str, label: str | None) -> CompileError:
    """The nodes in a function's body have no label that a user would know."""
    if isinstance(failure, ir.MLIRError):
        failure = CompileError(first_error(failure).message)
    error = failure if isinstance(failure, CompileError) else CompileError(str(failure))
    if not error.message.startswith(f"{op_type}: "):
        error.message = f"{op_type}{'' if label is None else f' node {label!r}'}: {error.message}"
    error.hint = error.hint or "check the inputs' shapes and types, or export the model again"
    return error
