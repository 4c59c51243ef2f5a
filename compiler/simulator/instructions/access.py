"""Loads, stores, atomics and conversions of addresses."""

from collections.abc import Callable

import numpy as np

from ..batch import Batch, Read, Step
from ..lanes import Array, Fault, active, first, restrict, select, spread
from ..layout import WINDOW_BITS, WINDOWS, whole_parameter_address
from ..spaces import WORDS, Access, Place
from ..syntax import TYPES, Address, Operand, Register, Symbol, Variable, as_list
from .decoder import (
    BITS,
    FLOAT_PAIRS,
    FLOATS,
    INTEGERS,
    PRED,
    U32,
    U64,
    Decoder,
    Operation,
    UnknownError,
    rule,
)
from .floating import flush

_STORABLE = ("b8", "s8", "u8", *BITS, *INTEGERS, *FLOATS, *FLOAT_PAIRS)
_SPACES = (
    "global",
    "shared",
    "shared::cta",
    "shared::cluster",
    "local",
    "const",
    "param",
    "param::entry",
    "param::func",
)
_SCOPES = ("cta", "cluster", "gpu", "sys")
_ORDERS = ("volatile", "relaxed", "acquire", "release", "acq_rel", "sc")
_CACHE_OPERATORS = ("nc", "ca", "cg", "cs", "lu", "cv", "wb", "wt")


def _take_space(op: Decoder) -> str:
    return op.take(*_SPACES).partition("::")[0] or "generic"


def operands_without_hints(op: Decoder, count: int) -> list[Operand]:
    """Drops what only concerns caches and ordering: here every access is seen at once."""
    has_policy = "L2::cache_hint" in op.modifiers
    op.needs.orders_memory |= any(modifier in _ORDERS for modifier in op.modifiers)
    op.modifiers = [
        modifier
        for modifier in op.modifiers
        if modifier not in ("weak", *_SCOPES, *_ORDERS, *_CACHE_OPERATORS)
        and not modifier.startswith(("L1::", "L2::"))
    ]
    return op.operands(count + has_policy)[:count]


def address_reader(op: Decoder, operand: Operand) -> Read:
    if not isinstance(operand, Address) or operand.coordinates:
        raise op.malformed(f"expected an address in brackets, found {operand!r}")
    base = _base(op, operand)
    dtype = U32 if isinstance(base, Register) and base.dtype.itemsize < 8 else U64
    read, displacement = op.source(operand.base, dtype), op.source(operand.offset, dtype)
    is_displaced = operand.offset != 0

    def address(batch: Batch) -> Array:
        value = read(batch) + displacement(batch) if is_displaced else read(batch)
        return value.astype(U64, copy=False).view(np.int64)

    return address


def _base(op: Decoder, operand: Operand) -> "Symbol | None":
    if isinstance(operand, Address) and isinstance(operand.base, str):
        return op.instruction.scope.find(operand.base)
    return None


def take_access(op: Decoder, kind: str, operand: Operand, width: int) -> Access:
    """An access to the state space that the next such modifier names."""
    if width not in WORDS:
        raise UnknownError
    space, base = _take_space(op), _base(op, operand)
    if isinstance(base, Variable) and space in ("generic", "param"):
        space = base.space
    elif space == "param" and not op.function.is_kernel:
        space = "local"
    for reached, narrowest in op.needs.narrowest_access.items():
        if space in (reached, "generic"):
            op.needs.narrowest_access[reached] = min(narrowest, width)
    return Access(kind, space, width, is_noncoherent="nc" in op.instruction.opcode.split("."))


def _locator(
    op: Decoder, kind: str, operand: Operand, width: int
) -> Callable[[Batch], list[Place]]:
    address, access = address_reader(op, operand), take_access(op, kind, operand, width)
    return lambda batch: batch.locate(access, address(batch))


def _elements(op: Decoder, operand: Operand) -> list[Operand]:
    count = int(op.take("v2", "v4", "v8")[1:] or 1)
    elements = as_list(operand)
    if len(elements) != count:
        raise op.malformed(f"expected {count} values, found {len(elements)}")
    return elements


def load_from(places: list[Place]) -> Array:
    words = places[0].load()
    for place in places[1:]:
        words = select(place.mask, place.load(), words)
    return words


@rule("ld", "ldu", types=_STORABLE)
def _load(op: Decoder) -> Step:
    target, address = operands_without_hints(op, 2)
    dtype = TYPES[op.type]
    writes = [op.target(element, dtype) for element in _elements(op, target)]
    locate = _locator(op, "load", address, dtype.itemsize * len(writes))

    def step(batch: Batch) -> None:
        elements = load_from(locate(batch))[..., None].view(dtype)
        for position, write in enumerate(writes):
            write(batch, np.ascontiguousarray(elements[..., position]))

    return step


