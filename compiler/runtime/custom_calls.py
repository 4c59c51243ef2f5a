"""The user's functions, which programs call by name between their kernels."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any
from weakref import WeakValueDictionary

from ...errors import CompileError, RunError
from ...isolation import interruption_in
from ..executable import CustomCall, TensorSpec
from .arrays import kind_of
from .driver import DEFAULT_STREAM
from .streams import borrowing
from .transfer import copy, on_host
from .view import View

_FUNCTIONS: dict[str, Callable[..., Any]] = {}
_TEMPORARY: WeakValueDictionary[str, Callable[..., Any]] = WeakValueDictionary()


def register_custom_call(name: str, function: Callable[..., Any]) -> None:
    """Supplies `stablehlo.custom_call @name`. It replaces an earlier function, in every program.

    `function(*arrays)` gets the operands by logical shape, with exactly the strides that the call
    requires: NumPy arrays on the CPU and in `simulate`, and arrays with `__dlpack__` on a GPU. It
    must not write to them, and must copy what it keeps. It returns an array, a tuple of them, or
    None for no results, in any strides.
    """
    if not isinstance(name, str) or not callable(function):
        raise CompileError(
            f"cannot register a {type(function).__name__} as the custom call {name!r}",
            hint="pass a name and a function, in that order",
        )
    _FUNCTIONS[name] = function


def register_temporarily(name: str, function: Callable[..., Any]) -> None:
    """For a function that is part of a model. The programs that call it keep it alive."""
    _TEMPORARY[name] = function


def temporary_functions(calls: Iterable[CustomCall]) -> list[object]:
    return [_TEMPORARY.get(call.name) for call in calls]


def is_registered(name: str) -> bool:
    return name in _FUNCTIONS or name in _TEMPORARY


def how_to_register(name: str) -> str:
    return f"supply it with ongrain.register_custom_call({name!r}, function)"


def invoke(call: CustomCall, operands: Sequence[Any], stream: int) -> list[View]:
    """The function's results, checked, in whichever strides and memory it chose."""
    label = f"custom call {call.name!r}"
    if not is_registered(call.name):
        raise RunError(f"{label} is not registered; {how_to_register(call.name)}")
    try:
        returned = (_FUNCTIONS if call.name in _FUNCTIONS else _TEMPORARY)[call.name](*operands)
    except Exception as error:
        if interruption_in(error) is error:
            raise
        raise RunError(f"{label} raised {type(error).__name__}: {error}") from error
    if not isinstance(returned, tuple | list):
        returned = () if returned is None else (returned,)
    if len(returned) != (count := len(call.results)):
        raise RunError(
            f"{label} must return {count} array{'s' * (count != 1)}, not {len(returned)}"
        )
    views = []
    for array, (spec, _) in zip(returned, call.results, strict=True):
        try:
            views.append(_checked(array, spec, stream))
        except RunError as error:
            raise RunError(f"{label}, {spec.name}: {error}") from error.__cause__
    return views


def call_on_host(call: CustomCall, operands: Sequence[View], results: Sequence[View]) -> None:
    arrays = [view.as_numpy() for view in operands]
    for array in arrays:
        array.flags.writeable = False  # It may be an argument, or be read again.
    deliver(results, invoke(call, arrays, DEFAULT_STREAM), DEFAULT_STREAM)


def deliver(results: Sequence[View], returned: Sequence[View], stream: int) -> None:
    """Copies what the function returned to where the program wants it."""
    with borrowing(returned, stream):
        for destination, source in zip(results, returned, strict=True):
            if None not in (source.gpu, destination.gpu) and source.gpu != destination.gpu:
                source = on_host(source, stream)
            copy(destination, source, stream)


def _checked(array: Any, spec: TensorSpec, stream: int) -> View:
    view = kind_of(array).view(array, stream)
    if (view.shape, view.native_dtype) != (spec.shape, spec.dtype):
        raise RunError(
            f"it is {view.native_dtype}{list(view.shape)}, "
            f"and the call declares {spec.dtype}{list(spec.shape)}"
        )
    return view
