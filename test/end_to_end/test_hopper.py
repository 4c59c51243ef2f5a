"""Products on cuda:sm_90a, against NumPy. Data are small whole numbers, so every sum is exact."""

import re
import subprocess
from functools import partial
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain
from ongrain.compiler.launch_traits import persistent_blocks
from ongrain.compiler.runtime.driver import visible_architecture
from ongrain.compiler.tensor_maps import tensor_maps_of
from ongrain.dialects.algebra.fragments import Box
from ongrain.passes.gpu.schedule.products import search

from ..simulator.test_hopper_witnesses import convolved, triton_product
from .fuzz import check_values
from .product_generator import products
from .ptxas import find_ptxas
from .text import count

jax = pytest.importorskip("jax")
jnp = jax.numpy

HOPPER, F16, BF16, F32 = "cuda:sm_90a", np.float16, ml_dtypes.bfloat16, np.float32
TILES = [Box(1, *each) for each in product((64, 128), (64, 128, 256), (32, 64))]
EQUATIONS = "mk,kn->mn", "km,nk->mn", "mk,nk->mn", "km,kn->mn"
QUICK = (0, 0), (3, 3), (5, 1), (6, 2), (8, 1), (11, 0)
"""Tiles and equations, by their positions."""


def whole(*shape, dtype=F16):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def compiled(function, *arrays, **options):
    source = jax.jit(lambda *xs: function(jnp, *xs)).lower(*arrays).as_text()
    return ongrain.compile(source, options.pop("target", HOPPER), cache=False, **options)


def operands(equation, dtype=F16, **extents):
    return [whole(*map(extents.get, x), dtype=dtype) for x in equation.split("-")[0].split(",")]


def einsum(equation):
    return lambda xp, a, b: xp.einsum(equation, a, b, optimize=True)


