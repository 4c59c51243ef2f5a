"""The workloads at full size: their budgets, their counters and their values."""

import csv
from functools import cache
from math import prod

import numpy as np
import pytest

import ongrain
from ongrain.benchmarks.counting import essential_bytes
from ongrain.benchmarks.workloads import MIB, WORKLOADS

from .references import REFERENCES
from .text import assert_same_bits, concatenate, count, counted, for_gpu, function, normal, sized

NAMES = [name for name, workload in WORKLOADS.items() if workload.group != "contraction"]
PRODUCTS = [name for name in WORKLOADS if name not in NAMES]
DRAM_RATIOS = {"odd_transpose": 1.25, "detector_heads": 1.25, "rope_heads": 1.25}
DRAM_RATIOS |= {"groupnorm_silu": 1.6, "transpose_softmax": 1.7}
MOVES_OF_WORDS = "planar_to_packed", "odd_transpose", "concat_transposed"
PERFECT = "mixed_layout_add", "two_consumers", "three_directions", "byte_transpose"
QUICK_VALUES = "mixed_layout_add", "odd_transpose", "concat_transposed", "detector_heads"
QUICK_VALUES += ("bottleneck",)
SHARED_BYTES_OF_A_PROCESSOR = {"sm_80": 164 * 1024, "sm_90": 228 * 1024}

TTC57 = WORKLOADS["odd_transpose"].path.with_name("ttc57.csv")
TRANSPOSES = {int(row["case"]): row for row in csv.DictReader(TTC57.read_text().splitlines())}


def slow_but(quick, cases):
    return [pytest.param(case, marks=[pytest.mark.slow] * (case not in quick)) for case in cases]


@cache
def compiled(name, architecture):
    return ongrain.compile(WORKLOADS[name].path, target=f"cuda:{architecture}")


def counters(name, architecture):
    return count(compiled(name, architecture))


def total(launches, counter):
    return sum(getattr(launch, counter) for launch in launches)


@pytest.mark.parametrize("architecture", slow_but(["sm_90"], SHARED_BYTES_OF_A_PROCESSOR))
class TestCounters:
    @pytest.mark.parametrize("name", NAMES)
    def test_every_kernel_is_on_grain(self, name, architecture):
        large = [each for each in counters(name, architecture) if each.global_bytes >= MIB]
        assert large
        assert [each for each in large if not each.on_grain(0.8)] == []

    @pytest.mark.parametrize("name", NAMES)
    def test_little_more_than_arguments_and_results_is_moved(self, name, architecture):
        launches = counters(name, architecture)
        essential, most = essential_bytes(compiled(name, architecture)), DRAM_RATIOS.get(name, 1.15)
        # Much under 1 would mean that the sample has missed a stage.
        assert 0.97 <= total(launches, "dram_bytes") / essential <= most
        assert 0.97 <= total(launches, "global_bytes") / essential <= most + 0.25

    @pytest.mark.parametrize("name", NAMES)
    def test_arithmetic_is_not_the_limit(self, name, architecture):
        launches, most = counters(name, architecture), 2 if name in MOVES_OF_WORDS else 6
        assert total(launches, "instructions") / total(launches, "global_bytes") <= most

    @pytest.mark.parametrize("name", PERFECT)
    def test_even_transposes_waste_nothing(self, name, architecture):
        [launch] = counters(name, architecture)
        assert launch.load_efficiency == launch.store_efficiency == launch.dram_efficiency == 1
        assert launch.bank_conflicts == 0

    @pytest.mark.parametrize("name", [*PERFECT, "channel_shuffle", "rope_heads"])
    def test_lanes_move_16_bytes(self, name, architecture):
        [launch] = counters(name, architecture)
        assert launch.bytes_per_lane == 16


