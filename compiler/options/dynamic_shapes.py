"""The option `dynamic_shapes`: which of the arguments' sizes vary, and what they usually are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...dialects.algebra.size import LARGEST, Symbol, divide, is_symbolic, symbols_in
from ...dialects.algebra.symbols import parse_size
from ...errors import CompileError
from ..dims import Dim
from .sides import Names, identifier, is_integer

Dims = dict[int, dict[int, Dim]]
"""For an argument's position and one of its axes, the size that it has there."""
Declared = Sequence[int | None]
"""A shape in the source, with None for a size that it leaves open."""

_EXAMPLE = 'such as {"x": {0: ongrain.Dim("batch")}}'


def dims_of(
    arguments: Names,
    declared: Sequence[Declared],
    shapes: Mapping[int, Sequence[int]],
    dynamic_shapes: Any,
) -> Dims:
    """Each name comes with all that its uses say of its range, and a hint if an example has one."""
    if dynamic_shapes is not None and not isinstance(dynamic_shapes, Mapping | list | tuple):
        hint = f"pass a dictionary, {_EXAMPLE}"
        raise CompileError(f"dynamic_shapes cannot be {dynamic_shapes!r:.80}", hint=hint)
    dims: Dims = {}
    for position, axes in arguments.each("dynamic_shapes", dynamic_shapes).items():
        shape, label = declared[position], arguments.label(position)
        if position in shapes and len(shapes[position]) != len(shape):
            shape = [None] * len(shapes[position])  # The source gives no rank, or will refuse it.
        for axis, given in _by_axis(axes, len(shape), label).items():
            name = identifier(f"{arguments.names[position]}_{axis}")
            where = f"axis {axis} of {label}"
            if is_integer(given) or torch_hint(given) == "STATIC":
                _check_fixed(given, shapes.get(position, shape)[axis], where)
            dim = _as_dim(given, name, where)
            if dim and shape[axis] is None:
                dims.setdefault(position, {})[axis] = dim
            elif dim and torch_hint(given) != "AUTO":
                raise CompileError(
                    f"dynamic_shapes names {where}, which the source fixes at {shape[axis]}",
                    hint="make it dynamic in the model, with all that equal it, or leave it out",
                )
    return _with_hints(dims, arguments, shapes)


def torch_hint(given: object) -> str | None:
    """Which it is of torch.export's Dim.AUTO, Dim.DYNAMIC and Dim.STATIC, if any."""
    return getattr(getattr(given, "type", None), "name", None)


def described(given: Any) -> Any:
    """The option as plain data, for a cache's key."""
    if isinstance(given, Mapping):
        return {key: described(item) for key, item in given.items()}
    if isinstance(given, list | tuple):
        return [described(item) for item in given]
    if given is None or is_integer(given):
        return given
    return torch_hint(given), _as_dim(given, "_", "an axis")


def _check_fixed(given: Any, extent: int | None, where: str) -> None:
    """A number or Dim.STATIC only restates what the source or an example says."""
    if extent is None or (is_integer(given) and given != extent):
        found = "nothing else fixes it" if extent is None else f"it is {extent}"
        raise CompileError(
            f"dynamic_shapes has {given!r} for {where}, but {found}",
            hint="fix a size with example_inputs",
        )


def _by_axis(axes: Any, rank: int, label: str) -> dict[int, Any]:
    hint = f"give a dictionary by axis, {_EXAMPLE}, or a list with a Dim or None for each axis"
    if isinstance(axes, list | tuple) and len(axes) == rank:
        return dict(enumerate(axes))
    if not isinstance(axes, Mapping):
        message = f"dynamic_shapes has {axes!r:.80} for {label}, whose rank is {rank}"
        raise CompileError(message, hint=hint)
    for axis in axes:
        if not is_integer(axis) or not -rank <= axis < rank:
            message = f"dynamic_shapes names axis {axis!r} of {label}, whose rank is {rank}"
            raise CompileError(message, hint=hint)
    if len(found := {int(axis) % rank: item for axis, item in axes.items()}) < len(axes):
        raise CompileError(f"dynamic_shapes names one axis of {label} twice", hint=hint)
    return dict(sorted(found.items()))


def _as_dim(given: Any, name: str, label: str) -> Dim | None:
    """None for a size that stays as it is. Those of torch.export are known by their attributes."""
    if given is None or is_integer(given) or torch_hint(given) == "STATIC":
        return None
    if isinstance(given, Dim):
        return given
    if isinstance(given, str):
        return Dim(given)
    if hasattr(given, "root") and hasattr(given, "fn"):
        derived: Dim = given.fn(_as_dim(given.root, name, label))
        return derived
    if hasattr(given, "min") and (torch_hint(given) or hasattr(given, "__name__")):
        limit = given.max if is_integer(given.max) and given.max < LARGEST else None
        return Dim(getattr(given, "__name__", name), given.min or 0, limit)
    hint = 'use an ongrain.Dim, such as Dim("batch"), or None'
    raise CompileError(f"dynamic_shapes has {given!r:.80} for {label}", hint=hint)


def _with_hints(dims: Dims, arguments: Names, shapes: Mapping[int, Sequence[int]]) -> Dims:
    roots: dict[str, Dim] = {}
    for root in (root for axes in dims.values() for dim in axes.values() for root in dim.roots):
        roots[root.name] = _merged(roots.get(root.name, root), root)
    examples = [
        (dim, shapes[position][axis], f"axis {axis} of {arguments.label(position)}")
        for position, axes in dims.items()
        for axis, dim in axes.items()
        if position in shapes
    ]
    for name, extent in _solved(examples, roots).items():
        if roots[name].hint is None:
            roots[name] = replace(roots[name], hint=extent)
    return {
        position: {axis: dim.made_of(roots.values()) for axis, dim in axes.items()}
        for position, axes in dims.items()
    }


def _merged(first: Dim, second: Dim) -> Dim:
    limit = min((each.max for each in (first, second) if each.max is not None), default=None)
    hint = second.hint if first.hint is None else first.hint
    return Dim(first.name, max(first.min, second.min), limit, hint)


def _solved(examples: Sequence[tuple[Dim, int, str]], roots: Mapping[str, Dim]) -> dict[str, int]:
    """The roots' values in the examples, as far as those tell."""
    values: dict[str, int] = {}
    for dim, extent, label in sorted(examples, key=lambda example: len(example[0].roots)) * 2:
        size = parse_size(dim.name, lambda x: values.get(x, Symbol(x, 0, LARGEST, 2).size))
        fits = dim.admits(extent) and (is_symbolic(size) or size == extent)
        if len(unknown := list(symbols_in([size]))) == 1:
            scale, rest = divide(size, unknown[0].size)
            if not is_symbolic(scale) and not is_symbolic(rest):
                values[name := unknown[0].name], left = divmod(extent - rest, scale)
                fits = fits and left == 0 and roots[name].admits(values[name])
        if not fits:
            raise CompileError(
                f"{label} is {extent} in its example, which {dim} cannot be",
                hint="give examples that keep to each Dim's min and max, and agree on its size",
            )
    return values
