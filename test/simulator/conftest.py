import functools
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def ptx():
    """The text of kernels/NAME.ptx, which nvcc made from kernels/NAME.cu."""
    return functools.cache(lambda name: (Path(__file__).parent / f"kernels/{name}.ptx").read_text())


@pytest.fixture(scope="session")
def kernel():
    """Wraps statements in a kernel `k` of two pointers, %a and %b. The body starts on line 10."""

    def wrap(body, declarations="", directives=""):
        return f""".version 8.1
            .target sm_90
            .address_size 64
            {declarations}
            .visible .entry k(.param .u64 a, .param .u64 b) {directives} {{
            .reg .pred %p<9>; .reg .b16 %h<9>; .reg .b32 %r<9>, %t; .reg .b64 %d<9>, %a, %b;
            ld.param.u64 %a, [a];
            ld.param.u64 %b, [b];
            mov.u32 %t, %tid.x;
            {body}
        }}"""

    return wrap
