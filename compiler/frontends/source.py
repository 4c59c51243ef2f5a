"""A user's source, and errors that point into it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ...dialects.mlir import ir, stablehlo
from ...dialects.ops import body_of, name_of
from ...errors import CompileError
from ...passes.importing import first_error
from .text import check_nesting, decode

SourceLike = str | bytes | bytearray | memoryview | os.PathLike[str]

_BYTECODE_MAGIC = b"ML\xefR"
_PARSED_TEXT = "-"
"""The file that MLIR's locations name when it parses from memory."""

_IR_SYNTAX = re.compile(r"\n|\{|func\.func\b.*\(|^\s*$")
_CHOSEN_NAME = re.compile(rb"%(?!arg\d+\b)([A-Za-z_][\w.$-]*)")
_HINTS = {
    r"Dialect `mhlo'|\"mhlo\.|'mhlo\.": "convert MHLO to StableHLO first",
    r"Dialect `\w+' not found|unregistered dialect": "ongrain reads StableHLO, TOSA and linalg",
    r"'tosa\.": "ongrain reads TOSA 1.0: correct this op, or export with a current converter",
    r"bytecode": "the file is damaged, or from a newer MLIR: export it again, or as text",
}


@dataclass(frozen=True)
class Source:
    """IR text or bytecode, under the name that errors give it."""

    name: str
    data: bytes = field(repr=False)
    path: Path | None = None
    """The file that it was read from, if any."""

    @staticmethod
    def read(source: object) -> Source:
        """A string is a path, unless it looks like IR and names no file."""
        if isinstance(source, bytes | bytearray | memoryview):
            return Source("<bytes>", bytes(source))
        if isinstance(source, str) and _IR_SYNTAX.search(source) and not os.path.isfile(source):
            return Source("<string>", source.encode(errors="replace"))
        if not isinstance(source, str | os.PathLike):
            raise CompileError(
                f"cannot compile an object of type {type(source).__name__}",
                hint="pass a path, IR as text or bytes, or a model of PyTorch, JAX or ONNX",
            )
        name = os.fsdecode(source)
        try:
            return Source(name, Path(name).read_bytes(), Path(name))
        except (OSError, ValueError) as failure:
            reason = getattr(failure, "strerror", None) or failure
            hint = "pass the path of an MLIR file, or its text"
            raise CompileError(f"cannot read {name}: {reason}", hint=hint) from None

    @cached_property
    def text(self) -> str:
        """Empty for bytecode."""
        return "" if self.data.startswith(_BYTECODE_MAGIC) else decode(self.data, self.name)

    def parse(self) -> ir.Module:
        """The verified module, in the current context. Call it inside `diagnostics()`."""
        if self.data.startswith(_BYTECODE_MAGIC):
            return self._parse_bytecode()
        check_nesting(self.text, self.name)
        module = ir.Module.parse(self.text)
        self._keep_argument_names(module)
        return module

    @contextmanager
    def diagnostics(self) -> Iterator[None]:
        """Turns MLIR's errors into CompileErrors, and adds this source's name and line."""
        try:
            yield
        except ir.MLIRError as failure:
            raise self._point_at(_from_mlir(failure)) from None
        except CompileError as error:
            self._point_at(error)
            raise

    def _point_at(self, error: CompileError) -> CompileError:
        if (place := error.location) and place.file in (_PARSED_TEXT, self.name):
            error.location = replace(place, file=self.name) if place.line else None
            if self.text and error.source_line is None:
                error.source_line = self._line(place.line).decode()
        return error

    @cached_property
    def _lines(self) -> list[bytes]:
        return self.text.encode().split(b"\n")

    def _line(self, number: int) -> bytes:
        return self._lines[number - 1] if 1 <= number <= len(self._lines) else b""

    def _parse_bytecode(self) -> ir.Module:
        if b"StableHLO_v" not in self.data[:32]:
            return ir.Module.parse(self.data)
        try:
            return stablehlo.deserialize_portable_artifact(ir.Context.current, self.data)
        except ValueError:
            raise CompileError(
                f"{self.name} is a damaged StableHLO artifact, or one of too new a version",
                hint=f"export it as text, or for StableHLO {stablehlo.get_current_version()}",
            ) from None

    def _keep_argument_names(self, module: ir.Module) -> None:
        """The parser forgets that an argument was called %image, but not where that stood."""
        for op in module.body:
            if name_of(op) != "func.func" or not op.regions[0].blocks:
                continue
            for argument in body_of(op).arguments:
                place = argument.location
                if not isinstance(place, ir.FileLineColLoc) or place.filename != _PARSED_TEXT:
                    continue
                if found := _CHOSEN_NAME.match(self._line(place.start_line), place.start_col - 1):
                    argument.set_location(ir.Location.name(found[1].decode(), place))


def _from_mlir(failure: ir.MLIRError) -> CompileError:
    error = first_error(failure)
    hints = (hint for pattern, hint in _HINTS.items() if re.search(pattern, error.message))
    error.hint = next(hints, "this is not valid MLIR: correct it, or export the model again")
    return error
