"""The child of `trial`. It loads MLIR once, and reads in a fork, so that a crash costs little."""

import resource
import signal
from bisect import bisect_left
from contextlib import suppress
from multiprocessing import get_context
from multiprocessing.connection import Connection, Pipe, wait

from ....dialects.context import mlir_context
from ....dialects.support.diagnostics import inner_locations
from ....dialects.support.mlir import ir
from ....dialects.support.ops import nested_ops
from ....passes.importing.select_entry import SelectEntry
from .limits import code_of
from .parsing import from_mlir, parse_bytecode, parse_text

_SECONDS, _BYTES_A_SECOND = 30, 1 << 20
_BYTES_A_FORK = 1 << 20
"""A context never frees an attribute."""


def serve() -> None:
    """Answers None for a source that MLIR survives. Otherwise the line at fault, or 0."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with Connection(0) as caller, mlir_context():
        reader = _Reader(caller)
        caller.send(None)
        while True:
            try:
                caller.send(reader.fatal_line(*caller.recv()))
            except TimeoutError:
                caller.send(0)


class _Reader:
    def __init__(self, caller: Connection) -> None:
        self._caller = caller
        self._fork()

    def fatal_line(self, source: str | bytes, allows_unregistered: bool) -> int | None:
        if not self._crashes(source, allows_unregistered):
            return None
        if isinstance(source, bytes):
            return 0

        def crashes_up_to(line: int) -> bool:
            code = code_of(start := "\n".join(lines[:line]))
            closed = start + "\n}" * (code.count(b"{") - code.count(b"}"))
            return self._crashes(closed, allows_unregistered)

        # The parser and the verifier both work from the top. Other crashes need the whole text.
        lines = source.rstrip("}\n ").split("\n")
        line = bisect_left(range(len(lines) + 1), True, key=crashes_up_to)
        return line if line <= len(lines) else 0

    def _crashes(self, source: str | bytes, allows_unregistered: bool) -> bool:
        self._pipe.send((source, allows_unregistered))
        seconds, is_sound = _SECONDS + len(source) / _BYTES_A_SECOND, False
        try:
            # The caller sends nothing meanwhile, so its socket is ready only if it has gone.
            if self._pipe not in wait([self._pipe, self._caller], seconds):
                raise TimeoutError
            is_sound = self._pipe.recv()
            return False
        except EOFError:
            return True
        finally:
            self._bytes += len(source)
            if not is_sound or self._bytes > _BYTES_A_FORK:
                self._process.kill()
                self._fork()

    def _fork(self) -> None:
        (self._pipe, theirs), self._bytes = Pipe(), 0
        with theirs:
            self._process = get_context("fork").Process(
                target=self._read, args=[theirs], daemon=True
            )
            self._process.start()

    def _read(self, pipe: Connection) -> None:
        self._caller.close()
        self._pipe.close()
        while True:
            source, ir.Context.current.allow_unregistered_dialects = pipe.recv()
            pipe.send(_is_valid(source))


def _is_valid(source: str | bytes) -> bool:
    with suppress(Exception):
        try:
            module = (
                parse_text(source, "") if isinstance(source, str) else parse_bytecode(source, "")
            )
            _read_locations(module)
            SelectEntry().run(module)
            return True
        except ir.MLIRError as failure:
            from_mlir(failure)
    return False


def _read_locations(module: ir.Module) -> None:
    """The bindings abort when they are asked for a name that is not UTF-8."""
    pending, seen = list[ir.Location](), set()
    for op in nested_ops(module.operation):
        blocks = (block for region in op.regions for block in region)
        pending += [op.location, *(each.location for block in blocks for each in block.arguments)]
    while pending:
        if (location := pending.pop()).attr not in seen:
            seen.add(location.attr)
            getattr(location, "name_str", None) or getattr(location, "filename", None)
            pending += inner_locations(location)
