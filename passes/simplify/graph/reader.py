"""Runs a function on symbolic values, and refuses what has no normal form."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

from ....dialects.algebra.size import Undecided
from ....dialects.algebra.symbols import Contradiction
from ....dialects.support.constants import constant_array
from ....dialects.support.diagnostics import error_at
from ....dialects.support.elements import DTYPES
from ....dialects.support.mlir import ir, linalg
from ....dialects.support.ops import (
    DYNAMIC,
    body_of,
    name_of,
    shape_of,
    tensor_type,
    type_shape,
    types_of,
)
from ....dialects.support.outlined import OUTLINED
from ....dialects.support.sizes import size_error
from ....dialects.targets.dots import IS_I7
from ...analysis.donations import callers_donations
from ...analysis.graph import COPY, HOST_OPS, LOOP, UPDATE
from . import linalg_ops, tensor_ops
from .assertions import Assertions
from .generics import elementwise, read, sinkable
from .nodes import (
    Argument,
    Boxed,
    Literal,
    Node,
    Opaque,
    OpaqueResult,
    ScalarNode,
    TensorNode,
    refusal,
)
from .requirements import require_equal
from .scalars import apply, arith, expand_affine, known, literal
from .views import constant, with_shape, zeros

_RULES = tensor_ops.RULES | linalg_ops.RULES
_AFFINE_COMBINERS = {"affine.apply": "", "affine.min": "minsi", "affine.max": "maxsi"}
_OPAQUE = COPY, UPDATE, *HOST_OPS
_SUPPORTED = "ongrain compiles linalg, tensor, arith, math and scf ops on tensors"
_MOST_TRIPS = 1024


def read_function(function: ir.OpView) -> tuple[list[TensorNode], list[Opaque]]:
    """Its results, and the calls that it makes for their effects."""
    signature = function.attributes["function_type"].value
    for kind in (*signature.inputs, *signature.results):
        if not isinstance(kind, ir.RankedTensorType):
            message = f"arguments and results must be ranked tensors, not {kind}"
            raise error_at(function, message, "pass a scalar as a tensor of rank 0")
    if len(function.regions[0].blocks) > 1:
        raise error_at(function, "branches between blocks are not supported", _SUPPORTED)
    is_entry = OUTLINED not in function.attributes
    reader, arguments = Reader(Assertions(is_entry, function if is_entry else None)), []
    donated = callers_donations(function)
    with function.location:
        for value in body_of(function).arguments:
            reader.check_type(value.type)
            if DYNAMIC in shape_of(value):
                message = f"an argument of type {value.type} has a size with no name"
                raise refusal(message, "run specialize-shapes first")
            node = Argument(value)
            arguments.append(zeros(node.shape, node.element) if 0 in node.shape else node)
            if value in donated:
                reader.donated.add(node)
    results = reader.run(body_of(function), arguments, None)
    reader.check_assertions()
    return results, reader.effects


class Reader:
    def __init__(self, assertions: Assertions) -> None:
        self._values: dict[ir.Value, Any] = {}
        self._supported: set[ir.Type] = set()
        self._assertions = assertions
        self._not_taken: list[ScalarNode] = []
        """For each branch that is being read, the condition under which it is not taken."""
        self.effects: list[Opaque] = []
        self.donated: set[Node] = set()
        """The caller's donated arguments, and what updates and loops may make of them in place."""
        self._overwrites: set[Node] = set()

    def run(
        self, block: ir.Block, arguments: Sequence[Any], loops: Sequence[ScalarNode] | None
    ) -> list[Any]:
        """What a block yields. `loops` is None outside the body of any op."""
        self._values.update(zip(block.arguments, arguments, strict=False))
        *ops, terminator = block
        for op in ops:
            with op.location:
                types = types_of(results := list(op.results))
                for kind in types:
                    self.check_type(kind)
                operands = [self._values[operand] for operand in op.operands]
                try:
                    values = self._evaluate(op, types, operands, loops)
                except (Undecided, Contradiction) as failure:
                    raise size_error(failure, "this op") from failure
                for result, kind, value in zip(results, types, values, strict=True):
                    if isinstance(value, TensorNode):
                        _check_shape(kind, value)
                    elif isinstance(value, ScalarNode) and loops is None:
                        value = sinkable(value)
                    self._values[result] = value
        return [self._values[operand] for operand in terminator.operands]

    def check_type(self, kind: ir.Type) -> None:
        if kind in self._supported:
            return
        if isinstance(kind, ir.RankedTensorType):
            supported = str(kind.element_type) in DTYPES and _is_scalar(kind.element_type)
        else:
            supported = _is_scalar(kind)
        if not supported:
            raise refusal(
                f"the type {kind} is not supported",
                "use ranked tensors of i1, i8 to i64, f16, bf16, f32 or f64",
            )
        self._supported.add(kind)

    def check_assertions(self) -> None:
        self.effects += self._assertions.checks(len(self.effects), self._overwrites)

    def _evaluate(
        self,
        op: ir.OpView,
        types: Sequence[ir.Type],
        operands: list[Any],
        loops: Sequence[ScalarNode] | None,
    ) -> Sequence[Any]:
        name, on_tensors = name_of(op), ir.RankedTensorType in map(type, types)
        if name == "arith.constant":
            return [_constant(op) if on_tensors else Literal(op.attributes["value"])]
        if on_tensors and loops is not None:
            if name == "tensor.from_elements" and len(operands) == 1:
                return [Boxed(shape_of(op.result), operands[0])]
            raise refusal(f"'{name}' makes a tensor inside another op's body", "move it outside")
        if name.startswith(("arith.", "math.")):
            return _arithmetic(op, operands)
        if name in _OPAQUE and op.parent.name == "func.func":
            return self._opaque(op, operands)
        if name in _RULES:
            return [_RULES[name](op, *operands)]
        if name in tensor_ops.GENERATORS:
            rule = tensor_ops.GENERATORS[name]
            return [rule(op, lambda indices: self.run(body_of(op), indices, ())[0], *operands)]
        if name == "linalg.index" and loops:
            return [loops[op.attributes["dim"].value]]
        if on_tensors and linalg.get_indexing_maps(op) is not None:
            return linalg_ops.Structured(op, operands, partial(self.run, body_of(op))).results()
        if name in _AFFINE_COMBINERS:
            return [_affine(op, operands)]
        if name == "scf.if":
            return self._branch(op, operands[0], loops)
        if name == "scf.for":
            return self._unrolled(op, operands, loops)
        if name == "cf.assert":
            self._assertions.add(operands[0], op.attributes["msg"].value, self._not_taken)
            return []
        raise refusal(f"'{name}' is not supported", _SUPPORTED)

    def _opaque(self, op: ir.OpView, operands: list[TensorNode]) -> list[TensorNode]:
        has_effects = "has_effects" in op.attributes and op.attributes["has_effects"].value
        if has_effects or name_of(op) == LOOP:  # A loop on bad data might never end.
            self.check_assertions()
        effect = len(self.effects) if has_effects else None
        attributes = tuple((name, op.attributes[name]) for name in op.attributes)
        shapes = [*map(shape_of, op.results)]
        if name_of(op) in (COPY, UPDATE, LOOP):
            shapes = [operand.shape for operand in operands]
        elements = (result.type.element_type for result in op.results)
        types = tuple(map(tensor_type, shapes, elements))
        node = Opaque(name_of(op), tuple(operands), attributes, types, effect)
        if has_effects:
            self.effects.append(node)
        results = [OpaqueResult(node, position) for position in range(len(node.types))]
        for base, result in zip(operands, results, strict=False):
            if node.name in (UPDATE, LOOP) and base in self.donated:
                self.donated.add(result)
                self._overwrites.add(node)
        return [zeros(each.shape, each.element) if 0 in each.shape else each for each in results]

    def _branch(
        self, op: ir.OpView, condition: ScalarNode, loops: Sequence[ScalarNode] | None
    ) -> Sequence[Any]:
        """Both sides run. That is safe, as later passes clamp indices and make division total."""
        taken = known(condition)
        if taken is not None:
            blocks = op.regions[0 if taken else 1].blocks
            return self.run(blocks[0], (), loops) if blocks else []
        sides, negation = [], arith("xori", condition, literal(1, condition.type))
        for region, not_taken in zip(op.regions, (negation, condition), strict=True):
            self._not_taken.append(not_taken)
            sides += [self.run(block, (), loops) for block in region]
            self._not_taken.pop()
        return [
            _lifted(lambda scalars: arith("select", *scalars), [condition, *pair])
            for pair in zip(*sides, strict=True)
        ]

    def _unrolled(
        self, op: ir.OpView, operands: list[Any], loops: Sequence[ScalarNode] | None
    ) -> Sequence[Any]:
        state = operands[3:]
        for trip in _trips(op, operands[:3]):
            state = self.run(body_of(op), [literal(trip, operands[0].type), *state], loops)
        return state


