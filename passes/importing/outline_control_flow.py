"""Turns each loop and conditional into one op that runs outlined bodies, each compiled by itself.

A loop is rotated: its condition is computed once before it, and then at the end of each trip, where
it can share a kernel with the body. Its state is donated to the body, so it is updated in place
wherever an entry's argument would be. Scalars cross a body's edge as tensors of rank 0.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.algebra.size import hint
from ...dialects.layout import layout_attribute
from ...dialects.support.diagnostics import error_at
from ...dialects.support.elements import integer
from ...dialects.support.entry import ARGUMENTS, DONATED, entry_function, set_signature_attributes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import (
    add_block,
    body_of,
    create,
    defining_op,
    name_of,
    nested_ops,
    shape_of,
    type_shape,
    types_of,
)
from ...dialects.support.outlined import OUTLINED
from ..analysis.graph import BRANCH, LOOP
from ..arithmetic.scalar import Scalar
from ..support.base import Pass
from ..support.regions import boxed, boxed_type, inline, is_tensor, unboxed
from ..support.signature import is_dynamic, update_signature
from ..support.upstream import run_upstream
from .indexed.building import number
from .shapes.name_sizes import name_sizes

Values = list[ir.Value]

_SMALL_CONSTANT = 4096
"""In elements. A larger one that several functions read is passed to them."""
_FREE = "layout.size", "tensor.empty"
_DEEPEST = 10
"""Each loop may list the launches inside it twice, once for each of its two buffers."""


@dataclass(frozen=True)
class OutlineControlFlow(Pass):
    """Moves the bodies of loops and conditionals into functions of their own."""

    name = "outline-control-flow"

    def run(self, module: ir.Module) -> None:
        function = entry_function(module)
        if any(map(_is_control_flow, body_of(function))):
            run_upstream(function, "canonicalize")  # It drops the state that never changes.
            name_sizes(function)
            _Outliner(function).flatten(body_of(function))


def _is_control_flow(op: ir.OpView) -> bool:
    """A conditional on scalars alone is left to become a select."""
    if name_of(op) == "scf.if":
        inner = (value for each in nested_ops(op) for value in each.results)
        return any(map(is_tensor, inner)) or any(map(_has_effects, nested_ops(op)))
    return name_of(op) in ("scf.for", "scf.while", "scf.index_switch")


def _has_effects(op: ir.OpView) -> bool:
    flag = op.attributes.get("has_effects")
    return name_of(op) == "cf.assert" or bool(flag and flag.value)


class _Outliner:
    def __init__(self, entry: ir.OpView) -> None:
        self._entry = entry
        self._names: dict[Hashable, ir.Attribute] = {}
        self._depth = 0

    def flatten(self, block: ir.Block) -> None:
        rules = {"scf.for": self._for, "scf.while": self._while}
        # Rotating a loop brings what its condition holds out into this block.
        while pending := list(filter(_is_control_flow, block)):
            for op in pending:
                with ir.InsertionPoint(op), op.location:
                    values = rules.get(name_of(op), self._branch)(op)
                for old, new in zip(op.results, values, strict=True):
                    old.replace_all_uses_with(new)
                op.erase()

    def _while(self, op: ir.OpView) -> Values:
        before, after = (region.blocks[0] for region in op.regions)
        first = inline(before, list(op.operands))
        return self._loop(op, first, lambda state: inline(before, inline(after, state[1:])))[1:]

    def _for(self, op: ir.OpView) -> Values:
        (start, stop, step), initial = map(Scalar, op.operands[:3]), list(op.operands)[3:]
        below = "ult" if "unsignedCmp" in op.attributes else "slt"

        def trip(state: Values) -> Values:
            return [(Scalar(state[0]) + step).value, *inline(body_of(op), state)]

        def flagged(state: Values) -> Values:
            return [Scalar(state[0]).compare(below, stop).value, *state]

        bounds = [start.literal, stop.literal, step.literal]
        is_counted = None not in bounds and bounds[2] > 0 and below == "slt"
        if not (is_counted and bounds[1] - bounds[0] < 1 << 63):
            first = flagged([start.value, *initial])
            return self._loop(op, first, lambda state: flagged(trip(state[1:])))[2:]
        trips = len(range(*bounds))
        if any(body_of(op).arguments[0].uses):
            return self._loop(op, [start.value, *initial], trip, trips=trips)[1:]
        return self._loop(
            op, initial, lambda s: inline(body_of(op), [start.value, *s]), trips=trips
        )

    def _loop(
        self, op: ir.OpView, initial: Values, trip: Callable[[Values], Values], **trips: int
    ) -> Values:
        if self._depth == _DEEPEST:
            message = f"loops are nested more than {_DEEPEST} deep"
            raise error_at(op, message, "merge some into one loop, with one counter")
        self._depth += 1
        outlined = self._outline(initial, trip)
        self._depth -= 1
        others = _close([outlined], op)
        given = [{DONATED: ir.UnitAttr.get()}] * len(initial) + [{}] * len(others)
        set_signature_attributes(outlined, ARGUMENTS, given)
        operands = [*initial, *others]
        return _run(LOOP, op, operands, types_of(initial), callee=self._name(outlined), **trips)

    def _branch(self, op: ir.OpView) -> Values:
        """The regions of scf.if are for 1 and then 0, and an index_switch's default comes first."""
        [default, *cases], selector = op.regions, Scalar(op.operands[0])
        if name_of(op) == "scf.index_switch":
            index, selector = selector, number(len(cases), integer(32))
            for place, case in enumerate(op.attributes["cases"]):
                selector = selector.where(index.compare("eq", case), place)
        bodies = [self._case(region) for region in (*cases, default)]
        operands = [selector.value, *_close(bodies, op)]
        return _run(BRANCH, op, operands, types_of(op.results), callees=[*map(self._name, bodies)])

    def _case(self, region: ir.Region) -> ir.OpView:
        return self._outline([], lambda _: inline(region.blocks[0], []) if region.blocks else [])

    def _outline(self, like: Values, body: Callable[[Values], Values]) -> ir.OpView:
        """A function that may still read values from outside."""
        with ir.InsertionPoint(self._entry):
            signature = ir.TypeAttr.get(ir.FunctionType.get([], []))
            outlined = create(
                "func.func", regions=1, function_type=signature, sym_visibility="private"
            )
        outlined.attributes[OUTLINED] = ir.UnitAttr.get()
        with ir.InsertionPoint(block := add_block(outlined)):
            create("func.return", [*map(boxed, body([_parameter(block, x) for x in like]))])
        self.flatten(block)
        return outlined

    def _name(self, outlined: ir.OpView) -> ir.Attribute:
        """Equal bodies, such as those of repeated layers, are compiled once."""
        if (key := _structure(outlined)) in self._names:
            outlined.erase()
        else:
            # Its kernels take this name as a prefix, so users see it.
            outlined.attributes["sym_name"] = ir.StringAttr.get(name := f"unit_{len(self._names)}")
            self._names[key] = ir.FlatSymbolRefAttr.get(name)
        return self._names[key]


