"""An index over a box of lanes, as a scalar that loops move plus a constant step for each lane.

Lanes that a symbolic stride parts have no constant distance. They lie in rows, each with a start of
its own. With lanes i < 2 and j < 3:

    n*i + j + 8*t    is the scalar 8*t, the rows 0 and n, and the steps 0 1 2 in each row

The steps set the rows far apart, so that sorting them never shows a run from one into the next.
Lanes between which a remainder always wraps lie in rows too.
"""

from operator import floordiv, mod
from typing import Any, NamedTuple

import numpy as np

from ....dialects.algebra.index import Dim, Index, Quotient
from ....dialects.algebra.size import Size, is_symbolic
from ...kernel_ir.stage import size_of
from .vector_tile import Box, Numbers, coordinates

_ROW, _FAR = 1 << 48, 1 << 36
"""Among the steps, rows lie this far apart. So a stride that comes near it makes rows too."""
_MOST_ROWS, _SHORTEST_ROW = 16, 4


class Split(NamedTuple):
    """An index is `scalar + steps` wherever no condition is negative."""

    scalar: Index
    steps: Numbers
    conditions: tuple[Index, ...] = ()
    rows: tuple[Size | Index, ...] = (0,)

    @property
    def is_numeric(self) -> bool:
        """Whether the steps say all, and always."""
        return not self.conditions and self.rows == (0,)

    def at(self, step: int) -> Index:
        row, place = divmod(step + _ROW // 2, _ROW)
        return self.scalar + self.rows[row] + (place - _ROW // 2)

    def ends(self, active: Any = slice(None)) -> tuple[list[Index], list[Index]]:
        """The least and the greatest value in each row that has an active lane."""
        steps = np.sort(self.steps[active])
        rows = np.split(steps, np.flatnonzero(np.diff(steps) > _ROW // 2) + 1)
        return [self.at(int(row[0])) for row in rows], [self.at(int(row[-1])) for row in rows]

    def at_least_zero(self, active: Any = slice(None)) -> list[Index]:
        """The conditions under which it is so in every lane, or in the active ones."""
        return [*self.conditions, *self.ends(active)[0]]


def _always_wraps(divisor: Size, rise: Numbers) -> bool:
    """Between a few groups of lanes, each of which is worth a row."""
    groups = len(set(rise.tolist()))
    is_few = groups <= _MOST_ROWS and groups * _SHORTEST_ROW <= len(rise)
    return is_few and not is_symbolic(divisor) and rise.max() >= divisor


def split(index: Index, box: Box) -> Split:
    points, steps = coordinates(box), np.zeros(size_of(box), np.int64)
    scalar, conditions = Index.of(index.constant), list[Index]()
    starts = np.zeros(len(steps), object)
    for atom, scale in index.terms:
        part = Index([(atom, 1)])
        moves: Any = 0
        if part.dims.isdisjoint(box):
            scalar += part * scale
        elif isinstance(atom, Dim) or (part.dims <= set(box) and not part.sizes):
            moves = part.evaluate(points)
        else:
            operand = split(atom.operand, box)
            if operand.rows != (0,):
                return Split(scalar, steps, (Index.of(-1),))
            rise = operand.steps - operand.steps.min()
            lowest = operand.scalar + int(operand.steps.min())
            if operand.is_numeric and _always_wraps(atom.divisor, rise):
                divide = floordiv if isinstance(atom, Quotient) else mod
                for lane, step in enumerate(rise.tolist()):
                    starts[lane] = divide(lowest + step, atom.divisor) * scale + starts[lane]
                continue
            room = atom.divisor - 1 - int(rise.max()) - lowest % atom.divisor
            conditions += [*operand.conditions, room]
            if isinstance(atom, Quotient):
                scalar += lowest // atom.divisor * scale
            else:
                scalar, moves = scalar + lowest % atom.divisor * scale, rise
        if is_symbolic(scale) or abs(scale) >= _FAR:
            starts = starts + np.asarray(moves).astype(object) * scale
        else:
            steps = steps + moves * scale
    if len(rows := list(dict.fromkeys(starts))) > 1:
        steps += np.array([_ROW * rows.index(start) for start in starts])
    return Split(scalar, steps, tuple(conditions), tuple(rows))
