"""The most f32 FLOP/s that this machine reaches: a loop of independent multiply-adds."""

import ctypes
import time
from concurrent.futures import ThreadPoolExecutor

from ongrain.compiler.runtime.library import Library, host_object
from ongrain.dialects.targets.processors import Processor, host_processor

_STEPS, _ROUNDS = 5_000_000, 20


def peak_flops(threads: int) -> float:
    cpu = host_processor()
    lanes, sums = cpu.vector_bytes // 4, cpu.registers * 3 // 4
    library = Library([(host_object(_loop(cpu, f"<{lanes} x float>", sums)), ["spin"])])
    spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["spin"])

    def rate(_: int) -> float:
        zeros, start = ctypes.create_string_buffer(cpu.vector_bytes), time.perf_counter()
        spin(zeros)
        return 2 * lanes * sums * _STEPS / (time.perf_counter() - start)

    with ThreadPoolExecutor(threads) as pool:
        return max(sum(pool.map(rate, range(threads))) for _ in range(_ROUNDS))


def _loop(cpu: Processor, vector: str, sums: int) -> str:
    def each(line: str) -> str:
        return "\n".join(line.replace("#", str(number)) for number in range(sums))

    features = f'"target-cpu"="{cpu.name}" "target-features"="{cpu.features}"'
    return f"""define void @spin(ptr %p) {features} {{
    entry:
      %x = load {vector}, ptr %p, align 1
      {each(f"%first# = load volatile {vector}, ptr %p, align 1")}
      br label %loop
    loop:
      %step = phi i64 [0, %entry], [%next, %loop]
      {each(f"%sum# = phi {vector} [%first#, %entry], [%new#, %loop]")}
      {each(f"%new# = call {vector} @llvm.fmuladd({vector} %x, {vector} %x, {vector} %sum#)")}
      %next = add i64 %step, 1
      %done = icmp eq i64 %next, {_STEPS}
      br i1 %done, label %exit, label %loop
    exit:
      {each(f"store volatile {vector} %new#, ptr %p, align 1")}
      ret void
    }}"""
