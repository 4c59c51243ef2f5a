"""A pass's dataclass fields, to and from MLIR's syntax for options.

Spaces separate options, commas the items of a list, and braces or quotes group:
`max-size=3 verbose shapes=2x3,4 layouts={1,0},{0,1}`.
"""

from dataclasses import MISSING, Field, fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from ..passes.support.base import Pass
from .command import UsageError

BOOLEANS = {"": True, "true": True, "1": True, "false": False, "0": False}
_QUOTES = "\"'"


def configure(kind: type[Pass], text: str) -> Pass:
    """The pass with the given options."""
    known, types, values = _options_of(kind), get_type_hints(kind), {}
    for option in filter(None, _split(text, " \t\n")):
        name, _, value = option.partition("=")
        if name not in known:
            choices = f"its options are {', '.join(known)}" if known else "it takes none"
            raise UsageError(f"'{kind.name}' has no option '{name}'\nnote: {choices}")
        expected = types[known[name].name]
        try:
            values[known[name].name] = _parse(value, expected)
        except (ValueError, KeyError):
            raise UsageError(
                f"option '{name}' of '{kind.name}' takes <{_describe(expected)}>, not '{value}'"
            ) from None
    for name, field in known.items():
        if field.name not in values and field.default is field.default_factory is MISSING:
            raise UsageError(f"'{kind.name}' needs the option '{name}'")
    return kind(**values)


def format_options(instance: Pass) -> str:
    """The text from which `configure` makes the same pass."""
    known = _options_of(type(instance))
    values = {name: getattr(instance, field.name) for name, field in known.items()}
    changed = {name: value for name, value in values.items() if value != known[name].default}
    return " ".join(f"{name}={_format(value)}" for name, value in changed.items())


def describe_options(kind: type[Pass]) -> list[str]:
    """Such as "max-size=<int>"."""
    types = get_type_hints(kind)
    return [f"{name}=<{_describe(types[f.name])}>" for name, f in _options_of(kind).items()]


def end_of_group(text: str, start: int) -> int:
    """The position after the brace or quote that closes the one at `start`."""
    closers: list[str] = []
    for position in range(start, len(text)):
        character = text[position]
        if closers and character == closers[-1]:
            closers.pop()
            if not closers:
                return position + 1
        elif character in "{" + _QUOTES and not (closers and closers[-1] in _QUOTES):
            closers.append("}" if character == "{" else character)
    raise UsageError(f"this {text[start]} is never closed\n{text}\n{' ' * start}^")


def _options_of(kind: Any) -> dict[str, Field[Any]]:
    found = fields(kind) if is_dataclass(kind) else ()
    return {field.name.replace("_", "-"): field for field in found}


def _split(text: str, separators: str) -> list[str]:
    parts, start, position = [], 0, 0
    while position < len(text):
        if text[position] in "{" + _QUOTES:
            position = end_of_group(text, position)
            continue
        if text[position] in separators:
            parts.append(text[start:position])
            start = position + 1
        position += 1
    return [*parts, text[start:]]


def _ungroup(text: str) -> str:
    grouped = text.startswith(("{", *_QUOTES)) and end_of_group(text, 0) == len(text)
    return text[1:-1] if grouped else text


def _parse(text: str, expected: Any) -> Any:
    origin, arguments = get_origin(expected), get_args(expected)
    if origin in (Union, UnionType):
        return _parse(text, _without_none(arguments))
    text = _ungroup(text)
    if origin is tuple:
        return tuple(_parse(item.strip(), arguments[0]) for item in _split(text, ",") if text)
    if origin is Literal:
        return {str(choice): choice for choice in arguments}[text]
    return BOOLEANS[text.lower()] if expected is bool else expected(text)


def _format(value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case tuple():
            return f"{{{','.join(map(_format, value))}}}"
        case str() if not value or any(character in value for character in " ,{}"):
            return f'"{value}"'
    return str(value)


def _describe(expected: Any) -> str:
    origin, arguments = get_origin(expected), get_args(expected)
    if origin in (Union, UnionType):
        return _describe(_without_none(arguments))
    if origin is tuple:
        return f"{_describe(arguments[0])},..."
    return "|".join(map(str, arguments)) if origin is Literal else str(expected.__name__)


def _without_none(alternatives: tuple[Any, ...]) -> Any:
    return next(each for each in alternatives if each is not NoneType)
