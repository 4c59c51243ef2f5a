"""Elementwise primitives, casts, and tensors that are made from nothing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._inductor import inductor_prims

from .....dialects.support.mlir import ir
from .....dialects.support.ops import defining_op, name_of
from .....passes.importing.tensors import (
    apply,
    bitcast,
    check,
    checked,
    compare,
    convert,
    element_of,
    expand,
    full,
    iota,
    is_float,
    is_nan,
    like,
)
from .....passes.support.signature import is_unsigned
from .table import Op, aten, decomposition, element_type, prims, rule

_MATH = (
    "acos acosh asin asinh atan atan2 atanh cbrt cos cosh erf erfc exp exp2 expm1"
    " log log10 log1p log2 rsqrt sin sinh sqrt tan tanh"
)
_SAME = {
    **{name: f"math.{name}" for name in _MATH.split()},
    **{name: name for name in ("add", "maximum", "minimum", "shift_left")},
    **{f"bitwise_{name}": name for name in ("and", "not", "or", "xor")},
    "neg": "negate",
    "sub": "subtract",
}
_ROUNDINGS = {
    "ceil": "ceil",
    "floor": "floor",
    "round": "round_nearest_even",
    "trunc": "math.trunc",
}
_LINSPACES = "default", "Scalar_Tensor", "Tensor_Scalar", "Tensor_Tensor"
_COMPARISONS = "eq", "ne", "lt", "le", "gt", "ge"


def _primitive(*ops: Any) -> Callable[[Callable[..., ir.Value]], None]:
    """Registers a function of values that have the result's shape and one element type."""

    def register(function: Callable[..., ir.Value]) -> None:
        def lower(op: Op, *operands: Any) -> ir.Value:
            # Beside a tensor, one of rank 0 counts as a number.
            leader = max(op.operands or op.results, key=lambda spec: len(spec.shape))
            element = element_type(leader.dtype)
            return function(*(expand(operand, op.shape, element) for operand in operands))

        rule(*ops)(lower)

    return register


for _name, _theirs in _SAME.items():
    _primitive(getattr(prims, _name))(partial(apply, _theirs))
for _name in _COMPARISONS:
    _primitive(getattr(prims, _name))(partial(compare, _name.upper()))


def _uniform(value: ir.Value) -> Any:
    """The number that every element is, if it is a constant."""
    op = defining_op(value)
    is_splat = op and name_of(op) == "stablehlo.constant" and op.attributes["value"].is_splat
    return op.attributes["value"].get_splat_value().value if op and is_splat else None


@_primitive(prims.mul)
def _multiply(left: ir.Value, right: ir.Value) -> ir.Value:
    """Decompositions scale by an `alpha` that is nearly always 1."""
    if _uniform(left) == 1:
        return right
    return left if _uniform(right) == 1 else apply("multiply", left, right)


def _divisor(value: ir.Value) -> ir.Value:
    if is_float(value) or _uniform(value):
        return value
    return checked(value, compare("NE", value, 0), "integer division by zero")


_primitive(prims.div)(lambda left, right: apply("divide", left, _divisor(right)))
_primitive(prims.fmod)(lambda left, right: apply("remainder", left, _divisor(right)))
_primitive(prims.reciprocal)(lambda value: apply("divide", like(1, value), value))
_primitive(prims.isfinite)(lambda value: compare("LT", apply("abs", value), torch.inf))
_primitive(prims.abs)(lambda value: value if is_unsigned(value.type) else apply("abs", value))


def _to_whole(name: str, value: ir.Value) -> ir.Value:
    return apply(name, value) if is_float(value) else value


for _name, _theirs in _ROUNDINGS.items():
    _primitive(getattr(prims, _name))(partial(_to_whole, _theirs))


@rule(inductor_prims.fma)
def _multiply_add(op: Op, *operands: Any) -> ir.Value:
    """Dynamo writes it for `x.add_(y, alpha=tensor)` and `addcmul_`."""
    is_real = isinstance(op.element, ir.FloatType)
    element = ir.F32Type.get() if is_real and op.element.width < 32 else op.element
    left, right, addend = (expand(operand, op.shape, element) for operand in operands)
    if is_real:
        return convert(apply("math.fma", left, right, addend), op.element)
    return apply("add", apply("multiply", left, right), addend)


@_primitive(prims.remainder)
def _remainder(left: ir.Value, right: ir.Value) -> ir.Value:
    """It has the divisor's sign."""
    rest = apply("remainder", left, _divisor(right))
    signs_differ = apply("xor", compare("LT", rest, 0), compare("LT", right, 0))
    is_off = apply("and", compare("NE", rest, 0), signs_differ)
    return apply("select", is_off, apply("add", rest, right), rest)


