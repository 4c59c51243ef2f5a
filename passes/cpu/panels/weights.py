"""The panels of a constant matrix: where each element goes, and how they are filled."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from ....dialects.algebra.gather import gather
from ....dialects.algebra.index import Dim, Index
from ....dialects.algebra.index_map import IndexMap, Shape, delinearize, linearize
from ....dialects.algebra.size import ceil_div
from ....dialects.panel import Axis
from ....dialects.support.constants import Array

_CHUNK = 1 << 19
"""Elements packed at a time. Where strides cannot reach them, each takes an address."""


@dataclass(frozen=True)
class WeightPanels:
    """A matrix in a constant, and the panels that it is wanted in."""

    addresses: tuple[Index, ...]
    """Of each part of a word, which then lie side by side; or of the one element."""
    dims: tuple[Dim, Dim, Dim]
    """The batch, M or N, and K."""
    width: int
    k: int
    """Of a block."""
    steps: int
    """That share each element. The address, the dimensions and the block count such groups."""

    @property
    def shape(self) -> Shape:
        """Matrices, blocks of K, panels, steps, and the lanes of a step with their parts."""
        batch, across, k = (dim.extent for dim in self.dims)
        lanes = self.width * len(self.addresses)
        return batch, ceil_div(k, self.k), ceil_div(across, self.width), self.k, lanes

    @property
    def packed_address(self) -> Index:
        k = Index.of(Dim(Axis.K, self.dims[2].extent * self.steps)) // self.steps
        return self.address_of(Index.of(self.dims[0]), Index.of(self.dims[1]), k)

    def address_of(self, batch: Index, across: Index, k: Index) -> Index:
        """Of the first part."""
        panel = batch, k // self.k, across // self.width
        lane = across % self.width * len(self.addresses)
        return linearize([*panel, k % self.k, lane], self.shape)

    def hold(self, panels: Array, rows: Array) -> bool:
        """Whether they are the panels of this one matrix, in which K runs along each row."""
        batch, across, k = (dim.extent for dim in self.dims)
        if (batch, *rows.shape) != (1, across, k * len(self.addresses)):
            return False
        parted = panels.reshape(*self.shape[1:-1], self.width, -1).transpose(1, 3, 0, 2, 4)
        starts, bits = range(0, across, self.width), f"u{rows.itemsize}"
        return all(
            np.array_equal(
                panel.reshape(self.width, -1)[: across - start, : rows.shape[1]].view(bits),
                rows[start : start + self.width].view(bits),
            )
            for start, panel in zip(starts, parted, strict=True)
        )

    def fill(self, elements: Array, panels: Array) -> None:
        for part, address in enumerate(self.addresses):
            self._fill_part(elements, address, panels[..., part :: len(self.addresses)])

    def _fill_part(self, elements: Array, address: Index, panels: Array) -> None:
        """Their padding repeats the last element, and is never read."""
        _, across, k = (dim.extent for dim in self.dims)
        count = max(1, _CHUNK // (len(panels) * self.k * self.width))
        for block, first in product(range(panels.shape[1]), range(0, panels.shape[2], count)):
            rows = range(across)[first * self.width :][: count * self.width]
            steps = range(k)[block * self.k :][: self.k]
            part = gather(elements, self._window(address, elements.shape, rows, steps))
            padding = (0, 0), (0, -len(rows) % self.width), (0, self.k - len(steps))
            part = np.pad(part, padding, "edge") if np.any(padding) else part
            split = part.reshape(len(panels), -1, self.width, self.k)
            panels[:, block, first : first + count] = split.swapaxes(2, 3)

    def _window(self, address: Index, shape: Shape, rows: range, steps: range) -> IndexMap:
        """From a part of each matrix to the constant's coordinates."""
        part = IndexMap.slice(
            (self.dims[0].extent, len(rows), len(steps)), (0, rows.start, steps.start), (1, 1, 1)
        )
        address = address.substitute(dict(zip(self.dims, part.results, strict=True)))
        return IndexMap(part.shape, delinearize(address, shape))
