"""The layout dialect: views, copies, calls and kernels on whole tensors.

Upstream's canonicalizer drops tensor encodings, so layouts are attributes of these ops and of the
function's signature, and never part of a type. A type has only the names of its symbolic sizes.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from .algebra.index_map import IndexMap, Shape
from .algebra.memory_layout import Factor, MemoryLayout
from .algebra.size import Size, is_at_least, is_symbolic
from .support.attributes import from_attribute, index_map_from, to_attribute
from .support.memo import memoized
from .support.mlir import ext, ir
from .support.ops import (
    DYNAMIC,
    body_of,
    create,
    name_of,
    shape_of,
    tensor_type,
    terminator_of,
    type_shape,
    types_of,
)
from .support.verification import require, verifier

Tensor = ir.RankedTensorType

PINNED = "pinned"
"""A unit attribute on a copy whose layout is settled, as it is if the source asked for it."""
BARRIER = "barrier"
"""A unit attribute on a copy. No kernel does work both before it and after it."""
FOR_PRODUCTS = "for_products"
"""A unit attribute on a copy without which a product may read its operand off grain."""
AT_RUN_TIME = "?"
"""In an update's corner, a start that an operand gives."""
FOR_EACH = "*"
"""In an update's corner, an axis along which an operand gives each element a place of its own."""
COMBINE, REPLACE = "combine", "replace"
"""An attribute of a scatter whose elements may meet, and its value if the last of them wins."""
_FLOAT_COMBINERS = "addf", "mulf", "maximumf", "minimumf", "maxnumf", "minnumf"
_BITWISE_COMBINERS = "andi", "ori", "xori"
_INTEGER_COMBINERS = *_BITWISE_COMBINERS, "addi", "muli", "maxsi", "minsi", "maxui", "minui"


class LayoutDialect(ext.Dialect, name="layout"):
    pass


class MemoryAttr(ext.Attribute, dialect=LayoutDialect, name="memory"):
    """#layout.memory<extents, strides, offset>. A split dimension has a list in both lists."""

    extents: ir.ArrayAttr
    strides: ir.ArrayAttr
    offset: Any


@memoized
def layout_attribute(layout: MemoryLayout) -> ir.Attribute:
    def column(field: int) -> list[Any]:
        lists = [[factor[field] for factor in factors] for factors in layout.dimensions]
        return [values[0] if len(values) == 1 else values for values in lists]

    return MemoryAttr.get(*map(to_attribute, (column(0), column(1), layout.offset)))


@memoized
def layout_from(attribute: ir.Attribute, shape: Shape) -> MemoryLayout:
    """Raises ValueError unless the attribute is a layout for a tensor of this shape."""
    require(str(attribute).startswith("#layout.memory<"), "expected a #layout.memory")
    extents, strides, offset = map(from_attribute, ir.DynamicAttr(attribute).params)
    require(len(extents) == len(strides) == len(shape), f"needs a layout of rank {len(shape)}")
    dimensions = [
        tuple(map(Factor, *(side if isinstance(side, tuple) else (side,) for side in pair)))
        for pair in zip(extents, strides, strict=True)
    ]
    numbers = [offset, *(n for factors in dimensions for factor in factors for n in factor)]
    require(
        all(dimensions) and all(is_symbolic(n) or (isinstance(n, int) and n >= 0) for n in numbers),
        "needs extents, strides and an offset that are integers of at least 0",
    )
    layout = MemoryLayout(tuple(dimensions), offset)
    covers = all(map(is_at_least, layout.padded_shape, shape))
    require(covers, "has a layout smaller than its tensor")
    return layout


def result_layouts(op: ir.OpView) -> list[MemoryLayout]:
    """The `layouts` attribute of an op whose results are in memory."""
    attributes = op.attributes["layouts"]
    require(len(attributes) == len(op.results), "needs one layout for each result")
    return [layout_from(a, shape_of(r)) for a, r in zip(attributes, op.results, strict=True)]


def set_result_layouts(op: ir.OpView, layouts: Sequence[MemoryLayout]) -> None:
    op.attributes["layouts"] = to_attribute([layout_attribute(layout) for layout in layouts])


def verify_result_layouts(op: ir.OpView) -> None:
    injective = all(layout.is_injective for layout in result_layouts(op))
    require(injective, "has a layout in which elements overlap")


