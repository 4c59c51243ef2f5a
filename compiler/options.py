"""compile()'s options, checked and written into the module, where the passes find them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from ..dialects.attributes import to_attribute
from ..dialects.constants import Array, create_constant
from ..dialects.elements import dtype_of
from ..dialects.entry import (
    ARGUMENTS,
    AUTO,
    DONATED,
    FUSION,
    FUSION_MODES,
    LAYOUT,
    NAME,
    PRECISION,
    PRECISIONS,
    RESULTS,
    UNSIGNED,
    Side,
    entry_function,
    set_signature_attributes,
    set_target,
    signature_attributes,
)
from ..dialects.layout import layout_attribute
from ..dialects.memory_layout import MemoryLayout
from ..dialects.mlir import ir
from ..dialects.ops import body_of, create
from ..errors import CompileError, RunError
from ..passes.check_limits import CheckLimits
from ..passes.select_entry import SelectEntry
from ..passes.signature import (
    example_order,
    is_dynamic,
    is_unsigned,
    ordered_layout,
    signature_types,
    signless,
    update_signature,
)
from ..passes.specialize_shapes import SpecializeShapes, set_argument_shapes
from .examples import Example, choose_target, read_example
from .frontends.model import Argument, Imported, Signature
from .runtime.arrays import kind_of
from .runtime.driver import DEFAULT_STREAM
from .strides import Strides

_MAX_SPAN = 2**56
"""In elements. Past it, an offset in bytes could overflow 64 bits."""


@dataclass(frozen=True)
class Options:
    """As the user gave them: `compile` describes each."""

    target: Any = "auto"
    example_inputs: Any = None
    input_layouts: Any = None
    output_layouts: Any = None
    constants: Any = None
    donate: Any = ()
    fusion: Any = "tiled"
    precision: Any = "exact"

    def apply(self, module: ir.Module, imported: Imported | None = None) -> None:
        """Leaves one function, with static shapes and the signature that the program will have."""
        _check_choice("fusion mode", self.fusion, FUSION_MODES)
        _check_choice("precision", self.precision, PRECISIONS)
        function = adopt_model(module, imported)
        arguments, results = _Side(function, ARGUMENTS), _Side(function, RESULTS)

        constants = self._constants(arguments)
        examples = self._examples(arguments, constants)
        layouts = arguments.each("input_layouts", self.input_layouts)
        donated = [arguments.find("donate", key) for key in _as_list(self.donate)]
        for option, positions in ("input_layouts", layouts), ("donate", donated):
            if both := [position for position in positions if position in constants]:
                message = f"{arguments.label(both[0])} is in both constants and {option}"
                raise CompileError(message, hint="a constant is no longer passed: remove one")

        was_dynamic = any(map(is_dynamic, signature_types(function, ARGUMENTS)))
        shapes = {position: each.shape for position, each in (examples | constants).items()}
        set_argument_shapes(function, [shapes.get(at) for at in range(len(arguments.names))])
        _bind_constants(function, constants)  # First, as sizes may depend on them.
        SpecializeShapes().run(module)
        if was_dynamic:
            CheckLimits().run(module)

        arguments.set_layouts({**(imported.input_layouts if imported else {}), **layouts}, examples)
        _donate(function, donated)
        _remove_arguments(function, constants)
        every_auto = isinstance(self.output_layouts, str) and self.output_layouts == AUTO
        wanted = [AUTO] * len(results.names) if every_auto else self.output_layouts
        layouts = results.each("output_layouts", wanted)
        results.set_layouts({**(imported.output_layouts if imported else {}), **layouts}, {})
        set_target(module, choose_target(self.target, examples.values()))
        module.operation.attributes[FUSION] = to_attribute(self.fusion)
        module.operation.attributes[PRECISION] = to_attribute(self.precision)

    def _constants(self, arguments: "_Side") -> dict[int, Array]:
        if self.constants is not None and not isinstance(self.constants, Mapping):
            hint = "pass {argument index or name: array}"
            raise CompileError("constants is not a dictionary", hint=hint)
        arrays = {}
        for position, given in arguments.each("constants", self.constants).items():
            label = f"the constant for {arguments.label(position)}"
            arrays[position] = _host_array(given, label)
            arguments.check_dtype(position, arrays[position].dtype, label)
        return arrays

    def _examples(self, arguments: "_Side", constants: Mapping[int, Array]) -> dict[int, Example]:
        given = self.example_inputs
        passed = [at for at in range(len(arguments.names)) if at not in constants]
        if isinstance(given, list | tuple) and len(given) == len(passed):
            given = dict(zip(passed, given, strict=True))
        examples = {}
        for position, array in arguments.each("example_inputs", given).items():
            if position not in constants:
                label = f"the example for {arguments.label(position)}"
                examples[position] = read_example(array, label)
                arguments.check_dtype(position, examples[position].dtype, label)
        return examples


def adopt_model(module: ir.Module, imported: Imported | None) -> ir.OpView:
    """The entry function, with the signature that the user knows the model by."""
    SelectEntry().run(module)
    function = entry_function(module)
    if not imported:
        return function
    arguments = _Side(function, ARGUMENTS)
    weights = Options(constants=imported.weights)._constants(arguments)
    for position, array in weights.items():
        arguments.check_shape(position, array.shape)
    _bind_constants(function, weights)
    _remove_arguments(function, weights)
    _donate(function, imported.donate)
    for side, names in (ARGUMENTS, imported.input_names), (RESULTS, imported.output_names):
        if names and len(set(names)) == len(names):
            entries = signature_attributes(function, side)
            renamed = [entry | {NAME: name} for entry, name in zip(entries, names, strict=True)]
            set_signature_attributes(function, side, renamed)
    return function


def declared_signature(function: ir.OpView) -> Signature:
    names, types = _Side(function, ARGUMENTS).names, signature_types(function, ARGUMENTS)
    arguments = [
        Argument(name, tuple(n if n >= 0 else None for n in t.shape), dtype_of(t.element_type))
        for name, t in zip(names, types, strict=True)
    ]
    return Signature(arguments, _Side(function, RESULTS).names)


def _check_choice(option: str, given: object, choices: Sequence[str]) -> None:
    if not isinstance(given, str) or given not in choices:
        raise CompileError(f"unknown {option} {given!r}", hint=f"use one of {', '.join(choices)}")


class _Side:
    """The arguments or the results, by their names and positions in the source."""

    def __init__(self, function: ir.OpView, side: Side) -> None:
        self._function, self._side = function, side
        self._noun = "argument" if side == ARGUMENTS else "result"
        entries = signature_attributes(function, side)
        self._types = signature_types(function, side)
        self.names: list[str] = [entry[NAME].value for entry in entries]
        self._unsigned = [UNSIGNED in entry for entry in entries]
        self._positions = {name: position for position, name in enumerate(self.names)}

    def label(self, position: int) -> str:
        return f"{self._noun} {self.names[position]!r}"

    def find(self, option: str, key: Any) -> int:
        if isinstance(key, str) and key in self._positions:
            return self._positions[key]
        if _is_integer(key) and key in range(len(self.names)):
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
        tensor = self._types[position]
        wanted = dtype_of(signless(tensor).element_type, self._unsigned[position])
        if dtype != wanted:
            message = f"{label} is of {dtype}, but the function takes {wanted}"
            raise CompileError(message, hint=f"convert it to {wanted}")

    def check_shape(self, position: int, shape: tuple[int, ...]) -> None:
        if list(shape) != (tensor := self._types[position]).shape:
            raise CompileError(f"the weights for {self.label(position)}, a {tensor}, are {shape}")

    def set_layouts(self, layouts: Mapping[int, Any], examples: Mapping[int, Example]) -> None:
        """An option prevails over what the source declares, and that over an example."""
        entries = signature_attributes(self._function, self._side)
        types = signature_types(self._function, self._side)
        for position, (entry, tensor) in enumerate(zip(entries, types, strict=True)):
            if position in layouts:
                entry[LAYOUT] = self._layout(layouts[position], tensor.shape, position)
            elif position in examples and (layout := _layout_of(examples[position])):
                entry.setdefault(LAYOUT, layout_attribute(layout))
        set_signature_attributes(self._function, self._side, entries)

    def _layout(self, given: Any, shape: Sequence[int], position: int) -> ir.Attribute:
        if isinstance(given, str) and given == AUTO and self._side == RESULTS:
            return to_attribute(AUTO)
        hint = example_order(len(shape))
        try:
            if isinstance(given, Strides):
                hint = f"row-major is {Strides(MemoryLayout.dense(shape).strides)}"
                layout = _strided_layout(shape, given.elements)
            elif isinstance(given, str) or _is_order(given):
                layout = ordered_layout(shape, given)
            else:
                raise ValueError("is neither an order of dimensions nor an ongrain.Strides")
            if self._side == RESULTS and not layout.is_injective:
                raise ValueError("makes elements overlap or interleave")
        except ValueError as problem:
            message = f"the layout {given!r} for {self.label(position)} {problem}"
            raise CompileError(message, hint=hint) from None
        return layout_attribute(layout)

    @property
    def _choices(self) -> str:
        shown = [f"{position} ({name})" for position, name in enumerate(self.names[:12])]
        listed = ", ".join(shown + ["..."] * (len(self.names) > len(shown))) or "none"
        return f"its {self._noun}s are {listed}"


def _strided_layout(shape: Sequence[int], strides: Sequence[int]) -> MemoryLayout:
    if len(strides) != len(shape):
        raise ValueError(f"does not have {len(shape)} strides")
    if min(strides, default=0) < 0:
        raise ValueError("has a negative stride")
    layout = MemoryLayout.strided(shape, strides)
    if max([layout.span, *strides]) > _MAX_SPAN:
        raise ValueError("spans more memory than a machine can address")
    return layout


def _layout_of(example: Example) -> MemoryLayout | None:
    """None where row-major will do, or must: the array is then converted at each call."""
    if example.strides is None or 0 in example.shape:
        return None
    row_major = MemoryLayout.dense(example.shape).strides
    # The stride of an extent of 1 is never taken, so frameworks leave anything in it.
    choices = zip(example.shape, example.strides, row_major, strict=True)
    strides = tuple(stride if extent > 1 else default for extent, stride, default in choices)
    if strides == row_major or min(strides) < 0:
        return None
    return MemoryLayout.strided(example.shape, strides)


def _host_array(given: Any, label: str) -> Array:
    try:
        view = kind_of(given).view(given, DEFAULT_STREAM)
    except RunError as problem:
        raise CompileError(f"{label} cannot be used", hint=str(problem)) from None
    if view.gpu is not None:
        raise CompileError(f"{label} is on a GPU", hint="copy it to the CPU, where it is folded")
    return view.as_numpy().astype(view.dtype.newbyteorder("="), copy=False)


def _bind_constants(function: ir.OpView, constants: Mapping[int, Array]) -> None:
    block = body_of(function)
    for position in sorted(constants, reverse=True):
        argument = block.arguments[position]
        tensor = argument.type
        with ir.InsertionPoint.at_block_begin(block), argument.location:
            value = create_constant(constants[position], signless(tensor).element_type)
            if is_unsigned(tensor):
                value = create("builtin.unrealized_conversion_cast", [value], [tensor]).result
        argument.replace_all_uses_with(value)


def _donate(function: ir.OpView, positions: Iterable[int]) -> None:
    entries = signature_attributes(function, ARGUMENTS)
    for position in positions:
        entries[position][DONATED] = ir.UnitAttr.get()
    set_signature_attributes(function, ARGUMENTS, entries)


def _remove_arguments(function: ir.OpView, positions: Iterable[int]) -> None:
    entries = signature_attributes(function, ARGUMENTS)
    for position in sorted(positions, reverse=True):
        body_of(function).erase_argument(position)
        del entries[position]
    update_signature(function)
    set_signature_attributes(function, ARGUMENTS, entries)


def _is_integer(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_order(value: object) -> bool:
    return isinstance(value, list | tuple | range) and all(map(_is_integer, value))


def _is_one_item(value: Any) -> bool:
    """An array or a layout by itself, which will do for a function that has only one place."""
    return not isinstance(value, list | tuple) or (bool(value) and _is_order(value))


def _as_list(keys: Any) -> list[Any]:
    if keys is None:
        return []
    return list(keys) if isinstance(keys, list | tuple | set | frozenset | range) else [keys]


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
