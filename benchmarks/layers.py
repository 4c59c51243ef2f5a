"""Seeded random layers of real sizes, as JAX functions. Each kind draws its shapes and types."""

import random
from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_FLOATS = "float32", "float32", "float16", "bfloat16"
_ANY_TYPE = "uint8", "int16", "float16", "float32", "float32", "int64"
_EXTENTS = 2, 3, 4, 7, 12, 16, 31, 48, 64, 77, 100, 128, 197, 256, 384, 777, 1024
_LEAST_ELEMENTS, _MOST_ELEMENTS = 1 << 18, 1 << 22


class Layer(NamedTuple):
    description: str
    function: Callable[..., Any]
    shapes: list[tuple[int, ...]]
    dtype: str
    moves_only: bool = False

    def arrays(self) -> list[Any]:
        """Small whole numbers, so that sums are exact in any order."""
        generator = np.random.default_rng(0)
        return [generator.integers(0, 4, shape).astype(self.dtype) for shape in self.shapes]


def random_layer(seed: int) -> Layer:
    draw = random.Random(seed)
    return draw.choice(_KINDS)(draw)


def _shape(draw: random.Random, *ranks: int) -> tuple[int, ...]:
    rank = draw.choice(ranks)
    while True:
        shape = tuple(draw.choices(_EXTENTS, k=rank))
        if _LEAST_ELEMENTS <= prod(shape) <= _MOST_ELEMENTS:
            return shape


def _move(
    draw: random.Random, what: str, function: Callable[..., Any], *shapes: tuple[int, ...]
) -> Layer:
    return Layer(what, function, list(shapes), draw.choice(_ANY_TYPE), moves_only=True)


def _transpose(draw: random.Random) -> Layer:
    shape = _shape(draw, 2, 3, 4)
    while (order := draw.sample(range(len(shape)), len(shape))) == sorted(order):
        pass
    return _move(draw, f"transpose {order}", lambda x: x.transpose(order), shape)


def _strided_slice(draw: random.Random) -> Layer:
    shape = _shape(draw, 2, 3)
    steps = [*draw.choices((1, 1, 2), k=len(shape) - 1), draw.choice((2, 2, 3, 4, -1))]
    places = tuple(slice(None, None, step) for step in steps)
    return _move(draw, f"steps of {steps}", lambda x: x[places], shape)


def _space_to_depth(draw: random.Random) -> Layer:
    step, side = draw.choice((2, 2, 3, 4)), draw.choice((56, 80, 112, 159))
    planes, is_inverse = draw.choice((3, 12, 32)), draw.random() < 0.3
    image, deep = (planes, side * step, side * step), (planes, step, step, side, side)
    if is_inverse:
        return _move(draw, "depth to space", lambda x: x.transpose(0, 3, 1, 4, 2), deep)
    parts = [
        (slice(None), slice(y, None, step), slice(x, None, step)) for y, x in np.ndindex(deep[1:3])
    ]
    return _move(
        draw, f"space to depth by {step}", lambda x: jnp.concat([x[p] for p in parts]), image
    )


def _pad(draw: random.Random) -> Layer:
    shape, mode = _shape(draw, 2, 3, 4), draw.choice(("constant", "constant", "edge", "reflect"))
    widths = [(min(draw.choice((0, 0, 1, 3)), extent - 1),) * 2 for extent in shape[:-1]]
    widths.append((draw.randint(0, 1), 1))
    return _move(draw, f"{mode} pad {widths}", lambda x: jnp.pad(x, widths, mode), shape)


def _concat(draw: random.Random) -> Layer:
    widths = draw.choices(
        draw.choice(((1,), (1, 2, 3), (3, 5, 8), (16, 40))), k=draw.randint(2, 24)
    )
    rows = draw.randint(_LEAST_ELEMENTS, _MOST_ELEMENTS) // sum(widths)
    shapes = ((rows, width) for width in widths)
    return _move(draw, "concat of columns", lambda *x: jnp.concat(x, axis=1), *shapes)


def _roll(draw: random.Random) -> Layer:
    shape = _shape(draw, 2, 3, 4)
    axis = draw.randrange(len(shape))
    shift = draw.randrange(1, shape[axis])
    return _move(draw, f"roll by {shift} along {axis}", lambda x: jnp.roll(x, shift, axis), shape)


def _along_an_axis(draw: random.Random) -> Layer:
    functions: dict[str, Callable[..., Any]] = {"softmax": jax.nn.softmax, "cumsum": jnp.cumsum}
    functions |= {"sum": jnp.sum, "max": jnp.max, "argmax": jnp.argmax, "variance": jnp.var}
    shape, name = _shape(draw, 2, 3, 4), draw.choice(list(functions))
    axis, dtype = (
        draw.randrange(len(shape)),
        "float32" if name == "cumsum" else draw.choice(_FLOATS),
    )
    return Layer(f"{name} along {axis}", lambda x: functions[name](x, axis), [shape], dtype)


def _window(draw: random.Random) -> Layer:
    side, channels = draw.choice((14, 28, 56, 75, 112)), draw.choice((16, 24, 32, 96, 144))
    size, step, last = draw.choice((3, 3, 5, 7)), draw.choice((1, 1, 2)), draw.random() < 0.5

    def image(spatial: int, depth: int) -> tuple[int, ...]:
        return (1, spatial, spatial, depth) if last else (1, depth, spatial, spatial)

    def pool(x: Any) -> Any:
        return jax.lax.reduce_window(
            x, -np.inf, jax.lax.max, image(size, 1), image(step, 1), "SAME"
        )

    names, what = "NHWC" if last else "NCHW", f"{size}x{size} by {step}"
    if not (group := draw.choice((0, 1, 1, 4, 8))):
        return Layer(f"max pool {what}", pool, [image(side, channels)], "float32")

    def convolve(x: Any, w: Any) -> Any:
        numbers, groups = (names, "OIHW", names), channels // group
        return jax.lax.conv_general_dilated(x, w, (step,) * 2, "SAME", None, None, numbers, groups)

    shapes = [image(side, channels), (channels, group, size, size)]
    return Layer(f"convolution {what} in groups of {group}", convolve, shapes, "float32")


def _thin_product(draw: random.Random) -> Layer:
    k, n, m = *_shape(draw, 2), draw.choice((1, 1, 2, 5))
    left, right = draw.choice((("mk", "kn"), ("mk", "nk"), ("kn", "km")))
    shapes = [tuple({"m": m, "k": k, "n": n}[x] for x in side) for side in (left, right)]
    formula = f"{left},{right}->mn"
    return Layer(formula, lambda a, b: jnp.einsum(formula, a, b), shapes, "float32")


_KINDS = (
    *(_transpose, _transpose, _strided_slice, _space_to_depth, _pad, _concat, _roll),
    *(_along_an_axis, _along_an_axis, _window, _thin_product),
)
