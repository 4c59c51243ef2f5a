"""Inputs that share memory, or whose memory does not show their values."""

import numpy as np
import pytest

import ongrain

torch = pytest.importorskip("torch")

from ongrain.compiler.frontends.pytorch import history  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:ongrain")


def numbered(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32).reshape(shape) + 1


def check(function, *makers):
    """One compiled function takes the inputs of each maker in turn."""
    run = torch.compile(function, backend="ongrain")
    for make in makers:
        ours, theirs = make(), make()
        torch.testing.assert_close((run(*ours), ours), (function(*theirs), theirs))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.view(torch.int32),
        lambda x: x[1:].view(torch.int16).t(),
        lambda x: torch.view_as_complex(x).imag,
        lambda x: torch._neg_view(x),
    ],
)
def test_a_view_of_another_type_is_read_before_its_base_changes(view):
    def function(x):
        y = view(x) * 2
        x.add_(1)
        return y

    check(function, lambda: [numbered(3, 2)])


def windows(first, second):
    return lambda: [(whole := numbered(12))[first : first + 4], whole[second : second + 4]]


def separate():
    return numbered(4), -numbered(4)


def through_numpy():
    whole = numbered(6).numpy()
    return torch.from_numpy(whole[:4]), torch.from_numpy(whole[2:])


def as_integers():
    return (x := numbered(4)), x.view(torch.int32)


def add_then_read(x, y):
    x.add_(1)
    return y * 2


@pytest.mark.parametrize(
    "makers",
    [
        [separate, windows(0, 2), through_numpy, separate],
        [windows(0, 2), windows(1, 2), windows(0, 6), separate],
        [through_numpy],
        [as_integers],
    ],
)
def test_overlaps_that_were_not_traced(makers):
    with pytest.warns(UserWarning, match=r"test_aliasing.py:\d+.*x and y share memory"):
        check(add_then_read, *makers)


def test_such_an_overlap_without_fallback():
    run = torch.compile(add_then_read, backend="ongrain", options={"fallback": False})
    run(*separate())
    with pytest.raises(ongrain.CompileError, match=r"(?s)x and y share memory.*pass a copy"):
        run(*windows(0, 2)())


def test_parts_of_one_tensor_that_do_not_overlap_are_compiled():
    check(add_then_read, windows(0, 4), windows(8, 1), separate)
    assert len(history()) == 1
    torch.compiler.reset()
    check(add_then_read, *[lambda: [(x := numbered(8))[::2], x[1::2]]] * 2)


def test_the_gradient_of_sgn_has_no_memory():
    x = numbered(3, 2).requires_grad_()
    torch.compile(lambda x: x.sin() * 2, backend="ongrain")(x).sgn().sum().backward()
    assert x.grad.tolist() == [[0, 0]] * 3


def test_a_program_takes_a_zero_tensor():
    program = ongrain.compile(torch.nn.Sigmoid(), "cpu", [numbered(3, 2)])
    program(numbered(3, 2))
    np.testing.assert_array_equal(program(torch._efficientzerotensor((3, 2))), 0.5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: [torch._neg_view(numbered(3, 2))],
        lambda: [(numbered(3, 2) * (1 + 2j)).conj().imag],
        lambda: [numbered(3, 2).as_subclass(Tagged)],
    ],
)
def test_an_input_with_a_flag_is_changed(make):
    check(lambda x: (x.t() * 3, x.add_(1) * 2), make)


class Tagged(torch.Tensor):
    pass


def test_a_subclass_that_wraps_tensors():
    from torch.testing._internal.two_tensor import TwoTensor

    pair = TwoTensor(numbered(3, 2), -numbered(3, 2))
    found = torch.compile(add_then_read, backend="ongrain")(pair, pair.clone())
    torch.testing.assert_close([pair.b, found.b], [1 - numbered(3, 2), -2 * numbered(3, 2)])
