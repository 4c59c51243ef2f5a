"""compile()'s options, checked and written into the module, where the passes find them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from ...dialects.algebra.index_map import Shape
from ...dialects.support.attributes import to_attribute
from ...dialects.support.constants import Array, create_constant
from ...dialects.support.elements import dtype_of
from ...dialects.support.entry import (
    ARGUMENTS,
    AUTO,
    DONATED,
    FUSION,
    FUSION_MODES,
    NAME,
    PRECISION,
    PRECISIONS,
    PROPAGATE_PANELS,
    RESULTS,
    SEEDING,
    entry_function,
    set_signature_attributes,
    set_target,
    signature_attributes,
)
from ...dialects.support.mlir import ir
from ...dialects.support.ops import DYNAMIC, body_of, create
from ...dialects.support.sizes import current_symbols, refusing_sizes, symbols_of
from ...dialects.targets import Target
from ...errors import CompileError, RunError
from ...passes.importing.check_limits import CheckLimits
from ...passes.importing.select_entry import SelectEntry
from ...passes.importing.shapes.specialize_shapes import (
    SpecializeShapes,
    declare_free_sizes,
    set_argument_shapes,
)
from ...passes.importing.stablehlo.complex_numbers.parts import constant_memory, is_complex
from ...passes.support.signature import (
    is_dynamic,
    is_unsigned,
    signature_types,
    signless,
    update_signature,
)
from ..frontends.model import Argument, Imported, Signature
from ..program import check_threads
from ..runtime.arrays import kind_of
from ..runtime.driver import DEFAULT_STREAM
from .dynamic_shapes import Dims, dims_of
from .examples import Example, check_target, choose_target, read_example
from .sides import FunctionSide, Names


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
    threads: Any = None
    tune: Any = False
    propagate_panels: Any = True
    dynamic_shapes: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "donate", _as_tuple(self.donate))  # An iterator is read once.
        check_target(self.target)
        _check_choice("fusion mode", self.fusion, FUSION_MODES)
        _check_choice("precision", self.precision, PRECISIONS)
        check_threads(self.threads, CompileError)
        for switch in "tune", "propagate_panels":
            if not isinstance(given := getattr(self, switch), bool):
                raise CompileError(f"{switch} cannot be {given!r}", hint="pass True or False")

    def apply(self, module: ir.Module, imported: Imported | None = None) -> None:
        """Leaves one function, with the signature that the program will have."""
        with symbols_of(module), refusing_sizes("the signature", module.operation.location):
            self._apply(module, adopt_model(module, imported), imported)

    def _apply(self, module: ir.Module, function: ir.OpView, imported: Imported | None) -> None:
        arguments, results = FunctionSide(function, ARGUMENTS), FunctionSide(function, RESULTS)

        constants = _constants(arguments, self.constants)
        examples = _examples(arguments, self.example_inputs, constants)
        layouts = arguments.each("input_layouts", self.input_layouts)
        donated = [arguments.find("donate", key) for key in self.donate]
        _check_passed(arguments, "input_layouts", layouts, constants)
        _check_passed(arguments, "donate", donated, constants)

        was_dynamic = any(map(is_dynamic, signature_types(function, ARGUMENTS)))
        is_sized = imported and imported.is_sized
        shapes = {} if is_sized else self._shapes(arguments, examples, constants)
        unfinished = {at: shapes.pop(at) for at in list(shapes) if DYNAMIC in shapes[at]}
        if not is_sized:
            set_argument_shapes(function, [shapes.get(at) for at in range(len(arguments.names))])
        _bind_constants(function, constants)  # First, as sizes may depend on them.
        declare_free_sizes(function, imported.size_names if imported else {}, unfinished)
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
        self._annotate(module, choose_target(self.target, examples.values()))

    def _shapes(
        self,
        arguments: FunctionSide,
        examples: Mapping[int, Example],
        constants: Mapping[int, Array],
    ) -> dict[int, Shape]:
        shapes = {at: each.shape for given in (examples, constants) for at, each in given.items()}
        dims = dims_of(arguments, arguments.declared_shapes, shapes, self.dynamic_shapes)
        _check_passed(arguments, "dynamic_shapes", dims, constants)
        symbols = current_symbols()
        for position, axes in dims.items():
            shape = enumerate(shapes.get(position, arguments.shapes[position]))
            shapes[position] = tuple(
                axes[at].declare(symbols) if at in axes else n for at, n in shape
            )
        return {at: tuple(map(symbols.current, shape)) for at, shape in shapes.items()}

    def _annotate(self, module: ir.Module, target: Target) -> None:
        set_target(module, target)
        module.operation.attributes[FUSION] = to_attribute(self.fusion)
        module.operation.attributes[PRECISION] = to_attribute(self.precision)
        if not self.propagate_panels:
            if target.is_gpu:
                raise CompileError(f"{target.name} has no panels", hint="remove propagate_panels")
            module.operation.attributes[PROPAGATE_PANELS] = ir.BoolAttr.get(False)


def read_arguments(
    signature: Signature, example_inputs: Any, constants: Any
) -> tuple[dict[int, tuple[int, ...]], dict[int, Array]]:
    """The shapes and the constants by position, for a front end that needs them to write IR."""
    arguments = _arguments_of(signature)
    arrays = _constants(arguments, constants)
    given = _examples(arguments, example_inputs, arrays) | arrays
    return {position: each.shape for position, each in given.items()}, arrays


def read_dims(
    signature: Signature, shapes: Mapping[int, Sequence[int]], dynamic_shapes: Any
) -> Dims:
    """{position: {axis: Dim}}, with hints from the examples' shapes.

    Only the sizes that are None in the signature may be named.
    """
    declared = [argument.shape for argument in signature.arguments]
    return dims_of(_arguments_of(signature), declared, shapes, dynamic_shapes)


def _arguments_of(signature: Signature) -> Names:
    dtypes = [argument.dtype for argument in signature.arguments]
    return Names("argument", signature.argument_names, dtypes)


def adopt_model(module: ir.Module, imported: Imported | None) -> ir.OpView:
    """The entry function, with the signature that the user knows the model by."""
    SelectEntry().run(module)
    function = entry_function(module)
    if not imported:
        return function
    arguments = FunctionSide(function, ARGUMENTS)
    weights = _constants(arguments, imported.weights)
    for position, array in weights.items():
        arguments.check_shape(position, array.shape)
    _bind_constants(function, weights)
    _remove_arguments(function, weights)
    _donate(function, imported.donate)
    input_names = list(imported.input_names)
    if imported.seeding:
        *entries, seed = signature_attributes(function, ARGUMENTS)
        set_signature_attributes(
            function, ARGUMENTS, [*entries, seed | {SEEDING: imported.seeding}]
        )
        input_names.append(next(x for n in count() if (x := "seed" + "_" * n) not in input_names))
    for side, names in (ARGUMENTS, input_names), (RESULTS, imported.output_names):
        if names and len(set(names)) == len(names):
            entries = signature_attributes(function, side)
            renamed = [entry | {NAME: name} for entry, name in zip(entries, names, strict=True)]
            set_signature_attributes(function, side, renamed)
    return function


def declared_signature(function: ir.OpView) -> Signature:
    names, types = FunctionSide(function, ARGUMENTS).names, signature_types(function, ARGUMENTS)
    arguments = [
        Argument(name, tuple(n if n >= 0 else None for n in t.shape), dtype_of(t.element_type))
        for name, t in zip(names, types, strict=True)
    ]
    return Signature(arguments, FunctionSide(function, RESULTS).names)


def _check_choice(option: str, given: object, choices: Sequence[str]) -> None:
    if not isinstance(given, str) or given not in choices:
        raise CompileError(f"unknown {option} {given!r}", hint=f"use one of {', '.join(choices)}")


def _check_passed(
    arguments: Names, option: str, positions: Iterable[int], constants: Mapping[int, Array]
) -> None:
    if both := [position for position in positions if position in constants]:
        message = f"{arguments.label(both[0])} is in both constants and {option}"
        raise CompileError(message, hint="a constant is no longer passed: remove one")


def _constants(arguments: Names, constants: Any) -> dict[int, Array]:
    if constants is not None and not isinstance(constants, Mapping):
        hint = "pass {argument index or name: array}"
        raise CompileError("constants is not a dictionary", hint=hint)
    arrays = {}
    for position, given in arguments.each("constants", constants).items():
        label = f"the constant for {arguments.label(position)}"
        arrays[position] = _host_array(given, label)
        arguments.check_dtype(position, arrays[position].dtype, label)
    return arrays


def _examples(arguments: Names, given: Any, constants: Mapping[int, Array]) -> dict[int, Example]:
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


def _host_array(given: Any, label: str) -> Array:
    try:
        view = kind_of(given).view(given, DEFAULT_STREAM)
    except RunError as problem:
        raise CompileError(f"{label} cannot be used", hint=str(problem)) from None
    if view.dtype.hasobject:
        raise CompileError(
            f"{label} holds Python objects", hint="convert it to an array of numbers"
        )
    if view.gpu is not None:
        raise CompileError(f"{label} is on a GPU", hint="copy it to the CPU, where it is folded")
    return view.as_numpy().astype(view.dtype.newbyteorder("="), copy=False)


def _bind_constants(function: ir.OpView, constants: Mapping[int, Array]) -> None:
    block = body_of(function)
    for position in sorted(constants, reverse=True):
        argument = block.arguments[position]
        tensor = argument.type
        with ir.InsertionPoint.at_block_begin(block), argument.location:
            if is_complex(argument):
                value = constant_memory(constants[position])
            else:
                value = create_constant(constants[position], signless(tensor).element_type)
            if is_unsigned(tensor) or is_complex(argument):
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


def _as_tuple(keys: Any) -> tuple[Any, ...]:
    if keys is None:
        return ()
    is_one = isinstance(keys, str | bytes | Mapping) or not np.iterable(keys)
    return (keys,) if is_one else tuple(keys)
