import io
import sys
import time

import pytest

import ongrain
from ongrain.compiler import progress
from ongrain.passes.fuse import Fuse

from .graphs import LAYER


@pytest.mark.parametrize(
    ("is_terminal", "quiet_seconds", "is_shown"),
    [(True, 0, True), (False, 0, False), (True, 999, False)],
)
def test_only_a_long_compile_on_a_terminal_shows(is_terminal, quiet_seconds, is_shown, monkeypatch):
    class Screen(io.StringIO):
        def isatty(self):
            return is_terminal

    def slow_fuse(self, module, fuse=Fuse.run):
        deadline = time.monotonic() + (60 if is_shown else 0.2)
        while "fuse" not in screen.getvalue() and time.monotonic() < deadline:
            time.sleep(0.02)
        fuse(self, module)

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := Screen())
    monkeypatch.setattr(progress, "QUIET_SECONDS", quiet_seconds)
    monkeypatch.setattr(Fuse, "run", slow_fuse)
    ongrain.compile(LAYER, "cpu")
    shown = screen.getvalue()
    assert ("fuse" in shown and shown.endswith("\x1b[2K")) if is_shown else shown == ""
