"""Terms: one element of a tensor, as a scalar function of a point in an iteration space.

Composing a kernel's index maps leaves no tensors between its loads and its stores, only a graph
of terms. Equal terms are the same object, so work that two consumers share is found by identity.
Terms are scratch work: they are read from the IR and dropped when the pass ends.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar, Literal, NamedTuple
from weakref import WeakValueDictionary

from ...dialects.algebra.index import Dim, Index, largest_scales_first
from ...dialects.algebra.size import (
    Polynomial,
    Size,
    common_divisor,
    divide,
    hint,
    is_at_least,
    is_symbolic,
    smallest,
)
from ...dialects.support.attributes import to_attribute
from ...dialects.support.elements import integer
from ...dialects.support.mlir import ir
from ..arithmetic.arith import comparison

Substitution = Mapping[Dim, Index]


class _Interned(type):
    _terms: ClassVar[WeakValueDictionary[tuple[Any, ...], Any]] = WeakValueDictionary()

    def __call__(cls, type: ir.Type, operands: tuple[Term, ...], *details: Any) -> Any:
        key = cls, type, details, *map(id, operands)
        if (term := cls._terms.get(key)) is None:
            term = cls._terms[key] = super().__call__(type, operands, *details)
        return term


@dataclass(eq=False, repr=False)
class Term(metaclass=_Interned):
    type: ir.Type
    operands: tuple[Term, ...]
    dims: frozenset[Dim] = field(init=False)
    """The variables on which its value depends."""

    def __post_init__(self) -> None:
        parts: tuple[Term | Index, ...] = *self.operands, *self.indices
        self.dims = frozenset().union(*[part.dims for part in parts])

    @property
    def indices(self) -> tuple[Index, ...]:
        return ()

    def rebuilt(self, operands: tuple[Term, ...], values: Substitution) -> Term:
        """The same operation on other operands, with its own variables substituted."""
        return self


@dataclass(eq=False, repr=False)
class Apply(Term):
    """A scalar op of arith or math."""

    name: str
    attributes: tuple[tuple[str, ir.Attribute], ...]

    def rebuilt(self, operands: tuple[Term, ...], values: Substitution) -> Term:
        if self.name == "arith.select" and isinstance(test := operands[0], Test):
            holds = test.condition.is_never_negative
            if holds or test.condition.is_always_negative:
                return operands[1 if holds else 2]
        if operands == self.operands:
            return self
        return Apply(self.type, operands, self.name, self.attributes)


@dataclass(eq=False, repr=False)
class Coordinate(Term):
    """The value of an index."""

    index: Index

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.index,)

    def rebuilt(self, operands: tuple[Term, ...], values: Substitution) -> Term:
        return Coordinate(self.type, (), self.index.substitute(values))


@dataclass(eq=False, repr=False)
class Test(Term):
    """Whether an index is at least 0. It picks among the pieces of a concat."""

    condition: Index

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.condition,)

    def rebuilt(self, operands: tuple[Term, ...], values: Substitution) -> Term:
        return Test(self.type, (), simplest_condition(self.condition.substitute(values)))


class BufferRef(NamedTuple):
    position: int
    """Among the kernel's buffers of the same role."""
    elements: Size
    role: Literal["input", "result", "scratch", "table", "handed"] = "input"
    members: tuple[BufferRef, ...] = ()
    """A table stands for several inputs, as if they lay `pitch` elements apart in one."""
    pitch: int = 0
    is_dense: bool = False
    """Whether its elements are all of its memory, so that any of them may be read."""
    is_constant: bool = False

    @property
    def at_hints(self) -> BufferRef:
        members = tuple(member.at_hints for member in self.members)
        return self._replace(elements=hint(self.elements), members=members)


