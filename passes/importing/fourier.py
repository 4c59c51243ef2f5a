"""Discrete Fourier transforms of any length, as matrix products and views.

With n = a * b, element j = b * j1 + j2 and frequency k = k1 + a * k2, the transform of n is a
transform of a along j1, a turn by the angle of j2 * k1 / n, and a transform of b along j2. A short
one is a product with its matrix. The transposes between them are index maps, and cost nothing. A
long prime length becomes a convolution, by Bluestein's identity, which two longer transforms do.

Nothing is scaled, and every table is computed in f64.
"""

from math import isqrt

import numpy as np

from ...dialects.support.constants import Array
from ...dialects.support.elements import dtype_of
from ...dialects.support.mlir import ir
from ...dialects.support.ops import shape_of
from .tensors import (
    apply,
    concatenate,
    constant,
    dot,
    element_of,
    expand,
    full,
    like,
    narrow,
    pad,
    reshape,
    reverse,
    transpose,
)

Pair = tuple[ir.Value, ir.Value | None]
"""The real part, and the imaginary one unless it is zero. They are of f32 or f64."""
_Both = tuple[ir.Value, ir.Value]

_LONGEST_MATRIX = 64
_LONGEST_PRIME_MATRIX = 512
"""Up to here a matrix costs less than the convolution."""


def fourier_transform(x: Pair, axis: int, is_inverse: bool, count: int | None = None) -> _Both:
    """Its first `count` frequencies, by default all."""
    shape = shape_of(x[0])
    count = shape[axis] if count is None else count
    if 0 in shape:
        zeros = full(0, (*shape[:axis], count, *shape[axis + 1 :]), element_of(x[0]))
        return zeros, zeros
    order = [at for at in range(len(shape)) if at != axis] + [axis]
    rows = transpose(x[0], order), x[1] and transpose(x[1], order)
    real, imaginary = _along_rows(rows, 1 if is_inverse else -1, count)
    back = np.argsort(order).tolist()
    return transpose(real, back), transpose(imaginary, back)


def real_inverse(half: Pair, axis: int, length: int) -> ir.Value:
    """The real signal whose first `length // 2 + 1` frequencies these are.

    The others mirror them. One that is its own mirror image is real, whatever is given.
    """
    (real, imaginary), paired = half, range(1, (length + 1) // 2)
    real = concatenate([real, reverse(narrow(real, axis, paired), [axis])], axis)
    if imaginary:
        inner, zero = narrow(imaginary, axis, paired), like(0, narrow(imaginary, axis, range(1)))
        middle = [zero] * (1 - length % 2)
        imaginary = concatenate(
            [zero, inner, *middle, apply("negate", reverse(inner, [axis]))], axis
        )
    return fourier_transform((real, imaginary), axis, is_inverse=True)[0]


def _along_rows(x: Pair, sign: int, count: int) -> _Both:
    *batch, length = shape_of(x[0])
    inner = max(n for n in range(1, isqrt(length) + 1) if length % n == 0)
    if length <= (_LONGEST_MATRIX if inner > 1 else _LONGEST_PRIME_MATRIX):
        return _times(x, _turns(length, count, sign / length), is_matrix=True)
    if inner == 1:
        return _by_convolution(x, sign, count)
    outer, swap = length // inner, [*range(len(batch)), len(batch) + 1, len(batch)]

    def swapped(part: ir.Value) -> ir.Value:
        return transpose(part, swap)

    real, imaginary = (part and swapped(reshape(part, (*batch, outer, inner))) for part in x)
    turned = _times(
        _along_rows((real, imaginary), sign, outer), _turns(inner, outer, sign / length)
    )
    done = _along_rows((swapped(turned[0]), swapped(turned[1])), sign, -(-count // outer))
    real, imaginary = (reshape(swapped(p), (*batch, shape_of(p)[-1] * outer)) for p in done)
    return _first(real, count), _first(imaginary, count)


def _by_convolution(x: Pair, sign: int, count: int) -> _Both:
    """j * k = (j² + k² - (k - j)²) / 2"""
    *batch, length = shape_of(x[0])
    size = 1 << (2 * length - 2).bit_length()
    chirp = np.exp(sign * 1j * np.pi * (np.arange(length) ** 2 % (2 * length)) / length)
    taps = np.concatenate([chirp, np.zeros(size - 2 * length + 1), chirp[:0:-1]]).conj()
    padding = [(0, 0, 0)] * len(batch) + [(0, size - length, 0)]
    real, imaginary = (pad(part, 0, padding) for part in _times(x, chirp))
    spectrum = _times(_along_rows((real, imaginary), -1, size), np.fft.fft(taps) / size)
    return _times(_along_rows(spectrum, 1, count), chirp[:count])


def _turns(rows: int, columns: int, fraction: float) -> Array:
    """Element (j, k) lies so many fractions of a circle round it: j * k. Zeros are exact."""
    steps = np.outer(np.arange(rows), np.arange(columns)) % round(1 / abs(fraction))
    turns = np.exp(2j * np.pi * fraction * steps)
    real, imaginary = (np.where(abs(part) < 1e-14, 0, part) for part in (turns.real, turns.imag))
    return np.asarray(real + 1j * imaginary)


def _times(x: Pair, table: Array, is_matrix: bool = False) -> _Both:
    """Along the last dimensions, element by element or as a product of matrices."""
    shape, element = shape_of(x[0]), element_of(x[0])
    cosines, sines = (
        constant(p.astype(dtype_of(element)), element) for p in (table.real, table.imag)
    )

    def times(part: ir.Value, factor: ir.Value) -> ir.Value:
        if is_matrix:
            return dot(part, factor, ([], []), ([len(shape) - 1], [0]), element)
        return apply("multiply", part, expand(factor, shape))

    real, imaginary = times(x[0], cosines), times(x[0], sines)
    if x[1] is None:
        return real, imaginary
    return apply("subtract", real, times(x[1], sines)), apply(
        "add", imaginary, times(x[1], cosines)
    )


def _first(part: ir.Value, count: int) -> ir.Value:
    return narrow(part, part.type.rank - 1, range(count))
