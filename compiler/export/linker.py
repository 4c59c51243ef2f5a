"""Makes a shared library for Linux, on any machine.

The `ziglang` package holds Clang, LLD, and the headers and symbols of each version of glibc for
each architecture. Nothing of Zig's own goes into the library: its `sin` would not be libm's.
"""

import subprocess
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from ...dialects.targets.processors import Processor
from ...errors import RunError

_FAMILIES = ("x86_64", "aarch64")
_GLIBC = "2.34"
"""The first with threads in libc itself."""


def find_zig() -> Path:
    package = find_spec("ziglang")
    if package is None or package.origin is None:
        way_out = "in a clone of ongrain, run: pip install '.[library]'"
        raise RunError(f"making a library takes a linker; {way_out}")
    return Path(package.origin).with_name("zig")


def family_of(cpu: Processor) -> str:
    if cpu.family not in _FAMILIES or "linux" not in cpu.triple:
        raise RunError(
            f"a library is for Linux on x86-64 or AArch64, and this program is for {cpu.triple}; "
            'compile it with target="cpu:x86-64-v3" or "cpu:aarch64"'
        )
    return cpu.family


def link(
    files: Mapping[str, bytes], macros: Mapping[str, int], family: str, name: str, prefix: str
) -> bytes:
    """From C and object files, by name. Only the symbols that start with `prefix` are exported."""
    command = [
        *(str(find_zig()), "build-lib", "-dynamic", "-lc", "-OReleaseFast", "-fno-strip"),
        *("-target", f"{family}-linux-gnu.{_GLIBC}", "-mcpu=baseline"),
        *("-fno-compiler-rt", "-fno-ubsan-rt", "-z", "defs", "--version-script", "exports"),
        *("--cache-dir", "cache", "--global-cache-dir", "cache"),
        *("--name", "library", f"-fsoname={name}", "-femit-bin=library"),
        *(f"-D{macro}={value}" for macro, value in macros.items()),
        *("-cflags", "-std=gnu11", "-g0", "--"),
        *sorted(file for file in files if not file.endswith(".h")),
    ]
    try:
        with TemporaryDirectory(prefix="ongrain-") as scratch:
            folder = Path(scratch)
            for file, content in files.items():
                (folder / file).write_bytes(content)
            (folder / "exports").write_text(f"{{ global: {prefix}*; local: *; }};")
            done = subprocess.run(
                command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True
            )
            # A caller that ignores SIGCHLD reads every exit status as 0.
            if done.returncode or not (folder / "library").exists():
                raise RunError(f"the linker failed: {done.stderr.decode(errors='replace')[-2000:]}")
            return (folder / "library").read_bytes()
    except OSError as failure:
        raise RunError(f"cannot link the library: {failure}") from None
