"""Whether a tensor is finished with by the time that an op overwrites it."""

from functools import cached_property

from ...dialects.support.mlir import ir
from ...dialects.support.ops import users_of
from .graph import is_call


class LastUses:
    def __init__(self, block: ir.Block) -> None:
        self._block = block

    @cached_property
    def _order(self) -> dict[ir.OpView, int]:
        return {op: position for position, op in enumerate(self._block)}

    def all_lead_to(self, op: ir.OpView, tensor: ir.Value) -> bool:
        """Whether all that is computed from the tensor goes into this op and nowhere else.

        Then its readers come first however they are fused, as in `x[i] += x[i - 1]`.
        """
        order, pending, seen = self._order, [tensor], {op}
        for value in pending:
            for user in users_of(value):
                while user not in order:  # A gather reads from inside a body.
                    user = user.operation.parent.opview
                if order[user] > order[op] or is_call(user):
                    return False
                if user not in seen:
                    seen.add(user)
                    pending += user.results
        return True
