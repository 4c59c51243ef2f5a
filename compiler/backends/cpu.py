"""From a kernel's `builtin.module` to machine code for a processor."""

from functools import cache

import llvmlite.binding as binding

from ...dialects.support.mlir import ir
from ...dialects.targets.processors import Processor, host_processor
from ...passes.arithmetic.scalar import Scalar, apply_rules
from .elementary import library_calls
from .llvm import lower, optimize, parsed, private_copy, translate
from .quotients import INTEGER_DIVISIONS, divide_byte
from .soft_halves import carry_halves_as_integers, conversions
from .vector_math import INLINE_FUNCTIONS
from .whole_results import MISSED_BY_LIBM, exact_if_whole
from .wide_masks import widen_masks


def emit_object(module_op: ir.OpView, cpu: Processor) -> tuple[str, bytes]:
    """The assembly, and a position-independent object that needs only libc and libm.

    The arithmetic must have been through `legalize-arithmetic`. The op is left as it was.
    """
    with private_copy(module_op) as kernel:
        apply_rules(kernel, dict.fromkeys(MISSED_BY_LIBM, exact_if_whole))
        if cpu.has_fma:
            apply_rules(kernel, {**INLINE_FUNCTIONS, "arith.divf": divide_byte})
        apply_rules(
            kernel, INTEGER_DIVISIONS | library_calls(kernel) | conversions(cpu.converts_f16)
        )
        carry_halves_as_integers(kernel)
        if cpu.family == "x86_64":
            apply_rules(kernel, {"arith.maximumf": _rectify})
        if cpu.family == "x86_64" and "avx512f" not in cpu.enabled:
            widen_masks(kernel)
        lower(kernel)
        text = translate(kernel)
    machine = _machine(cpu)
    with parsed(text, machine) as (module, _):
        optimize(module, machine, unroll=False)
        if cpu.family != host_processor().family:
            # Generating code changes the module, and the assembly must be that of the object.
            with module.clone() as twin:
                return machine.emit_assembly(twin), machine.emit_object(module)
        assembly = machine.emit_assembly(module)
    return assembly, assemble(assembly, cpu)


def _rectify(op: ir.Operation, x: Scalar, y: Scalar) -> Scalar | None:
    """x86's own maximum would leave a ReLU's -0, and LLVM's way around that is a third longer."""
    x, y = (y, x) if x.unbroadcast.literal is not None else (x, y)
    return x.where(x.compare("ole", 0), 0) if str(y.unbroadcast.literal) == "0.0" else None


def assemble(assembly: str, cpu: Processor) -> bytes:
    """It is much faster than generating code again, but llvmlite has only the host's assembler."""
    machine = _machine(cpu)
    escaped = assembly.replace("\\", "\\5C").replace('"', "\\22")
    with parsed(f'module asm "{escaped}"', machine) as (module, _):
        return bytes(machine.emit_object(module))


@cache
def _machine(cpu: Processor) -> binding.TargetMachine:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    binding.initialize_native_asmparser()
    return binding.Target.from_triple(cpu.triple).create_target_machine(
        cpu=cpu.name,
        # LLVM would shuffle with SSE4a's `insertq`, which takes dozens of cycles among AVX code.
        features=cpu.features.replace("+sse4a", "-sse4a"),
        opt=3,
        reloc="pic",
        codemodel="small",
        abiname="lp64d" if cpu.family == "riscv64" else "",
    )
