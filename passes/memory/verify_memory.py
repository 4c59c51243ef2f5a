"""Proves a plan of memory safe, from the IR alone. It shares no reasoning with `plan-memory`.

A tenant is a tensor together with the pieces that were joined into it and the versions that it
updated. It has one place, which it holds from the first kernel that touches it to the last, or to
the end if it is returned. Tenants may share bytes only at different times, or during the one kernel
that last reads one and first writes the other. There, tiles run in any order and so do threads, so
every element that is both read and written must be one thread's own, read before it is written.

Where a tenant of the arena has a symbolic start or size, a slot starts. Each slot is proved to hold
its tenants at all sizes. Two of them then share bytes only if they do at the hints.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise, product
from math import inf, prod
from typing import NamedTuple

from ...dialects.algebra.index import Index
from ...dialects.algebra.index_map import IndexMap, dims_of
from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.algebra.size import (
    Derived,
    Polynomial,
    Size,
    ceil_div,
    hint,
    is_at_least,
    is_symbolic,
    known_divisor,
    sort_key,
    terms_of,
)
from ...dialects.layout import piece_layouts
from ...dialects.support.attributes import from_attribute
from ...dialects.support.diagnostics import error_at
from ...dialects.support.elements import element_bytes
from ...dialects.support.entry import (
    ARGUMENTS,
    DONATED,
    RESULTS,
    REUSES,
    TEMP_BYTES,
    entry_function,
    signature_attributes,
)
from ...dialects.support.mlir import ir
from ...dialects.support.ops import (
    body_of,
    defining_op,
    name_of,
    nested_ops,
    shape_of,
    terminator_of,
)
from ...dialects.tile import (
    indices_of,
    layout_name,
    offsets_of,
    overreaches,
    reached_buffers,
    stage_of,
    updates_of,
)
from ..analysis.graph import HOST_OPS, JOIN, VIEW, is_call, is_stored_constant
from ..analysis.layouts import Layouts
from ..support.base import Pass
from .arena import ALIGNMENT


@dataclass(frozen=True)
class VerifyMemory(Pass):
    """Checks that in the plan of memory no write can overtake a read, whatever the tile order."""

    name = "verify-memory"

    def run(self, module: ir.Module) -> None:
        function = entry_function(module)
        if TEMP_BYTES not in function.attributes:
            raise error_at(function, "this function has no plan of memory", "run plan-memory first")
        plan = _Plan(function)
        plan.check_places()
        plan.check_slots()
        plan.check_versions()
        plan.check_sharing()
        plan.check_bounds()


def _require(condition: object, op: ir.OpView, problem: str) -> None:
    if not condition:
        raise error_at(op, f"the plan of memory is unsafe: {problem}")


class _Place(NamedTuple):
    space: str
    position: Size

    def __str__(self) -> str:
        return f"{self.space} {self.position}"

    @property
    def allocation(self) -> object:
        return self.space if self.space == "arena" else self

    @property
    def start(self) -> Size:
        return self.position if self.space == "arena" else 0


@dataclass(eq=False)
class _Tenant:
    size: Size
    place: _Place | None = None
    first: float = inf
    last: float = -inf

    def hold(self, step: float) -> None:
        self.first, self.last = min(self.first, step), max(self.last, step)

    @property
    def start(self) -> Size:
        return self.place.start if self.place else 0

    @cached_property
    def stretch(self) -> range:
        """Its bytes at the hints, once it has its place. It may be empty only there."""
        return range(hint(self.start), hint(self.start) + max(hint(self.size), 1))


class _Access(NamedTuple):
    op: ir.OpView
    tensor: ir.Value
    time: int
    """Its place in the kernel's text."""

    @property
    def is_store(self) -> bool:
        return name_of(self.op) == "tile.store"

    @property
    def tile(self) -> ir.Value:
        return self.op.operands[0] if self.is_store else self.op.result

    @property
    def address(self) -> Index | None:
        """None if that map is not all of it."""
        if offsets_of(self.op) or "table" in self.op.attributes:
            return None
        return indices_of(self.op, "address", stage_of(self.op).space)[0]


