"""Recognizing a stage as products of products, perhaps with folds of its rows between them.

    first[row, middle]   = sum over k of left[row, k] * right[k, middle]
    total[row]           = any fold over middle, of the firsts and of earlier totals
    last[row, column]    = sum over middle of weight(firsts, totals) * value[middle, column]

There may be several of each. Attention has one first and one last, and a softmax's maximum and sum
as its totals. The gradients of its keys and values have two firsts, two lasts and no totals. A row
of a result needs only the same row of each first, which so need never be in memory.

Tracing gives each reduction its own variables, and so each fold its own copy of a first. Once all
run over one `middle`, the copies are one term.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ...dialects.algebra.index import Dim, Index
from ...dialects.algebra.index_map import dims_of
from ...dialects.algebra.size import Size, hint, is_at_least, is_symbolic
from .combiners import combiner_of
from .products import Product, digits_of, is_sum_of_products, without_idle_guards
from .rewrites.alignment import match_dims
from .rewrites.comparisons import with_tests
from .stage import Stage, Store, size_of
from .terms import Apply, Load, Reduce, Term, constant_value, postorder

_ENOUGH_ROWS = 64
"""With so many along one dimension, the others are left to the batch, and no address divides."""
_MOST_FIRSTS = 4

_Scope = tuple[Dim, ...]


class NestedDims(NamedTuple):
    batch: Dim
    rows: Dim
    middle: Dim


@dataclass(frozen=True)
class NestedProducts:
    stage: Stage
    """Its dimensions are the three, even where they have one element; then the columns, and then
    the K's. Of either there is one for each different extent. crossed.py adds further columns."""

    @property
    def dims(self) -> NestedDims:
        return NestedDims(*self.stage.dims[:3])

    @property
    def columns(self) -> tuple[Dim, ...]:
        return tuple(dim for dim in self.stage.dims[3:] if dim in self.stage.parallel)

    @cached_property
    def firsts(self) -> tuple[Product, ...]:
        """The right operand is the one that varies along `middle`."""
        middle = self.dims.middle
        return tuple(
            Product(total, *sorted(total.elements[0].operands, key=lambda x: middle in x.dims))
            for total in self.stage.reductions
            if set(total.over).isdisjoint(self.dims)
        )

    @cached_property
    def lasts(self) -> tuple[Product, ...]:
        """The left operand is the weight, and the right one the value."""
        return tuple(
            Product(total, *sorted(total.elements[0].operands, key=_reduces, reverse=True))
            for total in self.stage.reductions
            if not total.dims.isdisjoint(self.columns)
        )

    @property
    def totals(self) -> list[Reduce]:
        products = {product.total for product in (*self.firsts, *self.lasts)}
        return [total for total in self.stage.reductions if total not in products]

    @property
    def weights(self) -> list[Term]:
        return list(dict.fromkeys(last.left for last in self.lasts))

    def columns_of(self, last: Product) -> Dim:
        return next(dim for dim in self.columns if dim in last.total.dims)

    def goes_across(self, columns: Dim) -> bool:
        """Whether the products with these columns sum along the rows, as in crossed.py."""
        return any(x.total.over == (self.dims.rows,) for x in self.lasts if columns in x.total.dims)

    def stores_along(self, columns: Dim) -> tuple[Store, ...]:
        return tuple(store for store in self.stage.stores if columns in store.address.dims)

    @property
    def row_stores(self) -> tuple[Store, ...]:
        """Those of totals, or of functions of them."""
        return tuple(x for x in self.stage.stores if x.address.dims.isdisjoint(self.columns))

    def normalized_last(self) -> "NestedProducts":
        """With a softmax's division after the last product, where it has few elements.

        Only weights of at most 1 are left undivided, so that the sums grow no more than `middle`.
        """
        _, rows, middle = self.dims
        # With no `middle` at all, the total that it would divide by is 0.
        if not any(is_at_least(middle.extent, n) for n in (1, rows.extent)):
            return self
        moved = {last.total: _normalized(last, middle) for last in self.lasts}
        return NestedProducts(self.stage.replacing(dict[Term, Term](moved.items())))


