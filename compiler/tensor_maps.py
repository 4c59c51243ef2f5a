"""The tensor maps that a kernel takes, as parameters ahead of its pointers.

They are part of its signature, so the first line of its PTX lists them. Whatever keeps the code, as
the cache and a saved program do, then keeps them too. A symbolic size is written as its expression.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from ..dialects.algebra.boxes import TensorView
from ..dialects.algebra.size import Size, Symbol
from ..dialects.algebra.symbols import parse_size

_HEADING = "// Tensor maps: "


class MapParameter(NamedTuple):
    buffer: int
    """Its position among the kernel's."""
    view: TensorView


def heading(maps: Sequence[MapParameter]) -> str:
    entries = [{"buffer": buffer, **view._asdict()} for buffer, view in maps]
    return f"{_HEADING}{json.dumps(entries)}\n" if maps else ""


def tensor_maps_of(ptx: str, symbols: Sequence[Symbol] = ()) -> list[MapParameter]:
    if not ptx.startswith(_HEADING):
        return []
    entries = json.loads(ptx[len(_HEADING) : ptx.index("\n")])
    named = {symbol.name: symbol.size for symbol in symbols}

    def size(entry: int | str) -> Size:
        return parse_size(entry, named.__getitem__) if isinstance(entry, str) else entry

    return [MapParameter(x.pop("buffer"), TensorView(**x).with_sizes(size)) for x in entries]
