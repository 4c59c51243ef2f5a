"""Matrix products, Einsum and determinants."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from .....dialects.support.elements import element_type
from .....errors import CompileError
from .....passes.importing import tensors
from ..node import RULES, Node, rule
from ..tensor import DType, Tensor, agree, built, constant, iota, where
from .control import scan

Label = str | int
"""A letter, or the place from the back of a dimension under an ellipsis."""
Labelled = tuple[Tensor, list[Label]]


def _dot(left: Labelled, right: Labelled, kept: set[Label], dtype: DType) -> Labelled:
    """Sums over the labels that the two share, except those that are kept."""
    (a, on_a), (b, on_b) = left, right
    shared = [label for label in on_a if label in on_b]
    batched, summed = [n for n in shared if n in kept], [n for n in shared if n not in kept]
    batches, sums = (
        [list(map(on.index, group)) for on in (on_a, on_b)] for group in (batched, summed)
    )
    labels = batched + [label for label in on_a + on_b if label not in shared]
    return built(tensors.dot(a.value, b.value, batches, sums, element_type(dtype))), labels


def _sum_out(x: Tensor, labels: list[Label], kept: set[Label]) -> Labelled:
    """Also takes the diagonal where a label is repeated."""
    firsts = [labels.index(label) for label in labels]
    for axis, first in enumerate(firsts):
        if first != axis and agree(x.shape[axis], x.shape[first]):
            x = where(iota(x.shape, axis).equals(iota(x.shape, first)), x, 0)
    axes = [at for at, label in enumerate(labels) if firsts[at] == at and label in kept]
    total = x.sum(set(range(x.rank)) - set(axes))
    return total.reshape(*(x.shape[at] for at in axes)), [labels[at] for at in axes]


def contract(terms: Sequence[Labelled], result: Sequence[Label], dtype: DType) -> Tensor:
    """A dimension of extent 1 broadcasts: it is dropped, and stays out of the products."""
    extents: dict[Label, int] = {}
    pending = []
    for x, labels in terms:
        wide = [(label, n) for label, n in zip(labels, x.shape, strict=True) if n != 1]
        if not all(agree(extents.setdefault(label, n), n) for label, n in wide):
            raise CompileError(f"the shapes {[x.shape for x, _ in terms]} do not agree")
        pending.append((x.reshape(*(n for _, n in wide)), [label for label, _ in wide]))
    total = pending.pop(0)
    while pending:
        term = pending.pop(0)
        later = set(chain(result, *(labels for _, labels in pending)))
        total = _sum_out(*total, later | set(term[1]))
        total = _dot(total, _sum_out(*term, later | set(total[1])), later, dtype)
    y, labels = _sum_out(*total, set(result))
    y = y.transpose(*(labels.index(label) for label in result if label in labels))
    return y.reshape(*(extents.get(label, 1) for label in result))


def matmul(a: Tensor, b: Tensor, dtype: DType | None = None) -> Tensor:
    rows: list[Label] = ["m"] if a.rank > 1 else []
    columns: list[Label] = ["n"] if b.rank > 1 else []
    if not agree(a.shape[-1], b.shape[-1 - len(columns)]):
        raise CompileError(f"cannot multiply shapes {a.shape} and {b.shape}")
    terms: list[Labelled] = [
        (a, [*range(2 - a.rank, 0), *rows, "k"]),
        (b, [*range(2 - b.rank, 0), "k", *columns]),
    ]
    result = [*range(2 - max(a.rank, b.rank), 0), *rows, *columns]
    return contract(terms, result, a.dtype if dtype is None else dtype)


RULES["MatMul"] = lambda node: matmul(node[0], node[1])


@rule("Gemm")
def _gemm(node: Node) -> Tensor:
    node.ignore("broadcast")
    a = node[0].move_axis(-1, -2) if node.attribute("transA") and node[0].rank > 1 else node[0]
    b = node[1].transpose(1, 0) if node.attribute("transB") else node[1]
    alpha, beta = node.attribute("alpha"), node.attribute("beta")
    y = matmul(a, b)
    if not a.is_float and (alpha, beta) != (1, 1):
        y = y.astype(np.float64)
    if alpha != 1:
        y *= alpha
    if node.has(2) and beta:
        bias = node[2].astype(y.dtype)
        y += bias if beta == 1 else bias * beta
    return y.astype(a.dtype)


def _labels(term: str, hidden: int) -> list[Label]:
    before, ellipsis, after = term.partition("...")
    return [*before, *(range(-hidden, 0) if ellipsis else ()), *after]


@rule("Einsum")
def _einsum(node: Node) -> Tensor:
    inputs, arrow, result = node.attribute("equation").replace(" ", "").partition("->")
    pairs = list(zip(node.inputs, inputs.split(","), strict=True))
    hidden = [x.rank - len(term.replace("...", "")) for x, term in pairs]
    terms = [(x, _labels(term, n)) for (x, term), n in zip(pairs, hidden, strict=True)]
    if not arrow:
        result = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    return contract(terms, _labels(result, max(hidden)), node[0].dtype)


@rule("Det")
def _determinant(node: Node) -> Tensor:
    """Each trip swaps the largest of a column onto the diagonal, and eliminates below it."""
    x, size = node[0].widened(), node[0].shape[-1]
    rows, columns = iota([size, 1], 0), iota([size], 0)

    def eliminate(x: Tensor, product: Tensor, step: Tensor) -> list[Tensor]:
        def row(number: Tensor) -> Tensor:
            return where(rows.equals(number), x, 0).sum([-2])

        def column(x: Tensor) -> Tensor:
            return where(columns.equals(step), x, 0).sum([-1])

        [best] = node.standard("ArgMax", where(rows >= step, abs(column(x)), -1), axis=-2)
        chosen, rest = row(best), where(rows.equals(best), row(step), x)
        pivot = column(chosen)
        rest -= where(pivot.equals(0), 0, column(rest) / pivot) * chosen
        return [rest, product * where(best.equals(step), pivot, -pivot)]

    one = constant(1, x.dtype).broadcast_to((*x.shape[:-2], 1, 1))
    product = scan(eliminate, [x, one], [columns])[1] if size != 0 else one
    return product.reshape(*x.shape[:-2]).astype(node[0].dtype)
