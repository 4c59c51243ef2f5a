"""Warps that wait for one another, and the misuses that no witness can be bent into."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ongrain import RunError, TensorMap, simulate_ptx

SHARED = ".shared .align 1024 .b32 s[1024]; .shared .align 8 .b64 bar[2];"
OWN_WORD = """and.b32 %r0, %t, 31; shl.b32 %r1, %r0, 2; mov.u32 %r2, s; add.u32 %r2, %r2, %r1;
    cvt.u64.u32 %d1, %r1; add.u64 %d2, %b, %d1; add.u64 %d1, %a, %d1;
    setp.lt.u32 %p0, %t, 32; setp.eq.u32 %p1, %t, 0;"""


@pytest.fixture
def run(kernel):
    def run(body, threads=64, b=None, **options):
        a = np.zeros(32, "u4")
        b = np.arange(32, dtype="u4") if b is None else b
        simulate_ptx(kernel(OWN_WORD + body, SHARED), "k", 1, threads, [a, b], **options)
        return a

    return run


def handover(full, wait_full, empty, wait_empty, before=""):
    """Warp 1 sends 7 numbers through one slot. Warp 0, first in the text, folds them."""
    return f"""{before} mov.u32 %r3, 0; mov.u32 %r4, 0; @!%p0 bra produce;
        consume: and.b32 %r6, %r3, 1; {wait_full} ld.shared.u32 %r5, [%r2]; {empty}
          mad.lo.u32 %r4, %r4, 10, %r5; add.u32 %r3, %r3, 1; setp.lt.u32 %p2, %r3, 7;
          @%p2 bra consume; st.global.u32 [%d1], %r4; ret;
        produce: and.b32 %r6, %r3, 1; add.u32 %r3, %r3, 1; add.u32 %r5, %r3, %r0;
          st.shared.u32 [%r2], %r5; {full} {wait_empty}
          setp.lt.u32 %p2, %r3, 7; @%p2 bra produce;"""


def wait(barrier, phase="%r6", how="try_wait.parity"):
    return f"{{ again: mbarrier.{how}.shared.b64 %p3, [{barrier}], {phase}; @!%p3 bra again; }}"


def make(barrier, count):
    return f"@%p1 mbarrier.init.shared.b64 [{barrier}], {count};"


NAMED = ["bar.arrive 1, 64;", "bar.sync 1, 64;", "bar.arrive 2, 64;", "bar.sync 2, 64;"]
PHASED = [
    *("mbarrier.arrive.shared.b64 _, [bar];", wait("bar")),
    *("mbarrier.arrive.shared.b64 _, [bar+8];", wait("bar+8", how="test_wait.parity")),
    make("bar", 32) + make("bar+8", 32) + "bar.sync 0;",
]
MEET = "mbarrier.arrive.shared.b64 %d3, [bar];" + wait("bar", "%d3", "try_wait")
BY_STATE = [*[MEET] * 4, make("bar", 64) + "bar.sync 0;"]


@pytest.mark.parametrize("parts", [NAMED, PHASED, BY_STATE], ids=["named", "parity", "state"])
def test_a_producer_and_a_consumer(run, parts):
    assert_array_equal(run(handover(*parts)), 1234567 + 1111111 * np.arange(32))


@pytest.mark.parametrize("parts", [NAMED, PHASED], ids=["named", "parity"])
def test_a_slot_that_is_refilled_too_early(run, parts):
    with pytest.raises(
        RunError, match=r"race: 4-byte shared (store|load) .* by (warp 0|thread 32)"
    ):
        run(handover(*parts[:2], "", "", *parts[4:]))


def test_an_arrival_orders_only_what_came_before_it(run):
    late = "@%p0 bra read; bar.arrive 1, 64; st.shared.u32 [%r2], %t; ret;"
    with pytest.raises(RunError, match=r"shared load .* no barrier .* store by thread 32"):
        run(f"{late} read: bar.sync 1, 64; ld.shared.u32 %r5, [%r2];")


def test_a_wait_that_nothing_will_end_gives_up(run):
    peek = "mbarrier.try_wait.parity.shared.b64 %p3, [bar], {}; selp.u32 %r{}, 5, 3, %p3;"
    body = make("bar", 1) + "bar.sync 0;" + peek.format(0, 3) + peek.format(1, 4)
    assert set(run(body + "mad.lo.u32 %r3, %r3, 10, %r4; @%p0 st.global.u32 [%d1], %r3;")) == {35}


def test_a_barrier_does_not_wait_for_warps_that_exit(run):
    body = "@!%p0 bra leave; bar.sync 3, 64; st.global.u32 [%d1], %t; ret; leave: mov.u32 %r3, 0;"
    assert_array_equal(run(body), np.arange(32))


def test_a_reducing_barrier_among_interleaved_warps(run):
    body = "bar.sync 1, 96; bar.red.popc.u32 %r3, 0, !%p1; @%p0 st.global.u32 [%d1], %r3;"
    assert set(run(body, 96)) == {95}


@pytest.mark.parametrize("start", ["", "bar.sync 1, 64;"], ids=["lockstep", "interleaved"])
def test_a_dependent_launch(run, start):
    """Weights may be read early. A warp may rely on another's wait."""
    load, store = "ld.global.u32 %r3, [%d2];", "@!%p0 st.global.u32 [%d1], %r3;"
    body, weights = (
        f"{start} {load} @%p0 griddepcontrol.wait; bar.sync 0; {store}",
        np.arange(32, dtype="u4"),
    )
    with pytest.raises(RunError, match=r"ahead of griddepcontrol\.wait: 4-byte global load"):
        run(body, b=weights, dependent=True)
    assert_array_equal(run(body, b=weights), weights)
    weights.flags.writeable = False
    assert_array_equal(run(body, b=weights, dependent=True), weights)
    with pytest.raises(RunError, match=r"\(32, 0, 0\): access ahead .* global store"):
        run(body.replace("bar.sync 0;", ""), b=weights, dependent=True)


