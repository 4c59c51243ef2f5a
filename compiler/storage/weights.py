"""One copy of each large constant for the whole process.

Programs of one model, such as those for a prompt and for a single token, mostly pack their weights
alike. They find each other's by content, so sharing needs no notion of a model.
"""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from ...isolation import in_parallel
from ..runtime.view import host_bytes

_IN_USE: WeakValueDictionary[bytes, NDArray[np.uint8]] = WeakValueDictionary()
_WORTH_THREADS = 16 << 20
_T = TypeVar("_T")


def shared_bytes(
    arrays: Sequence[NDArray[Any]], is_ours: Callable[[NDArray[Any]], bool]
) -> tuple[NDArray[np.uint8], ...]:
    """Each array's elements in row-major order: read-only, aligned, and in memory of our own."""

    def shared(array: NDArray[Any]) -> NDArray[np.uint8]:
        if is_ours(array) and array.flags.c_contiguous:
            own = array.reshape(-1).view(np.uint8)
        else:
            own = host_bytes(array.nbytes)
            own.view(array.dtype).reshape(array.shape)[...] = array
        return share(own, sha256(own.data).digest())

    return tuple(_on_threads(shared, arrays))


def checksums(blobs: Sequence[NDArray[np.uint8]]) -> list[bytes]:
    """The SHA-256 of each, which is known of those that are shared."""
    known = {id(own): ref.key for ref in _IN_USE.valuerefs() if (own := ref()) is not None}
    return _on_threads(lambda blob: known.get(id(blob)) or sha256(blob.data).digest(), blobs)


def _on_threads(function: Callable[[NDArray[Any]], _T], arrays: Sequence[NDArray[Any]]) -> list[_T]:
    if sum(array.nbytes for array in arrays) < _WORTH_THREADS:
        return list(map(function, arrays))
    return in_parallel(function, arrays, threads=8)


def share(own: NDArray[np.uint8], digest: bytes) -> NDArray[np.uint8]:
    """The same for aligned bytes that no one else holds, and whose SHA-256 is known."""
    own.flags.writeable = False
    return _IN_USE.setdefault(digest, own)
