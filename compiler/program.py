"""A compiled program, as its user sees it."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from ..dialects.algebra.size import hint
from ..errors import Error, RunError
from ..isolation import fork_safe_lock, guarded, interruption_in, isolated
from .dims import as_dim
from .executable import Executable, Kernel, TensorSpec
from .export import Destination, export_library
from .report import Report
from .report.figures import Explained
from .report.page import in_notebook
from .report.roofline import Profile, Roofline
from .runtime.call import Call, bind, in_order
from .runtime.cpu import CpuRunner
from .runtime.cuda import CudaRunner
from .runtime.custom_calls import temporary_functions
from .runtime.runner import Runner
from .runtime.seeds import Seeds
from .runtime.simulated import Simulation, nothing_counted, simulate
from .sizing import Sizes, map_sizes
from .storage.archive import ArchiveError, Saved, read_archive, write_archive
from .storage.files import atomic_output

_NOTEBOOK_BLOCKS = 8
"""Few enough of each launch that showing a program is quick."""


class Program:
    """Call it with arrays. It is loaded on a device by its first call there."""

    def __init__(self, executable: Executable, report: Report, threads: int | None = None) -> None:
        self.report = report
        self._threads = threads
        self._executable = executable
        self._functions = temporary_functions(executable.calls)
        self._is_cuda = executable.target.startswith("cuda")
        self._runners: dict[int | None, Runner] = {}
        self._seeds = Seeds(executable) if executable.seeding else None
        self._loading = fork_safe_lock()

    @property
    def target(self) -> str:
        return self._executable.target

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """A size that varies is a `Dim`. A seed is not among them."""
        return tuple(map(_shown, self._executable.inputs[: -1 if self._seeds else None]))

    @property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return tuple(map(_shown, self._executable.outputs))

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        """One for each launch. Where sizes are symbolic, so may its grid be."""
        return self._executable.kernels

    def __call__(self, /, *arrays: Any, out: Any = None, **named: Any) -> Any:
        """Returns one array or a tuple, of the arguments' kind and on their device.

        `out` is an array for each result to be written to. A random program also takes `seed`.
        """
        earlier = sys.exception()
        if self._seeds:
            named = self._seeds.added(arrays, named)
        try:
            results = self._run(
                in_order(self._executable.inputs, arrays, named) if named else arrays, out
            )
        except Exception as failure:
            # What a signal's handler raised may have been taken for a failure of the call.
            cause = interruption_in(failure, earlier)
            if cause is None and isinstance(failure, MemoryError):
                raise RunError(f"the host is out of memory: {failure}") from None
            if cause is None or cause is failure:
                raise
        else:
            return results[0] if len(results) == 1 else tuple(results)
        raise cause

    def simulate(self, /, *arrays: Any, blocks: int | None = None, **named: Any) -> Simulation:
        """Runs the PTX without a GPU, checking every access, and counts each launch's traffic.

        With `blocks`, only that many of each launch run, and there are no outputs.
        """
        if not self._is_cuda:
            raise RunError(
                f"simulate runs PTX, and this program was compiled for {self.target}; "
                'call it, or compile with target="cuda"'
            )
        if self._seeds:
            named = self._seeds.added(arrays, named)
        try:
            return simulate(self._executable, bind(self._executable, arrays, named), blocks)
        except MemoryError as error:
            raise RunError(f"the host is out of memory: {error}") from None

    @guarded
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, with the code and the constants, for `ongrain.load`."""
        with atomic_output(_as_path(path)) as file:
            write_archive(file, Saved(self._executable, self.report))

    @guarded
    def export_library(self, path: str | os.PathLike[str]) -> None:
        """Writes a shared library that runs without Python, with its header and weights beside it.

        For "model.so" those are "model.h" and "model.weights".
        """
        export_library(self._executable, Destination(_as_path(path)))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, or another process, loads the program on its own devices."""
        return Program, (self._executable, self.report, self._threads)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(
                f"{spec.name}: {spec.dtype}[{', '.join(map(str, spec.shape))}]" for spec in specs
            )
            for specs in (self.inputs, self.outputs)
        )
        return f"<Program ({inputs}) -> ({outputs}) for {self.target}>"

    def _repr_html_(self) -> str:
        """In a notebook: the page that `ongrain explain --html` writes."""
        usual = map_sizes(self._executable.inputs, hint)
        zeros = [np.zeros(spec.shape, spec.dtype) for spec in usual] if self._is_cuda else None
        return in_notebook(self._explained(zeros, _NOTEBOOK_BLOCKS))

    def _explained(self, arrays: Sequence[Any] | None, blocks: int) -> Explained:
        """At the hints. With arrays of those sizes, the simulator counts each launch."""
        counted = []
        if arrays is not None:
            simulation = self.simulate(*arrays, blocks=blocks)
            ran = dict(zip(simulation.launches, simulation.kernels, strict=True))
            counted = [ran.get(n) or nothing_counted(x) for n, x in enumerate(self.kernels)]
        launches = map_sizes(self.kernels, hint)
        profile = Profile(self.report, Roofline.assumed(self.target))
        return Explained(self.report, self.target, launches, counted, blocks, profile)

    def _sizes(self, arrays: Sequence[Any] | None) -> Sizes:
        """Those of a call with these arrays; without any, the hints."""
        if arrays is None:
            return self._executable.sizing.at_hints()
        call = bind(self._executable, arrays, self._seeds.added(arrays, {}) if self._seeds else {})
        if self._executable.sizing.last_bind:
            self._runner(call).run(call)
        return call.sizes

    def _run(self, arrays: Sequence[Any], out: Any) -> Sequence[Any]:
        outs = () if out is None else out if isinstance(out, (tuple, list)) else (out,)
        for runner in self._runners.values():
            fast_path = runner.fast_paths.get(out is not None)
            if fast_path and (results := fast_path(arrays, outs)) is not None:
                return results
        call = bind(self._executable, arrays, {}, out)
        return self._runner(call).run(call)

    def _runner(self, call: Call) -> Runner:
        gpu = (call.gpu or 0) if self._is_cuda else None
        if call.gpu not in (None, gpu):
            raise RunError(
                "this program was compiled for the CPU, and was given an array on a GPU; "
                'move the array, or compile with target="cuda"'
            )
        with self._loading:
            if gpu not in self._runners:
                runner: Runner = (
                    isolated(CpuRunner, self._executable, self._threads)
                    if gpu is None
                    else isolated(CudaRunner, self._executable, gpu, call.stream)
                )
                self._runners = self._runners | {gpu: runner}  # Other calls may be reading it.
            return self._runners[gpu]


@guarded
def load(path: str | os.PathLike[str], threads: int | None = None) -> Program:
    """Reads what `Program.save` wrote, without MLIR. It holds code: load only what you trust.

    Raises:
        RunError: The file cannot be read, is damaged, or is no program of a known format.
    """
    check_threads(threads, RunError)
    try:
        with _as_path(path).open("rb") as file:
            saved = read_archive(file)
    except OSError as failure:
        raise RunError(f"cannot read {path}: {failure.strerror or failure}") from None
    except MemoryError as error:
        raise RunError(f"the host is out of memory: {error}") from None
    except ArchiveError as problem:
        raise RunError(f"{path} {problem}; compile the model again, and save it") from None
    return Program(saved.executable, saved.report, threads)


def check_threads(threads: object, error: type[Error]) -> None:
    is_count = isinstance(threads, Integral) and not isinstance(threads, bool) and int(threads) > 0
    if threads is not None and not is_count:
        raise error(f"threads cannot be {threads!r}; pass a count, or None for one on each core")


def _shown(spec: TensorSpec) -> TensorSpec:
    return replace(
        spec, shape=tuple(map(as_dim, spec.shape)), strides=tuple(map(as_dim, spec.strides))
    )


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise RunError(f"{path!r:.80} is not a path")
    return Path(os.fsdecode(path))
