"""A node as its rule sees it, and the values that are known at compile time.

ONNX passes shapes, axes and pads as tensors, which exporters compute from other shapes. Every value
remembers the node that made it. When a rule needs its contents, those nodes are run by the onnx
package's reference evaluator. Those that depend on symbolic sizes have formulas (`formulas.py`).
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import onnx

from ....dialects.algebra.size import Size, Undecided, hint, is_symbolic
from ....dialects.support.constants import Array
from ....errors import CompileError
from ....passes.importing.extents import any_symbolic, current
from .finding import Amount, Finder
from .noise import Stream
from .tensor import INDEX, DType, Tensor

CONTROL_FLOW = NOISE = ""
"""Among a value's sources: a loop, a branch or a random op, which no option can make constant."""
_KEEP_ORDER = "Concat", "Reshape", "Squeeze", "Unsqueeze", "Cast"


@dataclass(eq=False)
class Value:
    content: Tensor | list[Tensor]
    """A tensor, or a sequence of them."""
    known: Any = None
    sources: frozenset[str] = frozenset()
    """The model's inputs on whose data it depends."""
    node: Node | None = None
    sizes: frozenset[Size] = frozenset()
    """The symbolic sizes on which it depends, if it has no sources."""
    symbolic: Array | None = None
    """A formula for each element, where those are known."""

    @property
    def is_constant(self) -> bool:
        return not self.sources and not any_symbolic(current(self.sizes))

    @property
    def has_formulas(self) -> bool:
        return self.symbolic is not None or self.is_constant

    @property
    def tensor(self) -> Tensor:
        if not isinstance(self.content, Tensor):
            raise CompileError("a sequence stands where only a tensor is supported")
        return self.content

    @property
    def type_proto(self) -> onnx.TypeProto:
        code = onnx.helper.np_dtype_to_tensor_dtype(self.tensor.dtype)
        shape = [str(n) if is_symbolic(n) else n for n in self.tensor.shape]
        return onnx.helper.make_tensor_type_proto(code, shape)

    def formulas(self) -> Array:
        """Its elements as objects: numbers, and sizes or their ratios."""
        if self.symbolic is None:
            data = self.evaluate()
            return (data.astype(np.int8) if data.dtype == bool else data).astype(object)
        return np.array(current(self.symbolic.flat), object).reshape(self.symbolic.shape)

    def evaluate(self) -> Array:
        if self.sources:
            raise DependsOnData(sorted(self.sources))
        if not self.is_constant:
            raise Undecided(*current(self.sizes))
        pending = [self]
        while pending:
            value, node = pending[-1], pending[-1].node
            if value.known is None and node is None and value.sizes:  # Ops have since fixed them.
                if value.symbolic is None:
                    raise Undecided(*value.sizes)
                value.known = value.formulas().astype(value.tensor.dtype)
            if value.known is not None or node is None:
                pending.pop()
            elif unknown := [each for each in node.values if each and each.known is None]:
                pending += unknown
            else:
                for result, known in zip(node.results, node.run_reference(), strict=False):
                    result.known = known
                pending.pop()
        return np.asarray(self.known, self.tensor.dtype).reshape(self.tensor.shape)