@pytest.fixture(params=["simulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def check(request):
    """`function` takes NumPy or JAX first. Returns how many tensor maps the first launch has."""
    if request.param == "gpu" and visible_architecture() != "sm_90":
        pytest.skip("needs a Hopper GPU")

    def check(function, *arrays, **options):
        program = compiled(function, *arrays, **options)
        result = (
            program(*arrays) if request.param == "gpu" else program.simulate(*arrays).outputs[0]
        )
        expected = function(np, *(x if x.dtype.kind in "iu" else x.astype(F32) for x in arrays))
        assert_array_equal(result, expected.astype(result.dtype))
        assert "wgmma" in program.kernels[0].code
        return len(tensor_maps_of(program.kernels[0].code))

    return check


@pytest.fixture
def tile(request, monkeypatch):
    """The model gives large tiles only to products that would take minutes to simulate."""
    monkeypatch.setattr(search, "_shapes", lambda model: [request.param])
    monkeypatch.setattr(search, "_parts", lambda model, shape: [])
    return request.param


@pytest.mark.parametrize(
    ("tile", "equation", "dtype"),
    [
        pytest.param(
            tile,
            equation,
            (F16, BF16)[a % 3 == 0],
            marks=[pytest.mark.slow] * ((a, b) not in QUICK),
        )
        for (a, tile), (b, equation) in product(enumerate(TILES), enumerate(EQUATIONS))
    ],
    indirect=["tile"],
    ids=str,
)
def test_each_tile_with_ragged_edges(check, tile, equation, dtype):
    arrays = operands(equation, dtype, m=tile.m + 24, n=tile.n + 8, k=6 * tile.k + 8)
    assert check(einsum(equation), *arrays) == 2


def padded(xp, a, b):
    return xp.pad(a, ((3, 5), (8, 16))) @ b


def heads(xp, a, b):
    return a.transpose(1, 0, 2).reshape(len(a[0]), -1) @ b


def gated(xp, x, gate, up):
    return xp.maximum(x @ gate, 0) + x @ up.T


OPERANDS = {
    "one step": (einsum("mk,kn->mn"), [(64, 64), (64, 72)], 2),
    "batches in any order": (einsum("mbck,cknb->bcmn"), [(72, 3, 2, 96), (2, 96, 80, 3)], 1),
    "five dimensions": (einsum("ambck,cbank->abcmn"), [(2, 72, 3, 2, 80), (2, 3, 2, 64, 80)], 2),
    "slices": (lambda xp, a, b: a[3:, 8:-16] @ b[1:, 16:], [(75, 224), (201, 96)], 2),
    "a misaligned slice": (lambda xp, a, b: a[:, 2:-6] @ b, [(75, 208), (200, 96)], 1),
    "padding": (padded, [(70, 176), (200, 96)], 2),
    "merged heads": (heads, [(3, 72, 64), (192, 88)], 2),
    "odd rows": (einsum("mk,kn->mn"), [(77, 333), (333, 130)], 0),
    "reversed rows": (lambda xp, a, b: a[::-1] @ b, [(72, 328), (328, 80)], 1),
    "arithmetic": (lambda xp, a, b: (a * a) @ b, [(72, 328), (328, 80)], 1),
    "a concat": (lambda xp, a, b, c: xp.hstack([a, b]) @ c, [(72, 88), (72, 200), (288, 80)], 1),
    "two products": (gated, [(72, 328), (328, 80), (80, 328)], 3),
    "a split K": (einsum("mk,nk->mn"), [(64, 3080), (64, 3080)], 2),
}
"""Each with its shapes, and how many tensor maps it takes."""


@pytest.mark.parametrize("name", OPERANDS)
@pytest.mark.sweep
def test_tma_copies_what_it_can_and_threads_the_rest(check, name):
    function, shapes, maps = OPERANDS[name]
    assert check(function, *(whole(*shape) for shape in shapes)) == maps


@pytest.mark.parametrize("tile", [Box(1, 128, 128, 64)], indirect=True, ids=str)
def test_gathered_rows_times_dequantized_weights(check, tile):
    def layer(xp, table, rows, weights, scales):
        return table[rows] @ (weights.astype(scales.dtype) * scales)

    rows = np.arange(150, dtype=np.int32) * 7 % 40
    assert check(layer, whole(40, 400), rows, whole(400, 144, dtype=np.int8), whole(144)) == 0


def test_what_lies_beside_an_operand_is_not_multiplied(check):
    a, b = whole(80, 224), whole(216, 96)
    a[:, :8] = a[:, -16:] = b[200:] = np.nan
    assert check(lambda xp, a, b: a[:, 8:-16] @ b[:200], a, b) == 2


def test_tensor_maps_beside_a_table_of_pointers(check):
    def joined(xp, w, *pieces):
        return xp.hstack(pieces) @ w

    arrays = whole(144, 72), *(whole(80, 16) + n for n in range(9))
    assert check(joined, *arrays) == 1
    assert re.search(r"param_1\[88\]", compiled(joined, *arrays).kernels[0].code)


def test_a_narrow_product_in_the_launch_of_one_with_more_warps(check, monkeypatch):
    """Its second warpgroup repeats the work of the first, or takes half of its columns."""
    tiles = {72: Box(1, 64, 64, 64), 136: Box(1, 64, 128, 32), 200: Box(1, 128, 64, 64)}
    monkeypatch.setattr(search, "_shapes", lambda model: [tiles.get(model.extents.n, TILES[0])])

    def side_by_side(xp, *arrays):
        return xp.hstack([x @ w for x, w in zip(arrays[::2], arrays[1::2], strict=True)])

    shapes = (shape for n in tiles for shape in ((136, n + 128), (n + 128, n)))
    assert check(side_by_side, *(whole(*shape) for shape in shapes)) == 6


@pytest.mark.parametrize(
    ("pattern", "error"),
    [
        (r"fence\.proxy[^;]*;", "no fence.proxy.async"),
        (r"wgmma\.wait_group\S+ 1;", "a wgmma .* may still be reading"),
        (r"wgmma\.wait_group\S+ 0;", "touches the sums|may still be reading"),
        (r"mbarrier\.try_wait[^;]*;", "a bulk copy .* may still be writing"),
    ],
)
def test_the_simulator_would_miss_none_of_the_pipelines_waits(pattern, error):
    arrays = whole(64, 448), whole(448, 64)
    program = compiled(OPERANDS["arithmetic"][0], *arrays)
    with pytest.raises(ongrain.RunError, match=error):
        on_a_grid_of(1, program, arrays, np.zeros((64, 64), F16), partial(re.sub, pattern, ""))


def product_of(wide, equation):
    return lambda xp, a, b: xp.einsum(equation, a.astype(wide), b.astype(wide), optimize=True)


E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
NAMES = {np.int8: "s8", np.uint8: "u8", E4M3: "e4m3", E5M2: "e5m2", F32: "tf32"}
PAIRS = [*product([np.int8, np.uint8], repeat=2), *product([E4M3, E5M2], repeat=2), (F32, F32)]


@pytest.mark.parametrize(
    ("types", "equation"),
    [
        pytest.param(pair, equation, marks=[pytest.mark.slow] * ((a, b) not in [(1, 0), (6, 3)]))
        for (a, pair), (b, equation) in product(enumerate(PAIRS), enumerate(EQUATIONS))
    ],
    ids=str,
)
def test_other_types(check, types, equation):
    """TMA copies those that lie along K, and threads turn the others."""
    given = operands(equation, np.int8, m=80, n=144, k=400)
    arrays = [array.astype(dtype) for array, dtype in zip(given, types, strict=True)]
    function = product_of(np.int32 if arrays[0].dtype.kind in "iu" else F32, equation)
    along_k = sum(labels[1] == "k" for labels in equation[:5].split(","))
    assert check(function, *arrays, precision="tf32") == along_k
    [kernel] = compiled(function, *arrays, precision="tf32").kernels
    assert ".".join(map(NAMES.get, types)) in kernel.code


def test_tf32_is_rounded_by_tma_and_by_threads_alike():
    """Cut off, these would all be 1."""
    a = (1 + np.arange(64 * 64).reshape(64, 64) % 8 * 2.0**-13).astype(F32)
    unit, expected = np.eye(64, dtype=F32), np.where(a > 1 + 2**-11, 1 + 2**-10, 1)
    for equation, left in ("mk,nk->mn", a), ("km,nk->mn", a.T.copy()):
        program = compiled(einsum(equation), left, unit, precision="tf32")
        assert "wgmma" in program.kernels[0].code
        assert_array_equal(program.simulate(left, unit).outputs[0], expected)


def test_bytes_that_only_resemble_floats_of_the_hardwares_are_widened(check):
    a, b = (whole(64, 128).astype(ml_dtypes.float8_e4m3fnuz) for _ in range(2))
    assert check(product_of(F16, "mk,nk->mn"), a, b) == 0


def convolution(before, after, strides, dilations):
    def function(xp, image, filters):
        if xp is np:
            return convolved(image, filters, before, after, strides, dilations)
        axes = "DHW"[-len(strides) :]
        labels, padding = (
            (f"N{axes}C", f"O{axes}I", f"N{axes}C"),
            [*zip(before, after, strict=True)],
        )
        return jax.lax.conv_general_dilated(
            image, filters, strides, padding, None, dilations, labels
        )

    return function


WINDOWS = {
    "padded": ((2, 9, 7, 64), (72, 3, 3, 64), [1, 1], [1, 1], [1, 1], [1, 1]),
    "uneven": ((3, 11, 14, 64), (64, 3, 2, 64), [2, 0], [1, 3], [2, 1], [1, 3]),
    "not padded": ((1, 21, 18, 64), (64, 3, 2, 64), [0, 0], [0, 0], [2, 2], [1, 1]),
    "one tap": ((2, 13, 15, 72), (64, 1, 1, 72), [0, 0], [0, 0], [2, 2], [1, 1]),
    "a line": ((3, 70, 64), (64, 4, 64), [5], [2], [3], [2]),
    "a volume": ((2, 4, 5, 9, 64), (64, 2, 1, 3, 64), [1, 0, 1], [0, 0, 2], [1, 1, 2], [2, 1, 1]),
    "a split K": ((1, 8, 8, 448), (64, 3, 3, 448), [1, 1], [1, 1], [1, 1], [1, 1]),
}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x != "uneven")) for x in WINDOWS]
)
def test_tma_copies_a_convolutions_windows(check, name):
    image, filters, *geometry = WINDOWS[name]
    assert check(convolution(*geometry), whole(*image), whole(*filters)) == 2


