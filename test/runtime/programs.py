"""Small programs for any target, made without the compiler.

Each kernel sets `result = a + 2 * b + 3 * c ...` over integers, one element at a time, for any
strides. With one operand that moves the bits of any type.
"""

from functools import cache
from math import prod

import numpy as np
from llvmlite import binding

from ongrain.compiler.executable import Buffer, Executable, Kernel, TensorSpec
from ongrain.compiler.program import Program
from ongrain.compiler.report import Report

CUDA = "cuda:sm_80"
SHAPE = (3, 4, 5)
ROW_MAJOR = (20, 5, 1)
ROTATED = (1, 15, 3)
THREADS = 32


def spec(name, strides=ROW_MAJOR, shape=SHAPE, dtype=np.int32):
    return TensorSpec(name, shape, np.dtype(dtype), strides)


def size_of(tensor):
    last = sum((n - 1) * s for n, s in zip(tensor.shape, tensor.strides, strict=True))
    return (last + 1) * tensor.dtype.itemsize if prod(tensor.shape) else 0


def counting(start=0, shape=SHAPE, dtype=np.int32):
    return np.arange(start, start + prod(shape)).reshape(shape).astype(dtype)


def strided(values, strides, offset=0):
    """The values at these strides, `offset` bytes past an aligned address, amid bytes of 0xEE."""
    size = values.itemsize
    reaches = [(n - 1) * s * size for n, s in zip(values.shape, strides, strict=True)]
    memory = np.full(sum(map(abs, reaches)) + size + offset + 128, 0xEE, np.uint8)
    start = -memory.ctypes.data % 64 + offset - sum(r for r in reaches if r < 0)
    array = np.ndarray(values.shape, values.dtype, memory, start, [s * size for s in strides])
    array[...] = values
    return array


