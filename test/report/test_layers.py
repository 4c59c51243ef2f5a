"""Each op of a kernel has the name that its model has for it."""

import jax
import numpy as np
import onnx
import pytest
import torch

import ongrain
from ongrain.compiler.frontends.pytorch import history
from ongrain.tools.cli import main


def layers_of(report):
    for kernel in report.kernels:
        assert len(kernel.ops) == len(kernel.locations) == len(kernel.layers)
    return {layer for kernel in report.kernels for layer in kernel.layers}


def two_nodes():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 20]>
        g (float[70, 33] x, float[33, 45] w) => (float[70, 45] z) {
            y = MatMul(x, w)
            z = Tanh(y)
        }""")
    for node in model.graph.node:
        node.name = f"/encoder/layer.3/{node.op_type}"
    return model


def test_onnx_nodes():
    report = ongrain.compile(two_nodes(), "cpu").report
    assert layers_of(report) == {"/encoder/layer.3/MatMul", "/encoder/layer.3/Tanh"}
    assert report.kernels[0].locations[-1].endswith("node '/encoder/layer.3/Tanh'")


def test_bench_opens_with_the_layers(tmp_path, capsys):
    onnx.save(two_nodes(), path := tmp_path / "m.onnx")
    assert main(["bench", str(path), "--target", "cpu"]) == 0
    costliest = capsys.readouterr().out.partition("launches")[0]
    assert "70x45" in costliest
    assert "/encoder/layer.3/MatMul" in costliest


class Blocks(torch.nn.Module):
    def __init__(self):
        super().__init__()
        sizes = (33, 45), (45, 20)
        self.blocks = torch.nn.ModuleList(torch.nn.Sequential(torch.nn.Linear(*x)) for x in sizes)

    def forward(self, x):
        return self.blocks[1](self.blocks[0](x))


@pytest.mark.parametrize("way", ["export", "dynamo"])
def test_pytorch_modules(way):
    module, x = Blocks(), torch.randn(700, 33)
    if way == "dynamo":
        with torch.no_grad():
            torch.compile(module, backend="ongrain")(x)
        [report] = history()[-1].reports
    else:
        report = ongrain.compile(module, "cpu", [x]).report
    assert layers_of(report) == {"blocks.0.0", "blocks.1.0"}


def test_jax_name_stacks():
    def function(x):
        with jax.named_scope("mixer"):
            return jax.numpy.tanh(x)

    program = ongrain.compile(jax.jit(function).lower(np.ones((7, 9), np.float32)), "cpu")
    [layer] = layers_of(program.report)
    assert layer.endswith("mixer/tanh")
