"""StableHLO's three batch norms, by their definitions."""

from collections.abc import Sequence
from math import prod

from ....dialects.support.mlir import ir
from ....dialects.support.ops import shape_of
from ..tensors import apply, broadcast, combining, convert, like, reduce
from .indexed import as_results


def expand_batch_norm_inference(op: ir.OpView) -> Sequence[ir.Value]:
    value, scale, offset, mean, variance = op.operands
    return [_Features(op).normalized(value, scale, offset, mean, variance)]


def expand_batch_norm_training(op: ir.OpView) -> Sequence[ir.Value]:
    features, (value, scale, offset) = _Features(op), _widened(op)
    mean = features.mean(value)
    centred = features.apply("subtract", value, mean)
    variance = features.mean(features.apply("multiply", centred, centred))
    normalized = features.normalized(value, scale, offset, mean, variance)
    return as_results([normalized, mean, variance], op)


def expand_batch_norm_grad(op: ir.OpView) -> Sequence[ir.Value]:
    features, (value, scale, mean, variance, gradient) = _Features(op), _widened(op)
    apply, deviation = features.apply, features.deviation(variance)
    standard = apply("divide", apply("subtract", value, mean), deviation)
    weighted = apply("multiply", gradient, standard)
    direct = apply("subtract", gradient, features.mean(gradient))
    net = apply("subtract", direct, apply("multiply", standard, features.mean(weighted)))
    scaled = apply("multiply", net, apply("divide", scale, deviation))
    return as_results([scaled, features.total(weighted), features.total(gradient)], op)


def _widened(op: ir.OpView) -> list[ir.Value]:
    """Its operands, in f32 at least: an f16 could hold neither a batch's size nor its sum."""
    is_narrow = op.operands[0].type.element_type.width < 32
    return [convert(x, ir.F32Type.get()) if is_narrow else x for x in op.operands]


class _Features:
    def __init__(self, op: ir.OpView) -> None:
        self._shape, self._axis = shape_of(op.operands[0]), op.attributes["feature_index"].value
        self._others = [axis for axis in range(len(self._shape)) if axis != self._axis]
        self._epsilon = op.attributes["epsilon"].value

    def apply(self, name: str, left: ir.Value, right: ir.Value) -> ir.Value:
        """The right operand may have one value for each feature."""
        if shape_of(right) != shape_of(left):
            right = broadcast(right, self._shape, [self._axis])
        return apply(name, left, right)

    def total(self, value: ir.Value) -> ir.Value:
        return reduce([value], [0], self._others, combining("add"))[0]

    def mean(self, value: ir.Value) -> ir.Value:
        count = prod(self._shape[axis] for axis in self._others)
        return self.apply("divide", total := self.total(value), like(count, total))

    def deviation(self, variance: ir.Value) -> ir.Value:
        widened = self.apply("add", variance, like(self._epsilon, variance))
        return apply("sqrt", widened)

    def normalized(
        self, value: ir.Value, scale: ir.Value, offset: ir.Value, mean: ir.Value, variance: ir.Value
    ) -> ir.Value:
        deviation = self.deviation(variance)
        steps = {"subtract": mean, "divide": deviation, "multiply": scale, "add": offset}
        for name, operand in steps.items():
            value = self.apply(name, value, operand)
        return value
