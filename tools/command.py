"""What both commands share: how they fail, and how they write files."""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, NoReturn

from .. import __version__
from ..compiler.storage.files import atomic_output
from ..errors import CompileError, Error, InternalError


class UsageError(Error):
    """The command line is wrong, or names a file that cannot be used."""


class ArgumentParser(argparse.ArgumentParser):
    """Fails with status 1, as MLIR's tools do, where argparse would give 2."""

    def add_version_flag(self) -> None:
        self.add_argument("--version", action="version", version=f"{self.prog} {__version__}")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\nnote: see '{self.prog} --help'")


def exit_status(program: str, command: Callable[[], bool]) -> int:
    """Runs a command that returns whether it succeeded. No exception leaves as a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Names may be in any script, and a console not.
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # The last collection would take as long as a small compile.
    try:
        succeeded = command()
        sys.stdout.flush()
        return 0 if succeeded else 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as failure:
        print(describe_failure(program, failure), file=sys.stderr)
    return 1


def describe_failure(program: str, failure: Exception) -> str:
    match failure:
        case CompileError():
            return str(failure) if failure.location else f"{program}: {failure}"
        case InternalError():
            return f"{program}: {failure}"
        case Error():
            return f"{program}: error: {failure}"
        case OSError(filename=str() as name):
            return f"{program}: error: {name}: {failure.strerror}"
        case OSError():
            return f"{program}: error: {failure}"
        case MemoryError():
            return f"{program}: error: out of memory"
    return f"{program}: {InternalError(failure)}"


class Format(NamedTuple):
    """What a command writes, and how an earlier file of its kind is known."""

    noun: str
    suffix: str
    start: bytes


PAGE = Format("a page", ".html", b"<!DOCTYPE html>")


def check_output(output: Path, inputs: Iterable[Path] = (), format: Format | None = None) -> None:
    """Fails before the work does, and not after it.

    No input is replaced, and no file of another format. A pattern after a flag, as in
    `--html *.mlir`, would otherwise cost the user a model.
    """
    if str(output) == "-":
        raise UsageError("cannot write to '-'\nnote: name a file, or /dev/stdout")
    if not output.parent.is_dir():
        raise UsageError(f"cannot write {output}: there is no folder {output.parent}")
    if output.is_dir():
        raise UsageError(f"cannot write {output}: it is a folder\nnote: name a file in it")
    if not output.is_file() or output.is_relative_to("/dev"):  # Where a shell redirects, say.
        return
    for path in inputs:
        if path.exists() and output.samefile(path):
            raise UsageError(f"that would overwrite the input {path}\nnote: name another file")
    if not os.access(output, os.W_OK):
        raise UsageError(f"cannot write {output}: it is read-only\nnote: name another file")
    if format and output.suffix != format.suffix:
        with output.open("rb") as file:
            if file.read(len(format.start)) not in (format.start, b""):
                raise UsageError(
                    f"that would overwrite {output}, which is not {format.noun}\n"
                    "note: name another file, or remove that one first"
                )


def write_text(path: Path, text: str) -> None:
    with tidy_termination(), atomic_output(path) as output:
        output.write(text.encode(errors="replace"))


@contextmanager
def tidy_termination() -> Iterator[None]:
    """Makes SIGTERM unwind the stack, so that a file that is being written is removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