@pytest.mark.parametrize("architecture", SHARED_BYTES_OF_A_PROCESSOR)
@pytest.mark.parametrize("name", NAMES)
class TestResources:
    def test_launches_and_memory_are_within_budget(self, name, architecture):
        program = compiled(name, architecture)
        assert len(program.kernels) <= WORKLOADS[name].kernels
        assert program.report.temp_bytes <= WORKLOADS[name].temp_bytes
        assert max(kernel.shared_bytes for kernel in program.kernels) <= 64 * 1024

    def test_nothing_spills(self, name, architecture, ptxas):
        for kernel in compiled(name, architecture).kernels:
            _, local_bytes = ptxas(kernel.code, architecture)
            assert local_bytes == {0}

    def test_the_gpu_is_full(self, name, architecture, ptxas):
        program = compiled(name, architecture)
        pairs = zip(program.kernels, program.report.kernels, strict=True)
        large = [(kernel, report) for kernel, report in pairs if report.bytes >= 4 * MIB]
        assert large
        for kernel, report in large:
            registers, _ = ptxas(kernel.code, architecture)
            assert prod(kernel.grid) >= 128
            # Registers are handed out in eights, and the driver keeps 1 KiB for each block.
            assert 2 * prod(kernel.block) * (registers + -registers % 8) <= 64 * 1024
            assert 2 * (kernel.shared_bytes + 1024) <= SHARED_BYTES_OF_A_PROCESSOR[architecture]
            assert report.modelled.bytes_in_flight >= 16 * 1024


@pytest.mark.parametrize("architecture", slow_but(["sm_90"], SHARED_BYTES_OF_A_PROCESSOR))
class TestProducts:
    @pytest.mark.parametrize("name", slow_but({*PRODUCTS} - {"llama_attention"}, PRODUCTS))
    def test_within_budget_on_grain_and_free_of_spills(self, name, architecture, ptxas):
        program = compiled(name, architecture)
        assert len(program.kernels) <= WORKLOADS[name].kernels
        assert program.report.temp_bytes <= WORKLOADS[name].temp_bytes
        assert [each for each in count(program, 13) if not each.on_grain(0.8)] == []
        assert all(ptxas(kernel.code, architecture)[1] == {0} for kernel in program.kernels)

    def test_weights_of_four_bits_are_read_once_and_stay_in_registers(self, architecture):
        program = compiled("int4_product", architecture)
        (first, *_), (x, packed, scales) = program.kernels, (prod(s.shape) for s in program.inputs)
        partial_sums, [launch, *_] = program.report.temp_bytes, count(program, 13)
        # Blocks that lie side by side each read their part of x, and all of their own weights.
        side_by_side = first.grid[0] // max(1, partial_sums // (4 * 16 * 4096))
        written = partial_sums or 2 * 16 * 4096
        others = 2 * scales + 2 * x * side_by_side + written
        assert launch.global_bytes - others == pytest.approx(packed, rel=0.01)  # Of sampled blocks.
        assert first.shared_bytes <= 16 * 1024


def random_array(shape, dtype, seed):
    if dtype.kind in "iu":
        return np.random.default_rng(seed).integers(0, 256, shape, np.uint8).view(dtype)
    return normal(*shape, dtype=dtype, seed=seed)


def random_arrays(name, shapes):
    pairs = enumerate(zip(shapes, compiled(name, "sm_90").inputs, strict=True))
    arrays = [random_array(shape, spec.dtype, n) for n, (shape, spec) in pairs]
    if name in PRODUCTS:  # Weights are scaled down, so that sums stay near 1.
        arrays[1:] = [w if w.dtype == "u1" else w / w.dtype.type(32) for w in arrays[1:]]
    return arrays


def assert_values(name, outputs, arrays):
    reference, tolerances = REFERENCES[name]
    for output, expected, tolerance in zip(outputs, reference(*arrays), tolerances, strict=True):
        if tolerance is None:
            assert_same_bits(output, expected)
        else:
            np.testing.assert_allclose(output.astype(expected.dtype), expected, *tolerance)


@pytest.mark.parametrize("name", slow_but(QUICK_VALUES, WORKLOADS))
def test_values(run, name):
    arrays = random_arrays(name, [spec.shape for spec in compiled(name, "sm_90").inputs])
    assert_values(name, run(WORKLOADS[name].path, *arrays), arrays)


@pytest.mark.parametrize("case", slow_but([1, 6, 20, 33, 45, 57], TRANSPOSES))
def test_the_transposes_of_the_ttc_benchmark(case):
    shape, order, result = (
        list(map(int, TRANSPOSES[case][f"rowmajor_{column}"].split()))
        for column in ("shape", "perm", "out_shape")
    )
    body = f"""%0 = stablehlo.transpose %x, dims = {order} : ({sized(*shape)}) -> {sized(*result)}
        return %0 : {sized(*result)}"""
    [launch] = count(ongrain.compile(function(f"%x: {sized(*shape)}", body), target="cuda"), 251)
    assert launch.on_grain(0.8 if shape[-1] % 16 == result[-1] % 16 == 0 else 0.5), launch
    assert launch.global_bytes / launch.global_requests >= 384
    assert launch.instructions / launch.global_bytes <= 2


