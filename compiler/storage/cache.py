"""Compiled programs and kernels, in a folder that any number of processes share without a lock.

An entry is a saved program, named by its key and sealed with it, and appears by a rename. So a
reader finds a whole entry or none, and takes one that is damaged or misplaced for none. The cache
only ever saves time: a folder that cannot be read or written is no error.
"""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from ...errors import CompileError, RunError
from .archive import ArchiveError, Saved, read_archive, write_archive
from .files import atomic_output

DEFAULT_BYTES = 5 << 30
MAX_ENTRIES = 2000
"""Each write lists the folder, so this bounds its time."""

_KERNELS_SHARE = 32
"""The code of single kernels takes up to this many times less than the programs, beside them."""
_OURS = re.compile(r"[0-9a-f]{64}\.ongrain")


@dataclass(frozen=True)
class Cache:
    folder: Path
    max_bytes: int

    def find(self, key: str) -> Saved | None:
        try:
            with self._path(key).open("rb") as file:
                saved = read_archive(file, seal=key.encode())
        except (OSError, ArchiveError):
            return None
        with suppress(OSError):
            os.utime(self._path(key))
        return saved

    def keep(self, key: str, saved: Saved) -> None:
        if sum(constant.size for constant in saved.executable.constants) >= self.max_bytes:
            return  # It would push out all the others, and then itself.
        with suppress(OSError, RunError):
            # Entries are code that will be run, so no one else may write them.
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with atomic_output(self._path(key)) as file:
                write_archive(file, saved, seal=key.encode())
            self._trim()

    def find_kernel(self, key: str) -> str | None:
        try:
            entry = (path := self._kernels._path(key)).read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        checksum, code = entry[:32], entry[32:]
        return code.decode() if checksum == sha256(key.encode() + code).digest() else None

    def keep_kernels(self, codes: Mapping[str, str]) -> None:
        with suppress(OSError, RunError):
            for folder in (self.folder, self._kernels.folder) if codes else ():
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for key, code in codes.items():
                with atomic_output(self._kernels._path(key)) as file:
                    file.write(sha256(f"{key}{code}".encode()).digest() + code.encode())
            if codes:
                self._kernels._trim()

    @property
    def _kernels(self) -> "Cache":
        return Cache(self.folder / "kernels", self.max_bytes // _KERNELS_SHARE)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.ongrain"

    def _trim(self) -> None:
        """Keeps what was used last."""
        files = []
        for entry in os.scandir(self.folder):
            with suppress(FileNotFoundError):
                if _OURS.fullmatch(entry.name):
                    files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        total = 0
        for count, (_, size, path) in enumerate(sorted(files, reverse=True)):
            if total + size <= self.max_bytes and count < MAX_ENTRIES:
                total += size
            else:
                Path(path).unlink(missing_ok=True)


def open_cache(option: object) -> Cache | None:
    """From compile()'s `cache`: True for the user's, False for none, or a folder."""
    if option is False:
        return None
    if option is not True and not _is_path(option):
        raise CompileError(f"cache cannot be {option!r}", hint="pass True, False or a folder")
    folder = Path(option) if isinstance(option, str | os.PathLike) else _users_folder()
    max_bytes = _max_bytes()
    return Cache(folder, max_bytes) if folder and max_bytes else None


def _is_path(given: object) -> bool:
    try:
        return isinstance(given, str | os.PathLike) and bool(given) and 0 not in os.fsencode(given)
    except UnicodeError:
        return False


def _users_folder() -> Path | None:
    if chosen := os.environ.get("ONGRAIN_CACHE_DIR"):
        return Path(chosen)
    usual = os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    bases = (os.environ.get("XDG_CACHE_HOME", ""), usual)
    return next((Path(base, "ongrain") for base in bases if os.path.isabs(base)), None)


def _max_bytes() -> int:
    if not (text := os.environ.get("ONGRAIN_CACHE_SIZE", "").strip()):
        return DEFAULT_BYTES
    if not (size := re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?(?:([KMGT])I?)?B?", text.upper())):
        hint = "write it as 500M or 20G, or as 0 for no cache"
        raise CompileError(f"ONGRAIN_CACHE_SIZE is {text!r}, which is not a size", hint=hint)
    return int(float(size[1]) * 1024 ** " KMGT".index(size[2] or " "))
