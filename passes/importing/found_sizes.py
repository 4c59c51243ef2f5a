"""Sizes that data decides: how a front end names one, and the selections that most come from."""

from ...dialects.algebra.index_map import Shape
from ...dialects.algebra.size import Size, hint, is_symbolic
from ...dialects.support.elements import integer
from ...dialects.support.mlir import ir
from ...dialects.support.ops import create, shape_of
from ...dialects.support.sizes import current_symbols
from ..analysis.graph import FIND
from . import tensors
from .extents import current, require_at_least


def find_size(number: ir.Value, stem: str, subject: str, usual: int) -> Size:
    """A new symbol for a tensor's one integer. Errors name the `subject`, and `usual` is a hint."""
    name = current_symbols().declare_found(stem, usual)
    scalar = tensors.convert(tensors.reshape(number, ()), integer(64))
    create(FIND, [scalar], size=name, subject=subject, layouts=[], has_effects=True)
    return current_symbols().values[name]


def running_count(mask: ir.Value) -> ir.Value:
    """How many elements of a vector are true, up to and with each."""
    [length], ones = shape_of(mask), tensors.convert(mask, integer(64))
    if length == 0:
        return ones
    window = tensors.window_along(1, 0, length, length - 1)
    return tensors.reduce_window([ones], [0], window, tensors.combining("add"))[0]


def first_places(mask: ir.Value, count: Size) -> ir.Value:
    """The positions of so many of a vector's true elements, and then -1.

    Each writes itself at its running count, and all others write outside.
    """
    [length], room = shape_of(mask), tensors.full(-1, [count], integer(64))
    if 0 in (length, count):
        return room
    counts = running_count(mask)
    slots = tensors.apply("select", mask, counts, tensors.like(0, counts))
    slots = tensors.reshape(tensors.apply("subtract", slots, tensors.like(1, slots)), (length, 1))
    return tensors.scatter(room, [0], slots, tensors.iota([length], 0), [], None, is_unique=True)


def places_where(mask: ir.Value, subject: str) -> ir.Value:
    """The positions of all a vector's true elements, in order."""
    [length], ones = shape_of(mask), tensors.convert(mask, integer(64))
    if length == 0:
        return ones
    [total] = tensors.reduce([ones], [0], [0], tensors.combining("add"))
    count = find_size(total, "count", subject, hint(length))
    if not is_symbolic(length):
        require_at_least(length, count, "since it counts some of so many elements")
    return first_places(mask, *current([count]))


def coordinates_of(places: ir.Value, shape: Shape) -> list[ir.Value]:
    """From positions in row-major order. There is one even for a scalar."""
    faster = []
    for extent in reversed(shape[1:]):
        divisor = tensors.like(extent, places)
        faster.append(tensors.apply("remainder", places, divisor))
        places = tensors.apply("divide", places, divisor)
    return [places, *reversed(faster)]
