"""Floating-point arithmetic."""

import numpy as np

from ..batch import Step
from ..lanes import Array, bits, uniform
from .approximate import approximation, quotient
from .decoder import EXACT_DIVISION_COST, FLOAT_PAIRS, FLOATS, PRED, Decoder, Operation, rule
from .rounding import MODES, divide, fused_multiply_add, square_root

_ALL = FLOATS + FLOAT_PAIRS
_WIDE = ("f32", "f64")


def _is_subnormal_or_zero(value: Array) -> Array:
    exponent: Array = bits(value) & bits(uniform(np.inf, value.dtype))
    return np.equal(exponent, 0)


def flush(value: Array) -> Array:
    """Subnormals become zeros of the same sign."""
    tiny = _is_subnormal_or_zero(value)
    return (
        np.where(tiny, np.copysign(np.zeros((), value.dtype), value), value)
        if tiny.any()
        else value
    )


def clamp(value: Array, modifier: str) -> Array:
    """`.sat` clamps to [0, 1] and turns NaN into 0; `.relu` clamps below and keeps NaN."""
    zero, one = np.zeros((), value.dtype), np.ones((), value.dtype)
    if modifier == "sat":
        return np.where(value > zero, np.minimum(value, one), zero)
    return np.where(value <= zero, zero, value) if modifier == "relu" else value


def canonical(value: Array) -> Array:
    """A GPU's arithmetic gives one NaN, with every bit set but the sign. Doubles keep payloads."""
    if value.itemsize == 8 or not (is_nan := np.isnan(value)).any():
        return value
    word = bits(value)
    return np.where(is_nan, np.iinfo(word.dtype).max >> 1, word).view(value.dtype)


def _arithmetic(op: Decoder, operation: Operation, arity: int) -> Step:
    """The step for an operation, with the instruction's `.ftz`, `.sat` and `.relu` around it."""
    flushes, limit = op.take("ftz"), op.take("sat", "relu")

    def modified(*values: Array) -> Array:
        result = flush(operation(*map(flush, values))) if flushes else operation(*values)
        return canonical(clamp(result, limit) if limit else result)

    return op.compute(modified, *[op.dtype] * arity)


@rule("add", "sub", "mul", types=_ALL)
def _basic(op: Decoder) -> Step:
    mode = op.take(*MODES) or "rn"
    if mode == "rn":
        return _arithmetic(op, {"add": np.add, "sub": np.subtract, "mul": np.multiply}[op.name], 2)
    one, neutral_zero = (np.full((1, 1), x, op.dtype) for x in (1, 0.0 if mode == "rm" else -0.0))
    directed: dict[str, Operation] = {
        "add": lambda a, b: fused_multiply_add(a, one, b, mode),
        "sub": lambda a, b: fused_multiply_add(a, one, -b, mode),
        "mul": lambda a, b: fused_multiply_add(a, b, neutral_zero, mode),
    }
    return _arithmetic(op, directed[op.name], 2)


@rule("fma", "mad", types=_ALL)
def _fma(op: Decoder) -> Step:
    mode = op.require(*MODES)
    return _arithmetic(op, lambda a, b, c: fused_multiply_add(a, b, c, mode), 3)


def _mode_of_division(op: Decoder) -> str:
    op.cost = EXACT_DIVISION_COST
    return op.require(*MODES)


@rule("div", types=_WIDE)
def _div(op: Decoder) -> Step:
    if op.dtype == np.float32 and (kind := op.take("approx", "full")):
        return _arithmetic(op, lambda a, b: quotient(a, b, full_range=kind == "full"), 2)
    mode = _mode_of_division(op)
    return _arithmetic(op, lambda a, b: divide(a, b, mode), 2)


@rule("rcp", types=_WIDE)
def _reciprocal(op: Decoder) -> Step:
    if op.take("approx"):
        return _approximately(op)
    mode, one = _mode_of_division(op), np.ones((1, 1), op.dtype)
    return _arithmetic(op, lambda a: divide(one, a, mode), 1)


@rule("sqrt", types=_WIDE)
def _sqrt(op: Decoder) -> Step:
    if op.take("approx"):
        return _approximately(op)
    mode = _mode_of_division(op)
    return _arithmetic(op, lambda a: square_root(a, mode), 1)


@rule("ex2", "lg2", "sin", "cos", "tanh", "rsqrt", types=_ALL)
def _elementary(op: Decoder) -> Step:
    op.require("approx")
    return _approximately(op)


def _approximately(op: Decoder) -> Step:
    name, flushes = op.name, "ftz" in op.modifiers
    return _arithmetic(op, lambda a: approximation(name, a, flushes), 1)


@rule("abs", "neg", types=_ALL)
def _sign(op: Decoder) -> Step:
    """The ISA leaves open what becomes of a NaN. Here only its sign changes."""
    operation, flushes = np.abs if op.name == "abs" else np.negative, op.take("ftz")
    return op.compute(lambda a: operation(flush(a) if flushes else a), op.dtype)


@rule("copysign", types=_WIDE)
def _copysign(op: Decoder) -> Step:
    return op.compute(lambda sign, value: np.copysign(value, sign), op.dtype, op.dtype)


@rule("min", "max", types=_ALL)
def _extremum(op: Decoder) -> Step:
    keeps_nan = op.take("NaN")
    pick, merge = (np.minimum, np.bitwise_or) if op.name == "min" else (np.maximum, np.bitwise_and)

    def extremum(a: Array, b: Array) -> Array:
        result: Array = pick(a, b)
        if not keeps_nan and np.isnan(result).any():
            result = np.where(np.isnan(a), b, np.where(np.isnan(b), a, result))
        if (equal := a == b).any():  # -0 is less than +0.
            result = np.where(equal, merge(bits(a), bits(b)).view(a.dtype), result)
        return result

    return _arithmetic(op, extremum, 2)


_CLASSES: dict[str, Operation] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: ~np.isnan(a),
    "notanumber": np.isnan,
    "normal": lambda a: np.isfinite(a) & (~_is_subnormal_or_zero(a) | (a == 0)),
    "subnormal": lambda a: _is_subnormal_or_zero(a) & (a != 0),
}


@rule("testp", types=_WIDE)
def _classify(op: Decoder) -> Step:
    return op.compute(_CLASSES[op.require(*_CLASSES)], op.dtype, result=PRED)
