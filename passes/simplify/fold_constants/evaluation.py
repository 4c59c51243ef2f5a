"""The values of nodes that do not depend on the arguments."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ....dialects.algebra.index_map import dims_of
from ....dialects.support.constants import Array
from ....dialects.support.elements import dtype_of
from ..graph.generics import associative_step
from ..graph.nodes import (
    Concat,
    Constant,
    Elementwise,
    Extract,
    Literal,
    LoopIndex,
    Node,
    Operation,
    Read,
    Reduced,
    View,
)
from .numpy_ops import numpy_function
from .tables import Table

_MOVES = Constant, Literal, LoopIndex, Read, Extract, View, Concat, Elementwise


def operands_of(node: Node) -> Sequence[Node] | None:
    """The nodes from whose values this one's can be computed here, or None if it cannot."""
    if isinstance(node, Reduced):
        recurrences = node.reduction.recurrences
        step = associative_step(recurrences)
        return (recurrences[0].init, step[1]) if step and numpy_function(step[0]) else None
    is_computable = isinstance(node, _MOVES) or (
        isinstance(node, Operation) and numpy_function(node)
    )
    return node.inputs if is_computable else None


def evaluate(order: Sequence[Node]) -> Iterator[tuple[Node, Table]]:
    """Each node's value. Its operands come before it, and none is kept after its last use."""
    uses = Counter(operand for node in order for operand in operands_of(node) or ())
    tables: dict[Node, Table] = {}
    for node in order:
        operands = operands_of(node) or ()
        tables[node] = _value(node, [tables[operand] for operand in operands])
        yield node, tables[node]
        uses.subtract(operands)
        for finished in {each for each in (node, *operands) if not uses[each]}:
            del tables[finished]


def _value(node: Node, operands: list[Table]) -> Table:
    match node:
        case Constant():
            return Table.of(node.array.view(dtype_of(node.element)))
        case Literal():
            return Table((), _number(node))
        case LoopIndex():
            return Table((node.dim,), np.arange(node.dim.extent, dtype=np.int64))
        case Read():
            return operands[0].at(node.coordinates)
        case View():
            return operands[0].at(node.map.results)
        case Extract():
            return _extract(*operands)
        case Concat():
            return _concatenate(node, operands)
        case Operation():
            return Table.combine(_function(node), *operands)
        case Reduced():
            return _reduce(node, *operands)
    return operands[0]


def _function(op: Operation) -> Callable[..., Array]:
    function = numpy_function(op)
    assert function
    return function


def _number(literal: Literal) -> Array:
    return np.array(literal.value.value).astype(dtype_of(literal.type))


def _extract(source: Table, *indices: Table) -> Table:
    """An index out of range is clamped, as it is in a kernel."""

    def take(*arrays: Array) -> Array:
        pairs = zip(arrays, source.dims, strict=True)
        return np.asarray(source.array[*(np.clip(at, 0, dim.extent - 1) for at, dim in pairs)])

    return Table.combine(take, *(indices[dim.position] for dim in source.dims))


def _concatenate(concat: Concat, pieces: list[Table]) -> Table:
    varying = {concat.axis, *(dim.position for piece in pieces for dim in piece.dims)}
    arrays = []
    for piece, table in zip(concat.pieces, pieces, strict=True):
        shape = [extent if axis in varying else 1 for axis, extent in enumerate(piece.shape)]
        arrays.append(table.spread(dims_of(shape)))
    return Table.of(np.concatenate(arrays, concat.axis))


def _reduce(result: Reduced, init: Table, term: Table) -> Table:
    """By halves, with the combiner's own function."""
    step, rank = associative_step(result.reduction.recurrences), len(result.shape)
    assert step
    combine = _function(step[0])
    kept = tuple(dim for dim in term.dims if dim.position < rank)
    reduced = dims_of((*result.shape, *result.reduction.reduced))[rank:]
    terms = term.spread((*kept, *reduced)).reshape(*(dim.extent for dim in kept), -1)
    while half := terms.shape[-1] // 2:
        pairs = combine(terms[..., :half], terms[..., half : 2 * half])
        terms = np.concatenate([pairs, terms[..., 2 * half :]], -1)
    return Table.combine(combine, init, Table(kept, terms[..., 0]))
