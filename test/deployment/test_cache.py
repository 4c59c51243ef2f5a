"""The cache answers only for the same compile, and nothing that happens to it does harm."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain
from ongrain.compiler.assemble import generating
from ongrain.compiler.frontends import Source
from ongrain.compiler.frontends.model import Imported, Model
from ongrain.compiler.runtime import custom_calls
from ongrain.compiler.storage import cache, keys
from ongrain.compiler.storage.archive import Saved
from ongrain.dialects import targets

from .graphs import EVERYTHING, EXPECTED, LAYER, W, X, python


def compile(source=LAYER, target="cpu", **options):
    return ongrain.compile(source, target, **options)


def test_the_same_compile_is_answered_from_the_cache(builds):
    first = compile(constants={"w": W}, example_inputs=[X])
    again = compile(constants={"w": W.copy()}, example_inputs=[X + 1], threads=1)
    assert len(builds) == 1
    assert (again.kernels, again.report) == (first.kernels, first.report)
    assert_array_equal(again(X), EXPECTED)


def test_another_process_finds_the_entry():
    compile()
    code = "import sys, ongrain; ongrain.compile(sys.argv[1], 'cpu'); print(*sys.modules)"
    assert "ongrain.compiler.pipeline" not in python(code, LAYER, PYTHONHASHSEED="7").split()


def test_each_option_is_in_the_key(builds):
    changes = [
        {},
        {"source": LAYER.replace("multiply", "add")},
        {"target": "cuda:sm_80"},
        {"target": "cuda:sm_90"},
        {"example_inputs": [np.asfortranarray(X), W]},
        {"input_layouts": [ongrain.Strides(8, 1), None]},
        {"input_layouts": [ongrain.Strides(9, 1), None]},
        {"output_layouts": [(0, 1)]},
        {"donate": [1]},
        {"fusion": "off"},
        {"precision": "tf32"},
        {"propagate_panels": False},
    ]
    for change in changes * 2:
        compile(**change)
    assert len(builds) == len(changes)


def test_constants_count_by_their_elements():
    weights = W.copy()
    same_memory = W.reshape(5, 7).T
    for given in weights, same_memory, W[::-1], W[::-1, ::-1], W.astype(">f4"), W.view(">f4"):
        assert_array_equal(compile(constants={"w": given})(X), X.T * given)
    weights[3, 2] = -1
    assert_array_equal(compile(constants={"w": weights})(X), X.T * weights)


def test_values_that_differ_have_keys_that_differ():
    large = np.zeros(1 << 17, np.float32)
    values = [None, 0, False, 0.0, "0", b"0", [], (), [[]], [[], []], [[[]]], ["a", "b"], ["ab"]]
    values += [{0: 1}, {1: 0}, {0}, large, large.view(np.int32), np.append(large[1:], large[0] + 1)]
    assert len({keys.key_of(value) for value in values}) == len(values)
    assert keys.key_of({"a", 1, "b"}) == keys.key_of({"b", "a", 1})
    assert keys.key_of([object()]) is None


def test_the_key_follows_the_hosts_processor(builds, monkeypatch):
    compile()
    other = replace(targets.host_processor(), l2_bytes=123 << 10)
    monkeypatch.setattr(targets, "host_processor", lambda: other)
    compile()
    assert len(builds) == 2


def test_the_key_follows_the_compilers_code(tmp_path, monkeypatch):
    (file := tmp_path / "passes" / "new" / "pass.py").parent.mkdir(parents=True)
    monkeypatch.setattr(keys, "_ROOT", tmp_path)
    monkeypatch.setattr(keys, "_compiler", keys._compiler.__wrapped__)
    found = []
    for code in "a = 1", "a = 2", "a = 1":
        file.write_text(code)
        found.append(keys.key_of(LAYER))
    assert found[0] == found[2] != found[1]


def test_a_known_model_is_not_lowered():
    lowered = []

    def model(weights):
        imported = Imported(Source("layer", LAYER.encode()), {1: weights}, ["image"], ["out"])
        return Model(lambda: lowered.append(1) or imported, identity=("layer", weights))

    for weights in W, W, -W:
        assert_array_equal(compile(model(weights))(image=X), X.T * weights)
    assert len(lowered) == 2


def test_an_entry_hides_no_error(monkeypatch):
    compile(EVERYTHING, donate=[0])
    with pytest.raises(ongrain.CompileError, match="donate names False"):
        compile(EVERYTHING, donate=[False])
    monkeypatch.delitem(custom_calls._FUNCTIONS, "turn")
    with pytest.raises(ongrain.CompileError, match="not registered"):
        compile(EVERYTHING, donate=[0])


def test_a_damaged_or_misplaced_entry_is_replaced(cache_folder, builds):
    compile(LAYER.replace("multiply", "add"))
    [other] = cache_folder.glob("*.ongrain")
    compile()
    [entry] = set(cache_folder.glob("*.ongrain")) - {other}
    good = entry.read_bytes()
    for bad in b"", good[:-1], good[:-1] + bytes([good[-1] ^ 1]), other.read_bytes():
        entry.write_bytes(bad)
        assert_array_equal(compile()(X, W), EXPECTED)
        assert entry.read_bytes() == good
    assert len(builds) == 6


def test_a_folder_that_cannot_be_written_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    assert_array_equal(compile(cache=tmp_path / "file" / "cache")(X, W), EXPECTED)


def test_readers_never_see_part_of_an_entry(tmp_path):
    program, store = compile(constants={"w": W}), cache.Cache(tmp_path, 1 << 30)
    saved, key = Saved(program._executable, program.report), "a" * 64
    store.keep(key, saved)

    def work(_):
        store.keep(key, saved)
        return store.find(key).executable.kernels

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(100))) == {program.kernels}
    assert os.listdir(tmp_path) == [f"{key}.ongrain"]


def test_the_entries_used_last_stay_within_the_limit(tmp_path):
    program = compile()
    program.save(users := tmp_path / "mine.ongrain")
    saved = Saved(program._executable, program.report)
    store = cache.Cache(tmp_path, int(3.5 * users.stat().st_size))
    (tmp_path / f".{'0' * 16}.ongrain-part").write_bytes(users.read_bytes())
    for name in "abc":
        for path in tmp_path.iterdir():
            os.utime(path, (0, path.stat().st_mtime - 10))
        store.keep(name * 64, saved)
    assert store.find("a" * 64)
    store.keep("d" * 64, saved)
    assert sorted(name[0] for name in os.listdir(tmp_path)) == ["a", "c", "d", "m"]


def test_where_the_cache_is_and_how_to_turn_it_off(cache_folder, tmp_path, monkeypatch):
    compile(cache=False)
    monkeypatch.setenv("ONGRAIN_CACHE_SIZE", "0")
    compile()
    assert not cache_folder.exists()
    monkeypatch.setenv("ONGRAIN_CACHE_SIZE", "1.5 GiB")
    monkeypatch.delenv("ONGRAIN_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.open_cache(True) == cache.Cache(tmp_path / "ongrain", 3 << 29)
    assert cache.open_cache("here").folder == Path("here")
    monkeypatch.setenv("ONGRAIN_CACHE_SIZE", "lots")
    with pytest.raises(ongrain.CompileError, match="'lots', which is not a size"):
        compile()


@pytest.mark.parametrize(
    "option", [{"cache": 1}, {"threads": 0}, {"threads": True}, {"tune": "yes"}, {"precision": 32}]
)
def test_a_wrong_option_is_refused(option):
    with pytest.raises(ongrain.CompileError, match=next(iter(option))):
        compile(**option)


def _steps(*names):
    lines = [
        f"%{n + 1} = stablehlo.{name} %{n} : tensor<5x7xf32>\n"
        f"%b{n} = stablehlo.optimization_barrier %{n + 1} : tensor<5x7xf32>"
        for n, name in enumerate(names)
    ]
    body = "\n".join(line.replace(f" %{n} :", f" %b{n - 1} :") for n, line in enumerate(lines))
    return f"""func.func @main(%b-1: tensor<5x7xf32>) -> tensor<5x7xf32> {{
      {body} return %b{len(names) - 1} : tensor<5x7xf32> }}"""


@pytest.mark.parametrize("target", ["cpu", "cuda"])
@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_model_with_one_more_layer_generates_only_that(
    target, is_damaged, cache_folder, monkeypatch
):
    ongrain.compile(_steps("tanh", "sine"), target)
    for entry in (cache_folder / "kernels").iterdir() if is_damaged else ():
        entry.write_bytes(entry.read_bytes()[:-9])
    generated, generate = [], generating.generate
    monkeypatch.setattr(generating, "generate", lambda *a: generated.append(1) or generate(*a))
    program = ongrain.compile(source := _steps("negate", "tanh", "sine"), target)
    assert len(generated) == (3 if is_damaged else 1)
    assert program.kernels == ongrain.compile(source, target, cache=False).kernels
    x = np.arange(35, dtype=np.float32).reshape(5, 7) / 20
    result = program(x) if target == "cpu" else program.simulate(x).outputs[0]
    np.testing.assert_allclose(result, np.sin(np.tanh(-x)), atol=1e-6)
