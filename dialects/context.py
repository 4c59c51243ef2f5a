"""An MLIR context that knows every dialect that ongrain reads or writes."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from ..isolation import exclusive
from .layout import LayoutDialect
from .panel import PanelDialect
from .support.mlir import ir, passmanager, stablehlo
from .tile import TileDialect

_DIALECTS = (LayoutDialect, TileDialect, PanelDialect)
_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


@contextmanager
def mlir_context() -> Iterator[ir.Context]:
    """Enters a new context and an unknown location. One thread at a time is inside."""
    # Loading a dialect that is defined in Python changes tables that all contexts share.
    with exclusive(), _rare_collections(), ir.Context() as context, ir.Location.unknown():
        # MLIR's worker threads would deadlock on verifiers that are written in Python.
        context.enable_multithreading(False)
        stablehlo.register_dialect(context)
        _load_chlo_and_tm_tensor()
        for dialect in _DIALECTS:
            dialect.load()
        try:
            yield context
        finally:
            # The bindings keep each dialect's definition, and with it the context and its weights.
            for dialect in _DIALECTS:
                dialect._mlir_module = None


@contextmanager
def _rare_collections() -> Iterator[None]:
    """Passes make millions of small objects, and each full collection walks any framework's too."""
    first, *others = gc.get_threshold()
    gc.set_threshold(first and max(first, _ALLOCATIONS_BETWEEN_COLLECTIONS), *others)
    try:
        yield
    finally:
        gc.set_threshold(first, *others)


def _load_chlo_and_tm_tensor() -> None:
    """The bindings cannot register these two, but a pass loads the dialects that it depends on."""
    manager = passmanager.PassManager.parse(
        "any(func.func(convert-torch-to-stablehlo,convert-torch-to-tmtensor))"
    )
    manager.run(ir.Module.create().operation)
