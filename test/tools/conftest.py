from typing import NamedTuple

import pytest


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def invoke(tmp_path, monkeypatch, capsysbinary):
    """Runs a command's `main` in an empty folder, 80 columns wide."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def run(main, *arguments):
        status = main([str(argument) for argument in arguments])
        return Outcome(status, *(text.decode() for text in capsysbinary.readouterr()))

    return run
