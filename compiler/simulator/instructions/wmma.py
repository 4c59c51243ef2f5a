"""`wmma`: tensor-core products whose fragments are opaque.

The ISA does not say which lane holds or loads which element. Here each lane holds an equal run of
the row-major matrix, repeated until its registers are full, and a warp moves a matrix in 16-byte
pieces in memory order. Results do not depend on that choice; a GPU's counters may.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..batch import Batch, Read, Step
from ..lanes import WARP, Array, restrict
from ..spaces import WORDS, Place
from ..syntax import TYPES, Operand
from .access import address_reader, load_from, take_access
from .decoder import U32, Decoder, UnknownError, rule
from .matrix import (
    register_type,
    registers,
    take_collective,
    take_multiply_add,
    take_shape,
    widened,
)
from .warp import by_warp

_SHAPES = ("m16n16k16", "m32n8k16", "m8n32k16", "m16n16k8", "m8n8k4")
_INPUTS = {"f16": 16, "bf16": 16, "s8": 16, "u8": 16, "tf32": 8, "f64": 4}
"""With the depth that goes with each."""
_SUMS = {"f16": ("f16",), "f32": ("f16", "bf16", "tf32"), "s32": ("s8", "u8"), "f64": ("f64",)}
"""With the inputs that go with each."""


class _Fragment(NamedTuple):
    element: str
    rows: int
    columns: int
    is_input: bool

    @property
    def words(self) -> int:
        """The registers that hold distinct elements."""
        size = self.rows * self.columns * TYPES[self.element].itemsize
        return size // WARP // register_type(self.element).itemsize

    def names(self, op: Decoder, operand: Operand) -> list[Operand]:
        return registers(op, operand, 8 if self.is_input and self.element == "f16" else self.words)

    def reader(self, op: Decoder, operand: Operand) -> Read:
        """Gives (blocks, warps, rows, columns)."""
        reads = [op.source(name, register_type(self.element)) for name in self.names(op, operand)]

        def read(batch: Batch) -> Array:
            values = [by_warp(batch, read(batch)) for read in reads[: self.words]]
            words = np.stack(np.broadcast_arrays(*values), axis=-1)
            return words.view(TYPES[self.element]).reshape(len(words), -1, self.rows, self.columns)

        return read

    def writer(self, op: Decoder, operand: Operand) -> Callable[[Batch, Array], None]:
        dtype = register_type(self.element)
        writes = [op.target(name, dtype) for name in self.names(op, operand)]

        def write(batch: Batch, matrix: Array) -> None:
            words = np.ascontiguousarray(matrix).reshape(len(matrix), batch.threads, -1).view(dtype)
            for position, write in enumerate(writes):
                write(batch, words[..., position % self.words].copy())

        return write


@rule("wmma", types={*_INPUTS, *_SUMS})
def _wmma(op: Decoder) -> Step:
    check, (m, n, k) = take_collective(op), take_shape(op, *_SHAPES)
    if op.take("mma"):
        work = _product(op, m, n, k)
    else:
        kind = op.require("load", "store")
        role = op.require("a", "b", "c") if kind == "load" else op.require("d")
        is_input = role in "ab"
        if len(op.types) > 1 or not (_INPUTS.get(op.type) == k if is_input else op.type in _SUMS):
            raise UnknownError
        rows, columns = {"a": (m, k), "b": (k, n)}.get(role, (m, n))
        work = _transfer(op, kind, _Fragment(op.type, rows, columns, is_input))

    def step(batch: Batch) -> None:
        check(batch)
        work(batch)

    return step


def _product(op: Decoder, m: int, n: int, k: int) -> Step:
    op.require("row", "col")  # The loads have undone both layouts.
    op.require("row", "col")
    d_type, *inputs, c_type = op.types if len(op.types) > 1 else ("", "")
    inputs = inputs or ["f16", "f16"]
    fits = [f in _SUMS.get(s, ()) and _INPUTS[f] == k for f in inputs for s in (d_type, c_type)]
    if len(inputs) != 2 or not all(fits):
        raise UnknownError
    (a_type, b_type), multiply_add = inputs, take_multiply_add(op, d_type)
    d, a, b, c = op.operands(4)
    read_a = _Fragment(a_type, m, k, is_input=True).reader(op, a)
    read_b = _Fragment(b_type, k, n, is_input=True).reader(op, b)
    read_c = _Fragment(c_type, m, n, is_input=False).reader(op, c)
    write = _Fragment(d_type, m, n, is_input=False).writer(op, d)

    def step(batch: Batch) -> None:
        batch.launch.tally.warp_mmas += batch.active_warps()
        left, right = widened(read_a(batch), a_type), widened(read_b(batch), b_type)
        write(batch, multiply_add(left, right, read_c(batch)))

    return step


def _transfer(op: Decoder, kind: str, fragment: _Fragment) -> Step:
    is_row_major = op.require("row", "col") == "row"
    axes = (0, 1, 2, 3) if is_row_major else (0, 1, 3, 2)
    lines, length = (fragment.rows, fragment.columns)[:: 1 if is_row_major else -1]
    has_stride = len(op.instruction.operands) > 2
    first, second, stride = op.operands(3) if has_stride else [*op.operands(2), length]
    names, where = (first, second) if kind == "load" else (second, first)
    dtype = TYPES[fragment.element]
    width = min(16, length * dtype.itemsize)
    per_line = length * dtype.itemsize // width
    address, read_stride = address_reader(op, where), op.source(stride, U32)
    access = take_access(op, kind, where, width)._replace(by_warp=kind == "load")

    def rounds(batch: Batch) -> Iterator[list[Place]]:
        start, pitch = address(batch), read_stride(batch).astype(np.int64) * dtype.itemsize
        for done in range(0, lines * per_line, WARP):
            line, piece = np.divmod(done + batch.thread_ids % WARP, per_line)
            lanes = restrict(batch.mask, line < lines)
            yield batch.locate(access, start + line * pitch + piece * width, lanes)

    if kind == "load":
        write = fragment.writer(op, names)

        def load(batch: Batch) -> None:
            parts = [by_warp(batch, load_from(places)) for places in rounds(batch)]
            pieces = np.concatenate(parts, axis=-1)[..., : lines * per_line].copy().view(dtype)
            write(batch, pieces.reshape(len(pieces), -1, lines, length).transpose(axes))

        return load
    read = fragment.reader(op, names)

    def store(batch: Batch) -> None:
        matrix = np.ascontiguousarray(read(batch).transpose(axes))
        pieces = matrix.reshape(*matrix.shape[:2], -1, WARP * width // dtype.itemsize)
        for done, places in enumerate(rounds(batch)):
            for place in places:
                place.store(pieces[:, :, done].copy().reshape(len(pieces), -1).view(WORDS[width]))

    return store
