"""A bool is true if its byte is not 0, as in NumPy and PyTorch."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

BYTES = np.array([0, 1, 2, 255, 128, 0, 254], np.uint8)


def odd_bools(*shape):
    return np.resize(BYTES, shape).view(np.bool_)


def uses(rows, columns):
    flags, numbers = (f"tensor<{rows}x{columns}x{element}>" for element in ("i1", "i32"))
    turned, each = f"tensor<{columns}x{rows}xi1>", f"tensor<{rows}xi1>"
    return f"""
    func.func @main(%p: {flags}, %x: {numbers}) -> ({numbers}, {numbers}, {flags}, {turned}, {each}) {{
      %n = stablehlo.convert %p : ({flags}) -> {numbers}
      %s = stablehlo.select %p, %x, %n : {flags}, {numbers}
      %not = stablehlo.not %p : {flags}
      %t = stablehlo.transpose %p, dims = [1, 0] : ({flags}) -> {turned}
      %true = stablehlo.constant dense<true> : tensor<i1>
      %all = stablehlo.reduce(%p init: %true) applies stablehlo.and across dimensions = [1]
        : ({flags}, tensor<i1>) -> {each}
      return %n, %s, %not, %t, %all : {numbers}, {numbers}, {flags}, {turned}, {each}
    }}"""  # noqa: E501


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("shape", [(9, 3), (136, 128)])
def test_any_byte_but_zero_is_true(run, shape, is_constant):
    p = odd_bools(*shape)
    truth, x = p.view(np.uint8) != 0, np.arange(p.size, dtype=np.int32).reshape(shape)
    results = run(uses(*shape), x, constants={0: p}) if is_constant else run(uses(*shape), p, x)
    expected = truth, np.where(truth, x, 0), ~truth, truth.T, truth.all(1)
    for result, wanted in zip(results, expected, strict=True):
        assert_array_equal(result, wanted)


@pytest.mark.parametrize("byte", [0, 2, 255])
def test_a_branch_on_such_a_byte(run, byte):
    source = """
    func.func @main(%p: tensor<i1>, %x: tensor<5xi32>) -> tensor<5xi32> {
      %y = "stablehlo.if"(%p) ({
        %n = stablehlo.negate %x : tensor<5xi32>
        stablehlo.return %n : tensor<5xi32>
      }, {
        %s = stablehlo.multiply %x, %x : tensor<5xi32>
        stablehlo.return %s : tensor<5xi32>
      }) : (tensor<i1>) -> tensor<5xi32>
      return %y : tensor<5xi32>
    }"""
    x = np.arange(5, dtype=np.int32)
    assert_array_equal(
        run(source, np.array(byte, np.uint8).view(np.bool_), x)[0], -x if byte else x * x
    )


@pytest.mark.parametrize("donate", [(), (0,)])
@pytest.mark.parametrize(("name", "combine"), [("and", np.logical_and), ("xor", np.logical_xor)])
def test_a_scatter_that_combines_with_such_bytes(run, name, combine, donate):
    source = f"""
    func.func @main(%p: tensor<7xi1>, %at: tensor<6x1xi32>, %q: tensor<6xi1>) -> tensor<7xi1> {{
      %r = "stablehlo.scatter"(%p, %at, %q) ({{
      ^bb0(%a: tensor<i1>, %b: tensor<i1>):
        %c = stablehlo.{name} %a, %b : tensor<i1>
        stablehlo.return %c : tensor<i1>
      }}) {{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0],
          scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}}
        : (tensor<7xi1>, tensor<6x1xi32>, tensor<6xi1>) -> tensor<7xi1>
      return %r : tensor<7xi1>
    }}"""
    at, expected = np.array([1, 2, 3, 4, 6, 3], np.int32), BYTES != 0
    combine.at(expected, at, BYTES[:6] != 0)
    [result] = run(source, odd_bools(7), at[:, None], odd_bools(6), donate=donate)
    assert_array_equal(result.view(np.uint8) != 0, expected)
