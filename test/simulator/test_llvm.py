"""Whatever LLVM's NVPTX back end selects for vectors of each type, against NumPy."""

import llvmlite.binding as llvm
import ml_dtypes
import numpy as np
import pytest

from ongrain.compiler.simulator import simulate_ptx

INTEGERS = {f"i{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)}
FLOATS = {"half": np.float16, "bfloat": ml_dtypes.bfloat16, "float": "f4", "double": "f8"}
TYPES = {name: np.dtype(dtype) for name, dtype in (INTEGERS | FLOATS).items()}


def unsigned(a):
    return a.view(f"u{a.itemsize}")


def call(name, arity):
    return f"%r = call T @llvm.{name}({', '.join(['T %a', 'T %b'][:arity])})"


# Each sets %r from %a and %b, which are vectors of type T.
ON_INTEGERS = {
    "%r = mul T %a, %b": np.multiply,
    "%r = sub T %a, %b": np.subtract,
    "%r = srem T %a, %b": np.fmod,
    "%r = udiv T %a, %b": lambda a, b: unsigned(a) // unsigned(b),
    "%r = srem T %a, splat (E 7)": lambda a, b: np.fmod(a, 7),
    "%r = udiv T %a, splat (E 49)": lambda a, b: unsigned(a) // 49,
    "%n = and T %b, splat (E 7)\n%r = ashr T %a, %n": lambda a, b: a >> (b & 7),
    "%p = icmp ult T %a, %b\n%r = sext <4 x i1> %p to T": lambda a, b: (
        -1 * (unsigned(a) < unsigned(b))
    ),
    "%r = shufflevector T %a, T %b, <4 x i32> <i32 1, i32 2, i32 7, i32 0>": lambda a, b: np.hstack(
        [a, b]
    )[:, [1, 2, 7, 0]],
    "%f = sitofp T %a to <4 x double>\n%h = fmul <4 x double> %f, splat (double 0.25)\n"
    "%r = fptosi <4 x double> %h to T": lambda a, b: a * 0.25,
    call("smax", 2): np.maximum,
    call("ctpop", 1): lambda a, b: np.bitwise_count(unsigned(a)),
    call("usub.sat", 2): lambda a, b: np.maximum(unsigned(a), unsigned(b)) - unsigned(b),
}
ON_FLOATS = {
    "%r = fsub T %a, %b": np.subtract,
    "%r = fmul T %a, %b": np.multiply,
    "%r = fdiv T %a, %b": np.divide,
    "%r = fneg T %a": lambda a, b: -a,
    "%p = fcmp ugt T %a, %b\n%r = select <4 x i1> %p, T %a, T %b": lambda a, b: np.where(
        a <= b, b, a
    ),
    "%p = fcmp uno T %a, %b\n%r = uitofp <4 x i1> %p to T": lambda a, b: np.isnan(a),
    call("maximum", 2): np.maximum,
    call("minnum", 2): np.fmin,
    call("copysign", 2): np.copysign,
    call("floor", 1): lambda a, b: np.floor(a),
    call("roundeven", 1): lambda a, b: np.rint(a),
    call("sqrt", 1): lambda a, b: np.sqrt(a),
}


def to_ptx(element, statements, arch):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    functions = "".join(
        f"""define ptx_kernel void @k{index}(ptr %out, ptr %x, ptr %y) {{
            %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
            %pr = getelementptr T, ptr %out, i32 %t
            %pa = getelementptr T, ptr %x, i32 %t
            %pb = getelementptr T, ptr %y, i32 %t
            %a = load T, ptr %pa
            %b = load T, ptr %pb
            {statement}
            store T %r, ptr %pr
            ret void
        }}"""
        for index, statement in enumerate(statements)
    )
    module = llvm.parse_assembly(functions.replace("T", "<4 x E>").replace("E", element))
    target = llvm.Target.from_triple("nvptx64-nvidia-cuda")
    return target.create_target_machine(arch, "+ptx80", opt=3).emit_assembly(module)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("element", TYPES)
@np.errstate(all="ignore")
def test_vector_operations(element, arch):
    dtype, rng = TYPES[element], np.random.default_rng(0)
    if element in INTEGERS:
        cases, (a, b) = (
            ON_INTEGERS,
            rng.integers(0, 256, (2, 50, 4 * dtype.itemsize), "u1").view(dtype),
        )
        b[b == 0] = 1
    else:
        cases, (a, b) = ON_FLOATS, rng.normal(scale=20, size=(2, 50, 4)).astype(dtype)
        a[0] = [np.nan, np.inf, -0.0, 2.5]
    ptx = to_ptx(element, cases, arch)
    for index, (statement, function) in enumerate(cases.items()):
        out = np.zeros_like(a)
        simulate_ptx(ptx, f"k{index}", 1, len(a), [out, a, b])
        expected, wide = function(a, b).astype(dtype), "i8" if element in INTEGERS else "f8"
        np.testing.assert_array_equal(out.astype(wide), expected.astype(wide), statement)
