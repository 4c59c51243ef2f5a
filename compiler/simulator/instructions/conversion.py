"""`cvt`, in all its forms."""

import ml_dtypes
import numpy as np

from ..batch import Step
from ..lanes import Array, DType, bits, pack, unpack
from ..syntax import TYPES
from .decoder import F32, F64, FLOATS, INTEGERS, S32, U32, Decoder, Operation, UnknownError, rule
from .floating import canonical, clamp, flush
from .integer import saturate
from .rounding import MODES, Result, round_to, two_sum

_finfo: Operation = ml_dtypes.finfo
_INTEGERS = ("s8", "u8", *INTEGERS)
_TO_INTEGRAL: dict[str, Operation] = {
    "rni": np.rint,
    "rzi": np.trunc,
    "rmi": np.floor,
    "rpi": np.ceil,
}
_HALVES: dict[str, DType] = {
    "f16x2": TYPES["f16"],
    "bf16x2": TYPES["bf16"],
    "e4m3x2": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2x2": np.dtype(ml_dtypes.float8_e5m2),
}


@rule("cvt", types=(*_INTEGERS, *FLOATS, *_HALVES, "b32"))
def _cvt(op: Decoder) -> Step:
    if op.take("pack"):
        return _pack_saturated(op)
    if len(op.types) != 2:
        raise UnknownError
    to, source = op.types
    if to in _HALVES:
        return _to_pair(op, to, source)
    if to in _INTEGERS and source in _INTEGERS:
        convert: Operation = saturate if op.take("sat") else np.ndarray.astype
        return op.apply(lambda a: convert(a, TYPES[to]), [op.dtype], TYPES[to])
    if to in _INTEGERS and source in FLOATS:
        operation = _float_to_integer(op, TYPES[to])
    elif to in FLOATS and source in _INTEGERS:
        operation = _integer_to_float(op, TYPES[to])
    elif to in FLOATS and source in FLOATS:
        operation = _float_to_float(op, TYPES[to])
    elif (to, source) == ("tf32", "f32"):
        operation = _to_tf32(op)
    else:
        raise UnknownError
    return op.apply(operation, [op.dtype], TYPES[to])


def _flusher(op: Decoder) -> Operation:
    """`.ftz` concerns only f32 operands and results."""
    flushes = op.take("ftz")
    return lambda value: flush(value) if flushes and value.dtype == F32 else value


def _float_to_integer(op: Decoder, to: DType) -> Operation:
    integral, flushed = _TO_INTEGRAL[op.require(*_TO_INTEGRAL)], _flusher(op)
    op.take("sat")  # It always saturates.
    limits, wide = np.iinfo(to), 8 in (to.itemsize, op.dtype.itemsize)
    for_nan = np.array(1 << limits.bits - 1 if wide else 0, np.uint64).astype(to)

    def convert(value: Array) -> Array:
        whole = integral(flushed(value).astype(F64))
        result = np.clip(whole, limits.min, limits.max).astype(to)
        result = np.where(whole >= limits.max, to.type(limits.max), result)
        return np.where(np.isnan(whole), for_nan, result)

    return convert


def _integer_to_float(op: Decoder, to: DType) -> Operation:
    mode, limit = op.require(*MODES), op.take("sat")
    op.take("ftz")  # No integer is subnormal.

    def convert(value: Array) -> Array:
        if value.itemsize < 8:
            exact = Result(value.astype(F64))
        else:
            exact = two_sum((value >> 32).astype(F64) * 2.0**32, (value & 0xFFFFFFFF).astype(F64))
        return clamp(round_to(to, mode, exact), limit)

    return convert


def _float_to_float(op: Decoder, to: DType) -> Operation:
    integral, mode = _TO_INTEGRAL.get(op.take(*_TO_INTEGRAL)), op.take(*MODES) or "rn"
    flushed, limit = _flusher(op), op.take("sat", "relu")
    largest = float(_finfo(to).max) if op.take("satfinite") else None

    def convert(value: Array) -> Array:
        is_shift = value.dtype == TYPES["bf16"] and to == F32
        return rounded(value) if is_shift else canonical(rounded(value))

    def rounded(value: Array) -> Array:
        value = flushed(value)
        if integral:
            value = integral(value)
        if largest:
            value = np.clip(value.astype(F64), -largest, largest)
        if mode == "rn" and value.itemsize < 8:
            return clamp(flushed(value.astype(F32, copy=False).astype(to, copy=False)), limit)
        return clamp(flushed(round_to(to, mode, Result(value.astype(F64)))), limit)

    return convert


def _to_pair(op: Decoder, to: str, source: str) -> Step:
    convert = _float_to_float(op, _HALVES[to])
    if source == "f32":
        return op.apply(lambda high, low: pack([convert(low), convert(high)]), [F32] * 2, TYPES[to])
    if source not in _HALVES:
        raise UnknownError
    return op.apply(
        lambda pair: pack([convert(half.view(_HALVES[source])) for half in unpack(pair, 2)]),
        [TYPES[source]],
        TYPES[to],
    )


def _to_tf32(op: Decoder) -> Operation:
    """tf32 is f32 without its low 13 bits."""
    mode, limit, finite = op.require("rna", "rn", "rz"), op.take("relu"), op.take("satfinite")
    largest = np.uint32(0x7F7FE000).view(F32)

    def convert(value: Array) -> Array:
        value = clamp(np.clip(value, -largest, largest) if finite else value, limit)
        word = bits(value)
        half: Array | int = (
            0xFFF + (word >> 13 & 1) if mode == "rn" else 0x1000 if mode == "rna" else 0
        )
        return np.where(np.isnan(value), 0x7FFFE000, np.add(word, half) & 0xFFFFE000)

    return convert


def _pack_saturated(op: Decoder) -> Step:
    op.require("sat")
    to = TYPES[op.types[0]]
    sources = ("s32", "b32") if to.itemsize == 1 else ("s32",)
    if op.types[1:] != sources or to.kind not in "iu" or to.itemsize > 2:
        raise UnknownError

    def convert(high: Array, low: Array, *rest: Array) -> Array:
        pair = pack([saturate(low, to), saturate(high, to)])
        return pack([pair, rest[0].astype(np.uint16)]) if rest else pair

    return op.apply(convert, [S32, S32, U32][: len(op.types)], U32)
