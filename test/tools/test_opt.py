import os
import re
import subprocess
import sys
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar, Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ongrain.compiler.pipeline import IMPORT, PASSES, pipeline
from ongrain.dialects.support.attributes import to_attribute
from ongrain.dialects.support.diagnostics import error_at
from ongrain.dialects.targets import find_target
from ongrain.passes.support.base import Pass
from ongrain.tools.command import UsageError
from ongrain.tools.opt import main
from ongrain.tools.pass_options import configure, format_options
from ongrain.tools.pass_pipeline import PassCall, parse_pipeline

TWICE = """\
func.func @main(%a: i32) -> (i32, i32) {
  %0 = arith.muli %a, %a : i32
  %1 = arith.muli %a, %a : i32
  return %0, %1 : i32, i32
}
"""


@dataclass(frozen=True)
class Probe(Pass):
    """Counts the ops of the first function."""

    name: ClassVar[str] = "probe"
    key: str = "count"
    fault: Literal["none", "refuse", "crash", "corrupt"] = "none"
    max_size: int | None = None
    quiet: bool = False
    labels: tuple[str, ...] = ()
    orders: tuple[tuple[int, ...], ...] = ()

    def run(self, module):
        ops = list(module.body.operations[0].regions[0].blocks[0])
        if self.fault == "refuse":
            raise error_at(ops[1], "one product too many", "keep the first")
        if self.fault == "crash":
            raise KeyError("oops")
        if self.fault == "corrupt":
            ops[-1].erase()
        module.operation.attributes[f"test.{self.key}"] = to_attribute(len(ops))


@pytest.fixture
def opt(invoke, monkeypatch):
    monkeypatch.setitem(PASSES, Probe.name, Probe)
    Path("in.mlir").write_text(TWICE)
    return partial(invoke, main)


@pytest.mark.parametrize(
    "passes",
    [
        ["--probe=key=before", "-cse", "-probe=key=after quiet"],
        ["-p", "builtin.module(probe{key=before}, func.func(cse), probe{key=after quiet=1})"],
        ["-pass-pipeline=any(probe{key=before},any(cse),func.func(),probe{key='after'})"],
    ],
)
def test_our_passes_and_upstreams_run_in_the_order_given(opt, passes):
    status, out, err = opt(*passes, "in.mlir")
    assert (status, err) == (0, "")
    assert "test.after = 2 : i64, test.before = 3 : i64" in out


def test_options_take_the_types_of_their_fields():
    text = 'max-size=-3 quiet labels=a,"b c",,{d,e} orders={1,0},{},{2} fault=crash key={x=y z}'
    probe = Probe("x=y z", "crash", -3, True, ("a", "b c", "", "d,e"), ((1, 0), (), (2,)))
    assert configure(Probe, text) == probe


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    st.builds(
        Probe,
        key=st.text("ab =,{}", max_size=4),
        max_size=st.none() | st.integers(),
        quiet=st.booleans(),
        labels=st.lists(st.text("ab ,", max_size=3), max_size=3).map(tuple),
        orders=st.lists(st.lists(st.integers(0, 9), max_size=2).map(tuple), max_size=2).map(tuple),
    )
)
def test_printed_options_give_the_same_pass(probe):
    (call,) = parse_pipeline(f"builtin.module({PassCall('probe', format_options(probe))})")
    assert configure(Probe, call.options) == probe


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.lists(st.sampled_from([*"(){},'\" =", "cse", "func.func("]), max_size=10).map("".join))
def test_any_pipeline_text_is_refused_or_prints_as_it_parsed(text):
    try:
        calls = parse_pipeline(f"builtin.module({text})")
    except UsageError:
        return
    assert parse_pipeline(f"builtin.module({','.join(map(str, calls))})") == calls


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--prob"], "unknown option or pass 'prob'\nnote: did you mean 'probe'?"),
        (["--canonicalise"], "did you mean 'canonicalize'?"),
        (["-p", "builtin.module(func.func(tosa-to-linalg-name))"], "mean 'tosa-to-linalg-named'?"),
        (["--mlir-print-ir-afterall"], "did you mean 'mlir-print-ir-after-all'?"),
        (["--probe=size=1"], "'probe' has no option 'size'\nnote: its options are key, fault,"),
        (["--probe=max-size=big"], "option 'max-size' of 'probe' takes <int>, not 'big'"),
        (["--probe=fault=some"], "takes <none|refuse|crash|corrupt>"),
        (["--canonicalize=size=1"], "no such option size"),
        (["--ongrain-import=fast"], "takes no options"),
        (["-p", "func.func(cse)"], "expected 'builtin.module(...)' around the passes"),
        (["-p", "builtin.module(cse"], "expected ',' or ')'"),
        (["-p", "builtin.module(cse,)"], "expected the name of a pass"),
        (["-p", "builtin.module(cse) cse"], "expected nothing more"),
        (["-p", "builtin.module(cse{)"], "this { is never closed"),
        (["-p", "builtin.module(func.func(probe))"], "'probe' runs on the whole module"),
        (["-p", "builtin.module(convert-gpu-to-nvvm)"], "did you intend to nest?"),
        (["-p", "builtin.module(cse)", "--cse"], "cannot be mixed"),
        (["--target=tpu"], "unknown target 'tpu'"),
        (["--verify-each=maybe"], "expected true or false"),
        (["--mlir-elide-elementsattrs-if-larger=-1"], "expected a count"),
        (["--emit-bytecode", "--split-input-file"], "cannot be split"),
        (["other.mlir"], "unrecognized arguments: other.mlir"),
        (["-o", "missing/out.mlir"], "cannot write missing/out.mlir"),
        (["--ongrain-pipeline", "--emit-code", "-o", "in.mlir"], "would overwrite the input"),
    ],
)
def test_a_wrong_command_line_is_refused(opt, arguments, message):
    status, out, err = opt("in.mlir", *arguments)
    assert (status, out) == (1, "")
    assert err.startswith("ongrain-opt: error: ")
    assert message in err


