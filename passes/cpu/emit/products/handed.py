"""The scratch memory through which the stages of a chain hand their results on."""

from dataclasses import replace

from .....dialects.algebra.index import Dim, Index
from .....dialects.panel import panel_address, panel_layout
from ....kernel_ir.stage import Store
from ....kernel_ir.terms import Apply, BufferRef, Load
from ...panels.reading import handed_buffer
from ..function import KernelFunction


class Handed:
    """A stage first asks for all that it takes, and only then for what it hands over."""

    def __init__(self, function: KernelFunction) -> None:
        self._function = function
        self._buffers: dict[int, BufferRef] = {}

    def taken(self, take: Apply, dims: tuple[Dim, ...]) -> Load:
        attributes = dict(take.attributes)
        address = panel_address(panel_layout(attributes), [*map(Index.of, dims)])
        return Load(take.type, (), self._buffers[handed_buffer(attributes).position], address, ())

    def anew(self, store: Store) -> Store:
        """The store, to new memory if it is a hand-over."""
        if (position := store.buffer.position) >= 0:
            return store
        self._buffers[position] = self._function.scratch(store.buffer.elements, store.value.type)
        return self.in_place(store)

    def in_place(self, store: Store) -> Store:
        """A hand-over, to the memory that its stage took under the same number, if it did."""
        if store.buffer.position not in self._buffers:
            return self.anew(store)
        return replace(store, buffer=self._buffers[store.buffer.position])


def reload(store: Store) -> Load:
    return Load(store.value.type, (), store.buffer, store.address, ())
