"""Symbolic programs on a CPU, called where what holds at their hints does not."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ongrain
from ongrain.dialects.algebra.symbols import parse_size

from .fences import run_fenced


def integers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def check(function, shapes, sizes, *constraints, target="cpu", dtype=np.float32):
    """The function is run by JAX too. The shapes' one symbol is n."""
    scope = jax.export.SymbolicScope(constraints)
    specs = [jax.ShapeDtypeStruct(jax.export.symbolic_shape(x, scope=scope), dtype) for x in shapes]
    program = ongrain.compile(jax.export.export(jax.jit(function))(*specs), target)
    for n in sizes:
        extents = ([parse_size(x, {"n": n}.get) for x in shape.split(", ")] for shape in shapes)
        inputs = [integers(*shape, dtype=dtype) for shape in extents]
        np.testing.assert_array_equal(*run_fenced(program, *inputs), function(*inputs))


def test_a_fold_keeps_its_order_along_rows_longer_than_their_hint():
    source = """
    func.func @main(%x: tensor<?x?xi32>) -> tensor<i32> {
      %zero = arith.constant dense<0> : tensor<i32>
      %hash = linalg.generic {
        indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> ()>],
        iterator_types = ["reduction", "reduction"]
      } ins(%x : tensor<?x?xi32>) outs(%zero : tensor<i32>) {
      ^bb0(%element: i32, %before: i32):
        %radix = arith.constant 31 : i32
        %shifted = arith.muli %before, %radix : i32
        %after = arith.addi %shifted, %element : i32
        linalg.yield %after : i32
      } -> tensor<i32>
      return %hash : tensor<i32>
    }"""
    program = ongrain.compile(source, "cpu")
    for shape in (0, 3), (5, 7), (200, 9), (9, 200):
        x = integers(*shape, dtype=np.int32)
        expected = sum(int(n) * pow(31, i, 1 << 32) for i, n in enumerate(x.T.ravel()[::-1]))
        assert (int(program(x)) - expected) % (1 << 32) == 0


@pytest.mark.parametrize(
    ("first", "least"), [(np.s_[1:], 1), (np.s_[:-3], 3)], ids=["shifted", "with a gap"]
)
def test_slices_of_one_tensor_are_joined_though_the_widest_is_empty(first, least):
    sizes = least, least + 1, 9
    check(lambda x: jnp.concatenate([x[first], x[-1:]]), ["n, 5"], sizes, f"n >= {least}")


def test_a_fixed_place_of_an_empty_tensor_is_not_read():
    source = """
    func.func @main(%x: tensor<?xf32>) -> tensor<f32> {
      %place = arith.constant 5 : index
      %element = tensor.extract %x[%place] : tensor<?xf32>
      %result = tensor.from_elements %element : tensor<f32>
      return %result : tensor<f32>
    }"""
    program = ongrain.compile(source, "cpu")
    found = [run_fenced(program, np.arange(n, dtype=np.float32))[0] for n in (0, 3, 9)]
    assert found == [0, 2, 5]


def test_a_mask_of_a_static_length_may_end_at_a_symbolic_place():
    def masked(x):
        mask = jnp.concatenate([jnp.ones(x.shape[0]), jnp.zeros(16 - x.shape[0])])
        return mask * np.arange(16, dtype=np.float32) + x.sum()

    check(masked, ["n"], (1, 5, 16), "n <= 16")


def test_two_products_that_are_the_same_only_at_the_hints():
    def larger(x, w):
        return jnp.maximum(x[56:64] @ w, x[-8:] @ w)

    check(larger, ["n, 32", "32, 48"], (64, 100), "n >= 64")


def test_large_weights_take_rows_whose_hint_is_0():
    weights = integers(1024, 640)
    check(lambda x: x[100:] @ weights, ["n, 1024"], (100, 103), "n >= 100")


def test_zero_points_along_a_symbolic_k(dots_target):
    def centred(a, b):
        return (a.astype(np.int32) - 7) @ (b.astype(np.int32) - 3)

    check(centred, ["9, 4*n", "4*n, 20"], (1, 37), target=dots_target, dtype=np.int8)


def test_filters_may_be_cut_to_a_symbolic_number_of_channels():
    filters = jnp.asarray(integers(64, 128, 3))

    def convolved(x):
        return jax.lax.conv(x, filters[:, : x.shape[1]], (1,), "VALID")

    check(convolved, ["1, n, 42"], (50,), "n <= 128")
