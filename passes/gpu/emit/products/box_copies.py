"""Copies by TMA into a product's slots, and the mbarriers that say when they have arrived.

Each slot has a barrier, which counts the bytes of both operands. One thread does all but wait.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from .....dialects.algebra.index import Index
from .....dialects.support.mlir import ir
from .....dialects.targets import MBARRIER_BYTES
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
    size: int


class BoxCopies:
    def __init__(self, block: Block, offset: int, slots: int) -> None:
        """Makes the barriers. Threads may wait at them after the block's next one."""
        self._block, self._builder, self._offset, self._slots = block, block.builder, offset, slots
        self._start = block.claim(offset, slots * MBARRIER_BYTES)

        def make() -> None:
            self._for_each_barrier("mbarrier.init.shared::cta.b64 [{0}], 1;")
            fence_async_proxy(self._builder)

        self._in_one_thread(make)

    def start(self, step: Index, copies: Callable[[], list[BoxCopy]], guards: Guards) -> None:
        builder = self._builder

        def issue() -> None:
            barrier, boxes = self._barrier(step), copies()
            size = sum(box.size for box in boxes)
            expect = f"mbarrier.arrive.expect_tx.shared::cta.b64 _, [{{0}}], {size};"
            inline_ptx(builder, expect, [barrier])
            for target, tensor_map, corner, _ in boxes:
                places = ", ".join(f"{{{3 + n}}}" for n in range(len(corner)))
                text = (
                    f"cp.async.bulk.tensor.{len(corner)}d.shared::cluster.global"
                    f".mbarrier::complete_tx::bytes [{{0}}], [{{1}}, {{{{{places}}}}}], [{{2}}];"
                )
                coordinates = [builder.index(index, builder.i32) for index in corner]
                inline_ptx(builder, text, [target, tensor_map, barrier, *coordinates])

        self._in_one_thread(issue, guards)

    def wait(self, step: Index) -> None:
        parity = self._builder.index(step // self._slots % 2, self._builder.i32)
        inline_ptx(self._builder, _WAIT, [self._barrier(step), parity])

    def end(self) -> None:
        """Once every thread is past its last wait, the barriers' bytes are made plain again."""
        self._block.claim(self._offset, self._slots * MBARRIER_BYTES)
        self._in_one_thread(lambda: self._for_each_barrier("mbarrier.inval.shared::cta.b64 [{0}];"))

    def _barrier(self, step: Index) -> ir.Value:
        return self._builder.advance(self._start, step % self._slots, MBARRIER_BYTES)

    def _for_each_barrier(self, text: str) -> None:
        for slot in range(self._slots):
            inline_ptx(self._builder, text, [self._barrier(Index.of(slot))])

    def _in_one_thread(self, work: Callable[[], None], guards: Guards = ()) -> None:
        def body() -> list[ir.Value]:
            work()
            return []

        self._builder.guarded([*guards, Index.of(self._block.indexing.thread) * -1], body)
