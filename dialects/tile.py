"""The tile dialect: a kernel as the work of one block on one tile.

A `tile.stage` cuts an iteration space into tiles. Inside it, every value is a tensor of the tile's
shape, and arithmetic is arith's and math's. A value's encoding names one of the stage's layouts,
which says who holds which element; only `tile.convert` changes it. Maps take the coordinates of
the whole iteration space, and ops mask whatever lies outside it.

Each block takes one tile of the parallel dimensions. If a tile does not cover the reduced
dimensions, a `tile.sweep` steps through them. A `tile.product` has a loop of its own.
"""

from collections.abc import Iterator, Sequence
from math import prod
from typing import Any

from .attributes import from_attribute, index_map_from, to_attribute
from .elements import DTYPES, element_bytes
from .fragments import MMA_BYTES, Instruction, are_fragments, sum_layout
from .index import Index
from .index_map import Shape
from .layout import Tensor, verify_result_layouts
from .linear_layout import LinearLayout
from .mlir import ext, ir
from .ops import body_of, name_of, shape_of, terminator_of, types_of
from .routes import Route, route_from, shared_bytes, verify_route
from .swizzle import Swizzle
from .targets import VECTOR_BYTES, WARP_SIZE
from .tile_layout import TileLayout
from .verification import has_tuples, require, verifier

_MOST_THREADS = 1024
_ARITHMETIC = "arith.", "math."


class TileDialect(ext.Dialect, name="tile"):
    pass


class LayoutAttr(ext.Attribute, dialect=TileDialect, name="layout"):
    """#tile.layout<axes, register, lane, warp>, the fields of a `TileLayout`."""

    axes: ir.ArrayAttr
    register: ir.ArrayAttr
    lane: ir.ArrayAttr
    warp: ir.ArrayAttr


def tile_layout_attribute(layout: TileLayout) -> ir.Attribute:
    fields = layout.axes, layout.register.images, layout.lane.images, layout.warp.images
    return LayoutAttr.get(*map(to_attribute, fields))


class KernelOp(
    ext.Operation,
    dialect=TileDialect,
    name="kernel",
    traits=[ir.IsIsolatedFromAboveTrait, ir.NoTerminatorTrait],
):
    """Stages side by side. Its block has an argument for each input, then for each output.

    `updates` may list pairs of an input's position and an output's. That output starts as that
    input, in the same memory, and the kernel writes only a part of it.
    """

    inputs: Sequence[ext.Operand[Any]]
    layouts: ir.ArrayAttr
    threads: ir.IntegerAttr
    shared_bytes: ir.IntegerAttr
    report: ir.DictAttr
    outputs: Sequence[ext.Result[Any]]
    body: ext.Region

    @verifier
    def verify_invariants(self) -> None:
        block, buffers = body_of(self), [*self.operands, *self.results]
        require(types_of(block.arguments) == types_of(buffers), "needs an argument per buffer")
        plain = (b.type.has_static_shape and b.type.encoding is None for b in buffers)
        require(all(plain), "needs buffers with static shapes and no encoding")
        require({*map(name_of, block)} == {"tile.stage"}, "must hold stages, and nothing else")
        require(0 < self.threads.value <= _MOST_THREADS, f"needs 1 to {_MOST_THREADS} threads")
        require(self.shared_bytes.value >= 0, "needs at least 0 bytes of shared memory")
        require(all(a.type == b.type for a, b in updates_of(self)), "cannot update to another type")
        verify_result_layouts(self)


def updates_of(kernel: ir.OpView) -> list[tuple[ir.Value, ir.Value]]:
    """Each operand that a kernel updates, with the result that it becomes."""
    pairs = from_attribute(kernel.attributes["updates"]) if "updates" in kernel.attributes else ()
    return [(kernel.operands[base], kernel.results[result]) for base, result in pairs]


class LaunchOp(ext.Operation, dialect=TileDialect, name="launch"):
    """What is left of a kernel once its code is in the module named `kernel`."""

    inputs: Sequence[ext.Operand[Any]]
    kernel: ir.FlatSymbolRefAttr
    blocks: ir.IntegerAttr
    threads: ir.IntegerAttr
    shared_bytes: ir.IntegerAttr
    outputs: Sequence[ext.Result[Any]]


