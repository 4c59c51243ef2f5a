"""What is folded has the value that a kernel would compute, and the data does not grow."""

import numpy as np
import pytest

import ongrain
from ongrain.compiler.pipeline import IMPORT
from ongrain.dialects.context import mlir_context
from ongrain.dialects.support.constants import constant_array
from ongrain.dialects.support.elements import DTYPES
from ongrain.dialects.support.entry import entry_function
from ongrain.dialects.support.mlir import ir
from ongrain.dialects.support.ops import name_of, nested_ops
from ongrain.passes.analysis.graph import is_stored_constant
from ongrain.passes.arithmetic.arith import FLOAT_PREDICATES, INTEGER_PREDICATES
from ongrain.passes.simplify.fold_constants import FoldConstants
from ongrain.passes.simplify.fold_constants.numpy_ops import ELEMENTARY

from . import operations as ops
from .graph import Graph

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

INTEGER_OPS = "addi subi muli divsi divui remsi remui maxsi maxui minsi minui andi ori xori"
FLOAT_OPS = "addf subf mulf divf remf maximumf minimumf"
REALS = [0.0, -0.0, 0.5, 1, -1, 2.5, -3.5, 1e-40, 6e-8, 255.5, 257, 6e4, 2**31, 2**63, -1e30, 1e300]


def folded(source):
    """The names of the arithmetic ops that are left, and the constants."""
    with mlir_context():
        module = ir.Module.parse(source)
        for step in (*IMPORT, FoldConstants()):
            step.run(module)
        module.operation.verify()
        inside = list(nested_ops(entry_function(module)))
        names = [name_of(op) for op in inside if name_of(op).startswith(("arith.", "math."))]
        constants = [constant_array(op).copy() for op in inside if is_stored_constant(op)]
        return sorted(name.partition(".")[2] for name in names if "constant" not in name), constants


def both_ways(element, values, lines):
    """Each line's result on all pairs of values: computed by kernels, and at compile time."""
    x, y = (each.ravel() for each in np.meshgrid(values, values))
    tensor = f"tensor<{x.size}x{element}>"
    types = [f"tensor<{x.size}x{result}>" for _, result in lines]
    body = "".join(
        f"%{n} = {line} : {tensor}{f' to {kind}' * (line.endswith('%x '))}\n"
        for n, ((line, _), kind) in enumerate(zip(lines, types, strict=True))
    )
    body += f"return {', '.join(f'%{n}' for n in range(len(lines)))} : {', '.join(types)}"
    source = f"func.func @main(%x: {tensor}, %y: {tensor}) -> ({', '.join(types)}) {{ {body} }}"
    constant = ongrain.compile(source, target="cpu", constants={0: x, 1: y})
    assert all(kernel["moves_only"] for kernel in constant.report.to_dict()["kernels"])
    outputs = ongrain.compile(source, target="cpu")(x, y), constant()
    return zip(lines, *outputs, strict=True)


def cast(name, results):
    return [(f"arith.{name} %x ", result) for result in results]


@pytest.mark.parametrize("element", ["i1", "i8", "i64"])
def test_integer_ops_fold_to_what_kernels_compute(element):
    bits = int(element[1:])
    edges = [0, 1, 2, 7, bits - 1, bits, -1, -7, 2 ** (bits - 1), 2**62 + 2**54 + 1, 2**32 + 1]
    values = np.array([each % 2**bits for each in edges], np.uint64).astype(DTYPES[element])
    names = [*INTEGER_OPS.split(), "shli", "shrsi", "shrui"]
    lines = [(f"arith.{name} %x, %y", element) for name in names]
    lines += [(f"arith.cmpi {each}, %x, %y", "i1") for each in INTEGER_PREDICATES]
    for name in "sitofp", "uitofp":
        lines += cast(name, ["f16", "bf16", "f32", "f64"])
    for name in ["trunci"] if bits == 64 else ["extsi", "extui"]:
        lines += cast(name, ["i16", "i32", *["i1"] * (bits == 64)])
    for line, computed, known in both_ways(element, values, lines):
        assert computed.tobytes() == known.tobytes(), line


