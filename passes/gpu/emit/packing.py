"""Between elements and the integer words in which they travel.

Moving integers keeps every bit, and narrow elements stay packed for as long as nothing looks at
them: LLVM cancels an unpacking against the packing that follows it.
"""

from collections.abc import Sequence

from ....dialects.support.elements import element_bytes, integer
from ....dialects.support.mlir import ir
from ....dialects.support.ops import defining_op, name_of
from ...emit.builder import Builder

WORD_BYTES = 4


def pack(builder: Builder, elements: Sequence[ir.Value], word: ir.Type) -> list[ir.Value]:
    """The elements' bytes, in order, as integers. Zeros fill up the last."""
    bits = integer(8 * element_bytes(elements[0].type))
    parts = [_reinterpret(builder, element, bits) for element in elements]
    while len(parts) * bits.width % word.width:
        parts.append(builder.constant(0, bits))
    return _regroup(builder, parts, word)


def unpack(builder: Builder, words: Sequence[ir.Value], element: ir.Type) -> list[ir.Value]:
    parts = _regroup(builder, words, integer(8 * element_bytes(element)))
    return [_reinterpret(builder, part, element) for part in parts]


def unpack_late(element: ir.Value) -> ir.Value:
    """A byte that nothing has used yet leaves its word here, and takes no register until then."""
    op, here = defining_op(element), ir.InsertionPoint.current
    is_byte = op and name_of(op) == "vector.extract" and element_bytes(element.type) == 1
    if op and is_byte and op.operation.block == here.block and not any(element.uses):
        here.insert(op.operation.detach_from_parent())
    return element


def split(builder: Builder, vector: ir.Value) -> list[ir.Value]:
    """A scalar counts as a vector of one."""
    if not isinstance(type := vector.type, ir.VectorType):
        return [vector]
    places = (ir.DenseI64ArrayAttr.get([place]) for place in range(type.shape[0]))
    return [
        builder.op("vector.extract", [vector], type.element_type, static_position=place)
        for place in places
    ]


def join(builder: Builder, parts: Sequence[ir.Value]) -> ir.Value:
    if len(parts) == 1:
        return parts[0]
    return builder.op("vector.from_elements", parts, vector_of(len(parts), parts[0].type))


def vector_of(count: int, element: ir.Type) -> ir.Type:
    return element if count == 1 else ir.VectorType.get([count], element)


def struct_of(fields: Sequence[ir.Type]) -> ir.Type:
    return ir.Type.parse(f"!llvm.struct<({', '.join(map(str, fields))})>")


def fields_of(builder: Builder, struct: ir.Value, type: ir.Type, count: int) -> list[ir.Value]:
    places = (ir.DenseI64ArrayAttr.get([place]) for place in range(count))
    return [builder.op("llvm.extractvalue", [struct], type, position=place) for place in places]


def _reinterpret(builder: Builder, value: ir.Value, type: ir.Type) -> ir.Value:
    """From an element to the integer of its size, or back."""
    kinds = value.type, type
    if type == builder.i1:
        return builder.is_true(value)
    if all(isinstance(kind, ir.IntegerType) for kind in kinds):
        return builder.resize(value, type)
    of_index = any(isinstance(kind, ir.IndexType) for kind in kinds)
    return builder.op("arith.index_cast" if of_index else "arith.bitcast", [value], type)


def _regroup(builder: Builder, parts: Sequence[ir.Value], type: ir.Type) -> list[ir.Value]:
    """The same bits in integers of another width."""
    if (width := parts[0].type.width) == type.width:
        return list(parts)
    if width > type.width:
        cut = vector_of(width // type.width, type)
        vectors = (builder.op("llvm.bitcast", [part], cut) for part in parts)
        return [piece for vector in vectors for piece in split(builder, vector)]
    each = type.width // width
    groups = (parts[at : at + each] for at in range(0, len(parts), each))
    vectors = (_gather_bytes(builder, group) or join(builder, group) for group in groups)
    return [builder.op("llvm.bitcast", [vector], type) for vector in vectors]


def _gather_bytes(builder: Builder, parts: Sequence[ir.Value]) -> ir.Value | None:
    """A word from one byte of each of four others, if that is what the parts are.

    It takes three byte permutes. Here the first two also carry each byte's neighbour, so the next
    word shares them, and a 4x4 square is transposed by 8 permutes instead of 12.
    """
    origins = [op for op in map(defining_op, parts) if op and name_of(op) == "vector.extract"]
    words, four_bytes = [op.operands[0] for op in origins], vector_of(WORD_BYTES, integer(8))
    if len(set(words)) != WORD_BYTES or any(word.type != four_bytes for word in words):
        return None
    a, b, c, d = (op.attributes["static_position"][0] for op in origins)

    def permute(first: ir.Value, second: ir.Value, *picks: int) -> ir.Value:
        """Picks 0 to 3 are bytes of the first, and 4 to 7 of the second."""
        mask = ir.DenseI32ArrayAttr.get(picks)
        return builder.op("llvm.shufflevector", [first, second], four_bytes, mask=mask)

    low = permute(words[0], words[1], a & 2, a | 1, 4 + (b & 2), 4 + (b | 1))
    high = permute(words[2], words[3], c & 2, c | 1, 4 + (d & 2), 4 + (d | 1))
    return permute(low, high, a % 2, 2 + b % 2, 4 + c % 2, 6 + d % 2)
