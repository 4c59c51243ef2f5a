"""ongrain.compile of modules, exported programs and .pt2 files."""

import numpy as np
import pytest

import ongrain

torch = pytest.importorskip("torch")
nn = torch.nn


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)
        self.register_buffer("offset", torch.rand(3), persistent=False)
        self.scale = torch.rand(3)

    def forward(self, x, gate, power=1):
        y = self.linear(x) * self.scale + self.offset
        return {"gated": (y * gate) ** power, "turned": y.t(), "nothing": None}


def expected(model, *inputs):
    return tuple(each.detach() for each in model(*inputs).values() if each is not None)


def test_a_module_keeps_the_weights_that_it_had():
    model, inputs = Gated(), (torch.randn(4, 5).t(), torch.rand(5, 1))
    program = ongrain.compile(model, example_inputs=[*inputs, 2])
    assert [(each.name, each.strides[0]) for each in program.inputs] == [("x", 1), ("gate", 1)]
    wanted = expected(model, *inputs, 2)
    model.linear.weight.data.zero_()
    torch.testing.assert_close(program(*inputs), wanted, check_stride=True)


def test_examples_by_name_and_from_numpy_with_a_constant():
    model, x, gate = Gated(), torch.randn(5, 4), torch.rand(3)
    examples = {"gate": gate.numpy(), "x": x.numpy()}
    program = ongrain.compile(model, "cpu", examples, constants={"gate": gate})
    np.testing.assert_allclose(program(x.numpy())[0], expected(model, x, gate)[0], atol=1e-6)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    model, rows = Gated(), torch.export.Dim("rows", max=16)
    examples = torch.randn(5, 4), torch.rand(5, 1)
    program = torch.export.export(model, examples, dynamic_shapes=[{0: rows}] * 2)
    torch.export.save(program, path := tmp_path_factory.mktemp("exported") / "gated.pt2")
    return model, path


def test_a_file_with_dynamic_shapes(saved):
    model, path = saved
    inputs = torch.randn(7, 4), torch.rand(7, 1)
    program = ongrain.compile(path, example_inputs=inputs)
    torch.testing.assert_close(program(*inputs), expected(model, *inputs))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(7, 4)], "has 1 arrays"),
        ([(7, 5), (7, 1)], "was exported for"),
        ([(7, 4), (6, 1)], "was exported for"),
        ([(17, 4), (17, 1)], "was exported for"),
    ],
)
def test_examples_that_do_not_fit(saved, shapes, message):
    with pytest.raises(ongrain.CompileError, match=message):
        ongrain.compile(saved[1], "cpu", shapes and [torch.ones(shape) for shape in shapes])


def test_a_program_that_was_decomposed_before():
    inputs = torch.randn(3, 4), torch.tensor([1, 0, 3])
    program = torch.export.export(nn.MultiMarginLoss(), inputs)
    program.run_decompositions()
    torch.testing.assert_close(ongrain.compile(program)(*inputs), nn.MultiMarginLoss()(*inputs))


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.total += x.sum(0)
        return x / self.total


def test_a_buffer_that_changes_is_a_donated_argument():
    model, x, total = Running(), torch.rand(2, 3), torch.zeros(3)
    program = ongrain.compile(torch.export.export(model, (x,)), "cpu")
    assert [each.name for each in program.outputs] == ["result0", "new_total"]
    for _ in range(2):
        result, total = program(x, total=total)
        torch.testing.assert_close((result, total), (model(x), model.total))


class Branching(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Airy(nn.Module):
    def forward(self, x):
        return torch.special.airy_ai(x)


@pytest.mark.parametrize(
    ("source", "examples", "message"),
    [
        (nn.ReLU(), None, "without examples"),
        (Branching(), torch.ones(2), r"test_exported.py:\d+:1: .*cannot trace this Branching"),
        (nn.ReLU(), torch.eye(2).to_sparse(), "example 0: torch.sparse_coo"),
        (nn.ReLU(), torch.empty(2, dtype=torch.uint4), "example 0: elements of torch.uint4"),
        (nn.Linear(2, 3, device="meta"), torch.ones(2, device="meta"), "'weight' is on the meta"),
        (Airy(), torch.ones(2), r"test_exported.py:\d+:1: error: aten.*airy_ai"),
        (nn.Dropout(), torch.ones(2), "random generator"),
        (torch.ones(2), None, "cannot compile a Tensor"),
        (b"PK\x03\x04 and no more", None, "is not named as one"),
    ],
)
def test_refusals(source, examples, message):
    with pytest.raises(ongrain.CompileError, match=message):
        ongrain.compile(source, "cpu", examples)
