"""Each form of the warp-wide instructions that ongrain emits, in a kernel of another compiler's.

If the compiler and the simulator misread the manual in the same way, they would still agree with
each other. But a kernel whose layouts come from CuTe or Triton would then give wrong values.
"""

import re
from functools import cache
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain
from ongrain.compiler.simulator import simulate_ptx

from .test_hopper_witnesses import WITNESSES as ON_HOPPER

WITNESSES = "cute", "triton_transpose", "triton_reduce", "triton_pick", "triton_halves"
"""test_products.py runs the last."""
MMA = {
    "mma_f16": ("f2", "f2", "f4"),
    "mma_bf16": (ml_dtypes.bfloat16, ml_dtypes.bfloat16, "f4"),
    "mma_tf32": ("f4", "f4", "f4"),
    "mma_s8_s8": ("i1", "i1", "i4"),
    "mma_s8_u8": ("i1", "u1", "i4"),
    "mma_u8_s8": ("u1", "i1", "i4"),
    "mma_u8_u8": ("u1", "u1", "i4"),
}
STAGED = "x1_copy4 x2_fill8 x4_copy16 x1_trans_fill4 x2_trans_copy8 x4_trans_fill16".split()  # noqa: SIM905


def integers(rows, columns, dtype):
    """Exact in each type, and so are their sums. Unsigned bytes wrap to their upper half."""
    return np.random.default_rng([rows, columns]).integers(-128, 128, (rows, columns)).astype(dtype)


@pytest.mark.parametrize("name", MMA)
def test_mma(ptx, name):
    left, right, total = MMA[name]
    depth = 32 // np.dtype(left).itemsize
    a, b, d = integers(16, depth, left), integers(8, depth, right), integers(16, 8, total)
    expected = a.astype("f8") @ b.astype("f8").T + d
    simulate_ptx(ptx("cute"), name, 1, 32, [d, a, b])
    assert_array_equal(d, expected)


@pytest.mark.parametrize("name", STAGED)
def test_ldmatrix_behind_cp_async(ptx, name):
    a, b, d = integers(16, 48, "f2"), integers(8, 48, "f2"), np.zeros((16, 8), "f4")
    depth = 40 if "fill" in name else 48
    simulate_ptx(ptx("cute"), name, 1, 32, [d, a.copy("F" if "trans" in name else "C"), b, depth])
    assert_array_equal(d, a[:, :depth].astype("f8") @ b[:, :depth].astype("f8").T)


@pytest.fixture
def run_triton(ptx):
    def run(name, grid, *arguments):
        text, scratch = ptx(f"triton_{name}"), [0, 0]
        shared = int(re.search(r"(\d+) bytes of shared", text)[1])
        return simulate_ptx(text, name, grid, 128, [*arguments, *scratch], shared)

    return run


def test_a_transpose(run_triton):
    a, d = np.arange(48 * 80, dtype="i2").reshape(48, 80), np.zeros((80, 48), "i2")
    counters = run_triton("transpose", (3, 2), d, a, 48, 80)
    assert_array_equal(d, a.T)
    assert counters.global_bytes == 2 * a.nbytes


def test_a_reduction(run_triton):
    a, d = integers(9, 203, "i4"), np.zeros((9, 2), "i4")
    run_triton("reduce", 9, d, a, 203)
    assert_array_equal(d.T, [a.sum(1), a.argmax(1)])


def test_a_gather_within_warps(run_triton):
    a, places = np.arange(128, dtype="i4").reshape(4, 32), integers(4, 32, "i4") % 32
    run_triton("pick", 1, d := np.zeros_like(a), a, places)
    assert_array_equal(d, np.take_along_axis(a, places, 1))


def forms(code):
    """Opcodes, with the operands that choose a behaviour: sizes, and the lanes that take part."""
    found, families = set(), r"w?mma|wgmma|(?:ld|st|mov)matrix|cp|shfl|redux|vote|match"
    families += "|mbarrier|fence|setmaxnreg|griddepcontrol"
    for opcode, rest in re.findall(rf"\s((?:{families})\.[\w.:]+)([^;]*);", code):
        words, operands = re.sub(r"\.L2::\w+", "", opcode).split("."), re.split(r",\s*", rest)
        if words[0] == "ldmatrix":  # Its modifiers may come in any order.
            words[1:] = sorted(words[1:])
        elif words[0] == "shfl":
            words += operands[3:]
        elif "tensor" in words:  # Its rank has a witness apart from the rest.
            found.add(words.pop(4) + " im2col" * ("im2col" in words))
        elif "mma_async" in words:  # So have its width, and where and how its operands lie.
            width, words[4] = words[4].split("k")
            found.add(width)
            found.add(re.sub(r"[%a-z]\w*|\s", "", rest.partition("}")[2]))
        elif "shared" in words and words[0] == "cp":
            words += [str(int(operands[2], 0)), *["filled"] * len(operands[3:])]
        found.add(" ".join(words))
    return found


def product(left, right, total, sizes, is_turned):
    m, n, k = sizes
    shapes, depths = ((k, m), (n, k)) if is_turned else ((m, k), (k, n)), (0, 1)
    a, b, wide_a, wide_b = (
        f"tensor<{rows}x{columns}x{element}>"
        for (rows, columns), element in zip(shapes * 2, (left, right, total, total), strict=True)
    )
    first, second = depths if is_turned else depths[::-1]
    return f"""func.func @main(%a: {a}, %b: {b}) -> tensor<{m}x{n}x{total}> {{
      %x = stablehlo.convert %a : ({a}) -> {wide_a}
      %y = stablehlo.convert %b : ({b}) -> {wide_b}
      %d = stablehlo.dot_general %x, %y, contracting_dims = [{first}] x [{second}]
        : ({wide_a}, {wide_b}) -> tensor<{m}x{n}x{total}>
      return %d : tensor<{m}x{n}x{total}> }}"""


