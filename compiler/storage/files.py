"""Files that appear under their names only once they are complete.

Each is written as a hidden draft, which its writer keeps locked. The system unlocks the draft of a
writer that is killed, and the next one to write in that folder removes it.
"""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ...errors import RunError
from ...isolation import isolated

_DRAFT = re.compile(r"\.[0-9a-f]{16}\.ongrain-part")


@contextmanager
def atomic_output(path: Path) -> Iterator[BinaryIO]:
    """Any number of writers may race for a name: the last to finish has it."""
    try:
        # A pipe or a device must not be replaced, nor the open file that /dev/stdout leads to.
        is_descriptor = path.is_symlink() and path.is_relative_to("/dev")
        in_place = is_descriptor or (path.exists() and not path.is_file())
        with path.open("wb") if in_place else _replacement(Path(os.path.realpath(path))) as file:
            yield file
    except OSError as failure:
        raise RunError(f"cannot write {path}: {failure.strerror}") from None


@contextmanager
def _replacement(path: Path) -> Iterator[BinaryIO]:
    isolated(_remove_abandoned_drafts, path.parent)  # A timeout is an OSError too.
    with _locked_draft(path.parent) as (draft, descriptor):
        with suppress(FileNotFoundError):
            draft.chmod(path.stat().st_mode)  # Before it holds what the old file kept private.
        # Closing may be what reports a full disk, so a copy is closed while the lock is kept.
        with open(os.dup(descriptor), "wb") as file:
            yield file
        draft.replace(path)


@contextmanager
def _locked_draft(folder: Path) -> Iterator[tuple[Path, int]]:
    while True:
        draft = folder / f".{os.urandom(8).hex()}.ongrain-part"
        try:
            with draft.open("xb") as file:
                with suppress(OSError):  # Where there are no locks, no draft is removed either.
                    fcntl.flock(file, fcntl.LOCK_EX)
                if draft.exists():  # Until it was locked, it looked abandoned.
                    yield draft, file.fileno()
                    return
        finally:
            draft.unlink(missing_ok=True)


def _remove_abandoned_drafts(folder: Path) -> None:
    with suppress(OSError):
        for name in filter(_DRAFT.fullmatch, os.listdir(folder)):
            flags = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK
            with suppress(OSError), open(os.open(folder / name, flags), "rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                (folder / name).unlink()
