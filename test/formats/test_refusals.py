"""A refusal names every blocker, and its way out works."""

import re

import numpy as np
import pytest

import ongrain

from .test_onnx import backend, model, normal

BLOCKED = model(
    20,
    """(float[4] x, int64[1] size) => (float[?] y) {
        a = Neg(x)
        noise = LpNormalization<p=3>(a)
        b = Add(a, noise)
        shaped = ReduceSum(b, size)
        places = ImageDecoder(b)
        mine = local.Mine(places)
        more = ImageDecoder(mine)
        c = Cast<to=1>(more)
        y = Mul(c, shaped)
    }""",
)


def refusal(source, **options):
    with pytest.raises(ongrain.CompileError) as caught:
        ongrain.compile(source, target="cpu", **options)
    return str(caught.value)


def test_every_blocker_of_an_onnx_model_is_listed():
    message = refusal(BLOCKED)
    for line in (
        "5 ops are refused",
        r"1 x LpNormalization: p=3 .*\n +at 'noise'",
        r"1 x ReduceSum: it needs to know the data of 'size' .*\n +at 'shaped'",
        r"2 x ImageDecoder: .*\n +at 'places', 'more'",
        r"1 x Mine: .*\n +at 'mine'",
    ):
        assert re.search(line, message), message


def test_the_parts_that_a_refusal_names_compile():
    message, x = refusal(BLOCKED), normal(4)
    [names] = re.findall(r"inputs=\{(.*?)\}", message)
    given = dict.fromkeys(re.findall("'(.*?)'", names), np.arange(4))
    given["shaped"] = shaped = normal(4) + 1
    rest = backend.part_of(BLOCKED, inputs=given)
    [y] = backend.prepare(rest).run(given)
    np.testing.assert_array_equal(y, np.arange(4, dtype="f4") * shaped)
    assert "outputs=['a']" in message
    np.testing.assert_array_equal(ongrain.compile(backend.part_of(BLOCKED, outputs=["a"]))(x), -x)


def test_a_part_keeps_what_its_subgraphs_read_and_a_node_with_two_results():
    proto = model(
        17,
        """(float[4] x, bool flag) => (float[2] y) {
            a, b = Split(x)
            c = Neg(b)
            y = If(flag) <
                then_branch = t () => (float[2] u) { u = Add(a, c) },
                else_branch = e () => (float[2] v) { v = Sub(a, c) }
            >
        }""",
    )
    x, a = normal(4), np.float32([10, 20])
    program = ongrain.compile(backend.part_of(proto, inputs={"a": a}), target="cpu")
    np.testing.assert_array_equal(program(x, np.array(True), a), a - x[2:])
    with pytest.raises(ongrain.CompileError, match="no tensor named 'z'"):
        backend.part_of(proto, outputs=["z"])


def test_every_blocker_of_a_module_is_listed():
    torch = pytest.importorskip("torch")

    class Solves(torch.nn.Module):
        def forward(self, x):
            y = torch.linalg.qr(x).Q
            return torch.linalg.qr(y).Q + torch.linalg.eigvalsh(x) + x.unique(dim=0).sum()

    message = refusal(Solves(), example_inputs=[torch.eye(3)])
    assert re.search(r"2 x aten.linalg_qr.*\n +at .*py:\d+:1, .*py:\d+:1\n", message), message
    assert "1 x aten._linalg_eigh" in message and "1 x aten.unique_dim" in message
    assert "aten.sum" not in message


def test_every_blocker_of_stablehlo_is_listed():
    source = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %0 = "stablehlo.collective_permute"(%x) {source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<4xf32>) -> tensor<4xf32>
      %1 = "stablehlo.collective_permute"(%0) {source_target_pairs = dense<[[1, 0]]> : tensor<1x2xi64>} : (tensor<4xf32>) -> tensor<4xf32>
      %2 = "stablehlo.collective_broadcast"(%1) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<4xf32>) -> tensor<4xf32>
      return %2 : tensor<4xf32>
    }"""  # noqa: E501
    message = refusal(source)
    assert "2 x stablehlo.collective_permute" in message
    assert "1 x stablehlo.collective_broadcast" in message
