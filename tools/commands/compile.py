"""ongrain compile: saves the program that a graph compiles to, or exports it as a library."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...compiler.export import Destination
from ...compiler.program import Program
from ...compiler.storage.archive import MAGIC
from ..command import Format, UsageError, check_output, tidy_termination
from ..compiling import add_compiling_flags, compile_file, shaped_arguments
from ..signature import read_signature

_EMITTED = {
    "program": (Format("a saved program", ".ongrain", MAGIC), Program.save),
    "library": (Format("a shared library", ".so", b"\x7fELF"), Program.export_library),
}


def add_flags(parser: ArgumentParser) -> None:
    add_compiling_flags(parser, target="auto")
    help = "where to save the program; without it, the graph is only checked"
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, help=help)
    help = "a program for ongrain.load (the default), or a shared library with a C header"
    parser.add_argument("--emit", choices=_EMITTED, help=help)


def main(flags: Namespace) -> bool:
    format, write = _EMITTED[flags.emit or "program"]
    if flags.output:
        check_output(flags.output, [flags.file], format)
    elif flags.emit:
        raise UsageError(f"--emit {flags.emit} needs a file\nnote: add -o model{format.suffix}")
    if flags.emit == "library":
        Destination(flags.output).check()
    signature = read_signature(flags.file)
    program = compile_file(flags.file, flags, signature, shaped_arguments(flags, signature))
    if flags.output:
        with tidy_termination():
            write(program, flags.output)
    else:
        print(program)
    return True
