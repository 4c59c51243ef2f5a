"""From the arguments of a call to all the sizes that it needs, with every condition checked.

A call reads a few of its arrays' extents, which measures.py has chosen, and evaluates one table.
Every step of a decoder has new sizes, so nothing here is keyed by them, but for the last.

A symbol that data decides has its least value until a `Bind` finds it. The table is then evaluated
again, and the conditions that waited for that symbol are checked.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import is_dataclass, replace
from functools import partial, reduce
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ..dialects.algebra.boxes import MOST_EXTENT, TensorView
from ..dialects.algebra.memory_layout import MemoryLayout
from ..dialects.algebra.size import (
    Size,
    Symbol,
    divide,
    evaluate,
    hint,
    is_at_least,
    is_symbolic,
    largest,
    limits,
    symbols_in,
)
from ..dialects.algebra.symbols import Constraint
from ..errors import RunError
from .measures import Measure, solve
from .size_table import SizeTable
from .tensor_maps import tensor_maps_of

if TYPE_CHECKING:
    from .executable import Bind, Executable, TensorSpec

MOST = (1 << 62) - 1
"""Of any value in a table, so that no sum of two overflows in machine code."""
_MOST_BLOCKS = (1 << 31) - 1
_Record = TypeVar("_Record")


class Geometry(NamedTuple):
    """Where an array's elements lie."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    steps: tuple[int, ...]
    """The strides in bytes."""
    span: int
    """In bytes, from the first element to the end of the last."""

    @staticmethod
    def of(spec: TensorSpec) -> Geometry:
        size, layout = spec.dtype.itemsize, MemoryLayout.strided(spec.shape, spec.strides)
        steps = tuple([stride * size for stride in spec.strides])
        return Geometry(spec.shape, spec.strides, steps, layout.footprint * size)


class Sizes:
    """Those of one call."""

    def __init__(self, sizing: Sizing, measured: Sequence[int], values: tuple[int, ...]) -> None:
        self._sizing, self.measured, self.values = sizing, measured, values
        distinct = [
            Geometry(shape(values), strides(values), steps(values), values[span])
            for shape, strides, steps, span in sizing.geometry_readers
        ]
        self.geometries: Sequence[Geometry] = sizing.spread(distinct)
        """The arguments', and then the results'."""
        self._specs: Sequence[TensorSpec] | None = None

    def of(self, size: Size) -> int:
        return self.values[self._sizing.table.positions[size]] if is_symbolic(size) else size

    def after(self, bind: Bind, numbers: Sequence[int]) -> Sizes:
        """With what a step has found. Raises RunError."""
        return self._sizing.extended(self, bind, numbers)

    def fixed(self, record: _Record) -> _Record:
        """Any part of the executable, with numbers in the place of its sizes."""
        return map_sizes(record, self.of) if self._sizing.symbols else record

    @property
    def specs(self) -> Sequence[TensorSpec]:
        """The arguments', and then the results'."""
        if self._specs is None:
            pairs = zip(self._sizing.specs, self.geometries, strict=True)
            self._specs = [
                type(spec)(spec.name, x.shape, spec.dtype, x.strides) for spec, x in pairs
            ]
        return self._specs


