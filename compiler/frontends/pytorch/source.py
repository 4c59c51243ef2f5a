"""Nodes of a shaped graph as a model for compile(), with their weights and layouts."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from ....dialects.algebra.memory_layout import MemoryLayout
from ....dialects.algebra.size import is_at_least
from ....dialects.support.mlir import ir
from ....dialects.support.sizes import current_symbols, write_symbols
from ...strides import Strides
from ..model import Imported
from ..source import Source
from .functions import write_function
from .shaped import spec_of
from .specs import Spec, as_real


def import_nodes(
    nodes: Sequence[Node],
    inputs: Sequence[Node],
    weights: Mapping[Node, torch.Tensor],
    outputs: Sequence[tuple[Node, Spec]],
    **signature: Any,
) -> Imported:
    """Each output comes with the layout that it should have. Needs an MLIR context."""
    functions = write_function("main", [*inputs, *weights], nodes, [node for node, _ in outputs])
    return Imported(
        Source("<torch>", _module("\n".join(functions.values())).encode()),
        weights={
            at: as_real(each.detach()).cpu()
            for at, each in enumerate(weights.values(), len(inputs))
        },
        input_layouts=_layouts([spec_of(node).real for node in inputs]),
        output_layouts=_layouts([spec.real for _, spec in outputs]),
        is_sized=True,
        **signature,
    )


def _module(functions: str) -> str:
    if not ((symbols := current_symbols()).free or symbols.found):
        return functions
    table = dict[str, ir.Attribute]()
    write_symbols(table, symbols)
    return f"module attributes {ir.DictAttr.get(table)} {{\n{functions}\n}}"


def _layouts(specs: Sequence[Spec]) -> dict[int, Strides]:
    """Those that are not row-major. The stride of an extent of 1 is never taken."""
    layouts = {}
    for position, spec in enumerate(specs):
        row_major = MemoryLayout.dense(spec.shape).strides
        choices = zip(spec.shape, spec.strides, row_major, strict=True)
        strides = tuple(default if is_at_least(1, n) else stride for n, stride, default in choices)
        if strides != row_major and 0 not in spec.shape:
            layouts[position] = Strides(strides)
    return layouts