SYMBOLIC = {
    "tokens": (einsum("bmk,nk->bmn"), ["b, m, 136", "72, 136"], 2),
    "a part of each row": (lambda xp, a, b: a[..., 8:72] @ b, ["b, m, 136", "64, 72"], 2),
    "all rows but one": (lambda xp, a, b: a[1:] @ b, ["m + 1, 72", "72, 64"], 2),
    "heads": (einsum("mhk,nhk->hmn"), ["m, 2, 64", "n, 2, 64"], 2),
    "a gradient of weights": (einsum("km,kn->mn"), ["m, 72", "m, 80"], 2),
    "rows of any length": (einsum("mk,nk->mn"), ["72, m", "80, m"], 0),
    "padded rows": (lambda xp, a, b: xp.pad(a, ((2, 1), (0, 0))) @ b, ["m, 72", "72, 64"], 2),
    "a concat": (lambda xp, a, b, c: xp.vstack([a @ c, b @ c]), ["m, 72", "n, 72", "72, 64"], 3),
}
"""As `OPERANDS`."""


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x != "heads")) for x in SYMBOLIC]
)
def test_tma_follows_symbolic_sizes(name):
    (function, shapes, maps), scope = SYMBOLIC[name], jax.export.SymbolicScope()
    specs = [jax.ShapeDtypeStruct(jax.export.symbolic_shape(x, scope=scope), F16) for x in shapes]
    program = ongrain.compile(jax.export.export(jax.jit(partial(function, jnp)))(*specs), HOPPER)
    assert len(tensor_maps_of(program.kernels[0].code, program._executable.symbols)) == maps
    for sizes in {"b": 1, "m": 1, "n": 1}, {"b": 2, "m": 129, "n": 70}:
        arrays = [whole(*eval(shape, dict(sizes))) for shape in shapes]
        assert_array_equal(program.simulate(*arrays).outputs[0], function(np, *arrays))


