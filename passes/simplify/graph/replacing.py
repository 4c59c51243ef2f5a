"""Putting nodes in the place of others, throughout a graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

from ....dialects.support.mlir import ir
from .concats import concat
from .generics import elementwise, extract, read
from .nodes import (
    Concat,
    Elementwise,
    Extract,
    Node,
    Read,
    Recurrence,
    ScalarNode,
    View,
    postorder,
)
from .views import view

Replacement = Callable[[dict[Node, Node]], Node]
"""Makes a node, given what has become of all that its predecessor depended on."""

_CONSTRUCTORS: dict[type, Any] = {
    Concat: concat,
    Elementwise: elementwise,
    Extract: extract,
    Read: read,
    View: view,
}


def replace_nodes(roots: Sequence[Node], replacements: Mapping[Node, Replacement]) -> list[Any]:
    """The new roots. Scalars are replaced only in elementwise bodies, though others share them."""
    if not replacements:
        return list(roots)
    everywhere: dict[Node, Node] = {}
    in_elementwise: dict[Node, Node] = {}

    def renew(node: Node, new: dict[Node, Node], replaces: bool) -> Node:
        if replaces and node in replacements:
            with ir.Location.fused(list(node.locations)):
                return replacements[node](new)
        return rebuilt(node, new)

    for node in postorder(roots):
        if isinstance(node, ScalarNode):
            everywhere[node] = renew(node, everywhere, replaces=False)
            in_elementwise[node] = renew(node, in_elementwise, replaces=True)
        else:
            new = in_elementwise if isinstance(node, Elementwise) else everywhere
            everywhere[node] = in_elementwise[node] = renew(node, new, replaces=True)
    return [everywhere[root] for root in roots]


def rebuilt(node: Any, new: Mapping[Node, Node]) -> Node:
    """The node on new inputs, in its old place in the order of work."""
    result: Node = node
    if any(new.get(each, each) is not each for each in node.inputs):
        construct = _CONSTRUCTORS.get(type(node), type(node))
        with ir.Location.fused(list(node.locations)):
            result = construct(*(_mapped(getattr(node, each.name), new) for each in fields(node)))
    if type(result) is type(node):
        result.serial = min(result.serial, node.serial)
    return result


def _mapped(field: Any, new: Mapping[Node, Node]) -> Any:
    if isinstance(field, Node):
        return new.get(field, field)
    if isinstance(field, tuple):
        return tuple(_mapped(each, new) for each in field)
    if isinstance(field, Recurrence):
        return Recurrence(*(_mapped(getattr(field, each.name), new) for each in fields(field)))
    return field
