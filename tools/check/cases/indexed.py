"""Work in which data decides an address: gathers, scatters, updates, sorts and scans."""

import numpy as np

from ..case import Case, indices, integers, tensor


def gather(scale: int) -> Case:
    """Some indices are out of range, and must be clamped."""
    table, at = indices((211, 72), "i32"), integers((45 * scale, 1), "i32", -9, 219)
    body = """
        %y = "stablehlo.gather"(%table, %at) {
          dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0],
          start_index_map = [0], index_vector_dim = 1>, slice_sizes = array<i64: 1, 72>
        } : ($table, $at) -> $y"""
    return Case(body, {"table": table, "at": at}, {"y": table.take(at[:, 0], 0, mode="clip")})


def scatter(adds: bool, scale: int) -> Case:
    """Some rows go to the same place, and some to none."""
    base, rows = indices((23 * scale, 20), "i32"), ~indices((41 * scale, 20), "i32")
    at = integers((len(rows), 1), "i32", 0, len(base) + 3)
    body = f"""
        %y = "stablehlo.scatter"(%base, %at, %rows) ({{
          ^bb0(%old: tensor<i32>, %new: tensor<i32>):
          %sum = stablehlo.add %old, %new : tensor<i32>
          stablehlo.return {"%sum" if adds else "%new"} : tensor<i32>
        }}) {{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1],
          inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>
        }} : ($base, $at, $rows) -> $y"""
    y = base.copy()
    for place, row in zip(at[:, 0], rows, strict=True):
        if place < len(y):
            y[place] = y[place] + row if adds else row
    return Case(body, {"base": base, "at": at, "rows": rows}, {"y": y})


def update_in_place(scale: int) -> Case:
    cache, rows = indices((5 * scale, 37, 24), "i32"), ~indices((5 * scale, 2, 24), "i32")
    body = """
        %zero = stablehlo.constant dense<0> : $at
        %y = stablehlo.dynamic_update_slice %cache, %rows, %zero, %at, %zero
          : ($cache, $rows, $at, $at, $at) -> $y"""
    y = cache.copy()
    y[:, 11:13] = rows
    inputs = {"cache": cache, "rows": rows, "at": np.array(11, np.int32)}
    return Case(body, inputs, {"y": y}, options={"donate": ["cache"]})


def sort(shape: tuple[int, int], scale: int) -> Case:
    """Keys repeat, so the places show whether it is stable."""
    keys = integers((shape[0] * scale, shape[1]), "f32", -40, 40)
    body = """
        %places = stablehlo.iota dim = 1 : $order
        %sorted, %order = "stablehlo.sort"(%keys, %places) ({
          ^bb0(%a: tensor<f32>, %b: tensor<f32>, %i: tensor<i32>, %j: tensor<i32>):
          %less = stablehlo.compare LT, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
          stablehlo.return %less : tensor<i1>
        }) {dimension = 1 : i64, is_stable = true} : ($keys, $order) -> ($sorted, $order)"""
    order = keys.argsort(1, stable=True).astype(np.int32)
    return Case(body, {"keys": keys}, {"sorted": np.sort(keys), "order": order})


def top_k(scale: int) -> Case:
    x = integers((5 * scale, 203), "f32", -300, 300)
    places = (-x).argsort(1, stable=True)[:, :3].astype(np.int32)
    body = "%values, %places = chlo.top_k(%x, k = 3) : $x -> ($values, $places)"
    return Case(body, {"x": x}, {"values": np.take_along_axis(x, places, 1), "places": places})


def running_sum(scale: int) -> Case:
    x = integers((3 * scale, 709), "i32", -99, 99)
    length = x.shape[1]
    body = f"""
        %zero = stablehlo.constant dense<0> : tensor<i32>
        %y = "stablehlo.reduce_window"(%x, %zero) ({{
          ^bb0(%a: tensor<i32>, %b: tensor<i32>):
          %sum = stablehlo.add %a, %b : tensor<i32>
          stablehlo.return %sum : tensor<i32>
        }}) {{window_dimensions = array<i64: 1, {length}>,
          padding = dense<[[0, 0], [{length - 1}, 0]]> : {tensor((2, 2), "i64")}
        }} : ($x, tensor<i32>) -> $y"""
    return Case(body, {"x": x}, {"y": x.cumsum(1, np.int32)})
