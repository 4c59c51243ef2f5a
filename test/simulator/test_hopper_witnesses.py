"""Kernels that CUTLASS and Triton compiled for sm_90a, as they are and with faults planted.

No code of ours had a say in their layouts, descriptors and tensor maps.
"""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ongrain.compiler.simulator import Memory, TensorMap, launch, parse_kernel, simulate_ptx
from ongrain.errors import RunError

BF16 = ml_dtypes.bfloat16
PRODUCTS = {
    "wide": (BF16, BF16, (128, 256), True, False),
    "turned": ("f2", "f2", (128, 128), False, False),
    "short": (BF16, "f4", (64, 64), False, True),
    "shortest": ("f2", "f2", (64, 16), True, True),
    "tensor_floats": ("f4", "f4", (64, 16), True, True),
    "bytes": ("i1", "i4", (64, 16), True, True),
    "small_floats": (ml_dtypes.float8_e4m3fn, "f4", (64, 16), True, True),
}
"""The types of the factors and of the result, the tile, and whether K is fastest in each factor."""
EIGHT_BITS = {
    "s8": "i1",
    "u8": "u1",
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
PAIRS = "s8_u8", "u8_s8", "u8_u8", "e4m3_e5m2", "e5m2_e4m3", "e5m2_e5m2"
CONVOLUTIONS = {
    "line": ("f2", (3, 70, 40), (16, 4, 40), [5], [2], [3], [2]),
    "plane": ("f4", (3, 11, 14, 16), (16, 3, 2, 16), [2, 0], [1, 3], [2, 1], [1, 3]),
    "volume": (
        "f2",
        (2, 4, 5, 9, 32),
        (16, 2, 1, 3, 32),
        [1, 0, 1],
        [0, 0, 2],
        [1, 1, 2],
        [2, 1, 1],
    ),
}
"""The type, the image's shape and the filters', the padding on each side, strides and dilations."""
SWIZZLED = [
    f"{major}_{kind}" for major in ("K", "MN") for kind in ("INTER", "SW32", "SW64", "SW128")
]


def integers(rows, columns, dtype):
    """Exact in each type, and so are their sums."""
    return np.random.default_rng([rows, columns]).integers(-4, 5, (rows, columns)).astype(dtype)


def product(a, b, dtype):
    return (a.astype("f8") @ b.astype("f8").T).astype(dtype)


def heading(text, name):
    return json.loads(re.search(f"// {name}: (.*)", text)[1])


def unswizzled(tensor_map):
    return replace(tensor_map, swizzle=0)


def run_triton(text, name, grid, arguments, change=None, **options):
    """Arrays go by tensor maps, in Triton's convention, until those run out."""
    given, values = heading(text, name), []
    for array, form in zip(arguments, given["maps"], strict=False):
        extents, strides, box = array.shape[::-1], array.strides[-2::-1], form["box"][::-1]
        described = TensorMap(array, array.itemsize, extents, strides, box, form["swizzle"])
        values += [change(described) if change else described, *array.shape]
        values += [stride // array.itemsize for stride in array.strides]
    values = [*options.pop("first", []), *values, *arguments[len(given["maps"]) :], 0, 0]
    return simulate_ptx(text, name, grid, given["block"], values, given["shared"], **options)


def triton_product(text, name, change=None, k=400):
    """Ragged on every side, with more steps than slots."""
    factor, total, tile, *along_k = PRODUCTS[name]
    m, n = tile[0] + 24, tile[1] + 8
    a, b, d = integers(m, k, factor), integers(n, k, factor), np.zeros((m, n), total)
    stored = [
        x if is_along_k else x.T.copy() for x, is_along_k in zip((a, b), along_k, strict=True)
    ]
    counters = run_triton(text, "product", (2, 2), [d, *stored, k], change, dependent=True)
    assert_array_equal(d, product(a, b, total))
    return counters


def triton_attention(text, change=None, is_turned=False):
    """The turned one is of bf16, and has its values' keys fastest."""
    random, dtype = np.random.default_rng(0), BF16 if is_turned else "f2"
    q, k, v = (random.normal(0, 0.6, (rows, 32)).astype(dtype) for rows in (100, 160, 160))
    stored = v.T.copy() if is_turned else v
    run_triton(text, "attention", 2, [d := np.zeros_like(q), q, k, stored, 160], change)
    weights = np.exp2(product(q, k, "f8"))
    expected = weights / weights.sum(1, keepdims=True) @ v.astype("f8")
    assert_allclose(d.astype("f8"), expected, atol=2 * float(ml_dtypes.finfo(dtype).eps))


def triton_pointers(text):
    a, b, d = integers(101, 272, "f2"), integers(48, 272, "f2"), np.zeros((101, 48), "f4")
    run_triton(text, "product", (2, 2), [d, a, b.T.copy(), 101, 48, 272])
    assert_array_equal(d, product(a, b, "f4"))


def run_cutlass(text, name, arrays, change=None, **options):
    """The parameter is as CUTLASS's host code made it, for arrays at multiples of 2^40."""
    given, memory = heading(text, name), Memory()
    for number, array in enumerate(arrays, 1):
        memory.map(array.reshape(-1).view("u1"), number << 40)
    parameter = bytearray(given["size"])
    for offset, word in given["words"].items():
        if isinstance(word, list):
            data = (change(TensorMap(*word)) if change else TensorMap(*word)).encode()
        else:
            data = word.to_bytes(8, "little")
        parameter[int(offset) : int(offset) + len(data)] = data
    shapes = given["grid"], given["block"]
    launch(
        parse_kernel(text, name), *shapes, [bytes(parameter)], memory, given["shared"], **options
    )


def cute_product(text, name, change=None):
    a, b, d = integers(64, 64, "f2"), integers(32, 64, "f2"), integers(64, 32, "f4")
    expected = product(a, b, "f4") + d
    run_cutlass(text, name, [a if name.startswith("K") else a.T.copy(), b, d], change)
    assert_array_equal(d, expected)


def ping_pong(text, change=None):
    """Two blocks take nine tiles, so both consumers of each go round more than once."""
    a, b, d = integers(150, 296, BF16), integers(136, 296, BF16), np.zeros((150, 136), BF16)
    run_cutlass(text, "ping_pong", [a, b.T.copy(), d], change, dependent=True)
    assert_array_equal(d, product(a, b, BF16))


def pair_product(text, name):
    """A byte with its top bit set is another number in each type."""
    types, rows = [EIGHT_BITS[each] for each in name.split("_")], (64, 16)
    a, b = (integers(n, 64, "i1").astype(dtype) for n, dtype in zip(rows, types, strict=True))
    d = integers(64, 16, "f4" if "e" in name else "i4")
    expected = product(a, b, d.dtype) + d
    simulate_ptx(text, name, 1, 128, [a, b, d])
    assert_array_equal(d, expected)


def convolved(image, filters, before, after, strides, dilations):
    """With channels last in both."""
    padded = np.pad(image.astype("f8"), [(0, 0), *zip(before, after, strict=True), (0, 0)])
    taps, axes = filters.shape[1:-1], range(1, image.ndim - 1)
    spans = [(n - 1) * step + 1 for n, step in zip(taps, dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, axes)
    windows = windows[tuple(slice(None, None, step) for step in (1, *strides, 1, *dilations))]
    return np.tensordot(windows, np.moveaxis(filters.astype("f8"), [0, -1], [-1, 0]), len(taps) + 1)


def convolution(text, name, change=None):
    """Tiles run on through rows and images. Only rounding makes an f32 image whole numbers."""
    dtype, *shapes = CONVOLUTIONS[name][:3]
    image, filters = (integers(s[0], np.prod(s[1:]), dtype).reshape(s) for s in shapes)
    expected = convolved(image, filters, *CONVOLUTIONS[name][3:])
    image *= 1 - 2**-14 * (dtype == "f4")
    run_cutlass(text, name, [image, filters, d := np.zeros(expected.shape, "f4")], change)
    assert_array_equal(d, expected)


WITNESSES = {
    **{name: ("hopper_operands", lambda text, n=name: pair_product(text, n)) for name in PAIRS},
    **{
        name: ("hopper_operands", lambda text, *change, n=name: convolution(text, n, *change))
        for name in CONVOLUTIONS
    },
    **{
        name: (
            f"triton_hopper_{name}",
            lambda text, *change, n=name: triton_product(text, n, *change),
        )
        for name in PRODUCTS
    },
    **{
        name: ("hopper", lambda text, *change, n=name: cute_product(text, n, *change))
        for name in SWIZZLED
    },
    "attention": ("triton_hopper_attention", triton_attention),
    "attention_turned": (
        "triton_hopper_attention_turned",
        partial(triton_attention, is_turned=True),
    ),
    "pointers": ("triton_hopper_pointers", triton_pointers),
    "ping_pong": ("hopper", ping_pong),
}
BY_TMA = [name for name in WITNESSES if name not in ("pointers", *PAIRS)]


def for_faults(names):
    """Those that are much like another are slow."""
    alike = *PAIRS[1:], "line", "volume", "attention_turned"
    return [pytest.param(name, marks=[pytest.mark.slow] * (name in alike)) for name in names]


@pytest.mark.parametrize("name", WITNESSES)
def test_it_gives_numpys_values(ptx, name):
    file, run = WITNESSES[name]
    run(ptx(file))


def test_boxes_of_higher_ranks(ptx):
    """Each hangs over its array's edges, one of them within a piece of 16 bytes."""
    shapes = (2, 9, 72), (10, 3, 4, 80), (2, 4, 7, 3, 56)
    a, b, c = (np.arange(np.prod(shape), dtype="i2").reshape(shape) for shape in shapes)
    d = np.zeros((8, 64), "i2")

    def shortened(tensor_map):
        return replace(tensor_map, extents=(tensor_map.extents[0] - 3, *tensor_map.extents[1:]))

    run_triton(ptx("triton_hopper_boxes"), "boxes", 1, [a, b, c, 16, 5, 3], shortened, first=[d])
    expected = np.zeros_like(d)
    for part in a[1, 5:, 16:-3], b[5:, 2, 3, 16:-3], c[1, 3, 5:, 2, 16:-3]:
        expected[: len(part), : part.shape[1]] += part
    assert_array_equal(d, expected)


@pytest.mark.parametrize("name", for_faults(CONVOLUTIONS))
def test_windows_that_end_elsewhere(ptx, name):
    def longer(given):
        windows = [[low, high + step * (low != 0), step] for low, high, step in given.windows]
        return replace(given, windows=windows)

    with pytest.raises(AssertionError, match="Mismatched elements"):
        convolution(ptx("hopper_operands"), name, longer)


def test_a_step_is_counted(ptx):
    """It copies 128 + 256 rows of 128 bytes. Each warpgroup reads 64 + 256, in four products."""
    short, long = (triton_product(ptx("triton_hopper_wide"), "wide", k=k) for k in (192, 256))
    assert long.global_bytes - short.global_bytes == 2 * (152 + 264) * 128
    assert long.mma_instructions - short.mma_instructions == 4 * 256 * 4
    assert long.shared_wavefronts - short.shared_wavefronts == 4 * (384 + 2 * 320)
    assert long.bank_conflicts == short.bank_conflicts


@pytest.mark.parametrize("name", for_faults(x for x in BY_TMA if "INTER" not in x))
def test_a_tensor_map_with_the_wrong_swizzle(ptx, name):
    file, run = WITNESSES[name]
    with pytest.raises(AssertionError, match="Mismatched elements"):
        run(ptx(file), unswizzled)


WRONG_SWIZZLE = r"(wgmma\.mma_async[^;]*,\s*)(%rd\d+)(,\s*[%\w]+(?:,\s*\d)*;)"
WRONG_SWIZZLE = (
    WRONG_SWIZZLE,
    r"{ .reg .b64 wrong; xor.b64 wrong, \2, 0xC000000000000000; \1wrong\3 }",
)
NO_FULL_WAIT = r"mbarrier\.try_wait\S+\s+(\w+),[^;]*;", r"mov.pred \1, 1;"
NO_WGMMA_WAIT = r"wgmma\.wait_group[^;]*;", ""
NO_WGMMA_FENCE = r"wgmma\.fence[^;]*;", ""
NO_PROXY_FENCE = r"fence\.proxy\.async[^;]*;", ""


def planted(ptx, name, fault):
    file, run = WITNESSES[name]
    text, count = re.subn(*fault, ptx(file))
    if not count:
        pytest.fail("there is nowhere to plant the fault")
    run(text)


@pytest.mark.parametrize("name", for_faults(WITNESSES))
def test_a_descriptor_with_the_wrong_swizzle(ptx, name):
    """Wider rows may also reach past the operand."""
    with pytest.raises((AssertionError, RunError), match=r"Mismatched elements|load by wgmma"):
        planted(ptx, name, WRONG_SWIZZLE)


@pytest.mark.parametrize("name", for_faults(BY_TMA))
def test_a_dropped_wait_for_a_copy(ptx, name):
    """A consumer may also get there before the copy has begun."""
    errors = r"a bulk copy into the mbarrier|mbarrier overrun|unwritten memory: .* by wgmma"
    with pytest.raises(RunError, match=errors):
        planted(ptx, name, NO_FULL_WAIT)


@pytest.mark.parametrize("name", for_faults(WITNESSES))
def test_a_dropped_wait_for_a_product(ptx, name):
    with pytest.raises(RunError, match=r"register in flight|a wgmma .* may still be reading"):
        planted(ptx, name, NO_WGMMA_WAIT)


@pytest.mark.parametrize("name", for_faults(WITNESSES))
def test_a_dropped_fence_for_registers(ptx, name):
    with pytest.raises(RunError, match=r"missing fence: wgmma needs a wgmma\.fence"):
        planted(ptx, name, NO_WGMMA_FENCE)


@pytest.mark.parametrize("name", for_faults(WITNESSES))
def test_a_dropped_fence_for_shared_memory(ptx, name):
    with pytest.raises(RunError, match=r"no fence\.proxy\.async between the store by thread \d+"):
        planted(ptx, name, NO_PROXY_FENCE)


@pytest.mark.parametrize(
    ("name", "pattern", "replacement", "error"),
    [
        (
            "wide",
            r"(wait_group\.sync\.aligned) 1",
            r"\1 2",
            "store by a bulk copy .* a wgmma .* reading",
        ),
        ("wide", r"(wait_group\.sync\.aligned) 0", r"\1 1", "in flight: cvt.* touches the sums"),
        ("wide", r"wgmma\.commit_group[^;]*;", "", "a wgmma .* may still be reading"),
        (
            "wide",
            r"(expect_tx.*), 49152",
            r"\1, 49168",
            "deadlock: .* lacks 0 arrivals and 16 bytes",
        ),
        ("wide", r"(expect_tx.*), 49152", r"\1, 16384", "a bulk copy .* may still be writing"),
        ("wide", r"(mbarrier\.init.*), 1", r"\1, 2", "deadlock: .* lacks 1 arrivals"),
        ("wide", r"cp\.async\.bulk\.wait_group[^;]*;", "", "exits, and a bulk copy out of shared"),
        ("wide", r"(?s)(griddepcontrol\.wait ;)(.*)ret;", r"\2\1ret;", "ahead of griddepcontrol"),
        ("wide", r"griddepcontrol\.wait ;", "", "needs a griddepcontrol.wait"),
        (
            "pointers",
            r"(cp\.async\.wait_group\s+)[12]",
            r"\g<1>4",
            "a cp.async that has not been waited",
        ),
        ("plane", r"\.im2col\.(.*), \{%rs.*\};", r".\1;", "must both be for im2col"),
        ("ping_pong", r"mbarrier\.arrive\.shared::cluster[^;]*;", "ret;", "deadlock"),
        ("ping_pong", r"cp\.async\.bulk\.wait_group[^;]*;", "", "a bulk copy of thread .* reading"),
        ("ping_pong", r"bar\.sync[^;,]*,[^;]*;", "", "shared-memory race"),
        ("ping_pong", r"(setmaxnreg\.dec\S+) 40", r"\1 56", "deadlock: .* 64 registers a thread"),
        ("ping_pong", r"setmaxnreg\.inc", "setmaxnreg.dec", "cannot go from 168 registers to 232"),
    ],
)
def test_other_faults(ptx, name, pattern, replacement, error):
    with pytest.raises(RunError, match=error):
        planted(ptx, name, (pattern, replacement))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "package"),
    [
        ("hopper", "nvidia-cutlass==4.2.0.0"),
        ("hopper_operands", "nvidia-cutlass==4.2.0.0"),
        ("triton_hopper", "triton==3.9.0"),
    ],
)
def test_they_are_as_right_when_compiled_afresh(source, package, tmp_path, monkeypatch):
    if "cutlass" in package and not shutil.which("nvcc"):
        pytest.skip("it needs the CUDA toolkit")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", tmp_path / "site", package], check=True)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    monkeypatch.setenv("TRITON_HOME", str(tmp_path))
    script = Path(__file__).with_name("kernels") / "rebuild.py"
    subprocess.run([sys.executable, "-B", script, source, tmp_path], check=True)
    for file, run in WITNESSES.values():
        if (tmp_path / f"{file}.ptx").exists():
            run((tmp_path / f"{file}.ptx").read_text())
