"""The deprecated einsum, which upstream lowers as if all its elements were floats of one type."""

import re
from collections.abc import Sequence

from ....dialects.algebra.index_map import IndexMap
from ....dialects.support.diagnostics import error_at
from ....dialects.support.mlir import ir
from ....dialects.support.ops import shape_of
from ..rewriting import refuse
from ..tensors import dot, element_of, indexed_view


def expand_einsum(op: ir.OpView) -> Sequence[ir.Value]:
    """A product of two views that have an axis for each letter. The result's come first."""
    if not (found := re.fullmatch(r"(\w*),(\w*)->(\w*)", op.attributes["einsum_config"].value)):
        raise refuse(op)
    tensors = list(zip(found.groups(), (*op.operands, op.result), strict=True))
    extents = {c: n for term, x in tensors[::-1] for c, n in zip(term, shape_of(x), strict=False)}
    kept = found[3]
    if len(set(kept)) < len(kept) or any(
        tuple(map(extents.get, term)) != shape_of(x) for term, x in tensors
    ):
        raise error_at(op, "the letters do not fit the shapes", "give each letter one size")
    box = tuple(extents.values())
    point = dict(zip(extents, IndexMap.identity(box).results, strict=True))
    left, right = (indexed_view(x, box, [point[c] for c in term]) for term, x in tensors[:2])
    batch, summed = range(len(kept)), range(len(kept), len(box))
    return [dot(left, right, [batch] * 2, [summed] * 2, element_of(op.result))]
