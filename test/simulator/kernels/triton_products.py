"""A pipelined product in Triton, compiled for sm_80 in three element types. It needs no GPU.

Regenerate with: python triton_products.py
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


def write(name, factor, total, depth, b_is_transposed):
    signature = {"d": f"*{total}", "a": f"*{factor}", "b": f"*{factor}"}
    constants = {"DEPTH": depth, "B_IS_TRANSPOSED": b_is_transposed}
    signature |= dict.fromkeys("mnk", "i32") | dict.fromkeys(constants, "constexpr")
    multiples = {(position,): [["tt.divisibility", 16]] for position in (0, 1, 2, 4, 5)}
    source = ASTSource(product, signature, constants, multiples)
    compiled = triton.compile(source, GPUTarget("cuda", 80, 32), {"num_stages": 3})
    code = re.sub(r"(?m)^\s*\.loc\s.*\n|[ \t]*//.*", "", compiled.asm["ptx"].split("\t.file")[0])
    heading = f"// Triton {triton.__version__}; {compiled.metadata.shared} bytes of shared memory\n"
    Path(__file__).with_name(f"triton_{name}.ptx").write_text(heading + re.sub(r"\n+", "\n", code))


if __name__ == "__main__":
    write("halves", "fp16", "fp32", 32, False)
    write("tensor_floats", "fp32", "fp32", 16, False)
    write("bytes", "i8", "i32", 64, True)
