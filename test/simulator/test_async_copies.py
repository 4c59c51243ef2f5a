"""`cp.async` copies what the PTX ISA says, and a pipeline that could go wrong on a GPU faults."""

import numpy as np
import pytest

from ongrain.compiler.simulator import simulate_ptx
from ongrain.errors import RunError

STEPS = {
    "copy0": "cp.async.cg.shared.global [%r2], [%a], 16;",
    "copy1": "cp.async.cg.shared.global [%r2+1024], [%a], 16;",
    "commit": "cp.async.commit_group;",
    "wait0": "cp.async.wait_group 0;",
    "wait1": "cp.async.wait_group 1;",
    "wait_all": "cp.async.wait_all;",
    "half_wait": "setp.lt.u32 %p1, %t, 32; @%p1 cp.async.wait_all;",
    "barrier": "bar.sync 0;",
    "own0": "ld.shared.v4.b32 {%r4, %r5, %r6, %r7}, [%r2];",
    "other0": "ld.shared.v4.b32 {%r4, %r5, %r6, %r7}, [%r3];",
    "other1": "ld.shared.v4.b32 {%r4, %r5, %r6, %r7}, [%r3+1024];",
    "store0": "st.shared.b32 [%r2+4], 0;",
}


@pytest.fixture
def run(kernel):
    """Each of 64 threads has 16 bytes of the source, the result and each of two slots."""

    def run(steps, source):
        body = f"""mad.wide.u32 %a, %t, 16, %a; mad.wide.u32 %b, %t, 16, %b;
            mov.u32 %r1, slots; mad.lo.u32 %r2, %t, 16, %r1; xor.b32 %r3, %r2, 512;
            {"".join(STEPS.get(step, step) for step in steps)}
            st.global.v4.b32 [%b], {{%r4, %r5, %r6, %r7}};"""
        out = np.full((64, 16), 255, "u1")
        ptx = kernel(body, ".shared .align 1024 .b8 slots[2048];")
        return out, simulate_ptx(ptx, "k", 2, 64, [source, out])

    return run


def numbers(count=1024):
    return (np.arange(count) % 251 + 1).astype("u1")


@pytest.mark.parametrize(
    "steps",
    [
        "copy0 commit wait0 own0",
        "copy0 wait_all barrier other0",
        "copy0 commit copy1 commit wait1 barrier other0",
        "copy0 commit commit wait1 barrier other0",
        "copy0 wait_all barrier other0 barrier copy0 wait_all barrier other0",
    ],
)
def test_sound_pipelines(run, steps):
    out, _ = run(steps.split(), numbers())
    rows = np.arange(64) ^ (0 if steps.endswith("own0") else 32)
    np.testing.assert_array_equal(out, numbers().reshape(64, 16)[rows])


@pytest.mark.parametrize(
    ("steps", "problem"),
    [
        ("copy0 commit own0", "has not been waited for"),
        ("copy0 commit barrier other0", "has not been waited for"),
        ("copy0 wait0 barrier other0", "has not been waited for"),
        ("copy0 commit copy1 commit wait1 barrier other1", "has not been waited for"),
        ("copy0 half_wait barrier other0", "has not been waited for"),
        ("copy0 commit barrier store0", "has not been waited for"),
        ("copy0 commit barrier copy0", "has not been waited for"),
        ("copy0 commit wait0 other0", "no barrier between it and the store by thread 32"),
        ("copy0 commit barrier wait0 other0", "no barrier between it and the store by thread 32"),
        ("copy0 wait_all barrier other0 copy0", "no barrier between it and the load by thread 32"),
    ],
)
def test_unsound_pipelines(run, steps, problem):
    with pytest.raises(RunError, match=f"shared-memory race: .*{problem}"):
        run(steps.split(), numbers())


def test_it_counts_as_a_global_load_and_a_shared_store(run):
    _, copied = run(["copy0", "wait_all", "own0"], numbers())
    by_hand = "ld.global.v4.b32 {%r4,%r5,%r6,%r7}, [%a]; st.shared.v4.b32 [%r2], {%r4,%r5,%r6,%r7};"
    assert copied == run([by_hand, "own0"], numbers())[1]


@pytest.mark.parametrize("width", [4, 8, 16])
@pytest.mark.parametrize("length", [0, 512, 999])
def test_bytes_past_the_source_size_are_zeros_and_are_not_read(run, width, length):
    copies = [
        f"""mad.lo.s32 %r8, %t, -16, {length - at}; max.s32 %r8, %r8, 0; min.s32 %r8, %r8, {width};
        cp.async.ca.shared.global.L2::128B [%r2+{at}], [%a+{at}], {width}, %r8;"""
        for at in range(0, 16, width)
    ]
    out, _ = run([*copies, "wait_all", "own0"], numbers(length))
    np.testing.assert_array_equal(out.ravel(), np.pad(numbers(length), (0, 1024 - length)))
    if length:
        with pytest.raises(RunError, match="out-of-bounds"):
            run(copies, numbers(length - 1))


def test_a_predicate_ignores_the_source(run):
    copy = "setp.ge.u32 %p1, %t, 5; cp.async.cg.shared.global [%r2], [%a], 16, %p1;"
    out, _ = run([copy, "wait_all", "own0"], numbers(80))
    np.testing.assert_array_equal(out.ravel(), np.pad(numbers(80), (0, 944)))


@pytest.mark.parametrize(
    ("copy", "problem"),
    [
        ("cg.shared.global [%r2], [%a], 8", "size must be one of"),
        ("ca.shared.global [%r2], [%a], 8, 9", "source size exceeds"),
        ("ca.shared.global [%r2], [%a+4], 8", "misaligned access: 8-byte global"),
        ("ca.shared.global [%r2], [%a+4], 8, 3", "misaligned access: 8-byte global"),
        ("ca.shared.global [%r2+4], [%a], 8", "misaligned access: 8-byte shared"),
    ],
)
def test_wrong_copies(run, copy, problem):
    with pytest.raises(RunError, match=problem):
        run([f"cp.async.{copy};"], numbers())