def piece_starts(concat: ir.OpView) -> list[int]:
    """Where each piece of a tensor.concat or a layout.join starts, then where the last ends."""
    axis = concat.attributes["dim"].value
    return [0, *accumulate(shape_of(piece)[axis] for piece in concat.operands)]


def piece_layouts(concat: ir.OpView, whole: MemoryLayout) -> list[MemoryLayout]:
    """The window that each piece has in the result."""
    axis, dims = concat.attributes["dim"].value, range(concat.result.type.rank)
    return [
        whole.window([start * (dim == axis) for dim in dims], shape_of(piece))
        for piece, start in zip(concat.operands, piece_starts(concat), strict=False)
    ]


class ViewOp(ext.Operation, dialect=LayoutDialect, name="view", traits=[ext.Pure]):
    """result[i] = source[map(i)]. It moves nothing: its consumers read through the map."""

    source: ext.Operand[Tensor]
    map: ir.AffineMapAttr
    output: ext.Result[Tensor]

    @property
    def index_map(self) -> IndexMap:
        return index_map_from(self.map, shape_of(self.output))

    @verifier
    def verify_invariants(self) -> None:
        source, output = self.source.type, self.output.type
        require(DYNAMIC not in shape_of(self.output), "needs a result of known shape")
        require(source.element_type == output.element_type, "cannot change the element type")
        coordinates = self.index_map.results
        require(len(coordinates) == source.rank, f"needs a map with {source.rank} results")
        for axis, (index, extent) in enumerate(
            zip(coordinates, shape_of(self.source), strict=True)
        ):
            # The bounds of an expression with divisions are too loose to condemn it.
            exact = 0 not in shape_of(self.output) and not any(index.divisions())
            low, high = index.bounds
            outside = is_at_least(-1, low) or (extent != DYNAMIC and is_at_least(high, extent))
            require(not (exact and outside), f"reads outside dimension {axis} of its source")


def view(source: ir.Value, index_map: IndexMap) -> ir.Value:
    result = tensor_type(index_map.shape, source.type.element_type)
    return create("layout.view", [source], [result], map=index_map).result


class SizeOp(ext.Operation, dialect=LayoutDialect, name="size", traits=[ext.Pure]):
    """The value of a symbolic size, which is a constant for the length of a call."""

    value: ir.StringAttr
    output: ext.Result[ir.IndexType]


def size_value(size: Size) -> ir.Value:
    """An index."""
    index = ir.IndexType.get()
    if is_symbolic(size):
        return create("layout.size", [], [index], value=size).result
    return create("arith.constant", [], [index], value=ir.IntegerAttr.get(index, size)).result


class CopyOp(ext.Operation, dialect=LayoutDialect, name="copy"):
    """The same tensor in another layout. It costs a pass over memory unless it is fused."""

    source: ext.Operand[Tensor]
    layouts: ir.ArrayAttr
    output: ext.Result[Tensor]

    @verifier
    def verify_invariants(self) -> None:
        require(self.source.type == self.output.type, "cannot change the type")
        verify_result_layouts(self)


def copy(source: ir.Value, layout: MemoryLayout) -> ir.Value:
    return create("layout.copy", [source], [source.type], layouts=[layout_attribute(layout)]).result


def combiners_of(element: ir.Type) -> tuple[str, ...]:
    """What `combine` may be: the ops of arith that are defined on this type as memory holds it."""
    if isinstance(element, ir.F32Type | ir.F64Type):
        return REPLACE, *_FLOAT_COMBINERS
    width = element.width if isinstance(element, ir.IntegerType) else 0
    return REPLACE, *(_INTEGER_COMBINERS if width >= 8 else _BITWISE_COMBINERS if width else ())


