"""The passes, in the order in which they run."""

from ..dialects.targets import Target
from ..passes.base import Pass

IMPORT: tuple[Pass, ...] = ()
"""From any source to linalg on tensors, in normal form."""


def pipeline(target: Target) -> list[Pass]:
    return [*IMPORT]


_KINDS: list[type[Pass]] = [
    # One line for each pass that ongrain-opt offers.
]
PASSES: dict[str, type[Pass]] = {kind.name: kind for kind in _KINDS}
