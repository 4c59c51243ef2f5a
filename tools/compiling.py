"""The flags with which every command compiles its file."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..compiler.api import compile
from ..compiler.frontends.model import Argument, Signature
from ..compiler.program import Program
from ..dialects.entry import FUSION_MODES, PRECISIONS
from .command import UsageError
from .signature import by_position


def add_compiling_flags(parser: ArgumentParser, target: str) -> None:
    parser.add_argument("file", metavar="FILE", type=Path, help="MLIR, HLO text, ONNX or .pt2")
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


def compile_file(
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
