"""`x[mask] = f(y[mask])` as `where(mask, f(y), x)`, if f is elementwise."""

from typing import Any

import torch
from torch.fx import Graph, Node, map_arg

aten = torch.ops.aten

_MAY_FAIL = aten.div, aten.floor_divide, aten.fmod, aten.pow, aten.remainder
"""On integers, such as those that the mask was there to keep out."""


def is_mask(node: Node) -> bool:
    return getattr(node.meta.get("val"), "dtype", None) in (torch.bool, torch.uint8)


def masked_writes_as_selects(graph: Graph) -> bool:
    """Whether it has changed the graph."""
    writes = graph.find_nodes(op="call_function", target=aten.index_put.default)
    return bool([write for write in writes if _as_select(write)])


def _as_select(write: Node) -> bool:
    x, [mask, *others], update, *adds = write.args
    if others or any(adds) or write.kwargs or not (mask and is_mask(mask) and "val" in write.meta):
        return False
    whole = write.meta["val"]
    trailing = whole.ndim - mask.meta["val"].ndim
    if not (work := _work_on_selected(update, mask, trailing + 1)) or not mask.meta["val"].ndim:
        return False
    checks = _checks_of_sizes(work, write)
    if checks is None or mask.meta["val"].dtype != torch.bool:
        return False

    def add(op: Any, args: Any, kwargs: Any, like: Node) -> Node:
        node = write.graph.call_function(op, args, kwargs)
        with whole.fake_mode, whole.fake_mode.shape_env.suppress_guards():
            given = map_arg((args, kwargs), lambda each: each.meta["val"])
            node.meta = like.meta | {"val": op(*given[0], **given[1])}
        return node

    unmasked: dict[Node, Node] = {}
    with write.graph.inserting_before(write):
        for node in work:
            if node.target is aten.index.Tensor:
                unmasked[node] = node.args[0]
            else:
                args, kwargs = map_arg((node.args, node.kwargs), lambda x: unmasked.get(x, x))
                unmasked[node] = add(node.target, args, kwargs, node)
        for _ in range(trailing):
            mask = add(aten.unsqueeze.default, (mask, -1), {}, write)
        chosen = add(aten.where.self, (mask, unmasked[update], x), {}, write)
        write.replace_all_uses_with(add(aten.copy.default, (x, chosen), {}, write))
    for node in sorted([write, *work, *checks], reverse=True):
        node.graph.erase_node(node)
    return True


def _work_on_selected(update: Node, mask: Node, rank: int) -> list[Node] | None:
    """In order, from the masked reads to the update. All else that it reads has no such rows."""
    work, pending = set[Node](), [update]
    while pending:
        node = pending.pop()
        traced = node.meta.get("val")
        if node in work or getattr(traced, "ndim", 0) < rank:
            continue
        if traced.ndim > rank:
            return None
        work.add(node)
        if node.target is aten.index.Tensor and node.args[1] == [mask]:
            continue
        if torch.Tag.pointwise not in getattr(node.target, "tags", ()):
            return None
        if node.target.overloadpacket in _MAY_FAIL and not traced.is_floating_point():
            return None
        pending += node.all_input_nodes
    return sorted(work)


def _checks_of_sizes(work: list[Node], write: Node) -> set[Node] | None:
    """What tracing asserts of the count. None if anything else needs the work."""
    checks, pending = set[Node](), [user for node in work for user in node.users]
    while pending:
        node = pending.pop()
        is_number = isinstance(node.meta.get("val"), torch.SymInt | torch.SymBool)
        if is_number or node.target is aten._assert_scalar.default:
            pending += node.users if node not in checks else ()
            checks.add(node)
        elif (node is not write and node not in work) or not checks.isdisjoint(
            node.all_input_nodes
        ):
            return None
    return checks
