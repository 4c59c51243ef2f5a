"""What it costs a CPU to evaluate the terms around a product: in place, or once into panels.

Costs are in cycles of one core. They rank plans, and are never reported as timings.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, inf

from ....dialects.algebra.index import Dim, Index
from ....dialects.panel import Axis
from ....dialects.support.elements import element_bytes
from ....dialects.support.mlir import ir
from ....dialects.targets.processors import Processor
from ...kernel_ir.stage import Stage, Store, size_of
from ...kernel_ir.terms import Load, Reduce, Term, postorder
from .cost import instructions_of
from .matrices import Matrices, is_packed_ahead, is_scaled

_ACCESS, _OP = 0.5, 0.4
"""For a vector, or a scalar, that is in cache."""
_PER_LANE = 1.5
"""For each element of a vector that is put together or taken apart."""
_TRANSPOSE = 2.5
"""For each vector of a square that is transposed in registers."""
_DIVISION = 2.0
_WIDEST_GAP = 4
"""Elements that are no further apart are moved in whole vectors, and shuffled."""
_CROWDED_MISS = 2.0
"""For each element, if a tile's few rows are all that is used of a line from far away."""
_CROWDING_STRIDE = 512
"""Lines that are a multiple of this apart fall into few of a cache's sets."""


@dataclass(frozen=True)
class Packing:
    across: int
    along_k: int
    """The lanes of the box that is packed at a time."""
    cycles: float
    """For each element."""