def test_a_refusal_shows_the_source_line_and_leaves_no_file(opt):
    assert opt("in.mlir", "--probe=fault=refuse", "-o", "out.mlir") == (
        1,
        "",
        "in.mlir:3:8: error: one product too many\n"
        "  %1 = arith.muli %a, %a : i32\n"
        "       ^\n"
        "note: keep the first\n",
    )
    assert os.listdir() == ["in.mlir"]


def test_an_internal_error_says_so_and_is_no_expected_diagnostic(opt):
    status, _, err = opt("in.mlir", "--probe=fault=crash", "--verify-diagnostics=only-expected")
    assert status == 1
    assert err.startswith("ongrain-opt: internal error: KeyError: 'oops'")
    assert "Traceback" not in err


def test_the_ir_is_verified_after_each_pass(opt):
    status, _, err = opt("in.mlir", "--probe=fault=corrupt")
    assert (status, "block with no terminator" in err) == (1, True)
    assert opt("in.mlir", "--probe=fault=corrupt", "--verify-each=0").status == 0


@pytest.mark.parametrize(
    ("comment", "mode", "problems"),
    [
        ("expected-error @+3 {{too many}}", "all", []),
        ("expected-error-re @+3 {{one {{[a-z]{7}}} too}}", "all", []),
        ("expected-error @+2 {{too many}}", "all", ["unexpected error", "was not produced"]),
        ("expected-error @+3 {{too few}}", "only-expected", ["was not produced"]),
        ("expected-warning @+3 {{too many}}", "only-expected", ["was not produced"]),
        ("expected-error-re @+3 {{{{(}}}}", "all", ["invalid regular expression"]),
        ("nothing", "all", ["in.mlir:4:8: error: unexpected error: one product too many"]),
        ("nothing", "only-expected", []),
    ],
)
def test_verify_diagnostics(opt, comment, mode, problems):
    Path("in.mlir").write_text(f"// {comment}\n{TWICE}")
    status, _, err = opt("in.mlir", "--probe=fault=refuse", f"--verify-diagnostics={mode}")
    assert status == bool(problems)
    assert all(problem in err for problem in problems)


def test_a_failed_part_stops_no_other(opt):
    Path("in.mlir").write_bytes(f"{TWICE}// cut\nbad\n// cut\n{TWICE}".encode("utf-16"))
    status, out, err = opt("--split-input-file=// cut", "in.mlir")
    assert status == 1
    assert ["@main" in part for part in out.split("// cut\n")] == [True, False, True]
    assert err.startswith("in.mlir:7:1: error:")


def test_the_target_is_the_flags_or_the_modules_or_the_default(opt):
    assert 'ongrain.target = "cuda:sm_90"' in opt("in.mlir").out
    assert opt("in.mlir", "--target", "cpu", "-o", "cpu.mlir") == (0, "", "")
    assert 'ongrain.target = "cpu"' in opt("cpu.mlir").out
    assert 'ongrain.target = "cuda:sm_80"' in opt("cpu.mlir", "-target=cuda:sm_80").out


