"""A pipelined product, a transpose, a reduction and a gather in Triton, compiled with no GPU.

Regenerate with: pip install triton==3.9.0; python triton_kernels.py
"""

import re
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource


@triton.jit
def product(d, a, b, m, n, k, DEPTH: tl.constexpr, B_IS_TRANSPOSED: tl.constexpr):
    rows = tl.program_id(1) * 64 + tl.arange(0, 64)[:, None]
    columns = tl.program_id(0) * 32 + tl.arange(0, 32)[None, :]
    total = tl.zeros((64, 32), d.dtype.element_ty)
    for start in range(0, k, DEPTH):
        at = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * k + at[None, :], (rows < m) & (at[None, :] < k), 0)
        offsets = columns * k + at[:, None] if B_IS_TRANSPOSED else at[:, None] * n + columns
        right = tl.load(b + offsets, (at[:, None] < k) & (columns < n), 0)
        total = tl.dot(left, right, total, out_dtype=total.dtype)
    tl.store(d + rows * n + columns, total, (rows < m) & (columns < n))


@triton.jit
def transpose(d, a, m, n):
    rows, columns = (
        tl.program_id(1) * 32 + tl.arange(0, 32),
        tl.program_id(0) * 32 + tl.arange(0, 32),
    )
    tile = tl.load(a + rows[:, None] * n + columns, (rows[:, None] < m) & (columns < n))
    tl.store(d + columns[:, None] * m + rows, tl.trans(tile), (columns[:, None] < n) & (rows < m))


@triton.jit
def reduce(d, a, n):
    """Each row's sum, and the place of its greatest element."""
    row, at = tl.program_id(0), tl.arange(0, 256)
    values = tl.load(a + row * n + at, at < n, 0)
    tl.store(d + 2 * row, tl.sum(values))
    tl.store(d + 2 * row + 1, tl.argmax(values, 0))


@triton.jit
def pick(d, a, places):
    """Each row stays within a warp, so Triton shuffles."""
    at = tl.arange(0, 4)[:, None] * 32 + tl.arange(0, 32)
    tl.store(d + at, tl.gather(tl.load(a + at), tl.load(places + at), 1))


def write(name, kernel, types, aligned="", **constants):
    """`aligned` names the arguments that are multiples of 16."""
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    multiples = {(kernel.arg_names.index(each),): [["tt.divisibility", 16]] for each in aligned}
    source = ASTSource(kernel, signature, constants, multiples)
    compiled = triton.compile(source, GPUTarget("cuda", 80, 32), {"num_stages": 3})
    code = re.sub(r"(?m)^\s*\.loc\s.*\n|[ \t]*//.*", "", compiled.asm["ptx"].split("\t.file")[0])
    heading = f"// Triton {triton.__version__}; {compiled.metadata.shared} bytes of shared memory\n"
    Path(__file__).with_name(f"triton_{name}.ptx").write_text(heading + re.sub(r"\n+", "\n", code))


def write_product(name, factor, total, depth, b_is_transposed):
    types = [f"*{total}", f"*{factor}", f"*{factor}", "i32", "i32", "i32"]
    write(name, product, types, "dabnk", DEPTH=depth, B_IS_TRANSPOSED=b_is_transposed)


if __name__ == "__main__":
    write_product("halves", "fp16", "fp32", 32, False)
    write_product("tensor_floats", "fp32", "fp32", 16, False)
    write_product("bytes", "i8", "i32", 64, True)
    write("transpose", transpose, ["*i16", "*i16", "i32", "i32"], "damn")
    write("reduce", reduce, ["*i32", "*i32", "i32"])
    write("pick", pick, ["*i32"] * 3)
