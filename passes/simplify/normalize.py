"""The normal form, on which every later pass relies.

Any mix of linalg, tensor, arith and math ops becomes five kinds of op, whose types name
any symbolic sizes:

`arith.constant`
    A dense tensor that is not a splat.

`layout.view`
    A whole chain of transposes, reshapes, slices, reverses, broadcasts and tiles. It is never an
    identity, a view of a view, a view of one piece of a concat, or a view of a constant that
    does not enlarge it. (Where a chain's map would outgrow `MAX_DIVISIONS`, a copying generic
    stands between two views.)

`tensor.concat`
    Two or more pieces, none empty, and none a concat on the same axis with no other use. Pads and
    static inserts are concats. Shifted views of one tensor, as in a roll, are one view instead,
    unless they jump irregularly many times; and a concat of constants is a constant.

`linalg.generic`
    Parallel loops come first and every output map is the identity on them. Inputs are tensors,
    under any affine maps, and all are used, except for a `tensor.empty` that gives the extents of
    reduction loops. The body is flat and closed: scalar arith and math ops, `linalg.index`,
    `layout.size`, and `tensor.extract` from a tensor outside. Splats are scalars in their
    consumers' bodies, and generics without inputs where a tensor is needed. An extract that the
    loops alone index is an input that reads a view, and a splat of one extracted element is a view.
    Without reduction loops, it has one result and never reads its `tensor.empty` out.
    With them, it has several results only if they depend on each other, as in an argmax. Each
    out is a `linalg.fill` of a scalar constant, or else, if the combiner is not one associative
    op, any tensor. Sums and products of 16-bit floats accumulate in f32. No reduction loop has
    extent 1. With `ongrain.reorderable` and any other combiner, input i pairs with result i.

`tensor.empty`
    An out, or a result of size zero. No other op has or reads a tensor of size zero.

A `layout.copy` or `layout.update` stays, as do the calls, loops, branches and checks that the host
runs. Those with effects keep their order. Only a call may take or return a tensor of size zero.

Nothing is dead or duplicated. Canonicalize would hoist constants out of the bodies, so it does not
preserve this form.

The pass does not rewrite ops. `reader` runs the function once on symbolic values (`graph`), whose
constructors (`scalars`, `views`, `concats`, `inserts`, `generics`) return only normal forms, and
`writer` replaces the body with what the results need.
"""

from dataclasses import dataclass
from typing import ClassVar

from .graph.nodes import Node
from .graph.rewriting import GraphPass


@dataclass(frozen=True)
class Normalize(GraphPass):
    """Reduces linalg and tensor ops to constants, views, concats and generics."""

    name: ClassVar[str] = "normalize"

    def rewrite(self, roots: list[Node]) -> list[Node]:
        return roots