def _normalized(last: Product, middle: Dim) -> Term:
    weight, steps = last.left, list[tuple[Term, int]]()
    while (position := _linear_in(weight, middle)) is not None:
        steps.append((weight, position))
        weight = weight.operands[position]
    if not (steps and peak_under(weight)):
        return last.total
    [element] = last.total.elements
    element = element.rebuilt(tuple(weight if x is last.left else x for x in element.operands), {})
    result = last.total.rebuilt((*last.total.initial, element), {})
    for step, position in reversed(steps):
        before, after = step.operands[:position], step.operands[position + 1 :]
        result = step.rebuilt((*before, result, *after), {})
    return result


def _linear_in(term: Term, middle: Dim) -> int | None:
    """The place of its one operand that varies along `middle`, if it scales that or zeroes it."""
    varying = [position for position, x in enumerate(term.operands) if middle in x.dims]
    match term, varying:
        case (Apply(name="arith.mulf"), [position]) | (Apply(name="arith.divf"), [0 as position]):
            return position
        case Apply(name="arith.select"), [1 | 2 as position]:
            return position if constant_value(term.operands[3 - position]) == 0 else None
    return None


def peak_under(term: Term) -> Reduce | None:
    """Of exp(x - the largest x), that maximum."""
    match term:
        case Apply(name="math.exp", operands=[Apply(name="arith.subf", operands=[x, peak])]):
            maximum = combiner_of("arith.maximumf", x.type)
            if isinstance(peak, Reduce) and (peak.combiner, peak.elements) == (maximum, (x,)):
                return peak
    return None


def is_nested(stage: Stage) -> bool:
    """Whether one of its reductions is taken at each step of another."""
    return bool(_inner(stage))


def nests_of(stages: Sequence[Stage]) -> list[NestedProducts] | None:
    """Results that need the same rows of a first product are one nest. None if any is no nest."""
    if not all(map(_may_nest, stages)):
        return None
    joined: list[Stage] = []
    for stage in map(without_idle_guards, stages):
        for place, other in enumerate(joined):
            if both := _joined(other, stage):
                joined[place] = both
                break
        else:
            joined.append(stage)
    nests = [nest for stage in joined if (nest := _flattened(stage))]
    return nests if len(nests) == len(joined) else None


def _may_nest(stage: Stage) -> bool:
    """Whether its inner reductions are products, and its outer ones run along those."""
    if stage.is_sequential or stage.ordered or any(store.offsets for store in stage.stores):
        return False
    stage = without_idle_guards(stage)
    inner, reduced, lasts = _inner(stage), frozenset(stage.reduced), _values(stage)
    outer = [total for total in stage.reductions if total not in inner]
    taken = [set(postorder(total.operands)) for total in outer]
    return (
        len({size_of(total.over) for total in outer}) == 1
        and all(_right_of(total, reduced) for total in inner)
        and all(terms.isdisjoint(lasts) and not terms.isdisjoint(inner) for terms in taken)
    )


def _joined(kept: Stage, other: Stage) -> Stage | None:
    """One stage with the stores of both, if they then have a first product in common."""
    moved = {dim: dim._replace(position=len(kept.dims) + dim.position) for dim in other.dims}
    other = other.substitute({x: Index.of(y) for x, y in moved.items()}, [*moved.values()])
    rows, own = _row_dims(kept), _row_dims(other)
    if (size_of(rows), _middle_extent(kept)) != (size_of(own), _middle_extent(other)):
        return None
    pairs = (
        (mine.address, theirs.address)
        for mine in _row_reads(other, own)
        for theirs in _row_reads(kept, rows)
        if mine.buffer == theirs.buffer
    )
    dims = (*kept.dims, *(dim for dim in other.dims if dim not in own))
    for pair in dict.fromkeys([*pairs, None]):
        stores = kept.stores + other.substitute(match_dims(own, rows, pair), dims).stores
        both = Stage(dims, stores).renumbered(dims).split_at_divisions()
        if _count_firsts(both) < _count_firsts(kept) + _count_firsts(other):
            return both
    return None


def _row_dims(stage: Stage) -> list[Dim]:
    """The parallel ones that are no columns."""
    if not (values := _values(stage)):
        return list(stage.parallel)
    terms: list[Term] = [total for total in stage.reductions if total not in values]
    terms += (x for last in values for x in last.elements[0].operands if _reduces(x))
    return [dim for dim in stage.parallel if any(dim in term.dims for term in terms)]


