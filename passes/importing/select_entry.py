"""select-entry: from a module as exported to one function with a described signature."""

import re
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import ClassVar

from ...dialects.support.diagnostics import error_at, source_location
from ...dialects.support.elements import COMPLEX_DTYPES, DTYPES
from ...dialects.support.entry import (
    ARGUMENTS,
    NAME,
    RESULTS,
    UNSIGNED,
    Side,
    entry_function,
    set_signature_attributes,
    signature_attributes,
)
from ...dialects.support.mlir import ir
from ...dialects.support.ops import (
    DYNAMIC,
    body_of,
    defining_op,
    name_of,
    nested_ops,
    type_shape,
    users_of,
)
from ...errors import CompileError
from ..support.base import Pass
from ..support.regions import inline
from ..support.signature import adopt_layout_modes, is_named, is_unsigned, signature_types
from ..support.upstream import run_upstream
from .quantized_types import lower_quantized_types
from .rewriting import STANDS_FOR, graph_ops, names_an_op
from .shapes.deferred import bodies_of
from .stablehlo.calls import keep_calls_without_results
from .stablehlo.complex_numbers.parts import REINTERPRET, is_complex
from .stablehlo.tuples import flatten_signature

_SUPPORTED = "use bool, integers of 2 to 64 bits, or floats of 4 to 64 bits"
_TAKE_COMPLEX = "stablehlo.", "chlo.", "layout.view", "tensor.cast", "func.return", REINTERPRET
_WAYS_OUT = {
    "complex": "use StableHLO's ops on complex<f32> or complex<f64>, or two tensors of floats",
    "!quant": "use !quant.uniform, per tensor or per axis, or make the scales explicit arithmetic",
    "si": "use the signless type, such as i32 for si32",
}


@dataclass(frozen=True)
class SelectEntry(Pass):
    """Makes the entry the only function, @main, and names its arguments and results."""

    name: ClassVar[str] = "select-entry"

    def run(self, module: ir.Module) -> None:
        function = entry_function(module)
        _inline_calls(module, function)
        function.attributes["sym_name"] = ir.StringAttr.get("main")
        if len(function.regions[0].blocks) > 1:
            raise error_at(function, "the entry function branches", "use a select instead")
        flatten_signature(function)
        lower_quantized_types(function)
        _check_types(function)
        keep_calls_without_results(function)
        _describe(function, ARGUMENTS)
        _describe(function, RESULTS)
        adopt_layout_modes(function)
        _name_locations(function)


def _inline_calls(module: ir.Module, entry: ir.OpView) -> None:
    """Leaves the entry and deferred ops' bodies. Upstream inlines, once it is sure to end."""
    functions = {_symbol(op): op for op in module.body if name_of(op) == "func.func"}
    if "sym_visibility" in entry.attributes:
        del entry.attributes["sym_visibility"]
    if len(functions) > 1:
        run_upstream(module, "func.func(stablehlo-legalize-composite-to-call)")
    calls = _reachable_calls(functions, _symbol(entry))
    _refuse_recursion(calls)
    for symbol, function in functions.items():
        if symbol not in calls:
            function.erase()
            continue
        if function != entry:
            function.attributes["sym_visibility"] = ir.StringAttr.get("private")
        for op in (function, *calls[symbol]):
            if "no_inline" in op.attributes:
                del op.attributes["no_inline"]
    if len(calls) > 1:
        run_upstream(module, "inline{default-pipeline=}", "symbol-dce")
        if _calls_in(entry):
            _inline_the_rest(module, entry)


def _inline_the_rest(module: ir.Module, entry: ir.OpView) -> None:
    """Upstream leaves a function that has one of our ops, for which our dialects cannot vouch."""
    functions = {_symbol(op): op for op in module.body if name_of(op) == "func.func"}
    while calls := _calls_in(entry):
        for call in calls:
            if len((callee := functions[_callee(call)]).regions[0].blocks) > 1:
                raise error_at(call, f"cannot inline @{_callee(call)}", "write its body in place")
            with ir.InsertionPoint(call):
                results = inline(body_of(callee), list(call.operands), caller=call.location)
            for old, new in zip(call.results, results, strict=True):
                old.replace_all_uses_with(new)
            call.erase()
    run_upstream(module, "symbol-dce")


def _reachable_calls(functions: dict[str, ir.OpView], entry: str) -> dict[str, list[ir.OpView]]:
    """The calls in each function that the entry reaches, or that is an op's body."""
    calls: dict[str, list[ir.OpView]] = {}
    pending = [entry]
    while pending:
        if (symbol := pending.pop()) in calls:
            continue
        calls[symbol] = _calls_in(functions[symbol])
        for call in calls[symbol]:
            callee = _callee(call)
            if callee not in functions or not functions[callee].regions[0].blocks:
                raise error_at(call, f"@{callee} has no body", "define it in this module")
            pending.append(callee)
        if len(functions) > 1:
            bodies = (name for op in nested_ops(functions[symbol]) for name in bodies_of(op))
            pending += (name for name in bodies if name in functions)
    return calls


def _refuse_recursion(calls: dict[str, list[ir.OpView]]) -> None:
    try:
        TopologicalSorter({f: list(map(_callee, ops)) for f, ops in calls.items()}).prepare()
    except CycleError as failure:
        callee, caller = failure.args[1][:2]
        call = next(call for call in calls[caller] if _callee(call) == callee)
        hint = "unroll the recursion: every call is inlined"
        raise error_at(call, f"@{callee} is recursive", hint) from None