@_primitive(prims.pow)
def _power(base: ir.Value, exponent: ir.Value) -> ir.Value:
    match _uniform(exponent) if is_float(base) else None:
        case 0.5:
            return apply("math.sqrt", base)
        case -0.5:
            return apply("math.rsqrt", base)
        case -1:
            return apply("divide", like(1, base), base)
    return apply("power", base, exponent)


@_primitive(prims.sign)
def _sign(value: ir.Value) -> ir.Value:
    """That of NaN is 0."""
    above, below = (convert(compare(way, value, 0), element_of(value)) for way in ("GT", "LT"))
    return above if element_of(value).width == 1 else apply("subtract", above, below)


@_primitive(prims.signbit)
def _signbit(value: ir.Value) -> ir.Value:
    signed = apply("math.copysign", like(1, value), value) if is_float(value) else value
    return compare("LT", signed, 0)


@_primitive(prims.shift_right_arithmetic)
def _shift_right(value: ir.Value, amount: ir.Value) -> ir.Value:
    kind = "logical" if is_unsigned(value.type) else "arithmetic"
    return apply(f"shift_right_{kind}", value, amount)


def _skipping_nan(name: str, left: ir.Value, right: ir.Value) -> ir.Value:
    either = apply("select", is_nan(right), left, apply(name, left, right))
    return apply("select", is_nan(left), right, either)


_primitive(prims.fmax)(partial(_skipping_nan, "maximum"))
_primitive(prims.fmin)(partial(_skipping_nan, "minimum"))


@rule(prims.where)
def _where(op: Op, condition: ir.Value, *sides: Any) -> ir.Value:
    values = [expand(side, op.shape, op.element) for side in sides]
    return apply("select", expand(condition, op.shape), *values)


def _wide_integer(value: ir.Value) -> ir.Value:
    """Eager keeps its low bits: -1.0 is 255. Vectors convert to i32, and seldom to i64."""
    if element_of(value).width > 32:
        return convert(value, element_type(torch.int64))
    value = convert(value, ir.F32Type.get())
    fits = compare("LT", apply("abs", value), 2.0**31)
    return convert(apply("select", fits, value, like(0, value)), element_type(torch.int32))


def cast(value: ir.Value, element: ir.Type) -> ir.Value:
    source = element_of(value)
    if is_float(value) and isinstance(element, ir.IntegerType) and 1 < element.width < 32:
        value = _wide_integer(value)
    if isinstance(element, ir.Float8E4M3FNType) and source != element:
        value, largest = convert(value, ir.F32Type.get()), torch.finfo(torch.float8_e4m3fn).max
        value = apply("clamp", like(-largest, value), value, like(largest, value))
    return convert(value, element)


@rule(prims.convert_element_type, prims.clone, aten.clone, aten.lift_fresh, aten.lift_fresh_copy)
def _convert(op: Op, value: ir.Value, *_: Any, **__: Any) -> ir.Value:
    return cast(value, op.element)


@rule(prims.device_put)
def _device_put(op: Op, value: ir.Value, *_: Any) -> ir.Value:
    """For a decomposition's own tables, which it makes on the host."""
    return value


@rule(aten._to_copy)
def _to_copy(op: Op, value: ir.Value, **options: Any) -> Any:
    moves = op.operands[0].device != op.results[0].device or options.get("pin_memory")
    return NotImplemented if moves else cast(value, op.element)


@rule(aten.copy)
def _copy(op: Op, _: ir.Value, source: Any, __: bool) -> ir.Value:
    converted = cast(source, op.element) if isinstance(source, ir.Value) else source
    return expand(converted, op.shape, op.element)


@rule(aten.view.dtype)
def _bitcast(op: Op, value: ir.Value, _: torch.dtype) -> Any:
    if op.element.width != element_of(value).width:
        return NotImplemented
    return bitcast(value, op.element)


@rule(aten.empty.memory_format, aten.empty_strided, aten.empty_permuted, aten.empty_like)
def _empty(op: Op, *_: Any, **__: Any) -> ir.Value:
    return full(0, op.shape, op.element)


@rule(aten.full, aten.full_like, aten.scalar_tensor, prims.scalar_tensor, prims.fill)
def _full(op: Op, *arguments: Any, **_: Any) -> ir.Value:
    return expand(arguments[-1], op.shape, op.element)


@rule(prims.iota)
def _iota(op: Op, _: int, *, start: int, step: int, **__: Any) -> ir.Value:
    counted = iota(op.shape, 0, op.element)
    return apply("add", apply("multiply", counted, like(step, counted)), like(start, counted))


