"""`cp.async`: copies from global to shared memory, which threads commit and wait for in groups."""

import numpy as np

from ..batch import Batch, Read, Step
from ..lanes import Array, Fault, first, restrict, select, uniform
from ..spaces import WORDS, Access
from ..syntax import Negated, Operand, Register
from .access import address_reader, load_from, operands_without_hints, take_access
from .bulk import bulk_copy
from .decoder import PRED, U32, Decoder, UnknownError, rule


@rule("cp")
def _cp_async(op: Decoder) -> Step:
    op.require("async")
    if op.take("bulk"):
        return bulk_copy(op)
    if op.take("commit_group"):
        op.operands(0)
        return lambda batch: batch.shared_space.commit_copies(batch.mask)
    if op.take("wait_all"):
        op.operands(0)
        return _wait_for_all
    if op.take("wait_group"):
        count = op.group_count()
        return lambda batch: batch.shared_space.wait_for_copies(batch.mask, count)
    return _copy(op)


def _wait_for_all(batch: Batch) -> None:
    batch.shared_space.commit_copies(batch.mask)
    batch.shared_space.wait_for_copies(batch.mask, pending_groups=0)


def _copy(op: Decoder) -> Step:
    widths = (4, 8, 16) if op.require("ca", "cg") == "ca" else (16,)
    has_size = len(op.instruction.operands) > 3 + ("L2::cache_hint" in op.modifiers)
    target, source, width, *size = operands_without_hints(op, 3 + has_size)
    if not isinstance(width, int) or width not in widths:
        raise op.malformed(f"the size must be one of {widths}, not {width!r}")
    store, load = take_access(op, "store", target, width), take_access(op, "load", source, width)
    if (store.space, load.space) != ("shared", "global"):
        raise UnknownError
    to, origin = address_reader(op, target), address_reader(op, source)
    sizes = _source_sizes(op, size[0] if size else width, width)

    def step(batch: Batch) -> None:
        words = _fetch(batch, load, origin(batch), sizes(batch))
        batch.shared_space.start_copy(store, to(batch), batch.mask, words)

    return step


def _source_sizes(op: Decoder, operand: Operand, width: int) -> Read:
    """The operand is a number of bytes, or a predicate that says to ignore the source."""
    symbol = op.instruction.scope.find(operand) if isinstance(operand, str) else None
    if isinstance(operand, Negated) or (isinstance(symbol, Register) and symbol.dtype is PRED):
        is_ignored = op.source(operand, PRED)
        return lambda batch: np.where(is_ignored(batch), 0, width)
    return op.source(operand, U32)


def _fetch(batch: Batch, load: Access, address: Array, sizes: Array) -> Array:
    """Bytes beyond a lane's size are zeros and are not read, so they may lie out of bounds."""
    if (lanes := restrict(batch.mask, sizes > load.width)) is not None:
        raise Fault(
            first(lanes), f"cp.async's source size exceeds the {load.width} bytes it copies"
        )
    zero = uniform(0, WORDS[load.width])
    if (readers := restrict(batch.mask, sizes > 0)) is None:
        return zero
    if restrict(readers, sizes < load.width) is not None:
        return batch.global_space.load_prefixes(load, address, readers, sizes)
    words = load_from(list(batch.global_space.locate(load, address, readers)))
    return select(readers, words, zero)
