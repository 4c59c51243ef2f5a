"""Gives each `?` in StableHLO the name of its size, from those of the arguments.

Upstream's refinement knows only numbers. Here the ops are visited in order. Those that compute
shapes are evaluated as sizes, those that take shapes as operands are built again by the tensor
builder, and the others get their results' types in place. Each requires what it needs.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ....dialects.algebra.index_map import Shape
from ....dialects.algebra.size import Size, ceil_div
from ....dialects.support.attributes import from_attribute
from ....dialects.support.diagnostics import error_at
from ....dialects.support.entry import entry_function
from ....dialects.support.mlir import ir
from ....dialects.support.ops import (
    DYNAMIC,
    attributes_of,
    body_of,
    create,
    name_of,
    nested_ops,
    shape_of,
    tensor_type,
    terminator_of,
)
from ....dialects.support.sizes import current_symbols, refusing_sizes
from ....errors import CompileError
from ...support.regions import is_tensor
from ...support.signature import is_dynamic, is_named, update_signature
from .. import tensors
from ..extents import (
    Span,
    any_symbolic,
    common_shape,
    current,
    require_alike,
    require_at_least,
    require_equal,
)
from ..indexed.building import Point, Terms, at, number, pointwise
from ..indexed.orders import position_at
from ..rewriting import dialect_of, lower, refuse, source_name
from ..stablehlo.indexed import as_results
from ..stablehlo.tuples import expand_tuple_element
from .deferred import expand_deferred, is_deferred
from .result_shapes import result_shapes
from .shape_arithmetic import Made, ShapeArithmetic, holds_sizes
from .size_names import named

Values = Sequence[ir.Value]

_BROADCASTING = "chlo.broadcast_"
_AGREE = "give the arguments shapes that agree with each other and with the graph"


def infer_shapes(module: ir.Module) -> None:
    function = entry_function(module)
    if any(name_of(op) == "shape.assuming" for op in nested_ops(function)):
        # What it assumes is required here anyway.
        lower(module, "func.func(remove-shape-constraints)", "canonicalize")
    lower(module, "func.func(stablehlo-legalize-deprecated-ops{fail-on-unused=false})")
    unnamed = (x for op in nested_ops(function) for x in op.results if _is_unnamed(x))
    inference = _Inference(set(unnamed))
    inference.visit(body_of(function))
    for op in reversed(inference.replaced):
        op.erase()
    results = (value for op in nested_ops(function) for value in op.results)
    for value in (*body_of(function).arguments, *results):
        if is_named(value.type):  # CHLO's lowering wants one type for one shape.
            value.set_type(named(value.type, shape_of(value)))
    update_signature(function)
    lower(module, "trivial-dce", "symbol-dce")


def _is_unnamed(value: ir.Value) -> bool:
    return is_dynamic(value.type) and not holds_sizes(value)


def _takes_sizes(op: ir.OpView) -> bool:
    return is_deferred(op) or ("dynamic_" in name_of(op) and name_of(op) in _REBUILT)


def _is_assertion(op: ir.OpView) -> bool:
    is_call = name_of(op) == "stablehlo.custom_call"
    return is_call and op.attributes["call_target_name"].value == "shape_assertion"


class _Inference:
    def __init__(self, unnamed: set[ir.Value]) -> None:
        self._open = unnamed
        """The values whose sizes the source left open, so that nothing is required of them yet."""
        self.known = ShapeArithmetic()
        self.replaced: list[ir.OpView] = []

    def visit(self, block: ir.Block) -> None:
        for op in list(block):
            with ir.InsertionPoint(op), op.location, refusing_sizes(source_name(op)):
                self.known.evaluate(op)
                if _is_assertion(op):
                    self._assertion(op)
                elif name_of(op) in ("stablehlo.case", "stablehlo.if", "stablehlo.while"):
                    self._control_flow(op)
                elif _takes_sizes(op) or not self._open.isdisjoint((*op.operands, *op.results)):
                    self._infer(op)

    def sizes(self, value: ir.Value) -> list[Size]:
        sizes: list[Any] = self.known[value].reshape(-1).tolist() if holds_sizes(value) else [None]
        if None in sizes:
            raise _DependsOnData
        return sizes

    def _infer(self, op: ir.OpView) -> None:
        try:
            is_broadcasting = name_of(op).startswith(_BROADCASTING)
            rebuild = _broadcasting if is_broadcasting else _REBUILT.get(name_of(op))
            if rebuild and (values := rebuild(op, self)) is not None:
                return self._replace(op, values)
        except _DependsOnData:
            message = f"the shape of this {source_name(op)} stays dynamic: {op.results[0].type}"
            hint = "sizes may depend on the arguments' shapes, not on their data"
            raise error_at(op, message, hint) from None
        except CompileError as problem:
            raise problem if problem.location else error_at(op, problem.message, _AGREE) from None
        if dialect_of(op) in ("stablehlo", "chlo") and (shapes := result_shapes(op)) is not None:
            self._set_shapes(op, op.results, shapes)
        elif any(map(_is_unnamed, op.results)):
            raise refuse(op)

    def _replace(self, op: ir.OpView, values: Values) -> None:
        """The values may come from one new op, whose results are still to be named."""
        if any(map(_is_unnamed, values)):
            self._infer(values[0].owner.opview)
        for old, new in zip(op.results, values, strict=True):
            _check_declared(op, old, shape_of(new))
            if old in self._open:
                self._open.add(new)
            old.replace_all_uses_with(new)
        self.replaced.append(op)

    def _set_shapes(self, op: ir.OpView, values: Values, shapes: Sequence[Shape]) -> None:
        for value, shape in zip(values, shapes, strict=True):
            _check_declared(op, value, shape)
            if is_dynamic(value.type):
                value.set_type(tensor_type(current(shape), value.type.element_type))
                self._open.add(value)

    def _control_flow(self, op: ir.OpView) -> None:
        blocks = [region.blocks[0] for region in op.regions]
        if is_loop := name_of(op) == "stablehlo.while":
            self._enter_loop(op, blocks)
        for block in blocks:
            self.visit(block)
        sides = [list(terminator_of(block).operands) for block in blocks[is_loop:]]
        sides = [list(op.operands)] * is_loop + sides
        for result, *values in zip(op.results, *sides, strict=True):
            if is_tensor(values[0]):
                why = "since a loop's state keeps its shape" if is_loop else "as branches give them"
                require_alike(list(map(shape_of, values)), why)
                self._set_shapes(op, [result], [shape_of(values[0])])

    def _enter_loop(self, op: ir.OpView, blocks: Sequence[ir.Block]) -> None:
        following = terminator_of(blocks[1]).operands
        for place, first in enumerate(op.operands):
            inside = [block.arguments[place] for block in blocks]
            if is_tensor(first):
                self._set_shapes(op, inside, [shape_of(first)] * 2)
            if holds_sizes(first) and following[place] == inside[1]:
                for value in (*inside, op.results[place]):
                    self.known[value] = self.known[first]

    def _assertion(self, op: ir.OpView) -> None:
        """One that is no comparison of sizes is checked as the program runs."""
        if op.results or not op.operands or not holds_sizes(op.operands[0]):
            return
        match Made(op.operands[0]):
            case Made("EQ" | "GE" | "GT" | "LE" | "LT" as direction, [left, right]):
                try:
                    [first], [second] = self.sizes(left.value), self.sizes(right.value)
                except (_DependsOnData, ValueError):
                    return
                self._require(direction, first, second, self.known.division(left))
                self.replaced.append(op)

    def _require(
        self, direction: str, first: Size, second: Size, division: tuple[Size, Size] | None
    ) -> None:
        symbols, why = current_symbols(), "as the function was exported"
        if direction == "EQ" and division and second == 0:
            size, unit = division
            symbols.require_multiple(size, unit, f"{size} is a multiple of {unit}, {why}")
        elif direction == "EQ":
            symbols.require_equal(first, second, f"{first} equals {second}, {why}")
        else:
            size, limit = (first, second) if direction[0] == "G" else (second, first)
            limit += direction[1] == "T"
            symbols.require_at_least(size, limit, f"{size} is at least {limit}, {why}")


class _DependsOnData(Exception):
    pass


def _check_declared(op: ir.OpView, value: ir.Value, shape: Shape) -> None:
    if not is_tensor(value):
        return
    fits = value.type.rank == len(shape)
    for declared, found in zip(shape_of(value), shape, strict=False):
        if declared != DYNAMIC:
            fits &= declared == found or any_symbolic([declared, found])
            require_equal(found, declared, f"as the type of {source_name(op)} says")
    if not fits:
        raise error_at(op, f"a tensor of shape {list(shape)} is not a {value.type}", _AGREE)


def _listed(op: ir.OpView, *keys: str) -> list[Sequence[int]]:
    return [from_attribute(op.attributes[key]) for key in keys]


def _stated(op: ir.OpView, inference: _Inference) -> Sequence[Size]:
    """The result's shape, which is either static or the last operand."""
    is_static = op.result.type.has_rank and op.result.type.has_static_shape
    return shape_of(op.result) if is_static else inference.sizes(op.operands[-1])


