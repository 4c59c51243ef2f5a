"""The seed of each call of a random program. To the runtimes it is an argument like any other."""

import secrets
from collections.abc import Mapping, Sequence
from itertools import count
from numbers import Integral
from typing import Any

import numpy as np

from ...errors import RunError
from ..executable import Executable


class Seeds:
    def __init__(self, executable: Executable) -> None:
        self._name, self._position = executable.inputs[-1].name, len(executable.inputs) - 1
        self._calls = count() if executable.seeding == "counted" else None

    def added(self, arrays: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        """The named arguments, with the seed as an array. One that is an array already stays."""
        seed = named.get(self._name)
        if len(arrays) > self._position or (hasattr(seed, "shape") and not np.isscalar(seed)):
            return dict(named)
        if seed is None:
            seed = next(self._calls) if self._calls else secrets.randbits(64)
        if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= int(seed) < 1 << 64:
            raise RunError(
                f"{self._name} cannot be {seed!r:.40}; pass an integer from 0 to 2**64 - 1"
            )
        return {**named, self._name: np.array(seed, np.uint64).view(np.int64)}
