"""What the four warps of a warpgroup execute together: `wgmma`, and `setmaxnreg`.

Its sums, and an A in registers, are `mma`'s fragments with the four warps one below another. An
operand in shared memory is named by a descriptor, and is made of blocks of 8 rows of `width` bytes.
A row runs along K, or in a transposed operand along M or N.

The product is computed at once. Stamps then guard its shared memory until the wait, and
`warpgroup_registers` its registers.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from math import prod

import numpy as np

from ..batch import Batch, Step, Wait
from ..clocks import Stamp, advance
from ..interleaving import PIECE, WARPGROUP, InterleavedBatch, interleaved, issued_by
from ..lanes import WARP, Array, DType, Fault, spread
from ..spaces import Access
from ..syntax import TYPES, Operand, Register
from ..tensor_maps import swizzled
from .decoder import PRED, U32, U64, Decoder, UnknownError, rule
from .matrix import (
    ELEMENTS,
    FAMILIES,
    register_type,
    registers,
    take_collective,
    take_multiply_add,
    widened,
)
from .warpgroup_registers import claim_registers

_THREADS, _ROWS, _DEPTH_BYTES = WARPGROUP * WARP, 64, 32
_SWIZZLES = 0, 128, 64, 32
_READ = Access("load", "shared", PIECE, by="wgmma")
_SM_REGISTERS = 1 << 16

_Factor = Callable[[InterleavedBatch, int, Stamp], Array]
"""A, or B's transpose, of one warpgroup."""


