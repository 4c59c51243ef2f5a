"""Small kernels in the form that the lowering passes write, and machines to run them on."""

import ctypes
import subprocess

import numpy as np
import pytest

from ongrain.compiler.backends.cpu import emit_object
from ongrain.compiler.backends.ptx import emit_ptx
from ongrain.compiler.runtime.library import Library
from ongrain.compiler.simulator import simulate_ptx
from ongrain.dialects.context import mlir_context
from ongrain.dialects.support.elements import DTYPES
from ongrain.dialects.support.mlir import ir
from ongrain.dialects.targets import find_target
from ongrain.passes.arithmetic.legalize_arithmetic import LegalizeArithmetic

from ..end_to_end.ptxas import find_ptxas

BLOCK = 128


def word(type_):
    return f"i{8 * DTYPES[type_].itemsize}"


def cast(source, source_type, type_):
    """Between an element and the word that holds it in memory."""
    name = "bitcast"
    if "index" in (source_type, type_):
        name = "index_cast"
    elif "i1" in (source_type, type_):
        name = "trunci" if type_ == "i1" else "extui"
    return f"arith.{name} {source} : {source_type} to {type_}"


def element_lines(body, inputs, outputs):
    """Loads element %i of each input, runs the body, and stores element %i of each output."""
    addresses, loads, stores = [], [], []
    for name, type_ in (inputs | outputs).items():
        stored = word(type_)
        addresses.append(
            f"%{name}_at = llvm.getelementptr %{name}_base[%i] : (PTR, i32) -> PTR, {stored}"
        )
        if name in inputs:
            loads.append(f"%{name}_word = llvm.load %{name}_at : PTR -> {stored}")
            loads.append(f"%{name} = {cast(f'%{name}_word', stored, type_)}")
        else:
            stores.append(f"%{name}_word = {cast(f'%{name}', type_, stored)}")
            stores.append(f"llvm.store %{name}_word, %{name}_at : {stored}, PTR")
    return "\n".join([*addresses, *loads, body, *stores])


def gpu_source(lines, names):
    parameters = ", ".join(f"%{name}_base: PTR {{llvm.noalias}}" for name in names)
    return f"""
      gpu.module @k {{
        gpu.func @k({parameters}) kernel {{
          %thread = gpu.thread_id x
          %block = gpu.block_id x
          %size = arith.constant {BLOCK} : index
          %first = arith.muli %block, %size : index
          %position = arith.addi %first, %thread : index
          %i = arith.index_castui %position : index to i32
          {lines}
          gpu.return
        }}
      }}""".replace("PTR", "!llvm.ptr<1>")


def cpu_source(lines, names, count):
    bases = "\n".join(
        f"%{name}_slot = llvm.getelementptr %pointers[{position}] : (PTR) -> PTR, PTR\n"
        f"%{name}_base = llvm.load %{name}_slot : PTR -> PTR"
        for position, name in enumerate(names)
    )
    return f"""
      module @k {{
        func.func @k(%pointers: PTR) {{
          {bases}
          %first = arith.constant 0 : i32
          %count = arith.constant {count} : i32
          %step = arith.constant 1 : i32
          scf.for %i = %first to %count step %step : i32 {{
            {lines}
          }}
          return
        }}
      }}""".replace("PTR", "!llvm.ptr")


class Machine:
    def __init__(self, name):
        self.target = find_target(name)

    def emit(self, source):
        with mlir_context():
            module = ir.Module.parse(f"module {{ {source} }}")
            LegalizeArithmetic().run(module)
            module.operation.verify()
            kernel = module.body.operations[0]
            return (
                emit_ptx(kernel, self.target)
                if self.target.is_gpu
                else emit_object(kernel, self.target.cpu)
            )

    def compile(self, body, inputs, outputs, count=1024):
        """`inputs` and `outputs` give the type of each value that the body reads or defines."""
        lines, names = element_lines(body, inputs, outputs), [*inputs, *outputs]
        on_gpu = self.target.is_gpu
        return self.emit(gpu_source(lines, names) if on_gpu else cpu_source(lines, names, count))

    def run(self, body, inputs, outputs):
        """Runs the body on each element. An input is a type and an array."""
        count = len(next(iter(inputs.values()))[1])
        padded = -(-count // BLOCK) * BLOCK
        types = {name: type_ for name, (type_, _) in inputs.items()}
        code = self.compile(body, types, outputs, padded)
        arguments = [np.resize(array, padded).astype(DTYPES[t]) for t, array in inputs.values()]
        results = {name: np.zeros(padded, DTYPES[type_]) for name, type_ in outputs.items()}
        arrays = [*arguments, *results.values()]
        if self.target.is_gpu:
            simulate_ptx(code, "k", (padded // BLOCK, 1, 1), (BLOCK, 1, 1), arrays)
        else:
            call_object(code[1], arrays)
        return {name: result[:count] for name, result in results.items()}


def call_object(machine_code, arrays):
    library = Library([(machine_code, ["k"])])
    pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library["k"])(pointers)


@pytest.fixture(params=["cpu", "cuda:sm_80", "cuda:sm_90"])
def machine(request):
    with np.errstate(all="ignore"):
        yield Machine(request.param)


@pytest.fixture(params=["cuda:sm_80", "cuda:sm_90"])
def gpu(request):
    return Machine(request.param)


@pytest.fixture
def cpu():
    return Machine("cpu")


@pytest.fixture
def ptxas(gpu, tmp_path):
    """Assembles PTX, and returns what ptxas says of its resources."""
    if not find_ptxas():
        pytest.skip("ptxas is neither in the nvidia-cuda-nvcc wheel nor on PATH")

    def assemble(ptx):
        (tmp_path / "k.ptx").write_text(ptx)
        command = [find_ptxas(), "-v", f"-arch={gpu.target.architecture}", "k.ptx", "-o", "k.cubin"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stderr

    return assemble
