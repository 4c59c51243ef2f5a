"""The launches as a tree of the model's layers, from the paths in their names."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from .findings import Findings


@dataclass
class Layer:
    name: str
    """The part of the path below its parent's."""
    launches: list[int] = field(default_factory=list)
    """With those of the layers in it."""
    inner: dict[str, "Layer"] = field(default_factory=dict)

    @property
    def own_launches(self) -> list[int]:
        inside = {number for layer in self.inner.values() for number in layer.launches}
        return [number for number in self.launches if number not in inside]


def path_of(layer: str) -> list[str]:
    """The parts join to the name again. A number stays with the list that it is an item of.

    ONNX and JAX write /encoder/layer.3/query, and PyTorch encoder.layer.3.query.
    """
    parts = re.split("(?=/)" if "/" in layer else r"(?=\.\D)", layer)
    return [part for part in parts if part]


def layer_tree(report: Findings, launches: Iterable[int]) -> Layer:
    """A launch is under its main layer alone, so that times add up."""
    root = Layer("")
    for number in launches:
        for layer in _down(root, path_of(report.kernels[number].layer)):
            layer.launches.append(number)
    return root


def _down(layer: Layer, path: Iterable[str]) -> Iterator[Layer]:
    yield layer
    for name in path:
        yield (layer := layer.inner.setdefault(name, Layer(name)))
