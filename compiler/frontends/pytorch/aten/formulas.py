"""Floats and truths that follow from symbolic sizes, computed by the program as Python would."""

from functools import partial, reduce
from typing import Any

import sympy
import torch

from .....dialects.support.mlir import ir
from .....passes.importing.tensors import apply, compare, full
from ..symbolic import Formula, from_torch, symints
from .table import element_type

_OPS = {
    "Add": "add",
    "Mul": "multiply",
    "Max": "maximum",
    "Min": "minimum",
    **dict.fromkeys(["FloatTrueDiv", "IntTrueDiv"], "divide"),
    **dict.fromkeys(["FloatPow", "Pow"], "power"),
}
_MATH = {f"OpaqueUnaryFn_{name}": f"math.{name}" for name in ("exp", "log", "log2", "sqrt")}


def operand_for(number: Any) -> Any:
    """A SymInt as a size, and a SymFloat or a SymBool as a value of rank 0."""
    if not isinstance(found := from_torch(number), Formula):
        return found
    if isinstance(number, torch.SymFloat):
        return _real(found.expression)
    margin = symints().expressions.margin(found.expression)
    return compare("GE", full(margin, (), element_type(torch.int64)), 0)


def _real(expression: sympy.Expr) -> ir.Value:
    name, expressions = type(expression).__name__, symints().expressions
    if expression.is_number or expression.is_integer:
        number = float(expression) if expression.is_number else expressions.size(expression)
        return full(number, (), element_type(torch.float64))
    if name == "ToFloat":
        return _real(expression.args[0])
    if name in _MATH:
        return apply(_MATH[name], _real(expression.args[0]))
    if name in _OPS:
        return reduce(partial(apply, _OPS[name]), map(_real, expression.args))
    raise expressions.undecided(expression)
