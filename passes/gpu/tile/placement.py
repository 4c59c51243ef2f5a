"""Where a stage converts between its layouts: in as few bytes as can be found.

Working up from the loads, each term is priced in each layout, which lands conversions where the
data is narrowest. That is exact for a tree, but it cannot see that users share a conversion. So it
competes with the plans that do all the arithmetic in one layout.
"""

from math import inf, prod

from ....dialects.support.elements import element_bytes
from ....dialects.targets import SHARED_BYTES
from ...kernel_ir.stage import Stage
from ...kernel_ir.terms import Reduce, Term
from .thread_layouts import Assignment

Placement = dict[Term, list[int]]
"""For each term, and each layout that may want it, the layout in which it is computed."""


def place_conversions(stage: Stage, assignment: Assignment) -> Placement:
    placer = _Placer(stage, assignment)
    plans = [placer.bottom_up(), *map(placer.all_in, placer.layouts)]
    return min(plans, key=placer.total)


class _Placer:
    def __init__(self, stage: Stage, assignment: Assignment) -> None:
        self.stage, self.assignment = stage, assignment
        self.layouts, self.tile = range(len(assignment.layouts)), assignment.layouts[0].tile

    def bottom_up(self) -> Placement:
        prices: dict[Term, list[float]] = {}
        placement = {}
        for term in self.stage.terms:
            in_place = [
                sum(prices[x][k] for x in term.operands) if self._pin(term) in (None, k) else inf
                for k in self.layouts
            ]
            best = min(self.layouts, key=in_place.__getitem__)
            converted = in_place[best] + self._price(term)
            # Ties go to converting early, which more users can share.
            placement[term] = [k if in_place[k] <= converted else best for k in self.layouts]
            # What was converted for a reduction is not converted again for each of its users.
            paid = in_place[best] if isinstance(term, Reduce) else 0
            prices[term] = [min(price, converted) - paid for price in in_place]
        return placement

    def all_in(self, home: int) -> Placement:
        placement, bound = {}, set[Term]()
        for term in self.stage.terms:
            if (pin := self._pin(term)) is None and bound.isdisjoint(term.operands):
                placement[term] = list(self.layouts)
            else:
                placement[term] = [home if pin is None else pin] * len(self.layouts)
                bound.add(term)
        return placement

    def total(self, placement: Placement) -> float:
        wanted: dict[Term, set[int]] = {term: set() for term in self.stage.terms}
        for store in self.stage.stores:
            for term in store.operands:
                wanted[term].add(self.assignment.of_access[store])
        total = 0.0
        for term in reversed(self.stage.terms):
            sources = {placement[term][layout] for layout in wanted[term]}
            total += len(wanted[term] - sources) * self._price(term)
            for operand in term.operands:
                wanted[operand] |= sources
        return total

    def _pin(self, term: Term) -> int | None:
        return 0 if isinstance(term, Reduce) else self.assignment.of_access.get(term)

    def _price(self, term: Term) -> float:
        """A broadcast is written once, but every thread still reads its part."""
        size = element_bytes(term.type)
        written = size * prod(self.tile[dim.position] for dim in term.dims)
        return (written + size * prod(self.tile) / 4) * (1 if written <= SHARED_BYTES else 1e9)
