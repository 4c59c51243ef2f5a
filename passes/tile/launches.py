"""The tile kernels that one fusion becomes, and the tensors between them.

This is where the guarantee is kept. A large kernel's counters are predicted as soon as it is
written, and if they fall short, other layouts and the next best tiles are tried.
"""

from collections.abc import Iterator, Sequence
from itertools import product

from ...dialects.algebra.memory_layout import MemoryLayout
from ...dialects.layout import layout_attribute
from ...dialects.support.attributes import from_attribute, to_attribute
from ...dialects.support.elements import tensor_bytes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import (
    add_block,
    body_of,
    create,
    defining_op,
    tensor_type,
    terminator_of,
    types_of,
)
from ...dialects.targets import PRODUCT_SHARED_BYTES, SHARED_BYTES, SMALL_KERNEL_BYTES
from ...dialects.tile import factors_of
from ..analysis.graph import is_update
from ..analysis.layouts import Layouts
from ..gpu.schedule.products.cost import ProductTiling
from ..gpu.schedule.tile_search import RIVALS
from ..gpu.tile.product_writer import ProductWriter
from ..gpu.tile.thread_layouts import assign_thread_layouts
from ..gpu.tile.thread_mapping import Style
from ..kernel_ir.terms import Buffer
from ..kernel_ir.writer import StageWriter
from ..schedule.split_rows import Phase
from ..support.memo import memo_of
from .predict import grain_margin
from .summary import modelled, summarize

_SAFE_MARGIN = 1.02
"""The prediction samples tiles, so it may be a little off."""
_Attempt = tuple[int, Style]
"""Which of the model's best tiles, and how its layouts are dealt."""


