"""The dialect itself, and its attributes."""

from ..algebra.boxes import Boxes
from ..algebra.index_map import IndexMap, Shape
from ..algebra.tile_layout import TileLayout
from ..support.attributes import to_attribute
from ..support.mlir import ext, ir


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


def boxes_attribute(boxes: Boxes, space: Shape) -> ir.Attribute:
    return to_attribute(boxes.view._asdict() | {"at": IndexMap(space, boxes.coordinates)})
