"""The sizes of a model's inputs: from the examples, from `dynamic_shapes`, or else symbols.

No runtime checks the names that a file gives its dimensions, so some are false: a mask that also
covers the past may be called "sequence", as the new tokens are. Each open dimension is therefore a
symbol of its own, and the ops say how those are related. Two of one name are taken to be equal only
where that meets what an op needs, or in the caches of a decoder's layers, which then share code.
"""

import keyword
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import count

import onnx

from ....dialects.algebra.index_map import Shape
from ....dialects.algebra.size import Size, Symbol, is_at_least, substitute, symbols_in
from ....dialects.algebra.symbols import Symbols
from ....errors import CompileError
from ...options.dynamic_shapes import Dims
from ..model import Argument
from .parts import nodes_within

_AGREE = "give the inputs shapes that agree with the model and with each other"
_BATCH_HINT, _HINT = 4, 128
_FEWEST_LAYERS = 4


class Dimensions:
    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self._labels: dict[str, str] = {}
        """What the file calls each symbol."""
        self._settled: object = None

    def of_inputs(
        self,
        graph: onnx.GraphProto,
        inputs: Sequence[onnx.ValueInfoProto],
        arguments: Sequence[Argument],
        examples: Mapping[int, Shape],
        dims: Dims,
    ) -> list[Shape]:
        """A size that is given for one input also goes to its namesakes that are given none."""
        shapes, named = list[list[Size | None]](), dict[str, Size]()
        for position, (declared, argument) in enumerate(zip(inputs, arguments, strict=True)):
            shape = _given_shape(declared, argument, examples.get(position))
            for axis, dim in dims.get(position, {}).items():
                shape[axis] = dim.declare(self._symbols)
            for name, size in zip(_names(declared), shape, strict=False):
                if name and size is not None and (position in examples or position in dims):
                    named.setdefault(name, size)
            shapes.append(shape)

        first_layer = _first_layers(graph, inputs, arguments)
        for position, (declared, shape) in enumerate(zip(inputs, shapes, strict=True)):
            for axis, name in enumerate(_names(declared)):
                if shape[axis] is not None:
                    continue
                if name in named:
                    shape[axis] = named[name]
                elif name and position in first_layer:
                    shape[axis] = shapes[first_layer[position]][axis]
                else:
                    is_batch = axis == 0 and (len(shape) > 2 or None in shape[1:])
                    shape[axis] = self._declare(name or f"{declared.name}_{axis}", is_batch)
        return [tuple(size for size in shape if size is not None) for shape in shapes]

    def settle(self) -> None:
        """Equates namesakes wherever that meets a constraint, which each call would check."""
        symbols = self._symbols
        if symbols.constraints == self._settled:
            return
        for size, _ in list(symbols.constraints):
            size = symbols.current(size)
            own = sorted(symbols_in([size]), key=str)
            firsts = {self._label(symbol): symbol.size for symbol in reversed(own)}
            kept = {symbol: firsts[self._label(symbol)] for symbol in own}
            if not is_at_least(size, 0) and is_at_least(substitute(size, kept.__getitem__), 0):
                for symbol in own:
                    symbols.require_equal(symbol.size, kept[symbol], "they have the same name")
        self._settled = list(symbols.constraints)

    def _label(self, symbol: Symbol) -> str:
        return self._labels.get(symbol.name, symbol.name)

    def _declare(self, label: str, is_batch: bool) -> Size:
        stem = re.sub(r"\W+", "_", label, flags=re.ASCII).strip("_")
        stem = stem if stem.isidentifier() and not keyword.iskeyword(stem) else f"size_{stem}"
        names = (f"{stem}_{n}" if n > 1 else stem for n in count(1))
        name = next(name for name in names if name not in self._symbols.values)
        self._labels[name] = label
        return self._symbols.declare(name, hint=_BATCH_HINT if is_batch else _HINT)


def _names(declared: onnx.ValueInfoProto) -> list[str]:
    """Some exporters write "?", "-1" or "None" for a dimension that has none."""
    labels = (str(each.dim_param) for each in declared.type.tensor_type.shape.dim)
    return [label * (label != "None" and any(map(str.isalpha, label))) for label in labels]


def _first_layers(
    graph: onnx.GraphProto, inputs: Sequence[onnx.ValueInfoProto], arguments: Sequence[Argument]
) -> dict[int, int]:
    """For each cache of a later layer, the position of the first layer's.

    Caches are many inputs that are declared alike and read alike, with heads and one open length.
    """
    uses = defaultdict[str, set[tuple[str, int]]](set)
    for node in (inner for outer in graph.node for inner in nodes_within(outer)):
        for place, name in enumerate(node.input if node.op_type != "Shape" else ()):
            uses[name].add((node.op_type, place))
    alike = defaultdict[object, list[int]](list)
    for position, (declared, argument) in enumerate(zip(inputs, arguments, strict=True)):
        if len(argument.shape) > 3 and argument.shape[1:].count(None) == 1:
            key = declared.type.SerializeToString(), frozenset(uses[declared.name])
            alike[key].append(position)
    caches = (group for group in alike.values() if len(group) >= _FEWEST_LAYERS)
    return {position: first for first, *later in caches for position in later}


def _given_shape(
    declared: onnx.ValueInfoProto, argument: Argument, example: Shape | None
) -> list[Size | None]:
    has_rank = declared.type.tensor_type.HasField("shape")
    if example is None and not has_rank:
        raise CompileError(
            f"the model does not give the rank of its input {argument.name!r}",
            hint="pass example_inputs to ongrain.compile, or --shape NAME=1x32 to the command",
        )
    if example is not None and has_rank:
        pairs = zip(argument.shape, example, strict=False)
        if len(argument.shape) != len(example) or any(n not in (None, got) for n, got in pairs):
            raise CompileError(f"input {argument} cannot have shape {example}", hint=_AGREE)
    return list(argument.shape if example is None else example)
