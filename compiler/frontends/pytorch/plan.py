"""A graph for one set of shapes as something to call: its programs, with eager ops between."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter, getitem
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from ....dialects.algebra.memory_layout import MemoryLayout
from ....dialects.context import mlir_context
from ....errors import CompileError, Error, InternalError, all_at_once
from ...api import compile
from ...program import Program
from ..model import Model
from .partition import Partition, Region
from .records import WHOLE_GRAPH, Compilation, Fallback
from .settings import Settings
from .source import import_nodes
from .specs import Spec, as_real
from .static import spec_of, static_graph


def make_plan(
    module: GraphModule,
    inputs: Sequence[Any],
    frozen: Mapping[int, torch.Tensor],
    settings: Settings,
    record: Compilation,
) -> Callable[..., Any]:
    """`inputs` are as for `static_graph`. Reports and fallbacks are added to the record."""
    try:
        with torch._C._DisableAutocast():  # The graph has its casts already.
            return _plan(module, inputs, frozen, settings, record)
    except (Error, MemoryError, Warning):
        raise
    except Exception as failure:
        raise InternalError(failure) from failure


def _plan(
    module: GraphModule,
    inputs: Sequence[Any],
    frozen: Mapping[int, torch.Tensor],
    settings: Settings,
    record: Compilation,
) -> Callable[..., Any]:
    graph = static_graph(module, inputs)
    placeholders = graph.find_nodes(op="placeholder")
    weights = {placeholders[position]: tensor for position, tensor in frozen.items()}
    for node in graph.find_nodes(op="get_attr"):
        if isinstance(spec_of(node), Spec):
            weights[node] = attrgetter(node.target)(module)
    with mlir_context():
        partition = Partition(graph, uses_libraries=settings.fallback)
        steps = list(partition.schedule())
        models = {id(s): _model(s, weights) for s in steps if isinstance(s, Region)}
    for node, refusal in partition.refusals.items():
        record.fallbacks.append(Fallback.of(node, refusal))
    if record.fallbacks and not settings.fallback:
        raise all_at_once([fallback.as_error() for fallback in record.fallbacks])

    options = settings.compile_options(partition.device)
    builder = _Builder(graph)
    for step in steps:
        if isinstance(step, Node):
            builder.value(step)
            continue
        try:
            program = compile(models[id(step)], **options)
        except CompileError as error:
            # One without a place is not about the graph, but an option or the installation.
            if not (settings.fallback and error.location):
                raise
            record.reports.clear()
            record.fallbacks.append(Fallback(WHOLE_GRAPH, error.message, error.location))
            return module.forward  # type: ignore[no-any-return]
        record.reports.append(program.report)
        builder.launch(program, step, _arguments(step, weights))
    return builder.finish(module)


def _arguments(region: Region, weights: Mapping[Node, torch.Tensor]) -> list[Node]:
    return [node for node in region.inputs if node not in weights and node.op != "get_attr"]


def _result_spec(node: Node) -> Spec:
    """Only a view may show an element twice, though some ops copy such strides from an operand."""
    spec: Spec = spec_of(node)
    strides = MemoryLayout.dense(spec.shape).strides if spec.may_overlap else spec.strides
    return replace(spec, strides=strides)


def _model(region: Region, weights: Mapping[Node, torch.Tensor]) -> Model:
    arguments = _arguments(region, weights)
    imported = import_nodes(
        region.nodes,
        arguments,
        {node: weights[node] for node in region.inputs if node in weights},
        [
            *((value, spec_of(target)) for target, value in region.updates.items()),
            *((node, _result_spec(node)) for node in region.outputs),
        ],
        donate=[arguments.index(target) for target in region.updates],
    )
    return Model(lambda: imported)


class _Builder:
    """Writes a graph whose Python code frees each tensor after its last use."""

    def __init__(self, old: Graph) -> None:
        self._old, self._graph = old, Graph()
        self._values = {
            node: self._graph.node_copy(node) for node in old.find_nodes(op="placeholder")
        }

    def value(self, node: Node) -> Node:
        """Runs the node in eager mode, unless its value is there already."""
        if node not in self._values:
            is_absent = spec_of(node) is None and node.target is getitem
            self._values[node] = None if is_absent else self._graph.node_copy(node, self.value)
        return self._values[node]

    def launch(self, program: Program, region: Region, arguments: Sequence[Node]) -> None:
        updated = [arguments.index(target) for target in region.updates]
        run = _launcher(program, updated, [_result_spec(node) for node in region.outputs])
        results = self._graph.call_function(run, tuple(map(self._argument, arguments)))
        for position, node in enumerate(region.outputs):
            self._values[node] = self._graph.call_function(getitem, (results, position))
        self._values |= {node: self.value(home) for node, home in region.aliases.items()}

    def _argument(self, node: Node) -> Node:
        value = self.value(node)
        return (
            self._graph.call_function(as_real, (value,))
            if spec_of(node).dtype.is_complex
            else value
        )

    def finish(self, owner: GraphModule) -> Callable[..., Any]:
        self._graph.output(map_arg(self._old.output_node().args[0], self.value))
        return GraphModule(owner, self._graph).forward  # type: ignore[no-any-return]


def _launcher(
    program: Program, updated: Sequence[int], specs: Sequence[Spec]
) -> Callable[..., Any]:
    """The results are ours to allocate: the program could put one in a donated argument."""

    def run_program(*arguments: torch.Tensor) -> list[torch.Tensor]:
        results = [spec.empty() for spec in specs]
        program(
            *arguments, out=[*(arguments[position] for position in updated), *map(as_real, results)]
        )
        return results

    return run_program
