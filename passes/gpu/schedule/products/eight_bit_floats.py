"""Finding the bytes behind an operand of 8-bit floats, which `wgmma` takes as they are.

The import has long since turned their conversion into integer arithmetic, and later passes may have
rewritten that. But a function of one byte has only 256 values, so it is recognized by those.
"""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from .....dialects.support.elements import dtype_of, integer
from .....dialects.support.mlir import ir
from ....kernel_ir.products import is_zero, without_zero_padding
from ....kernel_ir.terms import Apply, Term, Test, choose, constant, constant_value, postorder

_FORMATS = {"e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2}
_EVERY_BYTE = np.arange(256, dtype=np.uint8)
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("arith.extui", "arith.extf", "arith.truncf"), np.asarray),
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.shli": np.left_shift,
    "arith.addi": np.add,
    "arith.subf": np.subtract,
    "arith.select": np.where,
}
_COMPARISONS = {0: np.equal, 6: np.less, 8: np.greater}
"""By the predicates' numbers: eq, ult and ugt."""


def as_bytes(operand: Term) -> tuple[Term, str] | None:
    """With PTX's name for their format."""
    match operand:
        case Apply(name="arith.extf", operands=[narrow]):
            return as_bytes(narrow)
        case Apply(name="arith.select", operands=[Test() as test, inner, other]) if is_zero(other):
            if not (found := as_bytes(inner)):
                return None
            padded = choose(test.condition, found[0], constant(integer(8), 0))
            return without_zero_padding(padded), found[1]
    terms = postorder([operand], stop=_is_byte)
    sources = [term for term in terms if _is_byte(term)]
    if len(sources) != 1 or (values := _values(terms)) is None:
        return None
    for name, dtype in _FORMATS.items():
        if np.array_equal(values, _EVERY_BYTE.view(dtype).astype(values.dtype), equal_nan=True):
            return without_zero_padding(sources[0]), name
    return None


def _is_byte(term: Term) -> bool:
    return bool(term.type == integer(8))


@np.errstate(all="ignore")
def _values(terms: list[Term]) -> Any:
    """Those of the last, as f64. None if one does anything that a conversion has no need of."""
    known: dict[Term, Any] = {}
    for term in terms:
        if _is_byte(term):
            known[term] = _EVERY_BYTE
            continue
        if not isinstance(term, Apply) or str(term.type) == "index":
            return None
        is_unsigned = isinstance(term.type, ir.IntegerType) and term.type.width > 1
        operands, dtype = [known[x] for x in term.operands], dtype_of(term.type, is_unsigned)
        if term.name == "arith.constant":
            value = np.asarray(constant_value(term))
        elif term.name == "arith.bitcast":
            value = operands[0].view(dtype)
        elif term.name == "arith.cmpi" and _predicate(term) in _COMPARISONS:
            value = _COMPARISONS[_predicate(term)](*operands)
        elif term.name in _OPERATIONS:
            value = _OPERATIONS[term.name](*operands)
        else:
            return None
        known[term] = np.asarray(value).astype(dtype)
    return known[terms[-1]].astype(np.float64)


def _predicate(comparison: Apply) -> int:
    return int(dict(comparison.attributes)["predicate"].value)
