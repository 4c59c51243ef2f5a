"""A user's own passes: the subclasses of `Pass` that a Python file defines."""

import inspect
import sys
import traceback
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from ..compiler.pipeline import PASSES
from ..errors import Error
from ..passes.support.base import Pass
from .command import UsageError
from .pass_pipeline import NAME, PIPELINES, upstream_passes


def with_plugins(files: Sequence[str], flags: Collection[str]) -> dict[str, type[Pass]]:
    """ongrain's passes and those of the files, by name. `flags` are the tool's own."""
    passes = dict(PASSES)
    for number, file in enumerate(dict.fromkeys(files)):
        for kind in _defined_in(file, f"ongrain_plugin_{number}"):
            name = getattr(kind, "name", None)
            if not (isinstance(name, str) and NAME.fullmatch(name) and name[0].isalpha()):
                raise UsageError(
                    f"{file}: {kind.__name__} has no name that a flag can have\n"
                    'note: give the class one, as in name = "my-pass"'
                )
            if name in {*passes, *PIPELINES, *upstream_passes(), *flags}:
                raise UsageError(
                    f"{file}: the name '{name}' is taken\nnote: rename {kind.__name__}"
                )
            passes[name] = kind
    return passes


@contextmanager
def blaming(files: Sequence[str]) -> Iterator[None]:
    """What a plugin raises is no fault of ongrain's, and is reported at the plugin's line."""
    try:
        yield
    except Error:
        raise
    except Exception as failure:
        frames = traceback.extract_tb(failure.__traceback__)
        places = [f"{each.filename}:{each.lineno}" for each in frames if each.filename in files]
        if not places:
            raise
        raise UsageError(f"{places[-1]}: {type(failure).__name__}: {failure}") from None


def _defined_in(file: str, module_name: str) -> list[type[Pass]]:
    try:
        code = compile(Path(file).read_bytes(), file, "exec")
    except (SyntaxError, ValueError) as failure:
        raise UsageError(f"{file} is not Python: {failure}") from None
    # Dataclasses and type hints look their module up by its name.
    module = sys.modules[module_name] = ModuleType(module_name)
    module.__file__ = file
    exec(code, vars(module))
    kinds = [
        kind
        for kind in vars(module).values()
        if inspect.isclass(kind) and issubclass(kind, Pass) and kind.__module__ == module_name
    ]
    if not (concrete := [kind for kind in dict.fromkeys(kinds) if not inspect.isabstract(kind)]):
        raise UsageError(
            f"{file} defines no pass\n"
            "note: subclass ongrain.passes.support.base.Pass, with a `name` and a method `run`"
        )
    return concrete
