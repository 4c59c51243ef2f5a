"""Builds straight-line scalar code, and builds nothing twice.

Unrolling a tile repeats much: a broadcast value in many registers, the thread's part of every
address. Asking for an op that is already in scope returns it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from ...dialects.algebra.index import Atom, Dim, Index, Quotient, Remainder
from ...dialects.algebra.size import (
    Polynomial,
    Size,
    Symbol,
    Variable,
    is_at_least,
    largest,
    limits,
)
from ...dialects.support.elements import integer
from ...dialects.support.memo import memoized
from ...dialects.support.mlir import ir
from ...dialects.support.ops import add_block, create, types_of
from ..arithmetic.arith import Arith

_DYNAMIC = -(1 << 31)
"""Marks an index of llvm.getelementptr that is an operand."""


class Builder(Arith):
    def __init__(self, index_bits: int) -> None:
        """Indices take `index_bits` bits where their bounds allow, and otherwise 64."""
        self.i1, self.i32, self.i64 = map(integer, (1, 32, 64))
        self._usual_index = integer(index_bits)
        self._known: dict[Any, ir.Value] = {}
        self.scoped: list[dict[Any, Any]] = [self._known]
        """Tables that forget, when a region ends, what was added inside it."""
        self.variables: dict[Dim, ir.Value] = {}
        """None of them is negative."""
        self.symbol: Callable[[Symbol], ir.Value]
        """Gives a symbol's value, as an i64. A target sets it."""

    def op(
        self, name: str, operands: Sequence[ir.Value], type: ir.Type, **attributes: Any
    ) -> ir.Value:
        key = name, *operands, type, *attributes.values()
        if (value := self._known.get(key)) is None:
            value = self._known[key] = create(name, operands, [type], **attributes).result
        return value

    def constant(self, number: float, type: ir.Type) -> ir.Value:
        if isinstance(number, Polynomial):
            if isinstance(type, ir.IndexType):
                return self.op("arith.index_cast", [self.size(number)], type)
            return self.resize(self.size(number), type)
        key = repr(number), type  # The two zeros are equal as numbers.
        if (value := self._known.get(key)) is None:
            value = self._known[key] = super().constant(number, type)
        return value

    def size(self, size: Size) -> ir.Value:
        """As an i64."""
        if not isinstance(size, Polynomial):
            return self.constant(size, self.i64)
        parts = []
        for monomial, scale in size.terms:
            factors = [
                *map(self._factor, monomial),
                *[self.size(scale)] * (scale != 1 or not monomial),
            ]
            parts.append(reduce(partial(self.arith, "muli"), factors))
        return reduce(partial(self.arith, "addi"), parts)

    def _factor(self, variable: Variable) -> ir.Value:
        if isinstance(variable, Symbol):
            return self.symbol(variable)
        left = self.size(variable.left)
        if variable.kind != "//":
            return self.arith(f"{variable.kind}si", left, self.size(variable.right))
        divisor = self.size(largest(variable.right, 1))
        if is_at_least(variable.left, 0):
            return self.arith("divui", left, divisor)
        rounding = self.arith("andi", self.arith("shrsi", left, 63), self.arith("subi", divisor, 1))
        return self.arith("divsi", self.arith("subi", left, rounding), divisor)

    def intrinsic(self, name: str, operands: Sequence[ir.Value], type: ir.Type) -> ir.Value:
        """One of LLVM's that has no effects."""
        sizes = [ir.DenseI32ArrayAttr.get(each) for each in ([len(operands), 0], [])]
        layout = {"operandSegmentSizes": sizes[0], "op_bundle_sizes": sizes[1]}
        return self.op("llvm.call_intrinsic", operands, type, intrin=name, **layout)

    def zero(self, type: ir.Type) -> ir.Value:
        if isinstance(type, ir.IndexType):
            return self.constant(0, type)
        return self.op("llvm.mlir.zero", (), type)

    def resize(self, value: ir.Value, type: ir.Type, signed: bool = False) -> ir.Value:
        if value.type == type:
            return value
        widen = "arith.extsi" if signed else "arith.extui"
        return self.op(widen if type.width > value.type.width else "arith.trunci", [value], type)

    def index(self, index: Index, type: ir.Type | None = None) -> ir.Value:
        """Terms are added in a fixed order, so that indices share their common beginnings."""
        key = index, type, *[self.variables[dim] for dim in index.dims]
        if (value := self._known.get(key)) is None:
            value = self._known[key] = self._sum(index, type)
        return value

    def _sum(self, index: Index, type: ir.Type | None) -> ir.Value:
        natural = self.type_for(*index.bounds)
        parts = [self.resize(self._atom(atom), natural, signed=True) for atom, _ in index.terms]
        parts = [
            part if scale == 1 else self.arith("muli", part, scale)
            for part, (_, scale) in zip(parts, index.terms, strict=True)
        ]
        if index.constant != 0 or not parts:
            parts.append(self.constant(index.constant, natural))
        total = reduce(lambda left, right: self.arith("addi", left, right), parts)
        return self.resize(total, type or natural, signed=not index.is_never_negative)

    def type_for(self, low: Size, high: Size) -> ir.Type:
        fits = limits(low)[0] >= -(1 << 31) and limits(high)[1] < 1 << 31
        return self._usual_index if fits else self.i64

    def _atom(self, atom: Atom) -> ir.Value:
        if isinstance(atom, Dim):
            return self.variables[atom]
        moved, divisor, shift = unsigned_division(atom)
        operand = self.index(moved, self.type_for(0, max(moved.limits[1], limits(divisor)[1])))
        if not isinstance(atom, Quotient):
            return self.arith("remui", operand, divisor)
        quotient = self.arith("divui", operand, divisor)
        return self.arith("subi", quotient, shift) if shift != 0 else quotient

    def advance(self, pointer: ir.Value, elements: ir.Value | Index, size: int = 1) -> ir.Value:
        """An index's constant is added last, so that it becomes the instruction's own offset."""
        if isinstance(elements, Index):
            parts = elements.variable_part, Index.of(elements.constant)
            steps = [self.index(part, self.i64) for part in parts if part.alignment]
        else:
            steps = [elements]
        for step in steps:
            pointer = self.op("llvm.getelementptr", [pointer, step], pointer.type, **_step(size))
        return pointer

    def holds(self, conditions: Sequence[Index]) -> ir.Value:
        """Whether all are at least 0. There must be at least one."""
        tests = []
        for condition in conditions:
            moving, limit = condition.variable_part, -condition.constant
            ends = *moving.limits, *limits(limit)
            type = self.type_for(min(ends), max(ends))
            tests.append(self.compare("sge", self.index(moving, type), limit))
        return reduce(lambda left, right: self.arith("andi", left, right), tests)

    def is_true(self, byte: ir.Value) -> ir.Value:
        """A bool from memory, or a vector of them. As in NumPy, any byte but 0 is true."""
        return self.compare("ne", byte, self.zero(byte.type))

    @contextmanager
    def inside(self, block: ir.Block) -> Iterator[None]:
        sizes = [len(table) for table in self.scoped]
        with ir.InsertionPoint(block):
            yield
        for table, size in zip(self.scoped, sizes, strict=False):
            while len(table) > size:
                table.popitem()

    def guarded(
        self,
        conditions: Sequence[Index],
        body: Callable[[], list[ir.Value]],
        types: Sequence[ir.Type] = (),
    ) -> list[ir.Value]:
        """The body's results where the conditions hold, and zeros elsewhere."""
        if not conditions:
            return body()
        return self.branch(self.holds(conditions), body, lambda: [*map(self.zero, types)], types)

    def branch(
        self,
        condition: ir.Value,
        then: Callable[[], list[ir.Value]],
        otherwise: Callable[[], list[ir.Value]],
        types: Sequence[ir.Type] = (),
    ) -> list[ir.Value]:
        op = create("scf.if", [condition], types, regions=2)
        for region, body in enumerate((then, otherwise)):
            with self.inside(add_block(op, region=region)):
                create("scf.yield", body())
        return list(op.results)

    def loops(
        self,
        counters: Sequence[Dim],
        initial: Sequence[ir.Value],
        body: Callable[[list[ir.Value]], list[ir.Value]],
    ) -> list[ir.Value]:
        """A nest, outermost first, in which each counter is a variable."""
        if not counters:
            return body(list(initial))
        counter, *inner = counters
        type = self.type_for(0, counter.extent)
        ends = [self.constant(number, type) for number in (0, counter.extent)]
        return self.loop(counter, ends, initial, lambda carried: self.loops(inner, carried, body))

    def loop(
        self,
        counter: Dim,
        ends: Sequence[ir.Value],
        initial: Sequence[ir.Value],
        body: Callable[[list[ir.Value]], list[ir.Value]],
    ) -> list[ir.Value]:
        """Over the counter's values from the first of `ends` up to the second."""
        type = ends[0].type
        operands = [*ends, self.constant(1, type), *initial]
        op = create("scf.for", operands, types_of(initial), regions=1)
        block = add_block(op, [type, *types_of(initial)])
        with self.inside(block):
            self.variables[counter], *carried = block.arguments
            create("scf.yield", body(carried))
        return list(op.results)


def unsigned_division(atom: Quotient | Remainder) -> tuple[Index, Size, Size]:
    """Its operand, moved above zero where the cheaper division floors; its divisor; and how many
    times that was added. A symbolic divisor may be 0 where a guard fails, so it is kept above.
    """
    divisor = largest(atom.divisor, 1)
    shift = (
        0 if atom.operand.is_never_negative else largest(0, -(atom.operand.bounds[0] // divisor))
    )
    return atom.operand + shift * divisor, divisor, shift


@memoized
def _step(size: int) -> dict[str, ir.Attribute]:
    """The attributes of an llvm.getelementptr that counts elements of this size."""
    indices = ir.DenseI32ArrayAttr.get([_DYNAMIC])
    return {"elem_type": ir.TypeAttr.get(integer(8 * size)), "rawConstantIndices": indices}
