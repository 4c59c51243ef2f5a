"""A kernel's counters and occupancy, worked out from its tile ops.

It counts the accesses that code generation emits. It shares nothing with the simulator, which
counts the same things by running the PTX, and tests hold the two together. Nothing is predicted of
a kernel in which data decides an address. Symbolic sizes are taken at their hints.
"""

from typing import Any, NamedTuple

from ....dialects.algebra.size import hint
from ....dialects.support.elements import element_bytes
from ....dialects.support.memo import memo_of
from ....dialects.support.mlir import ir
from ....dialects.support.ops import body_of, nested_ops, shape_of
from ....dialects.targets import (
    BANK_ROW_BYTES,
    DRAM_UNIT_BYTES,
    ON_GRAIN,
    ON_GRAIN_IF_MISALIGNED,
    Target,
)
from ....dialects.tile import offsets_of
from ...analysis.layouts import Layouts
from ...emit.kernels import code_key
from .instructions import count_instructions
from .occupancy import model_occupancy
from .traffic import Effort, Totals, Traffic

_ADDRESSES = 1 << 15
"""About how many addresses are evaluated for each access. A kernel's stages share it."""
_NARROW_MARGIN, _CLOSER_LOOK = 1.08, 8
_EFFICIENCIES = "load", "store", "dram"
_SHARED_BYTES_PER_GLOBAL_BYTE = 4


class Margin(NamedTuple):
    factor: float
    """By which a kernel clears the tightest bound of the guarantee. Below 1 it fails."""
    request_bytes: float
    """What a request moves, on average."""
    is_set_by_dram: bool


def predicted_figures(kernel: ir.OpView, layouts: Layouts, target: Target) -> dict[str, Any]:
    known, aligned = memo_of(predicted_figures), _is_aligned(kernel, layouts)
    if (key := (aligned, code_key(kernel))) not in known:
        known[key] = _figures(kernel, aligned, target)
    return dict(known[key])


def grain_margin(kernel: ir.OpView, layouts: Layouts) -> Margin:
    aligned = _is_aligned(kernel, layouts)
    totals = _totals(_traffic(kernel, aligned))
    per_request = (totals["load_bytes"] + totals["store_bytes"]) / max(totals["requests"], 1)
    margins = _margins(totals, aligned)
    tightest = min(margins, key=margins.__getitem__)
    return Margin(margins[tightest], per_request, tightest.startswith("dram"))


def _traffic(kernel: ir.OpView, aligned: bool) -> list[Traffic]:
    """From more tiles, if the error of a few could hide a miss."""
    stages, threads = list(body_of(kernel)), kernel.threads.value
    effort = Effort(_ADDRESSES // len(stages))
    rough = [Traffic(stage, threads, effort) for stage in stages]
    if not 1 <= min(_margins(_totals(rough), aligned).values()) < _NARROW_MARGIN:
        return rough
    return [Traffic(stage, threads, effort._replace(times=_CLOSER_LOOK)) for stage in stages]


def _totals(traffic: list[Traffic]) -> Totals:
    return sum((stage.totals for stage in traffic), Totals())


def _is_aligned(kernel: ir.OpView, layouts: Layouts) -> bool:
    return all(_rows_align(tensor, layouts) for tensor in (*kernel.operands, *kernel.results))


def _efficiencies(totals: Totals) -> dict[str, float]:
    return {
        f"{kind}_efficiency": float(totals[f"{kind}_fewest"] / touched) if touched else 1.0
        for kind in _EFFICIENCIES
        for touched in [totals[f"{kind}_touched"]]
    }


def _margins(totals: Totals, aligned: bool) -> dict[str, float]:
    """The factor by which each bound of the guarantee is cleared, by what to say if it is not."""
    threshold = ON_GRAIN if aligned else ON_GRAIN_IF_MISALIGNED
    margins = {
        f"{name.replace('_', ' ')} is {share:.2f}, below {threshold}": share / threshold
        for name, share in _efficiencies(totals).items()
    }
    if conflicts := totals["conflicts"]:
        allowed = _SHARED_BYTES_PER_GLOBAL_BYTE * (totals["load_bytes"] + totals["store_bytes"])
        fault = f"shared memory is the limit, with {conflicts} bank conflicts"
        margins[fault] = allowed / (BANK_ROW_BYTES * totals["wavefronts"])
    return margins


def _misses(totals: Totals, aligned: bool) -> list[str]:
    return [fault for fault, margin in _margins(totals, aligned).items() if margin < 1]


def _figures(kernel: ir.OpView, aligned: bool, target: Target) -> dict[str, Any]:
    totals = _totals(traffic := _traffic(kernel, aligned))
    figures = {
        "modelled": model_occupancy(kernel, traffic, target),
        "misses": _misses(totals, aligned),
    }
    if not any(map(offsets_of, nested_ops(kernel))):
        figures["predicted"] = _counters(traffic, totals, aligned)
    return figures


def _rows_align(tensor: ir.Value, layouts: Layouts) -> bool:
    """Whether its rows, along the fastest dimension, all start on a unit of DRAM."""
    layout, size = layouts[tensor], element_bytes(tensor.type.element_type)
    pairs = zip(map(hint, layout.strides), map(hint, shape_of(tensor)), strict=True)
    steps = sorted(stride for stride, extent in pairs if stride and extent > 1)
    return all(start * size % DRAM_UNIT_BYTES == 0 for start in (hint(layout.offset), *steps[1:]))


def _counters(stages: list[Traffic], totals: Totals, aligned: bool) -> dict[str, Any]:
    moved = totals["load_bytes"] + totals["store_bytes"]
    counts = {
        "global_bytes": moved,
        "global_requests": totals["requests"],
        "dram_bytes": totals["dram_touched"] * DRAM_UNIT_BYTES,
        "shared_wavefronts": totals["wavefronts"],
        "bank_conflicts": totals["conflicts"],
        "instructions": sum(map(count_instructions, stages)),
    }
    return {
        **{name: round(count) for name, count in counts.items()},
        **{name: round(share, 3) for name, share in _efficiencies(totals).items()},
        "on_grain": not _misses(totals, aligned),
    }