def on_a_grid_of(blocks, program, arrays, result, change=lambda code: code):
    [kernel], buffers = program.kernels, (*arrays, result)
    maps = [ongrain.TensorMap(buffers[n], *view) for n, view in tensor_maps_of(kernel.code)]
    launch = kernel.name, blocks, kernel.block, [*maps, *buffers], kernel.shared_bytes
    ongrain.simulate_ptx(change(kernel.code), *launch, dependent=True)
    return result


def test_persistent_blocks_are_right_on_any_grid():
    """Two rings of other shapes, and a copy between them. No grid divides their tiles evenly."""

    def joined(xp, a, b, c, d, e):
        return xp.hstack([a @ b, c, xp.maximum(d @ e.T, 0)])

    arrays = [whole(*x) for x in [(136, 200), (200, 72), (136, 24), (136, 64), (136, 64)]]
    program, expected = compiled(joined, *arrays), joined(np, *arrays)
    assert program.kernels[0].code.count("wait_group.sync.aligned 0") == 2
    assert persistent_blocks(program.kernels[0].code)
    for blocks in 1, 4:
        assert_array_equal(on_a_grid_of(blocks, program, arrays, expected * np.nan), expected)


@pytest.mark.parametrize(
    ("pattern", "replacement", "error"),
    [
        (r"@\S+ mbarrier\.arrive\.shared[^;]*;", "", "deadlock"),
        (r"(mbarrier\.init.*), 4;", r"\1, 1;", "mbarrier overrun|may still be reading|deadlock"),
        (r"(wait_group\S+) 1;", r"\1 2;", "a wgmma .* may still be reading"),
        (r"bar\.sync\s+0[^;]*;", "", "race|never made"),
        (r"bar\.sync\s+1[^;]*;", "", "race|unwritten"),
    ],
)
def test_the_simulator_would_miss_none_of_the_rings_waits(ring, pattern, replacement, error):
    with pytest.raises(ongrain.RunError, match=error):
        on_a_grid_of(1, *ring, np.zeros((128, 64), F16), partial(re.sub, pattern, replacement))


@pytest.fixture(scope="module")
def ring():
    arrays = whole(128, 448), whole(448, 64)
    return compiled(einsum("mk,kn->mn"), *arrays), arrays


def into_concat(xp, a, b):
    return xp.hstack([xp.maximum(a @ b[:, :64], 0), a @ b[:, 64:]])


LARGE = {
    "plain": (einsum("mk,kn->mn"), (4096, 2048), (2048, 4096)),
    "ragged": (einsum("mk,nk->mn"), (3001, 1000), (2056, 1000)),
    "transposed": (einsum("mk,kn->nm"), (2048, 1024), (1024, 3072)),
    "into a concat": (into_concat, (4096, 1024), (1024, 1536)),
}


