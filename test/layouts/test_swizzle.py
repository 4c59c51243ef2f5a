"""The derived swizzle, against a model of the banks that knows nothing of linear layouts."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from ongrain.dialects.algebra.swizzle import derive_swizzle

tiles = st.sampled_from([(2, 4), (16, 8), (32, 32), (5, 49), (16, 128), (8, 4, 64), (64, 64)])


def worst_conflict(addresses, width):
    """The most words that one bank must supply to lanes that are served together."""
    together, worst = 128 // max(width, 4), 0
    for first in range(0, len(addresses), together):
        served = addresses[first : first + together]
        words = {(address + byte) // 4 for address in served for byte in range(width)}
        worst = max(worst, *Counter(word % 32 for word in words).values())
    return worst


@given(
    tiles,
    st.sampled_from([8, 32, 128]),
    st.sampled_from([1, 2, 4, 8]),
    st.randoms(use_true_random=True),
)
@settings(deadline=None, max_examples=300)
def test_whole_vectors_and_no_conflict_on_either_side(layouts, tile, threads, size, rng):
    sides = [layouts.random(rng, tile, threads) for _ in "wr"]
    swizzle = derive_swizzle(*sides, size)
    width, kept = swizzle.vector, [*map(swizzle.memory, range(swizzle.memory.size))]
    assert sorted(kept) == list(range(sides[0].padded_size))
    in_common = set.intersection(*({*map(s.register, range(s.register.size))} for s in sides))
    assert width == min(len(in_common), 16 // size)

    offset_of = {position: offset for offset, position in enumerate(kept)}
    for side in sides:
        mine = sorted({*map(side.register, range(side.register.size))})
        offsets = [[offset_of[side.thread(t) ^ p] for t in range(threads)] for p in mine]
        firsts = [row for row in offsets if row[0] % width == 0]
        runs = [[offset + step for offset in row] for row in firsts for step in range(width)]
        assert sorted(runs) == sorted(offsets)
        assert all(offset % width == 0 for row in firsts for offset in row)
        assert {worst_conflict([o * size for o in row], width * size) for row in firsts} == {1}

        slots, count = swizzle.slots(side), len(firsts)
        said = [[width * slots(t * count + v) for t in range(threads)] for v in range(count)]
        assert sorted(said) == sorted(firsts)


def test_the_classic_transpose_xors_columns_with_rows(layouts):
    rows, columns = [32, 64, 128, 256, 512], [1, 2, 4, 8, 16]
    writer = layouts.of((32, 32), [(0,), (1,)], rows, columns, [])
    reader = layouts.of((32, 32), [(0,), (1,)], columns, rows, [])
    memory = derive_swizzle(writer, reader, 4).memory
    assert all(memory(32 * r + (c ^ r)) == 32 * r + c for r in range(32) for c in range(32))
    assert worst_conflict([4 * 32 * lane for lane in range(32)], 4) == 32  # Had it not.
