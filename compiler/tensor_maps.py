"""The tensor maps that a kernel takes, as parameters ahead of its pointers.

They are part of its signature, so the first line of its PTX lists them. Whatever keeps the code, as
the cache and a saved program do, then keeps them too.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

from ..dialects.algebra.boxes import TensorView

_HEADING = "// Tensor maps: "


class MapParameter(NamedTuple):
    buffer: int
    """Its position among the kernel's."""
    view: TensorView


def heading(maps: Sequence[MapParameter]) -> str:
    entries = [{"buffer": buffer, **view._asdict()} for buffer, view in maps]
    return f"{_HEADING}{json.dumps(entries)}\n" if maps else ""


def tensor_maps_of(ptx: str) -> list[MapParameter]:
    if not ptx.startswith(_HEADING):
        return []
    entries = json.loads(ptx[len(_HEADING) : ptx.index("\n")])
    return [MapParameter(entry.pop("buffer"), TensorView(**entry)) for entry in entries]
