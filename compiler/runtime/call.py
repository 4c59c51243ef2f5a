"""A call's arguments, checked against the program's signature before anything runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...errors import RunError
from ..executable import Executable, TensorSpec
from ..sizing import Sizes, Sizing, wrong_shape
from .arrays import PLAIN, Kind, kind_of
from .driver import DEFAULT_STREAM
from .view import View, crossing_pairs, share_memory


@dataclass(slots=True)
class Call:
    inputs: list[View]
    outs: list[View]
    """One for each result, or none."""
    gpu: int | None
    """Where the results belong."""
    kind: Kind
    stream: int
    sizes: Sizes


def bind(
    executable: Executable, arrays: Sequence[Any], named: Mapping[str, Any], out: Any = None
) -> Call:
    count = len(executable.inputs)
    if named or len(arrays) != count:
        arrays = in_order(executable.inputs, arrays, named)
    specs = executable.inputs
    if out is not None:
        arrays, specs = (*arrays, *_outs(executable, out)), specs + executable.outputs
    kinds = [kind_of(array) for array in arrays]
    stream = _callers_stream(kinds, arrays)
    views: list[View] = []
    gpu, leader = None, PLAIN
    for kind, array, spec in zip(kinds, arrays, specs, strict=True):
        try:
            view = kind.view(array, stream)
            if len(view.shape) != len(spec.shape) or view.dtype != spec.dtype:
                _check_type(view, spec)
            if gpu is not None and view.gpu not in (None, gpu):
                raise RunError(f"it is on GPU {view.gpu}, and an earlier one on GPU {gpu}")
        except RunError as error:
            role = "argument" if len(views) < count else "`out` for"
            raise RunError(f"{role} {spec.name!r}: {error}") from error.__cause__
        if gpu is None and view.gpu is not None:
            gpu, leader = view.gpu, kind
        elif view.gpu == gpu and kind.precedence > leader.precedence:
            leader = kind
        views.append(view)
    sizes = _sizes(executable.sizing, views[:count], views[count:])
    return Call(views[:count], views[count:], gpu, leader, stream, sizes)


def _sizes(sizing: Sizing, inputs: Sequence[View], outs: Sequence[View]) -> Sizes:
    measured = [
        inputs[at].steps[axis] // inputs[at].dtype.itemsize if is_stride else inputs[at].shape[axis]
        for at, axis, is_stride in sizing.measures
    ]
    sizes = sizing.bind_or_explain(measured, [view.shape for view in inputs])
    if not sizing.last_bind:
        check_outs(sizing, sizes, outs)
    return sizes


def check_outs(sizing: Sizing, sizes: Sizes, outs: Sequence[View]) -> None:
    for position, view in enumerate(outs, len(sizing.specs) - len(outs)):
        if view.shape != (wanted := sizes.geometries[position].shape):
            spec = sizing.specs[position]
            here = f", which is {wanted} for these arguments" * (wanted != spec.shape)
            raise RunError(f"`out` for {spec.name!r}: {wrong_shape(view.shape, spec)}{here}")


def check_writes(executable: Executable, call: Call) -> set[int]:
    """Refuses memory that must not be written. Returns the `out`s that kernels must not write."""
    if not call.outs and not executable.donated:
        return set()
    for view, spec in zip(call.outs, executable.outputs, strict=False):
        if not view.writable:
            raise RunError(f"`out` for {spec.name!r} is read-only")
        if view.may_repeat:
            raise RunError(f"`out` for {spec.name!r} has elements that overlap one another")
    inputs, count = executable.inputs, len(call.inputs)
    donors = set(executable.donated)
    for donor in executable.donated:
        if not call.inputs[donor].writable:
            raise RunError(f"argument {inputs[donor].name!r} is donated but read-only; pass a copy")
    views = call.inputs + call.outs
    overlapping = set()
    for one, other in crossing_pairs(views):
        if one >= count:
            is_donor = executable.donations.get(one - count) == other
            if not (is_donor and views[one].is_same(views[other])):
                overlapping.add(one - count)
        elif one in donors and other < count and share_memory(views[one], views[other]):
            raise RunError(
                f"argument {inputs[one].name!r} is donated but overlaps "
                f"argument {inputs[other].name!r}; pass a copy"
            )
    return overlapping


def in_order(
    specs: Sequence[TensorSpec], arrays: Sequence[Any], named: Mapping[str, Any]
) -> list[Any]:
    names = [spec.name for spec in specs]
    signature = f"the program takes {len(names)}: ({', '.join(names)})"
    if len(arrays) > len(names):
        raise RunError(f"too many arguments: got {len(arrays)}, and {signature}")
    remaining = dict.fromkeys(names[len(arrays) :])
    for name in named:
        if name not in remaining:
            problem = "was given twice" if name in names else "is unknown"
            raise RunError(f"argument {name!r} {problem}; {signature}")
    for name in remaining:
        if name not in named:
            raise RunError(f"argument {name!r} is missing; {signature}")
    return [*arrays, *(named[name] for name in names[len(arrays) :])]


def _outs(executable: Executable, out: Any) -> Sequence[Any]:
    outs = out if isinstance(out, tuple | list) else (out,)
    if len(outs) != len(executable.outputs):
        raise RunError(
            f"`out` needs an array for each result: {len(executable.outputs)}, not {len(outs)}"
        )
    return outs


def _callers_stream(kinds: Sequence[Kind], arrays: Sequence[Any]) -> int:
    for kind, array in zip(kinds, arrays, strict=True):
        if stream := kind.stream(array):
            return stream
    return DEFAULT_STREAM


def _check_type(view: View, spec: TensorSpec) -> None:
    if len(view.shape) != len(spec.shape):
        raise RunError(wrong_shape(view.shape, spec))
    if view.native_dtype != spec.dtype:
        raise RunError(
            f"its dtype is {view.native_dtype}, and the program was compiled for {spec.dtype}"
        )
