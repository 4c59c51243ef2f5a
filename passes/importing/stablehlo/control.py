"""StableHLO's loops and conditionals, as those of scf."""

from collections.abc import Sequence

from ....dialects.support.mlir import ir, stablehlo
from ....dialects.support.ops import (
    add_block,
    create,
    defining_op,
    name_of,
    terminator_of,
    types_of,
)
from ...arithmetic.scalar import Scalar
from ...support.regions import inline
from ..indexed.building import at, number, repeat
from ..rewriting import Rule, scalar_constant


def _while(op: ir.OpView) -> Sequence[ir.Value]:
    condition, body = (region.blocks[0] for region in op.regions)
    if (trips := _trip_count(op)) is not None:
        return repeat(
            number(trips), _typed_as(op.operands, op), lambda _, state: _run(body, state, op)
        )
    types = types_of(op.results)
    loop = create("scf.while", _typed_as(op.operands, op), types, regions=2)
    with ir.InsertionPoint(before := add_block(loop, types)):
        [flag] = inline(condition, list(before.arguments))
        create("scf.condition", [at(flag, ()).value, *before.arguments])
    with ir.InsertionPoint(after := add_block(loop, types, region=1)):
        create("scf.yield", _run(body, list(after.arguments), op))
    return list(loop.results)


def _run(block: ir.Block, arguments: Sequence[ir.Value], op: ir.OpView) -> list[ir.Value]:
    return _typed_as(inline(block, arguments), op)


def _typed_as(values: Sequence[ir.Value], op: ir.OpView) -> list[ir.Value]:
    """As the op's results. Unlike scf, StableHLO takes a `?` and a static size for one type."""
    return [
        value if value.type == kind else create("tensor.cast", [value], [kind]).result
        for value, kind in zip(values, types_of(op.results), strict=True)
    ]


def _trip_count(op: ir.OpView) -> int | None:
    """Of a loop that counts up between constants, as JAX's scan does. The host need not wait."""
    condition, body = (region.blocks[0] for region in op.regions)
    test = defining_op(terminator_of(condition).operands[0])
    if test is None or name_of(test) != "stablehlo.compare":
        return None
    direction = stablehlo.ComparisonDirectionAttr(test.attributes["comparison_direction"]).value
    is_bare = all(name_of(each) == "stablehlo.constant" for each in list(condition)[:-2])
    if direction != "LT" or not is_bare or test.operands[0] not in list(condition.arguments):
        return None
    place = test.operands[0].arg_number
    increment = defining_op(terminator_of(body).operands[place])
    if increment is None or name_of(increment) != "stablehlo.add":
        return None
    others = [operand for operand in increment.operands if operand != body.arguments[place]]
    if len(others) != 1:
        return None
    start, stop, step = map(scalar_constant, (op.operands[place], test.operands[1], *others))
    if not (isinstance(start, int) and isinstance(stop, int) and isinstance(step, int)):
        return None
    wraps = stop + step > 1 << (increment.result.type.element_type.width - 1)
    if wraps or step <= 0 or stop - start >= 1 << 63:
        return None
    return len(range(start, stop, step))


def _if(op: ir.OpView) -> Sequence[ir.Value]:
    return _conditional("scf.if", op, at(op.operands[0], ()), list(op.regions))


def _case(op: ir.OpView) -> Sequence[ir.Value]:
    """The last branch is also the default, which scf lists first."""
    *cases, default = op.regions
    index = at(op.operands[0], ()).apply("arith.index_cast", to=ir.IndexType.get())
    numbers = ir.DenseI64ArrayAttr.get(list(range(len(cases))))
    return _conditional("scf.index_switch", op, index, [default, *cases], cases=numbers)


def _conditional(
    name: str, op: ir.OpView, selector: Scalar, regions: list[ir.Region], **attributes: ir.Attribute
) -> Sequence[ir.Value]:
    new = create(name, [selector.value], types_of(op.results), len(regions), **attributes)
    for position, region in enumerate(regions):
        with ir.InsertionPoint(add_block(new, region=position)):
            create("scf.yield", _run(region.blocks[0], [], op))
    return list(new.results)


CONTROL_FLOW: dict[str, Rule] = {
    "stablehlo.case": _case,
    "stablehlo.if": _if,
    "stablehlo.while": _while,
}
