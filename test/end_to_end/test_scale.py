"""What `benchmarks/scale.py` times, at sizes that show its structure."""

import gc

import numpy as np

import ongrain
from ongrain.benchmarks import scale
from ongrain.compiler import compilation
from ongrain.compiler.backends import cpu
from ongrain.dialects.support.mlir import ir

from .text import normal


def test_an_operand_that_many_ops_read_turned_is_turned_once():
    program = ongrain.compile(scale.chain(600), target="cpu")
    x, y = normal(64, 64, seed=1), normal(64, 64, seed=2)
    expected = x.astype(np.float64)
    for step in range(150):
        expected = (expected * (1 + step / 2**16)).T + y
    np.testing.assert_allclose(program(x, y), expected, atol=1e-2)
    assert program.report.to_dict()["temp_bytes"] <= 9 * y.nbytes


def test_a_sum_of_many_inputs_is_spared_llvms_quadratic_analysis(monkeypatch):
    modules = []
    optimize = cpu.optimize
    monkeypatch.setattr(
        cpu, "optimize", lambda m, *a, **k: (modules.append(str(m)), optimize(m, *a, **k))
    )
    arrays = [np.full((64, 64), n, np.float32) + np.arange(64, dtype=np.float32) for n in range(90)]
    np.testing.assert_array_equal(ongrain.compile(scale.total(90), "cpu")(*arrays), sum(arrays))
    assert "asm sideeffect" in modules[0]


def test_contexts_do_not_pile_up_while_the_collector_rests(monkeypatch):
    monkeypatch.setattr(compilation, "_MANY_CONTEXTS", 2)
    gc.collect()
    before = ir.Context._get_live_count()
    gc.disable()
    try:
        for _ in range(5):
            ongrain.compile(scale.chain(4), target="cuda", cache=False)
        assert ir.Context._get_live_count() <= before + 2
    finally:
        gc.enable()