def _trips(loop: ir.OpView, bounds: Sequence[ScalarNode]) -> range:
    match [known(bound) for bound in bounds]:
        case [int(start), int(stop), int(step)] if step > 0 and stop - start <= _MOST_TRIPS * step:
            if "unsignedCmp" not in loop.attributes or min(start, stop) >= 0:
                return range(start, stop, step)
    message = f"a loop inside another op's body must have at most {_MOST_TRIPS} trips, known now"
    raise refusal(message, "make it a loop on whole tensors, or a reduction")


def _is_scalar(kind: ir.Type) -> bool:
    if isinstance(kind, ir.IntegerType):
        return bool(kind.is_signless)
    return isinstance(kind, ir.FloatType | ir.IndexType)


def _check_shape(kind: ir.RankedTensorType, tensor: TensorNode) -> None:
    if (shape := type_shape(kind)) != tensor.shape:
        for stated, found in zip(shape, tensor.shape, strict=True):
            if stated not in (found, DYNAMIC):
                require_equal(
                    found, stated, f"a tensor of shape {list(tensor.shape)} is not a {kind}"
                )


def _constant(op: ir.OpView) -> TensorNode:
    value = op.attributes["value"]
    dense = value if isinstance(value, ir.DenseElementsAttr) else None
    return constant(constant_array(op), op.result.type.element_type, dense)


