"""Matrix products and convolutions, against XLA on the CPU.

Data are small whole numbers, so every sum is exact in any order and results are compared exactly.
"""

import ml_dtypes
import numpy as np
import pytest

import ongrain

from .text import assert_same_bits, count

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax

F16, BF16, F32, I8, U8 = np.float16, ml_dtypes.bfloat16, np.float32, np.int8, np.uint8


def whole(*shape, dtype=F32, limit=2):
    random = np.random.default_rng([*shape, limit])
    return random.integers(0 if dtype == U8 else -limit, limit + 1, shape).astype(dtype)


def precision_for(arrays):
    return jax.enable_x64(any(array.dtype == np.float64 for array in arrays))


def lowered(function, *arrays):
    with precision_for(arrays):
        return jax.jit(function).lower(*arrays).as_text()


def check(run, function, *arrays, **options):
    with precision_for(arrays), jax.default_device(jax.devices("cpu")[0]):
        expected = jax.tree.leaves(jax.jit(function)(*arrays))
    constants = options.get("constants", ())
    passed = [array for n, array in enumerate(arrays) if n not in constants]
    results = run(lowered(function, *arrays), *passed, **options)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(result.astype("f8"), np.asarray(wanted).astype("f8"))


def compiled(function, *arrays, **options):
    return ongrain.compile(lowered(function, *arrays), target="cuda", **options)


def einsum(equation, dtype=None):
    return lambda a, b: jnp.einsum(equation, a, b, preferred_element_type=dtype)


def conv(layouts, strides=(1, 1), padding="SAME", **options):
    numbers = layouts.split()
    return lambda x, w: lax.conv_general_dilated(
        x, w, strides, padding, dimension_numbers=numbers, **options
    )


def dequantized(x, packed, scales):
    nibbles = jnp.stack([packed & 15, packed >> 4], -1).reshape(*scales.shape, -1)
    return x @ ((nibbles.astype(x.dtype) - 8) * scales[..., None]).reshape(len(scales), -1).T


@pytest.mark.parametrize("dtype", [F16, I8, F32], ids=lambda dtype: dtype.__name__)
@pytest.mark.parametrize("equation", ["mk,kn->mn", "km,nk->mn"])
@pytest.mark.parametrize("sizes", [(80, 48, 208), (37, 29, 53)], ids=str)
@pytest.mark.sweep
def test_either_operand_may_run_either_way(run, dtype, equation, sizes):
    extents = dict(zip("mnk", sizes, strict=True))
    a, b = (whole(*map(extents.get, x), dtype=dtype) for x in equation[:5].split(","))
    check(run, einsum(equation), a, b)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        (BF16, BF16, F32),
        (U8, I8, np.int32),
        (np.float64, np.float64, np.float64),
        (np.int32, np.int32, np.int32),
        (F16, F32, F32),
    ],
    ids=lambda dtype: dtype.__name__,
)
def test_element_types(run, left, right, result):
    a, b = whole(40, 96, dtype=left, limit=100), whole(96, 24, dtype=right, limit=101)
    check(run, lambda a, b: a.astype(result) @ b.astype(result), a, b)


def test_batches_and_several_dimensions_of_each_kind(run):
    a, b = whole(3, 5, 7, 6, 4, dtype=F16), whole(6, 3, 9, 4, 2, dtype=F16)
    check(run, einsum("bpqkl,kbnlo->nqbpo"), a, b)


