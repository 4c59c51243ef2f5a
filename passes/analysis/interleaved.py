"""Reading interleaved data, such as the three channels of x[..., 0], x[..., 1] and x[..., 2].

Each of those loads uses a third of every sector, though together they use all. So they become one
load with a short dimension of its own, and each old load picks its element from that row. A pick is
a reduction, which is what gives a thread the whole row. It folds away once the row is unrolled.
A row that is longer than a vector is loaded across lanes, and converted to a row for each thread.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ...dialects.elements import element_bytes
from ...dialects.index import Dim, Index
from ...dialects.mlir import ir
from ...dialects.targets import VECTOR_BYTES
from .combiners import combiner_of
from .stage import Stage, size_of
from .terms import Apply, Buffer, Load, Reduce, Term, choose, constant, range_under

LONGEST_PERIOD = 64
_WORTHWHILE_ELEMENTS = 1 << 14


def read_whole_rows(stage: Stage) -> Stage:
    """The result's reductions may have yet to share their rows."""
    if stage.reduced:
        return stage
    families: dict[tuple[Buffer, Index, tuple[Index, ...]], list[Load]] = defaultdict(list)
    for load in stage.loads:
        guards = _binding_guards(load)
        if (
            guards is not None
            and not load.operands
            and load.buffer.elements >= _WORTHWHILE_ELEMENTS
        ):
            families[load.buffer, load.address.variable_part, guards].append(load)

    picks: dict[Term, Term] = {}
    row = None
    for (buffer, base, guards), loads in families.items():
        period = min((abs(scale) for _, scale in base.terms), default=0)
        start = _row_start(loads, period) if 1 < period <= LONGEST_PERIOD else None
        if start is not None and (row is None or row.extent == period):
            row = Dim(len(stage.dims), period)
            whole = Load(loads[0].type, (), buffer, base + Index.of(row) + start, guards)
            picks |= {x: _pick(whole, row, x.address.constant - start) for x in loads}
    if row is None:
        return stage
    return Stage((*stage.dims, row), stage.replacing(picks).stores)


def has_long_rows(stage: Stage) -> bool:
    """Whether it picks from rows that are longer than a vector."""
    picks = [term for term in stage.reductions if term.combiner.picks]
    return any(size_of(pick.over) * element_bytes(pick.type) > VECTOR_BYTES for pick in picks)


def _row_start(loads: Sequence[Load], period: int) -> int | None:
    """Of the row that these loads fill, or use most of, if the rest of it is safe to read."""
    places, first = sorted({load.address.constant for load in loads}), loads[0]
    if places == list(range(places[0], places[0] + period)):
        return places[0]
    start = places[0] - places[0] % period
    low, high = (first.address.variable_part + start).bounds
    is_safe = first.buffer.is_dense and low >= 0 and high + period <= first.buffer.elements
    uses_most = places[-1] < start + period and 2 * len(places) > period
    return start if is_safe and uses_most else None


def _binding_guards(load: Load) -> tuple[Index, ...] | None:
    """Those that keep its address in bounds, or None if they cannot be told from the rest."""
    binding = tuple(
        guard for guard in load.guards if guard.dims and guard.dims <= load.address.dims
    )
    for guard in load.guards:
        if guard not in binding:
            # If it can hold, and is about another variable, the address is good wherever it fails.
            dim = guard.terms[0][0] if len(guard.terms) == 1 else None
            if not (isinstance(dim, Dim) and range_under(load.guards, dim)):
                return None
    return binding


def _pick(whole: Term, row: Dim, place: int) -> Term:
    """The OR of the one element's bits with zeros, which keeps every bit of a float too."""
    is_float = isinstance(whole.type, ir.FloatType)
    type = ir.IntegerType.get_signless(8 * element_bytes(whole.type)) if is_float else whole.type
    bits = Apply(type, (whole,), "arith.bitcast", ()) if is_float else whole
    zero, combiner = constant(type, 0), replace(combiner_of("arith.ori", type), picks=True)
    here = choose(Index.of(row) - place, choose(place - Index.of(row), bits, zero), zero)
    picked = Reduce(type, (zero, here), (row,), combiner, 0)
    return Apply(whole.type, (picked,), "arith.bitcast", ()) if is_float else picked
