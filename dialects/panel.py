"""The panel dialect: how a CPU takes the operands of a matrix product through its caches.

A product is a `tile.stage` over (batch, M, N, K) with a `blocking` attribute. Vectors
run along the columns, so the right operand is read in vectors and the left one is broadcast. Each
is read where it lies unless one of these ops stages it in panels, in the thread's own memory.

Each op's `layout` is a memory layout of one block of the stage's space, and repeats from block to
block. For a block of 64 columns and 256 steps of K, in panels of 16 columns, it is

    #layout.memory<[1, 1, [4, 16], 256], [0, 0, [4112, 1], 16], 0>
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from .algebra.index import Index
from .algebra.memory_layout import MemoryLayout
from .algebra.size import Size, is_symbolic
from .layout import Tensor, layout_from
from .support.attributes import from_attribute, to_attribute
from .support.mlir import ext, ir
from .support.verification import require, verifier
from .targets.dots import DOTS
from .tile import stage_of

PACK, HAND_OVER, TAKE = "panel.pack", "panel.hand_over", "panel.take"
ONLY_WHERE, WORD, DOT, SCALED = "panel.only_where", "panel.word", "panel.dot", "panel.scaled"
BLOCKING = "blocking"
BETWEEN = "between"
"""A unit attribute on a stage that folds along M, between two products of a chain."""
ACROSS = "across"
"""One on a chain's last product, whose K is the N of those before. A task then takes all of it."""


class Axis(IntEnum):
    """Of a batch of M x K matrices times K x N ones."""

    BATCH = 0
    M = 1
    N = 2
    K = 3

    @property
    def other(self) -> "Axis":
        """N for M, and M for N."""
        return Axis.N if self is Axis.M else Axis.M


@dataclass(frozen=True)
class Blocking:
    """Each size is a whole number of the next smaller one, unless it covers its dimension.

    Only a task's rows may be symbolic, and then they are all the rows.
    """

    task: tuple[int, Size, int]
    """The matrices, rows and columns that a thread takes at a time."""
    block: tuple[int, int]
    """The N and K of the right operand that stay in cache while the rows pass."""
    tile: tuple[int, int]
    """The rows and columns whose sums are in registers."""
    runs: tuple[int, ...]
    """The steps of K that each loop covers, innermost first. Within one, no address divides."""
    transposes: bool
    """Whether results are stored along the rows, and so must be transposed."""


def is_product(stage: ir.OpView) -> bool:
    return BLOCKING in stage.attributes


def is_chained(stage: ir.OpView) -> bool:
    """Whether it runs in a product's tasks."""
    return is_product(stage) or BETWEEN in stage.attributes


def blocking_of(stage: ir.OpView) -> Blocking:
    return Blocking(**from_attribute(stage.attributes[BLOCKING]))


def set_blocking(stage: ir.OpView, blocking: Blocking) -> None:
    stage.attributes[BLOCKING] = to_attribute(vars(blocking))


def panel_address(layout: MemoryLayout, point: Sequence[Index]) -> Index:
    """A symbolic extent is all of its dimension, and so does not repeat."""
    sides = zip(point, layout.padded_shape, strict=True)
    return layout.address([x if is_symbolic(size) else x % size for x, size in sides])


def panel_layout(attributes: Mapping[str, ir.Attribute]) -> MemoryLayout:
    """It is no field of the ops, since IRDL cannot declare one of another dialect's kind."""
    return layout_from(attributes["layout"], (0,) * len(Axis))


class PanelDialect(ext.Dialect, name="panel"):
    pass


def _verify_panel(op: ir.OpView) -> None:
    stage = stage_of(op)
    require(is_chained(stage) and len(stage.space) == len(Axis), "must be in a product's stage")
    require(panel_layout(op.attributes).is_injective, "has a layout in which elements overlap")


class PackOp(ext.Operation, dialect=PanelDialect, name="pack"):
    """The same operand, computed once for each block, in boxes of `lanes`, and kept in panels."""

    source: ext.Operand[Tensor]
    lanes: ir.ArrayAttr
    output: ext.Result[Tensor]

    @verifier
    def verify_invariants(self) -> None:
        _verify_panel(self)
        require(self.source.type == self.output.type, "cannot change the type")
        lanes = from_attribute(self.lanes)
        require(len(lanes) == len(Axis) and min(lanes) > 0, "needs lanes for each dimension")


class HandOverOp(ext.Operation, dialect=PanelDialect, name="hand_over"):
    """Leaves a task's results in panels for the next stage, which the same task then runs.

    A stage that hands over several gives each but the first a `number`, which its take repeats.
    """

    source: ext.Operand[Tensor]

    @verifier
    def verify_invariants(self) -> None:
        _verify_panel(self)


class TakeOp(ext.Operation, dialect=PanelDialect, name="take"):
    """An operand that the stage before has handed over."""

    output: ext.Result[Tensor]

    @verifier
    def verify_invariants(self) -> None:
        _verify_panel(self)


class WordOp(ext.Operation, dialect=PanelDialect, name="word"):
    """The bits of two or four narrow elements side by side, from the low end up."""

    parts: Sequence[ext.Operand[Tensor]]
    output: ext.Result[Tensor]

    @verifier
    def verify_invariants(self) -> None:
        require(is_product(stage_of(self)), "must be in a product's stage")
        bits = sum(part.type.element_type.width for part in self.operands)
        require(bits == self.result.type.element_type.width == 32, "needs parts that fill 32 bits")


class ScaledOp(ext.Operation, dialect=PanelDialect, name="scaled"):
    """A word of codes, each of which stands for (code - zero) * scale. Only a dot reads it.

    The scale and the zero point stay the same along the innermost run of K.
    """

    word: ext.Operand[Tensor]
    scale: ext.Operand[Tensor]
    zero: ext.Operand[Tensor]
    output: ext.Result[Tensor]

    @verifier
    def verify_invariants(self) -> None:
        require(is_product(stage_of(self)), "must be in a product's stage")
        require(str(self.word.type.element_type) == "i32", "needs a word of i32")
        require(self.scale.type == self.zero.type == self.output.type, "needs one type of float")


class DotOp(ext.Operation, dialect=PanelDialect, name="dot"):
    """The sum of the products of two words' elements, as the `instruction` reads those."""

    left: ext.Operand[Tensor]
    right: ext.Operand[Tensor]
    instruction: ir.StringAttr
    output: ext.Result[Tensor]

    @verifier
    def verify_invariants(self) -> None:
        require(is_product(stage_of(self)), "must be in a product's stage")
        require(self.left.type == self.right.type == self.output.type, "needs one type")
        require(self.instruction.value in DOTS, f"needs one of {', '.join(DOTS)}")


class OnlyWhereOp(ext.Operation, dialect=PanelDialect, name="only_where"):
    """Where the condition fails, its stage ignores what it takes and hands over 0.

    So the chain may skip a block along this stage's M, if the condition fails all over it.
    """

    condition: ext.Operand[Tensor]

    @verifier
    def verify_invariants(self) -> None:
        require(BETWEEN in stage_of(self).attributes, "must be between two products")
        require(str(self.condition.type.element_type) == "i1", "needs a condition of i1")
