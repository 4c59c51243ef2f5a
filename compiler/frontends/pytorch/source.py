"""Nodes of a shaped graph as a model for compile(), with their weights and layouts."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

from ....dialects.algebra.memory_layout import MemoryLayout
from ....dialects.algebra.size import is_at_least
from ....dialects.support.mlir import ir
from ....dialects.support.sizes import current_symbols, write_symbols
from ....passes.importing.stablehlo.complex_numbers.parts import REINTERPRET
from ...strides import Strides
from ..model import Imported
from ..source import Source
from .functions import write_function
from .shaped import spec_of
from .specs import Spec, as_real

_ON_PAIRS = "on_pairs"


def import_nodes(
    nodes: Sequence[Node],
    inputs: Sequence[Node],
    weights: Mapping[Node, torch.Tensor],
    outputs: Sequence[tuple[Node, Spec]],
    shows_complex: bool = False,
    **signature: Any,
) -> Imported:
    """Each output comes with the layout that it should have. Needs an MLIR context.

    Unless it `shows_complex`, the program takes and returns such tensors as `Spec.real` has them.
    """
    arguments, results = [spec_of(node) for node in inputs], [spec for _, spec in outputs]
    is_wrapped = shows_complex and any(spec.dtype.is_complex for spec in arguments + results)
    name = _ON_PAIRS if is_wrapped else "main"
    functions = write_function(name, [*inputs, *weights], nodes, [node for node, _ in outputs])
    if is_wrapped:
        functions["main"] = _wrapper([*arguments, *(spec_of(x).real for x in weights)], results)
    else:
        arguments, results = ([spec.real for spec in side] for side in (arguments, results))
    return Imported(
        Source("<torch>", _module("\n".join(functions.values())).encode()),
        weights={
            at: as_real(each.detach()).cpu()
            for at, each in enumerate(weights.values(), len(inputs))
        },
        input_layouts=_layouts(arguments),
        output_layouts=_layouts(results),
        is_sized=True,
        **signature,
    )


def _wrapper(arguments: Sequence[Spec], results: Sequence[Spec]) -> str:
    """A @main with complex tensors in its signature."""

    def cast(new: str, old: str, before: str, after: str) -> str:
        return f"{new} = {REINTERPRET} {old} : {before} to {after}"

    def listed(prefix: str, specs: Sequence[Spec]) -> str:
        return ", ".join(f"{prefix}{n}" for n in range(len(specs)))

    taken = ", ".join(f"%arg{n}: {spec.outer_type}" for n, spec in enumerate(arguments))
    given = ", ".join(spec.outer_type for spec in results)
    inner = (f"({', '.join(spec.type for spec in side)})" for side in (arguments, results))
    call = f"call @{_ON_PAIRS}({listed('%in', arguments)}) : {' -> '.join(inner)}"
    lines = [
        f"func.func @main({taken}) -> ({given}) {{",
        *(cast(f"%in{n}", f"%arg{n}", x.outer_type, x.type) for n, x in enumerate(arguments)),
        f"{listed('%out', results)} = {call}" if results else call,
        *(cast(f"%result{n}", f"%out{n}", x.type, x.outer_type) for n, x in enumerate(results)),
        f"return {listed('%result', results)} : {given}" if results else "return",
    ]
    return "\n".join([*lines, "}"])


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
