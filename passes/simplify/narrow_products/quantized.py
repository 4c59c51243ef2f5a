"""Reading a tensor as bytes, less a zero point, times a scale, through any views and padding."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import IndexMap, Shape
from ....dialects.algebra.size import is_symbolic
from ....dialects.support.elements import integer
from ....dialects.support.mlir import ir
from ....dialects.targets.dots import IS_I7, LARGEST_I7
from ..fold_constants.evaluation import evaluate, operands_of
from ..fold_constants.tables import Table
from ..graph.concats import concat
from ..graph.generics import element_at, elementwise, read
from ..graph.nodes import (
    Concat,
    Constant,
    Elementwise,
    Literal,
    Operation,
    Read,
    ScalarNode,
    TensorNode,
    View,
    postorder,
)
from ..graph.scalars import arith, literal
from ..graph.views import constant, is_zero, splat, view

_SIGNS = {"arith.extsi": "i8", "arith.sitofp": "i8", "arith.extui": "ui8", "arith.uitofp": "ui8"}


class Quantized(NamedTuple):
    """Its tensors all have one shape."""

    codes: TensorNode
    sign: str
    """The codes' type: "i8" or "ui8"."""
    zero: TensorNode | None = None
    """Codes too, of the same sign."""
    scale: TensorNode | None = None

    def through(self, index_map: IndexMap) -> Quantized:
        zero, scale = (x and view(x, index_map) for x in (self.zero, self.scale))
        return Quantized(view(self.codes, index_map), self.sign, zero, scale)

    @property
    def flipped(self) -> Quantized:
        """The same numbers in the other sign. A flip of the top bit moves a code by 128."""

        def flip(tensor: TensorNode) -> TensorNode:
            source, index_map = source_of(tensor)
            bits = arith("xori", read(source), literal(128, source.element))
            return view(elementwise(source.shape, bits), index_map)

        zero = self.zero or splat(self.codes.shape, literal(0, self.codes.element))
        return Quantized(
            flip(self.codes), "ui8" if self.sign == "i8" else "i8", flip(zero), self.scale
        )

    @property
    def is_i7(self) -> bool:
        """As weights are that were quantized with a reduced range."""
        source = source_of(self.codes)[0]
        if self.sign != "i8" or not isinstance(source, Constant):
            return False
        codes = source.array.view(np.int8)
        return bool(codes.min() >= -LARGEST_I7 and codes.max() <= LARGEST_I7)

    @property
    def factor(self) -> ScalarNode:
        """A code as an i32, with what is known of its range."""
        if not self.is_i7:
            return self.widened(self.codes)
        known = ((IS_I7, ir.UnitAttr.get()),)
        return Operation("arith.extsi", (element_of(self.codes),), known, (integer(32),), 0)

    @property
    def centred(self) -> ScalarNode:
        """An element less its zero point, as an i32."""
        return arith("subi", self.widened(self.codes), self.widened(self.zero))

    def widened(self, codes: TensorNode | None) -> ScalarNode:
        """An element of its codes or of its zero points, as an i32."""
        if codes is None:
            return literal(0, integer(32))
        return arith("extsi" if self.sign == "i8" else "extui", element_of(codes), to=integer(32))


def as_quantized(scalar: ScalarNode, loops: Shape) -> Quantized | None:
    """Over the loops around it."""
    match scalar:
        case Read():
            whole = _of_tensor(scalar.tensor)
            return whole and whole.through(IndexMap(loops, scalar.coordinates))
        case Operation(name, [x]) if name in _SIGNS and x.type == integer(8) and _is_stored(x):
            is_exact = scalar.type.width >= 32
            return Quantized(elementwise(loops, x), _SIGNS[name]) if is_exact else None
        case Operation("arith.sitofp", [x]):
            return as_quantized(x, loops)
        case Operation("arith.subi" | "arith.subf", [x, y]):
            plain = as_quantized(x, loops)
            if plain and not (plain.zero or plain.scale) and (zero := _codes(y, plain.sign, loops)):
                return plain if is_zero(zero) else plain._replace(zero=zero)
        case Operation("arith.mulf", [x, y]) if _is_stored(y):
            plain = as_quantized(x, loops)
            return (
                plain._replace(scale=elementwise(loops, y)) if plain and not plain.scale else None
            )
    return None


