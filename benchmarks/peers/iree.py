"""IREE: run on the CPU, or compiled ahead of time for a GPU."""

import re
import signal
import subprocess
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

from ongrain.compiler.executable import TensorSpec
from ongrain.compiler.runtime.pool import available_threads
from ongrain.tools.arrays import Array

from ..cases import Case
from . import Call, Compiled, Launch, PeerError, Prepared, as_tuple

_TARGET = "sm_80"
"""The newest that it generates code for."""
_SECONDS = 30
_SHARED_BYTES = 163 * 1024
"""All that there is, since its host code does not say how much a kernel takes."""
_FOR_GPU = "--iree-hal-target-device=cuda", f"--iree-cuda-target={_TARGET}", "--compile-to=hal"
_FOR_CPU = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
    "--iree-opt-data-tiling",
)


class IreeOnCpu:
    name = "IREE"

    def __init__(self) -> None:
        self.description = f"{_installed('compiler')}, O3 with data tiling, on its task runtime"
        _installed("runtime")
        self._runtime = runtime = import_module("iree.runtime")
        threads = f"--task_topology_group_count={available_threads()}"
        runtime.flags.parse_flags(threads, "--task_worker_spin_us=200")
        self._config = runtime.Config("local-task")

    def prepare(self, case: Case, inputs: Sequence[Array]) -> Prepared:
        runtime, config = self._runtime, self._config
        module = runtime.VmModule.copy_buffer(config.vm_instance, _compile(case, *_FOR_CPU))
        main = runtime.load_vm_module(module, config).main

        def bound() -> Call:
            return partial(main, *(runtime.asdevicearray(config.device, x) for x in inputs))

        return Prepared(tuple(result.to_host() for result in as_tuple(bound()())), bound)


class IreeAheadOfTime:
    def __init__(self, level: str = "") -> None:
        self.name = f"IREE {level}".strip()
        self.description = f"{_installed('compiler')}, for {_TARGET}"
        self._flags = [*_FOR_GPU, f"--iree-opt-level={level}"] if level else _FOR_GPU

    def compile(
        self, case: Case, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
    ) -> Compiled:
        with TemporaryDirectory() as folder:
            dump = f"--iree-hal-dump-executable-files-to={folder}"
            host_code = _compile(case, dump, *self._flags).decode()
            ptx = [path.read_text() for path in sorted(Path(folder).glob("*.ptx"))]
        # It allocates its results as it does its temporaries, each padded to 64 bytes.
        sizes = re.findall(r"hal\.device\.queue\.alloca.*\{%c(\d+)\w*\}", host_code)
        results = sum(-(-prod(out.shape) * out.dtype.itemsize // 64) * 64 for out in outputs)
        return Compiled(read_commands(host_code, ptx), max(0, sum(map(int, sizes)) - results))


def _installed(part: str) -> str:
    package = f"iree-base-{part}"
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        raise PeerError(f"IREE needs the package {package}") from None


def _compile(case: Case, *flags: str) -> bytes:
    source = case.source.read_bytes() if isinstance(case.source, Path) else case.source.encode()
    tool = import_module("iree.compiler.tools.binaries").find_tool("iree-compile")
    # The limit is the shell's, so that it is in CPU time, whatever else the machine is doing.
    command = ["sh", "-c", f'ulimit -t {_SECONDS}; exec "$@"', "sh", tool, "-", *flags]
    done = subprocess.run(command, input=source, capture_output=True)
    if done.returncode == -signal.SIGKILL:
        raise PeerError(f"it did not compile in {_SECONDS} CPU seconds")
    if done.returncode:
        errors = re.findall(r"error: (.{0,100})", done.stderr.decode(errors="replace"))
        raise PeerError(errors[0] if errors else f"it ended with status {done.returncode}")
    return done.stdout


def read_commands(host_code: str, modules: Sequence[str]) -> list[Launch | None]:
    """A constant's name gives its value. A kernel's `.maxntid` is its block."""
    kernels = {
        name: (ptx, tuple(map(int, block.split(","))))
        for ptx in modules
        for name, block in re.findall(r"\.entry (\w+)\([^{]*?\.maxntid ([\d, ]+)", ptx)
    }
    names = dict(re.findall(r"(%\w+) = hal\.executable\.lookup\.function.*@(\w+)\)", host_code))
    launches: list[Launch | None] = []
    for kind, line in re.findall(r"hal\.command_buffer\.(dispatch|\w+_buffer)<(.*)", host_code):
        found = re.search(r"\[(%\w+)\] workgroups\(\[%c(\d+)\w*, %c(\d+)\w*, %c(\d+)\w*\]", line)
        if kind == "dispatch" and found:
            (ptx, block), grid = kernels[names[found[1]]], tuple(map(int, found.groups()[1:]))
            constants = tuple(map(int, re.findall(r"%c(-?\d+)_i32", line)))
            launches.append(Launch(ptx, names[found[1]], grid, block, _SHARED_BYTES, constants))
        else:
            launches.append(None)
    return launches
