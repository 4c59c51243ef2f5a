"""The CPUs that ongrain compiles for, as data.

A named architecture has the caches of a modest member of its family. The host's are looked up.
"""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from .dots import dots_with

_KIB = 1 << 10
_LARGEST_L3_BYTES = 32 << 20
_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


@dataclass(frozen=True)
class Processor:
    triple: str
    name: str
    features: str
    """These three are LLVM's."""
    vector_bytes: int = 16
    registers: int = 32
    """Of vectors."""
    l1_bytes: int = 32 * _KIB
    l2_bytes: int = 512 * _KIB
    l3_bytes: int = 8192 * _KIB
    line_bytes: int = 64
    has_fma: bool = True
    converts_f16: bool = False
    streams: bool = False
    """Whether it has stores that write whole lines without reading them first."""
    dots: tuple[str, ...] = ()
    """The dot instructions that products are planned for. Any that `features` lack are emulated."""

    @property
    def family(self) -> str:
        return self.triple.partition("-")[0].replace("arm64", "aarch64")

    @property
    def loads_anywhere(self) -> bool:
        """Whether an element may be read at an address that is no multiple of its size."""
        return self.family in ("x86_64", "aarch64")

    @property
    def shared_cache(self) -> int:
        """The bytes of the last level that a kernel can count on, with other work beside it."""
        return min(self.l3_bytes, _LARGEST_L3_BYTES) * 3 // 4

    @property
    def enabled(self) -> set[str]:
        return {feature[1:] for feature in self.features.split(",") if feature.startswith("+")}

    def permutes(self, element_bytes: int) -> bool:
        """Whether any shuffle of two registers is one instruction."""
        needed = "+avx512bw" if element_bytes > 1 else "+avx512vbmi"
        return self.family == "aarch64" or (self.vector_bytes > 32 and needed in self.features)


_X86_64_V3 = Processor(
    "x86_64-unknown-linux-gnu",
    "x86-64-v3",
    "+avx2,+bmi2,+f16c,+fma",
    vector_bytes=32,
    registers=16,
    converts_f16=True,
    streams=True,
    dots=dots_with({"avx2", "sse2"}),
)
_X86_64_V4 = replace(
    _X86_64_V3,
    name="x86-64-v4",
    features=f"{_X86_64_V3.features},+avx512f,+avx512bw,+avx512dq,+avx512vl",
    vector_bytes=64,
    registers=32,
    l2_bytes=1024 * _KIB,
)
_AARCH64 = Processor("aarch64-unknown-linux-gnu", "generic", "+neon", converts_f16=True)


def _with(base: Processor, *features: str) -> Processor:
    listed = ",".join([base.features, *(f"+{feature}" for feature in features)])
    return replace(base, features=listed, dots=dots_with({*features}) + base.dots)


PROCESSORS = {
    "x86-64-v3": _X86_64_V3,
    "x86-64-v3+vnni": _with(_X86_64_V3, "avxvnni"),
    "x86-64-v4": _X86_64_V4,
    "x86-64-v4+vnni": _with(_X86_64_V4, "avx512vnni"),
    "x86-64-v4+vnni+bf16": _with(_X86_64_V4, "avx512vnni", "avx512bf16"),
    "aarch64": _AARCH64,
    "aarch64+dotprod": _with(_AARCH64, "dotprod"),
    "aarch64+dotprod+bf16": _with(_AARCH64, "dotprod", "bf16"),
    "riscv64": Processor("riscv64-unknown-linux-gnu", "generic-rv64", "+m,+a,+f,+d,+c,+v"),
}


@cache
def host_processor() -> Processor:
    from llvmlite import binding

    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system. The name then implies them.
        features = ""
    host = Processor(binding.get_process_triple(), binding.get_host_cpu_name(), features)
    host = replace(host, converts_f16=host.family == "aarch64", dots=dots_with(host.enabled))
    if host.family == "x86_64":
        has = host.enabled
        is_wide = PROCESSORS["x86-64-v4"].enabled <= has
        host = replace(
            host,
            vector_bytes=64 if is_wide else 32 if "avx2" in has else 16,
            registers=32 if is_wide else 16,
            has_fma="fma" in has,
            converts_f16="f16c" in has,
            streams=True,
        )
    sizes = _cache_sizes()
    return replace(
        host,
        l1_bytes=sizes.get(1, host.l1_bytes),
        l2_bytes=sizes.get(2, host.l2_bytes),
        l3_bytes=sizes.get(3, host.l3_bytes),
    )


def _cache_sizes() -> dict[int, int]:
    """By level, where Linux tells."""
    try:
        return {
            int((cache / "level").read_text()): _KIB * int((cache / "size").read_text()[:-2])
            for cache in sorted(_CACHES.glob("index*"))
            if not (cache / "type").read_text().startswith("Instruction")
        }
    except (OSError, ValueError):
        return {}
