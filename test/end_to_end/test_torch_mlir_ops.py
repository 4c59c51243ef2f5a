"""What torch-mlir emits beside linalg, in its own forms, against NumPy."""

import numpy as np
import pytest

from .text import assert_same_bits, counted, function, normal


@pytest.mark.parametrize("inclusive", [True, False])
def test_scan(run, inclusive):
    body = f"""%empty = tensor.empty() : <19x3>
      %r:2 = tm_tensor.scan dimension(0) inclusive({str(inclusive).lower()})
          ins(%x : <19x3>) outs(%empty, %first : <19x3>, <3>) {{
        ^bb0(%a: f32, %b: f32):
        %sum = arith.addf %a, %b : f32
        tm_tensor.yield %sum : f32
      }} -> <19x3>, <3>
      return %r#0, %r#1 : <19x3>, <3>"""
    x, first = counted((19, 3), (3,))
    totals, last = run(function("%x: <19x3>, %first: <3>", body), x, first)
    assert_same_bits(totals, (x if inclusive else np.vstack([first, x[:-1]])).cumsum(0))
    assert_same_bits(last, totals[-1])


def test_a_scan_that_does_not_commute(run):
    body = """%r:2 = tm_tensor.scan dimension(0) inclusive(true)
          ins(%x : <300>) outs(%x, %first : <300>, <>) {
        ^bb0(%a: f32, %b: f32):
        %missing = arith.cmpf uno, %b, %b : f32
        %latest = arith.select %missing, %a, %b : f32
        tm_tensor.yield %latest : f32
      } -> <300>, <>
      return %r#0 : <300>"""
    x, first = counted((300,), ())
    expected = x // 37 * 37
    x[x != expected] = np.nan
    assert_same_bits(run(function("%x: <300>, %first: <>", body), x, first)[0], expected)


@pytest.mark.parametrize("k", [2, 20])
def test_a_descending_sort_is_stable_with_nans_first(run, k):
    body = f"""%r:2 = tm_tensor.sort dimension(1) outs(%x, %i : <3x20>, tensor<3x20xi64>) {{
        ^bb0(%a: f32, %b: f32, %m: i64, %n: i64):
        %stay = arith.cmpf oge, %a, %b : f32
        tm_tensor.yield %stay : i1
      }} -> <3x20>, tensor<3x20xi64>
      %top = tensor.extract_slice %r#1[0, 0] [3, {k}] [1, 1]
        : tensor<3x20xi64> to tensor<3x{k}xi64>
      return %top : tensor<3x{k}xi64>"""
    x, places = np.round(normal(3, 20)), np.tile(np.arange(20), (3, 1))
    x[1, [3, 17]] = np.nan
    [order] = run(function("%x: <3x20>, %i: tensor<3x20xi64>", body), x, places)
    assert_same_bits(order, np.argsort(-np.nan_to_num(x, nan=99), kind="stable")[:, :k])


@pytest.mark.parametrize("yielded", ["%new", "%difference"])
@pytest.mark.parametrize(("window", "axes"), [((1, 6), [0]), ((), [0, 1])])
def test_scatter_does_not_believe_that_indices_are_unique(run, yielded, window, axes):
    base, updates = counted((4, 6), (3, *window))
    indices, expected = np.array([[3, 5], [1, 0], [3, 5]])[:, axes], base.copy()
    given = f"tensor<{'x'.join(map(str, updates.shape))}xf32>", f"tensor<3x{len(axes)}xi64>"
    body = f"""%r = tm_tensor.scatter {{dimension_map = array<i64: {str(axes)[1:-1]}>}}
          unique_indices(true) ins(%u, %i : {", ".join(given)}) outs(%x : <4x6>) {{
        ^bb0(%new: f32, %old: f32):
        %difference = arith.subf %old, %new : f32
        tm_tensor.yield {yielded} : f32
      }} -> <4x6>
      return %r : <4x6>"""
    for place, row in zip(map(tuple, indices), updates, strict=True):
        expected[place] = row if yielded == "%new" else expected[place] - row
    source = function(f"%x: <4x6>, %u: {given[0]}, %i: {given[1]}", body)
    assert_same_bits(run(source, base, updates, indices)[0], expected)


def test_a_loop_and_a_guarded_assertion_inside_a_body(run):
    body = """%r = linalg.map ins(%x : <5>) outs(%x : <5>) (%in: f32, %out: f32) {
        %zero = arith.constant 0 : index
        %one = arith.constant 1 : index
        %three = arith.constant 3 : index
        %power = scf.for %i = %zero to %three step %one iter_args(%y = %in) -> f32 {
          %next = arith.mulf %y, %in : f32
          scf.yield %next : f32
        }
        %grew = arith.cmpf ogt, %power, %in : f32
        scf.if %grew {
          %differs = arith.cmpf one, %power, %in : f32
          cf.assert %differs, "0 and 1 do not come here"
        }
        linalg.yield %power : f32
      }
      return %r : <5>"""
    [x] = counted((5,))
    assert_same_bits(run(function("%x: <5>", body), x)[0], x**4)
