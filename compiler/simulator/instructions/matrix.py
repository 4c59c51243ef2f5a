"""`mma`, and the instructions that move its fragments.

One register of a warp is a matrix of 8 rows: lanes 4r to 4r + 3 hold row r, in order. Every
fragment is made of such pieces. A's go down its rows and then along K. B's go along K, and their
rows are B's columns. A piece of the accumulator is 8 x 8, which is two registers unless they are
packed. So gathering a fragment is a reshape, and one `matmul` serves every warp of the batch.
"""

import re
from collections.abc import Callable
from functools import cache

import ml_dtypes
import numpy as np

from ..batch import Batch, Read, Step
from ..lanes import UNSIGNED, WARP, Array, DType, restrict
from ..spaces import WORDS, Access
from ..syntax import TYPES, Operand, as_list
from .access import address_reader, load_from, take_access
from .decoder import F32, S32, U32, Decoder, UnknownError, rule
from .integer import saturate
from .rounding import MODES, fused_multiply_add
from .warp import by_warp, check_whole_warps

ELEMENTS = TYPES | {
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
FAMILIES = {
    ("f16",): (("f16", "f32"), ("m16n8k8", "m16n8k16")),
    ("bf16",): (("f32",), ("m16n8k8", "m16n8k16")),
    ("tf32",): (("f32",), ("m16n8k4", "m16n8k8")),
    ("e4m3", "e5m2"): (("f16", "f32"), ("m16n8k16", "m16n8k32")),
    ("s8", "u8"): (("s32",), ("m8n8k16", "m16n8k16", "m16n8k32")),
    ("f64",): (("f64",), ("m8n8k4", "m16n8k4", "m16n8k8", "m16n8k16")),
}
"""For the types that A and B may have: the accumulator's types, and the shapes."""

_REMEMBERED_MATRICES = 24


def take_collective(op: Decoder) -> Callable[[Batch], None]:
    op.require("sync")
    op.require("aligned")
    return lambda batch: check_whole_warps(batch, op.name)


def take_shape(op: Decoder, *shapes: str) -> tuple[int, int, int]:
    m, n, k = map(int, re.findall(r"\d+", op.require(*shapes)))
    return m, n, k


def registers(op: Decoder, operand: Operand, count: int) -> list[Operand]:
    if len(found := as_list(operand)) != count:
        raise op.malformed(f"expected a fragment of {count} registers, found {len(found)}")
    return found


def register_type(element: str) -> DType:
    """Narrow elements are packed into words."""
    return ELEMENTS[element] if ELEMENTS[element].itemsize >= 4 else U32


def widened(words: Array, element: str) -> Array:
    """The elements in words, as floats in which every product of two is exact, f64 apart."""
    if element == "f64":
        return words
    if element == "tf32":  # Tensor cores ignore the low 13 bits.
        return (words & 0xFFFFE000).view(F32)
    return _values_of(element).take(words.view(UNSIGNED[ELEMENTS[element].itemsize]))


@cache
def _values_of(element: str) -> Array:
    """A look-up is several times faster than NumPy's conversion."""
    dtype = ELEMENTS[element]
    return np.arange(256**dtype.itemsize, dtype=UNSIGNED[dtype.itemsize]).view(dtype).astype(F32)


def take_multiply_add(op: Decoder, result: str) -> Callable[[Array, Array, Array], Array]:
    """`a @ b + c`. The ISA leaves open the order and rounding of sums, except for f64."""
    if result == "f64":
        mode = op.take(*MODES) or "rn"
        return lambda a, b, c: _chain_of_fmas(a, b, c, mode)
    if result != "s32":
        return lambda a, b, c: (a @ b + c).astype(TYPES[result], copy=False)
    # A sum of 32 products of bytes is exact in f32.
    if op.take("satfinite"):
        return lambda a, b, c: saturate((a @ b).astype(np.int64) + c, S32)
    return lambda a, b, c: (a @ b).astype(S32) + c


def _chain_of_fmas(a: Array, b: Array, c: Array, mode: str) -> Array:
    for k in range(a.shape[-1]):
        c = fused_multiply_add(a[..., :, k, None], b[..., None, k, :], c, mode)
    return c


@rule("mma", types=("f16", "f32", "s32", "f64"))
def _mma(op: Decoder) -> Step:
    check = take_collective(op)
    d_type, a_type, b_type, c_type, shapes = _take_types(op)
    m, n, k = take_shape(op, *shapes)
    if (op.take("row", "col"), op.take("row", "col")) != ("row", "col"):
        raise UnknownError
    multiply_add = take_multiply_add(op, d_type)
    d, a, b, c = op.operands(4)
    read_a, read_b = _operand(op, a, a_type, m, k), _operand(op, b, b_type, n, k)
    read_c, write_d = _accumulator(op, c, c_type, m), _result(op, d, d_type, m)

    def step(batch: Batch) -> None:
        check(batch)
        batch.launch.tally.warp_mmas += batch.active_warps()
        write_d(batch, multiply_add(read_a(batch), read_b(batch).swapaxes(-1, -2), read_c(batch)))

    return step


def _take_types(op: Decoder) -> tuple[str, str, str, str, tuple[str, ...]]:
    types = [suffix for suffix in op.instruction.opcode.split(".") if suffix in ELEMENTS]
    op.modifiers = [modifier for modifier in op.modifiers if modifier not in ELEMENTS]
    for operands, (accumulators, shapes) in FAMILIES.items():
        if len(types) == 4 and {*types[1:3]} <= {*operands} and {*types[::3]} <= {*accumulators}:
            return types[0], types[1], types[2], types[3], shapes
    raise UnknownError


def _register_count(element: str, rows: int, columns: int) -> int:
    return rows * columns * ELEMENTS[element].itemsize // register_type(element).itemsize // WARP


def _operand(op: Decoder, operand: Operand, element: str, rows: int, depth: int) -> Read:
    """Reads A, or B's transpose, as (blocks, warps, rows, depth)."""
    names = registers(op, operand, _register_count(element, rows, depth))
    reads, bands = [op.source(name, register_type(element)) for name in names], rows // 8

    def read(batch: Batch) -> Array:
        values = [read(batch) for read in reads]
        key = element, bands, *map(id, values)  # Values never change, and a tile reuses each.
        if key not in batch.matrices:
            if len(batch.matrices) == _REMEMBERED_MATRICES:
                del batch.matrices[next(iter(batch.matrices))]
            pieces = np.broadcast_arrays(*(_piece(batch, value) for value in values))
            words = np.block([list(pieces[band::bands]) for band in range(bands)])
            batch.matrices[key] = values, widened(words, element)
        return batch.matrices[key][1]

    return read


def _piece(batch: Batch, value: Array) -> Array:
    """A register as (blocks, warps, 8, 4)."""
    return by_warp(batch, value).reshape(len(value), -1, 8, 4)


def _accumulator(op: Decoder, operand: Operand, element: str, rows: int) -> Read:
    names = registers(op, operand, _register_count(element, rows, 8))
    reads = [op.source(name, register_type(element)) for name in names]
    per_band = len(names) * 8 // rows

    def read(batch: Batch) -> Array:
        values = [by_warp(batch, read(batch)) for read in reads]
        blocks, warps = max(map(len, values)), batch.threads // WARP
        words = np.empty((blocks, warps, rows // 8, WARP, per_band), values[0].dtype)
        for position, value in enumerate(values):
            words[:, :, position // per_band, :, position % per_band] = value
        return words.view(TYPES[element]).reshape(blocks, warps, rows, 8)

    return read


def _result(
    op: Decoder, operand: Operand, element: str, rows: int
) -> Callable[[Batch, Array], None]:
    names, dtype = registers(op, operand, _register_count(element, rows, 8)), register_type(element)
    writes, per_band = [op.target(name, dtype) for name in names], len(names) * 8 // rows

    def write(batch: Batch, matrix: Array) -> None:
        words = np.ascontiguousarray(matrix).view(dtype)
        words = words.reshape(len(words), -1, rows // 8, WARP, per_band)
        for position, write in enumerate(writes):
            value = words[:, :, position // per_band, :, position % per_band]
            write(batch, value.copy().reshape(len(words), -1))

    return write


def _transposed(pieces: Array) -> Array:
    """Transposes the 8 x 8 matrices of halves that the last axis, of 32 words, holds."""
    halves = np.ascontiguousarray(pieces).view(np.uint16).reshape(*pieces.shape[:-1], 8, 8)
    return halves.swapaxes(-1, -2).reshape(*pieces.shape[:-1], 64).view(U32)


@rule("ldmatrix", "stmatrix", types=("b16",))
def _move_matrices(op: Decoder) -> Step:
    """Lanes 8i to 8i + 7 address the 16-byte rows of matrix i, which is one pass over the banks."""
    check, is_load = take_collective(op), op.name == "ldmatrix"
    op.require("m8n8")
    count, transposes = int(op.require("x1", "x2", "x4")[1:]), op.take("trans")
    fragment, where = op.operands(2) if is_load else op.operands(2)[::-1]
    names, address = registers(op, fragment, count), address_reader(op, where)
    access = take_access(op, "load" if is_load else "store", where, 16)._replace(by_warp=is_load)
    if access.space not in ("shared", "generic"):
        raise UnknownError
    move = _matrix_loader if is_load else _matrix_storer
    transfer = move(op, names, access, _transposed if transposes else np.asarray)

    def step(batch: Batch) -> None:
        check(batch)
        lanes = restrict(batch.mask, batch.thread_ids % WARP < 8 * count)
        assert lanes is not None
        transfer(batch, address(batch), lanes)

    return step


Transfer = Callable[[Batch, Array, Array], None]
Arrange = Callable[[Array], Array]


def _matrix_loader(op: Decoder, names: list[Operand], access: Access, arrange: Arrange) -> Transfer:
    writes = [op.target(name, U32) for name in names]

    def load(batch: Batch, address: Array, lanes: Array) -> None:
        rows = by_warp(batch, load_from(batch.locate(access, address, lanes)))
        pieces = np.ascontiguousarray(rows).view(U32).reshape(len(rows), -1, 4, WARP)
        for position, write in enumerate(writes):
            piece = np.ascontiguousarray(arrange(pieces[:, :, position]))
            write(batch, piece.reshape(len(rows), -1))

    return load


def _matrix_storer(op: Decoder, names: list[Operand], access: Access, arrange: Arrange) -> Transfer:
    reads = [op.source(name, U32) for name in names]

    def store(batch: Batch, address: Array, lanes: Array) -> None:
        pieces = [arrange(by_warp(batch, read(batch))) for read in reads] * (4 // len(reads))
        words = np.concatenate(np.broadcast_arrays(*pieces), axis=-1)
        for place in batch.locate(access, address, lanes):
            place.store(words.reshape(len(words), -1).view(WORDS[16]))

    return store


@rule("movmatrix", types=("b16",))
def _transpose_matrix(op: Decoder) -> Step:
    check = take_collective(op)
    op.require("m8n8")
    op.require("trans")
    target, source = op.operands(2)
    read, write = op.source(source, U32), op.target(target, U32)

    def step(batch: Batch) -> None:
        check(batch)
        piece = _transposed(by_warp(batch, read(batch)))
        write(batch, piece.reshape(len(piece), -1))

    return step
