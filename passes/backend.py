"""From a target to its back end. No other shared code knows which targets there are."""

from ..dialects.targets import Target
from .cpu.backend import CpuBackend
from .gpu.backend import GpuBackend
from .schedule.backend import Backend


def backend_of(target: Target) -> Backend:
    return GpuBackend(target) if target.is_gpu else CpuBackend(target)
