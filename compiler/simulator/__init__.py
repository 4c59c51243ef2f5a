"""The PTX simulator: runs kernels without a GPU, checks them, and counts their memory traffic.

It shares no code with the compiler, so it is an independent witness of what the compiler emits.
"""

from .counters import Counters, Request
from .kernel import ParsedKernel, parse_kernel
from .launching import launch, simulate_ptx
from .memory import Extent, Memory
from .tensor_maps import TensorMap

__all__ = [
    "Counters",
    "Extent",
    "Memory",
    "ParsedKernel",
    "Request",
    "TensorMap",
    "launch",
    "parse_kernel",
    "simulate_ptx",
]
