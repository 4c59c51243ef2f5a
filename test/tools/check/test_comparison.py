import ml_dtypes
import numpy as np
import pytest

from ongrain.tools.check.comparison import POISON, compare
from ongrain.tools.check.step import Failure


def outcome(found, expected, **limits):
    facts = {}
    try:
        return compare({"y": found}, {"y": expected}, facts.update, **limits)["y"]
    except Failure:
        return facts.get("difference")


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("value", [0, 1, 3, 1000])
def test_errors_count_units_in_the_last_place(dtype, value):
    expected = np.array([value, np.nan, np.inf], dtype)
    found = expected.copy()
    found.view(f"u{found.itemsize}")[0] += 3
    assert outcome(found, expected, ulps=3) == 3
    assert outcome(found, expected, ulps=2)["wrong"] == 1


@pytest.mark.parametrize(("a", "b"), [(np.nan, 1), (1, np.nan), (np.inf, 3e38), (-np.inf, np.inf)])
def test_no_tolerance_excuses_a_nan_or_an_infinity(a, b):
    assert outcome(np.float32([a]), np.float32([b]), ulps=1 << 20, slack=1e9)["wrong"] == 1


def test_large_integers_are_compared_whole():
    assert outcome(np.int64([2**60 + 1]), np.int64([2**60]), ulps=1)["wrong"] == 1


def test_a_difference_is_located():
    expected = np.arange(700 * 401, dtype=np.int32).reshape(700, 401)
    found = expected.copy()
    found[690:, 7:9].view(np.uint8)[:] = POISON
    found[660, 400] = 5
    difference = outcome(found, expected)
    assert (difference["wrong"], difference["unwritten"]) == (21, 20)
    assert difference["within"] == [(660, 699), (7, 400)]
    assert difference["first"][0] == {"at": (660, 400), "found": "5", "expected": "265060"}
