"""A PTX module as data. Names stay names until a `Scope` is asked what they mean."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

from .lanes import DType

TYPES: dict[str, DType] = {
    **{
        f"{letter}{8 * size}": np.dtype(f"{kind}{size}")
        for letter, kind in ("bu", "uu", "si")
        for size in (1, 2, 4, 8)
    },
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    **dict.fromkeys(("f16x2", "bf16x2", "s16x2", "u16x2", "tf32"), np.dtype(np.uint32)),
    **dict.fromkeys(("e4m3x2", "e5m2x2"), np.dtype(np.uint16)),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "pred": np.dtype(np.bool_),
}
"""How NumPy holds each PTX type. Packed types are held as their bits."""


class MalformedError(Exception):
    """The text is not PTX."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(f"PTX line {line}: malformed PTX: {message}")


class Address(NamedTuple):
    """`[base + offset]`, or for a tensor map `[base, {coordinates}]`."""

    base: str | int
    offset: int
    coordinates: "tuple[Operand, ...]" = ()


class Displaced(NamedTuple):
    """`variable + offset`, as a value."""

    name: str
    offset: int


class Negated(NamedTuple):
    """`!predicate`."""

    name: str


Operand: TypeAlias = "str | int | np.floating | Address | Displaced | Negated | list[Operand]"
"""A list is `{a, b}`, `(a, b)` or `a|b`."""


def as_list(operand: Operand) -> list[Operand]:
    if isinstance(operand, list):
        return operand
    return [operand]


@dataclass(eq=False)
class Register:
    dtype: DType


@dataclass(eq=False)
class Variable:
    name: str
    space: str
    """Only a kernel's parameters are in "param". Those of calls are per thread, so "local"."""
    type: str
    size: int
    """In bytes; 0 for the dynamic shared memory."""
    alignment: int
    initial: bytes = b""


@dataclass(eq=False)
class Label:
    position: int
    """The index of the instruction that follows."""


@dataclass(eq=False)
class BranchTargets:
    labels: list[Operand]


Symbol: TypeAlias = "Register | Variable | Label | BranchTargets | Function"


@dataclass
class Scope:
    parent: "Scope | None" = None
    symbols: dict[str, Symbol] = field(default_factory=dict)
    families: dict[str, tuple[int, DType]] = field(default_factory=dict)
    """`%r<9>` declares a family. Its registers are made when first named."""

    def find(self, name: str) -> "Symbol | None":
        scope: Scope | None = self
        while scope is not None:
            if name in scope.symbols:
                return scope.symbols[name]
            stem = name.rstrip("0123456789")
            if stem in scope.families and 0 < len(name) - len(stem) < 10:
                count, dtype = scope.families[stem]
                if int(name[len(stem) :]) < count:
                    return scope.symbols.setdefault(name, Register(dtype))
            scope = scope.parent
        return None


class Instruction(NamedTuple):
    opcode: str
    """With its modifiers, such as "ld.global.v4.b32"."""
    operands: list[Operand]
    guard: "Operand | None"
    scope: Scope
    line: int


@dataclass(eq=False)
class Function:
    name: str
    is_kernel: bool
    parameters: list[Variable]
    results: list[Variable]
    directives: dict[str, list[int]]
    """Such as ".maxntid"."""
    body: list[Instruction] | None = None
    """None if the function is only declared."""


@dataclass
class Module:
    version: tuple[int, ...]
    target: str
    kernels: dict[str, Function]
