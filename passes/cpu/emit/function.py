"""The function that a CPU kernel becomes.

    void kernel(void **buffers, int64_t first, int64_t last, void *scratch)

It runs the tasks from `first` up to `last`. Tasks are independent, so any thread may run any of
them. `scratch` is that thread's own memory, aligned to a cache line. After the buffers'
pointers come the values of the symbols that it uses.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count
from typing import Any

from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.size import Size, Symbol, ceil_div, is_at_least, is_long, largest
from ....dialects.support.elements import element_bytes, integer
from ....dialects.support.entry import target_around
from ....dialects.support.mlir import ir, llvm
from ....dialects.support.ops import add_block, body_of, create, types_of
from ....dialects.targets.processors import Processor, host_processor
from ...emit.builder import Builder
from ...emit.kernels import overlapping
from ...kernel_ir.terms import BufferRef, simplest_guards

Values = list[ir.Value]

_POINTER_BYTES = 8
_FIRST_VARIABLE = 1000
"""Above the position of any stage's dimension."""
_MOST_INLINE_NESTS = 8
"""LLVM's time for a function grows with the square of its loops."""


class KernelFunction:
    """Builds a kernel's body, and counts the tasks and the scratch memory that it asks for."""

    def __init__(self, kernel: ir.OpView, op: ir.OpView) -> None:
        self.builder, self.cpu, self._op = self._new_builder({}), processor_of(kernel), op
        self.symbols: list[str] = []
        self._first_symbol = len(kernel.operands) + len(kernel.results)
        self._local_sizes: dict[Symbol, Dim] = {}
        self.task_count = self.scratch_bytes = self._scratch_end = 0
        self._buffers, self._first, self._last, self._scratch = body_of(op).arguments
        shared = overlapping(kernel)[: len(kernel.operands)]
        self._read_only = {position for position, is_shared in enumerate(shared) if not is_shared}
        self._positions, self._nests = count(_FIRST_VARIABLE), count()
        self.slot = cache(self._slot)

    def lane(self, extent: Size) -> Dim:
        """A variable that nothing else uses."""
        return Dim(next(self._positions), extent)

    def variable(self, value: ir.Value, extent: Size) -> Index:
        """An i64 that is known to lie from 0 up to `extent`."""
        self.builder.variables[dim := self.lane(extent)] = value
        return Index.of(dim)

    def at_most(self, index: Index, limit: int) -> Size:
        """The least of the two, as a size, for as long as this region lasts. Both are positive."""
        value = self.builder.arith("minsi", self.builder.index(index), limit)
        self.builder.variables[dim := self.lane(limit + 1)] = value
        self._local_sizes[symbol := Symbol(f"_{dim}", 1, limit, limit)] = dim
        return symbol.size if limit > 1 else 1

    def _new_builder(self, variables: dict[Dim, ir.Value]) -> Builder:
        """It forgets a variable with the region that defines it."""
        builder = Builder(index_bits=64)
        builder.variables, builder.symbol = variables, self._symbol
        builder.scoped.append(variables)
        return builder

    def _symbol(self, symbol: Symbol) -> ir.Value:
        builder = self.builder
        if symbol in self._local_sizes:
            return builder.variables[self._local_sizes[symbol]]
        self.symbols += [symbol.name] * (symbol.name not in self.symbols)
        position = Index.of(self._first_symbol + self.symbols.index(symbol.name))
        entry = builder.advance(self._buffers, position, _POINTER_BYTES)
        return builder.op("llvm.load", [entry], builder.i64, invariant=ir.UnitAttr.get())

    def scratch(self, elements: Size, element: ir.Type) -> BufferRef:
        buffer, line = BufferRef(self._scratch_end, elements, "scratch"), self.cpu.line_bytes
        self._scratch_end += ceil_div(elements * element_bytes(element), line) * line
        self.scratch_bytes = largest(self.scratch_bytes, self._scratch_end)
        return buffer

    def release_scratch(self) -> None:
        """Lets later code use the same memory."""
        self._scratch_end = 0
        self.slot.cache_clear()

    def _slot(self, purpose: str, elements: int) -> BufferRef:
        """Scratch memory for any type, which all who ask for the same purpose use in turn."""
        return self.scratch(elements, self.builder.i64)

    def is_read_only(self, buffer: BufferRef) -> bool:
        return buffer.role != "scratch" and buffer.position in self._read_only

    def pointer(self, buffer: BufferRef, member: ir.Value | None = None) -> ir.Value:
        """A buffer's position is its block argument's. A table's members come after it."""
        builder, position = self.builder, Index.of(buffer.position)
        if buffer.role == "scratch":
            return builder.advance(self._scratch, position)
        entry = builder.advance(self._buffers, position, _POINTER_BYTES)
        entry = entry if member is None else builder.advance(entry, member, _POINTER_BYTES)
        return builder.op("llvm.load", [entry], entry.type, invariant=ir.UnitAttr.get())

    def loop(
        self, count: Size, body: Callable[[Index, Values], Values], initial: Sequence[ir.Value] = ()
    ) -> Values:
        """The body gets the counter and the carried values, and returns the next of those."""
        if not is_long(count):
            return body(Index.of(0), list(initial)) if count else list(initial)
        counter = self.lane(count)
        return self.builder.loops([counter], initial, lambda now: body(Index.of(counter), now))

    def loop_between(
        self,
        start: Index,
        stop: Index,
        most: Size,
        body: Callable[[Index, Values], Values],
        initial: Sequence[ir.Value],
    ) -> Values:
        """As `loop`, over those of so many numbers that lie from `start` up to `stop`."""
        if most == 0 or (start == Index.of(0) and is_at_least(stop.bounds[0], most)):
            return self.loop(most, body, initial)
        builder = self.builder
        limits = builder.index(start), builder.arith("minsi", builder.index(stop), most)
        operands = [*limits, builder.constant(1, builder.i64), *initial]
        op = create("scf.for", operands, types_of(initial), regions=1)
        with builder.inside(block := add_block(op, [builder.i64, *types_of(initial)])):
            counter, *carried = block.arguments
            create("scf.yield", body(self.variable(counter, most), carried))
        return list(op.results)

    def repeat(self, count: Size, body: Callable[[Index], object]) -> None:
        """A loop that carries nothing."""

        def step(counter: Index, _: Values) -> Values:
            body(counter)
            return []

        self.loop(count, step)

    def forbid_dependence_analysis(self) -> None:
        """Of the loop around here. LLVM's compares all pairs of accesses, and finds us nothing."""
        llvm.inline_asm(None, [], "", "", has_side_effects=True)

    def free_vector_registers(self) -> None:
        """LLVM would keep in them what it hoists out of later loops, and spill the next one's."""
        name = "xmm" if self.cpu.family == "x86_64" else "v"
        clobbers = ",".join(f"~{{{name}{number}}}" for number in range(self.cpu.registers))
        llvm.inline_asm(None, [], "", clobbers, has_side_effects=True)

    def either(
        self,
        conditions: Sequence[Index],
        then: Callable[[], Values],
        otherwise: Callable[[], Values],
        types: Sequence[ir.Type],
    ) -> Values:
        """Branches on whether no condition is negative, unless their bounds tell."""
        if any(condition.is_always_negative for condition in conditions):
            return otherwise()
        if not (conditions := simplest_guards(conditions)):
            return then()
        return self.builder.branch(self.builder.holds(conditions), then, otherwise, types)

    @contextmanager
    def loop_nest(self) -> Iterator[None]:
        """Past the first few, each is a function of its own. It may use variables, but no value."""
        if (number := next(self._nests)) < _MOST_INLINE_NESTS:
            yield
            return
        outer, variables = (self.builder, self._buffers, self._scratch), self.builder.variables
        operands = [self._buffers, self._scratch, *variables.values()]
        table, _, _, private = self._op.attributes["arg_attrs"]
        name = f"{self._op.attributes['sym_name'].value}_nest_{number}"
        with ir.InsertionPoint(self._op):
            op = _function(name, types_of(operands), [table, private, *[{}] * len(variables)])
        op.attributes["llvm.linkage"] = ir.Attribute.parse("#llvm.linkage<internal>")
        op.attributes["llvm.no_inline"] = ir.UnitAttr.get()
        create("func.call", operands, callee=ir.FlatSymbolRefAttr.get(name))
        self._buffers, self._scratch, *values = body_of(op).arguments
        self.builder = self._new_builder(dict(zip(variables, values, strict=True)))
        with ir.InsertionPoint(body_of(op)):
            yield
            create("func.return")
        self.builder, self._buffers, self._scratch = outer

    def tasks(self, count: Size, body: Callable[[Index], object]) -> None:
        """Adds so many tasks. The body gets a task's number among them."""
        builder, start = self.builder, self.task_count
        self.task_count += count
        first = builder.arith("maxsi", builder.arith("subi", self._first, start), 0)
        last = builder.arith("minsi", builder.arith("subi", self._last, start), count)
        loop = create("scf.for", [first, last, builder.constant(1, builder.i64)], regions=1)
        with builder.inside(block := add_block(loop, [builder.i64])):
            body(self.variable(block.arguments[0], count))
            create("scf.yield")


