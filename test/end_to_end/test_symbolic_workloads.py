"""The workloads with two sizes symbolic: their values at many sizes, and their usual counters."""

from functools import cache

import numpy as np
import pytest

from ongrain.benchmarks.workloads import MIB, WORKLOADS
from ongrain.benchmarks.workloads.symbolic import compile_symbolic

from .fences import run_fenced
from .fuzz import local_bytes
from .test_workloads import assert_values, compiled, random_arrays, slow_but

QUICK = "odd_transpose", "concat_producers"
SIZES = [(1, 1), (2, 3), (3, 2), (7, 5), (8, 9), (9, 8), (15, 17), (16, 16), (17, 4), (33, 1)]
MORE_SIZES = [(31, 65), (64, 127), (129, 33), (257, 101)]
"""For those that are still small there."""
MISALIGNED = "odd_transpose", "concat_producers", "detector_heads"


@cache
def symbolic(name, target):
    return compile_symbolic(name, target=target)


def shapes_at(program, m, n):
    return [[eval(str(size), {"m": m, "n": n}) for size in spec.shape] for spec in program.inputs]


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("name", slow_but(QUICK, WORKLOADS))
def test_values(name, target):
    program = symbolic(name, target)
    small = [x for x in MORE_SIZES if max(map(np.prod, shapes_at(program, *x))) < MIB]
    for sizes in SIZES + small:
        arrays = random_arrays(name, shapes_at(program, *sizes))
        is_cpu = target == "cpu"
        outputs = run_fenced(program, *arrays) if is_cpu else program.simulate(*arrays).outputs
        assert_values(name, outputs, arrays)


@pytest.mark.parametrize("name", slow_but(QUICK, WORKLOADS))
def test_at_its_usual_size_it_takes_the_same_launches_and_is_on_grain(name):
    program, static = symbolic(name, "cuda"), compiled(name, "sm_90")
    assert len(program.kernels) == len(static.kernels)
    arrays = [np.zeros(spec.shape, spec.dtype) for spec in static.inputs]
    large = [x for x in program.simulate(*arrays, blocks=31).kernels if x.global_bytes >= MIB]
    assert large
    assert [each for each in large if not each.on_grain(0.7 if name in MISALIGNED else 0.8)] == []
    assert not any(local_bytes(kernel.code) for kernel in program.kernels)