def source_of(tensor: TensorNode) -> tuple[TensorNode, IndexMap]:
    if isinstance(tensor, View):
        return tensor.source, tensor.map
    if tensor.uniform:
        return splat((), tensor.uniform), IndexMap(tensor.shape, ())
    return tensor, IndexMap.identity(tensor.shape)


def element_of(tensor: TensorNode) -> ScalarNode:
    """At the loops' point, and read along only those loops that it depends on."""
    source, index_map = source_of(tensor)
    return element_at(source, index_map.results)


def varies_along(*tensors: TensorNode | None) -> frozenset[Dim]:
    maps = (source_of(tensor)[1] for tensor in tensors if tensor)
    return frozenset[Dim]().union(*(index.dims for each in maps for index in each.results))


def known_table(tensor: TensorNode) -> Table | None:
    """Its elements, if constants alone decide them."""
    source, index_map = source_of(tensor)
    order = list(postorder([source]))
    shapes = (node.shape for node in order if isinstance(node, TensorNode))
    read_along = (dim.extent for index in index_map.results for dim in index.dims)
    sizes = *sum(shapes, ()), *read_along, *index_map.sizes
    if any(operands_of(x) is None for x in order) or any(map(is_symbolic, sizes)):
        return None
    return next(table for node, table in evaluate(order) if node is source).at(index_map.results)


def _of_tensor(tensor: TensorNode) -> Quantized | None:
    match tensor:
        case Elementwise():
            return as_quantized(tensor.body, tensor.shape)
        case View():
            source = _of_tensor(tensor.source)
            return source and source.through(tensor.map)
        case Concat():
            return _padded(tensor)
    return None


def _padded(whole: Concat) -> Quantized | None:
    """Zeros around a quantized tensor are its zero point around its codes."""
    inner = [piece for piece in whole.pieces if not is_zero(piece)]
    piece = _of_tensor(inner[0]) if len(inner) == 1 else None
    if piece is None or varies_along(piece.zero, piece.scale):
        return None

    def spread(tensor: TensorNode, shape: Shape) -> TensorNode:
        source, corner = source_of(tensor)
        return view(source, replace(corner, shape=shape))

    zero = piece.zero or splat((), literal(0, piece.codes.element))
    codes = [piece.codes if x is inner[0] else spread(zero, x.shape) for x in whole.pieces]
    parameters = (x and spread(x, whole.shape) for x in (piece.zero, piece.scale))
    return Quantized(concat(whole.axis, codes), piece.sign, *parameters)


def _codes(scalar: ScalarNode, sign: str, loops: Shape) -> TensorNode | None:
    """The bytes of this sign that it is made of, if it is."""
    if isinstance(scalar, Literal):
        lowest, value = -128 * (sign == "i8"), scalar.value.value
        return (
            splat(loops, literal(value, integer(8)))
            if value in range(lowest, lowest + 256)
            else None
        )
    found = as_quantized(scalar, loops)
    if found and found == Quantized(found.codes, sign):
        return found.codes
    table = known_table(elementwise(loops, scalar)) if isinstance(scalar, Read) else None
    return _as_bytes(table, sign, loops) if table else None


def _as_bytes(table: Table, sign: str, loops: Shape) -> TensorNode | None:
    """Constants of a wider type, as PyTorch's zero points are, if each fits."""
    dtype = np.int8 if sign == "i8" else np.uint8
    with np.errstate(invalid="ignore"):
        codes = table.array.astype(dtype)
    if not np.array_equal(codes, table.array):
        return None
    if not codes.any():
        return splat(loops, literal(0, integer(8)))
    return view(constant(codes, integer(8)), IndexMap(loops, tuple(map(Index.of, table.dims))))


def _is_stored(scalar: ScalarNode) -> bool:
    return isinstance(scalar, Read) or not scalar.varies
