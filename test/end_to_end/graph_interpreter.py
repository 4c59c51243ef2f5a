"""StableHLO's reference interpreter, on a graph. It takes microseconds an element."""

import re

import numpy as np

from .graph import BF16, BOOL, F32, FP8S, INT4S, tensor_type
from .interpreter import interpret

MOST_ELEMENTS = 10_000
USUAL_CONVOLUTION = re.compile(r"(\[b, (f, )?0(, 1(, 2)?)?(, f)?\])x.*->\1")
"""It aborts on many whose dimensions are in other orders."""
CARRIERS = {
    **dict.fromkeys([np.dtype("f2"), BF16, *FP8S], F32),
    **dict.fromkeys([BOOL, *INT4S], np.dtype("i1")),
}
"""The interpreter's bindings cannot pass these types, so wider ones carry them."""


def interpret_graph(graph):
    """An array for each result."""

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
        graph.text("graph"),
    ]
    arrays = [each.array().astype(CARRIERS.get(each.dtype, each.dtype)) for each in ins]
    outputs = interpret("\n".join(lines), *arrays)
    return [y.astype(each.dtype) for y, each in zip(outputs, outs, strict=True)]


def can_interpret(graph):
    values = graph.values()
    made = (value for value in values if value not in graph.arguments)
    return all(value.size <= MOST_ELEMENTS for value in values) and all(map(_is_comparable, made))


def _is_comparable(value):
    """It traps on a division by zero, reads every index as signed, and sums halves in 16 bits."""
    text = value.op.text
    if re.search("gather|dynamic_", text) and any(map(_has_top_bit, value.op.operands[1:])):
        return False
    if "dot_general" in text and not value.op.operands[0].size:  # It aborts.
        return False
    if "convolution" in text and not USUAL_CONVOLUTION.search(text):
        return False
    if not value.is_float:
        divides = re.match(r"stablehlo.(divide|remainder)", text)
        return not divides or value.op.operands[1].ideal.all()
    return value.dtype.itemsize >= 4 or not re.search(r"(?s)dot_general|convol|reduce.*add", text)


def _has_top_bit(value):
    return value.dtype.kind == "u" and (value.ideal > np.iinfo(value.dtype).max // 2).any()
