"""Pieces of a concat that differ only in which buffers they read, as one piece.

Their loads become loads from a table: an imaginary buffer in which the real ones lie far apart.
Its addresses are ordinary indices, so a thousand thin pieces are tiled as any transpose is, and
their code is generated once. Only the last step looks the pointer up.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from ...dialects.algebra.index import Index
from ...dialects.algebra.linear_layout import ceil_log2
from ...dialects.algebra.size import divide, is_symbolic
from ...dialects.support.limits import MAX_TENSOR_BYTES
from .terms import BufferRef, Load, Term, postorder, rewrite, simplest_guards

FEWEST_IN_A_TABLE = 8


def runs_of_one_pattern(pieces: Mapping[int, Term]) -> Iterator[range]:
    """The numbers of neighbouring pieces that can share a table, where there are enough."""
    for _, alike in groupby(pieces, lambda number: _pattern_of(pieces[number])):
        if len(run := list(alike)) >= FEWEST_IN_A_TABLE:
            yield range(run[0], run[-1] + 1)


def _pattern_of(piece: Term) -> Term:
    slots = _buffers_of(piece)
    if any(buffer.members for buffer in slots):
        return piece

    def step(term: Term, operands: tuple[Term, ...]) -> Term:
        if not isinstance(term, Load):
            return term.rebuilt(operands, {})
        slot = BufferRef(slots.index(term.buffer), term.buffer.elements)
        return Load(term.type, operands, slot, term.address, term.guards)

    return rewrite([piece], step)[0]


def tabulate(pieces: Sequence[Term], number: Index, tables: list[BufferRef]) -> Term:
    """The piece with that number, or anything if there is none. New tables are appended."""
    columns = zip(*map(_buffers_of, pieces), strict=True)
    members_of = {members[0]: members for members in columns}
    reach = max(
        (x.address.limits[1] for x in postorder(pieces[:1]) if isinstance(x, Load)), default=0
    )
    # The gap keeps members from looking like one run, and a power of two keeps them aligned.
    pitch = 128 << ceil_log2(min(reach, MAX_TENSOR_BYTES) + 1)
    table_of = {
        first: BufferRef(len(tables) + n, sum(b.elements for b in members), "table", members, pitch)
        for n, (first, members) in enumerate(members_of.items())
        if len(set(members)) > 1
    }
    tables += table_of.values()

    def step(term: Term, operands: tuple[Term, ...]) -> Term:
        if not isinstance(term, Load):
            return term.rebuilt(operands, {})
        guards = simplest_guards([*term.guards, number, len(pieces) - 1 - number])
        if term.buffer not in table_of:
            return Load(term.type, operands, term.buffer, term.address, guards)
        return Load(
            term.type, operands, table_of[term.buffer], term.address + number * pitch, guards
        )

    return rewrite(pieces[:1], step)[0]


def member_and_place(address: Index, pitch: int) -> tuple[Index, Index]:
    """Of an address in a table. Where sizes hide that a place is below the pitch, it still is."""
    if not any(map(is_symbolic, address.bounds)):
        return address // pitch, address % pitch
    whole = [(atom, scale // pitch) for atom, scale in address.terms if scale % pitch == 0]
    member = Index(whole, divide(address.constant + pitch // 2, pitch)[0])
    return member, address - member * pitch


def _buffers_of(piece: Term) -> list[BufferRef]:
    return list(dict.fromkeys(x.buffer for x in postorder([piece]) if isinstance(x, Load)))
