"""If. What is known at compile time is decided here, so even ranks may depend on it."""

from collections.abc import Sequence
from functools import partial
from itertools import chain

import onnx

from .....dialects.algebra.index_map import Shape
from .....dialects.algebra.size import Undecided, hint, is_at_least, is_symbolic
from .....dialects.support.mlir import ir
from .....dialects.support.ops import create, terminator_of
from .....dialects.support.sizes import current_symbols
from .....passes.importing import tensors
from .....passes.importing.extents import current
from .....passes.support.regions import drafted
from ..node import DependsOnData, Node, Result, Value, rule
from ..tensor import INDEX, Tensor, all_built, as_tensor, iota, values_of
from .control import is_found_since, varying
from .indexing import take, with_spare


@rule("If")
def _if(node: Node) -> tuple[Result, ...]:
    branches = node.attribute("then_branch"), node.attribute("else_branch")
    if node.is_known(0):
        return tuple(node.call(branches[not node.known(0).item()], []))

    condition, converted = node.value(0), list[list[Value]]()
    known, test = set(current_symbols().found), node[0].reshape().value

    def convert(branch: onnx.GraphProto) -> list[ir.Value]:
        converted.append(results := node.call(branch, []))
        return values_of(result.tensor for result in results)

    then, otherwise = (drafted(partial(convert, x), "stablehlo.return") for x in branches)
    with then as (first, _), otherwise as (second, _):
        pairs = [(a.tensor.shape, b.tensor.shape) for a, b in zip(*converted, strict=True)]
        is_alike = all(_may_match(*x) and not is_found_since(known, x[0] + x[1]) for x in pairs)
        # What one branch requires is required of every call, and must leave room for the other.
        # So a model that an input switches between two shapes is compiled for each by itself.
        is_switch = not is_alike and condition.sources and condition.node is None
        if node.is_known(0) or is_switch or any(len(a) != len(b) for a, b in pairs):
            sources = sorted(condition.sources)
            raise DependsOnData(sources) if sources else Undecided(*current(condition.sizes))
        for block, shapes in zip((first, second), zip(*pairs, strict=True), strict=True):
            if not is_alike:
                _yield_extents(block, shapes)
        results = all_built(tensors.branch(test, first, second))
    if not is_alike:
        return _in_found_shapes(node, pairs, results)
    if any(value.sources for value in chain([condition], *converted)):
        return tuple(map(varying, results))
    sizes = condition.sizes.union(*(value.sizes for value in chain(*converted)))
    return tuple(Value(result, sizes=sizes) for result in results)


def _yield_extents(block: ir.Block, shapes: Sequence[Shape]) -> None:
    terminator_of(block).erase()
    with ir.InsertionPoint(block):
        create("stablehlo.return", values_of(as_tensor(n, INDEX) for n in chain(*shapes)))


def _in_found_shapes(
    node: Node, pairs: Sequence[tuple[Shape, Shape]], extents: Sequence[Tensor]
) -> tuple[Value, ...]:
    """The branch is taken again, now that it has told its results' shapes."""
    told = iter(extents)
    shapes = [
        [
            a if a == b else node.find(n, usual=max(hint(a), hint(b)))
            for a, b, n in zip(*pair, told, strict=False)
        ]
        for pair in pairs
    ]

    def convert(name: str) -> list[ir.Value]:
        results = [result.tensor for result in node.call(node.attribute(name), [])]
        for at, shape in enumerate(shapes):
            for axis, extent in enumerate(current(shape)):
                if results[at].shape[axis] != extent:  # A slice would ask it of both branches.
                    results[at] = take(with_spare(results[at], axis), axis, iota([extent], 0))
        return values_of(results)

    then, otherwise = (partial(convert, name) for name in ("then_branch", "else_branch"))
    return tuple(map(varying, all_built(tensors.branch(node[0].reshape().value, then, otherwise))))


def _may_match(first: Shape, second: Shape) -> bool:
    """Whether they differ only in unrelated symbols. `past + new` is not meant to match `new`."""
    return len(first) == len(second) and all(
        a == b
        or (is_symbolic(a) and is_symbolic(b) and not is_at_least(a, b) and not is_at_least(b, a))
        for a, b in zip(first, second, strict=True)
    )
