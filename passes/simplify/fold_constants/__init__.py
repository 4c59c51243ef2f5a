"""fold-constants: does at compile time what does not depend on the arguments.

It works on the symbolic graph of `normalize`, where a body's scalars are nodes like any tensor.
So the `rsqrt(variance + epsilon)` inside a batch norm's one generic is folded like a whole op.

`choice` decides what is worth storing, `evaluation` computes it with NumPy, and `scales` then
moves what follows a product into its weights. `divisors` writes a few constants as literals,
and `loops` drops those that turn out to make no trip.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ....dialects.support.entry import entry_function
from ....dialects.support.mlir import ir
from ....dialects.support.ops import name_of, nested_ops
from ....dialects.support.outlined import outlined_bodies
from ...analysis.graph import GENERIC, is_stored_constant
from ...support.base import Pass
from ...support.upstream import run_upstream
from ..graph.nodes import new_graph
from ..graph.reader import read_function
from ..graph.replacing import replace_nodes
from ..graph.writer import Writer
from ..normalize import Normalize
from .choice import fold_known_values
from .divisors import inline_divisors
from .loops import skip_idle_loops
from .scales import fold_scales


@dataclass(frozen=True)
class FoldConstants(Pass):
    """Computes work on constants, and folds scales after a product into its weights."""

    name: ClassVar[str] = "fold-constants"

    def apply(self, module: ir.Module) -> None:
        super().apply(module)
        if outlined_bodies(module):
            run_upstream(module, "symbol-dce")

    def run(self, module: ir.Module) -> None:
        function = entry_function(module)
        if not any(map(_has_no_input, nested_ops(function))):
            return
        with new_graph(), function.location, np.errstate(all="ignore"):
            results, effects = read_function(function)
            original: list[Any] = [*results, *effects]
            roots = original
            for step in fold_known_values, skip_idle_loops, fold_scales, inline_divisors:
                roots = replace_nodes(roots, step(roots))
            if roots == original:
                return
            Writer(roots[: len(results)], roots[len(results) :]).replace_body(function)
        Normalize().run(module)


def _has_no_input(op: ir.OpView) -> bool:
    return is_stored_constant(op) or (name_of(op) == GENERIC and len(op.operands) == 1)
