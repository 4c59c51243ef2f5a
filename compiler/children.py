"""Processes that work for the compiler.

Each is a new interpreter, so it holds none of the caller's threads or locks, and never imports the
caller's main module. It answers over a socket, and never by its exit status, which a caller that
ignores SIGCHLD cannot read. It ends when the socket is closed, as it is when the caller dies.
"""

import os
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Pipe
from typing import Any

from ..isolation import cancellation_point

POLL_SECONDS = 0.05


class Child:
    def __init__(self, module: str) -> None:
        """It runs the module's `serve`, with the socket as file 0. Raises OSError."""
        start = f"import sys; sys.path[:] = sys.argv[1:]; import {module} as s; s.serve()"
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable or "", "-c", start, *map(str, sys.path)],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},  # It may fork.
                start_new_session=True,  # Out of the reach of Ctrl-C.
            )

    def answer(self) -> Any:
        while not self.connection.poll(POLL_SECONDS):
            cancellation_point()
        return self.connection.recv()

    def stop(self) -> None:
        self.connection.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
