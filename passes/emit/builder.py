"""Builds straight-line scalar code, and builds nothing twice.

Unrolling a tile repeats much: a broadcast value in many registers, the thread's part of every
address. Asking for an op that is already in scope returns it.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any

from ...dialects.algebra.index import Atom, Dim, Index, Quotient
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

    def op(
        self, name: str, operands: Sequence[ir.Value], type: ir.Type, **attributes: Any
    ) -> ir.Value:
        key = name, *operands, type, *attributes.values()
        if (value := self._known.get(key)) is None:
            value = self._known[key] = create(name, operands, [type], **attributes).result
        return value

    def constant(self, number: float, type: ir.Type) -> ir.Value:
        key = repr(number), type  # The two zeros are equal as numbers.
        if (value := self._known.get(key)) is None:
            value = self._known[key] = super().constant(number, type)
        return value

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
        if index.constant or not parts:
            parts.append(self.constant(index.constant, natural))
        total = reduce(lambda left, right: self.arith("addi", left, right), parts)
        return self.resize(total, type or natural, signed=index.bounds[0] < 0)

    def type_for(self, low: int, high: int) -> ir.Type:
        return self._usual_index if low >= -(1 << 31) and high < 1 << 31 else self.i64

    def _atom(self, atom: Atom) -> ir.Value:
        if isinstance(atom, Dim):
            return self.variables[atom]
        # Unsigned division is cheaper, and floors once the operand is moved above zero.
        shift = max(0, -(atom.operand.bounds[0] // atom.divisor))
        moved = atom.operand + shift * atom.divisor
        operand = self.index(moved, self.type_for(0, max(moved.bounds[1], atom.divisor)))
        if not isinstance(atom, Quotient):
            return self.arith("remui", operand, atom.divisor)
        quotient = self.arith("divui", operand, atom.divisor)
        return self.arith("subi", quotient, shift) if shift else quotient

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
            type = self.type_for(min(moving.bounds[0], limit), max(moving.bounds[1], limit))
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
        limits = [self.constant(number, type) for number in (0, counter.extent, 1)]
        op = create("scf.for", [*limits, *initial], types_of(initial), regions=1)
        block = add_block(op, [type, *types_of(initial)])
        with self.inside(block):
            self.variables[counter], *carried = block.arguments
            create("scf.yield", self.loops(inner, carried, body))
        return list(op.results)


@memoized
def _step(size: int) -> dict[str, ir.Attribute]:
    """The attributes of an llvm.getelementptr that counts elements of this size."""
    indices = ir.DenseI32ArrayAttr.get([_DYNAMIC])
    return {"elem_type": ir.TypeAttr.get(integer(8 * size)), "rawConstantIndices": indices}
