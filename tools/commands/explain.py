"""ongrain explain: shows the kernels that a graph becomes, and their counters."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from textwrap import fill

from ...compiler.frontends.model import Argument
from ...compiler.program import Program
from ...compiler.report.figures import Explained, side_by_side
from ...compiler.report.page import render_page
from ...errors import Error
from .. import tables
from ..command import PAGE, UsageError, check_output, describe_failure, write_text
from ..compiling import add_compiling_flags, compile_file, shaped_arguments
from ..concats import print_concats, print_survey, survey_as_json
from ..samples import sample_inputs
from ..signature import OpenFile, read_signature

SAMPLED_BLOCKS = 64
_COUNTED = f"Counted in the simulator, on up to {SAMPLED_BLOCKS} blocks of each launch:\n"
_RANKED = "The costliest kernels if each reached its roofline; `ongrain bench` times them:\n"
_MOST_NOTES = 20


def add_flags(parser: ArgumentParser) -> None:
    add_compiling_flags(parser, target="cuda")
    add = parser.add_argument
    add("more", metavar="FILE", nargs="*", type=Path, help="more files, for --concats")
    add("--concats", action="store_true", help="list what became of each concat, with totals")
    add("--json", action="store_true", help="print the report, or that list, as JSON")
    add("--html", metavar="PATH", type=Path, help="write the report as one self-contained page")
    add("--compare", metavar="MODE", help="set another fusion mode beside this one, such as blind")
    add = parser.add_argument_group("checks, which exit with 1 and the reason").add_argument
    add("--require-on-grain", action="store_true", help="of each kernel that moves 1 MiB or more")
    add("--max-kernels", metavar="N", type=int, help="allow at most this many launches")


def main(flags: Namespace) -> bool:
    _check_flags(flags)
    if flags.concats:
        return _survey(flags)
    file = read_signature(flags.file)
    if flags.compare and isinstance(file.content, Program):
        raise UsageError(f"--compare compiles again, and {flags.file} is a saved program")
    modes = {mode: _explain(flags, file, mode) for mode in (flags.fusion, flags.compare) if mode}
    own = modes[flags.fusion]
    if flags.html:
        write_text(flags.html, render_page(flags.file.name, own, modes))
    if flags.json:
        reports = {mode: each.report.to_dict() for mode, each in modes.items()}
        print(json.dumps(reports if flags.compare else reports[flags.fusion], indent=2))
    elif not flags.html:
        print(f"{flags.file}, compiled for {own.target}\n")
        if flags.compare:
            _print_comparison(modes)
        else:
            _print_report(own)
    failures = list(_failures(flags, own))
    for failure in failures:
        print(f"ongrain: error: {failure}", file=sys.stderr)
    return not failures


def _check_flags(flags: Namespace) -> None:
    has_checks = flags.require_on_grain or flags.max_kernels is not None
    if flags.concats and (flags.html or flags.compare or has_checks):
        raise UsageError("--concats only lists concats\nnote: of the other outputs it takes --json")
    if flags.more and not flags.concats:
        raise UsageError("explain takes one file\nnote: only --concats can survey several")
    if flags.compare == flags.fusion:
        raise UsageError(f"--compare needs a mode other than --fusion's, which is {flags.fusion}")
    if flags.max_kernels is not None and flags.max_kernels < 0:
        raise UsageError(f"--max-kernels cannot be {flags.max_kernels}")
    if flags.html:
        check_output(flags.html, [flags.file], PAGE)


def _explain(flags: Namespace, file: OpenFile, mode: str) -> Explained:
    in_mode = Namespace(**vars(flags) | {"fusion": mode})
    program = compile_file(flags.file, in_mode, file, shaped_arguments(flags, file))
    is_cuda = program.target.startswith("cuda")
    if flags.require_on_grain and not is_cuda:
        raise UsageError("--require-on-grain simulates a GPU's kernels\nnote: use --target cuda")
    is_counted = is_cuda and (flags.html or flags.require_on_grain or not flags.json)
    return program._explained(sample_inputs(program.inputs) if is_counted else None, SAMPLED_BLOCKS)


def _print_report(explained: Explained) -> None:
    report = explained.report
    if report.sizes:
        tables.print_sizes(report)
    if report.kernels and explained.profile:
        print(_RANKED)
        tables.print_costliest(explained.profile)
        tables.print_kernels(report)
    if explained.counted:
        print(_COUNTED)
        tables.print_counters(explained.launches, dict(enumerate(explained.counted)))
        print("Predicted from the index maps, with the occupancy as modelled:\n")
        tables.print_predictions(report)
    if report.copies:
        tables.print_copies(report)
    if report.concats:
        print_concats(report.concats)
    tables.print_totals(report)
    for sentence in explained.misses.values():
        print(fill(sentence, subsequent_indent="  "))


def _print_comparison(modes: Mapping[str, Explained]) -> None:
    for mode, each in modes.items():
        if each.launches:
            print(f"With --fusion {mode}:\n")
            tables.print_kernels(each.report)
    if any(each.counted for each in modes.values()):
        print(_COUNTED)
    tables.print_table(["<fusion", *modes], side_by_side(modes.values()))


def _failures(flags: Namespace, explained: Explained) -> Iterator[str]:
    report, most = explained.report, flags.max_kernels
    if most is not None and len(report.kernels) > most:
        notes = [f"note: {kernel.name} ends here: {kernel.reason}" for kernel in report.kernels]
        problem = f"--max-kernels allows {most}, and the graph takes {len(report.kernels)}"
        yield "\n".join([problem, *notes[:_MOST_NOTES]])
    for number, verdict in enumerate(explained.verdicts if flags.require_on_grain else ()):
        if verdict.word == "off grain":
            yield explained.misses[number]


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
