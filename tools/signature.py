"""A source's arguments and results, which a command needs before it can compile."""

from collections.abc import Sequence
from pathlib import Path

from ..compiler.frontends.model import Argument, Signature
from ..compiler.frontends.registry import open_model
from ..compiler.options import adopt_model
from ..dialects.context import mlir_context
from ..dialects.elements import dtype_of
from ..dialects.entry import ARGUMENTS, NAME, RESULTS, entry_function, signature_attributes
from ..passes.select_entry import SelectEntry
from ..passes.signature import signature_types
from .command import UsageError


def read_signature(path: Path) -> Signature:
    model = open_model(path)
    if model.signature:
        return model.signature
    imported = model.lower()
    with mlir_context(), imported.source.diagnostics():
        SelectEntry().run(module := imported.source.parse())
        adopt_model(function := entry_function(module), imported)
        names, results = (
            [entry[NAME].value for entry in signature_attributes(function, side)]
            for side in (ARGUMENTS, RESULTS)
        )
        arguments = [
            Argument(name, tuple(n if n >= 0 else None for n in t.shape), dtype_of(t.element_type))
            for name, t in zip(names, signature_types(function, ARGUMENTS), strict=True)
        ]
    return Signature(arguments, results)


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