def _affine(op: ir.OpView, operands: Sequence[ScalarNode]) -> ScalarNode:
    affine_map = op.attributes["map"].value
    dims, symbols = operands[: affine_map.n_dims], operands[affine_map.n_dims :]
    results = [expand_affine(result, dims, symbols) for result in affine_map.results]
    return reduce(partial(arith, _AFFINE_COMBINERS[name_of(op)]), results)


def _arithmetic(op: ir.OpView, operands: Sequence[Any]) -> list[Any]:
    # Flags that are not set are left out, so that the op equals one built without them.
    named = ((name, op.attributes[name]) for name in op.attributes)
    own = ((name, value) for name, value in named if "." not in name or name == IS_I7)
    attributes = tuple((name, value) for name, value in own if "<none>" not in str(value))
    types = tuple(getattr(result.type, "element_type", result.type) for result in op.results)
    operation = partial(apply, name_of(op), attributes=attributes, types=types)
    return [_lifted(partial(operation, position=n), operands) for n in range(len(types))]


def _lifted(
    operation: Callable[[tuple[ScalarNode, ...]], ScalarNode], operands: Sequence[Any]
) -> Any:
    """A scalar operation, on scalars or on each element of tensors."""
    shapes = [operand.shape for operand in operands if isinstance(operand, TensorNode)]
    elements = (
        read(with_shape(x, shapes[0], "the operands' shapes differ"))
        if isinstance(x, TensorNode)
        else x
        for x in operands
    )
    value = operation(tuple(elements))
    return elementwise(shapes[0], value) if shapes else value