@pytest.mark.parametrize("element", ["f16", "bf16", "f32", "f64"])
def test_float_ops_fold_to_what_kernels_compute(element):
    values = np.array([*REALS, 1 + 2**-8 + 2**-40, np.inf, -np.inf, np.nan]).astype(DTYPES[element])
    lines = [(f"arith.{name} %x, %y", element) for name in FLOAT_OPS.split()]
    lines += [(f"math.{name} %x", element) for name in ("absf", "floor", "roundeven", "sqrt")]
    lines += [(f"arith.cmpf {each}, %x, %y", "i1") for each in FLOAT_PREDICATES]
    lines += cast("fptosi", ["i8", "i64"]) + cast("fptoui", ["i8", "i64"])
    lines += cast("truncf", ["f16", "bf16", "f32"]) if element == "f64" else cast("extf", ["f64"])
    for line, computed, known in both_ways(element, values, lines):
        is_number = computed == computed
        np.testing.assert_array_equal(known == known, is_number, line)
        assert computed[is_number].tobytes() == known[is_number].tobytes(), line


def test_elementary_functions_fold_to_within_a_few_ulps_of_kernels():
    values = np.float32([0.0, -0.0, 0.5, 1, -1, 2.5, -3.5, 1e-30, 80, np.inf, -np.inf, np.nan])
    binary = ("math.powf", "math.atan2")
    lines = [(f"{name} %x{', %y' * (name in binary)}", "f32") for name in ELEMENTARY]
    for line, computed, known in both_ways("f32", values, lines):
        np.testing.assert_allclose(known, computed, rtol=2**-21, atol=1e-44, err_msg=str(line))


def reals(*shape, low=-1.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, 1, shape).astype(np.float32)


def per_channel(name, x, values, axis):
    return ops.elementwise(name, x, ops.broadcast(values, x.shape, [axis]))


def batch_norm(x, axis, gamma=None):
    channels = x.shape[axis]
    mean, beta = (ops.constant(reals(channels, seed=seed)) for seed in (1, 2))
    inverse = ops.elementwise("rsqrt", ops.constant(reals(channels, low=0.1)))
    gamma = ops.constant(reals(channels, seed=3) if gamma is None else gamma)
    for name, values in ("subtract", mean), ("multiply", inverse), ("multiply", gamma):
        x = per_channel(name, x, values, axis)
    return per_channel("add", x, beta, axis)


def product(x, weights):
    return ops.dot_general(x, weights, [0, 1], [1, 2], [], [1])


def check(x, *results):
    """What is left of the graph, once it is known to be right."""
    graph = Graph((x,), results)
    outputs = ongrain.compile(graph.text(), target="cpu")(*graph.arrays())
    for result, output in zip(results, outputs if len(results) > 1 else [outputs], strict=True):
        np.testing.assert_allclose(output, result.ideal, rtol=1e-5, atol=1e-5)
    return folded(graph.text())


