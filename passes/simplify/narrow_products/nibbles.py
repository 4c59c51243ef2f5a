"""A product of bytes and constant 4-bit weights, both with a scale for each block along K.

However the source stores and unpacks its weights, they leave here in the one order in which a mask,
or a shift and a mask, makes four neighbouring steps of 32 bits:

    byte         0    1    2    3
    low nibble   k    k+1  k+2  k+3
    high nibble  k+4  k+5  k+6  k+7

Both operands are then dequantized inside the sum, where no fusion can part them from it. Bytes
with a zero point must have one scale for all of K, so that it can be taken out of the sum.
"""

from itertools import permutations
from typing import NamedTuple

import numpy as np

from ....dialects.algebra.index import Index
from ....dialects.algebra.index_map import IndexMap, dims_of, linearize
from ....dialects.algebra.size import is_symbolic
from ....dialects.support.constants import Array
from ....dialects.support.elements import integer
from ..fold_constants.tables import Table
from ..graph.generics import accumulate, element_at, elementwise, read
from ..graph.nodes import (
    Elementwise,
    LoopIndex,
    Operation,
    Reduced,
    ScalarNode,
    TensorNode,
)
from ..graph.scalars import arith, literal
from ..graph.views import constant, splat, view
from .quantized import Quantized, as_quantized, element_of, known_table, source_of, varies_along
from .shared_sums import own_loops, shared_sum

_SHORTEST_BLOCK = 16
_NIBBLES_AND_BYTES = 2, 4


class _Weights(NamedTuple):
    """(codes - zero) * scale, over the product's loops."""

    codes: Table
    zero: TensorNode
    scale: TensorNode


def in_nibbles(total: Reduced, term: Operation) -> TensorNode | None:
    """None unless the sum of this term is such a product."""
    [k, *others], loops = total.reduction.reduced, (*total.shape, *total.reduction.reduced)
    if others or is_symbolic(k) or k % _SHORTEST_BLOCK or str(total.element) != "f32":
        return None
    for first, second in permutations(term.operands):
        bytes_ = as_quantized(first, loops)
        if not (bytes_ and bytes_.scale):
            continue
        bytes_ = bytes_ if bytes_.sign == "i8" else bytes_.flipped
        if bytes_.zero and dims_of(loops)[-1] in varies_along(bytes_.zero, bytes_.scale):
            continue
        if weights := _as_weights(floats := elementwise(loops, second)):
            return _centred(_product(total, bytes_, weights), total, bytes_, floats)
    return None


def _centred(
    sums: TensorNode, total: Reduced, bytes_: Quantized, weights: TensorNode
) -> TensorNode:
    """Less the zero point's share, if the bytes have one."""
    if not (bytes_.zero and bytes_.scale):
        return sums
    own, kept = own_loops(total, weights)
    column = shared_sum(total, kept, "addf", element_of(view(weights, own)))
    zero = arith("sitofp", element_of(bytes_.zero), to=total.element)
    excess = arith("mulf", arith("mulf", zero, element_of(bytes_.scale)), column)
    return elementwise(total.shape, arith("subf", read(sums), excess))


def _product(total: Reduced, bytes_: Quantized, weights: _Weights) -> TensorNode:
    reduced = total.reduction.reduced[0] // 8, *_NIBBLES_AND_BYTES
    *outer, word, nibble, byte = map(Index.of, dims := dims_of((*total.shape, *reduced)))
    split = IndexMap((*total.shape, *reduced), (*outer, linearize([word, nibble, byte], reduced)))
    kept = map(Index.of, weights.codes.dims[:-1])
    packed = element_at(constant(_packed(weights.codes.array), integer(8)), [*kept, word, byte])
    place = arith("index_cast", LoopIndex(dims[-2]), to=integer(8))
    shifted = arith("shrui", packed, arith("muli", place, literal(4, integer(8))))
    code = arith("uitofp", arith("andi", shifted, literal(15, integer(8))), to=total.element)

    def element(tensor: TensorNode | None) -> ScalarNode:
        assert tensor
        return element_of(view(tensor, split))

    left = arith("sitofp", element(bytes_.codes), to=total.element), element(bytes_.scale)
    right = arith("subf", code, element(weights.zero)), element(weights.scale)
    term = arith("mulf", arith("mulf", *left), arith("mulf", *right))
    return accumulate(reduced, "addf", total.reduction.recurrences[0].init, term)


def _packed(codes: Array) -> Array:
    halves = codes.reshape(*codes.shape[:-1], -1, *_NIBBLES_AND_BYTES)
    return np.ascontiguousarray(halves[..., 0, :] | halves[..., 1, :] << 4)


def _as_weights(tensor: TensorNode) -> _Weights | None:
    k = dims_of(tensor.shape)[-1]
    for values, scale in permutations(_operands(tensor, "arith.mulf"), 2):
        no_zero = splat(tensor.shape, literal(0, tensor.element))
        values, zero = _operands(values, "arith.subf") or (values, no_zero)
        if k in varies_along(values) and (known := known_table(values)) and k in known.dims:
            offset = 8 * bool(known.array.min() < 0)
            codes = np.clip(shifted := known.array + offset, 0, 15).astype(np.uint8)
            if np.array_equal(codes, shifted):
                return _Weights(Table(known.dims, codes), _plus(zero, offset), scale)
    return None


def _operands(tensor: TensorNode, name: str) -> list[TensorNode]:
    """Of the op that makes it, through any view; or none, if it is another op."""
    source, index_map = source_of(tensor)
    match source:
        case Elementwise(body=Operation() as op) if op.name == name:
            return [view(elementwise(source.shape, x), index_map) for x in op.operands]
    return []


def _plus(tensor: TensorNode, number: int) -> TensorNode:
    if not number:
        return tensor
    source, index_map = source_of(tensor)
    total = arith("addf", read(source), literal(number, source.element))
    return view(elementwise(source.shape, total), index_map)
