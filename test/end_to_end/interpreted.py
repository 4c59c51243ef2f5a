"""More of StableHLO's ops, as text alone. Its interpreter gives their values on exact operands."""

from dataclasses import replace
from math import prod

import numpy as np

from . import operations as ops
from .graph import BOOL, Graph, Op, tensor_type, types_of
from .graph_interpreter import MOST_ELEMENTS, interpret_graph
from .operations import array_attribute, require, slots

I32 = np.dtype("i4")


def interpreted(text, operands, types, functions="", direct=None):
    """The results, which have these (shape, dtype) pairs. The op must not round.

    Only the first `direct` operands are the op's own. Its regions capture the rest.
    """
    require(ops.are_exact(*operands))
    require(all(each.size <= MOST_ELEMENTS for each in operands))
    require(all(prod(shape) <= MOST_ELEMENTS for shape, _ in types))
    results = ", ".join(tensor_type(*each) for each in types)
    signature = f"({types_of(operands[:direct])}) -> ({results})"
    op = Op(f"{text} : {signature}", tuple(operands), len(types), functions)
    blanks = [
        replace(ops.argument(np.zeros(*each)), op=op, position=n) for n, each in enumerate(types)
    ]
    arrays = interpret_graph(Graph(tuple(dict.fromkeys(operands)), tuple(blanks)))
    pairs = zip(blanks, arrays, strict=True)
    return [replace(blank, ideal=ops.argument(array).ideal) for blank, array in pairs]


def _types(*values):
    return [(each.shape, each.dtype) for each in values]


def _generic(name, operands, attributes="", *regions):
    properties = f" <{{{attributes}}}>" if attributes else ""
    bodies = f" ({', '.join(regions)})" if regions else ""
    return f'"stablehlo.{name}"({slots(0, len(operands))}){properties}{bodies}'


def _scalar(dtype):
    return tensor_type((), dtype)


def _combiner(name, dtype):
    """None for a name takes the second operand."""
    t = _scalar(dtype)
    body = (
        f"%c = stablehlo.{name} %a, %b : {t}\n stablehlo.return %c"
        if name
        else "stablehlo.return %b"
    )
    return f"{{ ^bb0(%a: {t}, %b: {t}):\n {body} : {t} }}"


def _comparator(direction, *dtypes):
    """It looks at the first pair."""
    pairs = ", ".join(f"%a{n}: {_scalar(d)}, %b{n}: {_scalar(d)}" for n, d in enumerate(dtypes))
    t, b = _scalar(dtypes[0]), _scalar(BOOL)
    return f"""{{ ^bb0({pairs}):
      %c = stablehlo.compare {direction}, %a0, %b0 : ({t}, {t}) -> {b}
      stablehlo.return %c : {b} }}"""


def elementwise(name, *operands, dtype=None, attributes=""):
    types = [(operands[0].shape, dtype or operands[0].dtype)]
    return interpreted(_generic(name, operands, attributes), operands, types)[0]


def bitcast(x, dtype):
    """To a narrower type it adds a dimension, and to a wider one it takes the last away."""
    ratio, shape = x.dtype.itemsize / dtype.itemsize, x.shape
    require(BOOL not in (x.dtype, dtype) and (x.ideal == x.ideal).all())
    require(ratio >= 1 or shape[-1:] == (1 / ratio,))
    shape = shape if ratio == 1 else (*shape, int(ratio)) if ratio > 1 else shape[:-1]
    return interpreted(_generic("bitcast_convert", [x]), [x], [(shape, dtype)])[0]


def sort(operands, axis, direction):
    require((operands[0].ideal == operands[0].ideal).all())
    comparator = _comparator(direction, *(each.dtype for each in operands))
    text = _generic("sort", operands, f"dimension = {axis} : i64, is_stable = true", comparator)
    return interpreted(text, operands, _types(*operands))


def _numbers(kind, **lists):
    return f"#stablehlo.{kind}<{', '.join(f'{key} = {value}' for key, value in lists.items())}>"


