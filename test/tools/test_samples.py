"""The inputs that the commands make up suit a program that checks its indices and divisors."""

from pathlib import Path

import numpy as np
import pytest

import ongrain
from ongrain.tools.cli import main
from ongrain.tools.samples import valid_inputs

from ..runtime.conftest import stand_in  # noqa: F401 (a fixture)

T = "tensor<3x200xi32>"


def checked(*ranges, step=0):
    """Asserts that each argument's elements are in its range, and returns the first plus `step`."""
    lines = []
    for n, (least, most) in enumerate(ranges):
        lines.append(f"""
        %least{n} = stablehlo.constant dense<{least}> : {T}
        %most{n} = stablehlo.constant dense<{most}> : {T}
        %in{n} = stablehlo.clamp %least{n}, %a{n}, %most{n} : {T}
        %same{n} = stablehlo.compare EQ, %in{n}, %a{n} : ({T}, {T}) -> tensor<3x200xi1>
        %all{n} = stablehlo.reduce(%same{n} init: %true) applies stablehlo.and
          across dimensions = [0, 1] : (tensor<3x200xi1>, tensor<i1>) -> tensor<i1>
        %holds{n} = tensor.extract %all{n}[] : tensor<i1>
        cf.assert %holds{n}, "a{n} is out of range" """)
    return f"""func.func @main({", ".join(f"%a{n}: {T}" for n in range(len(ranges)))}) -> {T} {{
        %true = stablehlo.constant dense<true> : tensor<i1>
        {"".join(lines)}
        %step = stablehlo.constant dense<{step}> : {T}
        %y = stablehlo.add %a0, %step : {T}
        return %y : {T}
    }}"""


@pytest.mark.parametrize(
    ("allowed", "made"),
    [
        ([(0, 30_521), (0, 1)], [(0, 255), (0, 1)]),
        ([(0, 99), (0, 0)], [(0, 63), (0, 0)]),
        ([(1, 9), (0, 0), (1, 999)], [(1, 7), (0, 0), (1, 255)]),
    ],
    ids=["token ids and types", "a table of one row", "divisors beside an index"],
)
def test_each_argument_is_as_varied_as_it_may_be(allowed, made):
    inputs = valid_inputs(ongrain.compile(checked(*allowed), "cpu"))
    for array, (least, most) in zip(inputs, made, strict=True):
        assert least <= array.min() <= least + 2 and most >= array.max() >= most - 2


def test_inputs_that_cannot_be_guessed_are_asked_for(invoke):
    Path("m.mlir").write_text(checked((1000, 1003)))
    status, _, err = invoke(main, "bench", "m.mlir", "--target=cpu")
    assert status == 1 and "a0 is out of range\nnote: at line 11\n" in err
    assert "note: it depends on argument 'a0'\nnote: give it real ones" in err


@pytest.mark.parametrize("line", ["bench m.mlir --target=cpu --tune", "explain m.mlir"])
def test_the_commands_take_such_a_program(invoke, line):
    Path("m.mlir").write_text(checked((0, 4), (1, 2)))
    assert invoke(main, *line.split())[::2] == (0, "")


def test_a_position_that_advances_in_place_stays_in_range(invoke):
    ongrain.compile(checked((0, 3), step=1), "cpu", donate=[0]).save("m.ongrain")
    assert invoke(main, "bench", "m.ongrain")[::2] == (0, "")


def test_the_search_works_on_a_gpu(stand_in):  # noqa: F811
    [made] = valid_inputs(ongrain.compile(checked((0, 4)), "cuda"))
    assert set(np.unique(made)) == {0, 1, 2, 3}


@pytest.mark.slow
@pytest.mark.parametrize("token_types", [1, 2])
def test_bench_of_a_bert(invoke, token_types):
    torch, transformers = map(pytest.importorskip, ("torch", "transformers"))
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=99, type_vocab_size=token_types, num_hidden_layers=1, return_dict=False, **sizes
    )
    inputs = tuple(torch.zeros(2, 7, dtype=torch.int64) for _ in range(3))
    torch.export.save(torch.export.export(transformers.BertModel(config).eval(), inputs), "b.pt2")
    status, out, err = invoke(main, "bench", "b.pt2", "--target=cpu")
    assert (status, "The whole call" in out) == (0, True), err
