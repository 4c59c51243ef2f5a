"""Splitting a nest's `middle`, if it has too few rows to fill the machine, as in decoding.

Each part leaves its folds in memory as they stand, and a second launch merges them in order.
Parts have a fixed length, so the bits depend on the sizes alone.
"""

from collections.abc import Iterator
from typing import NamedTuple

from ...dialects.algebra.index import Dim, Index
from ...dialects.algebra.index_map import linearize
from ...dialects.algebra.size import ceil_div
from .nested import NestedProducts
from .products import digits_of
from .rewrites.running_maximum import Exponential, waits
from .stage import Stage, Store, size_of
from .terms import BufferRef, Load, Reduce, Term, apply, choose, postorder


class MiddleParts(NamedTuple):
    part: Dim
    stage: Stage
    """It stores each fold, at an address that moves with `part`. Its folds are still whole."""
    merge: Stage

    def in_batch(self, stage: Stage) -> tuple[NestedProducts, dict[Dim, Index]]:
        """With the parts as the slow digit of its batch; and the old dimensions in the new."""
        batch, *others = stage.dims
        both = Dim(batch.position, self.part.extent * batch.extent)
        digits = dict(digits_of(Index.of(both), (self.part, batch)))
        return NestedProducts(stage.substitute(digits, (both, *others))), digits


def middle_parts(
    nest: NestedProducts, length: int, exponential: Exponential | None, numbers: Iterator[int]
) -> MiddleParts:
    """No fold may wait for another, except in the exponential of a running maximum."""
    stage, (batch, rows, middle) = nest.stage, nest.dims
    folds = [fold for fold in stage.reductions if fold.over == (middle,)]
    part = Dim(max(stage.dims).position + 1, ceil_div(middle.extent, length))
    stores, loads = list[Store](), dict[Term, Term]()
    for fold in dict.fromkeys(sibling for each in folds for sibling in each.siblings):
        kept = part, batch, rows, *fold.dims.intersection(nest.columns)
        address = linearize([*map(Index.of, kept)], [dim.extent for dim in kept])
        stores.append(Store(BufferRef(next(numbers), size_of(kept), "scratch"), address, fold))
        loads[fold] = Load(fold.type, (), stores[-1].buffer, address, ())

    def merged(fold: Reduce) -> Term:
        elements = [loads[sibling] for sibling in fold.siblings]
        if exponential and waits(fold.elements[0], middle):
            [peak] = (x for x in folds if x in postorder(fold.elements))
            elements = [apply("arith.mulf", *elements, exponential(loads[peak], merged(peak)))]
        return Reduce(fold.type, (*fold.initial, *elements), (part,), fold.combiner, fold.position)

    merge, dims = stage.replacing({fold: merged(fold) for fold in folds}), (*stage.parallel, part)
    return MiddleParts(
        part, Stage(stage.dims, tuple(stores)), Stage(dims, merge.stores).renumbered(dims)
    )


def masked_to_part(parts: MiddleParts, length: int) -> NestedProducts:
    """A nest whose folds ignore all but their own part, by a mask that lets the rest be skipped.

    Each fold must have one result. It then starts from a value that changes nothing.
    """
    nest = NestedProducts(parts.stage)
    offset = Index.of(nest.dims.middle) - Index.of(parts.part) * length

    def inside(term: Term, nothing: Term) -> Term:
        return choose(offset, choose(length - 1 - offset, term, nothing), nothing)

    weights = {last.total: last.left for last in nest.lasts}

    def step(old: Term, operands: tuple[Term, ...]) -> Term:
        if old in weights:
            zero, product = operands
            pairs = zip(old.operands[1].operands, product.operands, strict=True)
            sides = (inside(new, zero) if x is weights[old] else new for x, new in pairs)
            operands = zero, product.rebuilt(tuple(sides), {})
        elif old in nest.totals:
            operands = operands[0], inside(operands[1], operands[0])
        return old.rebuilt(operands, {})

    return parts.in_batch(parts.stage.rewritten(step))[0]
