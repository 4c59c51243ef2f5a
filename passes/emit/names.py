"""A kernel's name, which is all that a profiler shows of it.

Equal kernels of different layers are one function, so the name says what it does and not where.
"""

import re

from ...dialects.support.attributes import from_attribute
from ...dialects.support.mlir import ir

_LETTERS = 18
_RANKS = (
    ("conv(?!ert)|dot|matmul|einsum", 0),
    ("reduce|sort|gather|scatter|pool", 1),
    (
        "broadcast|reshape|transpose|slice|pad|concat|convert|iota|constant|generic|view|copy|assert",
        4,
    ),
    ("exp|log|erf|tanh|sqrt|sine|power", 2),
)
"""The first pattern that an op matches says how little it tells."""
_USUAL_RANK = 3


def kernel_name(kernel: ir.OpView, number: int) -> str:
    """Such as kernel_7_convolution_add: its most telling ops, as many as fit."""
    ops = from_attribute(kernel.attributes.get("report", ir.DictAttr.get())).get("ops", ())
    words = dict.fromkeys(re.sub(r"(?a).*\.|_general$|\W", "", op) for op in ops)
    ending = ""
    for word in sorted(words, key=_rank):
        if ending and len(ending + word) > _LETTERS:
            break
        ending += f"_{word}"
    return f"kernel_{number}{ending}"


def _rank(op: str) -> int:
    return next((rank for pattern, rank in _RANKS if re.search(pattern, op)), _USUAL_RANK)
