"""The arguments or the results of a function, as options name them and lay them out."""

import re
from collections.abc import Mapping, Sequence
from math import gcd
from numbers import Integral
from typing import Any

import numpy as np

from ...dialects.algebra.index_map import Shape
from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.algebra.size import Size, is_at_least, is_symbolic, known_divisor, limits
from ...dialects.layout import layout_attribute
from ...dialects.support.attributes import to_attribute
from ...dialects.support.elements import dtype_of
from ...dialects.support.entry import (
    ARGUMENTS,
    AUTO,
    LAYOUT,
    NAME,
    RESULTS,
    SEEDING,
    UNSIGNED,
    Side,
    set_signature_attributes,
    signature_attributes,
)
from ...dialects.support.limits import MAX_SPAN
from ...dialects.support.mlir import ir
from ...dialects.support.ops import DYNAMIC, type_shape
from ...dialects.support.sizes import current_symbols
from ...errors import CompileError
from ...passes.support.signature import (
    example_order,
    ordered_layout,
    signature_types,
    signless,
)
from ..dims import Dim
from ..strides import Strides
from .examples import Example


class Names:
    """The arguments or the results, by their names and positions in the source."""

    def __init__(self, noun: str, names: list[str], dtypes: list[np.dtype[Any]]) -> None:
        self._noun, self.names, self._dtypes = noun, names, dtypes
        self._positions = {name: position for position, name in enumerate(names)}

    def label(self, position: int) -> str:
        return f"{self._noun} {self.names[position]!r}"

    def find(self, option: str, key: Any) -> int:
        if isinstance(key, str) and key in self._positions:
            return self._positions[key]
        if is_integer(key) and key in range(len(self.names)):
            return int(key)
        raise CompileError(f"{option} names {key!r}, which is no {self._noun}", hint=self._choices)

    def each(self, option: str, given: Any) -> dict[int, Any]:
        """The items of a list or a dictionary, by position. None stands for no item."""
        if given is None:
            return {}
        if isinstance(given, Mapping):
            items = {self.find(option, key): item for key, item in given.items()}
            if len(items) < len(given):
                hint = "give either its index or its name"
                raise CompileError(f"{option} names one {self._noun} twice", hint=hint)
        else:
            items = dict(enumerate([given] if _is_one_item(given) else given))
            if len(items) != len(self.names):
                raise CompileError(
                    f"{option} is for {_count(len(items), self._noun)}, "
                    f"but the function has {len(self.names)}",
                    hint=f"pass a list with an item or None for each {self._noun}; {self._choices}",
                )
        return {position: item for position, item in items.items() if item is not None}

    def check_dtype(self, position: int, dtype: np.dtype[Any], label: str) -> None:
        if dtype != (wanted := self._dtypes[position]):
            message = f"{label} is of {dtype}, but the function takes {wanted}"
            raise CompileError(message, hint=f"convert it to {wanted}")

    @property
    def _choices(self) -> str:
        shown = [f"{position} ({name})" for position, name in enumerate(self.names[:12])]
        listed = ", ".join(shown + ["..."] * (len(self.names) > len(shown))) or "none"
        return f"its {self._noun}s are {listed}"


