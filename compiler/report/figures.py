"""What the tables and the page both say of a program's counters."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import NamedTuple

from ..executable import Kernel
from ..simulator import Counters
from .findings import Findings, KernelReport, Prediction, TensorReport
from .roofline import Profile

_SMALL_BYTES = 1 << 20
_ROW_ALIGNMENT = 64
_EFFICIENCIES = "load", "store", "DRAM"


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if abs(count) < 1000:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def efficiencies(counters: Counters | Prediction) -> tuple[float, float, float]:
    return counters.load_efficiency, counters.store_efficiency, counters.dram_efficiency


class Verdict(NamedTuple):
    """How a kernel stands with the guarantee."""

    word: str
    """Either "on grain", "off grain", or what the guarantee leaves out: "small" or "scattered"."""
    detail: str = ""


@dataclass(frozen=True)
class Explained:
    """A report, and as much else as is known of its program."""

    report: Findings
    target: str = ""
    launches: Sequence[Kernel] = ()
    counted: Sequence[Counters] = ()
    blocks: int = 0
    """How many of each launch the simulator counted."""
    profile: Profile | None = None

    @cached_property
    def verdicts(self) -> list[Verdict]:
        report = self.report
        return [_judge(report, *pair) for pair in zip(report.kernels, self.counted, strict=False)]

    @property
    def misses(self) -> dict[int, str]:
        """A sentence for each launch that the simulator or the prediction finds off grain."""
        kernels = self.report.kernels
        faults = {
            n: f"{'; '.join(x.misses)}, as predicted" for n, x in enumerate(kernels) if x.misses
        }
        faults |= {n: x.detail for n, x in enumerate(self.verdicts) if x.word == "off grain"}
        return {n: f"{_named(n, kernels[n])}, is off grain: {faults[n]}" for n in sorted(faults)}


def _named(number: int, kernel: KernelReport) -> str:
    return f"launch {number}, {kernel.name} ({', '.join(count_ops(kernel.ops))})"


def _judge(report: Findings, kernel: KernelReport, counters: Counters) -> Verdict:
    tensors = (report.tensors[number] for number in kernel.reads + kernel.writes)
    threshold = 0.8 if all(map(_rows_align, tensors)) else 0.7
    if counters.on_grain(threshold):
        return Verdict("on grain")
    shares = zip(_EFFICIENCIES, efficiencies(counters), strict=True)
    faults = [
        f"{kind} efficiency is {x:.2f}, below {threshold}" for kind, x in shares if x < threshold
    ]
    if not counters.on_grain(threshold=0):
        faults.append(f"shared memory is the limit, with {counters.bank_conflicts} bank conflicts")
    if kernel.exceptions:
        return Verdict("scattered", "; ".join(faults + kernel.exceptions))
    return Verdict("small" if kernel.bytes < _SMALL_BYTES else "off grain", "; ".join(faults))


def _rows_align(tensor: TensorReport) -> bool:
    size = tensor.bytes // max(prod(tensor.shape), 1)
    steps = sorted(s for s, n in zip(tensor.strides, tensor.shape, strict=True) if s and n > 1)
    return all(start * size % _ROW_ALIGNMENT == 0 for start in (tensor.offset, *steps[1:]))


def side_by_side(ways: Iterable[Explained]) -> list[list[str]]:
    """The totals of ways to compile one graph: a name, and then a figure for each."""
    columns = list(map(_totals, ways))
    return [[name, *(column.get(name, "") for column in columns)] for name in columns[0]]


def _totals(explained: Explained) -> dict[str, str]:
    report, counted = explained.report, explained.counted
    figures = {
        "launches": str(len(report.kernels)),
        "copies": str(len(report.copies)),
        "temporary memory": format_bytes(report.temp_bytes),
        "least bytes": format_bytes(report.least_bytes),
        "tensors read and written": format_bytes(sum(kernel.bytes for kernel in report.kernels)),
    }
    if report.sizes:
        figures = {
            "at the hints": ", ".join(f"{x.name} = {x.hint}" for x in report.sizes)
        } | figures
    if not counted:
        return figures
    return figures | {
        "DRAM bytes": format_bytes(sum(each.dram_bytes for each in counted)),
        "worst efficiency": f"{min(min(efficiencies(each)) for each in counted):.2f}",
        "bank conflicts": f"{sum(each.bank_conflicts for each in counted):,}",
        "instructions": f"{sum(each.instructions for each in counted):,}",
        "kernels off grain": str(sum(each.word == "off grain" for each in explained.verdicts)),
    }


def count_ops(ops: Sequence[str]) -> list[str]:
    counts = Counter(op.rpartition(".")[2] for op in ops)
    return [op if count == 1 else f"{op} x{count}" for op, count in counts.items()]
