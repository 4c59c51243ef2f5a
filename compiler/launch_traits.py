"""What a kernel's PTX allows of its launch.

It is read from the code, so whatever keeps that, as the cache and a saved program do, keeps this.
"""

import re

_PERSISTENT = "// Any grid is right. Blocks that an SM holds: "


def may_start_early(ptx: str) -> bool:
    """Whether it waits by itself for the launch before, and so may be a dependent launch."""
    return "griddepcontrol.wait" in ptx


def persistence_note(resident: int) -> str:
    return f"{_PERSISTENT}{resident}\n" if resident else ""


def persistent_blocks(ptx: str) -> int:
    """For each SM, if its blocks share out its tiles whatever the grid. Otherwise 0."""
    found = re.search(f"{_PERSISTENT}([0-9]+)", ptx)
    return int(found[1]) if found else 0
