"""Matrix products on a CPU: packed panels, the chains that carry them, and the micro-kernel."""

from ....dialects.support.entry import FUSION, propagates_panels
from ....dialects.support.mlir import ir


def carries_panels(module: ir.Module) -> bool:
    """The other modes of fusion keep work apart on purpose."""
    attributes = module.operation.attributes
    is_tiled = FUSION not in attributes or attributes[FUSION].value == "tiled"
    return is_tiled and propagates_panels(module)
