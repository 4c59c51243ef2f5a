"""Instructions that threads execute together: barriers, shuffles and votes."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from ..batch import Batch, Read, Step
from ..lanes import EVERY_LANE, WARP, Array, Fault, ballot, first, restrict, select, spread, within
from ..syntax import Operand
from .decoder import PRED, U32, Decoder, Operation, garbage, rule
from .waits import named_barrier

_LANES = np.arange(WARP, dtype=U32)


def _per_thread(batch: Batch, mask: Array) -> Array:
    """The ballot of each thread's warp."""
    return ballot(mask, batch.threads).repeat(WARP, axis=1)


def check_whole_warps(batch: Batch, opcode: str) -> None:
    """What `.sync.aligned` demands of the matrix instructions."""
    if batch.mask is not EVERY_LANE:
        is_partial = _per_thread(batch, batch.mask) != 0xFFFFFFFF
        if (lanes := restrict(batch.mask, is_partial)) is not None:
            raise Fault(first(lanes), f"divergent barrier: {opcode} needs all 32 lanes of a warp")


def by_warp(batch: Batch, value: Array) -> Array:
    """A value as (blocks, warps, lanes)."""
    return spread(value, (len(value), batch.threads)).reshape(len(value), -1, WARP)


def _members(op: Decoder, operand: Operand) -> Read:
    """Reads a member mask, and checks that the threads it names are here or have exited."""
    read, opcode = op.source(operand, U32), op.instruction.opcode

    def members(batch: Batch) -> Array:
        named = read(batch)
        if batch.mask is not EVERY_LANE:
            absent = named & _per_thread(batch, batch.elsewhere())
            if (lanes := restrict(batch.mask, absent != 0)) is not None:
                problem = f"divergent barrier: {opcode} waits for lanes that are elsewhere"
                raise Fault(first(lanes), problem)
        if named.size > 1 or named[0, 0] != 0xFFFFFFFF:
            left_out = named >> batch.thread_ids.astype(U32) % WARP & 1 == 0
            if (lanes := restrict(batch.mask, left_out)) is not None:
                raise Fault(first(lanes), f"{opcode} is executed by a lane outside its member mask")
        return named

    return members


def _block_barrier(op: Decoder, operands: list[Operand]) -> Step:
    """One that all threads reach together. `operands` are its number, and any count of threads."""
    counts = [op.source(operand, U32) for operand in operands[1:]]
    leave = named_barrier(op, operands, waits=True) if op.needs.interleaves else None

    def step(batch: Batch) -> None:
        if any((count(batch) != batch.threads).any() for count in counts):
            raise Fault(first(batch.mask), "unknown instruction: a barrier for part of a block")
        arrived = np.logical_or.reduce(batch.mask, axis=1, keepdims=True)
        if batch.mask is not EVERY_LANE and (absent := batch.elsewhere() & arrived).any():
            message = "divergent barrier: others of its block wait here, but this thread does not"
            raise Fault(first(absent), message)
        batch.pass_barrier(arrived)
        if leave:
            leave(batch)

    return step


@rule("bar", "barrier")
def _barrier(op: Decoder) -> Step:
    op.take("cta")
    waits, operands = op.require("sync", "arrive") == "sync", op.instruction.operands
    if not (waits and op.take("warp")):
        op.take("aligned")
        if op.needs.interleaves:
            return named_barrier(op, operands, waits)
        return _block_barrier(op, operands)
    members = _members(op, op.operands(1)[0])

    def step(batch: Batch) -> None:
        members(batch)
        batch.shared_space.history.warp_barrier(ballot(batch.mask, batch.threads) != 0)
        batch.global_space.barriers += 1

    return step


@rule("bar", "barrier", types=("u32", "pred"))
def _reducing_barrier(op: Decoder) -> Step:
    op.take("cta")
    op.require("red")
    kind = op.require("popc") if op.type == "u32" else op.require("and", "or")
    op.take("aligned")
    target, *barrier, source = op.operands(max(len(op.instruction.operands), 3))
    wait = _block_barrier(op, barrier)
    read, write = op.source(source, PRED), op.target(target, op.dtype)

    def step(batch: Batch) -> None:
        wait(batch)
        votes = within(batch.mask, ~read(batch) if kind == "and" else read(batch))
        total = spread(votes, (len(votes), batch.threads)).sum(axis=1, keepdims=True, dtype=U32)
        write(batch, total if kind == "popc" else total == 0 if kind == "and" else total != 0)

    return step


