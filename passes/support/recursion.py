"""Recursion over graphs without Python's stack, which a long chain of ops would overflow."""

from collections.abc import Callable, Generator, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Memoized(Generic[Key, Value]):
    """A function whose body is a generator, which calls itself with `value = yield key`."""

    def __init__(self, body: Callable[[Key], Generator[Key, Value, Value]]) -> None:
        self._body = body
        self.known: dict[Key, Value] = {}

    def __call__(self, key: Key) -> Value:
        if key not in self.known:
            calls = [(key, self._body(key))]
            answer = None
            while calls:
                current, call = calls[-1]
                try:
                    wanted = call.send(answer)  # type: ignore[arg-type]
                except StopIteration as finished:
                    answer = self.known[current] = finished.value
                    calls.pop()
                    continue
                answer = self.known.get(wanted)
                if wanted not in self.known:
                    calls.append((wanted, self._body(wanted)))
        return self.known[key]
