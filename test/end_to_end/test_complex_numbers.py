"""StableHLO's complex numbers and FFTs, against NumPy in f64, or against XLA."""

import numpy as np
import pytest

import ongrain

from .text import normal

jax = pytest.importorskip("jax")
lax, jnp = jax.lax, jax.numpy

TURNS = np.exp(1j * np.arange(3 * 70).reshape(3, 70)).astype("c8")
TURNS_IN_TEXT = np.array([1 + 2j, -0.1j, 1e-30], "c8")[:, None]
slow = pytest.mark.slow


def numbers(*shape, dtype="c8", seed=0):
    x, y = np.random.default_rng(seed).normal(0, 3, (2, *shape))
    return np.asarray(x + 1j * y, dtype)


def source_of(function, *arrays):
    with jax.enable_x64(any(array.dtype == "c16" for array in arrays)):
        traced = jax.jit(function, keep_unused=True).trace(*arrays)
        return traced.lower(lowering_platforms=("tpu",)).as_text()


def assert_close(found, expected, tolerance=1e-4):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance)


def arithmetic(xp, x, y):
    z, w = x + 1j * y, xp.exp(y * (0.5 - 2j)) * TURNS
    moved = xp.concatenate([z[:, ::-2], xp.pad(w.conj(), [(0, 0), (1, 2)])], 1).T[np.array([40, 3])]
    return [
        xp.where(x > 0, z / w, xp.log(z) - TURNS_IN_TEXT),
        z @ w.T,
        (moved * xp.arange(3, dtype=z.dtype)).sum(0),
        abs(z * 1e30) / 1e30 + xp.angle(w) + (z == x + 1j * abs(y)),
    ]


def transforms(xp, x, y):
    z = x + 1j * y
    return [xp.fft.ifft2(z), xp.fft.irfft2(xp.fft.rfft2(x) * z[:, :36]), xp.fft.irfft(z, 9)]


@pytest.mark.parametrize("function", [arithmetic, pytest.param(transforms, marks=slow)])
def test_against_numpy(run, function):
    x, y = normal(2, 3, 70)
    source = source_of(lambda *xy: function(jnp, *xy), x, y)
    assert_close(run(source, x, y), function(np, x.astype("f8"), y.astype("f8")))


