"""Answers that are kept for one compile, so that a model's repeated layers are planned once.

A cache of the process would keep terms and attributes alive, and through them the whole MLIR
context with its weights.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

_TABLES: ContextVar[dict[Any, dict[Any, Any]] | None] = ContextVar("tables", default=None)
_MOST_ENTRIES = 2048
_T = TypeVar("_T")


@contextmanager
def memo_scope() -> Iterator[None]:
    """One inside another shares its tables."""
    outer = _TABLES.get()
    token = _TABLES.set({} if outer is None else outer)
    try:
        yield
    finally:
        _TABLES.reset(token)


def memo_of(owner: Callable[..., Any]) -> dict[Any, Any]:
    """A function's own table. It may have been emptied, and outside a scope it always is."""
    tables = _TABLES.get()
    table = {} if tables is None else tables.setdefault(owner, {})
    if len(table) > _MOST_ENTRIES:
        table.clear()
    return table


def recall(function: Callable[..., _T], *arguments: Hashable) -> _T:
    """What a pure function gives. Nobody may change it."""
    table: dict[Any, _T] = memo_of(function)
    if (answer := table.get(arguments)) is None:
        answer = table[arguments] = function(*arguments)
    return answer


def interned(key: Hashable) -> object:
    """A stand-in that is quick to hash. Unequal keys never share one, and equal keys mostly do."""
    return memo_of(interned).setdefault(key, object())
