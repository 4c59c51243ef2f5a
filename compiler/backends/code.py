"""From a kernel's module to its code, on any target."""

from typing import NamedTuple

from ...dialects.support.mlir import ir
from ...dialects.targets import Target
from ...dialects.targets.processors import Processor, host_processor
from .cpu import assemble, emit_object
from .ptx import emit_ptx


class Code(NamedTuple):
    text: str
    """PTX, or a CPU's assembly."""
    machine_code: bytes = b""


def generate(kernel: ir.OpView, target: Target, cpu: Processor) -> Code:
    return Code(emit_ptx(kernel, target)) if target.is_gpu else Code(*emit_object(kernel, cpu))


def follows_from_text(target: Target) -> bool:
    """llvmlite has only the host's assembler."""
    return target.is_gpu or target.cpu.family == host_processor().family


def from_text(text: str, target: Target) -> Code:
    return Code(text) if target.is_gpu else Code(text, assemble(text, target.cpu))
