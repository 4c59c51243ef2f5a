"""cf.assert, at the top of a function or in the body of an op.

Kernels cannot stop, and need not: no index reaches foreign memory, whatever the data. So the
conditions are reduced like any other tensor, to the number of the first that fails anywhere, and
a layout.check has the host look at that. An assertion that bounds can prove costs nothing.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from math import inf, prod
from pathlib import PurePath

from ....dialects.algebra.index_map import IndexMap, Shape
from ....dialects.support.attributes import to_attribute
from ....dialects.support.diagnostics import layer_of, source_location
from ....dialects.support.elements import integer, is_narrow
from ....dialects.support.entry import tensor_labels
from ....dialects.support.mlir import ir
from ...analysis.graph import CHECK
from ...arithmetic.arith import INTEGER_PREDICATES
from .generics import accumulate, accumulators_in, elementwise, read
from .nodes import (
    Argument,
    Constant,
    Elementwise,
    LoopIndex,
    Node,
    Opaque,
    Operation,
    Read,
    ScalarNode,
    TensorNode,
    View,
    postorder,
    refusal,
    scalars_in,
)
from .requirements import require_at_least, require_equal
from .scalars import arith, known, known_size, literal
from .views import reshape, splat

_DEPTH = 6
"""How far back a proof looks."""
_MOST_ARGUMENTS = 3
_NONE_FAILS = -1
_UNKNOWN = -inf, inf


class Assertions:
    """Those that have been met since the last check."""

    def __init__(self, always_runs: bool, entry: ir.OpView | None = None) -> None:
        """The messages name the arguments of `entry`."""
        self._always_runs, self._entry = always_runs, entry
        self._pending: dict[ScalarNode, str] = {}
        self._location = ir.Location.unknown()

    def add(self, condition: ScalarNode, message: str, unless: Sequence[ScalarNode] = ()) -> None:
        """It need not hold where any of `unless` does, for those branches are not taken."""
        if known(condition) == 0 and self._always_runs and not unless:
            raise refusal(f"the assertion '{message}' always fails", "check the arguments' shapes")
        if self._always_runs and not unless and _require_of_sizes(condition, message):
            return
        if accumulators_in(condition := reduce(partial(arith, "ori"), unless, condition)):
            message = f"the assertion '{message}' depends on a reduction that is under way"
            raise refusal(message, "check the reduction's result instead")
        if _bounds(condition, _DEPTH) != (1, 1):
            self._pending.setdefault(condition, "\n".join([message, *self._notes(condition)]))
            self._location = ir.Location.current

    def _notes(self, condition: ScalarNode) -> Iterator[str]:
        """Where the assertion is, and the inputs to look at if only a few can have failed it.

        The message ships with the program, so it names no folder.
        """
        place = source_location(here := ir.Location.current)
        if place and (place.line or place.node):
            inside = f", in {layer}" if (layer := layer_of(here)) not in ("", place.node) else ""
            short = replace(place, file=PurePath(place.file).name)
            yield f"note: at {f'line {place.line}' if place.file == '-' else short}{inside}"
        read = [node.value for node in postorder([condition]) if isinstance(node, Argument)]
        if self._entry is not None and 0 < len(read) <= _MOST_ARGUMENTS:
            labels = tensor_labels(self._entry)
            yield f"note: it depends on {' and '.join(labels[value] for value in read)}"

    def checks(self, effect: int, writes: Collection[Node]) -> list[Opaque]:
        """The ops that check them: one, unless some must wait for `writes` and others need not."""
        pending, self._pending = self._pending, {}
        awaited: dict[Node, int] = {}
        for node in postorder(pending if writes else ()):
            latest = max((awaited[each] for each in node.inputs), default=0)
            awaited[node] = node.serial if node in writes else latest
        rounds: dict[int, dict[ScalarNode, str]] = {}
        for condition in sorted(pending, key=lambda condition: awaited.get(condition, 0)):
            rounds.setdefault(awaited.get(condition, 0), {})[condition] = pending[condition]
        with self._location:
            return [_check(each, n) for n, each in enumerate(rounds.values(), effect)]


def _require_of_sizes(condition: ScalarNode, message: str) -> bool:
    """Whether it compares sizes, which a call checks before it starts."""
    if not (isinstance(condition, Operation) and condition.name == "arith.cmpi"):
        return False
    left, right = map(known_size, condition.operands)
    predicate = INTEGER_PREDICATES[dict(condition.attributes)["predicate"].value]
    if left is None or right is None or predicate not in ("eq", "sge", "sgt", "sle", "slt"):
        return False
    if predicate == "eq":
        require_equal(left, right, message)
    else:
        gap = left - right if predicate[1] == "g" else right - left
        require_at_least(gap, predicate[2] == "t", message)
    return True


def _check(messages: Mapping[ScalarNode, str], effect: int) -> Opaque:
    number = partial(literal, kind=integer(32))
    firsts: dict[Shape, ScalarNode] = {}
    for place, condition in reversed(list(enumerate(messages))):
        later = firsts.get(shape := _space_of(condition), number(_NONE_FAILS))
        firsts[shape] = arith("select", condition, later, number(place))
    first = reduce(partial(arith, "minui"), (_least(*each) for each in firsts.items()))
    status = elementwise((), arith("subi", first, number(_NONE_FAILS)))
    given = {"messages": [*messages.values()], "layouts": [], "has_effects": True}
    attributes = tuple((name, to_attribute(value)) for name, value in given.items())
    return Opaque(CHECK, (status,), attributes, (), effect)


def _space_of(condition: ScalarNode) -> Shape:
    """The loops around it, with extent 1 for those that make no difference."""
    scalars = scalars_in([condition])
    dims = {each.dim for each in scalars if isinstance(each, LoopIndex)}
    dims.update(d for s in scalars if isinstance(s, Read) for i in s.coordinates for d in i.dims)
    extents = {dim.position: dim.extent for dim in dims}
    return tuple(extents.get(position, 1) for position in range(max(extents, default=-1) + 1))


def _least(shape: Shape, number: ScalarNode) -> ScalarNode:
    flat = reshape(elementwise(shape, number), [size := prod(shape)])
    if size == 1:
        return read(reshape(flat, []))
    element = read(flat, IndexMap.identity((size,)).results)
    return read(accumulate((size,), "minui", splat((), literal(_NONE_FAILS, number.type)), element))


def _bounds(scalar: ScalarNode, depth: int) -> tuple[float, float]:
    """Of a signed integer, or of a condition as 0 or 1."""
    if isinstance(scalar.type, ir.FloatType):
        return _UNKNOWN
    if (value := known(scalar)) is not None:
        return (abs(value),) * 2 if str(scalar.type) == "i1" else (value, value)
    if scalar.affine is not None:
        return scalar.affine.limits
    if isinstance(scalar, Read):
        return _tensor_bounds(scalar.tensor, depth)
    if not (isinstance(scalar, Operation) and depth):
        return _UNKNOWN
    ranges = [_bounds(operand, depth - 1) for operand in scalar.operands]
    match scalar.name.removeprefix("arith."), ranges:
        case "cmpi", [left, right] if str(scalar.operands[0].type) != "i1":
            return _compared(dict(scalar.attributes)["predicate"].value, left, right)
        case "select", [test, *sides]:
            sides = [sides[1 - int(test[0])]] if test[0] == test[1] else sides
            return min(low for low, _ in sides), max(high for _, high in sides)
        case "andi" | "ori" as name, _ if str(scalar.type) == "i1":
            holds = [each == (1, 1) for each in ranges]
            return (1, 1) if (all if name == "andi" else any)(holds) else _UNKNOWN
        case "index_cast" | "extsi", [only] if str(scalar.type) in ("index", "i64"):
            return _UNKNOWN if str(scalar.operands[0].type) == "i1" else only
    return _UNKNOWN


def _tensor_bounds(tensor: TensorNode, depth: int) -> tuple[float, float]:
    source = tensor.source if isinstance(tensor, View) else tensor
    if isinstance(source, Constant) and not is_narrow(source.element):
        signed = source.array.view(f"i{source.array.itemsize}")
        return int(signed.min()), int(signed.max())
    if isinstance(source, Elementwise) and depth:
        return _bounds(source.body, depth - 1)
    return _UNKNOWN


def _compared(
    predicate: int, left: tuple[float, float], right: tuple[float, float]
) -> tuple[float, float]:
    """The predicates are eq, ne, then <, <=, > and >= as signed, then those as unsigned."""
    if predicate < 2 or (predicate > 5 and min(left[0], right[0]) < 0):
        return _UNKNOWN
    low, high = (left, right) if predicate % 4 >= 2 else (right, left)
    is_strict = predicate % 2 == 0
    if low[1] + is_strict <= high[0]:
        return 1, 1
    return (0, 0) if low[0] + is_strict > high[1] else _UNKNOWN
