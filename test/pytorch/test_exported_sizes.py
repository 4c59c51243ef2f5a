"""Modules and exported programs whose sizes stay symbolic."""

import pytest

import ongrain
from ongrain.errors import StaticSizeError

torch = pytest.importorskip("torch")
nn, F, TorchDim = torch.nn, torch.nn.functional, torch.export.Dim


def module_of(function):
    return type("Function", (nn.Module,), {"forward": staticmethod(function)})()


def assert_runs(program, function, *shapes):
    inputs = [torch.randn(shape) for shape in shapes]
    torch.testing.assert_close(program(*inputs), function(*inputs), rtol=1e-4, atol=1e-4)


def step(x, cache, mask):
    keys = torch.cat([cache, x], 1)
    return (x @ keys.mT + mask[:, None]).softmax(-1).transpose(0, 1).contiguous(), keys


def test_a_module_runs_at_every_size_that_its_dims_allow():
    batch, new, past = ongrain.Dim("batch"), ongrain.Dim("new", min=1), TorchDim("past", max=40)
    program = ongrain.compile(
        module_of(step),
        "cpu",
        [torch.ones(1, 3, 4), torch.ones(1, 0, 4), torch.ones(1, 3)],
        dynamic_shapes={
            "x": {0: batch, 1: new},
            1: (batch, past, None),
            "mask": {0: batch, 1: new + ongrain.Dim("past")},
        },
    )
    assert program.outputs[0].shape == (new, batch, new + ongrain.Dim("past"))
    for b, n, p in (1, 1, 0), (1, 5, 0), (3, 1, 9), (2, 17, 40):
        assert_runs(program, step, (b, n, 4), (b, p, 4), (b, p + n))
    with pytest.raises(ongrain.RunError, match="past is at most 40"):
        assert_runs(program, step, (1, 2, 4), (1, 41, 4), (1, 43))


def test_dims_may_be_nested_as_the_arguments_are():
    module = module_of(lambda pair, scale: pair["a"].sum(0) * scale + pair["b"][1])
    pair = {"a": torch.ones(4, 3), "b": [torch.ones(2), torch.ones(3)]}
    shapes = {"a": {0: TorchDim.DYNAMIC}, "b": [None, None]}, None
    program = ongrain.compile(module, "cpu", [pair, 2], dynamic_shapes=shapes)
    assert_runs(program, lambda a, _, b: a.sum(0) * 2 + b, (7, 3), (2,), (3,))


def test_the_modules_own_branch_on_a_size_of_1_is_kept():
    def function(x):
        return x * 2 if x.shape[0] > 1 else -x

    program = ongrain.compile(module_of(function), "cpu", [torch.ones(3)], dynamic_shapes=[["n"]])
    assert_runs(program, function, (2,))
    with pytest.raises(ongrain.RunError, match="n is at least 2"):
        program(torch.ones(1))


def by_remainder(x, y):
    return (x + 1 if x.shape[0] % 3 == 1 else x - 1) * y.sum()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    examples, shapes = (torch.ones(7), torch.ones(4)), [{0: TorchDim.DYNAMIC}] * 2
    program = torch.export.export(module_of(by_remainder), examples, dynamic_shapes=shapes)
    torch.export.save(program, path := tmp_path_factory.mktemp("exported") / "branch.pt2")
    return path


def test_a_file_stays_symbolic_within_its_guards(saved):
    program = ongrain.compile(saved, "cpu")
    for count, other in (4, 1), (31, 9):
        assert_runs(program, by_remainder, (count,), (other,))
    with pytest.raises(ongrain.RunError, match="argument 'x'"):
        program(torch.ones(8), torch.ones(4))


def test_an_example_fixes_the_sizes_that_are_not_named(saved):
    examples = [torch.ones(10), torch.ones(5)]
    program = ongrain.compile(saved, "cpu", examples, dynamic_shapes={"y": {0: "n"}})
    assert [each.shape for each in program.inputs] == [(10,), (ongrain.Dim("n"),)]
    assert_runs(program, by_remainder, (10,), (3,))


def test_an_example_must_keep_to_the_guards(saved):
    with pytest.raises(ongrain.CompileError, match="when the model was exported"):
        ongrain.compile(saved, "cpu", [torch.ones(8), torch.ones(5)])


class Resized(nn.Module):
    def forward(self, x):
        return F.interpolate(x[None, None], size=3, mode="linear")


@pytest.mark.parametrize(
    ("module", "error", "message"),
    [
        (
            Resized(),
            StaticSizeError,
            r"test_exported_sizes.py:\d+:1: .*upsample_linear1d.* in the place of n",
        ),
        (
            module_of(lambda x: x + torch.ones(5)),
            ongrain.CompileError,
            "axis 0 of argument 'x'.* at 5",
        ),
    ],
)
def test_a_size_that_cannot_vary(module, error, message):
    with pytest.raises(error, match=message):
        ongrain.compile(module, "cpu", [torch.ones(5)], dynamic_shapes=[["n"]])
