"""From a kernel's `gpu.module` to PTX."""

import re
from functools import cache, partial

import llvmlite.binding as binding

from ...dialects.algebra.boxes import TensorView
from ...dialects.support.attributes import from_attribute, to_attribute
from ...dialects.support.elements import integer
from ...dialects.support.mlir import ir, llvm
from ...dialects.support.ops import attributes_of, body_of, defining_op, name_of
from ...dialects.targets import SM_90A, Target
from ...passes.arithmetic.scalar import Rule, Scalar, apply_rules
from ..launch_traits import persistence_note
from ..tensor_maps import MapParameter, heading
from .elementary import library_calls
from .libdevice import PREFIX, link_libdevice
from .llvm import lower, optimize, parsed, private_copy, translate
from .quotients import divide_by_reciprocal, divide_byte, shared_divisors
from .whole_results import MISSED_BY_LIBDEVICE, exact_if_whole, in_f64

# LLVM has instructions for these, but the conversion to NVVM accepts them only as calls: otherwise
# it sends them to libdevice, whose square root is approximate.
_EXACT = {"math.absf": "fabs"} | {
    f"math.{name}": name for name in ("ceil", "copysign", "floor", "round", "roundeven", "sqrt")
}


def emit_ptx(gpu_module: ir.OpView, target: Target) -> str:
    """The arithmetic must have been through `legalize-arithmetic`. The op is left as it was."""
    listed = attributes_of(gpu_module).get("tensor_maps")
    maps = [
        MapParameter(n, TensorView(*view)) for n, view in (from_attribute(listed) if listed else ())
    ]
    resident = attributes_of(gpu_module).get("resident_blocks")
    notes = heading(maps) + persistence_note(resident.value if resident else 0)
    with private_copy(gpu_module) as kernel:
        apply_rules(kernel, {"arith.divf": partial(_divide, shared_divisors(kernel))})
        apply_rules(kernel, _CORRECTIONS)
        apply_rules(kernel, library_calls(kernel, PREFIX) | _INSTRUCTIONS)
        _lower_to_nvvm(kernel, len(maps))
        text = _forbid_copies(translate(kernel))
    machine = _machine(target.architecture)
    with parsed(text, machine) as (module, context):
        link_libdevice(module, context, machine)
        optimize(module, machine)
        # Accesses are volatile only so that LLVM leaves them alone. ptxas may still schedule them.
        return notes + str(machine.emit_assembly(module)).replace(".volatile.", ".")


def _lower_to_nvvm(kernel: ir.Operation, tensor_maps: int) -> None:
    """Upstream's conversion drops `llvm.byval`, so the parameters' attributes are put back.

    Only then may a tensor map be marked as constant. If it were not, LLVM would copy it to local
    memory, where TMA cannot read it.
    """
    promises = {
        op.attributes["sym_name"].value: op.attributes["arg_attrs"]
        for op in body_of(kernel)
        if name_of(op) == "gpu.func" and "arg_attrs" in op.attributes
    }
    lower(kernel, "gpu.module(convert-gpu-to-nvvm)")
    for name, attributes in promises.items():
        marked = list(attributes)
        for position in range(tensor_maps):
            given = {entry.name: entry.attr for entry in marked[position]}
            marked[position] = given | {"nvvm.grid_constant": ir.UnitAttr.get()}
        ir.SymbolTable(kernel)[name].attributes["arg_attrs"] = to_attribute(marked)


def _forbid_copies(text: str) -> str:
    """Marks the blocks of LLVM's IR that access memory as convergent, which costs no instruction.

    LLVM would copy a short one into both ways of a branch, and a warp that took both would then
    make each request twice.
    """
    access = re.compile(r"^(?=  (?:%\S+ = load|store) volatile )", re.MULTILINE)
    marked = access.sub("  call void @llvm.sideeffect() convergent\n", text)
    return marked + "declare void @llvm.sideeffect()\n"


@cache
def _machine(architecture: str) -> binding.TargetMachine:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    nvptx = binding.Target.from_triple("nvptx64-nvidia-cuda")
    # Before 8.4, `wgmma` cannot multiply signed bytes by unsigned ones.
    version = "+ptx84" if architecture == SM_90A.architecture else "+ptx80"
    return nvptx.create_target_machine(cpu=architecture, features=version, opt=3)


def _intrinsic(name: str, *operands: Scalar) -> Scalar:
    values = [operand.value for operand in operands]
    return Scalar(llvm.call_intrinsic(values[0].type, f"llvm.{name}", values, [], []))


def _divide(shared: set[ir.Value], op: ir.Operation, x: Scalar, y: Scalar) -> Scalar | None:
    if x.width == 32 and x.literal == 1 and _is_one_plus_exp(y):
        return _intrinsic("nvvm.div.full", x, y)
    return divide_byte(op, x, y) or (divide_by_reciprocal(x, y) if y.value in shared else None)


def _is_one_plus_exp(scalar: Scalar) -> bool:
    """The logistic function is an elementary one, whose last place is not promised anyway."""
    total = defining_op(scalar.value)
    if total is None or name_of(total) != "arith.addf":
        return False
    parts = [Scalar(x).literal or ((op := defining_op(x)) and name_of(op)) for x in total.operands]
    return set(parts) == {1, "math.exp"}


def _in_a_word(op: ir.Operation, x: Scalar, y: Scalar) -> Scalar | None:
    """ptxas takes twice the registers for a 16-bit `max`, to which LLVM would narrow a plain op."""
    if x.width not in (8, 16):
        return None
    name, sign = op.name[-5:-2], op.name[-2]
    words = [each.apply(f"arith.ext{sign}i", to=integer(32)).value for each in (x, y)]
    text = f"{name}.{sign}32 $0, $1, $2;"
    word = llvm.inline_asm(integer(32), words, text, "=r,r,r")
    return Scalar(word).apply("arith.trunci", to=x.element)


def _reciprocal_root(op: ir.Operation, x: Scalar) -> Scalar:
    return x.constant(1).apply("arith.divf", _intrinsic("sqrt", x))


def _exact(op: ir.Operation, *operands: Scalar) -> Scalar:
    return _intrinsic(_EXACT[op.name], *operands)


_CORRECTIONS: dict[str, Rule] = {
    **dict.fromkeys(MISSED_BY_LIBDEVICE, exact_if_whole),
    **dict.fromkeys(("math.atanh", "math.erfc"), in_f64),  # In f32 they are often 3 ULP off.
}
_INSTRUCTIONS: dict[str, Rule] = {
    **dict.fromkeys(("arith.maxui", "arith.minui", "arith.maxsi", "arith.minsi"), _in_a_word),
    "math.rsqrt": _reciprocal_root,
    **dict.fromkeys(_EXACT, _exact),
}
