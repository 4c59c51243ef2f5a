"""Vector tiles: the values of a term at a small box of points, in vectors.

The box's sides are the lanes: variables that no loop counts. As with NumPy's broadcasting, a vector
tile has only the lanes along which it varies, and one with none is a scalar. Its elements are in
row-major order, in pieces whose lengths are powers of two. LLVM keeps such a piece in registers,
whereas it takes a vector of 24 apart at every branch.
"""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....dialects.algebra.index import Dim
from ....dialects.support.memo import memoized
from ....dialects.support.mlir import ir
from ...arithmetic.arith import scalar_type
from ...kernel_ir.stage import size_of
from .function import KernelFunction
from .shuffles import extract, rearrange, splat

Box = tuple[Dim, ...]
"""Lanes, slowest first."""
Numbers = NDArray[np.int64]
"""One for each point of a box, in row-major order."""

_SHORT = 8
"""Fewer elements than this are one piece, of any length."""


class VectorTile(NamedTuple):
    box: Box
    pieces: list[ir.Value]

    @property
    def element(self) -> ir.Type:
        return scalar_type(self.pieces[0].type)


def piece_lengths(box: Box) -> list[int]:
    """43 elements are pieces of 32, 8 and 3."""
    count = size_of(box)
    powers = (1 << bit for bit in reversed(range(count.bit_length())))
    long = [power for power in powers if power >= _SHORT and count & power]
    return [*long, count % _SHORT] if count % _SHORT else long


def piece_types(box: Box, element: ir.Type) -> list[ir.Type]:
    return [ir.VectorType.get([n], element) for n in piece_lengths(box)] if box else [element]


def coordinates(box: Box) -> dict[Dim, Numbers]:
    return dict(zip(box, _grid(*[lane.extent for lane in box]), strict=True))


@memoized
def _grid(*extents: int) -> list[Numbers]:
    grid = np.indices(extents).reshape(len(extents), prod(extents))
    grid.flags.writeable = False
    return list(grid)


def positions(box: Box, points: Mapping[Dim, Numbers | int], count: int) -> Numbers:
    """Where `count` points lie in a box. They are at 0 along any lane that they lack."""
    places = np.zeros(count, np.int64)
    for lane in box:
        places = places * lane.extent + points.get(lane, 0)
    return places


def gather(
    function: KernelFunction, sources: Sequence[ir.Value], indices: Numbers, box: Box
) -> VectorTile:
    """The sources' elements at these indices, counting from one source on into the next."""
    builder, lengths = function.builder, piece_lengths(box)
    if len(sources) == 1 and not isinstance(sources[0].type, ir.VectorType):
        return VectorTile(
            box, [splat(builder, sources[0], n) for n in lengths] if box else [*sources]
        )
    pieces = rearrange(builder, sources, indices.tolist(), lengths, function.cpu)
    return VectorTile(box, pieces if box else [extract(builder, pieces[0], 0)])


def spread(function: KernelFunction, tile: VectorTile, box: Box) -> VectorTile:
    """The same values over another box."""
    if tile.box == box:
        return tile
    return gather(function, tile.pieces, positions(tile.box, coordinates(box), size_of(box)), box)


def elementwise(
    function: KernelFunction,
    name: str,
    operands: Iterable[VectorTile],
    box: Box,
    element: ir.Type,
    **attributes: Any,
) -> VectorTile:
    columns = [spread(function, operand, box).pieces for operand in operands]
    pieces = [
        function.builder.op(name, row, type, **attributes)
        for type, *row in zip(piece_types(box, element), *columns, strict=True)
    ]
    return VectorTile(box, pieces)


def literal(function: KernelFunction, numbers: Numbers, box: Box, element: ir.Type) -> VectorTile:
    """Of integers of 32 or 64 bits."""
    numbers = numbers.astype(f"int{element.width}")
    ends = pairwise(accumulate(piece_lengths(box), initial=0))
    pieces = [
        function.builder.op(
            "arith.constant", (), type, value=ir.DenseElementsAttr.get(numbers[a:b], type=type)
        )
        for type, (a, b) in zip(piece_types(box, element), ends, strict=True)
    ]
    return VectorTile(box, pieces)