def row_sums(rows, columns):
    given, sums = f"tensor<{rows}x{columns}xf32>", f"tensor<{rows}xf32>"
    return f"""func.func @main(%a: {given}) -> {sums} {{
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %d = stablehlo.reduce(%a init: %zero) applies stablehlo.add across dimensions = [1]
        : ({given}, tensor<f32>) -> {sums}
      return %d : {sums} }}"""


def transpose(rows, columns):
    given, turned = f"tensor<{rows}x{columns}xf32>", f"tensor<{columns}x{rows}xf32>"
    return f"""func.func @main(%a: {given}) -> {turned} {{
      %d = stablehlo.transpose %a, dims = [1, 0] : ({given}) -> {turned}
      return %d : {turned} }}"""


TYPES = [
    *((each, each, "f32") for each in ("f16", "bf16", "f32")),
    *((left, right, "i32") for left in ("i8", "ui8") for right in ("i8", "ui8")),
]
SIZES = [(128, 64, 256), (80, 40, 208), (64, 8, 16), (36, 20, 132), (34, 18, 70), (64, 32, 36)]


def emitted(sources, target):
    programs = (ongrain.compile(each, target, precision="tf32") for each in sources)
    return set().union(*(forms(kernel.code) for each in programs for kernel in each.kernels))


@pytest.fixture
def witnessed(ptx):
    assert set(re.findall(r"\.entry (\w+)", ptx("cute"))) == {*MMA, *STAGED}
    return set().union(*(forms(ptx(name)) for name in WITNESSES))


def test_each_form_that_ongrain_emits_has_a_witness(witnessed):
    products = [
        *(product(*types, SIZES[at % 2], at % 3 == 0) for at, types in enumerate(TYPES)),
        *(product(*TYPES[0], sizes, is_turned) for sizes in SIZES for is_turned in (False, True)),
    ]
    others = [row_sums(1, 6), row_sums(300, 200), transpose(4, 4), transpose(4096, 2)]
    found = emitted(products + others, "cuda:sm_90")
    assert found - witnessed == set()
    # The sources are varied enough to reach all but the rarest forms, and those of other compilers.
    rare = re.compile(r" x1$| ca .* [48]$|redux|wait_all")
    assert [each for each in witnessed - found if not rare.search(each)] == []


@cache
def witnessed_on_hopper():
    names = {*WITNESSES, "triton_hopper_boxes", *(file for file, _ in ON_HOPPER.values())}
    folder = Path(__file__).with_name("kernels")
    return set().union(*(forms((folder / f"{name}.ptx").read_text()) for name in names))


def batched(count):
    """With that many batch dimensions, which one operand has in the opposite order."""
    a, b, d = (f"tensor<{'2x' * count}{each}xf16>" for each in ("64x128", "128x64", "64x64"))
    order = [*range(count)]
    return f"""func.func @main(%a: {a}, %b: {b}) -> {d} {{
      %d = stablehlo.dot_general %a, %b, batching_dims = {order} x {order[::-1]},
        contracting_dims = [{count + 1}] x [{count}] : ({a}, {b}) -> {d}
      return %d : {d} }}"""


HOPPERS_OWN = ("f32", "f32", "f32"), ("ui8", "i8", "i32"), ("f8E5M2", "f8E4M3FN", "f32")
IMAGE = "tensor<2x8x8x64xf16>"
CONVOLUTION = f"""func.func @main(%x: {IMAGE}, %w: tensor<3x3x64x64xf16>) -> {IMAGE} {{
  %y = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, 1, f]x[0, 1, i, o]->[b, 0, 1, f],
    window = {{pad = [[1, 1], [1, 1]]}}
    {{batch_group_count = 1 : i64, feature_group_count = 1 : i64}}
    : ({IMAGE}, tensor<3x3x64x64xf16>) -> {IMAGE}
  return %y : {IMAGE} }}"""


def test_so_has_each_for_hopper():
    sizes = (64, 64, 64), (2048, 1024, 256), (8192, 8192, 4096), (130, 132, 134)
    products = [
        product(kind, kind, kind, each, at % 2 == 0)
        for at, (kind, each) in enumerate(zip(["f16", "f16", "bf16", "bf16"], sizes, strict=True))
    ]
    products += [product(*types, (64, 64, 128), False) for types in HOPPERS_OWN]
    found = emitted([*products, batched(1), batched(3), CONVOLUTION], "cuda:sm_90a")
    assert found - witnessed_on_hopper() == set()
    assert {"2d", "3d", "5d", "4d im2col", "m64n64", "m64n256", ",,,,1,1,1,0", ",,,"} <= found
    assert {"griddepcontrol wait", "setmaxnreg inc sync aligned u32"} <= found


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cuda:sm_80", "cuda:sm_90", "cuda:sm_90a"])
@pytest.mark.parametrize("types", TYPES, ids="-".join)
def test_so_has_each_over_many_more_products(witnessed, types, target):
    witnessed = witnessed_on_hopper() if target.endswith("a") else witnessed
    sizes = [*SIZES, (1, 512, 1024), (2048, 2048, 2048), (17, 3, 4099)]
    products = (product(*types, each, is_turned) for each in sizes for is_turned in (False, True))
    assert emitted(products, target) <= witnessed
