"""What the threads of a block have in common: shuffles, shared memory, and its barriers.

Bytes of shared memory are claimed, written, and read after the next barrier. They can be claimed
again after one more. Barriers are put off until they are needed, so that several exchanges share
one.
"""

from collections.abc import Callable

from ....dialects.algebra.index import Index
from ....dialects.algebra.linear_layout import LinearLayout
from ....dialects.support.mlir import ir
from ....dialects.support.ops import create
from ....dialects.targets import WARP_SIZE
from ...emit.builder import Builder
from ..tile.thread_indexing import ThreadIndexing

SHARED_SYMBOL = "shared"


def shared_memory(builder: Builder) -> ir.Value:
    symbol, type = ir.FlatSymbolRefAttr.get(SHARED_SYMBOL), ir.Type.parse("!llvm.ptr<3>")
    return builder.op("llvm.mlir.addressof", (), type, global_name=symbol)


class Block:
    def __init__(self, builder: Builder, indexing: ThreadIndexing) -> None:
        self.builder, self.indexing = builder, indexing
        self._written: list[range] = []
        self._read: list[range] = []
        """These and those above: the bytes touched since the last barrier."""
        self._waiting: list[Callable[[], None]] = []
        self._pending: list[Callable[[], None]] = []
        self._has_copies = False

    def claim(self, offset: int, size: int) -> ir.Value:
        """A pointer to bytes that may now be written, since no thread can still want them."""
        while any(offset < r.stop and r.start < offset + size for r in self._written + self._read):
            self.barrier()
        self._written.append(range(offset, offset + size))
        return self.builder.advance(shared_memory(self.builder), Index.of(offset))

    def expect_copies(self) -> None:
        """The next barrier must wait for `cp.async` too."""
        self._has_copies = True

    def after_barrier(self, read: Callable[[], None]) -> None:
        self._waiting.append(read)

    def before_barrier(self, read: Callable[[], None]) -> None:
        """For a read that is put off, though only for as long as its bytes are sure to stay."""
        self._pending.append(read)

    def settle(self) -> None:
        """Makes all that was written readable, and does the reads that wait for it."""
        if self._written:
            self.barrier()

    def release(self) -> None:
        """Waits until every thread has done its reads, so that anything may be overwritten."""
        while self._written or self._read:
            self.barrier()

    def barrier(self) -> None:
        while self._pending:
            self._pending.pop(0)()
        if self._has_copies:
            create("nvvm.cp.async.commit.group")
            create("nvvm.cp.async.wait.group", n=ir.Attribute.parse("0 : i32"))
            self._has_copies = False
        create("gpu.barrier")
        self._read, self._written = self._written, []
        while self._waiting:
            self._waiting.pop(0)()

    def shuffle(self, word: ir.Value, mode: str, lane: ir.Value) -> ir.Value:
        """Another lane's 32 bits. `lane` is its number ("idx"), or how that differs ("xor")."""
        builder, attribute = self.builder, ir.Attribute.parse(f"#gpu<shuffle_mode {mode}>")
        width = builder.constant(min(self.indexing.thread.extent, WARP_SIZE), builder.i32)
        op = create("gpu.shuffle", [word, lane, width], [builder.i32, builder.i1], mode=attribute)
        return op.results[0]

    def apply(self, layout: LinearLayout) -> ir.Value:
        """The image of the thread's number. Bits that move the same distance move together."""
        builder, masks = self.builder, dict[int, int]()
        for source, image in enumerate(layout.images):
            for target in range(image.bit_length()):
                if image >> target & 1:
                    masks[target - source] = masks.get(target - source, 0) | 1 << source
        total = builder.constant(0, builder.i32)
        for shift, mask in masks.items():
            bits = builder.arith("andi", builder.variables[self.indexing.thread], mask)
            moved = builder.arith("shli" if shift > 0 else "shrui", bits, abs(shift))
            total = builder.arith("xori", total, moved)
        return total
