"""Each op on complex tensors, as work on their parts.

The outcome is put together by a `stablehlo.complex`, which the next op takes apart again. At the
end none of those has a user, and each part gets its own layout.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from math import prod

from .....dialects.support.constants import constant_array
from .....dialects.support.entry import entry_function
from .....dialects.support.mlir import ir, stablehlo
from .....dialects.support.ops import (
    attributes_of,
    body_of,
    create,
    name_of,
    nested_ops,
    shape_of,
    tensor_type,
)
from .....dialects.support.sizes import refusing_sizes
from .....errors import CompileError, all_at_once
from ...fourier import Pair, fourier_transform, real_inverse
from ...rewriting import lower, source_name
from ...tensors import apply, convert, element_of, expand, full, like
from ..selection import expand_select_and_scatter
from ..tuples import expand_tuple_element
from .elementary import IN_F64, IN_OWN_TYPE, Complex, compared
from .matrices import cholesky, triangular_solve
from .parts import (
    REINTERPRET,
    Part,
    Parts,
    constant_memory,
    deinterleaved,
    interleaved,
    is_complex,
    joined,
    memory_type,
    part_type,
    parts_of,
    refusal,
)
from .refined import refined
from .regions import doubled, is_sum, rejoined, sum_by_parts

Values = Sequence[ir.Value]

_LINEAR = (
    "add broadcast_in_dim concatenate dynamic_broadcast_in_dim dynamic_gather dynamic_pad"
    " dynamic_reshape dynamic_slice dynamic_update_slice gather layout.view negate pad"
    " real_dynamic_slice reshape reverse select slice subtract tensor.cast torch_index_select"
    " transpose"
)
_VARIADIC = (
    "case if optimization_barrier reduce reduce_window return scatter select_and_scatter sort while"
)
_INVERSE = {f"chlo.a{name}{kind}" for name in ("cos", "sin", "tan") for kind in ("", "h")}


def prepare_chlo(module: ir.Module) -> None:
    """Upstream's inverse functions are good, in f64. Its sinh and cosh lose a small part."""
    for op in [op for op in nested_ops(entry_function(module)) if name_of(op).startswith("chlo.")]:
        if _is_on_complex(op) and (name_of(op) in _INVERSE or name_of(op) in IN_F64):
            with ir.InsertionPoint(op), op.location:
                _replace(op, [_widened(op)] if name_of(op) in _INVERSE else _expand(op))


def split_complex_numbers(module: ir.Module) -> None:
    function = entry_function(module)
    if any(_is_on_complex(op) for op in nested_ops(function)):
        if refusals := _split_in(body_of(function)):
            raise all_at_once(refusals)
        lower(module, "trivial-dce")


def _is_on_complex(op: ir.OpView) -> bool:
    return any(map(is_complex, (*op.operands, *op.results)))


def _split_in(block: ir.Block) -> list[CompileError]:
    refusals = []
    for op in list(block):
        name = name_of(op).removeprefix("stablehlo.")
        with ir.InsertionPoint(op), op.location:
            if _is_on_complex(op) and is_sum(op):
                _replace(op, [sum_by_parts(op)])
            elif _is_on_complex(op) and name in _VARIADIC.split():
                refusals += _split_inside(new := doubled(op))
                if name == "select_and_scatter" and not refusals:  # StableHLO's takes one tensor.
                    _replace(op, rejoined(op, expand_select_and_scatter(new)))
                    new.erase()
                else:
                    _replace(op, rejoined(op, new.results))
            elif _is_on_complex(op) and name not in ("complex", "tuple"):
                try:
                    with refusing_sizes(source_name(op)):
                        _replace(op, _expand(op))
                except CompileError as problem:
                    refusals.append(problem)
            else:
                refusals += _split_inside(op)
    return refusals


def _split_inside(op: ir.OpView) -> list[CompileError]:
    return [each for region in op.regions for block in region for each in _split_in(block)]


def _replace(op: ir.OpView, values: Values) -> None:
    for old, new in zip(op.results, values, strict=True):
        old.replace_all_uses_with(new)
    op.erase()


def _expand(op: ir.OpView) -> Values:
    name = name_of(op).removeprefix("stablehlo.")
    if name == "get_tuple_element" and (member := expand_tuple_element(op)):
        return member
    if name == REINTERPRET and len(op.operands) == len(op.results) == 1:
        return [_reinterpreted(op)]
    if (function := _FUNCTIONS.get(name)) is None or len(op.results) != 1:
        raise refusal(op)
    found = function(op, *map(parts_of, op.operands))
    return [joined(found)] if is_complex(op.result) else found


def _reinterpreted(op: ir.OpView) -> ir.Value:
    [source], result = op.operands, op.result
    whole, memory = (result, source) if is_complex(result) else (source, result)
    if memory_type(whole) != tensor_type(shape_of(memory), element_of(memory)):
        raise refusal(op)
    return joined(deinterleaved(source)) if is_complex(result) else interleaved(parts_of(source))


def _widened(op: ir.OpView) -> ir.Value:
    z = convert(op.operands[0], ir.ComplexType.get(ir.F64Type.get()))
    return convert(apply(name_of(op), z), element_of(op.result))


