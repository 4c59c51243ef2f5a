"""Verifiers that read as a list of requirements."""

from collections.abc import Callable
from functools import wraps
from typing import Any


def require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def verifier(check: Callable[[Any], None]) -> Callable[[Any], bool]:
    """Turns a method that raises on a malformed op into one that emits a diagnostic."""

    @wraps(check)
    def verify(op: Any) -> bool:
        try:
            check(op)
        except ValueError as failure:
            problem = str(failure)
        except (TypeError, AttributeError, LookupError):
            problem = "has a malformed attribute or region"
        else:
            return True
        op.location.emit_error(f"'{op.operation.name}' op {problem}")
        return False

    return verify
