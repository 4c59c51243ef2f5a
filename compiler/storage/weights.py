"""One copy of each large constant for the whole process.

Programs of one model, such as those for a prompt and for a single token, mostly pack their weights
alike. They find each other's by content, so sharing needs no notion of a model.
"""

from hashlib import sha256
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from ..runtime.view import host_bytes

_IN_USE: WeakValueDictionary[bytes, NDArray[np.uint8]] = WeakValueDictionary()


def shared_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """The array's elements in row-major order: read-only, aligned, and in memory of our own."""
    given = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    digest = sha256(given.data).digest()
    if (own := _IN_USE.get(digest)) is None:
        own = host_bytes(given.size)
        own[:] = given
    return share(own, digest)


def share(own: NDArray[np.uint8], digest: bytes) -> NDArray[np.uint8]:
    """The same for aligned bytes that no one else holds, and whose SHA-256 is known."""
    own.flags.writeable = False
    return _IN_USE.setdefault(digest, own)