class DependsOnData(CompileError):
    """A rank, an axis or a size that must be static depends on the data of these inputs."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        if CONTROL_FLOW in names:
            super().__init__(
                "it needs to know at compile time what a loop, a branch or chance decides"
            )
        else:
            listed = ", ".join(map(repr, names))
            message = f"it needs to know the data of {listed} at compile time"
            super().__init__(message, hint=f"give {listed} in constants={{name: array}}")


class Subgraphs(Protocol):
    def __call__(
        self, graph: onnx.GraphProto, arguments: Sequence[Value], trip: Tensor | None = None
    ) -> list[Value]:
        """Converts a graph that sees the names around the node. A loop's has the trip's number."""


class Standard(Protocol):
    def __call__(
        self, op_type: str, *operands: Tensor | Value | Array | None, outputs: int = 1, **given: Any
    ) -> list[Tensor]:
        """Converts an op of the newest opset. An attribute that is None is left out."""


@dataclass(eq=False)
class Node:
    proto: onnx.NodeProto
    opsets: Mapping[str, int]
    schema: onnx.defs.OpSchema
    values: list[Value | None]
    call: Subgraphs
    standard: Standard
    finder: Finder
    stream: Stream
    results: list[Value] = field(default_factory=list)
    read: set[str] = field(default_factory=set)
    """The attributes that its rule has asked for. Any other would be ignored, so is refused."""

    @property
    def version(self) -> int:
        """The opset in which this op last changed."""
        return int(self.schema.since_version)

    @property
    def inputs(self) -> list[Tensor]:
        return [value.tensor for value in self.values if value]

    def __getitem__(self, position: int) -> Tensor:
        return self.value(position).tensor

    def value(self, position: int) -> Value:
        if not self.has(position) or not (value := self.values[position]):
            raise CompileError(f"its input {position} is missing")
        return value

    def has(self, position: int) -> bool:
        return position < len(self.values) and self.values[position] is not None

    def optional(self, position: int) -> Tensor | None:
        return self[position] if self.has(position) else None

    def wants(self, output: int) -> bool:
        return output < len(self.proto.output) and bool(self.proto.output[output])

    def producer(self, position: int, op_type: str) -> Node | None:
        """The node that made an input, if it is of this op."""
        node = self.value(position).node
        return node if node and node.proto.op_type == op_type else None

    def is_known(self, position: int) -> bool:
        return self.value(position).is_constant

    def known(self, position: int) -> Array:
        return self.value(position).evaluate()

    def sizes(self, position: int) -> list[Any]:
        """The elements of an input that follows from shapes. Only integers may be symbolic."""
        value = self.value(position)
        data = value.evaluate() if value.tensor.is_float else value.formulas()
        return list(data.reshape(-1).tolist())

    def amounts(self, position: int, name: str = "", default: Any = None) -> Any:
        """As `numbers`, but an element that only the running program knows is a tensor."""
        if self.has(position) or not name:
            return _amounts_in(self.value(position))
        return self.attribute(name, default)

    def extents(self, position: int, what: str = "an extent") -> list[Any]:
        """As `sizes`, but those that data decides are found. They cannot be negative."""
        return [self.find(amount, what) for amount in self.amounts(position)]

    def find(self, amount: Amount, what: str = "an extent", usual: Size = 256) -> Size:
        return self.finder.size(self._deciding_sources(), amount, what, hint(usual))

    def places(self, x: Tensor) -> Tensor:
        """Of the elements that are not zero, in row-major order."""
        return self.finder.places(self._deciding_sources(), x)

    def _deciding_sources(self) -> frozenset[str]:
        """Where other inputs say what to do with the first, they decide the size."""
        first, *others = [value.sources for value in self.values if value] or [frozenset()]
        return frozenset().union(*others) or first

    def attribute(self, name: str, default: Any = None) -> Any:
        """Falls back on the op's own default, and only then on `default`."""
        self.read.add(name)
        found = next((each for each in self.proto.attribute if each.name == name), None)
        if found is None and name in self.schema.attributes:
            found = self.schema.attributes[name].default_value
        if found is None or not found.type:
            return default
        value = onnx.helper.get_attribute_value(found)
        if found.type == found.STRINGS:
            return [each.decode() for each in value]
        return value.decode() if isinstance(value, bytes) else value

    def attributes(self, *names: str) -> dict[str, Any]:
        return {name: self.attribute(name) for name in names}

    def refuse(self, name: str) -> None:
        """An optional input."""
        if self.has([each.name for each in self.schema.inputs].index(name)):
            raise CompileError(f"its input {name} is not supported")

    def ignore(self, *names: str) -> None:
        """These attributes make no difference to the result."""
        self.read.update(names)

    def numbers(self, name: str, position: int, default: Any = None) -> Any:
        """A list that is an attribute in older opsets, and an input in newer ones."""
        if self.has(position):
            return self.sizes(position)
        return self.attribute(name, default)

    def choice(self, name: str, choices: Mapping[Any, Any], default: Any = None) -> Any:
        if (chosen := self.attribute(name, default)) not in choices:
            raise CompileError(f"{name}={chosen!r} is not supported")
        return choices[chosen]

    def dtype(self, name: str, default: Any = None) -> DType:
        code = self.attribute(name)
        return dtype_for(code) if code else np.dtype(default)

    @property
    def is_constant(self) -> bool:
        return all(value.is_constant for value in self.values if value)

    def folded(self) -> tuple[Array, ...]:
        """Its results, if its inputs are known at compile time."""
        for value in filter(None, self.values):
            value.evaluate()
        return tuple(self.run_reference())

    def run_reference(self, feeds: Mapping[str, Array] | None = None) -> list[Any]:
        """Its results for these inputs, or for its own once they are all known."""
        from onnx.reference import ReferenceEvaluator  # It takes longer to load than onnx itself.

        pairs = zip(self.proto.input, self.values, strict=True)
        feeds = feeds or {name: value.known for name, value in pairs if value}
        outputs = [onnx.ValueInfoProto(name=name) for name in self.proto.output if name]
        graph = onnx.GraphProto(node=[self.proto], output=outputs)  # A lone node has no opset.
        try:
            with np.errstate(all="ignore"):
                results = ReferenceEvaluator(graph, dict(self.opsets)).run(None, feeds)
        except (RuntimeError, ImportError) as failure:
            raise CompileError(f"cannot evaluate {self.proto.op_type}: {failure}") from None
        return [each if isinstance(each, list) else np.asarray(each) for each in results]


def _amounts_in(value: Value) -> list[Amount]:
    """Its elements. Those of a shape that is put together of sizes and of data are told apart."""
    amounts, pending = list[Amount](), [value]
    while pending:
        node, x = (value := pending.pop()).node, value.tensor
        name = node.proto.op_type if node else ""
        if value.has_formulas and (value.is_constant or not x.is_float):
            data = value.evaluate() if x.is_float else value.formulas()
            amounts += data.reshape(-1).tolist()
        elif node and name in _KEEP_ORDER and x.rank < 2 and x.dtype == node[0].dtype == INDEX:
            pending += map(node.value, reversed(range(len(node.values) if name == "Concat" else 1)))
        else:
            amounts += (x.reshape(x.size).at(0, n).astype(INDEX) for n in range(x.size))
    return amounts


Result = Tensor | Value | Array | list[Tensor]
"""An array is a result known at compile time, and a list is a sequence.

An array of objects holds sizes, as int64.
"""
Rule = Callable[[Node], Result | tuple[Result, ...]]
RULES: dict[str, Rule] = {}


def rule(*op_types: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(op_types, function))
        return function

    return register


def dtype_for(code: int | str) -> DType:
    """The first opset names types, and the later ones number them."""
    number = onnx.TensorProto.DataType.Value(code) if isinstance(code, str) else code
    if number not in onnx.helper.get_all_tensor_dtypes():
        raise CompileError(f"{code} is not an element type")
    dtype: DType = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(number))
    return dtype
