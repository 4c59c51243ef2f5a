"""Whether a call's inputs share memory as its graph assumes.

A functional graph is right only if an input that it changes overlaps no other, or overlaps just as
it did when AOTAutograd traced it and merged the two. Dynamo guards neither, so we check.
"""

from collections.abc import Iterable, Sequence
from operator import add, le
from typing import Any

import torch
from torch._functorch._aot_autograd.schemas import OutputType
from torch._subclasses.fake_tensor import is_fake
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from .seals import address_of
from .specs import Spec


class Aliasing:
    def __init__(self, traced: Sequence[Any], changes: Sequence[bool]) -> None:
        """`changes` tells of each of the functional graph's inputs whether it is written."""
        self._positions = [at for at, each in enumerate(traced) if _has_storage(each)]
        self._is_merged = len(changes) != len(traced)
        """Inputs no longer correspond, so any may be written."""
        self._written = {at for at in self._positions if self._is_merged or changes[at]}
        is_real = not any(map(is_fake, traced))  # DistributedDataParallel traces with fakes.
        self._traced = _pattern(traced, self.groups(traced)) if is_real else []

    def conflict(self, inputs: Sequence[Any]) -> list[int]:
        """The positions of some inputs for which the graph would be wrong, if there are any."""
        groups = self.groups(inputs)
        pattern = _pattern(inputs, groups)
        if pattern == self._traced and all(_is_one_storage(inputs, group) for group in groups):
            return []
        if self._is_merged:
            return [at for at, _ in (pattern or self._traced)[0]]
        return next(filter(None, (self._overlapping(inputs, group) for group in groups)), [])

    def groups(self, inputs: Sequence[Any]) -> list[list[int]]:
        """Of inputs whose storages overlap, where one of them is written."""
        tensors = [inputs[at] for at in self._positions]
        starts = list(map(address_of, tensors))
        ends = list(map(add, starts, [each.untyped_storage().nbytes() for each in tensors]))
        if all(map(le, sorted(ends), sorted(starts)[1:])):
            return []
        return self._chains(zip(starts, ends, self._positions, strict=True))

    def _overlapping(self, inputs: Sequence[Any], group: Sequence[int]) -> list[int]:
        return next(iter(self._chains((*_bounds(inputs[at]), at) for at in group)), [])

    def _chains(self, spans: Iterable[tuple[int, int, int]]) -> list[list[int]]:
        chains: list[list[int]] = []
        reach = 0
        for start, end, position in sorted(spans):
            if 0 < start < end:
                if start >= reach:
                    chains.append([])
                chains[-1].append(position)
                reach = max(reach, end)
        return sorted(sorted(c) for c in chains if len(c) > 1 and not self._written.isdisjoint(c))


def loses_an_alias(graph: torch.fx.Graph, facts: Any) -> bool:
    """Whether it changes an input, and returns a view of it that autograd does not follow.

    AOTAutograd would return that as a view of the new value, before it is copied into the input.
    """
    outputs, count = graph.output_node().args[0], facts.num_mutated_inp_runtime_indices
    copies = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
    new_values = [*outputs[:count], *(copy.args[1] for copy in copies)]
    return any(
        torch._C._is_alias_of(output.meta["val"], value.meta["val"])
        for output, info in zip(outputs[count:], facts.output_info, strict=False)
        if info.output_type == OutputType.custom_function_view
        for value in new_values
    )


def _pattern(inputs: Sequence[Any], groups: list[list[int]]) -> list[list[tuple[int, int]]]:
    return [[(at, inputs[at].storage_offset()) for at in group] for group in groups]


def _is_one_storage(inputs: Sequence[Any], group: Sequence[int]) -> bool:
    """Tracing cannot see that two overlap, as those of one NumPy array may."""
    return len({inputs[at].untyped_storage()._cdata for at in group}) == 1


def _bounds(tensor: torch.Tensor) -> tuple[int, int]:
    start = address_of(tensor) + tensor.storage_offset() * tensor.itemsize
    return start, start + Spec.of(tensor).span * tensor.itemsize


def _has_storage(value: Any) -> bool:
    is_strided = isinstance(value, torch.Tensor) and value.layout == torch.strided
    return is_strided and not is_traceable_wrapper_subclass(value)
