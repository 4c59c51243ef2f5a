"""Logic on comparisons, in lanes as wide as what was compared.

Without registers for masks, a comparison of floats gives 32 ones or zeros a lane, and that is what
a blend takes. But LLVM packs the operands of `a < b or (a == b and i < j)` into bytes, and unpacks
the result, which takes most of an argmax's time. So such logic is done on integers here. Each
comparison passes a fence, which costs no instruction and keeps LLVM from narrowing it again.
"""

from ...dialects.support.elements import integer
from ...dialects.support.mlir import ir
from ...dialects.support.ops import defining_op, name_of
from ...passes.arithmetic.arith import INTEGER_PREDICATES
from ...passes.arithmetic.scalar import Scalar, ops_in

_BITWISE = "arith.andi", "arith.ori", "arith.xori"
_SPLATS = "arith.constant", "vector.broadcast"


def widen_masks(kernel: ir.Operation) -> None:
    wide: dict[ir.Value, Scalar] = {}
    """For the result of each op that was rewritten, its lanes."""
    for op in filter(_is_logic, ops_in(kernel)):
        moving = [operand for operand in op.operands if not _is_splat(operand)]
        widths = {wide[x].width if x in wide else _compared_width(x) for x in moving}
        if widths not in ({32}, {64}):
            continue
        with ir.InsertionPoint(op), op.location:
            lanes = _logic(op, [wide.get(x) or _widened(x, *widths) for x in op.operands])
            result = lanes.compare("slt", 0).value
        wide[result] = lanes
        op.result.replace_all_uses_with(result)
        op.erase()


def _is_logic(op: ir.Operation) -> bool:
    tests_equality = op.name == "arith.cmpi" and _predicate(op) in ("eq", "ne")
    is_known = tests_equality or op.name in (*_BITWISE, "arith.select")
    return is_known and all(_is_mask(operand.type) for operand in op.operands)


def _is_mask(type: ir.Type) -> bool:
    return isinstance(type, ir.VectorType) and type.element_type == integer(1)


def _is_splat(mask: ir.Value) -> bool:
    return (op := defining_op(mask)) is not None and name_of(op) in _SPLATS


def _predicate(op: ir.Operation) -> str:
    return INTEGER_PREDICATES[int(op.attributes["predicate"].value)]


def _compared_width(mask: ir.Value) -> int:
    """0 unless it is a comparison."""
    op = defining_op(mask)
    return Scalar(op.operands[0]).width if op and name_of(op) in ("arith.cmpi", "arith.cmpf") else 0


def _widened(mask: ir.Value, width: int) -> Scalar:
    lanes = Scalar(mask).apply("arith.extsi", to=integer(width))
    fenced = lanes.bitcast((ir.F32Type if width == 32 else ir.F64Type).get()).apply(
        "llvm.call_intrinsic",
        intrin="llvm.arithmetic.fence",
        operandSegmentSizes=ir.DenseI32ArrayAttr.get([1, 0]),
        op_bundle_sizes=ir.DenseI32ArrayAttr.get([]),
    )
    return fenced.bitcast(lanes.element)


def _logic(op: ir.Operation, operands: list[Scalar]) -> Scalar:
    first, second, *rest = operands
    if op.name == "arith.select":
        return rest[0].where(first.compare("slt", 0), second)
    if op.name == "arith.cmpi":
        return first ^ second ^ (-1 if _predicate(op) == "eq" else 0)
    return first.apply(op.name, second)
