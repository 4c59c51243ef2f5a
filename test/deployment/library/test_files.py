"""What an export writes, what it refuses, and what a library makes of the files beside it."""

import ctypes
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import ongrain
from ongrain.compiler.program import Program
from ongrain.dialects.targets.processors import PROCESSORS, host_processor
from ongrain.tools import cli

from ...end_to_end.text import function
from ..graphs import EVERYTHING, LAYER, W, X, python
from ..test_old_formats import SAVED, WEIGHTS
from . import binding
from .binding import Context, Failure, Library, exported

NAME = "lib-é.so.1"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With the library of a program that was saved in format 1, made without MLIR."""
    if not PROCESSORS["x86-64-v3"].enabled <= host_processor().enabled:
        pytest.skip("needs x86-64-v3")
    folder = tmp_path_factory.mktemp("library")
    code = """import sys, ongrain
ongrain.load(sys.argv[1]).export_library(sys.argv[2])
assert "torch_mlir" not in sys.modules"""
    python(code, SAVED / "1-product-cpu.ongrain", folder / NAME, PATH="")
    return folder


def copied(folder, to):
    shutil.copytree(folder, to)
    return Library(to / NAME, "lib__")


def test_the_files_are_named_after_the_library(folder):
    assert {path.name for path in folder.iterdir()} == {NAME, "lib-é.h", "lib-é.weights"}
    assert "ongrain_lib___run(" in (folder / "lib-é.h").read_text()


def test_it_needs_only_libc_and_shows_only_its_interface(folder):
    assert set(re.findall(rb"\0(\w[\w.-]*\.so[.\d]*)\0", (folder / NAME).read_bytes())) == {
        b"libc.so.6"
    }
    assert not any(hasattr(ctypes.CDLL(str(folder / NAME)), x) for x in ("follow", "program"))


def test_the_command_writes_the_same_bytes(folder, tmp_path):
    saved = str(SAVED / "1-product-cpu.ongrain")
    assert cli.main(["compile", saved, "--emit", "library", "-o", str(tmp_path / NAME)]) == 0
    for path in folder.iterdir():
        assert (tmp_path / path.name).read_bytes() == path.read_bytes()


def test_the_weights_are_mapped_from_beside_the_library(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    library = copied(folder, Path("moved"))
    monkeypatch.chdir("/")
    x, weights = np.arange(600 * 24, dtype="f4").reshape(600, 24), tmp_path / "moved/lib-é.weights"
    with Context(library) as context, Context(library):
        assert Path("/proc/self/maps").read_text().count(str(weights)) == 1
        [y] = context.run([x], [np.empty((600, 40), "f4")])
    np.testing.assert_array_equal(y, x @ WEIGHTS)
    assert str(weights) not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda data: None, "No such file"),
        (lambda data: data[:-1], "its size is wrong"),
        (lambda data: b"", "does not hold this library's"),
        (lambda data: data[:20] + bytes(8) + data[28:], "does not hold this library's"),
    ],
)
def test_bad_weights_are_an_error_until_they_are_mended(folder, tmp_path, spoil, problem):
    library, weights = copied(folder, tmp_path / "copy"), tmp_path / "copy/lib-é.weights"
    data = weights.read_bytes()
    weights.unlink() if spoil(data) is None else weights.write_bytes(spoil(data))
    with pytest.raises(Failure, match=f"{weights}: .*{problem}") as failure:
        Context(library)
    assert failure.value.status == binding.BAD_WEIGHTS
    weights.write_bytes(data)
    with Context(library):
        pass


def test_an_export_replaces_its_own_files_and_no_others(tmp_path):
    program = ongrain.compile(LAYER, "cpu", constants={"w": W})
    for name in "model.h", "model.weights":
        (tmp_path / name).write_text("mine")
        with pytest.raises(ongrain.RunError, match=f"{name}, which ongrain did not write"):
            program.export_library(tmp_path / "model.so")
        assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
        (tmp_path / name).unlink()
    with Context(exported(program, tmp_path)) as running:
        ongrain.compile(LAYER, "cpu", constants={"w": -W}).export_library(tmp_path / "model.so")
        np.testing.assert_array_equal(running.run([X], [W.copy()]), [X.T * W])


def test_too_large_an_arena_is_an_error(tmp_path):
    program = ongrain.compile(LAYER, "cpu")
    greedy = Program(replace(program._executable, arena_bytes=1 << 60), program.report)
    with pytest.raises(Failure, match=f"could not allocate {1 << 60} bytes") as failure:
        Context(exported(greedy, tmp_path))
    assert failure.value.status == binding.OUT_OF_MEMORY


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (EVERYTHING, "cpu", "this program calls 'turn'"),
        (function("%x: <3>", "return %x : <3>", "i4"), "cpu", "the int4 of 'x'"),
        (LAYER, "cpu:riscv64", "for Linux on x86-64 or AArch64"),
    ],
    ids=["custom call", "int4", "riscv64"],
)
def test_what_a_library_cannot_hold_is_refused(tmp_path, source, target, message):
    with pytest.raises(ongrain.RunError, match=message):
        ongrain.compile(source, target).export_library(tmp_path / "model.so")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("path", "message"),
    [("", "no plain file"), ("none/model.so", "No such file"), ("m" * 300, "too long")],
    ids=["folder", "no folder", "long"],
)
def test_a_bad_path_is_refused(tmp_path, path, message):
    with pytest.raises(ongrain.RunError, match=f"cannot write .*{message}"):
        ongrain.compile(LAYER, "cpu").export_library(tmp_path / path)


def test_the_command_fails_before_it_compiles(tmp_path, monkeypatch, capsys, builds):
    monkeypatch.chdir(tmp_path)
    Path("model.mlir").write_text(LAYER)
    monkeypatch.setitem(sys.modules, "ziglang", None)
    for flags, message in ([], "add -o model.so"), (["-o", "m.so"], "install '.[library]'"):
        assert cli.main(["compile", "model.mlir", "--emit", "library", *flags]) == 1
        assert message in capsys.readouterr().err
    assert not builds