def _reshape(op: ir.OpView, inference: _Inference) -> Values:
    return [tensors.reshape(op.operands[0], _stated(op, inference))]


def _broadcast(op: ir.OpView, inference: _Inference) -> Values:
    [kept] = _listed(op, "broadcast_dimensions")
    return [tensors.broadcast(op.operands[0], _stated(op, inference), kept)]


def _broadcasting(op: ir.OpView, _: _Inference) -> Values:
    """CHLO's binary ops, which broadcast as NumPy does."""
    name, shape = name_of(op).removeprefix(_BROADCASTING), common_shape(map(shape_of, op.operands))
    least = min(operand.type.rank for operand in op.operands)
    trailing = list(range(len(shape) - least, len(shape)))
    if list(op.attributes.get("broadcast_dimensions", trailing)) != trailing:
        raise refuse(op)
    operands = [tensors.expand(operand, shape) for operand in op.operands]
    attributes = {
        key: ir.Attribute.parse(str(op.attributes[key]).replace("#chlo", "#stablehlo"))
        for key in ("comparison_direction", "compare_type")
        if key in op.attributes
    }
    dialect = "stablehlo" if op.context.is_registered_operation(f"stablehlo.{name}") else "chlo"
    result = tensor_type(current(shape), tensors.element_of(op.result))
    return [create(f"{dialect}.{name}", operands, [result], **attributes).result]


