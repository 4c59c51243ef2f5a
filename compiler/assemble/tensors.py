"""The tensors in memory, which are the edges of the report's graph."""

from collections.abc import Iterable, Iterator

from ...dialects.algebra.memory_layout import Factor, MemoryLayout
from ...dialects.algebra.size import Size, hint, is_symbolic
from ...dialects.support.elements import tensor_bytes
from ...dialects.support.entry import ARGUMENTS, NAME, RESULTS, signature_attributes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import body_of, defining_op, name_of, shape_of, terminator_of
from ...passes.analysis.graph import CALL, JOIN, is_call, is_stored_constant, through_views
from ...passes.analysis.layouts import Layouts
from ..report import TensorReport

_SIDES = {RESULTS: "result", ARGUMENTS: "argument"}


class Tensors:
    """Numbers them in the order in which they come to be, the entry's before those of bodies."""

    def __init__(self, entry: ir.OpView, launches: Iterable[ir.OpView]) -> None:
        self.reports: list[TensorReport] = []
        self._numbers: dict[ir.Value, int] = {}
        self._names = _signature(entry)
        for function in dict.fromkeys([entry, *(launch.parent.opview for launch in launches)]):
            layouts = Layouts(function)
            for value in _in_memory(function):
                self._numbers[value] = len(self.reports)
                self.reports.append(self._report(value, layouts[value]))

    def numbers(self, values: Iterable[ir.Value]) -> list[int]:
        sources = (through_views(value)[0] for value in values)
        return [self._numbers[source] for source in sources if source in self._numbers]

    def _report(self, value: ir.Value, layout: MemoryLayout) -> TensorReport:
        op = defining_op(value)
        role = "constant" if op is not None and is_stored_constant(op) else "temporary"
        name, role = self._names.get(value, (f"{role[0]}{len(self.reports)}", role))
        origin = "" if value in self._names and op is None else _origin(op)
        shape, usual = shape_of(value), _at_hints(layout)
        return TensorReport(
            name=name,
            role=role,
            element=str(value.type.element_type),
            shape=list(map(hint, shape)),
            layout=_describe(usual),
            strides=list(usual.strides),
            offset=usual.offset,
            bytes=tensor_bytes(value.type),
            origin=origin,
            sources=self.numbers(op.operands) if origin and op is not None else [],
            shape_expressions=list(map(str, shape)) if any(map(is_symbolic, shape)) else [],
        )


def expression(size: Size) -> str:
    """Empty for a number."""
    return str(size) if is_symbolic(size) else ""


def _at_hints(layout: MemoryLayout) -> MemoryLayout:
    dimensions = (tuple(Factor(*map(hint, x)) for x in factors) for factors in layout.dimensions)
    return MemoryLayout(tuple(dimensions), hint(layout.offset))


def _signature(function: ir.OpView) -> dict[ir.Value, tuple[str, str]]:
    block = body_of(function)
    values = {RESULTS: terminator_of(block).operands, ARGUMENTS: block.arguments}
    return {
        values[side][n]: (entry[NAME].value if NAME in entry else f"{role}{n}", role)
        for side, role in _SIDES.items()
        for n, entry in enumerate(signature_attributes(function, side))
    }


def _in_memory(function: ir.OpView) -> Iterator[ir.Value]:
    yield from body_of(function).arguments
    for op in body_of(function):
        if name_of(op) in ("tile.launch", JOIN) or is_call(op) or is_stored_constant(op):
            yield from op.results


def _origin(op: ir.OpView | None) -> str:
    if op is None:
        return "passed to a loop or a branch"
    if name_of(op) == CALL:
        return f"custom call @{op.callee.value}"
    if name_of(op) == JOIN:
        return "concat in place"
    return name_of(op).partition(".")[2] if is_call(op) else ""


def _describe(layout: MemoryLayout) -> str:
    """Dimensions are listed as XLA lists them, from minor to major."""
    if not layout.is_strided:
        factors = ("x".join(f"{n}:{stride}" for n, stride in dim) for dim in layout.dimensions)
        return f"split ({', '.join(factors)})"
    shape, strides = layout.padded_shape, layout.strides
    order = sorted(range(len(shape)), key=lambda dim: (strides[dim], shape[dim] > 1, -dim))
    for dims in list(reversed(range(len(shape)))), order:
        dense = MemoryLayout.dense(shape, dims).strides
        if all(n <= 1 or a == b for n, a, b in zip(shape, strides, dense, strict=True)):
            return "{" + ",".join(map(str, dims)) + "}"
    return "{" + ",".join(map(str, order)) + "} strided"
