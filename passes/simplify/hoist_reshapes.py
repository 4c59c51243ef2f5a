"""hoist-reshapes: a tensor that is returned in another shape, and also used, is made in that shape.

A result needs a buffer that some op writes, so a returned view is a copy. Fusion would then store
the tensor twice, or compute it twice. After this pass its other users read the result itself:

    y = f(x); return reshape(y), g(y)     becomes     z = f(reshape(x)); return z, g(reshape(z))
"""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, ClassVar

from ...dialects.algebra.index_map import IndexMap, dims_of
from .graph.generics import element_at, elementwise
from .graph.nodes import Elementwise, LoopIndex, Node, Read, View, postorder, scalars_in
from .graph.replacing import rebuilt, replace_nodes
from .graph.rewriting import GraphPass
from .graph.views import reshape


@dataclass(frozen=True)
class HoistReshapes(GraphPass):
    """Computes an elementwise result in the shape in which it is returned."""

    name: ClassVar[str] = "hoist-reshapes"

    def rewrite(self, roots: list[Node]) -> list[Node]:
        users = Counter([*roots, *(x for node in postorder(roots) for x in set(node.inputs))])
        views = (x for x in roots if isinstance(x, View) and x.source not in roots)
        shared = (x for x in views if users[x] + users[x.source] > 2 and _can_hoist(x))
        return replace_nodes(roots, {x.source: partial(_made_in_shape, x) for x in shared})


def _can_hoist(result: View) -> bool:
    """Only where it splits dimensions, or adds or drops some of one element: no address divides."""
    source, index_map = result.source, result.map
    if not isinstance(source, Elementwise) or any(any(x.divisions()) for x in index_map.results):
        return False
    if prod(result.shape) != prod(source.shape):  # The start of a tensor has its addresses too.
        return False
    back = IndexMap.reshape(result.shape, source.shape)
    return (
        index_map.then(back).is_identity_on(result.shape)
        and back.then(index_map).is_identity_on(source.shape)
        and not any(isinstance(x, LoopIndex) for x in scalars_in([source.body]))
    )


def _made_in_shape(result: View, new: dict[Node, Any]) -> Node:
    source = result.source
    assert isinstance(source, Elementwise)
    point = dict(zip(dims_of(source.shape), result.map.results, strict=True))
    moved = dict[Node, Any]()
    for scalar in scalars_in([source.body]):
        if isinstance(scalar, Read):
            coordinates = [index.substitute(point) for index in scalar.coordinates]
            moved[scalar] = element_at(new[scalar.tensor], coordinates)
        else:
            moved[scalar] = rebuilt(scalar, {x: moved.get(x) or new[x] for x in scalar.inputs})
    return reshape(elementwise(result.shape, moved[source.body]), source.shape)
