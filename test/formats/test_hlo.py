"""HLO text, against NumPy and against XLA:CPU."""

import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ongrain
from ongrain.compiler.frontends import hlo_converter
from ongrain.tools.cli import main

from ..end_to_end.text import counted

pytest.importorskip("jaxlib", reason="HLO text needs jaxlib")

CONFORMANCE = Path(__file__).resolve().parents[3] / "shared" / "conformance" / "hlo"
FILES = {f"{path.parent.name}/{path.stem}": path for path in sorted(CONFORMANCE.glob("*/*.hlo"))}
QUICK = "loop/acosh_f64", "loop/tuple_nested", "transpose/packed_transpose_multiple_heroes"

SLOW_FUSION = """
%fused_computation.1116 (param_0.1: f32[8,6,5,4], param_1.2: f32[8,6,5,4]) -> f32[8,6,5,4] {
  %param_0.1 = f32[8,6,5,4]{1,0,2,3} parameter(0)
  %param_1.2 = f32[8,6,5,4]{3,2,1,0} parameter(1)
  %copy.7 = f32[8,6,5,4]{1,0,2,3} copy(f32[8,6,5,4]{3,2,1,0} %param_1.2), metadata={op_name="a/{b}" stack_frame_id=7}
  ROOT %add.9 = f32[8,6,5,4]{1,0,2,3} add(%param_0.1, %copy.7), metadata={op_name="jit(f)/add"}
}
"""  # noqa: E501


def test_a_pasted_fusion_keeps_its_layouts_and_names():
    program = ongrain.compile(SLOW_FUSION, target="cuda")
    assert [spec.name for spec in program.inputs] == ["param_0.1", "param_1.2"]
    assert [spec.strides for spec in program.inputs] == [(6, 1, 48, 240), (120, 20, 4, 1)]
    assert program.outputs[0].strides == (6, 1, 48, 240)
    a, b = counted((8, 6, 5, 4), (8, 6, 5, 4))
    np.testing.assert_array_equal(program.simulate(a, b).outputs[0], a + b)
    assert len(program.kernels) == 1


def test_explain_takes_a_fenced_fusion(tmp_path, capsys):
    path = tmp_path / "from the thread.txt"
    path.write_text(f"```\n{SLOW_FUSION}```\n")
    assert main(["explain", str(path), "--target", "cuda"]) == 0
    assert "add" in capsys.readouterr().out


def test_a_bitcast_reads_the_same_bytes():
    source = """HloModule m
    inner {
      p = f32[2,3,4]{0,2,1} parameter(0)
      ROOT b = f32[6,2,2]{1,0,2} bitcast(p)
    }
    ENTRY main {
      x = f32[2,3,4]{2,1,0} parameter(0)
      c = f32[2,3,4]{0,2,1} copy(x)
      f = f32[6,2,2]{1,0,2} fusion(c), kind=kLoop, calls=inner
      i = s32[24]{0} bitcast(c)
      ROOT t = (f32[6,2,2]{1,0,2}, s32[24]) tuple(f, i)
    }"""
    [x] = counted((2, 3, 4))
    memory = x.transpose(1, 2, 0).reshape(-1)
    turned, bits = ongrain.compile(source, target="cpu")(x)
    np.testing.assert_array_equal(turned, memory.reshape(2, 6, 2).transpose(1, 2, 0))
    np.testing.assert_array_equal(bits, memory.view(np.int32))


def test_a_custom_call_takes_the_layouts_around_it():
    source = """ENTRY main {
      x = f32[2,3,4]{2,1,0} parameter(0)
      c = f32[2,3,4]{0,2,1} copy(x)
      y = f32[2,3,4]{1,0,2} custom-call(c), custom_call_target="hlo_double"
      ROOT z = f32[2,3,4]{2,1,0} copy(y)
    }"""
    seen = []

    def double(array):
        seen.append(np.argsort(array.strides).tolist())
        return 2 * array

    ongrain.register_custom_call("hlo_double", double)
    [x] = counted((2, 3, 4))
    np.testing.assert_array_equal(ongrain.compile(source, target="cpu")(x), 2 * x)
    assert seen == [[0, 2, 1]]


