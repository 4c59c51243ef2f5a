"""An exported program's dynamic sizes as symbols, with all that its tracing assumed of them."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch._export.utils import _get_shape_env_from_gm
from torch.export import ExportedProgram
from torch.utils._sympy.functions import FloorDiv, Max, Min, PythonMod

from ....dialects.algebra.index_map import Shape
from ....dialects.algebra.size import LARGEST, Size, Undecided, is_symbolic, symbols_in
from ....dialects.algebra.symbols import Contradiction
from ....dialects.support.sizes import current_symbols
from ....errors import CompileError
from ...dims import Dim
from .expressions import Expressions

_WHY = "as it was when the model was exported"
_OPERATORS: dict[Any, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: FloorDiv,
    ast.Mod: PythonMod,
    ast.USub: operator.neg,
    ast.Not: sympy.Not,
    ast.And: sympy.And,
    ast.Or: sympy.Or,
    ast.Eq: sympy.Eq,
    ast.NotEq: sympy.Ne,
    ast.Lt: sympy.Lt,
    ast.LtE: sympy.Le,
    ast.Gt: sympy.Gt,
    ast.GtE: sympy.Ge,
    "min": Min,
    "max": Max,
}


def name_for(path: Sequence[Any]) -> str:
    """What export calls the tensor at these keys of its arguments."""
    return re.sub(r"\W", "_", "_".join(map(str, path))).lower()


def declare_shapes(
    program: ExportedProgram,
    guards: Sequence[Any],
    traced: Mapping[str, torch.Tensor],
    examples: Mapping[str, Shape],
    dims: Mapping[str, Mapping[int, Dim]],
) -> dict[str, Shape]:
    """All by the arguments' names. An example fixes every size that `dims` does not bear on."""
    symbols = current_symbols()
    named = {(name, at): x.declare(symbols) for name in dims for at, x in dims[name].items()}
    sizes = _declare_traced(program, traced)
    for (name, axis), size in named.items():
        own = sizes.of(traced[name].shape[axis])
        symbols.require_equal(size, own, f"axis {axis} of {name} is {size}, {_WHY}")
    for name, shape in examples.items():
        try:
            _fix(list(map(sizes.of, traced[name].shape)), shape, list(named.values()))
        except Contradiction:
            raise misfit(program, name, f"of shape {shape}", traced[name]) from None
    sizes.named = {symbol: symbols.current(size) for symbol, size in sizes.named.items()}
    for guard in _guards(program, guards, traced, sizes):
        sizes.require(guard, _WHY)
    return {
        name: tuple(symbols.current(sizes.of(extent)) for extent in tensor.shape)
        for name, tensor in traced.items()
    }


def misfit(program: ExportedProgram, name: str, example: object, traced: Any) -> CompileError:
    ranges = program.range_constraints
    return CompileError(
        f"the example for argument {name!r} is {example}, and the program was exported "
        f"for {traced.dtype}{list(traced.shape)}{f', with {ranges}' if ranges else ''}",
        hint="export it again for this example",
    )


def _declare_traced(program: ExportedProgram, traced: Mapping[str, torch.Tensor]) -> Expressions:
    symbols, sizes = current_symbols(), Expressions({})
    extents = [
        (name_for([name, axis]), extent.node)
        for name, tensor in traced.items()
        for axis, extent in enumerate(tensor.shape)
        if isinstance(extent, torch.SymInt)
    ]
    for name, node in sorted(extents, key=lambda pair: not pair[1].expr.is_Symbol):
        for symbol in sorted(node.expr.free_symbols - sizes.named.keys(), key=str):
            own = symbols.fresh_name(name if node.expr.is_Symbol else str(symbol))
            usual = node.shape_env.create_symintnode(symbol, hint=None).node.hint
            sizes.named[symbol] = symbols.declare(own, hint=usual)
    for expression, bounds in program.range_constraints.items():
        if expression.free_symbols <= sizes.named.keys():
            # Export gives 2 as the least of every size, though it lets 0 and 1 pass.
            if bounds.lower > 0 and bounds.lower != 2:
                sizes.require(sympy.Ge(expression, bounds.lower, evaluate=False), _WHY)
            if bounds.upper < LARGEST:
                sizes.require(sympy.Le(expression, bounds.upper, evaluate=False), _WHY)
    return sizes


def _fix(sizes: Sequence[Size], shape: Shape, free: Sequence[Size]) -> None:
    symbols = current_symbols()
    if len(sizes) != len(shape):
        raise Contradiction
    for size, extent in zip(sizes, shape, strict=True):
        if not symbols_in([symbols.current(size)]) & symbols_in(map(symbols.current, free)):
            symbols.require_equal(size, extent, "")


def _guards(
    program: ExportedProgram,
    given: Sequence[Any],
    traced: Mapping[str, torch.Tensor],
    sizes: Expressions,
) -> Iterator[sympy.Basic]:
    """A branch on a size leaves no trace in the graph. A file has its guard only as Python."""
    env = _get_shape_env_from_gm(program.graph_module)
    known, free = sizes.named.keys(), list(filter(is_symbolic, sizes.named.values()))
    own = [guard.expr for guard in env.guards if guard.expr.free_symbols <= known] if env else []
    yield from (guard for guard in own if free and not sizes.is_about_small_sizes(guard))
    for guard in given:
        if not isinstance(guard, str):
            yield from [guard] * (guard.free_symbols <= known)
            continue
        try:
            yield _read(ast.parse(guard, mode="eval").body, traced)
        except (SyntaxError, LookupError, TypeError, RecursionError):
            if free and len(own) < len(given):
                raise Undecided(*free) from None


def _read(node: ast.expr, traced: Mapping[str, torch.Tensor]) -> Any:
    """Such as `L['x'].size()[0] % 3 == 1`. Nothing in it is run."""
    operation: Any
    match node:
        case ast.Constant(int(number)):
            return sympy.Integer(number)
        case ast.Subscript(ast.Call(ast.Attribute(tensor, "size"), []), ast.Constant(int(axis))):
            extent = _tensor(tensor, traced).shape[axis]
            return sympy.Integer(extent) if isinstance(extent, int) else extent.node.expr
        case ast.UnaryOp(op, operand):
            operation, operands = type(op), [operand]
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
            operation, operands = type(op), [left, right]
        case ast.BoolOp(op, operands):
            operation = type(op)
        case ast.Call(ast.Name(operation), operands, []):
            pass
        case _:
            raise SyntaxError
    return _OPERATORS[operation](*(_read(operand, traced) for operand in operands))


def _tensor(node: ast.expr, traced: Mapping[str, torch.Tensor]) -> torch.Tensor:
    path: list[Any] = []
    while isinstance(node, ast.Subscript | ast.Attribute):
        path.insert(0, node.attr if isinstance(node, ast.Attribute) else ast.unparse(node.slice))
        node = node.value
    path = [key.strip("'") for key in path]
    return traced[name_for(path[1:] if path[:1] == ["kwargs"] else path)]
