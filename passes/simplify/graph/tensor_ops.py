"""What the tensor dialect's ops mean. Each rule takes the op and the values of its operands.

Shapes come from the operands, so a type may have a plain `?` wherever it folds to a size.
"""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

from ....dialects.algebra.index import Index
from ....dialects.algebra.index_map import Shape, dims_of
from ....dialects.support.attributes import from_attribute, index_map_from
from ....dialects.support.mlir import ir
from ....dialects.support.ops import DYNAMIC, name_of, shape_of
from .concats import concat
from .generics import elementwise, extract, read
from .inserts import Canvas
from .nodes import ScalarNode, TensorNode, refusal, replaced
from .requirements import require_equal
from .scalars import arith, extent_of, known, literal, loop
from .views import reshape, view, with_shape, zeros

# From the indices of an element to the value that an op's region yields there.
Generator = Callable[[Sequence[ScalarNode]], ScalarNode]

_INSERTS = ("tensor.insert", "tensor.insert_slice")


def _mixed(numbers: Sequence[int], operands: Iterator[ScalarNode]) -> list[ScalarNode]:
    """Takes an operand for each number that is marked as dynamic."""
    return [next(operands) if number == DYNAMIC else literal(number) for number in numbers]


def _sizes(numbers: Sequence[int], operands: Sequence[ScalarNode]) -> Shape:
    return tuple(map(extent_of, _mixed(numbers, iter(operands))))


def _slice(
    op: ir.OpView, operands: Sequence[ScalarNode]
) -> tuple[list[ScalarNode], Shape, list[ScalarNode]]:
    remaining = iter(operands)
    offsets, sizes, strides = (
        _mixed(op.attributes[f"static_{name}"], remaining)
        for name in ("offsets", "sizes", "strides")
    )
    return offsets, tuple(map(extent_of, sizes)), strides


def _extract_slice(op: ir.OpView, source: TensorNode, *operands: ScalarNode) -> TensorNode:
    offsets, sizes, strides = _slice(op, operands)
    written = list(zip(op.attributes["static_sizes"], sizes, strict=True))
    remaining = iter(written)
    # The result's type leaves out some of the sizes that are 1.
    shape = [next(size for static, size in remaining if static == n) for n in op.result.type.shape]
    indices = [
        arith("addi", arith("muli", loop(dim), stride), offset)
        for dim, offset, stride in zip(dims_of(sizes), offsets, strides, strict=True)
    ]
    return reshape(elementwise(sizes, extract(source, indices)), shape)


def _insert(
    op: ir.OpView, piece: Any, into: TensorNode | Canvas, *operands: ScalarNode
) -> TensorNode | Canvas:
    """Gives the unfinished canvas if it only goes on to another insert."""
    canvas = into if isinstance(into, Canvas) else Canvas(into)
    if isinstance(piece, ScalarNode):
        ones = (1,) * len(operands)
        canvas.insert(elementwise(ones, piece), operands, list(map(literal, ones)))
    else:
        offsets, sizes, strides = _slice(op, operands)
        canvas.insert(_reshape_checked(piece, sizes), offsets, strides)
    match list(op.result.uses):
        case [use] if name_of(use.owner) in _INSERTS and use.operand_number == 1:
            return canvas
    return canvas.finish()


def _reshape_checked(source: TensorNode, shape: Sequence[int]) -> TensorNode:
    if prod(shape) != prod(source.shape):
        reason = f"a tensor of shape {list(source.shape)} cannot take the shape {list(shape)}"
        require_equal(prod(shape), prod(source.shape), reason)
    return reshape(source, shape)


def _collapse_shape(op: ir.OpView, source: TensorNode) -> TensorNode:
    groups = from_attribute(op.attributes["reassociation"])
    return reshape(source, [prod(source.shape[axis] for axis in group) for group in groups])


def _expand_shape(op: ir.OpView, source: TensorNode, *sizes: ScalarNode) -> TensorNode:
    return _reshape_checked(source, _sizes(op.attributes["static_output_shape"], sizes))


def _reshape(op: ir.OpView, source: TensorNode, sizes: TensorNode) -> TensorNode:
    shape = [
        extent_of(extract(sizes, [literal(axis)])) if extent == DYNAMIC else extent
        for axis, extent in enumerate(shape_of(op.result))
    ]
    return _reshape_checked(source, shape)


