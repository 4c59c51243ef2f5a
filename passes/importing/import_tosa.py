"""import-tosa: TOSA to linalg on tensors, by upstream's conversions."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf, isfinite, nan
from typing import ClassVar

from ...dialects.support.diagnostics import error_at
from ...dialects.support.elements import integer, is_narrow
from ...dialects.support.mlir import ir
from ...dialects.support.ops import (
    DYNAMIC,
    body_of,
    create,
    defining_op,
    name_of,
    nested_ops,
    shape_of,
    tensor_type,
    terminator_of,
    types_of,
)
from ...dialects.support.sizes import current_symbols
from ..arithmetic.scalar import Scalar
from ..support.base import Pass
from ..support.regions import add_region, inline
from ..support.signature import is_dynamic, is_unsigned
from .indexed.building import divided, number, pointwise
from .indexed.orders import position_at
from .indexed.scatter import scatter
from .rewriting import Rule, apply_rules, concat, dialect_of, finish, lower, refuse, source_name
from .shapes.size_names import hide_size_names

_UNSUPPORTED = {"custom", "fft2d", "rfft2d", "variable"}
_SAME_BITS = {
    *("const", "identity", "concat", "pad", "reshape", "reverse", "slice", "tile", "transpose"),
    *("add", "sub", "equal", "select", "logical_left_shift", "logical_right_shift"),
    *("bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor"),
    *("scatter", "cond_if", "while_loop", "yield"),
}
"""Whether their integers are signed makes no difference to these."""

_EXTREMES = {
    **dict.fromkeys(("tosa.argmax", "tosa.max_pool2d", "tosa.reduce_max"), -inf),
    "tosa.reduce_min": inf,
}


@dataclass(frozen=True)
class ImportTosa(Pass):
    """Lowers TOSA to linalg on signless tensors."""

    name: ClassVar[str] = "import-tosa"

    def run(self, module: ir.Module) -> None:
        ops = [op for op in nested_ops(module.operation) if dialect_of(op) == "tosa"]
        if not ops:
            return
        names = {name_of(op) for op in ops}
        for op in ops:
            _check(op)
        if any(map(_touches_unsigned, ops)):
            apply_rules(module, {"tosa.cast": _widen_unsigned, "tosa.rescale": _flag_unsigned})
            lower(module, "func.func(tosa-convert-integer-type-to-signless)")
        if "tosa.transpose_conv2d" in names:
            lower(module, "func.func(tosa-optional-decompositions)")
        apply_rules(module, _RULES)
        hide_size_names(module)
        lower(
            module,
            "func.func(tosa-to-scf,tosa-to-linalg-named,tosa-to-linalg)",
            "convert-elementwise-to-linalg",
            "tosa-to-arith{include-apply-rescale=true}",
            "tosa-to-tensor",
        )
        if not names.isdisjoint(_EXTREMES):
            _start_from_infinity(module)
        if current_symbols().values:
            apply_rules(module, _ON_EXTENTS)
        finish(module)


def _check(op: ir.OpView) -> None:
    name = name_of(op).removeprefix("tosa.")
    if name in _UNSUPPORTED:
        raise refuse(op)
    from_integer = name == "cast" and isinstance(op.operands[0].type.element_type, ir.IntegerType)
    if _touches_unsigned(op) and not (from_integer or name == "rescale" or name in _SAME_BITS):
        hint = "cast them to a wider signed type first"
        raise error_at(op, f"tosa.{name} is not defined on unsigned integers", hint)


def _touches_unsigned(op: ir.OpView) -> bool:
    """TOSA's arithmetic would read such integers as signed."""
    return any(is_unsigned(value.type) for value in (*op.operands, *op.results))


def _concat(op: ir.OpView) -> Sequence[ir.Value]:
    return concat(op, op.attributes["axis"].value)


def _scatter(op: ir.OpView) -> Sequence[ir.Value] | None:
    """Upstream would loop over the rows. TOSA forbids two of them to go to one place."""
    base, indices, rows = op.operands
    if any(map(is_dynamic, types_of(op.operands))):
        return None
    if 0 in shape_of(rows):
        return [base]
    [places] = pointwise((*shape_of(indices), 1), lambda point: [position_at(indices, point[:2])])
    return scatter([base], [rows], {1: places}, None, True)


def _tile(op: ir.OpView) -> Sequence[ir.Value] | None:
    """Of several dynamic sizes, upstream makes ops that are not valid."""
    source, multiples = op.operands[0], defining_op(op.operands[1])
    if not is_dynamic(source.type) or multiples is None or "values" not in multiples.attributes:
        return None
    index, element, axes = ir.IndexType.get(), source.type.element_type, range(source.type.rank)
    extents = [
        Scalar(create("tensor.dim", [source, number(n).value], [index]).result) for n in axes
    ]

    def read(*point: ir.Value) -> list[ir.Value]:
        places = [divided(Scalar(x), n)[1].value for x, n in zip(point, extents, strict=True)]
        return [create("tensor.extract", [source, *places], [element]).result]

    sizes = [(extents[n] * multiples.attributes["values"][n]).value for n in axes]
    tiled = create("tensor.generate", sizes, [tensor_type([DYNAMIC for _ in axes], element)], 1)
    add_region(tiled, [index for _ in axes], read, "tensor.yield")
    return [create("tensor.cast", tiled.results, [op.result.type]).result]


