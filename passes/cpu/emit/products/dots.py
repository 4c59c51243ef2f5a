"""The code of a dot instruction: its intrinsic, or the plain arithmetic that it stands for."""

from collections.abc import Callable
from functools import partial, reduce

from .....dialects.panel import DOT
from .....dialects.support.elements import integer
from .....dialects.support.mlir import ir
from .....dialects.targets.dots import DOTS, PMADDWD, Dot, Form, Sums
from ....arithmetic.arith import scalar_type
from ....emit.builder import Builder
from ....kernel_ir.terms import Apply, Term
from ..function import KernelFunction
from ..shuffles import join, length_of, pick, resized, splat


def dot_of(element: Term) -> Dot | None:
    if isinstance(element, Apply) and element.name == DOT:
        return DOTS[dict(element.attributes)["instruction"].value]
    return None


def add_dot(
    function: KernelFunction, dot: Dot, a: ir.Value, b: ir.Value, total: ir.Value
) -> ir.Value:
    """The total starts as zeros, and `finished` reads it."""
    builder = function.builder
    if not (form := _form(function, dot, total)):
        return _in_arithmetic(builder, dot, a, b, total)
    element = ir.BF16Type.get() if "bf16" in dot.operands else integer(8)

    def step(a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
        operands = [_as(builder, x, element) for x in (a, b)]
        if dot.sums is Sums.WORDS:
            return builder.intrinsic(form.intrinsic, [total, *operands], total.type)
        halves = _as(builder, total, integer(16))
        pairs = builder.intrinsic(form.intrinsic, operands, halves.type)
        if dot.sums is Sums.PAIRS:
            return builder.arith("addi", total, _add_halves(builder, pairs))
        # Nothing saturates, but LLVM would regroup plain additions, and spill.
        added = builder.op("llvm.intr.sadd.sat", [halves, pairs], halves.type)
        return _as(builder, added, builder.i32)

    return _by_register(builder, form.lanes, step, a, b, total)


def finished(function: KernelFunction, dot: Dot, total: ir.Value) -> ir.Value:
    """With one sum in each lane."""
    builder, form = function.builder, _form(function, dot, total)
    if not (form and dot.sums is Sums.HALVES):
        return total
    return _by_register(builder, form.lanes, partial(_add_halves, builder), total)


def _add_halves(builder: Builder, vector: ir.Value) -> ir.Value:
    halves = _as(builder, vector, integer(16))
    lanes = length_of(halves) // 2
    ones = splat(builder, builder.constant(1, integer(16)), 2 * lanes)
    return builder.intrinsic(PMADDWD[lanes], [halves, ones], _vector(lanes, builder.i32))


def _form(function: KernelFunction, dot: Dot, total: ir.Value) -> Form | None:
    """None where plain arithmetic has to stand for it."""
    form = dot.form_for(function.cpu.enabled, length_of(total))
    return form if form and form.intrinsic else None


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
