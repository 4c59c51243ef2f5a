"""Whatever they are given, the parsers of pipelines and layouts give a value or an error."""

import random
import re
from contextlib import suppress

import numpy as np
import pytest

import ongrain
from ongrain.compiler.frontends import Source
from ongrain.compiler.options import Options
from ongrain.compiler.pipeline import PASSES
from ongrain.dialects.context import mlir_context
from ongrain.dialects.support.tuples import packed
from ongrain.dialects.targets import DEFAULT_TARGET
from ongrain.tools import opt
from ongrain.tools.pass_pipeline import format_pipeline, parse_pipeline, schedule

T = "tensor<2x3x4x5xf32>"
NEGATE = f"func.func @main(%x: {T}) -> {T} {{ %y = stablehlo.negate %x : {T} return %y : {T} }}"
PIPELINE = (
    "builtin.module(specialize-shapes{shapes=1x2,3},func.func(cse,canonicalize{top-down=false}),"
    "fuse{mode='block'},ongrain-import)"
)
JUNK = [*"(){}[],=\"' \n\0-x:é٣²", "\ud800", "", "-1", "9" * 30, "9" * 5000, "(" * 3000, "{" * 3000]


def mutants(text, count, words=()):
    """The text with a few of its tokens dropped, replaced or added to."""
    chance, tokens = random.Random(0), re.findall(r"[\w.-]+|.", text, re.DOTALL)
    for _ in range(count):
        changed = list(tokens)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(changed))
            changed[at] = chance.choice(["", changed[at]]) + chance.choice([*JUNK, *tokens, *words])
        yield "".join(changed)


def test_pipelines():
    accepted = 0
    with mlir_context():
        for text in (*mutants(PIPELINE, 1500, PASSES), "any(" * 20_000 + "cse" + ")" * 20_000):
            try:
                steps = schedule(parse_pipeline(text), DEFAULT_TARGET)
            except ongrain.Error:
                continue
            accepted += 1
            printed = format_pipeline(steps)
            assert format_pipeline(schedule(parse_pipeline(printed), DEFAULT_TARGET)) == printed
    assert accepted > 10


@pytest.mark.parametrize("where", ["option", "attribute"])
def test_layouts(where):
    accepted = 0
    with mlir_context():
        for text in mutants("{1,0,2,3}", 400):
            escaped = "".join(f"\\{byte:02X}" for byte in text.encode(errors="replace"))
            declared = NEGATE.replace(">)", f'> {{mhlo.layout_mode = "{escaped}"}})', 1)
            source = Source.read(NEGATE if where == "option" else declared)
            with suppress(ongrain.CompileError), source.diagnostics():
                Options("cpu", None, [text if where == "option" else None]).apply(source.parse())
                assert sorted(map(int, re.findall(r"\d+", text))) == [0, 1, 2, 3]
                assert not re.search(r"-\d", text)
                accepted += 1
    assert accepted > 10


def test_layout_attributes_in_ir(tmp_path, capsys):
    with mlir_context():
        Options("cuda", None, [(1, 0, 2, 3)]).apply(module := Source.read(NEGATE).parse())
        with packed(module):
            text = module.operation.get_asm(use_local_scope=True)
    layout = re.search(r"#layout\.memory<.*?>(?=[,}])", text)[0]
    numbers = ["0", "-1", "7", str(2**62), "1.5", "[]", "[1]", '"a"', "true"]
    chance, parts, texts = random.Random(0), re.split(r"(\d+)", layout), []
    for _ in range(40):
        changed = list(parts)
        changed[chance.randrange(1, len(parts), 2)] = chance.choice(numbers)
        texts.append(text.replace(layout, "".join(changed)))
    (path := tmp_path / "layouts.mlir").write_text("\n// -----\n".join(texts))
    assert opt.main([str(path), "--split-input-file", "--ongrain-pipeline"]) == 1
    assert "internal error" not in capsys.readouterr().err


@pytest.mark.parametrize("typed", ["{1,0,2,3}", "1, 0, 2, 3", " [1 0 2 3]\n", "(1, 0, 2, 3)"])
def test_the_ways_to_type_a_layout(typed):
    program = ongrain.compile(NEGATE, "cpu", input_layouts=[typed], output_layouts=typed)
    assert program.inputs[0].strides == program.outputs[0].strides == (3, 1, 6, 24)
    x = np.arange(120, dtype=np.float32).reshape(2, 3, 4, 5)
    np.testing.assert_array_equal(program(x), -x)
