"""PyTorch's expressions, which are SymPy's, as sizes and as requirements on them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import reduce
from math import prod
from typing import Any

import sympy
from torch.utils._sympy.functions import FloorDiv

from ....dialects.algebra.size import (
    Derived,
    Size,
    Symbol,
    Undecided,
    is_at_least,
    is_symbolic,
    largest,
    smallest,
    substitute,
    terms_of,
)
from ....dialects.algebra.symbols import Contradiction
from ....dialects.support.sizes import current_symbols


def _quotient(size: Size, divisor: Size) -> Size:
    """That of sizes takes its divisor to be positive. One of 0 fails in PyTorch."""
    if is_symbolic(divisor) and not is_at_least(divisor, 0):
        raise Undecided(divisor)
    return size // divisor


def _remainder(size: Size, divisor: Size) -> Size:
    return size - _quotient(size, divisor) * divisor


_FUNCTIONS: dict[str, Callable[..., Size]] = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: prod(factors),
    "Max": lambda *sizes: reduce(largest, sizes),
    "Min": lambda *sizes: reduce(smallest, sizes),
    "Abs": abs,
    **dict.fromkeys(["FloorDiv", "CleanDiv"], _quotient),
    **dict.fromkeys(["Mod", "PythonMod"], _remainder),
}
"""By the names of their classes, of which SymPy and PyTorch each have their own."""


class Expressions:
    def __init__(self, named: Mapping[sympy.Expr, Size]) -> None:
        """It gives the size that each symbol stands for, and perhaps that of a whole expression."""
        self.named: dict[sympy.Expr, Size] = dict(named)

    def of(self, traced: Any) -> Size:
        """Of an integer or a SymInt."""
        return traced if isinstance(traced, int) else self.size(traced.node.expr)

    def size(self, expression: sympy.Expr) -> Size:
        """Raises Undecided if it is no size, and KeyError for a symbol that is not named."""
        if expression.is_Integer:
            return int(expression)
        if expression in self.named or expression.is_Symbol:
            return self.named[expression]
        match type(expression).__name__, expression.args:
            case name, operands if name in _FUNCTIONS and expression.is_integer:
                return _FUNCTIONS[name](*map(self.size, operands))
            case "Pow" | "PowByNatural", (base, sympy.Integer() as power) if power >= 0:
                return prod([self.size(base)] * int(power))
            case "FloorToInt" | "CeilToInt" as name, [ratio] if _is_ratio(ratio):
                size, divisor = map(self.size, ratio.args)
                return -_quotient(-size, divisor) if "Ceil" in name else _quotient(size, divisor)
        raise self.undecided(expression)

    def margin(self, condition: sympy.Basic) -> Size:
        """A size that is at least 0 just where the condition holds."""
        match condition:
            case sympy.And() | sympy.Or():
                choose = smallest if isinstance(condition, sympy.And) else largest
                return reduce(choose, map(self.margin, condition.args))
            case sympy.Not():
                return -1 - self.margin(condition.args[0])
            case sympy.Eq() | sympy.Ne():
                distance = abs(self._gap(condition.lhs, condition.rhs))
                return -distance if isinstance(condition, sympy.Eq) else distance - 1
            case sympy.Rel():
                return self._gap(condition.gts, condition.lts) - ("=" not in condition.rel_op)
            case sympy.true | sympy.false:
                return 0 if condition else -1
        raise self.undecided(condition)

    def require(self, condition: sympy.Basic, why: str) -> None:
        """Raises Contradiction. An equality is given in the form that the table can solve."""
        symbols = current_symbols()
        if not any(is_symbolic(self.named[each]) for each in condition.free_symbols):
            values = {each: sympy.Integer(self.named[each]) for each in condition.free_symbols}
            if not condition.xreplace(values):
                raise Contradiction(f"{self._shown(condition)}, {why}")
            return
        match condition:
            case sympy.And():
                for each in condition.args:
                    self.require(each, why)
            case sympy.Eq(lhs=left, rhs=sympy.Integer() as rest) if _is_remainder(left):
                size, unit = map(self.size, left.args)
                reason = f"{size} divided by {unit} leaves {rest}, {why}"
                symbols.require_at_least(unit, int(rest) + 1, reason)
                symbols.require_multiple(size - int(rest), unit, reason)
            case sympy.Eq():
                left, right = map(self.size, condition.args)
                symbols.require_equal(left, right, f"{left} equals {right}, {why}")
            case _:
                margin = self.margin(condition)
                symbols.require_at_least(margin, 0, f"{self._shown(condition)}, {why}")

    def is_about_small_sizes(self, condition: sympy.Basic) -> bool:
        """Whether it holds wherever every symbol is 2 or more.

        PyTorch asks many such questions to choose strides, which change no value.
        """

        def large(symbol: Symbol) -> Size:
            return replace(symbol, min=max(symbol.min, min(2, symbol.max))).size

        return is_at_least(substitute(self.margin(condition), large), 0)

    def undecided(self, expression: sympy.Basic) -> Undecided:
        return Undecided(*(self.named[symbol] for symbol in expression.free_symbols))

    def _gap(self, first: sympy.Expr, second: sympy.Expr) -> Size:
        return self.size(first) - self.size(second)

    def _shown(self, condition: sympy.Basic) -> str:
        names = {x: sympy.Symbol(_bracketed(self.named[x])) for x in condition.free_symbols}
        with sympy.evaluate(False):
            return str(condition.xreplace(names))


def fixes_a_size(condition: sympy.Basic) -> bool:
    """Whether it is the guard that PyTorch adds where it takes a size for a plain number."""
    if not isinstance(condition, sympy.Eq) or _is_remainder(condition.lhs):
        return False
    if any(not each.args[1].is_number for each in condition.atoms(FloorDiv)):
        return False  # Such as how many chunks there are.
    return any(side.is_number and side != 0 for side in condition.args)


def without_pitches(stride: Size) -> Size:
    """PyTorch has `max(1, n)` in a stride, for the sake of empty tensors, where none is taken."""

    def factor(variable: Any) -> Size:
        if not isinstance(variable, Derived):
            return variable.size  # type: ignore[no-any-return]
        others = [operand for operand in variable if operand != 1]
        is_pitch = variable.kind == "max" and len(others) == 1 and is_at_least(others[0], 0)
        return without_pitches(others[0]) if is_pitch else variable.of(*variable)

    if not is_symbolic(stride):
        return stride
    return sum(scale * prod(map(factor, monomial)) for monomial, scale in terms_of(stride))


def _bracketed(size: Size) -> str:
    return str(size) if str(size).replace("_", "").isalnum() else f"({size})"


def _is_ratio(expression: Any) -> bool:
    return type(expression).__name__ == "IntTrueDiv"


def _is_remainder(expression: Any) -> bool:
    return type(expression).__name__ in ("Mod", "PythonMod")
