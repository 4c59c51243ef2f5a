"""Why a case may differ from eager mode. Each excuse checks as much as can still be checked."""

import re

import torch
from torch.utils._pytree import tree_map

from .outcomes import Outcome, difference_in_values, in_eager_mode, in_float64

_EXCUSES = []


def excuse(case, ours, eager):
    """The first reason that holds, or None."""
    for ops, holds in _EXCUSES:
        if re.fullmatch(ops, case.op.removeprefix("nn.functional.")) and holds(case, ours, eager):
            return " ".join(holds.__doc__.split())
    return None


def _excuses(ops):
    return lambda holds: _EXCUSES.append((ops, holds))


def _is_finite(tensors):
    return all(tensor.isfinite().all() for tensor in tensors)


@_excuses("(new_)?empty.*")
def _uninitialized(case, ours, eager):
    """New memory has undefined contents."""
    return ours.results[0].shape == eager.results[0].shape


@_excuses("resize_(as_)?")
def _grown(case, ours, eager):
    """Memory past the old elements has undefined contents."""
    found, expected = (
        each.results[0].flatten()[: case.tensors[0].numel()] for each in (ours, eager)
    )
    return not difference_in_values(Outcome([], [found]), Outcome([], [expected]))


@_excuses("byte|char|short|int|long")
def _out_of_range(case, ours, eager):
    """The cast of NaN or an infinity to an integer is undefined."""
    is_defined = case.tensors[0].isfinite()
    return torch.equal(ours.results[0][is_defined], eager.results[0][is_defined])


@_excuses("masked.logsumexp|l(og|in)space.*")
def _too_large(case, ours, eager):
    """The cast of a float that no integer can hold is undefined. An x86 gives the least one."""
    [found], [expected] = ours.results, eager.results
    if expected.dtype != torch.int64:
        return False
    return bool(((found == expected) | (expected == torch.iinfo(torch.int64).min)).all())


@_excuses("topk|sort|argsort|msort")
def _ties(case, ours, eager):
    """The order of equal elements is undefined, unless a stable sort is asked for."""
    (tensor, *args), kwargs = case.arguments(case.tensors)
    if kwargs.get("stable") or tensor.unique().isfinite().sum() == tensor.numel():
        return False
    args = args[1:] if case.op == "topk" else args
    dim = kwargs.get("dim", args[0] if args else -1)

    def elements(outcome):
        found = [each for each in outcome.results if case.op != "argsort"][:1]
        if case.op != "msort":
            found.append(tensor.gather(dim, outcome.results[-1]))
        return Outcome([], found)

    return not difference_in_values(elements(ours), elements(eager))


@_excuses("kthvalue")
def _equal_candidates(case, ours, eager):
    """Which of several equal elements it points at is undefined."""
    (tensor, _, *args), kwargs = case.arguments(case.tensors)
    dim, (values, indices) = kwargs.get("dim", args[0] if args else -1), ours.results
    indices = indices if indices.ndim == tensor.ndim else indices.unsqueeze(dim)
    found = Outcome([], [values, tensor.gather(dim, indices).view_as(values)])
    has_ties = tensor.unique().isfinite().sum() < tensor.numel()
    return has_ties and not difference_in_values(found, Outcome([], [eager.results[0]] * 2))


@_excuses(r"fft\..*|stft")
def _spoilt_transforms(case, ours, eager):
    """In a transform of an infinity or a NaN, the algorithm decides how far it spreads."""
    spoilt = case.converted(lambda tensor: torch.where(tensor.isfinite(), tensor, torch.nan))
    is_sound = in_eager_mode(spoilt).results[0].isfinite()
    if re.match("fft.(h|ir)fft", case.op):  # Eager's may skip the terms whose cosine is 0.
        dims = case.arguments(case.tensors)[1].get("dim")
        last = -1 if dims is None else dims if isinstance(dims, int) else dims[-1]
        is_sound &= is_sound.all(last, keepdim=True)
    pair = (Outcome([], [each.results[0][is_sound]]) for each in (ours, eager))
    return not _is_finite(case.tensors) and not difference_in_values(*pair)


@_excuses("special.*_polynomial_.*")
def _never_written(case, ours, eager):
    """For NaN, eager may return a variable that it has not set."""
    [found], [expected] = ours.results, eager.results
    is_excused = case.tensors[0].isnan() & found.isnan()
    lenient = Outcome(ours.inputs, [torch.where(is_excused, expected, found)])
    return not difference_in_values(lenient, eager, in_float64(case))


@_excuses(".*(var|std|_norm).*")
def _infinite_statistics(case, ours, eager):
    """Eager's running mean of an infinity is NaN, where the true one is infinite."""

    def blurred(found, expected):
        return torch.where(found.isinf() & expected.isnan(), expected, found)

    lenient = Outcome(*tree_map(blurred, list(vars(ours).values()), list(vars(eager).values())))
    is_alike = not difference_in_values(lenient, eager, in_float64(case))
    return is_alike and not _is_finite(case.tensors)


@_excuses("multi_head_attention_forward|scaled_dot_product_attention")
def _ill_conditioned(case, ours, eager):
    """The exact result moves as far if the inputs move by a few ULP."""
    generator = torch.Generator().manual_seed(0)

    def nudged(tensor):
        if not tensor.is_floating_point():
            return tensor
        noise = torch.randn(tensor.shape, generator=generator, dtype=torch.float64)
        return tensor * (1 + 2 * torch.finfo(tensor.dtype).eps * noise)

    return not difference_in_values(ours, in_float64(case.converted(nudged)), in_float64(case))
