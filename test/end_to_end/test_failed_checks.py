"""A call that fails a check leaves the caller's donated arguments as they were."""

import numpy as np
import pytest
import torch

import ongrain

from .text import counted, function


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def set_row(cache, other, at):
    cache[at] = other[:1] * 2


def set_rows_of_two(cache, other, at):
    other[at % 4] = -1.0
    cache.index_copy_(0, at, other[:1] + 1)


def add_to_row(cache, other, at):
    cache.index_add_(0, at, other[:1])


def add_gathered(cache, other, at):
    cache += other[at]


def change_then_gather(cache, other, at):
    cache *= 3
    return other[at]


def scatter(cache, other, at):
    cache.scatter_(0, at.expand(1, 7), other)


def divide(cache, other, at):
    cache += torch.div(100, at - 9, rounding_mode="floor")


def tensors():
    return [torch.from_numpy(x) for x in counted((4, 7), (4, 7))]


@pytest.mark.parametrize(
    "step",
    [set_row, set_rows_of_two, add_to_row, add_gathered, change_then_gather, scatter, divide],
)
def test_mutated_tensors(step):
    compiled, given, expected = torch.compile(step, backend="ongrain"), tensors(), tensors()
    with pytest.raises(ongrain.RunError):
        compiled(*given, torch.tensor([9]))
    torch.testing.assert_close(given, expected, rtol=0, atol=0)
    compiled(*given, torch.tensor([2]))
    step(*expected, torch.tensor([2]))
    torch.testing.assert_close(given, expected, rtol=0, atol=0)


def test_a_check_of_what_an_update_leads_to_protects_the_next():
    def step(first, second, at):
        first[at] = 9.0
        second[first[:, 0].sum().long()[None]] = -1.0

    given, expected = tensors(), tensors()
    with pytest.raises(ongrain.RunError):
        torch.compile(step, backend="ongrain")(*given, torch.tensor([2]))
    with pytest.raises(IndexError):
        step(*expected, torch.tensor([2]))
    torch.testing.assert_close(given, expected, rtol=0, atol=0)


@pytest.mark.parametrize("step", [set_rows_of_two, add_gathered])
def test_on_a_gpu_no_kernel_before_the_one_check_is_given_a_result(step):
    examples = [*tensors(), torch.tensor([2])]
    executable = ongrain.compile(Calling(step), "cuda", examples)._executable
    before, check, after = executable.steps
    assert type(check).__name__ == "Check" and executable.donations and after
    used = {(b.space, b.position) for n in before for b in executable.kernels[n].buffers}
    assert used.isdisjoint(("input", donor) for donor in executable.donated)


def test_a_loop_that_fails_on_a_later_trip():
    body = """%zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %trips = arith.constant 5 : index
      %limit = arith.constant 3.0 : f32
      %last = scf.for %i = %zero to %trips step %one iter_args(%state = %x) -> <4x7> {
        %second = tensor.extract %state[%zero, %one] : <4x7>
        %fine = arith.cmpf olt, %second, %limit : f32
        cf.assert %fine, "too large"
        %next = arith.addf %state, %state : <4x7>
        scf.yield %next : <4x7>
      }
      return %last : <4x7>"""
    [x], [expected] = counted((4, 7)), counted((4, 7))
    with pytest.raises(ongrain.RunError, match="too large"):
        ongrain.compile(function("%x: <4x7>", body), target="cpu", donate=[0])(x)
    np.testing.assert_array_equal(x, expected)
