"""What both back ends do: from a kernel's MLIR to an optimized LLVM module.

MLIR's wheel has only the host's code generator, so the IR crosses as text to llvmlite's LLVM.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import llvmlite.binding as binding
import numpy as np

from ...dialects.support.diagnostics import error_at
from ...dialects.support.elements import dtype_of, integer
from ...dialects.support.mlir import ir, llvm
from ...dialects.support.ops import create
from ...passes.arithmetic.arith import scalar_type
from ...passes.arithmetic.scalar import Scalar, apply_rule, ops_in
from ...passes.support.upstream import run_upstream

_CONSTANTS = ("llvm.mlir.constant", "llvm.mlir.poison", "llvm.mlir.undef", "llvm.mlir.zero")


@contextmanager
def private_copy(kernel: ir.OpView) -> Iterator[ir.Operation]:
    """A copy of a kernel's module to lower in place, alone in a module that passes can run on."""
    with kernel.context, kernel.location:
        holder = ir.Module.create()
        yield kernel.operation.clone(ir.InsertionPoint(holder.body)).operation


def lower(kernel: ir.Operation, *target_passes: str) -> None:
    """Takes a private copy to the llvm dialect, with these passes for the ops of its target."""
    try:
        kernel.verify()  # The passes may crash on invalid IR.
    except ir.MLIRError as failure:  # As it is, it would count as a fault of the source.
        raise AssertionError(f"a kernel is not valid: {failure}") from None
    run_upstream(
        kernel.parent,
        "arith-expand",
        "convert-scf-to-cf",
        "convert-math-to-llvm",
        "convert-arith-to-llvm",
        *target_passes,
        "convert-to-llvm",
        "reconcile-unrealized-casts",
        "cse",
    )


def translate(kernel: ir.Operation) -> str:
    """LLVM's IR for a lowered kernel."""
    ops = ops_in(kernel)
    for op in ops:
        if not op.name.startswith(("llvm.", "nvvm.")):
            # The translation would crash on it.
            raise error_at(
                op,
                f"'{op.name}' has no lowering to machine code for these types",
                hint="write it with other ops; docs/numerics.md lists what is supported",
            )
    _hide_float_constants(ops)
    return str(llvm.translate_module_to_llvmir(kernel))


def float_bits(attribute: ir.Attribute) -> ir.Attribute:
    """The bits of a float, or of a vector of floats, as integers of the same width."""
    if isinstance(attribute, ir.DenseElementsAttr):
        width = attribute.type.element_type.width
        type = ir.VectorType.get(attribute.type.shape, integer(width))
        if attribute.is_splat:
            return ir.DenseElementsAttr.get_splat(type, float_bits(attribute.get_splat_value()))
        return ir.DenseElementsAttr.get(np.array(attribute).view(f"i{width // 8}"), type=type)
    dtype = dtype_of(attribute.type)
    # MLIR prints a NaN as its bits. A Python float would not keep them all.
    text = str(attribute).partition(" ")[0]
    if text.startswith("0x"):
        bits = np.array(int(text, 16), f"u{dtype.itemsize}")
    else:
        bits = np.array(attribute.value, dtype)
    return ir.IntegerAttr.get(integer(attribute.type.width), int(bits.view(f"i{dtype.itemsize}")))


def _hide_float_constants(ops: list[ir.Operation]) -> None:
    """MLIR's LLVM prints float constants in a form that llvmlite's older one rejects.

    So each becomes a bitcast of an integer. The translation folds any op on constants, which could
    make a float again, unless an operand is frozen. The optimizer sees through all of this.
    """
    constants: set[ir.Value] = set()
    for op in ops:
        operands = op.operands
        if op.name == "llvm.mlir.constant" and _is_float(op.result.type):
            apply_rule(op, _from_frozen_bits)
        elif op.name in _CONSTANTS:
            constants.add(op.result)
        elif operands and op.results and all(operand in constants for operand in operands):
            with ir.InsertionPoint(op), op.location:
                operands[0] = Scalar(operands[0]).apply("llvm.freeze").value


def _is_float(type: ir.Type) -> bool:
    return isinstance(scalar_type(type), ir.FloatType)


def _from_frozen_bits(op: ir.Operation) -> Scalar:
    bits = float_bits(op.attributes["value"])
    constant = Scalar(create(op.name, [], [bits.type], value=bits).result)
    return constant.apply("llvm.freeze").apply("llvm.bitcast", to=scalar_type(op.result.type))


@contextmanager
def parsed(
    text: str, machine: binding.TargetMachine
) -> Iterator[tuple[binding.ModuleRef, binding.ContextRef]]:
    """The module in a context of its own, so that nothing leaks into the next compile."""
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        yield module, context


def optimize(
    module: binding.ModuleRef, machine: binding.TargetMachine, unroll: bool = True
) -> None:
    """Kernels come with their vectors already made."""
    options = binding.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = options.slp_vectorization = False
    options.loop_unrolling = unroll
    builder = binding.create_pass_builder(machine, options)
    run_once(builder.getModulePassManager(), module, builder)


def run_once(
    passes: binding.ModulePassManager, module: binding.ModuleRef, builder: binding.PassBuilder
) -> None:
    """Runs the passes and frees them. llvmlite's own `close` calls the wrong base, and leaks."""
    passes.run(module, builder)
    binding.NewPassManager._dispose(passes)
    passes.detach()