FUNCTIONS = {
    **{name: getattr(np, name) for name in ("sqrt", "tan", "tanh", "log")},
    **{f"chlo.{name}": getattr(np, name) for name in ("sinh", "cosh")},
    **{f"chlo.a{x}": getattr(np, f"arc{x}") for x in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    "sine": np.sin,
    "cosine": np.cos,
    "exponential": np.exp,
    "exponential_minus_one": lambda z: 2 * np.exp(z / 2) * np.sinh(z / 2),
    "log_plus_one": lambda z: np.log(1 + z),
    "logistic": lambda z: 1 / (1 + np.exp(-z)),
    "rsqrt": lambda z: 1 / np.sqrt(z),
    "cbrt": lambda z: np.exp(np.log(z) / 3),
    "sign": lambda z: z / abs(z),
}


def elementwise(name, z, count=1):
    kind = f"tensor<{z.size}xcomplex<f{4 * z.itemsize}>>"
    name, operands = name if "." in name else f"stablehlo.{name}", [f"%{n}" for n in range(count)]
    return f"""func.func @main({", ".join(f"{x}: {kind}" for x in operands)}) -> {kind} {{
      %r = "{name}"({", ".join(operands)}) : ({", ".join([kind] * count)}) -> {kind}
      return %r : {kind}
    }}"""


def ulps(found, expected):
    """Of each part by itself."""
    ours, theirs = (z.astype(found.dtype).view(found.real.dtype) for z in (found, expected))
    return (abs(ours - theirs) / np.spacing(abs(theirs))).max()


@pytest.mark.parametrize("name", [pytest.param(x, marks=[slow] * (x != "tanh")) for x in FUNCTIONS])
def test_each_part_of_a_function_is_accurate(run, name):
    z = np.concatenate([numbers(300), numbers(50) / 1000, TURNS[0, 1:]])
    [found] = run(elementwise(name, z), z)
    assert ulps(found, FUNCTIONS[name](z.astype("c16"))) <= 1


@slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_in_complex128(run, name):
    z = numbers(200, dtype="c16")
    assert_close(run(elementwise(name, z), z), [FUNCTIONS[name](z)], 1e-14)


CANCELLING = {
    "exponential_minus_one": (lambda mp, z: mp.expm1(z), lambda y: 1j * y - np.log(np.cos(y))),
    "logistic": (
        lambda mp, z: 1 / (1 + mp.exp(-z)),
        lambda y: 1j * (y + np.pi) + np.log(np.cos(y)),
    ),
    "log_plus_one": (lambda mp, z: mp.log1p(z), lambda y: np.exp(2j * y) - 1),
    "tan": (lambda mp, z: mp.tan(z), lambda y: np.pi / 2 * np.round(1e6 * y) + 1j * y**9),
}


@slow
@pytest.mark.parametrize("name", CANCELLING)
def test_complex128_near_the_zeros_of_a_part(run, name):
    mpmath, (function, curve) = pytest.importorskip("mpmath"), CANCELLING[name]
    z = curve(np.linspace(-1.5, 1.5, 200)) + numbers(200, dtype="c16").imag * 1e-4 + 1e-9j
    with mpmath.workprec(160):
        expected = np.array([complex(function(mpmath, mpmath.mpc(each))) for each in z])
    assert ulps(run(elementwise(name, z), z)[0], expected) <= 2


@slow
def test_powers_of_complex128_that_are_exact(run):
    z = np.array([2, 3 + 4j, 1 + 1j, 0, 0, 1, 2, 2, 2], "c16")
    w = np.array([10, 5, -3, 2, 0, np.inf, 0.5, 2000, -2000], "c16")
    expected = [1024, -237 - 3116j, -0.25 - 0.25j, 0, 1, 1, np.sqrt(2), np.inf, 0]
    np.testing.assert_array_equal(run(elementwise("power", z, 2), z, w)[0], expected)


@slow
def test_a_function_of_complex128_in_a_body(run):
    z, at = numbers(4, dtype="c16"), np.array([2, 0])
    source = source_of(lambda z: z.at[at].apply(jnp.tanh), z)
    assert_close(run(source, z), [np.where([1, 0, 1, 0], np.tanh(z), z)], 1e-15)


@slow
@pytest.mark.parametrize(
    "name",
    ["sqrt", "log", "exponential", "sine", "cosine", "tan", "tanh", "chlo.sinh", "chlo.cosh"],
)
def test_extremes_and_branch_cuts(run, name):
    sizes = np.array([0, 1e-300, 1e-20, 1, 4, 30, 710, 1e300, 1.7e308])
    x, y = np.meshgrid(*[np.concatenate([sizes, -sizes])] * 2)
    z = np.stack([x, y], -1).view("c16").ravel()
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name](z).view("f8")
    np.testing.assert_allclose(run(elementwise(name, z), z)[0].view("f8"), expected, 1e-15, 1e-320)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        pytest.param("maximum", np.maximum, marks=slow),
        pytest.param("minimum", np.minimum, marks=slow),
        pytest.param("power", np.power, marks=slow),
        pytest.param(
            "atan2", lambda y, x: -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)), marks=slow
        ),
    ],
)
def test_functions_of_two(run, name, function):
    z, w = numbers(2, 90)
    w.real[::3] = z.real[::3]
    [found] = run(elementwise(name, z, 2), z, w)
    assert ulps(found, function(z.astype("c16"), w.astype("c16"))) <= 1


@slow
def test_clamp(run):
    low, z, high = numbers(3, 40)
    expected = np.minimum(np.maximum(z, low), high)
    assert_close(run(elementwise("clamp", z, 3), low, z, high), [expected], 0)


def pooled(z):
    return lax.reduce_window(z, np.complex64(1), lax.mul, (2, 3), (1, 2), "SAME")


