from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ongrain import RunError

from . import programs
from .programs import CUDA, ROTATED, counting, element_strides, spec, strided

A, B = counting(), counting(1000)
X, Y = spec("x"), spec("y")


def test_outputs_and_counters():
    simulation = programs.chain(CUDA).simulate(A.astype(">i4"), b=np.asfortranarray(B))
    assert type(simulation.outputs) is tuple
    assert_array_equal(simulation.outputs, programs.chain_results(A, B))
    assert element_strides(simulation.outputs[0]) == ROTATED
    assert [counters.global_bytes for counters in simulation.kernels] == [480, 720, 480, 720]


def test_some_blocks_give_counters_for_the_grid_and_no_outputs():
    x = spec("x", (1,), (640,))
    simulation = programs.move(CUDA, x, x).simulate(counting(shape=x.shape), blocks=3)
    assert simulation.outputs == ()
    assert simulation.kernels[0].global_bytes == 2 * 640 * 4


@pytest.mark.parametrize("blocks", [0, -1, 1.5, "all"])
def test_wrong_blocks(blocks):
    with pytest.raises(RunError, match="blocks must be a positive integer"):
        programs.program(CUDA, [], [], []).simulate(blocks=blocks)


def test_donation_changes_nothing_of_the_callers():
    a = A.copy()
    (result,) = programs.mix(CUDA, donate=True).simulate(a, A).outputs
    assert_array_equal(result, 3 * A)
    assert_array_equal(a, A)


def test_shared_memory_and_a_misaligned_argument():
    x = counting(shape=(32, 4))
    (result,) = programs.reverse_rows().simulate(strided(x, (4, 1), offset=4)).outputs
    assert_array_equal(result, x[::-1])


def test_gaps_repeats_rank_zero_and_no_elements():
    folded = np.broadcast_to(A[0], A.shape)
    move = programs.move(CUDA, spec("x", (0, 11, 2)), spec("y", (1, 32, 4)))
    assert_array_equal(move.simulate(folded.copy()).outputs[0], folded)
    scalar, empty = spec("x", (), ()), spec("x", (3, 1), (0, 3))
    assert programs.move(CUDA, scalar, scalar).simulate(np.int32(7)).outputs == (7,)
    nothing = programs.program(CUDA, [empty], [empty], []).simulate(np.zeros((0, 3), np.int32))
    assert (nothing.outputs[0].shape, nothing.kernels) == ((0, 3), ())


def simulate_one(launch):
    return programs.program(CUDA, [X], [Y], [launch], arena_bytes=512).simulate(A)


def test_a_result_that_is_not_wholly_written():
    short = programs.kernel(CUDA, "short", ("output", 0, Y), ("input", 0, X), count=58)
    with pytest.raises(RunError, match=r"'y': no kernel wrote 2 of its 60 .* at \(2, 3, 3\)"):
        simulate_one(short)


def test_an_element_that_is_half_written():
    x, halves = (spec("", (40, 10, 2), dtype=np.int16),) * 2
    with pytest.raises(RunError, match="no kernel wrote 60 of its 60"):
        simulate_one(programs.kernel(CUDA, "halves", ("output", 0, halves), ("input", 0, x)))


@pytest.mark.parametrize("space", ["arena", "output"])
def test_memory_starts_unwritten(space):
    with pytest.raises(RunError, match="read of unwritten memory"):
        simulate_one(programs.kernel(CUDA, "early", ("output", 0, Y), (space, 0, X)))


def test_a_buffer_inside_the_arena_has_its_own_bounds():
    launch = programs.kernel(CUDA, "long", ("arena", 0, Y), ("input", 0, X))
    result, source = launch.buffers
    with pytest.raises(RunError, match="out-of-bounds"):
        simulate_one(replace(launch, buffers=(replace(result, size=236), source)))


def test_an_argument_that_is_not_donated_is_read_only():
    with pytest.raises(RunError, match="write to read-only memory"):
        simulate_one(programs.kernel(CUDA, "back", ("input", 0, X), ("input", 0, X)))


def test_a_cpu_program_has_nothing_to_simulate():
    with pytest.raises(RunError, match='compile with target="cuda"'):
        programs.mix("cpu").simulate(A, B)
