"""An index map, applied to a NumPy array."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .index import Dim, Index
from .index_map import IndexMap, linearize
from .size import Undecided, is_symbolic

Array = np.ndarray[Any, np.dtype[Any]]


def gather(array: Array, index_map: IndexMap) -> Array:
    """The array whose element i is array[index_map(i)]. It is a view, if strides can do that."""
    if sizes := [*index_map.sizes, *filter(is_symbolic, index_map.shape)]:
        raise Undecided(*sizes)
    offset = Index.sum(zip(index_map.results, array.strides, strict=True))
    if any(offset.divisions()):
        positions = _values(linearize(index_map.results, array.shape), index_map)
        return np.broadcast_to(np.ravel(array).take(positions, mode="clip"), index_map.shape)
    origin = dict.fromkeys(index_map.dims, 0)
    starts: list[Any] = [slice(index.evaluate(origin), None) for index in index_map.results]
    corner = array[(*starts, ...)]
    strides = [offset.slope(dim) for dim in index_map.dims]
    bits = as_strided(corner.view(f"u{array.itemsize}"), index_map.shape, strides, writeable=False)
    return bits.view(array.dtype)


def _values(index: Index, index_map: IndexMap) -> Any:
    """Terms of the same variables are summed first, while their arrays are small."""
    grid = dict(zip(index_map.dims, np.indices(index_map.shape, sparse=True), strict=True))
    parts: dict[frozenset[Dim], Any] = {}
    for part in (Index([term]) for term in index.terms):
        parts[part.dims] = parts.get(part.dims, 0) + part.evaluate(grid)
    return sum(parts.values(), index.constant)
