"""Copies by TMA into a product's slots, and the mbarriers that say when they have arrived.

Each slot has a barrier, which counts the bytes of both operands. One thread does all but wait.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from .....dialects.algebra.index import Index
from .....dialects.support.elements import integer
from .....dialects.support.mlir import ir
from .....dialects.targets import MBARRIER_BYTES
from ....emit.builder import Builder
from ...tile.vectors import Guards
from ..block import Block
from .inline_ptx import fence_async_proxy, inline_ptx

_WAIT = """{{
  .reg .pred arrived;
waiting:
  mbarrier.try_wait.parity.shared::cta.b64 arrived, [{0}], {1};
  @!arrived bra waiting;
}}"""


class BoxCopy(NamedTuple):
    target: ir.Value
    tensor_map: ir.Value
    corner: Sequence[Index]
    taps: Sequence[Index]
    """For im2col: how far into its window each pixel is."""
    size: int


def make_barrier(builder: Builder, barrier: ir.Value, arrivals: int) -> None:
    inline_ptx(builder, f"mbarrier.init.shared::cta.b64 [{{0}}], {arrivals};", [barrier])


def end_barrier(builder: Builder, barrier: ir.Value) -> None:
    inline_ptx(builder, "mbarrier.inval.shared::cta.b64 [{0}];", [barrier])


def wait_for_phase(builder: Builder, barrier: ir.Value, parity: ir.Value) -> None:
    inline_ptx(builder, _WAIT, [barrier, parity])


def start_copies(builder: Builder, barrier: ir.Value, boxes: Sequence[BoxCopy]) -> None:
    """The barrier's phase ends once they have all arrived."""
    size = sum(box.size for box in boxes)
    inline_ptx(builder, f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [{{0}}], {size};", [barrier])
    for target, tensor_map, corner, taps, _ in boxes:
        values = [builder.index(index, builder.i32) for index in corner]
        values += [builder.index(index, integer(16)) for index in taps]
        names, rank = [f"{{{3 + n}}}" for n in range(len(values))], len(corner)
        places, offsets = ("{{" + ", ".join(x) + "}}" for x in (names[:rank], names[rank:]))
        text = (
            f"cp.async.bulk.tensor.{rank}d.shared::cluster.global{'.im2col' * bool(taps)}"
            f".mbarrier::complete_tx::bytes [{{0}}], [{{1}}, {places}], [{{2}}]"
            f"{f', {offsets}' * bool(taps)};"
        )
        inline_ptx(builder, text, [target, tensor_map, barrier, *values])


class BoxCopies:
    """For a loop with no producer, in which a barrier of the block says that a slot is free."""

    def __init__(self, block: Block, offset: int, slots: int) -> None:
        """Makes the barriers. Threads may wait at them after the block's next one."""
        self._block, self._builder, self._offset, self._slots = block, block.builder, offset, slots
        self._start = block.claim(offset, slots * MBARRIER_BYTES)

        def make() -> None:
            self._for_each_barrier(partial(make_barrier, arrivals=1))
            fence_async_proxy(self._builder)

        self._in_one_thread(make)

    def start(self, step: Index, copies: Callable[[], list[BoxCopy]], guards: Guards) -> None:
        builder = self._builder
        self._in_one_thread(lambda: start_copies(builder, self._barrier(step), copies()), guards)

    def wait(self, step: Index) -> None:
        parity = self._builder.index(step // self._slots % 2, self._builder.i32)
        wait_for_phase(self._builder, self._barrier(step), parity)

    def end(self) -> None:
        """Once every thread is past its last wait, the barriers' bytes are made plain again."""
        self._block.claim(self._offset, self._slots * MBARRIER_BYTES)
        self._in_one_thread(lambda: self._for_each_barrier(end_barrier))

    def _barrier(self, step: Index) -> ir.Value:
        return self._builder.advance(self._start, step % self._slots, MBARRIER_BYTES)

    def _for_each_barrier(self, do: Callable[[Builder, ir.Value], None]) -> None:
        for slot in range(self._slots):
            do(self._builder, self._barrier(Index.of(slot)))

    def _in_one_thread(self, work: Callable[[], None], guards: Guards = ()) -> None:
        def body() -> list[ir.Value]:
            work()
            return []

        self._builder.guarded([*guards, Index.of(self._block.indexing.thread) * -1], body)
