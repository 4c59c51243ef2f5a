"""An approximate instruction is often wrong, and never by more than the ISA allows."""

import numpy as np
import pytest

from ongrain import simulate_ptx

KERNEL = """.version 8.0 .target sm_90 .address_size 64
.visible .entry k(.param .u64 data) {
  .reg .b64 %at, %offset; .reg .b32 %t; .reg .f32 %x;
  ld.param.u64 %at, [data]; mov.u32 %t, %tid.x; mul.wide.u32 %offset, %t, 4;
  add.s64 %at, %at, %offset; ld.global.f32 %x, [%at]; INSTRUCTION; st.global.f32 [%at], %x; ret;
}"""


def applied(instruction, x):
    data = x.copy()
    simulate_ptx(KERNEL.replace("INSTRUCTION", instruction), "k", 1, len(x), [data])
    return data


@pytest.mark.parametrize(
    ("instruction", "function", "bound"),
    [
        ("rcp.approx.f32 %x, %x", np.reciprocal, 2**-23),
        ("sqrt.approx.f32 %x, %x", np.sqrt, 2**-23),
        ("rsqrt.approx.f32 %x, %x", lambda x: x**-0.5, 2**-22.9),
        ("ex2.approx.f32 %x, %x", np.exp2, 2**-22),
        ("lg2.approx.f32 %x, %x", np.log2, 2**-22),
        ("sin.approx.f32 %x, %x", np.sin, 2**-20.5),
        ("cos.approx.f32 %x, %x", np.cos, 2**-20.5),
        ("tanh.approx.f32 %x, %x", np.tanh, 2**-11),
        ("div.full.f32 %x, 3.0, %x", lambda x: 3 / x, 2**-22),
        ("div.approx.f32 %x, 3.0, %x", lambda x: 3 / x, 2**-22),
    ],
)
def test_the_error_is_there_and_within_its_bound(instruction, function, bound):
    x = np.linspace(0.01, 3, 1000, dtype=np.float32)
    actual, exact = applied(instruction, x), function(x.astype(np.float64))
    np.testing.assert_allclose(actual, exact, rtol=bound)
    assert (actual != exact.astype(np.float32)).mean() > 0.1


def test_an_approximate_quotient_misses_whole_numbers():
    x = np.array([40, 41], np.float32)
    assert np.floor(applied("div.full.f32 %x, %x, %x", x)).tolist() == [1, 0]
    assert np.floor(applied("div.rn.f32 %x, %x, %x", x)).tolist() == [1, 1]
