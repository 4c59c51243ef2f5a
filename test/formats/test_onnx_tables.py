"""ONNX's ops whose attributes are tables or formats, beyond what its node tests try."""

import numpy as np
import pytest

import ongrain
from ongrain.compiler.frontends.onnx.rules.packed import _FORMATS

from ..end_to_end.text import normal
from .test_onnx import onnx
from .test_onnx_shapes import assert_serves, graph

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", _FORMATS)
def test_packed_blocks_are_those_of_the_reference(name):
    from onnx.reference import ReferenceEvaluator

    elements, size, _ = _FORMATS[name]
    nodes = f'y = DequantizePacked<format="gguf:{name}", shape=[3,{2 * elements}]>(x)'
    proto = graph(f"uint8[{6 * size}] x", nodes, onnx.defs.onnx_opset_version())
    x = np.random.default_rng(size).integers(0, 256, 6 * size, np.uint8)
    with np.errstate(all="ignore"):
        [expected] = ReferenceEvaluator(proto).run(None, {"x": x})
    np.testing.assert_allclose(ongrain.compile(proto, "cpu")(x), expected, 1e-6, strict=True)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_n_grams_of_rows_of_any_length(mode):
    nodes = f"""y = TfIdfVectorizer<mode="{mode}", min_gram_length=1, max_gram_length=3,
        max_skip_count=2, ngram_counts=[0,2,6], ngram_indexes=[4,0,1,3,2],
        pool_int64s=[1,2, 0,1,2,2, 1,0,1], weights=[0.5,2.0,3.0,4.0,5.0]>(x)"""
    rows = ([np.random.default_rng(n).integers(0, 3, (2, n))] for n in (1, 4, 40))
    assert_serves(graph("int64[b,n] x", nodes), *rows)


@pytest.mark.parametrize("how", range(4))
def test_random_trees(how):
    """Three full trees of seven nodes, each with eight leaves."""
    random, own = np.random.default_rng(how), np.tile(np.arange(7), 3)
    is_last, tree = own >= 3, np.arange(21) // 7
    first = np.where(is_last, 8 * tree + 2 * (own - 3), 7 * tree + 2 * own + 1)
    lists = {
        "tree_roots": [0, 7, 14],
        "nodes_featureids": random.integers(0, 4, 21),
        "nodes_missing_value_tracks_true": random.integers(0, 2, 21),
        "nodes_truenodeids": first,
        "nodes_falsenodeids": first + 1,
        "nodes_trueleafs": is_last,
        "nodes_falseleafs": is_last,
        "leaf_targetids": random.integers(0, 3, 24),
    }
    tensors = {
        "nodes_modes": random.integers(0, 6, 21, np.uint8),
        "nodes_splits": normal(21).round(),
        "leaf_weights": normal(24),
    }
    given = {name: list(map(int, each)) for name, each in lists.items()}
    given |= {name: onnx.numpy_helper.from_array(each) for name, each in tensors.items()}
    given |= {"n_targets": 3, "aggregate_function": how}
    proto = graph("float[n,4] x", "y = Identity(x)")
    node = onnx.helper.make_node("TreeEnsemble", ["x"], ["y"], domain="ai.onnx.ml", **given)
    proto.graph.node[0].CopyFrom(node)
    proto.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 5))
    x = normal(200, 4).round()
    x[::7, 1] = np.nan
    assert_serves(proto, [x], [x[:1]])