CONVOLUTIONS = {
    "channels last": (conv("NHWC HWIO NHWC"), (2, 9, 7, 16), (3, 3, 16, 24), F16),
    "channels first": (conv("NCHW OIHW NCHW"), (2, 5, 9, 7), (12, 5, 3, 2), F32),
    "strided": (
        conv("NCHW OIHW NHWC", (2, 3), ((2, 1), (0, 3))),
        (1, 3, 17, 19),
        (8, 3, 5, 3),
        F32,
    ),
    "dilated": (conv("NHWC OHWI NCHW", rhs_dilation=(2, 3)), (1, 8, 11, 8), (9, 3, 2, 8), BF16),
    "transposed": (
        conv("NHWC HWIO NHWC", padding=((1, 2), (2, 1)), lhs_dilation=(2, 2)),
        *((1, 5, 6, 8), (3, 3, 8, 12), F16),
    ),
    "grouped": (conv("NHWC HWIO NHWC", feature_group_count=3), (2, 6, 5, 24), (3, 3, 8, 36), F16),
    "small groups": (
        conv("NHWC HWIO NHWC", feature_group_count=9),
        (1, 7, 6, 36),
        (3, 2, 4, 36),
        F16,
    ),
    "depthwise": (conv("NHWC HWIO NHWC", feature_group_count=8), (2, 6, 5, 8), (3, 3, 1, 8), F32),
    "one dimension": (conv("NCW OIW NCW", (2,)), (3, 6, 41), (10, 6, 5), F32),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
@pytest.mark.sweep
def test_convolutions(run, name):
    function, image, filters, dtype = CONVOLUTIONS[name]
    check(run, function, whole(*image, dtype=dtype, limit=1), whole(*filters, dtype=dtype))


def test_a_ragged_k_adds_nothing_whatever_the_prologue_makes_of_zero(run):
    a, b = 2.0 ** whole(20, 45), 2.0 ** whole(45, 24)
    check(run, lambda a, b: (4 / a) @ (4 / b), a, b)


def test_an_infinity_spoils_only_its_own_row(run):
    a, b = whole(20, 40, dtype=F16), np.abs(whole(40, 24, dtype=F16)) + 1
    a[7, 0] = a[8, 39] = np.inf
    check(run, jnp.matmul, a, b)


def test_an_epilogue_with_a_residual_a_cast_and_two_directions(run):
    def layer(x, w, bias, residual):
        y = jnp.maximum(jnp.matmul(x, w, preferred_element_type=F32) + bias, 0) + residual.T
        return y, y.T.astype(F16)

    arrays = whole(72, 64, dtype=F16), whole(64, 40, dtype=F16), whole(40), whole(40, 72)
    check(run, layer, *arrays)
    assert len(compiled(layer, *arrays).kernels) == 1


def test_two_products_with_one_epilogue(run):
    arrays = whole(48, 64, dtype=F16), whole(64, 32, dtype=F16), whole(32, 64, dtype=F16, limit=1)
    check(run, lambda x, gate, up: jnp.maximum(x @ gate, 0) * (x @ up.T), *arrays)


def test_operands_that_are_joined_gathered_and_reversed(run):
    def layer(table, rows, extra, w):
        return jnp.concatenate([table[rows], extra], 1) @ w[::-1]

    rows = np.int32([5, 0, 29, 7, 7, 13, 2, 21, 11])
    check(run, layer, whole(30, 32), rows, whole(9, 12), whole(44, 20))


@pytest.mark.parametrize("dtype", [F16, F32], ids=lambda dtype: dtype.__name__)
def test_operands_that_are_gathered_from_small_tables(run, dtype):
    codes, rows = np.abs(whole(32, 16, dtype=np.int32, limit=15)), np.int32([0, 1, 1] * 20)
    tables = whole(16, dtype=dtype), whole(2, 32, dtype=dtype)
    check(run, lambda book, table, codes, rows: table[rows] @ book[codes], *tables, codes, rows)


def test_a_product_is_padded_as_it_is_stored(run):
    check(
        run, lambda a, b: jnp.pad(a @ b, ((1, 2), (3, 1)), constant_values=7), *[whole(30, 30)] * 2
    )


def test_a_long_k_is_split_with_no_atomics(run):
    arrays = whole(20, 9001, dtype=F16, limit=1), whole(9001, 24, dtype=F16, limit=1)
    check(run, lambda a, b: jnp.maximum(a @ b, 0), *arrays)
    first, _ = compiled(jnp.matmul, *arrays).kernels
    assert "mma.sync" in first.code
    assert "atom" not in first.code


@pytest.mark.parametrize("rows", [1, 16, 40])
def test_weights_of_four_bits(run, rows):
    x, packed = whole(rows, 512, dtype=F16, limit=1), whole(96, 256, dtype=U8, limit=255)
    check(run, dequantized, x, packed, whole(96, 4, dtype=F16, limit=1))


@pytest.mark.parametrize(
    ("layouts", "groups", "dtype"),
    [
        ("NHWC HWIO NHWC", 1, F16),
        ("NHWC HWIO NHWC", 32, F16),
        ("NHWC HWIO NHWC", 128, F32),
        ("NCHW OIHW NCHW", 1, F32),
    ],
)
@pytest.mark.sweep
def test_a_padded_convolution_is_one_kernel_on_grain(layouts, groups, dtype):
    image = {"N": 8, "H": 48, "W": 48, "C": 128}
    filters = {"H": 3, "W": 3, "I": 128 // groups, "O": 128}
    sides = zip((image, filters), layouts.split(), strict=False)
    arrays = [jax.ShapeDtypeStruct([*map(sizes.get, order)], dtype) for sizes, order in sides]
    [launch] = count(compiled(conv(layouts, feature_group_count=groups), *arrays), 3)
    assert launch.on_grain(0.8)


@pytest.mark.slow
def test_depthwise_weights_are_transposed_to_follow_the_channels(run):
    function = conv("NHWC OIHW NHWC", feature_group_count=48)
    arrays = whole(5, 48, 56, 48, dtype=F16, limit=1), whole(48, 1, 5, 7, dtype=F16, limit=1)
    check(run, function, *arrays)
    assert count(compiled(function, *arrays), 5)[-1].load_efficiency >= 0.8


@pytest.mark.parametrize("dtype", [F32, F16, np.int8])
def test_a_shallow_product_is_on_grain(run, dtype):
    arrays = whole(20_011, 7, dtype=dtype), whole(7, 9, dtype=dtype)
    check(run, jnp.matmul, *arrays)
    assert count(compiled(jnp.matmul, *arrays), 5)[0].on_grain(0.5)


def test_three_filters_are_enough_for_tensor_cores(run):
    function = conv("NHWC HWIO NHWC")
    arrays = whole(2, 23, 29, 32, dtype=F16, limit=1), whole(3, 5, 32, 3, dtype=F16, limit=1)
    check(run, function, *arrays)
    assert count(compiled(function, *arrays), 5)[0].mma_instructions


def test_constant_weights_are_read_in_whole_vectors():
    x, w = whole(4, 28, 28, 32, dtype=F16), whole(64, 32, 3, 3, dtype=F16)
    program = compiled(conv("NHWC OIHW NHWC"), x, w, constants={1: w})
    [launch] = count(program, 7)
    assert launch.global_bytes > 400 * launch.global_requests


def test_prepacked_weights_give_the_same_values(run):
    x, w = whole(2, 5, 9, 7), whole(12, 5, 3, 2)
    check(run, conv("NCHW OIHW NCHW"), x, w, constants={1: w})


def test_activations_between_convolutions_have_their_channels_last():
    def layers(x, *weights):
        for w in weights:
            x = jnp.maximum(conv("NCHW OIHW NCHW")(x, w), 0)
        return x

    x, w = whole(8, 64, 28, 28, dtype=F16), whole(64, 64, 3, 3, dtype=F16)
    program = compiled(layers, x, w, w, w, constants=dict.fromkeys((1, 2, 3), w))
    assert len(program.kernels) <= 4
    middle = count(program, 7)[-2]
    assert middle.global_bytes > 400 * middle.global_requests


@pytest.mark.parametrize("equation", ["mk,kn->mn", "km,nk->mn"])
def test_tf32_is_used_only_on_request_and_rounds_to_nearest(equation):
    a, b = (
        np.full((48, 48), 1 + 3 * 2.0**-12, F32),
        np.eye(48, dtype=F32) + np.eye(48, k=5, dtype=F32),
    )
    a *= 2.0 ** whole(48, 48)
    exact, fast = (compiled(einsum(equation), a, b, precision=p) for p in ("exact", "tf32"))
    assert ("mma" in exact.kernels[0].code, "tf32" in fast.kernels[0].code) == (False, True)
    assert_same_bits(exact.simulate(a, b).outputs[0], np.einsum(equation, a, b))
    rounded = a.astype(F16).astype(F32)  # It has as many bits of mantissa.
    assert_same_bits(fast.simulate(a, b).outputs[0], np.einsum(equation, rounded, b))


@pytest.mark.parametrize("target", ["cuda:sm_80", "cuda:sm_90"])
def test_the_main_loop_of_a_large_product_does_little_but_multiply(target):
    """The figures are the whole kernel's, so the loop's own are lower."""
    square = jax.ShapeDtypeStruct((4096, 4096), F16)
    [launch] = count(ongrain.compile(lowered(jnp.matmul, square, square), target=target), 1)
    assert launch.mma_instructions == 32 * 4096**3 // (16 * 8 * 16)
    assert launch.bank_conflicts == 0
    assert launch.global_bytes == 32 * 16 * launch.global_requests
    assert launch.instructions - launch.mma_instructions <= 1.25 * launch.mma_instructions
    assert 32 * launch.shared_wavefronts <= 1.5 * launch.mma_instructions


def test_weights_that_are_arguments_are_turned_for_channels_last_data(run):
    function = conv("NHWC OIHW NHWC")
    arrays = whole(2, 20, 24, 64, dtype=F16, limit=1), whole(96, 64, 5, 3, dtype=F16, limit=1)
    check(run, function, *arrays)
    _, product = count(compiled(function, *arrays), 5)
    assert product.on_grain(0.8)
