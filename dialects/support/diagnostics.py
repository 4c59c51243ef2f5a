"""From MLIR's locations and errors to ongrain's."""

from ...errors import CompileError, SourceLocation
from .mlir import ir


def source_location(location: ir.Location) -> SourceLocation | None:
    """The first place in a file that a location names."""
    # A diagnostic's location comes without its class, and gets it by way of an attribute.
    pending = [ir.Location.from_attr(location.attr, location.context)]
    while pending:
        if isinstance(current := pending.pop(), ir.FileLineColLoc):
            return SourceLocation(current.filename, current.start_line, current.start_col)
        inner = inner_locations(current)
        if isinstance(current, ir.NameLoc) and _is_whole_file(inner[0]):
            return SourceLocation(inner[0].filename, node=current.name_str)
        pending += reversed(inner)
    return None


def node_location(file: str, node: str) -> ir.Location:
    """For a source that has no lines."""
    return ir.Location.name(node, ir.Location.file(file, 0, 0))


def place_of(location: ir.Location) -> str:
    """As a report gives it: a line and a column, or a node, or nothing."""
    place = source_location(location)
    return str(place) if place and (place.line or place.node) else ""


def layer_of(location: ir.Location) -> str:
    """The name that a model has for one of its ops: a node's, a module's path, or a name stack."""
    pending = [location]
    while pending:
        if isinstance(current := pending.pop(), ir.NameLoc):
            name = str(current.name_str)
            if not (name.startswith("ongrain.") or current.context.is_registered_operation(name)):
                return name
        pending += reversed(inner_locations(current))
    return ""


def _is_whole_file(location: ir.Location) -> bool:
    is_file = isinstance(location, ir.FileLineColLoc)
    return is_file and not location.start_line and location.filename != "-"


def inner_locations(location: ir.Location) -> list[ir.Location]:
    match location:
        case ir.NameLoc():
            return [location.child_loc]
        case ir.CallSiteLoc():
            return [location.callee, location.caller]
        case ir.FusedLoc():
            return list(location.locations)
    return []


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
