"""Dataclasses as JSON and back, led by their type hints, so that a new field needs no code here.

A record is an object with its class's name under "type". Bytes, arrays of bytes and long strings
are set aside as blobs, and {"blob": 3} stands in their place. Reading builds only the classes that
the hints name, and checks every value against its hint. A field that has a default may be absent.

A symbolic size is {"size": "64*past + 64"}, in the symbols that the record around it lists.
"""

import reprlib
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import ml_dtypes  # noqa: F401 (it teaches NumPy the names of its types)
import numpy as np
from numpy.typing import NDArray

from ...dialects.algebra.size import Polynomial, Symbol
from ...dialects.algebra.symbols import Constraint, Symbols

Blob = NDArray[np.uint8]

_LONG_STRING = 256


class Writer:
    def __init__(self) -> None:
        self.blobs: list[Blob] = []
        self._positions: dict[object, int] = {}

    def write(self, value: Any) -> Any:
        match value:
            case str() if len(value) > _LONG_STRING:
                return self._set_aside(value, value.encode(errors="surrogatepass"))
            case bytes():
                return self._set_aside(value, value)
            case np.ndarray():
                return self._set_aside(id(value), np.ascontiguousarray(value))
            case None | str() | int() | float():
                return value
            case Polynomial():
                return {"size": str(value)}
            case np.generic():
                return value.item()
            case np.dtype():
                return value.name
            case range():
                return [value.start, value.stop, value.step]
            case list() | tuple():
                return [self.write(item) for item in value]
            case dict():
                return [self.write(pair) for pair in value.items()]
        members = {name: self.write(getattr(value, name)) for name in _hints(value.__class__)}
        return {"type": type(value).__name__, **members}

    def _set_aside(self, key: object, content: Any) -> dict[str, int]:
        """Launches of one kernel share its code."""
        if key not in self._positions:
            self._positions[key] = len(self.blobs)
            self.blobs.append(np.frombuffer(content, np.uint8))
        return {"blob": self._positions[key]}


class Reader:
    def __init__(self, blobs: Sequence[Blob]) -> None:
        self._blobs = blobs
        self._contents: dict[tuple[type, int], str | bytes] = {}
        self._symbols = Symbols()
        self._parse = cache(self._symbols.parse)

    def read(self, hint: Any, data: Any) -> Any:
        """Raises ValueError if the data is not of that type."""
        kind, parts = get_origin(hint) or hint, get_args(hint)
        match data:
            case _ if kind in (Union, UnionType):
                return self._read_one_of(parts, data)
            case _ if kind is Literal and data in parts:
                return data
            case None | str() | int() | float() if type(data) in _PLAIN.get(kind, ()):
                return data
            case str() if kind is np.dtype and data in np.sctypeDict:
                return np.dtype(data)
            case {"blob": int(position)} if 0 <= position < len(self._blobs):
                if kind in (str, bytes, np.ndarray):
                    return self._read_blob(kind, position)
            case {"size": str(text)} if kind is int:
                return self._parse(text)
            case list() if kind is Constraint:
                return Constraint(*self._read_items((int, str), data))
            case [int(), int(), int()] if kind is range:
                return range(*data)
            case list() if kind is dict:
                return dict(self._read_items(parts, pair) for pair in _lists(data))
            case list() if kind is tuple and ... not in parts:
                return self._read_items(parts, data)
            case list() if kind in (list, tuple):
                return kind([self.read(parts[0], item) for item in data])
            case {"type": name, **members} if is_dataclass(kind) and name == hint.__name__:
                return self._read_record(hint, members)
        raise ValueError(f"{reprlib.repr(data)} is not a {getattr(hint, '__name__', hint)}")

    def _read_one_of(self, hints: Sequence[Any], data: Any) -> Any:
        for hint in hints[:-1]:
            try:
                return self.read(hint, data)
            except ValueError:
                continue
        return self.read(hints[-1], data)

    def _read_items(self, hints: Sequence[Any], data: list[Any]) -> Any:
        return tuple([self.read(hint, item) for hint, item in zip(hints, data, strict=True)])

    def _read_blob(self, kind: type, position: int) -> Blob | str | bytes:
        if kind is np.ndarray:
            return self._blobs[position]
        if (kind, position) not in self._contents:
            raw = self._blobs[position].tobytes()
            content = raw.decode(errors="surrogatepass") if kind is str else raw
            self._contents[kind, position] = content
        return self._contents[kind, position]

    def _read_record(self, record: type, members: dict[Any, Any]) -> Any:
        hints = _hints(record)
        if unknown := sorted(members.keys() - hints.keys()):
            raise ValueError(f"{record.__name__} has no field {unknown[0]!r:.40}")
        names = sorted(members, key=lambda name: name != "symbols")
        values = {name: self.read(hints[name], members[name]) for name in names}
        try:
            built = record(**values)
        except TypeError as missing:
            raise ValueError(str(missing)) from None
        if isinstance(built, Symbol):
            self._symbols.values[built.name] = built.size
        return built


_PLAIN: dict[Any, tuple[type, ...]] = {
    NoneType: (NoneType,),
    bool: (bool,),
    int: (int,),
    float: (int, float),
    str: (str,),
}


def _lists(items: list[Any]) -> list[list[Any]]:
    if not all(isinstance(item, list) for item in items):
        raise ValueError("a dictionary is not a list of pairs")
    return items


@cache
def _hints(record: type) -> dict[str, Any]:
    hints = get_type_hints(record)
    return {field.name: hints[field.name] for field in fields(record) if field.init}