def _iota(op: ir.OpView, inference: _Inference) -> Values:
    axis, element = op.attributes["iota_dimension"].value, tensors.element_of(op.result)
    return [tensors.iota(_stated(op, inference), axis, element)]


def _between(source: ir.Value, *box: Sequence[Size]) -> Values:
    spans = [Span(a, ceil_div(b - a, step), step) for a, b, step in zip(*box, strict=True)]
    return [tensors.sliced(source, spans)]


def _real_dynamic_slice(op: ir.OpView, inference: _Inference) -> Values:
    """Data may give its starts, if its shape is static or its limits are the starts plus sizes."""
    source, starts, limits, strides = op.operands
    steps = inference.sizes(strides)
    if None not in inference.known[starts] and None not in inference.known[limits]:
        return _between(source, inference.sizes(starts), inference.sizes(limits), steps)
    match Made(limits):
        case Made("add", [first, lengths]) if first.value == starts:
            shape = list(map(ceil_div, inference.sizes(lengths.value), steps))
        case _ if not is_dynamic(op.result.type):
            shape = list(shape_of(op.result))
        case _:
            raise _DependsOnData
    for extent, count, step in zip(shape_of(source), shape, steps, strict=True):
        require_at_least(extent, Span(0, count, step).end, "so that a slice lies inside its tensor")
    bits, corner = tensors.without_sign(source), inference.known[starts].tolist()

    def element(point: Point) -> Terms:
        first = (position_at(starts, [number(n)]) if x is None else x for n, x in enumerate(corner))
        return [at(bits, [i * step + x for i, step, x in zip(point, steps, first, strict=True)])]

    return as_results(pointwise(current(shape), element), op)


