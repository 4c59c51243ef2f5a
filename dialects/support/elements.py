"""The element types that ongrain supports.

Inside the compiler, integers are signless, as arith wants them. A bool takes a byte in memory, and
so does each narrow type, as in ml_dtypes: one of fewer than 8 bits fills the low end of its byte.
"""

from collections.abc import Callable, Mapping
from math import copysign, isinf, prod
from typing import Any

import ml_dtypes
import numpy as np

from ..algebra.size import hint
from .entry import UNSIGNED
from .mlir import ir
from .ops import type_shape

CARRIED = "ongrain.carried"
"""On an argument or a result: the type that the caller sees in its memory. That is a narrow type in
each i8, or a complex number in each pair of floats along the last dimension."""

_NARROW_FLOATS = (
    *("f8E4M3FN", "f8E5M2", "f8E4M3FNUZ", "f8E5M2FNUZ", "f8E4M3B11FNUZ", "f8E4M3", "f8E3M4"),
    *("f8E8M0FNU", "f6E2M3FN", "f6E3M2FN", "f4E2M1FN"),
)
NARROW_DTYPES: dict[str, np.dtype[Any]] = {
    **{name: np.dtype(f"float{name[1]}_{name[2:].lower()}") for name in _NARROW_FLOATS},
    **{f"{sign}i{bits}": np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (2, 4)},
}
DTYPES: dict[str, np.dtype[Any]] = {
    "i1": np.dtype(np.bool_),
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "index": np.dtype(np.int64),
    **NARROW_DTYPES,
}
COMPLEX_DTYPES: dict[str, np.dtype[Any]] = {
    f"complex<f{bits}>": np.dtype(f"complex{2 * bits}") for bits in (32, 64)
}
"""Only a source has these."""
_TYPE_NAMES = {dtype: name for name, dtype in DTYPES.items() if name != "index"}
float_limits: Callable[[np.dtype[Any]], Any] = ml_dtypes.finfo


def element_type(dtype: np.dtype[Any]) -> ir.Type:
    """The inverse of `dtype_of`, with unsigned integers as such. Raises ValueError."""
    if dtype not in _TYPE_NAMES:
        raise ValueError(f"elements of type {dtype} are not supported")
    return ir.Type.parse(_TYPE_NAMES[dtype])


def dtype_of(element: ir.Type, unsigned: bool = False) -> np.dtype[Any]:
    name = f"u{element}" if unsigned else str(element)
    return COMPLEX_DTYPES[name] if name in COMPLEX_DTYPES else DTYPES[name]


def signature_dtype(tensor: ir.Type, entry: Mapping[str, ir.Attribute]) -> np.dtype[Any]:
    """What the caller sees in an argument or a result that has these attributes."""
    element = entry[CARRIED].value if CARRIED in entry else tensor.element_type
    return dtype_of(element, UNSIGNED in entry)


def is_narrow(element: ir.Type) -> bool:
    return str(element) in NARROW_DTYPES


def integer(width: int) -> ir.Type:
    return ir.IntegerType.get_signless(width)


def number_attribute(element: ir.Type, number: float) -> ir.Attribute:
    """An integer that does not fit wraps around.

    In a type without infinities, the largest number stands for one, as a maximum's start.
    """
    if not isinstance(element, ir.FloatType):
        half = 1 << (63 if isinstance(element, ir.IndexType) else element.width - 1)
        return ir.IntegerAttr.get(element, (int(number) + half) % (2 * half) - half)
    if isinf(number) and not np.isinf(np.array(number).astype(dtype := dtype_of(element))):
        number = copysign(float(float_limits(dtype).max), number)
    return ir.FloatAttr.get(element, number)


def element_bytes(element: ir.Type) -> int:
    return 8 if isinstance(element, ir.IndexType) else max(1, int(element.width) // 8)


def tensor_bytes(tensor: ir.RankedTensorType) -> int:
    """At the hints."""
    return hint(prod(type_shape(tensor))) * element_bytes(tensor.element_type)
