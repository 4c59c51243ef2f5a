"""The code of a dot instruction: its intrinsic, or the plain arithmetic that it stands for."""

from collections.abc import Callable
from functools import partial, reduce

from .....dialects.panel import DOT
from .....dialects.support.elements import integer
from .....dialects.support.mlir import ir
from .....dialects.targets.dots import DOTS, Dot
from ....arithmetic.arith import scalar_type
from ....emit.builder import Builder
from ....kernel_ir.terms import Apply, Term
from ..function import KernelFunction
from ..shuffles import join, length_of, pick, resized, splat

_FEWEST_LANES = 4


def dot_of(element: Term) -> Dot | None:
    if isinstance(element, Apply) and element.name == DOT:
        return DOTS[dict(element.attributes)["instruction"].value]
    return None


def add_dot(
    function: KernelFunction, dot: Dot, a: ir.Value, b: ir.Value, total: ir.Value
) -> ir.Value:
    """The total starts as zeros, and `finished` reads it."""
    builder = function.builder
    if not (lanes := _intrinsic_lanes(function, dot, length_of(total))):
        return _in_arithmetic(builder, dot, a, b, total)
    element = ir.BF16Type.get() if "bf16" in dot.operands else integer(8)

    def step(a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
        name, operands = (
            dot.intrinsic.format(32 * lanes),
            [_as(builder, x, element) for x in (a, b)],
        )
        if "i7" not in dot.operands and not dot.sums_in_halves:
            return builder.intrinsic(name, [total, *operands], total.type)
        halves = _as(builder, total, integer(16))
        pairs = builder.intrinsic(name, operands, halves.type)
        if not dot.sums_in_halves:
            return builder.arith("addi", total, _add_halves(builder, pairs))
        # Nothing saturates, but LLVM would regroup plain additions, and spill.
        added = builder.op("llvm.intr.sadd.sat", [halves, pairs], halves.type)
        return _as(builder, added, builder.i32)

    return _by_register(builder, lanes, step, a, b, total)


def finished(function: KernelFunction, dot: Dot, total: ir.Value) -> ir.Value:
    """With one sum in each lane."""
    builder, lanes = function.builder, _intrinsic_lanes(function, dot, length_of(total))

    if not (lanes and dot.sums_in_halves):
        return total
    return _by_register(builder, lanes, partial(_add_halves, builder), total)


def _add_halves(builder: Builder, vector: ir.Value) -> ir.Value:
    halves = _as(builder, vector, integer(16))
    ones = splat(builder, builder.constant(1, integer(16)), length_of(halves))
    sums = _vector(length_of(halves) // 2, builder.i32)
    return builder.intrinsic("llvm.x86.avx2.pmadd.wd", [halves, ones], sums)


def _intrinsic_lanes(function: KernelFunction, dot: Dot, wanted: int) -> int:
    """Of its form that is nearest, or 0 if the processor has none."""
    widest = max((n for x, n in dot.features.items() if x in function.cpu.enabled), default=0)
    if not (dot.intrinsic and widest):
        return 0
    return min(max(wanted, _FEWEST_LANES), widest) if "{}" in dot.intrinsic else widest


def _by_register(
    builder: Builder, lanes: int, body: Callable[..., ir.Value], *vectors: ir.Value
) -> ir.Value:
    """Over pieces of so many lanes. The last is filled up."""
    length = length_of(vectors[0])
    if length <= lanes:
        return resized(builder, body(*(resized(builder, x, lanes) for x in vectors)), length)
    pieces = (range(start, start + lanes) for start in range(0, length, lanes))
    return join(builder, [body(*(pick(builder, x, at) for x in vectors)) for at in pieces])


def _as(builder: Builder, vector: ir.Value, element: ir.Type) -> ir.Value:
    """The same bits."""
    length = length_of(vector) * scalar_type(vector.type).width // element.width
    return builder.op("llvm.bitcast", [vector], _vector(length, element))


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
