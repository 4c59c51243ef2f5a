"""Loading and storing vector tiles.

An address is split into a scalar, which loops move, and a constant for each lane. Sorted, those
constants show the runs of memory to move, and the shuffle between the runs and the tile. That one
rule covers contiguous, reversed, strided, interleaved and transposed accesses.

The split may not hold everywhere: a remainder may wrap between two lanes, or a guard may fail at
the end of a buffer. A test then leads to a loop over the lanes, which can do any access.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ....dialects.algebra.index import Index
from ....dialects.algebra.index_map import linearize
from ....dialects.layout import REPLACE
from ....dialects.support.elements import element_bytes, integer
from ....dialects.support.memo import memoized
from ....dialects.support.mlir import ir
from ....dialects.support.ops import create
from ...kernel_ir.stage import size_of
from ...kernel_ir.tables import member_and_place
from ...kernel_ir.terms import BufferRef
from .function import KernelFunction, Values
from .lane_split import Split, split
from .shuffles import length_of, rearrange
from .vector_tile import Box, Numbers, VectorTile, gather, piece_types, spread

WIDEST_GAP = 4
"""A load reads the elements between two that it wants, if those are no further apart."""


@memoized
def _runs(steps: frozenset[int], gap: int, width: int) -> list[range]:
    """In order, and none longer than a register. The last of a stretch may overlap another."""
    wanted, runs = np.array(sorted(steps)), []
    for stretch in np.split(wanted, np.flatnonzero(np.diff(wanted) > gap) + 1):
        first, stop = int(stretch[0]), int(stretch[-1]) + 1
        longest = width
        if stop - first < width and (stop - first).bit_count() > 2:  # LLVM takes one for each bit.
            longest = 1 << (stop - first).bit_length() - 1
        for start in range(first, stop, longest):
            length = 1 << (min(longest, stop - start) - 1).bit_length()
            runs.append(range(max(first, min(start, stop - length)), min(start + length, stop)))
    return runs


def pointer_to(
    function: KernelFunction, buffer: BufferRef, element: ir.Type, address: Index
) -> ir.Value:
    builder, pitch = function.builder, buffer.pitch
    member, place = member_and_place(address, pitch) if pitch else (None, address)
    start = function.pointer(buffer, member and builder.index(member))
    return builder.advance(start, place, element_bytes(element))


@dataclass(frozen=True)
class Transfer:
    """One access to a buffer, for each point of a box."""

    function: KernelFunction
    buffer: BufferRef
    element: ir.Type
    address: Index
    box: Box
    offset: VectorTile | None = None
    """What data adds to the address."""

    def load(self, guards: Sequence[Index] = ()) -> VectorTile:
        """Where a guard is negative, a lane gets any value, and no foreign memory is read."""
        if not (self.box or guards or self.offset):
            return self._from_words([self._read(self._pointer(self.address), 1)])
        active, moving = self._every_lane, []
        for guard in (split(guard, self.box) for guard in guards):
            if guard.scalar.is_constant and guard.is_numeric and not guard.scalar.sizes:
                active &= guard.scalar.constant + guard.steps >= 0
            else:
                moving.append(guard)
        if not active.any():
            return self._from_words(self._zeros())
        # Each must hold for the guard to hold in any lane. A ragged one may split the lanes.
        for_any = [g.scalar + int(g.steps[active].max()) for g in moving if g.is_numeric]
        ragged = [g for g in moving if not g.is_numeric or np.ptp(g.steps[active])]

        def read() -> Values:
            return self.function.either(
                self._is_regular(active, ragged),
                lambda: self._load_runs(active),
                lambda: self._load_each(guards),
                self._word_types,
            )

        return self._from_words(self.function.either(for_any, read, self._zeros, self._word_types))

    def store(self, value: VectorTile, combine: str = REPLACE) -> None:
        """Nothing is touched where the offset is negative. `combine` is as on a layout.update."""
        words = self._to_words(spread(self.function, value, self.box).pieces)

        def write() -> Values:
            return self._store_runs(
                self._combined(combine, lambda: self._load_runs(self._every_lane), words)
            )

        self.function.either(
            self._is_regular(self._every_lane, ()),
            lambda: self._unless_negative(self._scalar_offset(), write),
            lambda: self._store_each(words, combine),
            (),
        )

    def _combined(self, combine: str, read_old: Callable[[], Values], new: Values) -> Values:
        if combine == REPLACE:
            return new
        builder, old = self.function.builder, read_old()
        if self.element == builder.i1:
            old = [builder.op("arith.extui", [builder.is_true(x)], x.type) for x in old]
        return [builder.arith(combine, *pair) for pair in zip(old, new, strict=True)]

    @property
    def _every_lane(self) -> Any:
        return np.ones(size_of(self.box), bool)

    @cached_property
    def _split(self) -> Split:
        return split(self.address, self.box)

    def _is_regular(self, active: Any, ragged: Sequence[Split]) -> list[Index]:
        """The conditions under which whole runs may be moved."""
        if self.offset and self.offset.box:
            return [Index.of(-1)]
        conditions = self._split.conditions
        if ragged and self.buffer.is_dense and not self.offset:
            # Lanes whose guards fail may as well read the buffer's other elements.
            firsts, lasts = self._split.ends(active)
            return [*conditions, *firsts, *(self.buffer.elements - 1 - last for last in lasts)]
        return [*conditions, *(x for guard in ragged for x in guard.at_least_zero(active))]

    def _load_runs(self, active: Any) -> Values:
        steps, vectors, places = self._split.steps, list[ir.Value](), dict[int, int]()
        for run in self._runs(steps[active], WIDEST_GAP):
            start = sum(map(length_of, vectors))
            places = {step: start + step - run.start for step in run} | places
            vectors.append(self._read(self._start_of(run), len(run)))
        spare = sum(map(length_of, vectors))
        if not active.all():
            vectors.append(self.function.builder.zero(self._word))
        indices = np.where(active, [places.get(step, spare) for step in steps.tolist()], spare)
        return gather(self.function, vectors, indices, self.box).pieces

    def _store_runs(self, words: Values) -> Values:
        function, steps = self.function, self._split.steps
        runs, places = self._runs(steps, 1), {step: n for n, step in enumerate(steps.tolist())}
        if self.box:
            indices, lengths = [places[step] for run in runs for step in run], [*map(len, runs)]
            words = rearrange(function.builder, words, indices, lengths, function.cpu)
        for run, vector in zip(runs, words, strict=True):
            self._write(vector, self._start_of(run))
        return []

    def _start_of(self, run: range) -> ir.Value:
        return self._pointer(self._split.at(run.start), self._scalar_offset())

    def _runs(self, steps: Numbers, gap: int) -> list[range]:
        return _runs(frozenset(steps.tolist()), gap, self.function.cpu.vector_bytes // self._size)

    def _load_each(self, guards: Sequence[Index]) -> Values:
        slot = self._slot("values", self.element)

        def move(offset: ir.Value | None) -> Values:
            def copy() -> Values:
                return slot._write_own(self._read(self._pointer(self.address, offset), 1))

            return self.function.either(guards, copy, list, ())

        if guards:
            slot._store_runs(self._zeros())
        self._for_each_lane(move)
        return slot._load_runs(self._every_lane)

    def _store_each(self, words: Values, combine: str) -> Values:
        slot = self._slot("values", self.element)
        slot._store_runs(words)

        def move(offset: ir.Value | None) -> Values:
            def copy() -> Values:
                new, place = slot._read_own(), self._pointer(self.address, offset)
                [word] = self._combined(combine, lambda: [self._read(place, 1)], [new])
                return self._write(word, place)

            return self._unless_negative(offset, copy)

        return self._for_each_lane(move)

    def _for_each_lane(self, move: Callable[[ir.Value | None], Values]) -> Values:
        """A loop in which the lanes are counters. `move` is given its lane's offset."""
        loops = self.function.builder.loops
        if not (self.offset and self.offset.box):
            return loops(self.box, [], lambda _: move(self._scalar_offset()))
        offsets = self._slot("offsets", self.offset.element)
        offsets.store(self.offset)
        return loops(self.box, [], lambda _: move(offsets._read_own()))

    def _scalar_offset(self) -> ir.Value | None:
        builder = self.function.builder
        return self.offset and builder.op("arith.index_cast", self.offset.pieces, builder.i64)

    def _unless_negative(self, offset: ir.Value | None, write: Callable[[], Values]) -> Values:
        if offset is None:
            return write()
        return self.function.builder.branch(
            self.function.builder.compare("sge", offset, 0), write, list
        )

    def _slot(self, purpose: str, element: ir.Type) -> "Transfer":
        address = linearize([*map(Index.of, self.box)], [lane.extent for lane in self.box])
        buffer = self.function.slot(purpose, size_of(self.box))
        return Transfer(self.function, buffer, element, address, self.box)

    def _read_own(self) -> ir.Value:
        return self._read(self._pointer(self.address), 1)

    def _write_own(self, word: ir.Value) -> Values:
        return self._write(word, self._pointer(self.address))

    def _pointer(self, address: Index, offset: ir.Value | None = None) -> ir.Value:
        pointer = pointer_to(self.function, self.buffer, self.element, address)
        advance = self.function.builder.advance
        return pointer if offset is None else advance(pointer, offset, self._size)

    def _read(self, pointer: ir.Value, length: int) -> ir.Value:
        type = ir.VectorType.get([length], self._word) if length > 1 else self._word
        fixed = {"invariant": ir.UnitAttr.get()} if self.function.is_read_only(self.buffer) else {}
        # Weights mapped from a safetensors file start wherever its header ends.
        alignment = 1 if self.function.cpu.loads_anywhere else self._size
        return create("llvm.load", [pointer], [type], alignment=alignment, **fixed).result

    def _write(self, words: ir.Value, pointer: ir.Value) -> Values:
        create("llvm.store", [words, pointer], alignment=self._size)
        return []

    @property
    def _size(self) -> int:
        return element_bytes(self.element)

    @cached_property
    def _word(self) -> ir.Type:
        """What memory holds: an integer, unless the processor has this type of float."""
        is_native = isinstance(self.element, ir.F32Type | ir.F64Type)
        return self.element if is_native else integer(8 * self._size)

    @property
    def _word_types(self) -> list[ir.Type]:
        return piece_types(self.box, self._word)

    def _zeros(self) -> Values:
        return [self.function.builder.zero(type) for type in self._word_types]

    def _from_words(self, words: Values) -> VectorTile:
        return VectorTile(self.box, self._cast(words, self.element))

    def _to_words(self, pieces: Values) -> Values:
        return self._cast(pieces, self._word)

    def _cast(self, pieces: Values, element: ir.Type) -> Values:
        if self._word == self.element:
            return pieces
        builder = self.function.builder
        if element == builder.i1:
            return [*map(builder.is_true, pieces)]
        casts = {"index": "arith.index_cast", "i1": "arith.extui"}
        name = casts.get(str(self.element), "arith.bitcast")
        pairs = zip(pieces, piece_types(self.box, element), strict=True)
        return [builder.op(name, [piece], type) for piece, type in pairs]
