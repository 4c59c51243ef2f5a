"""ONNX Runtime's own ops, and the standard's for detection and signals, against that runtime."""

import numpy as np
import pytest

import ongrain
from ongrain.benchmarks.onnx_nodes import run_symbolic

from .test_onnx import on_onnx_runtime, onnx

make = onnx.helper


class Given:
    """An input of the model. Any other array is an initializer."""

    def __init__(self, array):
        self.array = array


def reals(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def data(*shape):
    return Given(reals(*shape))


def whole(high, *shape, dtype=np.int32, low=0):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def ints(*numbers):
    return Given(np.array(numbers, np.int32))


def call(op, *operands, outputs="y", **attributes):
    """An output that is a dot is left out."""
    return op, operands, outputs, attributes


def model_of(calls):
    """All side by side, since one program compiles more quickly than many."""
    nodes, inputs, weights, arrays = [], [], [], []
    for number, (op, operands, outputs, attributes) in enumerate(calls):
        names = [f"in{number}.{n}" * (x is not None) for n, x in enumerate(operands)]
        for name, x in zip(names, operands, strict=True):
            if isinstance(x, Given):
                code = make.np_dtype_to_tensor_dtype(x.array.dtype)
                inputs.append(make.make_tensor_value_info(name, code, x.array.shape))
                arrays.append(x.array)
            elif name:
                weights.append(onnx.numpy_helper.from_array(np.asarray(x), name))
        results = [f"{op} {number} {letter}" * (letter != ".") for letter in outputs]
        domain = "com.microsoft" * op.startswith(".")
        nodes.append(make.make_node(op.lstrip("."), names, results, domain=domain, **attributes))
    results = [onnx.ValueInfoProto(name=name) for node in nodes for name in node.output if name]
    opsets = [make.make_opsetid("", 20), make.make_opsetid("com.microsoft", 1)]
    graph = make.make_graph(nodes, "g", inputs, results, weights)
    return make.make_model(graph, ir_version=10, opset_imports=opsets), arrays


X, ROW, PAST = data(2, 5, 12), reals(12), data(2, 2, 3, 4, 4)
MASK = Given(np.int32([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0]]))
FUSED = X, reals(12, 36) / 3, reals(36)
QKV = X, data(2, 7, 12), data(2, 7, 18)
TURNS = np.cos(reals(20, 8)), np.sin(reals(20, 8))
GROUPS = {"num_heads": 4, "kv_num_heads": 2, "outputs": "ykv"}
CACHES = data(2, 2, 6, 16), Given(reals(2, 2, 6, 16)[::-1].copy())
TABLES = reals(9, 12), reals(7, 12), reals(3, 12), ROW, -ROW
IDS, SEGMENTS = Given(whole(9, 2, 5)), Given(whole(3, 2, 5))
IMAGE = data(2, 4, 7, 9)
BOXES = Given(np.float32([[0, 1, 17, 12], [3.3, 2.1, 4, 2.5], [-6, -5, 9, 30], [8, 7, 2, 3]]))
OF_IMAGE = Given(np.int64([1, 0, 1, 0]))


def tokens(count):
    return data(2, count, 64), data(2, count, 32), Given(reals(2, 32, count).swapaxes(1, 2).copy())


def blocks(bits, zeros=None, depth=40, **more):
    codes, settings = whole(256, 7, 3, 2 * bits, dtype="u1"), {"bits": bits, "block_size": 16}
    operands = data(2, 3, depth), codes, reals(7, 3) / 2**bits, zeros, None, reals(7)
    return call(".MatMulNBits", *operands, K=depth, N=7, **settings, **more)


