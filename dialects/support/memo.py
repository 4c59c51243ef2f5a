"""Answers that are kept for one compile, so that a model's repeated layers are planned once.

A cache of the process would keep terms and attributes alive, and through them the whole MLIR
context with its weights.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

_TABLES: ContextVar[dict[Any, dict[Any, Any]] | None] = ContextVar("tables", default=None)
_MOST_ENTRIES = 2048
_Function = TypeVar("_Function", bound=Callable[..., Any])


@contextmanager
def memo_scope() -> Iterator[None]:
    """One inside another shares its tables."""
    outer = _TABLES.get()
    token = _TABLES.set({} if outer is None else outer)
    try:
        yield
    finally:
        _TABLES.reset(token)


def forget() -> None:
    """For when the meaning of a symbolic size has changed."""
    (_TABLES.get() or {}).clear()


def memo_of(owner: Callable[..., Any]) -> dict[Any, Any]:
    """A function's own table. It may have been emptied, and outside a scope it always is."""
    tables = _TABLES.get()
    if tables is None:
        return {}
    if (table := tables.get(owner)) is None or len(table) > _MOST_ENTRIES:
        table = tables[owner] = {}
    return table


def memoized(function: _Function) -> _Function:
    """For a pure function of hashable arguments, given by position, whose answer nobody changes."""

    @wraps(function)
    def recall(*arguments: Hashable) -> Any:
        table = memo_of(function)
        if (answer := table.get(arguments)) is None:
            answer = table[arguments] = function(*arguments)
        return answer

    return cast(_Function, recall)


def interned(key: Hashable) -> object:
    """A stand-in that is quick to hash. Unequal keys never share one, and equal keys mostly do."""
    return memo_of(interned).setdefault(key, object())
