"""Draws a corner of each tile: who holds each element, and which bank a conversion puts it in."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from ...dialects.algebra.index_map import Shape
from ...dialects.algebra.linear_layout import LinearLayout
from ...dialects.algebra.swizzle import Swizzle
from ...dialects.algebra.tile_layout import TileLayout
from ...dialects.support.elements import element_bytes
from ...dialects.support.mlir import ir
from ...dialects.support.ops import name_of, nested_ops
from ...dialects.targets import BANK_BYTES, BANK_ROW_BYTES
from ...dialects.tile import layout_name
from ...dialects.tile.routes import Strides, route_fields
from ...errors import CompileError
from ..support.base import Pass


@dataclass(frozen=True)
class PrintTileLayouts(Pass):
    """Draws each tile's layouts and swizzles on stderr, and changes nothing."""

    name = "print-tile-layouts"
    rows: int = 8
    columns: int = 8

    def run(self, module: ir.Module) -> None:
        if min(self.rows, self.columns) < 1:
            raise CompileError("there is nothing to draw", hint="ask for at least 1 row and column")
        stages = (op for op in nested_ops(module.operation) if name_of(op) == "tile.stage")
        for number, stage in enumerate(stages):
            print(f"stage {number}: tile {list(stage.tile_shape)}", file=sys.stderr)
            print(*self._describe(stage), sep="\n", file=sys.stderr)

    def _describe(self, stage: ir.OpView) -> Iterator[str]:
        layouts = stage.tile_layouts
        for name, layout in layouts.items():
            yield f"\nlayout {name}, as thread:register"
            for level in "register", "lane", "warp":
                yield _steps(level, getattr(layout, level), layout)
            yield from self._grid(layout.tile, partial(_holder, layout))
        for op in nested_ops(stage):
            if name_of(op) == "tile.convert":
                yield from self._conversion(op, layouts[layout_name(op.source)])

    def _conversion(self, op: ir.OpView, writer: TileLayout) -> Iterator[str]:
        route, element = op.route, op.result.type.element_type
        ends = f"from {layout_name(op.source)} to {layout_name(op.result)}"
        title = f"\nconvert {element} {ends} by {route_fields(route)['route']}"
        if isinstance(route, Swizzle):
            yield f"{title}, in vectors of {route.vector}, as banks"
            yield _steps("offset", route.memory, writer)
        elif isinstance(route, Strides):
            yield f"{title} {list(route.strides)}, rotated by {route.rotation}, as banks"
        else:
            yield title
            return
        yield from self._grid(writer.tile, partial(_bank, route, writer, element_bytes(element)))

    def _grid(self, tile: Shape, cell: Callable[[Shape], str]) -> Iterator[str]:
        """Over the last two dimensions of which the tile has more than one element."""
        *_, down, across = None, None, *(dim for dim, size in enumerate(tile) if size > 1)
        height, width = (1 if dim is None else tile[dim] for dim in (down, across))
        cells = [
            [
                cell(tuple({down: row, across: column}.get(dim, 0) for dim in range(len(tile))))
                for column in range(min(width, self.columns))
            ]
            for row in range(min(height, self.rows))
        ]
        size, more = max(len(text) for row in cells for text in row), width > self.columns
        for texts in cells:
            yield "  " + " ".join(text.rjust(size) for text in texts) + " ..." * more
        if height > self.rows:
            yield "  ..."


def _steps(level: str, bits: LinearLayout, layout: TileLayout) -> str:
    """How far each bit, from the lowest, moves along the axes."""
    moves = ([layout.distances(image)[axis] for axis in layout.axes] for image in bits.images)
    texts = (f"({','.join(map(str, move))})" for move in moves)
    return f"  {level:9}{' '.join(texts)}".rstrip()


def _holder(layout: TileLayout, point: Shape) -> str:
    register, thread = divmod(layout.holder(layout.position(point)), layout.thread.size)
    return f"{thread}:{register}"


def _bank(route: Swizzle | Strides, writer: TileLayout, size: int, point: Shape) -> str:
    if isinstance(route, Swizzle):
        offset = route.memory.inverse()(writer.position(point))
    else:
        offset = route.offset(point, size)
    return str(offset * size % BANK_ROW_BYTES // BANK_BYTES)
