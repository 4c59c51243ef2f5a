"""Elementwise work, transposes and concats."""

import numpy as np

from ..case import Case, indices, integers, tensor


def negation(scale: int) -> Case:
    """The least that a launch can do, whatever the scale."""
    x = indices((3, 7), "i32")
    return Case("%y = stablehlo.negate %x : $x", {"x": x}, {"y": -x})


def broadcasts(scale: int) -> Case:
    x = indices((67 * scale, 132), "f32")
    row, column = integers(x.shape[1:], "f32", -3, 3), integers(x.shape[:1], "f32", -99, 99)
    body = """
        %rows = stablehlo.broadcast_in_dim %row, dims = [1] : ($row) -> $x
        %columns = stablehlo.broadcast_in_dim %column, dims = [0] : ($column) -> $x
        %scaled = stablehlo.multiply %x, %rows : $x
        %y = stablehlo.maximum %scaled, %columns : $x"""
    y = np.maximum(x * row, column[:, None])
    return Case(body, {"x": x, "row": row, "column": column}, {"y": y})


def integer_arithmetic(element: str, scale: int) -> Case:
    x = indices((29 * scale, 67), element) * -1_000_003
    d = integers(x.shape, element, 1, 30)
    body = """
        %q = stablehlo.divide %x, %d : $x
        %r = stablehlo.remainder %x, %d : $x
        %s = stablehlo.shift_right_arithmetic %x, %d : $x
        %square = stablehlo.multiply %x, %x : $x"""
    r = np.fmod(x, d)
    return Case(body, {"x": x, "d": d}, {"q": (x - r) // d, "r": r, "s": x >> d, "square": x * x})


def transpose(element: str, shape: tuple[int, ...], order: tuple[int, ...], scale: int) -> Case:
    x = indices((shape[0] * scale, *shape[1:]), element)
    body = f"%y = stablehlo.transpose %x, dims = {list(order)} : ($x) -> $y"
    return Case(body, {"x": x}, {"y": np.ascontiguousarray(x.transpose(order))})


def transposed_sum(shape: tuple[int, int], scale: int) -> Case:
    x = indices((shape[0] * scale, shape[1]), "i32")
    z = indices(x.shape[::-1], "i32") * -3
    body = """
        %t = stablehlo.transpose %x, dims = [1, 0] : ($x) -> $z
        %y = stablehlo.add %t, %z : $z"""
    return Case(body, {"x": x, "z": z}, {"y": z + x.T})


def concat(rows: int, widths: tuple[int, int], scale: int) -> Case:
    a, b = indices((rows * scale, widths[0]), "i32"), ~indices((widths[1], rows * scale), "i32")
    body = f"""
        %t = stablehlo.transpose %b, dims = [1, 0] : ($b) -> {(t := tensor(b.T.shape, "i32"))}
        %y = stablehlo.concatenate %a, %t, dim = 1 : ($a, {t}) -> $y"""
    return Case(body, {"a": a, "b": b}, {"y": np.ascontiguousarray(np.hstack([a, b.T]))})


def padded_slice(scale: int) -> Case:
    x = indices((53 * scale, 150), "i16")
    part = tensor(x[1:, 3::2].shape, "i16")
    body = f"""
        %part = stablehlo.slice %x [1:{len(x)}, 3:150:2] : ($x) -> {part}
        %back = stablehlo.reverse %part, dims = [1] : {part}
        %fill = stablehlo.constant dense<-1> : tensor<i16>
        %y = stablehlo.pad %back, %fill, low = [2, 1], high = [0, 5], interior = [0, 0]
          : ({part}, tensor<i16>) -> $y"""
    y = np.pad(x[1:, 3::2][:, ::-1], ((2, 0), (1, 5)), constant_values=-1)
    return Case(body, {"x": x}, {"y": y})


def other_strides(scale: int) -> Case:
    """The argument is not laid out as the program was compiled for, so the runtime converts it."""
    x = np.asfortranarray(indices((19 * scale, 5, 33), "i32"))
    return Case("%y = stablehlo.negate %x : $x", {"x": x}, {"y": np.ascontiguousarray(-x)})
