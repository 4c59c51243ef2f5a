"""From an ONNX graph to a StableHLO function, node by node."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import onnx

from ....dialects.algebra.size import is_symbolic
from ....dialects.support.constants import Array
from ....dialects.support.diagnostics import node_location
from ....dialects.support.elements import element_type
from ....dialects.support.limits import MAX_OPS, MAX_RANK
from ....dialects.support.mlir import ir
from ....dialects.support.ops import add_block, create, tensor_type
from ....dialects.support.sizes import refusing_sizes
from ....errors import CompileError, StaticSizeError
from ....passes.importing.extents import current
from ....passes.importing.rewriting import first_error
from ....passes.support.signature import update_signature
from ..source import Source
from . import rules  # noqa: F401 (fills RULES)
from .blockers import Blockers, label_of, stand_ins
from .dimensions import Dimensions
from .finding import Finder
from .formulas import formulas_of
from .functions import body_of_op, has_body, opsets_of, with_attributes
from .node import CONTROL_FLOW, RULES, DependsOnData, Node, Result, Value
from .noise import Seed, Stream
from .parts import names_read, nodes_within
from .ratios import Ratio
from .schemas import check_against, find_schema, rule_name
from .tensor import INDEX, DType, Tensor, as_tensor, constant, values_of

_MAX_INLINE_ELEMENTS = 256
"""A larger constant is a weight, which goes beside the IR and not through it."""
_MAX_DEPTH = 50
_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RuntimeError)
"""What Python raises in a rule when a node's attributes or operands are not what its op allows."""
_CHECK_IT = "check the model with onnx.checker.check_model"
_NO_INFERENCE = onnx.shape_inference.InferenceError, onnx.checker.ValidationError
_CHECK_INPUTS = "check the inputs' shapes and types, or export the model again"
_SUPPORTED = "see docs/frontends.md for what is supported"


@dataclass(frozen=True)
class _Scope:
    values: MutableMapping[str, Value]
    opsets: Mapping[str, int]
    stream: Stream
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    """Those of the node that called the function in whose body this is."""
    depth: int = 0