@contextmanager
def kernel_function(kernel: ir.OpView, name: str) -> Iterator[KernelFunction]:
    """Creates a module with a function, both of this name, and goes on inside the function."""
    pointer, word = ir.Type.parse("!llvm.ptr"), integer(64)
    private = {"llvm.noalias": ir.UnitAttr.get()}
    # Knowing that the pointers can be read, LLVM takes their loads out of branches and loops.
    table_bytes = 8 * (len(kernel.operands) + len(kernel.results))
    table = private | {"llvm.align": 8, "llvm.dereferenceable": max(8, table_bytes)}
    with ir.InsertionPoint(add_block(create("builtin.module", regions=1, sym_name=name))):
        op = _function(name, [pointer, word, word, pointer], [table, {}, {}, private])
    with ir.InsertionPoint(body_of(op)):
        yield KernelFunction(kernel, op)
        create("func.return")


def _function(name: str, types: Sequence[ir.Type], argument_attributes: list[Any]) -> ir.OpView:
    signature = ir.TypeAttr.get(ir.FunctionType.get(list(types), []))
    op = create(
        "func.func",
        regions=1,
        sym_name=name,
        function_type=signature,
        arg_attrs=argument_attributes,
    )
    add_block(op, types)
    return op


def processor_of(op: ir.OpView) -> Processor:
    """That of the nearest module around an op that has a target, or else the host's."""
    target = target_around(op)
    return target.cpu if target else host_processor()
