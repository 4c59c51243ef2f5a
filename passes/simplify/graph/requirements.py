"""What ops require of symbolic sizes, where the source's types did not say."""

from collections.abc import Iterator
from contextlib import contextmanager

from ....dialects.algebra.size import Size, is_at_least, is_symbolic
from ....dialects.algebra.symbols import Symbols
from ....dialects.support.sizes import current_symbols
from .nodes import refusal

_CHECK_SHAPES = "check the arguments' shapes"


class SymbolsRedefined(Exception):
    """The nodes so far hold symbols that are out of date, so the function must be read again."""


def require_equal(first: Size, second: Size, reason: str) -> None:
    if first != second:
        with _learning(first - second, reason) as symbols:
            symbols.require_equal(first, second, reason)


def require_at_least(size: Size, limit: Size, reason: str) -> None:
    if not is_at_least(size, limit):
        with _learning(size - limit, reason) as symbols:
            symbols.require_at_least(size, limit, reason)


@contextmanager
def _learning(gap: Size, reason: str) -> Iterator[Symbols]:
    if not is_symbolic(gap):
        raise refusal(reason, _CHECK_SHAPES)
    before = dict((symbols := current_symbols()).values)
    yield symbols
    if symbols.values != before:
        raise SymbolsRedefined
