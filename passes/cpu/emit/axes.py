"""The loops of a step, and the lanes along each.

Dimensions that every index treats as one are an axis, so rows of 10 in 32 groups are one run of
320. Each access then asks for enough lanes along its direction to fill a register, taking short
axes whole. The box is the least that grants them all. That is 8 lanes for a plain loop, 8 by 8 for
a transpose, and 8 by 3 for pixels. If it is small, it is widened to keep several vectors in flight.
"""

from collections.abc import Mapping, Sequence
from itertools import permutations
from math import gcd, prod
from typing import NamedTuple

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.linear_layout import ceil_log2
from ....dialects.algebra.size import Size, is_long, limits
from ....dialects.targets.processors import Processor
from ...kernel_ir.accesses import Access, Tile, accesses_of
from ...kernel_ir.stage import Stage
from ...kernel_ir.terms import Test
from ..schedule.cost import FEW_GATHERS, leading_access, vector_instructions
from ..schedule.crowding import crowded_load
from .transfers import WIDEST_GAP

_FEW_PIECES = 4
_SHORT = 16
_THIN_BYTES = 16
"""A longer run is worth a load and a store of its own."""
_LONGEST_JOIN = 1024
"""In bytes, of a row that is one box. Its code grows with it."""
_ROWS_ABREAST, _LONG_ROW_BYTES, _SHORT_ROW_BOXES = 4, 4096, 16
_TRANSPOSED_REGISTERS = 16
"""A larger box would leave none for its shuffles."""
_HEAVY = 24
"""With more instructions a vector than this, arithmetic needs the registers and hides latency."""


class LoopAxis(NamedTuple):
    dim: Dim
    """Its fastest dimension, whose coordinate runs on through the others."""
    length: Size
    is_reduced: bool

    @property
    def extent(self) -> int:
        """Its length in a whole tile."""
        return limits(self.length)[1]


Counts = dict[LoopAxis, int]


def axes_of(step: Stage, tile: Tile) -> list[LoopAxis]:
    """In the order of the loops, outermost first. They follow the largest access to memory."""
    axes = [
        LoopAxis(dim, tile[dim], dim in step.reduced) for dim in step.dims if is_long(tile[dim])
    ]
    scales = [dict(index.terms) for index in step.indices]

    def runs_on(outer: LoopAxis, inner: LoopAxis) -> bool:
        if outer.is_reduced != inner.is_reduced or (inner.is_reduced and step.is_sequential):
            return False
        return all(s.get(outer.dim, 0) == s.get(inner.dim, 0) * inner.length for s in scales)

    while pair := next((pair for pair in permutations(axes, 2) if runs_on(*pair)), None):
        outer, inner = pair
        axes[axes.index(inner)] = inner._replace(length=outer.length * inner.length)
        axes.remove(outer)
    ordered = in_order(axes, _walked(step, {dim: limits(tile[dim])[1] for dim in step.dims}))
    reduced = [axis for axis in (axes if step.is_sequential else ordered) if axis.is_reduced]
    return [axis for axis in ordered if not axis.is_reduced] + reduced


def _walked(step: Stage, tile: Tile) -> Access:
    """The access that loops follow. Crowded rows cannot wait in a cache, so they lead a copy."""
    accesses = accesses_of(step)
    leader = leading_access(step, accesses)
    if step.moves_only and leader.origin.buffer.role == "scratch":
        return max(accesses, key=lambda access: access.origin.buffer.role != "scratch")
    return crowded_load(step, tile) or leader


def in_order(axes: Sequence[LoopAxis], access: Access) -> list[LoopAxis]:
    """Slowest first. Those along which the access stands still are the slowest of all."""
    return sorted(axes, key=lambda axis: (axis.dim in access.steps, -access.steps.get(axis.dim, 0)))


def choose_lanes(step: Stage, axes: Sequence[LoopAxis], cpu: Processor) -> Counts:
    """The axes of the box, slowest first."""
    chooser = _Chooser(step, axes, cpu)
    if lanes := chooser.for_many_pieces():
        return lanes
    lanes = chooser.with_more_rows(chooser.with_pieces(chooser.for_accesses()))
    lanes = chooser.with_sharers(chooser.widened(chooser.with_neighbours(lanes)))
    return {axis: lanes[axis] for axis in in_order(axes, chooser.leader) if lanes.get(axis, 1) > 1}


