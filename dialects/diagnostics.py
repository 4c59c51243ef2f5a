"""From MLIR's locations and errors to ongrain's."""

from ..errors import CompileError, SourceLocation
from .mlir import ir


def source_location(location: ir.Location) -> SourceLocation | None:
    """The first place in a file that a location names."""
    # A diagnostic's location comes without its class, and gets it by way of an attribute.
    pending = [ir.Location.from_attr(location.attr, location.context)]
    while pending:
        match current := pending.pop():
            case ir.FileLineColLoc():
                return SourceLocation(current.filename, current.start_line, current.start_col)
            case ir.NameLoc():
                pending.append(current.child_loc)
            case ir.CallSiteLoc():
                pending += [current.caller, current.callee]
            case ir.FusedLoc():
                pending += reversed(current.locations)
    return None


def source_ops(location: ir.Location) -> list[ir.NameLoc]:
    """The source's ops that went into an op: each one's name, around its own location."""
    found, pending = [], [location]
    while pending:
        match current := pending.pop():
            case ir.NameLoc():
                found.append(current)
            case ir.FusedLoc():
                pending += reversed(current.locations)
    return found


def error_at(op: ir.OpView | ir.Operation, message: str, hint: str | None = None) -> CompileError:
    """An error to raise. Whoever holds the source adds its line."""
    return CompileError(message, source_location(op.location), hint)
