"""A stage: an iteration space, and the stores that are done at each of its points.

The space's dimensions are not any tensor's. They are split until addresses need no division, and
merged where every address runs straight on, so that what is left are the factors that matter.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import permutations
from math import prod
from typing import NamedTuple

from ...dialects.algebra.index import Dim, Index, Quotient
from ...dialects.algebra.size import Size, common_divisor, hint, is_at_least, is_long, is_symbolic
from ...dialects.support.memo import memoized
from .terms import (
    Apply,
    BufferRef,
    Coordinate,
    Load,
    Reduce,
    Substitution,
    Term,
    Test,
    postorder,
    rewrite_in_order,
)

FEW_PIECES = 8
"""One thread can hold so many in its registers."""


class StoreOrder(NamedTuple):
    """How a store goes about points that may have the same address."""

    iteration: Index
    """It takes them as this rises. Those of one iteration never meet."""
    combine: str
    """As on a layout.update."""


@dataclass(frozen=True)
class Store:
    buffer: BufferRef
    address: Index
    value: Term
    offsets: tuple[Term, ...] = ()
    """At most one, which data decides and which is added to the address."""
    order: StoreOrder | None = None

    @property
    def operands(self) -> tuple[Term, ...]:
        return self.value, *self.offsets

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.address, self.order.iteration) if self.order else (self.address,)

    def substitute(self, values: Substitution) -> Store:
        """In its own indices, and not in its terms."""
        order = self.order
        order = order and order._replace(iteration=order.iteration.substitute(values))
        return Store(self.buffer, self.address.substitute(values), self.value, self.offsets, order)


@dataclass(frozen=True)
class Stage:
    dims: tuple[Dim, ...]
    """Those that reductions run over are here too."""
    stores: tuple[Store, ...]
    partial: bool = False
    """If so, reductions cover one tile, and each tile of a row stores a result of its own."""

    @cached_property
    def terms(self) -> list[Term]:
        return postorder(term for store in self.stores for term in store.operands)

    @cached_property
    def loads(self) -> list[Load]:
        return [term for term in self.terms if isinstance(term, Load)]

    @cached_property
    def reductions(self) -> list[Reduce]:
        return [term for term in self.terms if isinstance(term, Reduce)]

    @cached_property
    def reduction_levels(self) -> list[list[Reduce]]:
        """Those that each pass over a row can do. Later ones need the results of earlier ones."""
        depth: dict[Term, int] = {}
        levels: dict[int, list[Reduce]] = {}
        for term in self.terms:
            depth[term] = max((depth[operand] for operand in term.operands), default=0)
            if isinstance(term, Reduce):
                levels.setdefault(depth[term], []).append(term)
                depth[term] += 1
        return list(levels.values())

    @cached_property
    def reduced(self) -> tuple[Dim, ...]:
        return tuple(d for d in self.dims if any(d in term.over for term in self.reductions))

    @cached_property
    def parallel(self) -> tuple[Dim, ...]:
        return tuple(dim for dim in self.dims if dim not in self.reduced)

    @cached_property
    def ordered(self) -> tuple[Dim, ...]:
        """Those along which its store must go in order, slowest first. It has no other store."""
        order = self.stores[0].order if self.stores else None
        return tuple(memory_order(order.iteration.dims, order.iteration)) if order else ()

    @property
    def is_sequential(self) -> bool:
        """Whether the reduced dimensions must be taken in order."""
        return not all(term.combiner.reorderable for term in self.reductions)

    @property
    def moves_only(self) -> bool:
        """Whether it does no arithmetic. Picking among pieces or channels is none."""
        return all(map(_only_moves, self.terms))

    @property
    def is_copy(self) -> bool:
        """Whether it has one store, and one term."""
        return len(self.terms) == len(self.stores) == 1

    @property
    def size(self) -> Size:
        return size_of(self.dims)

    @cached_property
    def has_sizes(self) -> bool:
        """Whether anything in it is symbolic."""
        buffers = [load.buffer for load in self.loads] + [store.buffer for store in self.stores]
        sizes = self.size, *(buffer.elements for buffer in buffers)
        return any(map(is_symbolic, sizes)) or any(index.sizes for index in self.indices)

    @cached_property
    def at_hints(self) -> Stage:
        """A static stage for a cost model to look at. Its dimensions are in the same places."""
        if not self.has_sizes:
            return self
        stores = (
            Store(
                s.buffer.at_hints,
                s.address.at_hints,
                s.value,
                s.offsets,
                s.order and s.order._replace(iteration=s.order.iteration.at_hints),
            )
            for s in self.rewritten(_term_at_hints).stores
        )
        return Stage(tuple(dim.at_hints for dim in self.dims), tuple(stores), self.partial)

    @cached_property
    def indices(self) -> list[Index]:
        """Every index in the stage, and every operand of a division in one."""
        outer = [index for store in self.stores for index in store.indices]
        outer += [index for term in self.terms for index in term.indices]
        inner = [division.operand for index in outer for division in index.divisions()]
        return list(dict.fromkeys(outer + inner))

    def boundaries(self) -> Iterator[tuple[Dim, Size]]:
        """The places along single dimensions where one piece of a concat gives way to the next."""
        for term in self.terms:
            match term.condition.terms if isinstance(term, Test) else ():
                case [(Dim() as dim, 1 | -1 as sign)]:
                    constant = term.indices[0].constant
                    place = -constant if sign > 0 else constant + 1
                    if place not in (0, dim.extent) and Index.of(place).is_within(dim.extent + 1):
                        yield dim, place

    def spans_rows(self, store: Store) -> bool:
        return not store.address.dims.isdisjoint(self.reduced)

    def rewritten(self, step: Callable[[Term, tuple[Term, ...]], Term]) -> Stage:
        new = rewrite_in_order(self.terms, step)
        stores = (
            Store(s.buffer, s.address, new[s.value], tuple(new[x] for x in s.offsets), s.order)
            for s in self.stores
        )
        return Stage(self.dims, tuple(stores), self.partial)

    def replacing(self, terms: Mapping[Term, Term]) -> Stage:
        return self.rewritten(lambda term, operands: terms.get(term) or term.rebuilt(operands, {}))

    def substitute(self, values: Substitution, dims: Sequence[Dim]) -> Stage:
        """The same work over `dims`, given the old variables in terms of them."""
        stage = self.rewritten(lambda term, operands: term.rebuilt(operands, values))
        stores = (store.substitute(values) for store in stage.stores)
        return Stage(tuple(dims), tuple(stores), self.partial)

    def renumbered(self, dims: Sequence[Dim], values: Substitution | None = None) -> Stage:
        """As `substitute`, but the new variables are numbered from 0, without those of extent 1."""
        kept = [dim for dim in dims if is_long(dim.extent)]
        numbered = [Dim(position, dim.extent) for position, dim in enumerate(kept)]
        names = dict(zip(kept, map(Index.of, numbered), strict=True))
        renamed = {dim: index.substitute(names) for dim, index in (values or {}).items()}
        return self.substitute(names | renamed, numbered)

    def restricted(self, dim: Dim, start: Size, stop: Size) -> Stage:
        """The part of the work between two places along a dimension."""
        part = self._new_dim(stop - start)
        stage = self.renumbered(self._dims_with({dim: [part]}), {dim: Index.of(part) + start})
        return stage.without_unused_dims()

    def without_unused_dims(self) -> Stage:
        used = set(self.reduced + self.ordered).union(
            *(store.address.dims for store in self.stores)
        )
        if used.issuperset(self.dims):
            return self
        return self.renumbered([dim for dim in self.dims if dim in used])

    def split_at_divisions(self) -> Stage:
        """Splits dimensions wherever that lets a quotient or a remainder go."""
        stage = self
        while split := next(stage._useful_splits(), None):
            stage = stage.split(*split)
        return stage

    def _useful_splits(self) -> Iterator[tuple[Dim, Size]]:
        for division in (division for index in self.indices for division in index.divisions()):
            operand, period = division.operand, division.divisor
            if isinstance(division, Quotient) and is_at_least(2 * period - 1, operand.bounds[1]):
                # It steps once, at a multiple of this.
                period = common_divisor(period, operand.constant)
            for dim, scale in operand.terms:
                if isinstance(dim, Dim):
                    inner = common_divisor(period // common_divisor(scale, period), dim.extent)
                    if inner not in (1, dim.extent):
                        yield dim, inner

    def split_at_boundaries(self) -> Stage:
        """Makes a few equal pieces a dimension of their own, which one thread can hold whole."""
        for dim in self.dims:
            places = (place for at, place in self.boundaries() if at == dim)
            inner = reduce(common_divisor, places, dim.extent)
            if inner not in (1, dim.extent) and is_at_least(FEW_PIECES, dim.extent // inner):
                return self.split(dim, inner).split_at_boundaries()
        return self

    @memoized
    def simplified(self) -> Stage:
        """The fewest dimensions, parallel before reduced, each in its largest access's order."""
        stage = self.split_at_divisions().merged().split_at_boundaries()
        written = max(stage.stores, key=lambda store: hint(store.buffer.elements))
        read = max(stage.loads, key=lambda load: hint(load.buffer.elements), default=None)
        reduced = list(stage.reduced)
        if read and not stage.is_sequential:
            reduced = memory_order(reduced, read.address)
        return stage.renumbered(memory_order(stage.parallel, written.address) + reduced)

    def merged(self) -> Stage:
        """Merges each pair of dimensions that every index treats as one."""
        for outer, inner in permutations(self.dims, 2):
            if self._runs_on(outer, inner):
                both = self._new_dim(outer.extent * inner.extent)
                whole = Index.of(both)
                digits = {outer: whole // inner.extent, inner: whole % inner.extent}
                return self.renumbered(self._dims_with({outer: [], inner: [both]}), digits).merged()
        return self

    def _runs_on(self, outer: Dim, inner: Dim) -> bool:
        if (outer in self.reduced) != (inner in self.reduced):
            return False
        if inner in self.reduced and self.is_sequential:
            return False
        return all(
            scales.get(outer, 0) == scales.get(inner, 0) * inner.extent
            for scales in (dict(index.terms) for index in self.indices)
        )

    def split(self, dim: Dim, inner_extent: Size) -> Stage:
        outer, inner = self._new_dim(dim.extent // inner_extent), self._new_dim(inner_extent, 2)
        whole = Index.of(outer) * inner_extent + Index.of(inner)
        return self.renumbered(self._dims_with({dim: [outer, inner]}), {dim: whole})

    def _new_dim(self, extent: Size, nth: int = 1) -> Dim:
        return Dim(max(self.dims).position + nth, extent)

    def _dims_with(self, changes: Mapping[Dim, list[Dim]]) -> list[Dim]:
        return [new for old in self.dims for new in changes.get(old, [old])]


def _term_at_hints(term: Term, operands: tuple[Term, ...]) -> Term:
    indices = [index.at_hints for index in term.indices]
    match term:
        case Coordinate() | Test():
            return type(term)(term.type, (), *indices)
        case Load():
            return Load(term.type, operands, term.buffer.at_hints, indices[0], tuple(indices[1:]))
        case Reduce():
            over = tuple(dim.at_hints for dim in term.over)
            return Reduce(term.type, operands, over, term.combiner, term.position)
        case Apply():  # A choice stays open, though the hints may settle it.
            return Apply(term.type, operands, term.name, term.attributes)
    return term


def _only_moves(term: Term) -> bool:
    if isinstance(term, Apply):
        return (
            not term.operands or term.name == "arith.bitcast" or isinstance(term.operands[0], Test)
        )
    if isinstance(term, Reduce):
        return term.combiner.picks
    return isinstance(term, Load | Test)


def size_of(dims: Sequence[Dim] | frozenset[Dim]) -> Size:
    return prod(dim.extent for dim in dims)


def memory_order(dims: Iterable[Dim], address: Index) -> list[Dim]:
    """Slowest first. Those that the address ignores are the slowest of all."""
    return sorted(dims, key=lambda dim: (dim in address.dims, -abs(hint(address.slope(dim)))))
