"""Ops that JAX writes as custom calls, since their attributes may depend on dynamic sizes.

`stablehlo.dynamic_top_k(x, k)` is a top-k once k has folded to a constant. A call names the
function that is its op's body, so select-entry keeps those until specialize-shapes gets here.
"""

from collections.abc import Callable, Sequence

from ....dialects.support.constants import Array
from ....dialects.support.mlir import ir
from ....dialects.support.ops import (
    body_of,
    create,
    name_of,
    shape_of,
    tensor_type,
    types_of,
)
from ...support.regions import add_region, inline
from ...support.signature import is_dynamic
from ..rewriting import known_array, refuse
from ..tensors import amounts, leading_part

_WINDOW = "window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding"

Known = Callable[[ir.Value], Array | None]
"""A tensor's elements, if they are known. They may be sizes."""


def is_deferred(op: ir.OpView) -> bool:
    return name_of(op) == "stablehlo.custom_call" and _target(op) in _EXPANSIONS


def bodies_of(op: ir.OpView) -> list[str]:
    """The names of the functions that it needs, if it is such a call."""
    symbols = op.attributes.get("called_computations", []) if is_deferred(op) else []
    return [symbol.value for symbol in symbols]


def expand_deferred(op: ir.OpView, known: Known = known_array) -> Sequence[ir.Value] | None:
    """None for any other call, and until the sizes are known."""
    if not is_deferred(op):
        return None
    try:
        return _EXPANSIONS[_target(op)](op, known)
    except (LookupError, ValueError, TypeError):  # No verifier knows what such a call must have.
        raise refuse(op) from None


def _target(call: ir.OpView) -> str:
    return str(call.attributes["call_target_name"].value)


def _with_body(op: ir.OpView, call: ir.OpView) -> Sequence[ir.Value]:
    owner = call.operation
    while owner.parent is not None:
        owner = owner.parent
    body = body_of(ir.SymbolTable(owner)[bodies_of(call)[0]])
    add_region(op, types_of(body.arguments), lambda *x: inline(body, x), "stablehlo.return")
    return list(op.results)


def _reduce_window(call: ir.OpView, known: Known) -> Sequence[ir.Value] | None:
    operands, count = list(call.operands), 2 * len(call.results)
    lists = [each.ravel().tolist() for each in map(known, operands[count:]) if each is not None]
    if len(lists) < len(operands) - count:
        return None
    window = amounts(**dict(zip(_WINDOW, lists, strict=True)))
    op = create("stablehlo.reduce_window", operands[:count], types_of(call.results), 1, **window)
    return _with_body(op, call)


def _top_k(call: ir.OpView, known: Known) -> Sequence[ir.Value] | None:
    tensor, count = call.operands
    if (k := known(count)) is None:
        return None
    if k < 0:
        raise refuse(call)
    return list(create("chlo.top_k", [tensor], types_of(call.results), k=int(k)).results)


def _approximate_top_k(call: ir.OpView, _: Known) -> Sequence[ir.Value] | None:
    """Done exactly, as a sort of which only the first places are read."""
    tensors = list(call.operands)[: len(call.results)]
    if any(map(is_dynamic, types_of([*tensors, *call.results]))):
        return None
    axis = call.attributes["mhlo.backend_config"]["reduction_dim"]
    sort = create("stablehlo.sort", tensors, types_of(tensors), 1, dimension=axis, is_stable=True)
    return list(map(leading_part, _with_body(sort, call), map(shape_of, call.results)))


def _random_bits(call: ir.OpView, known: Known) -> Sequence[ir.Value] | None:
    (state, sizes), (_, bits) = call.operands, call.results
    if (shape := known(sizes)) is None:
        return None
    types = [state.type, tensor_type(list(map(int, shape)), bits.type.element_type)]
    algorithm = call.attributes["rng_algorithm"]
    return list(
        create("stablehlo.rng_bit_generator", [state], types, rng_algorithm=algorithm).results
    )


_EXPANSIONS: dict[str, Callable[[ir.OpView, Known], Sequence[ir.Value] | None]] = {
    "ApproxTopK": _approximate_top_k,
    "stablehlo.dynamic_reduce_window": _reduce_window,
    "stablehlo.dynamic_rng_bit_generator": _random_bits,
    "stablehlo.dynamic_top_k": _top_k,
}
