"""From a source to a verified MLIR module."""

import io
import re

from ...dialects.mlir import ir, stablehlo
from ...dialects.ops import body_of, name_of
from ...errors import CompileError
from ...passes.check_limits import CheckLimits
from ...passes.importing import first_error
from ...passes.stablehlo.xla import rewrite_xla_ops
from .older import respell
from .source import PARSED_TEXT, Source
from .text import check_limits

_CHOSEN_NAME = re.compile(rb"%(?!arg\d+\b)([A-Za-z_][\w.$-]*)")
_HINTS = {
    r"Dialect `mhlo'": "print this op in generic form, or convert the module to StableHLO",
    r"Dialect `\w+' not found|unregistered dialect": "ongrain reads StableHLO, TOSA and linalg",
    r"'tosa\.": "ongrain reads TOSA 1.0: correct this op, or export with a current converter",
    r"bytecode": "the file is damaged, or from a newer MLIR: export it again, or as text",
}


def parse(source: Source) -> ir.Module:
    module = _parse_bytecode(source) if source.is_bytecode else _parse_text(source)
    CheckLimits().run(module)
    if b"mhlo." in source.data or "mhlo." in source.text:
        rewrite_xla_ops(module)
        module.operation.verify()
    return module


def as_source(module: ir.Module, name: str) -> Source:
    """A module that a front end has built, in a form that outlives its context."""
    module.operation.write_bytecode(code := io.BytesIO())
    return Source(name, code.getvalue())


def from_mlir(failure: ir.MLIRError) -> CompileError:
    error = first_error(failure)
    hints = (hint for pattern, hint in _HINTS.items() if re.search(pattern, error.message))
    error.hint = next(hints, "this is not valid MLIR: correct it, or export the model again")
    return error


def _parse_text(source: Source) -> ir.Module:
    check_limits(source.text, source.name)
    try:
        module = ir.Module.parse(source.text)
    except ir.MLIRError:
        if "hlo" not in source.text and "tosa" not in source.text:
            raise  # Respelling a large file of something else would take long.
        if (text := respell(source.text)) == source.text and '"mhlo.' not in text:
            raise
        source = Source(source.name, text.encode())
        with source.diagnostics():
            module = _parse_with_xla_ops(text)
    _keep_argument_names(source, module)
    return module


def _parse_with_xla_ops(text: str) -> ir.Module:
    context = ir.Context.current
    allowed, context.allow_unregistered_dialects = context.allow_unregistered_dialects, True
    try:
        return ir.Module.parse(text)
    finally:
        context.allow_unregistered_dialects = allowed


def _parse_bytecode(source: Source) -> ir.Module:
    if b"StableHLO_v" not in source.data[:32]:
        return ir.Module.parse(source.data)
    try:
        return stablehlo.deserialize_portable_artifact(ir.Context.current, source.data)
    except ValueError:
        raise CompileError(
            f"{source.name} is a damaged StableHLO artifact, or one of too new a version",
            hint=f"export it as text, or for StableHLO {stablehlo.get_current_version()}",
        ) from None


def _keep_argument_names(source: Source, module: ir.Module) -> None:
    """The parser forgets that an argument was called %image, but not where that stood."""
    for op in module.body:
        if name_of(op) != "func.func" or not op.regions[0].blocks:
            continue
        for argument in body_of(op).arguments:
            place = argument.location
            if not isinstance(place, ir.FileLineColLoc) or place.filename != PARSED_TEXT:
                continue
            if found := _CHOSEN_NAME.match(source.line(place.start_line), place.start_col - 1):
                argument.set_location(ir.Location.name(found[1].decode(), place))
