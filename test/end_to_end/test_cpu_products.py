"""Products and convolutions on the CPU, against NumPy.

Elements are small integers, whose sums are exact in any order: one term lost, doubled or misplaced
shows.
"""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import ongrain
from ongrain.benchmarks.chains import attention
from ongrain.compiler import tuning

from .text import assert_same_bits, function, normal, sized

DTYPES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
DTYPES |= {"i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}


def integers(*shape, seed=0, most=3, dtype=np.float32):
    return np.random.default_rng(seed).integers(-most, most + 1, shape).astype(dtype)


def dot(formula, extents, operands="%a, %b", result=None):
    """The dot_general for an einsum whose result has the dimensions in dot_general's order."""
    left, right, out = formula.replace("->", ",").split(",")

    def pairs(letters):
        return " x ".join(str([side.index(x) for x in letters]) for side in (left, right))

    batch, summed = (
        [x for x in left if x in right and (x in out) == kept] for kept in (True, False)
    )
    a, b, c = (sized(*(extents[x] for x in side)) for side in (left, right, out))
    dims = f"batching_dims = {pairs(batch)}, contracting_dims = {pairs(summed)}"
    return f"stablehlo.dot_general {operands}, {dims} : ({a}, {b}) -> {result or c}"


def einsum(formula, extents, element="f32", total=None):
    a, b, c = ([extents[x] for x in side] for side in formula.replace("->", ",").split(","))
    result = f"tensor<{sized(*c)[1:-1]}x{total or element}>"
    body = f"%0 = {dot(formula, extents, result=result)}\nreturn %0 : {result}"
    arrays = [integers(*x, seed=n, dtype=DTYPES[element]) for n, x in enumerate((a, b))]
    expected = np.einsum(formula, *(x.astype(np.float64) for x in arrays), optimize=True)
    source = function(f"%a: {sized(*a)}, %b: {sized(*b)}", body, element)
    return source, arrays, expected.astype(np.int64).astype(DTYPES[total or element])


def compiled(source, arrays, constant=(), target="cpu:x86-64-v3", **options):
    constants = {position: arrays[position] for position in constant}
    return ongrain.compile(source, target=target, constants=constants, **options)


@pytest.fixture
def run(lanes_target):
    def compile_and_run(source, arrays, constant=(), **options):
        program = compiled(source, arrays, constant, lanes_target, **options)
        return program, program(*(x for n, x in enumerate(arrays) if n not in constant))

    return compile_and_run


@pytest.mark.parametrize("constant", [(), (0,), (1,)], ids=["arguments", "left", "right"])
@pytest.mark.parametrize(
    ("formula", "extents"),
    [
        ("mk,kn->mn", (67, 33, 45)),
        ("km,kn->mn", (131, 1100, 77)),
        ("mk,nk->mn", (50, 2051, 210)),
        ("km,nk->mn", (200, 70, 9)),
        ("mk,kn->mn", (1, 1500, 1003)),
        ("mk,nk->mn", (2, 301, 517)),
        ("mk,kn->mn", (301, 517, 1)),
        ("bmk,bnk->bmn", (7, 49, 32, 49)),
        ("mbk,kbn->bmn", (5, 300, 6, 4)),
        ("pqcd,dnc->pqn", (5, 7, 1030, 3, 20)),
    ],
)
@pytest.mark.sweep
def test_any_shape_and_order(run, formula, extents, constant):
    letters = dict.fromkeys(formula.replace(",", "").replace("->", ""))
    source, arrays, expected = einsum(formula, dict(zip(letters, extents, strict=True)))
    np.testing.assert_array_equal(run(source, arrays, constant)[1], expected)


@pytest.mark.parametrize("constant", [(), (1,)], ids=["arguments", "weights"])
@pytest.mark.parametrize(
    ("element", "total"),
    [("f64", None), ("f16", None), ("bf16", "f32"), ("i8", "i32"), ("i8", None), ("i64", None)],
)
@pytest.mark.sweep
def test_other_types(run, element, total, constant):
    source, arrays, expected = einsum("mk,kn->mn", {"m": 29, "k": 203, "n": 75}, element, total)
    np.testing.assert_array_equal(run(source, arrays, constant)[1], expected)


def test_bytes_at_their_limits(run):
    source, arrays, _ = einsum("mk,nk->mn", {"m": 13, "k": 1001, "n": 40}, "i8", "i32")
    a, b = (np.where(x < 0, -128, 127).astype(np.int8) for x in arrays)
    np.testing.assert_array_equal(run(source, [a, b])[1], a.astype(int) @ b.astype(int).T)


def test_callers_layouts(run):
    source, (a, b), expected = einsum("mk,kn->mn", {"m": 75, "k": 40, "n": 93})
    a, b = np.repeat(a, 3, axis=1)[:, ::3], np.asfortranarray(b)
    _, result = run(source, [a, b], example_inputs=[a, b], output_layouts=[(0, 1)])
    assert result.flags.f_contiguous
    np.testing.assert_array_equal(result, expected)


def test_infinities_stay_in_their_own_rows_and_columns(run):
    source, (a, b), _ = einsum("mk,nk->mn", {"m": 21, "k": 19, "n": 21})
    a[-1, -1], b[-1, 0] = np.inf, np.nan
    with np.errstate(invalid="ignore"):
        expected = (a[:, None] * b).sum(-1)
    for constant in (), (1,):
        np.testing.assert_array_equal(run(source, [a, b], constant)[1], expected)


def test_long_sums_are_accurate(run):
    source, _, _ = einsum("mk,kn->mn", {"m": 6, "k": 200_000, "n": 16})
    a, b = abs(normal(6, 200_000)), abs(normal(200_000, 16, seed=1))
    np.testing.assert_allclose(run(source, [a, b])[1], a.astype(float) @ b, rtol=2e-6)


def test_a_split_k_has_room_for_all_its_parts():
    source, _, expected = einsum("mk,kn->mn", {"m": 1, "k": 1500, "n": 1003})
    program = ongrain.compile(source, target="cpu:x86-64-v3")
    assert len(program.kernels) == 2
    assert program.report.temp_bytes >= 2 * expected.nbytes


@pytest.mark.parametrize(
    ("formula", "extents", "element"),
    [
        ("mk,kn->mn", (4, 1540, 1003), "f32"),
        ("km,kn->mn", (30_030, 65, 67), "f32"),
        ("pmq,pnq->mn", (14, 40, 1001, 35), "i32"),
    ],
)
def test_a_product_with_a_small_result_is_split_along_k(run, formula, extents, element):
    letters = dict.fromkeys(formula.replace(",", "").replace("->", ""))
    source, arrays, expected = einsum(formula, dict(zip(letters, extents, strict=True)), element)
    assert len(ongrain.compile(source, target="cpu:x86-64-v3").kernels) == 2
    np.testing.assert_array_equal(run(source, arrays)[1], expected)


def test_results_do_not_depend_on_the_threads(run):
    source, _, _ = einsum("mk,kn->mn", {"m": 300, "k": 1300, "n": 200})
    arrays = normal(300, 1300), normal(1300, 200, seed=1)
    alone, shared = (run(source, arrays, threads=count)[1] for count in (1, 3))
    assert_same_bits(shared, alone)


def convolution(image, weights, stride=1, pad=0, dilation=1, groups=1, order="bf01"):
    """Shapes are given as NCHW and OIHW. `order` is that of the image and of the result."""
    x, w = integers(*image), integers(*weights, seed=1)
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    reach = [(size - 1) * dilation + 1 for size in weights[2:]]
    windows = sliding_window_view(padded, reach, (2, 3))
    windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
    parts = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
    y = np.concatenate([np.einsum("bcpqrs,ocrs->bopq", *part, optimize=True) for part in parts], 1)
    x, y = (np.ascontiguousarray(t.transpose([*map("bf01".index, order)])) for t in (x, y))
    dims, types = ", ".join(order), [sized(*t.shape) for t in (x, w, y)]
    body = f"""%0 = stablehlo.convolution(%x, %w) dim_numbers = [{dims}]x[o, i, 0, 1]->[{dims}],
        window = {{stride = {[stride] * 2}, pad = {[[pad] * 2] * 2}, rhs_dilate = {[dilation] * 2}}}
        {{batch_group_count = 1 : i64, feature_group_count = {groups} : i64}}
        : ({types[0]}, {types[1]}) -> {types[2]}
        return %0 : {types[2]}"""
    return function(f"%x: {types[0]}, %w: {types[1]}", body), [x, w], y


@pytest.mark.parametrize("constant", [(), (1,)], ids=["arguments", "weights"])
@pytest.mark.parametrize("order", ["bf01", "b01f"])
@pytest.mark.parametrize(
    ("image", "weights", "options"),
    [
        ((2, 20, 13, 11), (35, 20, 3, 3), {"pad": 1}),
        ((1, 3, 37, 41), (24, 3, 7, 7), {"pad": 3, "stride": 2}),
        ((1, 136, 7, 9), (40, 136, 3, 3), {"pad": 2, "dilation": 2}),
        ((3, 24, 10, 15), (18, 24, 1, 1), {"stride": 2}),
        ((1, 24, 9, 20), (36, 8, 2, 3), {"groups": 3, "pad": 1}),
        ((2, 20, 12, 19), (20, 1, 3, 3), {"groups": 20, "pad": 1}),
    ],
)
@pytest.mark.sweep
def test_convolutions(run, image, weights, options, order, constant):
    source, arrays, expected = convolution(image, weights, order=order, **options)
    np.testing.assert_array_equal(run(source, arrays, constant)[1], expected)


def layers(rows, widths, element="f32", weights="kn", also_return=None):
    """Products with a bias and a ReLU each. Returns the source, the arrays and the results."""
    dtype, arguments, lines = DTYPES[element], [f"%h0: {sized(rows, widths[0])}"], []
    arrays = [integers(rows, widths[0], most=1, dtype=dtype)]
    values = [arrays[0].astype(float)]
    for n, (k, width) in enumerate(itertools.pairwise(widths)):
        w = integers(k, width, seed=n + 1, most=1, dtype=dtype)
        stored, bias = w if weights == "kn" else w.T.copy(), integers(width, dtype=dtype)
        arguments += [f"%w{n}: {sized(*stored.shape)}", f"%b{n}: {sized(width)}"]
        arrays += [stored, bias]
        product = (values[-1] @ w.astype(float)).astype(dtype)
        values.append(np.maximum(product + bias, 0).astype(float))
        out, extents = sized(rows, width), {"m": rows, "k": k, "n": width}
        lines.append(f"""%p{n} = {dot(f"mk,{weights}->mn", extents, f"%h{n}, %w{n}")}
            %c{n} = stablehlo.broadcast_in_dim %b{n}, dims = [1] : ({sized(width)}) -> {out}
            %s{n} = stablehlo.add %p{n}, %c{n} : {out}
            %z{n} = stablehlo.constant dense<0.0> : {out}
            %h{n + 1} = stablehlo.maximum %s{n}, %z{n} : {out}""")
    returned = [len(widths) - 1, *([also_return] if also_return else [])]
    names, types = (f"%h{n}" for n in returned), (sized(rows, widths[n]) for n in returned)
    lines.append(f"return {', '.join(names)} : {', '.join(types)}")
    source = function(", ".join(arguments), "\n".join(lines), element)
    return source, arrays, [values[n].astype(dtype) for n in returned]


@pytest.mark.parametrize("frozen", [False, True], ids=["arguments", "weights"])
@pytest.mark.parametrize(
    ("rows", "widths", "options"),
    [
        (1501, (70, 45, 19, 50), {}),
        (1000, (40, 1100, 24), {"weights": "nk"}),
        (2003, (24, 16, 40, 8), {"element": "f16"}),
        (1501, (32, 48, 21), {"also_return": 1}),
    ],
)
@pytest.mark.sweep
def test_chains_are_one_kernel(run, rows, widths, options, frozen):
    source, arrays, expected = layers(rows, widths, **options)
    constant = range(1, len(arrays)) if frozen else ()
    _, results = run(source, arrays, constant)
    for result, wanted in zip(results if len(expected) > 1 else [results], expected, strict=True):
        np.testing.assert_array_equal(result, wanted)
    program = compiled(source, arrays, constant)
    assert (len(program.kernels), program.report.temp_bytes) == (1, 0)


@pytest.mark.parametrize("target", ["cpu:x86-64-v3", "cpu:x86-64-v4", "cpu:aarch64"])
def test_layers_that_fill_their_vectors_chain_on_every_target(target):
    """One of 19 would leave 13 of AVX-512's 32 lanes idle, so it transposes, ending the chain."""
    source, arrays, _ = layers(1501, (70, 128, 64, 96))
    program = compiled(source, arrays, range(1, len(arrays)), target)
    assert (len(program.kernels), program.report.temp_bytes) == (1, 0)


@pytest.mark.parametrize("element", ["f32", "f16"])
def test_a_chain_gives_the_bits_that_its_products_do_apart(run, element):
    source, arrays, _ = layers(1501, (70, 60, 29, 50), element)
    arrays = [normal(*x.shape, seed=n, dtype=x.dtype) for n, x in enumerate(arrays)]
    program, apart = run(source, arrays, propagate_panels=False)
    assert len(program.kernels) == 3
    program, chained = run(source, arrays)
    assert len(program.kernels) == 1
    assert_same_bits(chained, apart)


@pytest.mark.parametrize("widths", [(300, 400), (70, 45, 19, 50)], ids=["product", "chain"])
def test_tuning_tries_other_tasks_and_each_is_right(widths, host_like, monkeypatch):
    timed = []

    def first_wins(executables, threads):
        timed[:] = executables
        return [1] * len(executables)

    monkeypatch.setattr(tuning, "time_in_order", first_wins)
    source, arrays, [expected] = layers(1501, widths)
    constant = range(1, len(arrays))
    program = compiled(source, arrays, constant, host_like("x86-64-v3"), tune=True, cache=False)
    assert len({each.kernels[0].code for each in timed}) == tuning.PLANS
    for each in timed:
        np.testing.assert_array_equal(ongrain.Program(each, program.report)(arrays[0]), expected)


def test_a_chain_whose_vectors_run_along_the_rows(run):
    source, (x, *others), [expected] = layers(2003, (41, 33, 36, 30))
    layouts = {"input_layouts": [(0, 1), *[None] * len(others)], "output_layouts": [(0, 1)]}
    _, result = run(source, [np.asfortranarray(x), *others], **layouts)
    np.testing.assert_array_equal(result, expected)
    assert len(compiled(source, [], **layouts).kernels) == 1


@pytest.mark.parametrize("tokens", [32, 37])
@pytest.mark.sweep
def test_attention_with_its_tensors_in_panels(run, tokens):
    chain = attention(tokens)
    arrays = [np.asfortranarray(normal(*x, seed=n) / 8) for n, x in enumerate(chain.shapes)]
    _, result = run(chain.source, arrays, example_inputs=arrays)
    np.testing.assert_allclose(result, chain.in_numpy(*arrays), atol=2e-4)


@pytest.mark.parametrize("frozen", [False, True], ids=["arguments", "weights"])
def test_a_gated_layer_with_both_halves_in_one_matrix(run, frozen):
    extents, half = {"m": 37, "k": 50, "n": 88}, sized(37, 44)
    body = f"""%0 = {dot("mk,nk->mn", extents)}
        %1 = stablehlo.slice %0 [0:37, 0:44] : ({sized(37, 88)}) -> {half}
        %2 = stablehlo.slice %0 [0:37, 44:88] : ({sized(37, 88)}) -> {half}
        %3 = stablehlo.multiply %1, %2 : {half}
        return %3 : {half}"""
    a, b = integers(37, 50), integers(88, 50, seed=1)
    source = function(f"%a: {sized(37, 50)}, %b: {sized(88, 50)}", body)
    _, result = run(source, [a, b], (1,) if frozen else ())
    np.testing.assert_array_equal(result, (a @ b[:44].T) * (a @ b[44:].T))


def test_weights_are_packed_alike_for_any_number_of_rows(run):
    def packed(rows):
        source, arrays, _ = einsum("mk,nk->mn", {"m": rows, "k": 1536, "n": 576})
        [constant] = run(source, arrays, (1,))[0]._executable.constants
        return constant

    assert_same_bits(packed(1), packed(40))


@pytest.mark.parametrize("target", ["cpu:x86-64-v3", "cpu:x86-64-v4"])
def test_the_constants_of_an_epilogue_leave_the_sums_in_registers(target):
    body = f"""%0 = {dot("mk,kn->mn", {"m": 126, "k": 384, "n": 1536})}
      %1 = chlo.erf %0 : <126x1536> -> <126x1536>
      return %1 : <126x1536>"""
    source = function("%a: <126x384>, %b: <384x1536>", body)
    [kernel] = compiled(source, [None, integers(384, 1536)], (1,), target).kernels
    loops = re.findall(r"(?m)^(\.LBB\w+):\n((?:\t.*\n)*?)\tj\w+\t\1\n", kernel.code)
    micro_kernels = [code for _, code in loops if code.count("vfmadd231ps") >= 48]
    assert micro_kernels
    assert not any(re.search(r"mm.*\(%rsp|\(%rsp.*mm", code) for code in micro_kernels)


@pytest.mark.parametrize("is_tied", [True, False])
def test_embeddings_that_are_multiplied_too_are_kept_once(is_tied, lanes_target):
    jax = pytest.importorskip("jax")
    table, tokens = integers(251, 1100), np.array([250, 0, 64, 63, 17], np.int32)
    head = table.copy()
    head[-1, -1] += not is_tied

    def model(tokens, table, head):
        return table[tokens], table[tokens[::-1], 3:9], table[tokens] @ head.T

    source = jax.jit(model).lower(tokens, table, head).as_text()
    program = compiled(source, [tokens, table, head], (1, 2), lanes_target)
    for actual, expected in zip(program(tokens), model(tokens, table, head), strict=True):
        np.testing.assert_array_equal(actual, expected)
    assert sum(x.size for x in program._executable.constants) // table.nbytes == 2 - is_tied
