"""A checker of the normal form, and an evaluator of it that needs only NumPy."""

import math
import operator
import re

import numpy as np
import pytest

from ongrain.dialects.context import mlir_context
from ongrain.dialects.support.constants import constant_array
from ongrain.dialects.support.elements import dtype_of
from ongrain.dialects.support.entry import entry_function
from ongrain.dialects.support.mlir import ir
from ongrain.dialects.support.ops import body_of, defining_op, name_of, shape_of, users_of
from ongrain.passes.simplify.normalize import Normalize


def unsigned(array):
    return array if array.dtype == bool else array.view(f"u{array.itemsize}")


def signed(array):
    return -array.astype(np.int8) if array.dtype == bool else array


def on_unsigned(function):
    return lambda *arrays: function(*map(unsigned, arrays))


def divide_toward_zero(a, b):
    return (a - np.fmod(a, b)) // b


def compare_integers(predicate, a, b):
    orders = [np.less, np.less_equal, np.greater, np.greater_equal]
    convert = unsigned if predicate > 5 else signed
    return [np.equal, np.not_equal, *orders, *orders][predicate](convert(a), convert(b))


def compare_floats(predicate, a, b):
    tests = [np.equal, np.greater, np.greater_equal, np.less, np.less_equal, np.not_equal]
    unordered = np.isnan(a) | np.isnan(b)
    ordered_results = [False, *(test(a, b) & ~unordered for test in tests), ~unordered]
    return [*ordered_results, *(result | unordered for result in ordered_results[1:7]), unordered][
        predicate
    ]


SCALAR_OPS = {
    **dict.fromkeys(["addi", "addf"], np.add),
    **dict.fromkeys(["subi", "subf"], np.subtract),
    **dict.fromkeys(["muli", "mulf"], np.multiply),
    **dict.fromkeys(["remsi", "remf"], np.fmod),
    **dict.fromkeys(["maxsi", "maximumf"], np.maximum),
    **dict.fromkeys(["minsi", "minimumf"], np.minimum),
    **dict.fromkeys(["absi", "absf"], np.abs),
    **dict.fromkeys(["extf", "truncf", "trunci", "fptosi", "fptoui"], np.asarray),
    **dict.fromkeys(["extsi", "sitofp", "index_cast"], signed),
    **dict.fromkeys(["extui", "uitofp", "index_castui"], unsigned),
    **{name: getattr(np, name) for name in ["exp", "expm1", "log", "log1p", "sqrt", "cbrt"]},
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "tanh", "floor", "ceil"]},
    "divf": np.divide,
    "negf": np.negative,
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
    "powf": np.power,
    "atan2": np.arctan2,
    "copysign": np.copysign,
    "roundeven": np.rint,
    "round": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf),
    "divsi": divide_toward_zero,
    "floordivsi": np.floor_divide,
    "ceildivsi": lambda a, b: -(-a // b),
    "divui": on_unsigned(np.floor_divide),
    "remui": on_unsigned(np.remainder),
    "maxui": on_unsigned(np.maximum),
    "minui": on_unsigned(np.minimum),
    "ctpop": on_unsigned(np.bitwise_count),
    "shrui": on_unsigned(np.right_shift),
    "shrsi": np.right_shift,
    "shli": np.left_shift,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "select": np.where,
}

AFFINE_OPS = {
    ir.AffineAddExpr: operator.add,
    ir.AffineMulExpr: operator.mul,
    ir.AffineModExpr: operator.mod,
    ir.AffineFloorDivExpr: operator.floordiv,
}


def affine(expression, point):
    if isinstance(expression, ir.AffineDimExpr):
        return point[expression.position]
    if isinstance(expression, ir.AffineConstantExpr):
        return expression.value
    sides = affine(expression.lhs, point), affine(expression.rhs, point)
    return AFFINE_OPS[type(expression)](*sides)


def through(array, affine_map, point):
    indices = tuple(affine(result, point) for result in affine_map.value.results)
    assert all(np.min(index) >= 0 for index in indices)
    return np.asarray(array[indices])


def scalar_op(op, operands, point):
    kind, dtype = name_of(op).partition(".")[2], dtype_of(op.result.type)
    if kind == "constant":
        result = op.attributes["value"].value
    elif kind == "index":
        result = point[op.attributes["dim"].value]
    elif kind == "extract":
        source, *indices = operands
        clamped = (np.clip(i, 0, n - 1) for i, n in zip(indices, source.shape, strict=True))
        result = source[tuple(clamped)]
    elif kind == "bitcast":
        result = operands[0].view(dtype)
    elif kind in ("cmpi", "cmpf"):
        compare = compare_integers if kind == "cmpi" else compare_floats
        result = compare(op.attributes["predicate"].value, *operands)
    else:
        result = SCALAR_OPS[kind](*operands)
    return np.asarray(result).astype(dtype)


