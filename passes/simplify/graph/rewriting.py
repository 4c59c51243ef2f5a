"""Passes that rewrite the graph IR. Several in a row share one reading and one writing of it.

Reading is what normalizes. So a graph that a pass has changed is written and read again, and if it
comes back as the same nodes, the function is finished as it stands.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from ....dialects.support.entry import entry_function
from ....dialects.support.memo import forget
from ....dialects.support.mlir import ir
from ....dialects.support.outlined import outlined_bodies
from ...support.base import Pass
from ...support.upstream import run_upstream
from .nodes import Node, keep_only, new_graph, read_again
from .reader import read_function
from .requirements import SymbolsRedefined
from .writer import Writer


class GraphPass(Pass):
    """It takes whatever `normalize` takes, and leaves the normal form."""

    @abstractmethod
    def rewrite(self, roots: list[Node]) -> list[Node]:
        """From the function's results and then its effects, to the nodes that take their places."""

    def run(self, module: ir.Module) -> None:
        GraphPasses((self,)).run(module)

    def apply(self, module: ir.Module) -> None:
        GraphPasses((self,)).apply(module)


@dataclass(frozen=True)
class GraphPasses(Pass):
    name = "normalize"
    steps: Sequence[GraphPass]

    def run(self, module: ir.Module) -> None:
        function = entry_function(module)
        run_upstream(function, "trivial-dce")
        with new_graph(), function.location:
            graph = _Graph(function)
            for step in self.steps:
                if (roots := step.rewrite(graph.roots)) != graph.roots:
                    graph.replace(roots)
            graph.write()

    def apply(self, module: ir.Module) -> None:
        super().apply(module)
        if outlined_bodies(module):  # A loop may have gone.
            run_upstream(module, "symbol-dce")


def merge_graph_passes(steps: Iterable[Pass]) -> Iterator[Pass]:
    for are_graph_passes, run in groupby(steps, lambda step: isinstance(step, GraphPass)):
        neighbours: list[Any] = list(run)
        yield from [GraphPasses(neighbours)] if are_graph_passes else neighbours


class _Graph:
    def __init__(self, function: ir.OpView) -> None:
        self._function = function
        self._written: list[Node] | None = None
        self._read()

    def replace(self, roots: list[Any]) -> None:
        self.roots = roots
        self._writer = Writer(roots[: self._results], roots[self._results :])
        self.write()
        self._read()

    def write(self) -> None:
        if self._written != self.roots or self._writer.flattened:
            self._writer.replace_body(self._function)
            self._written = self.roots

    def _read(self) -> None:
        # Only the writer knows which concats have one use. Flattening those may reveal a view.
        while True:
            read_again()
            try:
                results, effects = read_function(self._function)
            except SymbolsRedefined:
                forget()
                read_again()  # Twice, so that no node comes back.
                continue
            self.roots, self._results = list[Node]([*results, *effects]), len(results)
            self._writer = Writer(results, effects)
            if not self._writer.flattened:
                keep_only(self._writer.live)
                return
            self.write()