def test_a_noncoherent_load_waits_for_no_launch(run):
    body = "griddepcontrol.wait; ld.global.nc.u32 %r3, [%d2]; @%p0 st.global.u32 [%d1], %r3;"
    weights = np.arange(32, dtype="u4")
    with pytest.raises(RunError, match=r"ld\.global\.nc may run ahead of griddepcontrol\.wait"):
        run(body, b=weights, dependent=True)
    weights.flags.writeable = False
    assert_array_equal(run(body, b=weights, dependent=True), weights)


FENCE, COMMIT = "wgmma.fence.sync.aligned;", "wgmma.commit_group.sync.aligned;"
DONE = COMMIT + "wgmma.wait_group.sync.aligned 0;"
ONES = """shl.b32 %r3, %t, 2; mov.u32 %r4, s; add.u32 %r3, %r3, %r4; mov.b32 %r8, 0x3C003C00;
    st.shared.u32 [%r3], %r8; fence.proxy.async; bar.sync 0;
    shr.u32 %r4, %r4, 4; cvt.u64.u32 %d3, %r4; or.b64 %d3, %d3, 0x80000;"""


def multiply(keeps=1, sign=1, descriptor="%d3"):
    operands = f"{{%r5, %r6}}, {{%r8, %r8, %r8, %r8}}, {descriptor}, {keeps}, {sign}, 1, 0"
    return f"wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {operands};"


