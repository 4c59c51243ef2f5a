"""Short ways to write a graph by hand, to feed it, and to measure it."""

import re
from functools import cache

import numpy as np

import ongrain


def function(arguments, body, element="f32"):
    """`<2x3>` is short for `tensor<2x3xf32>`, and `<>` for `tensor<f32>`. The body returns."""
    results = body.rpartition(":")[2].strip()
    text = f"func.func @main({arguments}) -> ({results}) {{\n{body}\n}}"
    text = re.sub(r"(?<!\w)<((?:\d+x)*\d+)>", rf"tensor<\1x{element}>", text)
    return text.replace("<>", f"tensor<{element}>")


def sized(*shape):
    return f"<{'x'.join(map(str, shape))}>"


def concatenate(names, shapes, axis):
    whole = list(shapes[0])
    whole[axis] = sum(shape[axis] for shape in shapes)
    types = ", ".join(sized(*shape) for shape in shapes)
    return f"stablehlo.concatenate {', '.join(names)}, dim = {axis} : ({types}) -> {sized(*whole)}"


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(dtype, copy=False)


def counted(*shapes):
    """Arrays of f32 in which no two elements are equal, up to 2**24 of them."""
    sizes = [int(np.prod(shape)) for shape in shapes]
    parts = np.split(np.arange(sum(sizes), dtype=np.float32), np.cumsum(sizes)[:-1])
    return [part.reshape(shape).copy() for part, shape in zip(parts, shapes, strict=True)]


def assert_same_bits(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    bits = f"u{expected.itemsize}"
    if not np.array_equal(actual.view(bits), expected.view(bits)):  # Much the quicker.
        np.testing.assert_array_equal(actual.view(bits), expected.view(bits))


@cache
def for_gpu(source):
    return ongrain.compile(source, target="cuda")


@cache
def count(program, blocks=509):
    """Each launch's counters. A prime sample does not fall in step with the tiles or the stages."""
    arrays = [np.zeros(spec.shape, spec.dtype) for spec in program.inputs]
    return program.simulate(*arrays, blocks=blocks).kernels
