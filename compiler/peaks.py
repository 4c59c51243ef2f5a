"""The most that this machine's processor does in a second: loops of multiply-adds, and of loads."""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier

from ..dialects.targets import CPU
from ..dialects.targets.processors import host_processor
from .report.roofline import Roofline
from .runtime.library import Library, host_object
from .runtime.view import host_bytes

_STEPS, _ROUNDS = 2_000_000, 50
"""A round is brief, so that on a busy machine too some are not interrupted."""
_LOADS, _LOAD_ROUNDS, _ROUND_BYTES = 8, 7, 64 << 20
_LEAST_BYTES, _MOST_BYTES = 16 << 10, 256 << 20
"""The first fits in any first cache, and the second in few last ones."""


def measured_roofline(threads: int) -> Roofline:
    """Kernels are timed with warm caches, so each is held to the bandwidth for its own size."""
    flops, loads = peak_flops(threads), cache(peak_bandwidth)

    def bandwidth(count: int) -> float:
        return loads(1 << min(max(count, _LEAST_BYTES), _MOST_BYTES).bit_length() - 1, threads)

    rates = (f"{bandwidth(count) / 1e9:,.0f} GB/s" for count in (_LEAST_BYTES, _MOST_BYTES))
    source = "loads from {} in the first cache to {} in memory".format(*rates)
    source = f"The roofline is measured here: {flops / 1e9:,.0f} GFLOP/s of f32, and {source}."
    return Roofline(source, bandwidth, flops / 2 / CPU.multiply_adds_per_second)


def peak_flops(threads: int) -> float:
    """Of f32, by independent multiply-adds."""
    cpu = host_processor()
    sums = cpu.registers * 3 // 4
    seconds = _timer(_multiply_adds(sums), cpu.vector_bytes, threads)
    return _best(2 * cpu.vector_bytes // 4 * sums * _STEPS, seconds, threads, _ROUNDS)


def peak_bandwidth(count: int, threads: int) -> float:
    """Of threads that each read their own part of so many bytes, again and again."""
    step = _LOADS * host_processor().vector_bytes
    steps = max(1, count // threads // step)
    repeats = max(1, _ROUND_BYTES // (steps * step))
    seconds = _timer(_loads(steps, repeats), steps * step, threads)
    return _best(steps * step * repeats, seconds, threads, _LOAD_ROUNDS)


def _best(work: int, seconds: Callable[[int], float], threads: int, rounds: int) -> float:
    with ThreadPoolExecutor(threads) as pool:
        return max(sum(work / x for x in pool.map(seconds, range(threads))) for _ in range(rounds))


def _timer(body: str, count: int, threads: int) -> Callable[[int], float]:
    """Times a function's body, given a thread's number. Its %p is so many zero bytes."""
    cpu = host_processor()
    features = f'"target-cpu"="{cpu.name}" "target-features"="{cpu.features}"'
    body = body.replace("VECTOR", f"<{cpu.vector_bytes // 4} x float>")
    code = host_object(f"define void @spin(ptr %p) {features} {{ {body} }}")
    library, memory = Library([(code, ["spin"])]), [host_bytes(count) for _ in range(threads)]
    together = Barrier(threads, timeout=30)  # An interrupt may keep some from starting.
    for part in memory:
        part.fill(0)

    def seconds(thread: int) -> float:
        spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["spin"])
        address = memory[thread].ctypes.data
        together.wait()
        start = time.perf_counter()
        spin(address)
        return time.perf_counter() - start

    return seconds


def _each(count: int, *lines: str) -> str:
    return "\n".join(line.replace("#", str(number)) for number in range(count) for line in lines)


def _multiply_adds(sums: int) -> str:
    return f"""
    entry:
      %x = load VECTOR, ptr %p, align 1
      {_each(sums, "%first# = load volatile VECTOR, ptr %p, align 1")}
      br label %loop
    loop:
      %step = phi i64 [0, %entry], [%next, %loop]
      {_each(sums, "%sum# = phi VECTOR [%first#, %entry], [%new#, %loop]")}
      {_each(sums, "%new# = call VECTOR @llvm.fmuladd(VECTOR %x, VECTOR %x, VECTOR %sum#)")}
      %next = add i64 %step, 1
      %done = icmp eq i64 %next, {_STEPS}
      br i1 %done, label %exit, label %loop
    exit:
      {_each(sums, "store volatile VECTOR %new#, ptr %p, align 1")}
      ret void"""


def _loads(steps: int, repeats: int) -> str:
    place = f"%at# = getelementptr [{_LOADS} x VECTOR], ptr %p, i64 %step, i64 #"
    return f"""
    entry:
      br label %again
    again:
      %round = phi i64 [0, %entry], [%later, %end]
      br label %loop
    loop:
      %step = phi i64 [0, %again], [%next, %loop]
      {_each(_LOADS, place, "%x# = load volatile VECTOR, ptr %at#, align 1")}
      %next = add i64 %step, 1
      %is_through = icmp eq i64 %next, {steps}
      br i1 %is_through, label %end, label %loop
    end:
      %later = add i64 %round, 1
      %done = icmp eq i64 %later, {repeats}
      br i1 %done, label %exit, label %again
    exit:
      ret void"""
