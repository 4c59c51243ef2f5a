"""Units: the bodies of loops and branches, as private functions beside the entry.

A unit is compiled exactly as an entry is, with its own layouts, kernels and plan of memory. So no
pass needs to know of control flow: each is shown one flat function at a time.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from .mlir import ir

UNIT = "ongrain.unit"
"""A unit attribute on such a function."""


def units_of(module: ir.Module) -> list[ir.OpView]:
    return [op for op in module.body if UNIT in op.attributes]


def kernel_prefix(function: ir.OpView) -> str:
    """Keeps the names of a unit's kernels apart from all others."""
    return f"{function.attributes['sym_name'].value}_" if UNIT in function.attributes else ""


@contextmanager
def alone(unit: ir.OpView) -> Iterator[ir.Module]:
    """Lends a unit to a module of its own, and takes back all that is in it afterwards."""
    home, own = unit.operation.parent, ir.Module.create()
    for name in home.attributes:
        own.operation.attributes[name] = home.attributes[name]
    with ir.InsertionPoint(unit):
        mark = ir.Operation.create("builtin.module", regions=1)
    own.body.append(unit)
    try:
        yield own
    finally:
        for op in list(own.body):
            op.move_before(mark)
        mark.erase()
