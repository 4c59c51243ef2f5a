"""What a forward graph saves for its backward graph, and what that one computes again.

Eager mode saves whatever a gradient's formula reads. Three kinds of tensor are not worth it here:

    scores     a batched product that outgrows its operands, and all that is made of it before the
               next product. The backward pass then has nested products, and stores none of it.
    masks      what is made of far smaller tensors, for an op such as fused attention.
    operands   what only a weight's gradient reads, if it is cheap to make of tensors that are saved
               anyway, as an activation or a norm is.

Their nodes are copied into the backward half of the joint graph, before PyTorch cuts that in two.
"""

from collections.abc import Iterable, Iterator
from math import prod
from operator import getitem
from typing import Any

import torch
from torch._functorch.partitioners import default_partition
from torch.fx import GraphModule, Node

aten = torch.ops.aten

_PRODUCTS = aten.mm, aten.addmm, aten.bmm, aten.baddbmm
_CHEAP = (
    *(aten._to_copy, aten.clone, aten.masked_fill, aten.tril, aten.triu),
    *(aten.arange, aten.full, aten.ones, aten.scalar_tensor, aten.zeros),
    *(aten._safe_softmax, aten._softmax, aten.native_layer_norm),
    *(aten.amax, aten.max, aten.mean, aten.sum),
)
_LONGEST_K = 256
"""A product with more steps takes longer than its result's way to memory and back."""
_LEAST_ELEMENTS, _FAR_SMALLER = 1 << 16, 64
_HALF = "partitioner_tag"


def partition(joint: GraphModule, *args: Any, **kwargs: Any) -> Any:
    nodes = list(joint.graph.nodes)
    if not any("recompute" in node.meta for node in nodes):  # Else the user has chosen.
        _Joint(nodes).recompute()
        joint.recompile()
    return default_partition(joint, *args, **kwargs)


class _Joint:
    def __init__(self, nodes: list[Node]) -> None:
        self._backward = dict.fromkeys(x for x in nodes if x.meta.get(_HALF) == "is_backward")
        self._forward = [x for x in nodes if x.meta.get(_HALF) == "is_forward"]
        self._saved = {_base(x) for node in self._backward for x in node.all_input_nodes}

    def recompute(self) -> None:
        again = {x for node in filter(_outgrows, self._forward) for x in self._scores(node)}
        saved = [node for node in self._forward if node in self._saved and node not in again]
        large = (x for x in saved if _is_cheap(x) and _elements(x) >= _LEAST_ELEMENTS)
        again.update(*(self._operand(node) or self._mask(node) for node in large))
        copies: dict[Node, Node] = {}
        for user in self._backward:
            needed = _closure([x for x in user.all_input_nodes if x in again], again - set(copies))
            with user.graph.inserting_before(user):
                for node in sorted(needed - set(copies)):
                    copies[node] = user.graph.node_copy(node, lambda x: copies.get(x, x))
                    copies[node].meta[_HALF] = user.meta[_HALF]
            for node in filter(copies.__contains__, user.all_input_nodes):
                user.replace_input_with(node, copies[node])

    def _scores(self, product: Node) -> set[Node]:
        """With the masks that are made of less. Empty if the forward pass must store any of it.

        Their folds go too, since a maximum that was saved might equal none of the new scores.
        """
        found = [product]
        for node in found:
            for user in (x for x in node.users if x not in self._backward and _is_tensor(x)):
                if _is_cheap(user):
                    found += [user] * (user not in found)
                elif _packet(user) not in _PRODUCTS:
                    return set()
        if any(user.op == "output" for node in found for user in node.users):
            return set()
        operands = (x for node in found[1:] for x in node.all_input_nodes if x not in found)
        nodes = {*found, *(x for operand in operands for x in _made_of_less(operand))}
        return set() if any(map(_changes, _leaves(nodes))) else nodes

    def _operand(self, node: Node) -> set[Node]:
        """With its views. Empty unless it is saved for products alone, and need not be."""
        nodes, readers = self._views_and_readers(node)
        nodes.update(node.all_input_nodes if node.target is getitem else ())
        is_free = self._saved.issuperset(map(_base, _leaves(nodes)))
        return nodes if is_free and all(_packet(x) in _PRODUCTS for x in readers) else set()

    def _mask(self, node: Node) -> set[Node]:
        """It saves no further argument, which the caller might be about to change."""
        views, readers = self._views_and_readers(node)
        nodes = _made_of_less(node, _FAR_SMALLER)
        if any(x.op == "placeholder" and x not in self._saved for x in map(_base, _leaves(nodes))):
            return set()
        is_opaque = not any(x.op == "output" or _is_cheap(x) for x in readers)
        return nodes | views if nodes and is_opaque else set()

    def _views_and_readers(self, node: Node) -> tuple[set[Node], list[Node]]:
        """Its views in the forward half, and what reads any of its views later."""
        views = [node]
        for view in views:
            views += filter(_is_view, view.users)
        users = (x for view in views for x in view.users if x not in views)
        readers = [x for x in users if x.op == "output" or x in self._backward]
        return {x for x in views if x not in self._backward}, readers


