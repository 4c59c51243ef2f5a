"""The element types that ongrain supports.

Inside the compiler, integers are signless, as arith wants them. A bool takes a byte in memory.
"""

from math import prod
from typing import Any

import ml_dtypes
import numpy as np

from .mlir import ir

DTYPES: dict[str, np.dtype[Any]] = {
    "i1": np.dtype(np.bool_),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "index": np.dtype(np.int64),
}


def dtype_of(element: ir.Type, unsigned: bool = False) -> np.dtype[Any]:
    return DTYPES[f"u{element}" if unsigned else str(element)]


def element_bytes(element: ir.Type) -> int:
    return 8 if isinstance(element, ir.IndexType) else max(1, int(element.width) // 8)


def tensor_bytes(tensor: ir.RankedTensorType) -> int:
    return int(prod(tensor.shape)) * element_bytes(tensor.element_type)
