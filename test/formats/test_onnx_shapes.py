"""ONNX models with open dimensions. Each is compiled once, and run at several sizes."""

import re

import numpy as np
import pytest

import ongrain
from ongrain import Dim
from ongrain.benchmarks.onnx_nodes import node_cases, run_case
from ongrain.errors import StaticSizeError

from ..end_to_end.text import normal
from .test_onnx import backend, heads, model, on_onnx_runtime, onnx

slow = pytest.mark.slow
END = 2**63 - 1


def graph(inputs, nodes, opset=18, **weights):
    """Every name that starts with y is a result. An operand such as [1,-1] or 0.5 is a constant."""

    def literal(match):
        value = np.array(eval(match[0]))
        weights[name := f"c{len(weights)}"] = value.astype("f4" if value.dtype == float else "i8")
        return name

    def operands(match):
        return re.sub(r"\[.*?\]|(?<![\w.])-?\d[\d.]*", literal, match[0])

    nodes = re.sub(r"\([^()]*\)$", operands, nodes, flags=re.MULTILINE)
    results = ", ".join(dict.fromkeys(re.findall(r"\by\w*", nodes)))
    proto = model(opset, f"({inputs}) => ({results}) {{ {nodes} }}", **weights)
    proto.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return proto


def assert_serves(proto, *calls, target="cpu", **options):
    program = ongrain.compile(proto, target=target, **options)
    for arrays in calls:
        results = program(*arrays) if target == "cpu" else program.simulate(*arrays).outputs
        results = results if isinstance(results, tuple | list) else (results,)
        expected = on_onnx_runtime(proto, arrays)
        for result, ours, theirs in zip(proto.graph.output, results, expected, strict=True):
            message = f"{result.name} of {[x.shape for x in arrays]}"
            np.testing.assert_allclose(ours, theirs, 1e-4, 3e-5, err_msg=message, strict=True)
    return program


def reals(*shapes):
    return [[normal(*shape)] for shape in shapes]


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=slow)])
def test_open_dimensions_stay_symbolic(target):
    calls = ([normal(b, n, 6), normal(b, n)] for b, n in [(1, 1), (3, 7), (2, 33)])
    program = assert_serves(heads(), *calls, target=target)
    assert program.inputs[1].shape == (Dim("batch"), Dim("length"))
    assert program.outputs[0].shape == (Dim("batch"), 2, Dim("length"), 300)


def test_dynamic_shapes_reach_the_inputs_that_have_no_example():
    options = {"example_inputs": {"x": normal(3, 7, 6)}, "dynamic_shapes": {"x": {1: Dim("n")}}}
    program = assert_serves(heads(), [normal(3, 2, 6), normal(3, 2)], **options)
    assert program.inputs[1].shape == (3, Dim("n"))


def test_a_name_that_unrelated_dimensions_share_does_not_bind_them():
    proto = graph("float[n,n] a, float[n,?] b", "y1 = Neg(a) y2 = Neg(b)")
    proto.graph.input[1].type.tensor_type.shape.dim[1].dim_param = "past + 1"
    program = assert_serves(proto, [normal(2, 3), normal(4, 5)])
    assert program.inputs[1].shape == (Dim("n_3"), Dim("past_1"))


def test_the_caches_of_many_layers_share_a_length_if_they_are_read_alike():
    inputs = ", ".join(f"float[1,2,past,3] x{n}" for n in range(8))
    nodes = "\n".join(f"y{n} = {'Neg' if n % 2 else 'Abs'}(x{n})" for n in range(8))
    program = assert_serves(graph(inputs, nodes), [normal(1, 2, 4, 3), normal(1, 2, 7, 3)] * 4)
    assert [each.shape[2] for each in program.inputs] == [Dim("past"), Dim("past_2")] * 4


DECODER = """
    shape = Shape(x)
    new = Gather(shape, [1])
    old = Shape<start=1, end=2>(cache)
    total = Add(old, new)
    places = Slice(table, old, total)
    query = Add(x, places)
    y_cache = Concat<axis=1>(cache, query)
    scores = Einsum<equation="bqd,bkd->bqk">(query, y_cache)
    rows = Slice(causal, old, total)
    seen = Slice(rows, [0], total, [1])
    masked = Where(seen, scores, -1000.0)
    used = Slice(mask, [0], total, [1])
    spread = Unsqueeze(used, [1])
    biased = Add(masked, spread)
    weights = Softmax(biased)
    y = MatMul(weights, y_cache)
"""


