"""import-stablehlo: StableHLO and CHLO to linalg on tensors.

Upstream's conversion does most of it. First, each op that it would leave, lower wrongly or lower
beyond recognition is rewritten in terms of those that it lowers well.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ...dialects.support.constants import constant_array, create_constant
from ...dialects.support.elements import integer, is_narrow
from ...dialects.support.entry import REORDERABLE, entry_function
from ...dialects.support.mlir import ir
from ...dialects.support.ops import attributes_of, body_of, create, name_of, shape_of
from ...dialects.support.sizes import current_symbols
from ..support.base import Pass
from ..support.regions import boxed, unboxed
from ..support.signature import is_unsigned, signless
from .extents import any_symbolic
from .indexed.building import Point, Terms, at, number, pointwise
from .rewriting import Rule, apply_rules, concat, dialects_in, drop_signs, finish, lower, refuse
from .shapes.inference import infer_shapes
from .shapes.size_names import hide_size_names
from .stablehlo.arithmetic import correct_arithmetic
from .stablehlo.calls import expand_barrier, expand_custom_call
from .stablehlo.complex_numbers.signature import split_signature
from .stablehlo.complex_numbers.splitting import prepare_chlo, split_complex_numbers
from .stablehlo.control import CONTROL_FLOW
from .stablehlo.convolution import expand_convolution
from .stablehlo.einsum import expand_einsum
from .stablehlo.indexed import (
    expand_dynamic_pad,
    expand_gather,
    expand_scatter,
    expand_sort,
    expand_update_slice,
    saturated,
    without_signs,
)
from .stablehlo.matrices import expand_cholesky, expand_triangular_solve
from .stablehlo.norms import (
    expand_batch_norm_grad,
    expand_batch_norm_inference,
    expand_batch_norm_training,
)
from .stablehlo.scans import expand_running_totals
from .stablehlo.selection import expand_select_and_scatter
from .stablehlo.tuples import expand_tuple_element
from .stablehlo.windows import expand_reduce_window
from .tensors import (
    array,
    bitcast,
    broadcast,
    convert,
    dot,
    dot_axes,
    element_of,
    full,
    is_boolean,
    map_scalars,
    reshape,
)


@dataclass(frozen=True)
class ImportStablehlo(Pass):
    """Lowers StableHLO and CHLO to linalg on signless tensors."""

    name: ClassVar[str] = "import-stablehlo"

    def run(self, module: ir.Module) -> None:
        split_signature(entry_function(module))
        dialects = dialects_in(module.operation)
        if not dialects & {"stablehlo", "chlo"}:
            if "tosa" not in dialects:
                hide_size_names(module)
                drop_signs(module)  # A function that returns its arguments has no dialect.
            return
        if "chlo" in dialects:
            prepare_chlo(module)
            lower(module, "func.func(chlo-legalize-to-stablehlo)")
            if current_symbols().values:  # Either folds the shapes that the lowering computes.
                infer_shapes(module)
            else:
                lower(module, "canonicalize")
        lower(
            module,
            "func.func(stablehlo-canonicalize-dynamism)",
            "func.func(stablehlo-legalize-deprecated-ops{fail-on-unused=false})",
            "trivial-dce",
        )
        split_complex_numbers(module)
        correct_arithmetic(module)
        apply_rules(module, CONTROL_FLOW)
        apply_rules(module, _EXPANSIONS)
        apply_rules(module, _CORRECTIONS)
        hide_size_names(module)
        lower(module, "trivial-dce", "stablehlo-legalize-to-linalg", "convert-shape-to-std")
        apply_rules(module, {"tensor.extract_slice": _no_slice, "tensor.insert_slice": _no_insert})
        finish(module)


def _refuse(op: ir.OpView) -> None:
    raise refuse(op)


def _no_slice(op: ir.OpView) -> Sequence[ir.Value] | None:
    """An empty one may start at its source's end, which upstream's verifier does not allow."""
    is_empty = op.result.type.has_static_shape and 0 in shape_of(op.result)
    return [create("tensor.empty", [], [op.result.type]).result] if is_empty else None


def _no_insert(op: ir.OpView) -> Sequence[ir.Value] | None:
    piece, base, *_ = op.operands
    return [base] if 0 in piece.type.shape else None


def _unsigned_resource(op: ir.OpView) -> Sequence[ir.Value] | None:
    """Upstream can drop the sign of a constant only if its data is inline."""
    tensor = op.result.type
    if not is_unsigned(tensor) or isinstance(op.attributes["value"], ir.DenseElementsAttr):
        return None
    bits = create_constant(constant_array(op), signless(tensor).element_type)
    return [convert(bits, tensor.element_type)]


def _dimension_size(op: ir.OpView) -> Sequence[ir.Value]:
    size = shape_of(op.operands[0])[op.attributes["dimension"].value]
    return [full(size, (), op.result.type.element_type)]


def _reshape(op: ir.OpView) -> Sequence[ir.Value]:
    """The sizes that data gives must be those of the result's type."""
    return [reshape(op.operands[0], shape_of(op.result))]