def test_output_may_replace_the_input_or_go_to_a_pipe(opt):
    assert opt("in.mlir", "--cse", "--emit-bytecode", "-o", "in.mlir").status == 0
    assert Path("in.mlir").read_bytes().startswith(b"ML\xefR")
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_text()), daemon=True)
    reader.start()
    assert opt("in.mlir", "-o", "pipe").status == 0
    reader.join()
    assert received[0].count("arith.muli") == 1


@pytest.mark.parametrize(
    ("flags", "dumps"),
    [
        (["--mlir-print-ir-before=cse"], [("Before cse (cse)", 2), ("Before cse (cse)", 1)]),
        (["--mlir-print-ir-after=probe,fuse"], [("After Probe (probe)", 2)]),
        (
            ["--mlir-print-ir-after-all", "--mlir-print-ir-after-change"],
            [("After Probe (probe)", 2), ("After cse (cse)", 1)],
        ),
        (
            ["--mlir-print-ir-after-failure", "--probe=fault=refuse"],
            [("After Probe Failed (probe)", 1)],
        ),
    ],
)
def test_dumps(opt, flags, dumps):
    err = opt("in.mlir", "--probe", "--cse", "--cse", *flags).err
    found = re.findall(r"// -----// IR Dump (.*) //----- //\n((?s:.*?))\n}", err)
    assert [(title, text.count("arith.muli")) for title, text in found] == dumps


def test_printing_flags(opt):
    Path("in.mlir").write_text("%c = arith.constant dense<[1, 2, 3]> : tensor<3xi8>")
    assert '"arith.constant"()' in opt("in.mlir", "--mlir-print-op-generic").out
    assert "__elided__" in opt("in.mlir", "--mlir-elide-elementsattrs-if-larger=2").out
    located = opt("in.mlir", "--mlir-print-debuginfo", "--mlir-print-local-scope").out
    assert 'tensor<3xi8> loc("in.mlir":1:6)' in located


def test_timing_names_each_step(opt):
    err = opt("in.mlir", "--cse", "--probe", "--mlir-timing").err
    steps = re.findall(r"%\)  (\w+)", err)
    assert steps == ["Parser", "cse", "Verifier", "Probe", "Output", "Total"]


def test_a_flag_nests_its_pass(opt):
    err = opt("in.mlir", "--convert-gpu-to-nvvm", "--probe=quiet", "--dump-pass-pipeline").err
    assert err == "builtin.module(gpu.module(convert-gpu-to-nvvm),probe{quiet=true})\n"


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_80"])
def test_the_named_pipelines_are_the_compilers(opt, target):
    for flag, passes in ("import", IMPORT), ("pipeline", pipeline(find_target(target))):
        err = opt("in.mlir", f"--ongrain-{flag}", "--target", target, "--dump-pass-pipeline").err
        calls = parse_pipeline(err.splitlines()[0])
        assert [configure(PASSES[call.name], call.options) for call in calls] == list(passes)


def test_dumps_go_to_a_folder_from_which_they_can_be_read(opt):
    status, _, err = opt("in.mlir", "--probe", "--cse", "--mlir-print-ir-tree-dir=a/b")
    assert (status, err, sorted(os.listdir("a/b"))) == (0, "", ["001_probe.mlir", "002_cse.mlir"])
    assert [opt(f"a/b/{name}").out.count("muli") for name in sorted(os.listdir("a/b"))] == [2, 1]
    when = "--mlir-print-ir-before=cse", "--mlir-print-ir-after-failure"
    opt("in.mlir", "--cse", "--probe=fault=refuse", *when, "--mlir-print-ir-tree-dir", "c")
    assert sorted(os.listdir("c")) == ["001_cse.before.mlir", "002_probe.failed.mlir"]
    again = opt("a/b/001_probe.mlir", "--probe", "--mlir-print-ir-tree-dir=a/b")
    assert "would overwrite the input" in again.err
    assert "in.mlir: File exists" in opt("in.mlir", "--cse", "--mlir-print-ir-tree-dir=in.mlir").err


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_every_step_survives_a_round_trip(opt, target):
    Path("in.mlir").write_text("""
      func.func @main(%x: tensor<2xf32>, %n: tensor<2xi8>) -> tensor<2xf32> {
        %w = arith.constant dense_resource<w> : tensor<2xf32>
        %f = stablehlo.convert %n : (tensor<2xi8>) -> tensor<2xf32>
        %s = stablehlo.add %x, %f : tensor<2xf32>
        %y = stablehlo.multiply %s, %w : tensor<2xf32>
        return %y : tensor<2xf32>
      }
      {-# dialect_resources: { builtin: { w: "0x040000000000803F00000040" } } #-}""")
    flags = "in.mlir", "--ongrain-pipeline", "--target", target
    assert opt(*flags, "--verify-roundtrip") == (0, opt(*flags).out, "")


