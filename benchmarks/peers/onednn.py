"""oneDNN's products, by way of the copy of it in PyTorch."""

from collections.abc import Callable
from typing import Any

import torch

Linear = Callable[..., torch.Tensor]
"""Takes the left operand, and perhaps the name of an activation to fuse."""


def linear(weights: Any, threads: int, packed_for_rows: int = 0) -> Linear:
    """Multiplies by a NumPy matrix, which is packed once if the other's rows are given."""
    torch.set_num_threads(threads)
    matrix = torch.from_numpy(weights.T.copy())
    if packed_for_rows:
        matrix = torch.ops.mkldnn._reorder_linear_weight(matrix, packed_for_rows)

    def multiply(x: Any, activation: str = "none") -> torch.Tensor:
        left = torch.as_tensor(x)
        return torch.ops.mkldnn._linear_pointwise(left, matrix, None, activation, [], "")

    return multiply
