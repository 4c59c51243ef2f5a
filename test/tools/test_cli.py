import json
import os
import re
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from ongrain.compiler.api import compile
from ongrain.compiler.runtime.driver import visible_architecture
from ongrain.tools.cli import main

MODELS = Path(__file__).resolve().parents[3] / "shared" / "models"
TURN = """\
func.func @main(%x: tensor<5x7xT>, %y: tensor<7x5xT>) -> (tensor<7x5xT>, tensor<7x5xT>) {
  %t = stablehlo.transpose %x, dims = [1, 0] : (tensor<5x7xT>) -> tensor<7x5xT>
  %d = stablehlo.subtract %t, %y : tensor<7x5xT>
  return %d, %t : tensor<7x5xT>, tensor<7x5xT>
}
"""
ADD = """\
func.func @main(%a: tensor<?x8x64xf32>, %b: tensor<?x8x64xf32>) -> tensor<?x8x64xf32> {
  %0 = stablehlo.add %a, %b : tensor<?x8x64xf32>
  return %0 : tensor<?x8x64xf32>
}
"""
X = np.arange(35, dtype=np.float32).reshape(5, 7)
Y = np.arange(35, dtype=np.float32).reshape(7, 5) * 2


@pytest.fixture
def ongrain(invoke):
    Path("turn.mlir").write_text(TURN.replace("xT>", "xf32>"))
    Path("add.mlir").write_text(ADD)
    np.save("x.npy", X)
    np.save("y.npy", Y)
    return partial(invoke, main)


@pytest.mark.parametrize(
    "where",
    ["--target=cpu", "--simulate", pytest.param("--target=cuda", marks=pytest.mark.gpu)],
)
def test_run_writes_an_npy_file_for_each_result(ongrain, where):
    outcome = ongrain("run", "turn.mlir", "-o", "d.npy", "x.npy", where, "y.npy", "-o", "t.npy")
    assert (outcome.status, outcome.err) == (0, "")
    np.testing.assert_array_equal(np.load("d.npy"), X.T - Y, strict=True)
    np.testing.assert_array_equal(np.load("t.npy"), X.T, strict=True)
    assert ("grain" in outcome.out) == (where == "--simulate")


@pytest.mark.parametrize(
    "stored",
    [
        {"y": Y, "spare": X, "x": X},
        {"second_name": X, "first_name": Y},
        {"x": np.asfortranarray(X), "y": Y.astype(">f4")},
    ],
)
def test_run_reads_an_npz_file_by_name_or_in_order(ongrain, stored):
    np.savez("in.npz", **stored)
    assert ongrain("run", "turn.mlir", "in.npz", "-o", "out.npz") == (0, "", "")
    with np.load("out.npz") as results:
        assert list(results) == ["result0", "result1"]
        np.testing.assert_array_equal(results["result0"], X.T - Y)


def test_run_sums_up_results_that_it_does_not_write(ongrain):
    assert ongrain("run", "turn.mlir", "x.npy", "y.npy").out.splitlines() == [
        "result0: 7x5 float32 [0, 5, 10, 15, 20, -9, ...], from -54 to 20",
        "result1: 7x5 float32 [0, 7, 14, 21, 28, 1, ...], from 0 to 34",
    ]


def test_run_takes_shapes_from_the_inputs_and_layouts_from_flags(ongrain):
    a = np.arange(3 * 8 * 64, dtype=np.float32).reshape(3, 8, 64)
    np.save("a.npy", a)
    flags = ["--input-layout", "b={1,0,2}", "--output-layout", "0,1,2", "-o", "sum.npy"]
    assert ongrain("run", "add.mlir", "a.npy", "a.npy", *flags).status == 0
    result = np.load("sum.npy")
    np.testing.assert_array_equal(result, 2 * a)
    assert result.flags.f_contiguous


def test_bf16_is_read_from_its_bits_or_float32_and_written_as_float32(ongrain):
    Path("turn.mlir").write_text(TURN.replace("xT>", "xbf16>"))
    np.save("x.npy", X.astype(ml_dtypes.bfloat16))
    assert ongrain("run", "turn.mlir", "x.npy", "y.npy", "-o", "out.npz").status == 0
    with np.load("out.npz") as results:
        np.testing.assert_array_equal(results["result0"], X.T - Y, strict=True)
    assert "7x5 bfloat16 [0, 5, 10," in ongrain("run", "turn.mlir", "x.npy", "y.npy").out


@pytest.mark.parametrize(
    ("expected", "flags", "problem"),
    [
        (X.T, [], ""),
        (X.T * 1.01, [], "result1 is not as expected (relative error 0.0099, tolerance 0.001)"),
        (X.T * 1.01, ["--tolerance=0.02"], ""),
        (np.where(X.T == 3, np.nan, X.T), [], "relative error inf"),
        (X, [], "its shape is (7, 5), and not (5, 7)"),
    ],
)
def test_run_compares_with_the_expected_arrays(ongrain, expected, flags, problem):
    np.savez("in.npz", expected0=X.T - Y, expected1=expected, a=X, b=Y)
    status, out, err = ongrain("run", "turn.mlir", "in.npz", *flags)
    assert "result0 is as expected (relative error 0)" in out
    assert (status, bool(err)) == (bool(problem), bool(problem))
    assert problem in err


