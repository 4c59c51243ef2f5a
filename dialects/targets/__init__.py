"""The machines that ongrain compiles for, as data.

Rates come from the vendors' data sheets. They rank plans and kernels, and are never timings.
"""

from dataclasses import dataclass, replace

from ...errors import CompileError
from .processors import PROCESSORS, Processor, host_processor

WARP_SIZE, WARPGROUP_SIZE = 32, 128
VECTOR_BYTES = 16
SECTOR_BYTES = 32
DRAM_UNIT_BYTES = 64
LINE_BYTES = 128
BANK_BYTES = 4
BANK_ROW_BYTES = 128
REGISTER_BYTES = 4
SM_REGISTERS, SM_THREADS, SM_BLOCKS = 1 << 16, 2048, 32
"""The most that each of a GPU's SMs holds at a time."""
LOADED_REGISTERS = 56
"""The most that a thread fills by loads before it uses any. It has 128 if two blocks are to fit."""
_RESERVED_SHARED_BYTES = 1024
SHARED_BYTES = 64 * 1024
"""The most that a block uses, so that several fit on an SM."""
PRODUCT_SHARED_BYTES = 96 * 1024
"""The same for a matrix product, whose registers leave room for few blocks anyway."""
WARPGROUP_SHARED_BYTES = 225 * 1024
"""The same for one by `wgmma`, which keeps the tensor cores busy with one block on an SM."""
MBARRIER_BYTES = 8
SM_CONSUMERS = 2 * WARPGROUP_SIZE
"""The threads that multiply on an SM, in one block or two, where each block has a producer."""

# The guarantee: a kernel that is not small is on grain, and a large one has a full grid.
SMALL_KERNEL_BYTES, ON_GRAIN, ON_GRAIN_IF_MISALIGNED = 1 << 20, 0.8, 0.7
REQUEST_BYTES = 256
"""What a warp should move at a time in a copy. Narrow elements, one to a lane, fall far short."""
LARGE_KERNEL_BYTES, FULL_GRID, FEWEST_RESIDENT, BYTES_IN_FLIGHT = 4 << 20, 128, 2, 16 << 10
"""The last is 3 TB/s for a latency of 600 ns, over 132 SMs."""


@dataclass(frozen=True)
class Target:
    name: str
    compute_units: int
    """A GPU's SMs, or a CPU's cores."""
    bytes_per_second: float
    instructions_per_second: float
    launch_seconds: float
    latency_seconds: float
    max_buffers: int
    """The most pointers that one kernel may take."""
    shared_bytes: int = 0
    """What the blocks on one SM divide among them."""
    tensor_products_per_second: float = 0
    """Multiply-adds of 16-bit floats, by `mma.sync`."""
    warpgroup_products_per_second: float = 0
    """The same by `wgmma`, if the code may use it and TMA."""
    overlaps_launches: bool = False
    """Whether a kernel may start while the one before it ends, and so must wait for that itself."""
    scatters_in_order: bool = False
    """Whether a kernel can take a scatter's rows one after another, as a plain loop would."""
    sorts_by_rank: bool = False
    """Whether counting the elements that go before each beats merging, for a few hundred."""
    gains_by_winograd: bool = False
    """Whether it adds as fast as it multiplies, unlike tensor cores."""
    reuses_outputs: bool = True
    """Whether a temporary may lie in a result that has yet to be written."""
    allows_tf32: bool = False
    """Whether the user lets f32 products round their operands for the tensor cores."""
    candidate_rank: int = 0
    """Which of the model's best plans each kernel takes, when they are being timed."""

    @property
    def is_gpu(self) -> bool:
        return self.name.startswith("cuda")

    @property
    def multiply_adds_per_second(self) -> float:
        """Of f32, without tensor cores."""
        return self.instructions_per_second * (1 if self.is_gpu else self.cpu.vector_bytes // 4)

    def resident_blocks(self, threads: int, registers: float, shared_bytes: int = 0) -> int:
        """How many blocks one of a GPU's SMs holds at a time, if each takes so much."""
        by_shared = self.shared_bytes // (shared_bytes + _RESERVED_SHARED_BYTES)
        return min(SM_BLOCKS, SM_THREADS // threads, int(SM_REGISTERS // registers), by_shared)

    @property
    def dots(self) -> tuple[str, ...]:
        return () if self.is_gpu else self.cpu.dots

    @property
    def architecture(self) -> str:
        """What follows the colon, such as "sm_90"; empty for the host's CPU."""
        return self.name.partition(":")[2]

    @property
    def cpu(self) -> Processor:
        """The processor that a CPU target names, and otherwise the host's."""
        return PROCESSORS.get(self.architecture) or host_processor()


SM_90 = Target(
    name="cuda:sm_90",
    compute_units=132,
    bytes_per_second=3.0e12,
    instructions_per_second=25e12,
    launch_seconds=2e-6,
    latency_seconds=0.6e-6,
    max_buffers=512,
    shared_bytes=228 * 1024,
    tensor_products_per_second=300e12,
)
SM_90A = replace(
    SM_90, name="cuda:sm_90a", warpgroup_products_per_second=470e12, overlaps_launches=True
)
"""Its code runs on Hopper alone, so it is never chosen unless it is named."""
SM_80 = replace(
    SM_90,
    name="cuda:sm_80",
    compute_units=108,
    bytes_per_second=1.7e12,
    instructions_per_second=14e12,
    shared_bytes=164 * 1024,
    tensor_products_per_second=150e12,
)
CPU = Target(
    name="cpu",
    # Code must not depend on the number of threads, so every CPU is planned for as if it had these.
    compute_units=8,
    bytes_per_second=60e9,
    instructions_per_second=60e9,
    launch_seconds=1e-6,
    latency_seconds=0,
    max_buffers=512,
    scatters_in_order=True,
    sorts_by_rank=True,
    gains_by_winograd=True,
    reuses_outputs=False,  # They may be aligned only to their elements, and not for another type's.
)

DEFAULT_TARGET = SM_90
_NAMED_CPUS = (replace(CPU, name=f"cpu:{architecture}") for architecture in PROCESSORS)
TARGETS = {target.name: target for target in (SM_80, SM_90, SM_90A, CPU, *_NAMED_CPUS)}


def find_target(name: str) -> Target:
    if name == "cuda":
        return DEFAULT_TARGET
    if name not in TARGETS:
        raise CompileError(f"unknown target {name!r}", hint=f"use cuda, {', '.join(TARGETS)}")
    return TARGETS[name]
