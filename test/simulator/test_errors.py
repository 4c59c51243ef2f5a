"""Each planted fault is found and named, and its corrected twin runs."""

import re
from contextlib import nullcontext

import numpy as np
import pytest

from ongrain.compiler.simulator import Extent, Memory, batch, launch, parse_kernel, simulate_ptx
from ongrain.errors import RunError


def ints(count):
    return np.zeros(count, "i4")


@pytest.fixture
def run(ptx):
    return lambda name, grid, block, *args: simulate_ptx(ptx("faults"), name, grid, block, args)


@pytest.fixture
def fails(ptx, run):
    """Checks the kernel, block, thread and message, and that the line has the opcode."""

    def check(launch, opcode, block, thread, message):
        with pytest.raises(RunError) as error:
            run(*launch)
        where = rf"kernel '{launch[0]}', PTX line (\d+), block \({block}, 0, 0\), "
        match = re.match(where + rf"thread \({thread}, 0, 0\): {message}", str(error.value))
        assert match, error.value
        assert opcode in ptx("faults").splitlines()[int(match[1]) - 1]

    return check


def test_global_bounds_are_exact(run, fails):
    launch = "shifted_copy", 3, 33, ints(99), ints(99)
    run(*launch, 0, 0)
    beyond = r"out-of-bounds access: 4-byte global load at offset 396 of argument 1 \(396 bytes\)"
    fails((*launch, 1, 0), "ld.global", 2, 32, beyond)
    fails((*launch, 0, -1), "st.global", 0, 0, "out-of-bounds .* store at offset -4 of argument 0")
    fails(("shifted_copy", 1, 1, 0, ints(1), 0, 0), "st.global", 0, 0, "out-of-bounds .* at 0x0")


def test_access_that_straddles_the_end(fails):
    fails(("wide_load", 1, 1, ints(4), ints(7), 16), "ld.global", 0, 0, "out-of-bounds")


def test_misaligned(run, fails):
    run("wide_load", 1, 1, ints(4), ints(8), 16)
    fails(("wide_load", 1, 1, ints(4), ints(8), 8), "ld.global", 0, 0, "misaligned .* 16-byte")
    run("misaligned_shared", 1, 1, ints(1), 4)
    fails(("misaligned_shared", 1, 1, ints(1), 2), "shared", 0, 0, "misaligned")


def test_store_to_a_read_only_array(fails):
    out = ints(1)
    out.flags.writeable = False
    fails(("shifted_copy", 1, 1, out, ints(1), 0, 0), "st.global", 0, 0, "write to read-only")


def test_shared_memory(run, fails):
    out = ints(64)
    launch = "neighbour", 2, 64, out
    run(*launch, 64, 0, 1)
    np.testing.assert_array_equal(out, np.roll(np.arange(64), -1))
    fails((*launch, 64, 1, 1), "ld.shared", 0, 62, "out-of-bounds .* offset 256 of '.*values'")
    fails((*launch, 64, -1, 1), "ld.shared", 0, 63, "out-of-bounds .* offset -4 of '.*values'")
    fails((*launch, 50, 0, 1), "ld.shared", 0, 49, "read of unwritten memory")
    fails((*launch, 64, 0, 0), "ld.shared", 0, 0, "shared-memory race: .* store by thread 1$")


def test_dynamic_shared_memory_has_exact_bounds(ptx):
    arguments = [ints(1024), ints(1024), 32, 32, 32]
    with pytest.raises(RunError, match=r"thread \(31, 7, 0\): out-of-bounds .* \(4095 bytes\)"):
        simulate_ptx(ptx("traffic"), "tiled_transpose", 1, (32, 8), arguments, 4095)


def test_write_after_read(run, fails):
    out = ints(64)
    run("rotate", 1, 64, out, 5, 1)
    np.testing.assert_array_equal(out, np.roll(np.arange(64), -5))
    fails(
        ("rotate", 1, 64, out, 5, 0), "st.shared", 0, 0, "shared-memory race: .* load by thread 63"
    )


