"""An error names the file, and the node or the argument, in ongrain's own words."""

import re

import numpy as np
import pytest

import ongrain

onnx = pytest.importorskip("onnx", reason="onnx is not installed")
jax = pytest.importorskip("jax", reason="JAX is not installed")
X = np.arange(3, dtype=np.float32)


def model(body="y = Relu(x)", inputs="float[2, 3] x", output="float[2, 3] y", opset='"": 17'):
    text = f"<ir_version: 8, opset_import: [{opset}]> g ({inputs}) => ({output}) {{ {body} }}"
    return onnx.parser.parse_model(text).SerializeToString()


def with_weights(**fields):
    parsed = onnx.ModelProto.FromString(model("y = Add(x, w)"))
    parsed.graph.initializer.append(onnx.TensorProto(name="w", dims=[3], **fields))
    return parsed.SerializeToString()


HUGE = "s = Constant<value_ints=[1000000, 1000000, 2, 3]>() y = Expand(x, s)"
FILES = [
    (model("y = Transpose<perm=[0, 5]>(x)"), "Transpose node 'y': .* float32.2, 3., perm=.0, 5.$"),
    (model("y = Concat<axis=[1]>(x, x)"), "node 'y': its attribute axis is of type INTS"),
    (model("y = BitCast<to=10>(x)", opset='"": 26'), "float32 and float16 differ in width"),
    (model(HUGE), "^, node 'y': error: .* is too large"),
    (model(inputs="string[3] x"), "input 'x': elements of type string"),
    (model(inputs=f"float[{'1,' * 40}1] x"), "input 'x' has rank 41"),
    (model(inputs="float[3] x, float[3] x"), "2 inputs are named 'x'"),
    (model("y = SequenceConstruct(x)", output="seq(float[3]) y"), "output 'y' is not a tensor"),
    (model(opset=""), "names no opset"),
    (model().replace(b"Relu", b"R\xe9lu"), "node 'y': .* has no such op"),
    (model("y = Relu(name)", "float[3] name").replace(b"name", b"n\xe9me"), "is not UTF-8"),
    (with_weights(data_type=1, raw_data=b"short"), "the data of 'w' does not fit"),
    (with_weights(data_type=99), "the data of 'w' does not fit"),
    (b"module {}", "no function"),
    (b"version https://git-lfs.github.com/spec/v1\n", "^:1:1: error: "),
]


@pytest.mark.parametrize(("content", "message"), FILES, ids=[each for _, each in FILES])
def test_a_bad_file(content, message, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(ongrain.CompileError) as caught:
        ongrain.compile(path, "cpu")
    first = str(caught.value).splitlines()[0]
    assert first.startswith(str(path)) and caught.value.hint
    assert re.search(message, first.removeprefix(str(path)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constants": {"x": np.full((2, 3), None)}}, "argument 'x' holds Python objects"),
        ({"cache": "a\0b"}, "cache cannot be"),
        ({"cache": "\ud800"}, "cache cannot be"),
    ],
)
def test_a_bad_option(options, message):
    with pytest.raises(ongrain.CompileError, match=message):
        ongrain.compile(model(), "cpu", **options)


@pytest.mark.parametrize(
    ("options", "scale", "message"),
    [
        ({"static_argnums": 2}, 2, "no argument 2"),
        ({"static_argnames": "scael"}, 2, "no argument 'scael'"),
        ({"static_argnums": "scale"}, 2, "static_argnums cannot be 'scale'"),
        ({"static_argnums": 1}, [2], "static argument 'scale' must be hashable"),
        ({}, {"deep": "two"}, "argument 'scale': a str is not an array"),
        ({}, np.ma.array(X, mask=[0, 1, 0]), "argument 'scale': a MaskedArray"),
    ],
)
def test_a_bad_use_of_jit(options, scale, message):
    with pytest.raises(ongrain.Error, match=message):
        ongrain.jit(lambda x, scale: x * scale, target="cpu", **options)(X, scale=scale)


def test_a_reference_of_jax_is_refused_since_it_would_not_be_written():
    total = jax.new_ref(X)

    def add(x):
        total[...] += x
        return x

    with pytest.raises(ongrain.CompileError, match=r"close over a jax\.Ref"):
        ongrain.jit(add, target="cpu")(X)
    with pytest.raises(ongrain.RunError, match="argument 0: a Ref"):
        ongrain.jit(add, target="cpu")(total)


def test_an_error_in_a_function_of_jax_points_at_its_caller():
    with pytest.raises(ongrain.CompileError, match="not supported") as caught:
        ongrain.jit(lambda x: jax.lax.rng_uniform(x, x + 1, (3,)), target="cpu")(np.float32(1))
    assert caught.value.location.file == __file__
