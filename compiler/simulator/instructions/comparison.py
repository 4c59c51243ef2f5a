"""Comparisons and selections."""

from collections.abc import Callable

import numpy as np

from ..batch import Batch, Step
from ..lanes import Array, bits, pack, select, uniform, unpack
from ..syntax import TYPES, as_list
from .decoder import BITS, FLOAT_PAIRS, FLOATS, INTEGERS, PRED, Decoder, Operation, rule
from .floating import flush

_COMPARABLE = BITS + INTEGERS + FLOATS + FLOAT_PAIRS

_ORDERED: dict[str, Operation] = {
    "eq": np.equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_OF_INTEGERS: dict[str, Operation] = {
    **_ORDERED,
    "ne": np.not_equal,
    "lo": np.less,
    "ls": np.less_equal,
    "hi": np.greater,
    "hs": np.greater_equal,
}
_OF_FLOATS: dict[str, Operation] = {
    **_ORDERED,
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
    "nan": lambda a, b: np.isnan(a) | np.isnan(b),
}


def _comparison(op: Decoder, with_complement: bool) -> Callable[[Batch], list[Array]]:
    """A predicate for each half of a packed type; otherwise one, and perhaps its complement."""
    table = _OF_FLOATS if op.type in FLOATS + FLOAT_PAIRS else _OF_INTEGERS
    compare, dtype, is_pair = table[op.require(*table)], op.dtype, op.type in FLOAT_PAIRS
    flushes = table is _OF_FLOATS and op.take("ftz")
    logic = op.take("and", "or", "xor")
    operands = op.operands(4 if logic else 3)
    a, b = (op.source(operand, TYPES[op.type]) for operand in operands[1:3])
    other = op.source(operands[3], PRED) if logic else None

    def test(x: Array, y: Array) -> Array:
        result: Array = compare(flush(x), flush(y)) if flushes else compare(x, y)
        return result

    def predicates(batch: Batch) -> list[Array]:
        if is_pair:
            halves = zip(unpack(a(batch), 2), unpack(b(batch), 2), strict=True)
            results = [test(x.view(dtype), y.view(dtype)) for x, y in halves]
        else:
            result = test(a(batch), b(batch))
            results = [result, ~result] if with_complement else [result]
        if other is None:
            return results
        return [getattr(np, f"logical_{logic}")(result, other(batch)) for result in results]

    return predicates


@rule("setp", types=_COMPARABLE)
def _setp(op: Decoder) -> Step:
    targets = as_list(next(iter(op.instruction.operands), []))
    predicates = _comparison(op, with_complement=len(targets) == 2)
    writes = [op.target(target, PRED) for target in targets]

    def step(batch: Batch) -> None:
        for write, value in zip(writes, predicates(batch), strict=False):
            write(batch, value)

    return step


@rule("set", types=_COMPARABLE)
def _set(op: Decoder) -> Step:
    predicates, result = _comparison(op, with_complement=False), op.types[0]
    count = 2 if op.type in FLOAT_PAIRS else 1
    if result in FLOATS + FLOAT_PAIRS:
        true = bits(uniform(1, TYPES[result.removesuffix("x2")]))
    else:
        true = ~uniform(0, f"u{max(TYPES[result].itemsize // count, 1)}")
    if true.itemsize * count != TYPES[result].itemsize:
        raise op.malformed("the result's type does not fit the operands'")
    write = op.target(op.instruction.operands[0], TYPES[result])
    return lambda batch: write(batch, pack([true * holds for holds in predicates(batch)]))


@rule("selp", types=BITS + INTEGERS + FLOATS)
def _selp(op: Decoder) -> Step:
    return op.compute(lambda a, b, holds: select(holds, a, b), op.dtype, op.dtype, PRED)


@rule("slct", types=("s32", "f32"))
def _select_by_sign(op: Decoder) -> Step:
    dtype, flushes = TYPES[op.types[0]], op.type == "f32" and op.take("ftz")
    return op.apply(
        lambda a, b, c: select((flush(c) if flushes else c) >= 0, a, b),
        (dtype, dtype, op.dtype),
        dtype,
    )