def gather(x, indices, windows):
    numbers = _numbers(
        "gather",
        offset_dims=windows.window_axes,
        collapsed_slice_dims=windows.collapsed,
        operand_batching_dims=windows.batched,
        start_indices_batching_dims=windows.batched_in_indices,
        start_index_map=windows.indexed,
        index_vector_dim=windows.vector_axis,
    )
    attributes = f"dimension_numbers = {numbers}, slice_sizes = {array_attribute(windows.sizes)}"
    text = _generic("gather", [x, indices], attributes)
    return interpreted(text, [x, indices], [(windows.shape, x.dtype)])[0]


def scatter(name, x, indices, updates, windows):
    numbers = _numbers(
        "scatter",
        update_window_dims=windows.window_axes,
        inserted_window_dims=windows.collapsed,
        input_batching_dims=windows.batched,
        scatter_indices_batching_dims=windows.batched_in_indices,
        scatter_dims_to_operand_dims=windows.indexed,
        index_vector_dim=windows.vector_axis,
    )
    operands, attributes = [x, indices, updates], f"scatter_dimension_numbers = {numbers}"
    text = _generic("scatter", operands, attributes, _combiner(name, x.dtype))
    return interpreted(text, operands, _types(x))[0]


def select_and_scatter(x, source, sizes, strides, padding):
    """As in the gradient of a max pool."""
    require((x.ideal == x.ideal).all())
    operands = [x, source, ops.constant(np.zeros((), x.dtype))]
    attributes = (
        f"window_dimensions = {array_attribute(sizes)}, "
        f"window_strides = {array_attribute(strides)}, "
        f"padding = dense<{padding}> : tensor<{x.rank}x2xi64>"
    )
    regions = _comparator("GE", x.dtype), _combiner("add", x.dtype)
    text = _generic("select_and_scatter", operands, attributes, *regions)
    return interpreted(text, operands, _types(x))[0]


def _call(symbol, graph, arguments):
    """The line that leaves the graph's one result in %result."""
    signature = f"({types_of(graph.arguments)}) -> {graph.results[0].type}"
    return f"%result = func.call @{symbol}({', '.join(arguments)}) : {signature}"


def _private(symbol, graph):
    return graph.text(symbol).replace(f"func.func @{symbol}(", f"func.func private @{symbol}(")


def loop(symbol, body, x, trips, captured):
    """The body takes the counter, the state and the captured values, and gives the next state."""
    operands, i, b = [ops.constant(np.int32(0)), x, trips, *captured], _scalar(I32), _scalar(BOOL)
    state = f"^bb0(%i: {i}, %state: {x.type}):"
    text = f""""stablehlo.while"($0, $1) ({{ {state}
      %more = stablehlo.compare LT, %i, $2 : ({i}, {i}) -> {b}
      stablehlo.return %more : {b}
    }}, {{ {state}
      {_call(symbol, body, ["%i", "%state", *(f"${n}" for n in range(3, len(operands)))])}
      %one = stablehlo.constant dense<1> : {i}
      %next = stablehlo.add %i, %one : {i}
      stablehlo.return %next, %result : {i}, {x.type}
    }})"""
    return interpreted(text, operands, _types(*operands[:2]), _private(symbol, body), direct=2)[1]


def branch(symbol, selector, cases):
    """An `if` on a bool, or else a `case`. Each case is a graph, and the values to call it on."""
    operands, regions, functions = [selector], [], ""
    for number, (graph, given) in enumerate(cases):
        names = [f"${len(operands) + n}" for n in range(len(given))]
        call = _call(f"{symbol}_{number}", graph, names)
        regions.append(f"{{ {call}\n stablehlo.return %result : {graph.results[0].type} }}")
        operands += given
        functions += _private(f"{symbol}_{number}", graph)
    text = _generic("if" if selector.dtype == BOOL else "case", [selector], "", *regions)
    return interpreted(text, operands, _types(*cases[0][0].results), functions, direct=1)[0]
