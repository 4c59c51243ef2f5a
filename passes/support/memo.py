"""Answers that are kept while one pass runs, so that a model's repeated layers are planned once.

Terms are interned, so equal work on other tensors traces to equal stages. A cache of the process
would keep those terms alive, and through their types the whole MLIR context with its weights.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from ...isolation import cancellation_point

_TABLES: ContextVar[dict[Any, dict[Any, Any]] | None] = ContextVar("tables", default=None)
_MOST_ENTRIES = 2048


@contextmanager
def memo_scope() -> Iterator[None]:
    token = _TABLES.set({})
    try:
        yield
    finally:
        _TABLES.reset(token)


def memo_of(owner: Callable[..., Any]) -> dict[Any, Any]:
    """A function's own table. It may have been emptied, and outside a pass it always is."""
    cancellation_point()  # Every search comes by here.
    tables = _TABLES.get()
    table = {} if tables is None else tables.setdefault(owner, {})
    if len(table) > _MOST_ENTRIES:
        table.clear()
    return table
