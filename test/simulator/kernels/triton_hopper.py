"""Products, attention and copies in Triton, for sm_90a.

Regenerate with: python rebuild.py triton_hopper
"""

import json

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait
from triton_kernels import product as pointer_product


@triton.jit
def tile_of(matrix, side, at, IS_ALONG_K: tl.constexpr):
    return matrix.load([side, at]) if IS_ALONG_K else matrix.load([at, side]).T


@triton.jit
def product(d, a, b, k, DEPTH: tl.constexpr, A_ALONG_K: tl.constexpr, B_ALONG_K: tl.constexpr):
    row, column = tl.program_id(1) * d.block_shape[0], tl.program_id(0) * d.block_shape[1]
    total = tl.zeros(d.block_shape, tl.int32 if d.dtype == tl.int32 else tl.float32)
    gdc_wait()
    for at in range(0, k, DEPTH):
        left, right = tile_of(a, row, at, A_ALONG_K), tile_of(b, column, at, B_ALONG_K)
        total = tl.dot(left, right.T, total, out_dtype=total.dtype)
    gdc_launch_dependents()
    d.store([row, column], total.to(d.dtype))


@triton.jit
def attention(d, q, k, v, length, V_ALONG_K: tl.constexpr):
    """The weights are an operand in registers."""
    row = tl.program_id(0) * 64
    query, total = q.load([row, 0]), tl.zeros((64, 32), tl.float32)
    most, mass = tl.full((64,), -float("inf"), tl.float32), tl.zeros((64,), tl.float32)
    for at in range(0, length, 32):
        scores = tl.dot(query, k.load([at, 0]).T)
        greater = tl.maximum(most, tl.max(scores, 1))
        weights, shrink = tl.exp2(scores - greater[:, None]), tl.exp2(most - greater)
        values = tile_of(v, 0, at, V_ALONG_K).T
        total = tl.dot(weights.to(v.dtype), values, total * shrink[:, None])
        most, mass = greater, mass * shrink + tl.sum(weights, 1)
    d.store([row, 0], (total / mass[:, None]).to(d.dtype))


@triton.jit
def boxes(d, a, b, c, x, y, z):
    """The sum of three boxes, of ranks 3, 4 and 5."""
    total = a.load([1, y, x]).reshape(8, 64) + b.load([y, 2, z, x]).reshape(8, 64)
    total += c.load([1, z, y, 2, x]).reshape(8, 64)
    tl.store(d + tl.arange(0, 8)[:, None] * 64 + tl.arange(0, 64), total)


def compile_(name, kernel, types, aligned="", warps=4, **constants):
    signature = dict(zip(kernel.arg_names, types + ["constexpr"] * len(constants), strict=True))
    multiples = {(kernel.arg_names.index(each),): [["tt.divisibility", 16]] for each in aligned}
    source = ASTSource(kernel, signature, constants, multiples)
    made = triton.compile(source, GPUTarget("cuda", 90, 32), {"num_stages": 3, "num_warps": warps})
    maps = [
        {"box": each["block_size"], "swizzle": each["swizzle"] and 16 << each["swizzle"]}
        for each in made.metadata.tensordesc_meta or ()
    ]
    launch = {"block": 32 * made.metadata.num_warps, "shared": made.metadata.shared, "maps": maps}
    return name, f"// {kernel.__name__}: {json.dumps(launch)}\n", made.asm["ptx"]


def described(element, *box):
    return f"tensordesc<{element}{list(box)}>"


def compile_product(name, factor, total, tile, a_along_k=True, b_along_k=True):
    m, n, k = tile
    types = [described(total, m, n)]
    for side, is_along_k in (m, a_along_k), (n, b_along_k):
        types.append(described(factor, *((side, k) if is_along_k else (k, side))))
    constants = {"DEPTH": k, "A_ALONG_K": a_along_k, "B_ALONG_K": b_along_k}
    return compile_(name, product, [*types, "i32"], warps=m // 16, **constants)


def compiled():
    yield compile_product("wide", "bf16", "bf16", (128, 256, 64), b_along_k=False)
    yield compile_product("turned", "fp16", "fp16", (128, 128, 32), False, False)
    yield compile_product("short", "bf16", "fp32", (64, 64, 32), a_along_k=False)
    yield compile_product("shortest", "fp16", "fp16", (64, 16, 16))
    yield compile_product("tensor_floats", "fp32", "fp32", (64, 16, 32))
    yield compile_product("bytes", "i8", "i32", (64, 16, 64))
    yield compile_product("small_floats", "fp8e4nv", "fp32", (64, 16, 128))
    pointers = ["*fp32", "*fp16", "*fp16", "i32", "i32", "i32"]
    yield compile_("pointers", pointer_product, pointers, "dabnk", DEPTH=32, B_IS_TRANSPOSED=False)
    for name, element in ("attention", "fp16"), ("attention_turned", "bf16"):
        rows = [described(element, count, 32) for count in (64, 64, 32, 32)]
        yield compile_(name, attention, [*rows, "i32"], V_ALONG_K=element == "bf16")
    shapes = (1, 8, 64), (8, 1, 1, 64), (1, 1, 8, 1, 64)
    yield compile_("boxes", boxes, ["*i16", *(described("i16", *s) for s in shapes), *["i32"] * 3])
