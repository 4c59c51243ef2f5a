"""Finds races between loads and stores in global memory, which lockstep would otherwise hide.

An access has a stamp: its block, the barriers passed so far, and its thread, from the most
significant bits down. It is ordered after an earlier access if that was of the same block, and of
the same thread or before a barrier. That is so exactly when the earlier stamp is no greater, both
as it is and with its block and thread inverted. So a word needs only its greatest stamp of each of
those two forms, for loads and for stores.

Most memory is only loaded, or only stored, in a launch. Its accesses are set aside, and are stamped
into words only once the other kind comes.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from .lanes import Array, active
from .memory import Extent

_THREAD_BITS, _BLOCK_SHIFT = 10, 34
_LAST_THREAD = (1 << _THREAD_BITS) - 1
_INVERSIONS = 0, (1 << 63) - (1 << _BLOCK_SHIFT) | _LAST_THREAD
_OTHER = {"load": "store", "store": "load"}
_MOST_SET_ASIDE = 1 << 23
"""Addresses, for a whole launch. Races with the accesses past these may be missed."""
_MOST_WORDS = 1 << 25
"""Larger memory is not watched."""


class Touch(NamedTuple):
    """One instruction's accesses to one buffer. The arrays are values, as `lanes` has them."""

    kind: str
    width: int
    offsets: Array
    mask: Array
    block_ids: Array
    thread_ids: Array
    barriers: int


class Race(NamedTuple):
    block: int
    thread: int
    other_kind: str
    other_block: int
    other_thread: int


@dataclass
class _Stretch:
    """Memory that one buffer reaches, or several that overlap."""

    start: int
    end: int
    set_aside: list[tuple[int, Touch]] = field(default_factory=list)
    """Each with its buffer's address."""
    first_kind: str = ""
    stamps: dict[str, list[Array]] = field(default_factory=dict)


class GlobalHistory:
    """Who has touched which words in a launch. `word` is the width of its narrowest access."""

    def __init__(self, word: int) -> None:
        self._word, self._room = word, _MOST_SET_ASIDE
        self._stretches: dict[Extent, _Stretch] = {}

    def watch(self, extents: Iterable[Extent]) -> None:
        stretch = _Stretch(0, 0)
        for extent in sorted(extents):
            if extent.address >= stretch.end:
                stretch = _Stretch(extent.address - extent.address % self._word, 0)
            stretch.end = max(stretch.end, extent.address + extent.size)
            self._stretches[extent] = stretch

    def record(self, extent: Extent, touch: Touch) -> Race | None:
        stretch = self._stretches.get(extent)
        if stretch is None or (words := (stretch.end - stretch.start) // self._word) > _MOST_WORDS:
            return None
        stretch.first_kind = stretch.first_kind or touch.kind
        if not stretch.stamps and touch.kind == stretch.first_kind:
            if self._room > 0:
                self._room -= touch.offsets.size
                stretch.set_aside.append((extent.address, touch))
            return None
        if not stretch.stamps:
            stretch.stamps = {k: [np.zeros(words, np.int64) for _ in _INVERSIONS] for k in _OTHER}
            while stretch.set_aside:
                self._stamp(stretch, *stretch.set_aside.pop())
        return self._stamp(stretch, extent.address, touch)

    def _stamp(self, stretch: _Stretch, address: int, touch: Touch) -> Race | None:
        first_words = (touch.offsets + (address - stretch.start)) // self._word
        stamps = touch.block_ids << _BLOCK_SHIFT | touch.barriers << _THREAD_BITS | touch.thread_ids
        first_words, stamps = active(touch.mask, first_words, stamps)
        count = touch.width // self._word
        words, stamps = (first_words + np.arange(count)[:, None]).ravel(), np.tile(stamps, count)
        own, others = stretch.stamps[touch.kind], stretch.stamps[_OTHER[touch.kind]]
        for inversion, greatest, earlier in zip(_INVERSIONS, own, others, strict=True):
            np.maximum.at(greatest, words, stamps ^ inversion)
            if (racing := earlier[words] > stamps ^ inversion).any():
                at = racing.argmax()
                other = earlier[words[at]] ^ inversion
                return Race(*_who(stamps[at]), _OTHER[touch.kind], *_who(other))
        return None


def _who(stamp: np.int64) -> tuple[int, int]:
    return int(stamp >> _BLOCK_SHIFT), int(stamp & _LAST_THREAD)
