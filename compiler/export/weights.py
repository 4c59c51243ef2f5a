"""A library's file of constants: a mark, a digest, and then each constant, aligned as a GPU likes.

The library knows the digest, so it never runs on another's weights.
"""

from collections.abc import Sequence
from hashlib import sha256
from itertools import accumulate
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from ..storage.weights import checksums

MAGIC = b"\x89ONGRAIN WEIGHTS"
_ALIGNMENT = 256


class Weights:
    def __init__(self, name: str, constants: Sequence[NDArray[np.uint8]]) -> None:
        self.name = name
        self.start = MAGIC + sha256(b"".join(checksums(constants))).digest()
        self._parts = [memoryview(self.start), *(constant.data for constant in constants)]
        sizes = (part.nbytes + _padding(part) for part in self._parts)
        *self.offsets, self.size = accumulate(sizes)

    def write(self, file: BinaryIO) -> None:
        for part in self._parts:
            file.write(part)
            file.write(bytes(_padding(part)))


def _padding(part: memoryview) -> int:
    return -part.nbytes % _ALIGNMENT
