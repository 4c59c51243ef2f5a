"""Moves, logic, shifts and bit fields. NumPy's shifts saturate at the width, as PTX's do."""

from functools import lru_cache, reduce

import numpy as np

from ..batch import Batch, Step
from ..lanes import UNSIGNED, Array, bits, pack, unpack
from ..syntax import TYPES
from .decoder import BITS, FLOAT_PAIRS, FLOATS, INTEGERS, U32, U64, Decoder, rule

_FIELD_TYPES = ("u32", "s32", "u64", "s64")


@rule("mov", types=("pred", *BITS, *INTEGERS, *FLOATS, *FLOAT_PAIRS))
def _mov(op: Decoder) -> Step:
    target, source = op.operands(2)
    dtype = TYPES[op.type]
    parts = target if isinstance(target, list) else source
    if not isinstance(parts, list):
        read, write = op.source(source, dtype), op.target(target, dtype)
        return lambda batch: write(batch, read(batch))
    if len(parts) not in (2, 4) or len(parts) > dtype.itemsize:
        raise op.malformed(f"cannot pack {len(parts)} values")
    part_type = UNSIGNED[dtype.itemsize // len(parts)]
    if parts is source:
        reads, write = [op.source(part, part_type) for part in parts], op.target(target, dtype)
        return lambda batch: write(batch, pack([read(batch) for read in reads]))
    read, writes = op.source(source, dtype), [op.target(part, part_type) for part in parts]

    def step(batch: Batch) -> None:
        for write, value in zip(writes, unpack(read(batch), len(writes)), strict=True):
            write(batch, value)

    return step


@rule("and", "or", "xor", types=("pred", *BITS))
def _logic(op: Decoder) -> Step:
    return op.compute(getattr(np, f"bitwise_{op.name}"), op.dtype, op.dtype)


@rule("not", types=("pred", *BITS))
def _not(op: Decoder) -> Step:
    return op.compute(np.invert, op.dtype)


@rule("cnot", types=BITS)
def _cnot(op: Decoder) -> Step:
    return op.compute(lambda a: (a == 0).astype(a.dtype), op.dtype)


@rule("lop3", types=("b32",))
def _lop3(op: Decoder) -> Step:
    def look_up(a: Array, b: Array, c: Array, table: Array) -> Array:
        terms = [
            (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
            for row in range(8)
            if table[0, 0] >> row & 1
        ]
        return reduce(np.bitwise_or, terms, np.zeros_like(table))

    return op.compute(look_up, U32, U32, U32, U32)


@rule("shl", "shr", types=BITS + INTEGERS)
def _shift(op: Decoder) -> Step:
    shift, dtype = np.left_shift if op.name == "shl" else np.right_shift, op.dtype
    if isinstance(amount := op.operands(3)[2], int) and 0 <= amount <= 64:
        return op.compute(shift, dtype, dtype)
    return op.compute(lambda a, n: shift(a, np.minimum(n, 64).astype(dtype)), dtype, U32)


def _clamped_or_wrapped(op: Decoder) -> tuple[np.ufunc, int]:
    return (np.minimum, 32) if op.require("clamp", "wrap") == "clamp" else (np.bitwise_and, 31)


@rule("shf", types=("b32",))
def _funnel_shift(op: Decoder) -> Step:
    left, (limit, bound) = op.require("l", "r") == "l", _clamped_or_wrapped(op)

    def shift(low: Array, high: Array, amount: Array) -> Array:
        right = 32 - limit(amount, bound) if left else limit(amount, bound)
        result: Array = low >> right | high << 32 - right
        return result

    return op.compute(shift, U32, U32, U32)


def _ones(length: Array, like: Array) -> Array:
    """The low `length` bits, in the type of `like`."""
    mask: Array = ~(~np.zeros((1, 1), like.dtype) << length.astype(like.dtype))
    return mask


@rule("bfe", types=_FIELD_TYPES)
def _extract_field(op: Decoder) -> Step:
    def extract(value: Array, start: Array, length: Array) -> Array:
        start, length = (start & 0xFF).astype(value.dtype), (length & 0xFF).astype(value.dtype)
        field: Array = value >> start & _ones(length, value)
        if value.dtype.kind == "i":
            spare = np.maximum(8 * value.itemsize - length, 0)
            field = field << spare >> spare
        return field

    return op.compute(extract, op.dtype, U32, U32)


@rule("bfi", types=("b32", "b64"))
def _insert_field(op: Decoder) -> Step:
    def insert(field: Array, base: Array, start: Array, length: Array) -> Array:
        start = (start & 0xFF).astype(base.dtype)
        mask = _ones(length & 0xFF, base) << start
        result: Array = base & ~mask | field << start & mask
        return result

    return op.compute(insert, op.dtype, op.dtype, U32, U32)


@rule("bmsk", types=("b32",))
def _bit_mask(op: Decoder) -> Step:
    limit, bound = _clamped_or_wrapped(op)
    return op.compute(lambda at, n: _ones(limit(n, bound), n) << limit(at, bound), U32, U32)


@rule("szext", types=("s32", "u32"))
def _extend(op: Decoder) -> Step:
    limit, bound = _clamped_or_wrapped(op)

    def extend(value: Array, length: Array) -> Array:
        spare = (32 - limit(length, bound)).astype(value.dtype)
        result: Array = value << spare >> spare
        return result

    return op.compute(extend, op.dtype, U32)


def _bit_length(value: Array) -> Array:
    for shift in (1, 2, 4, 8, 16, 32):
        value = value | value >> shift
    length: Array = np.bitwise_count(value).astype(U32)
    return length


@rule("popc", types=("b32", "b64"))
def _population_count(op: Decoder) -> Step:
    return op.compute(lambda a: np.bitwise_count(a).astype(U32), op.dtype, result=U32)


@rule("clz", types=("b32", "b64"))
def _leading_zeros(op: Decoder) -> Step:
    return op.compute(lambda a: 8 * a.itemsize - _bit_length(a), op.dtype, result=U32)


@rule("bfind", types=_FIELD_TYPES)
def _find_highest_bit(op: Decoder) -> Step:
    as_shift = op.take("shiftamt")

    def find(value: Array) -> Array:
        length = _bit_length(bits(np.where(value < 0, ~value, value)))
        position: Array = length - 1  # All ones, if there is no such bit.
        if as_shift:
            return np.where(length > 0, 8 * value.itemsize - length, position)
        return position

    return op.compute(find, op.dtype, result=U32)


_REVERSED_BYTES = np.packbits(np.unpackbits(np.arange(256, dtype=np.uint8)), bitorder="little")


@rule("brev", types=("b32", "b64"))
def _reverse_bits(op: Decoder) -> Step:
    return op.compute(
        lambda a: _REVERSED_BYTES[a.byteswap().view(np.uint8)].view(a.dtype), op.dtype
    )


_PERMUTE_MODES = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@rule("prmt", types=("b32",))
def _prmt(op: Decoder) -> Step:
    if mode := op.take(*_PERMUTE_MODES):
        selectors = np.array(_PERMUTE_MODES[mode], U32)
        return op.compute(lambda a, b, c: _permute(a, b, selectors[c & 3]), U32, U32, U32)
    return op.compute(_permute, U32, U32, U32)


def _permute(a: Array, b: Array, selector: Array) -> Array:
    if selector.size == 1 and not selector[0, 0] & 0x8888:
        moves = [
            ((a, b)[word] << shift if shift > 0 else (a, b)[word] >> -shift) & mask
            for (word, shift), mask in _byte_moves(int(selector[0, 0]) & 0xFFFF).items()
        ]
        return reduce(np.bitwise_or, moves)
    pool, result = pack([a, b]), []
    for position in range(4):
        nibble = selector >> 4 * position
        byte = (pool >> ((nibble & 7) * 8).astype(U64)).astype(np.int8)
        result.append(byte >> np.where(nibble & 8, 7, 0).astype(np.int8))
    return pack(result)


@lru_cache(maxsize=256)
def _byte_moves(selector: int) -> dict[tuple[int, int], int]:
    """For each source word and shift, the mask of the result's bytes that come that way."""
    moves: dict[tuple[int, int], int] = {}
    for position in range(4):
        word, byte = divmod(selector >> 4 * position & 7, 4)
        key = word, 8 * (position - byte)
        moves[key] = moves.get(key, 0) | 0xFF << 8 * position
    return moves
