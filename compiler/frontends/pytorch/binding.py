"""Whether a plan is made for a call's sizes, which is known before any step of it runs."""

from collections.abc import Iterator, Sequence

import numpy as np

from ....dialects.algebra.index_map import Shape
from ....dialects.algebra.size import Size, Symbol, is_at_least, substitute
from ....dialects.algebra.symbols import Constraint, Symbols
from ...executable import Executable, TensorSpec
from ...measures import Measure, solve
from ...size_table import SizeTable


class Binder:
    def __init__(
        self,
        names: Sequence[str],
        symbols: Symbols,
        programs: Sequence[tuple[Executable, Sequence[Shape]]],
    ) -> None:
        """Each program comes with its arguments' shapes. Its passes may have required more."""
        self._taken = [at for at, name in enumerate(names) if name in symbols.values]
        named = tuple(symbols.values[names[at]] for at in self._taken)
        measures = [Measure(0, axis, False).symbol for axis in range(len(named))]
        given = tuple(measure.size for measure in measures)
        row = TensorSpec("sizes", named, np.dtype(np.int8), (0,) * len(named))
        margins = [*_margins([row], [given], symbols.free, symbols.constraints)]
        for program, shapes in programs:
            margins += _margins(program.inputs, shapes, program.symbols, program.constraints)
        margins = [margin for margin in dict.fromkeys(margins) if not is_at_least(margin, 0)]
        free = [symbol.size for symbol in symbols.free]
        self._table = SizeTable(measures, _solved([row], [given]), [*margins, *free])
        self._margins = [self._table.positions[size] for size in margins]
        self._free = [self._table.positions[size] for size in free]

    def __call__(self, values: Sequence[int]) -> list[int] | None:
        """From a value for each name, one for each of the plan's symbols."""
        table = self._table.evaluate([values[at] for at in self._taken])
        if any(table[at] < 0 for at in self._margins):
            return None
        return [table[at] for at in self._free]


def _solved(specs: Sequence[TensorSpec], shapes: Sequence[Shape]) -> dict[Symbol, Size]:
    """Each symbol of the specs, in terms of the shapes that they are given."""
    known: dict[Symbol, Size] = {}
    for symbol, (measure, value) in solve(specs).items():
        scope = known | {measure.symbol: shapes[measure.argument][measure.axis]}
        known[symbol] = substitute(value, scope.__getitem__)
    return known


def _margins(
    specs: Sequence[TensorSpec],
    shapes: Sequence[Shape],
    symbols: Sequence[Symbol],
    constraints: Sequence[Constraint],
) -> Iterator[Size]:
    """Sizes that must all be at least 0."""
    value_of = _solved(specs, shapes).__getitem__
    for symbol in symbols:
        yield from (value_of(symbol) - symbol.min, symbol.max - value_of(symbol))
    yield from (substitute(constraint.size, value_of) for constraint in constraints)
    for spec, shape in zip(specs, shapes, strict=True):
        for wanted, extent in zip(spec.shape, shape, strict=True):
            gap = substitute(wanted, value_of) - extent
            yield from (gap, -gap)
