"""Trains a small transformer on two processes, and then serves it.

    torchrun --standalone --nproc-per-node 2 examples/two_processes.py [ddp] [fsdp] [tp]

Each process also trains the whole model alone, in eager mode, and checks that the losses agree.
"""

import argparse
import copy
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional as F

WIDTH, HEAD, BATCH, LENGTH, STEPS = 32, 8, 4, 6, 3
COMPILE = {"backend": "ongrain", "options": {"fallback": False}}


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.query, self.key, self.value, self.out = (
            nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4)
        )
        self.up, self.down = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(3 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        normed, layers = self.norm(x), (self.query, self.key, self.value)
        heads = [layer(normed).unflatten(-1, (-1, HEAD)).transpose(1, 2) for layer in layers]
        mixed = F.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(x)))


def ddp(model: nn.Sequential, _: DeviceMesh) -> Callable[[Tensor], Tensor]:
    """Each process has all the weights, and its share of the batch."""
    return torch.compile(nn.parallel.DistributedDataParallel(model), **COMPILE)


def fsdp(model: nn.Sequential, mesh: DeviceMesh) -> Callable[[Tensor], Tensor]:
    """Each has a share of both. A block's weights are gathered just before its program runs."""
    for block in model:
        block.compile(**COMPILE)
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def tp(model: nn.Sequential, mesh: DeviceMesh) -> Callable[[Tensor], Tensor]:
    """Each has the whole batch, and its share of the heads and of the hidden features."""
    plan = {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
    for block in model:
        parallelize_module(
            block, mesh, plan | {"out": RowwiseParallel(), "down": RowwiseParallel()}
        )
    return torch.compile(model, **COMPILE)


STRATEGIES = {"ddp": ddp, "fsdp": fsdp, "tp": tp}


def train_and_serve(name: str, mesh: DeviceMesh) -> None:
    torch.manual_seed(0)
    alone = nn.Sequential(Block(), Block())
    x, wanted = torch.randn(2, BATCH, LENGTH, WIDTH)
    shared = copy.deepcopy(alone)
    run = STRATEGIES[name](shared, mesh)
    mine = slice(None) if name == "tp" else slice(dist.get_rank(), None, mesh.size())
    theirs, ours = (torch.optim.AdamW(each.parameters(), foreach=False) for each in (alone, shared))
    update = torch.compile(ours.step, **COMPILE)
    for step in range(STEPS):
        expected, loss = F.mse_loss(alone(x), wanted), F.mse_loss(run(x[mine]), wanted[mine])
        for each, apply, optimizer in (expected, theirs.step, theirs), (loss, update, ours):
            each.backward()
            apply()
            optimizer.zero_grad()
        dist.all_reduce(mean := loss.detach() / mesh.size())
        torch.testing.assert_close(mean, expected.detach(), rtol=1e-4, atol=0)
        if dist.get_rank() == 0:
            print(f"{name}, step {step}: loss {mean:.6f}, and {expected:.6f} on one process")
    with torch.no_grad():
        torch.testing.assert_close(run(x[mine]), alone(x[mine]), rtol=1e-3, atol=1e-3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("strategies", nargs="*", default=STRATEGIES, help=", ".join(STRATEGIES))
    names = parser.parse_args().strategies
    if unknown := set(names).difference(STRATEGIES):
        parser.error(f"there is no strategy {min(unknown)!r}")
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for name in names:
        torch.compiler.reset()
        train_and_serve(name, mesh)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