CASES = {
    "activations and norms": [
        *(call(op, X, ROW) for op in (".BiasGelu", ".FastGelu")),
        *(call(op, X) for op in (".Gelu", ".FastGelu", ".QuickGelu")),
        call(".SkipLayerNormalization", X, data(5, 12), ROW, -ROW, ROW * 2, outputs="y..s"),
        call(".SkipLayerNormalization", X, data(2, 5, 12), ROW, epsilon=0.3),
        call(".SkipSimplifiedLayerNormalization", X, data(1, 5, 12), ROW, -ROW, outputs="y..s"),
        call("SimplifiedLayerNormalization", X, reals(5, 12), axis=1, epsilon=0.3),
        call(".EmbedLayerNormalization", IDS, SEGMENTS, *TABLES, MASK, outputs="yms"),
        call(
            ".EmbedLayerNormalization",
            *(IDS, None, *TABLES[:2], None, *TABLES[3:], None, Given(whole(7, 1, 5))),
            outputs="ym",
        ),
    ],
    "products": [
        call(".FusedMatMul", X, data(2, 7, 12), transB=1, alpha=0.3),
        call(".FusedMatMul", data(4, 2, 3), data(4, 2, 5), transA=1, transBatchA=1, transBatchB=1),
        call(".FusedGemm", data(3, 5), reals(12, 5), ROW, transB=1, activation="Relu"),
        call(".FusedGemm", data(3, 5), reals(5, 4), activation="LeakyRelu", activation_alpha=0.2),
        call(
            ".FusedConv",
            *(IMAGE, reals(4, 2, 3, 3), reals(4), data(2, 4, 7, 9)),
            **{"group": 2, "pads": [1] * 4, "activation": "Clip", "activation_params": [-1.0, 2.0]},
        ),
        call(
            ".DynamicQuantizeMatMul",
            X,
            whole(99, 12, 7, dtype="u1"),
            reals(7) / 99,
            whole(99, 7, dtype="u1"),
        ),
        call(
            ".MatMulIntegerToFloat",
            *(Given(whole(99, 3, 5, dtype="u1")), whole(50, 5, 7, dtype="i1", low=-50)),
            *(np.float32(0.1), reals(7), np.uint8(31), None, reals(7)),
        ),
        blocks(4),
        blocks(4, whole(256, 7, 2, dtype="u1"), depth=48),
        blocks(4, reals(7, 3)),
        blocks(2, whole(256, 7, 1, dtype="u1")),
    ],
    "attention": [
        call(".Attention", *FUSED, MASK, num_heads=3, mask_filter_value=-3e38),
        call(".Attention", *FUSED, ints(4, 2), num_heads=2, scale=0.2, mask_filter_value=-2.0),
        call(
            ".Attention",
            *FUSED,
            Given(whole(2, 2, 5, 5) | np.eye(5, dtype="i4")),
            num_heads=2,
            qkv_hidden_sizes=[8, 8, 20],
        ),
        call(".Attention", *FUSED, ints(9, 7), PAST, num_heads=3, unidirectional=1, outputs="yp"),
    ],
    "attention from a start": [
        call(".Attention", *FUSED, ints(5, 4, 1, 2), None, data(1, 3, 5, 5), num_heads=3),
        call(".Attention", *FUSED, ints(3, 5, 2, 0), num_heads=2),
    ],
    "multi-head attention": [
        call(".MultiHeadAttention", *QKV, reals(42), ints(7, 3), data(2, 1, 5, 7), num_heads=3),
        call(".MultiHeadAttention", X, data(2, 3, 7, 4), data(2, 3, 7, 4), reals(36), num_heads=3),
        call(
            ".MultiHeadAttention",
            *(X, X, X, reals(36), Given(1 - np.eye(2, 9, 1, "i4")), None, *[data(2, 3, 4, 4)] * 2),
            **{"num_heads": 3, "unidirectional": 1, "outputs": "ykv"},
        ),
    ],
    "rotary embedding": [
        call(".RotaryEmbedding", data(2, 5, 32), Given(np.int64([3])), *TURNS),
        call(
            ".RotaryEmbedding",
            data(2, 3, 5, 16),
            Given(whole(20, 2, 5, dtype="i8")),
            *TURNS,
            interleaved=1,
        ),
        call(
            ".RotaryEmbedding",
            data(2, 5, 48),
            np.int64([1]),
            *TURNS,
            num_heads=2,
            rotary_embedding_dim=16,
        ),
    ],
    "a grouped prompt": [
        call(
            ".GroupQueryAttention",
            *tokens(5),
            None,
            None,
            ints(4, 4),
            np.int32(5),
            *TURNS,
            do_rotary=1,
            **GROUPS,
        ),
        call(
            ".GroupQueryAttention",
            *tokens(5),
            *CACHES,
            ints(4, 2),
            np.int32(5),
            softcap=2.0,
            **GROUPS,
        ),
        call(
            ".GroupQueryAttention",
            *(data(2, 5, 128), *[None] * 4, ints(4, 1), np.int32(5), *[None] * 3),
            *(data(2, 1, 5, 5), reals(4)),
            **{"local_window_size": 2, **GROUPS},
        ),
    ],
    "a grouped token": [
        call(
            ".GroupQueryAttention",
            *tokens(1),
            *CACHES,
            ints(6, 6),
            np.int32(7),
            smooth_softmax=1,
            **GROUPS,
        ),
        call(
            ".GroupQueryAttention",
            *(*tokens(1), *CACHES, ints(4, 2), np.int32(5), *TURNS),
            **{"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 3, **GROUPS},
        ),
        call(
            ".GroupQueryAttention",
            *(*tokens(1), *CACHES, ints(3, 4), np.int32(5), *TURNS, Given(np.int64([[9], [2]]))),
            **{"do_rotary": 1, "scale": 0.4, **GROUPS},
        ),
    ],
    "regions": [
        call(
            "RoiAlign", IMAGE, BOXES, OF_IMAGE, output_height=2, output_width=3, spatial_scale=0.5
        ),
        call("RoiAlign", IMAGE, BOXES, OF_IMAGE, output_width=2, sampling_ratio=3),
        call(
            "RoiAlign",
            IMAGE,
            BOXES,
            OF_IMAGE,
            mode="max",
            coordinate_transformation_mode="output_half_pixel",
        ),
        call(
            "MaxRoiPool",
            IMAGE,
            Given(np.float32(np.c_[OF_IMAGE.array, BOXES.array])),
            pooled_shape=[2, 3],
            spatial_scale=0.5,
        ),
        call(
            "DeformConv",
            *(IMAGE, reals(6, 2, 2, 3), data(2, 24, 4, 6), reals(6), data(2, 12, 4, 6)),
            **{
                "group": 2,
                "offset_group": 2,
                "strides": [2, 1],
                "dilations": [1, 2],
                "pads": [1, 0, 0, 1],
            },
        ),
        call("Det", data(2, 3, 5, 5)),
        call("Det", Given(np.float32([[0, 1, 2], [0, 3, 4], [0, 5, 7]]))),
    ],
    "signals": [
        call("DFT", data(2, 90, 3, 2), None, np.int64(1), inverse=1),
        call("DFT", data(3, 70, 1), np.int64(75), onesided=1),
        call("STFT", data(2, 200, 1), np.int64(24), reals(80)),
    ],
}


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def results_of(proto, target, arrays):
    program = ongrain.compile(proto, target=target)
    return program(*arrays) if target == "cpu" else program.simulate(*arrays).outputs


def assert_as_onnx_runtime(proto, arrays, found):
    expected = on_onnx_runtime(proto, arrays)
    for result, ours, theirs in zip(proto.graph.output, found, expected, strict=True):
        bound = 1e-5 * abs(theirs).max(initial=1)
        np.testing.assert_allclose(ours, theirs, 1e-4, bound, err_msg=result.name, strict=True)


@pytest.mark.parametrize("target", ["cpu", *slow("cuda")])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.sweep
def test_against_onnx_runtime(name, target):
    proto, arrays = model_of(CASES[name])
    assert_as_onnx_runtime(proto, arrays, results_of(proto, target, arrays))


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CASES if name != "attention from a start"])
def test_against_onnx_runtime_at_open_sizes(name):
    """A mask of open length is taken to hold only the ends."""
    proto, arrays = model_of(CASES[name])
    assert_as_onnx_runtime(proto, arrays, run_symbolic(proto, arrays))


