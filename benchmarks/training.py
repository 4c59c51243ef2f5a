"""Times a training step of a small transformer on the CPU, beside eager mode in the same run.

python -m ongrain.benchmarks.training [NAME...]

A step is the forward pass, the loss and the backward pass. The optimizer is left out, since it
would be the same for both. Peak memory is counted over a step, beyond the weights: all that
PyTorch's allocator holds at once, and for ongrain also the arenas of both its programs.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from statistics import median
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..compiler.frontends.pytorch import clear_history, history
from ..compiler.runtime.pool import available_threads
from ..tools.tables import print_table
from .turns import fastest_call, take_turns

_ROUNDS, _BURST_SECONDS, _REST_SECONDS = 5, 0.3, 0.05


class Case(NamedTuple):
    batch: int = 1
    tokens: int = 1024
    width: int = 256
    heads: int = 4
    layers: int = 4
    vocabulary: int = 1000
    is_causal: bool = True
    is_written_out: bool = False
    """Whether attention is two products and a softmax, or PyTorch's op."""


CASES = {
    "decoder": Case(),
    "narrow": Case(batch=2, width=128, layers=2),
    "encoder": Case(is_causal=False),
    "written_out": Case(is_written_out=True),
}


class _Block(nn.Module):  # type: ignore[misc]
    def __init__(self, case: Case) -> None:
        super().__init__()
        self.case, width = case, case.width
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        projected = self.qkv(self.first_norm(x)).unflatten(-1, (3, self.case.heads, -1))
        mixed = self._attend(*projected.permute(2, 0, 3, 1, 4))
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.second_norm(x))))

    def _attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if not self.case.is_written_out:
            return F.scaled_dot_product_attention(query, key, value, is_causal=self.case.is_causal)
        scores = query @ key.mT * query.shape[-1] ** -0.5
        if self.case.is_causal:
            ahead = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1)
            scores = scores.masked_fill(ahead, -torch.inf)
        return scores.softmax(-1) @ value


class Transformer(nn.Module):  # type: ignore[misc]
    def __init__(self, case: Case) -> None:
        super().__init__()
        self.embedding = nn.Embedding(case.vocabulary, case.width)
        self.positions = nn.Parameter(torch.randn(case.tokens, case.width))
        self.blocks = nn.Sequential(*(_Block(case) for _ in range(case.layers)))
        self.head = nn.Sequential(nn.LayerNorm(case.width), nn.Linear(case.width, case.vocabulary))

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        logits = self.head(self.blocks(self.embedding(tokens) + self.positions))
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def steps_of(case: Case) -> dict[str, Callable[[], Sequence[Tensor]]]:
    """Ours and eager mode's. Each returns the gradients."""
    torch.manual_seed(0)
    torch.compiler.reset()
    model, data = Transformer(case), torch.randint(case.vocabulary, (2, case.batch, case.tokens))

    def step(loss_of: Callable[..., Tensor]) -> Sequence[Tensor]:
        return torch.autograd.grad(loss_of(*data), list(model.parameters()))  # type: ignore[no-any-return]

    compiled = torch.compile(model, backend="ongrain", options={"fallback": False})
    return {"ongrain": partial(step, compiled), "eager": partial(step, model)}


def peak_bytes(step: Callable[[], object]) -> int:
    """Of those that PyTorch allocates meanwhile."""
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    events = (x for x in profile.profiler.kineto_results.events() if x.name() == "[memory]")
    return max(
        accumulate((x.nbytes() for x in sorted(events, key=lambda x: x.start_ns())), initial=0)
    )


def measure(case: Case) -> list[float]:
    """The median over rounds of the fastest step, ours and eager mode's; and the peak bytes."""
    clear_history()
    steps = steps_of(case)
    torch.testing.assert_close(steps["ongrain"](), steps["eager"](), rtol=1e-3, atol=1e-5)
    rounds = {who: partial(fastest_call, step, _BURST_SECONDS, 2) for who, step in steps.items()}
    times = take_turns(rounds, _ROUNDS, _REST_SECONDS)
    arenas = sum(report.temp_bytes for each in history() for report in each.reports)
    peaks = peak_bytes(steps["ongrain"]) + arenas, peak_bytes(steps["eager"])
    return [*map(median, times.values()), *peaks]


def main(names: Sequence[str]) -> None:
    if not set(names) <= set(CASES):
        sys.exit(f"the cases are {', '.join(CASES)}")
    torch.set_num_threads(available_threads())
    rows = []
    for name in names or CASES:
        ours, theirs, *peaks = measure(CASES[name])
        figures = ours * 1e3, theirs * 1e3, theirs / ours, *(peak / 2**20 for peak in peaks)
        rows.append([name, *(f"{x:.2f}" for x in figures)])
    print_table(["<", "ms", "eager ms", "speedup", "MiB", "eager MiB"], rows)


if __name__ == "__main__":
    main(sys.argv[1:])
