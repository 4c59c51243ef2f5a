"""What a fault of ongrain's own leaves behind: a file with which ongrain-opt repeats it."""

import io
import os
import shlex
import tempfile
from contextlib import suppress

from ..dialects.context import mlir_context
from ..dialects.support.mlir import ir
from ..dialects.support.tuples import packed
from ..errors import InternalError
from ..passes.importing.elided_constants import FillElidedConstants, elide_constants
from .frontends.model import Imported
from .options import Options

_KEEP_WEIGHTS = "ONGRAIN_REPRODUCER_WEIGHTS"
_FLAGS = f"--{FillElidedConstants.name} --ongrain-pipeline --emit-code"
_MOST_AS_TEXT = 1 << 20
"""In bytes of bytecode. Weights take long to print."""


def internal_error(failure: Exception, imported: Imported, options: Options) -> InternalError:
    """The failed module is half rewritten, so the source is read again."""
    has_weights = os.environ.get(_KEEP_WEIGHTS) == "1"
    try:
        content = _reproducer(imported, options, has_weights)
        suffix = ".mlirbc" if content.startswith(b"ML\xefR") else ".mlir"
        # Only its owner can read such a file.
        with tempfile.NamedTemporaryFile(prefix="ongrain-", suffix=suffix, delete=False) as file:
            file.write(content)
    except Exception:
        return InternalError(failure)
    holds = "and its weights" if has_weights else f"but no weights ({_KEEP_WEIGHTS}=1 adds them)"
    return InternalError(failure, f"ongrain-opt {shlex.quote(file.name)} {_FLAGS}", holds)


def _reproducer(imported: Imported, options: Options, has_weights: bool) -> bytes:
    """With the options written in; or else as it came, if that is where the fault lies."""
    with mlir_context():
        with suppress(Exception):
            options.apply(module := imported.source.parse(), imported)
            return _serialized(module, has_weights)
        return imported.source.data if has_weights else _serialized(imported.source.parse(), False)


def _serialized(module: ir.Module, has_weights: bool) -> bytes:
    if not has_weights:
        elide_constants(module)
    with packed(module):
        module.operation.write_bytecode(buffer := io.BytesIO())
        if has_weights and buffer.tell() > _MOST_AS_TEXT:
            return buffer.getvalue()
        return f"// RUN: ongrain-opt %s {_FLAGS}\n{module}".encode()