def test_sums_in_halves_with_a_negated_factor(run):
    products = multiply(keeps=0, sign=-1) + multiply(sign=-1) + multiply() + multiply(sign=-1)
    sums = run(ONES + FENCE + products + DONE + "@%p0 st.global.u32 [%d1], %r6;", 128)
    assert set(sums.view("f2")) == {-32}


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("@%p0 bar.sync 1, 64; @!%p0 bar.sync 2, 128;", r"deadlock: warps \[0\] .* barrier 1"),
        ("@%p1 bar.sync 1, 32;", "divergent barrier"),
        ("bar.sync 1, 48;", "no barrier 1 for 48 threads"),
        (f"@%p0 {FENCE} bar.sync 0;", "deadlock: .* the rest of their warpgroup"),
        ("mbarrier.arrive.shared.b64 _, [bar];", "read of unwritten memory"),
        (make("bar", 0), "cannot expect 0 arrivals"),
        (make("bar", 128) + "mbarrier.arrive.shared.b64 _, [bar];", "race: .* store by thread 0"),
        (make("bar", 2) + "@%p1 mbarrier.arrive.shared.b64 _, [bar], 3;", "mbarrier overrun"),
        (make("bar", 1) + "@%p1 st.shared.u32 [bar], 0; bar.sync 0;" + MEET, "is overwritten"),
        (
            make("bar", 1) + "@%p1 mbarrier.inval.shared.b64 [bar]; bar.sync 0;" + MEET,
            "no valid mbarrier at offset 0 of 'bar'",
        ),
        ("mbarrier.init.b64 [%a], 1;", "must be in shared memory"),
        (ONES + FENCE + "add.u32 %r5, %t, 1;" + multiply(), "after the last other use"),
        (ONES + FENCE + multiply() + "add.u32 %r8, %t, 1;", "overwrites an operand"),
        (ONES + FENCE + multiply() + "mov.b32 %r5, 0;", "mov overwrites a register"),
        (ONES + FENCE + multiply() + "mov.b32 %r7, %r5; add.u32 %r1, %r7, 1;", "touches the sums"),
        (ONES + FENCE + multiply(descriptor="%d1"), "must give wgmma the same descriptor"),
        (ONES + FENCE + multiply() + COMMIT + "st.shared.u32 [%r2], 0;", "may still be reading"),
    ],
)
def test_misuse(run, body, error):
    with pytest.raises(RunError, match=error):
        run(body, 128)


def copy_kernel(corner, offset=0):
    """Of one box, from one array to the same place in another."""
    box = f"{{{corner}}}]"
    return f""".version 8.1 .target sm_90a .address_size 64 {SHARED}
        .entry k(.param .align 64 .b8 to[128], .param .align 64 .b8 from[128]) {{
        .reg .pred %p<4>; mov.pred %p1, 1; {make("bar", 1)}
        mbarrier.arrive.expect_tx.shared.b64 _, [bar], 128;
        cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
          [s+{offset}], [from, {box}, [bar]; {wait("bar", 0)}
        cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [to, {box}, [s+{offset}];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0; }}"""


def test_a_box_that_overhangs_both_arrays():
    source, target = np.arange(1, 121, dtype="i2").reshape(5, 24), np.full((6, 24), -1, "i2")
    maps = [
        TensorMap(x, 2, size, (48,), (16, 4)) for x, size in [(target, (21, 6)), (source, (19, 5))]
    ]
    simulate_ptx(copy_kernel("8, 3"), "k", 1, 1, maps)
    expected = np.full_like(target, -1)
    expected[3:, 8:21], expected[3:5, 8:19] = 0, source[3:, 8:19]
    assert_array_equal(target, expected)


@pytest.mark.parametrize(
    ("code", "change", "error"),
    [
        (copy_kernel("4, 0"), {}, r"misaligned access: a box at \(4, 0\)"),
        (copy_kernel("0, 0", 64), {}, "misaligned access: .* offset 64 of 's'"),
        (
            copy_kernel("0, 0", 4096),
            {},
            "out-of-bounds access: 16-byte shared store by a bulk copy",
        ),
        (copy_kernel("0, 3"), {"extents": (24, 9)}, "out-of-bounds .* offset 240 of argument 0"),
        (
            copy_kernel("0, 0"),
            {"strides": (40,)},
            "argument 0: a tensor map needs strides that are",
        ),
        (copy_kernel("0, 0"), {"swizzle": 64}, "as wide as the box"),
        (copy_kernel("0, 0"), {"box": (16,)}, "a stride for each but the first"),
        (copy_kernel("0, 0"), {"box": 16}, "tuples as its"),
        (copy_kernel("0, 0"), {"base": "a"}, "an array as its base"),
        (copy_kernel("0, 0"), {"extents": (8,), "strides": (), "box": (8,)}, "has 1 dimensions"),
        (copy_kernel("0, 0").replace("[from,", "[from+64,"), {}, "there is no tensor map at"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 80 else "",
)
def test_a_wrong_box(code, change, error):
    fields = {"base": np.zeros((5, 24), "i2"), "extents": (24, 5), "strides": (48,), "box": (16, 4)}
    with pytest.raises(RunError, match=error):
        simulate_ptx(code, "k", 1, 1, [TensorMap(element_bytes=2, **fields | change)] * 2)