@pytest.mark.parametrize("target", ["cpu", pytest.param("cuda", marks=slow)])
def test_a_decoder_whose_mask_has_a_false_name(target):
    inputs = "float[batch,length,6] x, float[batch,past,6] cache, float[batch,length] mask"
    proto = graph(inputs, DECODER, table=normal(40, 6), causal=np.tri(40, dtype=bool))

    def arrays(batch, past, new):
        return [normal(batch, new, 6), normal(batch, past, 6), normal(batch, past + new)]

    calls = arrays(1, 0, 5), arrays(2, 5, 1), arrays(3, 21, 19)
    program = assert_serves(proto, *calls, target=target)
    with pytest.raises(ongrain.RunError, match="40"):
        (program if target == "cpu" else program.simulate)(*arrays(1, 40, 1))


def test_a_table_of_positions_bounds_the_length():
    nodes = """length = Shape<end=1>(x)
        places = Slice(table, [0], length)
        y = Add(x, places)"""
    program = assert_serves(
        graph("float[n,3] x", nodes, table=normal(9, 3)), *reals((9, 3), (2, 3))
    )
    assert program.inputs[0].shape[0].max == 9
    with pytest.raises(ongrain.RunError, match="n is at most 9"):
        program(normal(10, 3))


ARITHMETIC = """
    s = Shape(x)
    n = Gather(s, 0)
    m = Gather(s, -1)
    gap = Sub(n, m)
    y_quotient = Div(gap, 2)
    y_floored = Mod(gap, 3)
    y_rest = Mod<fmod=1>(gap, -3)
    y_less = Less(n, m)
    y_same = Equal(s, [3,5])
    y_chosen = Where(y_same, gap, s)
    y_clipped = Clip(gap, -1, 2)
    y_count = ReduceProd(s)
    narrow = Cast<to=3>(y_count)
    y_wrapped = Cast<to=7>(narrow)
    real = Cast<to=1>(m)
    seventh = Div(real, 7.0)
    up = Ceil(seventh)
    rows = Cast<to=7>(up)
    y_range = Range(gap, rows, 2)
    y_back = Range(m, n, -1)
    y_reals = Range(0.5, real, 1.5)
    tenth = Mul(real, 0.1)
    y_tenth = Cast<to=7>(tenth)
    listed = Unsqueeze(real, [0])
    mixed = Concat<axis=0>([0.7], listed)
    tenfold = Mul(mixed, 10.0)
    y_tenfold = Cast<to=7>(tenfold)
    y_summed = ScatterElements<reduction="add">(s, [1,1], s)
    y_placed = ScatterElements(s, [1,0], s)
    y_any = Cast<to=9>(s)
    root = Sqrt(real)
    y_scaled = Div(x, root)
    asked = Concat<axis=0>([2], [-1], [-1])
    is_kept = Equal(asked, [-1])
    ones = ConstantOfShape<value=int64[1]{1}>([3])
    wide = Where(is_kept, ones, asked)
    y_expanded = Expand(x, wide)
    y_filled = ConstantOfShape<value=int32[1]{7}>(s)
    y_tiled = Tile(x, s)
"""


def test_arithmetic_on_sizes():
    assert_serves(graph("float[n,m] x", ARITHMETIC), *reals((3, 5), (9, 2), (2, 70), (0, 1)))


@pytest.mark.parametrize("step", [1, -2, pytest.param(-1, marks=slow), pytest.param(3, marks=slow)])
def test_slices_are_clamped_at_every_size(step):
    ends = [("[1]", f"[{END}]"), ("[-3]", "[4]"), ("[5]", "[-4]"), ("[-1]", f"[{-END}]")]
    ends += [("gap", "m"), ("minus", "[6]"), ("m", "gap")]
    nodes = "m = Shape(z)\n gap = Sub(m, [3])\n minus = Neg(m)\n" + "".join(
        f"y{n} = Slice(x, {start}, {end}, [0], [{step}])\n" for n, (start, end) in enumerate(ends)
    )
    calls = ([normal(n), normal(m)] for n in (0, 1, 2, 5, 11) for m in (0, 2, 3, 7))
    assert_serves(graph("float[n] x, float[m] z", nodes), *calls)


