"""Programs of several launches, and those in which the host has a part."""

import numpy as np

from ...arrays import Array
from ..case import Case, indices, tensor

ASSERTION = "the row is past the end"


def loop(is_counted: bool, scale: int) -> Case:
    """Reversing cannot be done in place, so the state goes back and forth between two buffers."""
    x, trips = indices((11 * scale, 45), "i32"), np.array(5, np.int32)
    body = f"""
        %zero = stablehlo.constant dense<0> : $trips
        %one = stablehlo.constant dense<1> : $trips
        %five = stablehlo.constant dense<5> : $trips
        %count, %y = stablehlo.while(%i = %zero, %state = %x) : $trips, $x cond {{
          %more = stablehlo.compare LT, %i, {"%five" if is_counted else "%trips"}
            : ($trips, $trips) -> tensor<i1>
          stablehlo.return %more : tensor<i1>
        }} do {{
          %next = stablehlo.add %i, %one : $trips
          %back = stablehlo.reverse %state, dims = [0, 1] : $x
          %twice = stablehlo.add %state, %state : $x
          %new = stablehlo.subtract %twice, %back : $x
          stablehlo.return %next, %new : $trips, $x
        }}"""
    y = x
    for _ in range(trips):
        y = 2 * y - y[::-1, ::-1]
    return Case(body, {"x": x, "trips": trips}, {"y": y})


def branch(scale: int) -> Case:
    x = indices((11 * scale, 45), "i32")
    cases = (
        f"{{ %z = stablehlo.{op} : $x\n stablehlo.return %z : $x }}"
        for op in ("negate %x", "multiply %x, %x", "not %x")
    )
    body = f'%y = "stablehlo.case"(%which) ({", ".join(cases)}) : ($which) -> $y'
    return Case(body, {"x": x, "which": np.array(1, np.int32)}, {"y": x * x})


def checked_update(at: int, scale: int) -> Case:
    """It asserts that `at` is one of the 4 rows. If it is not, the cache stays as it was."""
    cache, row = indices((4, 45 * scale), "i32"), ~indices((1, 45 * scale), "i32")
    body = f"""
        %rows = stablehlo.constant dense<4> : $at
        %inside = stablehlo.compare LT, %at, %rows : ($at, $at) -> tensor<i1>
        %holds = tensor.extract %inside[] : tensor<i1>
        cf.assert %holds, "{ASSERTION}"
        %zero = stablehlo.constant dense<0> : $at
        %y = stablehlo.dynamic_update_slice %cache, %row, %at, %zero
          : ($cache, $row, $at, $at) -> $y"""
    y = cache.copy()
    y[at : at + 1] = row
    inputs = {"cache": cache, "row": row, "at": np.array(at, np.int32)}
    return Case(body, inputs, {"y": y}, options={"donate": ["cache"]})


def relay(launches: int, scale: int) -> Case:
    """Each launch reads what other blocks of the last wrote, and overwrites what that one read."""
    y = x = indices((24 * scale, 24 * scale), "i32")
    body, last = "", "%x"
    for number in range(launches):
        name = "%y" if number == launches - 1 else f"%sum{number}"
        body += f"""
            %turned{number} = stablehlo.reverse {last}, dims = [0] : $x
            {name} = stablehlo.add %turned{number}, %x : $x"""
        y, last = y[::-1] + x, name
    return Case(body, {"x": x}, {"y": y}, options={"fusion": "off"})


def chain(shift: int, scale: int) -> Case:
    """Three launches with temporaries between them. Each `shift` gives other values."""
    x = indices((13 * scale, 70), "i32") + np.int32(shift)
    column = tensor(x.shape[1:], "i32")
    body = f"""
        %zero = stablehlo.constant dense<0> : tensor<i32>
        %sums = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [0]
          : ($x, tensor<i32>) -> {column}
        %spread = stablehlo.broadcast_in_dim %sums, dims = [1] : ({column}) -> $x
        %centred = stablehlo.subtract %x, %spread : $x
        %y = stablehlo.multiply %centred, %x : $x"""
    y: Array = (x - x.sum(0, np.int32)) * x
    return Case(body, {"x": x}, {"y": y}, options={"fusion": "off"})
