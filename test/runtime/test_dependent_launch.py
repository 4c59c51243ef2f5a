"""On cuda:sm_90a a kernel may start before the one before it has ended."""

import re
from dataclasses import replace

import pytest

import ongrain
from ongrain.compiler.program import Program
from ongrain.compiler.runtime.driver import open_device

from . import varying
from .device_arrays import captured, imitate_torch

HOPPER, USUAL = "cuda:sm_90a", varying.arguments(24, 4)


def fresh(target, change=lambda code: code):
    """A program that no driver has loaded yet."""
    program = varying.step(target)
    kernels = tuple(replace(each, code=change(each.code)) for each in program.kernels)
    return Program(replace(program._executable, kernels=kernels), program.report, None)


def test_each_kernel_but_the_first_is_one_on_that_target_alone(stand_in):
    for target in "cuda:sm_90", HOPPER:
        program = fresh(target)
        assert not stand_in.dependent_launches
        varying.check(program(*USUAL), *USUAL)
    assert stand_in.dependent_launches == len(program.kernels) - 1 > 1
    assert "griddepcontrol" not in "".join(k.code for k in fresh("cuda:sm_90").kernels)


def test_launches_that_become_empty(device):
    """The stand-in refuses to disable a node at either end of a programmatic edge."""
    if device.architecture != "sm_90":
        pytest.skip("needs a Hopper GPU")
    program = fresh(HOPPER)
    calls = [varying.arguments(*sizes) for sizes in varying.SIZES * 2]
    for results, arguments in [(program(*each), each) for each in calls]:
        varying.check(results, *arguments)


def test_a_captured_call_keeps_them(stand_in, monkeypatch):
    program, torch = fresh(HOPPER), imitate_torch(monkeypatch)
    arguments = [torch.tensor(each) for each in USUAL]
    varying.check(program(*arguments), *USUAL)
    with captured(torch.stream) as graphs:
        results = program(*arguments)
    with open_device() as device:
        device.launch_graph(graphs[1], torch.stream)
    varying.check(results, *USUAL)
    assert stand_in.dependent_launches == 2 * (len(program.kernels) - 1)


@pytest.mark.parametrize(
    ("pattern", "replacement", "error"),
    [
        (r"(?s)(griddepcontrol\.wait;)(.*)ret;", r"\2\1ret;", "access ahead of"),
        (r"ld\.global", "ld.global.nc", "nc may run ahead of"),
    ],
)
def test_simulating_finds_an_access_ahead_of_the_wait(pattern, replacement, error):
    varying.check(fresh(HOPPER).simulate(*USUAL).outputs, *USUAL)
    with pytest.raises(ongrain.RunError, match=error):
        fresh(HOPPER, lambda code: re.sub(pattern, replacement, code)).simulate(*USUAL)