def test_a_reshape_to_a_size_that_is_0_is_refused_as_it_would_mean_another():
    nodes = """n = Shape<end=1>(x)
        shape = Concat<axis=0>([-1], n)
        y_turned = Reshape(x, shape)
        y_halves = Reshape(x, [0,2,-1])"""
    program = assert_serves(graph("float[n,m] x", nodes), *reals((3, 4), (1, 10)))
    for shape, message in ((0, 4), "n is at least 1"), ((3, 5), r"\(3, 5\)"):
        with pytest.raises(ongrain.RunError, match=message):
            program(normal(*shape))


def test_a_symbolic_size_is_not_broadcast():
    program = ongrain.compile(graph("float[n] a, float[m] b", "y = Add(a, b)"), target="cpu")
    with pytest.raises(ongrain.RunError, match=r"(?s)(?=.*'a')(?=.*'b')"):
        program(normal(4), normal(1))


def branches(then, otherwise):
    first, second = f"t () => (u) {{ u = {then} }}", f"e () => (v) {{ v = {otherwise} }}"
    return f"If<then_branch = {first}, else_branch = {second}>"


DOUBLED = branches("Concat<axis=0>(x, x)", "Neg(x)")


def test_branches_and_loops_on_sizes():
    nodes = f"""n = Size(x)
        is_real = GreaterOrEqual(n, 0)
        y_decided = {DOUBLED}(is_real)
        is_long = Greater(n, 3)
        y_chosen = {branches("Abs(x)", "Neg(x)")}(is_long)
        y_last, y_rows = Loop<body = b (int64 i, bool c, a) => (more, next, row) {{
            more = Identity(c) next = Add(a, x) row = Neg(a) }}>(n, is_real, x)"""
    assert_serves(graph("float[n] x", nodes), *reals((1,), (3,), (4,), (20,)))


def test_a_merged_decoder_needs_its_flag_as_a_constant():
    nodes = f"y = {branches('Concat<axis=0>(cache, x)', 'Neg(x)')}(uses_cache)"
    proto = graph("float[new] x, float[past] cache, bool[1] uses_cache", nodes)
    with pytest.raises(ongrain.CompileError, match="give 'uses_cache' in constants"):
        ongrain.compile(proto, target="cpu")
    program = ongrain.compile(proto, target="cpu", constants={"uses_cache": np.array([True])})
    np.testing.assert_array_equal(program(normal(2), normal(3)), np.r_[normal(3), normal(2)])


IMAGES = {
    "pads and picks": """
        y1 = Pad<mode="reflect">(x, [0,0,2,1,0,0,1,3])
        y2 = Pad<mode="edge">(x, [0,0,2,-1,0,0,1,3])
        y3 = Pad(x, [0,1,-1,2,0,0,3,-2], 1.5)
        y4 = Gather<axis=2>(x, [-1,0,2,-3])
        y5, y6, y7 = Split<axis=3, num_outputs=3>(x)
    """,
    "pools": """
        y1 = MaxPool<kernel_shape=[3,2], strides=[2,3], pads=[1,0,1,1], ceil_mode=1>(x)
        y2 = AveragePool<kernel_shape=[3,3], strides=[2,1], pads=[1,1,0,2]>(x)
        y3 = AveragePool<kernel_shape=[3,2], strides=[3,2], ceil_mode=1, count_include_pad=1>(x)
        y4 = AveragePool<kernel_shape=[2,3], strides=[2,2], auto_pad="SAME_UPPER">(x)
        y5 = GlobalAveragePool(x)
    """,
    "convolutions": """
        y1 = Conv<strides=[2,3], auto_pad="SAME_UPPER">(x, w)
        y2 = ConvTranspose<strides=[2,3], pads=[1,0,2,1], output_padding=[1,0]>(x, w)
        y3, y4 = MaxPool<kernel_shape=[2,3], strides=[2,2], auto_pad="SAME_LOWER">(x)
    """,
    "resizes": """
        y1 = Resize(x, "", [1.0,1.0,2.0,3.0])
        y2 = Resize<mode="linear">(x, "", [1.0,1.0,0.5,1.5])
        turned = Transpose<perm=[0,1,3,2]>(x)
        sizes = Shape(turned)
        y3 = Resize<nearest_mode="floor",
            coordinate_transformation_mode="asymmetric">(x, "", "", sizes)
    """,
    "more resizes": """
        front = Shape<end=2>(x)
        sizes = Concat<axis=0>(front, [1,6])
        y1 = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, "", "", sizes)
        y2 = Resize<mode="linear",
            coordinate_transformation_mode="pytorch_half_pixel">(x, "", "", sizes)
        y3 = Resize<mode="cubic", exclude_outside=1>(x, "", [1.0,1.0,1.25,0.6])
        y4 = Resize<nearest_mode="ceil">(x, "", [1.0,1.0,2.0,1.0])
        grid = Transpose<perm=[0,2,3,1]>(x)
        y5 = GridSample<padding_mode="reflection">(x, grid)
    """,
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[slow] * (name in ("convolutions", "more resizes")))
        for name in IMAGES
    ],
)
@pytest.mark.sweep
def test_images_of_any_size(name):
    proto = graph("float[b,2,h,w] x", IMAGES[name], w=normal(2, 2, 3, 4))
    assert_serves(proto, *reals((1, 2, 4, 5), (3, 2, 9, 8), (2, 2, 14, 19)))


