"""Ends a function where it has found sizes in its data, and makes the rest a function of its own.

    layout.find %count {size = "n"}             %r = layout.bind %count, %x
    %y = ... tensor<?xf32, ["n"]> of %x    =>           {sizes = ["n"], callee = @phase_1}
    return %y                                   return %r

Within a phase every size is a constant, so no later pass knows that data had a say. The rest's
arena lies above that of its caller, whose offsets therefore need none of the new sizes.

Each size is found as early as can be, so that those which need nothing of each other share one
wait. All other work is done as late as can be, where it may fuse with what reads it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.algebra.size import Size, Symbol, is_symbolic, symbols_in
from ...dialects.layout import layout_attribute
from ...dialects.support.attributes import from_attribute
from ...dialects.support.diagnostics import error_at
from ...dialects.support.entry import (
    LAYOUT,
    RESULTS,
    entry_function,
    set_signature_attributes,
    signature_attributes,
)
from ...dialects.support.mlir import ir
from ...dialects.support.ops import (
    add_block,
    body_of,
    create,
    defining_op,
    name_of,
    nested_ops,
    shape_of,
    terminator_of,
    types_of,
)
from ...dialects.support.outlined import OUTLINED, kernel_prefix, outlined_bodies
from ...dialects.support.sizes import current_symbols, symbols_of
from ..analysis.graph import BIND, FIND, LOOP, VIEW, is_call, is_work, require_normal_form
from ..analysis.layouts import signature_layouts
from ..support.base import Pass
from ..support.regions import is_tensor
from ..support.signature import update_signature


@dataclass(frozen=True)
class SplitPhases(Pass):
    """Outlines what comes after each size that data decides."""

    name = "split-phases"

    def apply(self, module: ir.Module) -> None:
        with symbols_of(module) as symbols:
            if symbols.found:
                self.run(module)

    def run(self, module: ir.Module) -> None:
        bodies = {body.attributes["sym_name"].value: body for body in outlined_bodies(module)}
        functions = [
            function
            for function in (*bodies.values(), entry_function(module))
            if any(name_of(op) == FIND for op in body_of(function))
        ]
        for function, phases in [(each, _phases(each, bodies)) for each in functions]:
            prefix, ops = kernel_prefix(function), list(zip(body_of(function), phases, strict=True))
            for phase in range(1, phases[-1] + 1):
                finds = [op for op, at in ops if at == phase - 1 and name_of(op) == FIND]
                ops = [(op, at) for op, at in ops if at >= phase]
                function = _cut(function, finds, [op for op, _ in ops], f"{prefix}phase_{phase}")


def _phases(function: ir.OpView, bodies: Mapping[str, ir.OpView]) -> list[int]:
    """For each op. That of a `layout.find` is the one that it ends."""
    require_normal_form(function)
    ops, symbols = list(body_of(function)), current_symbols()
    places = {value: place for place, op in enumerate(ops) for value in op.results}
    producers = [[places[x] for _, _, x in _reads(op) if x in places] for op in ops]
    own = {symbols.found_by(op.size.value) for op in ops if name_of(op) == FIND} - {None}
    bound: dict[Symbol | None, int] = {}
    phases, last_effect, last = list[int](), 0, 0
    for op, inputs in zip(ops, producers, strict=True):
        is_find = name_of(op) == FIND
        new = symbols.found_by(op.size.value) if is_find else None
        needed = own.intersection(symbols_in(_sizes_in(op, bodies))) - {new}
        if unknown := sorted(map(str, needed - bound.keys())):
            raise error_at(op, f"this op needs the size {unknown[0]} before it is found")
        phase = max([0, *(phases[n] for n in inputs), *(bound[x] - is_find for x in needed)])
        if is_find:
            bound.setdefault(new, phase + 1)
            last = max(last, phase + 1)
        elif _has_effects(op) or name_of(op) == LOOP:  # A loop on unchecked data might never end.
            phase = max(phase, last_effect)
            last_effect = phase if _has_effects(op) else last_effect
        phases.append(phase)

    wanted = [last] * len(ops)
    for place in reversed(range(len(ops))):
        if not _has_effects(ops[place]):
            phases[place] = wanted[place]
        for producer in producers[place]:
            wanted[producer] = min(wanted[producer], phases[place])
    return phases


def _has_effects(op: ir.OpView) -> bool:
    return is_call(op) and bool(op.attributes["has_effects"].value)


def _reads(op: ir.OpView) -> list[tuple[ir.OpView, int, ir.Value]]:
    """Each operand with its user and its position, those of the ops in its body included."""
    return [(user, *each) for user in (op, *nested_ops(op)) for each in enumerate(user.operands)]


def _sizes_in(op: ir.OpView, bodies: Mapping[str, ir.OpView]) -> Iterator[Size]:
    """Those of its bodies too, but not those that only its operands have."""
    for each in (op, *nested_ops(op)):
        attributes = each.attributes
        yield from (n for value in each.results if is_tensor(value) for n in shape_of(value))
        if name_of(each) == VIEW:
            yield from each.index_map.sizes
        elif name_of(each) == FIND:
            yield current_symbols().parse(each.size.value)
        elif name_of(each) == "layout.size":
            yield from_attribute(attributes["value"])
        elif name_of(each).startswith("layout."):
            corner = from_attribute(attributes["corner"]) if "corner" in attributes else ()
            trips = [from_attribute(attributes["trips"])] if "trips" in attributes else ()
            yield from filter(is_symbolic, (*corner, *trips))
            for callee in (*attributes.get("callees", ()), attributes.get("callee")):
                if isinstance(callee, ir.FlatSymbolRefAttr):
                    yield from _sizes_in(bodies[callee.value], bodies)


def _cut(
    function: ir.OpView, finds: Sequence[ir.OpView], later: Sequence[ir.OpView], name: str
) -> ir.OpView:
    """Returns the function of the later ops, of which the last is the return."""
    results = list(later[-1].operands)
    pairs = zip(signature_layouts(function, RESULTS), results, strict=True)
    layouts = [layout_attribute(own or MemoryLayout.dense(shape_of(x))) for own, x in pairs]
    with ir.InsertionPoint(function), function.location:
        signature = function.attributes["function_type"]
        given = {"sym_name": name, "sym_visibility": "private", OUTLINED: ir.UnitAttr.get()}
        rest = create("func.func", regions=1, function_type=signature, **given)
    block = add_block(rest)
    for op in later:
        block.append(op)
    captured = _close(block)
    update_signature(rest)
    for each in function, rest:
        entries = zip(signature_attributes(each, RESULTS), layouts, strict=True)
        set_signature_attributes(each, RESULTS, [old | {LAYOUT: new} for old, new in entries])

    with ir.InsertionPoint(body_of(function)), finds[0].location:
        bind = create(
            BIND,
            [*(find.operands[0] for find in finds), *captured],
            types_of(terminator_of(block).operands),
            sizes=[find.size for find in finds],
            subjects=[find.subject for find in finds],
            callee=ir.FlatSymbolRefAttr.get(name),
            layouts=layouts,
            has_effects=True,
        )
        create("func.return", list(bind.results))
    for find in finds:
        find.erase()
    return rest


def _close(block: ir.Block) -> list[ir.Value]:
    """Returns what it reads from outside, which becomes its arguments. Views are repeated in it."""
    local = {x: x for op in block for each in (op, *nested_ops(op)) for x in each.results}
    captured: list[ir.Value] = []

    def redirect(op: ir.OpView) -> None:
        for user, position, value in _reads(op):
            if isinstance(value.owner, ir.Block) and name_of(value.owner.owner) != "func.func":
                continue
            if value not in local:
                source = defining_op(value)
                if source is None or is_work(source) or is_call(source):
                    captured.append(value)
                    local[value] = block.add_argument(value.type, op.location)
                else:
                    copy = source.operation.clone(ir.InsertionPoint(op)).opview
                    inner = (x for each in nested_ops(copy) for x in each.results)
                    local.update((x, x) for x in inner)
                    redirect(copy)
                    local[value] = copy.result
            user.operands[position] = local[value]

    for op in list(block):
        redirect(op)
    return captured
