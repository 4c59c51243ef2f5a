"""Reading a source, however it was saved, and errors that point into it."""

import io

import pytest

from ongrain import CompileError
from ongrain.compiler.frontends import Source
from ongrain.dialects.support.entry import ARGUMENTS, NAME, entry_function, signature_attributes
from ongrain.dialects.support.limits import MAX_NESTING
from ongrain.dialects.support.mlir import ir, stablehlo

pytestmark = pytest.mark.usefixtures("context")

TEXT = """// Größe (((
func.func @main(%image: tensor<3xf32>, %arg7: tensor<3xf32>) -> tensor<3xf32> {
  %0 = stablehlo.add %image, %arg7 : tensor<3xf32>
  return %0 : tensor<3xf32>
}
"""


def parse(given):
    source = Source.read(given)
    with source.diagnostics():
        return source.parse()


def refusal(given):
    with pytest.raises(CompileError) as caught:
        parse(given)
    assert caught.value.hint
    return caught.value


def bytecode():
    ir.Module.parse(TEXT).operation.write_bytecode(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_encodings(encoding, newline):
    assert str(parse(TEXT.replace("\n", newline).encode(encoding))) == str(ir.Module.parse(TEXT))


def test_paths_text_and_bytecode(tmp_path):
    path = tmp_path / "{any} name"
    path.write_text(TEXT, encoding="utf-8")
    one_line = TEXT.partition("\n")[2].replace("\n", " ")
    artifact = stablehlo.serialize_portable_artifact_str(TEXT, stablehlo.get_current_version())
    for given in path, str(path), TEXT, "\ufeff" + TEXT, one_line, bytecode(), artifact:
        assert str(parse(given)) == str(ir.Module.parse(TEXT))


def test_colours_from_a_terminal():
    coloured = TEXT.replace("func.func", "\x1b[1;32mfunc.func\x1b[0m")
    assert str(parse(coloured)) == str(ir.Module.parse(TEXT))


def test_argument_names_come_from_the_text(imported):
    entries = signature_attributes(entry_function(imported(TEXT)), ARGUMENTS)
    assert [entry[NAME].value for entry in entries] == ["image", "arg1"]


def test_parse_error_shows_the_line(tmp_path):
    path = tmp_path / "model.mlir"
    path.write_bytes(TEXT.replace("add %image", "add %typo").encode("utf-16"))
    assert str(refusal(path)).splitlines()[:3] == [
        f"{path}:3:22: error: use of undeclared SSA value name",
        "  %0 = stablehlo.add %typo, %arg7 : tensor<3xf32>",
        "                     ^",
    ]


def test_a_passes_error_gets_the_line(imported):
    pairs = "{source_target_pairs = dense<0> : tensor<1x2xi64>}"
    permute = f'"stablehlo.collective_permute"(%image) {pairs} : (tensor<3xf32>) ->'
    text = TEXT.replace("stablehlo.add %image, %arg7 :", permute)
    with pytest.raises(CompileError, match="collective_permute is not supported") as caught:
        imported(text)
    assert str(caught.value.location) == "<string>:3:8"
    assert caught.value.source_line == text.splitlines()[2]


def test_a_location_in_another_file_gets_no_line():
    wrong = '"stablehlo.add"(%image) : (tensor<3xf32>) -> tensor<3xf32> loc("model.py":2:1)'
    error = refusal(TEXT.replace("stablehlo.add %image, %arg7 : tensor<3xf32>", wrong))
    assert (str(error.location), error.source_line) == ("model.py:2:1", None)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("missing.mlir", "cannot read missing.mlir: No such file"),
        (".", "cannot read"),
        (None, "cannot compile an object of type NoneType"),
        (b"\x89PNG\r\n\x1a\n\0\0", "neither MLIR text nor MLIR bytecode"),
        (b"\x08\x07\x12\0onnx", "neither MLIR text nor MLIR bytecode"),
        (TEXT[:-30], "error: "),
        ("module {" * 20_000, f"nested more than {MAX_NESTING} deep"),
        ("module attributes {a = " + "[" * 20_000, f"nested more than {MAX_NESTING} deep"),
        ("func.func private @f(" + "(i1) -> (" * 20_000, f"nested more than {MAX_NESTING} deep"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_sources(given, message):
    assert message in str(refusal(given))


def test_truncated_bytecode():
    data = bytecode()
    for size in range(4, len(data), 7):
        refusal(data[:size])


@pytest.mark.parametrize("given", ["", b"", "// nothing\n"])
def test_empty_source(imported, given):
    with pytest.raises(CompileError, match="no function"):
        imported(given)


def test_brackets_in_strings_and_comments_do_not_nest():
    many = "(" * 1000
    assert (
        "a.b"
        in parse(f'// {many}\nmodule attributes {{a.b = "\\"{many}"}} {{}}').operation.attributes
    )
