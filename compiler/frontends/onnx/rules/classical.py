"""Classical machine learning: counts of n-grams, and ensembles of trees."""

from itertools import pairwise

import numpy as np
import onnx

from .....dialects.algebra.size import is_at_least, largest, smallest
from .....dialects.support.constants import Array
from .....errors import CompileError
from .....passes.importing.extents import Span, require_at_least
from ..node import Node, rule
from ..tensor import INDEX, Tensor, apply, chain, concatenate, constant, identity, iota, where
from .control import scan
from .indexing import gather, scatter, take

_IS_TRUE_IF = np.array(
    [[1, 1, 0], [1, 0, 0], [0, 1, 1], [0, 0, 1], [0, 1, 0], [1, 0, 1], [0, 0, 0]], bool
)
"""For each mode of a tree's node: if the feature is below its split, equal to it, or above it."""
_NOT_EQUAL, _MEMBER = 5, 6


def _occurrences(rows: Tensor, grams: Array, step: int) -> Tensor:
    """[row, gram], where a gram's items lie so many places apart."""
    length = rows.shape[1]
    starts = largest(length - (grams.shape[1] - 1) * step, 0)
    items = (rows.slice(1, Span(smallest(n * step, length), starts)) for n in range(grams.shape[1]))
    matches = (
        x.unsqueeze(1).equals(wanted[:, None]) for x, wanted in zip(items, grams.T, strict=True)
    )
    return chain("and", matches).astype(np.float32).sum([2]).with_axis(2)


@rule("TfIdfVectorizer")
def _tf_idf(node: Node) -> Tensor:
    x, pool = node[0].astype(INDEX), np.array(node.attribute("pool_int64s"), INDEX)
    rows, places = x if x.rank == 2 else x.reshape(1, x.size), node.attribute("ngram_indexes")
    lengths = range(node.attribute("min_gram_length"), node.attribute("max_gram_length") + 1)
    steps, counts = range(1, node.attribute("max_skip_count") + 2), []
    for n, ends in enumerate(pairwise([*node.attribute("ngram_counts"), len(pool)]), 1):
        grams = pool[slice(*ends)].reshape(-1, n)
        found = [
            _occurrences(rows, grams, step)
            for step in steps[: 1 if n == 1 else None]
            if n in lengths
        ]
        counts.append(
            chain(
                "add", found or [constant(0, np.float32).broadcast_to((rows.shape[0], len(grams)))]
            )
        )
    y, weights = concatenate(counts, 1), np.array(node.attribute("weights") or 1)
    is_counted, is_weighted = node.choice("mode", {"TF": (1, 0), "IDF": (0, 1), "TFIDF": (1, 1)})
    y = (y if is_counted else apply("minimum", y, 1)) * (weights if is_weighted else 1)
    zeros = constant(0, np.float32).broadcast_to((max(places) + 1, rows.shape[0]))
    y = scatter(zeros, constant(places, INDEX).unsqueeze(1), y.transpose(1, 0), "add")
    return y.transpose(1, 0).reshape(*x.shape[:-1], y.shape[0])


def _table(node: Node, name: str) -> Array:
    given = node.attribute(name, [])
    return np.asarray(
        onnx.numpy_helper.to_array(given) if isinstance(given, onnx.TensorProto) else given
    )


def _successors(node: Node) -> tuple[Array, int]:
    """[place, whether its test holds], and the depth. Leaves follow the nodes, and stay put."""
    count, leaves = len(_table(node, "nodes_modes")), len(_table(node, "leaf_targetids"))
    sides = [
        _table(node, f"nodes_{x}nodeids") + count * _table(node, f"nodes_{x}leafs")
        for x in ("false", "true")
    ]
    following = np.stack([np.append(side, count + np.arange(leaves)) for side in sides], 1)
    reached = _table(node, "tree_roots")
    for depth in range(count + 1):
        if reached.min() >= count:
            return following, depth
        reached = np.unique(following[reached])
    raise CompileError("one of its trees has a cycle")


def _members(node: Node) -> Array:
    """[node, member], filled up with NaN."""
    values, modes = _table(node, "membership_values"), _table(node, "nodes_modes")
    sets = np.split(values, np.flatnonzero(np.isnan(values)) + 1)
    table = np.full((len(modes), max(1, *map(len, sets))), np.nan)
    for place, members in zip(np.flatnonzero(modes == _MEMBER), sets, strict=False):
        table[place, : len(members)] = members
    return table


def _leaves(node: Node) -> Tensor:
    """[row, tree]. All rows go down all trees together, a level at a time."""
    x, modes, roots = node[0], _table(node, "nodes_modes"), _table(node, "tree_roots")
    (following, depth), features = _successors(node), _table(node, "nodes_featureids")
    if features.min() < 0 or is_at_least(int(features.max()), x.shape[1]):
        raise CompileError(f"its trees read features that a row of {x.shape[1]} lacks")
    require_at_least(
        x.shape[1], int(features.max()) + 1, "so that it has each feature of the trees"
    )
    if_missing = modes == _NOT_EQUAL
    if_missing[np.flatnonzero(_table(node, "nodes_missing_value_tracks_true"))] = True

    def descend(at: Tensor, _: Tensor) -> list[Tensor]:
        def own(table: Array) -> Tensor:
            return take(constant(table), 0, at)

        value = gather(x, [1], own(features).unsqueeze(2), batches=1)
        split = own(_table(node, "nodes_splits")).astype(x.dtype)
        orders = value < split, value.equals(split), value > split, value.differs(value)
        tests = zip(orders, [*_IS_TRUE_IF[modes].T, if_missing], strict=True)
        is_member = own(_members(node).astype(x.dtype)).equals(value.unsqueeze(2))
        holds = chain("or", (order & own(table) for order, table in tests))
        holds |= is_member.reduce("maximum", [2]).with_axis(2)
        return [where(holds, own(following[:, 1]), own(following[:, 0]))]

    starts = constant(roots, INDEX).broadcast_to((x.shape[0], len(roots)))
    return scan(descend, [starts], [iota([depth], 0)])[0] - len(modes)


@rule("ai.onnx.ml.TreeEnsemble")
def _tree_ensemble(node: Node) -> Tensor:
    node.ignore("nodes_hitrates")
    leaves, how = _leaves(node), node.attribute("aggregate_function")
    targets, weights = (
        take(constant(_table(node, f"leaf_{name}")), 0, leaves).unsqueeze(1)
        for name in ("targetids", "weights")
    )
    name, weights = ("add", "add", "minimum", "maximum")[how], weights.widened()
    is_own = targets.equals(iota([node.attribute("n_targets"), 1], 0))
    y = where(is_own, weights, identity(name, weights.dtype)).reduce(name, [2])
    y = where(is_own.reduce("maximum", [2]), y if how else y / leaves.shape[1], 0).with_axis(2)
    transform = node.choice("post_transform", {0: "Identity", 1: "Softmax", 2: "Sigmoid"})
    return node.standard(transform, y)[0].astype(node[0].dtype)