class OperandCosts:
    def __init__(self, matrices: Matrices, cpu: Processor) -> None:
        self._matrices, self._cpu, self._dims = matrices, cpu, matrices.stage.dims
        self._lanes = matrices.lanes(cpu)

    def in_place(self, operand: Term, across: Axis, is_reread: bool) -> float:
        """For each use of an element, beyond one load of it from a panel."""
        if isinstance(operand, Load) and operand.buffer.role == "handed":
            return 0
        width = self._lanes if across is Axis.N else 1
        k, cycles = self._dims[Axis.K], -_ACCESS
        if is_scaled(operand):
            operand, *parameters = operand.operands
            each_run = (x for x in postorder(parameters) if k in x.dims)
            cycles += (
                sum(self._term(x, {across: width}) for x in each_run) / self._matrices.k_extents[0]
            )
        for term in postorder([operand]):
            if k in term.dims:
                cycles += self._term(term, {across: width})
                cycles += self._striding(term, across, is_reread) if isinstance(term, Load) else 0
        return max(0, cycles) / width

    def packing(self, operand: Term, across: Axis, width: int, run: int) -> Packing:
        """The best way into panels of this width."""

        def priced(across_lanes: int, k_lanes: int) -> Packing:
            box = {across: across_lanes, Axis.K: k_lanes}
            cycles = 2 * _ACCESS + sum(self._term(term, box) for term in postorder([operand]))
            cycles += _TRANSPOSE if min(box.values()) > 1 else 0
            longest = min(self._lanes, max(box.values()))
            return Packing(across_lanes, k_lanes, cycles * longest.bit_count() / longest)

        if is_scaled(operand):  # A panel has no place for the scales.
            return Packing(1, 1, inf)
        along = self._lanes if run == self._dims[Axis.K].extent else gcd(run, self._lanes)
        boxes = (width, 1), (self._lanes if across is Axis.N else 1, along)
        return min((priced(*box) for box in boxes), key=lambda packing: packing.cycles)

    def epilogue(self, transposes: bool) -> float:
        """For each result."""
        stage = self._matrices.stage
        box = {Axis.N: self._lanes, Axis.M: self._lanes if transposes else 1}
        roots = [term for store in stage.stores for term in store.operands]
        terms = postorder(roots, stop=lambda term: isinstance(term, Reduce))
        cycles = sum(self._term(term, box) for term in terms) + _TRANSPOSE * transposes
        cycles += sum(2 * self._access([store.address], box) for store in stage.stores)
        return cycles / self._lanes

    def between(self, stage: Stage) -> float:
        """For each result, of a stage that folds them along M, and passes them on."""
        terms = [term for term in stage.terms if self._dims[Axis.M] in term.dims]
        passes = len(stage.reduction_levels) + 1

        def cycles(transposes: bool) -> float:
            box = {Axis.N: self._lanes, Axis.M: self._lanes if transposes else 1}
            return sum(self._term(term, box) for term in terms) + _TRANSPOSE * transposes

        return (min(map(cycles, (False, True))) + passes * (2 * _ACCESS + _OP)) / self._lanes

    def _term(self, term: Term, box: dict[Axis, int]) -> float:
        """For one vector of the box."""
        if isinstance(term, Reduce):
            return _ACCESS
        if is_packed_ahead(term, self._dims):  # In a panel, the steps of K lie apart.
            return _ACCESS if box.get(Axis.K, 1) == 1 else _PER_LANE * box[Axis.K]
        if term.dims == {self._dims[Axis.K]} and box.get(Axis.K, 1) == 1 and _reads_nothing(term):
            return 0  # Such as the shift that picks a nibble. It is a scalar, and often a constant.
        if not isinstance(term, Load):
            return _OP * instructions_of(term, self._cpu) * self._lanes
        lanes = [count for axis, count in box.items() if self._dims[axis] in term.dims]
        if any(self._dims[axis] in offset.dims for offset in term.operands for axis in box):
            return _PER_LANE * max(lanes)
        return self._access([term.address, *term.guards], box) + 2 * _OP * len(term.guards)

    def _access(self, indices: Sequence[Index], box: dict[Axis, int]) -> float:
        """The first index is an address, and the others are its guards."""
        axes = [axis for axis in box if box[axis] > 1 and self._dims[axis] in indices[0].dims]
        if not axes:
            return _ACCESS
        return min(self._along(indices, self._dims[axis], box[axis]) for axis in axes)

    def _along(self, indices: Sequence[Index], dim: Dim, width: int) -> float:
        width = min(width, self._lanes, dim.extent)
        lane, vector = Dim(len(Axis), width), Dim(len(Axis) + 1, -(-dim.extent // width))
        place = {dim: Index.of(vector) * width + Index.of(lane)}
        address, *guards = (index.substitute(place) for index in indices)
        gap = abs(address.slope(lane))
        cycles = width * _PER_LANE if gap > _WIDEST_GAP else _ACCESS + max(0, gap - 1)
        for division in {x for index in (address, *guards) for x in index.divisions()}:
            if {lane} < division.operand.dims:  # It may wrap, and then each lane goes alone.
                wraps = min(1, width / division.divisor)
                cycles += _DIVISION + wraps * width * (_PER_LANE + _DIVISION)
        return cycles + sum(lane in guard.dims for guard in guards)

    def _striding(self, load: Load, across: Axis, is_reread: bool) -> float:
        """Each step of K may take a line of its own, and evict one that is still needed."""
        k = self._dims[Axis.K]
        step = abs(load.address.slope(k)) * element_bytes(load.type)
        reach = step * self._matrices.k_extents[0]
        if is_packed_ahead(load, self._dims) or step <= self._cpu.line_bytes:
            return 0
        if across is Axis.M and reach > self._cpu.l2_bytes:
            return _CROWDED_MISS
        if not is_reread or reach <= self._cpu.l1_bytes:
            return _ACCESS / 8
        is_crowded = step % _CROWDING_STRIDE == 0
        return _ACCESS * (2 if across is Axis.N else 0.5) * (1 if is_crowded else 0.25)


def _reads_nothing(term: Term) -> bool:
    return not any(isinstance(part, Load | Reduce) for part in postorder([term]))


def far_loads(operand: Term, along: Axis, dims: Sequence[Dim], cpu: Processor) -> list[Load]:
    """Those of an operand that run along one of its sides, and are too large to stay in cache."""
    loads = (term for term in postorder([operand]) if isinstance(term, Load))
    return [load for load in loads if _is_far(load, dims[along], dims, cpu)]


def far_results(stage: Stage, cpu: Processor) -> list[Load | Store]:
    """The same of the epilogue's loads and stores that run along the columns."""
    loads = (load for load in stage.loads if stage.dims[Axis.K] not in load.dims)
    accesses: list[Load | Store] = [*loads, *stage.stores]
    return [x for x in accesses if _is_far(x, stage.dims[Axis.N], stage.dims, cpu)]


def _is_far(access: Load | Store, along: Dim, dims: Sequence[Dim], cpu: Processor) -> bool:
    offsets = access.operands if isinstance(access, Load) else access.offsets
    if offsets or access.buffer.pitch or access.buffer.role in ("scratch", "handed"):
        return False
    address = access.address.at_hints
    moving = address.dims - {dims[Axis.BATCH].at_hints}
    size = size_of(moving) * element_bytes(accessed_type(access))
    is_window = address.bounds[1] - address.bounds[0] + 1 < size_of(moving)
    return access.address.slope(along) == 1 and size > cpu.l2_bytes and not is_window


def accessed_type(access: Load | Store) -> ir.Type:
    return access.type if isinstance(access, Load) else access.value.type


def is_wide(load: Load, dims: Sequence[Dim]) -> bool:
    """Whether each step of K goes to another part of memory, which nothing foresees."""
    step = abs(load.address.slope(dims[Axis.K])) * element_bytes(load.type)
    return step >= _CROWDING_STRIDE and not is_packed_ahead(load, dims)
