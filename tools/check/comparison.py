"""Whether results are the expected ones, and if not, where and how they differ."""

from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np

from ..arrays import Array, is_exact
from .step import Failure, Note

POISON = 0xA5
"""Each byte of a result before the call."""
_PART = 1 << 18
"""The elements that are compared at a time, lest a large result take gigabytes as f64."""
_LISTED = 8


def compare(
    results: Mapping[str, Array],
    expected: Mapping[str, Array],
    note: Note,
    ulps: int = 0,
    slack: float = 0,
) -> dict[str, float]:
    """Each result's largest error past the slack, in units in the last place."""
    errors = {}
    for name, wanted in expected.items():
        found = results[name]
        if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
            forms = (f"{each.dtype}{list(each.shape)}" for each in (found, wanted))
            raise Failure("{} is {}, and not {}".format(name, *forms))
        distances = _distances(found.reshape(-1), wanted.reshape(-1), slack)
        errors[name] = float(distances.max(initial=0))
        if errors[name] > ulps:
            note(difference={"result": name, **_locate(found, wanted, distances > ulps)})
            raise Failure(_describe(name, found, wanted, distances > ulps))
    return errors


def _distances(found: Array, wanted: Array, slack: float) -> Array:
    distances = np.zeros(found.size, np.float32)
    for start in range(0, found.size, _PART):
        part = slice(start, start + _PART)
        if found[part].tobytes() != wanted[part].tobytes():
            with np.errstate(all="ignore"):
                distances[part] = _in_ulps(found[part], wanted[part], slack)
    return distances


def _in_ulps(found: Array, wanted: Array, slack: float) -> Array:
    """Infinite where integers, NaNs or infinities differ."""
    if is_exact(wanted.dtype):
        return np.where(found == wanted, 0, np.inf)
    limits = ml_dtypes.finfo(wanted.dtype)  # type: ignore[no-untyped-call]
    found, wanted, eps = found.astype(np.float64), wanted.astype(np.float64), float(limits.eps)
    _, exponents = np.frexp(np.maximum(np.abs(wanted), float(limits.smallest_normal)))
    distances = np.maximum(np.abs(found - wanted) - slack, 0) / np.ldexp(eps, exponents - 1)
    is_same = (found == wanted) | (np.isnan(found) & np.isnan(wanted))
    return np.where(is_same, 0, np.where(np.isnan(distances), np.inf, distances))


def _locate(found: Array, wanted: Array, is_wrong: Array) -> dict[str, Any]:
    """Numbers are text, since JSON has no NaN."""
    is_wrong, axes = is_wrong.reshape(found.shape), range(found.ndim)
    lines = (np.flatnonzero(is_wrong.any(tuple(set(axes) - {axis}))) for axis in axes)
    octets = found[is_wrong].view(np.uint8).reshape(-1, found.itemsize)
    return {
        "shape": found.shape,
        "wrong": len(octets),
        "unwritten": int((octets == POISON).all(1).sum()),
        "within": [(int(line[0]), int(line[-1])) for line in lines],
        "first": [
            {"at": at, "found": str(found[at]), "expected": str(wanted[at])}
            for at in _first_places(is_wrong, found.shape)
        ],
    }


def _describe(name: str, found: Array, wanted: Array, is_wrong: Array) -> str:
    at = _first_places(is_wrong, found.shape)[0]
    count = f"{np.count_nonzero(is_wrong):,} of {found.size:,} elements differ"
    return f"{name}{list(at)} is {found[at]!s}, and not {wanted[at]!s}; {count}"


def _first_places(is_wrong: Array, shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [tuple(map(int, np.unravel_index(n, shape))) for n in np.flatnonzero(is_wrong)[:_LISTED]]
