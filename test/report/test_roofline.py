"""Each kernel's arithmetic and roofline, and the views of a profile. The times here are made up."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ongrain
from ongrain.compiler.profiling import measure_profile
from ongrain.compiler.report.layers import layer_tree, path_of
from ongrain.compiler.report.roofline import Profile, Roofline
from ongrain.compiler.report.trace import trace_of
from ongrain.tools.cli import main


def product(element="f32", m=256, k=128, n=192):
    a, b, c = (f"tensor<{x}x{y}x{element}>" for x, y in ((m, k), (k, n), (m, n)))
    return f"""\
func.func @main(%a: {a}, %b: {b}) -> {c} {{
  %p = stablehlo.dot %a, %b : ({a}, {b}) -> {c}
  %c = stablehlo.tanh %p : {c}
  return %c : {c}
}}"""


@pytest.mark.parametrize(
    ("target", "element", "rate"),
    [("cpu:x86-64-v3", "f32", 480e9), ("cuda:sm_80", "f32", 14e12), ("cuda:sm_80", "f16", 150e12)],
)
def test_a_product_has_its_multiply_adds_and_its_instructions_rate(target, element, rate):
    kernels = ongrain.compile(product(element, m=250), target).report.kernels
    assert sum(kernel.multiply_adds for kernel in kernels) == 250 * 128 * 192
    assert kernels[0].multiply_add_rate == rate
    assert kernels[0].name == "kernel_0_dot_tanh"


def test_an_instruction_that_takes_two_steps_doubles_the_rate():
    source = product("i8").replace("256x192xi8", "256x192xi32").replace("tanh", "abs")
    [kernel] = ongrain.compile(source, "cpu:x86-64-v3").report.kernels
    assert (kernel.multiply_adds, kernel.multiply_add_rate) == (256 * 128 * 192, 960e9)


def test_a_profile_is_at_the_sizes_of_the_call():
    program = ongrain.compile(product(m="?", k=8, n=24), "cpu")
    sizes = program._sizes([np.zeros((5, 8), np.float32), np.zeros((8, 24), np.float32)])
    [cost] = measure_profile(program, sizes, threads=1).costs.values()
    assert cost.kernel.multiply_adds == 5 * 8 * 24
    assert cost.kernel.least_bytes == 4 * (5 * 8 + 8 * 24 + 5 * 24)


@pytest.fixture(scope="module")
def profile():
    """At 1 GB/s and 2 G multiply-adds a second, a launch of "up" needs 3 us, and "down" 2."""
    report = ongrain.compile(product(m=3, k=8, n=5), "cpu").report
    kernel = replace(report.kernels[0], ops=["stablehlo.dot"], multiply_add_rate=1e9)
    kernels = [
        replace(kernel, name=name, layers=[f"blocks.{n}.{name}"], **work)
        for n in range(2)
        for name, work in (
            ("down", {"least_bytes": 2000, "multiply_adds": 100}),
            ("up", {"least_bytes": 1000, "multiply_adds": 6000}),
        )
    ]
    roofline = Roofline("", lambda _: 1e9, arithmetic_scale=2)
    return Profile(replace(report, kernels=kernels), roofline, {"down": 4e-6, "up": 12e-6})


def test_equal_kernels_are_folded_and_ranked(profile):
    assert [row[1:6] for row in profile.costliest()] == [
        ("75%", "12.0", "25% of arithmetic", "up, 2 launches", "blocks.0.up, blocks.1.up"),
        ("25%", "4.0", "50% of memory", "down, 2 launches", "blocks.0.down, blocks.1.down"),
    ]


def test_untimed_kernels_are_ranked_by_their_rooflines(profile):
    rows = Profile(profile.report, profile.roofline).costliest()
    assert [row[1:4] for row in rows] == [("60%", "3.0", "arithmetic"), ("40%", "2.0", "memory")]


def test_layers_form_a_tree(profile):
    assert path_of("/encoder/layer.3/MatMul") == ["/encoder", "/layer.3", "/MatMul"]
    tree = layer_tree(profile.report, profile.costs)
    assert {name: x.launches for name, x in tree.inner.items()} == {
        "blocks.0": [0, 1],
        "blocks.1": [2, 3],
    }


def test_a_trace_nests_launches_in_their_layers(profile):
    slices = [x for x in trace_of("m", profile)["traceEvents"] if x["ph"] == "X"]
    assert [(x["cat"], x["name"], x["ts"], x["dur"]) for x in slices[5:]] == [
        ("layer", "blocks.1", 16, 16),
        ("layer", "down", 16, 4),
        ("kernel", "down", 16, 4),
        ("layer", "up", 20, 12),
        ("kernel", "up", 20, 12),
    ]


def test_bench_writes_a_trace_and_a_page_and_replaces_no_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("m.mlir").write_text(source := product(m=3, k=8, n=5))
    Path("other.mlir").write_text(source)
    bench = ["bench", "m.mlir", "--target", "cpu"]
    for wrong in "--trace m.mlir", "--trace other.mlir", "--html x --trace x":
        assert main(bench + wrong.split()) == 1
    assert {path.read_text() for path in Path().iterdir()} == {source}
    assert main([*bench, "--trace", "t.json", "--html", "p.html"]) == 0
    assert re.search(r"\d% of +kernel_0_dot_tanh", capsys.readouterr().out)
    assert json.loads(Path("t.json").read_text())["traceEvents"][-1]["name"] == "kernel_0_dot_tanh"
    assert "The roofline is measured here" in Path("p.html").read_text()


def test_perf_is_told_of_kernels_only_if_asked(monkeypatch):
    path, arrays = Path(f"/tmp/perf-{os.getpid()}.map"), [np.ones((3, 3), np.float32)] * 2
    path.unlink(missing_ok=True)
    for switch in "01":
        assert not path.exists()
        monkeypatch.setenv("ONGRAIN_PERF_MAP", switch)
        ongrain.compile(product(m=3, k=3, n=3), "cpu")(*arrays)
    listed = path.read_text()
    path.unlink()
    assert re.search(r"^[\da-f]+ [\da-f]+ kernel_0_dot_tanh$", listed, re.MULTILINE)
