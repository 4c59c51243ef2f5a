"""A processor's instructions that take several steps of a product at once.

Each 32-bit lane of either operand is a word of narrow elements. The instruction multiplies those of
two words one by one, and adds all the products to that lane's sum.
"""

from collections.abc import Set
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

IS_I7, LARGEST_I7 = "ongrain.i7", 64
"""A unit attribute on the extension of a signed byte, whose magnitude is at most this."""


class Sums(Enum):
    WORDS = auto()
    """It takes the lanes' sums, and returns them with the products added."""
    PAIRS = auto()
    """It returns those of pairs in 16 bits, which are widened at once."""
    HALVES = auto()
    """The same, but they are so small that each half of a lane holds those of eight words."""


class Form(NamedTuple):
    feature: str
    """LLVM's name for what brings it."""
    lanes: int
    intrinsic: str


@dataclass(frozen=True)
class Dot:
    name: str
    operands: tuple[str, str]
    """The types of the elements, in the instruction's order. A ui4 or an i7 takes a byte."""
    forms: tuple[Form, ...]
    """Narrowest first."""
    sums: Sums = Sums.WORDS

    @property
    def steps(self) -> int:
        return 2 if self.operands[0].endswith("16") else 4

    def form_for(self, features: Set[str], lanes: int) -> Form | None:
        """The narrowest that has so many lanes, or else the widest."""
        present = [form for form in self.forms if form.feature in features]
        return next((x for x in present if x.lanes >= lanes), present[-1] if present else None)


def _x86(feature: str, stem: str, *lanes: int) -> tuple[Form, ...]:
    return tuple(Form(feature, count, f"llvm.x86.{stem}.{32 * count}") for count in lanes)


def _neon(feature: str, name: str) -> tuple[Form, ...]:
    return (Form(feature, 4, f"llvm.aarch64.neon.{name}"),)


_VNNI = *_x86("avxvnni", "avx512.vpdpbusd", 4, 8), *_x86("avx512vnni", "avx512.vpdpbusd", 4, 8, 16)
_PMADDUBSW = (
    Form("avx2", 8, "llvm.x86.avx2.pmadd.ub.sw"),
    *_x86("avx512bw", "avx512.pmaddubs.w", 16),
)
PMADDWD = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}
"""By lanes. It widens the sums of `pmaddubsw`."""

_FASTEST_FIRST = (
    Dot("vpdpbusd", ("ui8", "i8"), _VNNI),
    Dot("vdpbf16ps", ("bf16", "bf16"), _x86("avx512bf16", "avx512bf16.dpbf16ps", 4, 8, 16)),
    Dot("sdot", ("i8", "i8"), _neon("dotprod", "sdot.v4i32.v16i8")),
    Dot("udot", ("ui8", "ui8"), _neon("dotprod", "udot.v4i32.v16i8")),
    Dot("bfdot", ("bf16", "bf16"), _neon("bf16", "bfdot.v4f32.v8bf16")),
    # The pairs of two whole bytes would saturate.
    Dot("pmaddubsw", ("ui4", "i8"), _PMADDUBSW, Sums.HALVES),
    Dot("pmaddubsw, pmaddwd", ("ui8", "i7"), _PMADDUBSW, Sums.PAIRS),
    # LLVM finds it in the plain arithmetic, at any width, and with VNNI makes `vpdpwssd` of it.
    Dot("pmaddwd", ("i16", "i16"), (Form("sse2", 4, ""),)),
)
DOTS = {dot.name: dot for dot in _FASTEST_FIRST}


def dots_with(features: Set[str]) -> tuple[str, ...]:
    return tuple(name for name, dot in DOTS.items() if dot.form_for(features, 1))
