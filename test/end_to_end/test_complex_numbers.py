"""StableHLO's complex numbers and FFTs, against NumPy in f64."""

import numpy as np
import pytest

import ongrain

from .text import normal

jax = pytest.importorskip("jax")

TURNS = np.exp(1j * np.arange(3 * 70).reshape(3, 70)).astype("c8")
TURNS_IN_TEXT = np.array([1 + 2j, -0.1j, 1e-30], "c8")[:, None]


def arithmetic(xp, x, y):
    z, w = x + 1j * y, xp.exp(y * (0.5 - 2j)) * TURNS
    moved = xp.concatenate([z[:, ::-2], xp.pad(w.conj(), [(0, 0), (1, 2)])], 1).T[np.array([40, 3])]
    return [
        xp.where(x > 0, z / w, xp.log(z) - TURNS_IN_TEXT),
        z @ w.T,
        (moved * xp.arange(3, dtype=z.dtype)).sum(0),
        abs(z * 1e30) / 1e30 + xp.angle(w) + (z == x + 1j * abs(y)),
    ]


def transforms(xp, x, y):
    z = x + 1j * y
    return [xp.fft.ifft2(z), xp.fft.irfft2(xp.fft.rfft2(x) * z[:, :36]), xp.fft.irfft(z, 9)]


def parts(results):
    return [part for z in results for part in (z.real, z.imag)]


@pytest.mark.parametrize("function", [arithmetic, pytest.param(transforms, marks=pytest.mark.slow)])
def test_within_a_function(run, function):
    x, y = normal(2, 3, 70)
    source = jax.jit(lambda *xy: parts(function(jax.numpy, *xy))).lower(x, y).as_text()
    expected = parts(function(np, x.astype("f8"), y.astype("f8")))
    for ours, theirs in zip(run(source, x, y), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda x: jax.numpy.tanh(x * 1j).real + jax.numpy.sort(x + 1j).imag,
            "(?s)tanh is not supported on complex.*sort",
        ),
        (
            lambda x: jax.lax.fori_loop(0, 9, lambda _, z: z * z, x * 1j).real,
            "while is not supported on complex",
        ),
        (lambda x: x * 1j, "complex<f32> are not supported\n(.*\n)*note: pass and return the real"),
    ],
)
def test_what_is_refused(function, message):
    with pytest.raises(ongrain.CompileError, match=message):
        ongrain.compile(jax.jit(function).lower(normal(5)).as_text(), target="cpu")
