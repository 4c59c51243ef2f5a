"""The name of a compile in the cache: a digest of all that its result depends on.

That includes the compiler. A version number would miss an edited checkout, so its files count.
"""

import os
import platform
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from functools import cache
from hashlib import sha256
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from ...dialects.algebra.size import Polynomial
from ...errors import RunError
from ...isolation import in_parallel
from ..runtime.arrays import kind_of
from ..runtime.driver import DEFAULT_STREAM
from ..runtime.transfer import on_host

_ROOT = Path(__file__).parents[2]
_FOLDERS = ("compiler", "passes", "dialects")
_DEPENDENCIES = ("torch-mlir", "llvmlite", "nvidia-nvvm", "numpy", "ml-dtypes")
_WORTH_A_THREAD = 1 << 18


def key_of(*parts: object) -> str | None:
    """None if some part is of a kind whose content cannot be read."""
    try:
        tokens = list(_tokens(parts))
    except (RunError, RecursionError):
        return None
    large = [token for token in tokens if isinstance(token, np.ndarray)]
    digest, contents = sha256(_compiler()), iter(in_parallel(_content, large, threads=4))
    for token in tokens:
        token = next(contents) if isinstance(token, np.ndarray) else token
        digest.update(ascii(token).encode() + b";")
    return digest.hexdigest()


def _tokens(value: Any) -> Iterator[object]:
    """Values that differ give tokens that differ, since each starts with its type and size."""
    yield type(value).__name__
    match value:
        case str():
            yield from _tokens(value.encode(errors="surrogatepass"))
        case None | int() | float() | Polynomial() | range() | np.dtype() | os.PathLike():
            yield repr(value)
        case bytes() | bytearray() | memoryview():
            yield sha256(value).digest()
        case list() | tuple():
            yield len(value)
            for item in value:
                yield from _tokens(item)
        case set() | frozenset():
            yield from _tokens(sorted(value, key=repr))
        case Mapping():
            yield from _tokens(list(value.items()))
        case _ if is_dataclass(value) and not hasattr(value, "__dlpack__"):
            yield from _tokens([getattr(value, name) for name in value.__dataclass_fields__])
        case _:
            yield from _array_tokens(value)


def _array_tokens(given: Any) -> Iterator[object]:
    view = kind_of(given).view(given, DEFAULT_STREAM)
    if view.dtype.hasobject:
        raise RunError("the array's elements are objects")
    array = on_host(view, DEFAULT_STREAM).as_numpy()
    yield array.dtype.name, array.dtype.str, array.shape, array.strides
    # Copies from a GPU are not put aside, lest they all be on the host at once.
    yield array if array.nbytes > _WORTH_A_THREAD and view.gpu is None else _content(array)


def _content(array: np.ndarray[Any, Any]) -> bytes:
    """In the order of memory, so that a transposed array is not copied."""
    return sha256(array.ravel(order="K").view(np.uint8).data).digest()


@cache
def _compiler() -> bytes:
    digest = sha256(repr((platform.system(), platform.machine())).encode())
    for name in _DEPENDENCIES:
        versions = [found.version for found in metadata.distributions(name=name)]
        digest.update(repr((name, versions[:1])).encode())
    for path in sorted(path for top in _FOLDERS for path in (_ROOT / top).rglob("*.py")):
        digest.update(path.relative_to(_ROOT).as_posix().encode())
        digest.update(sha256(path.read_bytes()).digest())
    return digest.digest()
