"""ongrain run: runs a graph on arrays in files."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...compiler.frontends.model import Argument
from ...compiler.program import Program
from ...compiler.runtime.driver import visible_architecture
from ...dialects.targets import find_target
from .. import tables
from ..arrays import (
    Array,
    check_output_paths,
    relative_error,
    restore_dtype,
    write_arrays,
)
from ..command import UsageError
from ..compiling import add_compiling_flags, compile_file, read_inputs
from ..signature import read_signature

_SHOWN_ELEMENTS = 6


def add_flags(parser: ArgumentParser) -> None:
    add_compiling_flags(parser, target="auto")
    add = parser.add_argument
    add("inputs", metavar="INPUT", nargs="*", type=Path, help=".npy files in order, or one .npz")
    add(
        "-o",
        "--output",
        metavar="FILE",
        type=Path,
        action="append",
        default=[],
        help="one .npz, or an .npy for each result; without it, the results are summed up",
    )
    add("--simulate", action="store_true", help="run the PTX without a GPU, and print counters")
    add(
        "--tolerance",
        type=float,
        default=1e-3,
        help="the relative error allowed from the .npz file's 'expected' arrays (default: 0.001)",
    )


def main(flags: Namespace) -> bool:
    if not flags.tolerance >= 0:
        raise UsageError(f"--tolerance cannot be {flags.tolerance:g}\nnote: give 0 or more")
    signature = read_signature(flags.file)
    check_output_paths(flags.output, len(signature.result_names), [flags.file, *flags.inputs])
    inputs, expected = read_inputs(flags, signature)
    if isinstance(signature.content, Program):
        _runnable_target(signature.content.target, flags.simulate)
    else:
        flags.target = _runnable_target(flags.target, flags.simulate)
    program = compile_file(flags.file, flags, signature, inputs)
    if flags.simulate:
        simulation = program.simulate(*inputs)
        results = simulation.outputs
        last_trips = dict(zip(simulation.launches, simulation.kernels, strict=True))
        assert simulation._sizes is not None
        tables.print_counters(simulation._sizes.fixed(program.kernels), last_trips)
    else:
        returned = program(*inputs)
        results = returned if isinstance(returned, tuple) else (returned,)
    outputs = dict(zip(signature.result_names, results, strict=True))
    if flags.output:
        write_arrays(flags.output, outputs)
    else:
        for name, array in outputs.items():
            print(f"{Argument(name, array.shape, array.dtype)} {_summary(array)}")
    return _compare(outputs, expected, flags.tolerance) if expected else True


def _runnable_target(target: str, simulate: bool) -> str:
    if target == "auto":
        return "cuda" if simulate else target
    is_gpu = find_target(target).is_gpu
    if simulate and not is_gpu:
        raise UsageError(f"--simulate needs a CUDA target, and not {target}")
    if is_gpu and not simulate and visible_architecture() is None:
        raise UsageError("no GPU is visible\nnote: add --simulate, or use --target cpu")
    return target


def _summary(array: Array) -> str:
    def show(value: Any) -> str:
        return f"{value:.6g}" if isinstance(value, float | complex) else str(value)

    shown = ", ".join(map(show, array.flat[:_SHOWN_ELEMENTS].tolist()))
    if array.size <= _SHOWN_ELEMENTS:
        return f"[{shown}]"
    if array.dtype.kind == "c":
        return f"[{shown}, ...], of magnitudes up to {show(abs(array).max().item())}"
    with np.errstate(invalid="ignore"):
        return f"[{shown}, ...], from {show(array.min().item())} to {show(array.max().item())}"


def _compare(outputs: dict[str, Array], expected: Sequence[Array], tolerance: float) -> bool:
    passed = True
    for (name, array), wanted in zip(outputs.items(), expected, strict=True):
        error = relative_error(array, restore_dtype(wanted, array.dtype))
        if error <= tolerance:
            print(f"{name} is as expected (relative error {error:.2g})")
            continue
        passed = False
        problem = f"relative error {error:.2g}, tolerance {tolerance:g}"
        if array.shape != wanted.shape:
            problem = f"its shape is {array.shape}, and not {wanted.shape}"
        print(f"ongrain: error: {name} is not as expected ({problem})", file=sys.stderr)
    return passed