class UpdateOp(ext.Operation, dialect=LayoutDialect, name="update"):
    """A base with a piece written over it, in the base's own memory.

    The operands are the base, the piece, and a tensor<index> for each "?" in `corner`, which says
    where the piece starts. Every start is clamped so that the piece fits.

    A "*" makes it a scatter. That axis's operand has the piece's shape, and says where along the
    axis each element goes. Those that it sends outside are dropped; no two others may meet.

    On a CPU they may, if `combine` says what happens then: "replace", or an op of arith, such as
    "addf", on the old element and the new. They are applied in order along the first "*" axis.
    """

    inputs: Sequence[ext.Operand[Any]]
    corner: ir.ArrayAttr
    layouts: ir.ArrayAttr
    output: ext.Result[Tensor]

    @property
    def starts(self) -> list[int | ir.Value]:
        given = iter(list(self.operands)[2:])
        return [next(given) if isinstance(n, str) else n for n in from_attribute(self.corner)]

    @verifier
    def verify_invariants(self) -> None:
        require(len(self.operands) >= 2, "needs a base and a piece")
        (base, piece, *starts), corner = types_of(self.operands), from_attribute(self.corner)
        require(base == self.result.type, "cannot change the type")
        given = [start for start in corner if type(start) is not int and not is_symbolic(start)]
        placed = len(corner) == base.rank and set(given) <= {AT_RUN_TIME, FOR_EACH}
        require(placed, f'needs an integer or a "{AT_RUN_TIME}" for each dimension')
        fits = (piece.element_type, piece.rank) == (base.element_type, base.rank) and all(
            size != 0 and (start == FOR_EACH or not is_at_least(size, extent + 1))
            for size, extent, start in zip(type_shape(piece), type_shape(base), corner, strict=True)
        )
        require(fits, "needs a piece that fits in its base")
        shapes = (type_shape(piece) if start == FOR_EACH else () for start in given)
        wanted = [tensor_type(shape, ir.IndexType.get()) for shape in shapes]
        require(starts == wanted, f'needs a tensor<index> for each "{AT_RUN_TIME}"')
        if COMBINE in self.attributes:
            require(FOR_EACH in corner, f'can combine only along a "{FOR_EACH}"')
            known, name = combiners_of(base.element_type), from_attribute(self.attributes[COMBINE])
            require(name in known, f"can combine only by {', '.join(known)}")
        verify_result_layouts(self)


class CallOp(ext.Operation, dialect=LayoutDialect, name="call"):
    """A function of the user's, which takes and returns whole buffers in layouts of its choosing.

    `unsigned` lists the positions, among the operands and then the results, that it sees as
    unsigned. Calls that have effects are all made, and in order.
    """

    inputs: Sequence[ext.Operand[Any]]
    callee: ir.StringAttr
    operand_layouts: ir.ArrayAttr
    layouts: ir.ArrayAttr
    unsigned: ir.ArrayAttr
    has_effects: ir.IntegerAttr
    outputs: Sequence[ext.Result[Any]]

    @property
    def required_layouts(self) -> list[MemoryLayout]:
        """Of its operands."""
        require(len(self.operand_layouts) == len(self.operands), "needs a layout for each operand")
        return list(map(layout_from, self.operand_layouts, map(shape_of, self.operands)))

    @verifier
    def verify_invariants(self) -> None:
        types = types_of([*self.operands, *self.results])
        require(all(DYNAMIC not in type_shape(tensor) for tensor in types), "needs known shapes")
        for layout in (*self.required_layouts, *result_layouts(self)):
            is_array = layout.is_strided and layout.is_injective and not layout.offset
            require(is_array, "needs layouts of one stride a dimension, with no offset or overlap")
        integers = [n for n, tensor in enumerate(types) if _has_sign(tensor.element_type)]
        require(set(from_attribute(self.unsigned)) <= set(integers), "has an unsigned non-integer")


def _has_sign(element: ir.Type) -> bool:
    return isinstance(element, ir.IntegerType) and element.width > 1


def _row_major_operands(op: ir.OpView) -> list[MemoryLayout]:
    return [MemoryLayout.dense(shape_of(operand)) for operand in op.operands]


class LoopOp(ext.Operation, dialect=LayoutDialect, name="loop"):
    """Runs an outlined body again and again, on its first operands, the state, and the others.

    The body returns the next state, and the last is this op's results. It runs `trips` times, or if
    that is absent, while the state's first tensor is true. As with a kernel, `updates` pairs the
    operands that it overwrites with the results that they become.
    """

    inputs: Sequence[ext.Operand[Any]]
    callee: ir.FlatSymbolRefAttr
    layouts: ir.ArrayAttr
    has_effects: ir.IntegerAttr
    outputs: Sequence[ext.Result[Any]]

    required_layouts = property(_row_major_operands)

    @verifier
    def verify_invariants(self) -> None:
        state = types_of(self.results)
        require(types_of(self.operands)[: len(state)] == state, "must return its state")
        is_ended = "trips" in self.attributes or [*map(str, state[:1])] == ["tensor<i1>"]
        require(is_ended, "needs `trips`, or a state that starts with a tensor<i1>")
        verify_result_layouts(self)


