"""The sizes that Dynamo left symbolic in a graph's inputs, and their values in a call."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import sympy
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import has_free_symbols, is_nested_int

from ....dialects.algebra.size import LARGEST, Symbol, Undecided
from ....dialects.support.sizes import current_symbols
from .expressions import Expressions, without_pitches
from .specs import Spec, sizes_in

_USUAL = range(2, LARGEST + 1)
"""Any other value is compiled for by itself. Dynamo does the same for extents of 0 and 1."""
_SEVERAL = 3


class _Place(NamedTuple):
    position: int
    method: Any
    """Of a tensor, with an axis. None for an integer."""
    axis: int
    traced: torch.SymInt


class Varying:
    def __init__(self, inputs: Sequence[Node]) -> None:
        self._traced = [node.meta.get("val") for node in inputs]
        self._places: dict[sympy.Expr, _Place] = {}
        places = sorted(_places_in(inputs), key=_preference)
        for place in places:
            if not _follows(expression := place.traced.node.expr, self._places):
                self._places[expression] = place
        self.names = [str(x) if x.is_Symbol else f"size{n}" for n, x in enumerate(self._places)]

    def read(self, inputs: Sequence[Any]) -> list[int]:
        """A value for each name."""
        return [
            method(inputs[position], axis) if method else inputs[position]
            for position, method, axis, _ in self._places.values()
        ]

    def key(self, values: Sequence[int], fixed: Collection[str]) -> tuple[int | None, ...]:
        """The values that a plan for this call has to be compiled for. None for the others."""
        pairs = zip(self.names, values, strict=True)
        return tuple([None if n in _USUAL and name not in fixed else n for name, n in pairs])

    def twins(self, static: Sequence[Any]) -> list[list[str]]:
        """Groups of names that are taken to be equal, until a call shows that they are not.

        Dynamo gives each layer's cache a symbol of its own, and so no two layers would share code.
        Where several tensors of one call are alike in every way, that is no accident.
        """
        groups: dict[Hashable, list[str]] = {}
        for name, (position, method, axis, _) in zip(
            self.names, self._places.values(), strict=True
        ):
            if method:
                groups.setdefault((static[position], method, axis), []).append(name)
        return [group for group in groups.values() if len(group) >= _SEVERAL]

    def declare(
        self, static: Sequence[Any], values: Sequence[int], key: Sequence[int | None]
    ) -> list[Any]:
        """The call's description, with symbols of the present table for the sizes that may vary."""
        symbols, sizes = current_symbols(), Expressions({})
        for name, (expression, place), value, fixed in zip(
            self.names, self._places.items(), values, key, strict=True
        ):
            known = place.traced.node.shape_env.bound_sympy(expression)
            low, high = max(known.lower, _USUAL[0]), min(known.upper, _USUAL[-1])
            ends = int(min(low, value)), int(max(high, value))
            is_free = fixed is None
            sizes.named[expression] = symbols.declare(name, *ends, hint=value) if is_free else value
        for first, *others in self.twins(static):
            for name in (name for name in others if {first, name} <= symbols.values.keys()):
                reason = f"{name} equals {first}"
                symbols.require_equal(symbols.values[first], symbols.values[name], reason)
        return [_symbolic(*pair, sizes) for pair in zip(self._traced, static, strict=True)]


def _preference(place: _Place) -> tuple[bool, bool]:
    """A symbol by itself comes first, and an extent before an integer or a stride."""
    return not place.traced.node.expr.is_Symbol, place.method is not torch.Tensor.size


def _follows(expression: sympy.Expr, others: Collection[sympy.Expr]) -> bool:
    """One that does not, such as `int(0.3 * n)`, is read from the call as a symbol of its own."""
    parts = enumerate(part for part in sympy.preorder_traversal(expression) if part in others)
    try:
        Expressions({x: Symbol(f"n{at}", 1, LARGEST, 2).size for at, x in parts}).size(expression)
    except (KeyError, Undecided):
        return False
    return True


def _places_in(inputs: Sequence[Node]) -> Iterator[_Place]:
    for position, node in enumerate(inputs):
        traced, found = node.meta.get("val"), list[tuple[Any, int, Any]]()
        if isinstance(traced, torch.Tensor) and traced.layout == torch.strided:
            found += [(torch.Tensor.size, *each) for each in enumerate(traced.shape)]
            found += [(torch.Tensor.stride, *each) for each in enumerate(traced.stride())]
        elif node.users:
            found = [(None, 0, traced)]
        for method, axis, size in found:
            if isinstance(size, torch.SymInt) and not is_nested_int(size):
                yield _Place(position, method, axis, size)


def _symbolic(traced: Any, static: Any, sizes: Expressions) -> Any:
    if isinstance(traced, torch.SymInt) and isinstance(static, int):
        return sizes.of(traced) if _follows(traced.node.expr, sizes.named) else static
    if not (isinstance(static, Spec) and has_free_symbols(traced)):
        return static
    shape, strides = (tuple(map(sizes.of, each)) for each in (traced.shape, traced.stride()))
    spec = replace(static, shape=shape, strides=tuple(map(without_pitches, strides)))
    return spec if sizes_in(spec) else static