@pytest.mark.skipif(not MODELS.is_dir(), reason="the shared models are absent")
def test_a_model_runs_on_the_file_that_comes_with_it(ongrain):
    status, out, _ = ongrain("run", MODELS / "resnet8.tosa.mlir", MODELS / "resnet8.npz")
    assert status == 0
    assert "Identity: 2x10 float32" in out
    assert "Identity is as expected" in out


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "required: COMMAND"),
        ("jump turn.mlir", "invalid choice"),
        ("run none.mlir", "cannot read none.mlir"),
        ("run x.npy", "neither MLIR text nor MLIR bytecode"),
        ("run turn.mlir x.npy", "takes 2, and got 1\nnote: its arguments are x: 5x7 float32; y:"),
        ("run turn.mlir x.npy none.npy", "none.npy: No such file"),
        ("run turn.mlir x.npy turn.mlir", "turn.mlir is not an .npy or .npz file"),
        ("run turn.mlir x.npy cut.npy", "cut.npy is not an .npy or .npz file"),
        ("run turn.mlir x.npy objects.npy", "objects.npy is not an .npy or .npz file"),
        ("run turn.mlir x.npy partial.npz", "an .npz file must hold all the inputs"),
        ("run turn.mlir partial.npz", "names some arguments, but not x"),
        ("run turn.mlir short.npz", "has 2, and short.npz expects 1"),
        ("run turn.mlir y.npy x.npy", "y.npy has 7x5 float32 for the argument x: 5x7 float32"),
        ("run turn.mlir x.npy doubles.npy", "doubles.npy has 7x5 float64 for the argument y"),
        ("run turn.mlir words.npz", "expected1 in words.npz is of <U"),
        ("run turn.mlir x.npy y.npy --tolerance nan", "--tolerance cannot be nan"),
        ("run turn.mlir x.npy y.npy -o out.npy -o y.npy", "would overwrite the input y.npy"),
        ("run turn.mlir short.npz -o ./short.npz", "would overwrite the input short.npz"),
        ("compile empty.mlir", "empty.mlir"),
        ("compile turn.mlir -o -", "cannot write to '-'"),
        ("compile -o add.mlir turn.mlir", "overwrite add.mlir, which is not a saved program"),
        ("explain --html add.mlir turn.mlir", "overwrite add.mlir, which is not a page"),
        ("check -o add.mlir", "overwrite add.mlir, which is not a record of the check"),
        ("check product/f17", "there is no step 'product/f17'\nnote: there are product/f16,"),
        ("check --time-limit 0", "--time-limit takes from"),
        ("run turn.mlir x.npy y.npy -o out.npy", "an .npy file for each of 2 results"),
        ("run turn.mlir x.npy y.npy -o out.npy -o out.npy", "names one file twice"),
        ("run turn.mlir x.npy y.npy -o none/out.npz", "there is no folder none"),
        ("run turn.mlir x.npy y.npy -o out.npy -o folder.npy", "folder.npy: it is a folder"),
        ("run turn.mlir x.npy y.npy --shape x=5x8", "that input's shape is 5x7"),
        ("run turn.mlir x.npy y.npy --simulate --target cpu", "--simulate needs a CUDA target"),
        ("explain add.mlir --shape c=1x8x64", "the names are a, b"),
        ("explain add.mlir --shape 1x8x64", "expected a name or a position before '='"),
        ("explain add.mlir --shape a=1x8x64 --shape 0=1x8x64", "given twice for 'a'"),
        ("explain add.mlir --shape a=-1x8", "'-1x8' is not a shape"),
        ("explain turn.mlir --input-layout x=0,0", "does not list each of 2 dimensions once"),
        ("explain turn.mlir --target tpu", "unknown target 'tpu'"),
        ("explain turn.mlir --fusion most", "unknown fusion mode 'most'"),
    ],
)
def test_a_mistake_is_refused_and_writes_nothing(ongrain, command, message):
    Path("cut.npy").write_bytes(Path("y.npy").read_bytes()[:-4])
    Path("folder.npy").mkdir()
    np.save("objects.npy", np.array([{}]))
    np.save("doubles.npy", Y.astype(np.float64))
    np.savez("partial.npz", y=Y, z=X)
    np.savez("short.npz", x=X, y=Y, expected=X)
    np.savez("words.npz", x=X, y=Y, expected0=X.T - Y, expected1=X.T.astype(str))
    Path("empty.mlir").touch()
    before = set(os.listdir())
    status, out, err = ongrain(*command.split())
    assert (status, out) == (1, "")
    assert message in err
    assert "internal" not in err
    assert set(os.listdir()) == before


