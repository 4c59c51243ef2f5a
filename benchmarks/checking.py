"""Whether a peer computes what ongrain does. Nothing is timed until it is known to."""

from typing import Any

import numpy as np

from ongrain.errors import RunError
from ongrain.tools.arrays import Array, relative_error

from .cases import Case
from .peers import as_tuple

TOLERANCES = {"float16": 1e-2, "bfloat16": 4e-2, "float32": 1e-3}
_TF32_TOLERANCE = 1e-2
_PART = 1 << 18
"""The elements that are compared at a time. A whole result would take gigabytes as f64."""


class MismatchError(RunError):
    """Two compilers' results differ."""


def check_results(results: Any, references: Any, peer: str, case: Case) -> None:
    for position, pair in enumerate(zip(as_tuple(results), as_tuple(references), strict=True)):
        actual, expected = map(np.asarray, pair)
        is_tf32 = case.precision == "tf32"
        tolerance = _TF32_TOLERANCE if is_tf32 else TOLERANCES.get(actual.dtype.name, 0)
        if (error := _worst_error(actual, expected)) > tolerance:
            raise MismatchError(
                f"result {position} is not {peer}'s, by a relative error of {error:.2g}"
            )


def _worst_error(actual: Array, expected: Array) -> float:
    if actual.shape != expected.shape:
        return np.inf
    count = 1 + actual.size // _PART
    parts = zip(*(np.array_split(x.reshape(-1), count) for x in (actual, expected)), strict=True)
    return max((relative_error(a, b) for a, b in parts if not np.array_equal(a, b)), default=0.0)