def _parameter(block: ir.Block, like: ir.Value) -> ir.Value:
    argument = block.add_argument(boxed_type(like.type), ir.Location.current)
    return unboxed(argument, like.type)


def _run(
    name: str, op: ir.OpView, operands: Values, results: Sequence[ir.Type], **attributes: Any
) -> Values:
    types = [*map(boxed_type, results)]
    if any(map(is_dynamic, types)):
        raise error_at(op, "the shape of a result depends on data", "pad it to a fixed size")
    attributes["layouts"] = [
        layout_attribute(MemoryLayout.dense(type_shape(kind))) for kind in types
    ]
    attributes["has_effects"] = any(map(_has_effects, nested_ops(op)))
    call = create(name, [*map(boxed, operands)], types, **attributes)
    return list(map(unboxed, call.results, results))


def _close(bodies: Sequence[ir.OpView], origin: ir.OpView) -> Values:
    """Makes the values that any of the bodies reads from outside arguments of them all."""
    reads = [_outside_reads(outlined, origin) for outlined in bodies]
    captured = list(dict.fromkeys(value for each in reads for value, _, _ in each))
    for outlined, uses in zip(bodies, reads, strict=True):
        with ir.InsertionPoint.at_block_begin(block := body_of(outlined)):
            inside = {value: _parameter(block, value) for value in captured}
        for value, user, position in uses:
            user.operands[position] = inside[value]
        update_signature(outlined)
    return captured


def _outside_reads(outlined: ir.OpView, origin: ir.OpView) -> list[tuple[ir.Value, ir.OpView, int]]:
    """Each with its user and its place there, once what is cheap to repeat has been copied in."""
    users, reads, copies = list(nested_ops(outlined)), [], dict[ir.Value, ir.Value]()
    local = set(_values_in(outlined))
    insiders = {op.operation for op in (origin, *nested_ops(origin), *users)}
    first = body_of(outlined).operations[0]

    def redirect(user: ir.OpView) -> None:
        for position, value in enumerate(list(user.operands)):
            if value in local:
                continue
            if value not in copies and _belongs_inside(value, insiders):
                copy = value.owner.operation.clone(ir.InsertionPoint(first))
                for inner in (copy, *nested_ops(copy)):
                    local.update(_values_in(inner))
                    redirect(inner)
                copy.move_before(first)  # After the copies that it reads.
                copies[value] = copy.result
            if value in copies:
                user.operands[position] = copies[value]
            else:
                reads.append((value, user, position))

    for user in users:
        redirect(user)
    return reads


def _belongs_inside(value: ir.Value, insiders: set[ir.Operation]) -> bool:
    op = defining_op(value)
    if op is None or name_of(op) != "arith.constant":
        return op is not None and (name_of(op) in _FREE or _only_enlarges(op))
    if not is_tensor(value) or prod(value.type.shape) <= _SMALL_CONSTANT:
        return True
    is_splat = getattr(op.attributes["value"], "is_splat", False)
    return is_splat or all(use.owner.operation in insiders for use in value.uses)


def _only_enlarges(op: ir.OpView) -> bool:
    """Windows, broadcasts and pads are free to read. As arguments they would be written out."""
    if name_of(op) == "tensor.pad":
        return not is_dynamic(op.result.type)
    is_copy = name_of(op) == "linalg.generic" and len(body_of(op).operations) == 1
    if not (name_of(op) == "layout.view" or (is_copy and len(op.operands) == 2)):
        return False
    source = op.operands[0]
    return is_tensor(source) and hint(prod(shape_of(source))) < hint(prod(shape_of(op.result)))


def _values_in(outlined: ir.OpView) -> Values:
    ops = outlined, *nested_ops(outlined)
    arguments = (x for op in ops for region in op.regions for b in region for x in b.arguments)
    return [*arguments, *(result for op in ops for result in op.results)]


def _structure(outlined: ir.OpView) -> Hashable:
    """Equal for functions that do the same. Unlike their text, it does not spell out weights."""
    numbers = {value: number for number, value in enumerate(_values_in(outlined))}
    return tuple(types_of(numbers)), *(
        (
            name_of(op),
            *(numbers[operand] for operand in op.operands),
            *((name, op.attributes[name]) for name in op.attributes),
        )
        for op in (outlined, *nested_ops(outlined))
    )