@pytest.mark.parametrize("groups", [1, 2, 6])
def test_a_batch_norm_after_a_convolution_costs_one_add(groups):
    x, weights = ops.argument(reals(2, 7, 5, 6)), ops.constant(reals(3, 2, 6 // groups, 12))
    geometry = [1, 1], [1, 1], [[1, 1], [0, 1]]
    y = ops.convolution(x, weights, ["b01f", "01io", "b01f"], groups, *geometry)
    names, constants = check(x, batch_norm(ops.transpose(y, [0, 3, 1, 2]), axis=1))
    assert names == ["addf", "addf", "mulf"]
    assert sorted(each.size for each in constants) == [12, weights.size]


def test_a_scale_that_differs_between_rows_stays():
    x = ops.argument(reals(5, 7))
    y = batch_norm(product(x, ops.constant(reals(7, 3))), axis=1)
    names, _ = check(x, per_channel("multiply", y, ops.constant(reals(5)), 0))
    assert names == ["addf", "addf", "mulf", "mulf"]


@pytest.mark.parametrize("special", [0.0, np.inf, np.nan, 3e38, 1e-45])
def test_a_scale_that_would_lose_or_make_a_special_value_stays(special):
    x, weights = np.float32([[np.inf, 1], [2, -1], [0, 0]]), np.float32([[2, 3, 1], [0.25, 1, 5]])
    scale, y = (
        np.float32([special, 2, 3]),
        product(ops.argument(np.ones((3, 2), "f4")), ops.constant(weights)),
    )
    text = Graph(
        y.op.operands[:1], (per_channel("multiply", y, ops.constant(np.float32([7, 2, 3])), 1),)
    ).text()
    text = text.replace("[7.0, 2.0, 3.0]", f'"0x{scale.tobytes().hex()}"')
    np.testing.assert_array_equal(ongrain.compile(text, target="cpu")(x), (x @ weights) * scale)
    assert folded(text)[0] == ["addf", "mulf", "mulf"]


@pytest.mark.parametrize("cancels", [False, True])
def test_a_negative_scale_keeps_the_sign_of_zero(cancels):
    x = ops.argument(np.full((2, 3), cancels, np.float32))
    y = product(x, ops.constant(np.float32([[1, 2], [3, 4], [5, 6]])))
    if cancels:
        y = per_channel("subtract", y, ops.constant(np.float32([9, 12])), 1)
    y = per_channel("multiply", y, ops.constant(np.float32([-2, 2])), 1)
    output = ongrain.compile(Graph((x,), (y,)).text(), target="cpu")(x.array())
    assert np.signbit(output).tolist() == [[True, False]] * 2


def test_what_has_another_user_is_not_copied():
    x, weights = ops.argument(reals(7, 7)), ops.constant(reals(7, 7, seed=1))
    once = product(x, weights)
    for results in [batch_norm(once, 1), once], [product(batch_norm(once, 1), weights)]:
        _, constants = check(x, *results)
        assert [each.size for each in constants].count(49) == 1


def test_packed_weights_stay_packed_and_their_scales_are_folded():
    packed = np.random.default_rng(0).integers(0, 256, (128, 160), np.uint8)
    x, bytes_ = ops.argument(reals(3, 256)), ops.constant(packed)
    sixteen = ops.broadcast(ops.constant(np.uint8(16)), packed.shape, [])
    halves = [ops.elementwise(name, bytes_, sixteen) for name in ("remainder", "divide")]
    scales = ops.elementwise("exponential", ops.constant(reals(160) - 6))
    weights = per_channel("multiply", ops.convert(ops.concatenate(halves, 0), x.dtype), scales, 1)
    names, constants = check(x, product(x, weights))
    assert sorted(each.nbytes for each in constants) == [640, packed.nbytes]
    assert "exp" not in names


def test_narrowed_weights_and_their_statistics_are_stored():
    weights, x = ops.constant(reals(96, 100)), ops.argument(reals(100))
    narrow = ops.convert(ops.transpose(weights, [1, 0]), np.dtype("f2"))
    names, constants = check(x, narrow, ops.elementwise("add", x, ops.reduce("add", weights, [0])))
    assert names == ["addf"]
    assert sorted(each.nbytes for each in constants) == [400, 96 * 100 * 2]


def test_a_table_of_functions_is_stored_and_a_mask_of_indices_is_not():
    x, shape = ops.argument(reals(200, 64)), (200, 64)
    angles = per_channel("multiply", ops.iota(shape, x.dtype, 0), ops.constant(reals(64) / 99), 1)
    table = ops.elementwise("tanh", angles)
    mask = ops.compare("LT", *(ops.iota(shape, np.dtype("i4"), axis) for axis in (0, 1)))
    names, constants = check(x, ops.select(mask, x, table))
    assert {"cmpi", "select"} <= set(names) and "tanh" not in names
    assert [each.shape for each in constants] == [shape]


def test_gathers_and_pads_of_constants_fold():
    table, x = ops.constant(reals(9, 5)), ops.argument(reals(6, 8))
    rows = ops.gather(table, ops.constant(np.int32([8, -3, 2, 40, 0, 2])), 0)
    padded = ops.pad(rows, ops.constant(np.float32(3)), [0, 1], [0, 2], [0, 0])
    names, _ = check(x, ops.elementwise("add", x, ops.elementwise("negate", padded)))
    assert names == ["addf"]


def test_a_table_that_folds_to_one_value_is_no_longer_gathered_from():
    table, at = ops.constant(reals(9, 5)), ops.argument(np.int32([8, 0, 2]))
    assert check(at, ops.gather(ops.elementwise("subtract", table, table), at, 0)) == ([], [])
