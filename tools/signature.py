"""A command's file, read once, with the arguments and results that its flags refer to."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..compiler.frontends.model import Argument, Signature
from ..compiler.frontends.registry import open_model
from ..compiler.frontends.source import Source
from ..compiler.program import Program, load
from ..compiler.storage.archive import MAGIC
from .command import UsageError


@dataclass(frozen=True)
class OpenFile(Signature):
    content: Source | Program


def read_signature(path: Path) -> OpenFile:
    if _is_saved_program(path):
        program = load(path)
        arguments = [
            Argument(x.name, tuple(n if isinstance(n, int) else None for n in x.shape), x.dtype)
            for x in program.inputs
        ]
        return OpenFile(arguments, [spec.name for spec in program.outputs], program)
    from ..compiler.compilation import signature_of  # It loads MLIR.

    found = signature_of(open_model(source := Source.read(path)))
    return OpenFile(found.arguments, found.result_names, source)


def _is_saved_program(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def by_position(flag: str, settings: Sequence[str], names: Sequence[str]) -> list[str | None]:
    """For each name, the value that a setting gives it: NAME=VALUE, or POSITION=VALUE.

    Where there is just one name, VALUE will do.
    """
    values: list[str | None] = [None] * len(names)
    positions = {str(i): i for i in range(len(names))} | {name: i for i, name in enumerate(names)}
    for setting in settings:
        key, equals, value = setting.rpartition("=")
        position = positions.get(key) if equals or len(names) != 1 else 0
        if position is None:
            raise UsageError(
                f"{flag} {setting}: expected a name or a position before '='\n"
                f"note: the names are {', '.join(names) or 'none'}"
            )
        if values[position] is not None:
            raise UsageError(f"{flag} is given twice for {names[position]!r}")
        values[position] = value
    return values
