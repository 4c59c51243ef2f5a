"""The ops of a would-be kernel, with a key that is equal for the same ops in another layer.

Tracing is the dearest step in describing a kernel, and a model's layers repeat. So a description is
looked up first, by what the ops are and how they are wired, whichever tensors they are applied to.
"""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.support.memo import interned
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, name_of, terminator_of, types_of
from ..analysis.graph import is_constant, is_placeholder, is_work, through_views


@dataclass(frozen=True)
class Work:
    ops: Container[ir.OpView]
    inputs: Sequence[ir.Value]
    """The tensors that it may read from memory."""
    results: Sequence[ir.Value]
    structure: object
    """Where this is equal, so are the ops, and inputs and results correspond by position."""

    @cached_property
    def key(self) -> object:
        """With which of its inputs are constants, since those can be laid out ahead."""
        return self.structure, *map(is_constant, self.inputs)


class Form(NamedTuple):
    """One op, apart from the tensors that it is applied to."""

    structure: object
    sources: list[ir.Value]
    results: list[ir.Value]


def form_of(op: ir.OpView) -> Form:
    sources: list[ir.Value] = []
    local: dict[ir.Value, int] = {}

    def use(value: ir.Value) -> object:
        if (number := local.get(value)) is not None:
            return number
        if not isinstance(value.type, ir.RankedTensorType):
            return described(value.owner)  # A constant.
        source, index_map = through_views(value)
        if is_placeholder(source):
            return index_map, described(source.owner)
        sources.append(source)
        return index_map, source.type

    def described(op: ir.OpView) -> object:
        attributes = tuple((name, op.attributes[name]) for name in op.attributes)
        return name_of(op), attributes, *map(use, op.operands), *types_of(op.results)

    parts = [described(op)]
    for block in (block for region in op.regions for block in region):
        local |= {argument: number for number, argument in enumerate(block.arguments)}
        for inner in block:
            parts.append(described(inner))
            local |= {result: number for number, result in enumerate(inner.results, len(local))}
    return Form(interned(tuple(parts)), sources, list(op.results))


def work_of(ops: Container[ir.OpView], forms: Sequence[Form], results: Sequence[ir.Value]) -> Work:
    """`forms` are those of the ops, each after those that it reads."""
    numbers: dict[ir.Value, int] = {}
    inputs, wiring = [], list[object]()
    for form in forms:
        wiring.append(form.structure)
        for source in form.sources:
            if (number := numbers.get(source)) is None:
                number = numbers[source] = len(numbers)
                inputs.append(source)
            wiring.append(number)
        for result in form.results:
            numbers[result] = len(numbers)
    return Work(ops, inputs, results, (*wiring, None, *(numbers[value] for value in results)))


def fusion_layouts(
    work: Work, layouts: Sequence[MemoryLayout]
) -> Callable[[ir.Value], MemoryLayout]:
    """The layout of each tensor inside a fusion, given those of its operands and its results."""
    return dict(zip((*work.inputs, *work.results), layouts, strict=True)).__getitem__


def work_in(fusion: ir.OpView) -> Work:
    """A fusion is closed, so its text will do. Its inputs are its block's arguments."""
    body, text = body_of(fusion), fusion.get_asm(use_local_scope=True, assume_verified=True)
    results = list(terminator_of(body).operands)
    return Work(set(filter(is_work, body)), list(body.arguments), results, interned(text))