PLUGIN = """\
from __future__ import annotations
from dataclasses import dataclass
from typing import Literal
from ongrain.dialects.support.diagnostics import error_at
from ongrain.dialects.support.mlir import ir
from ongrain.passes.support.base import Pass

@dataclass(frozen=True)
class Mine(Pass):
    "Marks the module."
    name = "mine"
    how: Literal["well", "refuse", "crash", "unprintably"] = "well"

    def run(self, module):
        if self.how == "refuse":
            raise error_at(module.body.operations[0], "not this one")
        assert self.how != "crash", "oops"
        mark = "" if self.how == "unprintably" else "mark"
        module.operation.attributes["my.mark"] = ir.FlatSymbolRefAttr.get(mark)
"""


def test_a_plugins_passes_are_as_ongrains_own(opt):
    Path("mine.py").write_text(PLUGIN)
    loaded = partial(opt, "in.mlir", "--load-pass-plugin=mine.py")
    assert "my.mark = @mark" in loaded("-p", "builtin.module(cse,mine{how=well})").out
    assert re.search(r"--mine +Marks the module.\n +how=<well\|", loaded("--list-passes").out)
    assert loaded("--mine=how=refuse").err.startswith("in.mlir:1:1: error: not this one")
    crash = "ongrain-opt: error: mine.py:17: AssertionError: oops\n"
    assert loaded("--mine=how=crash") == (1, "", crash)
    assert "would overwrite the input" in loaded("-o", "mine.py").err
    assert "unknown option or pass" in opt("in.mlir", "--mine").err


def test_a_round_trip_that_fails_names_the_step(opt):
    Path("mine.py").write_text(PLUGIN)
    flags = "in.mlir", "--verify-roundtrip"
    status, _, err = opt(*flags, "--load-pass-plugin=mine.py", "--mine=how=unprintably")
    assert status == 1 and "the IR after mine cannot be read back from its text" in err
    Path("in.mlir").write_text(
        'func.func @f(%c: i1) { scf.if %c { "scf.yield"() {unprinted} : () -> () } return }'
    )
    status, _, err = opt(*flags)
    assert status == 1 and "the input is changed by a round trip through text" in err
    assert "{unprinted}" in err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "mine.py: No such file"),
        ("def (", "mine.py is not Python: "),
        ("import no_such_thing", "mine.py:1: ModuleNotFoundError"),
        ("from ongrain.passes.fuse import Fuse", "mine.py defines no pass"),
        (PLUGIN.replace('name = "mine"', ""), "Mine has no name"),
        *((PLUGIN.replace('"mine"', f'"{x}"'), "is taken") for x in ("fuse", "cse", "target")),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_plugin_is_refused(opt, text, message):
    if text:
        Path("mine.py").write_text(text)
    status, _, err = opt("in.mlir", "--load-pass-plugin", "mine.py")
    assert status == 1 and message in err and "internal" not in err


def test_lists(opt):
    passes = opt("--list-passes").out
    assert all(f"--{name} " in passes for name in (*PASSES, "ongrain-pipeline"))
    assert re.search(r"--probe +Counts the ops of the first function.\n +key=<str>", passes)
    assert re.search(r"--canonicalize .* max-iterations=10 ", passes) and "  --cse\n" in passes
    dialects = opt("--show-dialects").out.removeprefix("Available Dialects: ").strip().split(",")
    assert {"layout", "stablehlo", "tosa", "linalg", "nvvm"} <= set(dialects)
    assert all(name.isidentifier() for name in dialects)


@pytest.mark.parametrize(
    ("stdin", "status", "start"),
    [
        (b"", 0, b"module"),
        (b"\n  oops", 1, b"<stdin>:2:3: error: "),
        (b"\xff\x00\x80", 1, b"ongrain-opt: error: <stdin> has binary data, and is neither"),
    ],
)
def test_as_a_process(stdin, status, start):
    command = [sys.executable, "-m", "ongrain.tools.opt"]
    done = subprocess.run(command, input=stdin, capture_output=True)
    assert done.returncode == status
    assert (done.stdout + done.stderr).startswith(start)


def test_a_redirected_stdout_is_written_and_not_replaced(tmp_path):
    command = [sys.executable, "-m", "ongrain.tools.opt", "-o", "/dev/stdout"]
    with open(tmp_path / "log", "w+b") as log:
        subprocess.run(command, input=b"", stdout=log, check=True)
        assert log.read().startswith(b"module")


def test_there_is_no_code_before_the_pipeline(opt):
    status, _, err = opt("in.mlir", "--cse", "--emit-code")
    assert status == 1 and "add --ongrain-pipeline" in err
