import random
from itertools import combinations

import pytest

from ongrain.dialects.algebra.size import Symbol, evaluate, largest
from ongrain.passes.memory import arena
from ongrain.passes.memory.arena import ALIGNMENT, LiveRange, lay_out, pack, reuse_outputs


def random_ranges(number, count, longest):
    chance = random.Random(number)
    firsts = (chance.randrange(count) for _ in range(count))
    return [LiveRange(chance.randrange(5000), n, n + chance.randrange(longest)) for n in firsts]


def meet(one, other):
    return one.size and other.size and one.first <= other.last and other.first <= one.last


@pytest.mark.parametrize("number", range(20))
def test_each_buffer_is_in_the_lowest_gap_that_the_larger_ones_leave(number):
    ranges = random_ranges(number, 40, 1 + number)
    placed = []
    for live, offset in sorted(zip(ranges, pack(ranges), strict=True), key=lambda p: -p[0].size):
        interfering = [(at, at + other.size) for other, at in placed if meet(live, other)]
        lowest = next(
            start
            for start in range(0, 1 << 30, ALIGNMENT)
            if all(stop <= start or start + live.size <= at for at, stop in interfering)
        )
        assert offset == lowest
        placed.append((live, offset))


def test_giving_up_on_gaps_is_still_safe(monkeypatch):
    monkeypatch.setattr(arena, "_MOST_ROUNDS", 1)
    ranges = random_ranges(0, 200, 100)
    for (one, at), (other, there) in combinations(zip(ranges, pack(ranges), strict=True), 2):
        assert not meet(one, other) or at + one.size <= there or there + other.size <= at


def test_ten_thousand_buffers():
    count = 10_000
    chain = pack([LiveRange(1024, n, n + 1) for n in range(count)])
    assert chain == [0, 1024] * (count // 2)
    nested = pack([LiveRange(1024, n, 2 * count - n) for n in range(count)])
    assert nested == list(range(0, 1024 * count, 1024))


@pytest.mark.parametrize("number", range(10))
def test_a_temporary_fits_the_output_that_it_reuses_and_has_it_to_itself(number):
    ranges = random_ranges(number, 40, 3)
    outputs = [LiveRange(4000, 0, 30), LiveRange(2000, 10, 45)]
    reused = reuse_outputs(ranges, outputs)
    assert set(reused.values()) == {0, 1}
    for one, room in reused.items():
        live, output = ranges[one], outputs[room]
        assert live.size <= output.size and output.first <= live.first <= live.last <= output.last
        others = (ranges[other] for other in reused if other != one and reused[other] == room)
        assert not any(meet(live, other) for other in others)


@pytest.mark.parametrize("number", range(5))
def test_symbolic_buffers_are_apart_at_every_size(number):
    n, m = Symbol("n", 0, 1000, 64).size, Symbol("m", 1, 1000, 8).size
    sizes = [700, 4 * n, 12 * n * m, 1536 * m, 4 * n * n + 4, 8 * largest(n - 100, 0), 0]
    chance = random.Random(number)
    ranges = [live._replace(size=chance.choice(sizes)) for live in random_ranges(number, 30, 6)]
    offsets, end = lay_out(ranges)
    for point in {"n": 0, "m": 1}, {"n": 64, "m": 8}, {"n": 3, "m": 997}, {"n": 1000, "m": 2}:
        fixed = [live._replace(size=evaluate(live.size, point)) for live in ranges]
        placed = [(live, evaluate(at, point)) for live, at in zip(fixed, offsets, strict=True)]
        assert all(at % ALIGNMENT == 0 for _, at in placed)
        assert max(at + live.size for live, at in placed) <= evaluate(end, point)
        for (one, at), (other, there) in combinations(placed, 2):
            assert not meet(one, other) or at + one.size <= there or there + other.size <= at


def test_a_symbolic_chain_takes_two_slots():
    n = Symbol("n", 0, 1000, 64).size
    chain = [LiveRange(1024 * n * (1 + 3 * (step % 2)), step, step + 1) for step in range(100)]
    assert lay_out(chain)[1] == 5 * 1024 * n