@pytest.mark.parametrize(("element", "value"), [("i4", 9), ("i4", 0.5), ("f8E4M3FN", 1000)])
def test_a_value_that_a_narrow_type_cannot_hold_is_not_cast(ongrain, element, value):
    Path("turn.mlir").write_text(TURN.replace("xT>", f"x{element}>"))
    x, y = np.zeros_like(X), np.zeros_like(Y)
    x[3, 2] = value
    np.savez("in.npz", x=x, y=y)
    assert "only values that" in ongrain("run", "turn.mlir", "in.npz").err


def test_an_expected_integer_is_not_wrapped_into_agreement(ongrain):
    Path("turn.mlir").write_text(TURN.replace("xT>", "xi4>"))
    np.savez("in.npz", x=0 * X, y=0 * Y, expected0=0 * Y, expected1=0 * Y + 16)
    assert "result1 is not as expected" in ongrain("run", "turn.mlir", "in.npz").err


def test_an_earlier_output_is_replaced_whatever_its_name(ongrain):
    for _ in range(2):
        assert ongrain("compile", "turn.mlir", "-o", "program").status == 0
        assert ongrain("explain", "turn.mlir", "--target=cpu", "--html", "page").status == 0


def test_an_error_in_the_source_shows_its_line(ongrain):
    Path("add.mlir").write_text(ADD.replace("%a, %b", "%a, %c"))
    assert ongrain("explain", "add.mlir").err.splitlines()[:3] == [
        "add.mlir:2:26: error: use of undeclared SSA value name",
        "  %0 = stablehlo.add %a, %c : tensor<?x8x64xf32>",
        "                         ^",
    ]


@pytest.mark.skipif(visible_architecture() is not None, reason="a GPU is visible")
def test_a_cuda_target_without_a_gpu_points_to_the_flag(ongrain):
    status, _, err = ongrain("run", "turn.mlir", "x.npy", "y.npy", "--target", "cuda")
    assert (status, "--simulate" in err) == (1, True)


@pytest.mark.parametrize(
    ("fusion", "verdicts"), [("tiled", ["yes"]), ("block", ["yes", "yes"]), ("blind", ["no"])]
)
def test_explain_tells_whether_each_kernel_is_on_grain(ongrain, fusion, verdicts):
    shapes = ["--shape", "a=512x8x64", "--shape", "1=512x8x64", "--input-layout", "b=0,1,2"]
    status, out, _ = ongrain("explain", "add.mlir", *shapes, "--fusion", fusion)
    assert status == 0
    assert re.findall(r"^ *\d+ +\d+ .* (yes|near|no)$", out, re.MULTILINE) == verdicts
    assert f"launches: {len(verdicts)}," in out
    assert re.search(r"kernel_\d_add +\w.*\n +add\b", out)
    assert max(map(len, out.splitlines())) <= 80
    assert not re.search("[\x1b…]", out)


def test_explain_counts_nothing_for_the_cpu(ongrain):
    status, out, _ = ongrain("explain", "turn.mlir", "--target", "cpu")
    assert (status, "subtract" in out, "simulator" in out) == (0, True, False)


def test_explain_prints_the_report_as_json(ongrain):
    printed = json.loads(ongrain("explain", "turn.mlir", "--json").out)
    assert printed == compile("turn.mlir", target="cuda").report.to_dict()


def test_a_narrow_screen_cuts_nothing(ongrain, monkeypatch):
    wide = ongrain("explain", "turn.mlir").out
    monkeypatch.setenv("COLUMNS", "30")
    narrow = ongrain("explain", "turn.mlir").out
    assert narrow != wide
    assert sorted(re.findall(r"[\w.]+", narrow)) == sorted(re.findall(r"[\w.]+", wide))


@pytest.mark.parametrize(("trips", "launches"), [(0, "0"), (1, "01"), (5, "012")])
def test_simulating_a_loop_lists_the_launches_that_ran(ongrain, trips, launches):
    Path("loop.mlir").write_text("""
      func.func @main(%x: tensor<8x8xf32>, %n: tensor<i32>) -> tensor<8x8xf32> {
        %one = stablehlo.constant dense<1> : tensor<i32>
        %r:2 = stablehlo.while(%i = %n, %y = %x) : tensor<i32>, tensor<8x8xf32>
        cond {
          %more = stablehlo.compare GE, %i, %one : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %more : tensor<i1>
        } do {
          %j = stablehlo.subtract %i, %one : tensor<i32>
          %t = stablehlo.transpose %y, dims = [1, 0] : (tensor<8x8xf32>) -> tensor<8x8xf32>
          stablehlo.return %j, %t : tensor<i32>, tensor<8x8xf32>
        }
        return %r#1 : tensor<8x8xf32>
      }""")
    x = np.arange(64, dtype=np.float32).reshape(8, 8)
    np.savez("in.npz", x=x, n=np.int32(trips), expected=x.T if trips % 2 else x)
    status, out, err = ongrain("run", "loop.mlir", "in.npz", "--simulate")
    assert (status, err) == (0, "")
    assert re.findall(r"^(\d) ", out, re.MULTILINE) == list(launches)