def _dim(_: ir.OpView, source: TensorNode, position: ScalarNode) -> ScalarNode:
    axis = known(position)
    if axis is None or not 0 <= axis < len(source.shape):
        raise refusal(f"the dimension must be a constant below the rank, {len(source.shape)}")
    return literal(source.shape[axis])


def _concat(op: ir.OpView, *pieces: TensorNode) -> TensorNode:
    axis = op.attributes["dim"].value
    reason = f"the pieces differ in more than dimension {axis}"
    shapes = (replaced(pieces[0].shape, axis, piece.shape[axis]) for piece in pieces)
    return concat(axis, [with_shape(*pair, reason) for pair in zip(pieces, shapes, strict=True)])


def _from_elements(op: ir.OpView, *elements: ScalarNode) -> TensorNode:
    if not elements:
        return zeros(shape_of(op.result), op.result.type.element_type)
    return reshape(concat(0, [elementwise((1,), each) for each in elements]), shape_of(op.result))


def _bitcast(op: ir.OpView, source: TensorNode) -> TensorNode:
    element = op.result.type.element_type
    return elementwise(source.shape, arith("bitcast", read(source), to=element))


def _gather(op: ir.OpView, source: TensorNode, indices: TensorNode) -> TensorNode:
    gathered, batch = list(op.attributes["gather_dims"]), indices.shape[:-1]
    shape = (*batch, *(n for axis, n in enumerate(source.shape) if axis not in gathered))
    if 0 in shape:
        return zeros(shape_of(op.result), source.element)
    dims = dims_of(shape)
    point, sliced = [Index.of(dim) for dim in dims[: len(batch)]], iter(dims[len(batch) :])

    def coordinate(axis: int) -> ScalarNode:
        if axis not in gathered:
            return loop(next(sliced))
        index = read(indices, [*point, Index.of(gathered.index(axis))])
        is_index = isinstance(index.type, ir.IndexType)
        return index if is_index else arith("index_cast", index, to=ir.IndexType.get())

    element = extract(source, [coordinate(axis) for axis in range(len(source.shape))])
    return reshape(elementwise(shape, element), shape_of(op.result))


def generate(op: ir.OpView, generator: Generator, *sizes: ScalarNode) -> TensorNode:
    return _generated(_sizes(op.result.type.shape, sizes), generator)


def _generated(shape: Shape, generator: Generator) -> TensorNode:
    return elementwise(shape, generator([loop(dim) for dim in dims_of(shape)]))


def pad(
    op: ir.OpView, generator: Generator, source: TensorNode, *amounts: ScalarNode
) -> TensorNode:
    remaining = iter(amounts)
    lows, highs = (_mixed(op.attributes[name], remaining) for name in ("static_low", "static_high"))
    shape = tuple(
        extent_of(arith("addi", arith("addi", low, high), literal(size))) if n == DYNAMIC else n
        for n, size, low, high in zip(shape_of(op.result), source.shape, lows, highs, strict=True)
    )
    canvas = Canvas(_generated(shape, generator))
    canvas.insert(source, lows, [literal(1)] * len(shape))
    return canvas.finish()


GENERATORS: dict[str, Callable[..., TensorNode]] = {"tensor.generate": generate, "tensor.pad": pad}

RULES: dict[str, Callable[..., Any]] = {
    "layout.view": lambda op, source: view(
        source, index_map_from(op.attributes["map"], shape_of(op.result))
    ),
    "layout.size": lambda op: literal(from_attribute(op.attributes["value"])),
    "tensor.bitcast": _bitcast,
    "tensor.cast": lambda _, source: source,
    "tensor.collapse_shape": _collapse_shape,
    "tensor.concat": _concat,
    "tensor.dim": _dim,
    "tensor.empty": lambda op, *sizes: zeros(
        _sizes(op.result.type.shape, sizes), op.result.type.element_type
    ),
    "tensor.expand_shape": _expand_shape,
    "tensor.extract": lambda _, source, *indices: extract(source, indices),
    "tensor.extract_slice": _extract_slice,
    "tensor.from_elements": _from_elements,
    "tensor.gather": _gather,
    "tensor.insert": _insert,
    "tensor.insert_slice": _insert,
    "tensor.rank": lambda _, source: literal(len(source.shape)),
    "tensor.reshape": _reshape,
    "tensor.splat": lambda op, value, *sizes: elementwise(
        _sizes(op.result.type.shape, sizes), value
    ),
}
