"""Saved programs: they come back the same, or are refused."""

import copy
import json
import multiprocessing
import os
import random
import struct
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from hashlib import sha256

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain
from ongrain.compiler.storage import archive

from ..runtime import varying
from .graphs import EVERYTHING, EXPECTED, LAYER, W, X, python, run

HEADER = struct.Struct("<8sIQ32s")


@cache
def layer(target="cpu"):
    return ongrain.compile(LAYER, target, constants={"w": W})


@pytest.fixture
def path(tmp_path):
    layer().save(path := tmp_path / "layer.ongrain")
    return path


def rewritten(data, change):
    """A file whose manifest is changed, and whose checksum is right for that."""
    magic, version, size, _ = HEADER.unpack_from(data)
    manifest = json.loads(data[HEADER.size :][:size])
    change(manifest)
    text = json.dumps(manifest).encode()
    header = HEADER.pack(magic, version, len(text), sha256(text).digest())
    return header + text + data[HEADER.size + size :]


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_80"])
def test_all_of_a_program_comes_back(target, tmp_path):
    program = ongrain.compile(EVERYTHING, target, donate=["x"], output_layouts=[None, (0, 1)])
    program.save(str(tmp_path / "a"))
    loaded = ongrain.load(tmp_path / "a")
    for part in "target", "inputs", "outputs", "kernels", "report":
        assert getattr(loaded, part) == getattr(program, part)
    x = np.arange(15, dtype=np.float32).reshape(3, 5)
    expected = x * np.array([1, 2, -1, 4, 0.5]) ** 3
    scaled, turned = run(loaded, x.astype(ml_dtypes.bfloat16), np.int32(3))
    assert_array_equal(scaled.astype(np.float32), expected)
    assert_array_equal(turned.astype(np.float32), expected.T)
    loaded.save(tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_symbolic_program_runs_at_any_size_without_mlir(tmp_path):
    program = varying.step("cpu")
    program.save(tmp_path / "step")
    loaded = ongrain.load(tmp_path / "step")
    for part in "inputs", "outputs", "kernels", "report":
        assert getattr(loaded, part) == getattr(program, part)
    code = """if True:
        import sys
        sys.modules["torch_mlir"] = None
        import ongrain
        from ongrain.test.runtime.varying import SIZES, arguments, check
        for sizes in SIZES:
            check(ongrain.load(sys.argv[1])(*arguments(*sizes)), *arguments(*sizes))
    """
    python(code, tmp_path / "step")


def test_it_loads_and_runs_without_mlir_or_pickle(path):
    np.save(path.with_name("x.npy"), X)
    code = """if True:
        import pickle, sys
        sys.modules["torch_mlir"] = pickle.load = pickle.loads = None
        import numpy as np, ongrain
        from ongrain.tools.cli import main
        print(ongrain.load(sys.argv[1], threads=1)(np.load(sys.argv[2])).tolist())
        sys.exit(main(["run", *sys.argv[1:]]))
    """
    printed = python(code, path, path.with_name("x.npy"), "-o", path.with_name("y.npy"))
    assert json.loads(printed) == EXPECTED.tolist()
    assert_array_equal(np.load(path.with_name("y.npy")), EXPECTED)


def test_loaded_programs_share_their_weights(path):
    first, second = (ongrain.load(path)._executable.constants for _ in range(2))
    assert first[0] is second[0] is layer()._executable.constants[0]


def test_a_program_that_has_run_goes_to_a_worker():
    program = layer()
    program(X)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert_array_equal(pool.submit(program, X).result(120), EXPECTED)
    assert_array_equal(copy.deepcopy(program)(X), EXPECTED)


def test_any_damage_is_refused(path):
    data = path.read_bytes()
    places = [*range(HEADER.size + 2), *range(HEADER.size, len(data), 97), len(data) - 1]
    flipped = (data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :] for at in places)
    for damaged in (*flipped, *(data[:at] for at in places), data + b"\0"):
        path.write_bytes(damaged)
        with pytest.raises(ongrain.RunError, match=r"layer\.ongrain is "):
            ongrain.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda _: LAYER.encode(), "is not a saved ongrain program"),
        (lambda data: data[:8] + b"\7" + data[9:], "is in format 7, and this ongrain reads"),
        (lambda data: rewritten(data, lambda m: m["program"].update(new=1)), "no field 'new'"),
        (lambda data: rewritten(data, lambda m: m["program"].update(type="Popen")), "not a Saved"),
    ],
)
def test_a_foreign_file_is_refused(path, change, message):
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ongrain.RunError, match=message):
        ongrain.load(path)


def test_a_field_that_has_a_default_may_be_absent(path):
    older = rewritten(path.read_bytes(), lambda m: m["program"]["executable"].pop("donated"))
    path.write_bytes(older)
    assert_array_equal(ongrain.load(path)(X), EXPECTED)


def test_a_fuzzed_manifest_gives_a_program_or_an_error(tmp_path):
    ongrain.compile(EVERYTHING, "cuda").save(path := tmp_path / "fuzzed")
    data, chance, refused = path.read_bytes(), random.Random(0), 0
    values = [None, True, -1, 2**70, 0.5, "", "object", [], [[]], [0, 1, 0], {}, {"blob": 0}]
    values += [{"blob": -1}, {"blob": 99}, {"type": "Buffer"}, {"type": []}]
    values += [{"size": "n"}, {"size": "1 // 0"}]

    def mutate(node):
        while True:
            key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (node[key] and isinstance(node[key], dict | list)) or chance.random() < 0.15:
                break
            node = node[key]
        if chance.random() < 0.2:
            del node[key]
        else:
            node[key] = chance.choice(values)

    for _ in range(300):
        path.write_bytes(rewritten(data, mutate))
        try:
            ongrain.load(path)
        except ongrain.RunError:
            refused += 1
    assert refused > 200


def test_a_program_for_a_better_processor_is_not_run(tmp_path):
    executable = layer()._executable
    features = f"{executable.processor.features},+tomorrow"
    newer = replace(executable, processor=replace(executable.processor, features=features))
    ongrain.Program(newer, layer().report).save(tmp_path / "newer")
    with pytest.raises(ongrain.RunError, match="lacks tomorrow"):
        ongrain.load(tmp_path / "newer")(X)


@pytest.mark.parametrize("wrong", ["missing/file", ".", None, "a\0b"])
def test_a_wrong_path_is_an_error(wrong, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for use in layer().save, ongrain.load:
        with pytest.raises(ongrain.RunError):
            use(wrong)
    assert not os.listdir()


def test_an_interrupted_save_leaves_the_old_file(path, monkeypatch):
    def interrupt(file, saved):
        file.write(archive.MAGIC)
        raise KeyboardInterrupt

    before = path.read_bytes()
    monkeypatch.setattr("ongrain.compiler.program.write_archive", interrupt)
    with pytest.raises(KeyboardInterrupt):
        layer().save(path)
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], before)


def test_a_saved_program_is_no_source(path):
    with pytest.raises(ongrain.CompileError, match=r"ongrain\.load"):
        ongrain.compile(path)
