"""Faults of ongrain's own, threads, hostile names, and the order of hashes."""

import os
import pickle
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain
from ongrain.compiler.backends import code
from ongrain.errors import InternalError
from ongrain.passes.fuse import Fuse
from ongrain.passes.importing.shapes.specialize_shapes import SpecializeShapes
from ongrain.tools import opt

WORKLOADS = Path(__file__).resolve().parents[2] / "benchmarks" / "workloads"


def turn(rows, columns):
    a, b = f"tensor<{rows}x{columns}xf32>", f"tensor<{columns}x{rows}xf32>"
    return f"""func.func @main(%x: {a}, %w: {b}) -> {b} {{
      %t = stablehlo.transpose %x, dims = [1, 0] : ({a}) -> {b}
      %s = stablehlo.add %t, %w : {b}
      return %s : {b}
    }}"""


def counted(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize(
    ("owner", "name", "columns"),
    [
        (Fuse, "run", 7),
        (Fuse, "run", 70_000),
        (SpecializeShapes, "run", 7),
        (code, "emit_ptx", 7),
    ],
)
def test_an_internal_error_leaves_a_file_that_repeats_it(
    owner, name, columns, tmp_path, monkeypatch, capsys
):
    def fail(*_):
        raise KeyError("a fault")

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with monkeypatch.context() as broken:
        broken.setattr(owner, name, fail)
        with pytest.raises(InternalError, match="internal error: KeyError: 'a fault'") as caught:
            constants = {"w": counted(columns, 5)}
            ongrain.compile(turn(5, columns), "cuda:sm_80", None, [(0, 1), None], None, constants)
        command, *arguments = shlex.split(caught.value.replay)
        assert (command, opt.main(arguments)) == ("ongrain-opt", 1)
        assert "internal error: KeyError: 'a fault'" in capsys.readouterr().err
    assert caught.value.replay in str(pickle.loads(pickle.dumps(caught.value)))
    assert opt.main(arguments) == 0
    assert (
        ".target sm_80" if owner is not SpecializeShapes else ".entry"
    ) in capsys.readouterr().out


@pytest.mark.parametrize("is_asked", [False, True])
@pytest.mark.parametrize("faulty", [Fuse, SpecializeShapes])
def test_a_reproducer_has_weights_only_if_asked(faulty, is_asked, tmp_path, monkeypatch):
    small, large = np.float32([1234.5, 2, 3]), counted(5000, 3) + np.float32(0.123)
    a, b, c = "tensor<3xf32>", "tensor<5000x3xf32>", "tensor<2x2xui8>"
    text = f"""func.func @main(%x: {a}, %y: {b}, %w: {b}, %z: {c}) -> ({a}, {b}, {c}) {{
      %small = stablehlo.constant dense<{small.tolist()}> : {a}
      %large = stablehlo.constant dense<"0x{large.tobytes().hex()}"> : {b}
      %bytes = stablehlo.constant dense<[[211, 212], [213, 214]]> : {c}
      %0 = stablehlo.add %x, %small : {a}
      %1 = stablehlo.clamp %w, %y, %large : {b}
      %2 = stablehlo.add %z, %bytes : {c}
      return %0, %1, %2 : {a}, {b}, {c}
    }}"""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("ONGRAIN_REPRODUCER_WEIGHTS", str(int(is_asked)))
    with monkeypatch.context() as broken, pytest.raises(InternalError) as caught:
        broken.setattr(faulty, "run", None)
        ongrain.compile(text, "cpu", constants={"w": -large})
    [file] = tmp_path.iterdir()
    assert file.stat().st_mode & 0o777 == 0o600
    content = file.read_text().lower()
    assert (large.tobytes().hex() in content) == ("211, 212" in content) == is_asked
    assert is_asked or (len(content) < 2000 and "1.2345" not in content)
    assert opt.main(shlex.split(caught.value.replay)[1:]) == 0


def test_threads_compile_and_call_at_once():
    shared = ongrain.compile(turn(300, 70), "cpu")

    def work(n):
        own = ongrain.compile(turn(3 + n % 3, 5), "cpu")
        for program in [own, shared] * 10:
            x, w = (counted(*spec.shape) + n for spec in program.inputs)
            assert_array_equal(program(x, w), x.T + w)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_names_from_the_graph_stay_out_of_the_code(target):
    name = r'"intruder\0A}; trap; /* \22"'
    named = turn(5, 7).replace("@main", f"@{name}").replace("f32>,", f"f32> loc({name}),", 1)
    named = named.replace("<7x5xf32>\n", f"<7x5xf32> loc({name}({name}:1:2))\n")
    named = f"module @{name} {{ {named} }}"
    plain, program = (ongrain.compile(text, target) for text in (turn(5, 7), named))
    assert program.inputs[0].name.startswith("intruder\n")
    assert program.kernels == plain.kernels


def test_the_output_is_the_same_under_any_hash_seed(tmp_path):
    code = """if True:
        import sys, ongrain
        for n, (target, path) in enumerate(zip(sys.argv[2::2], sys.argv[3::2])):
            ongrain.compile(path, target, cache=False).save(f"{sys.argv[1]}/{n}")
    """
    cases = ["cuda", WORKLOADS / "detector_heads.mlir", "cpu", WORKLOADS / "groupnorm_silu.mlir"]
    saved = []
    for seed in "1", "2":
        (folder := tmp_path / seed).mkdir()
        command = [sys.executable, "-P", "-c", code, folder, *cases]
        subprocess.run(command, check=True, env=os.environ | {"PYTHONHASHSEED": seed}, timeout=600)
        saved.append([path.read_bytes() for path in sorted(folder.iterdir())])
    assert len(saved[0]) == 2
    assert saved[0] == saved[1]
