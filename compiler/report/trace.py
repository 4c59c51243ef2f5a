"""A profile in the Trace Event Format, which Perfetto opens."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from typing import Any

from .layers import path_of
from .roofline import Profile, shapes_of

_TRACK = {"pid": 1, "tid": 1}
_TRACK_NAME = "each launch as timed alone, end to end"
_MOST_DEPTH = 32

Event = dict[str, Any]


def trace_of(title: str, profile: Profile) -> dict[str, Any]:
    """A slice for each launch, inside one for each layer on its path."""
    names = [
        {"ph": "M", "name": kind, "args": {"name": name}, **_TRACK}
        for kind, name in (("process_name", title), ("thread_name", _TRACK_NAME))
    ]
    events = names + list(_Slices(profile).under(list(profile.costs), depth=0))
    return {"traceEvents": events, "otherData": {"roofline": profile.roofline.source}}


class _Slices:
    def __init__(self, profile: Profile) -> None:
        self._profile, costs = profile, profile.costs
        self._paths = {n: path_of(cost.kernel.layer)[:_MOST_DEPTH] for n, cost in costs.items()}
        # In whole nanoseconds, so that no rounding takes a slice past the end of its parent.
        lengths = [max(1, round(cost.seconds * 1e9)) for cost in costs.values()]
        self._starts = dict(zip(costs, accumulate(lengths, initial=0), strict=False))
        self._ends = dict(zip(costs, accumulate(lengths), strict=True))

    def under(self, launches: Sequence[int], depth: int) -> Iterator[Event]:
        for name, group in groupby(launches, lambda n: self._paths[n][depth : depth + 1]):
            run = list(group)
            if name:
                yield self._slice(name[0].lstrip("./"), "layer", run)
                yield from self.under(run, depth + 1)
            else:
                yield from map(self._launch, run)

    def _launch(self, number: int) -> Event:
        cost = self._profile.costs[number]
        kernel = cost.kernel
        details = {
            "launch": number,
            "layers": [layer for layer in dict.fromkeys(kernel.layers) if layer],
            "shapes": shapes_of(self._profile.report, kernel),
            "roofline": f"{cost.reached} of {cost.limit}",
            "least bytes": kernel.least_bytes,
            "multiply-adds": kernel.multiply_adds,
            "why it ends here": kernel.reason,
        }
        return self._slice(kernel.name, "kernel", [number]) | {"args": details}

    def _slice(self, name: str, category: str, run: Sequence[int]) -> Event:
        start, end = self._starts[run[0]], self._ends[run[-1]]
        times = {"ts": start / 1000, "dur": (end - start) / 1000}
        return {"ph": "X", "name": name, "cat": category, **times, **_TRACK}
