"""Index expressions: the arithmetic of mixed-radix addresses.

An `Index` is a constant plus integer multiples of atoms. An atom is a bounded variable (`Dim`),
or the floor quotient or the remainder of another `Index` by a positive constant. That is enough
for any chain of transposes, reshapes, slices, reverses and broadcasts.

Every operation simplifies as it builds, using the bounds. With i < 5 and j < 12:

    (12*i + j) // 4                  is  3*i + j // 4
    (12*i + j) % 12                  is  j
    4 * (j // 4) + j % 4             is  j

so a reshape that is undone leaves no trace, and a contiguous access shows a coefficient of 1.
Equal structure means equal values; the converse is only attempted.

Each number here may be a symbolic size. With j < n, (n*i + j) // n is i, whatever n is. But n // n
is 1 too, so a size may divide an index only if that is never evaluated where the size is 0.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from .size import (
    Size,
    common_divisor,
    divide,
    hint,
    is_at_least,
    is_long,
    is_symbolic,
    known_divisor,
    largest,
    limits,
    smallest,
    sort_key,
)


class Dim(NamedTuple):
    """A variable that takes the values 0 to extent - 1."""

    position: int
    extent: Size

    @property
    def at_hints(self) -> Dim:
        return Dim(self.position, max(hint(self.extent), 2)) if is_symbolic(self.extent) else self

    def __repr__(self) -> str:
        return f"d{self.position}"


@dataclass(frozen=True)
class Quotient:
    operand: Index
    divisor: Size

    def __repr__(self) -> str:
        return f"({self.operand}) floordiv {_factor(self.divisor)}"


@dataclass(frozen=True)
class Remainder:
    operand: Index
    divisor: Size

    def __repr__(self) -> str:
        return f"({self.operand}) mod {_factor(self.divisor)}"


Atom = Dim | Quotient | Remainder
Term = tuple[Atom, Size]


class Index:
    """Immutable. Build one with `Index.of`, `Index.sum` and the arithmetic operators."""

    terms: tuple[Term, ...]
    constant: Size
    dims: frozenset[Dim]
    _hash: int

    def __new__(cls, terms: Iterable[Term] = (), constant: Size = 0) -> Index:
        return _index(tuple(terms), constant)

    @staticmethod
    def of(value: Index | Dim | Size) -> Index:
        if isinstance(value, Dim):
            return _index(((value, 1),) if is_long(value.extent) else (), 0)
        return value if isinstance(value, Index) else _index((), value)

    @staticmethod
    def sum(parts: Iterable[tuple[Index, Size]], constant: Size = 0) -> Index:
        """The constant plus each part times its scale."""
        terms: dict[Atom, Size] = {}
        for part, scale in parts:
            constant += part.constant * scale
            for atom, coefficient in part.terms:
                terms[atom] = terms.get(atom, 0) + coefficient * scale
        return _join_digits(tuple([term for term in terms.items() if term[1] != 0])) + constant

    @cached_property
    def bounds(self) -> tuple[Size, Size]:
        """Inclusive. Every value lies between them, though they may not be reached."""
        low = high = self.constant
        for atom, coefficient in self.terms:
            first, last = _atom_bounds(atom)
            up, down = largest(coefficient, 0), smallest(coefficient, 0)
            low, high = low + up * first + down * last, high + up * last + down * first
        return low, high

    @property
    def limits(self) -> tuple[int, int]:
        """Its bounds over all sizes."""
        return limits(self.bounds[0])[0], limits(self.bounds[1])[1]

    @property
    def is_never_negative(self) -> bool:
        """Whether the bounds prove it."""
        return is_at_least(self.bounds[0], 0)

    @property
    def is_always_negative(self) -> bool:
        return is_at_least(-1, self.bounds[1])

    def is_within(self, extent: Size) -> bool:
        """Whether the bounds prove that it lies from 0 up to there."""
        return self.is_never_negative and is_at_least(extent - 1, self.bounds[1])

    @cached_property
    def sizes(self) -> frozenset[Size]:
        """The symbolic ones that it takes to compute it. Extents are not among them."""
        own = self.constant, *(scale for _, scale in self.terms)
        inner = (x.operand.sizes | {x.divisor} for x, _ in self.terms if not isinstance(x, Dim))
        return frozenset(filter(is_symbolic, frozenset(own).union(*inner)))

    @cached_property
    def at_hints(self) -> Index:
        """What a cost model looks at. Each variable stays, with a static extent."""
        if not (self.sizes or any(is_symbolic(dim.extent) for dim in self.dims)):
            return self
        parts = []
        for atom, scale in self.terms:
            if isinstance(atom, Dim):
                part = Index.of(atom.at_hints)
            else:
                digits = _divide(atom.operand.at_hints, max(hint(atom.divisor), 2))
                part = digits[isinstance(atom, Remainder)]
            parts.append((part, hint(scale) or 1))
        return Index.sum(parts, hint(self.constant))

    @property
    def is_constant(self) -> bool:
        return not self.terms

    @property
    def variable_part(self) -> Index:
        return Index(self.terms) if self.constant != 0 else self

    @property
    def alignment(self) -> int:
        """A number that divides every value; 0 if the value is always 0."""
        return known_divisor(self.constant, *(coefficient for _, coefficient in self.terms))

    def divisions(self) -> Iterator[Quotient | Remainder]:
        """Every quotient and remainder, nested ones included."""
        for atom, _ in self.terms:
            if not isinstance(atom, Dim):
                yield atom
                yield from atom.operand.divisions()

    def slope(self, dim: Dim) -> Size:
        """What one step along `dim` adds, away from the places where a remainder wraps."""
        total = 0
        for atom, coefficient in self.terms:
            if isinstance(atom, Dim):
                total += coefficient * (atom == dim)
            elif dim in atom.operand.dims:
                inner = atom.operand.slope(dim)
                sign = 1 if hint(inner) > 0 else -1
                quotient, remainder = divide(inner * sign, atom.divisor)
                step = quotient if isinstance(atom, Quotient) else remainder
                total += coefficient * sign * step
        return total

    def substitute(self, values: Mapping[Dim, Index]) -> Index:
        """Replaces the given variables, all at once."""
        if self.dims.isdisjoint(values):
            return self
        return _substitute(self, *[(dim, values[dim]) for dim in self.dims if dim in values])

    def evaluate(self, values: Mapping[Dim, Any]) -> Any:
        """The value at a point. Coordinates are integers, or NumPy arrays that broadcast."""
        total = self.constant
        for atom, coefficient in self.terms:
            if isinstance(atom, Dim):
                part = values[atom]
            elif isinstance(atom, Quotient):
                part = atom.operand.evaluate(values) // atom.divisor
            else:
                part = atom.operand.evaluate(values) % atom.divisor
            total = total + coefficient * part
        return total

    def __add__(self, other: Index | Size) -> Index:
        if isinstance(other, Index):
            return Index.sum([(self, 1), (other, 1)])
        return _index(self.terms, self.constant + other) if other != 0 else self

    def __sub__(self, other: Index | Size) -> Index:
        return Index.sum([(self, 1), (other, -1)]) if isinstance(other, Index) else self + -other

    def __rsub__(self, other: Size) -> Index:
        return self * -1 + other

    def __mul__(self, scale: Size) -> Index:
        terms = [(atom, coefficient * scale) for atom, coefficient in self.terms if scale != 0]
        return Index(terms, self.constant * scale)

    def __floordiv__(self, divisor: Size) -> Index:
        return _divide(self, divisor)[0]

    def __mod__(self, divisor: Size) -> Index:
        return _divide(self, divisor)[1]

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Index)
            and self._hash == other._hash
            and (self.constant, self.terms) == (other.constant, other.terms)
        )

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        parts = [f"{x}" if scale == 1 else f"{x} * {_factor(scale)}" for x, scale in self.terms]
        return " + ".join(parts + [str(self.constant)] * (self.constant != 0 or not parts))

    @cached_property
    def sort_key(self) -> tuple[Any, ...]:
        """Orders indices the same way in every process."""
        terms = tuple((_rank(atom), sort_key(scale)) for atom, scale in self.terms)
        return terms, sort_key(self.constant)


@lru_cache(maxsize=1 << 14)
def _index(terms: tuple[Term, ...], constant: Size) -> Index:
    """Equal indices are mostly one object, so what follows from one is worked out once."""
    index = object.__new__(Index)
    index.terms, index.dims = _in_order(terms)
    index.constant, index._hash = constant, hash((index.terms, constant))
    return index


@lru_cache(maxsize=1 << 14)
def _in_order(terms: tuple[Term, ...]) -> tuple[tuple[Term, ...], frozenset[Dim]]:
    """With their variables."""
    dims = ([atom] if isinstance(atom, Dim) else atom.operand.dims for atom, _ in terms)
    ordered = tuple(sorted(terms, key=lambda term: _rank(term[0])))
    return ordered, frozenset().union(*dims)


@lru_cache(maxsize=1 << 14)
def _substitute(index: Index, *pairs: tuple[Dim, Index]) -> Index:
    values, parts = dict(pairs), []
    for atom, coefficient in index.terms:
        if isinstance(atom, Dim):
            part = values[atom] if atom in values else Index.of(atom)
        elif isinstance(atom, Quotient):
            part = atom.operand.substitute(values) // atom.divisor
        else:
            part = atom.operand.substitute(values) % atom.divisor
        parts.append((part, coefficient))
    return Index.sum(parts, index.constant)


def _factor(size: Size) -> str:
    return f"({size})" if " " in str(size) else str(size)


def _rank(atom: Atom) -> tuple[Any, ...]:
    if isinstance(atom, Dim):
        return 0, atom.position, sort_key(atom.extent)
    return 1 + isinstance(atom, Remainder), sort_key(atom.divisor), atom.operand.sort_key


def _atom_bounds(atom: Atom) -> tuple[Size, Size]:
    if isinstance(atom, Dim):
        return 0, atom.extent - 1
    if isinstance(atom, Remainder):
        return 0, atom.divisor - 1
    low, high = atom.operand.bounds
    return low // atom.divisor, high // atom.divisor


def _peel(index: Index, unit: Size) -> tuple[Index, Index]:
    """`whole` and `rest` such that index = unit * whole + rest, going by coefficients alone."""
    whole, rest = [], []
    for atom, scale in index.terms:
        times, left = divide(scale, unit)
        whole += [(atom, times)] * (left == 0)
        rest += [(atom, scale)] * (left != 0)
    times, left = divide(index.constant, unit)
    return Index(whole, times), Index(rest, left)


def _exact_split(index: Index, unit: Size) -> tuple[Index, Index] | None:
    """Quotient and remainder, if the bounds show that no division is needed."""
    whole, rest = _peel(index, unit)
    low, high = rest.bounds
    for carry in (0, -1, 1) if is_symbolic(unit) else (low // unit,):
        if is_at_least(low, carry * unit) and is_at_least((carry + 1) * unit - 1, high):
            return whole + carry, rest - carry * unit
    return None


@lru_cache(maxsize=1 << 16)
def _divide(index: Index, divisor: Size) -> tuple[Index, Index]:
    """Quotient and remainder. They are found together, so that `_join_digits` can undo them."""
    if exact := _exact_split(index, divisor):
        return exact
    whole, rest = _peel(index, divisor)
    if rest.is_constant:
        return whole + rest.constant // divisor, Index.of(rest.constant % divisor)

    # Low digits that cannot carry stay out of the division: (4*t + 1) % 12 is 4*(t % 3) + 1.
    unit = divisor
    for scale in largest_scales_first(rest):
        unit = common_divisor(unit, scale)
        if unit != 1 and (exact := _exact_split(rest, unit)):
            quotient, remainder = _divide(exact[0], divisor // unit)
            return whole + quotient, remainder * unit + exact[1]

    quotient, remainder = (Index([(kind(rest, divisor), 1)]) for kind in (Quotient, Remainder))
    for atom, scale in rest.terms:
        if isinstance(atom, Quotient) and scale == 1:  # (y + x // a) // b is (a*y + x) // (a*b).
            others = Index((term for term in rest.terms if term[0] != atom), rest.constant)
            merged = others * atom.divisor + atom.operand
            # Unless digits join, merging divisions into one another only makes the numbers grow.
            if _size(merged) <= _size(atom.operand):
                quotient = merged // (atom.divisor * divisor)
                break
    match rest.terms:
        case [(Remainder(operand, first), 1)] if first % divisor == 0 and rest.constant == 0:
            quotient, remainder = operand // divisor % (first // divisor), operand % divisor
    return whole + quotient, remainder


def largest_scales_first(index: Index) -> list[Size]:
    return sorted((scale for _, scale in index.terms), key=lambda scale: -abs(hint(scale)))


@lru_cache(maxsize=1 << 14)
def _join_digits(terms: tuple[Term, ...]) -> Index:
    """Puts neighbouring digits of one number together again: x % m + m * (x // m) is x."""
    index = Index(terms)
    remainders = [(atom, scale) for atom, scale in index.terms if isinstance(atom, Remainder)]
    if not remainders or len(index.terms) < 2:
        return index
    scales = dict(index.terms)
    for digit, scale in remainders:
        radix = digit.divisor
        readings: list[tuple[Index, Size | None]] = [(digit.operand, None)]
        for other, other_scale in remainders:
            if other != digit:
                readings.append((digit.operand, other.divisor))
            if other_scale == scale * radix:
                # The upper digit may remember multiples of the radix that the lower one dropped.
                dropped = other.operand - digit.operand // radix
                readings.append((digit.operand + dropped * radix, other.divisor))
        for number, limit in readings:
            upper = number // radix if limit is None else number // radix % limit
            if upper.terms and all(scales.get(a) == s * scale * radix for a, s in upper.terms):
                joined = number if limit is None else number % (radix * limit)
                old = [(Index([(digit, 1)]), -scale), (upper, -scale * radix)]
                if _size(joined) < sum(_size(part) for part, _ in old):
                    return Index.sum([(index, 1), *old, (joined, scale)])
    return index


def _size(index: Index) -> int:
    return sum(1 for _ in index.divisions())
