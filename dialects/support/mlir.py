"""The one import of MLIR's bindings, so that another build of MLIR can replace them.

They come from torch-mlir's wheel, which does not need PyTorch. It is the only wheel that has
upstream's passes, dialects defined in Python, StableHLO and TOSA together.
"""

import sys
from types import ModuleType

from torch_mlir import ir, passmanager, rewrite
from torch_mlir._mlir_libs import _mlirDialectsLinalg as linalg
from torch_mlir._mlir_libs import _mlirDialectsQuant as quant
from torch_mlir._mlir_libs import _stablehlo as stablehlo
from torch_mlir._mlir_libs import _torchMlir  # noqa: F401 (registers the pass that loads CHLO)
from torch_mlir.dialects import ext, llvm

stablehlo.register_stablehlo_passes()

# For each handle to an op, the bindings search the disk for its dialect's module, if it has none.
for _name in "stablehlo", "chlo", "tm_tensor", "layout", "tile", "panel":
    sys.modules.setdefault(f"torch_mlir.dialects.{_name}", ModuleType(_name))

__all__ = ["ext", "ir", "linalg", "llvm", "passmanager", "quant", "rewrite", "stablehlo"]