class Sizing:
    def __init__(self, executable: Executable) -> None:
        self.symbols, self._inputs = executable.symbols, executable.inputs
        self.specs = executable.inputs + executable.outputs
        self.solutions = solve(self._inputs)
        self.measures = [solution.measure for solution in self.solutions.values()]
        self.binds = executable.binds
        self.last_bind = next((x for x in reversed(executable.steps) if x in self.binds), None)
        """Only from there on are the results' shapes known."""
        self._found = {x.symbol: x for bind in self.binds for x in bind.sizes if x.symbol}
        named = {symbol.name: symbol for symbol in self.symbols}
        found = [named[name] for name in self._found]
        self._places = {x.name: (at, x) for at, x in enumerate(found, len(self.measures))}
        self._unfound = [symbol.min for symbol in found]
        self._due: dict[str, list[Constraint]] = {name: [] for name in ("", *self._found)}
        """By the last symbol that they wait for."""
        for condition in _conditions(executable):
            own = self._found.keys() & map(str, symbols_in([condition.size]))
            self._due[max(own, key=lambda x: self._places[x][0], default="")].append(condition)
        self.conditions = self._due[""]
        """All must hold. The symbols' ranges come first, and every expression relies on them."""
        self.scratch_bytes = reduce(
            largest, dict.fromkeys(k.shared_bytes for k in executable.kernels), 0
        )
        """The most that any kernel needs."""

        geometries = [Geometry.of(spec) for spec in self.specs]
        numbers = {geometry: n for n, geometry in enumerate(dict.fromkeys(geometries))}
        sizes = [symbol.size for symbol in self.symbols] + [self.scratch_bytes]
        sizes += [condition.size for due in self._due.values() for condition in due]
        sizes += [size for each in numbers for size in (*each[0], *each[1], *each[2], each.span)]
        sizes += symbolic_sizes(executable) if self.symbols else ()
        sizes += filter(is_symbolic, (n for view in _tensor_views(executable) for n in view.sizes))
        known = {symbol: symbol.min for symbol in self.symbols if symbol.min == symbol.max}
        known |= {symbol: solution.value for symbol, solution in self.solutions.items()}
        measured = [each.symbol for each in self.measures] + found
        self.table = SizeTable(measured, known, dict.fromkeys(sizes))

        self.spread = picker([numbers[geometry] for geometry in geometries])
        self.geometry_readers = [
            (
                self.reader(shape),
                self.reader(strides),
                self.reader(steps),
                self.table.positions[span],
            )
            for shape, strides, steps, span in numbers
        ]
        self._margins = self.reader([condition.size for condition in self.conditions])
        self._last: Sizes | None = None

    def reader(self, sizes: Sequence[Size]) -> Callable[[tuple[int, ...]], tuple[int, ...]]:
        """What takes these sizes out of a table's values."""
        return picker([self.table.positions[size] for size in sizes])

    def bind(self, measured: Sequence[int]) -> Sizes | None:
        """None if a condition fails. The arguments' shapes are still to be compared."""
        if self._unfound:
            measured = [*measured, *self._unfound]
        if (last := self._last) and last.measured == measured:
            return last
        values = self.table.evaluate(measured)
        if min(self._margins(values), default=0) < 0 or _overflows(values[len(measured) :]):
            return None
        self._last = sizes = Sizes(self, measured, values)
        return sizes

    def bind_or_explain(self, measured: Sequence[int], shapes: Sequence[tuple[int, ...]]) -> Sizes:
        """With the arguments' shapes compared too. Raises RunError."""
        sizes = self.bind(measured)
        if sizes and all(a == b.shape for a, b in zip(shapes, sizes.geometries, strict=False)):
            return sizes
        measured = [*measured, *self._unfound]
        raise RunError(self._fault(Sizes(self, measured, self.table.evaluate(measured)), shapes))

    def extended(self, earlier: Sizes, bind: Bind, numbers: Sequence[int]) -> Sizes:
        """Raises RunError."""
        measured = list(earlier.measured)
        for found, number in zip(bind.sizes, numbers, strict=True):
            if found.symbol:
                place, symbol = self._places[found.symbol]
                scale, rest = divide(found.size, symbol.size)
                measured[place] = (number - rest) // scale
        sizes = Sizes(self, measured, self.table.evaluate(measured))
        shapes = [geometry.shape for geometry in earlier.geometries]
        for found, number in zip(bind.sizes, numbers, strict=True):
            fault = f"{found.subject} is {number}, and the program needs"
            if sizes.of(found.size) != number:
                here = f", with {self._described(sizes, shapes, found.size)}"
                raise RunError(f"{fault} {found.size}{here * is_symbolic(found.size)}")
            for size, reason in self._due[found.symbol] if found.symbol else ():
                if sizes.of(size) < 0:
                    here = self._described(sizes, shapes, size)
                    raise RunError(f"{fault} that {reason}; here {here}")
        if _overflows(sizes.values):
            raise RunError(self._too_large(sizes, shapes))
        return sizes

    def at_hints(self) -> Sizes:
        """Raises RunError if they break a condition."""
        values = {symbol.name: symbol.hint for symbol in self.symbols}
        measured = [evaluate(each.in_spec(self._inputs), values) for each in self.measures]
        usual = [tuple(evaluate(n, values) for n in spec.shape) for spec in self._inputs]
        try:
            sizes = self.bind_or_explain(measured, usual)
            for bind in self.binds:
                sizes = sizes.after(bind, [hint(found.size) for found in bind.sizes])
            return sizes
        except RunError as error:
            message = f"the program cannot run at the hints of its sizes: {error}"
            raise RunError(f"{message}; give hints or examples that it can run at") from None

    def sources(self, size: Size) -> list[Measure]:
        """What it is worked out from."""
        found: list[Measure] = []
        for symbol in sorted(symbols_in([size]) & self.solutions.keys(), key=str):
            found += [self.solutions[symbol].measure, *self.sources(self.solutions[symbol].value)]
        return sorted(set(found))

    def _described(self, sizes: Sizes, shapes: Sequence[tuple[int, ...]], *parts: Size) -> str:
        symbols = sorted(symbols_in(parts), key=str)
        values = ", ".join(f"{symbol} = {sizes.of(symbol.size)}" for symbol in symbols)
        arguments = dict.fromkeys(x.argument for part in parts for x in self.sources(part))
        places = [f"argument {self._inputs[n].name!r} of shape {shapes[n]}" for n in arguments]
        places += (self._found[x.name].subject for x in symbols if x.name in self._found)
        return f"{values}, by {' and '.join(places)}"

    def _too_large(self, sizes: Sizes, shapes: Sequence[tuple[int, ...]]) -> str:
        every = self._described(sizes, shapes, *(symbol.size for symbol in self.symbols))
        return f"the sizes are too large to address: {every}"

    def _fault(self, sizes: Sizes, shapes: Sequence[tuple[int, ...]]) -> str:
        described = partial(self._described, sizes, shapes)
        broken = [n for n, margin in enumerate(self._margins(sizes.values)) if margin < 0]
        if not broken or broken[0] >= 2 * (len(self.symbols) - len(self._found)):
            for spec, shape, wanted in zip(self._inputs, shapes, sizes.geometries, strict=False):
                if shape != wanted.shape:
                    wrong = [
                        n for n, a, b in zip(spec.shape, shape, wanted.shape, strict=True) if a != b
                    ]
                    why = f", with {described(*wrong)}" if any(map(is_symbolic, wrong)) else ""
                    return f"argument {spec.name!r}: {wrong_shape(shape, spec)}{why}"
        if broken:
            size, reason = self.conditions[broken[0]]
            return f"the program needs that {reason}, and here {described(size)}"
        return self._too_large(sizes, shapes)


