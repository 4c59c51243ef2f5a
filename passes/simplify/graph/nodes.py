"""Symbolic scalars and tensors.

Within one graph, equal nodes are the same object, which is all the CSE there is. A generic's
inputs are leaves (`Read`) of its body, so an input that nothing uses does not exist.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import accumulate, count
from typing import Any

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import IndexMap, Shape
from ....dialects.algebra.size import Size
from ....dialects.support.constants import Array
from ....dialects.support.diagnostics import source_location
from ....dialects.support.mlir import ir
from ....dialects.support.ops import shape_of, type_shape
from ....errors import CompileError

# A scalar of more ops than this is computed once, not copied into each body that uses it.
MAX_SUNK_OPS = 32


class _Nodes:
    def __init__(self) -> None:
        self.present: dict[tuple[Any, ...], Node] = {}
        self.earlier: dict[tuple[Any, ...], Node] = {}
        self.serials = count()


_NODES: ContextVar[_Nodes] = ContextVar("nodes")


@contextmanager
def new_graph() -> Iterator[None]:
    token = _NODES.set(_Nodes())
    try:
        yield
    finally:
        _NODES.reset(token)


def read_again() -> None:
    """Starts the graph anew. A node that is built again is the old object, in its new place."""
    nodes = _NODES.get()
    nodes.present, nodes.earlier = {}, nodes.present


def keep_only(live: Container[Node]) -> None:
    """A new node would otherwise take the place and the location of a dead one that equals it."""
    nodes = _NODES.get()
    nodes.present = {key: node for key, node in nodes.present.items() if node in live}


def refusal(message: str, hint: str | None = None) -> CompileError:
    """An error at the op that is being read."""
    return CompileError(message, source_location(ir.Location.current), hint)


class _Interned(type):
    def __call__(cls, *fields: Any) -> Any:
        nodes, key = _NODES.get(), (cls, *fields)
        if (node := nodes.present.get(key)) is None:
            node = nodes.present[key] = nodes.earlier.get(key) or super().__call__(*fields)
            node.serial, node.locations = next(nodes.serials), (ir.Location.current,)
        return node


class Node(metaclass=_Interned):
    serial: int  # Greater than that of any node that it depends on.
    locations: tuple[ir.Location, ...]

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()


def postorder(roots: Iterable[Node], follow: Callable[[Node], bool] = bool) -> Iterator[Node]:
    """Each node once, after its inputs. Nodes that fail `follow` are neither given nor entered."""
    seen: set[Node] = set()
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        for node in stack[-1][1]:
            if node not in seen and follow(node):
                seen.add(node)
                stack.append((node, iter(node.inputs)))
                break
        else:
            if finished := stack.pop()[0]:
                yield finished


class ScalarNode(Node):
    type: ir.Type
    varies = True  # Whether it has a meaning only inside its own loops.
    size = 1  # The ops in it, counted as a tree, up to one more than MAX_SUNK_OPS.
    affine: Index | None = None  # Its value, if it is an integer that the loops determine.

    def _derive_from(self, operands: tuple[ScalarNode, ...]) -> None:
        self.varies = any(operand.varies for operand in operands)
        self.size = 1 + min(sum(operand.size for operand in operands), MAX_SUNK_OPS)


def scalars_in(roots: Iterable[ScalarNode]) -> list[ScalarNode]:
    """The body that computes the roots, in order."""
    return list(postorder(roots, lambda node: isinstance(node, ScalarNode)))  # type: ignore[arg-type]


@dataclass(eq=False)
class Literal(ScalarNode):
    value: ir.Attribute

    def __post_init__(self) -> None:
        self.value = self.value.maybe_downcast()
        self.type, self.varies = self.value.type, False
        if isinstance(self.value, ir.IntegerAttr) and str(self.type) != "i1":
            self.affine = Index.of(self.value.value)


@dataclass(eq=False)
class SymbolicSize(ScalarNode):
    value: Size

    def __post_init__(self) -> None:
        self.type, self.affine, self.varies = ir.IndexType.get(), Index.of(self.value), False


@dataclass(eq=False)
class LoopIndex(ScalarNode):
    dim: Dim

    def __post_init__(self) -> None:
        self.type, self.affine = ir.IndexType.get(), Index.of(self.dim)


@dataclass(eq=False)
class Accumulator(ScalarNode):
    number: int
    type: ir.Type


@dataclass(eq=False)
class Read(ScalarNode):
    """An element of one of a generic's inputs."""

    tensor: TensorNode
    coordinates: tuple[Index, ...]

    def __post_init__(self) -> None:
        self.type = self.tensor.element

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.tensor,)


