"""Symbolic sizes in the IR.

The module lists its symbols and what must hold of them. All else refers to that list:

    ongrain.sizes = [{name = "past", min = 0, max = 512, hint = 64}, {name = "n", is = "past + 1"}]
    ongrain.constraints = [{at_least_0 = "512 - past - new", reason = "..."}]
    ongrain.found = {n = 1}                           those that data decides, each with its turn

    tensor<?x64xf32, ["past + 1"]>                    a type's encoding says what each ? is
    "64*past" : index                                 where an attribute would have an integer
    affine_map<(d0)[s0] -> (d0 + s0)>                 s0 is the first entry of the list
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict
from typing import Any

from ...errors import CompileError, StaticSizeError
from ..algebra.size import Size, Symbol, Undecided, symbols_in
from ..algebra.symbols import Constraint, Contradiction, Symbols
from .diagnostics import source_location
from .mlir import ir

SIZES, CONSTRAINTS, FOUND = "ongrain.sizes", "ongrain.constraints", "ongrain.found"

_CURRENT: ContextVar[Symbols | None] = ContextVar("symbols", default=None)


@contextmanager
def symbols_of(op: ir.Module | ir.OpView) -> Iterator[Symbols]:
    """Gives their meaning to the sizes in the module around an op, and writes back what is learnt.

    One scope inside another shares its symbols.
    """
    if (symbols := _CURRENT.get()) is not None:
        yield symbols
        return
    module = op.operation
    while SIZES not in module.attributes and module.parent is not None:
        module = module.parent
    symbols = _read(module.attributes)
    before, token = (dict(symbols.values), list(symbols.constraints)), _CURRENT.set(symbols)
    try:
        yield symbols
    finally:
        _CURRENT.reset(token)
    if (symbols.values, symbols.constraints) != before:
        write_symbols(module.attributes, symbols)


@contextmanager
def refusing_sizes(subject: str, location: ir.Location | None = None) -> Iterator[None]:
    """Turns what the algebra raises into a user's error. By default it is where ops are built."""
    try:
        yield
    except (Undecided, Contradiction) as failure:
        raise size_error(failure, subject, location) from failure


def size_error(
    failure: Undecided | Contradiction, subject: str, location: ir.Location | None = None
) -> CompileError:
    place = source_location(location or ir.Location.current)
    if isinstance(failure, Contradiction):
        hint = "give the arguments shapes that agree with each other and with the graph"
        return CompileError(f"{subject} can never have what it needs: {failure}", place, hint)
    symbols = list(map(current_symbols().declared_name, failure.symbols))
    names = " and ".join(symbols)
    hint = f"fix {names} with example_inputs or --shape, and leave it out of dynamic_shapes"
    if not current_symbols().found.keys().isdisjoint(symbols):
        hint = "data decides that size: make the inputs that it follows from constants"
    error = StaticSizeError(f"{subject} needs a static size in the place of {names}", place, hint)
    error.symbols = symbols
    return error


def current_symbols() -> Symbols:
    """Those of the scope that `symbols_of` has opened."""
    return _CURRENT.get() or Symbols()


def _read(attributes: Any) -> Symbols:
    """Raises ValueError."""
    entries, constraints = (
        [{field.name: field.attr.value for field in entry} for entry in attributes.get(key, ())]
        for key in (SIZES, CONSTRAINTS)
    )
    free = Symbols({each["name"]: Symbol(**each).size for each in entries if "is" not in each})
    return Symbols(
        {each["name"]: free.parse(each.get("is", each["name"])) for each in entries},
        [Constraint(free.parse(each["at_least_0"]), each["reason"]) for each in constraints],
        {entry.name: entry.attr.value for entry in attributes.get(FOUND, ())},
    )


def write_symbols(attributes: Any, symbols: Symbols) -> None:
    def entry(name: str, size: Size) -> dict[str, Any]:
        if symbol := next((each for each in symbols_in([size]) if each.name == name), None):
            return asdict(symbol)
        return {"name": name, "is": str(size)}

    def field(value: int | str) -> ir.Attribute:
        if isinstance(value, str):
            return ir.StringAttr.get(value)
        return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)

    listed = {
        SIZES: [entry(*item) for item in symbols.values.items()],
        CONSTRAINTS: [{"at_least_0": str(x), "reason": why} for x, why in symbols.constraints],
    }
    for key, entries in listed.items():
        dictionaries = [ir.DictAttr.get({k: field(v) for k, v in x.items()}) for x in entries]
        attributes[key] = ir.ArrayAttr.get(dictionaries)
    if symbols.found:
        attributes[FOUND] = ir.DictAttr.get({k: field(v) for k, v in symbols.found.items()})