def wrong_shape(shape: tuple[int, ...], spec: TensorSpec) -> str:
    return f"its shape is {shape}, and the program was compiled for {spec.shape}"


def symbolic_sizes(record: Any) -> list[Size]:
    """In an executable, or in any part of one."""
    found: dict[Size, Size] = {}
    map_sizes(record, lambda size: found.setdefault(size, size))
    return list(found)


def picker(positions: Sequence[int]) -> Callable[[Any], Any]:
    """As `itemgetter`, but it gives a sequence for one position or none as well."""
    if len(positions) > 1:
        return itemgetter(*positions)
    return itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def _overflows(values: Sequence[int]) -> bool:
    return max(values) > MOST or min(values) < -MOST


def _conditions(executable: Executable) -> Iterator[Constraint]:
    for symbol in executable.symbols:
        yield Constraint(symbol.size - symbol.min, f"{symbol} is at least {symbol.min}")
        yield Constraint(symbol.max - symbol.size, f"{symbol} is at most {symbol.max}")
    yield from executable.constraints
    for extent in dict.fromkeys(n for spec in executable.outputs for n in spec.shape):
        if not is_at_least(extent, 0):
            yield Constraint(extent, f"{extent}, an extent of a result, is at least 0")
    if executable.target.startswith("cuda"):
        for blocks in dict.fromkeys(kernel.grid[0] for kernel in executable.kernels):
            if is_symbolic(blocks) and limits(blocks)[1] > _MOST_BLOCKS:
                yield Constraint(_MOST_BLOCKS - blocks, "a launch has fewer than 2**31 blocks")
        for extent in dict.fromkeys(n for view in _tensor_views(executable) for n in view.extents):
            if not is_at_least(MOST_EXTENT, extent):
                reason = f"{extent} is below 2**31 for TMA, which cuda:sm_90 does without"
                yield Constraint(MOST_EXTENT - extent, reason)


def _tensor_views(executable: Executable) -> list[TensorView]:
    codes = dict.fromkeys(kernel.code for kernel in executable.kernels)
    return [view for code in codes for _, view in tensor_maps_of(code, executable.symbols)]


def map_sizes(value: Any, function: Callable[[Size], Size]) -> Any:
    """Any part of an executable, with the function applied to each of its symbolic sizes."""
    if is_symbolic(value):
        return function(value)
    if isinstance(value, Constraint):
        return value._replace(size=map_sizes(value.size, function))
    if isinstance(value, tuple):
        return tuple([map_sizes(item, function) for item in value])
    if is_dataclass(value) and not isinstance(value, type | Symbol):
        old = {name: getattr(value, name) for name in value.__dataclass_fields__}
        new = {name: map_sizes(item, function) for name, item in old.items()}
        return replace(value, **new)
    return value
