"""A user's source, and errors that point into it. Only parsing it loads MLIR."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, AnyStr

from ...dialects.support.limits import MAX_STREAM_BYTES
from ...errors import CompileError
from ..storage.archive import MAGIC
from .text import decode, point_at

if TYPE_CHECKING:
    from ...dialects.support.mlir import ir

SourceLike = str | bytes | bytearray | memoryview | os.PathLike[str]

_IR_SYNTAX = re.compile(r"\n|\{|func\.func\b.*\(|^\s*$")


@dataclass(frozen=True)
class Source:
    """The bytes of a model, under the name that errors give it."""

    name: str
    data: bytes = field(repr=False)
    path: Path | None = None
    """The file that it was read from, if any."""
    is_foreign: bool = False
    """Whether it came from the user, and not from a front end, and so may be damaged."""

    @staticmethod
    def read(source: object) -> Source:
        """A string is a path, unless it looks like IR and names no file."""
        if isinstance(source, Source):
            return source
        if isinstance(source, bytes | bytearray | memoryview):
            return Source("<bytes>", bytes(source), is_foreign=True)
        if isinstance(source, str) and _IR_SYNTAX.search(source) and not os.path.isfile(source):
            return Source("<string>", source.encode(errors="replace"), is_foreign=True)
        if not isinstance(source, str | os.PathLike):
            raise CompileError(
                f"cannot compile an object of type {type(source).__name__}",
                hint="pass a path, IR as text or bytes, or a model of PyTorch, JAX or ONNX",
            )
        path = os.fsdecode(source)
        name = path.encode(errors="replace").decode()
        try:
            return Source(name, _read_whole(path), Path(path), is_foreign=True)
        except (OSError, ValueError) as failure:
            reason = getattr(failure, "strerror", None) or failure
            hint = "pass the path of a model's file, or IR as text"
            raise CompileError(f"cannot read {name:.300}: {reason}", hint=hint) from None

    @staticmethod
    def of(module: ir.Module, name: str) -> Source:
        """A module that a front end has built, in a form that outlives its context."""
        module.operation.write_bytecode(code := io.BytesIO())
        return Source(name, code.getvalue())

    @property
    def is_bytecode(self) -> bool:
        return self.data.startswith(b"ML\xefR")

    @cached_property
    def text(self) -> str:
        """Empty for bytecode."""
        if self.data.startswith(MAGIC):
            hint = "open it with ongrain.load(), or give it to `ongrain run`"
            raise CompileError(f"{self.name} is a program that is already compiled", hint=hint)
        return "" if self.is_bytecode else decode(self.data, self.name)

    def parse(self) -> ir.Module:
        """The verified module, in the current context. Call it inside `diagnostics()`."""
        from .mlir.limits import screen
        from .mlir.parsing import parse_bytecode, parse_text

        if self.is_bytecode:
            return parse_bytecode(self._tried(self.data), self.name)
        screen(self.text, self.name)
        return parse_text(self._tried(self.text), self.name)

    @contextmanager
    def diagnostics(self) -> Iterator[None]:
        """Turns MLIR's errors into CompileErrors, and adds this source's name and line."""
        from ...dialects.support.mlir import ir
        from .mlir.parsing import from_mlir

        try:
            yield
        except (RuntimeError, UnicodeDecodeError) as failure:
            if not re.search("str_from_cstr|'utf-8' codec", str(failure)):
                raise
            message = f"{self.name} has a name that is not UTF-8"
            raise CompileError(message, hint="rename it, or export the model again") from None
        except ir.MLIRError as failure:
            raise self._point_at(from_mlir(failure)) from None
        except CompileError as error:
            self._point_at(error)
            raise

    def _tried(self, content: AnyStr) -> AnyStr:
        from ...dialects.support.mlir import ir
        from .mlir.trial import try_reading

        if self.is_foreign:
            try_reading(content, self.name, ir.Context.current.allow_unregistered_dialects)
        return content

    def _point_at(self, error: CompileError) -> CompileError:
        # Decoding may be what failed, so it is not tried again.
        return point_at(error, self.name, self.__dict__.get("text", ""))


def _read_whole(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            if os.path.isfile(path):
                return file.read()
            data = file.read(MAX_STREAM_BYTES + 1)
    except MemoryError:
        raise ValueError("it does not fit in memory") from None
    if len(data) > MAX_STREAM_BYTES:
        raise ValueError(f"it is no file, and goes on for more than {MAX_STREAM_BYTES >> 30} GiB")
    return data