def _again(op: ir.OpView, *operands: ir.Value) -> ir.Value:
    """The same op on real numbers."""
    return create(name_of(op), operands, [part_type(op.result)], **attributes_of(op)).result


def _linear(op: ir.OpView, *operands: Parts) -> Parts:
    return [_again(op, *parts) for parts in zip(*operands, strict=True)]


def _remark(op: ir.OpView, *operands: Parts) -> Parts:
    if op.attributes["call_target_name"].value not in ("Sharding", "LayoutConstraint"):
        raise refusal(op)
    return _linear(op, *operands)


def _bilinear(op: ir.OpView, x: Parts, y: Parts, *others: Parts) -> Parts:
    """Either factor may be real."""
    if not is_complex(op.result):
        raise refusal(op)

    def times(left: ir.Value, right: ir.Value) -> ir.Value:
        return _again(op, left, right, *(other[0] for other in others))

    real = times(x[0], y[0])
    match is_complex(op.operands[0]), is_complex(op.operands[1]):
        case True, True:
            imaginary = apply("add", times(x[0], y[1]), times(x[1], y[0]))
            return apply("subtract", real, times(x[1], y[1])), imaginary
        case False, False:
            return real, like(0, real)
        case _:
            return real, times(x[1], y[1])


def _formula(name: str, op: ir.OpView, *operands: Parts) -> Parts:
    own, shape = element_of(operands[0][0]), shape_of(op.result)
    element = ir.F64Type.get() if name in IN_F64 else own
    numbers = [_as_number([expand(part, shape, element) for part in z]) for z in operands]
    found: Sequence[Part] = (IN_F64.get(name) or IN_OWN_TYPE[name])(*numbers)
    if isinstance(own, ir.F64Type):
        found = refined(name, found, *numbers)
    return [part.to(own).value for part in found]


def _as_number(z: Parts) -> Complex:
    return Part(z[0]), Part(z[1])


def _compare(op: ir.OpView, x: Parts, y: Parts) -> Parts:
    direction = stablehlo.ComparisonDirectionAttr(op.attributes["comparison_direction"]).value
    return [compared(direction, _as_number(x), _as_number(y)).value]


def _convert(op: ir.OpView, z: Parts) -> Parts:
    if not is_complex(op.result):
        return [convert(z[0], element_of(op.result))]
    real, imaginary = (convert(part, part_type(op.result).element_type) for part in z)
    return real, imaginary if is_complex(op.operands[0]) else like(0, real)


def _bitcast(op: ir.OpView, z: Parts) -> Parts:
    if op.operands[0].type != op.result.type:
        raise refusal(op)
    return z


def _constant(op: ir.OpView) -> Parts:
    """The bindings give no dense complex elements, so its text is read again, as real pairs."""
    text = re.search(r"dense<([^>]*)>", op.get_asm(use_local_scope=True, assume_verified=True))
    if not text:
        return deinterleaved(constant_memory(constant_array(op)))
    part, numbers = part_type(op.result), text[0].replace("(", "[").replace(")", "]")
    shape = () if text[1].startswith("(") else tuple(part.shape)
    pairs = ir.Attribute.parse(f"{numbers} : {tensor_type((*shape, 2), part.element_type)}")
    memory = create("stablehlo.constant", [], [pairs.type], value=pairs).result
    if shape:
        return deinterleaved(memory)
    # It may be in a body, which holds only scalars.
    return [full(number, part.shape, part.element_type) for number in constant_array(memory.owner)]


def _fft(op: ir.OpView, parts: Parts) -> Parts:
    kind = stablehlo.FftTypeAttr(op.attributes["fft_type"]).value
    lengths = list(op.attributes["fft_length"])
    shape, is_inverse = shape_of(op.result), kind.startswith("I")
    if 0 in shape:
        return [full(0, shape, element_of(parts[0]))] * (1 + is_complex(op.result))
    axes = list(range(len(shape) - len(lengths), len(shape)))
    z: Pair = parts[0], None if kind == "RFFT" else parts[1]
    for axis in reversed(axes[:-1] if kind == "IRFFT" else axes):
        z = fourier_transform(z, axis, is_inverse, shape[axis])
    found = [real_inverse(z, axes[-1], lengths[-1])] if kind == "IRFFT" else list(z)
    return [apply("divide", x, like(prod(lengths), x)) for x in found] if is_inverse else found


_FUNCTIONS: dict[str, Callable[..., Parts]] = {
    **dict.fromkeys(_LINEAR.split(), _linear),
    **dict.fromkeys(("convolution", "dot_general", "dynamic_conv", "einsum"), _bilinear),
    **{name: partial(_formula, name) for name in (*IN_OWN_TYPE, *IN_F64)},
    "bitcast_convert": _bitcast,
    "cholesky": cholesky,
    "compare": _compare,
    "constant": _constant,
    "convert": _convert,
    "custom_call": _remark,
    "fft": _fft,
    "get_dimension_size": lambda op, z: [
        create(name_of(op), z[:1], [op.result.type], **attributes_of(op)).result
    ],
    "imag": lambda _, z: z[1:],
    "iota": lambda op: [real := _again(op), like(0, real)],
    "real": lambda _, z: z[:1],
    "triangular_solve": triangular_solve,
}