class FunctionSide(Names):
    """Those of a function, whose layouts can be set. No option speaks of a seed."""

    def __init__(self, function: ir.OpView, side: Side) -> None:
        self._function, self._side = function, side
        entries = [entry for entry in signature_attributes(function, side) if SEEDING not in entry]
        self._types = signature_types(function, side)[: len(entries)]
        pairs = zip(self._types, entries, strict=True)
        dtypes = [dtype_of(signless(t).element_type, UNSIGNED in entry) for t, entry in pairs]
        noun = "argument" if side == ARGUMENTS else "result"
        super().__init__(noun, [entry[NAME].value for entry in entries], dtypes)

    @property
    def shapes(self) -> list[Shape]:
        """As they are now."""
        types = signature_types(self._function, self._side)[: len(self.names)]
        return list(map(type_shape, types))

    @property
    def declared_shapes(self) -> list[tuple[int | None, ...]]:
        return [tuple(None if n == DYNAMIC else n for n in t.shape) for t in self._types]

    def check_shape(self, position: int, shape: tuple[int, ...]) -> None:
        if list(shape) != (tensor := self._types[position]).shape:
            raise CompileError(f"the weights for {self.label(position)}, a {tensor}, are {shape}")

    def set_layouts(self, layouts: Mapping[int, Any], examples: Mapping[int, Example]) -> None:
        """An option prevails over what the source declares, and that over an example."""
        entries = signature_attributes(self._function, self._side)
        for position, (entry, shape) in enumerate(zip(entries, self.shapes, strict=False)):
            if position in layouts:
                entry[LAYOUT] = self._layout(layouts[position], shape, position)
            elif position in examples and (
                layout := _layout_of(examples[position], shape, self.names[position])
            ):
                entry.setdefault(LAYOUT, layout_attribute(layout))
        set_signature_attributes(self._function, self._side, entries)

    def _layout(self, given: Any, shape: Sequence[int], position: int) -> ir.Attribute:
        if isinstance(given, str) and given == AUTO and self._side == RESULTS:
            return to_attribute(AUTO)
        if isinstance(given, np.ndarray) and given.ndim == 1:
            given = given.tolist()
        hint = example_order(len(shape))
        try:
            if isinstance(given, Strides):
                if DYNAMIC in shape:
                    raise ValueError("needs sizes that are known only later")
                hint = f"row-major is {Strides(MemoryLayout.dense(shape).strides)}"
                layout = _strided_layout(shape, list(map(_declared, given.elements)))
            elif isinstance(given, str) or _is_order(given):
                if DYNAMIC in shape:  # The order waits for the sizes.
                    ordered_layout([1] * len(shape), given)
                    return to_attribute(
                        given if isinstance(given, str) else str(list(map(int, given)))
                    )
                layout = ordered_layout(shape, given)
            else:
                raise ValueError("is neither an order of dimensions nor an ongrain.Strides")
            if self._side == RESULTS and not layout.is_injective:
                raise ValueError("makes elements overlap or interleave")
        except ValueError as problem:
            message = f"the layout {given!r} for {self.label(position)} {problem}"
            raise CompileError(message, hint=hint) from None
        return layout_attribute(layout)


def _declared(stride: Size | Dim) -> Size:
    symbols = current_symbols()
    return stride.declare(symbols) if isinstance(stride, Dim) else symbols.current(stride)


def _strided_layout(shape: Sequence[int], strides: Sequence[int]) -> MemoryLayout:
    if len(strides) != len(shape):
        raise ValueError(f"does not have {len(shape)} strides")
    if not all(is_at_least(stride, 0) for stride in strides):
        raise ValueError("has a negative stride")
    layout = MemoryLayout.strided(shape, strides)
    if max(limits(size)[0] for size in (layout.span, *strides)) > MAX_SPAN:
        raise ValueError("spans more memory than a machine can address")
    return layout


def _layout_of(example: Example, shape: Shape, name: str) -> MemoryLayout | None:
    """None where row-major will do, or must: the array is then converted at each call."""
    if example.strides is None or 0 in example.shape:
        return None
    row_major = MemoryLayout.dense(example.shape).strides
    # The stride of an extent of 1 is never taken, so frameworks leave anything in it.
    choices = zip(example.shape, example.strides, row_major, strict=True)
    strides = tuple(stride if extent > 1 else default for extent, stride, default in choices)
    if strides == row_major or min(strides) < 0:
        return None
    if not any(map(is_symbolic, shape)):
        return MemoryLayout.strided(example.shape, strides)
    return None if 0 in strides else _at_any_size(example.shape, strides, shape, name)


def _at_any_size(extents: Shape, strides: Shape, shape: Shape, name: str) -> MemoryLayout | None:
    """The dimensions keep the example's order. Where that has a gap, a symbol stands for its size.

    So `cache[:, :n]` is read where it lies, whatever `n` and the size of the cache.
    """
    symbols, found = current_symbols(), [0] * len(shape)
    reach = usual_reach = unit = 1
    # An extent of 1 has no stride to go by, so it lies just outside the dimensions after it.
    taken = [stride * (extent > 1) for extent, stride in zip(extents, strides, strict=True)]
    for axis in sorted(range(len(shape)), key=lambda n: (taken[n] or max(taken[n:]), -n)):
        gap = strides[axis] - usual_reach if extents[axis] > 1 else 0
        if gap < 0:
            return None
        if gap and is_symbolic(reach):
            unit, gap_name = gcd(unit, gap), symbols.fresh_name(f"{identifier(name)}_gap_{axis}")
            reach += unit * symbols.declare(gap_name, hint=gap // unit)
        else:
            reach += gap
        found[axis], unit = reach, known_divisor(reach)
        reach, usual_reach = reach * shape[axis], (usual_reach + gap) * extents[axis]
    return MemoryLayout.strided(shape, found)


def identifier(name: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", name)


def is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_order(value: object) -> bool:
    return isinstance(value, list | tuple | range) and all(map(is_integer, value))


def _is_one_item(value: Any) -> bool:
    """An array or a layout by itself, which will do for a function that has only one place."""
    return not isinstance(value, list | tuple) or (bool(value) and _is_order(value))


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
