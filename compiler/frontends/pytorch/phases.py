"""Under torch.compile, a graph is cut wherever data decides a size.

Python reads the number, and the next phase takes it as any size that varies: it is compiled again
if that breaks what its ops assumed. So a count of 0 or 1 means just what it does in eager mode.
"""

from collections.abc import Callable, Sequence
from operator import getitem
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node, map_arg

from .counting import count_first, is_found_size

Boxed = Callable[[list[Any]], Any]
Compiler = Callable[[GraphModule, Sequence[int | None]], Boxed]
"""With each of a phase's inputs comes its position among the graph's, if it is one of those."""


def in_phases(module: GraphModule, compiler: Compiler) -> Boxed:
    count_first(module)
    inputs = module.graph.find_nodes(op="placeholder")
    if not any(map(is_found_size, module.graph.nodes)):
        return compiler(module, range(len(inputs)))
    outer = Graph()
    values = {node: outer.placeholder(node.name) for node in inputs}

    def value(node: Node) -> Node:
        return values[node] if node in values else outer.node_copy(node)  # An attribute.

    for work, ending in _phases(module.graph):
        graph, given, results = _extracted(work)
        run = compiler(
            GraphModule(module, graph), [inputs.index(x) if x in inputs else None for x in given]
        )
        call = outer.call_function(_named(run), ([values[x] for x in given],))
        values |= {x: outer.call_function(getitem, (call, n)) for n, x in enumerate(results)}
        for node in ending:
            values[node] = outer.node_copy(node, value)
    forward = GraphModule(module, outer).forward

    def run_phases(arguments: list[Any]) -> Any:
        return forward(*arguments)

    run_phases._boxed_call = True  # type: ignore[attr-defined]
    return run_phases


def _named(run: Boxed) -> Boxed:
    """FX calls a function by its name."""

    def run_phase(arguments: list[Any]) -> Any:
        return run(arguments)

    return run_phase


def _phases(graph: Graph) -> list[tuple[list[Node], list[Node]]]:
    """Each one's work, and what Python does after it.

    That includes changing the inputs, of which a phase may have been given views.
    """
    phases, homes = [(list[Node](), list[Node]())], dict[Node, list[Node]]()
    last = list[Node]()
    for node in graph.nodes:
        if node.op == "output" or node.target is torch.ops.aten.copy_.default:
            last.append(node)
        elif is_found_size(node):
            phases[-1][1].append(node)
        elif node.op == "call_function":
            phases += [([], [])] if phases[-1][1] else []
            source = node.args[0] if node.target is getitem else None
            homes[node] = homes.get(source, phases[-1][0])
            homes[node].append(node)
    phases[-1][1].extend(last)
    return phases


def _extracted(work: Sequence[Node]) -> tuple[Graph, list[Node], list[Node]]:
    """A graph of these nodes, with the nodes that it is given and those that it returns."""
    graph, members = Graph(), set(work)
    read = dict.fromkeys(x for node in work for x in node.all_input_nodes if x not in members)
    given = [node for node in read if node.op != "get_attr"]
    values = {node: graph.placeholder(node.name) for node in given}
    for old, new in values.items():
        new.meta = dict(old.meta)
    for node in (*(node for node in read if node.op == "get_attr"), *work):
        values[node] = graph.node_copy(node, values.__getitem__)
    results = [node for node in work if not members.issuperset(node.users)]
    graph.output(map_arg(tuple(results), values.__getitem__))
    return graph, given, results
