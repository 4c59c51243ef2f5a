"""Two nests with the same first products, whose rows are each other's middle, as one.

The gradients of attention's keys and values are sums over the queries, and those of its queries
sums over the keys. As one nest they share their first products and their weights. It then has last
products that go across:

    across[middle, column] = sum over rows of weight(firsts) * value[row, column]

So its rows no longer are independent. They may be cut into parts, whose sums a second stage adds.
"""

from collections.abc import Iterator

from ...dialects.algebra.index import Dim, Index
from ...dialects.algebra.index_map import linearize
from .nested import NestedProducts
from .products import digits_of
from .stage import Stage, Store, size_of
from .terms import BufferRef, Load, Reduce, Term, substituted


def crossed(kept: NestedProducts, other: NestedProducts) -> NestedProducts | None:
    """None unless `kept` has all the first products of the other, and neither has folds."""
    (batch, rows, middle), dims = kept.dims, kept.stage.dims
    if kept.totals or other.totals or len(other.columns) > 1:
        return None
    ks = {first.total.over[0].extent: first.total.over[0] for first in kept.firsts}
    columns = Dim(len(dims), other.columns[0].extent)
    names = [batch, middle, rows, columns, *(ks.get(k.extent) for k in other.stage.dims[4:])]
    pairs = zip(other.stage.dims, names, strict=True)
    values = {old: Index.of(new) for old, new in pairs if new and new.extent == old.extent}
    if len(values) < len(names):
        return None
    stores = kept.stage.stores + other.stage.substitute(values, ()).stores
    both = NestedProducts(Stage((*dims, columns), stores))
    return both if both.firsts == kept.firsts else None


def split_rows_across(
    nest: NestedProducts, count: int, numbers: Iterator[int]
) -> tuple[NestedProducts, Stage]:
    """A nest with so many equal parts of the rows in its batch, and the stage that adds them up."""
    (batch, rows, middle), [*_, columns] = nest.dims, nest.columns
    part, within = Dim(len(nest.stage.dims), count), rows._replace(extent=rows.extent // count)
    both, kept = batch._replace(extent=batch.extent * count), (batch, part, middle, columns)
    digits = dict(digits_of(Index.of(both), (batch, part)))
    values = digits | {rows: digits[part] * within.extent + Index.of(within)}
    address = linearize([*map(Index.of, kept)], [dim.extent for dim in kept])
    partial, merged = list[Store](), dict[Term, Term]()
    for total in (last.total for last in nest.lasts if last.total.over == (rows,)):
        own = Reduce(
            total.type, (*substituted(total.operands, values),), (within,), total.combiner, 0
        )
        buffer = BufferRef(next(numbers), size_of(kept), "scratch")
        partial.append(Store(buffer, address.substitute(digits), own))
        operands = *total.initial, Load(total.type, (), buffer, address, ())
        merged[total] = Reduce(total.type, operands, (part,), total.combiner, 0)
    across = nest.stores_along(columns)
    along = Stage((), tuple(store for store in nest.stage.stores if store not in across))
    stores = *along.substitute(values, ()).stores, *partial
    first = Stage((both, within, *nest.stage.dims[2:]), stores)
    dims = batch, middle, columns, part
    return NestedProducts(first), Stage(dims, across).replacing(merged).renumbered(dims)
