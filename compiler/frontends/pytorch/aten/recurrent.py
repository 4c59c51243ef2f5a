"""CUDA's fused cells for LSTMs and GRUs. A workspace holds what the gradient needs."""

import torch
from torch import Tensor

from .networks import widened
from .table import aten, decomposition


def _gates(products: Tensor, bias: Tensor | None) -> Tensor:
    return widened(products) if bias is None else widened(products) + bias


def _narrowed(like: Tensor, *results: Tensor | None) -> tuple[Tensor | None, ...]:
    return tuple(each if each is None else each.to(like.dtype).contiguous() for each in results)


@decomposition(aten._thnn_fused_lstm_cell)
def _lstm(
    of_input: Tensor,
    of_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor | None, ...]:
    gates = (_gates(of_input, input_bias) + _gates(of_hidden, hidden_bias)).chunk(4, 1)
    admit, keep, news, emit = (g.tanh() if at == 2 else g.sigmoid() for at, g in enumerate(gates))
    new_cell = keep * cell + admit * news
    workspace = torch.cat([admit, keep, news, emit], 1)
    return _narrowed(cell, emit * new_cell.tanh(), new_cell, workspace)


@decomposition(aten._thnn_fused_lstm_cell_backward_impl)
def _lstm_backward(
    of_hidden: Tensor | None,
    of_cell: Tensor | None,
    cell: Tensor,
    new_cell: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> tuple[Tensor | None, ...]:
    admit, keep, news, emit = widened(workspace).chunk(4, 1)
    shown = widened(new_cell).tanh()
    outer, inner = (torch.zeros_like(shown) if g is None else g for g in (of_hidden, of_cell))
    inner = inner + aten.tanh_backward(outer * emit, shown)
    parts = [
        aten.sigmoid_backward(inner * news, admit),
        aten.sigmoid_backward(inner * cell, keep),
        aten.tanh_backward(inner * admit, news),
        aten.sigmoid_backward(outer * shown, emit),
    ]
    of_gates = torch.cat(parts, 1)
    return _narrowed(cell, of_gates, inner * keep, of_gates.sum(0) if has_bias else None)


@decomposition(aten._thnn_fused_gru_cell)
def _gru(
    of_input: Tensor,
    of_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor | None, ...]:
    new, old = _gates(of_input, input_bias).chunk(3, 1), _gates(of_hidden, hidden_bias).chunk(3, 1)
    reset, keep = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
    news = (new[2] + reset * old[2]).tanh()
    workspace = torch.cat([reset, keep, news, widened(hidden), old[2]], 1)
    return _narrowed(hidden, news + keep * (hidden - news), workspace)


@decomposition(aten._thnn_fused_gru_cell_backward)
def _gru_backward(grad: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, keep, news, hidden, recalled = widened(workspace).chunk(5, 1)
    of_news = aten.tanh_backward(grad * (1 - keep), news)
    shared = [
        aten.sigmoid_backward(of_news * recalled, reset),
        aten.sigmoid_backward(grad * (hidden - news), keep),
    ]
    of_gates = [torch.cat([*shared, last], 1) for last in (of_news, of_news * reset)]
    of_biases = [each.sum(0) if has_bias else None for each in of_gates]
    return _narrowed(grad, *of_gates, grad * keep, *of_biases)


# PyTorch can tell the shapes of these only by running them on a GPU.
for _name, _function in ("gru_cell", _gru), ("gru_cell_backward", _gru_backward):
    if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::_thnn_fused_{_name}", "Meta"):
        torch.library.register_fake(f"aten::_thnn_fused_{_name}", _function)
