"""Splitting `middle` among blocks, for a nest with too few rows to fill the GPU, as in decoding.

Each part leaves its folds in memory as they stand, and a second launch merges them in order.
Parts have a fixed length, so the bits depend on the sizes alone.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from .....dialects.algebra.index import Dim, Index
from .....dialects.algebra.index_map import linearize
from .....dialects.algebra.size import ceil_div
from ....kernel_ir.nested import NestedProducts
from ....kernel_ir.products import digits_of
from ....kernel_ir.stage import Stage, Store, size_of
from ....kernel_ir.terms import BufferRef, Load, Reduce, Term, apply, substituted
from .form import NestForm


class Parts(NamedTuple):
    stage: Stage
    """What the first launch does, as a `partial` stage."""
    form: NestForm
    """The same with the parts in its batch."""
    merge: Stage


def in_parts(form: NestForm, length: int, numbers: Iterator[int]) -> Parts:
    """Of a form with one pass."""
    stage, (batch, rows, middle) = form.nest.stage, form.nest.dims
    part = Dim(max(stage.dims).position + 1, ceil_div(middle.extent, length))
    stores, loads = list[Store](), dict[Term, Term]()
    for fold in dict.fromkeys(sibling for each in form.passes[0] for sibling in each.siblings):
        kept = part, batch, rows, *fold.dims & {form.columns}
        address = linearize([*map(Index.of, kept)], [dim.extent for dim in kept])
        stores.append(Store(BufferRef(next(numbers), size_of(kept), "scratch"), address, fold))
        loads[fold] = Load(fold.type, (), stores[-1].buffer, address, ())

    def merged(fold: Reduce) -> Term:
        elements = [loads[sibling] for sibling in fold.siblings]
        if form.exponential and form.peak and form.is_rescaled(fold):
            decay = form.exponential(loads[form.peak], merged(form.peak))
            elements = [apply("arith.mulf", *elements, decay)]
        return Reduce(fold.type, (*fold.initial, *elements), (part,), fold.combiner, fold.position)

    merge = stage.replacing({fold: merged(fold) for fold in form.passes[0]})
    dims = *stage.parallel, part
    both = Dim(batch.position, part.extent * batch.extent)
    digits = digits_of(Index.of(both), (part, batch))
    first = Stage(stage.dims, tuple(stores))
    split = replace(
        form,
        nest=NestedProducts(first.substitute(digits, (both, *stage.dims[1:]))),
        wanted=form.wanted and substituted([form.wanted], digits)[0],
        part=(digits[part], length),
    )
    partial = Stage(stage.dims, tuple(x.substitute({part: Index.of(0)}) for x in stores), True)
    return Parts(partial, split, Stage(dims, merge.stores).renumbered(dims))
