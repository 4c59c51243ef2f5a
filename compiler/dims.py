"""A size that varies from call to call, as its user names it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from numbers import Integral
from typing import Any

from ..dialects.algebra.size import LARGEST, Size, Symbol, is_symbolic, limits, symbols_in
from ..dialects.algebra.size import hint as hint_of
from ..dialects.algebra.symbols import Symbols, parse_size
from ..errors import CompileError


def _on_dims(operation: Callable[[Size, Size], Size]) -> Any:
    def method(self: Dim, other: object) -> Any:
        if not isinstance(other, Dim | Integral):
            return NotImplemented
        size = operation(_size_of(self.name), _size_of(str(other)))
        if not is_symbolic(size):
            return size
        roots = (*self.roots, *(other.roots if isinstance(other, Dim) else ()))
        names = {symbol.name for symbol in symbols_in([size])}
        return Dim(str(size), _roots=tuple(root for root in roots if root.name in names))

    return method


@dataclass(frozen=True)
class Dim:
    """Those of the same name are the same size.

    They add and multiply, as in `past + new` and `8 * k + 1`. The result's name is its expression.
    """

    name: str
    min: int = field(default=0, compare=False)
    max: int | None = field(default=None, compare=False)
    hint: int | None = field(default=None, compare=False)
    """The size to be fastest at. By default the example's, or else 64."""
    _roots: tuple[Dim, ...] = field(default=(), compare=False, kw_only=True)

    def __post_init__(self) -> None:
        try:
            size = _size_of(self.name.strip()) if isinstance(self.name, str) else 0
        except ValueError:
            size = 0
        if not is_symbolic(size):
            hint = 'use a name that a Python variable could have, as in Dim("batch")'
            raise CompileError(f"{self.name!r} cannot be the name of a size", hint=hint)
        object.__setattr__(self, "name", str(size))
        for bound in "min", "max", "hint":
            if (given := getattr(self, bound)) is not None or bound == "min":
                object.__setattr__(self, bound, _checked(given, f"the {bound} of {self.name}"))
        if self.max is not None and self.max < self.min:
            message = f"{self.name} cannot be at least {self.min} and at most {self.max}"
            raise CompileError(message, hint="lower its min, or raise its max")
        if self.hint is not None and not self.admits(self.hint):
            message = f"the hint of {self.name}, {self.hint}, is outside its min and max"
            raise CompileError(message, hint="give a size that the program will be called with")

    @property
    def roots(self) -> tuple[Dim, ...]:
        """The plain names that it is made of."""
        if self.name.isidentifier() and not self._roots:
            return (self,)
        names = sorted(symbol.name for symbol in symbols_in([_size_of(self.name)]))
        return self._roots or tuple(map(Dim, names))

    def admits(self, extent: int) -> bool:
        return self.min <= extent <= (LARGEST if self.max is None else self.max)

    def made_of(self, roots: Iterable[Dim]) -> Dim:
        """The same expression, in roots of which more is known."""
        own = tuple(root for root in roots if root in self.roots)
        return own[0] if self.name.isidentifier() else replace(self, _roots=own)

    def declare(self, symbols: Symbols) -> Size:
        """Adds it to a program's symbols. Raises Contradiction."""
        for root in self.roots:
            symbols.declare(
                root.name, root.min, LARGEST if root.max is None else root.max, root.hint
            )
        symbols.require_at_least(
            symbols.parse(self.name), self.min, f"{self} is at least {self.min}"
        )
        if self.max is not None:
            reason = f"{self} is at most {self.max}"
            symbols.require_at_least(self.max, symbols.parse(self.name), reason)
        return symbols.parse(self.name)

    __add__ = __radd__ = _on_dims(operator.add)
    __mul__ = __rmul__ = _on_dims(operator.mul)
    __sub__ = _on_dims(operator.sub)
    __floordiv__ = _on_dims(operator.floordiv)
    __rsub__ = _on_dims(lambda own, other: other - own)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f'Dim("{self.name}")'


@lru_cache(maxsize=1 << 10)
def as_dim(size: Size) -> Any:
    """A program's size as its user sees it: a number, or a Dim."""
    if not is_symbolic(size):
        return size
    low, high = (min(max(end, 0), LARGEST) for end in limits(size))
    usual = min(max(hint_of(size), low), high)
    symbols = sorted(symbols_in([size]), key=str) if not str(size).isidentifier() else ()
    roots = tuple(as_dim(symbol.size) for symbol in symbols)
    return Dim(str(size), low, None if high == LARGEST else high, usual, _roots=roots)


def _size_of(text: str) -> Size:
    """In symbols of which nothing is known. Raises ValueError."""
    return parse_size(text, lambda name: Symbol(name, 0, LARGEST, 2).size)


def _checked(given: Any, label: str) -> int:
    if isinstance(given, bool) or not isinstance(given, Integral) or not 0 <= int(given) <= LARGEST:
        raise CompileError(f"{label} cannot be {given!r}", hint=f"use 0 to {LARGEST}")
    return int(given)