class _Plan:
    def __init__(self, function: ir.OpView) -> None:
        self.function, self.block, self.layouts = function, body_of(function), Layouts(function)
        self.steps = [op for op in self.block if name_of(op) in ("tile.kernel", *HOST_OPS)]
        self.arena_bytes = from_attribute(function.attributes[TEMP_BYTES])
        self._accesses = cache(self._find_accesses)
        self.tenants: dict[ir.Value, _Tenant] = {}
        for op in reversed(list(self.block)):
            for part, whole, layout in self._parts(op):
                _require(part not in self.tenants, op, "a tensor would lie in two others")
                _require(
                    self._is_at(part, layout), op, "an operand is not its window of the result"
                )
                self.tenants[part] = self._tenant(whole)

    def check_places(self) -> None:
        """Everything is where its users expect it, and only what may be written is."""
        function, end = self.function, terminator_of(self.block)
        constants = [op.result for op in self.block if is_stored_constant(op)]
        for space, values in ("input", self.block.arguments), ("constant", constants):
            for position, value in enumerate(values):
                self._settle(value, _Place(space, position), function).hold(-1)
        donated = [DONATED in entry for entry in signature_attributes(function, ARGUMENTS)]
        writable: dict[_Place, ir.Value] = {}
        for position, entry in enumerate(signature_attributes(function, RESULTS)):
            place, value = _Place("output", position), end.operands[position]
            if REUSES in entry:
                place = _Place("input", donor := from_attribute(entry[REUSES]))
                is_donor = donor in range(len(donated)) and donated[donor]
                _require(is_donor, function, "a result reuses an argument that is not donated")
                given = self.block.arguments[donor]
                alike = given.type == value.type and self._is_at(value, self.layouts[given])
                _require(alike, function, "a result reuses an argument of another type or layout")
            writable[place] = value
            self._settle(value, place, end).hold(len(self.steps))
        for step, op in enumerate(self.steps):
            self._check_buffers(op, step, writable)

    def check_slots(self) -> None:
        tenants = [t for t in self._placed() if t.place and t.place.space == "arena"]
        starts = {t.start for t in tenants if is_symbolic(t.start) or is_symbolic(t.size)}
        edges = [*sorted(starts, key=sort_key), self.arena_bytes]
        rooms = {start: end - start for start, end in pairwise(edges)}
        are_rising = all(hint(room) > 0 and _holds(room, 0) for room in rooms.values())
        _require(are_rising and _holds(edges[0], 0), self.function, "its slots may overlap")
        for tenant in tenants:
            room = rooms.get(tenant.start, edges[0] - tenant.start)
            _require(_holds(room, tenant.size), self.function, "a buffer may outgrow its slot")

    def check_versions(self) -> None:
        """Once a tensor is being updated, nothing may look at it."""
        gone = set[ir.Value]()
        for op in (*self.steps, terminator_of(self.block)):
            updated = [base for base, _ in updates_of(op)]
            uses = Counter(map(_viewed, op.operands)) if gone or updated else Counter()
            _require(gone.isdisjoint(uses), op, "it uses a tensor that was updated in place")
            for base in updated:
                is_read = any(a.tensor == base for a in self._accesses(op)[self.tenants[base]])
                _require(uses[base] == 1 and not is_read, op, "it reads the tensor that it updates")
                gone.add(base)

    def check_sharing(self) -> None:
        """Tenants move in one by one, and each must be able to evict those whose bytes it takes."""
        occupants = defaultdict[object, list[_Tenant]](list)
        for new in sorted(self._placed(), key=lambda tenant: tenant.first):
            row = occupants[new.place and new.place.allocation]
            low = bisect_right(row, new.stretch.start, key=lambda tenant: tenant.stretch.stop)
            high = bisect_left(row, new.stretch.stop, key=lambda tenant: tenant.stretch.start)
            for old in row[low:high]:
                if old.last >= new.first:
                    self._check_handover(old, new)
            row[low:high] = [new]

    def check_bounds(self) -> None:
        """No store whose address is known reaches past its buffer, at the hints."""
        for op in self.steps:
            for tenant, accesses in self._accesses(op).items():
                for access in accesses:
                    if access.is_store and (address := access.address) is not None:
                        size = element_bytes(access.tensor.type.element_type)
                        room = hint(tenant.size)
                        inside = (not room and is_symbolic(tenant.size)) or all(
                            0 <= at * size < room for at in _extremes(address)
                        )
                        _require(inside, access.op, "this store reaches outside its buffer")

    def _placed(self) -> list[_Tenant]:
        return [t for t in dict.fromkeys(self.tenants.values()) if t.size != 0 and t.place]

    def _check_handover(self, old: _Tenant, new: _Tenant) -> None:
        op = self.steps[int(new.first)]
        _require(old.first < new.first, op, "two of its results share memory")
        _require(old.last == new.first, op, "it overwrites a tensor that is still needed")
        is_whole = (old.start, old.size) == (new.start, new.size) and not is_call(op)
        _require(is_whole, op, "a result overlaps an operand")
        accesses = self._accesses(op)
        for before, store in product(accesses[old], accesses[new]):
            _require(not before.is_store, op, "two of its results share memory")
            hazard = _hazard(before, store)
            _require(not hazard, store.op, f"this store can overtake a load, {hazard}")

    def _check_buffers(self, op: ir.OpView, step: int, writable: Mapping[_Place, ir.Value]) -> None:
        values, results = [*op.operands, *op.results], set(op.results)
        buffers = from_attribute(op.attributes["buffers"]) if "buffers" in op.attributes else ()
        is_listed = isinstance(buffers, tuple) and len(buffers) == len(values)
        is_listed = is_listed and all(map(_is_buffer, buffers))
        _require(is_listed, op, "it needs a space, a position and a size for each of its tensors")
        for value, (space, position, size) in zip(values, buffers, strict=True):
            place = _Place(space, position)
            is_written = value in results and size != 0 and space != "arena"
            _require(
                place in writable or not is_written, op, f"it writes {place}, which holds no result"
            )
            tenant = self._settle(_viewed(value), place, op)
            if is_written and tenant is not (owner := self._tenant(writable[place])):
                result = writable[place]
                dense = prod(shape_of(result)) * element_bytes(result.type.element_type)
                has_room = is_at_least(owner.size, size) and owner.size == dense
                _require(has_room, op, f"a temporary would write outside the elements of {place}")
            tenant.hold(step)
            _require(size == tenant.size, op, f"a buffer of {tenant.size} bytes is given {size}")
            if space == "arena":
                is_inside = 0 <= hint(position) <= hint(self.arena_bytes - size)
                is_aligned = known_divisor(position) % ALIGNMENT == 0
                _require(
                    is_inside and is_aligned, op, "a buffer is misaligned, or outside the arena"
                )

    def _parts(self, op: ir.OpView) -> Iterator[tuple[ir.Value, ir.Value, MemoryLayout]]:
        """The operands that lie in a result, and where."""
        for base, result in updates_of(op):
            yield base, result, self.layouts[result]
        if name_of(op) == JOIN:
            # Windows of a layout that does not overlap itself are disjoint.
            whole = self.layouts[op.result]
            _require(whole.is_strided and whole.is_injective, op, "its windows could overlap")
            for piece, window in zip(op.operands, piece_layouts(op, whole), strict=True):
                yield piece, op.result, window

    def _is_at(self, value: ir.Value, layout: MemoryLayout) -> bool:
        point = IndexMap.identity(shape_of(value)).results
        return self.layouts[value].address(point) == layout.address(point)

    def _tenant(self, value: ir.Value) -> _Tenant:
        if value not in self.tenants:
            size = self.layouts[value].footprint * element_bytes(value.type.element_type)
            self.tenants[value] = _Tenant(size)
        return self.tenants[value]

    def _settle(self, value: ir.Value, place: _Place, op: ir.OpView) -> _Tenant:
        tenant = self._tenant(value)
        tenant.place = known = tenant.place or place
        _require(known == place or tenant.size == 0, op, f"a tensor is at {place}, and at {known}")
        return tenant

    def _find_accesses(self, kernel: ir.OpView) -> dict[_Tenant, list[_Access]]:
        tensors, found = [*kernel.operands, *kernel.results], defaultdict(list)
        for time, op in enumerate(nested_ops(kernel)):
            if name_of(op) in ("tile.load", "tile.store"):
                for tensor in tensors[reached_buffers(op)]:
                    found[self.tenants[_viewed(tensor)]].append(_Access(op, tensor, time))
        return found