def test_races_are_exact_to_the_byte_and_the_block(run, fails):
    out = ints(5 * 8)
    run("bytes", 5, 32, out, -1)
    np.testing.assert_array_equal(out.view("u1"), np.tile(np.arange(32), 5))
    fails(("bytes", 5, 32, out, 3), "st.shared", 3, 8, "shared-memory race: .* store by thread 9")


def test_warp_barrier_orders_only_its_warp(run, fails):
    out = ints(64)
    run("warp_exchange", 1, 64, out, 31)
    np.testing.assert_array_equal(out, np.arange(64) ^ 31)
    fails(("warp_exchange", 1, 64, out, 32), "ld.shared", 0, 0, "shared-memory race")


def test_atomics_race_only_with_plain_accesses(run, fails):
    out = ints(70)
    run("count_in_shared", 2, 70, out, 1)
    assert (out == 70).all()
    fails(("count_in_shared", 2, 70, out, 0), "ld.", 0, 0, "shared-memory race: .* atomic by")


def test_divergent_barrier(run, fails):
    for waiters in (0, 64):
        run("skipped_barrier", 1, 64, ints(64), waiters)
    for waiters in (5, 32):
        fails(("skipped_barrier", 1, 64, ints(64), waiters), "bar.sync", 0, waiters, "divergent")


def test_blocks_may_disagree_about_barriers_but_threads_may_not(run, fails):
    rounds = np.repeat([3, 0, 5], 40).astype("i4")
    run("barrier_in_loop", 3, 40, ints(40), rounds)
    rounds[2 * 40 + 35] = 4
    fails(("barrier_in_loop", 3, 40, ints(40), rounds), "bar.sync", 2, 35, "divergent barrier")


def test_threads_that_have_exited_do_not_hold_up_a_barrier(run, kernel):
    out = ints(41)
    run("early_exit", 1, 64, out, 41)
    np.testing.assert_array_equal(out, np.arange(41)[::-1])
    body = """setp.eq.u32 %p0, %t, 3; @%p0 bra LEAVE; bar.sync 0; ret;
              LEAVE: st.global.b32 [%a], %t; ret;"""
    simulate_ptx(kernel(body), "k", 1, 8, [out, 0])
    assert out[0] == 3


@pytest.mark.parametrize(
    ("threads", "stores", "is_race"),
    [
        (32, "st.shared.b32 [s], 7;", False),
        (32, "st.shared.v4.b32 [s], {7, -1, -1, -1};", False),
        (33, "st.shared.b32 [s], 7;", True),
        (32, "shr.u32 %r0, %t, 4; st.shared.v4.b32 [s], {7, 7, 7, %r0};", True),
        (32, "st.shared.b32 [s], 7; st.shared.b32 [s], 7;", True),
    ],
)
def test_lanes_of_a_warp_may_store_one_value_together(kernel, threads, stores, is_race):
    body, out = (
        f"{stores} bar.sync 0; ld.shared.b32 %r1, [s]; atom.max.s32 %r2, [%a], %r1;",
        ints(1),
    )
    with pytest.raises(RunError, match="shared-memory race") if is_race else nullcontext():
        simulate_ptx(kernel(body, ".shared .align 16 .b32 s[4];"), "k", 3, threads, [out, 0])
        assert out[0] == 7


def test_barrier_of_one_block_does_not_order_another(kernel):
    body = """mov.u32 %r0, %ctaid.x; setp.eq.u32 %p0, %r0, 0; setp.eq.u32 %p1, %t, 0;
              @%p1 st.shared.b32 [s], 1; @%p0 bar.sync 0; ld.shared.b32 %r1, [s];"""
    with pytest.raises(
        RunError, match=r"block \(1, 0, 0\), thread \(1, 0, 0\): shared-memory race"
    ):
        simulate_ptx(kernel(body, ".shared .b32 s;"), "k", 2, 2, [0, 0])


