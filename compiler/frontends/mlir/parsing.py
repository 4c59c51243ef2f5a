"""From text or bytecode to a verified MLIR module."""

import re

from ....dialects.support.mlir import ir, stablehlo
from ....dialects.support.ops import body_of, name_of
from ....errors import CompileError
from ....passes.importing.check_limits import CheckLimits
from ....passes.importing.rewriting import first_error
from ....passes.importing.stablehlo.xla import rewrite_xla_ops
from ..text import PARSED_TEXT, point_at
from . import mhlo, tosa

_CHOSEN_NAME = re.compile(rb"%(?!arg\d+\b)([A-Za-z_][\w.$-]*)")
_HINTS = {
    r"Dialect `mhlo'": "print this op in generic form, or convert the module to StableHLO",
    r'#"?sdy': "it was lowered for XLA's libraries or meshes: compile jax.jit(f).trace(*arrays)",
    r"Dialect `\w+' not found|unregistered dialect": "ongrain reads StableHLO, TOSA and linalg",
    r"'tosa\.": "ongrain reads TOSA 1.0: correct this op, or export with a current converter",
    r"custom op '\w+' is unknown|expected operation name": (
        "this is not valid MLIR, nor a known model: correct it, or see whether a download failed"
    ),
    r"bytecode": "the file is damaged, or from a newer MLIR: export it again, or as text",
}


def parse_text(text: str, name: str) -> ir.Module:
    try:
        module = ir.Module.parse(text)
    except ir.MLIRError:
        if (respelled := _respell(text)) == text and '"mhlo.' not in text:
            raise
        module = _parse_with_xla_ops(text := respelled, name)
    _keep_argument_names(text, module)
    return _accepted(module, has_xla_ops="mhlo." in text)


def parse_bytecode(data: bytes, name: str) -> ir.Module:
    is_artifact = b"StableHLO_v" in data[:32]
    module = _parse_artifact(data, name) if is_artifact else ir.Module.parse(data)
    return _accepted(module, has_xla_ops=b"mhlo." in data)


def from_mlir(failure: ir.MLIRError) -> CompileError:
    error = first_error(failure)
    hints = (hint for pattern, hint in _HINTS.items() if re.search(pattern, error.message))
    error.hint = next(hints, "this is not valid MLIR: correct it, or export the model again")
    return error


def _respell(text: str) -> str:
    """The same text, if nothing in it is known to be old."""
    for word, pattern, replacement in (*mhlo.RESPELLINGS, *tosa.RESPELLINGS):
        if word in text:
            text = re.sub(pattern, replacement, text)
    return text


def _accepted(module: ir.Module, has_xla_ops: bool) -> ir.Module:
    CheckLimits().run(module)
    if has_xla_ops:
        rewrite_xla_ops(module)
        module.operation.verify()
    return module


def _parse_with_xla_ops(respelled: str, name: str) -> ir.Module:
    """An error shows the respelled line, to which its column belongs."""
    context = ir.Context.current
    allowed, context.allow_unregistered_dialects = context.allow_unregistered_dialects, True
    try:
        return ir.Module.parse(respelled)
    except ir.MLIRError as failure:
        raise point_at(from_mlir(failure), name, respelled) from None
    finally:
        context.allow_unregistered_dialects = allowed


def _parse_artifact(data: bytes, name: str) -> ir.Module:
    try:
        return stablehlo.deserialize_portable_artifact(ir.Context.current, data)
    except ValueError:
        raise CompileError(
            f"{name} is a damaged StableHLO artifact, or one of too new a version",
            hint=f"export it as text, or for StableHLO {stablehlo.get_current_version()}",
        ) from None


def _keep_argument_names(text: str, module: ir.Module) -> None:
    """The parser forgets that an argument was called %image, but not where that stood."""
    functions = (op for op in module.body if name_of(op) == "func.func" and op.regions[0].blocks)
    places = [
        (argument, place)
        for function in functions
        for argument in body_of(function).arguments
        if isinstance(place := argument.location, ir.FileLineColLoc)
        and place.filename == PARSED_TEXT
    ]
    last = max((place.start_line for _, place in places), default=0)
    lines = dict(enumerate(text.encode().split(b"\n", last), 1))  # MLIR's columns count bytes.
    for argument, place in places:
        if found := _CHOSEN_NAME.match(lines.get(place.start_line, b""), place.start_col - 1):
            argument.set_location(ir.Location.name(found[1].decode(), place))
