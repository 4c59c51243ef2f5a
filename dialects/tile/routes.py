"""The routes by which a tile goes from one layout, the writer's, to another, the reader's.

From the cheapest:

    Nothing     the layouts are equal
    Renaming    each thread holds the same elements, in other registers
    Shuffles    each warp holds the same elements
    Swizzle     through shared memory, in a linear layout, with no bank conflict
    Strides     through shared memory, for layouts that pad or merge the dimensions differently

In the IR a route is a dictionary of its fields, and of its name under `route`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import reduce
from operator import add, mul
from typing import Any, get_args

from ..algebra.index_map import Shape
from ..algebra.linear_layout import LinearLayout
from ..algebra.memory_layout import MemoryLayout
from ..algebra.swizzle import Swizzle
from ..algebra.tile_layout import TileLayout
from ..support.verification import require
from ..targets import BANK_ROW_BYTES, VECTOR_BYTES


@dataclass(frozen=True)
class Nothing:
    pass


@dataclass(frozen=True)
class Renaming:
    pass


@dataclass(frozen=True)
class Shuffles:
    """Lanes are permuted, and one bit of the position may move each way. 0 stands for none.

    Each further swap would double the selects, and by then shared memory is cheaper.
    """

    to_lanes: int
    """The bit that the writer has in registers and the reader in lanes."""
    to_registers: int
    """The bit that the writer has in lanes and the reader in registers."""


@dataclass(frozen=True)
class Strides:
    """Both fields count elements. A stride of 0 is for a tile that is a broadcast along it.

    Lanes that are 16 bytes apart, or a multiple of that, reach only a quarter of the banks with
    narrow accesses, and no padding of an odd extent helps. Rotating spreads them over the rest.
    """

    strides: Shape
    rotation: int
    """How much further each row of banks rotates its 16-byte pieces than the row before."""

    def offset(self, coordinates: Iterable[Any], element_bytes: int) -> Any:
        """In elements. The coordinates are indices, integers or arrays."""
        plain = reduce(add, map(mul, coordinates, self.strides))
        if not self.rotation:
            return plain
        piece, row = VECTOR_BYTES // element_bytes, BANK_ROW_BYTES // element_bytes
        return plain // piece * piece + (plain + plain // row * self.rotation) % piece


Route = Nothing | Renaming | Shuffles | Swizzle | Strides
_KINDS: dict[str, type[Route]] = {kind.__name__.lower(): kind for kind in get_args(Route)}


def routes_within_warps(writer: TileLayout, reader: TileLayout) -> list[Route]:
    """Those that lead from one layout to the other with no shared memory, the cheapest first."""
    if (writer.axes, writer.warp) != (reader.axes, reader.warp):
        return []
    gained, lost = reader.lane.reach & ~writer.lane.reach, writer.lane.reach & ~reader.lane.reach
    possible: dict[Route, bool] = {
        Nothing(): writer == reader,
        Renaming(): writer.lane == reader.lane,
        Shuffles(gained, lost): gained.bit_count() < 2 and lost.bit_count() < 2,
    }
    return [route for route, leads in possible.items() if leads]


def shared_bytes(route: Route, tile: Shape, element_bytes: int) -> int:
    match route:
        case Swizzle(memory):
            return memory.size * element_bytes
        case Strides(strides):
            span = MemoryLayout.strided(tile, strides).span * element_bytes
            return -(-span // VECTOR_BYTES) * VECTOR_BYTES
    return 0


def verify_route(route: Route, writer: TileLayout, reader: TileLayout, element_bytes: int) -> None:
    """Raises ValueError unless the route brings every element to where the reader wants it."""
    match route:
        case Strides(strides):
            require(len(strides) == len(writer.tile) > 0, "needs a stride for each dimension")
            kept = [
                size if stride else 1 for size, stride in zip(writer.tile, strides, strict=True)
            ]
            apart = MemoryLayout.strided(kept, strides).is_injective
            require(apart, "has strides by which elements overlap")
        case _ if writer.axes != reader.axes:
            raise ValueError("needs strides between layouts with different axes")
        case Swizzle(memory, vector):
            whole = memory.is_bijective and memory.size == writer.padded_size
            require(whole, "needs a swizzle with one place for each element")
            exists = vector.bit_count() == 1 and 0 < vector * element_bytes <= VECTOR_BYTES
            held = exists and vector <= memory.size and route.slots(writer) and route.slots(reader)
            require(held, f"cannot move vectors of {vector} on both sides of this swizzle")
        case _:
            leads = route in routes_within_warps(writer, reader)
            require(leads, "has a route that does not lead from the one layout to the other")


def route_fields(route: Route) -> dict[str, Any]:
    values = {field.name: getattr(route, field.name) for field in fields(route)}
    plain = {name: v.images if isinstance(v, LinearLayout) else v for name, v in values.items()}
    return {"route": type(route).__name__.lower(), **plain}


def route_from(given: Mapping[str, Any]) -> Route:
    """The inverse of `route_fields`. Raises ValueError if they describe no route."""
    require(given.get("route") in _KINDS, f"needs a route out of {', '.join(_KINDS)}")
    kind, values = _KINDS[given["route"]], []
    for field in fields(kind):
        value, single = given.get(field.name), field.type is int
        numbers = (value,) if single else value
        valid = isinstance(numbers, tuple) and all(type(n) is int for n in numbers)
        require(valid, f"needs {'an integer' if single else 'integers'} as its '{field.name}'")
        values.append(LinearLayout(given[field.name]) if field.type is LinearLayout else value)
    make: Any = kind
    route: Route = make(*values)
    return route
