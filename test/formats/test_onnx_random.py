"""ONNX's random ops: their bits, their laws, and their seeds."""

from math import erf

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ongrain
from ongrain.compiler.frontends.onnx import noise
from ongrain.dialects.context import mlir_context
from ongrain.dialects.support.constants import fold
from ongrain.dialects.support.elements import integer
from ongrain.dialects.support.mlir import ir

from .test_onnx_shapes import graph, slow

COUNT = 40_000
ZEROS = np.zeros(COUNT, "f4")


def distance(samples, law):
    """Kolmogorov's, scaled so that chance exceeds 2 once in 1,500 times."""
    found = np.array([law(x) for x in np.sort(samples.astype("f8"))])
    return abs(found - (np.arange(len(found)) + 0.5) / len(found)).max() * len(found) ** 0.5


@pytest.fixture(scope="module")
def drawn():
    nodes = """y_flat = RandomUniformLike<low=-1.0, high=3.0>(x)
        y_other = RandomUniformLike<low=-1.0, high=3.0>(x)
        y_bell = RandomNormalLike<mean=2.0, scale=0.5>(x)"""
    return ongrain.compile(graph("float[n] x", nodes), target="cpu")


def test_the_laws_hold_and_nodes_are_independent(drawn):
    flat, other, bell = drawn(ZEROS, seed=1)
    assert distance(flat, lambda x: (x + 1) / 4) < 2
    assert distance(bell, lambda x: (1 + erf((x - 2) / 0.5 / 2**0.5)) / 2) < 2
    others = [other, bell, np.roll(flat, 1), drawn(ZEROS, seed=2)[0]]
    assert abs(np.corrcoef([flat, *others])[0, 1:]).max() < 4 / COUNT**0.5


def test_a_seed_repeats_a_call_and_no_seed_does_not(drawn, tmp_path):
    drawn.save(tmp_path / "drawn.ongrain")
    loaded, x = ongrain.load(tmp_path / "drawn.ongrain", threads=1), ZEROS[:9]
    assert [spec.name for spec in loaded.inputs] == ["x"]
    assert_array_equal(drawn(ZEROS, seed=2**64 - 1), loaded(ZEROS, seed=np.array(-1)))
    assert len({program(x)[0].tobytes() for program in (drawn, loaded) * 3}) == 6
    for seed in -1, 1.5, "1", 2**64:
        with pytest.raises(ongrain.RunError, match="seed cannot be"):
            drawn(x, seed=seed)


def test_nodes_with_seeds_repeat_from_load_to_load_and_an_input_keeps_its_name():
    proto = graph("float[5] seed", "y = RandomUniformLike<seed=3.0>(seed)")
    first, second = (ongrain.compile(proto, "cpu", example_inputs=[ZEROS[:5]]) for _ in range(2))
    calls = [first(seed=ZEROS[:5]) for _ in range(2)]
    assert not np.array_equal(*calls)
    assert_array_equal(calls, [second(ZEROS[:5]) for _ in range(2)])
    assert_array_equal(calls[1], second(ZEROS[:5], seed_=1))


def test_the_bits_are_threefry():
    """A known answer of its authors' library, Random123."""
    with mlir_context(), ir.InsertionPoint(ir.Module.create().body):
        words = [
            ir.IntegerAttr.get(integer(64), x) for x in (0x13198A2E03707344, 0x243F6A8885A308D3)
        ]
        made = (ir.Operation.create("arith.constant", [x.type], [], {"value": x}) for x in words)
        [result] = noise._threefry(*(op.result for op in made))
        known = {}
        for op in result.owner.parent.regions[0].blocks[0]:
            given = [known[x] for x in op.operands]
            known[op.result] = (
                fold(op.name, given, [op.result.type], {})[0] if given else op.attributes["value"]
            )
        assert known[result].value % 2**64 == 0xC4923A9C483DF7A0


@slow
def test_a_gpu_draws_the_same_bits():
    proto = graph("float[n] x", "y = RandomUniformLike(x)")
    simulated = ongrain.compile(proto, "cuda").simulate(ZEROS[:99], seed=5).outputs[0]
    assert_array_equal(simulated, ongrain.compile(proto, "cpu")(ZEROS[:99], seed=5))


@slow
def test_choices_follow_their_odds():
    nodes = f"""y_coins = Bernoulli<dtype=9>(x)
        y_dice = Multinomial<sample_size={COUNT}>(logits)
        y_dropped, y_kept = Dropout(x, 0.25, training)"""
    program = ongrain.compile(graph("float[n] x, float[2,3] logits, bool training", nodes), "cpu")
    odds, x = np.float32([[0.2, 0.5, 0.3], [0, 0.1, 0.9]]), ZEROS + 0.3
    with np.errstate(divide="ignore"):
        logits = np.log(odds) + 7
    coins, dice, dropped, kept = program(x, logits, np.array(True), seed=0)
    assert_allclose([coins.mean(), kept.mean()], [0.3, 0.75], atol=0.01)
    assert_allclose([np.bincount(row) / COUNT for row in dice], odds, 0.04)
    assert_allclose(dropped, kept * x / 0.75, 1e-6)
    assert_array_equal(program(x, logits, np.array(False))[2], x)


@slow
def test_each_trip_of_a_loop_has_noise_of_its_own():
    nodes = """y = Scan<num_scan_inputs=1, body = b (float[3] r) => (float[3] s) {
            s = RandomUniform<shape=[3]>()
        }>(x)
        y_rows = Loop<body = c (int64 i, bool go) => (bool on, double[3] t) {
            on = Identity(go)
            t = RandomNormal<shape=[3], dtype=11>()
        }>(20, "")"""
    for drawn in ongrain.compile(graph("float[20,3] x", nodes), "cpu")(np.zeros((20, 3), "f4")):
        assert len(np.unique(drawn)) == 60
