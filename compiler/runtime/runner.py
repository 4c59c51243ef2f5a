"""From the arrays that a caller has to the buffers that kernels assume.

Kernels assume the compiled strides, aligned pointers, and that what they write aliases nothing.
An array that fits is used where it lies. Any other goes through a temporary: an argument before
the kernels, and a destination after them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..executable import Check, Executable, TensorSpec, every_step
from ..sizing import Sizes
from .arrays import PLAIN, kind_of
from .buffer_pool import DeviceBufferPool, HostBufferPool
from .call import Call, check_outs, check_writes
from .driver import Device
from .fast_path import FastPath, Start
from .streams import borrowing
from .transfer import copy, folded
from .view import View


class _Result(NamedTuple):
    output: View
    """Where the kernels write it."""
    destination: View
    """Where the caller finds it."""
    is_new: bool


class Runner:
    """An executable, loaded on one device."""

    def __init__(
        self, executable: Executable, start: Start, device: Device | None, alignments: Sequence[int]
    ) -> None:
        """`alignments` are those that kernels need of each argument, and then of each result."""
        self.executable = executable
        self._start = start
        self._gpu = device.ordinal if device else None
        self._alignments = alignments
        self._first_result = len(executable.inputs)
        self._donors = frozenset(executable.donations.values())
        self._has_checks = any(isinstance(step, Check) for step in every_step(executable.steps))
        self._pools = [
            DeviceBufferPool(spec, device) if device else HostBufferPool(spec)
            for spec in executable.outputs
        ]
        self.fast_paths: dict[bool, FastPath] = {}
        """By whether the call is given `out`."""

    def run(self, call: Call) -> list[Any]:
        overlapping = check_writes(self.executable, call)
        with borrowing(call.inputs + call.outs, call.stream):
            inputs = self._stage_inputs(call)
            if self.executable.sizing.last_bind:
                return [_deliver(each, call) for each in self._find(call, inputs, overlapping)]
            results = self._stage_results(call, inputs, overlapping)
            arrays = inputs + [result.output for result in results]
            self.launch(arrays, call)
            delivered = [_deliver(result, call) for result in results]
        if self._is_direct(call, arrays):
            fast_path = FastPath(self.executable, call, self._alignments, self._pools, self._start)
            self.fast_paths[bool(call.outs)] = fast_path
        return delivered

    def launch(self, arrays: Sequence[View], call: Call) -> None:
        """Runs the kernels and the custom calls. The arrays are the inputs, then the outputs."""
        self._start([view.pointer for view in arrays], arrays, call.stream, call.sizes, None)

    def _find(self, call: Call, inputs: list[View], overlapping: set[int]) -> list[_Result]:
        """Runs a program that learns its results' shapes on the way. The call gets its sizes."""
        results: list[_Result] = []

        def make_results(sizes: Sizes) -> list[int]:
            call.sizes = sizes
            check_outs(self.executable.sizing, sizes, call.outs)
            results.extend(self._stage_results(call, inputs, overlapping))
            return [result.output.pointer for result in results]

        pointers = [view.pointer for view in inputs] + [0] * len(self._pools)
        self._start(pointers, (inputs, results), call.stream, call.sizes, make_results)
        return results

    def _is_direct(self, call: Call, used: Sequence[View]) -> bool:
        """Whether the kernels worked on the caller's very arrays, all of one kind."""
        given = call.inputs + call.outs
        return (call.gpu == self._gpu or not used) and all(
            view.array is own.array and call.kind.is_direct(view.array)
            for view, own in zip(given, used, strict=False)
        )

    def _stage_results(
        self, call: Call, inputs: list[View], overlapping: set[int]
    ) -> list[_Result]:
        """A donor among the inputs is replaced by the memory that its result takes."""
        results = []
        for position, spec in enumerate(call.sizes.specs[self._first_result :]):
            donor = self.executable.donations.get(position)
            destination, is_new = self._destination(call, position, donor)
            output, moves = (
                destination,
                donor is not None and not destination.is_same(inputs[donor]),
            )
            is_at_risk = moves and self._has_checks and not is_new
            fits = self._fits(output, call, self._first_result + position)
            if position in overlapping or is_at_risk or not fits:
                output = self._temporary(call, spec)
            if donor is not None:
                if not output.is_same(inputs[donor]):
                    copy(output, inputs[donor], call.stream)
                inputs[donor] = output
            results.append(_Result(output, destination, is_new))
        return results

    def _stage_inputs(self, call: Call) -> list[View]:
        """A donated input is left as it is, for its result's memory is chosen first."""
        inputs = list(call.inputs)
        for position, spec in enumerate(call.sizes.specs[: self._first_result]):
            view = inputs[position]
            if position in self._donors or self._fits(view, call, position):
                continue
            inputs[position] = self._temporary(call, spec)
            copy(inputs[position], folded(view, spec, call.stream), call.stream)
        return inputs

    def _destination(self, call: Call, position: int, donor: int | None) -> tuple[View, bool]:
        """Where the caller will find a result, and whether that is a new array."""
        if call.outs:
            return call.outs[position], False
        if donor is not None:
            view = call.inputs[donor]
            if view.gpu == call.gpu and self._is_laid_out(view, call, donor):
                return view, False
        return self._new_result(call, position), True

    def _new_result(self, call: Call, position: int) -> View:
        slot = self._first_result + position
        if call.gpu != self._gpu:
            return call.kind.empty(call.sizes.specs[slot], call.gpu)
        array = call.kind.maker(self._pools[position])(call.sizes.geometries[slot])
        return kind_of(array).view(array, call.stream)

    def _temporary(self, call: Call, spec: TensorSpec) -> View:
        return (call.kind if call.gpu == self._gpu else PLAIN).empty(spec, self._gpu)

    def _fits(self, view: View, call: Call, slot: int) -> bool:
        return view.gpu == self._gpu and self._is_laid_out(view, call, slot)

    def _is_laid_out(self, view: View, call: Call, slot: int) -> bool:
        """As the argument or the result in this slot must be."""
        spec, steps = call.sizes.specs[slot], call.sizes.geometries[slot].steps
        is_aligned = view.pointer % self._alignments[slot] == 0
        return is_aligned and view.dtype == spec.dtype and view.has_steps(steps)


def _deliver(result: _Result, call: Call) -> Any:
    output, destination, is_new = result
    if destination is not output:
        copy(destination, output, call.stream)
    if is_new:
        return call.kind.result(destination)
    kind_of(destination.array).overwritten([destination.array])
    return destination.array
