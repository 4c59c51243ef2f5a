"""From a kernel's `builtin.module` to machine code for this machine's processor."""

from functools import cache

import llvmlite.binding as binding

from ...dialects.mlir import ir
from ...passes.arithmetic.term import apply_rules
from .elementary import library_calls
from .llvm import lower, optimize, parsed, private_copy, translate
from .soft_halves import CONVERSIONS, carry_halves_as_integers


def emit_object(module_op: ir.OpView) -> tuple[str, bytes]:
    """The assembly, and a position-independent object that needs only libc and libm.

    The arithmetic must have been through `legalize-arithmetic`. The op is left as it was.
    """
    with private_copy(module_op) as kernel:
        apply_rules(kernel, library_calls(kernel) | CONVERSIONS)
        carry_halves_as_integers(kernel)
        lower(kernel)
        text = translate(kernel)
    machine = _host_machine()
    with parsed(text, machine) as (module, _):
        optimize(module, machine, vectorize=True)
        # Generating code changes the module, and the assembly must be that of the object.
        with module.clone() as twin:
            return machine.emit_assembly(twin), machine.emit_object(module)


@cache
def _host_machine() -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        cpu=binding.get_host_cpu_name(),
        features=binding.get_host_cpu_features().flatten(),
        opt=3,
        reloc="pic",
        codemodel="small",
    )
