"""Reductions and gathers whose bodies random graphs never have."""

import numpy as np
import pytest

import ongrain

from .text import counted, function, normal


def test_a_combiner_that_computes_one_of_its_own_inputs(run):
    """abs(b) is the second input while b is an element, but not once b is a partial result."""
    source = function(
        "%x: <4x64>",
        """%z = stablehlo.constant dense<0.0> : <>
        %y = stablehlo.abs %x : <4x64>
        %r:2 = "stablehlo.reduce"(%x, %y, %z, %z) ({
        ^bb0(%a: <>, %s: <>, %b: <>, %t: <>):
          %size_a = stablehlo.abs %a : <>
          %size_b = stablehlo.abs %b : <>
          %larger = stablehlo.compare GT, %size_a, %size_b : (<>, <>) -> tensor<i1>
          %peak = stablehlo.select %larger, %a, %b : tensor<i1>, <>
          %sum = stablehlo.add %s, %t : <>
          %total = stablehlo.maximum %sum, %size_a : <>
          stablehlo.return %peak, %total : <>, <>
        }) {dimensions = array<i64: 1>} : (<4x64>, <4x64>, <>, <>) -> (<4>, <4>)
        return %r#0, %r#1 : <4>, <4>""",
    )
    x = normal(4, 64)
    peak, total = run(source, x)
    np.testing.assert_array_equal(peak, x[range(4), abs(x).argmax(1)])
    np.testing.assert_allclose(total, abs(x).sum(1), rtol=1e-5)


def test_a_combiner_that_uses_an_argument(run):
    source = function(
        "%x: <3x50>, %cap: <>",
        """%z = stablehlo.constant dense<0.0> : <>
        %r = "stablehlo.reduce"(%x, %z) ({
        ^bb0(%a: <>, %b: <>):
          %sum = stablehlo.add %a, %b : <>
          %capped = stablehlo.minimum %sum, %cap : <>
          stablehlo.return %capped : <>
        }) {dimensions = array<i64: 1>} : (<3x50>, <>) -> <3>
        return %r : <3>""",
    )
    [x] = counted((3, 50))
    [capped] = run(source, x, np.array(4000, np.float32))
    np.testing.assert_array_equal(capped, np.minimum(x.sum(1), 4000))


def test_lanes_past_the_edge_do_not_gather(run):
    source = function(
        "%x: <7x30>, %start: tensor<i32>",
        """%t = stablehlo.transpose %x, dims = [1, 0] : (<7x30>) -> <30x7>
        %flat = stablehlo.reshape %t : (<30x7>) -> <210>
        %r = stablehlo.dynamic_slice %flat, %start, sizes = [37] : (<210>, tensor<i32>) -> <37>
        return %r : <37>""",
    )
    [x] = counted((7, 30))
    [tail] = run(source, x, np.array(173, np.int32))
    np.testing.assert_array_equal(tail, x.T.ravel()[173:])


def test_a_reduction_that_chases_indices_is_refused():
    source = function(
        "%steps: <5x7>, %table: <9>, %first: <5>",
        """%r = linalg.generic {
          indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>],
          iterator_types = ["parallel", "reduction"]
        } ins(%steps : <5x7>) outs(%first : <5>) {
        ^bb0(%step: i32, %at: i32):
          %index = arith.index_cast %at : i32 to index
          %next = tensor.extract %table[%index] : <9>
          linalg.yield %next : i32
        } -> <5>
        return %r : <5>""",
        element="i32",
    )
    with pytest.raises(ongrain.CompileError, match=r":2:.*gathers by its own accumulator"):
        ongrain.compile(source, target="cpu")
