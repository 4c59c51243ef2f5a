"""JAX's factorizations, as calls back to it. It has LAPACK for them, and StableHLO has no ops."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .model import import_framework

jax = import_framework("jax", "jax")

_SOLVERS = {
    *("lu", "qr", "geqrf", "geqp3", "householder_product", "ormqr"),
    *("eig", "eigh", "svd", "schur", "hessenberg", "tridiagonal"),
}


def solver_rules(traced: Any) -> dict[Any, Callable[..., Any]]:
    """A lowering for each such primitive that the function uses."""
    inner = import_framework("jax.extend.core", "jax").subjaxprs
    jaxprs = [traced.jaxpr.jaxpr]
    for jaxpr in jaxprs:
        jaxprs += (each for each in inner(jaxpr) if each not in jaxprs)
    used = (equation.primitive for jaxpr in jaxprs for equation in jaxpr.eqns)
    return {each: partial(_lower, each) for each in used if each.name in _SOLVERS}


def _lower(primitive: Any, context: Any, /, *operands: Any, **parameters: Any) -> Any:
    """A custom call takes no complex numbers, so they cross as their parts."""
    given, wanted = context.avals_in, context.avals_out

    def solve(*parts: Any) -> list[Any]:
        results = primitive.bind(*map(_whole, parts, given), **parameters)
        return [*map(_in_parts, results if primitive.multiple_results else [results])]

    def call(*arrays: Any) -> list[Any]:
        shapes = [jax.eval_shape(_in_parts, result) for result in wanted]
        return [*map(_whole, jax.pure_callback(solve, shapes, *map(_in_parts, arrays)), wanted)]

    return import_framework("jax.interpreters.mlir", "jax").lower_fun(call)(context, *operands)


def _in_parts(array: Any) -> Any:
    return jax.numpy.stack([array.real, array.imag]) if array.dtype.kind == "c" else array


def _whole(parts: Any, like: Any) -> Any:
    return jax.lax.complex(parts[0], parts[1]) if like.dtype.kind == "c" else parts