def test_results_that_are_transposed_or_joined(check):
    for function in einsum("mk,kn->nm"), into_concat:
        assert check(function, whole(136, 200), whole(200, 136)) >= 2


def complaints_of_ptxas(code, folder):
    """It reports a `wgmma` that it had to serialize, or to fence, only as information."""
    (folder / "k.ptx").write_text(code)
    command = [find_ptxas(), "-v", "-arch=sm_90a", "k.ptx", "-o", "k.cubin"]
    said = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr
    return re.findall(r".*C75\d\d.*|[1-9]\d* bytes (?:stack frame|spill)", said)


needs_ptxas = pytest.mark.skipif(not find_ptxas(), reason="there is no ptxas")


@needs_ptxas
@pytest.mark.parametrize("name", LARGE)
def test_a_large_product_is_one_clean_kernel_as_predicted(name, tmp_path):
    function, *shapes = LARGE[name]
    program = compiled(function, *(jax.ShapeDtypeStruct(shape, BF16) for shape in shapes))
    [kernel], [entry] = program.kernels, program.report.kernels
    assert "wgmma" in kernel.code and persistent_blocks(kernel.code)
    assert not re.search(r"ld\.global|cp\.async\.c[ag]", kernel.code)
    assert complaints_of_ptxas(kernel.code, tmp_path) == []
    [counted] = count(program, 1)
    assert counted.on_grain(0.5 if name == "ragged" else 0.8)
    assert (counted.bank_conflicts, entry.predicted.on_grain) == (0, True)
    if name in ("plain", "transposed"):
        assert counted.global_bytes == entry.predicted.global_bytes
        assert counted.shared_wavefronts == entry.predicted.shared_wavefronts


@needs_ptxas
@pytest.mark.parametrize("name", ["one step", "odd rows", "two products"])
def test_so_are_other_pipelines_clean(name, tmp_path):
    function, shapes, _ = OPERANDS[name]
    [kernel] = compiled(function, *(whole(*shape) for shape in shapes)).kernels
    assert complaints_of_ptxas(kernel.code, tmp_path) == []


@pytest.mark.parametrize(
    ("name", "tile", "equation"),
    [
        ("wide", Box(1, 128, 256, 64), "mk,kn->mn"),
        pytest.param("turned", Box(1, 128, 128, 32), "km,kn->mn", marks=pytest.mark.slow),
        pytest.param("short", Box(1, 64, 64, 32), "km,nk->mn", marks=pytest.mark.slow),
    ],
    indirect=["tile"],
    ids=str,
)
def test_a_step_takes_no_more_instructions_than_tritons(name, tile, equation, request):
    """Both have four blocks of this tile, and four more steps the second time."""
    witness = request.config.rootpath / f"test/simulator/kernels/triton_hopper_{name}.ptx"
    ours, theirs = [], []
    for k in 8 * tile.k, 12 * tile.k:
        arrays = operands(equation, BF16, m=tile.m + 24, n=tile.n + 8, k=k)
        ours += count(compiled(einsum(equation), *arrays))
        theirs.append(triton_product(witness.read_text(), name, k=k))
    assert [each.mma_instructions for each in ours] == [each.mma_instructions for each in theirs]
    more = [long.instructions - short.instructions for short, long in (ours, theirs)]
    print("for each block and step:", *(each // (32 * 4 * 4) for each in more))
    assert more[0] <= more[1]


@pytest.mark.parametrize(
    ("shapes", "dtype", "target"),
    [
        ([(48, 256), (256, 128)], F16, HOPPER),
        ([(128, 256), (256, 128)], F32, HOPPER),
        ([(128, 256), (256, 128)], F16, "cuda"),
    ],
)
def test_the_rest_has_the_kernels_for_sm_90(shapes, dtype, target):
    def plans(target):
        program = compiled(
            einsum("mk,kn->mn"), *(whole(*s, dtype=dtype) for s in shapes), target=target
        )
        return [(k.grid, k.block, k.shared_bytes, "wgmma" in k.code) for k in program.kernels]

    assert plans(target) == plans("cuda:sm_90")


@pytest.mark.parametrize(
    "number", [*range(2), *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 300))]
)
def test_random_products(number):
    assert check_values(products(number), HOPPER) is None