def _row_reads(stage: Stage, rows: Sequence[Dim]) -> list[Load]:
    """The first products' loads that tell all rows apart."""
    loads = (term for term in postorder(_inner(stage)) if isinstance(term, Load))
    return [load for load in loads if load.address.dims.issuperset(rows)]


def _middle_extent(stage: Stage) -> Size:
    return size_of(_scopes(stage)[0][0])


def _count_firsts(stage: Stage) -> int:
    middles, ks = _scopes(stage)
    return len(_inner(_merged(stage, [*([(x,)] for x in stage.parallel), middles, *_by_size(ks)])))


def _flattened(stage: Stage) -> NestedProducts | None:
    values, shared, reduced = _values(stage), _row_dims(stage), frozenset(stage.reduced)
    along = (tuple(sorted(store.address.dims.difference(shared))) for store in stage.stores)
    columns = list(dict.fromkeys(filter(None, along)))
    rights = (_right_of(total, reduced) for total in _inner(stage))
    fixed = frozenset().union(*(x.dims for x in (*values.values(), *rights) if x))
    rows = [dim for dim in shared if dim not in fixed]
    if not values or sum(map(len, columns)) + len(shared) != len(stage.parallel):
        return None
    if any(last.dims.issubset(shared) for last in values):
        return None
    if any(all(last.dims.isdisjoint(own) for last in values) for own in columns):
        return None
    rows = _rows_among(rows)
    batch, (middles, ks) = tuple(dim for dim in shared if dim not in rows), _scopes(stage)
    kinds = [batch], [tuple(rows)], middles, *_by_size(columns), *_by_size(ks)
    nest = NestedProducts(with_tests(_merged(stage, kinds)))
    return nest if len(nest.firsts) <= _MOST_FIRSTS else None


def _rows_among(dims: list[Dim]) -> list[Dim]:
    """Slowest first. A call may make a symbolic one short, and then needs the others beside it."""
    if sum(is_symbolic(dim.extent) for dim in dims) == 1:
        return sorted(dims, key=lambda dim: not is_symbolic(dim.extent))
    long = [dim for dim in dims if hint(dim.extent) >= _ENOUGH_ROWS]
    return [max(long, key=lambda dim: hint(dim.extent))] if long else dims


def _merged(stage: Stage, kinds: Sequence[Sequence[_Scope]]) -> Stage:
    """With one dimension for each kind, of which each of its scopes has the digits."""
    dims, values = dims_of(size_of(kind[0]) for kind in kinds), dict[Dim, Index]()
    for dim, kind in zip(dims, kinds, strict=True):
        for scope in kind:
            values |= digits_of(Index.of(dim), scope)
    return stage.substitute(values, dims)


def _by_size(scopes: Iterable[_Scope]) -> list[list[_Scope]]:
    alike: dict[Size, list[_Scope]] = {}
    for scope in scopes:
        alike.setdefault(size_of(scope), []).append(scope)
    return list(alike.values())


def _scopes(stage: Stage) -> tuple[list[_Scope], list[_Scope]]:
    """Of the outer reductions, and of the inner ones."""
    inner = _inner(stage)
    outer = (total.over for total in stage.reductions if total not in inner)
    return list(dict.fromkeys(outer)), list(dict.fromkeys(total.over for total in inner))


def _inner(stage: Stage) -> list[Reduce]:
    return [total for total in stage.reductions if not total.dims.isdisjoint(stage.reduced)]


def _values(stage: Stage) -> dict[Reduce, Term]:
    """The products of which one operand reduces, each with the other, if that has columns."""
    return {
        total: value
        for total in filter(is_sum_of_products, stage.reductions)
        for weight, value in (total.elements[0].operands, total.elements[0].operands[::-1])
        if _reduces(weight) and not _reduces(value)
        if not (value.dims - weight.dims).issubset(stage.reduced)
    }


def _right_of(total: Reduce, reduced: frozenset[Dim]) -> Term | None:
    """Of an inner product: the one operand that varies along the scope around it."""
    if not is_sum_of_products(total) or _reduces(total.elements[0]):
        return None
    around = reduced.difference(total.over)
    rights = [x for x in total.elements[0].operands if not x.dims.isdisjoint(around)]
    return rights[0] if len(rights) == 1 else None


def _reduces(term: Term) -> bool:
    return any(isinstance(part, Reduce) for part in postorder([term]))
