"""What each kernel costs, against the least time that its bytes and its arithmetic allow."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ...dialects.targets import find_target
from .findings import Findings, KernelReport

_COSTLIEST, _MOST_LAYERS, _MOST_TENSORS = 10, 2, 3


class Roofline(NamedTuple):
    source: str
    """A sentence that says where the rates come from."""
    bandwidth: Callable[[int], float]
    """Bytes a second, for a kernel that moves so many."""
    arithmetic_scale: float = 1
    """This machine's multiply-adds, over the target's."""

    @staticmethod
    def assumed(target: str) -> "Roofline":
        rate = find_target(target).bytes_per_second
        source = (
            f"The roofline is from the rates assumed for {target}, such as {rate / 1e9:,.0f} GB/s."
        )
        return Roofline(source, lambda _: rate)


@dataclass(frozen=True)
class Cost:
    """Of one launch of a kernel."""

    kernel: KernelReport
    roofline: Roofline
    measured: float | None
    """In seconds, as all times are here."""

    @cached_property
    def bounds(self) -> dict[str, float]:
        kernel, count = self.kernel, self.kernel.least_bytes or self.kernel.bytes
        rate = kernel.multiply_add_rate * self.roofline.arithmetic_scale
        return {
            "memory": count / self.roofline.bandwidth(count),
            "arithmetic": kernel.multiply_adds / rate if rate else 0,
        }

    @property
    def limit(self) -> str:
        return max(self.bounds, key=self.bounds.__getitem__)

    @property
    def seconds(self) -> float:
        """As measured, or else at best."""
        return self.bounds[self.limit] if self.measured is None else self.measured

    @property
    def reached(self) -> str:
        """Its share of its roofline, if it was timed."""
        return f"{self.bounds[self.limit] / self.measured:.0%}" if self.measured else ""


class Row(NamedTuple):
    """A distinct kernel, in words."""

    launch: int
    """Its first."""
    share: str
    microseconds: str
    roofline: str
    title: str
    layers: str
    shapes: str
    reason: str


class Profile:
    def __init__(
        self, report: Findings, roofline: Roofline, seconds: Mapping[str, float] | None = None
    ) -> None:
        """`seconds` are for one launch of each kernel, by name. Those without any did not run."""
        self.report, self.roofline, self.is_timed = report, roofline, seconds is not None
        self.costs = {
            number: Cost(kernel, roofline, seconds[kernel.name] if seconds else None)
            for number, kernel in enumerate(report.kernels)
            if seconds is None or kernel.name in seconds
        }
        self.launches = defaultdict[str, list[int]](list)
        """Of each distinct kernel."""
        for number, cost in self.costs.items():
            self.launches[cost.kernel.name].append(number)
        self.total = self.seconds(list(self.costs))

    @property
    def time_heading(self) -> str:
        return "us each" if self.is_timed else "us at best"

    def seconds(self, launches: Sequence[int]) -> float:
        return sum(self.costs[number].seconds for number in launches)

    def share(self, launches: Sequence[int]) -> str:
        return f"{self.seconds(launches) / (self.total or 1):.0%}"

    def costliest(self) -> list[Row]:
        ranked = sorted(self.launches.values(), key=self.seconds, reverse=True)
        return list(map(self._row, ranked[:_COSTLIEST]))

    def _row(self, launches: Sequence[int]) -> Row:
        cost, count = self.costs[launches[0]], len(launches)
        kernel = cost.kernel
        layers = (layer for number in launches for layer in self.costs[number].kernel.main_layers)
        return Row(
            launch=launches[0],
            share=self.share(launches),
            microseconds=microseconds(cost.seconds),
            roofline=f"{cost.reached} of {cost.limit}" if self.is_timed else cost.limit,
            title=kernel.name + f", {count} launches" * (count > 1),
            layers=_first_few(list(dict.fromkeys(layers)), _MOST_LAYERS),
            shapes=shapes_of(self.report, kernel),
            reason=kernel.reason.partition("; ")[0],
        )


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:,.{1 if seconds >= 1e-6 else 3}f}"


def shapes_of(report: Findings, kernel: KernelReport) -> str:
    """But for the constants, whose shapes are those of their panels."""

    def listed(numbers: Sequence[int]) -> str:
        tensors = (report.tensors[number] for number in dict.fromkeys(numbers))
        return _first_few([x.type for x in tensors if x.role != "constant"], _MOST_TENSORS)

    return f"{listed(kernel.reads)} -> {listed(kernel.writes)}".strip() if kernel.writes else ""


def _first_few(items: Sequence[str], most: int) -> str:
    return ", ".join(items[:most]) + f" and {len(items) - most} more" * (len(items) > most)
