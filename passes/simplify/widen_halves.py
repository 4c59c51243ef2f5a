"""Decides which results of f16 and bf16 arithmetic stay in f32, and writes that into the graph.

A result stays if its only user is more arithmetic at the same point, so `(a + b) * c` is rounded
to 16 bits once. Any other is rounded, for all its users. This is decided before fusion, where
every user is in sight: a kernel that kept `y` in f32 while another took its maximum in 16 bits
would find `y - max(y)` positive.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

from ...dialects.algebra.index_map import IndexMap
from ...dialects.support.mlir import ir
from ..arithmetic.compound import TYPE_DEPENDENT
from ..arithmetic.halves import computes_on_halves
from ..arithmetic.scalar import is_half
from .graph.generics import elementwise, read
from .graph.nodes import (
    Elementwise,
    Node,
    Operation,
    Read,
    Reduction,
    ScalarNode,
    postorder,
    scalars_in,
)
from .graph.replacing import rebuilt
from .graph.rewriting import GraphPass
from .graph.scalars import apply, arith

# One ULP of an operand can change these results entirely. They see what a reader of the stored
# tensor would, even if the graph computes the value twice, as a backward pass may.
_SEE_ROUNDED = frozenset(
    {"arith.remf", "arith.subf"}
    | {"math.ceil", "math.floor", "math.round", "math.roundeven", "math.trunc"}
)

_Ways = dict[tuple[Node, Node], list[Node]]
"""For an op and one of its operands, the nodes that lead back to the op which computes that."""


@dataclass(frozen=True)
class WidenHalves(GraphPass):
    """Keeps a 16-bit result in f32 if its only user is more arithmetic."""

    name = "widen-halves"

    def rewrite(self, roots: list[Node]) -> list[Node]:
        order = list(postorder(roots))
        if not any(isinstance(node, Operation) and is_half(node.type) for node in order):
            return roots
        return _widened(order, roots)


def _unrounded_operands(order: Sequence[Node], roots: Sequence[Node]) -> _Ways:
    users = Counter([*roots, *(used for node in order for used in set(node.inputs))])
    # A combiner must keep the form by which it is known to be associative.
    updates = (r.update for node in order if isinstance(node, Reduction) for r in node.recurrences)
    combining = set(scalars_in(updates))
    return {
        (user, operand): way
        for user in order
        if _is_arithmetic(user) and user.name not in _SEE_ROUNDED and user not in combining
        for operand in user.operands
        if (way := _way_from_arithmetic(operand)) and all(users[step] == 1 for step in way)
    }


def _widened(order: Sequence[Node], roots: Sequence[Node]) -> list[Any]:
    ways, f32 = _unrounded_operands(order, roots), ir.F32Type.get()
    in_f32 = {node for (user, _), way in ways.items() for node in (user, *way)}
    new: dict[Node, Any] = {}
    wide: dict[Node, Any] = {}
    for node in order:
        if node not in in_f32:
            new[node] = rebuilt(node, new)
            continue
        with ir.Location.fused(list(node.locations)):
            match node:
                case Operation():
                    operands = (
                        wide[x] if (node, x) in ways else _extended(new[x]) for x in node.operands
                    )
                    wide[node] = apply(node.name, (*operands,), node.attributes, (f32,))
                    new[node] = arith("truncf", wide[node], to=node.type)
                case Elementwise():
                    wide[node] = elementwise(node.shape, wide[node.body])
                case Read():
                    wide[node] = read(wide[node.tensor])
    return [new[root] for root in roots]


def _is_arithmetic(node: Node) -> TypeGuard[Operation]:
    """From halves to a half, with the same meaning in f32."""
    return (
        isinstance(node, Operation)
        and node.name not in TYPE_DEPENDENT
        and computes_on_halves(node.name, node.operands[0].type)
        and node.types == (node.operands[0].type,)
        and all(operand.type == node.type for operand in node.operands)
    )


def _way_from_arithmetic(operand: ScalarNode) -> list[Node]:
    """The op that computes an operand at the same point, and the nodes that pass it on."""
    way: list[Node] = [operand]
    if isinstance(operand, Read) and isinstance(tensor := operand.tensor, Elementwise):
        if operand.coordinates != IndexMap.identity(tensor.shape).results:
            return []
        way += tensor, tensor.body
    return way if _is_arithmetic(way[-1]) else []


def _extended(half: ScalarNode) -> ScalarNode:
    return arith("extf", half, to=ir.F32Type.get())
