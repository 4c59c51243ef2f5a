"""Moving elements between vectors.

LLVM makes good code of a shuffle of two registers, and poor code of a larger one. So each register
of a result is built from the registers that it draws on. In a transpose that would be all of them,
so it goes in rounds. Number the elements: a transpose then permutes the bits of their numbers, and
a round brings one bit into the registers. Eight by eight floats take three rounds of eight.

Any other permutation is halved, again and again. What one half of the results needs of two
registers is put into one, if it fits there and more than one of them draws on both.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, combinations, pairwise
from typing import NamedTuple

import numpy as np

from ....dialects.algebra.linear_layout import ceil_log2
from ....dialects.support.elements import element_bytes
from ....dialects.support.mlir import ir
from ....dialects.targets.processors import Processor
from ...arithmetic.arith import scalar_type
from ...emit.builder import Builder

ANY = -1
"""Stands for an element that nobody will look at."""
_SEGMENT_BYTES = 16
"""The cheap shuffles of every processor stay within segments of this size."""
_FEW_SOURCES = 3

_Key = tuple[int, int]
"""The number of a vector, and that of a register in it."""
_Places = dict[int, tuple[_Key, int]]
"""For each element, its register and its lane."""
_Wanted = Sequence[Sequence[int]]


def length_of(value: ir.Value) -> int:
    return int(value.type.shape[0]) if isinstance(value.type, ir.VectorType) else 1


def splat(builder: Builder, scalar: ir.Value, length: int) -> ir.Value:
    return builder.op("vector.broadcast", [scalar], ir.VectorType.get([length], scalar.type))


def extract(builder: Builder, vector: ir.Value, position: int) -> ir.Value:
    place = ir.DenseI64ArrayAttr.get([position])
    return builder.op("vector.extract", [vector], scalar_type(vector.type), static_position=place)


def pick(
    builder: Builder, vector: ir.Value, indices: Sequence[int], second: ir.Value | None = None
) -> ir.Value:
    """One shuffle. Indices run on into a second vector of the same type."""
    if len(indices) == length_of(vector) and all(i in (n, ANY) for n, i in enumerate(indices)):
        return vector
    type = ir.VectorType.get([len(indices)], scalar_type(vector.type))
    operands = vector, vector if second is None else second
    mask = ir.DenseI64ArrayAttr.get(list(indices))
    return builder.op("vector.shuffle", operands, type, mask=mask)


def join(builder: Builder, vectors: Sequence[ir.Value]) -> ir.Value:
    """The vectors end to end."""
    if len(vectors) == 1:
        return vectors[0]
    middle = 1 << (len(vectors) - 1).bit_length() - 1
    halves = join(builder, vectors[:middle]), join(builder, vectors[middle:])
    first, second = map(length_of, halves)
    longer = max(first, second)
    left, right = (
        pick(builder, half, [*range(length), *[ANY] * (longer - length)])
        for half, length in zip(halves, (first, second), strict=True)
    )
    return pick(builder, left, [*range(first), *range(longer, longer + second)], right)


def rearrange(
    builder: Builder,
    sources: Sequence[ir.Value],
    indices: Sequence[int],
    lengths: Sequence[int],
    cpu: Processor,
) -> list[ir.Value]:
    """Vectors of these lengths. End to end, they hold the sources' elements at these indices."""
    sources = [x if isinstance(x.type, ir.VectorType) else splat(builder, x, 1) for x in sources]
    given = [length_of(source) for source in sources]
    if given == list(lengths) and list(indices) == list(range(sum(given))):
        return list(sources)
    size = element_bytes(scalar_type(sources[0].type))
    segment = _SEGMENT_BYTES // size
    widest = min(1 << max(lengths).bit_length() - 1, cpu.vector_bytes // size)
    if order := _packing(indices, given, widest, segment):
        each = widest // given[0]
        groups = np.reshape(order[:: given[0]], (-1, each)) // given[0]
        sources = [join(builder, [sources[n] for n in group]) for group in groups]
        return rearrange(builder, sources, np.argsort(order)[list(indices)].tolist(), lengths, cpu)
    width = min(cpu.vector_bytes // size, max(segment, 1 << (max(given) - 1).bit_length()))
    is_permutation = len(indices) == sum(given)
    if is_permutation and (steps := _padded_transpose(indices, width)):
        for step in steps[:-1]:
            sources = rearrange(builder, sources, step, [width] * (len(step) // width), cpu)
        return rearrange(builder, sources, steps[-1], lengths, cpu)
    if not (rounds := list(_rounds(indices, width, segment)) if is_permutation else []):
        width = cpu.vector_bytes // size if cpu.permutes(size) else width
    registers, places = _Registers(builder, sources, width), np.arange(sum(given))
    for held in rounds:
        wanted = places[held].reshape(-1, min(width, len(held))).tolist()
        registers, places = _Registers(builder, registers.select(wanted), width), np.argsort(held)
    indices = places[list(indices)].tolist()
    ends = pairwise(accumulate(lengths, initial=0))
    cuts = [[indices[at : min(at + width, b)] for at in range(a, b, width)] for a, b in ends]
    select = registers.routed if size >= 4 or cpu.permutes(size) else registers.select
    made = iter(select([register for piece in cuts for register in piece]))
    return [join(builder, [next(made) for _ in piece]) for piece in cuts]


class _Part(NamedTuple):
    """Some elements of a result: for each of its places, an index into the vector, or ANY."""

    vector: ir.Value
    indices: list[int]


class _Registers:
    """Vectors, cut into registers as those are needed."""

    def __init__(self, builder: Builder, sources: Sequence[ir.Value], width: int) -> None:
        self._builder, self._sources, self._width = builder, list(sources), width
        self._places: _Places = dict(
            enumerate(
                ((number, position // width), position % width)
                for number, source in enumerate(sources)
                for position in range(length_of(source))
            )
        )
        self._register = cache(self._cut)

    def _cut(self, number: int, register: int) -> ir.Value:
        source, start = self._sources[number], register * self._width
        stop = min(start + self._width, length_of(source))
        return pick(self._builder, source, range(start, stop))

    def select(self, wanted: _Wanted) -> list[ir.Value]:
        """A register for each list of indices."""
        return [self._blend(indices, self._places) for indices in wanted]

    def routed(self, wanted: _Wanted, places: _Places | None = None) -> list[ir.Value]:
        """The same by halves, in fewer shuffles that are less regular."""
        places = places or self._places
        sources = (len({places[index][0] for index in indices}) for indices in wanted)
        if len(wanted) == 1 or max(sources) <= _FEW_SOURCES:
            return [self._blend(indices, places) for indices in wanted]
        places, middle = self._packed(wanted, places), len(wanted) // 2
        return self.routed(wanted[:middle], places) + self.routed(wanted[middle:], places)

    def _packed(self, wanted: _Wanted, places: _Places) -> _Places:
        """Where the wanted elements are, once pairs of registers have been put into one."""
        held, users = defaultdict[_Key, set[int]](set), defaultdict[_Key, set[int]](set)
        for number, indices in enumerate(wanted):
            for index in indices:
                held[places[index][0]].add(index)
                users[places[index][0]].add(number)
        places = {index: places[index] for each in held.values() for index in each}
        savings = {(a, b): len(users[a] & users[b]) - 1 for a, b in combinations(held, 2)}
        for a, b in sorted(savings, key=savings.__getitem__, reverse=True):
            both = sorted(held[a] | held[b])
            if savings[a, b] > 0 and held[a] and held[b] and len(both) <= self._width:
                spare = both[-1:] * ((1 << ceil_log2(len(both))) - len(both))
                self._sources.append(self._blend(both + spare, places))
                places |= {x: ((len(self._sources) - 1, 0), lane) for lane, x in enumerate(both)}
                held[a] = held[b] = set()
        return places

    def _blend(self, indices: Sequence[int], places: _Places) -> ir.Value:
        drawn: dict[_Key, list[int]] = {}
        for position, index in enumerate(indices):
            key, lane = places[index]
            drawn.setdefault(key, [ANY] * len(indices))[position] = lane
        parts = [_Part(self._register(*key), lanes) for key, lanes in drawn.items()]
        while len(parts) > 1:
            parts = [*parts[2:], self._merge(*parts[:2])]
        return pick(self._builder, *parts[0])

    def _merge(self, first: _Part, second: _Part) -> _Part:
        if first.vector.type != second.vector.type:
            first, second = (
                _Part(pick(self._builder, *part), _in_place(part.indices))
                for part in (first, second)
            )
        offset, pairs = length_of(first.vector), zip(first.indices, second.indices, strict=True)
        mask = [mine if theirs == ANY else offset + theirs for mine, theirs in pairs]
        return _Part(pick(self._builder, first.vector, mask, second.vector), _in_place(mask))


def _in_place(indices: Sequence[int]) -> list[int]:
    return [ANY if index == ANY else position for position, index in enumerate(indices)]


def _padded_transpose(indices: Sequence[int], width: int) -> list[list[int]] | None:
    """Of 13 x 32, say: the indices that pad it to 16 x 32, transpose that, and crop it again."""
    columns = indices[1] if len(indices) > 1 and indices[0] == 0 else 0
    if columns < 2 or len(indices) % columns:
        return None
    numbers = np.arange(len(indices)).reshape(-1, columns)
    shape = [1 << (side - 1).bit_length() for side in numbers.shape]
    padded = np.pad(numbers, [(0, more) for more in np.subtract(shape, numbers.shape)], "edge")
    drawn_on = min(*numbers.shape, width)
    is_shorter = (drawn_on - 1).bit_length() * padded.size / numbers.size + 2 < drawn_on
    if padded.size == numbers.size or not is_shorter or list(indices) != [*numbers.T.flat]:
        return None
    places = np.arange(padded.size)
    cropped = places.reshape(shape[::-1])[:columns, : len(numbers)]
    return [x.ravel().tolist() for x in (padded, places.reshape(shape).T, cropped)]


def _bits_of(indices: Sequence[int]) -> list[int] | None:
    """Of a transpose: the worth that each bit of a result's number has in the source's."""
    wanted = [indices[1 << bit] for bit in range(ceil_log2(len(indices)))]
    is_transpose = sorted(wanted) == [1 << bit for bit in range(len(wanted))]
    return wanted if is_transpose and _numbers(wanted) == list(indices) else None


def _packing(indices: Sequence[int], given: Sequence[int], width: int, segment: int) -> list[int]:
    """The order in which a transpose's short sources fill registers, or else nothing.

    Loads put them side by side at no cost, which saves the rounds that cross segments.
    """
    length = given[0]
    is_short = segment <= length < width and set(given) == {length} and sum(given) == len(indices)
    if not (is_short and (wanted := _bits_of(indices))):
        return []
    low, inner = ceil_log2(length), ceil_log2(width)
    entering = [bit for bit in wanted[:inner] if bit >= length][low - inner :]
    return _numbers([*dict.fromkeys([*sorted(wanted)[:low], *entering, *sorted(wanted)])])


def _rounds(indices: Sequence[int], width: int, segment: int) -> Iterator[list[int]]:
    """Of a transpose: the indices that the registers hold after each round but the last."""
    if not (wanted := _bits_of(indices)):
        return
    bits, inner, low = sorted(wanted), ceil_log2(width), ceil_log2(segment)
    entering = [bit for bit in (*wanted[:low][::-1], *wanted[low:inner]) if bit >= width]
    for bit in entering[:-1]:
        spare = [place for place in range(inner) if bits[place] not in wanted[:inner]]
        leaving = max(spare, key=lambda place: (place < low, place))
        bits[bits.index(bit)], bits[leaving] = bits[leaving], bit
        if leaving < low:  # Two registers are interleaved, which puts the new bit lowest.
            bits.insert(0, bits.pop(leaving))
        yield _numbers(bits)


def _numbers(bits: Sequence[int]) -> list[int]:
    """Counts, with these as the worth of each bit."""
    numbers = [0]
    for bit in bits:
        numbers += [number + bit for number in numbers]
    return numbers


def resized(builder: Builder, value: ir.Value, length: int) -> ir.Value:
    """Its first lanes. Any more repeat the last, so they can meet no value that others do not."""
    if (own := length_of(value)) == length:
        return value
    if own == 1:
        return splat(builder, value, length)
    if length == 1:
        return extract(builder, value, 0)
    return pick(builder, value, [min(lane, own - 1) for lane in range(length)])
