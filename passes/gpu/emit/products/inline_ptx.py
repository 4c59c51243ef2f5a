"""Instructions that are written as PTX, where NVVM's ops lack a form or a tie that is needed."""

from collections.abc import Sequence

from .....dialects.support.mlir import ir
from .....dialects.support.ops import create, types_of
from ....emit.builder import Builder
from ..packing import struct_of

_CONSTRAINTS = {"i1": "b", "i16": "h", "f32": "f", "i32": "r", "i64": "l", "!llvm.ptr": "l"}


def inline_ptx(
    builder: Builder, text: str, operands: Sequence[ir.Value] = (), sums: Sequence[ir.Value] = ()
) -> list[ir.Value]:
    """`{0}` is the first operand, and `{sums}` a list of values that are updated and returned.

    LLVM moves no access to memory across it, and no use of those sums.
    """
    count = len(sums)
    names = [f"${n}" for n in range(count + len(operands))]
    operands = [_as_register(builder, operand) for operand in operands]
    constraints = [f"={_CONSTRAINTS[str(each.type)]}" for each in sums]
    constraints += [_CONSTRAINTS[str(operand.type)] for operand in operands]
    op = create(
        "llvm.inline_asm",
        [*operands, *sums],
        [struct_of(types_of(sums))] if sums else [],
        asm_string=text.format(*names[count:], sums=f"{{{', '.join(names[:count])}}}"),
        constraints=",".join([*constraints, *map(str, range(count)), "~{memory}"]),
        has_side_effects=ir.UnitAttr.get(),
    )
    positions = (ir.DenseI64ArrayAttr.get([n]) for n in range(count))
    return [
        builder.op("llvm.extractvalue", [op.result], each.type, position=position)
        for each, position in zip(sums, positions, strict=True)
    ]


def shared_address(builder: Builder, pointer: ir.Value) -> ir.Value:
    return builder.op("llvm.ptrtoint", [pointer], builder.i32)


def _as_register(builder: Builder, value: ir.Value) -> ir.Value:
    return shared_address(builder, value) if str(value.type) == "!llvm.ptr<3>" else value


def fence_async_proxy(builder: Builder) -> None:
    """Lets `wgmma` and TMA see what this thread has written to shared memory."""
    inline_ptx(builder, "fence.proxy.async.shared::cta;")


def follow_earlier_launch(builder: Builder) -> None:
    """Waits until the launch before has ended, and then lets the next one start, to wait in turn.

    It must come before any access to global memory, a store too, since the arena is reused.
    """
    inline_ptx(builder, "griddepcontrol.wait;")
    inline_ptx(builder, "griddepcontrol.launch_dependents;")
