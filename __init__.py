"""ongrain: an MLIR tensor compiler that makes layout changes free."""

from ongrain.errors import CompileError, Error, RunError

__all__ = ["CompileError", "Error", "RunError"]
