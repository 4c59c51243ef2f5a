"""Python values to MLIR's builtin attributes, and back."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from ..algebra.index import Dim, Index, Quotient
from ..algebra.index_map import IndexMap, Shape, dims_of
from ..algebra.size import Polynomial, Size, is_at_least, is_symbolic, terms_of, variables_of
from .memo import memoized
from .mlir import ir
from .sizes import current_symbols


def to_attribute(value: Any) -> ir.Attribute:
    """Converts numbers, sizes, strings and index maps, and lists and dictionaries of them."""
    match value:
        case ir.Attribute():
            return value
        case bool():
            return ir.BoolAttr.get(value)
        case int():
            return ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value)
        case Polynomial():
            return ir.StringAttr.get_typed(ir.IndexType.get(), str(value))
        case float():
            return ir.FloatAttr.get_f64(value)
        case str():
            return ir.StringAttr.get(value)
        case IndexMap():
            return _map_attribute(value)
        case Mapping():
            return ir.DictAttr.get({name: to_attribute(item) for name, item in value.items()})
    return ir.ArrayAttr.get([to_attribute(item) for item in value])


@memoized
def _map_attribute(index_map: IndexMap) -> ir.Attribute:
    results = [_to_affine(result) for result in index_map.results]
    variables = (variable for size in index_map.sizes for variable in variables_of(size))
    symbols = 1 + max(map(current_symbols().position_of, variables), default=-1)
    return ir.AffineMapAttr.get(ir.AffineMap.get(len(index_map.shape), symbols, results))


def from_attribute(attribute: ir.Attribute) -> Any:
    """The inverse of `to_attribute`, with tuples for lists. Other attributes stay as they are."""
    match attribute := attribute.maybe_downcast():
        case ir.StringAttr() if isinstance(attribute.type, ir.IndexType):
            return current_symbols().parse(attribute.value)
        case ir.BoolAttr() | ir.IntegerAttr() | ir.FloatAttr() | ir.StringAttr():
            return attribute.value
        case ir.ArrayAttr():
            return tuple(from_attribute(item) for item in attribute)
        case ir.DenseI64ArrayAttr() | ir.DenseI32ArrayAttr():
            return tuple(attribute)
        case ir.DictAttr():
            return {entry.name: from_attribute(entry.attr) for entry in attribute}
    return attribute


@memoized
def index_map_from(attribute: ir.AffineMapAttr, shape: Shape) -> IndexMap:
    """Raises ValueError if the map has unknown symbols, is not affine, or misfits the shape."""
    affine_map = attribute.value
    if affine_map.n_dims != len(shape) or affine_map.n_symbols > len(current_symbols().values):
        message = f"expected a map of {len(shape)} dimensions and no symbols"
        raise ValueError(f"{message} but the module's sizes")
    inputs = [Index.of(dim) for dim in dims_of(shape)]
    return IndexMap(shape, tuple(index_from(item, inputs) for item in affine_map.results))


def index_from(expression: ir.AffineExpr, inputs: Sequence[Index]) -> Index:
    """An affine expression, applied to the given values of its dimensions."""
    if isinstance(expression, ir.AffineDimExpr):
        return inputs[int(expression.position)]
    if isinstance(expression, ir.AffineConstantExpr):
        return Index.of(expression.value)
    if isinstance(expression, ir.AffineSymbolExpr):
        for size in list(current_symbols().values.values())[expression.position :]:
            return Index.of(size)
    if isinstance(expression, ir.AffineBinaryExpr):
        left, right = index_from(expression.lhs, inputs), index_from(expression.rhs, inputs)
        positive = right.is_constant and not is_at_least(0, right.constant)
        match expression:
            case ir.AffineAddExpr():
                return left + right
            case ir.AffineMulExpr() if right.is_constant:
                return left * right.constant
            case ir.AffineMulExpr() if left.is_constant:
                return right * left.constant
            case ir.AffineModExpr() if positive:
                return left % right.constant
            case ir.AffineFloorDivExpr() if positive:
                return left // right.constant
            case ir.AffineCeilDivExpr() if positive:
                return (left + right - 1) // right.constant
    raise ValueError(f"'{expression}' is not affine")


def _to_affine(index: Index) -> ir.AffineExpr:
    total = ir.AffineConstantExpr.get(0)
    for atom, coefficient in index.terms:
        if isinstance(atom, Dim):
            part = ir.AffineDimExpr.get(atom.position)
        else:
            kind = ir.AffineFloorDivExpr if isinstance(atom, Quotient) else ir.AffineModExpr
            part = kind.get(_to_affine(atom.operand), _size_to_affine(atom.divisor))
        total = total + part * _size_to_affine(coefficient)
    return total + _size_to_affine(index.constant)


def _size_to_affine(size: Size) -> ir.AffineExpr:
    if not is_symbolic(size):
        return ir.AffineConstantExpr.get(size)
    position_of = current_symbols().position_of
    products = (
        prod((ir.AffineSymbolExpr.get(position_of(x)) for x in monomial), start=scale)
        for monomial, scale in terms_of(size)
    )
    return sum(products)