def _split_bits(op: ir.OpView) -> Sequence[ir.Value] | None:
    """Upstream can change the width only of static shapes. The low bits come first."""
    [source], shape = without_signs(op.operands), shape_of(op.result)
    old, new = element_of(source).width, element_of(op.result).width
    if old == new or not any_symbolic(shape):
        return None
    bits = bitcast(source, integer(old))

    def element(point: Point) -> Terms:
        if old > new:
            shift = (point[-1] * new).apply("arith.index_cast", to=integer(old))
            part = at(bits, point[:-1]).apply("arith.shrui", shift)
            return [part.apply("arith.trunci", to=integer(new))]
        whole = number(0, integer(new))
        for n in range(new // old):
            whole |= at(bits, (*point, number(n))).apply("arith.extui", to=integer(new)) << n * old
        return [whole]

    return [bitcast(pointwise(shape, element)[0], element_of(op.result))]


def _by_elements(op: ir.OpView) -> Sequence[ir.Value] | None:
    """At a dynamic shape, upstream would end the process."""
    if op.operands[0].type.has_static_shape:
        return None

    def one(scalar: ir.Value) -> list[ir.Value]:
        operand = boxed(scalar)
        result = create(name_of(op), [operand], [operand.type], **attributes_of(op)).result
        return [unboxed(result, scalar.type)]

    return [map_scalars(op.operands, element_of(op.result), one)]


def _only_device(op: ir.OpView) -> Sequence[ir.Value]:
    return [full(0, (), op.result.type.element_type)]


def _prepare_product(op: ir.OpView) -> Sequence[ir.Value] | None:
    """Upstream casts the operands to the result's type as if they were all signed."""
    if "algorithm" in op.attributes:
        del op.attributes["algorithm"]  # A product in the operands' own precision will do.
    result = op.result.type.element_type
    if is_boolean(op.result):  # It is true wherever any of the products is.
        counted = [convert(convert(x, result), integer(32)) for x in op.operands]
        return [convert(_product_like(op, counted, integer(32)), result)]
    for position, operand in enumerate(list(op.operands)):
        element = operand.type.element_type
        signed = not is_unsigned(element) and element.width > 1
        same_kind = isinstance(element, ir.FloatType) == isinstance(result, ir.FloatType)
        if not (signed and same_kind and element.width < result.width):
            op.operands[position] = convert(operand, result)
    is_mistaken = len(shape_of(op.result)) == 3 and any(len(shape_of(x)) != 3 for x in op.operands)
    if is_mistaken and dot_axes(op)[0][0]:
        return [_product_like(op, list(op.operands), result)]
    return None


def _product_like(op: ir.OpView, operands: Sequence[ir.Value], element: ir.Type) -> ir.Value:
    """With one more batch, of one. Upstream takes any lone batch of rank 3 for one of matrices."""
    left, right = (reshape(x, (1, *shape_of(x))) for x in operands)
    batched, summed = ([[axis + 1 for axis in side] for side in kind] for kind in dot_axes(op))
    batched = [[0, *side] for side in batched] if batched[0] else batched
    return reshape(dot(left, right, batched, summed, element), shape_of(op.result))


def _prepare_index_select(op: ir.OpView) -> None:
    """Upstream reads unsigned indices as signed."""
    if is_unsigned(op.operands[1].type):
        op.operands[1] = convert(saturated(op.operands[1]), integer(64))


def _prepare_reduce(op: ir.OpView) -> Sequence[ir.Value] | None:
    """Upstream needs something to reduce, and data of the combiner's own type."""
    for position, argument in enumerate(body_of(op).arguments):
        op.operands[position] = convert(op.operands[position], argument.type.element_type)
    count, shape = len(op.results), shape_of(op.operands[0])
    if 0 in shape:
        return [broadcast(start, shape_of(op.results[0])) for start in list(op.operands)[count:]]
    if not len(op.attributes["dimensions"]):
        for position in range(count):
            op.operands[position] = reshape(op.operands[position], (*shape, 1))
        op.attributes["dimensions"] = array([len(shape)])
    op.attributes[REORDERABLE] = ir.UnitAttr.get()  # Upstream copies it to the generic.
    return None


def _widen_operand(op: ir.OpView) -> None:
    """Upstream compares with infinity, which some narrow floats lack."""
    if is_narrow(op.operands[0].type.element_type):
        op.operands[0] = convert(op.operands[0], ir.F32Type.get())


def _limit_starts(op: ir.OpView, first: int) -> None:
    for position, start in list(enumerate(op.operands))[first:]:
        op.operands[position] = saturated(start)


_EXPANSIONS: dict[str, Rule] = {
    "stablehlo.batch_norm_grad": expand_batch_norm_grad,
    "stablehlo.batch_norm_inference": expand_batch_norm_inference,
    "stablehlo.batch_norm_training": expand_batch_norm_training,
    "stablehlo.bitcast_convert": _split_bits,
    "stablehlo.cholesky": expand_cholesky,
    "stablehlo.concatenate": lambda op: concat(op, op.attributes["dimension"].value),
    "stablehlo.constant": _unsigned_resource,
    "stablehlo.convolution": expand_convolution,
    "stablehlo.custom_call": expand_custom_call,
    "stablehlo.dynamic_pad": expand_dynamic_pad,
    "stablehlo.dynamic_reshape": _reshape,
    "stablehlo.dynamic_update_slice": expand_update_slice,
    "stablehlo.einsum": expand_einsum,
    "stablehlo.gather": expand_gather,
    "stablehlo.get_dimension_size": _dimension_size,
    "stablehlo.get_tuple_element": expand_tuple_element,
    "stablehlo.optimization_barrier": expand_barrier,
    "stablehlo.partition_id": _only_device,
    "stablehlo.reduce_precision": _by_elements,
    "stablehlo.reduce_window": lambda op: expand_running_totals(op) or expand_reduce_window(op),
    "stablehlo.replica_id": _only_device,
    "stablehlo.rng": _refuse,  # Upstream would give numbers that are not random.
    "stablehlo.scatter": expand_scatter,
    "stablehlo.select_and_scatter": expand_select_and_scatter,
    "stablehlo.sort": expand_sort,
    "stablehlo.triangular_solve": expand_triangular_solve,
}
_CORRECTIONS: dict[str, Rule] = {
    "stablehlo.concatenate": _EXPANSIONS["stablehlo.concatenate"],  # As of a window's padding
    "stablehlo.dot_general": _prepare_product,
    "stablehlo.dynamic_slice": lambda op: _limit_starts(op, first=1),
    "stablehlo.dynamic_update_slice": lambda op: _limit_starts(op, first=2),
    "stablehlo.is_finite": _widen_operand,
    "stablehlo.reduce": _prepare_reduce,
    "stablehlo.torch_index_select": _prepare_index_select,
}
