"""What interleaved warps wait at: named barriers, mbarriers, and the launch before theirs."""

import numpy as np

from ..barriers import MOST_PENDING, MBarrier
from ..batch import Batch, Read, Step, Wait
from ..interleaving import InterleavedBatch, interleaved
from ..lanes import WARP, Array, Fault, active, first, restrict, uniform, value_at
from ..spaces import Access
from ..syntax import Operand
from .access import address_reader, operands_without_hints, take_access
from .decoder import PRED, U32, U64, Decoder, UnknownError, rule

_NAMED_BARRIERS = 16
_LIVE = 0x7265_6972_7261_626D
"""What an mbarrier's bytes hold, so that a store over them shows."""


def named_barrier(op: Decoder, operands: list[Operand], waits: bool) -> Step:
    """`operands` are its number and, unless all take part, its count of threads."""
    if not 2 - waits <= len(operands) <= 2:
        raise op.malformed("expected a barrier's number and a count of threads")
    reads = [op.source(operand, U32) for operand in operands]

    def arrivals(block: InterleavedBatch) -> list[tuple[int, int, int]]:
        """Each warp, its barrier's number, and how many warps that is for."""
        warps, values, found = block.warps(), [read(block) for read in reads], []
        if (absent := restrict(block.elsewhere(), block.lanes_of(warps) & ~block.mask)) is not None:
            message = "divergent barrier: others of its warp wait here, but this thread does not"
            raise Fault(first(absent), message)
        living = block.living_warps()
        for warp in warps:
            number, *given = (value_at(value, (0, warp * WARP)) for value in values)
            count = given[0] if given else block.threads
            if number >= _NAMED_BARRIERS or count % WARP or not count:
                raise Fault((0, warp * WARP), f"there is no barrier {number} for {count} threads")
            found.append((warp, number, living if count == block.threads else count // WARP))
        return found

    def gate(batch: Batch) -> Wait | None:
        barriers, found = interleaved(batch).named_barriers, arrivals(interleaved(batch))
        for warp, number, expected in found:
            if warp in barriers[number].waiting:
                barriers[number].open_at(expected)  # The others may have exited.
            elif warp not in barriers[number].released:
                barriers[number].arrive(warp, expected, waits=True)
        held = {warp: number for warp, number, _ in found if warp in barriers[number].waiting}
        return Wait(list(held), f"barrier {min(held.values())}") if held else None

    def leave(batch: Batch) -> None:
        block = interleaved(batch)
        for barrier in block.named_barriers.values():
            barrier.released.difference_update(block.warps())
        batch.global_space.barriers += 1

    def arrive(batch: Batch) -> None:
        block = interleaved(batch)
        for warp, number, expected in arrivals(block):
            block.named_barriers[number].arrive(warp, expected, waits=False)

    op.gate = gate if waits else None
    return leave if waits else arrive


def mbarrier_address(op: Decoder, operand: Operand, kind: str = "load") -> Read:
    """Checks an access to the barrier's bytes, which only making and ending it count as storing."""
    read = address_reader(op, operand)
    access = take_access(op, kind, operand, 8)
    if access.space not in ("shared", "generic"):
        raise UnknownError
    return lambda batch: checked_mbarrier(batch, access, read(batch))


def checked_mbarrier(batch: Batch, access: Access, address: Array) -> Array:
    place, *others = batch.locate(access._replace(by="a barrier"), address)
    if others or not batch.shared_space.holds(place):
        raise Fault(first(batch.mask), "an mbarrier must be in shared memory")
    if access.kind == "store":
        place.store(uniform(_LIVE, U64))
    elif (lanes := restrict(batch.mask, place.load() != _LIVE)) is not None:
        raise Fault(first(lanes), "an mbarrier is used that was never made, or is overwritten")
    return place.indices * access.width


def find_mbarrier(block: InterleavedBatch, thread: int, address: int) -> MBarrier:
    if address not in block.mbarriers:
        where = block.launch.layout.shared.describe(address)
        raise Fault((0, thread), f"there is no valid mbarrier {where}")
    return block.mbarriers[address]


@rule("mbarrier", types=("b64",))
def _mbarrier(op: Decoder) -> Step:
    op.modifiers = [each for each in op.modifiers if each not in ("release", "acquire")]
    kind = op.require("init", "inval", "arrive", "expect_tx", "try_wait", "test_wait")
    if kind.endswith("wait"):
        return _wait(op)
    return {"init": _make, "inval": _end, "arrive": _arrive, "expect_tx": _expect}[kind](op)


def _make(op: Decoder) -> Step:
    where, count = op.operands(2)
    address, read = mbarrier_address(op, where, "store"), op.source(count, U32)

    def step(batch: Batch) -> None:
        block = interleaved(batch)
        for thread, at, expected in block.each_thread(address(batch), read(batch)):
            name = f"the mbarrier {batch.launch.layout.shared.describe(at)}"
            if not 0 < expected <= MOST_PENDING:
                raise Fault((0, thread), f"{name} cannot expect {expected} arrivals")
            _forget(block, thread, at)
            block.mbarriers[at] = MBarrier(block.clocks, name, expected)

    return step


def _end(op: Decoder) -> Step:
    address = mbarrier_address(op, op.operands(1)[0], "store")

    def step(batch: Batch) -> None:
        block = interleaved(batch)
        for at, thread in {at: thread for thread, at in block.each_thread(address(batch))}.items():
            find_mbarrier(block, thread, at)
            _forget(block, thread, at)

    return step


def _forget(block: InterleavedBatch, thread: int, address: int) -> None:
    if (old := block.mbarriers.pop(address, None)) and old.copies:
        raise Fault((0, thread), f"a bulk copy into {old.name} has not been waited for")


def _expect(op: Decoder) -> Step:
    op.take("relaxed")
    where, size = operands_without_hints(op, 2)
    address, read = mbarrier_address(op, where), op.source(size, U32)

    def step(batch: Batch) -> None:
        block = interleaved(batch)
        for thread, at, size in block.each_thread(address(batch), read(batch)):
            find_mbarrier(block, thread, at).expect(thread, size)

    return step


def _arrive(op: Decoder) -> Step:
    """Its last operand counts bytes if it expects them, and otherwise arrivals."""
    if "relaxed" in op.modifiers:
        raise UnknownError
    expects = op.take("expect_tx")
    count = 3 if expects or len(op.instruction.operands) > 2 else 2
    state, where, amount = (*operands_without_hints(op, count), 1)[:3]
    address, read, write = (
        mbarrier_address(op, where),
        op.source(amount, U32),
        op.target(state, U64),
    )

    def step(batch: Batch) -> None:
        block, phases = interleaved(batch), np.zeros((1, batch.threads), U64)
        for thread, at, amount in block.each_thread(address(batch), read(batch)):
            barrier = find_mbarrier(block, thread, at)
            phases[0, thread] = barrier.phase
            barrier.expect(thread, amount if expects else 0)
            barrier.arrive(thread, 1 if expects else amount)
        write(batch, phases)

    return step


def _wait(op: Decoder) -> Step:
    """It is false only if no other warp can run, since nothing says how soon it must give up."""
    if "relaxed" in op.modifiers:
        raise UnknownError
    phase_type = U32 if op.take("parity") else U64
    target, where, phase = operands_without_hints(op, 3 + (len(op.instruction.operands) > 3))[:3]
    is_generic = not any(modifier.startswith("shared") for modifier in op.modifiers)
    unchecked, address = address_reader(op, where), mbarrier_address(op, where)
    read, write = op.source(phase, phase_type), op.target(target, PRED)

    def waits(block: InterleavedBatch, addresses: Array) -> list[tuple[int, int, Array]]:
        """Each barrier's address, the parity that is waited for, and the lanes that do."""
        keys = addresses * 2 + (read(block) & 1).astype(np.int64)
        distinct = sorted({*active(block.mask, keys)[0].tolist()})
        return [(key // 2, key % 2, block.mask & (keys == key)) for key in distinct]

    def gate(batch: Batch) -> Wait | None:
        block, held, reason = interleaved(batch), set[int](), ""
        for at, parity, lanes in waits(
            block, unchecked(batch) & (0xFFFFFFFF if is_generic else -1)
        ):
            if (barrier := block.mbarriers.get(at)) and not barrier.has_passed(parity):
                held.update(block.warps(lanes))
                reason = f"phase {barrier.phase} of {barrier.name}, which {barrier.lacks()}"
        return Wait(sorted(held), reason, times_out=True) if held else None

    def step(batch: Batch) -> None:
        block, passed = interleaved(batch), uniform(False, PRED)
        for at, parity, lanes in waits(block, address(batch)):
            if (barrier := find_mbarrier(block, first(lanes)[1], at)).has_passed(parity):
                passed = passed | lanes
                for warp in block.warps(lanes):
                    block.clocks.acquire(warp, barrier.completed)
        batch.global_space.barriers += 1
        write(batch, passed)

    op.gate = gate
    return step


@rule("griddepcontrol")
def _dependent_launch(op: Decoder) -> Step:
    op.operands(0)
    if op.require("wait", "launch_dependents") != "wait":
        return lambda batch: None
    op.needs.waits_for_earlier_launch = True
    return lambda batch: batch.wait_for_earlier_launch()


@rule("membar", "fence")
def _fence(op: Decoder) -> Step:
    """Every store is seen at once, except by asynchronous work."""
    words, op.modifiers = op.modifiers, []
    op.needs.orders_memory |= not {"proxy", "mbarrier_init"} & {*words}
    if not op.needs.interleaves or words[:2] != ["proxy", "async"] or "global" in words:
        return lambda batch: None

    def step(batch: Batch) -> None:
        block = interleaved(batch)
        for warp in block.warps():
            block.clocks.fence(warp)

    return step
