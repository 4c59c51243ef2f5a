"""Runs a CUDA program's PTX in the simulator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...dialects.algebra.boxes import TENSOR_MAP_BYTES
from ...dialects.algebra.size import hint
from ...errors import RunError
from ..executable import Bind, Buffer, Check, Copy, CustomCall, Executable, Kernel, TensorSpec
from ..launch_traits import may_start_early
from ..simulator import Counters, Extent, Memory, TensorMap, launch, parse_kernel
from ..sizing import Sizes
from ..tensor_maps import MapParameter, tensor_maps_of
from .addresses import address_of
from .call import Call, check_writes
from .control import follow, rebound, verify
from .custom_calls import call_on_host
from .float_mode import default_float_mode
from .streams import borrowing
from .transfer import copy, folded, on_host
from .view import View, host_bytes, laid_over, span_bytes

_ExtentOf = Callable[[Buffer], Extent]


@dataclass(frozen=True)
class Simulation:
    outputs: tuple[NDArray[Any], ...]
    """Empty if only some of the blocks ran."""
    kernels: tuple[Counters, ...]
    """One for each launch that ran, so a loop's come again on every trip."""
    launches: tuple[int, ...] = ()
    """For each of those, its position in the program's kernels."""
    _sizes: Sizes | None = field(default=None, repr=False, compare=False)


@default_float_mode()
def simulate(executable: Executable, call: Call, blocks: int | None) -> Simulation:
    """It works on copies, so donation changes none of the caller's arrays."""
    if blocks is not None and not (isinstance(blocks, int | np.integer) and blocks > 0):
        raise RunError(f"blocks must be a positive integer or None, not {blocks!r}")
    check_writes(executable, call)
    memory, sizes = Memory(), call.sizes
    inputs, count = sizes.specs[: len(call.inputs)], len(call.inputs)
    donors = executable.donations.values()
    with borrowing(call.inputs, call.stream):
        bases = [
            memory.map(_compiled_bytes(view, inputs[at], call.stream, at in donors))
            for at, view in enumerate(call.inputs)
        ]

    def homes() -> list[int]:
        return [
            bases[executable.donations[position]]
            if position in executable.donations
            else memory.allocate(span_bytes(spec))
            for position, spec in enumerate(sizes.specs[count:])
        ]

    last_bind, results = executable.sizing.last_bind, slice(count, len(sizes.specs))
    bases += [0] * len(executable.outputs) if last_bind else homes()
    bases += [memory.map(_read_only(constant.ravel())) for constant in executable.constants]
    bases += [memory.allocate(sizes.of(executable.arena_bytes)), 0]

    def extent(buffer: Buffer) -> Extent:
        return Extent(address_of(executable, buffer, bases, sizes), sizes.of(buffer.size))

    def read(buffer: Buffer) -> bytes:
        return memory.read(*extent(buffer)).tobytes()

    counters: list[Counters] = []
    launches: list[int] = []
    actions = follow(executable.steps, read if blocks is None else None, lambda: sizes)
    for step in actions:
        if isinstance(step, range):
            first = len(launches)
            for number in step:
                if (kernel := sizes.fixed(executable.kernels[number])).grid[0] > 0:
                    maps = tensor_maps_of(kernel.code, executable.symbols)
                    maps = [MapParameter(n, view.with_sizes(sizes.of)) for n, view in maps]
                    follows = len(launches) > first
                    counters.append(_launch(kernel, maps, memory, extent, blocks, follows))
                    launches.append(number)
        elif isinstance(step, Copy):
            memory.write(extent(step.target).address, read(step.source))
        elif isinstance(step, Bind):
            try:
                usual = [hint(found.size) for found in step.sizes]
                sizes = sizes.after(step, usual) if blocks else rebound(sizes, step, read)
            except RunError:
                if blocks is None:
                    raise
                break  # The hints stand in for the data, and do not suit these arguments.
            bases[-2] = _grown(memory, bases[-2], sizes.of(executable.arena_bytes))
            if step is last_bind:
                bases[results] = homes()
        elif blocks is not None:
            continue  # What the host would read is incomplete.
        elif isinstance(step, Check):
            verify(step, read(step.status))
        else:
            _call(sizes.fixed(step), memory, extent)
    finished = zip(bases[results], sizes.specs[results], strict=True) if blocks is None else ()
    outputs = tuple(_result(memory, *output) for output in finished)
    return Simulation(outputs, tuple(counters), tuple(launches), sizes)


def _grown(memory: Memory, address: int, size: int) -> int:
    """The address of at least so many bytes that start as those of an allocation."""
    old = memory.region_before(address)
    assert old is not None
    if size <= old.data.size:
        return address
    new = memory.region(memory.allocate(size), old.data.size)
    new.data[:], new.written[:] = old.data, old.written
    memory.free(address)
    return new.address


def nothing_counted(kernel: Kernel) -> Counters:
    """Of a launch with no blocks."""
    return Counters(kernel.name, 0, 0, 1.0, 1.0, 0, 1.0, 0, 0, 0, 0.0)


def _launch(
    kernel: Kernel,
    tensor_maps: Sequence[MapParameter],
    memory: Memory,
    extent: _ExtentOf,
    blocks: int | None,
    follows: bool,
) -> Counters:
    """`follows` says whether another launch comes straight before it."""
    parsed, extents = parse_kernel(kernel.code, kernel.name), list(map(extent, kernel.buffers))
    maps = [
        bytes(TENSOR_MAP_BYTES) if view.is_empty else TensorMap(extents[n], **view._asdict())
        for n, view in tensor_maps
    ]
    pairs = zip(extents, kernel.buffers, strict=True)
    values = [each.address if buffer.space == "symbol" else each for each, buffer in pairs]
    in_one_array = len(parsed.parameter_sizes) < len(maps) + len(values)
    parameters = [*maps, values] if in_one_array else [*maps, *values]
    given = kernel.grid, kernel.block, parameters, memory, kernel.shared_bytes
    dependent = follows and may_start_early(kernel.code)
    return launch(parsed, *given, blocks, checks_global=True, dependent=dependent)


def _call(call: CustomCall, memory: Memory, extent: _ExtentOf) -> None:
    operands = [laid_over(memory.read(*extent(buffer)), spec) for spec, buffer in call.operands]
    results = [(host_bytes(buffer.size), spec, buffer) for spec, buffer in call.results]
    call_on_host(call, operands, [laid_over(data, spec) for data, spec, _ in results])
    for data, _, buffer in results:
        memory.write(extent(buffer).address, data)


def _compiled_bytes(view: View, spec: TensorSpec, stream: int, writable: bool) -> NDArray[np.uint8]:
    data = host_bytes(span_bytes(spec))
    copy(laid_over(data, spec), folded(on_host(view, stream), spec, stream), stream)
    return data if writable else _read_only(data)


def _read_only(data: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Which makes it an error for a kernel to write there."""
    alias = data.view()
    alias.flags.writeable = False
    return alias


def _result(memory: Memory, address: int, spec: TensorSpec) -> NDArray[Any]:
    region = memory.region(address, span_bytes(spec))
    flags = laid_over(region.written.view(np.uint8), spec).array
    is_written = flags[..., np.newaxis].view(np.bool_).all(axis=-1)
    if not is_written.all():
        first = tuple(map(int, np.unravel_index(np.argmin(is_written), spec.shape)))
        missing = is_written.size - np.count_nonzero(is_written)
        raise RunError(
            f"result {spec.name!r}: no kernel wrote {missing} of its {is_written.size} elements; "
            f"the first is at {first}"
        )
    result: NDArray[Any] = laid_over(region.data, spec).array
    return result
