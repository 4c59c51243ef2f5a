"""ongrain compile: saves the program that a graph compiles to."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...compiler.storage.archive import MAGIC
from ..command import Format, check_output, tidy_termination
from ..compiling import add_compiling_flags, compile_file, shaped_arguments
from ..signature import read_signature


def add_flags(parser: ArgumentParser) -> None:
    add_compiling_flags(parser, target="auto")
    help = "where to save the program; without it, the graph is only checked"
    parser.add_argument("-o", "--output", metavar="FILE", type=Path, help=help)


def main(flags: Namespace) -> bool:
    if flags.output:
        check_output(flags.output, [flags.file], Format("a saved program", ".ongrain", MAGIC))
    signature = read_signature(flags.file)
    program = compile_file(flags.file, flags, signature, shaped_arguments(flags, signature))
    if flags.output:
        with tidy_termination():
            program.save(flags.output)
    else:
        print(program)
    return True