def _require_static_image(op: ir.OpView) -> None:
    if any(DYNAMIC in x.type.shape[1:] for x in (op.operands[0], op.result)):
        hint = "fix the others with example_inputs, and name the batch in dynamic_shapes"
        raise error_at(
            op, f"of the sizes of {source_name(op)}, only the batch may be symbolic", hint
        )


def _unwrap_condition(user: ir.OpView) -> None:
    """A condition may have any shape of one element, but upstream reads it as if of rank 0."""
    if shape_of(condition := user.operands[0]):
        scalar = tensor_type((), condition.type.element_type)
        with ir.InsertionPoint(user):
            unwrapped = create("tensor.collapse_shape", [condition], [scalar], reassociation=[])
        user.operands[0] = unwrapped.result


def _either_extent(op: ir.OpView) -> Sequence[ir.Value] | None:
    """Upstream lets either of two dynamic extents be 1. Here they must be equal."""
    return [op.operands[0]] if _is_on_extents(op) else None


def _signed_quotient(op: ir.OpView) -> Sequence[ir.Value] | None:
    """Upstream counts windows as if the first were sure to fit."""
    if not _is_on_extents(op):
        return None
    return [create("arith.floordivsi", op.operands, [op.result.type]).result]


def _without_broadcast(op: ir.OpView) -> Sequence[ir.Value] | None:
    test = defining_op(op.operands[0])
    return inline(op.regions[1].blocks[0], []) if test and _is_on_extents(test) else None


def _is_on_extents(op: ir.OpView) -> bool:
    is_from_tosa = source_name(op).startswith("tosa.")
    return is_from_tosa and types_of(op.operands) == [ir.IndexType.get()] * 2


def _start_from_infinity(module: ir.Module) -> None:
    """Upstream starts and pads with the largest finite float, which is then the maximum of -inf."""
    for op in list(nested_ops(module.operation)):
        if name_of(op) not in ("linalg.fill", "tensor.yield") or source_name(op) not in _EXTREMES:
            continue
        start = Scalar(op.operands[0])
        is_float = isinstance(start.element, ir.FloatType) and not is_narrow(start.element)
        if is_float and start.literal is not None and isfinite(start.literal):
            with ir.InsertionPoint(op), op.location:
                op.operands[0] = start.constant(_EXTREMES[source_name(op)]).value


def _keep_windows_of_nan(pool: ir.OpView) -> Sequence[ir.Value] | None:
    """Where NaN is ignored, a window of nothing else still gives NaN. Upstream gives its start."""
    x, kind = pool.operands[0], pool.result.type
    ignores = "IGNORE" in str(pool.attributes.get("nan_mode"))
    if not (ignores and isinstance(kind.element_type, ir.FloatType)):
        return None

    def equal(a: ir.Value, b: ir.Value) -> ir.Value:
        flags = tensor_type(shape_of(a), integer(1))
        return create("tosa.equal", [a, b], [flags]).result

    def full(number: float) -> ir.Value:
        like = tensor_type([1] * kind.rank, kind.element_type)
        values = ir.DenseElementsAttr.get_splat(like, ir.FloatAttr.get(kind.element_type, number))
        return create("tosa.const", [], [like], values=values).result

    numbers = create("tosa.select", [equal(x, x), full(1), full(0)], [x.type])
    maxima, has_number = pool.operation.clone(), pool.operation.clone()
    has_number.operands[0] = numbers.result
    is_empty = equal(has_number.result, full(0))
    return [create("tosa.select", [is_empty, full(nan), maxima.result], [kind]).result]


def _flag_unsigned(rescale: ir.OpView) -> None:
    for flag, value in ("input_unsigned", rescale.operands[0]), ("output_unsigned", rescale.result):
        if is_unsigned(value.type):
            rescale.attributes[flag] = ir.BoolAttr.get(True)


def _widen_unsigned(cast: ir.OpView) -> Sequence[ir.Value] | None:
    """A cast that narrows keeps the same bits whatever the sign. One that widens does not."""
    source, target = cast.operands[0], cast.result.type.element_type
    if not is_unsigned(source.type):
        return None
    to_float = isinstance(target, ir.FloatType)
    if not to_float and target.width <= source.type.element_type.width:
        return None
    name = "arith.uitofp" if to_float else "arith.extui"
    return [create(name, [source], [tensor_type(shape_of(source), target)]).result]


_RULES: dict[str, Rule] = {
    "tosa.avg_pool2d": _require_static_image,
    "tosa.concat": _concat,
    "tosa.cond_if": _unwrap_condition,
    "tosa.max_pool2d": _keep_windows_of_nan,
    "tosa.resize": _require_static_image,
    "tosa.scatter": _scatter,
    "tosa.tile": _tile,
    "tosa.while_loop": lambda op: _unwrap_condition(terminator_of(body_of(op))),
}
_ON_EXTENTS: dict[str, Rule] = {
    "arith.divui": _signed_quotient,
    "arith.maxui": _either_extent,
    "scf.if": _without_broadcast,
}
