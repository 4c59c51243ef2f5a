"""The code of a dot instruction: its intrinsic, or the plain arithmetic that it stands for."""

from functools import partial, reduce

from .....dialects.panel import DOT
from .....dialects.support.elements import integer
from .....dialects.support.mlir import ir
from .....dialects.targets.dots import DOTS, Dot
from ....arithmetic.arith import scalar_type
from ....emit.builder import Builder
from ....kernel_ir.terms import Apply, Term
from ..function import KernelFunction
from ..shuffles import length_of, pick, resized, splat

_FEWEST_LANES = 4


def dot_of(element: Term) -> Dot | None:
    if isinstance(element, Apply) and element.name == DOT:
        return DOTS[dict(element.attributes)["instruction"].value]
    return None


def add_dot(
    function: KernelFunction, dot: Dot, a: ir.Value, b: ir.Value, total: ir.Value
) -> ir.Value:
    builder, lanes = function.builder, length_of(total)
    if not dot.intrinsic or function.cpu.enabled.isdisjoint(dot.features):
        return _in_arithmetic(builder, dot, a, b, total)
    if lanes < _FEWEST_LANES:
        wide = (resized(builder, value, _FEWEST_LANES) for value in (a, b, total))
        return resized(builder, add_dot(function, dot, *wide), lanes)
    element = ir.BF16Type.get() if "bf16" in dot.operands else integer(8)
    a, b = (builder.op("llvm.bitcast", [x], _vector(dot.steps * lanes, element)) for x in (a, b))
    return builder.intrinsic(dot.intrinsic.format(32 * lanes), [total, a, b], total.type)


def _in_arithmetic(
    builder: Builder, dot: Dot, a: ir.Value, b: ir.Value, total: ir.Value
) -> ir.Value:
    """In the form that LLVM makes `pmaddwd` of, at any width."""
    count, kind = dot.steps * length_of(total), "f" if "bf16" in dot.operands else "i"

    def widened(word: ir.Value, element: str) -> ir.Value:
        parts = builder.op("llvm.bitcast", [word], _vector(count, integer(32 // dot.steps)))
        extension = "arith.extsi" if element[0] == "i" else "arith.extui"
        wide = builder.op(extension, [parts], _vector(count, builder.i32))
        if kind == "i":
            return wide
        high = builder.arith("shli", wide, splat(builder, builder.constant(16, builder.i32), count))
        return builder.op("llvm.bitcast", [high], _vector(count, scalar_type(total.type)))

    products = builder.arith(f"mul{kind}", *map(widened, (a, b), dot.operands))
    steps = (pick(builder, products, range(n, count, dot.steps)) for n in range(dot.steps))
    sums = reduce(partial(builder.arith, f"add{kind}"), steps)
    return builder.arith(f"add{kind}", total, builder.op("llvm.bitcast", [sums], total.type))


def _vector(length: int, element: ir.Type) -> ir.Type:
    return ir.VectorType.get([length], element)
