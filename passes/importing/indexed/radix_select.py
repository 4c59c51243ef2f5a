"""Finding the k least keys along an axis, without sorting it.

The k-th key is found from its top bits down, two at a time, by counting the keys below each guess.
Then a mask notes which are below it and which equal it, and running counts of the masks' bits lead
to the first k that are set. All but that last search is plain vector work.
"""

from collections.abc import Callable

from ....dialects.algebra.index_map import Shape
from ....dialects.algebra.size import Size, ceil_div, limits
from ....dialects.support.elements import integer
from ....dialects.support.mlir import ir
from ....dialects.support.ops import shape_of
from ...arithmetic.scalar import Scalar
from .building import (
    Point,
    Tensors,
    Terms,
    along,
    at,
    concatenated,
    divided,
    number,
    padded_to_multiple,
    pointwise,
    reduction,
    repeat,
)
from .scan import scan
from .scan_op import ScanOp

_DIGIT_BITS, _MASK_BITS = 2, 32


def integer_key(x: Scalar, is_unsigned: bool, is_total: bool) -> Scalar:
    """A signed integer in the same order. Unless that is total, zeros tie and NaNs are largest."""
    sign = 1 << x.width - 1
    if not isinstance(x.element, ir.FloatType):
        return x ^ sign if is_unsigned else x
    bits = x.bitcast(integer(x.width))
    is_negative, magnitude = bits.compare("slt", 0), bits & sign - 1
    key = magnitude.where(is_negative, bits.constant(-is_total) - magnitude)
    return key if is_total else key.where(x.compare("uno", x), sign - 1)


def least_places(keys: ir.Value, axis: int, k: int) -> ir.Value:
    """Their indices along the axis. Equal keys come in their own order, and the first are taken."""
    masks = _masks(keys, axis, _kth(keys, axis, k))
    shape = shape_of(masks)
    counts = pointwise(shape, lambda point: [at(masks, point).apply("math.ctpop")])
    [totals] = scan(counts, axis, ScanOp.of("addi"))

    def place(point: Point) -> Terms:
        def in_row(tensor: ir.Value, word: Scalar) -> Scalar:
            return at(tensor, along(point, axis, word))

        rank, word = point[axis].apply("arith.index_cast", to=integer(_MASK_BITS)), number(0)
        for power in reversed(range(limits(shape[axis])[1].bit_length())):
            further = (word + (1 << power)).apply("arith.minsi", shape[axis])
            word = word.where(in_row(totals, further - 1).compare("sle", rank), further)
        mask = in_row(masks, word)
        bit = _nth_bit(mask, rank - in_row(totals, word) + mask.apply("math.ctpop"))
        block = divided(word, shape[axis] // 2)[1]
        return [block * _MASK_BITS + bit.apply("arith.index_cast", to=ir.IndexType.get())]

    return pointwise(along(shape, axis, k), place)[0]


def _kth(keys: ir.Value, axis: int, k: int) -> ir.Value:
    """It is the greatest number that has fewer than k keys below it."""
    shape, element = shape_of(keys), keys.type.element_type
    rows, digits = along(shape, axis, 1), range(1, 1 << _DIGIT_BITS)

    def refine(trip: Scalar, state: Tensors) -> Tensors:
        def guesses(point: Point) -> Terms:
            shift = number(element.width - _DIGIT_BITS) - trip * _DIGIT_BITS
            unit = number(1, element).apply(
                "arith.shli", shift.apply("arith.index_cast", to=element)
            )
            return [at(state[0], point) + unit * digit for digit in digits]

        def are_below(point: Point, step: Scalar) -> Terms:
            key = at(keys, along(point, axis, step))
            return [_as_bit(key.compare("slt", at(guess, point))) for guess in tried]

        def best(point: Point) -> Terms:
            found = at(state[0], point)
            for guess, count in zip(tried, counts, strict=True):
                found = found.where(at(count, point).compare("slt", k), at(guess, point))
            return [found]

        tried = pointwise(rows, guesses)
        counts = _sums(rows, shape[axis], are_below, len(digits))
        return pointwise(rows, best)

    least = pointwise(rows, lambda _: [number(1 << element.width - 1, element)])
    return repeat(number(element.width // _DIGIT_BITS), least, refine)[0]


def _masks(keys: ir.Value, axis: int, kth: ir.Value) -> ir.Value:
    """A bit for each key that is below, and after those a bit for each that is equal."""
    shape, [whole] = shape_of(keys), padded_to_multiple([keys], axis, _MASK_BITS)

    def bits(point: Point, step: Scalar) -> Terms:
        place = point[axis] * _MASK_BITS + step
        key, is_real = at(whole, along(point, axis, place)), place.compare("slt", shape[axis])
        bit = step.apply("arith.index_cast", to=integer(_MASK_BITS))
        tests = (key.compare(how, at(kth, point)) & is_real for how in ("slt", "eq"))
        return [_as_bit(test).apply("arith.shli", bit) for test in tests]

    blocks = along(shape, axis, ceil_div(shape[axis], _MASK_BITS))
    return concatenated(_sums(blocks, _MASK_BITS, bits, 2), axis)


def _sums(
    shape: Shape, count: Size, terms: Callable[[Point, Scalar], Terms], results: int
) -> Tensors:
    def zeros() -> Terms:
        return [number(0, integer(_MASK_BITS))] * results

    return reduction(shape, count, terms, zeros, lambda a, b: [*map(Scalar.__add__, a, b)])


def _as_bit(condition: Scalar) -> Scalar:
    return condition.apply("arith.extui", to=integer(_MASK_BITS))


def _nth_bit(mask: Scalar, rank: Scalar) -> Scalar:
    """The place of the set bit that has so many below it."""
    place, one = mask.constant(0), mask.constant(1)
    for power in reversed(range(_MASK_BITS.bit_length() - 1)):
        further = place + (1 << power)
        below = (mask & one.apply("arith.shli", further) - 1).apply("math.ctpop")
        place = place.where(below.compare("sle", rank), further)
    return place
