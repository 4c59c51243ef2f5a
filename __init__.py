"""ongrain: an MLIR tensor compiler that makes layout changes free."""

from ongrain.compiler.api import compile
from ongrain.compiler.dims import Dim
from ongrain.compiler.jit import jit
from ongrain.compiler.program import Program, load
from ongrain.compiler.runtime.custom_calls import register_custom_call
from ongrain.compiler.simulator import TensorMap, simulate_ptx
from ongrain.compiler.strides import Strides
from ongrain.errors import CompileError, Error, RunError, StaticSizeError

__version__ = "0.2.0"

__all__ = [
    "CompileError",
    "Dim",
    "Error",
    "Program",
    "RunError",
    "StaticSizeError",
    "Strides",
    "TensorMap",
    "compile",
    "jit",
    "load",
    "register_custom_call",
    "simulate_ptx",
]
