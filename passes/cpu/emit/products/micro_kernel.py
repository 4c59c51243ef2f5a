"""The micro-kernel: a tile of sums that stays in registers while K goes by.

Each step loads the right operand in vectors, broadcasts one element of the left for each row, and
multiplies and adds. It is the same on every processor, but for the sizes of tile and vector.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import permutations
from math import gcd

from .....dialects.algebra.index import Dim, Index
from .....dialects.algebra.size import known_divisor
from .....dialects.panel import Axis
from .....dialects.support.elements import element_bytes
from .....dialects.support.mlir import ir
from ....arithmetic.arith import scalar_type
from ....emit.builder import Builder
from ....kernel_ir.products import Product
from ....kernel_ir.terms import Apply, Load, Term, postorder
from ...schedule.matrices import UNROLLED, has_right_first, varies_within
from ..function import Values
from ..lanes import Lanes
from ..shuffles import resized
from .dots import add_dot, dot_of
from .ranges import LoopRange, Place

_UNROLL, _SHORTEST_SCALED_RUN = 4, 16


def lanes_at(dims: Sequence[Dim], place: Place, given: dict[Term, ir.Value] | None = None) -> Lanes:
    """Evaluates terms at every point of a small box."""
    function = place[0].function
    box = [function.lane(each.length) for each in place]
    point = {d: s.start + Index.of(x) for d, s, x in zip(dims, place, box, strict=True)}
    return Lanes(function, point, box, given)


def multiply(
    dims: Sequence[Dim],
    product: Product,
    place: Place,
    runs: Sequence[int],
    each_iteration: Callable[[Place], None],
    is_symmetric: bool = False,
) -> list[tuple[Place, ir.Value]]:
    """The sums of a tile, register by register. Only K may stop short.

    If it is symmetric, they have the same bits whichever operand is on the right.
    """
    (batch, rows, columns, k), function = place, place[0].function
    builder, left = function.builder, product.left
    right, scale, scaled_run = _without_scale(
        product.right, dims[Axis.K], [] if is_symmetric else runs
    )
    element = product.total.elements[0]
    dot = dot_of(element)
    step_sum = partial(add_dot, function, dot) if dot else partial(multiply_add, builder)
    order = -1 if dot and has_right_first(element, dims) else 1
    vectors = columns.unrolled(function.cpu.vector_bytes // element_bytes(left.type))
    # LLVM keeps only powers of two in one register.
    widths = [1 << (vector.length - 1).bit_length() for vector in vectors]
    whole = known_divisor(runs[0], 0 if k.end is None else k.end)
    unroll = whole if runs[0] <= UNROLLED else gcd(whole, _UNROLL)
    if dot:  # LLVM would regroup the sums of several steps, and spill them.
        unroll = 1

    def along_columns(term: Term, step: LoopRange) -> Values:
        values = (lanes_at(dims, (batch, rows.first, x, step)).value(term) for x in vectors)
        return [resized(builder, x, width) for x, width in zip(values, widths, strict=True)]

    def steps(along: LoopRange, sums: Values) -> Values:
        each_iteration((batch, rows, columns, along))
        for step in along.unrolled(1):
            rights = along_columns(right, step)
            before, sums = iter(sums), []
            for row in rows.unrolled(1):
                scalar = lanes_at(dims, (batch, row, columns.first, step)).value(left)
                for vector, width in zip(rights, widths, strict=True):
                    repeated = resized(builder, scalar, width)
                    sums.append(step_sum(*(repeated, vector)[::order], next(before)))
        return sums

    zeros = [resized(builder, builder.zero(left.type), width) for width in widths] * rows.length
    sizes = [unroll, *(run for run in runs if run < k.length)]
    if scale is None:
        sums = nested_loops(k, sizes, steps, zeros)
    else:

        def scaled(along: LoopRange, sums: Values) -> Values:
            own = nested_loops(
                along, [size for size in sizes if size < scaled_run] or [1], steps, zeros
            )
            scales = along_columns(scale, along.first) * rows.length
            return [*map(partial(multiply_add, builder), own, scales, sums)]

        sums = nested_loops(
            k, [scaled_run, *(size for size in sizes if size > scaled_run)], scaled, zeros
        )
    places = ((batch, row, x, k.first) for row in rows.unrolled(1) for x in vectors)
    return [(at, resized(builder, x, at[2].length)) for at, x in zip(places, sums, strict=True)]


def _without_scale(operand: Term, k: Dim, runs: Sequence[int]) -> tuple[Term, Term | None, int]:
    """Small integers, their scale, and the run of K that shares it, to whose sum it is applied."""
    is_product = isinstance(operand, Apply) and operand.name == "arith.mulf"
    for codes, scale in permutations(operand.operands if is_product else (), 2):
        are_integers = all(
            isinstance(x.type, ir.IntegerType) or not varies_within(x, k, _SHORTEST_SCALED_RUN)
            for x in postorder([codes])
            if isinstance(x, Load)
        )
        for run in (run for run in reversed(runs) if run >= _SHORTEST_SCALED_RUN and are_integers):
            if k.extent % run == 0 and not varies_within(scale, k, run):
                return codes, scale, run
    return operand, None, 1


def nested_loops(
    along: LoopRange,
    sizes: Sequence[int],
    body: Callable[[LoopRange, Values], Values],
    sums: Values,
) -> Values:
    """A loop for each size, the last one outermost."""
    if not sizes:
        return body(along, sums)
    return along.fold(sizes[-1], lambda part, now: nested_loops(part, sizes[:-1], body, now), sums)


def multiply_add(builder: Builder, a: ir.Value, b: ir.Value, total: ir.Value) -> ir.Value:
    if isinstance(scalar_type(total.type), ir.IntegerType):
        return builder.arith("addi", total, builder.arith("muli", a, b))
    return builder.op("llvm.intr.fmuladd", [a, b, total], total.type)
