"""What a fault of ongrain's own leaves behind: a file with which ongrain-opt repeats it."""

import io
import shlex
import tempfile
from contextlib import suppress

from ..dialects.context import mlir_context
from ..dialects.mlir import ir
from ..dialects.tuples import packed
from ..errors import InternalError
from .frontends.model import Imported
from .options import Options

_FLAGS = "--ongrain-pipeline --emit-code"
_MOST_AS_TEXT = 1 << 20
"""In bytes of bytecode. Weights take long to print."""


def internal_error(failure: Exception, imported: Imported, options: Options) -> InternalError:
    """The failed module is half rewritten, so the source is read again."""
    try:
        content = _reproducer(imported, options)
        suffix = ".mlirbc" if content.startswith(b"ML\xefR") else ".mlir"
        with tempfile.NamedTemporaryFile(prefix="ongrain-", suffix=suffix, delete=False) as file:
            file.write(content)
    except Exception:
        return InternalError(failure)
    return InternalError(failure, f"ongrain-opt {shlex.quote(file.name)} {_FLAGS}")


def _reproducer(imported: Imported, options: Options) -> bytes:
    """With the options written in; or else as it came, if that is where the fault lies."""
    with suppress(Exception), mlir_context():
        module = imported.source.parse()
        options.apply(module, imported)
        return _serialized(module)
    return imported.source.data


def _serialized(module: ir.Module) -> bytes:
    with packed(module):
        module.operation.write_bytecode(buffer := io.BytesIO())
        if buffer.tell() > _MOST_AS_TEXT:
            return buffer.getvalue()
        return f"// RUN: ongrain-opt %s {_FLAGS}\n{module}".encode()