def generic(op, values):
    """All parallel points at once, and the reduction's points in order."""
    shape, maps = shape_of(op.results[0]), list(op.attributes["indexing_maps"])
    inputs = [values[operand] for operand in op.operands][: -len(op.results)]
    state = [values[operand] for operand in op.operands][-len(op.results) :]
    extents = {
        result.position: array.shape[axis]
        for array, affine_map in zip(inputs, maps, strict=False)
        for axis, result in enumerate(affine_map.value.results)
        if isinstance(result, ir.AffineDimExpr)
    }
    *body, end = block = body_of(op)
    for rest in np.ndindex(*(extents[n] for n in range(len(shape), maps[0].value.n_dims))):
        point = [*np.indices(shape, sparse=True), *rest]
        elements = [through(*pair, point) for pair in zip(inputs, maps, strict=False)]
        values.update(zip(block.arguments, elements + state, strict=True))
        for inner in body:
            values[inner.result] = scalar_op(inner, [values[v] for v in inner.operands], point)
        state = [values[operand] for operand in end.operands]
    return [np.broadcast_to(result, shape) for result in state]


def evaluate(function, arrays):
    *ops, end = block = body_of(function)
    values = dict(zip(block.arguments, arrays, strict=True))
    for op in ops:
        operands, kind = [values[operand] for operand in op.operands], op.results[0].type
        match name_of(op):
            case "arith.constant" if isinstance(kind, ir.RankedTensorType):
                results = [constant_array(op).copy()]
            case "arith.constant":
                results = [scalar_op(op, [], [])]
            case "tensor.empty":
                results = [np.broadcast_to(np.array(77, dtype_of(kind.element_type)), kind.shape)]
            case "linalg.fill":
                results = [np.broadcast_to(operands[0], kind.shape)]
            case "tensor.concat":
                results = [np.concatenate(operands, op.attributes["dim"].value)]
            case "layout.view":
                point = np.indices(kind.shape, sparse=True)
                results = [np.broadcast_to(through(*operands, op.map, point), kind.shape)]
            case "linalg.generic":
                results = generic(op, values)
        values.update(zip(op.results, results, strict=True))
    return [values[operand] for operand in end.operands]


def maker(value):
    op = defining_op(value)
    return name_of(op) if op else "argument"


def check_generic(op):
    *body, _ = block = body_of(op)
    count, rank = len(op.results), len(shape_of(op.results[0]))
    inputs, outs = list(op.operands)[:-count], list(op.operands)[-count:]
    kinds = re.findall("parallel|reduction", str(op.attributes["iterator_types"]))
    assert kinds == ["parallel"] * rank + ["reduction"] * (len(kinds) - rank)
    for affine_map in list(op.attributes["indexing_maps"])[-count:]:
        assert [result.position for result in affine_map.value.results] == list(range(rank))
    for operand, argument in zip(inputs, block.arguments, strict=False):
        assert bool(users_of(argument)) == (maker(operand) != "tensor.empty")
        assert maker(operand) != "linalg.fill" and isinstance(operand.type, ir.RankedTensorType)
    if len(kinds) == rank:
        assert [maker(out) for out in outs] == ["tensor.empty"]
        assert not users_of(block.arguments[len(inputs)])
    else:
        assert "tensor.empty" not in map(maker, outs)
    inside = {*block.arguments, *(result for inner in body for result in inner.results)}
    for inner in block:
        name = name_of(inner)
        assert re.fullmatch(r"(arith|math)\.\w+|linalg\.(index|yield)|tensor\.extract", name)
        assert inside.issuperset(list(inner.operands)[name == "tensor.extract" :])
        assert not any(isinstance(result.type, ir.ShapedType) for result in inner.results)


def check_normal_form(function):
    *ops, _ = body_of(function)
    for op in ops:
        users = {name_of(user) for result in op.results for user in users_of(result)}
        assert users, "a dead op"
        kind, name = op.results[0].type, name_of(op)
        if not isinstance(kind, ir.RankedTensorType):
            assert (name, users) == ("arith.constant", {"linalg.fill"})
        elif 0 in kind.shape:
            assert (name, users) == ("tensor.empty", {"func.return"})
        elif name == "arith.constant":
            assert not op.attributes["value"].is_splat
        elif name == "layout.view":
            assert maker(op.source) != "layout.view"
            assert not op.index_map.is_identity_on(shape_of(op.source))
            enlarges = math.prod(kind.shape) > math.prod(shape_of(op.source))
            assert maker(op.source) != "arith.constant" or enlarges
        elif name == "tensor.concat":
            assert len(op.operands) > 1
            for piece in op.operands:
                if maker(piece) == name and len(users_of(piece)) == 1:
                    assert piece.owner.attributes["dim"] != op.attributes["dim"]
        elif name == "linalg.generic":
            check_generic(op)
        else:
            assert name in ("tensor.empty", "linalg.fill")
            assert users <= {"linalg.generic", "linalg.fill"}


class Normalized:
    """A module after the pass, which must be valid, in normal form, and a fixed point."""

    def __init__(self, module):
        Normalize().run(module)
        module.operation.verify()
        self.module, self.function, self.text = module, entry_function(module), str(module)
        check_normal_form(self.function)
        Normalize().run(module)
        assert str(module) == self.text
        short = (name_of(op).partition(".")[2] for op in body_of(self.function))
        self.ops = [name for name in short if name in ("view", "concat", "generic")]

    def __call__(self, *arrays):
        with np.errstate(all="ignore"):
            return evaluate(self.function, arrays)


@pytest.fixture(scope="session")
def normal_form():
    return Normalized


@pytest.fixture
def context():
    with mlir_context():
        yield


@pytest.fixture
def normalize(context):
    return lambda text: Normalized(ir.Module.parse(text))
