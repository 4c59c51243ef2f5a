"""What a call did, and whether two calls did the same."""

from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch.utils._pytree import tree_leaves

TOLERANCES = {
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.half: (1e-3, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-7, 1e-7),
}
"""Relative and absolute. They are the defaults of torch.testing."""


@dataclass
class Outcome:
    inputs: list
    """As the call left them."""
    results: list
    gradients: list = ()

    def values(self):
        for kind in "results", "inputs", "gradients":
            for position, value in enumerate(getattr(self, kind)):
                yield f"{kind}[{position}]", value

    def aliases(self):
        """For each result, the first tensor in the same memory, and how far on the result lies."""
        tensors = {name: each for name, each in self.values() if _has_memory(each)}
        homes = {}
        for name in sorted(tensors):
            homes.setdefault(tensors[name].untyped_storage().data_ptr(), name)
        found = {}
        for name, tensor in tensors.items():
            home = homes[tensor.untyped_storage().data_ptr()]
            if home != name and name.startswith("results") and not home.startswith("gradients"):
                found[name] = home, tensor.data_ptr() - tensors[home].data_ptr(), _steps(tensor)
        return found


def observe(function, cases, context=nullcontext):
    """`function` takes all the cases' tensors, and returns a list with each case's results."""
    inputs = [case.inputs() for case in cases]
    torch.default_generator.manual_seed(0)
    with context(), torch.inference_mode("inference" in cases[0].mode):
        results = function(*(tensor for tensors in inputs for tensor in tensors))
    outcomes = [Outcome(*pair) for pair in zip(inputs, map(tree_leaves, results), strict=True)]
    ends = [result for outcome in outcomes for result in outcome.results if _is_tracked(result)]
    starts = [tensor for tensors in inputs for tensor in tensors if tensor.requires_grad]
    if ends and starts:
        weights = list(map(_weights, ends))
        with context():
            found = iter(torch.autograd.grad(ends, starts, weights, allow_unused=True))
    for outcome in outcomes:
        tracked = [tensor for tensor in outcome.inputs if tensor.requires_grad]
        gradients = [next(found) if ends else None for _ in tracked]
        outcome.gradients = [
            torch.zeros_like(tensor) if gradient is None else gradient
            for tensor, gradient in zip(tracked, gradients, strict=True)
        ]
    return outcomes


def in_eager_mode(case, context=nullcontext):
    return observe(lambda *tensors: [case(*tensors)], [case], context)[0]


def in_float64(case):
    try:
        return in_eager_mode(case.in_float64())
    except RuntimeError:
        return None


def _weights(result):
    """Unequal, and exact in every float."""
    return ((torch.arange(result.numel()) * 7 % 23 - 10.5) / 8).view(result.shape).to(result.dtype)


def _is_tracked(value):
    return torch.is_tensor(value) and value.requires_grad and value.layout == torch.strided


def _has_memory(value):
    is_dense = torch.is_tensor(value) and value.layout == torch.strided
    return is_dense and value.numel() > 0 and not value._is_zerotensor()


def _steps(tensor):
    return [step for step, extent in zip(tensor.stride(), tensor.shape, strict=True) if extent > 1]


def difference_in_form(ours, eager):
    """In anything but the elements of tensors."""
    if len(ours.results) != len(eager.results):
        return f"{len(ours.results)} results, not {len(eager.results)}"
    for (name, found), (_, expected) in zip(ours.values(), eager.values(), strict=True):
        if _form(found) != _form(expected):
            return f"{name} is {_form(found)}, not {_form(expected)}"
    if ours.aliases() != eager.aliases():
        return f"the aliases are {ours.aliases()}, not {eager.aliases()}"
    return None


def _form(value):
    if not torch.is_tensor(value):
        return repr(value)
    return f"{value.dtype}{list(value.shape)}, {value.layout}"


def has_same_strides(ours, eager):
    pairs = zip(ours.results, eager.results, strict=True)
    return all(_steps(found) == _steps(expected) for found, expected in pairs if _has_memory(found))


def difference_in_values(ours, eager, exact=None):
    """With the outcome in f64, an element may also be about as near to that as eager's worst."""
    truths = dict(exact.values()) if exact else {}
    for (name, found), (_, expected) in zip(ours.values(), eager.values(), strict=True):
        if not torch.is_tensor(expected):
            continue
        tolerance = TOLERANCES.get(expected.dtype.to_real(), (0, 0))
        has_truth = name in truths and any(tolerance) and truths[name].shape == expected.shape
        found, expected = _plain(found), _plain(expected)
        is_right = _is_close(found, expected, *tolerance)
        if has_truth:
            truth = _plain(truths[name])
            errors = (expected - truth).abs().nan_to_num(0, 0)
            slack = 2 * errors.max().item() if errors.numel() else 0
            is_right |= _is_close(found, truth, tolerance[0], tolerance[1] + slack)
        if not is_right.all():
            at = tuple((~is_right).nonzero()[0].tolist())
            count = f"{int((~is_right).sum())} of {is_right.numel()}"
            return f"{name}{list(at)} is {found[at].item()}, not {expected[at].item()} ({count})"
    return None


def _plain(tensor):
    tensor = tensor.detach().to_dense().resolve_conj()
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return tensor.double() if tensor.is_floating_point() else tensor


def _is_close(found, expected, relative, absolute):
    if not found.is_floating_point():
        return found == expected
    return torch.isclose(found, expected, relative, absolute, equal_nan=True)
