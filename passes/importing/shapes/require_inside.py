"""Requires the windows and slices of linalg and tensor ops to lie inside their tensors.

MLIR's verifiers see to that where shapes are static, and otherwise leave it undefined.
"""

from collections.abc import Iterator, Sequence

from ....dialects.algebra.index import Index
from ....dialects.algebra.index_map import IndexMap, dims_of
from ....dialects.algebra.size import Size
from ....dialects.support.attributes import from_attribute, index_from
from ....dialects.support.mlir import ir, linalg
from ....dialects.support.ops import DYNAMIC, body_of, defining_op, name_of, shape_of
from ....dialects.support.sizes import refusing_sizes
from ...support.regions import is_tensor
from ..extents import require_at_least
from ..rewriting import source_name

_Access = tuple[ir.Value, Sequence[Index]]
_SLICED_OPERAND = {"tensor.extract_slice": 0, "tensor.insert_slice": 1}


def require_inside(function: ir.OpView) -> None:
    """Its sizes must have been named."""
    for op in body_of(function):
        why = f"so that {source_name(op)} stays inside its tensor"
        with refusing_sizes(source_name(op), op.location):
            for tensor, coordinates in _slice(op) if name_of(op) in _SLICED_OPERAND else _reads(op):
                for index, extent in zip(coordinates, shape_of(tensor), strict=True):
                    if not any(index.divisions()):  # Their bounds are too loose.
                        require_at_least(index.bounds[0], 0, why)
                        require_at_least(extent, index.bounds[1] + 1, why)


def _reads(op: ir.OpView) -> Iterator[_Access]:
    if (maps := linalg.get_indexing_maps(op)) is None:
        return
    pairs = [
        (x, list(m.value.results)) for x, m in zip(op.operands, maps, strict=True) if is_tensor(x)
    ]
    extents = {
        result.position: extent
        for tensor, results in pairs
        for result, extent in zip(results, shape_of(tensor), strict=True)
        if isinstance(result, ir.AffineDimExpr)
    }
    if 0 not in extents.values():
        point = [Index.of(dim) for dim in dims_of(extents[loop] for loop in sorted(extents))]
        yield from ((x, [index_from(each, point) for each in results]) for x, results in pairs)


def _slice(op: ir.OpView) -> Iterator[_Access]:
    """Nothing, if data decides where it lies."""
    tensor, *amounts = list(op.operands)[_SLICED_OPERAND[name_of(op)] :]
    sizes = [size for size in map(_size_of, amounts) if size is not None]
    if len(sizes) == len(amounts):
        given = iter(sizes)
        starts, shape, steps = (
            [next(given) if n == DYNAMIC else n for n in op.attributes[f"static_{name}"]]
            for name in ("offsets", "sizes", "strides")
        )
        if 0 not in shape:
            yield tensor, IndexMap.slice(shape, starts, steps).results


def _size_of(index: ir.Value) -> Size | None:
    op = defining_op(index)
    is_known = op is not None and name_of(op) in ("arith.constant", "layout.size")
    return from_attribute(op.attributes["value"]) if op is not None and is_known else None
