"""Sizes: integers, or polynomials in symbols that each call of a program binds.

A polynomial does what an integer does, wherever the answer is the same at every size. With
`new >= 1`, the comparison `past + new > past` is true, and `64 * past // 8` is `8 * past`. Where
the answer depends on the sizes, as for `past < 8` or `range(past)`, it raises `Undecided`. So no
code can fix a size unawares. It must say what it wants:

    is_at_least(a, b)   for what is legal: true only if that is proved for all sizes
    hint(a)             for what pays: the value at the symbols' usual sizes

`==` compares expressions. Equal ones have equal values, but unequal ones may too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from math import gcd, prod
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, NoReturn

Size = int
"""Or a `Polynomial`, which the type checker takes for a kind of integer."""

LARGEST = (1 << 31) - 1
"""A symbol's maximum, unless it has its own."""


class Undecided(Exception):
    """The answer depends on the values of these symbols."""

    def __init__(self, *sizes: Size) -> None:
        self.symbols = sorted(symbol.name for symbol in symbols_in(sizes))
        super().__init__(f"this depends on the size {' and '.join(self.symbols)}")


@dataclass(frozen=True)
class Symbol:
    name: str
    """An identifier."""
    min: int
    max: int
    hint: int

    @property
    def size(self) -> Size:
        return _of({(self,): 1})

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Derived:
    """What no polynomial can say. A quotient is floored, and a divisor below 1 counts as 1."""

    kind: Literal["//", "min", "max"]
    left: Size
    right: Size

    @cached_property
    def name(self) -> str:
        if self.kind != "//":
            return f"{self.kind}({self.left}, {self.right})"
        left, right = (x if str(x).isidentifier() or type(x) is int else f"({x})" for x in self)
        return f"{left} // {right}"

    def of(self, left: Size, right: Size) -> Size:
        """The same function of other operands."""
        if self.kind == "//":
            return left // (right if is_symbolic(right) else max(right, 1))
        return smallest(left, right) if self.kind == "min" else largest(left, right)

    def __iter__(self) -> Any:
        return iter((self.left, self.right))


Variable = Symbol | Derived
Monomial = tuple[Variable, ...]
"""A product, in the order of its factors' names."""

if TYPE_CHECKING:
    _Integer = int
else:
    _Integer = object


def _on_sizes(operation: Callable[[Any, Any], Any]) -> Any:
    operation = lru_cache(maxsize=1 << 14)(operation)

    def method(self: Any, other: Any) -> Any:
        if isinstance(other, float):
            raise Undecided(self)
        if isinstance(other, Integral):
            return operation(self, int(other))
        return operation(self, other) if is_symbolic(other) else NotImplemented

    return method


