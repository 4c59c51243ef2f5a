"""The caller's own memory, which must not be overwritten with data that then fails a check."""

from ...dialects.support.entry import ARGUMENTS, DONATED, signature_attributes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, name_of
from ...dialects.support.outlined import OUTLINED
from .graph import BIND, BRANCH, CHECK, LOOP


def callers_donations(function: ir.OpView) -> set[ir.Value]:
    """A body has none: its state is the program's, unless the loop was found safe to share it."""
    return set() if OUTLINED in function.attributes else donated_arguments(function)


def donated_arguments(function: ir.OpView) -> set[ir.Value]:
    pairs = zip(body_of(function).arguments, signature_attributes(function, ARGUMENTS), strict=True)
    return {argument for argument, entry in pairs if DONATED in entry}


def may_fail(op: ir.OpView) -> bool:
    """Whether it is a check, or has a body that may hold one."""
    return name_of(op) in (CHECK, LOOP, BRANCH, BIND) and bool(op.attributes["has_effects"].value)
