"""Which concats need no kernel, because their pieces can be written where they belong."""

from itertools import pairwise

from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.algebra.size import hint, is_long, known_divisor
from ...dialects.layout import copy, piece_starts
from ...dialects.support.elements import element_bytes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, create, name_of, shape_of, tensor_type
from ...dialects.targets import Target
from ..analysis.graph import CONCAT
from ..analysis.layouts import Layouts
from ..kernel_ir.rewrites.cuts import is_wide
from .partition import Group, Partition


def chunk_wide_concats(function: ir.OpView, target: Target) -> None:
    """Makes a concat of more pieces than a kernel can take into a concat of concats."""
    most = target.max_buffers * 5 // 16  # So that each piece may read three buffers.
    for op in [op for op in body_of(function) if name_of(op) == CONCAT]:
        axis = op.attributes["dim"].value
        while len(op.operands) > most:
            pieces = list(op.operands)
            with ir.InsertionPoint(op), op.location:
                chunks = [_concat(pieces[n : n + most], axis) for n in range(0, len(pieces), most)]
                whole = _concat(chunks, axis)
            op.result.replace_all_uses_with(whole)
            op.erase()
            op = whole.owner


def _concat(pieces: list[ir.Value], axis: int) -> ir.Value:
    if len(pieces) == 1:
        return pieces[0]
    shape = list(shape_of(pieces[0]))
    shape[axis] = sum(shape_of(piece)[axis] for piece in pieces)
    whole = tensor_type(shape, pieces[0].type.element_type)
    return create(CONCAT, pieces, [whole], dim=axis).result


def has_wide_pieces(concat: ir.OpView, layouts: Layouts) -> bool:
    """Whether each piece would be on grain if it were written alone."""
    layout, size = layouts[concat.result], element_bytes(concat.result.type.element_type)
    if not layout.is_strided:
        return False
    step = layout.strides[concat.attributes["dim"].value]
    long = (s for s, n in zip(layout.strides, shape_of(concat.result), strict=True) if is_long(n))
    slower = [stride for stride in long if hint(stride) > hint(step)]
    return not slower or all(
        is_wide(
            hint((stop - start) * step) * size,
            known_divisor(start * step, stop * step, *slower) * size,
        )
        for start, stop in pairwise(piece_starts(concat))
    )


def join_in_place(partition: Partition, layouts: Layouts, target: Target) -> None:
    """Takes a concat out of its kernel if that kernel would copy a piece that another writes."""
    placed = set(partition.returned)
    for group in reversed(partition.groups):
        concat = group.results[0].owner
        if name_of(concat) != CONCAT or not has_wide_pieces(concat, layouts):
            continue
        # Each piece that stays becomes a result, with a pointer of its own.
        if len(partition.inputs(group)) + len(concat.operands) > target.max_buffers:
            continue
        written = set()
        for position, piece in enumerate(concat.operands):
            is_free = piece in partition.producers and piece not in placed
            if is_free and piece.owner not in group.work:
                written.add(position)
                placed.add(piece)
        if written:
            _take_out(concat, group, written, partition, layouts)


def _take_out(
    concat: ir.OpView, group: Group, written: set[int], partition: Partition, layouts: Layouts
) -> None:
    """The pieces that no other kernel writes stay together in the kernel, as its results."""
    rest = Group(group.work - {concat}, [], group.position - 0.5, "it writes a concat's pieces")
    pieces, strides = list(concat.operands), layouts[concat.result].strides
    with partition.refiling([concat]):
        for position, piece in enumerate(pieces):
            if position not in written:
                with ir.InsertionPoint(concat), concat.location:
                    own = copy(piece, MemoryLayout.strided(shape_of(piece), strides))
                concat.operands[position] = own
                layouts.infer(own.owner)
                partition.add_op(own.owner, rest.position + position / len(pieces) / 4)
                rest.work.add(own.owner)
                rest.results.append(own)
    partition.add_op(concat, group.position)
    join = Group({concat}, group.results, group.position, takes_no_kernel=True)
    partition.replace([group], [join, rest] if rest.results else [join])
