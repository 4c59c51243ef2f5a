"""A graph as something to call: its programs, with eager ops between."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter, getitem
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg
from torch.utils._pytree import tree_leaves

from ....dialects.algebra.index_map import Shape
from ....dialects.algebra.memory_layout import MemoryLayout
from ....dialects.algebra.size import Symbol, Undecided
from ....dialects.context import mlir_context
from ....dialects.support.sizes import current_symbols, refusing_sizes
from ....errors import CompileError, Error, InternalError, all_at_once
from ...api import compile
from ...executable import Executable
from ...program import Program
from ..model import Model
from .binding import Binder
from .partition import Partition, Region
from .records import WHOLE_GRAPH, Compilation, Fallback
from .settings import Settings
from .shaped import blaming, set_spec, shaped_graph, spec_of
from .source import import_nodes
from .specs import Spec, as_real, sizes_in
from .symbolic import Formula, new_symbols, settled


@dataclass(frozen=True)
class Plan:
    run: Callable[..., Any]
    """Takes the values of its symbols, and then the graph's inputs."""
    bind: Binder
    symbols: list[str]


def make_plan(
    module: GraphModule,
    declare: Callable[[], Sequence[Any]],
    names: Sequence[str],
    frozen: Mapping[int, torch.Tensor],
    settings: Settings,
    record: Compilation,
) -> Plan:
    """`declare` gives inputs as for `shaped_graph`, in which the named sizes may be symbols.

    Reports and fallbacks are added to the record.
    """
    try:
        with torch._C._DisableAutocast():  # The graph has its casts already.
            with mlir_context(), new_symbols() as symbols, refusing_sizes("an argument"):
                inputs = declare()
                lowered = settled(lambda: _Lowered(module, inputs, frozen, settings.fallback))
            run, programs = lowered.compile(symbols.free, settings, record)
            return Plan(run, Binder(names, symbols, programs), list(map(str, symbols.free)))
    except (Error, MemoryError, Warning):
        raise
    except Exception as failure:
        raise InternalError(failure) from failure


class _Lowered:
    def __init__(
        self,
        module: GraphModule,
        inputs: Sequence[Any],
        frozen: Mapping[int, torch.Tensor],
        may_fall_back: bool,
    ) -> None:
        self._module, self._graph = module, shaped_graph(module, inputs)
        placeholders = self._graph.find_nodes(op="placeholder")
        weights = {placeholders[position]: tensor for position, tensor in frozen.items()}
        for node in self._graph.find_nodes(op="get_attr"):
            if isinstance(spec_of(node), Spec):
                weights[node] = attrgetter(node.target)(module)
        self._partition = Partition(self._graph, uses_libraries=may_fall_back)
        self._steps = list(self._partition.schedule())
        regions = [step for step in self._steps if isinstance(step, Region)]
        self._arguments = {id(each): self._arguments_of(each, weights) for each in regions}
        self._models = {id(x): _model(x, self._arguments[id(x)], weights) for x in regions}
        for node in [*self._steps, self._graph.output_node()]:
            if isinstance(node, Node):
                with blaming(node):
                    _refuse_formulas(node)

    def _arguments_of(self, region: Region, weights: Mapping[Node, torch.Tensor]) -> list[Node]:
        """A symbol that is the extent of none of them comes as that of an empty tensor."""
        given = [node for node in region.inputs if node not in weights and node.op != "get_attr"]
        extents = {extent for node in given for extent in spec_of(node).shape}
        kind = {"dtype": torch.int8, "device": self._partition.device}
        with self._graph.inserting_before(self._graph.output_node()):
            for size in (each.size for each in current_symbols().free if each.size not in extents):
                given.append(self._graph.call_function(torch.empty, ((size, 0),), kind))
                set_spec(given[-1], Spec((size, 0), (1, 1), **kind))
        return given

    def compile(
        self, symbols: Sequence[Symbol], settings: Settings, record: Compilation
    ) -> tuple[Callable[..., Any], list[tuple[Executable, list[Shape]]]]:
        """With each program come the shapes that it will be given."""
        for node, refusal in self._partition.refusals.items():
            record.fallbacks.append(Fallback.of(node, refusal))
        if record.fallbacks and not settings.fallback:
            raise all_at_once([fallback.as_error() for fallback in record.fallbacks])
        options = settings.compile_options(self._partition.device)
        builder, programs = _Builder(self._graph, symbols), []
        for step in self._steps:
            if isinstance(step, Node):
                builder.value(step)
                continue
            try:
                program = compile(self._models[id(step)], **options)
            except CompileError as error:
                # One without a place is not about the graph, but an option or the installation.
                if symbols or not (settings.fallback and error.location):
                    raise
                record.reports.clear()
                record.fallbacks.append(Fallback(WHOLE_GRAPH, error.message, error.location))
                return self._module.forward, []
            record.reports.append(program.report)
            builder.launch(program, step, arguments := self._arguments[id(step)])
            shapes = [spec_of(node).real.shape for node in arguments]
            programs.append((program._executable, shapes))
        return builder.finish(self._module), programs


def _refuse_formulas(node: Node) -> None:
    """Only a program computes them."""
    leaves = tree_leaves((node.args, node.kwargs))
    if formulas := [leaf for leaf in leaves if isinstance(leaf, Formula)]:
        raise Undecided(*sizes_in(formulas))


def _result_spec(node: Node) -> Spec:
    """Only a view may show an element twice, though some ops copy such strides from an operand."""
    spec: Spec = spec_of(node)
    strides = MemoryLayout.dense(spec.shape).strides if spec.may_overlap else spec.strides
    return replace(spec, strides=strides)


def _model(
    region: Region, arguments: Sequence[Node], weights: Mapping[Node, torch.Tensor]
) -> Model:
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
    """Writes a graph whose Python code frees each tensor after its last use.

    A size prints as Python, and the code's first parameters have the names of the symbols.
    """

    def __init__(self, old: Graph, symbols: Sequence[Symbol]) -> None:
        self._old, self._graph = old, Graph()
        for symbol in symbols:
            self._graph.placeholder(symbol.name)
        inputs = enumerate(old.find_nodes(op="placeholder"))
        self._values = {node: self._graph.placeholder(f"input{at}") for at, node in inputs}

    def value(self, node: Node) -> Node:
        """Runs the node in eager mode, unless its value is there already."""
        if node not in self._values:
            is_absent = spec_of(node) is None and node.target is getitem
            self._values[node] = None if is_absent else self._graph.node_copy(node, self.value)
        return self._values[node]

    def launch(self, program: Program, region: Region, arguments: Sequence[Node]) -> None:
        """The results are ours to allocate: the program could put one in a donated argument."""

        def run_program(arguments: Sequence[torch.Tensor], out: Sequence[torch.Tensor]) -> None:
            program(*arguments, out=out)

        given = {node: self._argument(node) for node in arguments}
        for node in region.outputs:
            self._values[node] = self._graph.call_function(*_result_spec(node).allocation)
        out = [*(given[target] for target in region.updates), *map(self._argument, region.outputs)]
        self._graph.call_function(run_program, ([*given.values()], out))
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
