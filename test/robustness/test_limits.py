"""Past the stated limits there is a refusal with a place, and just inside them a program."""

import io
import random
import subprocess
import sys

import numpy as np
import pytest

import ongrain
from ongrain.compiler.frontends import source
from ongrain.dialects.context import mlir_context
from ongrain.dialects.support import limits
from ongrain.dialects.support.mlir import ir

T, MANY = "tensor<4xf32>", 20_000


def graph(before="", attribute="unit", t=T):
    return f"""{before}
func.func @main(%a: {t}) -> {t} attributes {{test.a = {attribute}}} {{
  %r = stablehlo.add %a, %a : {t}
  return %r : {t}
}}"""


def aliases(depth, each):
    return "#a0 = 1\n" + "".join(
        f"#a{n + 1} = [{', '.join([f'#a{n}'] * each)}]\n" for n in range(depth)
    )


def calls(depth, each):
    """Each function calls the one before it `each` times, and the first negates."""
    bodies = [f"%v{each} = stablehlo.negate %v0 : {T}"]
    for n in range(depth):
        lines = (f"%v{k + 1} = call @f{n}(%v{k}) : ({T}) -> {T}" for k in range(each))
        bodies.append("\n".join(lines))
    names = [*(f"private @f{n}" for n in range(depth)), "@main"]
    return "".join(
        f"func.func {name}(%v0: {T}) -> {T} {{\n{body}\nreturn %v{each} : {T}\n}}\n"
        for name, body in zip(names, bodies, strict=True)
    )


PAST = {
    "signs": (graph(attribute=f"affine_map<(d0) -> ({'- ' * MANY}d0)>"), "affine map is longer"),
    "digits": (graph(attribute="9" * (limits.MAX_TOKEN + 1)), "number, shape or name is longer"),
    "shape": (graph(t=f"tensor<{'1x' * MANY}f32>"), "number, shape or name is longer"),
    "aliases": (graph(aliases(MANY, 1), f"#a{MANY}"), "aliases nest"),
    "doubling aliases": (graph(aliases(60, 2), "#a60"), "aliases nest"),
    "calls": (calls(limits.MAX_NESTING + 1, 1), "calls are nested more than 200 deep"),
    "doubling calls": (calls(40, 2), "more than 500,000 ops"),
    "rank": (graph(t=f"tensor<{'1x' * 33}f32>"), "rank 33, and the limit is 32"),
    "bytes": (graph(t=f"tensor<{2**38 + 1}xf32>"), "the limit is 1 TiB"),
    "overflow": (graph(t=f"tensor<{2**32}x{2**32}xf32>"), "the limit is 1 TiB"),
    "empty": (graph(t=f"tensor<0x{2**32}x{2**32}xf32>"), "the limit is 1 TiB"),
}


@pytest.mark.parametrize(("text", "message"), PAST.values(), ids=PAST)
def test_past_a_limit(text, message):
    with pytest.raises(ongrain.CompileError, match=message) as caught:
        ongrain.compile(text, "cpu")
    assert caught.value.location and caught.value.hint
    assert len(str(caught.value)) < 1000


def test_at_the_limits():
    x = np.arange(4, dtype=np.float32)
    assert ongrain.compile(calls(limits.MAX_NESTING, 1), "cpu")(x).tolist() == (-x).tolist()
    deep = graph(aliases(limits.MAX_ALIAS_DEPTH - 1, 1), f"#a{limits.MAX_ALIAS_DEPTH - 1}")
    assert ongrain.compile(deep, "cpu")(x).tolist() == (2 * x).tolist()
    x = x.reshape(2, *[1] * 30, 2)
    widest = graph(t=f"tensor<2x{'1x' * 30}2xf32>")
    assert ongrain.compile(widest, "cpu")(x).tolist() == (2 * x).tolist()
    assert ongrain.compile(graph(t=f"tensor<{2**38}xf32>"), "cuda").kernels