def test_returning_from_a_function_is_not_exiting(kernel):
    function = ".func f() { .reg .pred p; setp.eq.u32 p, %laneid, 2; @p ret; bar.sync 0; ret; }"
    with pytest.raises(RunError, match=r"line 4, .* thread \(2, 0, 0\): divergent barrier"):
        simulate_ptx(kernel("call f;", function), "k", 1, 4, [0, 0])


def test_shuffle_needs_the_lanes_that_it_names(run, fails):
    launch = "partial_shuffle", 1, 32, ints(32), 16
    run(*launch, 0xFFFF)
    fails((*launch, 0xFFFFFFFF), "shfl", 0, 0, "divergent barrier")
    fails((*launch, 0xFF), "shfl", 0, 8, ".* outside its member mask")


def test_local_memory(run, fails):
    out = ints(4)
    run("local_array", 1, 4, out, 6, 5)
    assert list(out) == [0, 5, 10, 15]
    fails(("local_array", 1, 4, out, 6, 6), "ld.", 0, 0, "read of unwritten memory: 4-byte local")
    fails(("local_array", 1, 4, out, 16, 16), "ld.", 0, 0, "out-of-bounds")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("frobnicate.b32 %r0, %r1;", "unknown instruction 'frobnicate.b32'"),
        ("add.quickly.s32 %r0, %r1, 1;", "unknown instruction 'add.quickly.s32'"),
        ("popc.f32 %r0, %r1;", "unknown instruction"),
        ("mov.u32 %r0, %clock;", "unknown instruction"),
        ("trap;", "the kernel executed a trap"),
    ],
)
def test_instruction_that_cannot_run(kernel, statement, message):
    text = kernel(f"setp.eq.u32 %p0, %t, 5; @%p0 {statement}")
    simulate_ptx(text, "k", 1, 5, [0, 0])
    with pytest.raises(RunError, match=rf"'k', PTX line 10, .* thread \(5, 0, 0\): {message}"):
        simulate_ptx(text, "k", 1, 6, [0, 0])


def test_endless_loop(kernel, monkeypatch):
    monkeypatch.setattr(batch, "INSTRUCTION_LIMIT", 1000)
    with pytest.raises(RunError, match=r"line 10.*endless"):
        simulate_ptx(kernel("AGAIN: bra AGAIN;"), "k", 1, 1, [0, 0])


def test_recursion_is_refused(kernel):
    with pytest.raises(RunError, match="'f' is recursive"):
        simulate_ptx(kernel("call f;", ".func f() { call f; }"), "k", 1, 1, [0, 0])


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("add.s32 %r0, %r1 %r2;", "expected ';', found '%r2'"),
        ("add.s32 %r0, %r1;", "expected 3 operands, found 2"),
        ("add.s32 %r0, %r9, 1;", "'%r9' is not a declared register"),
        ("add.s64 %d0, %r0, 1;", "register %r0 has the wrong type"),
        ("bra NOWHERE;", "'NOWHERE' is not a declared label"),
        ("ld.global.v2.b32 %r0, [%a];", "expected 2 values"),
        ("ld.global.b32 %r0, %a;", "expected an address"),
    ],
)
def test_malformed(kernel, statement, message):
    with pytest.raises(RunError, match=f"kernel 'k', PTX line 10: malformed PTX: .*{message}"):
        simulate_ptx(kernel(statement), "k", 1, 1, [0, 0])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kernel": "absent"}, "no kernel 'absent'; its kernels are: shifted_copy, "),
        ({"ptx": ""}, "line 1: malformed PTX: expected '.version'"),
        ({"ptx": None}, "as strings"),
        ({"args": ints(4)}, "args must be a list"),
        ({"args": [ints(1)]}, "expected 4 arguments, but got 1"),
        ({"args": [ints(1), ints(1), ints(1), 0]}, "argument 2 cannot be an array"),
        ({"args": [ints(1), ints(1), 0.5, 0]}, "argument 2 cannot be 0.5"),
        ({"args": [ints(1), ints(1), 2**32, 0]}, "argument 2 cannot be 4294967296"),
        ({"args": [ints(1), [1], 0, 0]}, r"argument 1 cannot be \[1\]"),
        ({"args": [ints(4)[::2], ints(1), 0, 0]}, "argument 0 is not dense"),
        ({"args": [ints(1).astype(">i4"), ints(1), 0, 0]}, "byte order"),
        ({"grid": 0}, "positive integers"),
        ({"grid": (1, 1, 1, 1)}, "one to three"),
        ({"block": 1.0}, "positive integers"),
        ({"grid": (1, 65536)}, "exceeds CUDA's limit"),
        ({"block": (1, 1, 65)}, "exceeds CUDA's limit"),
        ({"block": (32, 33)}, "1056 threads exceeds CUDA's limit"),
        ({"shared_bytes": 163 * 1024 + 1}, "shared memory exceed CUDA's limit"),
        ({"shared_bytes": -1}, "shared_bytes"),
        ({"kernel": "bounded", "block": 65, "args": [ints(65)]}, ".maxntid of 64"),
    ],
)
def test_wrong_launch(ptx, change, message):
    launch = {"ptx": ptx("faults"), "kernel": "shifted_copy", "grid": 1, "block": 1}
    with pytest.raises(RunError, match=message):
        simulate_ptx(**{**launch, "args": [ints(1), ints(1), 0, 0], **change})