@pytest.mark.parametrize("length", [1, 67, 400, *slow(521, 4620)])
@pytest.mark.parametrize("target", ["cpu", *slow("cuda")])
def test_a_transform_of_any_length(target, length):
    signal = reals(2, length, 2)
    spectrum = np.fft.fft(signal.astype("f8") @ [1, 1j])
    program = ongrain.compile(model_of([call("DFT", Given(signal))])[0], target=target)
    result = program(signal) if target == "cpu" else program.simulate(signal).outputs[0]
    np.testing.assert_allclose(result @ [1, 1j], spectrum, atol=3e-6 * length**0.5)


@pytest.mark.parametrize(
    ("refused", "message"),
    [
        (call(".Attention", *FUSED, num_heads=3, do_rotary=1), "do_rotary=1 is not supported"),
        (call(".Attention", *FUSED, data(2, 1, 5, 5), num_heads=3), "a mask of shape"),
        (call(".MultiHeadAttention", *QKV, num_heads=3, outputs="ykvq"), "first 3 outputs"),
        (call(".MultiHeadAttention", *QKV, *[None] * 5, ints(1), num_heads=3), "9 inputs"),
        (call(".MultiHeadAttention", *QKV), "do not fit the op"),
        (call(".MultiHeadAttention", *QKV, num_heads=3, unidirectional=1), "one new key"),
        (blocks(4, weight_prepacked=1), "weight_prepacked=1"),
    ],
)
def test_what_a_rule_does_not_know_is_refused(refused, message):
    with pytest.raises(ongrain.CompileError, match=message):
        ongrain.compile(model_of([refused])[0], target="cpu")


