"""Compiles a case, runs it on the device, and holds its results to NumPy's."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from ...compiler.api import compile
from ...compiler.program import Program
from ...compiler.runtime.device_array import DeviceArray
from ..arrays import Array
from .case import Case
from .comparison import POISON, compare
from .kernels import describe_kernels, measure_kernels
from .step import OK, Failure, Note, Setting, Verdict


def check_case(make: Callable[[int], Case], setting: Setting, note: Note) -> Verdict:
    """`make` takes the factor on the case's size."""
    case = make(setting.scale)
    program = compiled(case, setting, note)
    _, errors = verified(program, case, setting, note)
    if not setting.quick:
        note(kernels=measure_kernels(program, case))
    launches = f"{len(program.kernels)} kernel{'s' * (len(program.kernels) != 1)}"
    if case.slack:
        return Verdict(OK, f"{launches}, within rounding")
    worst = max(errors.values())
    return Verdict(OK, f"{launches}, within {worst:.2g} ULP" if worst else f"{launches}, exact")


def compiled(case: Case, setting: Setting, note: Note) -> Program:
    note(source=case.source.splitlines(), options=case.options)
    program = compile(case.source, setting.target, cache=False, **case.options)
    note(kernels=describe_kernels(program))
    return program


def verified(
    program: Program, case: Case, setting: Setting, note: Note
) -> tuple[Callable[[], object], dict[str, float]]:
    """A call that has given the right results, twice and to the bit; and their errors."""
    call = _prepared(program, case, setting)
    first = results_of(case, call())
    errors = compare(first, case.expected, note, case.ulps, case.slack)
    note(ulps=errors)
    try:
        compare(results_of(case, _prepared(program, case, setting)()), first, note)
    except Failure as failure:
        raise Failure(f"a second call gave other results, as a race would: {failure}") from None
    return call, errors


def _prepared(program: Program, case: Case, setting: Setting) -> Callable[[], object]:
    """Results start as poison, so that an element which no kernel writes shows."""
    inputs = placed(case.inputs.values(), setting)
    if "donate" in case.options:
        return partial(program, *inputs)
    return partial(program, *inputs, out=placed(map(_poison, case.expected.values()), setting))


def _poison(like: Array) -> Array:
    return np.full(like.nbytes, POISON, np.uint8).view(like.dtype).reshape(like.shape)


def placed(arrays: Iterable[Array], setting: Setting) -> tuple[Any, ...]:
    """Copies on the device, with their dimensions in the same order in memory."""
    return tuple(map(DeviceArray.from_numpy if setting.is_gpu else np.copy, arrays))


def results_of(case: Case, returned: Any) -> dict[str, Array]:
    arrays = returned if isinstance(returned, tuple) else (returned,)
    return dict(zip(case.expected, map(np.asarray, arrays), strict=True))
