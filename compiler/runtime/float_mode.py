"""The processor's default floating-point mode: round to nearest, keep subnormals, and never trap.

Each thread has a mode of its own, and libraries change it: `torch.set_flush_denormal` does, and so
does loading one that was linked with -ffast-math. Results must not depend on that.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ...dialects.targets.processors import host_processor
from ...isolation import isolated
from .library import Library, host_object

_ACCESSORS = {
    "x86_64": (
        0x1F80,  # MXCSR, with every exception masked.
        """%at = alloca i32
        call void @llvm.x86.sse.stmxcsr(ptr %at)
        %word = load i32, ptr %at
        %mode = zext i32 %word to i64""",
        """%at = alloca i32
        %word = trunc i64 %mode to i32
        store i32 %word, ptr %at
        call void @llvm.x86.sse.ldmxcsr(ptr %at)""",
    ),
    "aarch64": (
        0,
        "%mode = call i64 @llvm.aarch64.get.fpcr()",
        "call void @llvm.aarch64.set.fpcr(i64 %mode)",
    ),
}
"""For each family: the default, what reads `%mode`, and what writes it."""
_ROUNDING_ONLY = (
    1,  # To nearest.
    "%word = call i32 @llvm.get.rounding()  %mode = zext i32 %word to i64",
    "%word = trunc i64 %mode to i32  call void @llvm.set.rounding(i32 %word)",
)
"""For RISC-V, which can neither flush nor trap."""


def mode_functions(family: str) -> str:
    """LLVM IR for `enter_default_mode`, which returns the mode that it left, and `set_mode`."""
    default, read, write = _ACCESSORS.get(family, _ROUNDING_ONLY)
    return f"""
        define i64 @enter_default_mode() {{
          {read}
          call void @set_mode(i64 {default})
          ret i64 %mode
        }}

        define void @set_mode(i64 %mode) {{
          {write}
          ret void
        }}"""


@contextmanager
def default_float_mode() -> Iterator[None]:
    """For arithmetic in NumPy that must give a kernel's bits."""
    enter, restore = _functions()
    callers = enter()
    try:
        yield
    finally:
        restore(callers)


@cache
def _functions() -> tuple[Any, Any]:
    library = isolated(_link)
    enter = ctypes.CFUNCTYPE(ctypes.c_uint64)(library["enter_default_mode"])
    return enter, ctypes.CFUNCTYPE(None, ctypes.c_uint64)(library["set_mode"])


def _link() -> Library:
    code = host_object(mode_functions(host_processor().family))
    library = Library([(code, ("enter_default_mode", "set_mode"))])
    library.keep_forever()
    return library
