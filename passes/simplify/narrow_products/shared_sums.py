"""The sum of one operand along K, which is taken once for all the results that share it."""

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import IndexMap, dims_of
from ..graph.generics import accumulate, read
from ..graph.nodes import Reduced, ScalarNode, TensorNode
from ..graph.scalars import literal
from ..graph.views import splat
from .quantized import varies_along


def own_loops(total: Reduced, *tensors: TensorNode | None) -> tuple[IndexMap, list[Dim]]:
    """From that sum's loops to the product's, and the result's dimensions that it keeps."""
    rank, shape = len(total.shape), (*total.shape, *total.reduction.reduced)
    kept = sorted(dim for dim in varies_along(*tensors) if dim.position < rank)
    own = IndexMap.identity([*(dim.extent for dim in kept), *shape[rank:]])
    places = dict(zip((*kept, *dims_of(shape)[rank:]), own.results, strict=True))
    return IndexMap(own.shape, tuple(places.get(dim, Index.of(0)) for dim in dims_of(shape))), kept


def shared_sum(total: Reduced, kept: list[Dim], step: str, term: ScalarNode) -> ScalarNode:
    start = splat(tuple(dim.extent for dim in kept), literal(0, term.type))
    return read(accumulate(total.reduction.reduced, step, start, term), [*map(Index.of, kept)])
