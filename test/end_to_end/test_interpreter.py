"""Small random graphs against StableHLO's reference interpreter, as well as against NumPy."""

from itertools import count, islice

import numpy as np
import pytest

from ongrain.dialects.context import mlir_context
from ongrain.dialects.mlir import ir, stablehlo

from .generator import random_graph
from .graph import BF16, BOOL, tensor_type

MOST_ELEMENTS = 1500
CARRIERS = {BF16: np.dtype("f4"), np.dtype("f2"): np.dtype("f4"), BOOL: np.dtype("i1")}
"""The interpreter's bindings cannot pass these types, so wider ones carry them."""


def interpret(graph):
    def carrier(value):
        return tensor_type(value.shape, CARRIERS.get(value.dtype, value.dtype))

    def listed(pattern, values):
        return [pattern.format(n, each.type, carrier(each)) for n, each in enumerate(values)]

    def joined(pattern, values):
        return ", ".join(listed(pattern, values))

    ins, outs = graph.arguments, graph.results
    lines = [
        f"func.func @main({joined('%x{0}: {2}', ins)}) -> ({joined('{2}', outs)}) {{",
        *listed("%in{0} = stablehlo.convert %x{0} : ({2}) -> {1}", ins),
        f"{joined('%out{0}', outs)} = func.call @graph({joined('%in{0}', ins)})",
        f": ({joined('{1}', ins)}) -> ({joined('{1}', outs)})",
        *listed("%y{0} = stablehlo.convert %out{0} : ({1}) -> {2}", outs),
        f"return {joined('%y{0}', outs)} : {joined('{2}', outs)} }}",
        graph.text().replace("@main", "@graph"),
    ]
    arrays = [each.array().astype(CARRIERS.get(each.dtype, each.dtype)) for each in ins]
    with mlir_context():
        inputs = [ir.DenseElementsAttr.get(a, signless=a.dtype.kind != "u") for a in arrays]
        outputs = stablehlo.eval_module(ir.Module.parse("\n".join(lines)), inputs)
        return [np.array(y).astype(each.dtype) for y, each in zip(outputs, outs, strict=True)]


@pytest.mark.parametrize(
    ("first", "graphs"), [(0, 20), pytest.param(1000, 200, marks=pytest.mark.slow)]
)
def test_small_graphs_agree_with_the_interpreter(run, first, graphs):
    numbered = ((number, random_graph(number)) for number in count(first))
    small = (p for p in numbered if all(0 < v.size <= MOST_ELEMENTS for v in p[1].values()))
    for number, graph in islice(small, graphs):
        outputs = run(graph.text(), *graph.arrays(), **graph.options())
        for result, ours, theirs in zip(graph.results, outputs, interpret(graph), strict=True):
            agrees = ours == theirs
            if result.is_float:  # Each may be off by the bound, on either side.
                agrees |= abs(ours.astype("f8") - theirs.astype("f8")) <= 2 * result.bound
            assert agrees.all(), f"graph {number}"
