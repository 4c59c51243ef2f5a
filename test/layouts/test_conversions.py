"""Load in one layout, convert, and store from another: from tile IR to the simulator.

The simulator raises on a race, on a read of unwritten memory and on a misaligned vector.
"""

import random
from dataclasses import dataclass
from math import prod

import numpy as np
import pytest

import ongrain
from ongrain.compiler.backends.ptx import emit_ptx
from ongrain.dialects.context import mlir_context
from ongrain.dialects.support.attributes import to_attribute
from ongrain.dialects.support.mlir import ir
from ongrain.dialects.targets import SM_90
from ongrain.dialects.tile import tile_layout_attribute
from ongrain.passes.gpu.emit.lower_to_gpu import LowerToGpu
from ongrain.passes.gpu.tile.conversions import choose_route

SIZES = {"i8": 1, "f16": 2, "f32": 4, "i64": 8, "i1": 1, "bf16": 2, "i32": 4, "f64": 8}
PLAIN = [(0,), (1,)]

KERNEL = """
!buffer = tensor<{count}x{element}>
#address = affine_map<({dims}) -> ({address})>
func.func @main(%x: !buffer) -> !buffer {{
  %y = "tile.kernel"(%x) ({{
  ^bb0(%in: !buffer, %out: !buffer):
    "tile.stage"() ({{
      %0 = "tile.load"(%in) {{address = #address, guards = affine_map<({dims}) -> ()>}}
        : (!buffer) -> {types[0]}
      {conversions}
      "tile.store"(%{last}, %out) {{address = #address}} : ({types[1]}, !buffer) -> ()
    }}) {{extents = {tile}, tile = {tile}, reduced = [], layouts = {layouts}}} : () -> ()
  }}) {{layouts = [#layout.memory<[{count}], [1], 0>], report = {{}},
       shared_bytes = {shared}, threads = {threads}}} : (!buffer) -> !buffer
  return %y : !buffer
}}
"""


@dataclass
class Outcome:
    routes: list[str]
    ptx: str
    counters: object

    @property
    def shuffles(self):
        return self.ptx.count("shfl.sync")


def convert(element, *chain):
    """Takes a tile through the layouts in turn, all at one offset, and checks what is stored."""
    tile, threads, size = chain[0].tile, chain[0].thread.size, SIZES[element]
    types = [f'tensor<{"x".join(map(str, tile))}x{element}, "l{n}">' for n in range(len(chain))]
    routes = [choose_route(chain[n], chain[n + 1], size) for n in range(len(chain) - 1)]
    shared = max(needed for _, needed in routes)
    with mlir_context():
        throughs = [to_attribute(r | {"offset": 0} if needed else r) for r, needed in routes]
        text = KERNEL.format(
            count=prod(tile),
            element=element,
            dims=", ".join(f"d{dim}" for dim in range(len(tile))),
            address=" + ".join(f"d{dim} * {prod(tile[dim + 1 :])}" for dim in range(len(tile))),
            types=(types[0], types[-1]),
            conversions="\n".join(
                f'%{n + 1} = "tile.convert"(%{n}) {{through = {through}}}'
                f" : ({types[n]}) -> {types[n + 1]}"
                for n, through in enumerate(throughs)
            ),
            last=len(routes),
            tile=list(tile),
            layouts=to_attribute({f"l{n}": tile_layout_attribute(x) for n, x in enumerate(chain)}),
            shared=shared,
            threads=threads,
        )
        module = ir.Module.parse(text)
        LowerToGpu().run(module)
        ptx = emit_ptx(module.body.operations[0], SM_90)
    limit = 2 if element == "i1" else 256
    source = np.random.default_rng(0).integers(limit, size=prod(tile) * size, dtype=np.uint8)
    result = ~source
    counters = ongrain.simulate_ptx(ptx, "kernel_0", 1, threads, [source, result], shared)
    np.testing.assert_array_equal(result, source, err_msg=text)
    return Outcome([route["route"] for route, _ in routes], ptx, counters)


