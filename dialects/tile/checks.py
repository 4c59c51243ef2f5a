"""What the verifiers of several tile ops require. Each raises ValueError."""

from collections.abc import Sequence

from ..algebra.tile_layout import TileLayout
from ..layout import Tensor
from ..support.attributes import from_attribute
from ..support.elements import DTYPES
from ..support.mlir import ir
from ..support.ops import attributes_of, body_of, name_of, shape_of, terminator_of, types_of
from ..support.verification import has_tuples, require
from ..targets import VECTOR_BYTES
from .structure import indices_of, kernel_of, layout_name, offsets_of, stage_of

_ARITHMETIC = "arith.", "math."


def verify_tiles(op: ir.OpView, tiles: Sequence[ir.Value], one_layout: bool = True) -> None:
    stage = stage_of(op)
    for tile in tiles:
        require(isinstance(tile.type, Tensor), "needs tensors")
        require(str(tile.type.element_type) in DTYPES, f"cannot hold {tile.type.element_type}")
        require(shape_of(tile) == stage.tile_shape, "needs values of the tile's shape")
        named = isinstance(tile.type.encoding, ir.StringAttr) and layout_name(tile) in stage.layouts
        require(named, "needs values whose encoding names a layout of the stage")
    require(not one_layout or len({*map(layout_name, tiles)}) < 2, "cannot mix layouts")


def verify_arithmetic(block: ir.Block, stage: ir.OpView | None = None) -> None:
    """Ops of other dialects work element by element: on a stage's tiles, or else on scalars."""
    for op in block:
        ours = (name := name_of(op)).startswith(("tile.", "panel.") if stage else "tile.yield")
        if ours or has_tuples(op):
            continue
        try:
            simple = len(op.results) == 1 and not op.regions
            require(simple and name.startswith(_ARITHMETIC), "is not arithmetic")
            if stage:
                verify_tiles(op, [*op.operands, op.result])
            if stage and name == "arith.constant":
                require(op.attributes["value"].is_splat, "needs one value for all its elements")
        except ValueError as problem:
            raise ValueError(f"holds '{name}', which {problem}") from None


def verify_index(op: ir.OpView, attribute: str) -> None:
    indices = indices_of(op, attribute, stage_of(op).space)
    require(len(indices) == 1, f"needs one result in its {attribute}")


def verify_access(
    op: ir.OpView, buffer: ir.Value, tile: ir.Value, offsets: Sequence[ir.Value]
) -> None:
    verify_tiles(op, [tile, *offsets])
    indexed = [str(element) for element in elements_of(offsets)] in ([], ["index"])
    require(indexed, "takes at most one offset, of index type")
    buffers = list(body_of(kernel_of(stage_of(op))).arguments)
    require(buffer in buffers, "needs one of the kernel's buffers")
    require(buffer.type.element_type == tile.type.element_type, "cannot change the element type")
    verify_index(op, "address")
    given = {name: from_attribute(value) for name, value in attributes_of(op).items()}
    require(type(given.get("multiple", 1)) is int, "needs an integer as its multiple")
    count, pitch = given.get("table", (1, 1))
    fits = count in range(1, len(buffers) - buffers.index(buffer) + 1) and pitch > 0
    require(fits, "needs a table of the kernel's buffers, with a positive pitch")


def verify_staged(op: ir.OpView, *numbers: str) -> None:
    """`numbers` are the integers that a footprint has, and a store does not."""
    if "staged" not in op.attributes:
        return
    given, names = from_attribute(op.attributes["staged"]), ("bytes", "length", "padding", *numbers)
    is_whole = isinstance(given, dict) and all(type(given.get(name)) is int for name in names)
    require(is_whole, f"needs integers as its staged {', '.join(names)}")
    require(not offsets_of(op) and "table" not in op.attributes, "cannot stage an indirect access")
    if numbers:
        levels = given.get("levels")
        are_pairs = isinstance(levels, tuple) and all(
            isinstance(x, tuple) and [type(n) is int and n > 0 for n in x] == [True] * 2
            for x in levels
        )
        require(are_pairs, "needs a positive stride and count for each of its levels")
    verify_shared(op, given.get("offset"), given["bytes"])


def verify_fold(op: ir.OpView, arguments: list[ir.Type]) -> TileLayout:
    """Checks what accumulating and reducing have in common. Returns their layout."""
    carried = types_of(op.results)
    require(carried and types_of(op.operands)[: len(carried)] == carried, "needs accumulators")
    verify_tiles(op, list(op.operands))
    verify_body(op, arguments, elements_of(op.results))
    verify_arithmetic(body_of(op))
    stage = stage_of(op)
    layout: TileLayout = stage.tile_layouts[layout_name(op.results[0])]
    mixed = any(len({dim in stage.reduced_dims for dim in axis}) > 1 for axis in layout.axes)
    require(not mixed, "needs a layout that does not merge reduced and parallel dimensions")
    return layout


def verify_shared(op: ir.OpView, offset: object, size: int) -> None:
    available = kernel_of(stage_of(op)).attributes["shared_bytes"].value
    starts = range(0, available - size + 1, VECTOR_BYTES)
    message = f"needs an offset, aligned to {VECTOR_BYTES}, of {size} bytes of shared memory"
    require(isinstance(offset, int) and offset in starts, message)


def elements_of(tiles: Sequence[ir.Value]) -> list[ir.Type]:
    return [tile.type.element_type for tile in tiles]


def verify_body(op: ir.OpView, arguments: list[ir.Type], results: list[ir.Type]) -> None:
    block = body_of(op)
    require(types_of(block.arguments) == arguments, "has a body with the wrong arguments")
    end = terminator_of(block)
    matches = name_of(end) == "tile.yield" and types_of(end.operands) == results
    require(matches, "must end in a tile.yield of its results")
