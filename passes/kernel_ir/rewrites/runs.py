"""Many thin runs of columns that are joined in another order, as one load.

Each piece of such a concat is a load under a guard, and each element would test for them all. The
column that is read is a step function of the column that is written, though, and a step is a
quotient. With rows of 9, the columns 6 7 8 0 1 2 3 4 5 are

    j + 6 - 9 * ((j + n - 3) // n)      for any n over 9

So the pieces become one load, and the tests go where the pieces' bodies are the same. A tile of
whole rows then has one span as its footprint.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.size import is_symbolic
from ....dialects.support.elements import element_bytes
from ....dialects.targets import LINE_BYTES, SECTOR_BYTES
from ..stage import Stage
from ..terms import Apply, Load, Term, Test, choose, range_under, simplest_guards

_FEW_RUNS = 4
"""Testing for so few costs less than the vectors that joining them would break up."""
_LONGEST_ROW = 1031
"""Also the divisor of the steps. It is a prime, so that no dimension is split at them."""


def with_joined_runs(stage: Stage) -> Stage:
    joined: dict[Term, Term] = {}
    static = (dim for dim, _ in stage.boundaries() if not is_symbolic(dim.extent))
    for dim in dict.fromkeys(dim for dim in static if dim.extent < _LONGEST_ROW):
        for runs in _families([load for load in stage.loads if load not in joined], dim):
            if _are_thin(runs, dim):
                joined |= dict.fromkeys(runs, _joined(runs, dim))

    def step(term: Term, operands: tuple[Term, ...]) -> Term:
        if isinstance(term, Apply) and operands and isinstance(test := operands[0], Test):
            return choose(test.condition, *operands[1:])
        return joined.get(term) or term.rebuilt(operands, {})

    return stage.rewritten(step) if joined else stage


def permuted_dims(stage: Stage) -> list[Dim]:
    """Those along which an address takes many steps, which a thread should work out only once."""
    steps = (
        x for load in stage.loads for x in load.address.divisions() if x.divisor == _LONGEST_ROW
    )
    return [
        dim
        for dim, n in Counter(d for x in steps for d in x.operand.dims).items()
        if n >= _FEW_RUNS
    ]


def _families(loads: Sequence[Load], dim: Dim) -> Iterator[list[Load]]:
    """Those that read one row, each for a part of `dim` of its own."""
    families = defaultdict[object, list[Load]](list)
    for load in loads:
        own = [guard for guard in load.guards if dim in guard.dims]
        is_part = own and all(guard.terms in (((dim, 1),), ((dim, -1),)) for guard in own)
        is_linear = all(dim not in division.operand.dims for division in load.address.divisions())
        columns = load.address.slope(dim), *(index.constant for index in (load.address, *own))
        is_static = not any(map(is_symbolic, columns))
        if is_part and is_linear and is_static and load.buffer.is_dense and not load.operands:
            families[load.buffer, _row(load, dim), _other_guards(load, dim)].append(load)
    for family in families.values():
        read = [column for load in family for column in range_under(load.guards, dim)]
        if len(set(read)) == len(read) > 0:
            yield family


def _are_thin(runs: Sequence[Load], dim: Dim) -> bool:
    size, columns = element_bytes(runs[0].type), _columns(runs, dim)
    starts = [at for column, at in columns.items() if columns.get(column - 1) != at - 1]
    is_ragged = any(start * size % SECTOR_BYTES for start in starts)
    is_one_row = max(columns.values()) - min(columns.values()) < _LONGEST_ROW
    are_short = len(columns) * size < len(starts) * LINE_BYTES
    are_many = len(runs) > (_FEW_RUNS if dim.extent * size >= LINE_BYTES else 1)
    return are_many and is_ragged and is_one_row and are_short


def _joined(runs: Sequence[Load], dim: Dim) -> Load:
    """Between the runs it reads on, but stays within the columns that they span."""
    columns, along = _columns(runs, dim), Index.of(dim)
    first, last, low, high = (
        min(columns),
        max(columns),
        min(columns.values()),
        max(columns.values()),
    )
    at, steps = columns[first], list[tuple[Index, int]]()
    for column in range(first + 1, last + 1):
        following = columns.get(column, at + 1 if at < high else low)
        steps.append(((along + _LONGEST_ROW - column) // _LONGEST_ROW, following - at - 1))
        at = following
    address = Index.sum([(_row(runs[0], dim) + along, 1), *steps], columns[first] - first)
    guards = simplest_guards([*_other_guards(runs[0], dim), along - first, last - along])
    return Load(runs[0].type, (), runs[0].buffer, address, guards)


def _columns(runs: Sequence[Load], dim: Dim) -> dict[int, int]:
    """For each place along `dim`, where in the row it is read."""
    return {
        column: load.address.constant + load.address.slope(dim) * column
        for load in runs
        for column in range_under(load.guards, dim)
    }


def _row(load: Load, dim: Dim) -> Index:
    return load.address.substitute({dim: Index()}).variable_part


def _other_guards(load: Load, dim: Dim) -> tuple[Index, ...]:
    return tuple(guard for guard in load.guards if dim not in guard.dims)
