"""Padding a product of bytes with zeros along K, until a dot instruction can take four at a time.

An image's three colours become four. That is a third more work, at four times the rate.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import IndexMap, dims_of
from ....dialects.algebra.size import is_symbolic
from ..graph.concats import concat
from ..graph.nodes import Reduced, TensorNode, replaced
from ..graph.views import constant, view, zeros
from .quantized import Quantized, known_table, source_of

_STEPS = 4


def has_whole_words(total: Reduced) -> bool:
    return any(extent % _STEPS == 0 for extent in total.reduction.reduced)


def loop_to_pad(total: Reduced, operands: Sequence[Quantized]) -> Dim | None:
    """The one that wastes least, of those that run along a whole axis of each operand."""
    loops = dims_of((*total.shape, *total.reduction.reduced))[len(total.shape) :]
    static = (k for k in loops if not is_symbolic(k.extent) and 2 * k.extent > _STEPS)
    fitting = (k for k in static if all(_axis(x.codes, k) is not None for x in operands))
    return min(fitting, key=lambda k: -k.extent % _STEPS / k.extent, default=None)


def padded(operand: Quantized, k: Dim) -> Quantized:
    """Only its codes, over the longer loop."""
    (source, index_map), axis = source_of(operand.codes), _axis(operand.codes, k)
    assert axis is not None
    more = -k.extent % _STEPS
    shape = replaced(source.shape, axis, more)
    known = known_table(source)
    if known and known.array.size == prod(source.shape):  # Weights must be one constant.
        arrays = known.array.reshape(source.shape), np.zeros(shape, known.array.dtype)
        longer = constant(np.concatenate(arrays, axis), source.element)
    else:
        longer = concat(axis, [source, zeros(shape, source.element)])
    point = replaced(index_map.results, axis, Index.of(Dim(k.position, k.extent + more)))
    loops = replaced(index_map.shape, k.position, k.extent + more)
    return Quantized(view(longer, IndexMap(loops, point)), operand.sign)


def _axis(codes: TensorNode, k: Dim) -> int | None:
    source, index_map = source_of(codes)
    match [axis for axis, index in enumerate(index_map.results) if k in index.dims]:
        case [axis] if (index_map.results[axis], source.shape[axis]) == (Index.of(k), k.extent):
            return axis
    return None
