"""Results of kernels/features.cu and kernels/libdevice.cu, and of control flow written by hand."""

import math
import struct

import ml_dtypes
import numpy as np
import pytest

from ongrain.compiler.simulator import simulate_ptx


def test_three_dimensional_launch(ptx):
    shape = (2, 3, 4, 3, 5, 7)
    out = np.zeros((*shape, 6), "i4")
    simulate_ptx(ptx("features"), "coordinates", (4, 3, 2), (7, 5, 3), [out])
    np.testing.assert_array_equal(out, np.moveaxis(np.indices(shape), 0, -1))


def test_row_sums(ptx):
    rows, out = np.arange(5 * 1332, dtype="f4").reshape(5, 1332), np.zeros(5, "f4")
    simulate_ptx(ptx("features"), "row_sums", 5, 96, [out, rows, 333])
    np.testing.assert_array_equal(out, rows.sum(axis=1))


def test_collectives(ptx):
    v, out = np.random.default_rng(0).integers(0, 1000, 64, "u4"), np.zeros((10, 64), "u4")
    simulate_ptx(ptx("features"), "collectives", 1, 64, [out, v])
    for t in range(64):
        warp = v[t // 32 * 32 :][:32]
        assert list(out[:, t]) == [
            v[t - 3] if t % 8 >= 3 else v[t],
            v[t + 3] if t % 16 < 13 else v[t],
            v[t ^ 5],
            v[t // 16 * 16 + v[t] % 16],
            sum(1 << lane for lane in range(32) if warp[lane] & 1),
            1 if t >= 32 else 2,
            warp[t % 2 :: 2].sum(),
            sum(1 << lane for lane in range(32) if warp[lane] % 3 == v[t] % 3),
            (v & 1).sum(),
            0 if t % 4 else 0x11111111,
        ]


def test_atomics(ptx):
    values = np.random.default_rng(0).integers(0, 1000, 192, "i4")
    counts, sums, largest = np.zeros(7, "i4"), np.zeros(7, "f4"), np.zeros(7, "f4")
    ticket, tickets = np.zeros(1, "i4"), np.zeros(192, "i4")
    simulate_ptx(
        ptx("features"), "histogram", 3, 64, [counts, sums, ticket, tickets, largest, values]
    )
    np.testing.assert_array_equal(counts, np.bincount(values % 7))
    np.testing.assert_array_equal(sums, np.bincount(values % 7, values))
    np.testing.assert_array_equal(largest, [values[values % 7 == k].max() for k in range(7)])
    assert (ticket[0], sorted(tickets)) == (192, list(range(192)))


def test_tables_structs_and_scalars(ptx):
    out, t, weights = np.zeros(15, "f4"), np.arange(15), np.array([10, 20, 30, 40, 50])
    settings = struct.pack("<h2x5f", -3, *weights)
    result = simulate_ptx(
        ptx("features"), "tables", 1, 15, [out, settings, 2.0, np.int64(-1 << 42)]
    )
    primes = np.array([2, 3, 5, 7, 11])
    np.testing.assert_array_equal(out, (2 * weights + primes)[t % 5] + 0.5 ** (t % 3 + 1) - 3 - 4)
    assert result.global_requests == 2  # Parameters and constants are not global memory.


def test_divergent_calls(ptx):
    def collatz(n):
        path = [n]
        while path[-1] != 1:
            path.append(3 * path[-1] + 1 if path[-1] % 2 else path[-1] // 2)
        return [len(path) - 1, max(path)]

    out = np.zeros((40, 2), "i8")
    simulate_ptx(ptx("features"), "calls", 1, 40, [out])
    assert out.tolist() == [collatz(t) if t % 3 else [-1, -1] for t in range(40)]


def test_generic_addresses(ptx):
    t = np.arange(32)
    data = t.astype("i4")
    simulate_ptx(ptx("features"), "generic", 1, 32, [data])
    np.testing.assert_array_equal(data, 300 + 3 * t + 2 * (100 * (t % 3) + t))


def test_128_bit_arithmetic(ptx):
    words = np.random.default_rng(0).integers(0, 2**64, (32, 2, 2), "u8")
    out = np.zeros((32, 2), "u8")
    simulate_ptx(ptx("features"), "wide_product", 1, 32, [out, words])
    for result, pair in zip(out, words, strict=True):
        a, b = (int.from_bytes(word.tobytes(), "little") for word in pair)
        assert int.from_bytes(result.tobytes(), "little") == (a * b + a - b) % 2**128


def test_indexed_branch(kernel):
    text = kernel("""
        rem.u32 %r0, %t, 3;
        mov.b32 %r1, 0;
    LIST: .branchtargets TWO, END, ONE;
        brx.idx %r0, LIST;
    TWO: add.u32 %r1, %r1, 1;
    ONE: add.u32 %r1, %r1, 1;
    END:
        mad.wide.u32 %a, %t, 4, %a;
        st.global.b32 [%a], %r1;""")
    out = np.zeros(9, "i4")
    assert simulate_ptx(text, "k", 1, 9, [out, 0]).global_requests == 1
    assert list(out) == [2, 0, 1] * 3


def test_loop_with_two_entries(kernel):
    text = kernel("""
        mov.b32 %r0, 0;
        setp.lt.u32 %p0, %t, 2;
        @%p0 bra B;
    A:  add.u32 %r0, %r0, 10;
    B:  add.u32 %r0, %r0, %t;
        setp.lt.u32 %p1, %r0, 25;
        @%p1 bra A;
        mad.wide.u32 %a, %t, 4, %a;
        st.global.b32 [%a], %r0;""")
    out = np.zeros(4, "i4")
    assert simulate_ptx(text, "k", 1, 4, [out, 0]).global_requests == 1
    assert list(out) == [30, 34, 36, 26]


def test_guarded_write_keeps_other_lanes_and_undefined_values_are_allowed(kernel):
    text = kernel("""
        mov.b32 %r0, 1;
        setp.lt.u32 %p0, %t, 2;
        @!%p0 mov.b32 %r0, 2;
        add.u32 %r1, %r7, %r8;
        { .reg .b32 %r0; mov.b32 %r0, 9; }
        mad.wide.u32 %a, %t, 4, %a;
        st.global.L1::no_allocate.b32 [%a], %r0;""")
    out = np.zeros(4, "i4")
    simulate_ptx(text, "k", 1, 4, [out, 0])
    assert list(out) == [1, 1, 2, 2]


@pytest.mark.parametrize("dtype", [np.bool_, ml_dtypes.bfloat16, np.complex64])
def test_arrays_of_any_type_are_passed_as_they_lie_in_memory(ptx, dtype):
    source = (np.arange(16 * 24).reshape(16, 24) % 5).astype(dtype)
    out = np.zeros((24, 16), dtype, order="F")
    simulate_ptx(ptx("traffic"), "copy16", source.nbytes // 16, 1, [out, source])
    np.testing.assert_array_equal(out, source.T)


def test_an_array_passed_twice_is_one_buffer(ptx):
    # Bytes 0-15 are loaded through two pointers but fetched once; one unit is stored.
    data = np.arange(8, dtype="i4")
    result = simulate_ptx(ptx("traffic"), "either", 1, 8, [data, data, data])
    assert (list(data), result.dram_bytes) == ([0, 0, 1, 1, 2, 2, 3, 3], 128)


# Each function with the most ULPs by which CUDA documents it to be off in f32 and f64.
FUNCTIONS = [
    (np.exp, 2, 1),
    (np.log, 1, 1),
    (np.tanh, 2, 1),
    (np.vectorize(math.erf), 2, 2),
    (np.sin, 2, 2),
    (np.cos, 2, 2),
    (np.tan, 4, 2),
    (np.cbrt, 1, 1),
    (np.expm1, 1, 1),
    (np.log1p, 1, 1),
    (np.power, 4, 2),
    (np.arctan2, 3, 2),
    (np.fmod, 0, 0),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_libdevice(ptx, dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    edges = [0.0, -0.0, 1, -1, 0.5, 3, np.inf, -np.inf, np.nan, info.max, info.smallest_subnormal]
    scales = 10.0 ** np.concatenate(
        [rng.uniform(-3, 3, (2, 800)), rng.uniform(-30, 30, (2, 103))], 1
    )
    pairs = [np.reshape(np.meshgrid(edges, edges), (2, -1)), rng.normal(size=scales.shape) * scales]
    x, y = np.concatenate(pairs, axis=1).astype(dtype)
    out = np.zeros((len(FUNCTIONS), x.size), dtype)
    simulate_ptx(ptx("libdevice"), dtype, 4, 256, [out, x, y])
    for actual, (function, ulps32, ulps64) in zip(out, FUNCTIONS, strict=True):
        with np.errstate(all="ignore"):
            operands = (x, y)[: getattr(function, "nin", 1)]
            expected = function(*(operand.astype("f8") for operand in operands)).astype(dtype)
        exact = ~np.isfinite(expected) | (expected == 0)
        np.testing.assert_array_equal(actual[exact], expected[exact], str(function))
        # In f64 the reference is itself up to an ULP off.
        ulps = ulps32 if dtype == "float32" else ulps64 + (ulps64 > 0)
        np.testing.assert_array_max_ulp(actual[~exact], expected[~exact], ulps)
