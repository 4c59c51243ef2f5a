"""fold-constants: does at compile time what does not depend on the arguments.

It works on the symbolic graph of `normalize`, where a body's scalars are nodes like any tensor.
So the `rsqrt(variance + epsilon)` inside a batch norm's one generic is folded like a whole op.

`choice` decides what is worth storing, `evaluation` computes it with NumPy, and `scales` then
moves what follows a product into its weights. `divisors` writes a few constants as literals,
and `loops` drops those that turn out to make no trip.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..graph.nodes import Node
from ..graph.replacing import replace_nodes
from ..graph.rewriting import GraphPass
from .choice import fold_known_values
from .divisors import inline_divisors
from .loops import skip_idle_loops
from .scales import fold_scales


@dataclass(frozen=True)
class FoldConstants(GraphPass):
    """Computes work on constants, and folds scales after a product into its weights."""

    name: ClassVar[str] = "fold-constants"

    def rewrite(self, roots: list[Node]) -> list[Node]:
        with np.errstate(all="ignore"):
            for step in fold_known_values, skip_idle_loops, fold_scales, inline_divisors:
                roots = replace_nodes(roots, step(roots))
        return roots
