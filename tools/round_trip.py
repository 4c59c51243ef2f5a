"""Checks that a module comes back the same from its text, and from its bytecode."""

from itertools import zip_longest

from ..compiler.frontends import Source
from ..dialects.context import mlir_context
from ..dialects.support.mlir import ir
from ..dialects.support.tuples import packed, unpack
from ..errors import CompileError


def verify_round_trip(module: ir.Module, what: str) -> None:
    """`what` names the module in the error."""
    with packed(module):
        original = _generic_lines(module)
        text = module.operation.get_asm(enable_debug_info=True)
        forms = Source("text", text.encode()), Source.of(module, "bytecode")
    for form in forms:
        # In the same context, a resource would come back under a new name.
        with mlir_context() as context:
            context.allow_unregistered_dialects = module.context.allow_unregistered_dialects
            try:
                with form.diagnostics():
                    unpack(copy := form.parse())
            except CompileError as error:
                message = f"{what} cannot be read back from its {form.name}: {error.message}"
                raise CompileError(message, hint=error.source_line) from None
            with packed(copy):
                lines = _generic_lines(copy)
        for before, after in zip_longest(original, lines, fillvalue=""):
            if before != after:
                hint = f"this line:\n{before:.300}\ncomes back as:\n{after:.300}"
                raise CompileError(
                    f"{what} is changed by a round trip through {form.name}", hint=hint
                )


def _generic_lines(module: ir.Module) -> list[str]:
    return str(module.operation.get_asm(print_generic_op_form=True)).splitlines()
