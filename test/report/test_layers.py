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
    costliest = capsys.readouterr().out.partition("The roofline is measured")[0]
    assert "f32[70,33], f32[33,45] -> f32[70,45]" in costliest
    assert "/encoder/layer.3/MatMul" in costliest


class Blocks(torch.nn.Module):
    def __init__(self):
        super().__init__()
        sizes = (33, 45), (45, 20)
        self.blocks = torch.nn.ModuleList(torch.nn.Sequential(torch.nn.Linear(*x)) for x in sizes)

    def forward(self, x):
        return self.blocks[1](self.blocks[0](x))


@pytest.mark.parametrize("way", ["export", "symbolic", "dynamo"])
def test_pytorch_modules(way):
    module, x = Blocks(), torch.randn(700, 33)
    if way == "dynamo":
        with torch.no_grad():
            torch.compile(module, backend="ongrain")(x)
        [report] = history()[-1].reports
    else:
        dims = {0: {0: ongrain.Dim("n")}} if way == "symbolic" else None
        report = ongrain.compile(module, "cpu", [x], dynamic_shapes=dims).report
    assert not any("layout.view" in kernel.ops for kernel in report.kernels)
    assert layers_of(report) == {"blocks.0.0", "blocks.1.0"}


def test_jax_name_stacks():
    def function(x):
        with jax.named_scope("mixer"):
            return jax.numpy.tanh(x)

    program = ongrain.compile(jax.jit(function).lower(np.ones((7, 9), np.float32)), "cpu")
    [layer] = layers_of(program.report)
    assert layer.endswith("mixer/tanh")


def convolutions(channels, windows_and_inputs):
    """Each reads the result of the one that it names, and all are results."""
    lines, weights = [], []
    for n, (window, source) in enumerate(windows_and_inputs):
        values = np.random.default_rng(n).standard_normal((channels, channels, window, window), "f")
        weights.append(onnx.numpy_helper.from_array(values, f"w{n}"))
        lines.append(f"[conv{n}] y{n} = Conv<pads = {[window // 2] * 4}>({source}, w{n})")
    kind = f"float[1, {channels}, 20, 18]"
    results = ", ".join(f"{kind} y{n}" for n in range(len(lines)))
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 20]>
        g ({kind} x) => ({results}) {{ {" ".join(lines)} }}""")
    model.graph.initializer.extend(weights)
    return model


@pytest.mark.parametrize(
    ("channels", "layers"),
    [(48, [(3, "x"), (3, "y0")]), (8, [(3, "x"), (3, "y0")]), (8, [(1, "x"), (3, "y0"), (1, "x")])],
    ids=["winograd", "padding", "input"],
)
def test_a_layer_is_not_listed_for_what_another_shares_with_it(channels, layers):
    report = ongrain.compile(convolutions(channels, layers), "cpu:x86-64-v3", fusion="off").report
    listed = [set(kernel.layers) for kernel in report.kernels if kernel.multiply_adds]
    assert sorted(listed, key=min) == [{f"conv{n}"} for n in range(len(layers))]


@pytest.fixture(scope="module")
def look_up(tmp_path_factory):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 20]>
        g (int64[n] ids, int64[n] kinds, float[5] bias) => (float[n, 7] z) {
            table = Constant<value = float[3, 2] {0, 1, 2, 3, 4, 5}>()
            other = Constant<value = float[2, 5] {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}>()
            [words] x = Gather(table, ids)
            [types] y = Gather(other, kinds)
            [shift] s = Add(y, bias)
            [join] z = Concat<axis = 1>(x, s)
        }""")
    onnx.save(model, path := tmp_path_factory.mktemp("private") / "m.onnx")
    return ongrain.compile(path, "cpu")


def test_symbolic_ops_and_concats_have_their_own_names(look_up):
    assert layers_of(look_up.report) == {"words", "types", "shift", "join"}
    ops = {op for kernel in look_up.report.kernels for op in kernel.ops}
    assert "stablehlo.broadcast_in_dim" in ops and "layout.view" not in ops


@pytest.mark.parametrize(
    ("ids", "kinds", "node", "name"), [(3, 0, "words", "ids"), (0, 2, "types", "kinds")]
)
def test_a_failed_check_names_the_node_and_the_input(look_up, ids, kinds, node, name):
    with pytest.raises(ongrain.RunError) as failure:
        look_up(np.array([0, ids]), np.array([kinds, 1]), np.zeros(5, np.float32))
    notes = f"note: at m.onnx, node '{node}'", f"note: it depends on argument '{name}'"
    assert tuple(str(failure.value).splitlines()[1:]) == notes
