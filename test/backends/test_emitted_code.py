"""What the back ends emit: instructions, declarations, symbols and refusals."""

import re
import sys

import numpy as np
import pytest

from ongrain.compiler.backends import libdevice
from ongrain.compiler.backends.elementary import C_NAMES
from ongrain.compiler.backends.ptx import emit_ptx
from ongrain.compiler.simulator import simulate_ptx
from ongrain.dialects.context import mlir_context
from ongrain.dialects.support.mlir import ir
from ongrain.errors import CompileError

# Each thread reads 16 bytes, and swaps them with its mirror image through shared memory. It takes
# its last word from its neighbour, swaps that word's halves, and adds 1.5 to the low one.
EXCHANGE = """
gpu.module @k {
  llvm.mlir.global external @shared() {addr_space = 3 : i32, alignment = 16} : !llvm.array<0 x i8>
  gpu.func @k(%in: !llvm.ptr<1> {llvm.noalias, llvm.readonly, llvm.align = 16},
              %out: !llvm.ptr<1> {llvm.noalias, llvm.align = 16})
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %thread = gpu.thread_id x
    %i = arith.index_castui %thread : index to i32
    %zero = arith.constant 0 : i32
    %one = arith.constant 1 : i32
    %warp = arith.constant 32 : i32
    %last = arith.constant 63 : i32
    %swap = arith.constant 0x1032 : i32
    %step = arith.constant 1.5 : f16
    %shared = llvm.mlir.addressof @shared : !llvm.ptr<3>
    %from = llvm.getelementptr %in[%i] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, vector<4xi32>
    %loaded = llvm.load %from {alignment = 16} : !llvm.ptr<1> -> vector<4xi32>
    %own = llvm.getelementptr %shared[%i] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, vector<4xi32>
    llvm.store %loaded, %own {alignment = 16} : vector<4xi32>, !llvm.ptr<3>
    gpu.barrier
    %j = arith.subi %last, %i : i32
    %mirror = llvm.getelementptr %shared[%j] : (!llvm.ptr<3>, i32) -> !llvm.ptr<3>, vector<4xi32>
    %words = llvm.load %mirror {alignment = 16} : !llvm.ptr<3> -> vector<4xi32>
    %a = vector.extract %words[0] : i32 from vector<4xi32>
    %b = vector.extract %words[1] : i32 from vector<4xi32>
    %c = vector.extract %words[2] : i32 from vector<4xi32>
    %d = vector.extract %words[3] : i32 from vector<4xi32>
    %neighbour, %valid = gpu.shuffle xor %d, %one, %warp : i32
    %swapped = nvvm.prmt #nvvm.permute_mode<default> %swap, %neighbour, %zero : i32
    %pair = llvm.bitcast %swapped : i32 to vector<2xi16>
    %low = vector.extract %pair[0] : i16 from vector<2xi16>
    %high = vector.extract %pair[1] : i16 from vector<2xi16>
    %half = arith.bitcast %low : i16 to f16
    %sum = arith.addf %half, %step : f16
    %bits = arith.bitcast %sum : f16 to i16
    %new_pair = vector.from_elements %bits, %high : vector<2xi16>
    %new_word = vector.bitcast %new_pair : vector<2xi16> to vector<1xi32>
    %e = vector.extract %new_word[0] : i32 from vector<1xi32>
    %result = vector.from_elements %a, %b, %c, %e : vector<4xi32>
    %to = llvm.getelementptr %out[%i] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, vector<4xi32>
    llvm.store %result, %to {alignment = 16} : vector<4xi32>, !llvm.ptr<1>
    gpu.return
  }
}"""


def accesses(ptx):
    return re.findall(r"(?:ld|st)\.(?:global|shared)\S*", ptx)


def test_a_kernel_of_every_kind_of_op_runs(gpu):
    source = np.arange(64 * 8, dtype=np.float16).reshape(64, 8)
    result, expected = np.zeros_like(source), source[::-1].copy()
    expected[:, 6:] = expected[np.arange(64) ^ 1, :5:-1] + [1.5, 0]
    simulate_ptx(gpu.emit(EXCHANGE), "k", (1, 1, 1), (64, 1, 1), [source, result], 1024)
    np.testing.assert_array_equal(result, expected)


def test_declarations_and_access_widths(gpu, ptxas):
    ptx = gpu.emit(EXCHANGE)
    assert f".target {gpu.target.architecture}" in ptx
    assert ".extern .shared .align 16 .b8 shared[]" in ptx
    assert re.search(r"\.(maxntid|reqntid) 64\b", ptx)
    spaces = ["ld.global.nc", "st.shared", "ld.shared", "st.global"]
    assert [re.sub(r"\.(v4\.b32|v2\.b64)$", "", access) for access in accesses(ptx)] == spaces
    assert "0 bytes stack frame, 0 bytes spill stores" in ptxas(ptx)


@pytest.mark.parametrize(
    ("body", "instructions"),
    [
        ("%r = arith.divf %x, %y : f32", "div.rn.f32"),
        ("%c = arith.constant 8.0 : f32 %r = arith.divf %x, %c : f32", "mul.rn.f32"),
        ("%p = arith.mulf %x, %x : f32 %r = arith.addf %p, %y : f32", "mul.rn.f32 add.rn.f32"),
        ("%r = arith.maximumf %x, %y : f32", "max.NaN.f32"),
        ("%r = arith.minimumf %x, %y : f32", "min.NaN.f32"),
        ("%r = arith.maxnumf %x, %y : f32", "max.f32"),
        ("%r = math.sqrt %x : f32", "sqrt.rn.f32"),
        ("%r = math.rsqrt %x : f32", "sqrt.rn.f32 rcp.rn.f32"),
        ("%r = math.exp2 %x : f32", "ex2.approx.f32"),
    ],
)
def test_cheap_instructions(gpu, body, instructions):
    ptx = gpu.compile(body, {"x": "f32", "y": "f32"}, {"r": "f32"})
    assert re.findall(r"^\t(\S+\.f32)\s", ptx, re.MULTILINE) == instructions.split()