@pytest.mark.parametrize(
    ("bits", "block", "has_zeros"), [(4, 32, False), (4, 16, True), (8, 64, True)]
)
def test_block_weights_stay_in_their_bits_for_any_rows(bits, block, has_zeros, lanes_target):
    depth, columns = 1216, 150
    blocks = depth // block
    codes = whole(256, columns, blocks, block * bits // 8, dtype=np.uint8)
    zeros = [whole(256, columns * -(-blocks * bits // 8), dtype=np.uint8)] * has_zeros
    sizes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
    for rows in 1, 23:
        operands = data(rows, depth), codes, reals(columns * blocks) / 2**bits, *zeros
        model, arrays = model_of([call(".MatMulNBits", *operands, **sizes)])
        program = ongrain.compile(model, lanes_target)
        stored = sum(each.bytes for each in program.report.tensors if each.role == "constant")
        assert stored < 2 * sum(x.nbytes for x in operands[1:])
        assert rows > 1 or not program.report.temp_bytes
        [expected] = on_onnx_runtime(model, arrays)
        np.testing.assert_allclose(program(*arrays), expected, atol=2e-4)


def test_an_accuracy_level_of_4_rounds_activations_to_bytes(dots_target):
    x, codes, scales = (
        np.sin(np.arange(5 * 96, dtype="f4")),
        whole(256, 19, 3, 16, dtype="u1"),
        reals(57),
    )
    x[:32] = 0
    settings = {"K": 96, "N": 19, "bits": 4, "block_size": 32, "accuracy_level": 4}
    model, arrays = model_of(
        [call(".MatMulNBits", Given(x.reshape(5, 96)), codes, scales, **settings)]
    )
    step = abs(x.reshape(-1, 32)).max(1, keepdims=True).clip(1e-9) / 127
    rounded = np.round(x.reshape(-1, 32) / step) * step
    weights = (np.stack([codes & 15, codes >> 4], -1).reshape(57, 32) - 8.0) * scales[:, None]
    expected = rounded.reshape(5, 96) @ weights.reshape(19, 96).T
    np.testing.assert_allclose(ongrain.compile(model, dots_target)(*arrays), expected, atol=1e-4)
