"""ongrain: runs a graph on arrays in files, or explains what it compiles to."""

import json
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..compiler.api import compile
from ..compiler.frontends.model import Argument, Signature
from ..compiler.program import Program
from ..compiler.runtime.driver import visible_architecture
from ..dialects.entry import FUSION_MODES, PRECISIONS
from ..dialects.targets import find_target
from ..errors import Error
from . import tables
from .arrays import (
    Array,
    check_output_paths,
    read_arrays,
    relative_error,
    restore_bf16,
    sample_inputs,
    write_arrays,
)
from .command import ArgumentParser, UsageError, describe_failure, exit_status
from .concats import print_concats, print_survey, survey_as_json
from .signature import by_position, read_signature

SAMPLED_BLOCKS = 64
_SHOWN_ELEMENTS = 6


def main(arguments: Sequence[str] | None = None) -> int:
    def command() -> bool:
        flags = _parse(sys.argv[1:] if arguments is None else arguments)
        return bool(flags.command(flags))

    return exit_status("ongrain", command)


def _parse(arguments: Sequence[str]) -> Namespace:
    parser = ArgumentParser(prog="ongrain", description="Compiles tensor graphs, and runs them.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = _add_command(commands, "run", "run a graph on arrays in files", "auto")
    run.set_defaults(command=_run)
    add = run.add_argument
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

    explain = _add_command(commands, "explain", "show the kernels and their counters", "cuda")
    explain.set_defaults(command=_explain)
    add = explain.add_argument
    add("more", metavar="FILE", nargs="*", type=Path, help="more files, for --concats")
    add("--concats", action="store_true", help="list what became of each concat, with totals")
    add("--json", action="store_true", help="print the report, or that list, as JSON")

    # Only a command's own parser can take files and options in any order.
    if arguments and arguments[0] in commands.choices:
        return commands.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments)


def _add_command(commands: Any, name: str, summary: str, target: str) -> ArgumentParser:
    parser: ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    parser.add_argument("file", metavar="FILE", type=Path, help="StableHLO, TOSA or linalg")
    add = parser.add_argument_group("compiling").add_argument
    add("--target", default=target, help="auto, cuda, cuda:sm_80, cuda:sm_90 or cpu")
    add("--fusion", default="tiled", choices=FUSION_MODES)
    add("--precision", default="exact", choices=PRECISIONS, help="of f32 products on a GPU")
    for flag, value, text in (
        ("--shape", "1x32", "an argument's dynamic sizes; NAME may be a position"),
        ("--input-layout", "1,0,2", "an argument's dimensions, from minor to major"),
        ("--output-layout", "1,0,2", "the same for a result, or auto"),
    ):
        add(flag, metavar=f"NAME={value}", action="append", default=[], help=text)
    return parser


def _run(flags: Namespace) -> bool:
    signature = read_signature(flags.file)
    check_output_paths(flags.output, len(signature.result_names))
    inputs, expected = _read_inputs(flags, signature)
    flags.target = _runnable_target(flags.target, flags.simulate)
    program = _compile(flags.file, flags, signature, inputs)
    if flags.simulate:
        simulation = program.simulate(*inputs)
        results = simulation.outputs
        tables.print_counters(program.kernels, simulation.kernels)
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


def _explain(flags: Namespace) -> bool:
    if flags.concats:
        return _survey(flags)
    if flags.more:
        raise UsageError("explain takes one file\nnote: only --concats can survey several")
    signature = read_signature(flags.file)
    program = _compile(flags.file, flags, signature, _shaped_arguments(flags, signature))
    if flags.json:
        print(json.dumps(program.report.to_dict(), indent=2))
        return True
    print(f"{flags.file}, compiled for {program.target}\n")
    if program.kernels:
        tables.print_kernels(program.report)
    if program.kernels and program.target.startswith("cuda"):
        counters = program.simulate(*sample_inputs(program.inputs), blocks=SAMPLED_BLOCKS).kernels
        print(f"Counted in the simulator, on up to {SAMPLED_BLOCKS} blocks of each launch:\n")
        tables.print_counters(program.kernels, counters)
        print("Predicted from the index maps, with the occupancy as modelled:\n")
        tables.print_predictions(program.report)
    if program.report.copies:
        tables.print_copies(program.report)
    if program.report.concats:
        print_concats(program.report.concats)
    tables.print_totals(program.report)
    return True