def _interleave(elements: list[Array]) -> Array:
    vectors = np.empty((*np.broadcast(*elements).shape, len(elements)), elements[0].dtype)
    for position, element in enumerate(elements):
        vectors[..., position] = element
    return vectors


@rule("st", types=_STORABLE)
def _store(op: Decoder) -> Step:
    address, source = operands_without_hints(op, 2)
    dtype = TYPES[op.type]
    reads = [op.source(element, dtype) for element in _elements(op, source)]
    width = dtype.itemsize * len(reads)
    locate = _locator(op, "store", address, width)

    def step(batch: Batch) -> None:
        words = _interleave([read(batch) for read in reads]).view(WORDS[width])[..., 0]
        for place in locate(batch):
            place.store(words)

    return step


_ATOMICS: dict[str, Operation] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, limit: (old + 1) * (old < limit),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
}


def _atomic_operation(op: Decoder, name: str) -> Operation:
    if op.type in BITS + INTEGERS:
        return _ATOMICS[name]
    if name != "add":
        raise UnknownError
    op.take("noftz")
    if op.type in FLOAT_PAIRS:
        half = op.dtype
        return lambda old, new: (old.view(half) + new.view(half)).view(U32)
    if op.type == "f32" and not any(m.startswith("shared") for m in op.modifiers):
        return lambda old, new: flush(flush(old) + flush(new))
    return np.add


@rule("atom", "red", types=BITS + INTEGERS + FLOATS + FLOAT_PAIRS)
def _atomic(op: Decoder) -> Step:
    name, dtype, returns = op.require(*_ATOMICS), TYPES[op.type], op.name == "atom"
    operation = _atomic_operation(op, name)
    if op.take("v2", "v4", "v8"):
        raise UnknownError
    op.needs.compares_and_swaps |= name == "cas"
    operands = operands_without_hints(op, 2 + returns + (name == "cas"))
    target, address, *sources = operands if returns else ["_", *operands]
    reads, write = [op.source(source, dtype) for source in sources], op.target(target, dtype)
    locate = _locator(op, "atomic", address, dtype.itemsize)

    def step(batch: Batch) -> None:
        shape = len(batch.block_ids), batch.threads
        values = [read(batch) for read in reads]
        old = np.zeros(shape, dtype)
        for place in locate(batch):
            mask = spread(place.mask, shape)
            index, *arguments = active(mask, place.indices, *values)
            old[mask] = _serialize(operation, place.words.view(dtype), index, arguments)
        write(batch, old)

    return step


def _serialize(operation: Operation, words: Array, index: Array, arguments: list[Array]) -> Array:
    """Applies the updates in lane order, and returns what each lane found.

    Round k does the k-th update of every word that has that many.
    """
    by_word = np.argsort(index, kind="stable")
    turn = np.arange(len(index)) - np.searchsorted(index[by_word], index[by_word])
    by_turn = by_word[np.argsort(turn, kind="stable")]
    found = np.empty(len(index), words.dtype)
    for lanes in np.split(by_turn, np.cumsum(np.bincount(turn))[:-1]):
        found[lanes] = old = words[index[lanes]]
        words[index[lanes]] = operation(old, *[argument[lanes] for argument in arguments])
    return found


@rule("cvta", types=("u64",))
def _convert_address(op: Decoder) -> Step:
    sign = -1 if op.take("to") else 1
    space = _take_space(op)
    if space == "param" and sign > 0:
        return op.compute(whole_parameter_address, U64)
    window = np.uint64(sign * WINDOWS.get(space, 0) % 2**64)
    return op.compute(lambda address: address + window if window else address, U64)


@rule("isspacep")
def _is_in_space(op: Decoder) -> Step:
    space = op.require("global", *WINDOWS)

    def test(address: Array) -> Array:
        windows = list(WINDOWS.values()) if space == "global" else [WINDOWS[space]]
        return np.isin(address >> WINDOW_BITS << WINDOW_BITS, windows, invert=space == "global")

    return op.apply(test, [U64], PRED)


@rule("mapa", types=("u32", "u64"))
def _map_to_block(op: Decoder) -> Step:
    """Each block is a cluster of its own."""
    op.take("shared::cluster")
    target, address, rank = op.operands(3)
    read, write = op.source(address, op.dtype), op.target(target, op.dtype)
    read_rank = op.source(rank, U32)

    def step(batch: Batch) -> None:
        if (lanes := restrict(batch.mask, read_rank(batch) != 0)) is not None:
            raise Fault(first(lanes), "unknown instruction: mapa to another block of a cluster")
        write(batch, read(batch))

    return step


@rule("prefetch", "prefetchu")
def _hint(op: Decoder) -> Step:
    op.modifiers.clear()
    return lambda batch: None
