"""The instruction table, and what its rules use to turn an instruction into a closure.

A rule is filed under an opcode and the types that the instruction may end with. It takes the
modifiers that it understands and binds the operands, once, and returns the step that a batch runs.
An instruction with no rule, or with a modifier that its rule left, is unknown.

    @rule("not", types=BITS)
    def _not(op: Decoder) -> Step:
        return op.compute(np.invert, op.dtype)
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

import numpy as np

from ..batch import SPECIAL_REGISTERS, Batch, Gate, Read, Step
from ..lanes import (
    EVERY_LANE,
    UNSIGNED,
    Array,
    DType,
    Fault,
    bits,
    first,
    pack,
    select,
    uniform,
    unpack,
)
from ..syntax import (
    TYPES,
    Displaced,
    Function,
    Instruction,
    MalformedError,
    Negated,
    Operand,
    Register,
    Variable,
)

T = TypeVar("T")
Write: TypeAlias = Callable[[Batch, Array], None]
Operation: TypeAlias = Callable[..., Any]
Rule: TypeAlias = Callable[["Decoder"], Step]

BITS = ("b16", "b32", "b64")
INTEGERS = ("s16", "s32", "s64", "u16", "u32", "u64")
FLOATS = ("f16", "bf16", "f32", "f64")
FLOAT_PAIRS = ("f16x2", "bf16x2")
PRED, U32, S32, U64, F32, F64 = (TYPES[t] for t in ("pred", "u32", "s32", "u64", "f32", "f64"))

EXACT_DIVISION_COST = 12

RULES: dict[tuple[str, str], Rule] = {}


def rule(*opcodes: str, types: Iterable[str] = ("",)) -> Callable[[Rule], Rule]:
    def file(function: Rule) -> Rule:
        RULES.update({(opcode, type_): function for opcode in opcodes for type_ in types})
        return function

    return file


def failure(message: str) -> Step:
    def step(batch: Batch) -> None:
        raise Fault(first(batch.mask), message)

    return step


class UnknownError(Exception):
    """The instruction may be good PTX, but the simulator does not run it."""


@dataclass
class Needs:
    """What decoding has found that a kernel needs. The dictionaries are ordered sets."""

    variables: dict[Variable, None] = field(default_factory=dict)
    calls: dict[Function, list[Function]] = field(default_factory=dict)
    carries: dict[Function, Register] = field(default_factory=dict)
    narrowest_access: dict[str, int] = field(default_factory=lambda: {"global": 16, "shared": 16})
    orders_memory: bool = False
    """Whether it has a fence, or an access that is volatile or stronger."""
    compares_and_swaps: bool = False
    interleaves: bool = False
    """This one is known before decoding."""
    waits_for_earlier_launch: bool = False


class Decoder:
    """One instruction, while it is being decoded."""

    def __init__(self, instruction: Instruction, function: Function, needs: Needs) -> None:
        self.instruction, self.function, self.needs = instruction, function, needs
        self.name, self.types, modifiers = _split(instruction.opcode)
        self.type = self.types[-1] if self.types else ""
        self.modifiers = list(modifiers)
        self.cost = 1
        self.reads: list[Register] = []
        self.writes: list[Register] = []
        self.gate: Gate | None = None
        """Set by the rule of an instruction at which interleaved warps may have to wait."""
        self.sums: list[Register] = []
        self.factors: list[Register] = []
        """These and those above: the registers that a `wgmma` keeps until it is waited for."""

    @property
    def dtype(self) -> DType:
        """The instruction's type; for a packed pair, that of each half."""
        return TYPES[self.type.removesuffix("x2")]

    # Modifiers and operands

    def take(self, *options: str) -> str:
        """Removes and returns the first modifier that is among the options, or ""."""
        for modifier in self.modifiers:
            if modifier in options:
                self.modifiers.remove(modifier)
                return modifier
        return ""

    def require(self, *options: str) -> str:
        if modifier := self.take(*options):
            return modifier
        raise UnknownError

    def malformed(self, message: str) -> MalformedError:
        return MalformedError(self.instruction.line, f"{self.instruction.opcode}: {message}")

    def operands(self, count: int) -> list[Operand]:
        operands = self.instruction.operands
        if len(operands) != count:
            raise self.malformed(f"expected {count} operands, found {len(operands)}")
        return operands

    def group_count(self) -> int:
        """The only operand of a `wait_group`."""
        (count,) = self.operands(1)
        if not isinstance(count, int) or not 0 <= count < 1 << 31:
            raise self.malformed(f"expected a number of groups, found {count!r}")
        return count

    def symbol(self, operand: Operand, kind: type[T]) -> T:
        symbol = self.instruction.scope.find(operand) if isinstance(operand, str) else None
        if not isinstance(symbol, kind):
            raise self.malformed(f"{operand!r} is not a declared {kind.__name__.lower()}")
        return symbol

    def source(self, operand: Operand, dtype: DType) -> Read:
        if isinstance(operand, str):
            symbol = self.instruction.scope.find(operand)
            if isinstance(symbol, Register):
                if not _can_hold(symbol, dtype):
                    raise self.malformed(f"register {operand} has the wrong type")
                return self.read(symbol, dtype)
            if operand in SPECIAL_REGISTERS:
                special = SPECIAL_REGISTERS[operand]
                return lambda batch: np.array(special(batch), ndmin=2).astype(dtype)
            if isinstance(symbol, Function) or operand.startswith(_UNMODELLED_REGISTERS):
                raise UnknownError
            return self._address_of(operand, 0, dtype)
        if isinstance(operand, Displaced):
            return self._address_of(operand.name, operand.offset, dtype)
        if isinstance(operand, Negated) and dtype is PRED:
            read = self.source(operand.name, dtype)
            return lambda batch: ~read(batch)
        if isinstance(operand, int | np.floating):
            value = _literal(operand, dtype)
            return lambda batch: value
        raise self.malformed(f"expected a register or a number, found {operand!r}")

    def target(self, operand: Operand, dtype: DType) -> Write:
        if operand == "_":
            return lambda batch, value: None
        register = self.symbol(operand, Register)
        if not _can_hold(register, dtype):
            raise self.malformed(f"register {operand!r} has the wrong type")
        write = self.write(register)
        if register.dtype.itemsize == dtype.itemsize:
            return write
        wide = UNSIGNED[register.dtype.itemsize]
        narrow = dtype if dtype.kind == "i" else UNSIGNED[dtype.itemsize]
        return lambda batch, value: write(batch, value.view(narrow).astype(wide))

    def read(self, register: Register, dtype: DType) -> Read:
        self.reads.append(register)
        undefined = garbage(register.dtype)
        if register.dtype.itemsize > dtype.itemsize:
            narrow = UNSIGNED[dtype.itemsize]
            return lambda b: bits(b.registers.get(register, undefined)).astype(narrow).view(dtype)

        def read(batch: Batch) -> Array:
            value = batch.registers.get(register, undefined)
            return value if value.dtype is dtype else value.view(dtype)

        return read

    def write(self, register: Register) -> Write:
        self.writes.append(register)
        undefined = garbage(register.dtype)

        def write(batch: Batch, value: Array) -> None:
            if register in batch.preserved:
                value = select(batch.mask, value, batch.registers.get(register, undefined))
            batch.registers[register] = value

        return write

    def _address_of(self, name: str, offset: int, dtype: DType) -> Read:
        variable = self.instruction.scope.find(name)
        if not isinstance(variable, Variable):
            raise self.malformed(f"'{name}' is not a declared register or variable")
        self.needs.variables[variable] = None
        return lambda batch: _literal(batch.launch.layout.addresses[variable] + offset, dtype)

    # Whole instructions

    def compute(self, operation: Operation, *sources: DType, result: DType | None = None) -> Step:
        """The step `d = operation(a, b, ...)`. On a packed type it does each half in turn."""
        result = result or self.dtype
        if self.type.endswith("x2"):
            operation = _on_halves(operation, self.dtype)
            sources, result = (U32,) * len(sources), U32
        return self.apply(operation, sources, result)

    def apply(self, operation: Operation, sources: Iterable[DType], result: DType) -> Step:
        sources = list(sources)
        target, *operands = self.operands(1 + len(sources))
        reads = list(map(self.source, operands, sources))
        write = self.target(target, result)
        if len(reads) == 2:
            a, b = reads
            return lambda batch: write(batch, operation(a(batch), b(batch)))
        return lambda batch: write(batch, operation(*[read(batch) for read in reads]))


