"""Splitting `middle` among blocks, each of which narrows its loop to its own part."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from .....dialects.algebra.index import Index
from ....kernel_ir.parts import middle_parts
from ....kernel_ir.stage import Stage
from ....kernel_ir.terms import substituted
from .form import NestForm


class Parts(NamedTuple):
    stage: Stage
    """What the first launch does, as a `partial` stage."""
    form: NestForm
    """The same with the parts in its batch."""
    merge: Stage


def in_parts(form: NestForm, length: int, numbers: Iterator[int]) -> Parts:
    """Of a form with one pass."""
    parts = middle_parts(form.nest, length, form.exponential, numbers)
    nest, digits = parts.in_batch(parts.stage)
    split = replace(
        form,
        nest=nest,
        wanted=form.wanted and substituted([form.wanted], digits)[0],
        part=(digits[parts.part], length),
    )
    stores = (store.substitute({parts.part: Index.of(0)}) for store in parts.stage.stores)
    return Parts(Stage(parts.stage.dims, tuple(stores), True), split, parts.merge)
