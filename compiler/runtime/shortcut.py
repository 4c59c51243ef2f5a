"""A short way through a call whose arrays are like those of an earlier one.

Checking arguments in full takes microseconds each, which is more than a small program runs for. But
once a call has needed no copy, nor will any other whose arrays have the same forms: the same class,
shape, dtype, strides and flags. Only what depends on their addresses is left to check.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any

from ..executable import Executable
from .arrays import Kind
from .call import Call
from .recycling import Recycler
from .view import span_bytes

Start = Callable[[list[int], object], None]
"""Runs a program, given the addresses of its arguments and results, and what owns them."""


class Shortcut:
    def __init__(
        self, executable: Executable, call: Call, recyclers: Sequence[Recycler], start: Start
    ) -> None:
        """All of the call's arrays must have been used where they lie, and be of its kind."""
        self._kind: Kind = call.kind
        self._start, self._inputs = start, len(call.inputs)
        self._forms = [call.kind.form(view.array) for view in call.inputs + call.outs]
        specs = (executable.inputs + executable.outputs)[: len(self._forms)]
        self._alignment = max((spec.dtype.itemsize for spec in specs), default=1)
        self._spans = [span_bytes(spec) for spec in specs]
        self._written = {*executable.donated, *range(self._inputs, len(specs))}
        self._homes: list[int | Recycler] = [
            self._inputs + n if call.outs else executable.donations.get(n, recycler)
            for n, recycler in enumerate(recyclers)
        ]
        """For each result, the position of the array that it is, or what makes a new one."""

    def __call__(self, arrays: tuple[Any, ...], outs: Sequence[Any]) -> list[Any] | None:
        """The results, or None if the call must go the long way."""
        kind, given = self._kind, (*arrays, *outs)
        try:
            if len(arrays) != self._inputs or list(map(kind.form, given)) != self._forms:
                return None
            addresses = list(map(kind.address, given))
        except (AttributeError, RuntimeError, TypeError):  # They are arrays of another kind.
            return None
        if not all(addresses) or reduce(or_, addresses, 0) % self._alignment:
            return None
        if self._written and self._writes_overlap(addresses):
            return None
        results, pointers = [], addresses[: self._inputs]
        for home in self._homes:
            if isinstance(home, int):
                result, pointer = given[home], addresses[home]
                kind.overwritten(result)
            else:
                view = kind.recycled(home)
                result, pointer = view.array, view.pointer
            results.append(result)
            pointers.append(pointer)
        self._start(pointers, (given, results))
        return results

    def _writes_overlap(self, addresses: list[int]) -> bool:
        reach = written_reach = 0
        for position in sorted(range(len(addresses)), key=addresses.__getitem__):
            start, is_written = addresses[position], position in self._written
            if start < (reach if is_written else written_reach):
                return True
            stop = start + self._spans[position]
            reach, written_reach = max(reach, stop), stop if is_written else written_reach
        return False
