"""Complex tensors within a function, as pairs of real ones, and FFTs.

Each op becomes work on its operands' parts, and a `stablehlo.complex` of the outcome, which the
next op takes apart again. At the end none of those has a user, and each part gets its own layout.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from math import inf, prod

from ....dialects.support.diagnostics import error_at
from ....dialects.support.entry import entry_function
from ....dialects.support.mlir import ir, stablehlo
from ....dialects.support.ops import (
    attributes_of,
    body_of,
    create,
    defining_op,
    name_of,
    shape_of,
    tensor_type,
)
from ...support.regions import only_op
from ..fourier import Pair, fourier_transform, real_inverse
from ..rewriting import apply_rules, graph_ops, lower, source_name
from ..tensors import apply, combining, compare, convert, expand, like, narrow, reduce, reshape

Parts = Sequence[ir.Value]

_LINEAR = (
    "add broadcast_in_dim concatenate dynamic_slice dynamic_update_slice gather negate pad reshape"
    " reverse select slice subtract transpose"
)
_add, _subtract, _multiply, _divide, _select = (
    partial(apply, name) for name in ("add", "subtract", "multiply", "divide", "select")
)


def is_complex(value: ir.Value) -> bool:
    return isinstance(getattr(value.type, "element_type", None), ir.ComplexType)


def split_complex_numbers(module: ir.Module) -> None:
    if names := {name_of(op) for op in graph_ops(entry_function(module)) if _is_on_complex(op)}:
        apply_rules(module, dict.fromkeys(names - {"stablehlo.complex"}, _expand))
        lower(module, "trivial-dce")


def _is_on_complex(op: ir.OpView) -> bool:
    return any(map(is_complex, (*op.operands, *op.results)))


def _expand(op: ir.OpView) -> Sequence[ir.Value] | None:
    if not _is_on_complex(op):
        return None
    function = _FUNCTIONS.get(name_of(op).removeprefix("stablehlo."))
    if function is None:
        raise _refusal(op)
    if None in (operands := list(map(_parts, op.operands))):
        return None  # What made the operand is refused.
    found = function(op, *operands)
    return (
        [create("stablehlo.complex", found, [op.result.type]).result]
        if is_complex(op.result)
        else found
    )


def _refusal(op: ir.OpView) -> Exception:
    hint = "apply it to the real and imaginary parts, as two tensors of floats"
    return error_at(op, f"{source_name(op)} is not supported on complex numbers", hint)


def _parts(value: ir.Value) -> Parts | None:
    """A real operand, such as an index, stands for itself in both."""
    if not is_complex(value):
        return value, value
    op = defining_op(value)
    return list(op.operands) if op and name_of(op) == "stablehlo.complex" else None


def _part_type(op: ir.OpView) -> ir.RankedTensorType:
    return tensor_type(shape_of(op.result), op.result.type.element_type.element_type)


def _again(op: ir.OpView, *operands: ir.Value) -> ir.Value:
    """The same op on real numbers."""
    return create(name_of(op), operands, [_part_type(op)], **attributes_of(op)).result


def _linear(op: ir.OpView, *operands: Parts) -> Parts:
    return [_again(op, *parts) for parts in zip(*operands, strict=True)]


def _product(op: ir.OpView, x: Parts, y: Parts) -> Parts:
    if not all(map(is_complex, op.operands)):
        raise _refusal(op)
    times = partial(_again, op)
    return _subtract(times(x[0], y[0]), times(x[1], y[1])), _add(
        times(x[0], y[1]), times(x[1], y[0])
    )


def _quotient(_: ir.OpView, x: Parts, y: Parts) -> Parts:
    """By Smith's method, in which no square overflows."""
    is_wide = compare("GE", apply("abs", y[0]), apply("abs", y[1]))
    (a, b), (c, d) = ([_select(is_wide, *z), _select(is_wide, z[1], z[0])] for z in (x, y))
    ratio = _select(compare("EQ", c, 0), c, _divide(d, c))
    divisor = _add(c, _multiply(d, ratio))
    real, imaginary = _add(a, _multiply(b, ratio)), _subtract(b, _multiply(a, ratio))
    imaginary = _select(is_wide, imaginary, apply("negate", imaginary))
    return _divide(real, divisor), _divide(imaginary, divisor)


