"""Has a child process read a user's source first, since MLIR crashes on some wrong ones.

The child, `trial_server`, is started at the first such source and kept. It is a new interpreter,
which holds nothing of the caller's. It answers over a socket, and never by its exit status, which a
caller that ignores SIGCHLD cannot read. It ends when the socket is closed.
"""

import atexit
import os
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Pipe

from ....errors import CompileError, SourceLocation
from ....isolation import cancellation_point

_START = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__}_server as s; s.serve()"
_POLL_SECONDS = 0.05


def try_reading(source: str | bytes, name: str, allows_unregistered: bool) -> None:
    """Takes text or bytecode. An ordinary error is left for the real reading to report."""
    if (line := _fatal_line(source, allows_unregistered)) is None:
        return
    if isinstance(source, bytes):
        raise CompileError(f"{name} is damaged bytecode", hint="export it again, or as text")
    raise CompileError(
        f"MLIR crashes or hangs on {'this line' if line else name}",
        SourceLocation(name, line, 1) if line else None,
        "look for a mistyped list, an axis or a count out of range, or a name that is not UTF-8",
    )


class _Child:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable or "", "-c", _START, *map(str, sys.path)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},  # It forks.
                start_new_session=True,  # Out of the reach of Ctrl-C.
            )

    def answer(self) -> int | None:
        while not self.connection.poll(_POLL_SECONDS):
            cancellation_point()
        line: int | None = self.connection.recv()
        return line


_child: _Child | None = None
"""One thread at a time uses it: the one that is inside `mlir_context`."""


def _fatal_line(source: str | bytes, allows_unregistered: bool) -> int | None:
    """An embedded Python may have no interpreter to start. Its sources are not tried."""
    global _child
    for _ in range(2):  # Someone may kill the child.
        try:
            if (child := _child) is None or child.connection.poll():
                _stop()
                child = _child = _Child()
                child.answer()  # Writing to one that failed to start would raise SIGPIPE.
            child.connection.send((source, allows_unregistered))
            return child.answer()
        except (OSError, EOFError):
            _stop()
            cancellation_point()
        except BaseException:
            _stop()
            raise
    return None


@atexit.register
def _stop() -> None:
    global _child
    if child := _child:
        _child = None
        child.connection.close()
        with suppress(subprocess.TimeoutExpired):
            child.process.wait(5)


# In the child of a fork this closes a copy of the socket, and finds nothing to wait for.
os.register_at_fork(after_in_child=_stop)