def test_an_example_cannot_pass_a_limit():
    huge = np.broadcast_to(np.float32(0), [2**50])
    with pytest.raises(ongrain.CompileError, match="the limit is 1 TiB"):
        ongrain.compile(graph(t="tensor<?xf32>"), "cpu", [huge])


TRANSPOSE = """\
func.func @main(%x: tensor<3x5xf32>, %e: tensor<5x3xf32>) -> tensor<5x3xf32> {
  %t = linalg.transpose ins(%x : tensor<3x5xf32>) outs(%e : tensor<5x3xf32>) permutation = [1, 0]
  return %t : tensor<5x3xf32>
}"""


def test_text_that_is_cut_or_mistyped_anywhere():
    cut = [TRANSPOSE[:size] for size in range(1, len(TRANSPOSE))]
    mistyped = [TRANSPOSE.replace("[1, 0]", typo) for typo in ("[1 0]", "[1, ?]", "[1.0, 0]", "")]
    with mlir_context():
        for text in cut + mistyped:
            read = source.Source.read(text.encode())
            with pytest.raises(ongrain.CompileError), read.diagnostics():
                read.parse()
    with pytest.raises(ongrain.CompileError, match="1:78: error: this brace is never closed"):
        ongrain.compile(cut[-40])


@pytest.mark.parametrize("start", ["The text", "# A heading", '{"a": 1}', "1.5,2", '"So," she'])
def test_a_file_of_something_else_is_refused_at_its_first_line(start):
    with pytest.raises(ongrain.CompileError, match=r"not valid MLIR|ongrain reads") as caught:
        ongrain.compile(f"// A comment.\n\n {start} goes on.\n", "cpu")
    assert caught.value.location.line == 3


def test_an_endless_source(monkeypatch):
    monkeypatch.setattr(source, "MAX_STREAM_BYTES", 1 << 20)
    with pytest.raises(ongrain.CompileError, match="goes on for more than"):
        ongrain.compile("/dev/zero")


@pytest.mark.parametrize(
    "naming", ['loc("NAME")', 'loc("NAME"("NAME":1:2))', '{jax.arg_info = "NAME"}']
)
def test_names_must_be_utf8(naming):
    named = graph().replace(f"%a: {T}", f"%a: {T} {naming}")
    assert ongrain.compile(named.replace("NAME", r"\C3\A9\\FF")).inputs[0].name == "é\\FF"
    with pytest.raises(ongrain.CompileError, match="not UTF-8"):
        ongrain.compile(named.replace("NAME", r"\E9"))


def bytecode(text):
    with mlir_context():
        (module := ir.Module.parse(text)).operation.write_bytecode(file := io.BytesIO())
        del module
    return file.getvalue()


def test_bytecode_that_kills_its_reader_is_refused():
    data = bytecode(graph().replace(f"%a: {T}", f'%a: {T} loc("NAME")'))
    with pytest.raises(ongrain.CompileError, match="damaged bytecode"):
        ongrain.compile(data.replace(b"NAME", b"N\xe9ME"), "cpu")


@pytest.mark.slow
def test_damaged_bytecode_never_kills_the_process():
    data, chance, refused = bytecode(graph()), random.Random(0), 0
    for _ in range(200):
        damaged = bytearray(data)
        damaged[chance.randrange(4, len(data))] = chance.randrange(256)
        try:
            ongrain.compile(damaged, "cpu")
        except ongrain.CompileError:
            refused += 1
    assert refused > 100


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux caps an address space")
def test_running_out_of_memory_is_a_run_error():
    code = """if True:
        import resource, numpy as np, ongrain
        t = "tensor<100000x100000xf32>"
        program = ongrain.compile(f'''func.func @main(%a: tensor<f32>) -> {t} {{
          %b = stablehlo.broadcast_in_dim %a, dims = [] : (tensor<f32>) -> {t}
          return %b : {t} }}''', "cpu")
        resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30))
        try:
            program(np.float32(1))
        except ongrain.RunError as error:
            print(error)
    """
    done = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, timeout=300)
    assert b"out of memory" in done.stdout, done.stderr
