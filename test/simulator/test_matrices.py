"""`mma` and the moves of its fragments, against the PTX ISA's formulas for who holds what."""

import re

import ml_dtypes
import numpy as np
import pytest

from ongrain.compiler.simulator import simulate_ptx
from ongrain.errors import RunError

DTYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
    "s8": np.int8,
    "u8": np.uint8,
    "s32": np.int32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
GROUP, IN_GROUP = np.arange(32)[:, None] // 4, np.arange(32)[:, None] % 4


def places_in_a(size, count):
    """The row and column of each lane's element i, for elements of `size` bytes."""
    i = np.arange(count)
    if size == 1:
        return GROUP + 8 * (i // 4 % 2), IN_GROUP * 4 + (i & 3) + 16 * (i >= 8)
    if size == 2:
        return GROUP + 8 * (i // 2 % 2), IN_GROUP * 2 + (i & 1) + 8 * (i >= 4)
    return GROUP + 8 * (i % 2), IN_GROUP + 4 * (i // 2)


def places_in_b(size, count):
    i = np.arange(count)
    if size == 1:
        return IN_GROUP * 4 + (i & 3) + 16 * (i >= 4), GROUP
    if size == 2:
        return IN_GROUP * 2 + (i & 1) + 8 * (i >= 2), GROUP
    return IN_GROUP + 4 * i, GROUP


def places_in_c(size, count):
    i = np.arange(count)
    return GROUP + 8 * (i >= 2), IN_GROUP * 2 + (i & 1)


def fragments(matrices, places):
    """(warps, rows, columns) to (warps, lanes, elements)."""
    rows, columns = places(matrices.itemsize, matrices[0].size // 32)
    return np.ascontiguousarray(matrices[:, rows, columns])


@pytest.fixture
def mma(kernel):
    """Runs one `mma` on each of 2 blocks of 3 warps. Returns the fragments of D, and counters."""

    def run(opcode, a, b, c, guard=""):
        held = list(map(fragments, (a, b, c), (places_in_a, places_in_b, places_in_c)))
        data = np.concatenate([part.view(np.uint8) for part in held], axis=-1)
        d = np.zeros_like(held[2])
        word = max(c.itemsize, 4)
        ends = np.cumsum([0] + [part[0, 0].nbytes // word for part in held])
        lists = [
            "{" + ", ".join(f"%x{i}" for i in range(*ends[n : n + 2])) + "}" for n in (2, 0, 1, 2)
        ]
        body = f""".reg .b{8 * word} %x<32>;
            mov.u32 %r1, %ctaid.x; mad.lo.u32 %r1, %r1, 96, %t;
            mad.wide.u32 %a, %r1, {data.shape[-1]}, %a;
            mad.wide.u32 %b, %r1, {d[0, 0].nbytes}, %b;"""
        body += "".join(f"ld.global.b{8 * word} %x{i}, [%a+{word * i}];" for i in range(ends[3]))
        body += f"{guard} mma.sync.aligned.{opcode} {', '.join(lists)};"
        for i in range(ends[3] - ends[2]):
            body += f"st.global.b{8 * word} [%b+{word * i}], %x{ends[2] + i};"
        return d, simulate_ptx(kernel(body), "k", 2, 96, [data, d])

    return run


def operands(shape, types):
    m, n, k = map(int, re.findall(r"\d+", shape))
    random = np.random.default_rng(k)
    return [
        random.integers(-128, 128, (6, *extents)).astype(DTYPES[name])
        if name[0] in "su"
        else random.integers(-7, 8, (6, *extents)).astype(DTYPES[name])
        for extents, name in zip([(m, k), (k, n), (m, n)], types.split(".")[1:], strict=True)
    ]


@pytest.mark.parametrize(
    ("shape", "types"),
    [
        (shape, types)
        for shapes, all_types in [
            ("m16n8k8 m16n8k16", "f32.f16.f16.f32 f16.f16.f16.f16 f32.bf16.bf16.f32"),
            ("m16n8k4 m16n8k8", "f32.tf32.tf32.f32"),
            ("m8n8k16 m16n8k16 m16n8k32", "s32.s8.s8.s32 s32.u8.s8.s32 s32.u8.u8.s32"),
            ("m16n8k32", "f32.e4m3.e5m2.f32"),
            ("m8n8k4 m16n8k4 m16n8k8 m16n8k16", "f64.f64.f64.f64"),
        ]
        for shape in shapes.split()
        for types in all_types.split()
    ],
)
def test_product(mma, shape, types):
    a, b, c = operands(shape, types)
    d, counters = mma(f"{shape}.row.col.{types}", a, b, c)
    expected = a.astype("f8") @ b.astype("f8") + c.astype("f8")
    np.testing.assert_array_equal(d, fragments(expected, places_in_c))
    assert counters.mma_instructions == 6 * 32


def test_tf32_ignores_the_low_bits(mma):
    a, b, c = operands("m16n8k8", "f32.tf32.tf32.f32")
    d, _ = mma("m16n8k8.row.col.f32.tf32.tf32.f32", (a.view("u4") | 0x1FFF).view("f4"), b, c)
    np.testing.assert_array_equal(d, fragments(a @ b + c, places_in_c))


@pytest.mark.parametrize(("modifier", "expected"), [("", 30 - 2**31), (".satfinite", 2**31 - 1)])
def test_integer_sums_wrap_or_saturate(mma, modifier, expected):
    a, b, c = np.ones((6, 16, 32), "i1"), np.ones((6, 32, 8), "i1"), np.ones((6, 16, 8), "i4")
    d, _ = mma(f"m16n8k32.row.col{modifier}.s32.s8.s8.s32", a, b, c * (2**31 - 2))
    assert (d == expected).all()


def test_warps_may_skip_an_mma_but_lanes_may_not(mma):
    a, b, c = operands("m16n8k16", "f32.f16.f16.f32")
    opcode = "m16n8k16.row.col.f32.f16.f16.f32"
    d, counters = mma(opcode, a, b, c, guard="setp.lt.u32 %p1, %t, 64; @%p1")
    expected = a.astype("f4") @ b.astype("f4") * np.array([1, 1, 0] * 2)[:, None, None] + c
    np.testing.assert_array_equal(d, fragments(expected, places_in_c))
    assert counters.mma_instructions == 4 * 32
    with pytest.raises(RunError, match=r"thread \(64, 0, 0\): divergent barrier: mma needs all 32"):
        mma(opcode, a, b, c, guard="setp.lt.u32 %p1, %t, 70; @%p1")


@pytest.mark.parametrize(
    "opcode", ["m16n8k16.col.row.f32.f16.f16.f32", "m16n8k16.row.col.f32.f16.bf16.f32"]
)
def test_forms_that_do_not_exist(mma, opcode):
    with pytest.raises(RunError, match="unknown instruction"):
        mma(opcode, *operands("m16n8k16", "f32.f16.f16.f32"))


TILE = ".shared .align 128 .b8 tile[4096];"


def rows_at(pitch):
    """%r2 is the address of the lane's row, %r3 that of another lane's, %a and %b its 16 bytes."""
    return f"""mad.wide.u32 %a, %t, 16, %a; mad.wide.u32 %b, %t, 16, %b;
        mov.u32 %r1, tile; mad.lo.u32 %r2, %t, {pitch}, %r1;
        xor.b32 %r3, %t, 29; mad.lo.u32 %r3, %r3, {pitch}, %r1;
        ld.global.v4.b32 {{%r4, %r5, %r6, %r7}}, [%a];"""


def halves():
    return np.arange(1, 257, dtype="u2").reshape(32, 8), np.zeros((32, 4, 2), "u2")


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("trans", ["", ".trans"])
@pytest.mark.parametrize(("pitch", "ways"), [(16, 1), (64, 4), (80, 1), (128, 8)])
def test_ldmatrix(kernel, count, trans, pitch, ways):
    names = ", ".join(f"%r{4 + i}" for i in range(count))
    body = f"""{rows_at(pitch)} st.shared.v4.b32 [%r2], {{%r4, %r5, %r6, %r7}}; bar.warp.sync -1;
        ldmatrix.sync.aligned.m8n8.x{count}{trans}.shared.b16 {{{names}}}, [%r3];
        st.global.v4.b32 [%b], {{%r4, %r5, %r6, %r7}};"""
    rows, out = halves()
    counters = simulate_ptx(kernel(body, TILE), "k", 1, 32, [rows, out])
    for i, matrix in enumerate(rows[np.arange(32) ^ 29].reshape(4, 8, 8)[:count]):
        expected = (matrix.T if trans else matrix)[GROUP, 2 * IN_GROUP + np.arange(2)]
        np.testing.assert_array_equal(out[:, i], expected)
    assert counters.shared_wavefronts == (4 + count) * ways
    assert counters.bank_conflicts == (4 + count) * (ways - 1)


@pytest.mark.parametrize("trans", ["", ".trans"])
def test_stmatrix(kernel, trans):
    body = f"""{rows_at(16)}
        stmatrix.sync.aligned.m8n8.x4{trans}.shared.b16 [%r3], {{%r4, %r5, %r6, %r7}};
        bar.warp.sync -1; ld.shared.v4.b32 {{%r4, %r5, %r6, %r7}}, [%r2];
        st.global.v4.b32 [%b], {{%r4, %r5, %r6, %r7}};"""
    held, out = halves()
    simulate_ptx(kernel(body, TILE), "k", 1, 32, [held, out])
    for i, matrix in enumerate(out[np.arange(32) ^ 29].reshape(4, 8, 8)):
        found = (matrix.T if trans else matrix)[GROUP, 2 * IN_GROUP + np.arange(2)]
        np.testing.assert_array_equal(found, held[:, 2 * i : 2 * i + 2])


def test_movmatrix(kernel):
    body = """mad.wide.u32 %a, %t, 4, %a; ld.global.b32 %r1, [%a];
        movmatrix.sync.aligned.m8n8.trans.b16 %r2, %r1; st.global.b32 [%a], %r2;"""
    matrix = np.arange(64, dtype="u2").reshape(8, 8)
    simulate_ptx(kernel(body), "k", 1, 32, [matrix, 0])
    np.testing.assert_array_equal(matrix.T, np.arange(64).reshape(8, 8))


def test_ldmatrix_reads_for_the_whole_warp(kernel):
    """Even a lane that addresses the row which it wrote itself hands the row to others."""
    body = f"""{rows_at(16)} st.shared.v4.b32 [%r2], {{%r4, %r5, %r6, %r7}};
        ldmatrix.sync.aligned.m8n8.x1.shared.b16 {{%r4}}, [%r2];"""
    with pytest.raises(RunError, match="shared-memory race"):
        simulate_ptx(kernel(body, TILE), "k", 1, 32, halves())
