"""The ops that fold a tile: within each thread, and then across threads."""

from collections.abc import Sequence
from typing import Any

from ..support.elements import element_bytes
from ..support.mlir import ext, ir
from ..support.verification import require, verifier
from .checks import (
    elements_of,
    verify_fold,
    verify_shared,
)
from .dialect import TileDialect
from .structure import (
    stage_of,
)


class AccumulateOp(
    ext.Operation, dialect=TileDialect, name="accumulate", traits=[ir.IsIsolatedFromAboveTrait]
):
    """Each thread folds its own elements, in order, into accumulators, which come first."""

    values: Sequence[ext.Operand[Any]]
    accumulators: Sequence[ext.Result[Any]]
    combiner: ext.Region

    @verifier
    def verify_invariants(self) -> None:
        verify_fold(self, elements_of(self.operands))


class ReduceOp(
    ext.Operation, dialect=TileDialect, name="reduce", traits=[ir.IsIsolatedFromAboveTrait]
):
    """Combines the accumulators of the threads that share a row. Each gets the result.

    Warps exchange theirs through shared memory, from the byte `offset` on.
    """

    accumulators: Sequence[ext.Operand[Any]]
    offset: ir.IntegerAttr
    totals: Sequence[ext.Result[Any]]
    combiner: ext.Region

    @verifier
    def verify_invariants(self) -> None:
        elements = elements_of(self.operands)
        require(len(elements) == len(self.results), "needs a result for each accumulator")
        partials = verify_fold(self, elements * 2).partial_results(stage_of(self).reduced_dims)
        if partials:
            verify_shared(self, self.offset.value, partials * sum(map(element_bytes, elements)))