def _groups(block: InterleavedBatch) -> list[int]:
    return sorted({warp // WARPGROUP for warp in block.warps()})


def _incomplete(batch: Batch) -> Wait | None:
    warps = interleaved(batch).warps()
    groups = [warp // WARPGROUP for warp in warps]
    held = [warp for warp in warps if groups.count(warp // WARPGROUP) < WARPGROUP]
    return Wait(held, "the rest of their warpgroup") if held else None


def _of_group(batch: Batch, value: Array, group: int) -> Array:
    return spread(value, (1, batch.threads))[0, group * _THREADS : (group + 1) * _THREADS]


def _common(batch: Batch, value: Array, group: int, what: str) -> int:
    values = _of_group(batch, value, group)
    if value.size > 1 and (values != values[0]).any():
        raise Fault((0, 0), f"the threads of a warpgroup must give wgmma the same {what}")
    return int(values[0])


@rule("wgmma", types=("", "f16", "bf16", "tf32", "f32", "s8", "u8"))
def _wgmma(op: Decoder) -> Step:
    check, op.gate = take_collective(op), _incomplete
    kind = op.require("mma_async", "fence", "commit_group", "wait_group")
    if kind == "mma_async":
        return _product(op, check)
    pending = op.group_count() if kind == "wait_group" else len(op.operands(0))

    def step(batch: Batch) -> None:
        check(block := interleaved(batch))
        for number in _groups(block):
            group = block.warpgroups[number]
            if kind == "fence":
                group.touched = set()
            elif kind == "commit_group":
                group.products.committed += 1
            else:
                stamp = group.products.finish_all_but(pending)
                for clock in block.clocks.of_warp[number * WARPGROUP :][:WARPGROUP]:
                    advance(clock, stamp)

    return step


def _take_form(op: Decoder) -> tuple[str, str, str, int]:
    """The types of D, A and B, and the number of columns."""
    types = [suffix for suffix in op.instruction.opcode.split(".") if suffix in ELEMENTS]
    op.modifiers = [modifier for modifier in op.modifiers if modifier not in ELEMENTS]
    for factors, (sums, _) in FAMILIES.items():
        if len(types) == 3 and {*types[1:]} <= {*factors} - {"f64"} and types[0] in sums:
            depth = _DEPTH_BYTES // ELEMENTS[types[1]].itemsize
            widths = [n for n in range(8, 257, 8) if types[0] != "s32" or n < 32 or n % 16 == 0]
            shape = op.require(*(f"m{_ROWS}n{n}k{depth}" for n in widths))
            return types[0], types[1], types[2], int(re.findall(r"\d+", shape)[1])
    raise UnknownError


def _take_options(op: Decoder, element: str) -> tuple[int, bool, bool]:
    """The product's sign, and whether A and B are transposed."""
    operands = op.instruction.operands
    in_registers = len(operands) > 1 and isinstance(operands[1], list)
    scales = 0 if element in ("s8", "u8") else 2
    flags = 2 - in_registers if element in ("f16", "bf16") else 0
    options = op.operands(4 + scales + flags)[4:]
    signs, turns = options[:scales], [0, 0, *options[scales:]][-2:]
    if not all(each in (1, -1) for each in signs) or not all(each in (0, 1) for each in turns):
        raise op.malformed("scales must be 1 or -1, and transposes 0 or 1")
    return -1 if signs.count(-1) == 1 else 1, turns[0] == 1, turns[1] == 1


def _product(op: Decoder, check: Step) -> Step:
    d_type, a_type, b_type, columns = _take_form(op)
    sign, turns_a, turns_b = _take_options(op, a_type)
    multiply_add = take_multiply_add(op, d_type)
    d, a, b, keeps = op.instruction.operands[:4]
    dtype, per_pair = register_type(d_type), TYPES[d_type].itemsize // 2
    names = registers(op, d, columns // 4 * per_pair)
    reads, writes = [op.source(x, dtype) for x in names], [op.target(x, dtype) for x in names]
    op.sums = [op.symbol(name, Register) for name in names]
    read_a = _in_registers(op, a, a_type) if isinstance(a, list) else None
    read_a = read_a or _in_memory(op, a, a_type, _ROWS, turns_a)
    read_b, read_keeps = _in_memory(op, b, b_type, columns, turns_b), op.source(keeps, PRED)

    def step(batch: Batch) -> None:
        check(block := interleaved(batch))
        batch.launch.tally.warp_mmas += batch.active_warps()
        sums = _stacked(batch, [read(batch) for read in reads], dtype)
        for group in _groups(block):
            with issued_by(group * _THREADS):
                stamp = claim_registers(block.warpgroups[group], op)
                own = sums[:, group * _THREADS : (group + 1) * _THREADS]
                old = _matrix(own, per_pair).view(TYPES[d_type])
                if not _common(batch, read_keeps(batch), group, "scale for its sums"):
                    old = np.zeros_like(old)
                left, right = read_a(block, group, stamp), read_b(block, group, stamp)
                own[:] = _fragments(multiply_add(sign * left, right.T, old).view(dtype), per_pair)
        for write, value in zip(writes, sums[:, None], strict=True):
            write(batch, value)

    return step


def _stacked(batch: Batch, values: list[Array], dtype: DType) -> Array:
    rows = np.empty((len(values), batch.threads), dtype)
    for position, value in enumerate(values):
        rows[position] = value
    return rows


def _matrix(fragments: Array, per_pair: int) -> Array:
    """From a row for each register. A thread's neighbouring columns take `per_pair` of them."""
    pieces = fragments.reshape(-1, 2, per_pair, WARPGROUP, 8, 4)
    return np.ascontiguousarray(pieces.transpose(3, 1, 4, 0, 5, 2)).reshape(_ROWS, -1)


def _fragments(matrix: Array, per_pair: int) -> Array:
    pieces = matrix.reshape(WARPGROUP, 2, 8, -1, 4, per_pair)
    return pieces.transpose(3, 1, 5, 0, 2, 4).reshape(-1, _THREADS)


def _in_registers(op: Decoder, operand: Operand, element: str) -> _Factor:
    names = registers(op, operand, 4)
    reads = [op.source(name, U32) for name in names]
    op.factors = [op.symbol(name, Register) for name in names]

    def read(block: InterleavedBatch, group: int, stamp: Stamp) -> Array:
        words = np.array([_of_group(block, read(block), group) for read in reads])
        return widened(_matrix(words, 1), element)

    return read


def _in_memory(op: Decoder, operand: Operand, element: str, rows: int, is_turned: bool) -> _Factor:
    descriptor = op.source(operand, U64)

    def read(block: InterleavedBatch, group: int, stamp: Stamp) -> Array:
        address = _pieces(_common(block, descriptor(block), group, "descriptor"), rows, is_turned)
        issuers = slice(group * WARPGROUP, (group + 1) * WARPGROUP)
        words = block.shared_space.locate_async(_READ, address, issuers, stamp).load()
        values = widened(words.view(U32), element)
        return values.reshape(-1, rows).T if is_turned else values.reshape(rows, -1)

    return read


@lru_cache(maxsize=1024)
def _pieces(descriptor: int, rows: int, is_turned: bool) -> Array:
    """The addresses of an operand, row by row; or if it is transposed, for each step of K."""
    start, leading, stride = ((descriptor >> bit & 0x3FFF) << 4 for bit in (0, 16, 32))
    if descriptor >> 49 & 7:
        raise Fault((0, 0), "unknown instruction: wgmma with a descriptor that has a base offset")
    swizzle = _SWIZZLES[descriptor >> 62]
    width = swizzle or PIECE
    line, piece = np.indices((16, rows // 8) if is_turned else (rows, _DEPTH_BYTES // PIECE))
    if is_turned and not swizzle:
        leading, stride = stride, leading
    block, within = np.divmod(piece * PIECE, width)
    address = start + line // 8 * stride + line % 8 * width + block * leading + within
    return swizzled(address.reshape(1, -1), swizzle)


@rule("setmaxnreg", types=("u32",))
def _set_registers(op: Decoder) -> Step:
    """Warpgroups trade registers through a pool. Like ptxas, it ignores a kernel with no limit."""
    check, grows = take_collective(op), op.require("inc", "dec") == "inc"
    (count,), limit = op.operands(1), _registers_at_entry(op)
    if not isinstance(count, int) or count not in range(24, 257, 8):
        raise op.malformed(f"expected a multiple of 8 from 24 to 256, found {count!r}")
    extra = count - limit if limit else 0

    def gate(batch: Batch) -> Wait | None:
        block, wait = interleaved(batch), _incomplete(batch)
        held = wait.warps if wait else []
        pool = -sum(group.extra_registers for group in block.warpgroups)
        for group in (each for each in _groups(block) if each * WARPGROUP not in held):
            if (wanted := extra - block.warpgroups[group].extra_registers) > pool:
                held += [warp for warp in block.warps() if warp // WARPGROUP == group]
                wait = Wait(held, f"{wanted} registers a thread, of which {pool} are free")
            else:
                pool -= wanted
        return wait

    def step(batch: Batch) -> None:
        check(block := interleaved(batch))
        for number in _groups(block):
            group = block.warpgroups[number]
            if extra != group.extra_registers and (extra > group.extra_registers) != grows:
                problem = f"from {limit + group.extra_registers} registers to {count}"
                raise Fault((0, number * _THREADS), f"{op.instruction.opcode} cannot go {problem}")
            group.extra_registers = extra

    op.gate = gate
    return step


def _registers_at_entry(op: Decoder) -> int:
    directives = op.function.directives
    if ".maxnreg" in directives:
        return prod(directives[".maxnreg"])
    threads = prod(directives.get(".reqntid") or directives.get(".maxntid") or [0])
    resident = threads * prod(directives.get(".minnctapersm", [0]))
    return min(_SM_REGISTERS // resident, 255) // 8 * 8 if resident > 0 else 0