class _Chooser:
    def __init__(self, step: Stage, axes: Sequence[LoopAxis], cpu: Processor) -> None:
        self.step, self.cpu, self.accesses = step, cpu, accesses_of(step)
        self.leader = leading_access(step, self.accesses)
        self.is_heavy = vector_instructions((x for x in step.terms if x.dims), cpu) > _HEAVY
        gathered = frozenset[Dim]().union(*(access.gathered for access in self.accesses))
        if self.is_heavy and len([a for a in self.accesses if a.gathered]) < FEW_GATHERS:
            gathered = frozenset()  # Vector arithmetic repays gathering lane by lane.
        one_by_one = gathered.union(step.ordered, step.reduced if step.is_sequential else ())
        self.axes = [axis for axis in in_order(axes, self.leader) if axis.dim not in one_by_one]
        self.is_scalar = bool(axes) and axes[-1].dim in gathered
        widest = max(access.element_bytes for access in self.accesses)
        self.size = widest if step.moves_only else max(4, widest)
        """The bytes of a lane, as they bear on registers."""
        vector = cpu.vector_bytes // self.size
        registers = cpu.registers if step.moves_only else cpu.registers // 2
        if step.is_copy and len({tuple(access.direction[:1]) for access in self.accesses}) > 1:
            registers = min(registers, _TRANSPOSED_REGISTERS)
        self.most = vector * registers
        self.usual = vector * (2 if self.is_heavy else 4)
        """These two count the points of a box."""

    def for_many_pieces(self) -> Counts:
        """Of a concat along the rows, or else nothing. Its pieces are moved a row at a time.

        Thin ones are interleaved in registers, so many rows at a time that each has half of one.
        """
        if len(self.axes) < 2 or self.step.reduced or self.is_scalar:
            return {}
        *_, rows, columns = self.axes
        pieces = 1 + len({at for dim, at in self.step.boundaries() if dim == columns.dim})
        if pieces <= _FEW_PIECES or columns.length != columns.dim.extent:
            return {}
        row_bytes, vector = columns.extent * self.size, self.cpu.vector_bytes
        count = 1 << ceil_log2(-(-vector * pieces // (2 * row_bytes)))
        thin = vector // (4 if self.cpu.permutes(self.size) else 8)
        if row_bytes <= pieces * thin and 1 < count <= rows.extent:
            return {rows: count, columns: columns.extent} if row_bytes <= _LONGEST_JOIN else {}
        is_wide = row_bytes > pieces * _THIN_BYTES
        is_plain = is_wide and self.step.moves_only and self._all_run_along(columns)
        return {columns: min(columns.extent, vector // self.size)} if is_plain else {}

    def for_accesses(self) -> Counts:
        """If not all can have whole registers, they get less, and in the end only the leader."""
        if self.is_scalar:
            return {}
        whole = self.cpu.vector_bytes
        if self.axes and self._is_a_vector(self.axes[-1]):
            return {self.axes[-1]: self.axes[-1].extent}
        boxes = (self._granted(*each) for each in self._requests())
        lanes = next((x for x in boxes if _size(x) <= self.most), self._granted(whole, 0, True))
        if _size(lanes) > self.most:
            lanes = dict(list(lanes.items())[:1])
        if not lanes and self.axes and not self.step.moves_only:
            lanes = {self.axes[-1]: min(self.axes[-1].extent, whole // self.size)}
        return lanes

    def _requests(self) -> list[tuple[int, int, bool]]:
        """The bytes of the leader's vectors and of the others', and whether all must be full."""
        whole = self.cpu.vector_bytes
        half, quarter = whole // 2, max(8, whole // 4)
        wide = [(whole, whole), (half, whole), (half, half)]
        if self.size > 1 and crowded_load(self.step, {x.dim: x.extent for x in self.axes}):
            wide.insert(2, (quarter, whole))  # Its lines cannot wait for a second visit.
        requests = [(*widths, True) for widths in wide]
        if self.step.is_copy and self.cpu.permutes(self.size):
            narrow = [(half, quarter, True), (quarter, quarter, True)]
            ragged = [(*widths, False) for widths in wide]
            # Ragged vectors take irregular shuffles, which are cheap only for whole words.
            requests += ragged + narrow if self.size >= 4 else narrow + ragged
        return [*requests, (8, 8, True)]

    def _granted(self, own: int, theirs: int, are_full: bool) -> Counts:
        lanes = self._preferred_lanes(self.leader, own, are_full)
        last = list(lanes)[-1].dim if lanes else None
        others = [a for a in self.accesses if theirs and a is not self.leader and last in a.dims]
        for preferred in (self._preferred_lanes(access, theirs, are_full) for access in others):
            lanes |= {axis: max(count, lanes.get(axis, 1)) for axis, count in preferred.items()}
        return lanes

    def _preferred_lanes(self, access: Access, vector_bytes: int, are_full: bool) -> Counts:
        """The lanes with which an access fills vectors of this size, fastest first."""
        width = max(1, min(vector_bytes // access.element_bytes, 2 * vector_bytes // self.size))
        lanes, length = Counts(), access.element_bytes
        for axis in in_order(self.axes, access)[::-1]:
            step = access.steps.get(axis.dim, 0)
            if not 0 < step <= length * (1 if lanes or access.is_store else WIDEST_GAP):
                break
            needed = width // gcd(width, _size(lanes))
            if not are_full:  # Runs of 7 bytes would fill whole vectors only by the 64.
                needed = 1 << ceil_log2(-(-3 * width // (4 * _size(lanes))))
            is_ragged = not lanes and axis.extent % width and axis.extent < 2 * width
            if axis.extent >= needed and not (is_ragged and self._all_run_along(axis)):
                return lanes | {axis: needed}
            lanes[axis], length = axis.extent, step * axis.extent
        return lanes

    def _is_a_vector(self, axis: LoopAxis) -> bool:
        """Whether its short runs are best moved as they are, one by one, in a transpose."""
        size = axis.extent * self.size
        nexts = {tuple(access.direction[:2]) for access in self.accesses}
        is_shared = {x[:1] for x in nexts} == {(axis.dim,)} and self._all_run_along(axis)
        is_crossed = self.step.moves_only and is_shared and len(nexts) > 1
        return is_crossed and _THIN_BYTES < size < self.cpu.vector_bytes

    def _all_run_along(self, axis: LoopAxis) -> bool:
        return all(a.steps.get(axis.dim, 0) <= a.element_bytes for a in self.accesses)

    def with_pieces(self, lanes: Counts) -> Counts:
        """An axis that picks among a few pieces is taken whole, so that no test is left.

        So is a short one along which an address jumps, as in a roll. Most of its boxes would
        otherwise hold a jump at a place that is not known, and go lane by lane.
        """
        tested = [term.dims for term in self.step.terms if isinstance(term, Test)]
        divided = [x.operand.dims for a in self.accesses for x in a.address.divisions()]
        for axis in self.axes:
            whole = lanes | {axis: axis.extent}
            is_few = axis.extent <= _FEW_PIECES and {axis.dim} in tested
            jumps = axis in lanes and axis.extent <= _SHORT and {axis.dim} in divided
            if (is_few or jumps) and axis.length == axis.dim.extent and _size(whole) <= self.most:
                lanes = whole
        return lanes

    def with_more_rows(self, lanes: Counts) -> Counts:
        """A light fold waits for memory, which serves several long rows faster than one.

        Short rows share the shuffles that bring their lanes together.
        """
        rows = [axis for axis in self.axes if not axis.is_reduced and axis.dim in self.leader.dims]
        if not (rows and lanes and all(axis.is_reduced for axis in lanes)) or self.is_heavy:
            return lanes
        length = prod(axis.extent for axis in self.axes if axis.is_reduced)
        if length <= _SHORT_ROW_BOXES * _size(lanes):
            count = max(1, self.most // _size(lanes) // len(self.step.reductions))
            axis = max(reversed(rows), key=lambda axis: min(axis.extent, count))
            return lanes | {axis: 1 << min(axis.extent, count).bit_length() - 1}
        is_long = prod(axis.extent for axis in lanes) * self.leader.element_bytes >= _LONG_ROW_BYTES
        is_far = self.leader.origin.buffer.role != "scratch"
        more = lanes | {rows[-1]: min(rows[-1].extent, _ROWS_ABREAST)}
        return more if is_long and is_far and _size(more) <= self.most else lanes

    def with_neighbours(self, lanes: Counts) -> Counts:
        """Where a window is written out, the next few points have most of their loads in common."""
        addresses = {load.address for load in self.step.loads}
        for axis in (axis for axis in self.axes[::-1] if lanes and axis not in lanes):
            further = (
                x.substitute({axis.dim: Index.of(axis.dim) + 1})
                for x in addresses
                if axis.dim in x.dims
            )
            if not addresses.isdisjoint(further):
                counts = (n for n in range(7, 3, -1) if axis.extent % n == 0)
                # The sums of each point then fit one register, though its results are narrower.
                vector = self.cpu.vector_bytes // self.size
                fewer = {a: min(n, vector) for a, n in lanes.items()} if len(lanes) == 1 else lanes
                more = fewer | {axis: next(counts, min(4, axis.extent))}
                return more if _size(more) <= self.most else lanes
        return lanes

    def with_sharers(self, lanes: Counts) -> Counts:
        """The few rows that multiply one matrix go through it together, so that it is read once."""
        for axis in self.axes if lanes and self.step.reduced else ():
            whole = lanes | {axis: axis.extent}
            shares = not axis.is_reduced and axis.dim not in self.leader.dims
            if shares and _size(whole) * len(self.step.reductions) <= self.most:
                lanes = whole
        return lanes

    def widened(self, lanes: Counts) -> Counts:
        """A fold waits for its accumulators, so it takes lanes along any axis to have more."""
        others = [axis for axis in self.axes[::-1] if self.step.reduced and not axis.is_reduced]
        for axis in [*lanes, *others] if lanes else []:
            count = lanes.get(axis, 1)
            while 2 * _size(lanes) <= self.usual and _wastes_little(axis.extent, count):
                lanes = lanes | {axis: (count := 2 * count)}
        return lanes


def _wastes_little(extent: int, count: int) -> bool:
    """Whether boxes of twice as many lanes fit, and overlap about as much as those of `count`."""
    covered, more = (-(-extent // lanes) * lanes for lanes in (count, 2 * count))
    return 2 * count <= extent and more <= 1.15 * covered


def _size(counts: Mapping[LoopAxis, int]) -> int:
    return prod(counts.values())
