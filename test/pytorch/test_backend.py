"""torch.compile(..., backend="ongrain"): strides, aliasing, shapes, freezing and fallbacks."""

import copy
import gc
import os
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
import weakref

import pytest

import ongrain
from ongrain.compiler.backends import libdevice
from ongrain.dialects.support.diagnostics import error_at
from ongrain.dialects.support.ops import nested_ops
from ongrain.errors import InternalError
from ongrain.passes.importing.check_limits import CheckLimits

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

from ongrain.compiler.frontends.pytorch import history, plan, shaped  # noqa: E402
from ongrain.compiler.runtime import runner  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:ongrain")


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="ongrain", dynamic=dynamic, options=options)


def numbered(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32).reshape(shape)


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, check_stride=True)


@pytest.fixture
def programs(monkeypatch):
    """Those that the back end compiles."""
    made = []

    def compile(*args, **options):
        made.append(ongrain.compile(*args, **options))
        return made[-1]

    monkeypatch.setattr(plan, "compile", compile)
    return made


@pytest.fixture
def no_copies(monkeypatch):
    monkeypatch.setattr(runner, "copy", lambda *_: pytest.fail("the runtime copied an array"))


@pytest.mark.slow
def test_the_entry_point_needs_no_import():
    script = """
import sys, torch
assert "ongrain" not in sys.modules
print(torch.compile(lambda x: x * 2 + 1, backend="ongrain")(torch.arange(3)).tolist())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[1, 3, 5]\n"


def test_inputs_keep_their_strides_and_outputs_have_eagers(no_copies):
    def function(last, window, row, rotated):
        joined = torch.cat([last + 1, last * 2], 1)
        return joined, window * row, rotated.sin(), (rotated + 1).contiguous(), row + 1

    inputs = (
        numbered(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
        numbered(7, 11)[1:6:2, 3:8],
        numbered(5).expand(3, 5),
        numbered(2, 3, 4).permute(1, 2, 0),
    )
    assert_same(compiled(function)(*inputs), function(*inputs))


def test_results_alias_as_in_eager():
    def function(x):
        y = x + 1
        return x[1:].t(), y, y.t()[::2], y[0].expand(2, 4), x + 1

    x = numbered(3, 4)
    found = compiled(function)(x)
    assert_same(found, function(x))
    owners = [each.untyped_storage().data_ptr() for each in found]
    assert owners[0] == x.data_ptr() and owners[1] == owners[2] == owners[3] != owners[4]


def test_a_raw_view_sees_eagers_memory():
    def function(x, tail):
        return x.roll(-1, 0).as_strided((5, 10), (4, 1)) + 1, tail.as_strided((3,), (2,), 1) * 2

    x = numbered(2, 5, 2, 5).contiguous(memory_format=torch.channels_last)
    for tail in numbered(12)[4:], numbered(8):
        assert_same(compiled(function)(x, tail), function(x, tail))


def swap(x, y):
    old = x.clone()
    x.copy_(y)
    y.copy_(old)


def through_views(x, y):
    x[1:, ::2].mul_(y[:2, 1:])
    y.t().add_(x)
    return x + y


@pytest.mark.parametrize(
    "function",
    [
        swap,
        through_views,
        lambda x, y: (x * 2, x.add_(y) * 3),
        lambda x, y: x.copy_(x.t() * 1),
        lambda x, y: (z := x + y, x.copy_(z))[0],
        lambda x, y: (z := x[0].clone(), x.zero_(), z * torch.rand(3))[-1],
    ],
)
def test_mutation(function):
    def run(function):
        torch.manual_seed(1)
        x, whole = numbered(3, 3), -numbered(4, 5)
        result = function(x, whole[1:, 1:4])
        x += 100  # Shows whether the result is x.
        return result, x, whole

    torch.testing.assert_close(run(compiled(function)), run(function))


def test_mutation_of_inputs_that_overlap():
    def function(x, y):
        x.add_(1)
        return y * 2

    ours, theirs = numbered(6), numbered(6)
    assert_same(compiled(function)(ours[:4], ours[2:]), function(theirs[:4], theirs[2:]))
    assert_same(ours, theirs)


@pytest.mark.parametrize("rows", [1, 3])
def test_an_append_to_a_cache_touches_only_its_rows(rows, programs, no_copies):
    def append(cache, positions, keys):
        cache[:, :, positions] = keys * 2

    cache, positions = numbered(1, 2, 512, 64), torch.arange(rows) + 7
    expected, keys = cache.clone(), -numbered(1, 2, rows, 64)
    append(expected, positions, keys)
    compiled(append)(cache, positions, keys)
    assert_same(cache, expected)

    with pytest.raises(ongrain.RunError, match="simulate"):
        compiled(append, target="cuda")(cache, positions, keys)
    given = {each.shape: each for each in (cache, positions, keys)}
    launches = programs[-1].simulate(*(given[each.shape] for each in programs[-1].inputs)).kernels
    assert sum(launch.global_bytes for launch in launches) < 4 * keys.nbytes


def test_training():
    def make():
        layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(), nn.Flatten()
        return nn.Sequential(*layers, nn.Linear(24, 3))

    def train(model, run):
        torch.manual_seed(2)
        x = torch.randn(5, 2, 4, 5, requires_grad=True)
        F.cross_entropy(run(x), torch.tensor([0, 2, 1, 1, 0])).backward()
        return x.grad, [each.grad for each in model.parameters()], list(model.buffers())

    ours = make()
    theirs = copy.deepcopy(ours)
    torch.testing.assert_close(train(ours, compiled(ours, fallback=False)), train(theirs, theirs))
    assert [each.kind for each in history()] == ["forward", "backward"]


def test_random_ops_use_torchs_generator():
    def function(x):
        noisy = F.dropout(x + torch.randn_like(x), 0.5) * torch.rand(4)
        return noisy + torch.multinomial(noisy.softmax(-1), 1)

    def run(function):
        torch.manual_seed(3)
        return function(numbered(3, 4)), function(numbered(3, 4)), torch.rand(2)

    assert_same(run(compiled(function, fallback=False)), run(function))


def test_new_shapes_are_cached_and_warned_about_once():
    def halves(x):
        return x.reshape(2, -1).sum(1) / x.shape[0]

    run = compiled(halves, dynamic=False)
    with pytest.warns(UserWarning, match="ongrain") as caught:
        for size in [*range(2, 16, 2)] * 2:
            assert_same(run(numbered(size)), halves(numbered(size)))
    assert len(history()) == 7
    [message] = [str(each.message) for each in caught if "ongrain" in str(each.message)]
    assert "halves has been compiled" in message
    assert "x changed from float32[10] with strides (1,) to float32[12]" in message


def test_gradients_with_dynamic_shapes():
    run = compiled(lambda x: (x.flatten()[1:] ** 2).mean(), dynamic=True)
    for shape in (2, 3), (4, 5):
        x = numbered(*shape).requires_grad_()
        run(x).backward()
        assert_same(x.grad, 2 * x.detach() / (x.numel() - 1))


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(96, 80)
        self.register_buffer("scale", torch.rand(80))
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return self.linear(x) * self.scale


@torch.no_grad()
def test_frozen_weights_are_constants_that_programs_share(programs):
    model = Scaled()
    run = compiled(model, freeze=True)
    for rows in 1, 24:
        x = torch.randn(rows, 96)
        assert_same(run(x), model(x))
    assert model.calls == 4
    assert [sorted(len(each.shape) for each in p.inputs) for p in programs] == [[0, 2]] * 2
    assert history()[-1].symbols
    first, second = (max(p._executable.constants, key=len) for p in programs)
    assert first is second and len(first) >= model.linear.weight.nbytes


@torch.no_grad()
def test_freezing_follows_the_module_and_its_changes():
    x, models = torch.randn(2, 96), [Scaled(), Scaled()]
    runs = [compiled(model, freeze=True) for model in models]

    def count_compiles():
        for model, run in zip(models, runs, strict=True):
            assert_same(run(x), model(x))
        return len(history())

    assert count_compiles() == count_compiles() == 2
    models[0].linear.weight.mul_(2)
    assert count_compiles() == 3
    for _ in range(3):
        models[1].scale += 1
        assert count_compiles() == 4

    weight = weakref.ref(models[1].linear.weight)
    del models[1], runs[1]
    gc.collect()
    assert weight() is None


def test_freezing_is_for_inference():
    model = nn.Linear(2, 3)
    with pytest.warns(UserWarning, match="freeze is ignored"):
        compiled(model, freeze=True)(torch.ones(4, 2)).sum().backward()
    assert_same(model.bias.grad, torch.full([3], 4.0))


def inverts(x):
    return torch.special.airy_ai(torch.special.airy_ai(x * 0.1).t() - 1) + x.t()


def test_an_op_that_cannot_be_compiled_runs_in_eager():
    run = compiled(inverts)
    with pytest.warns(UserWarning, match="aten.special_airy_ai.* runs in eager") as caught:
        for shape in (2, 3), (4, 3):
            assert_same(run(numbered(*shape)), inverts(numbered(*shape)))
    assert sum("ongrain" in str(each.message) for each in caught) == 1
    record = history()[-1]
    assert (record.function, len(record.reports)) == ("inverts", 3)
    assert record.reports[0].to_dict()["kernels"]
    assert {(each.op, each.location.line) for each in record.fallbacks} == {
        ("aten.special_airy_ai.default", inverts.__code__.co_firstlineno + 1)
    }


def test_without_fallback_it_is_an_error():
    with pytest.raises(
        ongrain.CompileError, match=r"test_backend.py:\d+:1: .*\n.*2 x aten.special_airy"
    ):
        compiled(inverts, fallback=False)(numbered(2, 3))


def test_a_graph_that_the_compiler_refuses_runs_in_eager(monkeypatch):
    def refuse(_, module):
        raise error_at(next(op for op in nested_ops(module.operation) if op.results), "too odd")

    monkeypatch.setattr(CheckLimits, "run", refuse)
    with pytest.warns(UserWarning, match=r"whole graph \(.*test_backend.py.*too odd"):
        assert_same(compiled(lambda x: x * 2, cache=False)(numbered(3)), numbered(3) * 2)


def test_a_broken_installation_is_an_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.pathfinder", None)
    libdevice._library.cache_clear()
    libdevice._excerpt.cache_clear()
    with pytest.raises(ongrain.CompileError, match="cannot find libdevice"):
        compiled(lambda x: x.tan(), target="cuda", cache=False)(numbered(3))


@pytest.mark.parametrize(("owner", "name"), [(CheckLimits, "run"), (plan, "import_nodes")])
def test_so_is_a_fault_of_ongrains(monkeypatch, tmp_path, owner, name):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(owner, name, lambda *_, **__: {}["planted"])
    with pytest.raises(InternalError, match="planted"):
        compiled(lambda x: x * 2, cache=False)(numbered(3))


@pytest.mark.parametrize("kind", [TimeoutError, RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize(("owner", "name"), [(shaped, "infer"), (torch.export, "export")])
def test_what_a_signals_handler_raises_is_not_caught(monkeypatch, kind, owner, name):
    raised, real, arrived = kind("from the handler"), getattr(owner, name), threading.Event()

    def handler(number, frame):
        arrived.set()
        raise raised

    def interrupted(*args, **kwargs):
        if not arrived.is_set():
            signal.raise_signal(signal.SIGUSR1)
            arrived.wait(60)
        return real(*args, **kwargs)

    def run():
        if owner is shaped:
            return compiled(lambda x: x.relu())(numbered(3))
        return ongrain.compile(nn.ReLU(), "cpu", [numbered(3)])(numbered(3))

    monkeypatch.setattr(owner, name, interrupted)
    earlier = signal.signal(signal.SIGUSR1, handler)
    try:
        with pytest.raises(kind) as caught:
            run()
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert caught.value is raised
    assert_same(run(), numbered(3))
    assert not any(each.fallbacks for each in history())


@torch.library.custom_op("ongrain_test::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    x.numpy()[:] += 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x + 1).unique(dim=0).sum() * x,
        lambda x: torch.fft.rfft(x + 1).tanh().abs() * 2,
        lambda x: (
            torch.cond(x.sum() > 3, lambda y: y.igamma(y + 1), lambda y: y.cos(), [x / 8]) + 1
        ),
        lambda x: (y := x * 2, bump(y), y + x)[-1],
    ],
)
def test_other_fallbacks(function):
    run = torch.compile(function, backend="ongrain", fullgraph=True)
    with warnings.catch_warnings(action="ignore"):
        assert_same(run(numbered(2, 4)), function(numbered(2, 4)))
    assert history()[-1].fallbacks and history()[-1].reports


def test_branches_and_loops():
    def function(x, limit):
        y = torch.cond(x.sum() > 0, lambda z: z.sin() + x, lambda z: z * -2, [x + 1])
        state = torch.zeros((), dtype=torch.int64), y
        return torch.while_loop(lambda n, _: n < limit, lambda n, z: (n + 1, z * 0.5 + x), state)

    run = torch.compile(function, backend="ongrain", fullgraph=True, options={"fallback": False})
    for inputs in (numbered(2, 3), torch.tensor(3)), (-numbered(2, 3), torch.tensor(0)):
        assert_same(run(*inputs), function(*inputs))


def test_a_float_that_changes_stops_recompiling():
    run = compiled(lambda x, scale: x * scale, fallback=False)
    for scale in 0.5, 1.5, 2.5, 3.5:
        assert_same(run(numbered(3), scale), numbered(3) * scale)
    assert len(history()) == 2


def test_options_reach_compile():
    compiled(lambda x: (x + 1).sin().cos(), fusion="off")(numbered(4))
    assert len(history()[-1].reports[0].kernels) == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"frozen": True}}, "unknown option 'frozen'"),
        ({"options": {"freeze": "yes"}}, "freeze cannot be 'yes'"),
        ({"options": {"fusion": "all"}}, "unknown fusion mode"),
        ({"options": {"donate": [0]}}, "the call decides donate"),
        ({"mode": "max-autotune"}, "is Inductor's"),
    ],
)
def test_wrong_options(settings, message):
    with pytest.raises(ongrain.CompileError, match=message):
        torch.compile(lambda x: x + 1, backend="ongrain", **settings)(numbered(2))


DISTRIBUTED = """
import copy, sys, torch, torch.distributed as dist
from torch import nn
rank = int(sys.argv[1])
dist.init_process_group("gloo", init_method=f"file://{sys.argv[2]}", rank=rank, world_size=2)
torch.manual_seed(0)
class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(2))
    def forward(self, x):
        self.calls += 1
        return x * 2
