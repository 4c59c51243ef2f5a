"""The caller's floating-point mode changes no result, and a call leaves it as it was."""

import ctypes
import platform
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from llvmlite import binding
from numpy.testing import assert_array_equal

import ongrain
from ongrain.compiler.runtime.float_mode import mode_functions

from .test_threads import in_a_process

CONTROLS = {"x86_64": (28, 0x8040, 0x4000), "aarch64": (0, 1 << 24, 1 << 22)}
"""Where the control register lies in glibc's fenv_t, and its bits that flush and round up."""
needs_glibc = pytest.mark.skipif(
    sys.platform != "linux" or platform.machine() not in CONTROLS, reason="sets glibc's fenv_t"
)


def add(count, name="f32"):
    kind = f"tensor<{count}x{name}>"
    return f"""func.func @main(%x: {kind}, %y: {kind}) -> {kind} {{
      %s = stablehlo.add %x, %y : {kind}
      return %s : {kind}
    }}"""


def operands(count):
    """Subnormals, and sums that round down."""
    return (np.resize(np.array(each, "f4"), count) for each in ([1e-40, 1, 3], [3e-41, 1e-9, 1e-8]))


@contextmanager
def odd_mode(flushes):
    libm, usual = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(64)
    libm.fegetenv(usual)
    offset, flush, round_up = CONTROLS[platform.machine()]
    odd, bits = ctypes.create_string_buffer(usual.raw), flush if flushes else round_up
    (control := ctypes.c_uint32.from_buffer(odd, offset)).value |= bits
    libm.fesetenv(odd)
    try:
        yield
        libm.fegetenv(odd)
        assert control.value & bits == bits, "the caller's mode was lost"
    finally:
        libm.fesetenv(usual)


@needs_glibc
@pytest.mark.parametrize("flushes", [True, False])
@pytest.mark.parametrize("way", ["call", "simulate", "fold"])
def test_the_callers_mode(way, flushes):
    x, y = operands(count := 1 << 20 if way == "call" else 3)
    expected = (x + y).view("u4")
    with odd_mode(flushes):
        assert not np.array_equal((x + y).view("u4"), expected)
        constants = {0: x, 1: y} if way == "fold" else None
        target = "cuda" if way == "simulate" else "cpu"
        program = ongrain.compile(add(count), target, constants=constants, threads=3, cache=False)
        for _ in range(2):
            run = program.simulate if way == "simulate" else program
            result = run() if constants else run(x, y)
            result = result.outputs[0] if way == "simulate" else result
            assert_array_equal(result.view("u4"), expected)


@needs_glibc
def test_workers_do_not_keep_the_mode_that_they_were_started_in(tmp_path):
    ongrain.compile(add(1 << 22), "cpu").save(path := tmp_path / "add")
    offset, flush, _ = CONTROLS[platform.machine()]
    code = f"""import ctypes
        x = np.full(1 << 22, 1e-40, "f4")
        expected, libm, state = (x + x).view("u4"), ctypes.CDLL("libm.so.6"), (ctypes.c_int * 16)()
        libm.fegetenv(state)
        state[{offset // 4}] |= {flush}
        libm.fesetenv(state)
        program = load(4)
        print(all((program(x, x).view("u4") == expected).all() for _ in range(10)))"""
    assert in_a_process(path, code) == ["True"]


@pytest.mark.parametrize(
    ("family", "instruction"), [("x86_64", "ldmxcsr"), ("aarch64", "FPCR"), ("riscv64", "fsrm")]
)
def test_the_mode_is_set_on_each_family(family, instruction):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(f"{family}-linux-gnu").create_target_machine(
        features="+d" if family == "riscv64" else ""
    )
    assert instruction in machine.emit_assembly(binding.parse_assembly(mode_functions(family)))