def solved(**form):
    def solve(z):
        a, b = z[:, :5] + 9 * jnp.eye(5), z[:, 4:] if form.get("left_side") else z[:3, 2:]
        return lax.linalg.triangular_solve(a, b, **form)

    return solve


AT = np.array([3, 0, 3])
PROGRAMS = {
    "product": lambda z: z.prod(1),
    "sort": lambda z: lax.sort([z.real > 0, z.round(), z.imag, z], num_keys=3),
    "loop": lambda z: lax.scan(lambda c, x: (c * x / 4 + 1j, c), z[0], z),
    "extremes": lambda z: (z.max(0), z.min(), jnp.maximum(z, z[1]), z > z[2]),
    "running": lambda z: (lax.cumsum(z, 1), lax.cumprod(z / 4, 0), lax.cummax(z, 1, True)),
    "long running": lambda z: lax.cumprod(jnp.tile(z / abs(z), 20), 1),
    "windows": lambda z: (
        pooled(z / 3),
        lax.reduce_window(z, 0j, lax.add, (2, 2), (2, 1), "VALID"),
    ),
    "scatters": lambda z: (
        z.at[AT].add(z[:3]),
        z.at[AT].mul(z[:3]),
        z.at[AT].min(z[:3]),
        z.at[:, AT[:2]].set(2j),
    ),
    "while": lambda z: lax.while_loop(lambda c: abs(c).sum() > 1, lambda c: c * (0.3 + 0.1j), z),
    "branches": lambda z: (
        lax.cond(z[0, 0].real > 0, jnp.sqrt, jnp.conj, z),
        lax.switch((z[0, 1].real > 0) + 1, [lambda: z, lambda: z * 2j, lambda: z + 1]),
    ),
    "functions in a body": lambda z: lax.reduce(
        z, np.complex64(0), lambda a, b: jnp.sqrt(a * a + b * b) * (1 + 0j), [0]
    ),
    "convolution": lambda z: lax.conv(z[None, None], z[:4, :3].reshape(2, 1, 2, 3), (1, 2), "SAME"),
    "moves": lambda z: (
        lax.dynamic_update_slice(z, z[:2, :2], (z[0, 0].real.astype(int), 1)),
        lax.optimization_barrier(z.T),
        lax.pad(z, z[0, 0], [(1, -1, 1), (0, 2, 0)]),
        lax.bitcast_convert_type(z, z.dtype),
        z**-3,
        z[:0],
    ),
    "empty transform": lambda z: jnp.fft.fft(z[:0]),
    "cholesky": lambda z: lax.linalg.cholesky(z @ z.conj().T + jnp.eye(5)),
    "solve": solved(left_side=True, lower=True),
    "solve on the right": solved(conjugate_a=True, transpose_a=True),
    "solve transposed": solved(left_side=True, transpose_a=True, unit_diagonal=True),
}


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[slow] * (n > 1)) for n, x in enumerate(PROGRAMS)]
)
def test_against_xla(run, name):
    function, z = PROGRAMS[name], numbers(5, 7)
    assert_close(run(source_of(function, z), z), jax.tree.leaves(jax.jit(function)(z)))


@slow
def test_a_short_running_product_is_taken_in_order(run):
    z = numbers(8, 9)
    [found] = run(source_of(lambda z: lax.cumprod(z, 0), z), z)
    [steps] = run(elementwise("multiply", z[1:], 2), found[:-1].ravel(), z[1:].ravel())
    np.testing.assert_array_equal(found[1:].ravel(), steps)