def _length(z: Parts) -> ir.Value:
    sizes = [apply("abs", part) for part in z]
    small, large = apply("minimum", *sizes), apply("maximum", *sizes)
    ratio = _select(compare("EQ", large, 0), large, _divide(small, large))
    length = _multiply(large, apply("sqrt", _add(like(1, ratio), _multiply(ratio, ratio))))
    is_infinite = apply("or", *(compare("EQ", size, inf) for size in sizes))
    return _select(is_infinite, like(inf, length), length)


def _exponential(_: ir.OpView, z: Parts) -> Parts:
    real, imaginary = (
        _multiply(apply("exponential", z[0]), apply(f, z[1])) for f in ("cosine", "sine")
    )
    return real, _select(compare("EQ", z[1], 0), z[1], imaginary)


def _compare(op: ir.OpView, x: Parts, y: Parts) -> Parts:
    direction = stablehlo.ComparisonDirectionAttr(op.attributes["comparison_direction"]).value
    if direction not in ("EQ", "NE"):
        raise _refusal(op)
    flags = map(partial(compare, direction), x, y)
    return [apply("and" if direction == "EQ" else "or", *flags)]


def _convert(op: ir.OpView, z: Parts) -> Parts:
    if not is_complex(op.result):
        return [convert(z[0], op.result.type.element_type)]
    real, imaginary = (convert(part, _part_type(op).element_type) for part in z)
    return real, imaginary if is_complex(op.operands[0]) else like(0, real)


def _constant(op: ir.OpView) -> Parts:
    """The bindings give no complex elements, so its text is read again, as real pairs."""
    text = re.search(r"dense<([^>]*)>", op.get_asm(use_local_scope=True, assume_verified=True))
    if not text:
        raise _refusal(op)
    part, numbers = _part_type(op), text[0].replace("(", "[").replace(")", "]")
    shape = () if text[1].startswith("(") else tuple(part.shape)
    pairs = ir.Attribute.parse(f"{numbers} : {tensor_type((*shape, 2), part.element_type)}")
    both = create("stablehlo.constant", [], [pairs.type], value=pairs).result
    parts = (reshape(narrow(both, len(shape), range(n, n + 1)), shape) for n in (0, 1))
    return [expand(each, part.shape) for each in parts]


def _sum(op: ir.OpView, *operands: Parts) -> Parts:
    combiner = only_op(body_of(op))
    if len(op.results) > 1 or not combiner or name_of(combiner) != "stablehlo.add":
        raise _refusal(op)
    axes, element = list(op.attributes["dimensions"]), _part_type(op).element_type
    pairs = ([convert(each, element) for each in pair] for pair in zip(*operands, strict=True))
    return [reduce([terms], [start], axes, combining("add"))[0] for terms, start in pairs]


def _fft(op: ir.OpView, parts: Parts) -> Parts:
    kind, lengths = (
        stablehlo.FftTypeAttr(op.attributes["fft_type"]).value,
        list(op.attributes["fft_length"]),
    )
    shape, is_inverse = shape_of(op.result), kind.startswith("I")
    axes = list(range(len(shape) - len(lengths), len(shape)))
    z: Pair = parts[0], None if kind == "RFFT" else parts[1]
    for axis in reversed(axes[:-1] if kind == "IRFFT" else axes):
        z = fourier_transform(z, axis, is_inverse, shape[axis])
    found = [real_inverse(z, axes[-1], lengths[-1])] if kind == "IRFFT" else list(z)
    return [_divide(x, like(prod(lengths), x)) for x in found] if is_inverse else found


_FUNCTIONS: dict[str, Callable[..., Parts]] = {
    **dict.fromkeys(_LINEAR.split(), _linear),
    "abs": lambda _, z: [_length(z)],
    "compare": _compare,
    "constant": _constant,
    "convert": _convert,
    "divide": _quotient,
    "dot_general": _product,
    "exponential": _exponential,
    "fft": _fft,
    "imag": lambda _, z: z[1:],
    "iota": lambda op: [real := _again(op), like(0, real)],
    "layout.view": _linear,
    "log": lambda _, z: [apply("log", _length(z)), apply("atan2", z[1], z[0])],
    "multiply": _product,
    "real": lambda _, z: z[:1],
    "reduce": _sum,
    "tensor.cast": _linear,
}
