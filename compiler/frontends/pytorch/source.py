"""Nodes of a static graph as a model for compile(): a function that calls one for each node."""

from collections.abc import Mapping, Sequence
from operator import getitem
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from ....dialects.memory_layout import MemoryLayout
from ...strides import Strides
from ..model import Imported
from ..source import Source
from .aten import Lowered, lower
from .specs import Spec, Unsupported
from .static import UNKNOWN, call_of, has_known_operands, location_of, spec_of, tensor_operands


def lowering_of(node: Node) -> Lowered | Unsupported:
    """Of a call that is no getitem. Needs an MLIR context."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return Unsupported("it is not an ATen op")
    if not has_known_operands(node) or spec_of(node) is UNKNOWN:
        return Unsupported("a size or a number in it depends on data")
    if node.target._schema.is_mutable:
        return Unsupported("it changes its operand")
    lowered = lower(call_of(node))
    if isinstance(lowered, Lowered) and isinstance(results := spec_of(node), tuple | list):
        used = {user.args[1] for user in node.users if user.target is getitem and user.users}
        if any(results[position] is not None for position in used & lowered.missing):
            return Unsupported("only its first result can be compiled")
    return lowered


def op_name(node: Node) -> str:
    return str(node.target if hasattr(node.target, "_schema") else node.target.__name__)


def import_nodes(
    nodes: Sequence[Node],
    inputs: Sequence[Node],
    weights: Mapping[Node, torch.Tensor],
    outputs: Sequence[tuple[Node, Spec]],
    **signature: Any,
) -> Imported:
    """Each output comes with the layout that it should have. Needs an MLIR context."""
    text = _module_text(nodes, [*inputs, *weights], [node for node, _ in outputs])
    return Imported(
        Source("<torch>", text.encode()),
        weights={at: each.detach().cpu() for at, each in enumerate(weights.values(), len(inputs))},
        input_layouts=_layouts([spec_of(node) for node in inputs]),
        output_layouts=_layouts([spec for _, spec in outputs]),
        **signature,
    )


def _layouts(specs: Sequence[Spec]) -> dict[int, Strides]:
    """Those that are not row-major. The stride of an extent of 1 is never taken."""
    layouts = {}
    for position, spec in enumerate(specs):
        row_major = MemoryLayout.dense(spec.shape).strides
        choices = zip(spec.shape, spec.strides, row_major, strict=True)
        strides = tuple(stride if extent > 1 else default for extent, stride, default in choices)
        if strides != row_major and 0 not in spec.shape:
            layouts[position] = Strides(strides)
    return layouts


def _module_text(nodes: Sequence[Node], arguments: Sequence[Node], results: Sequence[Node]) -> str:
    names: dict[Node, Any] = {node: f"%arg{at}" for at, node in enumerate(arguments)}
    functions, lines = {}, []

    def listed(values: Sequence[Node]) -> tuple[str, str]:
        return ", ".join(names[v] for v in values), ", ".join(spec_of(v).type for v in values)

    for number, node in enumerate(nodes):
        if node.target is getitem:
            names[node] = names[node.args[0]].get(node.args[1])
            continue
        lowered = lowering_of(node)
        assert isinstance(lowered, Lowered)
        functions[lowered.name] = lowered.text
        specs = tree_leaves(spec_of(node))
        made = {at: spec for at, spec in enumerate(specs) if at not in lowered.missing}
        values = {at: f"%{number}#{count}" for count, at in enumerate(made)}
        names[node] = values[0] if isinstance(spec_of(node), Spec) else values
        operands, types = listed(tensor_operands(node))
        lines.append(
            (f"%{number}:{len(made)} = " if made else "")
            + f'call @"{lowered.name}"({operands}) : ({types})'
            + f" -> ({', '.join(spec.type for spec in made.values())}) {_location(node)}"
        )
    declared = ", ".join(f"{names[node]}: {spec_of(node).type}" for node in arguments)
    returned, types = listed(results)
    lines.append(f"return {returned} : {types}" if results else "return")
    return "\n".join(
        [f"func.func @main({declared}) -> ({types}) {{", *lines, "}", *functions.values()]
    )


def _location(node: Node) -> str:
    if not (place := location_of(node)):
        return "loc(unknown)"
    file = place.file.replace("\\", "\\\\").replace('"', '\\"')
    return f'loc("{file}":{place.line}:{place.column})'