class Converter:
    """Writes @main at the current insertion point: its inputs first, then its weights."""

    def __init__(self, model: onnx.ModelProto, file: Source, dimensions: Dimensions) -> None:
        self.weights: dict[int, Array] = {}
        self._model, self._file, self._dimensions = model, file.name, dimensions
        self._folder = file.path.parent if file.path else None
        self._functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        kind = ir.TypeAttr.get(ir.FunctionType.get([], []))
        self._main = create("func.func", regions=1, sym_name="main", function_type=kind)
        self._block = add_block(self._main)
        self._finder, self.seed = Finder(self._block), Seed(lambda: self._argument((), INDEX, ""))
        self._scope, self._count = _Scope({}, opsets_of(model), Stream(self.seed)), 0

    def add_input(self, name: str, shape: Sequence[int], dtype: DType, known: Array | None) -> None:
        sources = frozenset([name] if known is None else [])
        self._scope.values[name] = Value(
            self._argument(shape, dtype, f"input {name!r}"), known, sources
        )

    def convert(self) -> None:
        with ir.InsertionPoint(self._block):
            results = self._main_graph(self._model.graph, self._scope)
            for declared, result in zip(self._model.graph.output, results, strict=True):
                if not isinstance(result.content, Tensor):
                    raise CompileError(f"output {declared.name!r} is not a tensor", hint=_SUPPORTED)
            create("func.return", values_of(result.tensor for result in results))
        update_signature(self._main)

    def _argument(self, shape: Sequence[int], dtype: DType, label: str) -> Tensor:
        _check_tensor(shape, dtype, label)
        kind = tensor_type(shape, element_type(dtype))
        return Tensor(self._block.add_argument(kind, ir.Location.unknown()))

    def _constant(self, data: Array, label: str = "its value") -> Value:
        _check_tensor(data.shape, data.dtype, label)
        if data.size <= _MAX_INLINE_ELEMENTS:
            return Value(constant(data), data)
        tensor = self._argument(data.shape, data.dtype, label)
        self.weights[len(self._block.arguments) - 1] = data
        return Value(tensor, data)

    def _array(self, stored: onnx.TensorProto | onnx.SparseTensorProto) -> Array:
        if isinstance(stored, onnx.SparseTensorProto):
            values, indices = self._array(stored.values), self._array(stored.indices)
            try:
                dense = np.zeros(tuple(stored.dims), values.dtype)
                places = tuple(np.atleast_2d(indices.T))
                (dense.flat if indices.ndim == 1 else dense)[places] = values
            except _MALFORMED as failure:
                message = f"the indices of {stored.values.name!r} do not fit its shape and values"
                raise CompileError(message, hint=_CHECK_IT) from failure
            return dense
        is_external = onnx.external_data_helper.uses_external_data(stored)
        if is_external and self._folder is None:
            hint = "pass the model's path, or load it with its data: onnx.load(path)"
            raise CompileError(f"the data of {stored.name!r} is in another file", hint=hint)
        try:
            return np.asarray(onnx.numpy_helper.to_array(stored, str(self._folder)))
        except (OSError, onnx.checker.ValidationError, *_MALFORMED) as failure:
            if not is_external:
                message = f"the data of {stored.name!r} does not fit its shape and element type"
                raise CompileError(message, hint=_CHECK_IT) from failure
            hint = "keep the files of external weights beside the model, as they were saved"
            raise CompileError(f"cannot read {stored.name!r}: {failure}", hint=hint) from None

    def _initialize(self, graph: onnx.GraphProto, scope: _Scope) -> None:
        sparse = [(each.values.name, each) for each in graph.sparse_initializer]
        for name, stored in [(each.name, each) for each in graph.initializer] + sparse:
            scope.values[name] = self._constant(self._array(stored), f"the initializer {name!r}")

    def _main_graph(self, graph: onnx.GraphProto, scope: _Scope) -> list[Value]:
        """It goes on past a refusal, to find the others."""
        self._initialize(graph, scope)
        blockers, shapeless = Blockers(self._file), set[str]()
        for proto in graph.node:
            if shapeless and not shapeless.isdisjoint(names_read(proto)):
                blockers.unchecked += 1
                self._note_missing_rules(proto, blockers)
            else:
                try:
                    self._finder.node = f"{proto.op_type} node {label_of(proto)!r}"
                    self._convert(proto, scope)
                    continue
                except CompileError as error:
                    error.message = error.message.removeprefix(f"{proto.op_type}: ")
                    blockers.add(proto, proto, error)
                if self._count > MAX_OPS:
                    break
                with suppress(CompileError, *_MALFORMED, *_NO_INFERENCE):
                    scope.values.update(
                        stand_ins(proto, find_schema(proto, scope.opsets), scope.values)
                    )
            shapeless.update(name for name in proto.output if name and name not in scope.values)
        if blockers.errors:
            raise blockers.as_error(graph)
        return [_find(scope, output.name) for output in graph.output]

    def _note_missing_rules(self, outermost: onnx.NodeProto, blockers: Blockers) -> None:
        pending, seen = list(nodes_within(outermost)), set()
        for proto in pending:
            if function := self._functions.get(
                key := (proto.domain, proto.op_type, proto.overload)
            ):
                if key not in seen:
                    pending += (inner for node in function.node for inner in nodes_within(node))
                seen.add(key)
                continue
            try:
                schema = find_schema(proto, self._scope.opsets)
            except CompileError as error:
                blockers.add(outermost, proto, error)
                continue
            is_known = rule_name(schema) in RULES or has_body(schema) or schema.name == "Constant"
            if not is_known:
                blockers.add(outermost, proto, _without_rule())

    def _subgraph(
        self,
        outer: _Scope,
        stream: Stream,
        graph: onnx.GraphProto,
        arguments: Sequence[Value],
        trip: Tensor | None = None,
    ) -> list[Value]:
        own = dict(zip((each.name for each in graph.input), arguments, strict=True))
        scope = replace(outer, values=ChainMap(own, outer.values), stream=stream.on(trip))
        self._initialize(graph, scope)
        return self._nodes(graph.node, [output.name for output in graph.output], scope)

    def _standard(
        self,
        outer: _Scope,
        op_type: str,
        *operands: Tensor | Value | Array | None,
        outputs: int = 1,
        **given: Any,
    ) -> list[Tensor]:
        values: dict[str, Value] = {}
        for position, x in enumerate(operands):
            if isinstance(x, Tensor):
                values[str(position)] = Value(x, sources=frozenset([CONTROL_FLOW]))
            elif x is not None:
                values[str(position)] = x if isinstance(x, Value) else self._constant(x)
        inputs = [name * (name in values) for name in map(str, range(len(operands)))]
        proto = onnx.helper.make_node(op_type, inputs, [f"y{n}" for n in range(outputs)], **given)
        opsets = {"": onnx.defs.onnx_opset_version()}
        scope = _Scope(values, opsets, outer.stream, depth=outer.depth + 1)
        return [result.tensor for result in self._nodes([proto], proto.output, scope)]

    def _nodes(
        self, nodes: Sequence[onnx.NodeProto], outputs: Sequence[str], scope: _Scope
    ) -> list[Value]:
        for proto in nodes:
            try:
                self._convert(proto, scope)
            except CompileError as error:
                _name_node(error, proto, scope)
                raise
        return [_find(scope, name) for name in outputs]

    def _convert(self, proto: onnx.NodeProto, scope: _Scope) -> None:
        place = ir.Location.current if scope.depth else node_location(self._file, label_of(proto))
        try:
            with place, refusing_sizes("it"):
                results = self._node(with_attributes(proto, scope.attributes), scope)
                self._dimensions.settle()
        except StaticSizeError as error:
            if sources := self._finder.sources_of(error.symbols):
                raise DependsOnData(sources) from error
            raise
        except (ir.MLIRError, *_MALFORMED) as failure:
            raise _as_error(failure, proto, scope) from failure
        if any(proto.output[len(results) :]):
            raise CompileError(f"only its first {len(results)} outputs are supported")
        scope.values.update(zip(proto.output, results, strict=False))

    def _node(self, proto: onnx.NodeProto, scope: _Scope) -> list[Value]:
        self._count += 1
        if self._count > MAX_OPS:
            hint = "compile the model in parts"
            raise CompileError(f"inlined, the model has more than {MAX_OPS:,} nodes", hint=hint)
        values = [_find(scope, name) if name else None for name in proto.input]
        if function := self._functions.get((proto.domain, proto.op_type, proto.overload)):
            return self._inline(function, function.attribute_proto, proto, values, scope)
        check_against(schema := find_schema(proto, scope.opsets), proto)
        stream = scope.stream.of(proto)
        helpers = partial(self._subgraph, scope, stream), partial(self._standard, scope)
        node = Node(proto, scope.opsets, schema, values, *helpers, self._finder, stream)
        if proto.op_type == "Constant":
            return [self._constant(self._literal(node))]
        if rule_name(schema) in RULES:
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
        given = RULES[rule_name(node.schema)](node)
        for attribute in node.proto.attribute:
            if attribute.name not in node.read:
                raise CompileError(f"its attribute {attribute.name} is not supported")
        node.results = [self._result(r, node) for r in (given if type(given) is tuple else [given])]
        is_computed = all(result.node is node for result in node.results)
        if is_computed and node.results[0].sizes and (formulas := formulas_of(node)):
            return list(map(self._with_formulas, node.results, formulas))
        return node.results

    def _result(self, result: Result | Any, node: Node) -> Value:
        if isinstance(result, Value):
            return result
        if isinstance(result, np.ndarray):
            return self._sizes(result, INDEX) if result.dtype == object else self._constant(result)
        inputs = list(filter(None, node.values))
        if sources := frozenset().union(*(value.sources for value in inputs)):
            return Value(result, None, sources, node)
        return Value(result, node=node, sizes=frozenset().union(*(value.sizes for value in inputs)))

    def _sizes(self, formulas: Array, dtype: DType) -> Value:
        formulas = np.array(current(formulas.flat), object).reshape(formulas.shape)
        if sizes := frozenset(filter(is_symbolic, formulas.flat)):
            return Value(as_tensor(formulas, dtype), sizes=sizes, symbolic=formulas)
        return self._constant(formulas.astype(dtype))

    def _with_formulas(self, value: Value, formulas: Array) -> Value:
        """A float is still computed as the model says, unless the sizes have cancelled out."""
        if not value.tensor.is_float:
            return self._sizes(formulas, value.tensor.dtype)
        numbers = [x.as_number() if isinstance(x, Ratio) else x for x in formulas.flat]
        if any(isinstance(each, Ratio) for each in numbers):
            value.symbolic = formulas
            return value
        return self._constant(np.array(numbers, value.tensor.dtype).reshape(formulas.shape))

    def _fold(self, node: Node) -> list[Value]:
        """An op with no rule will do on constants."""
        if any(value and value.sources for value in node.values):
            raise _without_rule()
        return [self._constant(np.asarray(array)) for array in node.folded()]

    def _inline(
        self,
        function: onnx.FunctionProto,
        defaults: Sequence[onnx.AttributeProto],
        call: onnx.NodeProto,
        values: Sequence[Value | None],
        outer: _Scope,
    ) -> list[Value]:
        if outer.depth > _MAX_DEPTH:
            raise CompileError("the function is recursive")
        given = {name: value for name, value in zip(function.input, values, strict=False) if value}
        absent = {name: "" for name in function.input if name not in given}
        nodes = [_renamed(node, absent) for node in function.node] if absent else function.node
        attributes = {each.name: each for each in (*defaults, *call.attribute) if each.type}
        opsets = {**outer.opsets, **opsets_of(function)}
        scope = _Scope(given, opsets, outer.stream.of(call), attributes, outer.depth + 1)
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
        raise CompileError(f"{name!r} is used before it is defined", hint=_CHECK_IT)
    return scope.values[name]


