"""ONNX models, against ONNX Runtime."""

import unittest

import numpy as np
import pytest

import ongrain
from ongrain.benchmarks.onnx_nodes import node_cases, run_case
from ongrain.tools.cli import main

from ..end_to_end.text import counted, normal

onnx = pytest.importorskip("onnx", reason="onnx is not installed")
ort = pytest.importorskip("onnxruntime", reason="ONNX Runtime is not installed")
backend = pytest.importorskip("ongrain.compiler.frontends.onnx")


def model(opset, graph, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    parsed = onnx.parser.parse_model(f"{header} g {graph}")
    parsed.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in weights.items())
    return parsed


def on_onnx_runtime(proto, arrays):
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    session = ort.InferenceSession(proto.SerializeToString(), options)
    names = [each.name for each in session.get_inputs()]
    return session.run(None, dict(zip(names, arrays, strict=True)))


def assert_matches(proto, *arrays):
    results = ongrain.compile(proto, target="cpu", example_inputs=list(arrays))(*arrays)
    results = results if isinstance(results, tuple) else (results,)
    for ours, theirs in zip(results, on_onnx_runtime(proto, arrays), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5, strict=True)


X = "float[2,3,7,5] x"
OLD_FORMS = {
    "softmax over all later axes": (11, "y = Softmax<axis=1>(x)"),
    "slice by attributes": (9, "y = Slice<starts=[1,-4], ends=[9,-1], axes=[1,2]>(x)"),
    "pad by attributes": (10, 'y = Pad<pads=[0,0,2,1,0,0,1,3], mode="reflect">(x)'),
    "clip by attributes": (7, "y = Clip<min=-0.5>(x)"),
    "unsqueeze by attributes": (11, "t = Unsqueeze<axes=[-1,0]>(x) y = Squeeze<axes=[0]>(t)"),
    "split by attributes": (11, "y, t = Split<axis=2, split=[3,4]>(x)"),
    "reduce by attributes": (7, "y = ReduceMean<axes=[0,-1], keepdims=0>(x)"),
    "upsample": (7, 'y = Upsample<scales=[1.0,1.0,2.0,1.5], mode="linear">(x)'),
    "resize": (10, "s = Constant<value=float[4]{1,1,0.6,2.5}>() y = Resize(x, s)"),
    "top-k": (9, "y, i = TopK<k=3, axis=2>(x)"),
    "pool rounded up": (
        13,
        "y = AveragePool<kernel_shape=[3,2], strides=[3,2], ceil_mode=1, count_include_pad=1>(x)",
    ),
    "grouped transposed convolution": (
        11,
        "y = ConvTranspose<group=3, strides=[2,3], pads=[1,0,2,1], output_padding=[1,0]>(x, w)",
    ),
}


@pytest.mark.parametrize(("opset", "nodes"), OLD_FORMS.values(), ids=OLD_FORMS)
def test_forms_that_the_node_tests_lack(opset, nodes):
    graph = f"({X}) => (float[?,?,?,?] y) {{ {nodes} }}"
    proto = model(opset, graph, w=normal(3, 2, 3, 2))
    proto.graph.output[0].type.tensor_type.ClearField("shape")
    assert_matches(proto, normal(2, 3, 7, 5))


def test_an_exported_atan2_finds_the_phase_of_a_negative_mean():
    nodes = """two = Constant<value_ints=[1,1]>() zero = Constant<value_float=0.0>()
        spectrum = DFT<onesided=1>(x)
        real, imaginary = Split<axis=2>(spectrum, two)
        y = Greater(imaginary, zero)"""
    x = normal(1, 20, 1) - 3
    proto = model(17, f"(float[1,20,1] x) => (bool[1,11,1] y) {{ {nodes} }}")
    is_above = ongrain.compile(proto, target="cpu")(x)
    np.testing.assert_array_equal(is_above[0, :10], np.angle(np.fft.rfft(x[0], axis=0))[:10] > 0)


AWKWARD = {
    "an axis listed twice": ("y = ReduceMean<axes=[1,-1]>(x)", normal(2, 3)),
    "a mean whose sum overflows": ("y = ReduceMean(x)", np.int32([2**30, 2**30, 2**30 + 3])),
    "a wide exponent": (
        "e = Constant<value=int64 {4294967296}>() y = Pow(x, e)",
        np.int32([1, -1, 0]),
    ),
    "a backward slice without end": ("y = Slice(x, minus, last, minus, minus)", normal(5)),
    "a resize that lands on elements": (
        'y = Resize<nearest_mode="floor">(x, "", "", size)',
        normal(18),
    ),
    **{
        f"a loop of {count} trips": (
            f"""n = Constant<value=int64 {{{count}}}>()
            go = Constant<value=bool {{1}}>()
            end, y = Loop<body = b (int64 i, bool c, float[3] a) => (more, next, float[3] row) {{
                more = Constant<value=bool {{1}}>()
                next = Add(a, a)
                row = Neg(a)
            }}>(n, go, x)""",
            normal(3),
        )
        for count in (0, 3)
    },
}


