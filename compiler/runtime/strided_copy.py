"""The kernel that converts a device array to other strides or alignment.

It is the slow path, for arrays that a program was not compiled for, and it must work without the
compiler. So it is a plain loop, one word a thread, built with llvmlite. Extents and strides are
parameters, which leaves one kernel for each rank and word size.
"""

import ctypes
from functools import cache
from math import gcd, prod
from typing import Any, NamedTuple

from ...isolation import isolated
from .driver import Device, Handle
from .view import View

_NAME = "strided_copy"
_THREADS = 256
_WIDEST_WORD = 8
_TRIPLE = "nvptx64-nvidia-cuda"
_GLOBAL_SPACE = 1


class _Axis(NamedTuple):
    """Steps are in bytes."""

    extent: int
    destination_step: int
    source_step: int


def strided_copy(device: Device, destination: View, source: View, stream: int) -> None:
    """Neither view is empty, and the device's context is current."""
    size = source.dtype.itemsize
    word = gcd(size, _WIDEST_WORD, destination.pointer, source.pointer)
    axes = [_Axis(size // word, word, word)]
    axes += map(_Axis, source.shape, destination.steps, source.steps)
    # Neighbouring threads write neighbouring words.
    axes = sorted((a for a in axes if a.extent > 1), key=lambda axis: abs(axis.destination_step))
    count = prod(axis.extent for axis in axes)
    numbers = [destination.pointer, source.pointer, count, *(n for axis in axes for n in axis)]
    values = (ctypes.c_int64 * len(numbers))(*numbers)
    first = ctypes.addressof(values)
    parameters = (ctypes.c_void_p * len(numbers))(*range(first, first + ctypes.sizeof(values), 8))
    grid = (-(-count // _THREADS), 1, 1)
    function = _load(device, len(axes), word)
    device.launch(function, grid, (_THREADS, 1, 1), 0, ctypes.addressof(parameters), stream)


@cache
def _load(device: Device, rank: int, word: int) -> Handle:
    return device.find_function(device.load_module(isolated(emit_ptx, rank, word)), _NAME)


def emit_ptx(rank: int, word: int) -> str:
    from llvmlite import binding

    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(_TRIPLE).create_target_machine("sm_80", "+ptx80")
    return str(machine.emit_assembly(binding.parse_assembly(str(_build(rank, word)))))


def _build(rank: int, word: int) -> Any:
    """(destination, source, count, then an `_Axis` for each dimension, the fastest first)."""
    from llvmlite import ir

    module = ir.Module()
    module.triple = _TRIPLE
    i64 = ir.IntType(64)
    kernel = ir.Function(module, ir.FunctionType(ir.VoidType(), [i64] * (3 + 3 * rank)), _NAME)
    kernel.calling_convention = "ptx_kernel"
    builder = ir.IRBuilder(kernel.append_basic_block())

    def register(name: str) -> Any:
        signature = ir.FunctionType(ir.IntType(32), [])
        read = ir.Function(module, signature, f"llvm.nvvm.read.ptx.sreg.{name}.x")
        return builder.zext(builder.call(read, []), i64)

    destination, source, count, *axes = kernel.args
    rest = builder.add(builder.mul(register("ctaid"), i64(_THREADS)), register("tid"))
    with builder.if_then(builder.icmp_unsigned("<", rest, count)):
        for start in range(0, len(axes), 3):
            extent, destination_step, source_step = axes[start : start + 3]
            index, rest = builder.urem(rest, extent), builder.udiv(rest, extent)
            destination = builder.add(destination, builder.mul(index, destination_step))
            source = builder.add(source, builder.mul(index, source_step))
        pointer = ir.IntType(8 * word).as_pointer(_GLOBAL_SPACE)
        value = builder.load(builder.inttoptr(source, pointer), align=word)
        builder.store(value, builder.inttoptr(destination, pointer), align=word)
    builder.ret_void()
    return module