@pytest.mark.parametrize("type_", ["f16", "bf16", "f32", "f64"])
def test_ptxas_accepts_every_function_and_cast(gpu, ptxas, type_):
    binary = ["arith.addf", "arith.mulf", "arith.divf", "arith.maximumf", "arith.remf"]
    binary += ["math.powf", "math.atan2"]
    unary = [op for op in C_NAMES if op not in binary] + ["math.round", "math.rsqrt"]
    cases = [(f"{op} %x : {type_}", type_) for op in unary]
    cases += [(f"{op} %x, %y : {type_}", type_) for op in binary]
    cases += [(f"arith.fptosi %x : {type_} to {to}", to) for to in ("i8", "i64")]
    cases += [(f"arith.sitofp %n : i64 to {type_}", type_)]
    body = "\n".join(f"%r{n} = {text}" for n, (text, _) in enumerate(cases))
    outputs = {f"r{n}": result for n, (_, result) in enumerate(cases)}
    ptx = gpu.compile(body, {"x": type_, "y": type_, "n": "i64"}, outputs)
    assert "Used" in ptxas(ptx)


def test_a_kernel_may_take_the_most_pointers(gpu, ptxas):
    names = [f"x{n}" for n in range(gpu.target.max_buffers - 1)]
    ptx = gpu.compile(
        f"%r = math.absi %{names[-1]} : i32", dict.fromkeys(names, "i32"), {"r": "i32"}
    )
    assert ptx.count(".param .u64") == gpu.target.max_buffers
    assert "Used" in ptxas(ptx)


def test_floats_made_from_constants_cross_to_llvm(machine):
    body = """
      %word = arith.constant 0x3fc0000040200000 : i64
      %words = llvm.bitcast %word : i64 to vector<2xi32>
      %bits = vector.extract %words[1] : i32 from vector<2xi32>
      %float = llvm.bitcast %bits : i32 to f32
      %r = arith.mulf %x, %float : f32"""
    results = machine.run(body, {"x": ("f32", np.arange(5))}, {"r": "f32"})
    np.testing.assert_array_equal(results["r"], np.arange(5) * 1.5)


@pytest.mark.parametrize("type_", ["f16", "bf16"])
@pytest.mark.parametrize("counter", ["i32", "i64"])
def test_a_loop_carries_a_half(machine, type_, counter):
    body = f"""
      %from = arith.constant 0 : {counter}
      %by = arith.constant 1 : {counter}
      %r = scf.for %k = %from to %n step %by iter_args(%sum = %x) -> {type_} : {counter} {{
        %next = arith.addf %sum, %x : {type_}
        scf.yield %next : {type_}
      }}"""
    x, n = np.arange(11) - 3.5, np.arange(11) % 7
    results = machine.run(body, {"x": (type_, x), "n": (counter, n)}, {"r": type_})
    np.testing.assert_array_equal(results["r"].astype(float), x * (n + 1))


def test_the_same_input_gives_the_same_code(machine):
    def code(op):
        return machine.compile(f"%r = {op} %x : f32", {"x": "f32"}, {"r": "f32"})

    first = code("math.sin")
    assert code("math.tanh") != first
    assert code("math.sin") == first


def test_the_input_is_left_as_it_was(gpu):
    with mlir_context():
        module = ir.Module.parse(EXCHANGE.replace("arith.addf", "arith.maximumf"))
        before = str(module)
        emit_ptx(module.body.operations[0], gpu.target)
        assert str(module) == before


def test_an_op_without_a_lowering_is_refused_at_its_location(machine):
    body = """
      %tensor = tensor.from_elements %x : tensor<1xi32> loc("model.mlir":3:7)
      %at = arith.index_cast %x : i32 to index
      %r = tensor.extract %tensor[%at] : tensor<1xi32>"""
    with pytest.raises(CompileError, match=r"model.mlir:3:7: .*'tensor.from_elements' has no"):
        machine.compile(body, {"x": "i32"}, {"r": "i32"})


def test_only_elementary_functions_need_libdevice(gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    libdevice._library.cache_clear()
    libdevice._excerpt.cache_clear()
    for op in ("math.sqrt", "math.rsqrt", "math.floor", "math.absf"):
        assert ".entry k" in gpu.compile(f"%r = {op} %x : f32", {"x": "f32"}, {"r": "f32"})
    with pytest.raises(CompileError, match=r"(?s)cannot find libdevice.*pip install"):
        gpu.compile("%r = math.exp %x : f32", {"x": "f32"}, {"r": "f32"})


@pytest.mark.parametrize("type_", ["f16", "bf16", "f32"])
def test_cpu_arithmetic_calls_nothing(cpu, type_):
    body = f"%r = arith.addf %x, %y : {type_}"
    assembly, _ = cpu.compile(body, {"x": type_, "y": type_}, {"r": type_})
    assert re.search(r"add[ps]s|fadd", assembly)
    assert not re.search(r"__(trunc|extend)", assembly)
