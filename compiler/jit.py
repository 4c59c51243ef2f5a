"""ongrain.jit()."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from ..errors import CompileError, RunError
from ..isolation import guarded, interruption_in, isolated
from .api import compile
from .program import Program

_TRACING = ContextVar("tracing", default=False)
_OWN_OPTIONS = {"source", "example_inputs", "constants"}


def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    **options: Any,
) -> Any:
    """Compiles a JAX function of pytrees of arrays, at its first call with each set of shapes.

    It is also a decorator, with or without arguments.

    Args:
        function: What `jax.jit` would take.
        static_argnums, static_argnames: Arguments that are not arrays, as for `jax.jit`.
        options: Those of `compile`, whose indices then count the leaves of the arguments.
    """
    if function is None:
        return functools.partial(
            jit, static_argnums=static_argnums, static_argnames=static_argnames, **options
        )
    if not callable(function):
        hint = "pass a function of arrays; a model or a file goes to ongrain.compile"
        raise CompileError(f"cannot jit a {type(function).__name__}", hint=hint)
    known = sorted(inspect.signature(compile).parameters.keys() - _OWN_OPTIONS)
    if unknown := sorted(options.keys() - known):
        raise CompileError(f"jit has no option {unknown[0]!r}", hint=f"it has {', '.join(known)}")
    return Jitted(function, _statics(function, static_argnums, static_argnames), options)


def _statics(function: Callable[..., Any], numbers: Any, names: Any) -> set[int | str]:
    """Each static parameter by its position and by its name, as it may be passed either way."""
    chosen = {*_listed("static_argnums", numbers, int), *_listed("static_argnames", names, str)}
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # A built-in function may have none.
        return chosen
    if not any(
        each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD) for each in parameters.values()
    ):
        for key in sorted(
            chosen - {*parameters, *range(-len(parameters), len(parameters))}, key=str
        ):
            hint = f"its parameters are {', '.join(parameters) or 'none'}"
            raise CompileError(f"the function has no argument {key!r} to make static", hint=hint)
    for position, (name, parameter) in enumerate(parameters.items()):
        if parameter.kind == parameter.POSITIONAL_OR_KEYWORD and chosen & {position, name}:
            chosen |= {position, name}
    return chosen


def _listed(option: str, given: Any, kind: type[Any]) -> list[int | str]:
    is_many = np.iterable(given) and not isinstance(given, str)
    items = [] if given is None else list(given) if is_many else [given]
    items = [int(item) if isinstance(item, np.integer) else item for item in items]
    if not all(isinstance(item, kind) for item in items):
        hint = f"pass one {kind.__name__}, or a list of them"
        raise CompileError(f"{option} cannot be {given!r}", hint=hint)
    return items


@dataclass(frozen=True)
class _Compiled:
    program: Program
    tree: Any
    results: list[Any]
    """The shape and dtype of each leaf, as JAX sees them."""


class Jitted:
    """A JAX function that runs as ongrain's programs."""

    def __init__(
        self, function: Callable[..., Any], statics: set[int | str], options: dict[str, Any]
    ) -> None:
        from .frontends.model import import_framework

        functools.update_wrapper(self, function, updated=())
        self._jax = import_framework("jax", "jax")
        self._function, self._statics, self._options = function, statics, options
        self._compiled: dict[object, _Compiled] = {}

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        if _TRACING.get():
            return self._function(*arguments, **named)
        compiled, arrays = self._specialize(arguments, named)
        results = compiled.program(*arrays)
        results = results if isinstance(results, tuple) else (results,)
        return compiled.tree.unflatten(map(self._as_result, results, compiled.results))

    def program(self, /, *arguments: Any, **named: Any) -> Program:
        """What a call with these arguments runs. It takes their leaves."""
        return self._specialize(arguments, named)[0].program

    def _specialize(self, arguments: Any, named: Any) -> tuple[_Compiled, list[Any]]:
        given = {**dict(enumerate(arguments)), **dict(sorted(named.items()))}
        from_back = {n + len(arguments) for n in self._statics if isinstance(n, int) and n < 0}
        static = {key: given[key] for key in given if key in self._statics or key in from_back}
        dynamic = {key: given[key] for key in given if key not in static}
        leaves, tree = self._jax.tree.flatten(list(dynamic.values()))
        types = tuple(self._type_of(leaf, dynamic) for leaf in leaves)
        arrays = list(map(self._as_argument, leaves, types))
        devices = tuple(getattr(array, "device", None) for array in arrays)
        values = ((key, type(value), value) for key, value in static.items())
        key = (tuple(given), tree, types, devices, self._jax.config.jax_enable_x64, *values)
        try:
            compiled = self._compiled.get(key)
        except TypeError as problem:
            wrong = [key for key, value in static.items() if not isinstance(value, Hashable)]
            label = f"static argument {wrong[0]!r}" if wrong else "a static argument"
            raise RunError(f"{label} must be hashable: {problem}") from None
        if compiled is None:
            compiled = self._compiled[key] = self._compile(arguments, named, static, arrays)
        return compiled, arrays

    @guarded
    def _compile(self, arguments: Any, named: Any, static: Any, arrays: list[Any]) -> _Compiled:
        front_end = isolated(import_module, ".frontends.jax", __package__)
        jitted = self._jax.jit(
            self._function,
            static_argnums=[key for key in static if isinstance(key, int)],
            static_argnames=[key for key in static if isinstance(key, str)],
            keep_unused=True,
        )
        outer = _TRACING.set(True)
        try:
            traced = jitted.trace(*arguments, **named)
        finally:
            _TRACING.reset(outer)
        lowered = front_end.lower(traced)
        program = compile(lowered, example_inputs=arrays, **self._options)
        results, tree = self._jax.tree.flatten(lowered.out_info)
        return _Compiled(program, tree, results)

    def _type_of(self, leaf: Any, arguments: dict[int | str, Any]) -> Any:
        if isinstance(leaf, self._jax.core.Tracer):
            raise RunError(
                "a function of ongrain.jit cannot be transformed by JAX; "
                "put it outermost, as in ongrain.jit(jax.grad(function))"
            )
        try:
            kind = self._jax.typeof(leaf)
        except (TypeError, ValueError, OverflowError) as failure:
            if interruption_in(failure, failure.__context__):
                raise
            kind = None
        if not isinstance(kind, self._jax.core.ShapedArray):
            leaves = self._jax.tree.leaves
            key = next(k for k, tree in arguments.items() if any(x is leaf for x in leaves(tree)))
            raise RunError(
                f"argument {key!r}: a {type(leaf).__name__} is not an array that JAX can take; "
                "convert it, or name it in static_argnums or static_argnames"
            )
        return kind

    def _as_argument(self, leaf: Any, kind: Any) -> Any:
        """JAX narrows Python's numbers and 64-bit arrays, unless it is told not to."""
        if not isinstance(leaf, self._jax.Array):
            return np.asarray(leaf, kind.dtype)
        return self._jax.random.key_data(leaf) if _is_key(kind) else leaf

    def _as_result(self, array: Any, kind: Any) -> Any:
        return self._jax.random.wrap_key_data(array, dtype=kind.dtype) if _is_key(kind) else array


def _is_key(kind: Any) -> bool:
    return not isinstance(kind.dtype, np.dtype)
