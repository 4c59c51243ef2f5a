"""The one import of MLIR's bindings, so that another build of MLIR can replace them.

They come from torch-mlir's wheel, which does not need PyTorch. It is the only wheel that has
upstream's passes, dialects defined in Python, StableHLO and TOSA together.
"""

from torch_mlir import ir, passmanager, rewrite
from torch_mlir._mlir_libs import _mlirDialectsLinalg as linalg
from torch_mlir._mlir_libs import _stablehlo as stablehlo
from torch_mlir._mlir_libs import _torchMlir  # noqa: F401 (registers the pass that loads CHLO)
from torch_mlir.dialects import ext, llvm

stablehlo.register_stablehlo_passes()

__all__ = ["ext", "ir", "linalg", "llvm", "passmanager", "rewrite", "stablehlo"]