@decomposition(*(getattr(aten.linspace, name) for name in _LINSPACES))
def _whole_steps(start: Any, end: Any, count: int, **options: Any) -> Any:
    """On a CPU, eager finds integers in f64 from ends that it has truncated. PyTorch's uses f32."""
    like = torch.empty(0, **options)
    if like.is_floating_point() or like.is_complex() or not like.is_cpu or count < 2:
        return NotImplemented
    ends = (n if torch.is_tensor(n) else like.new_full((), int(n)) for n in (start, end))
    first, last = (each.to(like.dtype).double() for each in ends)
    places, step = torch.arange(count, device=like.device), (last - first) / (count - 1)
    is_early = places < count // 2
    steps = torch.where(is_early, places, places - (count - 1)).double()
    return inductor_prims.fma(steps, step, torch.where(is_early, first, last)).to(like.dtype)


def _with_rounded_operands(primitive: Any, *operands: Any) -> torch.Tensor:
    """Eager rounds a number to a 16-bit tensor's type first; PyTorch's decompositions do not.

    That makes all the difference to a comparison, a remainder or a power.
    """
    dtype = torch.result_type(*operands)
    device = next(each.device for each in operands if torch.is_tensor(each))
    tensors = [
        each.to(dtype)
        if torch.is_tensor(each)
        else torch.scalar_tensor(each, dtype=dtype, device=device)
        for each in operands
    ]
    return primitive(*torch.broadcast_tensors(*tensors))


for _name in *_COMPARISONS, "fmod", "remainder":
    decomposition(getattr(aten, _name).Tensor, getattr(aten, _name).Scalar)(
        partial(_with_rounded_operands, getattr(prims, _name))
    )
decomposition(aten.remainder.Scalar_Tensor)(partial(_with_rounded_operands, prims.remainder))


@decomposition(aten.pow.Scalar, aten.pow.Tensor_Scalar)
def _power_with_number(base: Any, exponent: Any) -> Any:
    tensor, number = (base, exponent) if torch.is_tensor(base) else (exponent, base)
    if tensor.dtype not in (torch.half, torch.bfloat16):
        return NotImplemented
    if abs(number) <= 64 and number % 0.5 == 0:  # These have quicker forms.
        return NotImplemented
    return _with_rounded_operands(prims.pow, base, exponent)


def _with_exact_bound(op: Any, grad: torch.Tensor, tensor: torch.Tensor, bound: Any = None) -> Any:
    """These gradients, on a CPU, do not round the number that they compare with."""
    if not (bound and tensor.is_cpu and tensor.dtype in (torch.half, torch.bfloat16)):
        return NotImplemented
    return op(grad.float(), tensor.float(), bound).to(grad.dtype)


for _op in aten.logit_backward, aten.threshold_backward:
    decomposition(_op)(partial(_with_exact_bound, _op))


@rule(aten._assert_async, aten._assert_async.msg)
def _assert(op: Op, value: ir.Value, message: str = "torch._assert_async") -> list[ir.Value]:
    check(convert(value, element_type(torch.bool)), message)
    return []


decomposition(aten.__lshift__.Tensor, aten.__lshift__.Scalar)(torch.bitwise_left_shift)
decomposition(aten.__rshift__.Tensor, aten.__rshift__.Scalar)(torch.bitwise_right_shift)


@decomposition(prims.hypot)
def _hypot(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    """Scaled, so that no square overflows."""
    small, large = torch.minimum(left.abs(), right.abs()), torch.maximum(left.abs(), right.abs())
    length = torch.where(large == 0, 0, large * (1 + (small / large) ** 2).sqrt())
    return torch.where(left.isinf() | right.isinf(), torch.inf, length)


@decomposition(aten.angle)
def _angle(tensor: torch.Tensor) -> torch.Tensor:
    x = tensor.to(torch.result_type(tensor, 1.0))
    return torch.where(x < 0, torch.pi, torch.where(x.isnan(), x, 0))


@decomposition(prims.frexp)
def _fraction_and_exponent(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """From the bits of an f64, which is scaled up first if it is subnormal."""
    x = tensor.double()
    is_tiny, is_plain = x.abs() < 2.0**-1022, x.isfinite() & (x != 0)
    bits = torch.where(is_tiny, x * 2.0**64, x).view(torch.int64)
    exponent = (bits >> 52 & 0x7FF) - torch.where(is_tiny, 1022 + 64, 1022)
    fraction = (bits & ~(0x7FF << 52) | 1022 << 52).view(torch.float64)
    return torch.where(is_plain, fraction, x), torch.where(is_plain, exponent, 0)
