"""Slices of PyTorch's OpInfo samples against eager mode. opinfo/sweep.py runs them all."""

import pytest

from .opinfo.modes import MODES

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")

pytestmark = pytest.mark.filterwarnings("ignore")

SLICES = 40
"""The quick test takes one op in so many, and another set of them in each mode."""


def verdicts_on(mode, ops, depth=1, traces=False):
    from .opinfo.batches import batches_of, families_of, judge
    from .opinfo.cases import cases_of

    families = [each for op in ops for each in families_of(cases_of(mode, op)[:depth], edges=False)]
    found = [judge(batch, traces) for batch in batches_of(families)]
    return {name: verdict for verdicts in found for name, verdict in verdicts.items()}


def assert_right(verdicts):
    assert any(verdict.kind == "right" for verdict in verdicts.values())
    assert not {name: each for name, each in verdicts.items() if each.kind in ("wrong", "error")}


def all_ops():
    """Imported late, since that takes seconds."""
    from .opinfo.cases import OPS

    return list(OPS)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.sweep
def test_a_slice(mode):
    assert_right(verdicts_on(mode, all_ops()[MODES.index(mode) :: SLICES]))


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_a_sample_of_every_op_as_dynamo_traces_it(mode):
    assert_right(verdicts_on(mode, all_ops(), traces=True))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["float32+symbolic", "float32+backward+symbolic"])
def test_a_slice_with_symbolic_sizes(mode):
    assert_right(verdicts_on(mode, all_ops()[len(mode) % SLICES :: SLICES], traces=True))


@pytest.mark.parametrize(
    ("op", "theirs", "ours"),
    [
        ("nn.functional.relu", "relu", torch.abs),
        ("nn.functional.dropout", "dropout", lambda tensor, *_: tensor.clone()),
    ],
    ids=["values", "aliasing"],
)
def test_a_planted_fault_is_found(op, theirs, ours, monkeypatch):
    from ongrain.compiler.frontends.pytorch import eager_kernels

    monkeypatch.setitem(eager_kernels._KERNELS, getattr(torch.ops.aten, theirs).default, ours)
    assert any(each.kind == "wrong" for each in verdicts_on("float32", [op], depth=4).values())
