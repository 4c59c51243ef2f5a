"""What a kernel's PTX allows of its launch.

It is read from the code, so whatever keeps that, as the cache and a saved program do, keeps this.
"""


def may_start_early(ptx: str) -> bool:
    """Whether it waits by itself for the launch before, and so may be a dependent launch."""
    return "griddepcontrol.wait" in ptx
