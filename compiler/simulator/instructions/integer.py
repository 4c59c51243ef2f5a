"""Integer arithmetic. It wraps, as NumPy's does."""

import numpy as np

from ..batch import Batch, Step
from ..lanes import UNSIGNED, Array, DType, bits, unpack
from ..syntax import TYPES, Register
from .decoder import (
    EXACT_DIVISION_COST,
    INTEGERS,
    PRED,
    S32,
    Decoder,
    Operation,
    UnknownError,
    rule,
)

_PAIRS = ("s16x2", "u16x2")


def _doubled(dtype: DType) -> DType:
    if dtype.itemsize == 8:
        raise UnknownError
    return np.dtype(f"{dtype.kind}{2 * dtype.itemsize}")


def saturate(value: Array, dtype: DType) -> Array:
    source, target = np.iinfo(value.dtype), np.iinfo(dtype)
    clipped: Array = np.clip(value, max(source.min, target.min), min(source.max, target.max))
    return clipped.astype(dtype)


def _multiply_high(a: Array, b: Array) -> Array:
    if a.itemsize < 8:
        wide = _doubled(a.dtype)
        product: Array = a.astype(wide) * b.astype(wide) >> 8 * a.itemsize
        return product.astype(a.dtype)
    (a0, a1), (b0, b1) = ((bits(x) & 0xFFFFFFFF, bits(x) >> 32) for x in (a, b))
    middle = a1 * b0 + (a0 * b0 >> 32)
    high: Array = a1 * b1 + (middle >> 32) + (a0 * b1 + (middle & 0xFFFFFFFF) >> 32)
    if a.dtype.kind == "i":
        high = high - bits(b) * (a < 0) - bits(a) * (b < 0)
    return high.view(a.dtype)


def _low24(value: Array) -> Array:
    extended: Array = value << 8 >> 8
    return extended.astype(np.int64)


def _product(op: Decoder) -> tuple[Operation, DType]:
    """The part of the product that the instruction asks for, and its type."""
    part, dtype = op.require("lo", "hi", "wide"), op.dtype
    if op.name.endswith("24"):
        if dtype.itemsize != 4 or part == "wide":
            raise UnknownError
        shift = 16 if part == "hi" else 0
        return lambda a, b: (_low24(a) * _low24(b) >> shift).astype(dtype), dtype
    if part == "wide":
        wide = _doubled(dtype)
        return lambda a, b: a.astype(wide) * b.astype(wide), wide
    return np.multiply if part == "lo" else _multiply_high, dtype


@rule("add", "sub", "addc", "subc", types=INTEGERS + _PAIRS)
def _add(op: Decoder) -> Step:
    if op.name.endswith("c") or "cc" in op.modifiers:
        return _with_carry(op, lambda a: a, 1)
    operation = np.add if op.name == "add" else np.subtract
    if op.type == "s32" and op.take("sat"):
        return op.compute(lambda a, b: saturate(operation(a, b, dtype=np.int64), S32), S32, S32)
    return op.compute(operation, op.dtype, op.dtype)


@rule("mul", "mul24", types=INTEGERS)
def _mul(op: Decoder) -> Step:
    product, result = _product(op)
    return op.compute(product, op.dtype, op.dtype, result=result)


@rule("mad", "mad24", "madc", types=INTEGERS)
def _mad(op: Decoder) -> Step:
    product, result = _product(op)
    if result is op.dtype and (op.name == "madc" or "cc" in op.modifiers):
        return _with_carry(op, product, 2)
    return op.compute(lambda a, b, c: product(a, b) + c, op.dtype, op.dtype, result, result=result)


def _with_carry(op: Decoder, left_term: Operation, arity: int) -> Step:
    """`left_term(...)` plus or minus the last operand, with a carry or borrow in or out."""
    target, *operands = op.operands(arity + 2)
    *factors, right_term = (op.source(operand, op.dtype) for operand in operands)
    write = op.target(target, op.dtype)
    flag = op.needs.carries.setdefault(op.function, Register(PRED))
    carry_in = op.read(flag, PRED) if op.name.endswith("c") else op.source(0, PRED)
    carry_out = op.write(flag) if op.take("cc") else op.target("_", PRED)
    subtracts = op.name.startswith("sub")

    def step(batch: Batch) -> None:
        left, right = bits(left_term(*[read(batch) for read in factors])), bits(right_term(batch))
        partial = left - right if subtracts else left + right
        total = partial - carry_in(batch) if subtracts else partial + carry_in(batch)
        wrapped = np.greater if subtracts else np.less
        carry_out(batch, wrapped(partial, left) | wrapped(total, partial))
        write(batch, total)

    return step


@rule("div", "rem", types=INTEGERS)
def _divide(op: Decoder) -> Step:
    op.cost = EXACT_DIVISION_COST
    wants_quotient = op.name == "div"

    def divide(a: Array, b: Array) -> Array:
        result: Array = np.fmod(a, b)
        if wants_quotient:
            result = (a - result) // b
        # PTX leaves a division by zero unspecified. All ones is less likely than 0 to pass by luck.
        return result if b.all() else np.where(b == 0, ~np.zeros_like(result), result)

    return op.compute(divide, op.dtype, op.dtype)


@rule("abs", "neg", types=("s16", "s32", "s64"))
def _sign(op: Decoder) -> Step:
    return op.compute(np.abs if op.name == "abs" else np.negative, op.dtype)


@rule("min", "max", types=INTEGERS + _PAIRS)
def _extremum(op: Decoder) -> Step:
    pick = np.minimum if op.name == "min" else np.maximum
    if op.take("relu"):
        return op.compute(lambda a, b: np.maximum(pick(a, b), 0), op.dtype, op.dtype)
    return op.compute(pick, op.dtype, op.dtype)


@rule("sad", types=INTEGERS)
def _sum_of_absolute_difference(op: Decoder) -> Step:
    return op.compute(lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c, *[op.dtype] * 3)


@rule("dp4a", "dp2a", types=("s32", "u32"))
def _dot_product(op: Decoder) -> Step:
    count = 4 if op.name == "dp4a" else 2
    skip = 2 if count == 2 and op.require("lo", "hi") == "hi" else 0

    def parts(value: Array, count: int) -> list[Array]:
        narrow = f"{value.dtype.kind}{4 // count}"
        return [part.view(narrow).astype(UNSIGNED[4]) for part in unpack(value, count)]

    def dot(a: Array, b: Array, c: Array) -> Array:
        return sum(map(np.multiply, parts(a, count), parts(b, 4)[skip:]), bits(c))

    if op.types[0] not in ("s32", "u32"):
        raise UnknownError
    return op.compute(dot, TYPES[op.types[0]], op.dtype, S32)
