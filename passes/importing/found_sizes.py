"""Sizes that data decides: how a front end names one, and the selections that most come from."""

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


def places_where(mask: ir.Value, subject: str) -> ir.Value:
    """The positions of a vector's true elements, in order. Each writes itself at its count."""
    [length], index = shape_of(mask), integer(64)
    if length == 0:
        return tensors.iota([0], 0)
    [total] = tensors.reduce([tensors.convert(mask, index)], [0], [0], tensors.combining("add"))
    count = find_size(total, "count", subject, hint(length))
    if not is_symbolic(length):
        require_at_least(length, count, "since it counts some of so many elements")
    [count], counts = current([count]), running_count(mask)
    slots = tensors.apply("select", mask, counts, tensors.like(0, counts))
    slots = tensors.reshape(tensors.apply("subtract", slots, tensors.like(1, slots)), (length, 1))
    room, own = tensors.full(0, [count], index), tensors.iota([length], 0)
    return tensors.scatter(room, [0], slots, own, [], None, is_unique=True)
