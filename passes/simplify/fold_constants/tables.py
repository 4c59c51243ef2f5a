"""A known value, stored only along the dimensions on which it depends."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....dialects.algebra.gather import gather
from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import dims_of
from ....dialects.support.constants import Array
from ....dialects.support.mlir import ir
from ..graph.generics import over_own_loops, read
from ..graph.nodes import ScalarNode
from ..graph.views import constant


@dataclass(frozen=True)
class Table:
    """`dims` are a tensor's axes or a scalar's loops, in order. `array` has an axis for each."""

    dims: tuple[Dim, ...]
    array: Array

    @staticmethod
    def of(array: Array) -> Table:
        return Table(tuple(dim for dim in dims_of(array.shape) if dim.extent > 1), array.squeeze())

    @staticmethod
    def combine(function: Callable[..., Any], *tables: Table) -> Table:
        dims = tuple(sorted({dim for table in tables for dim in table.dims}))
        return Table(dims, np.asarray(function(*(table.along(dims) for table in tables))))

    def along(self, dims: Sequence[Dim]) -> Array:
        """With an axis of extent 1 for each of these that it does not depend on."""
        return self.array.reshape([dim.extent if dim in self.dims else 1 for dim in dims])

    def spread(self, dims: Sequence[Dim]) -> Array:
        return np.broadcast_to(self.along(dims), [dim.extent for dim in dims])

    def at(self, coordinates: Sequence[Index]) -> Table:
        """A tensor's table, read at these coordinates."""
        loops, index_map = over_own_loops([coordinates[dim.position] for dim in self.dims])
        return Table(loops, gather(self.array, index_map))

    def as_scalar(self, element: ir.Type) -> ScalarNode:
        return read(constant(self.array, element), [Index.of(dim) for dim in self.dims])
