import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest

from ongrain.compiler import program
from ongrain.tools.cli import main

T = "tensor<?x64xf32>"
TWO_STEPS = f"""\
func.func @main(%a: {T}) -> {T} {{
  %n = stablehlo.negate %a : {T}
  %m = stablehlo.multiply %n, %a : {T}
  return %m : {T}
}}
"""
X = np.arange(192, dtype=np.float32).reshape(3, 64)
COMPILE = "compile m.mlir --shape a=3x64 -o m.ongrain"


@pytest.fixture
def ongrain(invoke):
    Path("m.mlir").write_text(TWO_STEPS)
    np.savez("x.npz", a=X, expected=-X * X)
    return lambda line: invoke(main, *line.split())


@pytest.mark.parametrize(("target", "how"), [("cpu", "--threads 1"), ("cuda:sm_80", "--simulate")])
def test_the_other_commands_take_what_compile_saves(ongrain, target, how):
    assert ongrain(f"{COMPILE} --target {target}") == (0, "", "")
    os.remove("m.mlir")
    assert "result0 is as expected" in ongrain(f"run m.ongrain x.npz {how}").out
    assert f"compiled for {target}" in ongrain("explain m.ongrain").out


@pytest.mark.parametrize(("target", "how"), [("cpu", "--threads 1"), ("cuda:sm_80", "--simulate")])
def test_a_named_size_stays_symbolic(ongrain, target, how):
    assert ongrain(f"compile m.mlir --shape a=batch:12x64 -o m.ongrain --target {target}")[0] == 0
    assert "result0 is as expected" in ongrain(f"run m.ongrain x.npz {how}").out
    explained = ongrain("explain m.ongrain").out
    assert re.search(r"batch +0 +12\n", explained) and re.search(r"result0 +batch, 64", explained)
    assert ongrain("explain m.ongrain --html page.html").status == 0
    assert "f32[batch,64]" in Path("page.html").read_text()


def test_bench_is_at_the_hints_or_at_the_inputs_sizes(ongrain):
    assert ongrain("compile m.mlir --shape a=max_rows,64 -o m.ongrain --target cpu").status == 0
    assert "At max_rows = 64." in ongrain("bench m.ongrain").out
    assert "At max_rows = 3." in ongrain("bench m.ongrain x.npz").out
    assert "At n = 3." in ongrain("bench m.mlir x.npz --shape nx64 --target cpu").out


def test_compile_without_an_output_only_checks(ongrain, cache_folder):
    status, out, _ = ongrain("compile m.mlir --shape 3x64 --target cpu --no-cache")
    assert (status, sorted(os.listdir())) == (0, ["m.mlir", "x.npz"])
    assert "(a: float32[3, 64])" in out and not cache_folder.exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("compile m.mlir --shape 3x64 -o m.mlir", "would overwrite the input"),
        ("compile m.mlir --shape 3x64 -o none/m", "there is no folder none"),
        ("compile m.mlir --shape max_rowsx64", "cannot have shape"),
        ("compile m.mlir --shape rowsx", "is not a shape"),
        ("compile m.mlir --shape 3xwidth", "which the source fixes at 64"),
        ("run m.ongrain x.npz --fusion off", "--fusion cannot change m.ongrain"),
        ("run m.ongrain x.npz --target cuda", "--target cannot change m.ongrain"),
        ("run m.ongrain x.npz --simulate", "--simulate needs a CUDA target"),
        ("run m.ongrain x.npz --threads 0", "threads cannot be 0"),
        ("bench m.ongrain --tune", "--tune cannot change m.ongrain"),
    ],
)
def test_a_mistake_changes_no_file(ongrain, line, message):
    ongrain(f"{COMPILE} --target cpu")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, _, err = ongrain(line)
    assert status == 1 and message in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_termination_leaves_no_partial_file(ongrain, monkeypatch):
    def terminate(file, _):
        file.write(b"half")
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(program, "write_archive", terminate)
    with pytest.raises(SystemExit, match="143"):
        ongrain(COMPILE)
    assert sorted(os.listdir()) == ["m.mlir", "x.npz"]


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("shapes", ["x.npz", "--shape 3x64"])
def test_bench_times_each_kernel_and_the_whole(ongrain, target, shapes):
    status, out, _ = ongrain(f"bench m.mlir {shapes} --fusion off --target {target}")
    rows = re.findall(
        r"^\w+ +(\d+) +[\d,.]+ +[\d.]+ KiB +[\d,.]+ +\d+% +(\d+)%$", out, re.MULTILINE
    )
    assert (status, [launches for launches, _ in rows]) == (0, ["1", "1"])
    assert 99 <= sum(int(share) for _, share in rows) <= 101
    assert float(re.search(r"The whole call: ([\d,.]+) us", out)[1].replace(",", "")) > 0