@dataclass(eq=False, repr=False)
class Load(Term):
    """Reads only where all guards are at least 0. An operand is an offset that data decides."""

    buffer: BufferRef
    address: Index
    guards: tuple[Index, ...]

    @property
    def indices(self) -> tuple[Index, ...]:
        return self.address, *self.guards

    def rebuilt(self, operands: tuple[Term, ...], values: Substitution) -> Term:
        address, guards = self.address.substitute(values), self.guards
        if guards := guards and simplest_guards([guard.substitute(values) for guard in guards]):
            # Where guards leave a variable one value, the address does not move along it.
            ends = {dim: ends_under(guards, dim) for dim in address.dims}
            pinned = {
                dim: Index.of(start) for dim, (start, stop) in ends.items() if stop - start == 1
            }
            address = address.substitute(pinned)
        return Load(self.type, operands, self.buffer, address, guards)


@dataclass(eq=False, repr=False)
class Parameter(Term):
    """An argument of a combiner."""

    position: int


@dataclass(frozen=True)
class Combiner:
    """The next accumulators, from parameters that are the accumulators and then the elements."""

    results: tuple[Term, ...]
    reorderable: bool
    """If so, partial results may be combined as if they were elements, in any order."""
    picks: bool = False
    """Whether all elements but one are zero, so that the fold only moves that one."""

    def __call__(self, arguments: Sequence[Term]) -> list[Term]:
        def step(term: Term, operands: tuple[Term, ...]) -> Term:
            if isinstance(term, Parameter):
                return arguments[term.position]
            return term.rebuilt(operands, {})

        return rewrite(self.results, step)


@dataclass(eq=False, repr=False)
class Reduce(Term):
    """One result of a fold over the variables `over`.

    Its operands are the accumulators' first values, then the elements.
    """

    over: tuple[Dim, ...]
    combiner: Combiner
    position: int

    def __post_init__(self) -> None:
        super().__post_init__()
        self.dims -= frozenset(self.over)

    @property
    def initial(self) -> tuple[Term, ...]:
        return self.operands[: len(self.combiner.results)]

    @property
    def elements(self) -> tuple[Term, ...]:
        return self.operands[len(self.combiner.results) :]

    @property
    def siblings(self) -> list[Reduce]:
        """Every result of the same fold, this one included."""
        fold = self.operands, self.over, self.combiner
        return [Reduce(first.type, *fold, n) for n, first in enumerate(self.initial)]

    def rebuilt(self, operands: tuple[Term, ...], values: Substitution) -> Term:
        over = {new for old in self.over for new in Index.of(old).substitute(values).dims}
        return Reduce(self.type, operands, tuple(sorted(over)), self.combiner, self.position)


def postorder(roots: Iterable[Term], stop: Callable[[Term], bool] | None = None) -> list[Term]:
    """Each term once, after its operands. The operands of a term that `stop` names are skipped."""
    order: dict[Term, None] = {}
    path: list[Term] = []
    pending = [iter(roots)]
    while pending:
        for term in pending[-1]:
            if term.operands and term not in order and not (stop and stop(term)):
                path.append(term)
                pending.append(iter(term.operands))
                break
            order[term] = None
        else:
            pending.pop()
            if path:
                order[path.pop()] = None
    return list(order)


def rewrite(roots: Sequence[Term], step: Callable[[Term, tuple[Term, ...]], Term]) -> list[Term]:
    """Rebuilds from the leaves. `step` gets each old term with its new operands."""
    new = rewrite_in_order(postorder(roots), step)
    return [new[root] for root in roots]


def rewrite_in_order(
    terms: Iterable[Term], step: Callable[[Term, tuple[Term, ...]], Term]
) -> dict[Term, Term]:
    new: dict[Term, Term] = {}
    for term in terms:
        new[term] = step(term, tuple(map(new.__getitem__, term.operands)))
    return new


def substituted(roots: Sequence[Term], values: Substitution) -> list[Term]:
    return rewrite(roots, lambda term, operands: term.rebuilt(operands, values))


def apply(name: str, *operands: Term) -> Term:
    """An op with no attributes, whose result has the type of its last operand."""
    return Apply(operands[-1].type, operands, name, ())


def compare(predicate: str, left: Term, right: Term) -> Term:
    name, number = comparison(predicate, left.type)
    return Apply(integer(1), (left, right), name, (("predicate", to_attribute(number)),))