@slow
def test_select_and_scatter(run):
    source = """func.func @main(%z: tensor<6x!z>, %s: tensor<3x!z>) -> tensor<6x!z> {
      %zero = stablehlo.constant dense<(0.0, 1.0)> : tensor<!z>
      %r = "stablehlo.select_and_scatter"(%z, %s, %zero) ({
      ^bb0(%a: tensor<!z>, %b: tensor<!z>):
        %c = stablehlo.compare GE, %a, %b : (tensor<!z>, tensor<!z>) -> tensor<i1>
        stablehlo.return %c : tensor<i1>
      }, {
      ^bb0(%a: tensor<!z>, %b: tensor<!z>):
        %c = stablehlo.multiply %a, %b : tensor<!z>
        stablehlo.return %c : tensor<!z>
      }) {window_dimensions = array<i64: 2>, window_strides = array<i64: 2>}
        : (tensor<6x!z>, tensor<3x!z>, tensor<!z>) -> tensor<6x!z>
      return %r : tensor<6x!z>
    }""".replace("!z", "complex<f32>")
    z, s = np.array([1, 2, 3 + 1j, 3, 5, 5 + 1j], "c8"), numbers(3)
    assert_close(run(source, z, s), [1j * np.array([1, s[0], s[1], 1, 1, s[2]])])


def turned(z, w):
    return (z * w.conj())[::-1]


@pytest.mark.parametrize("dtype", ["c8", pytest.param("c16", marks=slow)])
def test_arrays_of_each_kind_are_used_where_they_lie(dtype, tmp_path):
    torch = pytest.importorskip("torch")
    z, w = numbers(2, 3, 5, dtype=dtype)
    z, expected = np.asfortranarray(z), turned(z, w)
    options = {"example_inputs": [z, w], "output_layouts": [(0, 1)]}
    ongrain.compile(source_of(turned, z, w), target="cpu", **options).save(tmp_path / "p")
    program = ongrain.load(tmp_path / "p")
    specs = [(x.shape, x.dtype, x.strides) for x in program.inputs + program.outputs]
    assert specs == [((3, 5), dtype, strides) for strides in [(1, 3), (5, 1), (1, 3)]]
    for kind in np.asarray, torch.from_numpy, jnp.asarray:
        with jax.enable_x64(True):
            found = program(kind(z), kind(w))
        assert type(found) is type(kind(z))
        assert_close([np.asarray(found)], [expected])
    plain, lazy = torch.from_numpy(w), torch.from_numpy(w.conj()).conj()
    assert_close([program(torch.from_numpy(z), x).numpy() for x in (plain, lazy)], [expected] * 2)
    with pytest.raises(ongrain.RunError, match="compiled for complex"):
        program(z, w.real)


def test_constants_and_symbolic_sizes(run):
    z, w = numbers(6, 5), numbers(5, 1, seed=1).T
    shapes = jax.export.symbolic_args_specs([z, w], ["n, _", "_, _"])
    exported = jax.export.export(jax.jit(lambda z, w: (turned(z, w), z.prod(0), z)))(*shapes)
    assert_close(run(exported, z, constants={1: w}), [turned(z, w), z.prod(0), z])


@slow
def test_a_donated_argument_is_no_home_for_its_parts():
    z = numbers(4, 3)
    source = source_of(lambda z: (jnp.stack([z.imag, z.real], -1), z.at[1].set(1j)), z)
    given, expected = z.copy(), np.where(np.arange(4)[:, None] == 1, 1j, z)
    found = ongrain.compile(source, target="cpu", donate=[0])(given)
    assert found[1] is given
    assert_close(found, [np.stack([z.imag, z.real], -1), expected])


@slow
def test_jit_and_hlo():
    z, w = numbers(2, 3, 5)
    assert_close([ongrain.jit(turned, target="cpu")(z, w)], [turned(z, w)])
    text = jax.jit(lambda z, w: 2j * turned(z, w).reshape(5, 3).T).lower(z, w).compile().as_text()
    assert_close([ongrain.compile(text, target="cpu")(z, w)], [2j * turned(z, w).reshape(5, 3).T])
    unused = jax.jit(lambda z, w: w).lower(z, w[0, 0])
    assert ongrain.compile(unused, target="cpu")(z, w[0, 0]) == w[0, 0]


def test_what_is_refused():
    with pytest.raises(ongrain.CompileError, match="remainder is not supported on complex"):
        ongrain.compile(elementwise("remainder", numbers(3), 2), target="cpu")