def joined(shapes, axis):
    """A concat whose pieces are the negated and the doubled arguments, in turn."""
    lines = [
        f"%p{n} = stablehlo.{f'add %x{n},' if n % 2 else 'negate'} %x{n} : {sized(*shape)}"
        for n, shape in enumerate(shapes)
    ]
    lines.append(f"%y = {concatenate([f'%p{n}' for n in range(len(shapes))], shapes, axis)}")
    lines.append(f"return %y : {lines[-1].rpartition('-> ')[2]}")
    arguments = ", ".join(f"%x{n}: {sized(*shape)}" for n, shape in enumerate(shapes))
    arrays = counted(*shapes)
    expected = np.concatenate([2 * x if n % 2 else -x for n, x in enumerate(arrays)], axis)
    return function(arguments, "\n".join(lines)), arrays, expected


ANCHORS = 1200, 600, 150, 54, 54
SPAGHETTINET = [
    ([(1, 80, 80, 64)] * 3, 3),
    ([(1, 40, 40, 96)] * 4, 3),
    ([(1, 40, 40, 128)] * 4, 3),  # The model has two of these.
    ([(1, 40, 40, 64)] * 4, 3),
    ([(1, anchors, 1, 4) for anchors in ANCHORS], 1),
    ([(1, anchors, 91) for anchors in ANCHORS], 1),
]


@pytest.mark.parametrize(("shapes", "axis"), SPAGHETTINET)
def test_no_concat_of_spaghettinet_leaves_a_kernel(run, shapes, axis):
    source, arrays, expected = joined(shapes, axis)
    assert_same_bits(*run(source, *arrays), expected)
    program = for_gpu(source)
    assert (program.report.temp_bytes, program.report.copies) == (0, [])
    [launch] = program.simulate(*arrays).kernels
    assert launch.dram_bytes <= 1.15 * 2 * expected.nbytes
    assert launch.on_grain()


def test_a_growing_concat_is_one_buffer(run):
    """As in DenseNet, each layer reads all the features so far and adds its own."""
    rows, widths, growth = 200, range(64, 192, 32), 32
    arguments, lines = [f"%x64: {sized(rows, 64)}"], []
    for width in widths:
        old, new, weights = (rows, width), (rows, growth), sized(width, growth)
        arguments.append(f"%w{width}: {weights}")
        lines += [
            f"""%y{width} = stablehlo.dot_general %x{width}, %w{width}, contracting_dims = [1] x [0]
              : ({sized(*old)}, {weights}) -> {sized(*new)}""",
            f"%x{width + growth} = {concatenate([f'%x{width}', f'%y{width}'], [old, new], 1)}",
        ]
    source = function(", ".join(arguments), "\n".join([*lines, "return %x192 : <200x192>"]))
    x, weights = normal(rows, 64), [normal(n, growth, seed=n) / 8 for n in widths]
    expected = x.astype(np.float64)
    for matrix in weights:
        expected = np.hstack([expected, expected @ matrix])
    np.testing.assert_allclose(*run(source, x, *weights), expected, atol=1e-4)

    report = for_gpu(source).report
    assert report.temp_bytes == 0
    assert len(report.kernels) <= len(widths) + 1
    assert sum(copy.bytes for copy in report.copies) <= 2 * x.nbytes


@pytest.mark.slow
def test_3000_operands_run(run):
    source, arrays, expected = joined([(40, 3)] * 3000, 1)
    assert_same_bits(*run(source, *arrays), expected)


@pytest.mark.slow
def test_3000_operands_keep_within_the_limit_on_parameters(ptxas):
    program = ongrain.compile(joined([(40, 3)] * 3000, 1)[0], target="cuda:sm_80")
    assert program.report.temp_bytes == 0
    for kernel in program.kernels:
        assert 8 * len(kernel.buffers) <= 4096
        assert ptxas(kernel.code, "sm_80")[1] == {0}