@pytest.mark.parametrize(("nodes", "x"), AWKWARD.values(), ids=AWKWARD)
def test_awkward_inputs(nodes, x):
    numbers = {"minus": np.int64([-1]), "last": np.int64([2**63 - 1]), "size": np.int64([22])}
    proto = model(17, f"() => (y) {{ {nodes} }}", **numbers)
    code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
    proto.graph.input.append(onnx.helper.make_tensor_value_info("x", code, x.shape))
    assert_matches(proto, x)


def test_broadcasting_from_an_axis_before_opset_7():
    proto = model(
        6, f"({X}, float[3] b) => (float[2,3,7,5] y) {{ y = Add<broadcast=1, axis=1>(x, b) }}"
    )
    x, b = counted((2, 3, 7, 5), (3,))
    np.testing.assert_array_equal(ongrain.compile(proto, "cpu")(x, b), x + b[:, None, None])


HEADS = """(float[batch, length, 6] x, float[batch, length] mask) => (float[batch, 2, ?, 3] y) {
    shape = Shape(x)
    front = Slice(shape, zero, two)
    length = Gather(shape, one)
    ones = ConstantOfShape<value=int64[1]{1}>(length)
    places = NonZero(ones)
    positions = Cast<to=1>(places)
    offsets = Add(mask, positions)
    column = Unsqueeze<axes=[2]>(offsets)
    shifted = Add(x, column)
    projected = MatMul(shifted, w)
    split = Concat<axis=0>(front, two, rest)
    heads = Reshape(projected, split)
    y = Transpose<perm=[0,2,1,3]>(heads)
}"""


def heads():
    numbers = {"zero": 0, "one": 1, "two": 2, "rest": -1}
    return model(11, HEADS, w=normal(6, 600), **{k: np.int64([n]) for k, n in numbers.items()})


@pytest.mark.parametrize(("batch", "length"), [(1, 4), (3, 7)])
def test_shape_arithmetic_on_symbolic_dimensions(batch, length):
    assert_matches(heads(), normal(batch, length, 6), normal(batch, length))


def test_a_named_dimension_takes_its_size_from_any_input():
    program = ongrain.compile(heads(), target="cpu", example_inputs={"x": normal(3, 7, 6)})
    assert [(s.name, s.shape) for s in program.inputs] == [("x", (3, 7, 6)), ("mask", (3, 7))]
    assert program.outputs[0].name == "y"


def test_a_file_with_external_weights(tmp_path, capsys):
    path, arrays = tmp_path / "heads", [normal(1, 4, 6), normal(1, 4)]
    for factor in 1, 2:  # The model's own file stays the same, and the cache must not be misled.
        proto = heads()
        proto.graph.initializer[0].CopyFrom(
            onnx.numpy_helper.from_array(factor * normal(6, 600), "w")
        )
        [expected] = on_onnx_runtime(proto, arrays)
        (tmp_path / "data").unlink(missing_ok=True)
        onnx.save(proto, path, save_as_external_data=True, location="data")
        result = ongrain.compile(path, target="cpu", example_inputs=arrays)(*arrays)
        np.testing.assert_allclose(result, expected, 1e-4, 1e-4)
    assert main(["explain", str(path), "--shape", "x=1x4x6"]) == 0
    assert "kernel" in capsys.readouterr().out
    with pytest.raises(ongrain.CompileError, match="in another file"):
        ongrain.compile(path.read_bytes(), example_inputs=arrays)
    (tmp_path / "data").unlink()
    with pytest.raises(ongrain.CompileError, match="cannot read 'w'"):
        ongrain.compile(path, example_inputs=arrays)


def test_the_models_own_functions():
    proto = model(
        18,
        """(float[2,3] x) => (float[2,3] y) { t = local.Leak<slope=0.5>(x) y = local.Leak(t) }
        <domain: "local", opset_import: ["": 18]>
        Leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""",
    )
    assert_matches(proto, normal(2, 3))


@pytest.mark.parametrize("count", [3, 20])
def test_a_scan_unrolled_and_as_a_loop(count):
    graph = f"""(float[3] s, float[3,{count}] x) => (float[3] last, float[{count},3] y) {{
        last, y = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1],
            body = b (float[3] a, float[3] row) => (float[3] c, float[3] d) {{
                c = Add(a, row)
                d = Mul(c, s)
            }}>(s, x)
    }}"""
    assert_matches(model(16, graph), normal(3), normal(3, count))


def test_a_loop_and_a_branch_that_depend_on_data():
    graph = """(float[3] x, bool go) => (float[3] y) {
        y = Loop<body = b (int64 n, bool c, float[3] a) => (bool more, float[3] next) {
            total = ReduceSum<keepdims=0>(a)
            more = Less(total, limit)
            next = If<then_branch = t () => (float[3] u) { u = Add(a, a) },
                      else_branch = e () => (float[3] v) { v = Sub(a, x) }>(more)
        }>("", go, x)
    }"""
    assert_matches(
        model(16, graph, limit=np.array(50, "f4")), np.float32([1, 2, 4]), np.array(True)
    )


