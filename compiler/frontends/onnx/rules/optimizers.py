"""The standard's optimizers. Each takes a rate, a count of steps, and lists of equal length."""

from collections.abc import Callable, Sequence

from ..node import Node, rule
from ..tensor import Tensor, apply, where

_DOMAIN = "ai.onnx.preview.training"


def _for_each(node: Node, states: int, step: Callable[..., Sequence[Tensor]]) -> tuple[Tensor, ...]:
    """`step` takes the rate, the count, a parameter, its gradient and its states."""
    rate, count, *rest = node.inputs
    parameters, decay, rows = len(rest) // (2 + states), node.attribute("norm_coefficient"), []
    for x, gradient, *state in (rest[n::parameters] for n in range(parameters)):
        rows.append(
            step(rate.astype(x.dtype), count.astype(x.dtype), x, x * decay + gradient, *state)
        )
    return tuple(each for column in zip(*rows, strict=True) for each in column)


@rule(f"{_DOMAIN}.Adagrad")
def _adagrad(node: Node) -> tuple[Tensor, ...]:
    decay, epsilon = node.attributes("decay_factor", "epsilon").values()

    def step(rate: Tensor, count: Tensor, x: Tensor, g: Tensor, squares: Tensor) -> list[Tensor]:
        squares += g * g
        return [x - rate / (1 + count * decay) * g / (apply("sqrt", squares) + epsilon), squares]

    return _for_each(node, 1, step)


@rule(f"{_DOMAIN}.Adam")
def _adam(node: Node) -> tuple[Tensor, ...]:
    alpha, beta, epsilon, decay = node.attributes(
        "alpha", "beta", "epsilon", "norm_coefficient_post"
    ).values()

    def step(
        rate: Tensor, count: Tensor, x: Tensor, g: Tensor, v: Tensor, h: Tensor
    ) -> list[Tensor]:
        v, h = v * alpha + g * (1 - alpha), h * beta + g * g * (1 - beta)
        unbiased = apply("sqrt", 1 - apply("power", beta, count)) / (
            1 - apply("power", alpha, count)
        )
        change = where(count > 0, rate * unbiased, rate) * v / (apply("sqrt", h) + epsilon)
        return [(x - change) * (1 - decay), v, h]

    return _for_each(node, 2, step)


@rule(f"{_DOMAIN}.Momentum")
def _momentum(node: Node) -> tuple[Tensor, ...]:
    alpha, beta = node.attributes("alpha", "beta").values()
    looks_ahead = node.choice("mode", {"standard": False, "nesterov": True})

    def step(rate: Tensor, count: Tensor, x: Tensor, g: Tensor, v: Tensor) -> list[Tensor]:
        v = v * alpha + where(count > 0, g * beta, g)
        return [x - rate * (g + v * alpha if looks_ahead else v), v]

    return _for_each(node, 1, step)
