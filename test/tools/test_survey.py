"""ongrain explain --concats."""

import json
from functools import partial
from pathlib import Path

import pytest

from ongrain.tools.cli import main

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
INNER, OUTER = EXAMPLES / "inner_concat.mlir", EXAMPLES / "outer_concat.mlir"
DYNAMIC = """\
func.func @main(%a: tensor<?x3xf32>) -> tensor<?x6xf32> {
  %0 = stablehlo.negate %a : tensor<?x3xf32>
  %1 = stablehlo.concatenate %0, %a, dim = 1 : (tensor<?x3xf32>, tensor<?x3xf32>) -> tensor<?x6xf32>
  return %1 : tensor<?x6xf32>
}
"""


@pytest.fixture
def survey(invoke):
    return partial(invoke, main, "explain", "--concats")


def test_each_file_has_a_table_and_all_have_totals(survey):
    status, out, _ = survey(INNER, OUTER)
    rows = [" ".join(line.split()[1:]) for line in out.splitlines()]
    assert status == 0
    assert "2x7 1 no 3 56 B one kernel 1 112 B" in rows
    assert "5x2 0 yes 2 40 B read in place 1 80 B" in rows
    assert "concats: 2, outermost: 1, launches saved: 2, bytes saved: 192 B" in out
    assert "Savings are against a kernel for each concat" in out


def test_json(survey):
    printed = json.loads(survey(INNER, "--json", OUTER).out)
    assert [each["file"] for each in printed["files"]] == [str(INNER), str(OUTER)]
    assert [each["concats"][0]["axis"] for each in printed["files"]] == [1, 0]
    assert printed["totals"] == {
        **{"concats": 2, "outermost": 1, "operands": 5, "bytes": 96},
        **{"launches_saved": 2, "bytes_saved": 192},
    }


@pytest.mark.parametrize(("flags", "shape"), [([], "1x6"), (["--shape", "5x3"], "5x6")])
def test_a_dynamic_size_is_one_unless_given(survey, flags, shape):
    Path("dynamic.mlir").write_text(DYNAMIC)
    status, out, err = survey("dynamic.mlir", *flags)
    assert (status, f" {shape} " in out, "a: 1x3" in err) == (0, True, not flags)


def test_a_bad_file_fails_the_command_but_hides_no_other(survey):
    Path("bad.mlir").write_text("func.func")
    status, out, err = survey("bad.mlir", INNER)
    assert (status, "2x7" in out, "bad.mlir is left out" in err) == (1, True, True)


def test_only_a_survey_takes_several_files(invoke):
    status, _, err = invoke(main, "explain", INNER, OUTER)
    assert (status, "only --concats" in err) == (1, True)
