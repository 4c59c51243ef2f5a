"""Reading interleaved data, such as the three channels of x[..., 0], x[..., 1] and x[..., 2].

Each of those loads uses a third of every sector, though together they use all. So they become one
load with a short dimension of its own, and each old load picks its element from that row. A pick is
a reduction, which is what gives a thread the whole row. It folds away once the row is unrolled.
A row that a vector does not hold whole is loaded across lanes, and converted to a row a thread.

A load may also take several columns. If they are one of a row's equal cells, as x[:, 2:4] is, it
picks that cell. Any other run, or a roll, picks each of its columns under a test, which folds too.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.size import hint, is_at_least, is_symbolic
from ....dialects.support.elements import element_bytes, integer
from ....dialects.support.mlir import ir
from ....dialects.targets import SECTOR_BYTES, VECTOR_BYTES
from ..combiners import combiner_of
from ..stage import FEW_PIECES, Stage, size_of
from ..terms import (
    Apply,
    BufferRef,
    Load,
    Reduce,
    Term,
    choose,
    choose_span,
    constant,
    ends_under,
    postorder,
)

LONGEST_PERIOD = 128
"""Of 32-bit elements, that is half of a thread's registers."""
_LONGEST_WITH_RUNS = 64
"""In longer rows, runs are long enough to be loaded as they are."""
_WORTHWHILE_ELEMENTS = 1 << 14


@dataclass(frozen=True)
class _Rows:
    buffer: BufferRef
    base: Index
    guards: tuple[Index, ...]
    cell: int
    """The elements in each of a row's cells. If there are several, the base runs along them."""

    @property
    def period(self) -> int:
        """In cells."""
        steps = (abs(scale) for _, scale in self.base.terms if not is_symbolic(scale))
        return min((step for step in steps if step >= self.cell), default=0) // self.cell


@dataclass(frozen=True)
class _Columns:
    """What one load takes of each row."""

    load: Load
    along: Dim | None
    places: dict[int, int]
    """For each value of `along` at which it is read, how many cells it lies from the base."""

    @property
    def run_starts(self) -> list[int]:
        first, *_ = places = list(self.places.values())
        return [first, *(place for last, place in pairwise(places) if abs(place - last) != 1)]

    def picked_from(self, whole: Term, row: Dim, start: int) -> Term:
        picks = [(at, _pick(whole, row, place - start)) for at, place in self.places.items()]
        return choose_span(Index.of(self.along or 0), picks)


def read_whole_rows(stage: Stage) -> Stage:
    """The result's reductions may have yet to share their rows."""
    if stage.reduced:
        return stage
    families: dict[_Rows, list[_Columns]] = defaultdict(list)
    for rows, columns in filter(None, map(_as_columns, stage.loads)):
        families[rows].append(columns)

    picks: dict[Term, Term] = {}
    row = None
    for rows, family in families.items():
        fits = (row is None or row.extent == rows.period) and _fits_a_thread(stage, rows, family)
        if (
            fits
            and _splits_sectors(rows, family)
            and (start := _row_start(rows, family)) is not None
        ):
            row = Dim(len(stage.dims), rows.period)
            address = rows.base + (Index.of(row) + start) * rows.cell
            whole = Load(family[0].load.type, (), rows.buffer, address, rows.guards)
            picks |= {each.load: each.picked_from(whole, row, start) for each in family}
    if row is None:
        return stage
    return Stage((*stage.dims, row), stage.replacing(picks).stores)


def converts_to_pick(stage: Stage) -> bool:
    """Whether it picks from rows that straddle vectors, or makes rows of another length."""
    straddles = any(VECTOR_BYTES % _row_bytes(pick) for pick in _picks_of(stage))
    return straddles or bool(columns_of(stage))


def columns_of(stage: Stage) -> list[Dim]:
    """The short dimensions, other than the row, along which it chooses among its picks."""
    if not (picks := _picks_of(stage)):
        return []
    tested = {dim for dim, _ in stage.boundaries()}.difference(stage.reduced)
    beside = tested.difference(*(pick.dims for pick in picks))
    return sorted(dim for dim in beside if not is_symbolic(dim.extent) and dim.extent <= FEW_PIECES)


def _picks_of(stage: Stage) -> list[Reduce]:
    return [term for term in stage.reductions if term.combiner.picks]


