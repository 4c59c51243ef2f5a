"""ongrain explain: shows the kernels that a graph becomes, and their counters."""

import json
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from ...compiler.frontends.model import Argument
from ...errors import Error
from .. import tables
from ..arrays import sample_inputs
from ..command import UsageError, describe_failure
from ..compiling import add_compiling_flags, compile_file, shaped_arguments
from ..concats import print_concats, print_survey, survey_as_json
from ..signature import read_signature

SAMPLED_BLOCKS = 64


def add_flags(parser: ArgumentParser) -> None:
    add_compiling_flags(parser, target="cuda")
    add = parser.add_argument
    add("more", metavar="FILE", nargs="*", type=Path, help="more files, for --concats")
    add("--concats", action="store_true", help="list what became of each concat, with totals")
    add("--json", action="store_true", help="print the report, or that list, as JSON")


def main(flags: Namespace) -> bool:
    if flags.concats:
        return _survey(flags)
    if flags.more:
        raise UsageError("explain takes one file\nnote: only --concats can survey several")
    signature = read_signature(flags.file)
    program = compile_file(flags.file, flags, signature, shaped_arguments(flags, signature))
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
            shaped = zip(shaped_arguments(flags, signature), signature.arguments, strict=True)
            examples = [given or _at_size_one(path, argument) for given, argument in shaped]
            survey[path] = compile_file(path, flags, signature, examples).report.concats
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