def _shuffle_sources(mode: str, thread: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """The thread that each thread reads, and whether the lane it asked for was in range."""
    lane, b, segment = thread % WARP, b & 31, c >> 8 & 31
    bound = lane & segment | c & 31 & ~segment
    source = {
        "up": lane - b,
        "down": lane + b,
        "bfly": lane ^ b,
        "idx": lane & segment | b & ~segment,
    }[mode]
    in_range = source >= bound if mode == "up" else source <= bound
    return np.where(in_range, thread - lane + source, thread), in_range


@lru_cache(maxsize=256)
def _uniform_shuffle_sources(mode: str, threads: int, b: int, c: int) -> tuple[Array, Array]:
    return _shuffle_sources(mode, np.arange(threads)[None], np.array(b), np.array(c))


@rule("shfl", types=("b32",))
def _shuffle(op: Decoder) -> Step:
    op.require("sync")
    mode = op.require("up", "down", "bfly", "idx")
    targets, *sources, member_mask = op.operands(5)
    target, flag = targets if isinstance(targets, list) and len(targets) == 2 else (targets, "_")
    reads, members = [op.source(source, U32) for source in sources], _members(op, member_mask)
    write, write_flag = op.target(target, U32), op.target(flag, PRED)

    def step(batch: Batch) -> None:
        members(batch)
        value, b, c = (read(batch) for read in reads)
        value = select(batch.mask, value, garbage(U32))  # From a lane that has exited.
        value = spread(value, (len(value), batch.threads))
        if b.size == c.size == 1:
            source, in_range = _uniform_shuffle_sources(mode, batch.threads, b.item(), c.item())
            write(batch, value.take(source[0], axis=1))
        else:
            source, in_range = _shuffle_sources(mode, batch.thread_ids, b, c)
            write(batch, np.take_along_axis(value, source, axis=1))
        write_flag(batch, in_range)

    return step


def _participants(op: Decoder, operand: Operand) -> Read:
    """The lanes that a member mask names and that have not exited."""
    op.require("sync")
    members = _members(op, operand)
    return lambda batch: members(batch) & _per_thread(batch, batch.mask)


_VOTES: dict[str, Operation] = {
    "all": lambda ayes, voters: ayes == voters,
    "any": lambda ayes, voters: ayes != 0,
    "uni": lambda ayes, voters: (ayes == voters) | (ayes == 0),
    "ballot": lambda ayes, voters: ayes,
}


@rule("vote", types=("pred", "b32"))
def _vote(op: Decoder) -> Step:
    decide = _VOTES[op.require("all", "any", "uni") if op.type == "pred" else op.require("ballot")]
    target, source, member_mask = op.operands(3)
    read, write = op.source(source, PRED), op.target(target, op.dtype)
    participants = _participants(op, member_mask)

    def step(batch: Batch) -> None:
        voters = participants(batch)
        write(batch, decide(_per_thread(batch, read(batch)) & voters, voters))

    return step


@rule("elect")
def _elect(op: Decoder) -> Step:
    """The lowest lane leads."""
    targets, member_mask = op.operands(2)
    if not isinstance(targets, list) or len(targets) != 2:
        raise op.malformed(f"expected a register and a predicate, found {targets!r}")
    write, write_flag = op.target(targets[0], U32), op.target(targets[1], PRED)
    participants = _participants(op, member_mask)

    def step(batch: Batch) -> None:
        lanes = participants(batch)
        leader = np.bitwise_count((lanes & -lanes) - 1).astype(U32)
        write(batch, leader)
        write_flag(batch, batch.thread_ids % WARP == leader)

    return step


@rule("activemask", types=("b32",))
def _active_mask(op: Decoder) -> Step:
    write = op.target(op.operands(1)[0], U32)
    return lambda batch: write(batch, _per_thread(batch, batch.mask))


def _across_warp(op: Decoder, combine: Callable[[Array, Array, Array], Array]) -> Step:
    """Calls `combine` on each lane's own value, its warp's values, and which of them take part."""
    target, source, member_mask = op.operands(3)
    read, write = op.source(source, op.dtype), op.target(target, U32)
    participants = _participants(op, member_mask)

    def step(batch: Batch) -> None:
        values = by_warp(batch, read(batch))
        takes_part = by_warp(batch, participants(batch))[..., None] >> _LANES & 1 != 0
        result = combine(*np.broadcast_arrays(values[..., None], values[..., None, :], takes_part))
        write(batch, result.reshape(len(result), -1))

    return step


@rule("redux", types=("b32", "s32", "u32"))
def _reduce(op: Decoder) -> Step:
    limits = np.iinfo(op.dtype)
    reductions: dict[str, tuple[np.ufunc, int]] = {
        "add": (np.add, 0),
        "min": (np.minimum, limits.max),
        "max": (np.maximum, limits.min),
        "and": (np.bitwise_and, limits.max),
        "or": (np.bitwise_or, 0),
        "xor": (np.bitwise_xor, 0),
    }
    ufunc, identity = reductions[op.require(*reductions)]
    return _across_warp(
        op,
        lambda own, values, part: ufunc.reduce(values, -1, own.dtype, initial=identity, where=part),
    )


@rule("match", types=("b32", "b64"))
def _match(op: Decoder) -> Step:
    op.require("any")
    return _across_warp(
        op, lambda own, values, part: (((own == values) & part) << _LANES).sum(axis=-1, dtype=U32)
    )