def _pad(op: ir.OpView, columns: Sequence[Sequence[Size]]) -> Values:
    return [tensors.pad(op.operands[0], op.operands[1], list(zip(*columns, strict=True)))]


def _dynamic_pad(op: ir.OpView, inference: _Inference) -> Values | None:
    if is_dynamic(op.result.type):
        return _pad(op, list(map(inference.sizes, op.operands[2:])))
    return None


def _dot(op: ir.OpView, _: _Inference) -> Values:
    batched, summed = tensors.dot_axes(op)
    left, right = op.operands
    return [tensors.dot(left, right, batched, summed, tensors.element_of(op.result))]


def _plain(op: ir.OpView, inference: _Inference, name: str, key: str) -> Values:
    """An op's form that has an attribute in the place of its last operand."""
    attributes = attributes_of(op) | tensors.amounts(**{key: inference.sizes(op.operands[2])})
    return [create(name, op.operands[:2], [op.result.type], **attributes).result]


def _custom_call(call: ir.OpView, inference: _Inference) -> Values | None:
    """Some of its operands may only be its results' shapes."""
    attributes = attributes_of(call)
    if (places := attributes.pop("indices_of_shape_operands", None)) is None:
        return expand_deferred(
            call, lambda value: np.array(inference.sizes(value), object).reshape(value.type.shape)
        )
    places, operands = list(places), list(call.operands)
    types = [
        tensor_type(inference.sizes(operands[place]), tensors.element_of(result))
        for place, result in zip(places, call.results, strict=True)
    ]
    if "operand_layouts" in attributes:
        layouts = enumerate(attributes["operand_layouts"])
        attributes["operand_layouts"] = [layout for n, layout in layouts if n not in places]
    kept = [operand for n, operand in enumerate(operands) if n not in places]
    sized = create(name_of(call), kept, types, **attributes)
    with ir.InsertionPoint(sized):
        if (values := _custom_call(sized, inference)) is not None:
            sized.erase()
    return list(sized.results) if values is None else values


_REBUILT: dict[str, Callable[[ir.OpView, _Inference], Values | None]] = {
    "chlo.constant_like": lambda op, _: [
        tensors.like(op.attributes["value"].value, op.operands[0])
    ],
    "stablehlo.broadcast_in_dim": _broadcast,
    "stablehlo.concatenate": lambda op, _: [
        tensors.concatenate(list(op.operands), op.attributes["dimension"].value)
    ],
    "stablehlo.custom_call": _custom_call,
    "stablehlo.dot_general": _dot,
    "stablehlo.dynamic_broadcast_in_dim": _broadcast,
    "stablehlo.dynamic_conv": partial(_plain, name="stablehlo.convolution", key="padding"),
    "stablehlo.dynamic_gather": partial(_plain, name="stablehlo.gather", key="slice_sizes"),
    "stablehlo.dynamic_iota": _iota,
    "stablehlo.dynamic_pad": _dynamic_pad,
    "stablehlo.dynamic_reshape": _reshape,
    "stablehlo.get_tuple_element": lambda op, _: expand_tuple_element(op),
    "stablehlo.pad": lambda op, _: _pad(
        op, _listed(op, "edge_padding_low", "edge_padding_high", "interior_padding")
    ),
    "stablehlo.real_dynamic_slice": _real_dynamic_slice,
    "stablehlo.reshape": _reshape,
    "stablehlo.reverse": lambda op, _: [tensors.reverse(*op.operands, *_listed(op, "dimensions"))],
    "stablehlo.slice": lambda op, _: _between(
        op.operands[0], *_listed(op, "start_indices", "limit_indices", "strides")
    ),
    "stablehlo.transpose": lambda op, _: [
        tensors.transpose(*op.operands, *_listed(op, "permutation"))
    ],
    "tensor.cast": lambda op, _: None if holds_sizes(op.result) else list(op.operands),
}