class BranchOp(ext.Operation, dialect=LayoutDialect, name="branch"):
    """Runs one body on all its operands but the first, which says which. By default, the last."""

    inputs: Sequence[ext.Operand[Any]]
    callees: ir.ArrayAttr
    layouts: ir.ArrayAttr
    has_effects: ir.IntegerAttr
    outputs: Sequence[ext.Result[Any]]

    required_layouts = property(_row_major_operands)

    @verifier
    def verify_invariants(self) -> None:
        selector = [str(kind) for kind in types_of(self.operands)[:1]]
        require(selector in (["tensor<i1>"], ["tensor<i32>"]), "needs a tensor<i1> or <i32> first")
        require(len(self.callees) > 0, "needs a callee")
        verify_result_layouts(self)


class CheckOp(ext.Operation, dialect=LayoutDialect, name="check"):
    """Ends the run with message n - 1 if its operand, a tensor<i32>, is n and not 0."""

    status: ext.Operand[Tensor]
    messages: ir.ArrayAttr
    layouts: ir.ArrayAttr
    has_effects: ir.IntegerAttr

    required_layouts = property(_row_major_operands)


class FindOp(ext.Operation, dialect=LayoutDialect, name="find"):
    """From here on, the symbol named `size` has the value of its operand, a tensor<i64>.

    `subject` tells a user what that is. A value that the symbol cannot have ends the run.
    """

    number: ext.Operand[Tensor]
    size: ir.StringAttr
    subject: ir.StringAttr
    layouts: ir.ArrayAttr
    has_effects: ir.IntegerAttr

    required_layouts = property(_row_major_operands)

    @verifier
    def verify_invariants(self) -> None:
        require(str(self.number.type) == "tensor<i64>", "needs a tensor<i64>")


class BindOp(ext.Operation, dialect=LayoutDialect, name="bind"):
    """Finds `sizes` in its first operands, and then runs the rest of its function on the others."""

    inputs: Sequence[ext.Operand[Any]]
    sizes: ir.ArrayAttr
    subjects: ir.ArrayAttr
    callee: ir.FlatSymbolRefAttr
    layouts: ir.ArrayAttr
    has_effects: ir.IntegerAttr
    outputs: Sequence[ext.Result[Any]]

    required_layouts = property(_row_major_operands)

    @verifier
    def verify_invariants(self) -> None:
        numbers = [str(kind) for kind in types_of(self.operands)[: len(self.sizes)]]
        is_paired = numbers == ["tensor<i64>"] * len(self.subjects)
        require(is_paired, "needs a tensor<i64> and a subject for each size")
        verify_result_layouts(self)


class FusionOp(
    ext.Operation, dialect=LayoutDialect, name="fusion", traits=[ir.IsIsolatedFromAboveTrait]
):
    """One kernel. Only its inputs and outputs are in memory; `reason` says why it ends here."""

    inputs: Sequence[ext.Operand[Any]]
    layouts: ir.ArrayAttr
    reason: ir.StringAttr
    outputs: Sequence[ext.Result[Any]]
    body: ext.Region

    @verifier
    def verify_invariants(self) -> None:
        block = body_of(self)
        require(types_of(block.arguments) == types_of(self.operands), "needs an argument per input")
        end = terminator_of(block)
        matches = name_of(end) == "layout.yield"
        matches = matches and types_of(end.operands) == types_of(self.results)
        require(matches, "must end in a layout.yield of its results")
        verify_result_layouts(self)


class YieldOp(ext.Operation, dialect=LayoutDialect, name="yield", traits=[ir.IsTerminatorTrait]):
    """Ends a layout.fusion."""

    values: Sequence[ext.Operand[Any]]


class JoinOp(ext.Operation, dialect=LayoutDialect, name="join"):
    """A concat that is already done: each piece was written into its window of the result."""

    pieces: Sequence[ext.Operand[Any]]
    dim: ir.IntegerAttr
    layouts: ir.ArrayAttr
    output: ext.Result[Tensor]

    @verifier
    def verify_invariants(self) -> None:
        axis, shape = self.dim.value, shape_of(self.result)
        require(0 <= axis < len(shape), "joins along a dimension that does not exist")
        others = {s[:axis] + s[axis + 1 :] for s in (shape, *map(shape_of, self.operands))}
        fills = len(others) == 1 and piece_starts(self)[-1] == shape[axis]
        require(fills, "needs pieces that fill its result")
        verify_result_layouts(self)
