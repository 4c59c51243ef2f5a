"""JAX's harnesses with complex numbers or FFTs, from which StableHLO's test programs are made.

Those programs hold recorded results. Here the results are XLA:CPU's, but for elementary functions,
where XLA may be thousands of ULP off, they are mpmath's.
"""

from functools import partial

import numpy as np
import pytest

import ongrain

from .checks import CHECKS

jax, mpmath, _ = map(pytest.importorskip, ("jax", "mpmath", "absl"))
with jax.enable_x64(True):  # Without it there are no harnesses of complex128.
    from jax._src.internal_test_util.test_harnesses import all_harnesses

FUNCTIONS = {
    **{name: getattr(mpmath, name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "sign")},
    **{
        name: getattr(mpmath, name)
        for stem in ("sin", "cos", "tan")
        for name in (stem, f"{stem}h", f"a{stem}", f"a{stem}h")
    },
    "logistic": lambda z: 1 / (1 + mpmath.exp(-z)),
    "pow": mpmath.power,
    "rsqrt": lambda z: 1 / mpmath.sqrt(z),
}
ARITHMETIC = {
    *("abs", "div", "mul", "integer_pow", "cumsum", "cumprod", "scatter_add", "scatter_mul"),
    *("reduce", "reduce_sum", "reduce_prod", "reduce_window_add", "reduce_window_mul"),
}
CANCELLING = {"cholesky", "conv_general_dilated", "dot_general", "fft", "triangular_solve"}
CANCELLING.add("logistic")  # JAX writes it as 1 / (1 + exp(-z)), and each op rounds.
SOLVERS = "eig", "eigh", "lu", "qr", "svd"
QUICK = "conj", "gather", "mul", "reduce_prod"

COMPLEX = [
    harness
    for harness in all_harnesses
    if "complex" in harness.fullname or harness.group_name in ("conj", "eig", "fft")
]


def first_of(group):
    return next(harness for harness in COMPLEX if harness.group_name == group)


def cases():
    """The simulator gets a sample, in which each group is."""
    quick = list(map(first_of, QUICK))
    for number, harness in enumerate(h for h in COMPLEX if h.group_name not in SOLVERS):
        is_sampled = number % 11 == 0 or harness is first_of(harness.group_name)
        for where in "cpu", "gpu", *["simulator"] * is_sampled:
            marks = [pytest.mark.slow] * (where != "cpu" or harness not in quick)
            marks += [pytest.mark.gpu] * (where == "gpu")
            yield pytest.param(where, harness, id=f"{where}-{harness.fullname}", marks=marks)


@pytest.fixture(autouse=True)
def _on_a_cpu_in_64_bits():
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        yield


def lowered(harness, platform):
    inputs = list(map(np.asarray, harness.dyn_args_maker(np.random.RandomState(0))))
    traced = jax.jit(harness.dyn_fun, keep_unused=True).trace(*inputs)
    return traced.lower(lowering_platforms=(platform,)), inputs


def expected_of(harness, inputs):
    if inputs and (function := FUNCTIONS.get(harness.group_name)):
        with mpmath.workprec(160):
            return [np.vectorize(partial(_in_mpmath, function), [harness.dtype])(*inputs)]
    if harness.params.get("preferred_element_type") == np.complex128:
        inputs = [x.astype(np.complex128) for x in inputs]  # XLA would widen only the result.
    return list(map(np.asarray, jax.tree.leaves(jax.jit(harness.dyn_fun)(*inputs))))


def _in_mpmath(function, *numbers):
    return complex(function(*(mpmath.mpc(complex(z)) for z in numbers)))


def parts(z):
    return np.stack([z.real, z.imag]) if np.iscomplexobj(z) else z


def wrong(check, actual, expected):
    with np.errstate(invalid="ignore"):
        return np.count_nonzero(~CHECKS[check](parts(actual), parts(expected)))


@pytest.mark.parametrize(("run", "harness"), list(cases()), indirect=["run"])
def test_harness(run, harness):
    program, inputs = lowered(harness, "tpu")  # For a CPU, some ops become calls of libraries.
    found, group, misses = run(program.as_text(), *inputs), harness.group_name, 0
    for actual, expected in zip(found, expected_of(harness, inputs), strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        if group == "cholesky":  # StableHLO leaves the other triangle open.
            actual, expected = np.tril(actual), np.tril(expected)
        if group in CANCELLING:
            assert not wrong("expect_almost_eq", actual, expected)
            misses += wrong("expect_close", actual, expected)
            if group == "cholesky":  # A factor's own error grows with the condition number.
                actual, expected = (x @ x.conj().swapaxes(-1, -2) for x in (actual, expected))
            unit = np.spacing(abs(expected).max(initial=0))
            assert abs(actual - expected).max(initial=0) <= 16 * unit
        else:
            rounds = group in FUNCTIONS or group in ARITHMETIC
            assert not wrong("expect_close" if rounds else "expect_eq", actual, expected)
    if misses:
        pytest.xfail("a part in which rounded terms cancel is more than 3 ULP off")


@pytest.mark.slow
@pytest.mark.parametrize(
    "harness", [h for h in COMPLEX if h.group_name in SOLVERS], ids=lambda h: h.fullname
)
def test_solvers_give_what_jax_does(harness):
    inputs = list(map(np.asarray, harness.dyn_args_maker(np.random.RandomState(0))))
    try:
        expected = expected_of(harness, inputs)
    except (NotImplementedError, TypeError) as failure:
        pytest.skip(f"JAX has no such solver: {failure}")
    found = jax.tree.leaves(ongrain.jit(harness.dyn_fun, target="cpu")(*inputs))
    for actual, wanted in zip(found, expected, strict=True):
        assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
        assert not wrong("expect_close", np.asarray(actual), wanted)
