"""The symbols of one program, and what its ops require of them.

A requirement narrows a symbol's range, or defines one symbol by the others, where it can. The
compiler's proofs then have the use of it, and a call checks it as it binds its arguments' shapes.
Whatever is left is kept as a constraint, which each call checks too.

Some symbols are found in the data, part of the way through a call. What is known of such a one says
nothing of those before it, for work on them is done before it can be checked.
"""

from __future__ import annotations

import ast
import operator
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import count, permutations
from math import prod
from typing import Any, NamedTuple

from .size import (
    LARGEST,
    Derived,
    Size,
    Symbol,
    Variable,
    divide,
    evaluate,
    hint,
    is_at_least,
    known_divisor,
    largest,
    smallest,
    substitute,
    symbols_in,
    terms_of,
    variables_of,
)

USUAL_HINT = 64
_OPERATORS: dict[Any, Callable[..., Size]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    "min": smallest,
    "max": largest,
}


class Contradiction(ValueError):
    """No sizes meet a requirement."""


class Constraint(NamedTuple):
    size: Size
    """It must be at least 0."""
    reason: str


@dataclass
class Symbols:
    values: dict[str, Size] = field(default_factory=dict)
    """Under each name its symbol, or the expression in other symbols that has replaced it."""
    constraints: list[Constraint] = field(default_factory=list)
    found: dict[str, int] = field(default_factory=dict)
    """The names that data decides, each with its turn among them, from 1."""

    @property
    def free(self) -> list[Symbol]:
        """Those that a call binds, in the order of their names."""
        return sorted(symbols_in(self.values.values()), key=lambda symbol: symbol.name)

    def declare(self, name: str, min: int = 0, max: int = LARGEST, hint: int | None = None) -> Size:
        """A name that is known already keeps its meaning, within these bounds too.

        A hint counts as 2 at least, since a dimension of 1 has no direction to plan for.
        """
        if name not in self.values:
            usual = USUAL_HINT if hint is None else largest(hint, 2)
            self.values[name] = _bounded(Symbol(name, min, max, usual), min, max)
        self.require_at_least(self.values[name], min, f"{name} is at least {min}")
        if max != LARGEST:
            self.require_at_least(max, self.values[name], f"{name} is at most {max}")
        return self.values[name]

    def declare_found(self, stem: str, hint: int) -> str:
        """Returns the name of a new symbol, which data decides."""
        names = (f"{stem}_{n}" if n > 1 else stem for n in count(1))
        name = next(name for name in names if name not in self.values)
        self.found[name] = len(self.found) + 1
        self.declare(name, hint=hint)
        return name

    def found_by(self, name: str) -> Symbol | None:
        """The symbol that finding this size tells. None if the ops have since said what it is."""
        own = (x for x in symbols_in([self.values[name]]) if self._turn(x) == self.found[name])
        return next(own, None)

    def parse(self, text: str) -> Size:
        """The inverse of `str` on a size. Raises ValueError."""
        return self._unclamped(parse_size(text, self.values.__getitem__))

    def position_of(self, variable: Variable) -> int:
        """Among the values. A derived one is listed as it is first asked for."""
        self.values.setdefault(variable.name, self.parse(variable.name))
        return list(self.values).index(variable.name)

    def current(self, size: Size) -> Size:
        """One that was worked out before some requirement, as it is now."""
        return self._unclamped(substitute(size, lambda symbol: self.values[symbol.name]))

    def require_equal(self, first: Size, second: Size, reason: str) -> Size:
        """Returns the size that both are. Raises Contradiction."""
        gap = self.current(first - second)
        if gap != 0 and not self._solve(gap):
            self.require_at_least(first, second, reason)
            self.require_at_least(second, first, reason)
        return self.current(first)

    def require_at_least(self, size: Size, limit: Size, reason: str) -> None:
        """Raises Contradiction."""
        gap = self.current(size - limit)
        if is_at_least(-1, gap):
            raise Contradiction(reason)
        is_met = is_at_least(gap, 0) or any(is_at_least(gap, x) for x in self._facts_about(gap))
        if not is_met and (parts := _without_an_extreme(gap)):
            for part in parts:
                self.require_at_least(part, 0, reason)
        elif not (is_met or self._narrow(gap)):
            self.constraints.append(Constraint(gap, reason))
            self.values = {name: self._unclamped(size) for name, size in self.values.items()}

    def require_multiple(self, size: Size, unit: Size, reason: str) -> Size:
        """Returns the quotient. Raises Contradiction."""
        size, unit = self.current(size), self.current(unit)
        whole, rest = divide(size, unit)
        if rest == 0:
            return whole
        if (
            type(unit) is int
            and len(linear := _linear_symbols(rest)) == len(variables_of(rest)) == 1
        ):
            [(symbol, scale)] = linear
            step = unit // known_divisor(scale, unit)
            starts = range(symbol.min, min(symbol.min + step, symbol.max + 1))
            first = next((n for n in starts if evaluate(rest, {symbol.name: n}) % unit == 0), None)
            if first is None or step == 1:
                raise Contradiction(reason)
            name, offset = self.fresh_name(f"{symbol.name}_over_{step}"), first % step
            ends = first // step, (symbol.max - offset) // step
            self.values[name] = _bounded(Symbol(name, 0, 0, max(symbol.hint // step, 2)), *ends)
            self.found |= {name: self._turn(symbol)} if symbol.name in self.found else {}
            self._replace(symbol, self.values[name] * step + offset)
        else:
            self.require_at_least(0, size % unit, reason)
        return self.current(size) // self.current(unit)

    def declared_name(self, name: str) -> str:
        """For a symbol that `require_multiple` has made, the one that its user knows."""
        stem = name.rpartition("_over_")[0]
        is_made = name in {symbol.name for symbol in symbols_in([self.values.get(stem, 0)])}
        return self.declared_name(stem) if is_made else name

    def fresh_name(self, name: str) -> str:
        return self.fresh_name(f"{name}_") if name in self.values else name

    def _unclamped(self, size: Size) -> Size:
        """Under the constraint that `past + new` is at most 512, that is also their minimum."""
        if not self.constraints:
            return size
        return _decided_by(self._facts_about(size), size)

    def _facts_about(self, size: Size) -> tuple[Size, ...]:
        """The constraints that a call has checked by the time that it knows this size."""
        facts = tuple(each.size for each in self.constraints)
        return _checked_with(size, facts, tuple(self.found)) if self.found else facts

    def _turn(self, symbol: Symbol) -> int:
        return self.found.get(symbol.name, 0)

    def _solve(self, gap: Size) -> bool:
        """Takes out the latest symbol that is a sum of the others, if there is one."""
        order, last = list(self.values), max(map(self._turn, symbols_in([gap])), default=0)
        linear = sorted(_linear_symbols(gap), key=lambda pair: -order.index(pair[0].name))
        for symbol, scale in linear:
            value, rest = divide(symbol.size * scale - gap, scale)
            if rest == 0 and self._turn(symbol) == last and is_at_least(value, 0):
                self._replace(symbol, value)
                return True
        return False

    def _narrow(self, gap: Size) -> bool:
        """Moves an end of a range, if the gap only rises or only falls with its one symbol."""
        symbol, *others = symbols_in([gap])
        if others:
            return False
        step = substitute(gap, lambda _: symbol.size + 1) - gap
        values = range(symbol.min, symbol.max + 1)

        def holds(value: int) -> bool:
            return evaluate(gap, {symbol.name: value}) >= 0

        if is_at_least(step, 0):
            values = values[bisect_left(values, True, key=holds) :]
        elif is_at_least(0, step):
            values = values[: bisect_left(values, True, key=lambda value: not holds(value))]
        else:
            return False
        if values:
            self._replace(symbol, _bounded(symbol, values[0], values[-1]))
        return bool(values)

    def _replace(self, symbol: Symbol, value: Size) -> None:
        def anew(size: Size) -> Size:
            return substitute(size, lambda each: value if each == symbol else each.size)

        self.values = {name: anew(size) for name, size in self.values.items()}
        open_ones, self.constraints = self.constraints, []
        for size, reason in open_ones:
            self.require_at_least(size, 0, reason)
        self.require_at_least(value, symbol.min, f"{symbol} is at least {symbol.min}")
        if symbol.max != LARGEST:
            self.require_at_least(symbol.max, value, f"{symbol} is at most {symbol.max}")


def _bounded(symbol: Symbol, low: int, high: int) -> Size:
    if low > high:
        raise Contradiction(f"{symbol} is at least {low} and at most {high}")
    usual = min(max(hint(symbol.size), low), high)
    return low if low == high else replace(symbol, min=low, max=high, hint=usual).size


@lru_cache(maxsize=1 << 12)
def _checked_with(size: Size, facts: tuple[Size, ...], found: tuple[str, ...]) -> tuple[Size, ...]:
    unknown = set(found) - {symbol.name for symbol in symbols_in([size])}
    return tuple(x for x in facts if unknown.isdisjoint(map(str, symbols_in([x]))))


@lru_cache(maxsize=1 << 12)
def _decided_by(facts: tuple[Size, ...], size: Size) -> Size:
    """Without the minima and maxima that are decided if each fact is at least 0."""

    def value(variable: Variable) -> Size:
        if isinstance(variable, Symbol):
            return variable.size
        operands = [_decided_by(facts, operand) for operand in variable]
        for low, high in permutations(operands) if variable.kind != "//" else ():
            if any(is_at_least(high - low, fact) for fact in facts):
                return low if variable.kind == "min" else high
        return variable.of(*operands)

    return sum(scale * prod(map(value, monomial)) for monomial, scale in terms_of(size))


def _without_an_extreme(gap: Size) -> list[Size]:
    """Simpler sizes that are all at least 0 just where it is: `min(n, 512) - n` gives `512 - n`."""
    for variable in variables_of(gap):
        if isinstance(variable, Derived) and variable.kind != "//":
            scale, rest = divide(gap, variable.of(*variable))
            if type(scale) is int and scale and variable not in variables_of(rest):
                cases = [scale * operand + rest for operand in variable]
                if (variable.kind == "min") == (scale > 0):
                    return cases
                if len(possible := [case for case in cases if not is_at_least(-1, case)]) == 1:
                    return possible
    return []


def _linear_symbols(size: Size) -> list[tuple[Symbol, int]]:
    """Those that it holds only once, times a number."""
    linear = []
    for symbol in (each for each in variables_of(size) if isinstance(each, Symbol)):
        scale, rest = divide(size, symbol.size)
        if type(scale) is int and symbol not in symbols_in([rest]):
            linear.append((symbol, scale))
    return linear


def parse_size(text: str, named: Callable[[str], Size]) -> Size:
    """Sums, products, floored quotients, `min` and `max`, as in Python. Raises ValueError."""

    def value(node: ast.expr) -> Size:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return named(name)
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, op, right):
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.Call(ast.Name(name), [left, right], []):
                return _OPERATORS[name](value(left), value(right))
        raise SyntaxError

    try:
        return value(_syntax_of(text))
    except (SyntaxError, KeyError, ZeroDivisionError):
        raise ValueError(f"{text!r} is not an expression in known sizes") from None


@lru_cache(maxsize=1 << 12)
def _syntax_of(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body
