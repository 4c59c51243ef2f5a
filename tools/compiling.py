"""The flags with which every command compiles its file, and the inputs that give its shapes."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

from ..compiler.api import compile
from ..compiler.dims import Dim
from ..compiler.frontends.model import Argument, Signature
from ..compiler.program import Program
from ..dialects.algebra.symbols import USUAL_HINT
from .arrays import Array, is_nameless, read_arrays, restore_dtype
from .command import UsageError
from .signature import OpenFile, by_position
from .tables import format_shape

_FUSION, _PRECISION = "tiled", "exact"
_SIZE = re.compile(r"\d{1,18}|(?P<name>[A-Za-z_]\w*)(:(?P<hint>\d{1,9}))?")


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
        ("--shape", "1x32", "an argument's dynamic sizes; in batchx32 or batch:8x32, one varies"),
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
        dynamic_shapes=_dynamic_shapes(flags, file),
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
    """Each argument with the shape that --shape gives it, at the hints; or else None."""
    shapes = _shapes(flags, signature)
    dims = (size for shape in shapes for size in shape if isinstance(size, Dim))
    hints = {dim: dim.hint for dim in dims if dim.hint is not None}
    usual = [
        tuple(hints.get(n, USUAL_HINT) if isinstance(n, Dim) else n for n in x) for x in shapes
    ]
    pairs = zip(signature.arguments, usual, strict=True)
    return [replace(argument, shape=shape) if shape else None for argument, shape in pairs]


def _dynamic_shapes(flags: Namespace, signature: Signature) -> dict[int, dict[int, Dim]] | None:
    named = [
        {axis: n for axis, n in enumerate(x) if isinstance(n, Dim)}
        for x in _shapes(flags, signature)
    ]
    return {position: axes for position, axes in enumerate(named) if axes} or None


def _shapes(flags: Namespace, signature: Signature) -> list[list[int | Dim]]:
    """Empty for an argument that --shape does not name."""
    texts = by_position("--shape", flags.shape, signature.argument_names)
    pairs = zip(texts, signature.arguments, strict=True)
    return [[] if text is None else _parse_shape(text, argument) for text, argument in pairs]


def _parse_shape(text: str, argument: Argument) -> list[int | Dim]:
    """Commas let a name hold an x, and so does a rank of 1."""
    is_whole = len(argument.shape) == 1 and text[:1].isidentifier()
    parts = text.split("," if "," in text or is_whole else "x")
    if re.fullmatch(r"\d+([x,]\d+)*", text):
        parts = re.split("[x,]", text)
    if not all(sizes := [_SIZE.fullmatch(part) for part in parts]):
        raise UsageError(
            f"{text!r} is not a shape\nnote: write --shape {argument.name}=1x32, or name a size "
            "that varies, as in batchx32; where a name has an x, put commas between the sizes"
        )
    return [
        Dim(size["name"], hint=int(size["hint"]) if size["hint"] else None)
        if size["name"]
        else int(size[0])
        for size in filter(None, sizes)
    ]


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
    for array, shape, argument in zip(inputs, _shapes(flags, signature), arguments, strict=True):
        agree = (isinstance(n, Dim) or n == m for n, m in zip(shape, array.shape, strict=False))
        if shape and not (len(shape) == array.ndim and all(agree)):
            given, found = (
                f"{argument.name}: {format_shape(shape)} {argument.dtype}",
                format_shape(array.shape),
            )
            raise UsageError(f"--shape gives {given}, but that input's shape is {found}")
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