def cases(quick, slow):
    """Every element type in turn, each time with other random numbers."""
    elements = list(SIZES)
    return pytest.mark.parametrize(
        ("element", "number"),
        [
            pytest.param(elements[n % len(elements)], n, marks=[pytest.mark.slow] * (n >= quick))
            for n in range(slow)
        ],
    )


def linear_layout(layouts, rng):
    tile = rng.choice([(16, 16), (8, 64), (32, 32), (4, 8, 16), (5, 49), (3, 7, 12), (2, 8)])
    threads = rng.choice([32, 64, 128] if prod(tile) > 256 else [8, 32, 32, 64])
    return layouts.random(rng, tile, threads)


@cases(32, 400)
def test_any_pair_with_the_same_axes(layouts, element, number):
    rng = random.Random(number)
    writer = linear_layout(layouts, rng)
    outcome = convert(element, writer, layouts.random(rng, writer.tile, writer.thread.size))
    assert outcome.counters.bank_conflicts == 0
    assert (outcome.routes == ["swizzle"]) == (outcome.counters.shared_wavefronts > 0)


@cases(32, 400)
def test_at_most_one_swap_stays_inside_the_warp(layouts, element, number):
    rng = random.Random(number)
    writer = linear_layout(layouts, rng)
    reader = layouts.near(rng, writer, swaps=rng.randrange(3) > 0, permute_lanes=rng.randrange(2))
    outcome = convert(element, writer, reader)
    assert outcome.counters.shared_wavefronts == 0
    assert "bar" not in outcome.ptx
    assert (outcome.routes == ["shuffles"]) == (writer.lane != reader.lane)


@cases(24, 400)
def test_any_pair_with_merged_axes(layouts, element, number):
    rng = random.Random(number)
    tile = rng.choice([(64, 3), (5, 49), (7, 7, 8), (3, 5, 7), (2, 3, 32), (16, 8)])
    threads, axes = rng.choice([32, 64]), []
    while len(axes) < 2 or sorted(axes[-1]) == sorted(axes[-2]):
        axes.append(layouts.merged_axes(rng, tile))
    outcome = convert(element, *(layouts.random(rng, tile, threads, each) for each in axes[-2:]))
    assert outcome.routes == ["strides"]
    assert outcome.counters.shared_wavefronts > 0


@cases(4, 64)
def test_a_chain_reuses_shared_memory_without_a_race(layouts, element, number):
    rng, tile = random.Random(number), (6, 40)
    chain = [layouts.random(rng, tile, 64, layouts.merged_axes(rng, tile)) for _ in range(4)]
    outcome = convert(element, *chain)
    in_memory = sum(route in ("swizzle", "strides") for route in outcome.routes)
    assert outcome.ptx.count("bar.sync") == 2 * in_memory - 1


LANES = [8, 16, 32, 64, 128]


@pytest.mark.parametrize("element", ["i8", "f16", "f32", "f64"])
@pytest.mark.parametrize(
    ("register", "lane", "warp", "route", "shuffled"),
    [
        ([1, 2, 4], LANES, [256], "nothing", 0),
        ([4, 1, 0, 2], LANES, [256], "renaming", 0),
        ([1, 2, 4], [16, 32, 8, 64, 128], [256], "shuffles", 8),
        ([1, 2, 32], [8, 16, 4, 64, 128], [256], "shuffles", 4),
        ([1, 2, 32], [4, 8, 16, 64, 128], [256], "shuffles", 8),
        ([1, 2, 4, 32], [8, 16, 0, 64, 128], [256], "shuffles", 8),
        ([1, 16, 32], [8, 2, 4, 64, 128], [256], "swizzle", 0),
        ([1, 2, 256], LANES, [4], "swizzle", 0),
    ],
)
def test_each_route_is_taken_at_its_price(layouts, element, register, lane, warp, route, shuffled):
    """`shuffled` is how many of its elements each thread must send."""
    writer = layouts.of((16, 32), PLAIN, [1, 2, 4], LANES, [256])
    outcome = convert(element, writer, layouts.of((16, 32), PLAIN, register, lane, warp))
    assert outcome.routes == [route]
    assert (outcome.counters.shared_wavefronts > 0) == (route == "swizzle")
    if 0 in lane:  # Only the first replica stores, so LLVM may drop what the other would get.
        assert 0 < outcome.shuffles <= 2 * shuffled * SIZES[element] // 4
    else:
        assert outcome.shuffles == shuffled * SIZES[element] // 4


