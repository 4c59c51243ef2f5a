"""Verifiers that read as a list of requirements."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from .mlir import ir
from .sizes import symbols_of


def require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def has_tuples(op: ir.OpView) -> bool:
    return any(isinstance(value.type, ir.TupleType) for value in (*op.operands, *op.results))


def problem_with(op: ir.OpView, check: Callable[[Any], None]) -> str | None:
    try:
        with symbols_of(op):
            check(op)
    except ValueError as failure:
        return f"'{op.operation.name}' op {failure}"
    except (TypeError, AttributeError, LookupError):
        return f"'{op.operation.name}' op has a malformed attribute or region"
    return None


def verifier(check: Callable[[Any], None]) -> Callable[[Any], bool]:
    """Turns a method that raises on a malformed op into one that emits a diagnostic.

    An op whose values are packed into tuples is checked when they are unpacked.
    """

    @wraps(check)
    def verify(op: Any) -> bool:
        if problem := not has_tuples(op) and problem_with(op, check):
            op.location.emit_error(problem)
        return not problem

    return verify
