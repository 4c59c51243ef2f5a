"""A loop that is known to make no trip gives its first state."""

from collections.abc import Sequence
from functools import partial

from ...analysis.graph import LOOP
from ..graph.generics import read
from ..graph.nodes import Node, Opaque, OpaqueResult, postorder
from ..graph.replacing import Replacement
from ..graph.scalars import known


def skip_idle_loops(roots: Sequence[Node]) -> dict[Node, Replacement]:
    return {
        result: partial(_first_state, result)
        for result in postorder(roots)
        if isinstance(result, OpaqueResult) and _is_idle(result.op)
    }


def _is_idle(op: Opaque) -> bool:
    has_flag = op.name == LOOP and "trips" not in dict(op.attributes)
    return has_flag and op.effect is None and known(read(op.operands[0])) == 0


def _first_state(result: OpaqueResult, new: dict[Node, Node]) -> Node:
    return new[result.op.operands[result.position]]