def _closure(roots: Iterable[Node], allowed: set[Node]) -> set[Node]:
    found = set(pending := list(roots))
    for node in pending:
        pending += (new := [x for x in node.all_input_nodes if x in allowed and x not in found])
        found.update(new)
    return found


def _leaves(nodes: set[Node]) -> Iterator[Node]:
    return (x for node in nodes for x in node.all_input_nodes if x not in nodes and _is_tensor(x))


def _made_of_less(mask: Node, times: int = 1) -> set[Node]:
    """The nodes that make it of smaller tensors or of nothing, if there are such."""
    found = set(pending := [mask] if _is_cheap(mask) else [])
    for node in pending:
        pending += (new := [x for x in node.all_input_nodes if _is_cheap(x) and x not in found])
        found.update(new)
    is_less = all(times * _elements(leaf) < _elements(_base(mask)) for leaf in _leaves(found))
    return found if is_less else set()


def _outgrows(node: Node) -> bool:
    if _packet(node) not in (aten.bmm, aten.baddbmm):
        return False
    (_, rows, k), (_, _, columns) = (x.meta["val"].shape for x in node.args[-2:])
    sides = (isinstance(x, torch.SymInt) or x > _hint(k) for x in (rows, columns))
    return isinstance(k, int) and k <= _LONGEST_K and all(sides)


def _changes(node: Node) -> bool:
    """Whether it is an input that the graph overwrites."""
    base = _base(node)
    return any(x.target is aten.copy_.default and x.args[0] is base for x in base.users)


def _is_cheap(node: Node) -> bool:
    if node.target is getitem:
        return _is_cheap(node.args[0])
    tags = getattr(node.target, "tags", ())
    is_listed = _is_view(node) or torch.Tag.pointwise in tags or _packet(node) in _CHEAP
    return is_listed and torch.Tag.nondeterministic_seeded not in tags


def _is_view(node: Node) -> bool:
    if node.target is getitem:
        return _is_view(node.args[0])
    return getattr(node.target, "is_view", False) or _packet(node) is aten._unsafe_view


def _base(node: Node) -> Node:
    while _is_view(node):
        node = node.args[0]
    return node


def _is_tensor(node: Node) -> bool:
    """Or a tuple of them."""
    return isinstance(node.meta.get("val"), torch.Tensor | tuple | list)


def _packet(node: Node) -> Any:
    return getattr(node.target, "overloadpacket", None)


def _elements(node: Node) -> int:
    return prod(map(_hint, getattr(node.meta["val"], "shape", [0])))


def _hint(size: Any) -> int:
    """With no guard. One that data decides has none."""
    return size if isinstance(size, int) else int(size.node.hint or 0)