def constant(type: ir.Type, value: float) -> Term:
    """An index may be a symbolic size."""
    if isinstance(value, Polynomial):
        return Coordinate(type, (), Index.of(value))
    kind = ir.FloatAttr if isinstance(type, ir.FloatType) else ir.IntegerAttr
    return Apply(type, (), "arith.constant", (("value", kind.get(type, value)),))


def constant_value(term: Term) -> float | None:
    if isinstance(term, Apply) and term.name == "arith.constant":
        value: float = dict(term.attributes)["value"].value
        return value
    return None


def choose(condition: Index, first: Term, second: Term) -> Term:
    """`first` where the condition is at least 0. Work that both sides end with is done once."""
    shared: list[tuple[Term, int]] = []
    while (position := _only_difference(first, second)) is not None:
        shared.append((first, position))
        first, second = first.operands[position], second.operands[position]
    test = Test(integer(1), (), simplest_condition(condition))
    result = first if first is second else apply("arith.select", test, first, second)
    for term, position in reversed(shared):
        operands = (*term.operands[:position], result, *term.operands[position + 1 :])
        result = term.rebuilt(operands, {})
    return result


def choose_span(along: Index, spans: Sequence[tuple[int, Term]]) -> Term:
    """The term of the span that a coordinate is in, given where each starts."""
    if len(spans) == 1:
        return spans[0][1]
    lower, upper = spans[: len(spans) // 2], spans[len(spans) // 2 :]
    return choose(along - upper[0][0], choose_span(along, upper), choose_span(along, lower))


def _only_difference(first: Term, second: Term) -> int | None:
    """If the terms are one op on operands that differ in one place, that place."""
    if not (isinstance(first, Apply) and isinstance(second, Apply)):
        return None
    if (first.name, first.type, first.attributes) != (second.name, second.type, second.attributes):
        return None
    pairs = list(zip(first.operands, second.operands, strict=True))
    places = [place for place, (left, right) in enumerate(pairs) if left is not right]
    alike = all(left.type == right.type for left, right in pairs)
    return places[0] if alike and len(places) == 1 and first.name != "arith.select" else None


@lru_cache(maxsize=1 << 14)
def simplest_condition(condition: Index) -> Index:
    """An index that is at least 0 at the same points, without digits that cannot matter.

    4*t + 3 - 16 becomes t - 4, so that the elements of a vector are seen to share a guard.
    """
    unit = 0
    for scale in largest_scales_first(condition):
        unit = common_divisor(unit, scale)
        quotient = condition // unit
        is_simpler = set(quotient.divisions()) <= set(condition.divisions())
        # A symbolic unit might be 0, unless the digit that goes has values below it.
        is_positive = is_at_least(unit, 1) or quotient.dims < condition.dims
        if is_simpler and is_positive and not is_symbolic(divide(condition.constant, unit)[1]):
            return quotient
    return condition


def simplest_guards(conditions: Iterable[Index]) -> tuple[Index, ...]:
    """Leaves out those that always hold or that another implies, and orders the rest."""
    return _simplest_guards(*conditions)


@lru_cache(maxsize=1 << 12)
def _simplest_guards(*conditions: Index) -> tuple[Index, ...]:
    tightest: dict[Index, Size] = {}
    for condition in conditions:
        if not condition.is_never_negative:
            condition = simplest_condition(condition)
            key = condition.variable_part
            tightest[key] = smallest(condition.constant, tightest.get(key, condition.constant))
    guards = (key + constant for key, constant in tightest.items())
    return tuple(sorted(guards, key=lambda guard: guard.sort_key))


def range_under(guards: Iterable[Index], dim: Dim) -> range:
    """At the hints."""
    return range(*ends_under((guard.at_hints for guard in guards), dim.at_hints))


def ends_under(guards: Iterable[Index], dim: Dim) -> tuple[Size, Size]:
    """Where a variable's values start and stop, by those guards that mention no other."""
    start, stop = 0, dim.extent
    for guard in guards:
        if guard.terms == ((dim, 1),):
            start = -guard.constant
        elif guard.terms == ((dim, -1),):
            stop = guard.constant + 1
    return start, stop