@dataclass(eq=False)
class Extract(ScalarNode):
    tensor: TensorNode
    indices: tuple[ScalarNode, ...]

    def __post_init__(self) -> None:
        self.type = self.tensor.element
        self._derive_from(self.indices)

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.tensor, *self.indices


@dataclass(eq=False)
class Operation(ScalarNode):
    """One result of an arith or math op."""

    name: str
    operands: tuple[ScalarNode, ...]
    attributes: tuple[tuple[str, ir.Attribute], ...]
    types: tuple[ir.Type, ...]
    position: int

    def __post_init__(self) -> None:
        self.type = self.types[self.position]
        self._derive_from(self.operands)

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.operands


class TensorNode(Node):
    shape: Shape
    element: ir.Type
    uniform: ScalarNode | None = None  # The value of every element, if consumers should inline it.


@dataclass(eq=False)
class Argument(TensorNode):
    value: ir.Value

    def __post_init__(self) -> None:
        self.shape, self.element = shape_of(self.value), self.value.type.element_type


@dataclass(eq=False)
class Constant(TensorNode):
    shape: Shape
    element: ir.Type
    fingerprint: bytes
    is_held = False

    def hold(self, array: Array, attribute: ir.Attribute | None) -> Constant:
        """Attaches the data, which is too large to be part of the node's identity."""
        self.array, self.attribute, self.is_held = array, attribute, True
        return self


@dataclass(eq=False)
class View(TensorNode):
    source: TensorNode
    map: IndexMap

    def __post_init__(self) -> None:
        self.shape, self.element = self.map.shape, self.source.element

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.source,)


@dataclass(eq=False)
class Concat(TensorNode):
    axis: int
    pieces: tuple[TensorNode, ...]

    def __post_init__(self) -> None:
        self.element = self.pieces[0].element
        self.starts = [0, *accumulate(piece.shape[self.axis] for piece in self.pieces)]
        self.shape = replaced(self.pieces[0].shape, self.axis, self.starts[-1])

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.pieces


@dataclass(eq=False)
class Elementwise(TensorNode):
    shape: Shape
    body: ScalarNode

    def __post_init__(self) -> None:
        self.element = self.body.type
        if not self.body.varies and self.body.size <= MAX_SUNK_OPS:
            self.uniform = self.body

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.body,)


@dataclass(eq=False)
class Boxed(TensorNode):
    """A scalar wrapped up inside a body, as StableHLO's lowering does. Only extracts read it."""

    shape: Shape
    uniform: ScalarNode

    def __post_init__(self) -> None:
        self.element = self.uniform.type


@dataclass(frozen=True)
class Recurrence:
    """The accumulator starts as an element of `init`, and each step makes it `update`."""

    accumulator: Accumulator
    init: TensorNode
    update: ScalarNode


@dataclass(eq=False)
class Reduction(Node):
    """Its loops are those of the inits' shape, then the reduced ones."""

    reduced: Shape
    recurrences: tuple[Recurrence, ...]
    # None unless it is reorderable. Then a general combiner's inputs, one for each accumulator.
    elements: tuple[ScalarNode, ...] | None

    @property
    def inputs(self) -> tuple[Node, ...]:
        return tuple(node for each in self.recurrences for node in (each.init, each.update))


@dataclass(eq=False)
class Reduced(TensorNode):
    reduction: Reduction
    position: int

    def __post_init__(self) -> None:
        init = self.reduction.recurrences[self.position].init
        self.shape, self.element = init.shape, init.element

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.reduction,)


@dataclass(eq=False)
class Opaque(Node):
    """A copy, an update, or an op that the host runs, which is written as it was read."""

    name: str
    operands: tuple[TensorNode, ...]
    attributes: tuple[tuple[str, ir.Attribute], ...]
    types: tuple[ir.Type, ...]
    effect: int | None
    """Its place among the calls that have effects, which also keeps equal ones apart."""

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.operands


@dataclass(eq=False)
class OpaqueResult(TensorNode):
    op: Opaque
    position: int

    def __post_init__(self) -> None:
        tensor = self.op.types[self.position]
        self.shape, self.element = type_shape(tensor), tensor.element_type

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.op,)


def replaced(items: Iterable[Any], axis: int, *new: Any) -> tuple[Any, ...]:
    """A shape or a point, with any number of entries in the place of one."""
    old = tuple(items)
    return (*old[:axis], *new, *old[axis + 1 :])
