"""Two processes on the loopback interface, against one in eager mode."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
FROZEN = """
import sys, torch, torch.distributed as dist
from torch.distributed import _functional_collectives as collectives
from ongrain.compiler.frontends.pytorch import history
sys.path.insert(0, sys.argv[1])
import two_processes as example

dist.init_process_group("gloo")
mesh, rank = example.init_device_mesh("cpu", (2,)), dist.get_rank()
example.COMPILE["options"]["freeze"] = True
torch.manual_seed(0)
torch.set_grad_enabled(False)
alone, x = torch.nn.Sequential(example.Block()), torch.randn(3, 5, example.WIDTH)
for strategy in example.tp, example.fsdp:
    run = strategy(example.copy.deepcopy(alone), mesh)
    for _ in range(3):
        torch.testing.assert_close(run(x), alone(x))

def exchange(x):
    columns = collectives.all_gather_tensor(x.T * 2, 1, mesh)
    rows = collectives.reduce_scatter_tensor(columns.sin(), "sum", 0, mesh)
    dist.all_reduce(x)
    return rows.T + 1, collectives.all_to_all_single(x * 3, None, None, mesh) + 1

ours, theirs = (torch.arange(24.0).view(4, 6) + 100 * rank for _ in "ab")
found = torch.compile(exchange, fullgraph=True, **example.COMPILE)(ours)
torch.testing.assert_close((found, ours), (exchange(theirs), theirs))
assert not any(each.fallbacks for each in history())
dist.destroy_process_group()
"""


def torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command = [*launcher, "--standalone", "--local-addr", "127.0.0.1", *arguments]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(
        command, env=os.environ | loopback, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr[-6000:]
    return done.stdout


def test_the_example_has_the_losses_of_one_process():
    assert torchrun(EXAMPLES / "two_processes.py").count("on one process") == 9


def test_frozen_shards_and_a_functions_own_collectives(tmp_path):
    (script := tmp_path / "serve.py").write_text(FROZEN)
    torchrun(script, EXAMPLES)