def _check_tensor(shape: Sequence[int], dtype: DType, label: str) -> None:
    if len(shape) > MAX_RANK:
        message = f"{label} has rank {len(shape)}, and the limit is {MAX_RANK}"
        raise CompileError(message, hint="merge some dimensions")
    try:
        element_type(dtype)
    except ValueError:
        kind = "string" if dtype.kind in "OSU" else dtype
        message = f"{label}: elements of type {kind} are not supported"
        raise CompileError(message, hint=_SUPPORTED) from None


def _as_error(failure: Exception, proto: onnx.NodeProto, scope: _Scope) -> CompileError:
    """Where Python or NumPy has refused, its words would say less than the node itself."""
    if isinstance(failure, ir.MLIRError):
        return CompileError(first_error(failure).message, hint=_CHECK_INPUTS)
    contents = (scope.values[name].content for name in proto.input if name in scope.values)
    parts = [
        f"{x.dtype}{list(x.shape)}" if isinstance(x, Tensor) else "a sequence" for x in contents
    ]
    for each in proto.attribute:
        if each.type in (each.INT, each.INTS, each.FLOAT, each.FLOATS, each.STRING):
            parts.append(f"{each.name}={onnx.helper.get_attribute_value(each)!r:.80}")
    message = f"these inputs and attributes do not fit the op: {', '.join(parts):.600}"
    return CompileError(message, hint=_CHECK_INPUTS)


def _name_node(error: CompileError, proto: onnx.NodeProto, scope: _Scope) -> None:
    """The nodes in a function's body have no label that a user would know."""
    label = "" if scope.depth else f" node {label_of(proto)!r}"
    if not error.message.startswith(f"{proto.op_type}: "):
        error.message = f"{proto.op_type}{label}: {error.message}"


def _without_rule() -> CompileError:
    return CompileError("this op is not supported", hint=_SUPPORTED)