@pytest.mark.parametrize(
    ("instruction", "message", "line"),
    [
        ("f32[2,2] addd(p, p)", "addd", 3),
        ("f32[3] add(p, p)", "add", 3),
        ("f32[2,2] collective-permute(p), source_target_pairs={{0,0}}", "not supported", 3),
        ("f32[2,2] constant({...})", "left out", 3),
        ("f32[2,2]{1,0:T(2,2)} copy(p)", "tiled layouts", 3),
        ("f32[2,2] get-tuple-element(p), index=7", "XLA|tuple", None),
    ],
)
def test_a_wrong_module_is_refused(instruction, message, line):
    source = f"f {{\n  p = f32[2,2] parameter(0)\n  ROOT r = {instruction}\n}}"
    with pytest.raises(ongrain.CompileError, match=message) as caught:
        ongrain.compile(source, target="cpu")
    assert line is None or caught.value.location.line == line


def test_a_crash_of_xla_is_seen_without_an_exit_status():
    source = "f {\n  p = f32[2] parameter(0)\n  ROOT r = f32[2] get-tuple-element(p), index=7\n}"
    before = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        with pytest.raises(ongrain.CompileError, match=r"XLA cannot read|not valid HLO"):
            ongrain.compile(source, target="cpu")
    finally:
        signal.signal(signal.SIGCHLD, before)


def on_xla(text, arrays):
    """XLA:CPU takes MLIR without fusions or bitcasts. These are reshapes, but for a transpose."""
    import jax
    from jax.extend.backend import get_backend
    from jaxlib import _jax

    if turned := re.search(r"(\w+) = f16\[\d+,\d+\]\{0,1\} parameter", text):
        text = text.replace(f"bitcast({turned[1]})", f"transpose({turned[1]}), dimensions={{1,0}}")
    text = re.sub(r"(?<=[\]}]) bitcast\(", " reshape(", text)
    text = re.sub(r"fusion(\([^()]*\)),\s+kind=\w+,\s+calls=(\w+).*", r"call\1, to_apply=\2", text)
    command = [sys.executable, "-P", hlo_converter.__file__, "test"]
    code = subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
    code = re.sub(r'"mhlo\.(a?(sin|cos|tan)h?)"', r'"chlo.\1"', code)
    code = re.sub(r", mhlo\.xla_entry\w+ = \[.*\](?=\})", "", code)
    backend = get_backend("cpu")
    with jax.enable_x64(True):
        executable = backend.compile_and_load(code, backend.devices()[:1], _jax.CompileOptions())
        return list(map(np.asarray, executable.execute(list(map(jax.device_put, arrays)))))


def random_array(spec, generator):
    if spec.dtype == bool:
        return generator.random(spec.shape) < 0.5
    if spec.dtype.kind in "iu":
        low = 0 if spec.dtype.kind == "u" else -5
        return generator.integers(low, 100 if spec.shape else 12, spec.shape, spec.dtype)
    return np.asarray(generator.random(spec.shape, np.float32) * 2.5 - 1).astype(spec.dtype)


@pytest.mark.skipif(not FILES, reason=f"{CONFORMANCE} is absent")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in FILES]
)
def test_xlas_emitter_tests_match_and_are_on_grain(name):
    program = ongrain.compile(FILES[name], target="cuda")
    generator = np.random.default_rng(0)
    arrays = [random_array(spec, generator) for spec in program.inputs]
    if name.startswith("reduce"):  # XLA may add a sum's initial value any number of times.
        arrays = [array if array.ndim else np.zeros_like(array) for array in arrays]
    simulation = program.simulate(*arrays)
    for actual, expected in zip(
        simulation.outputs, on_xla(FILES[name].read_text(), arrays), strict=True
    ):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if "float" not in expected.dtype.name:
            np.testing.assert_array_equal(actual, expected)
            continue
        tolerance = {2: 1e-2, 4: 2e-5, 8: 1e-12}[expected.itemsize]
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(actual, expected, tolerance, tolerance)
    is_aligned = all(
        spec.shape[np.argmin(spec.strides)] * spec.dtype.itemsize % 64 == 0
        for spec in (*program.inputs, *program.outputs)
        if len(spec.shape) > 1
    )
    large = [launch for launch in simulation.kernels if launch.global_bytes >= 1 << 20]
    assert [launch for launch in large if not launch.on_grain(0.8 if is_aligned else 0.5)] == []
