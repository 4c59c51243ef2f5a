"""Frozen weights follow every way of changing them, and are not read while none has."""

import copy
from contextlib import nullcontext

import numpy as np
import pytest

torch = pytest.importorskip("torch")
nn = torch.nn

from ongrain.compiler.frontends.pytorch import freezing, history  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:ongrain")


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = nn.Linear(3, 2), nn.BatchNorm1d(2).eval()

    def forward(self, x):
        return self.norm(self.linear(x))


def freeze(model):
    """Returns what compares a call with eager's, on a copy, and counts the tensors still frozen."""
    run = torch.compile(model, backend="ongrain", options={"freeze": True})

    @torch.no_grad()
    def check(rows=4):
        x = torch.arange(rows * 3.0).reshape(rows, 3)
        torch.testing.assert_close(run(x), copy.deepcopy(model)(x))
        return sum("frozen" in each for each in history()[-1].inputs.values())

    return check


def fused_step(model):
    model(torch.randn(5, 3)).sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1, fused=True).step()


def training_pass(model):
    model.norm.train()(torch.randn(5, 2))
    model.norm.eval()


def one_element(array):
    array[1, 2] += 1


CHANGES = {
    "fused step": (fused_step, 6),
    "batch norm": (training_pass, 4),
    "data": (lambda model: one_element(model.linear.weight.data), 6),
    "numpy": (lambda model: one_element(model.linear.weight.detach().numpy()), 6),
    "dlpack": (lambda model: one_element(torch.from_dlpack(model.linear.weight.data)), 6),
    "new data": (lambda model: setattr(model.linear.bias, "data", torch.rand(2)), 6),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_that_pytorch_does_not_count(name):
    model, (change, still_frozen) = Normed(), CHANGES[name]
    check = freeze(model)
    assert check() == 6
    change(model)
    assert check() == still_frozen


def test_weights_made_in_inference_mode():
    with torch.inference_mode():
        check = freeze(model := Normed())
        assert check() == 6
        model.linear.weight.mul_(2)
        assert check() == 6


def test_each_graph_of_a_model_sees_a_change():
    check = freeze(model := nn.Sequential(nn.Linear(3, 2)))
    for _ in range(2):
        check(1), check(4)
        model[0].weight.data.mul_(2)


def from_numpy(weight):
    weight.data = torch.from_numpy(array := np.ones((2, 3), "f4"))
    return array


@pytest.mark.parametrize(
    ("lend", "is_frozen_first"),
    [
        (from_numpy, False),
        (lambda weight: weight.detach().numpy(), False),
        (lambda weight: weight.detach().numpy(), True),
        (lambda weight: torch.from_dlpack(weight.detach()), True),
        (lambda weight: weight.share_memory_().data, False),
    ],
)
def test_memory_that_others_can_write_is_an_argument(lend, is_frozen_first):
    check = freeze(model := nn.Sequential(nn.Linear(3, 2)))
    assert not is_frozen_first or check() == 2
    alias = lend(model[0].weight)
    for _ in range(2):
        assert check() == 1
        one_element(alias)


def test_much_of_such_memory_is_worth_a_warning():
    model = nn.Sequential(nn.Linear(3, 1 << 17)).share_memory()
    with pytest.warns(UserWarning, match="weight.* is not frozen.*clone"):
        assert freeze(model)() == 0


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("mode", [nullcontext, torch.inference_mode])
def test_weights_that_a_checkpoint_owns(tmp_path, mmap, mode):
    with mode():
        model = nn.Sequential(nn.Linear(3, 2))
        torch.save(model.state_dict(), tmp_path / "weights")
        model.load_state_dict(torch.load(tmp_path / "weights", mmap=mmap), assign=True)
        check = freeze(model)
        assert check() == 2
        one_element(model[0].weight.data)
        assert check() == 2


def test_weights_are_read_only_when_they_may_have_changed(monkeypatch):
    check, reads, key_of = freeze(model := Normed()), [], freezing.key_of
    check()
    monkeypatch.setattr(
        freezing, "key_of", lambda tensor: reads.append(tensor.shape) or key_of(tensor)
    )
    held = model.state_dict()
    check(), model(torch.ones(4, 3)), check()
    assert not reads
    del held
    model.linear.weight.detach().numpy().sum()
    assert check() == check() == 6
    assert len(reads) == len(history()) == 1
