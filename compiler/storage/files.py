"""Files that appear under their names only once they are complete."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ...errors import RunError

DRAFT_SUFFIX = ".ongrain-part"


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
    draft = path.with_name(f".{os.urandom(8).hex()}{DRAFT_SUFFIX}")
    try:
        with draft.open("xb") as file:
            yield file
        with suppress(FileNotFoundError):
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
