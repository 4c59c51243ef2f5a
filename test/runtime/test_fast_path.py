"""A repeated call skips binding, and still sees whatever is different."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ongrain import RunError
from ongrain.benchmarks import calls
from ongrain.compiler import program as program_module
from ongrain.compiler.runtime import fast_path
from ongrain.compiler.runtime.device_array import DeviceArray

from . import programs
from .device_arrays import imitate_torch
from .programs import CUDA, ROTATED, ROW_MAJOR, chain_results, counting, spec, strided

A, B = counting(), counting(1000)
TURNED = strided(B, ROTATED)


@pytest.fixture(params=["numpy", "torch", "DeviceArray", "torch on a GPU"])
def place(request, monkeypatch):
    """Copies a NumPy array to another kind. It has the `target` for that kind."""

    def place(array):
        return convert(array.copy(order="K"))

    place.target = "cpu" if request.param in ("numpy", "torch") else CUDA
    if place.target == "cpu":
        convert = np.asarray if request.param == "numpy" else pytest.importorskip("torch").asarray
    else:
        request.getfixturevalue("stand_in")
        is_ours = request.param == "DeviceArray"
        convert = DeviceArray.from_numpy if is_ours else imitate_torch(monkeypatch).tensor
    return place


@pytest.fixture
def bindings(monkeypatch):
    """The calls that have gone the long way."""
    made, bind = [], program_module.bind
    monkeypatch.setattr(program_module, "bind", lambda *given: made.append(1) or bind(*given))
    return made


def values(array):
    return array.numpy() if hasattr(array, "numpy") else array


def test_only_the_first_of_like_calls_is_bound(place, bindings):
    chain = programs.chain(place.target)
    for shift in range(3):
        results = chain(place(A + shift), b=place(B))
        assert_array_equal([*map(values, results)], chain_results(A + shift, B))
        out = place(TURNED), place(A)
        assert chain(place(B), place(A + shift), out=out)[1] is out[1]
        assert_array_equal([*map(values, out)], chain_results(B, A + shift))
    assert len(bindings) == 2


def test_a_donor_that_comes_again_as_out(place, bindings):
    mix, b = programs.mix(place.target, donate=True), place(TURNED)
    for a in place(A), place(A):
        assert_array_equal(values(mix(a, b, out=a)), A + 2 * B)
    assert len(bindings) == 1
    a, other = place(A), place(B)
    assert mix(a, b, out=other) is other
    assert_array_equal([values(a), values(other)], [A, A + 2 * B])


def test_an_argument_that_was_passed_twice(place, bindings):
    chain, a, b = programs.chain(place.target), place(A), place(B)
    for pair in (a, a), (b, b), (a, b):
        assert_array_equal([*map(values, chain(*pair))], chain_results(*map(values, pair)))
    assert len(bindings) == 2


def test_other_forms_and_kinds_go_the_long_way(place):
    move = programs.move(place.target, spec("x"), spec("y", ROTATED))
    for other in place(TURNED), B:
        move(place(A))
        assert_array_equal(values(move(other)), B)
    for wrong in place(A.astype(np.float32)), place(A[1:]), None, np.ma.masked_array(A):
        move(place(A))
        with pytest.raises(RunError, match="argument 'x'"):
            move(wrong)


@pytest.mark.parametrize("many", [1, 100])
def test_every_overlap_of_out_and_an_argument_is_seen(monkeypatch, bindings, many):
    monkeypatch.setattr(fast_path, "_MANY", many)
    move, memory = programs.move("cpu", spec("x"), spec("y", ROTATED)), np.empty(800, np.uint8)
    out = np.ndarray(A.shape, A.dtype, memory, 256, [4 * stride for stride in ROTATED])
    move(A, out=out)
    for start in 0, 16, 18, 20, 256, 492, 496, 498, 500:
        x = np.ndarray(A.shape, A.dtype, memory, start, [4 * stride for stride in ROW_MAJOR])
        x[...] = A + start
        bindings.clear()
        assert_array_equal(move(x, out=out), A + start)
        assert bool(bindings) == (16 < start < 496)
    bindings.clear()
    misaligned = np.ndarray(A.shape, A.dtype, memory, 258, out.strides)
    assert_array_equal(move(A, out=misaligned), A)
    assert bindings


def test_what_torch_knows_of_a_tensor_is_guarded():
    torch = pytest.importorskip("torch")
    move = programs.move("cpu", spec("x", dtype="f4"), spec("y", dtype="f4"))
    x, parameter = torch.tensor(A).float(), torch.nn.Parameter(torch.zeros(A.shape))
    zeros = torch._efficientzerotensor(A.shape)
    for other, expected in (torch._neg_view(x), -A), (zeros, 0 * A):
        move(x)
        assert_array_equal(move(other).numpy(), expected)
    freed = x.clone()
    freed.untyped_storage().resize_(0)
    with pytest.raises(RunError, match="no memory behind it"):
        move(freed)
    with torch.no_grad():
        move(x, out=parameter)
    with pytest.raises(RunError, match="read-only"):
        move(x, out=parameter)


def test_the_benchmark_takes_the_short_way(monkeypatch, bindings, capsys):
    pytest.importorskip("cuda.bindings.driver")
    for name, value in {"_PROGRAMS": [(4, 2)], "_ROUNDS": 1, "_ROUND_CALLS": 8}.items():
        monkeypatch.setattr(calls, name, value)
    assert calls.main() == 0
    assert len(bindings) == 2 * capsys.readouterr().out.count("  4  ")