_UNMODELLED_REGISTERS = (
    *("%clock", "%globaltimer", "%pm", "%smid", "%nsmid", "%nwarpid", "%gridid", "%envreg"),
    *("%cluster", "%ncluster", "%is_explicit_cluster", "%total_smem_size", "%aggr_smem_size"),
)


def _can_hold(register: Register, dtype: DType) -> bool:
    is_same_kind = (register.dtype is PRED) == (dtype is PRED)
    return is_same_kind and register.dtype.itemsize >= dtype.itemsize


@lru_cache(maxsize=1024)
def _split(opcode: str) -> tuple[str, tuple[str, ...], tuple[str, ...]]:
    name, *suffixes = opcode.split(".")
    types = tuple(suffix for suffix in suffixes if suffix in TYPES)
    return name, types, tuple(suffix for suffix in suffixes if suffix not in TYPES)


def garbage(dtype: DType) -> Array:
    """An undefined value. All ones, which is a NaN, is less likely than 0 to pass by luck."""
    return EVERY_LANE if dtype is PRED else _integer_literal(-1, UNSIGNED[dtype.itemsize])


def _literal(number: int | np.floating, dtype: DType) -> Array:
    if isinstance(number, int):
        return _integer_literal(number, dtype)
    if number.itemsize == dtype.itemsize:
        return uniform(number, number.dtype).view(dtype)
    return uniform(number, f"f{max(dtype.itemsize, 4)}").astype(dtype)


@lru_cache(maxsize=4096)
def _integer_literal(number: int, dtype: DType) -> Array:
    if dtype in (PRED, F32, F64):
        return uniform(float(number), dtype)
    return uniform(number % (1 << 8 * dtype.itemsize), UNSIGNED[dtype.itemsize]).view(dtype)


def _on_halves(operation: Operation, dtype: DType) -> Operation:
    def on_pairs(*pairs: Array) -> Array:
        halves = zip(*(unpack(pair, 2) for pair in pairs), strict=True)
        return pack([operation(*(value.view(dtype) for value in half)) for half in halves])

    return on_pairs