@pytest.mark.parametrize("start", [1, 3])
def test_a_loop_that_never_runs_checks_no_index(start):
    graph = """(float[3] x, int64 i) => (float y) {
        go = Less(i, three)
        end, y = Loop<body = b (int64 n, bool c, int64 at, float a) => (more, j, s) {
            item = Gather(x, at)
            s = Add(a, item)
            j = Add(at, one)
            more = Less(j, three)
        }>("", go, i, zero)
    }"""
    numbers = {"one": np.array(1), "three": np.array(3), "zero": np.array(0, "f4")}
    assert_matches(model(16, graph, **numbers), np.float32([1, 2, 4]), np.array(start))


def test_a_bidirectional_lstm_of_uneven_lengths():
    graph = """(float[4,2,3] x, int32[2] n) => (float[4,2,2,5] y, float[2,2,5] h, float[2,2,5] c) {
        y, h, c = LSTM<hidden_size=5, direction="bidirectional", clip=2.0>(x, w, r, b, n)
    }"""
    proto = model(14, graph, w=normal(2, 20, 3), r=normal(2, 20, 5), b=normal(2, 40))
    assert_matches(proto, normal(4, 2, 3), np.int32([4, 2]))


def test_an_index_out_of_range_is_an_error():
    [table] = counted((5, 100))
    proto = model(13, "(int64[3] i) => (float[3,100] y) { y = Gather(table, i) }", table=table)
    program = ongrain.compile(proto, target="cpu")
    np.testing.assert_array_equal(program(np.int64([4, -5, -1])), table[[4, -5, -1]])
    for wrong in 5, -6:
        with pytest.raises(ongrain.RunError, match="out of range for size 5"):
            program(np.int64([0, wrong, 0]))


SUM = "(float[2,3] x, int64[1] axes) => (float[?,?] y) { y = ReduceSum(x, axes) }"


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (SUM, r"ReduceSum node 'y'.*data of 'axes' at compile time\n.*constants="),
        ("(float[] x) => (float[] y) { y = Relu(x) }", "rank of its input 'x'"),
        ("(float[2] x) => (float[?] y) { y = ImageDecoder(x) }", "node 'y': this op is not supp"),
        ("(float[2] x) => (float[2] y) { y = Relu<leak=1>(x) }", "attribute leak"),
        ("(float[2] x) => (float[2] y) { y = local.Mine(x) }", "no such op"),
        ("(float[2] x) => (float[2] y) { y = Add(x, z) }", "'z' is used before"),
        ("(float[2] x, float[3] z) => (float[2] y) { y = Add(x, z) }", "Add node 'y'"),
        ("(float[2] x) => (float[2] y) { y = Transpose<perm=[4]>(x) }", "Transpose node 'y'"),
        ("(int64[2] x) => (int64[2] y) { y = RandomUniformLike(x) }", "numbers of int64"),
        ("(string[2] x) => (string[2] y) { y = Identity(x) }", "not supported"),
    ],
)
def test_what_is_wrong_or_unsupported_is_named(graph, message):
    with pytest.raises(ongrain.CompileError, match=message):
        ongrain.compile(model(20, graph), target="cpu")


def test_a_truncated_file_is_refused():
    with pytest.raises(ongrain.CompileError, match="damaged ONNX"):
        ongrain.compile(heads().SerializeToString()[:5000])


def test_the_backend_compiles_for_each_value_of_an_axis():
    prepared, [x] = backend.prepare(model(17, SUM)), counted((2, 3))
    for axis in 0, 1:
        [y] = prepared.run([x, np.int64([axis])])
        np.testing.assert_array_equal(y, x.sum(axis, keepdims=True))
    with pytest.raises(ongrain.RunError, match="x, axes"):
        prepared.run([x])


def test_the_backend_runs_a_node_and_skips_what_it_cannot():
    x = normal(2, 2)
    [y] = backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [x])
    np.testing.assert_array_equal(y, -x)
    with pytest.raises(unittest.SkipTest):
        backend.run_node(onnx.helper.make_node("ImageDecoder", ["x"], ["y"]), [x])


def outcomes(cases):
    results = {case.name: run_case(case) for case in cases}
    assert {name: x for name, x in results.items() if x[0] not in ("pass", "excused")} == {}
    return [outcome for outcome, _ in results.values()]


def test_a_sample_of_the_node_tests():
    sample = outcomes(node_cases()[::97])
    assert sample.count("pass") >= 0.8 * len(sample)


@pytest.mark.slow
def test_all_the_node_tests():
    every = outcomes(node_cases())
    assert every.count("pass") >= 0.96 * len(every)
