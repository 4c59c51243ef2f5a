"""Reductions, windows and products."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....dialects.algebra.index_map import Shape
from ....dialects.algebra.size import Size, is_symbolic
from ....dialects.support.constants import dense_attribute
from ....dialects.support.elements import integer
from ....dialects.support.mlir import ir, stablehlo
from ....dialects.support.ops import create, shape_of, tensor_type, types_of
from ...support.regions import Body, Region, add_region
from ..extents import (
    any_symbolic,
    current,
    require_at_least,
    require_equal,
)
from ..indexed.building import along
from .basic import (
    SKIPS_ZEROS,
    SYMBOLIC,
    Operand,
    apply,
    array,
    as_scalar,
    build_op,
    conformed,
    element_of,
    of_one_shape,
    result_type,
    spread_of,
)


@dataclass(frozen=True)
class Slide:
    """How a window moves along one dimension."""

    size: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        return (self.size - 1) * self.dilation + 1

    def count(self, extent: int) -> int:
        return (self.before + extent + self.after - self.reach) // self.stride + 1


def window_along(rank: int, axis: int, size: int, before: int) -> list[Slide]:
    """One window for each element, which starts so many places before it."""
    slide = Slide(size, before=before, after=size - 1 - before)
    return [slide if at == axis else Slide() for at in range(rank)]


def edges_attribute(edges: Any) -> ir.Attribute:
    """A window's padding, from the amounts before and after each dimension."""
    return dense_attribute(np.array(edges, np.int64), integer(64))


def combining(name: str) -> Body:
    return lambda left, right: [apply(name, left, right)]


def reduce(
    values: Sequence[ir.Value], starts: Sequence[Operand], axes: Sequence[int], body: Region
) -> list[ir.Value]:
    """Of several tensors together. The body takes an element of each, twice."""
    values = of_one_shape(values)
    shape = [extent for axis, extent in enumerate(shape_of(values[0])) if axis not in axes]
    return _reduction("reduce", values, starts, shape, body, dimensions=array(sorted(axes)))


def reduce_window(
    values: Sequence[ir.Value], starts: Sequence[Operand], slides: Sequence[Slide], body: Region
) -> list[ir.Value]:
    """The starts are also the padding."""
    values = of_one_shape(values)
    shape = window_counts(slides, shape_of(values[0]))
    window = amounts(
        window_dimensions=[slide.size for slide in slides],
        window_dilations=[slide.dilation for slide in slides],
    )
    return _reduction("reduce_window", values, starts, shape, body, **window, **_steps(slides))


def sort(values: Sequence[ir.Value], axis: int, precedes: Body) -> list[ir.Value]:
    """Stable. The body takes two elements of the first tensor, then two of the next."""
    values = of_one_shape(values)
    op = create("stablehlo.sort", values, types_of(values), 1, dimension=axis, is_stable=True)
    return with_body(op, [element_of(value) for value in values for _ in "lr"], precedes)


def dot_axes(op: ir.OpView) -> tuple[list[list[int]], list[list[int]]]:
    """Of a dot_general: its `batched` and `summed`, as `dot` takes them."""
    axes = stablehlo.DotDimensionNumbers(op.attributes["dot_dimension_numbers"])
    return (
        [axes.lhs_batching_dimensions, axes.rhs_batching_dimensions],
        [axes.lhs_contracting_dimensions, axes.rhs_contracting_dimensions],
    )


def dot(
    left: ir.Value,
    right: ir.Value,
    batched: Sequence[Sequence[int]],
    summed: Sequence[Sequence[int]],
    element: ir.Type,
) -> ir.Value:
    """`batched` and `summed` each list axes of the left, and then the matching ones of the right.

    The result has the batch's dimensions, the left's others, and the right's others.
    """
    for axes, role in (batched, "batches"), (summed, "summed dimensions"):
        for own, other in zip(*axes, strict=True):
            require_equal(shape_of(left)[own], shape_of(right)[other], f"as a product's {role}")
            right = conformed(right, along(shape_of(right), other, shape_of(left)[own]))
    shapes = shape_of(left), shape_of(right)
    shape = [shapes[0][axis] for axis in batched[0]]
    for own, batch, sums in zip(shapes, batched, summed, strict=True):
        shape += [n for axis, n in enumerate(own) if axis not in batch and axis not in sums]
    numbers = stablehlo.DotDimensionNumbers.get(*map(list, (*batched, *summed)))
    return build_op("dot_general", [left, right], shape, element, dot_dimension_numbers=numbers)


def convolution(
    image: ir.Value,
    filters: ir.Value,
    slides: Sequence[Slide],
    groups: int,
    element: ir.Type,
    spread: Sequence[int] = (),
) -> ir.Value:
    """Of [batch, feature, place...] by [filter, feature of a group, tap...].

    With a `spread` it is a transposed one: the image's elements lie so many places apart, and a
    tap between or beyond them adds nothing, even if its weight is not finite.
    """
    features = shape_of(image)[1], shape_of(filters)[1] * groups
    require_equal(*features, "as the features of a convolution's image and of its filters")
    batch, _, *extents = shape_of(image)
    marks = {SKIPS_ZEROS: ir.UnitAttr.get()} if spread else {}
    spread = spread or [1] * len(extents)
    counts = window_counts(slides, list(map(spread_of, extents, spread)))
    places = list(range(2, 2 + len(slides)))
    return build_op(
        "convolution",
        [image, filters],
        (batch, shape_of(filters)[0], *counts),
        element,
        dimension_numbers=stablehlo.ConvDimensionNumbers.get(
            0, 1, places, 1, 0, places, 0, 1, places
        ),
        feature_group_count=int(groups),
        batch_group_count=1,
        **amounts(lhs_dilation=spread, rhs_dilation=[slide.dilation for slide in slides]),
        **_steps(slides),
        **marks,
    )


def window_counts(slides: Sequence[Slide], extents: Sequence[Size]) -> Shape:
    counts = [slide.count(n) for slide, n in zip(slides, extents, strict=True)]
    for count in counts:
        require_at_least(count, 0, "since it counts the places where a window fits")
    return current(counts)


def _steps(slides: Sequence[Slide]) -> dict[str, Any]:
    edges = [amount for slide in slides for amount in (slide.before, slide.after)]
    return amounts(window_strides=[slide.stride for slide in slides], padding=edges)


def amounts(**lists: Sequence[Size]) -> dict[str, Any]:
    """As attributes of a window or a gather."""
    attributes: dict[str, Any] = {}
    for name, sizes in lists.items():
        if any_symbolic(sizes := current(sizes)):
            attributes[SYMBOLIC + name] = sizes
            sizes = [int(name != "padding") if is_symbolic(n) else n for n in sizes]
        is_pairs = name == "padding"
        attributes[name] = edges_attribute(np.reshape(sizes, (-1, 2))) if is_pairs else array(sizes)
    return attributes


def _reduction(
    name: str,
    values: Sequence[ir.Value],
    starts: Sequence[Operand],
    shape: Sequence[int],
    body: Region,
    **attributes: Any,
) -> list[ir.Value]:
    initial = [as_scalar(start, value) for start, value in zip(starts, values, strict=True)]
    elements = list(map(element_of, values))
    types = [result_type(shape, element) for element in elements]
    op = create(f"stablehlo.{name}", [*values, *initial], types, 1, **attributes)
    return with_body(op, elements * 2, body)


def with_body(op: ir.OpView, elements: Sequence[ir.Type], body: Region) -> list[ir.Value]:
    add_region(op, [tensor_type((), element) for element in elements], body, "stablehlo.return")
    return list(op.results)