def test_required_block_and_static_shared_limit(kernel):
    simulate_ptx(kernel("", directives=".reqntid 8, 4"), "k", 1, (8, 4), [0, 0])
    with pytest.raises(RunError, match=r"\.reqntid of \(8, 4, 1\)"):
        simulate_ptx(kernel("", directives=".reqntid 8, 4"), "k", 1, 32, [0, 0])
    with pytest.raises(RunError, match="49153 bytes of static shared memory"):
        simulate_ptx(kernel("mov.u32 %r0, s;", ".shared .b8 s[49153];"), "k", 1, 1, [0, 0])


@pytest.fixture
def shift(kernel):
    """Thread i of the grid moves word i to word i + distance, perhaps by another pointer."""

    def run(blocks, distance, between="", source=0, target=0):
        text = kernel(f"""
            mov.u32 %r1, %ctaid.x; mad.lo.u32 %r1, %r1, 64, %t;
            mad.wide.u32 %d1, %r1, 4, %b; ld.global.u32 %r2, [%d1]; {between}
            mad.wide.u32 %d2, %r1, 4, %a; st.global.u32 [%d2+{4 * distance}], %r2;""")
        memory, size = Memory(), 4 * (64 * blocks + distance)
        arena = memory.map(np.arange(size // 2, dtype="i4").view("u1"))
        extents = [Extent(arena + offset, size) for offset in (target, source)]
        launch(parse_kernel(text, "k"), blocks, 64, extents, memory, checks_global=True)
        return memory.read(*extents[0]).view("i4")[distance:]

    return run


@pytest.mark.parametrize(
    ("blocks", "distance", "between"),
    [(3, 0, ""), (1, 1, "bar.sync 0;"), (2, 128, ""), (2, 1, "membar.gl;")],
)
def test_updates_in_place_that_are_ordered(shift, blocks, distance, between):
    np.testing.assert_array_equal(shift(blocks, distance, between), np.arange(64 * blocks))


@pytest.mark.parametrize(
    ("case", "racers"),
    [
        ((1, 1), r"thread \(0, 0, 0\).* store .* load by thread 1 of block 0"),
        ((2, 1, "bar.sync 0;"), r"thread \(63, 0, 0\).* store .* load by thread 0 of block 1"),
        ((541, 64 * 540), r"block \(540, 0, 0\).* load .* store by thread 0 of block 0"),
    ],
)
def test_races_in_global_memory(shift, case, racers):
    with pytest.raises(RunError, match=f"{racers}$"):
        shift(*case)


def test_a_race_between_buffers_that_overlap_in_an_arena(shift):
    np.testing.assert_array_equal(shift(1, 0, target=256), np.arange(64))
    for offsets in {"source": 4}, {"target": 4}:
        with pytest.raises(RunError, match="global-memory race"):
            shift(1, 0, **offsets)