def _row_bytes(pick: Reduce) -> int:
    [whole] = (term for term in postorder(pick.elements) if isinstance(term, Load))
    cell = min(abs(whole.address.slope(dim)) for dim in pick.over)
    return cell * size_of(pick.over) * element_bytes(whole.type)


def _as_columns(load: Load) -> tuple[_Rows, _Columns] | None:
    address = load.address
    if load.operands or hint(load.buffer.elements) < _WORTHWHILE_ELEMENTS:
        return None
    along = min((dim for dim in address.dims if address.slope(dim) in (1, -1)), default=None)
    if along and (is_symbolic(along.extent) or along.extent > _LONGEST_WITH_RUNS):
        return None
    addresses, cell = {0: address}, 1
    if along and _takes_one_cell(load, along):
        cell, along = along.extent, None
    elif along:
        if any(map(is_symbolic, ends := ends_under(load.guards, along))):
            return None
        addresses = {at: address.substitute({along: Index.of(at)}) for at in range(*ends)}
    if any(is_symbolic(each.constant) for each in addresses.values()):
        return None
    if len(bases := {each.variable_part for each in addresses.values()}) != 1:
        return None
    [base] = bases
    if (guards := _binding_guards(load, base)) is None:
        return None
    places = {at: each.constant // cell for at, each in addresses.items()}
    return _Rows(load.buffer, base, guards, cell), _Columns(load, along, places)


def _takes_one_cell(load: Load, along: Dim) -> bool:
    others = load.address - Index.of(along)
    is_whole = all(along not in index.dims for index in (others, *load.guards))
    return is_whole and others.alignment % along.extent == 0


def _binding_guards(load: Load, base: Index) -> tuple[Index, ...] | None:
    """Those that keep its rows in bounds, or None if they cannot be told from the rest."""
    binding = tuple(guard for guard in load.guards if guard.dims and guard.dims <= base.dims)
    for guard in load.guards:
        if guard not in binding:
            # If it can hold, and is about another variable, the address is good wherever it fails.
            dim = guard.terms[0][0] if len(guard.terms) == 1 else None
            start, stop = ends_under(load.guards, dim) if isinstance(dim, Dim) else (0, 0)
            if not is_at_least(stop, start + 1):
                return None
    return binding


def _fits_a_thread(stage: Stage, rows: _Rows, family: Sequence[_Columns]) -> bool:
    """The row must, and so must the dimensions along which runs pick, or no test would fold."""
    alongs = {each.along for each in family if each.along}
    words = -(-element_bytes(family[0].load.type) // 4)
    if not 1 < rows.period <= (_LONGEST_WITH_RUNS if alongs else LONGEST_PERIOD // words):
        return False
    across = set(stage.dims) - rows.base.dims
    becomes_the_row = across == alongs and size_of(frozenset(across)) == rows.period
    return becomes_the_row or all(along.extent <= FEW_PIECES for along in alongs)


def _splits_sectors(rows: _Rows, family: Sequence[_Columns]) -> bool:
    starts = {start for each in family for start in each.run_starts}
    size = rows.cell * element_bytes(family[0].load.type)
    return len(starts) > 1 and any(n * size % SECTOR_BYTES for n in (rows.period, *starts))


def _row_start(rows: _Rows, family: Sequence[_Columns]) -> int | None:
    """Of the row that these loads fill, or use most of, if the rest of it is safe to read."""
    period, places = rows.period, sorted({x for each in family for x in each.places.values()})
    if places == list(range(places[0], places[0] + period)):
        return places[0]
    start = places[0] - places[0] % period
    room = rows.buffer.elements - (period - 1) * rows.cell
    is_safe = rows.buffer.is_dense and (rows.base + start * rows.cell).is_within(room)
    uses_most = places[-1] < start + period and 2 * len(places) > period
    return start if is_safe and uses_most else None


def _pick(whole: Term, row: Dim, place: int) -> Term:
    """The OR of the one element's bits with zeros, which keeps every bit of a float too."""
    is_float = isinstance(whole.type, ir.FloatType)
    type = integer(8 * element_bytes(whole.type)) if is_float else whole.type
    bits = Apply(type, (whole,), "arith.bitcast", ()) if is_float else whole
    zero, combiner = constant(type, 0), replace(combiner_of("arith.ori", type), picks=True)
    here = choose(Index.of(row) - place, choose(place - Index.of(row), bits, zero), zero)
    picked = Reduce(type, (zero, here), (row,), combiner, 0)
    return Apply(whole.type, (picked,), "arith.bitcast", ()) if is_float else picked
