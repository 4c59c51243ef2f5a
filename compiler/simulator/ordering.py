"""The order in which waiting basic blocks run, which decides where warps reconverge.

The earliest block that has lanes waiting always runs next. If the order is topological, every path
to a join has run before the join does, so lanes reconverge there wherever the text put the blocks.
A loop's blocks are contiguous, and its header appears again after them, as the target of the back
edges: lanes that start the next iteration early wait there for the others, and those that leave
wait beyond it. For `0: if c {1}; 2: while d {3}; 4` the order is 0 1 2 3 2 4.

Where there is a choice, blocks with a barrier come last, so that threads that are going to exit
without reaching it have done so.
"""

import graphlib
import heapq
from collections.abc import Collection, Iterator

Graph = dict[int, list[int]]

DEEPEST_LOOP = 64
"""Each level of nesting costs a pass over its blocks."""


class NestingError(Exception):
    """Loops are nested deeper than `DEEPEST_LOOP`."""


def schedule(successors: Graph, barriers: Collection[int]) -> list[int]:
    """The blocks that can be reached from block 0, in order."""
    order: list[int] = []
    reachable = _postorder(successors, 0, set())
    outermost = _components({node: successors[node] for node in reachable}, 0, barriers)
    work = [(members, 0) for members in reversed(outermost)]
    while work:
        members, depth = work.pop()
        header, *others = members
        if not others:
            order.append(header)
            continue
        if depth == DEEPEST_LOOP:
            raise NestingError
        body = set(others)
        acyclic = {node: [s for s in successors[node] if s in body] for node in members}
        inner = [*_components(acyclic, header, barriers), [header]]
        work += [(part, depth + 1) for part in reversed(inner)]
    return order


def _components(graph: Graph, entry: int, barriers: Collection[int]) -> list[list[int]]:
    """The strongly connected components in topological order, each starting with its header."""
    predecessors: Graph = {node: [] for node in graph}
    for node, targets in graph.items():
        for target in targets:
            predecessors[target].append(node)
    members: Graph = {}
    seen: set[int] = set()
    for node in reversed(_postorder(graph, entry, set())):
        if node not in seen:
            members[node] = _postorder(predecessors, node, seen)[::-1]
    header = {node: head for head, nodes in members.items() for node in nodes}
    sorter = graphlib.TopologicalSorter(
        {
            head: [header[p] for node in nodes for p in predecessors[node] if header[p] != head]
            for head, nodes in members.items()
        }
    )
    sorter.prepare()
    ready: list[tuple[bool, int]] = []
    components = []
    while sorter.is_active():
        for head in sorter.get_ready():
            heapq.heappush(ready, (any(node in barriers for node in members[head]), head))
        head = heapq.heappop(ready)[1]
        components.append(members[head])
        sorter.done(head)
    return components


def _postorder(graph: Graph, root: int, seen: set[int]) -> list[int]:
    order = []
    seen.add(root)
    stack: list[tuple[int, Iterator[int]]] = [(root, iter(graph[root]))]
    while stack:
        node = next((target for target in stack[-1][1] if target not in seen), None)
        if node is None:
            order.append(stack.pop()[0])
        else:
            seen.add(node)
            stack.append((node, iter(graph[node])))
    return order
