"""Has a child process read a user's source first, since MLIR crashes on some wrong ones.

The child, `trial_server`, is started at the first such source and kept.
"""

import atexit
import os

from ....errors import CompileError, SourceLocation
from ....isolation import cancellation_point
from ...children import Child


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


_child: Child | None = None
"""One thread at a time uses it: the one that is inside `mlir_context`."""


def _fatal_line(source: str | bytes, allows_unregistered: bool) -> int | None:
    """An embedded Python may have no interpreter to start. Its sources are not tried."""
    global _child
    for _ in range(2):  # Someone may kill the child.
        try:
            if (child := _child) is None or child.connection.poll():
                _stop()
                child = _child = Child(f"{__name__}_server")
                child.answer()  # Writing to one that failed to start would raise SIGPIPE.
            child.connection.send((source, allows_unregistered))
            line: int | None = child.answer()
            return line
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
        child.stop()


# In the child of a fork this closes a copy of the socket, and finds nothing to wait for.
os.register_at_fork(after_in_child=_stop)