def test_replicated_lanes_only_pick_their_share(layouts):
    writer = layouts.of((8, 16), PLAIN, [1, 2, 4], [0, 8, 16, 32, 64], [])
    outcome = convert("f32", writer, layouts.of((8, 16), PLAIN, [1, 2], [4, 8, 16, 32, 64], []))
    assert (outcome.routes, outcome.shuffles) == (["shuffles"], 0)


@pytest.mark.parametrize("packs", [True, False])
def test_rotation_spreads_bytes_that_no_padding_can(layouts, packs):
    """Each lane has 16 pixels of a plane on one side, and 16 bytes of a flat run on the other."""
    planar = layouts.of((512, 5), PLAIN, [8, 16, 32, 64, 4, 2], [128, 256, 512, 1024, 2048], [1])
    packed = layouts.of((512, 5), [(0, 1)], [1, 2, 4, 8, 2048, 1024], [16, 32, 64, 128, 256], [512])
    pair = (planar, packed) if packs else (packed, planar)
    assert choose_route(*pair, 1)[0]["rotation"] == 4
    assert convert("i8", *pair).counters.bank_conflicts == 0


def test_rotation_is_left_out_where_padding_will_do(layouts):
    rows = layouts.of((32, 6), PLAIN, [1, 2, 4], [8, 16, 32, 64, 128], [])
    flat = layouts.of((32, 6), [(1, 0)], [32, 64, 128], [1, 2, 4, 8, 16], [])
    assert choose_route(rows, flat, 4)[0]["rotation"] == 0
    assert convert("f32", rows, flat).counters.bank_conflicts == 0


def transpose(shape, order, element):
    source, result = (
        f"tensor<{'x'.join(str(shape[dim]) for dim in dims)}x{element}>"
        for dims in (range(len(shape)), order)
    )
    text = f"""
    func.func @main(%x: {source}) -> {result} {{
      %y = stablehlo.transpose %x, dims = {list(order)} : ({source}) -> {result}
      return %y : {result}
    }}"""
    return ongrain.compile(text, target="cuda")


def test_a_square_of_bytes_takes_eight_permutes():
    source = np.random.default_rng(0).integers(-128, 128, (1024, 2048), np.int8)
    program = transpose(source.shape, (1, 0), "i8")
    np.testing.assert_array_equal(program.simulate(source).outputs[0], source.T)
    [kernel] = program.kernels
    squares = source.size // (kernel.grid[0] * kernel.block[0]) // 16
    assert kernel.code.count("prmt") <= 8 * squares


@pytest.mark.parametrize("element", ["i8", "f16", "f32", "f64"])
@pytest.mark.parametrize("extent", [3, 5, 7, 49])
@pytest.mark.parametrize("packs", [True, False])
@pytest.mark.sweep
def test_shared_memory_is_not_the_limit_for_odd_extents(element, extent, packs):
    program = transpose((16, extent, 16384) if packs else (16, 16384, extent), (0, 2, 1), element)
    [spec] = program.inputs
    [counters] = program.simulate(np.ones(spec.shape, spec.dtype), blocks=4).kernels
    assert 128 * counters.shared_wavefronts <= 4 * counters.global_bytes