def element_strides(array):
    return tuple(step // array.itemsize for step in array.strides)


def program(target, inputs, outputs, kernels, constants=(), arena_bytes=0, donations=None):
    executable = Executable(
        target,
        tuple(inputs),
        tuple(outputs),
        tuple(kernels),
        tuple(constants),
        arena_bytes,
        donations or {},
        donated=tuple((donations or {}).values()),
    )
    return Program(executable, Report([], arena_bytes, [], []))


def kernel(target, name, result, *operands, count=None):
    """The result and the operands are each (space, position, spec). `count` stops it short."""
    places = (result, *operands)
    tensors = tuple(tensor for _, _, tensor in places)
    count = count or prod(tensors[0].shape)
    buffers = tuple(Buffer(space, at, size_of(tensor)) for space, at, tensor in places)
    if target == "cpu":
        return Kernel(name, "", (1, 1, 1), (1, 1, 1), 0, buffers, _object(name, tensors, count))
    grid = (-(-count // THREADS), 1, 1)
    return Kernel(name, _ptx(name, tensors, count), grid, (THREADS, 1, 1), 0, buffers)


def move(target, source, result):
    launch = kernel(target, "move", ("output", 0, result), ("input", 0, source))
    return program(target, [source], [result], [launch])


def mix(target, donate=False):
    """a + 2 * b in one launch, with b rotated. It may take a's memory."""
    a, b, y = spec("a"), spec("b", ROTATED), spec("y")
    first = ("input", 0, a)
    launch = kernel(target, "mix", first if donate else ("output", 0, y), first, ("input", 1, b))
    return program(target, [a, b], [y], [launch], donations={0: 0} if donate else None)


WEIGHTS = counting(7000)


def chain(target):
    """Four launches of two kernels, through the arena and a constant. See `chain_results`."""
    row, turned = spec("", ROW_MAJOR), spec("", ROTATED)
    t, u = ("arena", 0, turned), ("arena", 256, row)
    launches = [
        kernel(target, "turn", t, ("input", 0, row)),
        kernel(target, "mix", u, ("constant", 0, row), t),
        kernel(target, "turn", ("output", 0, turned), u),
        kernel(target, "mix", ("output", 1, row), ("input", 1, row), t),
    ]
    # The constant starts at an odd address, as one cut from a file may.
    constant = np.frombuffer(b"?" + WEIGHTS.tobytes(), np.uint8)[1:]
    inputs, outputs = [spec("a"), spec("b")], [spec("p", ROTATED), spec("q")]
    return program(target, inputs, outputs, launches, [constant], arena_bytes=512)


def chain_results(a, b):
    return WEIGHTS + 2 * a, b + 2 * a


def _element(tensors, pointer):
    """LLVM IR for element %i, where %p0, %p1 and so on are the buffers."""
    word = f"i{8 * tensors[0].dtype.itemsize}"
    shape = tensors[0].shape
    lines = []
    for axis, extent in enumerate(shape):
        lines.append(f"%q{axis} = udiv i64 %i, {prod(shape[axis + 1 :])}")
        lines.append(f"%c{axis} = urem i64 %q{axis}, {extent}")
    total = "0"
    for n, tensor in enumerate(tensors):
        at = f"%p{n}"
        for axis, stride in enumerate(tensor.strides):
            step = f"[{stride} x {word}]"
            lines.append(f"%a{n}.{axis} = getelementptr {step}, {pointer} {at}, i64 %c{axis}")
            at = f"%a{n}.{axis}"
        if n == 0:
            result = at
            continue
        lines.append(f"%v{n} = load {word}, {pointer} {at}")
        lines.append(f"%w{n} = mul {word} %v{n}, {n}")
        lines.append(f"%s{n} = add {word} {total}, %w{n}")
        total = f"%s{n}"
    return "\n".join([*lines, f"store {word} {total}, {pointer} {result}"])


@cache
def _object(name, tensors, count):
    loads = "\n".join(
        f"%t{n} = getelementptr ptr, ptr %table, i64 {n}\n%p{n} = load ptr, ptr %t{n}"
        for n in range(len(tensors))
    )
    text = f"""
        define void @{name}(ptr %table) {{
        entry:
          {loads}
          br label %loop
        loop:
          %i = phi i64 [0, %entry], [%next, %loop]
          {_element(tensors, "ptr")}
          %next = add i64 %i, 1
          %more = icmp ult i64 %next, {count}
          br i1 %more, label %loop, label %done
        done:
          ret void
        }}"""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_default_triple().create_target_machine(
        reloc="pic", codemodel="small"
    )
    return machine.emit_object(binding.parse_assembly(text))


@cache
def _ptx(name, tensors, count):
    pointer = "ptr addrspace(1)"
    parameters = ", ".join(f"{pointer} %p{n}" for n in range(len(tensors)))
    text = f"""
        define ptx_kernel void @{name}({parameters}) {{
          %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
          %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
          %first = mul i32 %block, {THREADS}
          %narrow = add i32 %first, %thread
          %i = zext i32 %narrow to i64
          %inside = icmp ult i64 %i, {count}
          br i1 %inside, label %work, label %done
        work:
          {_element(tensors, pointer)}
          br label %done
        done:
          ret void
        }}"""
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple("nvptx64-nvidia-cuda").create_target_machine("sm_80")
    return machine.emit_assembly(binding.parse_assembly(text))


_REVERSE_ROWS = """
.version 8.0
.target sm_80
.address_size 64
.extern .shared .align 16 .b8 scratch[];
.visible .entry reverse_rows(.param .u64 result, .param .u64 source)
{
    .reg .b32 %r<8>;
    .reg .b64 %d<3>;
    ld.param.u64 %d0, [result];
    ld.param.u64 %d1, [source];
    mov.u32 %r4, %tid.x;
    mul.wide.u32 %d2, %r4, 16;
    add.u64 %d0, %d0, %d2;
    add.u64 %d1, %d1, %d2;
    mov.u32 %r5, scratch;
    mad.lo.u32 %r6, %r4, 2048, %r5;
    xor.b32 %r4, %r4, 31;
    mad.lo.u32 %r7, %r4, 2048, %r5;
    ld.global.v4.u32 {%r0, %r1, %r2, %r3}, [%d1];
    st.shared.v4.u32 [%r6], {%r0, %r1, %r2, %r3};
    bar.sync 0;
    ld.shared.v4.u32 {%r0, %r1, %r2, %r3}, [%r7];
    st.global.v4.u32 [%d0], {%r0, %r1, %r2, %r3};
    ret;
}
"""


def reverse_rows(code=_REVERSE_ROWS, target=CUDA):
    """x[::-1] of i32[32, 4], by 16-byte accesses and through 64 KiB of shared memory."""
    buffers = (Buffer("output", 0, 512), Buffer("input", 0, 512))
    launch = Kernel("reverse_rows", code, (1, 1, 1), (32, 1, 1), 64 * 1024, buffers)
    return program(target, [spec("x", (4, 1), (32, 4))], [spec("y", (4, 1), (32, 4))], [launch])
