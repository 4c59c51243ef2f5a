"""The file of a saved program: a header, a JSON manifest, and the blobs that the manifest lists.

The header has the manifest's checksum, and the manifest each blob's, so every byte is covered and
the blobs can be checked in parallel. docs/deployment.md describes the format.
"""

import json
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, BinaryIO

from ..executable import Executable
from ..report import Report
from ..runtime.view import host_bytes
from .records import Blob, Reader, Writer
from .weights import checksums, share

MAGIC = b"\x89ONGRAIN"
FORMAT_VERSION = 3
"""Format 2 has no sizes that data decides and no seeds, and format 1 no symbolic sizes at all."""

_HEADER = struct.Struct("<8sIQ32s")
"""The magic, the format's version, and the manifest's size and checksum."""


@dataclass(frozen=True)
class Saved:
    executable: Executable
    report: Report


class ArchiveError(Exception):
    """Its message continues a sentence that starts with the file's name."""


def write_archive(file: BinaryIO, saved: Saved, seal: bytes = b"") -> None:
    """Only a reader with the same `seal` will accept the file."""
    writer = Writer()
    program = writer.write(saved)
    listed = zip(writer.blobs, checksums(writer.blobs), strict=True)
    blobs = [[blob.size, checksum.hex()] for blob, checksum in listed]
    manifest = json.dumps({"program": program, "blobs": blobs}, separators=(",", ":")).encode()
    file.write(_HEADER.pack(MAGIC, FORMAT_VERSION, len(manifest), sha256(seal + manifest).digest()))
    file.write(manifest)
    for blob in writer.blobs:
        file.write(blob.data)


def read_archive(file: BinaryIO, seal: bytes = b"") -> Saved:
    remaining = file.seek(0, 2) - _HEADER.size
    file.seek(0)
    header = file.read(_HEADER.size)
    if not header.startswith(MAGIC):
        raise ArchiveError("is not a saved ongrain program")
    try:
        _require(remaining >= 0, "it is cut short")
        _, version, size, checksum = _HEADER.unpack(header)
        if not 1 <= version <= FORMAT_VERSION:
            message = (
                f"is in format {version}, and this ongrain reads formats 1 to {FORMAT_VERSION}"
            )
            raise ArchiveError(message)
        _require(size <= remaining, "it is cut short")
        text = file.read(size)
        _require(sha256(seal + text).digest() == checksum, "its checksum is wrong")
        manifest = json.loads(text)
        _require(isinstance(manifest, dict), "it has no manifest")
        listed = Reader([]).read(list[tuple[int, str]], manifest.get("blobs"))
        blobs = _read_blobs(file, listed, remaining - size)
    except (ValueError, RecursionError) as problem:
        raise ArchiveError(f"is damaged: {problem}") from None
    try:
        saved: Saved = Reader(blobs).read(Saved, manifest.get("program"))
    except (ValueError, RecursionError) as problem:
        raise ArchiveError(f"holds what this ongrain does not know: {problem}") from None
    return saved


def _read_blobs(file: Any, listed: Sequence[tuple[int, str]], remaining: int) -> list[Blob]:
    sizes = [size for size, _ in listed]
    _require(min(sizes, default=0) >= 0 and sum(sizes) <= remaining, "it is cut short")
    _require(sum(sizes) == remaining, "it goes on past its end")
    blobs = [host_bytes(size) for size in sizes]
    for blob in blobs:
        file.readinto(blob.data)
    found = checksums(blobs)
    expected = [checksum for _, checksum in listed]
    _require([checksum.hex() for checksum in found] == expected, "a checksum is wrong")
    return list(map(share, blobs, found))


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)
