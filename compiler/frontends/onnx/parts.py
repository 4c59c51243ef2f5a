"""Cutting a model, so that ongrain compiles what lies around the nodes that it refuses."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from ....errors import CompileError


def part_of(
    model: onnx.ModelProto | str | os.PathLike[str],
    inputs: Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    open_axes: Mapping[str, Sequence[int]] | None = None,
) -> onnx.ModelProto:
    """The nodes that compute `outputs`, by default the model's own.

    Each tensor in `inputs` is not computed, but becomes an input with its example's shape and type.
    These follow the model's own inputs, of which only those that are still needed remain.
    `open_axes` lists for some of them the axes whose sizes may differ from the example's.
    """
    whole = model if isinstance(model, onnx.ModelProto) else onnx.load(model)
    graph, examples = whole.graph, {name: np.asarray(x) for name, x in (inputs or {}).items()}
    wanted = [each.name for each in graph.output] if outputs is None else list(outputs)
    names = {name for node in graph.node for name in node.output}
    names.update(each.name for each in (*graph.input, *graph.initializer))
    if unknown := [name for name in (*examples, *wanted) if name not in names]:
        hint = "give the names of nodes' outputs, and not those of nodes"
        raise CompileError(f"the model has no tensor named {unknown[0]!r}", hint=hint)
    shapes: dict[str, list[int | None]] = {name: list(x.shape) for name, x in examples.items()}
    for name, axes in (open_axes or {}).items():
        try:
            for axis in axes:
                shapes[name][axis] = None
        except (LookupError, TypeError):
            hint = 'list axes of an example in inputs, as in {"noise": [0, 2]}'
            raise CompileError(f"open_axes cannot have {name!r}: {axes!r}", hint=hint) from None

    needed, nodes = set(wanted), []
    for node in reversed(graph.node):
        if any(name in needed and name not in examples for name in node.output):
            needed.update(filter(None, names_read(node)))
            nodes.append(node)
    kept, make = needed.difference(examples), onnx.helper
    added = [
        make.make_tensor_value_info(name, make.np_dtype_to_tensor_dtype(x.dtype), shapes[name])
        for name, x in examples.items()
    ]
    part = make.make_graph(
        nodes[::-1],
        graph.name,
        [each for each in graph.input if each.name in kept] + added,
        [onnx.ValueInfoProto(name=name) for name in wanted],
        [each for each in graph.initializer if each.name in kept],
        sparse_initializer=[each for each in graph.sparse_initializer if each.values.name in kept],
    )
    for node in part.node:  # One that is kept for another of its outputs.
        node.output[:] = [f"{name} (unused)" if name in examples else name for name in node.output]
    return make.make_model(
        part,
        ir_version=whole.ir_version,
        opset_imports=whole.opset_import,
        functions=whole.functions,
    )


def nodes_within(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """Itself, and those of its subgraphs."""
    yield node
    for graph in _subgraphs(node):
        for inner in graph.node:
            yield from nodes_within(inner)


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    """Its subgraphs' too, which may read anything around them."""
    for inner in nodes_within(node):
        yield from inner.input
        yield from (result.name for graph in _subgraphs(inner) for result in graph.output)


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.type == each.GRAPH]
