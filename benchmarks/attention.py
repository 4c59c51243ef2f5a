"""Times attention on the CPU in f32, beside PyTorch's fused kernel in the same run.

python -m ongrain.benchmarks.attention [NAME...]
"""

import sys
from collections.abc import Sequence
from functools import partial
from statistics import geometric_mean, median
from typing import NamedTuple

import torch

from ..compiler.api import compile
from ..compiler.runtime.pool import available_threads
from ..tools.tables import print_table
from .turns import fastest_call, take_turns

_ROUNDS, _BURST_SECONDS, _REST_SECONDS = 7, 0.1, 0.05


class Case(NamedTuple):
    batch: int
    heads: int
    queries: int
    keys: int
    width: int
    key_heads: int | None = None
    mask: str = ""
    """`causal` by the flag, or `tensor` for the same mask as booleans."""
    heads_inside: bool = False
    """Whether each token's heads lie together, as a projection leaves them."""


CASES = {
    "short": Case(4, 12, 128, 128, 64),
    "image": Case(1, 12, 197, 197, 64, heads_inside=True),
    "narrow": Case(1, 8, 1024, 1024, 40),
    "wide": Case(1, 8, 1024, 1024, 128),
    "speech": Case(1, 6, 1500, 1500, 64, heads_inside=True),
    "long": Case(1, 4, 3000, 3000, 64),
    "causal": Case(1, 4, 2048, 2048, 64, mask="causal"),
    "causal_grouped": Case(1, 9, 700, 700, 64, 3, "causal", heads_inside=True),
    "mask_tensor": Case(2, 8, 600, 600, 80, mask="tensor"),
    "decoding": Case(1, 9, 1, 2000, 64, 3),
}


class _Attention(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, case: Case) -> None:
        super().__init__()
        self.case = case

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        case, order = self.case, (0, 2, 1, 3) if self.case.heads_inside else (0, 1, 2, 3)
        heads = (tensor.permute(order) for tensor in tensors[:3])
        options = {"is_causal": case.mask == "causal", "enable_gqa": bool(case.key_heads)}
        result = torch.nn.functional.scaled_dot_product_attention(*heads, *tensors[3:], **options)
        return result.permute(order)


def _inputs(case: Case) -> list[torch.Tensor]:
    of_keys = case.key_heads or case.heads, case.keys
    sizes = (x[:: -1 if case.heads_inside else 1] for x in (case[1:3], of_keys, of_keys))
    tensors = [torch.randn(case.batch, *size, case.width) for size in sizes]
    mask = torch.ones(case.batch, 1, case.queries, case.keys, dtype=torch.bool).tril()
    return [*tensors, mask] if case.mask == "tensor" else tensors


def measure(case: Case) -> tuple[float, float, int]:
    """The median over rounds of the fastest call, ours and PyTorch's; and our working bytes."""
    module, inputs = _Attention(case), _inputs(case)
    program = compile(module, "cpu", inputs)
    calls = {"ongrain": partial(program, *inputs), "torch": partial(module.forward, *inputs)}
    torch.testing.assert_close(calls["ongrain"](), calls["torch"](), rtol=1e-4, atol=1e-5)
    rounds = {who: partial(fastest_call, call, _BURST_SECONDS, 2) for who, call in calls.items()}
    times = take_turns(rounds, _ROUNDS, _REST_SECONDS)
    scratch = max(kernel.shared_bytes for kernel in program.kernels) * available_threads()
    return median(times["ongrain"]), median(times["torch"]), program.report.temp_bytes + scratch


def main(names: Sequence[str]) -> None:
    if not set(names) <= set(CASES):
        sys.exit(f"the cases are {', '.join(CASES)}")
    torch.set_num_threads(available_threads())
    rows, ratios = [], []
    for name in names or CASES:
        ours, theirs, held = measure(CASES[name])
        ratios.append(theirs / ours)
        rows.append(
            [name, *(f"{x:.2f}" for x in (ours * 1e3, theirs * 1e3, ratios[-1], held / 2**20))]
        )
    print_table(["<", "ms", "PyTorch ms", "speedup", "MiB"], rows)
    print(f"The geometric mean is {geometric_mean(ratios):.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
