"""ongrain: compiles, runs, explains or times a graph in a file."""

import sys
from argparse import Namespace
from collections.abc import Sequence

from .command import ArgumentParser, exit_status
from .commands import compile, explain, run
from .commands.explain import SAMPLED_BLOCKS as SAMPLED_BLOCKS

_COMMANDS = {
    "compile": (compile, "compile a graph, and save the program"),
    "run": (run, "run a graph on arrays in files"),
    "explain": (explain, "show the kernels and their counters"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    def command() -> bool:
        flags = _parse(sys.argv[1:] if arguments is None else arguments)
        return bool(flags.command(flags))

    return exit_status("ongrain", command)


def _parse(arguments: Sequence[str]) -> Namespace:
    parser = ArgumentParser(prog="ongrain", description="Compiles tensor graphs, and runs them.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_flags(command)
        command.set_defaults(command=module.main)
    # Only a command's own parser can take files and options in any order.
    if arguments and arguments[0] in commands.choices:
        return commands.choices[arguments[0]].parse_intermixed_args(arguments[1:])
    return parser.parse_args(arguments)


if __name__ == "__main__":
    sys.exit(main())
