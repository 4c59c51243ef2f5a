"""A processor's instructions that take several steps of a product at once.

Each 32-bit lane of either operand is a word of narrow elements. The instruction multiplies those of
two words one by one, and adds all the products to that lane's sum.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass

IS_I7, LARGEST_I7 = "ongrain.i7", 64
"""A unit attribute on the extension of a signed byte, whose magnitude is at most this."""


@dataclass(frozen=True)
class Dot:
    name: str
    features: Mapping[str, int]
    """LLVM's, of which any one brings it, each with the most lanes that it then has."""
    operands: tuple[str, str]
    """The types of the elements, in the instruction's order. A ui4 or an i7 takes a byte."""
    intrinsic: str = ""
    """With a place for the vectors' bits. Without one, LLVM finds it in the plain arithmetic."""

    @property
    def steps(self) -> int:
        return 2 if self.operands[0].endswith("16") else 4

    @property
    def sums_in_halves(self) -> bool:
        """Whether each half of a lane has a sum of its own, which holds eight words' products."""
        return self.operands[0] == "ui4"


_FASTEST_FIRST = (
    Dot("vpdpbusd", {"avx512vnni": 16, "avxvnni": 8}, ("ui8", "i8"), "llvm.x86.avx512.vpdpbusd.{}"),
    Dot("vdpbf16ps", {"avx512bf16": 16}, ("bf16", "bf16"), "llvm.x86.avx512bf16.dpbf16ps.{}"),
    Dot("sdot", {"dotprod": 4}, ("i8", "i8"), "llvm.aarch64.neon.sdot.v4i32.v16i8"),
    Dot("udot", {"dotprod": 4}, ("ui8", "ui8"), "llvm.aarch64.neon.udot.v4i32.v16i8"),
    Dot("bfdot", {"bf16": 4}, ("bf16", "bf16"), "llvm.aarch64.neon.bfdot.v4f32.v8bf16"),
    # `pmaddubsw` adds pairs into 16 bits, where those of two whole bytes would saturate.
    Dot("pmaddubsw", {"avx2": 8}, ("ui4", "i8"), "llvm.x86.avx2.pmadd.ub.sw"),
    Dot("pmaddubsw, pmaddwd", {"avx2": 8}, ("ui8", "i7"), "llvm.x86.avx2.pmadd.ub.sw"),
    # With VNNI, LLVM makes `vpdpwssd` of it.
    Dot("pmaddwd", {"sse2": 4}, ("i16", "i16")),
)
DOTS = {dot.name: dot for dot in _FASTEST_FIRST}


def dots_with(features: Set[str]) -> tuple[str, ...]:
    return tuple(name for name, dot in DOTS.items() if not features.isdisjoint(dot.features))
