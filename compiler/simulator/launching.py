"""Checks a launch against CUDA's limits, and runs its blocks in batches."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import RunError
from .arguments import LaunchError, bind, map_arrays
from .batch import Batch, Dim3, Launch
from .counters import Counters, Tally
from .global_races import GlobalHistory
from .interleaving import InterleavedBatch
from .kernel import ParsedKernel, parse_kernel
from .lanes import WARP
from .layout import Layout
from .memory import Memory, Region
from .spaces import Buffers, LaunchBuffer

Shape = int | Sequence[int]

_BATCH_LANES = 1 << 15
"""Enough to hide the interpreter's cost per instruction, while values still fit in the cache."""
_BATCH_BYTES = 1 << 26

_KIB = 1024
_GRID_LIMITS = (2**31 - 1, 65535, 65535)
_BLOCK_LIMITS = (1024, 1024, 64)
_THREAD_LIMIT = 1024
_SHARED_KIB = {"sm_80": 163, "sm_86": 99, "sm_87": 163, "sm_89": 99, "sm_120": 99}
"""The most that a block may have, where that is less than on sm_90."""


def simulate_ptx(
    ptx: str,
    kernel: str,
    grid: Shape,
    block: Shape,
    args: Sequence[Any],
    shared_bytes: int = 0,
    *,
    dependent: bool = False,
) -> Counters:
    """Runs a kernel of anyone's PTX, and returns its counters.

    `args` has a NumPy array for each pointer, which is updated in place, and a number for each
    scalar. `shared_bytes` is the size of the dynamic shared memory. A `dependent` launch may
    start before the one before it ends, so until it waits it may touch only read-only arrays.
    """
    if not isinstance(ptx, str) or not isinstance(kernel, str):
        raise RunError("simulate_ptx takes the PTX's text and the kernel's name as strings")
    if not isinstance(args, list | tuple):
        raise RunError(f"kernel '{kernel}': args must be a list or a tuple, one item per parameter")
    parsed, memory = parse_kernel(ptx, kernel), Memory()
    try:
        parameters = map_arrays(args, memory)
    except LaunchError as error:
        raise RunError(f"kernel '{kernel}': {error}") from None
    return launch(parsed, grid, block, parameters, memory, shared_bytes, dependent=dependent)


