"""IREE, compiled ahead of time."""

import re
import signal
import subprocess
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory

from ongrain.compiler.executable import TensorSpec

from ..cases import Case
from . import Compiled, Launch, PeerError

_TARGET = "sm_80"
"""The newest that it generates code for."""
_SECONDS = 30
_SHARED_BYTES = 163 * 1024
"""All that there is, since its host code does not say how much a kernel takes."""


class Iree:
    def __init__(self, level: str = "") -> None:
        try:
            installed = version("iree-base-compiler")
        except PackageNotFoundError:
            raise PeerError("IREE needs the package iree-base-compiler") from None
        self._tool = import_module("iree.compiler.tools.binaries").find_tool("iree-compile")
        self.name = f"IREE {level}".strip()
        self._flags = [f"--iree-opt-level={level}"] if level else []
        self.description = f"iree-base-compiler {installed}, for {_TARGET}"

    def compile(
        self, case: Case, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
    ) -> Compiled:
        source = case.source.read_text() if isinstance(case.source, Path) else case.source
        with TemporaryDirectory() as folder:
            host_code = self._run(source, f"--iree-hal-dump-executable-files-to={folder}")
            ptx = [path.read_text() for path in sorted(Path(folder).glob("*.ptx"))]
        # It allocates its results as it does its temporaries, each padded to 64 bytes.
        sizes = re.findall(r"hal\.device\.queue\.alloca.*\{%c(\d+)\w*\}", host_code)
        results = sum(-(-prod(out.shape) * out.dtype.itemsize // 64) * 64 for out in outputs)
        return Compiled(read_commands(host_code, ptx), max(0, sum(map(int, sizes)) - results))

    def _run(self, source: str, *flags: str) -> str:
        # The limit is the shell's, so that it is in CPU time, whatever else the machine is doing.
        command = ["sh", "-c", f'ulimit -t {_SECONDS}; exec "$@"', "sh", self._tool, "-", *flags]
        command += ["--iree-hal-target-device=cuda", f"--iree-cuda-target={_TARGET}"]
        command += ["--compile-to=hal", *self._flags]
        done = subprocess.run(command, input=source, capture_output=True, text=True)
        if done.returncode == -signal.SIGKILL:
            raise PeerError(f"it did not compile in {_SECONDS} CPU seconds")
        if done.returncode:
            errors = re.findall(r"error: (.{0,100})", done.stderr)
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
