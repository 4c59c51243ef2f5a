"""The nodes of a model that cannot be compiled, gathered so that one error names them all.

Conversion goes on past a refused node wherever the standard gives its results' shapes. A node that
needs a result of unknown shape cannot be converted, and is only asked whether it has a rule.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import onnx

from ....errors import CompileError, SourceLocation, StaticSizeError, all_at_once
from .node import Value, dtype_for
from .parts import names_read
from .tensor import Tensor, constant

_CUT = "ongrain.compiler.frontends.onnx.part_of"
_MOST_NAMES = 8


def label_of(node: onnx.NodeProto) -> str:
    return str(node.name or next(iter(node.output), ""))


@dataclass
class Blockers:
    file: str
    errors: list[tuple[onnx.NodeProto, CompileError]] = field(default_factory=list)
    unchecked: int = 0
    _refused: list[onnx.NodeProto] = field(default_factory=list)
    """Those of the main graph that are blockers, or hold one."""

    def add(self, outermost: onnx.NodeProto, node: onnx.NodeProto, error: CompileError) -> None:
        self.errors.append((node, error))
        if not self._refused or self._refused[-1] is not outermost:
            self._refused.append(outermost)

    def as_error(self, graph: onnx.GraphProto) -> CompileError:
        node, error = self.errors[0]
        if len(self.errors) == 1:
            error.message = f"{node.op_type} node {label_of(node)!r}: {error.message}"
        else:
            for node, each in self.errors:
                each.message = f"{node.op_type}: {each.message}"
                each.location = SourceLocation(self.file, node=label_of(node))
            # Fixing sizes is a way out only if that is all that is wrong.
            errors = sorted((x for _, x in self.errors), key=lambda x: type(x) is StaticSizeError)
            if isinstance(error := all_at_once(errors), StaticSizeError):
                error.symbols = sorted({n for x in errors for n in getattr(x, "symbols", ())})
        notes = [
            error.hint,
            None if isinstance(error, StaticSizeError) else self._way_around(graph),
        ]
        if self.unchecked:
            notes.append(
                f"later nodes whose shapes are unknown, and may hide more: {self.unchecked}"
            )
        error.hint = "\nnote: ".join(filter(None, notes))
        return error

    def _way_around(self, graph: onnx.GraphProto) -> str:
        """The model can always be cut at its first blocker, and at all those that need no other."""
        refused, made = {name for n in self._refused for name in n.output}, set[str]()
        after = refused.copy()
        for node in graph.node:
            made.update(node.output)
            if not after.isdisjoint(names_read(node)):
                after.update(node.output)
        made -= {name for node in graph.node if node.op_type == "Constant" for name in node.output}
        read = (name for node in self._refused for name in names_read(node))
        before = list(dict.fromkeys(name for name in read if name and name in made - after))
        given = [f"{name!r}: example" for node in self._refused for name in node.output if name]
        steps = [f"{_CUT}(model, inputs={{{_some(given)}}}) takes the results as inputs"]
        if before:
            steps.append(f"part_of(model, outputs=[{_some(map(repr, before))}]) gives the operands")
        return f"to compute what is refused elsewhere, and compile the rest, {', and '.join(steps)}"


def _some(items: Iterable[str]) -> str:
    listed = list(items)
    return ", ".join(listed[:_MOST_NAMES] + ["..."] * (len(listed) > _MOST_NAMES))


def stand_ins(
    node: onnx.NodeProto, schema: onnx.defs.OpSchema, values: Mapping[str, Value]
) -> dict[str, Value]:
    """For each result of a refused node whose shape the standard can tell, a tensor like it."""
    given = {name: values[name] for name in node.input if name}
    types = {name: value.type_proto for name, value in given.items()}
    data = {
        name: onnx.numpy_helper.from_array(value.known)
        for name, value in given.items()
        if value.known is not None and value.tensor.rank < 2
    }
    sizes, found = {str(n): n for value in given.values() for n in value.tensor.shape}, {}
    for name, kind in onnx.shape_inference.infer_node_outputs(schema, node, types, data).items():
        labels = [
            str(n.dim_value) if n.HasField("dim_value") else n.dim_param
            for n in kind.tensor_type.shape.dim
        ]
        if kind.tensor_type.HasField("shape") and all(n.isdigit() or n in sizes for n in labels):
            zero: Tensor = constant(0, dtype_for(kind.tensor_type.elem_type))
            like = zero.broadcast_to([int(n) if n.isdigit() else sizes[n] for n in labels])
            found[name] = Value(like, sources=frozenset([name]))
    return found
