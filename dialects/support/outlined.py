"""Outlined bodies: those of loops and branches, as private functions beside the entry.

Each is compiled exactly as an entry is, with its own layouts, kernels and plan of memory. So no
pass needs to know of control flow: each is shown one flat function at a time.
"""

from collections.abc import Generator, Iterator
from contextlib import contextmanager

from .mlir import ir

OUTLINED = "ongrain.outlined"
"""A unit attribute on such a function."""


def outlined_bodies(module: ir.Module) -> list[ir.OpView]:
    return [op for op in module.body if OUTLINED in op.attributes]


def kernel_prefix(function: ir.OpView) -> str:
    """Keeps the names of an outlined body's kernels apart from all others."""
    return f"{function.attributes['sym_name'].value}_" if OUTLINED in function.attributes else ""


def each_function(module: ir.Module) -> Generator[ir.Module, None, None]:
    """A module for each outlined body in turn, and then the entry's. Close it to stop early."""
    for body in outlined_bodies(module):
        with _alone(body) as own:
            yield own
    yield module


@contextmanager
def _alone(body: ir.OpView) -> Iterator[ir.Module]:
    """Lends a body to a module of its own, and takes back all that is in it afterwards."""
    home, own = body.operation.parent, ir.Module.create()
    for name in home.attributes:
        own.operation.attributes[name] = home.attributes[name]
    with ir.InsertionPoint(body):
        mark = ir.Operation.create("builtin.module", regions=1)
    own.body.append(body)
    try:
        yield own
    finally:
        for op in list(own.body):
            op.move_before(mark)
        mark.erase()