def launch(
    kernel: ParsedKernel,
    grid: Shape,
    block: Shape,
    parameters: Sequence[Any],
    memory: Memory,
    shared_bytes: int = 0,
    blocks: int | None = None,
    *,
    most_instructions: int | None = None,
    checks_shared: bool = True,
    checks_global: bool = False,
    dependent: bool = False,
) -> Counters:
    """Runs a kernel on `memory`.

    A parameter is a number, its raw bytes, or an `Extent`. A plain address reaches its whole
    allocation; an extent is a buffer of its own, with exact bounds, even inside an arena. A list
    of extents is an array of pointers.

    With `blocks`, only that many run, spread evenly, and the counters are scaled to the grid.
    Results are then incomplete, so reads of unwritten global memory are allowed.

    Two options are for counting another compiler's kernels: `most_instructions` gives up on a long
    loop early, and `checks_shared=False` lets races and unwritten reads in shared memory pass.
    `checks_global` looks for races between loads and stores in global memory too.
    """
    try:
        with np.errstate(all="ignore"):
            state = _prepare(
                kernel, grid, block, parameters, memory, shared_bytes, blocks, dependent
            )
            # Without all the blocks, addresses may come from garbage; and fences are not modelled.
            if checks_global and blocks is None and not kernel.needs.orders_memory:
                state.history.watch(state.buffers.writable_extents())
            total = math.prod(state.grid)
            count = min(total, blocks or total)
            batches = -(-count // _blocks_per_batch(kernel, state))
            size = -(-count // batches)
            kind = InterleavedBatch if kernel.needs.interleaves else Batch
            for start in range(0, count, size):
                chosen = range(start, min(start + size, count))
                block_ids = np.array([_spread(i, count, total) for i in chosen])
                kind(state, block_ids, most_instructions, checks_shared).run()
    except LaunchError as error:
        raise RunError(f"kernel '{kernel.name}': {error}") from None
    except (MemoryError, RecursionError):
        raise RunError(f"kernel '{kernel.name}': the simulator ran out of memory") from None
    return state.tally.counters(kernel.name, total / count)


def _spread(index: int, count: int, total: int) -> int:
    """One block from each of `count` equal stretches of the grid.

    Its place in the stretch follows the golden ratio. A fixed place would beat against the grid's
    rows, and could pick only edge tiles, or none.
    """
    start, end = index * total // count, (index + 1) * total // count
    return start + int(index * 0.6180339887498949 % 1 * (end - start))


def _blocks_per_batch(kernel: ParsedKernel, state: Launch) -> int:
    if kernel.needs.interleaves:
        return 1
    if kernel.needs.compares_and_swaps:
        return 1  # A retry loop costs the square of the threads that contend at once.
    threads = -(-math.prod(state.block) // WARP) * WARP
    footprint = 1 + state.layout.shared.size + threads * state.layout.local.size
    return max(1, min(_BATCH_LANES // threads, _BATCH_BYTES // footprint))


def _prepare(
    kernel: ParsedKernel,
    grid: Shape,
    block: Shape,
    parameters: Sequence[Any],
    memory: Memory,
    shared_bytes: int,
    blocks: int | None,
    dependent: bool,
) -> Launch:
    grid, block = _dim3("grid", grid, _GRID_LIMITS), _dim3("block", block, _BLOCK_LIMITS)
    if not _is_count(shared_bytes, least=0):
        raise LaunchError(f"shared_bytes must be a number of bytes, not {shared_bytes!r}")
    if blocks is not None and not _is_count(blocks, least=1):
        raise LaunchError(f"blocks must be a positive integer or None, not {blocks!r}")
    if dependent and not kernel.needs.waits_for_earlier_launch:
        raise LaunchError("a dependent launch needs a griddepcontrol.wait, and it has none")
    _check_block(kernel, block)
    _check_resources(kernel, int(shared_bytes))
    layout = Layout(kernel.needs.variables, int(shared_bytes))
    buffers = Buffers(memory, check_written=blocks is None)
    arguments = bind(kernel.function.parameters, parameters, memory, buffers)
    for variable, address in layout.globals.items():
        initial = arguments.get(variable, variable.initial)
        data = np.zeros(variable.size, np.uint8)
        data[: len(initial)] = np.frombuffer(initial, np.uint8)
        data.flags.writeable = variable.space == "global"
        region = Region(address, data, np.ones(data.size, np.bool_))
        buffers.add(
            LaunchBuffer(f"'{variable.name}'", region, is_counted=variable.space == "global")
        )
    return Launch(
        kernel=kernel.function,
        routines=kernel.routines,
        grid=grid,
        block=block,
        dynamic_shared_bytes=int(shared_bytes),
        shared_word=kernel.needs.narrowest_access["shared"],
        layout=layout,
        buffers=buffers,
        history=GlobalHistory(kernel.needs.narrowest_access["global"]),
        tally=Tally(),
        is_dependent=dependent,
    )


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, int | np.integer) and bool(value >= least)


def _dim3(what: str, shape: Shape, limits: Dim3) -> Dim3:
    extents: list[Any] = list(shape) if isinstance(shape, list | tuple) else [shape]
    if not 1 <= len(extents) <= 3 or not all(_is_count(extent, least=1) for extent in extents):
        raise LaunchError(f"the {what} must be one to three positive integers, not {shape!r}")
    x, y, z = map(int, [*extents, 1, 1][:3])
    if x > limits[0] or y > limits[1] or z > limits[2]:
        raise LaunchError(f"the {what} {x, y, z} exceeds CUDA's limit of {limits}")
    return x, y, z


def _check_block(kernel: ParsedKernel, block: Dim3) -> None:
    threads, directives = math.prod(block), kernel.function.directives
    if threads > _THREAD_LIMIT:
        raise LaunchError(f"a block of {threads} threads exceeds CUDA's limit of {_THREAD_LIMIT}")
    if threads > (most := math.prod(directives.get(".maxntid", [threads]))):
        raise LaunchError(f"a block of {threads} threads exceeds the kernel's .maxntid of {most}")
    if block != (required := (*directives.get(".reqntid", block), 1, 1)[:3]):
        raise LaunchError(f"the block {block} is not the kernel's .reqntid of {required}")


def _check_resources(kernel: ParsedKernel, dynamic_shared: int) -> None:
    def size(space: str) -> int:
        return sum(variable.size for variable in kernel.needs.variables if variable.space == space)

    most_shared = _SHARED_KIB.get(kernel.module.target.rstrip("af"), 227) * _KIB
    for what, used, limit in (
        ("static shared memory", size("shared"), 48 * _KIB),
        ("shared memory", size("shared") + dynamic_shared, most_shared),
        ("local memory", size("local"), 512 * _KIB),
        ("constant memory", size("const"), 64 * _KIB),
        ("parameters", size("param"), 32764 if kernel.module.version >= (8, 1) else 4352),
    ):
        if used > limit:
            raise LaunchError(f"{used} bytes of {what} exceed CUDA's limit of {limit}")