class Launches:
    def __init__(
        self, fusion: ir.OpView, inputs: list[ir.Value], layouts: Layouts, rival: int = 0
    ) -> None:
        """`rival` is which of the model's best tiles to try first."""
        self._fusion, self._layouts, self._rival = fusion, layouts, rival
        self._values = {("input", position): value for position, value in enumerate(inputs)}
        body = body_of(fusion)
        for position, result in enumerate(terminator_of(body).operands):
            if (op := defining_op(result)) is not None and is_update(op):
                self._values["result", position] = fusion.operands[op.operands[0].arg_number]
        self.ops: list[ir.OpView] = []

    @property
    def results(self) -> list[ir.Value]:
        return [self._values["result", position] for position in range(len(self._fusion.results))]

    @property
    def fit(self) -> bool:
        """Whether each has no more shared memory than a block may."""
        return all(map(_fits, self.ops))

    def add(self, phases: Sequence[Phase], plain: bool) -> None:
        stages = [stage for stage, _ in phases]
        elements = {store.buffer: store.value.type for stage in stages for store in stage.stores}
        written = dict(sorted(elements.items(), key=lambda item: _order(item[0])))
        op = self._write(phases, written, Style.PLAIN) if plain else self._best(phases, written)
        report = from_attribute(op.attributes["report"]) | summarize(self._fusion, op, stages)
        op.attributes["report"] = to_attribute(report)
        self._values |= {(b.role, b.position): x for b, x in zip(written, op.results, strict=True)}
        self._layouts.infer(op)
        self.ops.append(op)

    def _best(self, phases: Sequence[Phase], written: dict[Buffer, ir.Type]) -> ir.OpView:
        """A repeated layer takes the attempt that won for the first."""
        known = memo_of(Launches)
        key = tuple((stage, *tiling.tile.values(), tiling.seconds) for stage, tiling in phases)
        if key in known:
            return self._attempt(known[key], phases, written)
        tried: dict[_Attempt, ir.OpView] = {}
        margins: dict[_Attempt, float] = {}
        for attempt in self._attempts(phases):
            tried[attempt] = self._attempt(attempt, phases, written)
            margins[attempt] = self._margin(tried[attempt])
            if margins[attempt] >= _SAFE_MARGIN:
                break
        # A later attempt is modelled as slower, so it must be clearly better on grain.
        known[key] = max(margins, key=lambda attempt: round(margins[attempt], 2))
        best = tried.pop(known[key])
        for op in tried.values():
            op.erase()
        return best

    def _attempts(self, phases: Sequence[Phase]) -> Iterator[_Attempt]:
        all_multiply = all(isinstance(tiling, ProductTiling) for _, tiling in phases)
        styles = [Style.PADDED] if all_multiply else [Style.FLAT, Style.PADDED]
        return product(sorted(range(1 + RIVALS), key=lambda rank: rank != self._rival), styles)

    def _attempt(
        self, attempt: _Attempt, phases: Sequence[Phase], written: dict[Buffer, ir.Type]
    ) -> ir.OpView:
        rank, style = attempt
        # The sizes of a split reduction's scratch buffers depend on its tile.
        rivals = [(stage, tiling.rival(0 if stage.partial else rank)) for stage, tiling in phases]
        return self._write(rivals, written, style)

    def _margin(self, kernel: ir.OpView) -> float:
        if not _fits(kernel):
            return 0
        moved = sum(tensor_bytes(tensor.type) for tensor in (*kernel.operands, *kernel.results))
        if moved < SMALL_KERNEL_BYTES / 2:
            return _SAFE_MARGIN
        self._layouts.infer(kernel)
        return grain_margin(kernel, self._layouts)

    def _write(
        self, phases: Sequence[Phase], written: dict[Buffer, ir.Type], style: Style
    ) -> ir.OpView:
        places, operands = dict[Buffer, int](), list[ir.Value]()
        for buffer in sorted(
            {load.buffer for stage, _ in phases for load in stage.loads}, key=_order
        ):
            places[buffer] = len(operands)
            operands += [self._values[b.role, b.position] for b in buffer.members or [buffer]]
        updates = []
        for number, buffer in enumerate(written):
            # The rest of a result may be an update's base, or the work of an earlier launch.
            if (base := self._values.get((buffer.role, buffer.position))) is not None:
                updates.append((len(operands), number))
                operands.append(base)
        places |= {buffer: len(operands) + n for n, buffer in enumerate(written)}
        types, layouts = zip(*(self._result(*item) for item in written.items()), strict=True)

        threads = max(tiling.threads for _, tiling in phases)
        op = create("tile.kernel", operands, types, regions=1, layouts=layouts, threads=threads)
        if updates:
            op.attributes["updates"] = to_attribute(updates)
        block, shared_bytes = add_block(op, [*types_of(operands), *types]), 0
        buffers = {buffer: block.arguments[place] for buffer, place in places.items()}
        with ir.InsertionPoint(block):
            for stage, tiling in phases:
                if isinstance(tiling, ProductTiling):
                    writer: StageWriter = ProductWriter(stage, tiling, threads, buffers)
                else:
                    assignment = assign_thread_layouts(stage, tiling.tile, threads, style)
                    writer = StageWriter(stage, assignment, buffers)
                writer.write()
                shared_bytes = max(shared_bytes, writer.shared_bytes)
        op.attributes["shared_bytes"] = to_attribute(shared_bytes)
        op.attributes["report"] = to_attribute({"stages": [modelled(each) for _, each in phases]})
        return op

    def _result(self, buffer: Buffer, element: ir.Type) -> tuple[ir.Type, ir.Attribute]:
        if buffer.role == "result":
            fusion, position = self._fusion, buffer.position
            return fusion.results[position].type, fusion.attributes["layouts"][position]
        shape = [buffer.elements]
        return tensor_type(shape, element), layout_attribute(MemoryLayout.dense(shape))


def _fits(kernel: ir.OpView) -> bool:
    multiplies = any(map(factors_of, body_of(kernel)))
    return bool(kernel.shared_bytes.value <= (PRODUCT_SHARED_BYTES if multiplies else SHARED_BYTES))


def _order(buffer: Buffer) -> tuple[str, int]:
    return buffer.role, buffer.position