class StageOp(ext.Operation, dialect=TileDialect, name="stage", traits=[ir.NoTerminatorTrait]):
    """One iteration space, its tile, and the layouts that its values use, by name."""

    extents: ir.ArrayAttr
    tile: ir.ArrayAttr
    reduced: ir.ArrayAttr
    layouts: ir.DictAttr
    body: ext.Region

    @property
    def space(self) -> Shape:
        return tuple(from_attribute(self.extents))

    @property
    def tile_shape(self) -> Shape:
        return tuple(from_attribute(self.tile))

    @property
    def reduced_dims(self) -> tuple[int, ...]:
        return tuple(from_attribute(self.reduced))

    @property
    def swept_dims(self) -> tuple[int, ...]:
        """In a stage marked `partial` there are none: each block reduces one tile of a row."""
        return () if "partial" in self.attributes else self.reduced_dims

    @property
    def tile_counts(self) -> Shape:
        return tuple(-(-e // size) for e, size in zip(self.space, self.tile_shape, strict=True))

    @property
    def blocks(self) -> int:
        swept = self.swept_dims
        return prod(count for dim, count in enumerate(self.tile_counts) if dim not in swept)

    @property
    def tile_layouts(self) -> dict[str, TileLayout]:
        layouts = {}
        for entry in self.layouts:
            require(str(entry.attr).startswith("#tile.layout<"), "expected a #tile.layout")
            axes, *maps = map(from_attribute, ir.DynamicAttr(entry.attr).params)
            layouts[entry.name] = TileLayout(self.tile_shape, axes, *map(LinearLayout, maps))
        return layouts

    @verifier
    def verify_invariants(self) -> None:
        space, tile, kernel = self.space, self.tile_shape, _kernel_of(self)
        require(all(type(n) is int for n in space + tile), "needs integer extents and tile")
        # An instruction's rows and columns may be more than a matrix has.
        multiplies = is_factor(self) or "tile.product" in map(name_of, body_of(self))
        sizes = zip(tile, space, strict=False)
        fits = len(tile) == len(space) and all(t > 0 and (t <= e or multiplies) for t, e in sizes)
        require(fits, "needs a tile that fits in its extents")
        require(set(self.reduced_dims) <= set(range(len(space))), "reduces an unknown dimension")
        threads = kernel.attributes["threads"].value
        for name, layout in self.tile_layouts.items():
            require(layout.is_valid, f"has a layout '{name}' that does not cover the tile")
            sized = layout.thread.size == threads and layout.lane.size == min(threads, WARP_SIZE)
            require(sized, f"has a layout '{name}' that is not for {threads} threads")
            whole = all(tile[dim] == space[dim] for axis in layout.axes for dim in axis[1:])
            require(whole, f"has a layout '{name}' that merges a dimension which the tile cuts")
        _verify_arithmetic(body_of(self), self)


def stage_of(op: ir.OpView) -> Any:
    parent = op.operation.parent
    while parent is not None and parent.name != "tile.stage":
        parent = parent.parent
    require(parent is not None, "must be inside a tile.stage")
    return parent.opview


def _kernel_of(stage: ir.OpView) -> ir.OpView:
    parent = (stage_of(stage) if is_factor(stage) else stage).operation.parent
    require(parent.name == "tile.kernel", "must be inside a tile.kernel")
    return parent.opview


def is_factor(stage: ir.OpView) -> bool:
    return name_of(stage.operation.parent) == "tile.product"


def ops_of(stage: ir.OpView) -> Iterator[ir.OpView]:
    """Its ops in order, with those of its sweeps, but not those of combiners or factors."""
    for op in body_of(stage):
        yield op
        if name_of(op) == "tile.sweep":
            yield from body_of(op)


def factors_of(stage: ir.OpView) -> list[ir.OpView]:
    """The stages of its products' factors: left, right, left, and so on."""
    return [each for op in body_of(stage) if name_of(op) == "tile.product" for each in body_of(op)]


def layout_name(value: ir.Value) -> str:
    return str(value.type.encoding.value)


def indices_of(op: ir.OpView, attribute: str, space: Shape) -> tuple[Index, ...]:
    return index_map_from(op.attributes[attribute], space).results


def _verify_tiles(op: ir.OpView, tiles: Sequence[ir.Value], one_layout: bool = True) -> None:
    stage = stage_of(op)
    for tile in tiles:
        require(isinstance(tile.type, Tensor), "needs tensors")
        require(str(tile.type.element_type) in DTYPES, f"cannot hold {tile.type.element_type}")
        require(shape_of(tile) == stage.tile_shape, "needs values of the tile's shape")
        named = isinstance(tile.type.encoding, ir.StringAttr) and layout_name(tile) in stage.layouts
        require(named, "needs values whose encoding names a layout of the stage")
    require(not one_layout or len({*map(layout_name, tiles)}) < 2, "cannot mix layouts")


def _verify_arithmetic(block: ir.Block, stage: ir.OpView | None = None) -> None:
    """Ops of other dialects work element by element: on a stage's tiles, or else on scalars."""
    for op in block:
        ours = (name := name_of(op)).startswith(("tile.", "panel.") if stage else "tile.yield")
        if ours or has_tuples(op):
            continue
        try:
            simple = len(op.results) == 1 and not op.regions
            require(simple and name.startswith(_ARITHMETIC), "is not arithmetic")
            if stage:
                _verify_tiles(op, [*op.operands, op.result])
            if stage and name == "arith.constant":
                require(op.attributes["value"].is_splat, "needs one value for all its elements")
        except ValueError as problem:
            raise ValueError(f"holds '{name}', which {problem}") from None


def _verify_index(op: ir.OpView, attribute: str) -> None:
    indices = indices_of(op, attribute, stage_of(op).space)
    require(len(indices) == 1, f"needs one result in its {attribute}")


def _verify_access(
    op: ir.OpView, buffer: ir.Value, tile: ir.Value, offsets: Sequence[ir.Value]
) -> None:
    _verify_tiles(op, [tile, *offsets])
    indexed = [str(element) for element in _elements(offsets)] in ([], ["index"])
    require(indexed, "takes at most one offset, of index type")
    buffers = list(body_of(_kernel_of(stage_of(op))).arguments)
    require(buffer in buffers, "needs one of the kernel's buffers")
    require(buffer.type.element_type == tile.type.element_type, "cannot change the element type")
    _verify_index(op, "address")
    given = {name: from_attribute(op.attributes[name]) for name in op.attributes}
    require(type(given.get("multiple", 1)) is int, "needs an integer as its multiple")
    count, pitch = given.get("table", (1, 1))
    fits = count in range(1, len(buffers) - buffers.index(buffer) + 1) and pitch > 0
    require(fits, "needs a table of the kernel's buffers, with a positive pitch")


def _verify_fold(op: ir.OpView, arguments: list[ir.Type]) -> TileLayout:
    """Checks what accumulating and reducing have in common. Returns their layout."""
    carried = types_of(op.results)
    require(carried and types_of(op.operands)[: len(carried)] == carried, "needs accumulators")
    _verify_tiles(op, list(op.operands))
    _verify_body(op, arguments, _elements(op.results))
    _verify_arithmetic(body_of(op))
    stage = stage_of(op)
    layout: TileLayout = stage.tile_layouts[layout_name(op.results[0])]
    mixed = any(len({dim in stage.reduced_dims for dim in axis}) > 1 for axis in layout.axes)
    require(not mixed, "needs a layout that does not merge reduced and parallel dimensions")
    return layout


def _verify_shared(op: ir.OpView, offset: object, size: int) -> None:
    available = _kernel_of(stage_of(op)).attributes["shared_bytes"].value
    starts = range(0, available - size + 1, VECTOR_BYTES)
    message = f"needs an offset, aligned to {VECTOR_BYTES}, of {size} bytes of shared memory"
    require(isinstance(offset, int) and offset in starts, message)


class LoadOp(ext.Operation, dialect=TileDialect, name="load"):
    """The elements at `address` plus any offset; 0 where a guard is negative.

    `multiple` promises a divisor of the offset. With `table = [count, pitch]`, addresses run on
    through that many of the kernel's buffers, from this one, as if they were `pitch` apart.
    With `overreach`, it may read whole aligned vectors of which it wants only a part.
    """

    buffer: ext.Operand[Tensor]
    offsets: Sequence[ext.Operand[Tensor]]
    address: ir.AffineMapAttr
    guards: ir.AffineMapAttr
    output: ext.Result[Tensor]

    @verifier
    def verify_invariants(self) -> None:
        buffer, *offsets = self.operands
        _verify_access(self, buffer, self.result, offsets)
        indices_of(self, "guards", stage_of(self).space)


class StoreOp(ext.Operation, dialect=TileDialect, name="store"):
    """Writes a tile. Where the address ignores the reduced dimensions, it writes once."""

    source: ext.Operand[Tensor]
    destination: ext.Operand[Tensor]
    offsets: Sequence[ext.Operand[Tensor]]
    address: ir.AffineMapAttr

    # Beside a variadic field, the bindings cannot read the fixed ones.
    value = property(lambda self: self.operands[0])
    buffer = property(lambda self: self.operands[1])

    @verifier
    def verify_invariants(self) -> None:
        _verify_access(self, self.buffer, self.value, list(self.operands)[2:])


class IndexOp(ext.Operation, dialect=TileDialect, name="index"):
    """The map's value at each element; as an i1, whether that value is at least 0."""

    map: ir.AffineMapAttr
    output: ext.Result[Tensor]

    @verifier
    def verify_invariants(self) -> None:
        _verify_tiles(self, [self.result])
        _verify_index(self, "map")
        require(str(self.result.type.element_type) in ("index", "i1"), "gives index or i1")


class ConvertOp(ext.Operation, dialect=TileDialect, name="convert"):
    """The same tile in another layout. `through` holds one of the routes of routes.py.

    A route through shared memory also has an `offset`, the byte at which it starts. At the end of a
    factor it has `slots`, each for one step's tile; and with `async`, it takes the place of the
    load that it converts, whose elements never stop in registers.
    """

    source: ext.Operand[Tensor]
    through: ir.DictAttr
    output: ext.Result[Tensor]

    @property
    def route(self) -> Route:
        return route_from(from_attribute(self.through))

    @verifier
    def verify_invariants(self) -> None:
        tiles = self.source, self.output
        _verify_tiles(self, tiles, one_layout=False)
        require(len({*_elements(tiles)}) == 1, "cannot change the element type")
        layouts, size = stage_of(self).tile_layouts, element_bytes(self.output.type.element_type)
        writer, reader = (layouts[layout_name(tile)] for tile in tiles)
        verify_route(self.route, writer, reader, size)
        through = from_attribute(self.through)
        if needed := shared_bytes(self.route, writer.tile, size):
            _verify_shared(self, through.get("offset"), needed * through.get("slots", 1))
        if is_factor(stage := stage_of(self)):
            is_last = list(terminator_of(body_of(stage)).operands) == [self.output]
            require(
                is_last and isinstance(self.route, Swizzle), "must end its factor, by a swizzle"
            )
            fewest = min(2, stage.tile_counts[-1])
            require(through.get("slots", 0) >= fewest, f"needs at least {fewest} slots")
            is_load = name_of(self.source.owner) == "tile.load"
            require(is_load or "async" not in through, "can be async only after a load")


class ProductOp(ext.Operation, dialect=TileDialect, name="product", traits=[ir.NoTerminatorTrait]):
    """A tile of a matrix product, in a stage over a batch, rows and columns.

    It holds a stage for each factor, over the batch, the rows or the columns, and the depth. Each
    yields fragments. `mma` has their types for `mma.sync`, and is empty for plain multiply-adds.
    """

    mma: ir.ArrayAttr
    output: ext.Result[Tensor]
    factors: ext.Region

    @verifier
    def verify_invariants(self) -> None:
        _verify_tiles(self, [self.result])
        stage, factors, mma = stage_of(self), list(body_of(self)), tuple(from_attribute(self.mma))
        require([*map(name_of, factors)] == ["tile.stage"] * 2, "needs a stage for each factor")
        (batch, *sides), depth = stage.space, factors[0].space[-1]
        layouts, types = [], []
        for factor, side in zip(factors, sides, strict=True):
            fits = factor.space == (batch, side, depth) and factor.reduced_dims == (2,)
            require(fits, "needs factors over its batch, its rows or columns, and one depth")
            [value] = terminator_of(body_of(factor)).operands
            layouts.append(factor.tile_layouts[layout_name(value)])
            types.append(value.type.element_type)
        size, sums = element_bytes(types[0]), self.result.type.element_type
        takes = [MMA_BYTES.get(name) for name in mma] == [size] * 2 if mma else types[0] == sums
        require(takes and types[0] == types[1], "has factors that its instruction does not take")
        instruction, result = Instruction(mma, size), stage.tile_layouts[layout_name(self.result)]
        require(are_fragments(instruction, *layouts), "needs its instruction's fragments")
        require(sum_layout(instruction, *layouts) == result, "leaves its sums in another layout")


class SweepOp(ext.Operation, dialect=TileDialect, name="sweep"):
    """Runs its body on each tile of the reduced dimensions, in order, carrying accumulators."""

    initial: Sequence[ext.Operand[Any]]
    final: Sequence[ext.Result[Any]]
    body: ext.Region

    @verifier
    def verify_invariants(self) -> None:
        _verify_tiles(self, list(self.results))
        _verify_body(self, types_of(self.operands), types_of(self.results))
        require(types_of(self.operands) == types_of(self.results), "must return what it carries")
        require(self.operation.parent.name == "tile.stage", "cannot be inside another")
        _verify_arithmetic(body_of(self), stage_of(self))


class AccumulateOp(
    ext.Operation, dialect=TileDialect, name="accumulate", traits=[ir.IsIsolatedFromAboveTrait]
):
    """Each thread folds its own elements, in order, into accumulators, which come first."""

    values: Sequence[ext.Operand[Any]]
    accumulators: Sequence[ext.Result[Any]]
    combiner: ext.Region

    @verifier
    def verify_invariants(self) -> None:
        _verify_fold(self, _elements(self.operands))


class ReduceOp(
    ext.Operation, dialect=TileDialect, name="reduce", traits=[ir.IsIsolatedFromAboveTrait]
):
    """Combines the accumulators of the threads that share a row. Each gets the result.

    Warps exchange theirs through shared memory, from the byte `offset` on.
    """

    accumulators: Sequence[ext.Operand[Any]]
    offset: ir.IntegerAttr
    totals: Sequence[ext.Result[Any]]
    combiner: ext.Region

    @verifier
    def verify_invariants(self) -> None:
        elements = _elements(self.operands)
        require(len(elements) == len(self.results), "needs a result for each accumulator")
        partials = _verify_fold(self, elements * 2).partial_results(stage_of(self).reduced_dims)
        if partials:
            _verify_shared(self, self.offset.value, partials * sum(map(element_bytes, elements)))


class YieldOp(ext.Operation, dialect=TileDialect, name="yield", traits=[ir.IsTerminatorTrait]):
    """Ends a sweep, a combiner or a factor."""

    values: Sequence[ext.Operand[Any]]


def _elements(tiles: Sequence[ir.Value]) -> list[ir.Type]:
    return [tile.type.element_type for tile in tiles]


def _verify_body(op: ir.OpView, arguments: list[ir.Type], results: list[ir.Type]) -> None:
    block = body_of(op)
    require(types_of(block.arguments) == arguments, "has a body with the wrong arguments")
    end = terminator_of(block)
    matches = name_of(end) == "tile.yield" and types_of(end.operands) == results
    require(matches, "must end in a tile.yield of its results")
