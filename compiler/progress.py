"""One line on a terminal that says how far a long compile has come."""

import sys
import threading
import time
from importlib import import_module
from types import TracebackType
from typing import Any, Self

from ..isolation import isolated, safepoint

QUIET_SECONDS = 1.0
"""A compile that is over by then shows nothing."""

_TERMINAL = threading.Lock()
"""Held by the one compile that is shown."""


class Progress:
    """It shows only while it is entered, and leaves no trace."""

    def __init__(self) -> None:
        self._state: tuple[str, int, int | None] = ("reading the model", 0, None)
        self._finished = threading.Event()
        self._painter: threading.Thread | None = None

    def step(self, text: str, done: int = 0, total: int | None = None) -> None:
        safepoint()
        self._state = (text, done, total)

    def __enter__(self) -> Self:
        if _is_terminal(sys.stderr) and _TERMINAL.acquire(blocking=False):
            self._painter = threading.Thread(target=self._paint, args=[time.monotonic()])
            self._painter.start()
        return self

    def __exit__(
        self, kind: type | None, failure: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._finished.set()
        if self._painter:
            try:
                self._painter.join()
            finally:
                _TERMINAL.release()

    def _paint(self, start: float) -> None:
        if self._finished.wait(QUIET_SECONDS):
            return
        console, progress = (isolated(import_module, f"rich.{n}") for n in ("console", "progress"))
        with progress.Progress(
            progress.TextColumn("ongrain {task.fields[seconds]:3.0f} s"),
            progress.BarColumn(20),
            progress.TextColumn("{task.description}", markup=False),
            console=console.Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as line:
            task = line.add_task("", total=None, seconds=QUIET_SECONDS)
            while not self._finished.is_set():
                text, done, total = self._state
                line.update(task, description=text, completed=done, total=total)
                line.update(task, seconds=time.monotonic() - start, refresh=True)
                self._finished.wait(0.1)


def _is_terminal(stream: Any) -> bool:
    try:
        return bool(stream.isatty())
    except (AttributeError, ValueError):  # There may be no stream, or a closed one.
        return False
