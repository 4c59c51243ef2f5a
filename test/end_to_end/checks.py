"""The three checks of StableHLO's test programs. Each says which elements pass."""

import numpy as np


def _are_equal(actual, expected):
    return (actual == expected) | (np.isnan(actual) & np.isnan(expected))


def _are_close(actual, expected):
    def place(array):
        """Among the floats of its type, counted from zero."""
        magnitude = np.asarray(abs(array)).view(f"i{array.itemsize}").astype(object)
        return np.where(np.signbit(array), -magnitude, magnitude)

    are_finite = np.isfinite(actual) & np.isfinite(expected)
    return _are_equal(actual, expected) | (are_finite & (abs(place(actual) - place(expected)) <= 3))


def _are_almost_equal(actual, expected):
    return _are_equal(actual, expected) | (
        abs(actual.astype(float) - expected.astype(float)) <= 1e-3
    )


CHECKS = {
    "expect_eq": _are_equal,
    "expect_close": _are_close,
    "expect_almost_eq": _are_almost_equal,
}