class Net(nn.Sequential):
    def forward(self, x):  # Dynamo would skip a frame of PyTorch's own.
        for layer in self:
            x = layer(x)
        return x
model = Net(nn.Linear(6, 600), nn.GELU(), nn.Linear(600, 600), Counting(), nn.Linear(600, 3))
alone, x = copy.deepcopy(model), torch.randn(2, 4, 6)
shared = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)
run = torch.compile(shared, backend="ongrain", options={"fallback": False})
for _ in range(2):
    run(x[rank]).square().mean().backward()
    alone(x).square().mean().backward()
for ours, theirs in zip(model.parameters(), alone.parameters()):
    torch.testing.assert_close(ours.grad, theirs.grad)
assert model[3].calls.tolist() == [2, 2]
from ongrain.compiler.frontends.pytorch import history
assert {each.kind for each in history()} == {"forward", "backward"}, history()
dist.destroy_process_group()
"""


@pytest.mark.slow
def test_two_processes_under_distributed_data_parallel(tmp_path):
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", DISTRIBUTED, str(rank), str(tmp_path / "store")],
            env=os.environ | loopback,
        )
        for rank in range(2)
    ]
    try:
        assert [each.wait(300) for each in ranks] == [0, 0]
    finally:
        for each in ranks:
            each.kill()