def _calls_in(function: ir.OpView) -> list[ir.OpView]:
    return [op for op in nested_ops(function) if name_of(op) == "func.call"]


def _symbol(function: ir.OpView) -> str:
    return str(function.attributes["sym_name"].value)


def _callee(call: ir.OpView) -> str:
    return str(call.attributes["callee"].value)


def _check_types(function: ir.OpView) -> None:
    arguments = body_of(function).arguments
    for value in arguments:
        if not isinstance(value.type, ir.RankedTensorType):
            raise CompileError(
                f"argument {value.arg_number} is of type {value.type}, not a ranked tensor",
                source_location(value.location),
                "give it a type such as tensor<?x4xf32>, or tensor<f32> for a scalar",
            )
    for position, result in enumerate(signature_types(function, RESULTS)):
        if not isinstance(result, ir.RankedTensorType | ir.UnrankedTensorType):
            hint = "return each tensor by itself, and a scalar as a tensor such as tensor<f32>"
            raise error_at(function, f"result {position} is of type {result}, not a tensor", hint)
    checked: set[ir.Type] = set()
    for value in (*arguments, *(result for op in nested_ops(function) for result in op.results)):
        if value.type not in checked and not _is_split_later(value):
            checked.add(value.type)
            _check_elements(value)


def _is_split_later(value: ir.Value) -> bool:
    """Complex numbers are, in StableHLO's ops and in the signature."""
    if not is_complex(value) or str(value.type.element_type) not in COMPLEX_DTYPES:
        return False
    ops = filter(None, (defining_op(value), *users_of(value)))
    return all(name_of(op).startswith(_TAKE_COMPLEX) for op in ops)


def _check_elements(value: ir.Value) -> None:
    kind, place = value.type, source_location(value.location)
    if is_named(kind) and not _names_its_sizes(kind):
        raise CompileError(f"{kind} has an encoding", place, "use a plain, dense tensor")
    if isinstance(kind, ir.ShapedType | ir.ComplexType):
        element = str(kind.element_type if isinstance(kind, ir.ShapedType) else kind)
        if element not in DTYPES:
            hints = (hint for pattern, hint in _WAYS_OUT.items() if re.match(pattern, element))
            message = f"elements of type {element} are not supported"
            raise CompileError(message, place, next(hints, _SUPPORTED))


def _names_its_sizes(tensor: ir.RankedTensorType) -> bool:
    names, count = tensor.encoding, tensor.shape.count(DYNAMIC)
    if not (isinstance(names, ir.ArrayAttr) and 0 < len(names) == count):
        return False
    try:
        return all(isinstance(name, ir.StringAttr) for name in names) and bool(type_shape(tensor))
    except ValueError:
        return False


def _describe(function: ir.OpView, side: Side) -> None:
    entries, types = signature_attributes(function, side), signature_types(function, side)
    prefix = "arg" if side == ARGUMENTS else "result"
    names = [
        name or f"{prefix}{position}"
        for position, name in enumerate(_exported_names(function, side, entries))
    ]
    if len(set(names)) < len(names):
        names = [f"{prefix}{position}" for position in range(len(names))]
    for entry, name, tensor in zip(entries, names, types, strict=True):
        entry[NAME] = ir.StringAttr.get(name)
        if is_unsigned(tensor):
            entry[UNSIGNED] = ir.UnitAttr.get()
    set_signature_attributes(function, side, entries)


def _exported_names(
    function: ir.OpView, side: Side, entries: list[dict[str, ir.Attribute]]
) -> list[str | None]:
    """What the source calls each argument or result, if anything."""
    listed = _tensorflow_names(function, "inputs" if side == ARGUMENTS else "outputs")
    names = []
    for position, entry in enumerate(entries):
        attributes = [entry.get(key) for key in (NAME, "jax.arg_info", "jax.result_info")]
        candidates = [each.value for each in attributes if isinstance(each, ir.StringAttr)]
        if len(listed) == len(entries):
            candidates.append(listed[position])
        if side == ARGUMENTS:
            location = body_of(function).arguments[position].location
            candidates += [location.name_str] if isinstance(location, ir.NameLoc) else []
        # JAX calls the items of a tuple result[0], result[1]..., which says no more than we do.
        telling = (name for name in candidates if not re.fullmatch(r"((result)?\[\d+\])?", name))
        names.append(next(telling, None))
    return names


def _tensorflow_names(function: ir.OpView, key: str) -> list[str]:
    names = function.attributes.get("tf.entry_function")
    if isinstance(names, ir.DictAttr) and key in names and isinstance(names[key], ir.StringAttr):
        return list(names[key].value.split(","))
    return []


def _name_locations(function: ir.OpView) -> None:
    """Locations survive lowering, so they can tell which of the source's ops a kernel holds."""
    seen: set[tuple[str, ir.Attribute]] = set()
    for op in graph_ops(function):
        old = op.location
        if not names_an_op(old):
            name = getattr(op.attributes.get(STANDS_FOR), "value", name_of(op))
            if (name, old.attr) in seen:  # As in an unrolled loop. Number them.
                old = ir.Location.fused([old], ir.IntegerAttr.get(ir.IndexType.get(), len(seen)))
            seen.add((name, old.attr))
            op.operation.location = ir.Location.name(name, old)
