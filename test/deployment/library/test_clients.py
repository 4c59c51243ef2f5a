"""C programs that use a library, with no Python: natively, under Valgrind, and emulated."""

import platform
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import ongrain
from ongrain.compiler.export.linker import find_zig
from ongrain.dialects.targets import find_target
from ongrain.dialects.targets.processors import host_processor
from ongrain.tools import cli

from . import binding, models

ROWS = 1200
HERE = Path(__file__).resolve().parent
FAMILY = platform.machine()
PORTABLE = {"x86_64": "cpu:x86-64-v3", "aarch64": "cpu:aarch64"}
"""Valgrind and qemu know these, whatever the host has."""
VALGRIND = (
    *("valgrind", "--quiet", "--error-exitcode=99", "--fair-sched=yes", "--leak-check=full"),
    "--errors-for-leak-kinds=definite,indirect,possible",
)
ARM_ROOT = Path("/usr/aarch64-linux-gnu")


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {programs}")


def build(folder, family, *files):
    command = [find_zig(), "build-exe", "-lc", "-OReleaseFast", "-fno-compiler-rt", "-I.", "-rpath"]
    command += [".", "-target", f"{family}-linux-gnu.2.34", "--name", "client"]
    command += ["--cache-dir", "cache", "--global-cache-dir", "cache"]
    subprocess.run([*command, "-cflags", "-Wall", "-Werror", "--", *files], cwd=folder, check=True)


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """`client(family, *command)` runs it on three trips."""

    @cache
    def built(family):
        folder, constants = tmp_path_factory.mktemp(family), {"w": models.WEIGHTS}
        program = ongrain.compile(models.source(ROWS), PORTABLE[family], constants=constants)
        assert max(kernel.grid[0] for kernel in program.kernels) > 1
        program.export_library(folder / "model.so")
        build(folder, family, HERE / "client.c")
        return folder

    def run(family, *command):
        data = b"".join(x.tobytes() for x in models.inputs(ROWS, 3))
        return subprocess.run(
            command, cwd=built(family), input=data, capture_output=True, timeout=300
        )

    return run


def assert_right(done):
    assert done.returncode == 0, done.stderr.decode()
    [results] = np.frombuffer(done.stdout, f"({ROWS},24)f4, (3,3)f4, (3,3)f8")
    models.assert_right(results, *models.inputs(ROWS, 3))


def test_threads_forks_and_reloads(client):
    if not find_target(PORTABLE[FAMILY]).cpu.enabled <= host_processor().enabled:
        pytest.skip(f"needs {PORTABLE[FAMILY]}")
    assert_right(client(FAMILY, "./client", "fork"))


@needs("valgrind")
def test_it_is_clean_under_valgrind(client):
    assert_right(client(FAMILY, *VALGRIND, "./client"))


@needs("qemu-aarch64")
@pytest.mark.skipif(not ARM_ROOT.exists(), reason="needs Debian's libc6-arm64-cross")
def test_a_cross_build_for_aarch64(client):
    assert_right(
        client("aarch64", "qemu-aarch64", "-L", ARM_ROOT, "-cpu", "cortex-a53", "./client")
    )


@needs("qemu-x86_64")
@pytest.mark.skipif(FAMILY != "x86_64", reason="needs the libc of x86-64")
def test_an_older_processor_gets_an_error(client):
    done = client("x86_64", "qemu-x86_64", "-cpu", "SandyBridge", "./client")
    assert done.returncode == binding.BAD_DEVICE
    assert b"is for x86-64-v3, and this processor lacks avx2" in done.stderr


@pytest.mark.slow
@needs("valgrind")
def test_the_example_embeds_as_python_does(tmp_path):
    hub, runtime = pytest.importorskip("huggingface_hub"), pytest.importorskip("onnxruntime")
    model = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    names, saved = ("input_ids", "attention_mask", "token_type_ids"), str(tmp_path / "saved")
    assert cli.main(["compile", model, "--target", PORTABLE[FAMILY], "-o", saved]) == 0
    assert cli.main(["compile", saved, "--emit=library", f"-o{tmp_path}/minilm.so"]) == 0
    assert (tmp_path / "minilm.so").stat().st_size < 5 << 20
    build(tmp_path, FAMILY, HERE.parents[2] / "examples/embed.c", "minilm.so")
    program, session = ongrain.load(saved), runtime.InferenceSession(model)
    for length, wrapper in (2, ()), (32, ()), (137, ()), (11, VALGRIND):
        ids = np.int64([[101, *range(2000, 2000 + length - 2), 102]])
        arrays = ids, np.ones_like(ids), np.zeros_like(ids)
        command = [*wrapper, "./client", *map(str, ids[0])]
        printed = np.float32(subprocess.check_output(command, cwd=tmp_path, text=True).split())
        [rows] = program(*arrays)
        np.testing.assert_array_equal(printed, sum(rows) / np.float32(length))
        [[theirs]] = session.run(None, dict(zip(names, arrays, strict=True)))
        np.testing.assert_allclose(printed, theirs.mean(0), atol=1e-5)