class Polynomial(_Integer):
    """Immutable, and never constant. Build one from `Symbol.size`."""

    terms: tuple[tuple[Monomial, int], ...]
    """Of the highest degree first."""
    _hash: int

    __add__ = __radd__ = _on_sizes(lambda a, b: _sum(a, b, 1))
    __sub__ = _on_sizes(lambda a, b: _sum(a, b, -1))
    __rsub__ = _on_sizes(lambda a, b: _sum(b, a, -1))
    __mul__ = __rmul__ = _on_sizes(lambda a, b: _product(a, b))
    __floordiv__ = _on_sizes(lambda a, b: _quotient(a, b))
    __rfloordiv__ = _on_sizes(lambda a, b: _quotient(b, a))
    __mod__ = _on_sizes(lambda a, b: a - a // b * b)
    __rmod__ = _on_sizes(lambda a, b: b - b // a * a)
    __divmod__ = _on_sizes(lambda a, b: (a // b, a % b))
    __ge__ = _on_sizes(lambda a, b: _decide(a - b))
    __gt__ = _on_sizes(lambda a, b: _decide(a - b - 1))
    __le__ = _on_sizes(lambda a, b: _decide(b - a))
    __lt__ = _on_sizes(lambda a, b: _decide(b - a - 1))

    def __neg__(self) -> Size:
        return _product(self, -1)

    def __abs__(self) -> Size:
        return largest(self, -self)

    def __bool__(self) -> bool:
        if is_at_least(self, 1) or is_at_least(-1, self):
            return True
        raise Undecided(self)

    def _as_number(self, *_: object) -> NoReturn:
        raise Undecided(self)

    __index__ = __int__ = __float__ = __truediv__ = __rtruediv__ = bit_length = _as_number
    __and__ = __rand__ = __lshift__ = __rshift__ = bit_count = _as_number

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Polynomial) and self.terms == other.terms)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return _of, (dict(self.terms),)  # The hashes of names differ from process to process.

    def __repr__(self) -> str:
        """As Python would read it."""
        text = ""
        for monomial, scale in sorted(self.terms, key=lambda term: term[1] < 0):
            factors = [str(abs(scale))] * (abs(scale) != 1 or not monomial)
            is_alone = self.terms == ((monomial[:1], 1),)
            factors += [_as_factor(variable, is_alone) for variable in monomial]
            text += (" - " if scale < 0 else " + ") + "*".join(factors)
        return text[3:] if text[1] == "+" else f"-{text[3:]}"


def _as_factor(variable: Variable, is_alone: bool) -> str:
    is_quotient = isinstance(variable, Derived) and variable.kind == "//"
    return f"({variable.name})" if is_quotient and not is_alone else variable.name


def is_symbolic(size: object) -> bool:
    return isinstance(size, Polynomial)


def is_long(extent: Size) -> bool:
    """Whether a dimension takes a loop: a symbolic one does, even if a call may make it 0 or 1."""
    return isinstance(extent, Polynomial) or extent > 1


def terms_of(size: Size) -> tuple[tuple[Monomial, int], ...]:
    return size.terms if isinstance(size, Polynomial) else (((), size),) * (size != 0)


def variables_of(size: Size) -> list[Variable]:
    """Those that it multiplies and adds, and not those inside them."""
    return list(dict.fromkeys(each for monomial, _ in terms_of(size) for each in monomial))


def symbols_in(sizes: Iterable[Size]) -> set[Symbol]:
    variables = (each for size in sizes for each in variables_of(size))
    return set().union(*({x} if isinstance(x, Symbol) else symbols_in(x) for x in variables))


def constant_part(size: Size) -> int:
    return dict(size.terms).get((), 0) if isinstance(size, Polynomial) else size


def substitute(size: Size, value_of: Callable[[Symbol], Size]) -> Size:
    def value(variable: Variable) -> Size:
        if isinstance(variable, Symbol):
            return value_of(variable)
        return variable.of(*(substitute(operand, value_of) for operand in variable))

    return sum(scale * prod(map(value, monomial)) for monomial, scale in terms_of(size))


def evaluate(size: Size, values: Mapping[str, int]) -> int:
    return substitute(size, lambda symbol: values[symbol.name])


def hint(size: Size) -> int:
    return _hint(size) if isinstance(size, Polynomial) else size


def sort_key(size: Size) -> tuple[int, str]:
    """By the hint, and the same in every process."""
    return (_hint(size), str(size)) if isinstance(size, Polynomial) else (size, "")


# What holds at every size


def is_at_least(size: Size, limit: Size) -> bool:
    """Whether that is proved. So a false answer proves nothing."""
    gap = size - limit
    return _is_natural(gap) if isinstance(gap, Polynomial) else gap >= 0


def limits(size: Size) -> tuple[int, int]:
    """Inclusive. Every value lies between them, though they may not be reached."""
    return _limits(size) if isinstance(size, Polynomial) else (size, size)


def smallest(first: Size, second: Size) -> Size:
    if is_at_least(second, first):
        return first
    return second if is_at_least(first, second) else _extreme("min", first, second)


def largest(first: Size, second: Size) -> Size:
    if is_at_least(first, second):
        return first
    return second if is_at_least(second, first) else _extreme("max", first, second)


def ceil_div(size: Size, divisor: Size) -> Size:
    return (size + divisor - 1) // divisor


def known_divisor(*sizes: Size) -> int:
    """A number that divides them all; 0 if they are all 0."""
    return gcd(*(scale for size in sizes for _, scale in terms_of(size)))


def common_divisor(first: Size, second: Size) -> Size:
    """A size that divides both: of numbers the greatest, and otherwise the greatest in sight."""
    if not (is_symbolic(first) or is_symbolic(second)):
        return gcd(first, second)
    monomials = [monomial for size in (first, second) for monomial, _ in terms_of(size)]
    shared = reduce(lambda a, b: _without(a, _without(a, b)), monomials)
    for size in filter(is_symbolic, (first, second)):
        factor = size // known_divisor(size) * (1 if hint(size) > 0 else -1)
        if divide(first, factor)[1] == divide(second, factor)[1] == 0 and is_at_least(factor, 0):
            return factor * known_divisor(first, second)
    factor = _of({shared: 1})
    return (factor if is_at_least(factor, 0) else 1) * known_divisor(first, second)


def divide(size: Size, divisor: Size) -> tuple[Size, Size]:
    """`whole` and `rest` such that size = divisor * whole + rest, going by the terms alone."""
    if not (isinstance(size, Polynomial) or isinstance(divisor, Polynomial)):
        return divmod(size, divisor)
    return _divide(size, divisor)


def _of(terms: Mapping[Monomial, int]) -> Size:
    kept = [term for term in terms.items() if term[1]]
    if not any(monomial for monomial, _ in kept):
        return terms.get((), 0)
    return _interned(tuple(sorted(kept, key=lambda t: (-len(t[0]), [x.name for x in t[0]]))))


@lru_cache(maxsize=1 << 14)
def _interned(terms: tuple[tuple[Monomial, int], ...]) -> Size:
    polynomial = Polynomial()
    polynomial.terms, polynomial._hash = terms, hash(terms)
    return polynomial


def _sum(first: Size, second: Size, sign: int) -> Size:
    terms = dict(terms_of(first))
    for monomial, scale in terms_of(second):
        terms[monomial] = terms.get(monomial, 0) + sign * scale
    return _of(terms)


def _product(first: Size, second: Size) -> Size:
    terms: dict[Monomial, int] = {}
    for left, scale in terms_of(first):
        for right, factor in terms_of(second):
            monomial = tuple(sorted(left + right, key=lambda variable: variable.name))
            terms[monomial] = terms.get(monomial, 0) + scale * factor
    return _of(terms)


def _without(monomial: Monomial, others: Monomial) -> Monomial:
    left = list(monomial)
    for variable in others:
        if variable in left:
            left.remove(variable)
    return tuple(left)


@lru_cache(maxsize=1 << 14)
def _divide(size: Size, divisor: Size) -> tuple[Size, Size]:
    (lead, unit), whole, rest = terms_of(divisor)[0], 0, 0
    while size != 0:
        monomial, scale = terms_of(size)[0]
        cofactor = _without(monomial, lead)
        if len(cofactor) + len(lead) == len(monomial) and (scale % unit == 0 or not monomial):
            step = _of({cofactor: scale // unit})
            whole, size = whole + step, size - step * divisor
            scale %= unit
        left = _of({monomial: scale})
        rest, size = rest + left, size - left
    return whole, rest


def _quotient(size: Size, divisor: Size) -> Size:
    if not is_symbolic(divisor) and divisor < 0:
        return -size // -divisor
    if is_at_least(size, 0) and is_at_least(divisor, size + 1):
        return 0
    whole, rest = divide(size, divisor)
    if rest in (0, -1):
        return whole + rest
    for carry in (0, -1, 1):
        if is_at_least(rest, carry * divisor) and is_at_least((carry + 1) * divisor, rest + 1):
            return whole + carry
    if is_symbolic(divisor):
        unit = common_divisor(size, divisor)
        if unit != 1:
            return divide(size, unit)[0] // divide(divisor, unit)[0]
        return _of({(Derived("//", size, divisor),): 1})
    if (ends := limits(rest))[0] // divisor == ends[1] // divisor:
        return whole + ends[0] // divisor
    if terms_of(rest)[0][1] < 0:  # So the two ways to write a ceiling give one expression.
        return whole - (divisor - 1 - rest) // divisor
    if (unit := known_divisor(rest - constant_part(rest), divisor)) > 1:
        return whole + divide(rest, unit)[0] // (divisor // unit)
    match terms_of(rest - constant_part(rest)):
        case [((Derived("//", inner, first),), 1)] if not is_symbolic(first):
            return whole + (inner + constant_part(rest) * first) // (first * divisor)
    return whole + _of({(Derived("//", rest, divisor),): 1})


def _extreme(kind: Literal["min", "max"], *operands: Size) -> Size:
    return _of({(Derived(kind, *sorted(operands, key=str)),): 1})


@lru_cache(maxsize=1 << 14)
def _hint(size: Size) -> int:
    return substitute(size, lambda symbol: symbol.hint)


def _range_of(variable: Variable) -> tuple[int, int]:
    if isinstance(variable, Symbol):
        return variable.min, variable.max
    lefts, rights = map(limits, variable)
    ends = [variable.of(left, right) for left in lefts for right in rights]
    return min(ends), max(ends)


@lru_cache(maxsize=1 << 14)
def _limits(size: Size) -> tuple[int, int]:
    low = high = 0
    for monomial, scale in terms_of(size):
        ends = [scale]
        for variable in monomial:
            ends = [end * other for end in (min(ends), max(ends)) for other in _range_of(variable)]
        low, high = low + min(ends), high + max(ends)
    return low, high


def _decide(gap: Size) -> bool:
    """Whether it is at least 0."""
    if (holds := is_at_least(gap, 0)) or is_at_least(-1, gap):
        return holds
    raise Undecided(gap)


@lru_cache(maxsize=1 << 15)
def _is_natural(size: Size) -> bool:
    """Takes out one variable after another, by the worst of its bounds. Derived ones go first."""
    if hint(size) < 0:
        return False
    if limits(size)[0] >= 0:
        return True
    for variable in sorted(variables_of(size), key=lambda x: -len(x.name) * (type(x) is Derived)):
        slope, rest = divide(size, _of({(variable,): 1}))
        for sign in (1, -1):
            if is_at_least(slope * sign, 0):
                return _is_natural_along(variable, slope, rest, sign)
    return False


def _is_natural_along(variable: Variable, slope: Size, rest: Size, sign: int) -> bool:
    """Of slope * variable + rest, where the slope has this sign."""

    def holds_at(value: Size) -> bool:
        return is_at_least(slope * value + rest, 0)

    if isinstance(variable, Derived) and variable.kind != "//":
        is_either_enough = (variable.kind == "max") == (sign > 0)
        if (any if is_either_enough else all)(map(holds_at, variable)):
            return True
    elif isinstance(variable, Derived) and is_at_least(divisor := variable.right, 1):
        # The quotient times the divisor is up to one short of a divisor below the dividend.
        times = variable.left - (divisor - 1) * (sign > 0)
        if is_at_least(slope * times + rest * divisor, 1 - divisor):
            return True
    return holds_at(_range_of(variable)[sign < 0])
