"""The layer under `simulate_ptx`: memory that outlives launches, extents, and sampled grids."""

import numpy as np
import pytest

from ongrain.compiler.simulator import Extent, Memory, launch, parse_kernel
from ongrain.errors import RunError


@pytest.fixture
def memory():
    return Memory()


@pytest.fixture
def copy(ptx, memory):
    kernel = parse_kernel(ptx("faults"), "shifted_copy")
    assert kernel.parameter_sizes == (8, 8, 4, 4)

    def run(out, source, grid, block, shift=0, **options):
        return launch(kernel, grid, block, [out, source, shift, 0], memory, **options)

    return run


def test_written_bytes_are_remembered_across_launches(memory, copy):
    a, b, c = (memory.allocate(256) for _ in range(3))
    memory.write(a, np.arange(64, dtype="i4"))
    copy(b, a, 1, 40)
    copy(c, b, 1, 40)
    np.testing.assert_array_equal(memory.read(c, 160).view("i4"), np.arange(40))
    with pytest.raises(RunError, match=r"thread \(40, 0, 0\): read of unwritten .* argument 1"):
        copy(c, b, 1, 41)
    memory.mark_unwritten(b + 4 * 7 + 3, 1)
    with pytest.raises(RunError, match=r"thread \(7, 0, 0\): read of unwritten"):
        copy(c, b, 1, 40)


def test_mapped_array_is_not_copied(memory, copy):
    data = np.arange(8, dtype="i4")
    assert memory.map(data.view("u1"), 0x1004) == 0x1004
    copy(0x1004, (0x1014).to_bytes(8, "little"), 1, 4)
    assert list(data) == [4, 5, 6, 7] * 2


def test_extents_are_buffers_of_their_own(memory, copy):
    arena = memory.allocate(512)
    memory.write(arena, np.arange(128, dtype="i4"))
    source, out = Extent(arena, 256), Extent(arena + 256, 256)
    copy(out, source, 1, 64)
    np.testing.assert_array_equal(memory.read(*out).view("i4"), np.arange(64))
    copy(out.address, source.address, 1, 64, shift=1)
    with pytest.raises(RunError, match=r"out-of-bounds .* offset 256 of argument 1 \(256 bytes\)"):
        copy(out, source, 1, 64, shift=1)


def test_dram_efficiency_is_per_extent(ptx, memory):
    # 16 bytes from each of two units: as few as possible for two buffers, but not for one.
    kernel, arena = parse_kernel(ptx("traffic"), "either"), memory.map(np.zeros(768, "u1"))
    addresses = [arena, arena + 256, arena + 512]
    assert launch(kernel, 1, 8, addresses, memory).dram_efficiency == 2 / 3
    assert launch(kernel, 1, 8, [Extent(at, 32) for at in addresses], memory).dram_efficiency == 1


def test_extent_keeps_its_alignment(memory, copy):
    arena = memory.map(np.zeros(1024, "u1"))
    assert copy(Extent(arena, 128), Extent(arena + 516, 128), 1, 32).load_efficiency == 4 / 5
    with pytest.raises(RunError, match="misaligned"):
        copy(Extent(arena, 128), Extent(arena + 514, 128), 1, 32)


def test_sampled_blocks(memory, copy):
    out = np.ones((1000, 64), "i4")
    pointers = memory.map(out.reshape(-1).view("u1")), memory.allocate(out.nbytes)
    sampled = copy(*pointers, 1000, 64, blocks=10)
    np.testing.assert_array_equal(np.flatnonzero(out[:, 0] == 0) // 100, np.arange(10))
    assert sampled.global_bytes == sampled.dram_bytes == 2 * out.nbytes
    assert sampled == copy(*pointers, 1000, 64, blocks=5000)
    with pytest.raises(RunError, match="blocks must be a positive integer"):
        copy(*pointers, 1000, 64, blocks=0)


def test_host_mistakes(memory, copy):
    address = memory.allocate(100)
    assert address % 256 == 0
    with pytest.raises(RunError, match="out of bounds"):
        memory.write(address + 1, bytes(100))
    with pytest.raises(RunError, match="overlap"):
        memory.map(np.zeros(8, "u1"), address - 7)
    with pytest.raises(RunError, match="no allocation starts there"):
        memory.free(address + 4)
    memory.free(address)
    with pytest.raises(RunError, match="out-of-bounds"):
        copy(address, address, 1, 1)
