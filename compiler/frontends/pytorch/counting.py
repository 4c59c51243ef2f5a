"""Ops whose results are as long as data says, rewritten so that only `item` is left to tell.

    y = nonzero(x)    =>    n = item(count_nonzero(x));  y = nonzero_static(x, size=n)

An exported program finds such an item as it runs. Under torch.compile it ends a graph (phases.py).
"""

from collections.abc import Callable, Sequence
from operator import getitem
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch.fx import GraphModule, Node, map_arg
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .masked_writes import is_mask, masked_writes_as_selects

aten = torch.ops.aten

_ITEMS = aten.item.default, aten._local_scalar_dense.default


def is_found_size(node: Node) -> bool:
    """Whether it is a tensor's one integer, which is known not to be negative."""
    traced = node.meta.get("val")
    if node.target not in _ITEMS or not isinstance(traced, torch.SymInt):
        return False
    return bool(traced.node.shape_env.bound_sympy(traced.node.expr).lower >= 0)


def count_first(module: GraphModule) -> None:
    """Changes the graph in place."""
    graph, places = module.graph, dict[Node, Node]()
    is_changed = masked_writes_as_selects(graph)
    for node in list(graph.nodes):
        if node.target in _REWRITES and "val" in node.meta:
            with graph.inserting_before(node):
                new = _REWRITES[node.target](_Writer(node, places), *node.args, **node.kwargs)
            if new is not None:
                _replace(node, new)
                is_changed = True
    if is_changed:
        module.recompile()


def _replace(old: Node, new: Node | Sequence[Node]) -> None:
    if isinstance(new, Node):
        new.meta["val"] = old.meta["val"]  # Later nodes speak of its symbols.
        old.replace_all_uses_with(new)
    else:
        for part in [user for user in old.users if user.target is getitem]:
            _replace(part, new[part.args[1]])
    old.graph.erase_node(old)


def _traced(node: Node) -> Any:
    return node.meta["val"]


class _Writer:
    """Adds nodes in the place of one, each with what tracing would have noted."""

    def __init__(self, old: Node, places: dict[Node, Node]) -> None:
        self.old, self._places = old, places
        self._fakes = detect_fake_mode(_traced(old))

    def __call__(self, op: Any, *args: Any, **kwargs: Any) -> Node:
        with self._fakes, self._fakes.shape_env.suppress_guards():
            traced = op(*map_arg(args, _traced), **map_arg(kwargs, _traced))
        return self._add(op, args, kwargs, traced)

    def size(self, count: Node) -> Node:
        with self._fakes.shape_env.ignore_fresh_unbacked_symbols():
            traced = self._fakes.shape_env.create_unbacked_symint()
        self._fakes.shape_env._constrain_range_for_size(traced.node.expr)
        return self._add(aten.item.default, (count,), {}, traced)

    def places(self, x: Node) -> Node:
        """[axis, count]: where it is not zero."""
        if x not in self._places:
            count = self.size(self(aten.count_nonzero.default, x))
            rows = self(aten.nonzero_static.default, x, size=count)
            columns = self(aten.t.default, rows)
            self._places[x] = self(
                aten.clone.default, columns, memory_format=torch.contiguous_format
            )
        return self._places[x]

    def indices(self, mask: Node) -> list[Node]:
        return [self(aten.select.int, self.places(mask), 0, n) for n in range(_traced(mask).ndim)]

    def flat(self, x: Node) -> Node:
        return self(aten.reshape.default, x, [self(aten.sym_numel.default, x)])

    def _add(self, op: Any, args: Any, kwargs: Any, traced: Any) -> Node:
        node = self.old.graph.call_function(op, args, kwargs)
        kept = {key: self.old.meta.get(key) for key in ("stack_trace", "nn_module_stack")}
        node.meta = {key: value for key, value in kept.items() if value} | {"val": traced}
        return node


def _nonzero(write: _Writer, x: Node) -> Node:
    return write(aten.t.default, write(aten.clone.default, write.places(x)))


def _index(write: _Writer, x: Node, indices: Sequence[Node | None]) -> Node | None:
    masks = [each for each in indices if each and is_mask(each)]
    if not masks or not all(_traced(mask).ndim for mask in masks):
        return None
    spread = (write.indices(each) if each and each in masks else [each] for each in indices)
    return write(aten.index.Tensor, x, [index for each in spread for index in each])


def _masked_select(write: _Writer, x: Node, mask: Node) -> Node:
    both = write(aten.broadcast_tensors.default, [x, mask])
    x, mask = (write.flat(write(getitem, both, n)) for n in range(2))
    return write(aten.index.Tensor, x, write.indices(mask))


def _repeated_places(write: _Writer, repeats: Node, output_size: Any = None) -> Node | None:
    if output_size is not None:
        return None
    total = write.size(write(aten.sum.default, repeats))
    return write(aten.repeat_interleave.Tensor, repeats, output_size=total)


def _runs(write: _Writer, x: Node, row: Node, order: Node | None) -> list[Node]:
    """Of equal neighbours: their values, the run of each element of x, and their lengths."""
    run = write(aten.ones_like.default, row, dtype=torch.int64)
    own = write(aten.arange.default, write(aten.sym_numel.default, row), device=_traced(x).device)
    before = write(aten.clamp_min.default, write(aten.sub.Tensor, own, 1), 0)
    differs = write(aten.ne.Tensor, row, write(aten.index.Tensor, row, [before]))
    is_first = write(aten.logical_or.default, differs, write(aten.eq.Scalar, own, 0))
    [starts] = write.indices(is_first)
    groups = write(aten.sub.Tensor, write(aten.cumsum.default, is_first, 0), 1)
    counts = write(aten.scatter_add.default, write(aten.zeros_like.default, starts), 0, groups, run)
    inverse = write(aten.scatter.src, groups, 0, order, groups) if order else groups
    shape = [write(aten.sym_size.int, x, axis) for axis in range(_traced(x).ndim)]
    values = write(aten.index.Tensor, row, [starts])
    results = values, write(aten.reshape.default, inverse, shape), counts
    return [  # What was not asked for is empty.
        write(aten.new_empty.default, new, [0]) if _is_left_out(old) else new
        for new, old in zip(results, _traced(write.old), strict=False)
    ]


def _is_left_out(traced: torch.Tensor) -> bool:
    return bool(traced.ndim == 1 and statically_known_true(traced.numel() == 0))


def _unique(write: _Writer, x: Node, *_: Any, **__: Any) -> list[Node]:
    both = write(aten.sort.default, write.flat(x))
    return _runs(write, x, write(getitem, both, 0), write(getitem, both, 1))


def _unique_consecutive(write: _Writer, x: Node, *flags: Any, **named: Any) -> list[Node] | None:
    has_axis = named.get("dim", flags[2] if len(flags) > 2 else None) is not None
    return None if has_axis and _traced(x).ndim > 1 else _runs(write, x, write.flat(x), None)


_REWRITES: dict[Any, Callable[..., Any]] = {
    aten._unique.default: _unique,
    aten._unique2.default: _unique,
    aten.index.Tensor: _index,
    aten.masked_select.default: _masked_select,
    aten.nonzero.default: _nonzero,
    aten.repeat_interleave.Tensor: _repeated_places,
    aten.unique_consecutive.default: _unique_consecutive,
}
