"""Results and counters of kernels/traffic.cu. Each expected figure is worked out beside it."""

import dataclasses

import numpy as np
import pytest

from ongrain.compiler.simulator import Counters, counters, simulate_ptx


def gather(ptx, n, stride, offset, grid=4, block=64):
    source, out = np.arange(n * stride + offset + 1, dtype=np.float32), np.zeros(n, np.float32)
    result = simulate_ptx(ptx("traffic"), "gather", grid, block, [out, source, n, stride, offset])
    np.testing.assert_array_equal(out, np.arange(n) * stride + offset)
    return result


def test_contiguous_copy(ptx):
    # 8 warps, each with a load and a store of 128 bytes.
    result = gather(ptx, 256, 1, 0)
    assert (result.name, result.global_requests, result.global_bytes) == ("gather", 16, 2048)
    assert (result.load_efficiency, result.store_efficiency, result.dram_efficiency) == (1, 1, 1)
    assert (result.dram_bytes, result.bytes_per_lane) == (2048, 4)
    assert (result.shared_wavefronts, result.bank_conflicts) == (0, 0)


@pytest.mark.parametrize(
    ("stride", "offset", "bytes_", "sectors", "fewest_units", "units"),
    [
        # A warp loads 128 bytes, which 4 sectors could hold; a block 256, which 4 units could.
        (2, 0, 128, 8, 4, 8),
        (8, 0, 128, 32, 4, 32),
        (16, 0, 128, 32, 4, 64),
        (1, 1, 128, 5, 4, 5),
        (1, 8, 128, 4, 4, 5),
        # All lanes load the same 4 bytes: one sector, one unit, and no waste.
        (0, 3, 4, 1, 1, 1),
    ],
)
def test_strides_and_offsets(ptx, stride, offset, bytes_, sectors, fewest_units, units):
    result = gather(ptx, 256, stride, offset)
    assert result.global_bytes == 8 * (bytes_ + 128)
    assert result.load_efficiency == -(-bytes_ // 32) / sectors
    assert result.store_efficiency == 1
    assert result.dram_bytes == 4 * 64 * (units + 4)
    assert result.dram_efficiency == (fewest_units + 4) / (units + 4)


def test_idle_lanes_and_warps_are_not_counted(ptx):
    # Warps of 32, 32 and 9 lanes; 36 bytes need 2 sectors and 1 unit. Five warps do nothing.
    result = gather(ptx, 73, 1, 0)
    assert (result.global_requests, result.global_bytes) == (6, 2 * 73 * 4)
    assert (result.load_efficiency, result.dram_efficiency) == (1, 1)
    assert result.dram_bytes == 2 * 64 * (4 + 1)


def test_block_that_is_not_whole_warps(ptx):
    # Block 0 has bytes 0-127 and 128-159. Block 1 has 160-287 and 288-319, in units 2, 3 and 4.
    result = gather(ptx, 80, 1, 0, grid=2, block=40)
    assert (result.global_requests, result.global_bytes, result.dram_bytes) == (8, 640, 2 * 6 * 64)


def test_sixteen_bytes_a_lane_over_several_batches(ptx):
    source = np.arange(301 * 256 * 4, dtype=np.uint32)
    out = np.zeros_like(source)
    result = simulate_ptx(ptx("traffic"), "copy16", 301, 256, [out, source])
    np.testing.assert_array_equal(out, source)
    assert (result.bytes_per_lane, result.global_requests) == (16, 301 * 8 * 2)
    assert result.global_bytes == result.dram_bytes == 2 * source.nbytes


def test_bytes_loaded_twice_come_from_dram_once(ptx):
    # A block loads bytes 0-511, then every 32nd up to 993: 16 again and 16 new, in 8 more units.
    # Those 528 bytes would fit in 9 units. It stores 2 units.
    source, out = np.ones(256, np.uint32), np.zeros(96, np.uint32)
    result = simulate_ptx(ptx("traffic"), "mixed_widths", 3, 32, [out, source])
    assert (out == 4).all()
    assert (result.dram_bytes, result.dram_efficiency) == (3 * 64 * 18, (9 + 2) / 18)
    assert result.load_efficiency == (16 + 1) / (16 + 32)
    assert result.bytes_per_lane == (16 + 1 + 4) / 3


def test_one_request_to_two_buffers(ptx):
    even, odd, out = np.arange(0, 32, 2, "i4"), np.arange(1, 32, 2, "i4"), np.zeros(32, "i4")
    result = simulate_ptx(ptx("traffic"), "either", 1, 32, [out, even, odd])
    np.testing.assert_array_equal(out, np.arange(32))
    assert (result.global_requests, result.global_bytes, result.dram_bytes) == (2, 256, 256)


def test_naive_transpose(ptx):
    # A warp stores 32 floats in 32 sectors. A block stores 32 runs of 32 bytes: 32 units for 16.
    source, out = np.arange(64 * 96, dtype="f4").reshape(64, 96), np.zeros((96, 64), "f4")
    result = simulate_ptx(ptx("traffic"), "naive_transpose", (3, 8), (32, 8), [out, source, 64, 96])
    np.testing.assert_array_equal(out, source.T)
    assert (result.load_efficiency, result.store_efficiency) == (1, 4 / 32)
    assert result.dram_efficiency == (16 + 16) / (16 + 32)
    assert not result.on_grain(0.5)


def tiled_transpose(ptx, rows, columns, pitch):
    source = np.arange(rows * columns, dtype="f4").reshape(rows, columns)
    out, grid = np.zeros((columns, rows), "f4"), (-(-columns // 32), -(-rows // 32))
    arguments = [out, source, rows, columns, pitch]
    result = simulate_ptx(ptx("traffic"), "tiled_transpose", grid, (32, 8), arguments, 128 * pitch)
    np.testing.assert_array_equal(out, source.T)
    return result


@pytest.mark.parametrize(("pitch", "ways"), [(32, 32), (33, 1), (34, 2), (40, 8)])
def test_tiled_transpose(ptx, pitch, ways):
    # In each of 6 tiles, 32 rows are written in a wavefront each, and 32 columns read in `ways`.
    result = tiled_transpose(ptx, 64, 96, pitch)
    assert (result.load_efficiency, result.store_efficiency, result.dram_efficiency) == (1, 1, 1)
    assert result.shared_wavefronts == 6 * 32 * (1 + ways)
    assert result.bank_conflicts == 6 * 32 * (ways - 1)
    # 128 * (1 + ways) is at most 4 * 256 up to 7 ways.
    assert result.on_grain() == (ways <= 7)


def test_edge_tiles_differ_from_block_to_block(ptx):
    # Each of 45 rows is written to 3 tiles. Each of 70 columns is read with 32, then 13, in a bank.
    result = tiled_transpose(ptx, 45, 70, 32)
    assert result.shared_wavefronts == 45 * 3 + 70 * (32 + 13)
    assert result.bank_conflicts == 70 * (31 + 12)


LANE = np.arange(32)


@pytest.mark.parametrize(
    ("width", "index", "wavefronts"),
    [
        (1, LANE, 1),  # Four lanes share each word.
        (1, LANE * 32, 8),  # Words 0, 8, 16, ...: eight in each of four banks.
        (4, LANE * 0, 1),  # A broadcast.
        (4, LANE * 3, 1),
        (4, LANE * 2, 2),
        (4, LANE // 16 * 32, 2),  # Two words of one bank, each broadcast.
        (8, LANE, 2),  # One for each half warp.
        (8, LANE * 2, 4),
        (8, LANE % 16 + LANE // 16 * 512, 2),  # The halves do not conflict with each other.
        (16, LANE, 4),  # One for each quarter.
        (16, LANE * 8, 32),
        (16, LANE % 8 * 9 + LANE // 8 * 64, 4),  # A diagonal.
    ],
)
def test_bank_conflicts(ptx, width, index, wavefronts):
    table = np.random.default_rng(0).integers(0, 256, (1024, width), np.uint8)
    out, fewest = np.zeros((32, width), np.uint8), max(width // 4, 1)
    result = simulate_ptx(
        ptx("traffic"), f"look_up{width}", 1, 32, [out, table, index.astype("i4")]
    )
    np.testing.assert_array_equal(out, table[index])
    assert result.shared_wavefronts == 32 * fewest + wavefronts
    assert result.bank_conflicts == wavefronts - fewest


@pytest.mark.parametrize("log_limit", [1 << 21, 40])
def test_warp_reconverges_after_a_loop(ptx, monkeypatch, log_limit):
    # One load of the lengths, 4 trips with 24, 16, 8 and 8 lanes, and one store.
    monkeypatch.setattr(counters.Footprint, "_COMPACT_ABOVE", log_limit)
    length, out = np.repeat([4, 2, 1, 0], 8).astype("i4"), np.zeros(32, "i4")
    source = np.arange(128, dtype="i4").reshape(4, 32)
    result = simulate_ptx(ptx("traffic"), "ragged_sum", 1, 32, [out, source, length])
    np.testing.assert_array_equal(out, [source[: length[t], t].sum() for t in range(32)])
    assert (result.global_requests, result.global_bytes) == (6, 4 * (32 + 56 + 32))
    # Units: 2 of lengths, 2 + 1 + 1 + 1 for the 224 bytes that 4 could hold, and 2 stored.
    assert (result.dram_bytes, result.dram_efficiency) == (9 * 64, 8 / 9)


def test_warp_reconverges_after_a_block_placed_out_of_line(kernel):
    text = kernel("""
        mov.b32 %r0, 7;
        setp.lt.u32 %p0, %t, 8;
        @%p0 bra RARE;
    JOIN:
        mad.wide.u32 %a, %t, 4, %a;
        st.global.b32 [%a], %r0;
        ret;
    RARE:
        ld.global.b32 %r0, [%b];
        bra JOIN;""")
    out = np.zeros(64, "i4")
    result = simulate_ptx(text, "k", 1, 64, [out, np.array([5], "i4")])
    np.testing.assert_array_equal(out, [5] * 8 + [7] * 56)
    assert result.global_requests == 1 + 2
    # Both warps run 3 + 3 + 3 instructions, and the first runs 2 more.
    assert result.instructions == 32 * (2 * 9 + 2)


def test_lanes_that_continue_early_wait_for_the_iteration_to_end(kernel):
    text = kernel("""
        mad.wide.u32 %a, %t, 4, %a;
        mov.b32 %r0, 0;
    LOOP:
        setp.eq.u32 %p0, %r0, 3;
        @%p0 ret;
        st.global.b32 [%a], %r0;
        add.u32 %r0, %r0, 1;
        setp.lt.u32 %p1, %t, 16;
        @%p1 bra LOOP;
        ld.global.b32 %r1, [%b];
        bra LOOP;""")
    result = simulate_ptx(text, "k", 1, 32, [np.zeros(32, "i4"), np.zeros(1, "i4")])
    assert (result.global_requests, result.global_bytes) == (3 + 3, 3 * 128 + 3 * 4)


@pytest.mark.parametrize(
    ("statement", "cost"),
    [
        ("add.s32 %r0, %t, 1;", 1),
        ("@%p0 add.s32 %r0, %t, 1;", 1),
        ("div.s32 %r0, %t, 3;", 12),
        ("rem.u64 %d0, %a, 3;", 12),
        ("div.rn.f32 %r0, %t, %t;", 12),
        ("rcp.rn.f32 %r0, %t;", 12),
        ("sqrt.rn.f64 %d0, %a;", 12),
        ("div.full.f32 %r0, %t, %t;", 1),
        ("sqrt.approx.f32 %r0, %t;", 1),
    ],
)
def test_instruction_costs(kernel, statement, cost):
    # 5 blocks of 2 warps, the second with one thread; 3 instructions before and 1 after.
    result = simulate_ptx(kernel(statement + "ret;"), "k", 5, 33, [0, 0])
    assert result.instructions == 32 * 5 * 2 * (4 + cost)
    assert (result.load_efficiency, result.store_efficiency, result.dram_efficiency) == (1, 1, 1)


def test_on_grain_rule():
    good = Counters("k", 3200, 25, 0.8, 1, 3200, 1, 100, 50, 0, 4)
    assert good.on_grain()
    assert not dataclasses.replace(good, shared_wavefronts=101).on_grain()
    assert dataclasses.replace(good, shared_wavefronts=101, bank_conflicts=0).on_grain()
    for name in ("load_efficiency", "store_efficiency", "dram_efficiency"):
        poor = dataclasses.replace(good, **{name: 0.6})
        assert not poor.on_grain()
        assert poor.on_grain(0.5)
