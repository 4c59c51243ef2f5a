"""The flags with which every command compiles its file, and the inputs that give its shapes."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

from ..compiler.api import compile
from ..compiler.frontends.model import Argument, Signature
from ..compiler.program import Program
from .arrays import Array, is_nameless, read_arrays, restore_dtype
from .command import UsageError
from .signature import OpenFile, by_position
from .tables import format_shape

_FUSION, _PRECISION = "tiled", "exact"


def add_compiling_flags(parser: ArgumentParser, target: str) -> None:
    kinds = "MLIR, HLO text, ONNX, .pt2 or a saved program"
    parser.add_argument("file", metavar="FILE", type=Path, help=kinds)
    parser.set_defaults(usual_target=target)
    add = parser.add_argument_group("compiling").add_argument
    add("--target", default=target, help="auto, cuda, cuda:sm_80, cuda:sm_90[a], cpu or cpu:ARCH")
    add("--fusion", default=_FUSION, metavar="MODE", help="tiled, block, blind or off")
    add("--precision", default=_PRECISION, help="exact, or tf32 for f32 products on a GPU")
    add("--threads", type=_count, metavar="N", help="on a CPU; by default one for each core")
    add("--tune", action="store_true", help="time the best few plans here, and keep the fastest")
    add("--no-propagate-panels", action="store_true", help="keep a CPU's products apart")
    add("--no-cache", action="store_true", help="neither read nor write the cache")
    for flag, value, text in (
        ("--shape", "1x32", "an argument's dynamic sizes; NAME may be a position"),
        ("--input-layout", "1,0,2", "an argument's dimensions, from minor to major"),
        ("--output-layout", "1,0,2", "the same for a result, or auto"),
    ):
        add(flag, metavar=f"NAME={value}", action="append", default=[], help=text)


def _count(text: str) -> int:
    if not re.fullmatch(r"0*[1-9]\d{0,8}", text):
        raise ArgumentTypeError(f"threads cannot be {text}; give a count, or leave the flag out")
    return int(text)


def compile_file(path: Path, flags: Namespace, file: OpenFile, examples: Sequence[Any]) -> Program:
    if isinstance(file.content, Program):
        _refuse_compiling_flags(path, flags, file.content)
        return Program(file.content._executable, file.content.report, flags.threads)
    return compile(
        file.content,
        target=flags.target,
        example_inputs=examples,
        input_layouts=by_position("--input-layout", flags.input_layout, file.argument_names),
        output_layouts=by_position("--output-layout", flags.output_layout, file.result_names),
        fusion=flags.fusion,
        precision=flags.precision,
        threads=flags.threads,
        tune=flags.tune,
        propagate_panels=not flags.no_propagate_panels,
        cache=not flags.no_cache,
    )


def _refuse_compiling_flags(path: Path, flags: Namespace, program: Program) -> None:
    targets = (flags.usual_target, "auto", program.target, program.target.partition(":")[0])
    given = {
        "--target": flags.target not in targets,
        "--fusion": flags.fusion != _FUSION,
        "--precision": flags.precision != _PRECISION,
        "--tune": flags.tune,
        "--no-propagate-panels": flags.no_propagate_panels,
        "--shape": flags.shape,
        "--input-layout": flags.input_layout,
        "--output-layout": flags.output_layout,
    }
    for flag in filter(given.get, given):
        raise UsageError(
            f"{flag} cannot change {path}, which is already compiled for {program.target}\n"
            "note: give the source instead"
        )


def shaped_arguments(flags: Namespace, signature: Signature) -> list[Argument | None]:
    """Each argument with the shape that --shape gives it; None where it gives none."""
    shaped: list[Argument | None] = []
    texts = by_position("--shape", flags.shape, signature.argument_names)
    for argument, text in zip(signature.arguments, texts, strict=True):
        if text is not None and not re.fullmatch(r"\d{1,18}([x,]\d{1,18})*", text):
            raise UsageError(f"{text!r} is not a shape\nnote: write --shape {argument.name}=1x32")
        sizes = tuple(map(int, re.split("[x,]", text))) if text else None
        shaped.append(replace(argument, shape=sizes) if sizes else None)
    return shaped


def read_inputs(flags: Namespace, signature: Signature) -> tuple[list[Array], list[Array]]:
    """The arrays in the INPUT files, and any results that they expect."""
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
    for array, shaped in zip(inputs, shaped_arguments(flags, signature), strict=True):
        if shaped and shaped.shape != array.shape:
            found = format_shape(array.shape)
            raise UsageError(f"--shape gives {shaped}, but that input's shape is {found}")
    return list(map(_as_argument, inputs, arguments, cycle(flags.inputs))), expected


def _as_argument(array: Array, argument: Argument, path: Path) -> Array:
    array, wanted = restore_dtype(array, argument.dtype), argument.shape
    sizes = zip(array.shape, wanted, strict=False)
    if array.ndim != len(wanted) or any(size not in (None, found) for found, size in sizes):
        note = "give .npy files in the order of the arguments, or name the arrays of an .npz"
    elif array.dtype.newbyteorder("=") == argument.dtype:
        return array
    elif is_nameless(argument.dtype):
        note = f"save it as float32, with only values that {argument.dtype} can hold"
    else:
        note = f"convert it to {argument.dtype}"
    found = f"{format_shape(array.shape)} {array.dtype}"
    raise UsageError(f"{path} has {found} for the argument {argument}\nnote: {note}")