def test_a_resize_by_a_quotient_of_sizes_is_right_or_refused():
    nodes = """old = Shape(x)
        new = Shape(like)
        top = Cast<to=1>(new)
        bottom = Cast<to=1>(old)
        scales = Div(top, bottom)
        y = Resize<mode="linear">(x, "", scales)"""
    calls = ([normal(2, n), normal(2, m)] for n, m in [(4, 7), (9, 5), (3, 3)])
    program = assert_serves(graph("float[2,n] x, float[2,m] like", nodes), *calls)
    n = next(n for n in range(1, 99) if int(np.float32(2 / n) * np.float32(n)) == 1)
    with pytest.raises(ongrain.RunError, match="rounded"):
        program(normal(2, n), normal(2, 2))


def test_a_part_of_a_model_takes_any_length():
    proto = graph("float[n] x", "kept = Unique(x)\n y = Neg(kept)")
    part = backend.part_of(proto, {"kept": normal(3)}, open_axes={"kept": [0]})
    np.testing.assert_array_equal(ongrain.compile(part, target="cpu")(normal(8)), -normal(8))
    with pytest.raises(ongrain.CompileError, match="open_axes cannot have 'kept'"):
        backend.part_of(proto, {"kept": normal(3)}, open_axes={"kept": [1]})


GROUPED = """
    kept = ReduceSum(mask, [1])
    last = Sub(kept, 1)
    ends = Cast<to=6>(last)
    shape = Shape(mask)
    length = Gather(shape, 1)
    total = Cast<to=6>(length)
    y, y_keys, y_values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2,
        do_rotary=1>(x, "", "", keys, values, ends, total, cos, sin)
"""


@slow
def test_grouped_attention_takes_a_prompt_and_then_tokens():
    inputs = "float[b,n,128] x, float[b,2,p,16] keys, float[b,2,p,16] values, int64[b,t] mask"
    proto = graph(inputs, GROUPED, cos=np.cos(normal(40, 8)), sin=np.sin(normal(40, 8)))

    def arrays(batch, past, new):
        cache, mask = normal(batch, 2, past, 16), np.ones((batch, past + new), "i8")
        return [normal(batch, new, 128), cache, cache[..., ::-1].copy(), mask]

    assert_serves(proto, arrays(2, 0, 7), arrays(2, 7, 1), arrays(1, 20, 3), arrays(1, 0, 1))


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Squeeze(x)",
        "halves = Reshape(x, [-1,4])\n y = Squeeze(halves)",
        'y = Resize(x, "", [1.2345678,1.0])',
    ],
    ids=["a rank", "a rank after a split", "a rounded product"],
)
def test_a_size_that_must_be_static_is_named(nodes):
    with pytest.raises(StaticSizeError, match=r"node 'y': .* static size .* rows") as refusal:
        ongrain.compile(graph("float[rows,2] x", nodes), target="cpu")
    assert refusal.value.symbols == ["rows"]


def outcomes(cases):
    results = {case.name: run_case(case, is_symbolic=True) for case in cases}
    assert {name: why for name, (outcome, why) in results.items() if outcome == "wrong"} == {}
    return [outcome for outcome, _ in results.values()]


def test_a_sample_of_the_node_tests():
    sample = outcomes(node_cases()[50::199])
    assert sample.count("pass") >= 0.7 * len(sample)


@slow
def test_all_the_node_tests():
    every = outcomes(case for case in node_cases() if "test_dft_inverse" not in case.name)
    assert every.count("pass") >= 0.8 * len(every)
