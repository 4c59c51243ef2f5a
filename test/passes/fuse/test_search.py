"""The minimizer, against trying every setting."""

import random
from itertools import combinations, pairwise, product
from math import inf

import pytest

from ongrain.passes.support.minimize import Cost, minimize


def random_costs(generator, sizes, scopes, infeasible=0.1):
    """Costs with tables behind them, and the list of all lookups."""
    asked = []

    def cost(scope):
        table = {
            setting: inf if any(setting) and generator.random() < infeasible else generator.random()
            for setting in product(*(range(sizes[v]) for v in scope))
        }
        return Cost(tuple(scope), lambda s: asked.append((id(table), s)) or table[s], effort=4)

    return [cost(scope) for scope in scopes], asked


def total(costs, values):
    return sum(cost.price(tuple(values[v] for v in cost.variables)) for cost in costs)


@pytest.mark.parametrize("number", range(40))
def test_small_problems_are_solved_exactly(number):
    generator = random.Random(number)
    sizes = [generator.randint(1, 3) for _ in range(7)]
    scopes = [generator.sample(range(7), generator.randint(1, 3)) for _ in range(8)]
    costs, asked = random_costs(generator, sizes, scopes)
    values = minimize(sizes, costs, budget=4000)
    assert len(asked) == len(set(asked))
    best = min(total(costs, each) for each in product(*map(range, sizes)))
    assert total(costs, values) == pytest.approx(best)


def test_a_long_chain_moves_as_a_whole():
    """Any change to a part of it makes things worse."""
    costs = [Cost(pair, lambda s: 5.0 * (s[0] != s[1]), 1) for pair in pairwise(range(200))]
    costs.append(Cost((199,), lambda s: 1.0 * (s != (2,)), 1))
    assert minimize([3] * 200, costs, budget=2000) == [2] * 200


def test_ties_change_nothing():
    assert minimize([3, 3], [Cost((0, 1), lambda s: 1.0, 1)], budget=100) == [0, 0]
    assert minimize([3, 3], [Cost((0, 1), lambda s: inf, 1)], budget=100) == [0, 0]


def test_a_dense_problem_ends_where_no_one_change_helps():
    sizes = [3] * 12
    costs, _ = random_costs(random.Random(0), sizes, combinations(range(12), 2), infeasible=0)
    values = minimize(sizes, costs, budget=40_000)
    assert total(costs, values) < total(costs, [0] * 12)
    for variable, value in product(range(12), range(3)):
        changed = [*values[:variable], value, *values[variable + 1 :]]
        assert total(costs, values) <= total(costs, changed)


@pytest.mark.parametrize("budget", [200, 1200])
def test_the_budget_is_overrun_by_one_neighbourhood_at_most(budget):
    sizes = [3] * 100
    costs, asked = random_costs(random.Random(1), sizes, pairwise(range(100)))
    values = minimize(sizes, costs, budget)
    assert 4 * len(asked) <= budget + 128
    assert total(costs, values) < total(costs, [0] * 100)