def _viewed(value: ir.Value) -> ir.Value:
    while (op := defining_op(value)) is not None and name_of(op) == VIEW:
        value = op.source
    return value


def _extremes(address: Index) -> Iterator[int]:
    """Its values at two opposite corners: its least and its greatest, unless it has divisions."""
    lasts = {dim: hint(dim.extent) - 1 for dim in address.dims}
    for sign in (-1, 1) if min(lasts.values(), default=0) >= 0 else ():
        corner = {dim: last * (sign * hint(address.slope(dim)) >= 0) for dim, last in lasts.items()}
        yield hint(address.evaluate(corner))


def _holds(room: Size, size: Size) -> bool:
    """Whether that is proved. A room that is the larger of two holds what either does."""
    match terms_of(room):
        case [((Derived("max") as larger,), scale)] if scale > 0:
            if any(_holds(either * scale, size) for either in larger):
                return True
    in_units = room // ALIGNMENT, ceil_div(size, ALIGNMENT)
    return is_at_least(room, size) or is_at_least(*in_units)


def _is_buffer(entry: object) -> bool:
    match entry:
        case (
            "input" | "output" | "constant" | "arena",
            int() | Polynomial(),
            int() | Polynomial(),
        ):
            return True
    return False


def _hazard(load: _Access, store: _Access) -> str | None:
    """Why a store might write an element before a load of the same memory has read it."""
    read, written = load.address, store.address
    if read is None or written is None:
        return "because data or a table decides an address"
    if load.tile.type.element_type != store.tile.type.element_type:
        return "which reads elements of another type"
    if any(
        is_at_least(a.bounds[0], b.bounds[1] + 1) for a, b in ((read, written), (written, read))
    ):
        return None
    if (stage := stage_of(load.op)) != stage_of(store.op):
        return "which is in another stage"
    if read != written:
        return "which reads another address"
    if overreaches(load.op):
        return "which reads the elements beside its own too"
    steps = [abs(read.slope(dim)) for dim in dims_of(stage.space)]
    if any(read.divisions()) or not MemoryLayout.strided(stage.space, steps).is_injective:
        return "because several points may have one address"
    reader, writer = (stage.tile_layouts[layout_name(access.tile)] for access in (load, store))
    if (reader.axes, reader.thread) != (writer.axes, writer.thread):
        return "which another thread does"
    if 0 in reader.thread.images and _leaves_its_thread(load.tile, stage):
        return "which a second thread repeats and passes on"
    return "which comes after it" if store.time < load.time else None


def _leaves_its_thread(tile: ir.Value, stage: ir.OpView) -> bool:
    """If not, a late copy is harmless: of threads that hold the same elements, only one stores."""
    reached = {tile}
    for op in nested_ops(stage):
        if not reached.isdisjoint(op.operands):
            if name_of(op) in ("tile.convert", "tile.reduce"):
                return True
            reached.update(op.results)
            if name_of(op) == "tile.yield":
                reached.update(op.parent.results)
            elif name_of(op) == "tile.loop":
                reached.update(body_of(op).arguments)
    return False
