"""examples/serve.py, around a model that only looks its tokens up."""

import numpy as np
import pytest

import ongrain

IDS, ROWS = "tensor<?x?xi64>", "tensor<?x?x4xf32>"
TABLE = np.arange(12, dtype=np.float32).reshape(3, 4) ** 2
LOOK_UP = f"""\
func.func @main(%input_ids: {IDS}, %attention_mask: {IDS}, %token_type_ids: {IDS},
                %table: tensor<3x4xf32>) -> {ROWS} {{
  %rows = "stablehlo.gather"(%table, %input_ids) {{slice_sizes = array<i64: 1, 4>,
    dimension_numbers = #stablehlo.gather<offset_dims = [2], collapsed_slice_dims = [0],
                                          start_index_map = [0], index_vector_dim = 2>
  }} : (tensor<3x4xf32>, {IDS}) -> {ROWS}
  return %rows : {ROWS}
}}
"""


@pytest.fixture(scope="module")
def client():
    tokenizers = pytest.importorskip("tokenizers")
    testing = pytest.importorskip("fastapi.testclient")
    from ongrain.examples.serve import create_app

    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1, "b": 2}, "?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    dims = dict.fromkeys(range(3), (ongrain.Dim("batch"), ongrain.Dim("length")))
    program = ongrain.compile(LOOK_UP, "cpu", constants={"table": TABLE}, dynamic_shapes=dims)
    return testing.TestClient(create_app(program, tokenizer))


def test_texts_of_any_lengths(client):
    for texts in ["b"], ["a b b", "b"], ["a " * 300, "b a", "c"]:
        expected = [TABLE[["cab".index(word) for word in text.split()]].mean(0) for text in texts]
        found = client.post("/embed", json={"texts": texts}).json()["embeddings"]
        np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b'{"texts": ["a"', 422),
        (b'{"texts": []}', 422),
        (b'{"texts": [" "]}', 422),
        (b'{"texts": [NaN]}', 422),
        (b'{"texts": ["\\ud800"]}', 422),
        (b'{"texts": ["%s"]}' % (b"a " * 513), 422),
        (b'{"texts": ["%s"]}' % (b"a" * 70_000), 413),
        (iter([b'{"texts": ["a"]}']), 411),
    ],
    ids=range(8),
)
def test_a_bad_request_is_refused(client, body, status):
    headers = {"content-type": "application/json"}
    assert client.post("/embed", content=body, headers=headers).status_code == status