def _survey(flags: Namespace) -> bool:
    """A file that fails is reported and left out, so that it does not hide the others."""
    paths, survey = dict.fromkeys([flags.file, *flags.more]), {}
    for path in paths:
        try:
            signature = read_signature(path)
            shaped = zip(_shaped_arguments(flags, signature), signature.arguments, strict=True)
            examples = [given or _at_size_one(path, argument) for given, argument in shaped]
            survey[path] = _compile(path, flags, signature, examples).report.concats
        except (Error, OSError) as failure:
            print(describe_failure("ongrain", failure), file=sys.stderr)
            print(f"note: {path} is left out", file=sys.stderr)
    if survey and flags.json:
        print(survey_as_json(survey))
    elif survey:
        print_survey(survey)
    return len(survey) == len(paths)


def _at_size_one(path: Path, argument: Argument) -> Argument | None:
    if None not in argument.shape:
        return None
    sized = replace(argument, shape=tuple(1 if n is None else n for n in argument.shape))
    print(f"note: {path} is taken with {sized}; --shape gives other sizes", file=sys.stderr)
    return sized


def _runnable_target(target: str, simulate: bool) -> str:
    if target == "auto":
        return "cuda" if simulate else target
    is_gpu = find_target(target).is_gpu
    if simulate and not is_gpu:
        raise UsageError(f"--simulate needs a CUDA target, and not {target}")
    if is_gpu and not simulate and visible_architecture() is None:
        raise UsageError("no GPU is visible\nnote: add --simulate, or use --target cpu")
    return target


def _compile(
    path: Path, flags: Namespace, signature: Signature, examples: Sequence[Any]
) -> Program:
    return compile(
        path,
        target=flags.target,
        example_inputs=examples,
        input_layouts=by_position("--input-layout", flags.input_layout, signature.argument_names),
        output_layouts=by_position("--output-layout", flags.output_layout, signature.result_names),
        fusion=flags.fusion,
        precision=flags.precision,
    )


def _shaped_arguments(flags: Namespace, signature: Signature) -> list[Argument | None]:
    """Each argument with the shape that --shape gives it; None where it gives none."""
    shaped: list[Argument | None] = []
    texts = by_position("--shape", flags.shape, signature.argument_names)
    for argument, text in zip(signature.arguments, texts, strict=True):
        if text is not None and not re.fullmatch(r"\d{1,18}([x,]\d{1,18})*", text):
            raise UsageError(f"{text!r} is not a shape\nnote: write --shape {argument.name}=1x32")
        sizes = tuple(map(int, re.split("[x,]", text))) if text else None
        shaped.append(replace(argument, shape=sizes) if sizes else None)
    return shaped


def _read_inputs(flags: Namespace, signature: Signature) -> tuple[list[Array], list[Array]]:
    arguments, results = signature.arguments, signature.result_names
    inputs, expected = read_arrays(flags.inputs, signature.argument_names)
    if len(inputs) != len(arguments):
        raise UsageError(
            f"inputs: {flags.file} takes {len(arguments)}, and got {len(inputs)}\n"
            f"note: its arguments are {'; '.join(map(str, arguments)) or 'none'}"
        )
    if expected and len(expected) != len(results):
        raise UsageError(
            f"results: {flags.file} has {len(results)}, "
            f"and {flags.inputs[0]} expects {len(expected)}"
        )
    for array, shaped in zip(inputs, _shaped_arguments(flags, signature), strict=True):
        if shaped and shaped.shape != array.shape:
            found = tables.format_shape(array.shape)
            raise UsageError(f"--shape gives {shaped}, but that input's shape is {found}")
    return [restore_bf16(a, b.dtype) for a, b in zip(inputs, arguments, strict=True)], expected


def _summary(array: Array) -> str:
    def show(value: Any) -> str:
        return f"{value:.6g}" if isinstance(value, float) else str(value)

    shown = ", ".join(map(show, array.flat[:_SHOWN_ELEMENTS].tolist()))
    if array.size <= _SHOWN_ELEMENTS:
        return f"[{shown}]"
    with np.errstate(invalid="ignore"):
        return f"[{shown}, ...], from {show(array.min().item())} to {show(array.max().item())}"


def _compare(outputs: dict[str, Array], expected: Sequence[Array], tolerance: float) -> bool:
    passed = True
    for (name, array), wanted in zip(outputs.items(), expected, strict=True):
        error = relative_error(array, restore_bf16(wanted, array.dtype))
        if error <= tolerance:
            print(f"{name} is as expected (relative error {error:.2g})")
            continue
        passed = False
        problem = f"relative error {error:.2g}, tolerance {tolerance:g}"
        if array.shape != wanted.shape:
            problem = f"its shape is {array.shape}, and not {wanted.shape}"
        print(f"ongrain: error: {name} is not as expected ({problem})", file=sys.stderr)
    return passed


if __name__ == "__main__":
    sys.exit(main())
