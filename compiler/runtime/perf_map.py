"""Tells Linux's perf the names of the code that this process has loaded, if the user asks."""

import os

from ...errors import RunError

_SWITCH = "ONGRAIN_PERF_MAP"


def is_wanted() -> bool:
    return os.environ.get(_SWITCH) == "1"


def announce(name: str, address: int, size: int) -> None:
    """perf looks in /tmp alone, where another user may have put a link."""
    path, flags = f"/tmp/perf-{os.getpid()}.map", os.O_WRONLY | os.O_CREAT | os.O_APPEND
    try:
        with open(os.open(path, flags | os.O_NOFOLLOW, 0o600), "w") as file:
            file.write(f"{address:x} {size:x} {name}\n")
    except OSError as failure:
        raise RunError(f"cannot write {path}: {failure.strerror}; unset {_SWITCH}") from None
