"""Moves each check ahead of all the work that it does not need, if the caller donates anything.

A kernel clamps a bad index and goes on, so `cache[9] = row` would overwrite the last of four rows
before the host had looked. With the check first, the call fails and the cache is as it was. Only a
check of what an update leads to comes after that update, as it does in the source.

`fuse` moves nothing back across such a check, and `plan-memory` gives no donated argument to a
result that is written before one.
"""

from dataclasses import dataclass

from ...dialects.support.entry import entry_function
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, defining_op, name_of, nested_ops
from ..analysis.donations import callers_donations
from ..analysis.graph import CHECK, is_call
from ..support.base import Pass


@dataclass(frozen=True)
class HoistChecks(Pass):
    """Checks assertions before anything overwrites a donated argument."""

    name = "hoist-checks"

    def run(self, module: ir.Module) -> None:
        function = entry_function(module)
        if not callers_donations(function):
            return
        movable: list[ir.OpView] = []
        for op in list(body_of(function)):
            if name_of(op) == CHECK:
                movable = _hoist(op, movable)
            elif is_call(op) and op.attributes["has_effects"].value:
                movable = []
            else:
                movable.append(op)


def _hoist(check: ir.OpView, earlier: list[ir.OpView]) -> list[ir.OpView]:
    """Returns the ops that now follow the check."""
    needed, delayed = _producers(check), []
    for op in reversed(earlier):
        if op in needed:
            needed |= _producers(op)
        else:
            op.move_after(check)
            delayed.append(op)
    return delayed[::-1]


def _producers(op: ir.OpView) -> set[ir.OpView | None]:
    return {defining_op(value) for user in (op, *nested_ops(op)) for value in user.operands}
