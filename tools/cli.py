"""ongrain: compiles, runs, explains or times a graph in a file, or checks the machine."""

import importlib
import sys
from argparse import Namespace
from collections.abc import Sequence

from .command import ArgumentParser, exit_status

_COMMANDS = {
    "compile": "compile a graph, and save the program",
    "run": "run a graph on arrays in files",
    "explain": "show the kernels and their counters",
    "bench": "time each kernel and the whole on the present device",
    "check": "check that ongrain is right and fast on this machine",
}


def main(arguments: Sequence[str] | None = None) -> int:
    def command() -> bool:
        flags = _parse(sys.argv[1:] if arguments is None else arguments)
        return bool(flags.command(flags))

    return exit_status("ongrain", command)


def _parse(arguments: Sequence[str]) -> Namespace:
    parser = ArgumentParser(prog="ongrain", description="Compiles tensor graphs, and runs them.")
    parser.add_version_flag()
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in arguments[:1]:
            module = importlib.import_module(f".commands.{name}", __package__)
            module.add_flags(command)
            command.set_defaults(command=module.main)
            # Only a command's own parser can take files and options in any order.
            return command.parse_intermixed_args(arguments[1:])
    parser.parse_args(arguments)
    parser.error("the command must come first")


if __name__ == "__main__":
    sys.exit(main())
