import random
from itertools import combinations

import pytest

from ongrain.passes.memory import arena
from ongrain.passes.memory.arena import ALIGNMENT, Life, lodge, pack


def random_lives(number, count, longest):
    chance = random.Random(number)
    firsts = (chance.randrange(count) for _ in range(count))
    return [Life(chance.randrange(5000), n, n + chance.randrange(longest)) for n in firsts]


def meet(one, other):
    return one.size and other.size and one.first <= other.last and other.first <= one.last


@pytest.mark.parametrize("number", range(20))
def test_each_buffer_is_in_the_lowest_gap_that_the_larger_ones_leave(number):
    lives = random_lives(number, 40, 1 + number)
    placed = []
    for life, offset in sorted(zip(lives, pack(lives), strict=True), key=lambda p: -p[0].size):
        interfering = [(at, at + other.size) for other, at in placed if meet(life, other)]
        lowest = next(
            start
            for start in range(0, 1 << 30, ALIGNMENT)
            if all(stop <= start or start + life.size <= at for at, stop in interfering)
        )
        assert offset == lowest
        placed.append((life, offset))


def test_giving_up_on_gaps_is_still_safe(monkeypatch):
    monkeypatch.setattr(arena, "_MOST_ROUNDS", 1)
    lives = random_lives(0, 200, 100)
    for (one, at), (other, there) in combinations(zip(lives, pack(lives), strict=True), 2):
        assert not meet(one, other) or at + one.size <= there or there + other.size <= at


def test_ten_thousand_buffers():
    count = 10_000
    chain = pack([Life(1024, n, n + 1) for n in range(count)])
    assert chain == [0, 1024] * (count // 2)
    nested = pack([Life(1024, n, 2 * count - n) for n in range(count)])
    assert nested == list(range(0, 1024 * count, 1024))


@pytest.mark.parametrize("number", range(10))
def test_a_lodger_fits_its_vacancy_and_has_it_to_itself(number):
    lives, vacancies = random_lives(number, 40, 3), [Life(4000, 0, 30), Life(2000, 10, 45)]
    lodged = lodge(lives, vacancies)
    assert set(lodged.values()) == {0, 1}
    for one, room in lodged.items():
        life, vacancy = lives[one], vacancies[room]
        assert (
            life.size <= vacancy.size and vacancy.first <= life.first <= life.last <= vacancy.last
        )
        others = (lives[other] for other in lodged if other != one and lodged[other] == room)
        assert not any(meet(life, other) for other in others)
