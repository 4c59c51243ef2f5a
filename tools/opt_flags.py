"""The command line of ongrain-opt, in the manner of LLVM's tools.

A flag takes one dash or two. Any flag that the tool does not own names a pass.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ..dialects.support.entry import PRECISIONS
from .command import ArgumentParser, UsageError
from .pass_options import BOOLEANS
from .pass_pipeline import PassCall, parse_pipeline

SPLIT_MARKER = "// -----"

_SWITCHES = {
    "verify-each": "verify the IR after each pass (the default; =0 turns it off)",
    "verify-roundtrip": "check that the input and each pass's result read back the same",
    "allow-unregistered-dialect": "accept ops of unknown dialects",
    "emit-bytecode": "write bytecode instead of text",
    "emit-code": "write the kernels' PTX or assembly instead of the IR",
    "mlir-print-op-generic": "print every op in generic form",
    "mlir-print-debuginfo": "print locations",
    "mlir-print-local-scope": "print attributes in place, without aliases",
    "mlir-print-ir-before-all": "dump the IR before each pass",
    "mlir-print-ir-after-all": "dump the IR after each pass",
    "mlir-print-ir-after-change": "leave out the dump after a pass that changed nothing",
    "mlir-print-ir-after-failure": "dump the IR after a pass that fails",
    "mlir-timing": "report the time that each step took",
    "mlir-disable-threading": "always so; for scripts that were written for mlir-opt",
    "dump-pass-pipeline": "print the pipeline before running it",
    "list-passes": "list the passes and their options",
    "show-dialects": "list the dialects",
}
_DUMPS = ("before", "after", "before_all", "after_all", "after_failure")
# A value is optional for these, and so must follow "=": `--split-input-file a.mlir` names a file.
_IMPLIED = {
    "split-input-file": SPLIT_MARKER,
    "verify-diagnostics": "all",
    **dict.fromkeys(_SWITCHES, "true"),
}


def parse_flags(arguments: Sequence[str]) -> argparse.Namespace:
    """The tool's flags, with their names in `names`, and in `passes` the passes to run."""
    parser, names = _parser()
    own, passes = [], []
    for argument in arguments:
        name, equals, value = argument.lstrip("-").partition("=")
        if not argument.startswith("-") or not name:
            own.append(argument)
        elif name not in names:
            passes.append(PassCall(name, value))
        elif name in _IMPLIED and not equals:
            own.append(f"--{name}={_IMPLIED[name]}")
        else:
            own.append(f"{'-' if len(name) == 1 else '--'}{name}{equals}{value}")
    flags = parser.parse_args(own)
    if flags.pass_pipeline is not None and passes:
        raise UsageError(f"--pass-pipeline cannot be mixed with flags such as --{passes[0].name}")
    if flags.emit_bytecode and flags.split_input_file:
        raise UsageError("bytecode cannot be split: drop --emit-bytecode or --split-input-file")
    if flags.emit_bytecode and flags.emit_code:
        raise UsageError("--emit-bytecode and --emit-code cannot be mixed")
    flags.passes = passes if flags.pass_pipeline is None else parse_pipeline(flags.pass_pipeline)
    flags.names = sorted(names)
    asks_for_dumps = any(getattr(flags, f"mlir_print_ir_{when}") for when in _DUMPS)
    flags.mlir_print_ir_after_all |= bool(flags.mlir_print_ir_tree_dir) and not asks_for_dumps
    return flags


class _Help(argparse.HelpFormatter):
    """Shows a switch without the value that it may take."""

    def _format_action_invocation(self, action: argparse.Action) -> str:
        if action.option_strings and (flag := action.option_strings[0])[2:] in _IMPLIED:
            return f"{flag}[={action.metavar}]" if action.metavar else flag
        return super()._format_action_invocation(action)


def _parser() -> tuple[ArgumentParser, set[str]]:
    parser = ArgumentParser(
        prog="ongrain-opt",
        usage="ongrain-opt [FILE] [--PASS[=OPTIONS]]... [options]",
        description="Runs ongrain's passes and MLIR's on a module, in the order given.",
        formatter_class=_Help,
    )
    parser.add_version_flag()
    names = {"h", "help", "version"}

    def add(*flags: str, **settings: object) -> None:
        parser.add_argument(*flags, **settings)  # type: ignore[arg-type]
        names.update(flag.lstrip("-") for flag in flags)

    parser.add_argument("input", metavar="FILE", nargs="?", default="-", help="default: stdin")
    add("-o", dest="output", metavar="FILE", default="-", help="default: stdout")
    add("-p", "--pass-pipeline", metavar="TEXT", help="such as 'builtin.module(func.func(cse))'")
    add("--target", help="by default the module's own, or else cuda:sm_90")
    add("--precision", choices=PRECISIONS, help="by default the module's own, or else exact")
    add("--split-input-file", metavar="MARKER", help=f"split the input at '{SPLIT_MARKER}'")
    add(
        "--verify-diagnostics",
        metavar="only-expected",
        choices=("all", "only-expected"),
        help="match the diagnostics against comments such as 'expected-error {{text}}'",
    )
    for when in ("before", "after"):
        add(
            f"--mlir-print-ir-{when}",
            metavar="PASS,...",
            type=lambda text: text.split(","),
            action="extend",
            default=[],
            help=f"dump the IR {when} these passes",
        )
    add("--mlir-print-ir-tree-dir", metavar="FOLDER", type=Path, help="write each dump to a file")
    add(
        "--load-pass-plugin",
        metavar="FILE",
        action="append",
        default=[],
        help="run this Python file, and accept the passes that it defines",
    )
    add("--mlir-elide-elementsattrs-if-larger", metavar="N", type=_count, help="in elements")
    add("--mlir-elide-resource-strings-if-larger", metavar="N", type=_count, help="in characters")
    for name, text in _SWITCHES.items():
        add(f"--{name}", type=_boolean, default=name == "verify-each", help=text)
    return parser, names


def _boolean(text: str) -> bool:
    if text.lower() not in BOOLEANS:
        raise argparse.ArgumentTypeError(f"expected true or false, not '{text}'")
    return BOOLEANS[text.lower()]


def _count(text: str) -> int:
    if not (text.isdecimal() and len(text) <= 18):
        raise argparse.ArgumentTypeError(f"expected a count, not '{text}'")
    return int(text)
