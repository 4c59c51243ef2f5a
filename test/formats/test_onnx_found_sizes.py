"""ONNX models in which data decides sizes. Each is compiled once, and held against ONNX Runtime."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ongrain
from ongrain import Dim

from ..end_to_end.text import counted, normal
from ..runtime.conftest import stand_in  # noqa: F401
from ..runtime.programs import CUDA
from .test_onnx import model
from .test_onnx_shapes import DOUBLED, END, assert_serves, graph, reals, slow

TARGETS = ["cpu", pytest.param("cuda", marks=slow)]
[X] = counted((4, 7))
ROWS = "float[r,c] x"


def with_numbers(*lists, x=X):
    """A call for each list of lists."""
    return [[x, *map(np.int64, each)] for each in lists]


def boxes(batch, classes, count):
    corners = np.random.default_rng(count).uniform(0, 4, (batch, count, 4)).astype("f4")
    return [corners, normal(batch, classes, count).round(1)]


def counting_loop(most):
    return f"""t = Constant<value=bool {{1}}>()
        y, y_rows = Loop<body = b (int64 i, bool c, float[2] a) => (bool d, e, f) {{
            e = Add(a, x)
            f = Mul(e, e)
            s = ReduceSum<keepdims=0>(e)
            d = Less(s, limit)
        }}>({most}, t, x)"""


def growing_loop(most):
    return f"""t = Constant<value=bool {{1}}>()
        y, y_sums = Loop<body = b (int64 i, bool c, float[?] a) => (bool d, e, s) {{
            mean = ReduceMean(a)
            e = Concat<axis=0>(a, mean, x)
            s = ReduceSum<keepdims=0>(e)
            d = Less(s, limit)
        }}>({most}, t, x)"""


LIMITS = [[np.float32([1, 2]), np.float32(limit)] for limit in (0, 10, 100, 500)]
CASES = {
    "masked": (
        ROWS,
        """m = Greater(x, 0.5)
           y_places = NonZero(m)
           p = Transpose(y_places)
           v = GatherND(x, p)
           w = Mul(v, v)
           y = ScatterND(x, p, w)""",
        [*reals((3, 5), (1, 1), (0, 4), (40, 70)), [-X], [X + 1]],
    ),
    "a slice": (
        "float[4,7] x, int64[2] a, int64[2] b, int64[2] s",
        "y = Slice(x, a, b, [0,1], s)",
        with_numbers(
            ([1, -5], [3, END], [1, 2]),
            ([-1, 9], [-9, 2], [-1, -3]),
            ([3, -END], [1, -END], [1, -1]),
            ([-9, 3], [9, END], [END, -2]),
        ),
    ),
    "a range and its mask": (
        "int64[n] lengths",
        """m = ReduceMax<keepdims=0>(lengths)
           r = Range(0, m, 1)
           u = Unsqueeze(lengths, [1])
           y = Less(r, u)""",
        [[np.int64(each)] for each in ([3, 1], [0], [-2, -1], [700, 5, 90])],
    ),
}
SLOW_CASES = {
    "ranges": (
        "float a, float b, float s",
        "y = Range(a, b, s)",
        [list(map(np.float32, each)) for each in [(1, 5, 0.7), (5, -1, -2), (3, 1, 1)]],
    ),
    "a reshape": (
        f"{ROWS}, int64[3] s",
        "t = Reshape(x, s)\n y = Transpose(t)",
        with_numbers(([2, 7, 2],), ([0, -1, 1],), ([-1, 1, 14],), ([2, 0, -1],)),
    ),
    "a shape in parts": (
        f"{ROWS}, int64[1] n",
        "s = Concat<axis=0>(n, [-1], [7])\n t = Reshape(x, s)\n y = Softmax(t)",
        with_numbers(([2],), ([1],), ([0],)),
    ),
    "fills": (
        "float[4,1] x, int64[3] s, int64[2] t",
        "y = Expand(x, s)\n y_zeros = ConstantOfShape(s)\n y_tiled = Tile(x, t)",
        with_numbers(([2, 4, 3], [2, 3]), ([0, 1, 1], [1, 0]), ([5, 1, 33], [3, 1]), x=X[:, :1]),
    ),
    "a prefix": (
        f"{ROWS}, int64[1] n",
        "y = Slice(x, [0], n, [1])\n y_top, y_at = TopK<axis=1>(x, n)",
        with_numbers(([3],), ([7],), ([1],)),
    ),
    **{
        f"a pad by {mode}": (
            f"{ROWS}, int64[4] p",
            f'y = Pad<mode="{mode}">(x, p, 2.5)',
            with_numbers(([1, 2, 0, 3],), ([0, 0, 0, 0],), ([-1, 2, 1, -2],)),
        )
        for mode in ("constant", "edge", "reflect")
    },
    "a split": (
        f"{ROWS}, int64[2] s",
        "y, y_rest = Split<axis=1>(x, s)",
        with_numbers(([3, 4],), ([0, 7],)),
    ),
    "a resize": (
        f"{ROWS}, float[2] s",
        'y = Resize<mode="linear">(x, "", s)',
        [[X, np.float32(each)] for each in ([2, 0.5], [1, 1.5])],
    ),
    "compressed": (
        f"{ROWS}, bool[k] m",
        "y = Compress<axis=1>(x, m)\n y_flat = Compress(x, m)",
        [[X, np.array(each, bool)] for each in ([1, 0, 1], [0] * 7, [1] * 7)],
    ),
    "unique": (
        "int64[r,c] x",
        "y, y_first, y_inverse, y_count = Unique<axis=0, sorted=0>(x)",
        [[normal(*shape).astype("i8")] for shape in [(9, 2), (1, 1), (300, 3)]],
    ),
    "boxes": (
        "float[b,n,4] boxes, float[b,c,n] scores",
        "y = NonMaxSuppression(boxes, scores, [6], [0.3], [-0.5])",
        [boxes(2, 3, 30), boxes(1, 1, 1), boxes(1, 2, 0), boxes(1, 2, 200)],
    ),
    "a short loop that stops": ("float[2] x, float limit", counting_loop(12), LIMITS),
    "an endless loop that stops": ("float[2] x, float limit", counting_loop(END), LIMITS),
    "a state that grows": ("float[2] x, float limit", growing_loop(30), LIMITS),
    "a state that grows without a limit": ("float[n] x, float limit", growing_loop(END), LIMITS),
    "a size within a loop": (
        "float[n] x, int64 trips",
        """t = Constant<value=bool {1}>()
           y = Loop<body = b (int64 i, bool c, float[n] a) => (bool d, float[n] e) {
               d = Identity(c)
               mean = ReduceMean(a)
               m = Greater(a, mean)
               v = Compress(a, m)
               s = ReduceL1(v)
               e = Div(x, s)
           }>(trips, t, x)""",
        [[normal(n), np.int64(trips)] for n, trips in [(9, 3), (900, 2), (4, 0)]],
    ),
    "windows of a loop": (
        "float[n] x, int64 trips, int64[1] width",
        """t = Constant<value=bool {1}>()
           zero = Constant<value_ints=[0]>()
           y = Loop<body = b (int64 i, bool c) => (bool d, w) {
               d = Identity(c)
               start = Unsqueeze(i, zero)
               end = Add(start, width)
               w = Slice(x, start, end)
           }>(trips, t)""",
        with_numbers((3, [2]), (1, [9]), (5, [0]), x=X[0]),
    ),
    "branches of two shapes": (
        ROWS,
        f"s = ReduceSum<keepdims=0>(x)\n is_up = Greater(s, 0.0)\n y = {DOUBLED}(is_up)",
        [[X], [-X]],
    ),
    "a root of a size": (
        ROWS,
        "s = Shape(x)\n f = Cast<to=1>(s)\n r = Sqrt(f)\n i = Cast<to=7>(r)\n y = Tile(x, i)",
        reals((5, 2), (1, 10)),
    ),
}
PARAMETERS = [pytest.param(*case, id=name) for name, case in CASES.items()]
PARAMETERS += [pytest.param(*case, id=name, marks=slow) for name, case in SLOW_CASES.items()]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("inputs", "nodes", "calls"), PARAMETERS)
def test_data_decides(inputs, nodes, calls, target):
    assert_serves(graph(inputs, nodes), *([*map(np.asarray, x)] for x in calls), target=target)


# The exponential is computed before the size is found, and must outlast the arena's growth.
FILLED = graph(
    "float[5] x, int64[1] n",
    """e = Exp(x)
       top = ArgMax(e)
       length = Mul(n, top)
       ones = ConstantOfShape<value=float[1]{1}>(length)
       steps = CumSum(ones, 0)
       column = Unsqueeze(steps, [1])
       y = Mul(column, e)""",
)


@pytest.fixture(scope="module")
def compiled():
    return {target: ongrain.compile(FILLED, target=target) for target in ("cpu", CUDA)}


@pytest.fixture(params=["cpu", "loaded", "simulated", "gpu"])
def filled(request, compiled, tmp_path):
    if request.param == "simulated":
        return lambda *arrays: compiled[CUDA].simulate(*arrays).outputs[0]
    if request.param == "gpu":
        request.getfixturevalue("stand_in")
    compiled[CUDA if request.param == "gpu" else "cpu"].save(path := tmp_path / "filled.ongrain")
    return compiled["cpu"] if request.param == "cpu" else ongrain.load(path)


PEAKED = np.float32([0, 1, 3, 2, -1])


def test_every_runtime_follows_a_size_and_refuses_a_bad_one(filled):
    for n in 1, 0, 600, -4, 2**31, 3:
        if 0 <= n < 2**31:
            expected = np.arange(1, 2 * n + 1, dtype="f4")[:, None] * np.exp(PEAKED)
            np.testing.assert_allclose(filled(PEAKED, np.int64([n])), expected, 1e-6, strict=True)
            continue
        wrong = f"an extent of ConstantOfShape node 'ones' is {2 * n}, and .* at (least 0|most)"
        with pytest.raises(ongrain.RunError, match=wrong):
            filled(PEAKED, np.int64([n]))


def test_out_must_have_the_shape_that_is_found(compiled):
    program, out = compiled["cpu"], np.zeros((5, 4), "f4").T
    assert program.outputs[0].shape == (Dim("length"), 5)
    assert program(PEAKED, np.int64([2]), out=out) is out
    assert_array_equal(out[:, 0], [1, 2, 3, 4])
    with pytest.raises(ongrain.RunError, match=r"`out` for 'y'.*\(6, 5\) for these arguments"):
        program(PEAKED, np.int64([3]), out=out)


def test_sampled_blocks_take_the_hints_and_a_library_is_refused(compiled, tmp_path):
    assert compiled[CUDA].simulate(PEAKED, np.int64([1]), blocks=1).outputs == ()
    with pytest.raises(ongrain.RunError, match="data decides an extent of ConstantOfShape"):
        compiled["cpu"].export_library(tmp_path / "filled.so")


@pytest.mark.parametrize(
    ("nodes", "numbers", "message"),
    [
        ("y = Reshape(x, s)", [5, 6], "Reshape node 'y' is 6, .* to reshape"),
        pytest.param("y = Reshape(x, s)", [-2, -14], "is -2, .* at least 0", marks=slow),
        pytest.param("y = Expand(x, s)", [4, 3], "does not fit the extent 7", marks=slow),
        pytest.param("y, y_2 = Split(x, s)", [3, 2], "Split node 'y'", marks=slow),
        pytest.param("y = Slice(x, s, s, [0,1], s)", [1, 0], "a step is 0", marks=slow),
    ],
)
def test_sizes_that_do_not_fit_are_errors(nodes, numbers, message):
    program = ongrain.compile(graph("float[4,7] x, int64[2] s", nodes), target="cpu")
    with pytest.raises(ongrain.RunError, match=message):
        program(X, np.int64(numbers))


def test_what_follows_from_constants_is_not_left_to_find():
    proto = graph("float[4,7] x", "s = Unique([14,2,14])\n y = Reshape(x, s)")
    assert assert_serves(proto, [X]).outputs[0].shape == (2, 14)


def test_a_found_size_says_nothing_of_earlier_work():
    """That `a` is at least `b + n` is checked only once n is found, after the first slice."""
    nodes = """other = Shape(z)
        head = Slice(x, [0], other)
        y_sum = ReduceSum(head)
        sign = Sign(y_sum)
        n = Cast<to=7>(sign)
        tail = ConstantOfShape(n)
        both = Concat<axis=0>(z, tail)
        y = Add(x, both)"""
    proto = graph("float[a] x, float[b] z", nodes)
    program = assert_serves(proto, [np.ones(4, "f4"), np.ones(3, "f4")])
    with pytest.raises(ongrain.RunError, match="ConstantOfShape node 'tail' is 1"):
        program(np.ones(2, "f4"), np.ones(1 << 20, "f4"))


def test_a_size_that_must_be_static_names_its_data():
    text = "(float[1,9,1] x, int64[1] n) => (y) { a = Constant<value_ints=[1]>() %s }"
    nodes = "b = Sub(a, a) s = Slice(x, b, n, a) y = DFT(s)"
    with pytest.raises(ongrain.CompileError, match=r"DFT node 'y'.* data of 'n'"):
        ongrain.compile(model(17, text % nodes), target="cpu")
