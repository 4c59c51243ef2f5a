"""Minimizing a sum of costs, each of which depends on a few variables and is slow to compute.

Variable elimination takes one variable at a time, and replaces the costs that mention it by a table
of its best value for each setting of its neighbours. That is exact, and on a chain or a tree the
tables stay small. Where they would not, or filling them would break the budget, the same method
improves one neighbourhood at a time while the other variables hold still.

A variable is a number, and so is each of its values. All start at 0, and keep it in a tie.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import product
from math import prod
from typing import NamedTuple

Setting = tuple[int, ...]

_LARGEST_TABLE = 4096
_STEP_EFFORT = 128
"""What one step of the local search may spend, unless a single variable takes more."""


class Cost(NamedTuple):
    variables: tuple[int, ...]
    price: Callable[[Setting], float]
    """Of one value for each variable. It is infinite where they are infeasible."""
    effort: int
    """What one price takes from the budget."""


def minimize(sizes: Sequence[int], costs: Sequence[Cost], budget: int) -> list[int]:
    """A value below its size for each variable, never worse than all zeros.

    The result is exact if the budget covers every setting of every cost, and they are not densely
    connected. Otherwise the search stops once the budget is spent.
    """
    search = _Search(sizes, costs)
    unsolved: list[int] = []
    for component in sorted(search.components(), key=search.effort):
        if search.spent + search.effort(component) > budget or not search.solve(component):
            unsolved += component
    before = None
    while before != search.values:
        before = list(search.values)
        for variable in unsolved:
            if search.spent < budget:
                search.solve(search.neighbourhood(variable))
    return search.values


class _Search:
    def __init__(self, sizes: Sequence[int], costs: Sequence[Cost]) -> None:
        self.values, self.spent = [0] * len(sizes), 0
        self._sizes = sizes
        self._mentions: list[list[Cost]] = [[] for _ in sizes]
        for cost in map(self._metered, costs):
            for variable in cost.variables:
                self._mentions[variable].append(cost)

    def components(self) -> Iterator[list[int]]:
        seen: set[int] = set()
        for variable, size in enumerate(self._sizes):
            if size > 1 and variable not in seen:
                seen.update(component := list(self._outwards(variable)))
                yield component

    def neighbourhood(self, centre: int) -> list[int]:
        block: list[int] = []
        for variable in self._outwards(centre):
            if block and self.effort([*block, variable]) > _STEP_EFFORT:
                break
            block.append(variable)
        return block

    def effort(self, block: Sequence[int]) -> int:
        """The most that it takes to solve for these variables."""
        free = set(block)
        return sum(
            self._count(free.intersection(c.variables)) * c.effort for c in self._costs(block)
        )

    def solve(self, block: Sequence[int]) -> bool:
        """Gives some variables their best values. False if that would take too large a table."""
        costs = self._costs(block)
        if (order := self._elimination_order(block, costs)) is None:
            return False
        values, free, pending, choices = list(self.values), set(block), list(costs), []
        for variable in order:
            free.remove(variable)
            mine = [cost for cost in pending if variable in cost.variables]
            pending = [cost for cost in pending if variable not in cost.variables]
            around = tuple(sorted({v for cost in mine for v in cost.variables if v in free}))
            least, best = self._eliminate(variable, around, mine)
            pending.append(Cost(around, least.__getitem__, effort=0))
            choices.append((variable, around, best))
        for variable, around, best in reversed(choices):
            values[variable] = best[tuple(values[v] for v in around)]
        if _total(costs, values) < _total(costs, self.values):
            self.values = values
        return True

    def _eliminate(
        self, variable: int, around: tuple[int, ...], costs: Sequence[Cost]
    ) -> tuple[dict[Setting, float], dict[Setting, int]]:
        """For each setting of the variables around one: the least cost, and the value for it."""
        values, least, best = list(self.values), {}, {}
        for setting in product(*(range(self._sizes[v]) for v in around)):
            for neighbour, value in zip(around, setting, strict=True):
                values[neighbour] = value
            options = []
            for value in range(self._sizes[variable]):
                values[variable] = value
                options.append((_total(costs, values), value))
            least[setting], best[setting] = min(options)
        return least, best

    def _elimination_order(self, block: Sequence[int], costs: Sequence[Cost]) -> list[int] | None:
        """Always the variable that leaves the smallest table, so the leaves of a tree go first."""
        linked = {variable: {variable} for variable in block}
        for cost in costs:
            for variable in (together := linked.keys() & cost.variables):
                linked[variable] |= together
        order = []
        while linked:
            order.append(variable := min(linked, key=lambda v: self._count(linked[v] - {v})))
            if self._count(clique := linked.pop(variable)) > _LARGEST_TABLE:
                return None
            for neighbour in clique - {variable}:
                linked[neighbour] = (linked[neighbour] | clique) - {variable}
        return order

    def _outwards(self, centre: int) -> Iterator[int]:
        """The variables with a choice that costs connect to this one, nearest first."""
        found, seen = [centre], {centre}
        for variable in found:
            yield variable
            for other in (v for cost in self._mentions[variable] for v in cost.variables):
                if other not in seen and self._sizes[other] > 1:
                    seen.add(other)
                    found.append(other)

    def _costs(self, block: Iterable[int]) -> list[Cost]:
        return list({cost: None for variable in block for cost in self._mentions[variable]})

    def _count(self, variables: Iterable[int]) -> int:
        return prod(self._sizes[variable] for variable in variables)

    def _metered(self, cost: Cost) -> Cost:
        @cache
        def price(setting: Setting) -> float:
            self.spent += cost.effort
            return cost.price(setting)

        return cost._replace(price=price)


def _total(costs: Sequence[Cost], values: Sequence[int]) -> float:
    return sum([cost.price(tuple(map(values.__getitem__, cost.variables))) for cost in costs])
