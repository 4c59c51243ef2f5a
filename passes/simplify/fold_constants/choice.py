"""Which known values are worth storing.

Folding must not enlarge the program's data: weights that are dequantized stay packed. So each
stored constant gives its bytes as *credit*, shared equally among its users, which pass theirs on
in the same way. A value is stored if its credit pays for it. The low and the high nibbles of packed
weights get half of the bytes each, and neither is stored.

Two kinds of value are stored anyway: vectors that are too small to matter, and tables of moderate
size that save an elementary function or a reduction for each element, such as rotary ones.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod

from ....dialects.algebra.index import Dim
from ....dialects.algebra.index_map import dims_of
from ....dialects.algebra.size import is_symbolic
from ....dialects.support.elements import element_bytes
from ..graph.generics import elementwise
from ..graph.nodes import (
    Concat,
    Constant,
    Elementwise,
    Extract,
    LoopIndex,
    Node,
    Operation,
    Read,
    Reduced,
    ScalarNode,
    TensorNode,
    View,
    postorder,
    scalars_in,
)
from ..graph.replacing import Replacement
from .evaluation import evaluate, operands_of
from .numpy_ops import ELEMENTARY
from .tables import Table

_FREE_BYTES = 1 << 14
_TABLE_BYTES = 1 << 22
_ELEMENTS_PER_COSTLY_OP = 4
_MAX_NEW_ELEMENTS = 1 << 24
"""The most that NumPy is asked to make out of smaller operands."""


@dataclass(frozen=True)
class _Known:
    dims: frozenset[Dim]
    credit: float
    costly_ops: int
    """How many elementary functions or reduced terms went into it, by its dearest step."""

    @property
    def count(self) -> int:
        return prod(dim.extent for dim in self.dims)

    def is_worth_storing(self, element_size: int) -> bool:
        size = self.count * element_size
        is_costly = self.costly_ops * _ELEMENTS_PER_COSTLY_OP >= self.count
        allowed = _TABLE_BYTES if is_costly else _FREE_BYTES if self.credit else 0
        return size <= max(self.credit, allowed)


def fold_known_values(roots: Sequence[Node]) -> dict[Node, Replacement]:
    """For each chosen node, one that reads its value from a constant."""
    order = list(postorder(roots))
    known = _find_known(order, Counter([*roots, *(x for node in order for x in set(node.inputs))]))
    chosen = _choose(order, roots, known)
    needed = set(chosen)
    for node in reversed(order):
        if node in needed:
            needed.update(operands_of(node) or ())
    tables = evaluate([node for node in order if node in needed])
    return {node: partial(_stored, node, table) for node, table in tables if node in chosen}


def _stored(node: Node, table: Table, _: object) -> Node:
    if isinstance(node, TensorNode):
        return elementwise(node.shape, table.as_scalar(node.element))
    assert isinstance(node, ScalarNode)
    return table.as_scalar(node.type)


def _find_known(order: Iterable[Node], users: Counter[Node]) -> dict[Node, _Known]:
    known: dict[Node, _Known] = {}
    for node in order:
        operands = operands_of(node)
        if operands is None or not all(operand in known for operand in operands):
            continue
        inputs = [known[operand] for operand in operands]
        dims = _dims(node, inputs)
        points = prod(dim.extent for dim in dims)
        if is_symbolic(points) or _depends_on_sizes(node, inputs):
            continue
        credit = sum(known[operand].credit / users[operand] for operand in dict.fromkeys(operands))
        costly_ops = max((each.costly_ops for each in inputs), default=0)
        if isinstance(node, Constant):
            known[node] = _Known(dims, node.array.nbytes, 0)
            continue
        if isinstance(node, Reduced):
            points *= prod(node.reduction.reduced)
        if isinstance(node, Reduced) or (isinstance(node, Operation) and node.name in ELEMENTARY):
            costly_ops = max(costly_ops, points)
        if 0 < points <= max([_MAX_NEW_ELEMENTS, *(each.count for each in inputs)]):
            known[node] = _Known(dims, credit, costly_ops)
    return known


def _depends_on_sizes(node: Node, inputs: Sequence[_Known]) -> bool:
    if isinstance(node, Read | View):
        point = node.coordinates if isinstance(node, Read) else node.map.results
        return any(point[dim.position].sizes for dim in inputs[0].dims)
    if isinstance(node, Concat):
        return any(map(is_symbolic, node.starts))
    return isinstance(node, Reduced) and is_symbolic(prod(node.reduction.reduced))


def _dims(node: Node, inputs: Sequence[_Known]) -> frozenset[Dim]:
    """Those of a tensor's axes, or of a scalar's loops, along which its value may change."""
    dims = frozenset[Dim]().union(*(each.dims for each in inputs))
    match node:
        case LoopIndex():
            return frozenset([node.dim])
        case Read() | View():
            point = node.coordinates if isinstance(node, Read) else node.map.results
            return frozenset[Dim]().union(*(point[dim.position].dims for dim in dims))
        case Extract():
            return frozenset[Dim]().union(*(inputs[1 + d.position].dims for d in inputs[0].dims))
        case Constant():
            return frozenset(dim for dim in dims_of(node.shape) if dim.extent > 1)
        case Concat():
            others = (dim for dim in dims if dim.position != node.axis)
            return frozenset([dims_of(node.shape)[node.axis], *others])
        case Reduced():
            return frozenset(dim for dim in dims if dim.position < len(node.shape))
    return dims


def _choose(order: Sequence[Node], roots: Iterable[Node], known: dict[Node, _Known]) -> set[Node]:
    """The latest nodes that are worth storing. Only an elementwise body is looked into."""
    chosen, needed = set[Node](), set(roots)
    returned = {root.body for root in needed if isinstance(root, Elementwise)}
    for node in reversed(order):
        if node not in needed:
            continue
        is_left = _widens(node) and node not in returned
        if isinstance(node, Operation | Extract | Reduced) and node in known and not is_left:
            element = node.element if isinstance(node, Reduced) else node.type
            if known[node].is_worth_storing(element_bytes(element)):
                chosen.add(node)
                continue
        needed.update(
            node.inputs if isinstance(node, ScalarNode | Elementwise) else _tensors_read(node)
        )
    return chosen


def _widens(node: Node) -> bool:
    """Stored wide, a zero point would no longer show a product that its operands are small."""
    return isinstance(node, Operation) and node.name in ("arith.extsi", "arith.extui")


def _tensors_read(node: Node) -> list[Node]:
    body = scalars_in(each for each in node.inputs if isinstance(each, ScalarNode))
    return [x for user in (node, *body) for x in user.inputs if not isinstance(x, ScalarNode)]
