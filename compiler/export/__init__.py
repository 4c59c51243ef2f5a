"""A program as a shared library with a C interface, which runs without Python.

The library holds the very kernels that Python loads, the same pool of threads, and the same plan
with the machine code that follows it. What is left of a runtime is in c/: the checks of a caller's
tensors, their staging, memory, and calls to a GPU's driver. tables.py describes the program to it.
"""

import re
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ...dialects.targets import find_target
from ...dialects.targets.processors import host_processor
from ...errors import RunError
from ...isolation import isolated
from ..executable import Executable
from ..runtime.dlpack import CODES
from ..runtime.library import object_for
from ..runtime.plan import plan_ir
from ..runtime.pool import runtime_ir
from ..storage.files import atomic_output
from . import linker
from .tables import cpu_tables, gpu_tables
from .weights import MAGIC, Weights

_SOURCES = Path(__file__).with_name("c")
_HEADER_START = b"/* Written by ongrain"
_COMMON = (
    "interface.h",
    "library.h",
    "interface.c",
    "sizes.c",
    "staging.c",
    "views.c",
    "weights.c",
)
_FOR_A_CPU = ("cpu.h", "cpu.c", "processor.c")
_FOR_A_GPU = ("gpu.h", "gpu.c", "driver.c")
_GPU_ACTIONS = """
declare void @launch(ptr, ptr, i64)
declare void @move(ptr, ptr, ptr, i64)
declare void @fetch(ptr, ptr, ptr, i64)"""


@dataclass(frozen=True)
class Destination:
    """The library's path, and what is named after it."""

    library: Path

    @property
    def stem(self) -> str:
        return re.sub(r"\.so(\.\d+)*$", "", self.library.name)

    @property
    def header(self) -> Path:
        return self.library.parent / f"{self.stem}.h"

    @property
    def weights(self) -> Path:
        return self.library.parent / f"{self.stem}.weights"

    @property
    def prefix(self) -> str:
        """Of the functions' names."""
        return f"ongrain_{re.sub(r'[^A-Za-z0-9]', '_', self.stem)}_"

    def check(self) -> None:
        """Fails before any work. A file that the caller did not name is replaced only if ours."""
        linker.find_zig()
        try:
            if self.library.exists() and not self.library.is_file():
                raise RunError(f"cannot write {self.library}: it is no plain file; name one")
            for path, start in (self.header, _HEADER_START), (self.weights, MAGIC):
                if path.exists() and not _starts_with(path, start):
                    raise RunError(
                        f"that would overwrite {path}, which ongrain did not write; "
                        "give the library another name, or remove that file first"
                    )
        except OSError as failure:
            raise RunError(f"cannot write {failure.filename}: {failure.strerror}") from None


def export_library(executable: Executable, destination: Destination) -> None:
    _check_program(executable)
    destination.check()
    weights = Weights(destination.weights.name, executable.constants)
    code = isolated(_build, executable, destination, weights)
    with ExitStack() as files:  # None takes its name until all are complete, the library last.
        library = files.enter_context(atomic_output(destination.library))
        library.write(code)
        library.flush()
        header = files.enter_context(atomic_output(destination.header))
        header.write(_source("interface.h", destination))
        header.flush()
        if executable.constants:
            weights.write(files.enter_context(atomic_output(destination.weights)))


def _check_program(executable: Executable) -> None:
    if executable.calls:
        raise RunError(
            f"a library runs without Python, and this program calls {executable.calls[0].name!r} "
            "there; write that function with ops, or use program.save"
        )
    if executable.binds:
        raise RunError(
            "a library's caller allocates its results, and in this program data decides "
            f"{executable.binds[0].sizes[0].subject}; use program.save"
        )
    for spec in executable.inputs + executable.outputs:
        if spec.dtype not in CODES:
            raise RunError(
                f"a library takes DLPack tensors, which cannot hold the {spec.dtype} of "
                f"{spec.name!r} in a byte each; convert it to a wider type inside the model"
            )


def _build(executable: Executable, destination: Destination, weights: Weights) -> bytes:
    target = find_target(executable.target)
    cpu = host_processor() if target.is_gpu else executable.processor or target.cpu
    family = linker.family_of(cpu)
    names = _COMMON + (_FOR_A_GPU if target.is_gpu else _FOR_A_CPU)
    files = {name: _source(name, destination) for name in names}
    if target.is_gpu:
        files["tables.c"] = gpu_tables(executable, weights).encode()
        files["runtime.o"] = object_for(plan_ir(family) + _GPU_ACTIONS, cpu.triple)
    else:
        files["tables.c"] = cpu_tables(executable, weights, cpu).encode()
        files["runtime.o"] = object_for(runtime_ir(family), cpu.triple)
        objects = {kernel.name: kernel.machine_code for kernel in executable.kernels}
        files |= {f"{number}.o": code for number, code in enumerate(objects.values())}
    rank = max([1, *(len(spec.shape) for spec in executable.inputs + executable.outputs)])
    macros = {"MOST_DIMENSIONS": rank}
    return linker.link(files, macros, family, destination.library.name, destination.prefix)


def _source(name: str, destination: Destination) -> bytes:
    return (_SOURCES / name).read_bytes().replace(b"ongrain_MODEL_", destination.prefix.encode())


def _starts_with(path: Path, start: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(start)) in (start, b"")
