"""StableHLO's test programs, each under its own check.

Their inputs are constants. Here they become arguments, or constant folding would do the work.
"""

import re
from pathlib import Path

import numpy as np
import pytest

from ongrain.dialects.context import mlir_context
from ongrain.dialects.support.constants import constant_array
from ongrain.dialects.support.mlir import ir

from .checks import CHECKS
from .graph import tensor_type

PROGRAMS = Path(__file__).resolve().parents[3] / "shared" / "conformance" / "stablehlo"
QUICK_STEP = 12
CHECK = re.compile(r"(?m)^ *stablehlo\.custom_call @check\.(\w+)\((%\S+), (%\S+)\).*\n")

pytestmark = pytest.mark.skipif(not PROGRAMS.is_dir(), reason="shared/conformance is absent")


def programs(*groups):
    paths = [path for group in groups for path in sorted((PROGRAMS / group).glob("*.mlir"))]
    return [
        pytest.param(path, id=path.stem, marks=[pytest.mark.slow] if number % QUICK_STEP else [])
        for number, path in enumerate(paths)
    ]


def returned_constants(text):
    """What @inputs and @expected return."""
    with mlir_context():
        module = ir.Module.parse(text)
        return {
            name: [np.array(constant_array(value.owner)) for value in _last_op(function).operands]
            for function in module.body
            if (name := function.attributes["sym_name"].value) in ("inputs", "expected")
        }


def _last_op(function):
    return list(function.regions[0].blocks[0])[-1]


def with_arguments(text):
    """A source that returns what the program checks; its inputs; and each result's check."""
    constants = returned_constants(text)
    inputs, expected = constants.get("inputs", []), constants["expected"]
    holder = re.search(r"(%\w+)\S* = call @expected", text)[1]
    results, checks = [], []
    for check, result, reference in CHECK.findall(text):
        name, _, position = reference.partition("#")
        assert name == holder
        results.append(result)
        checks.append((CHECKS[check], expected[int(position or 0)]))

    def types(arrays):
        return [tensor_type(array.shape, array.dtype) for array in arrays]

    names = [f"%input{number}" for number in range(len(inputs))]
    arguments = ", ".join(map(": ".join, zip(names, types(inputs), strict=True)))
    returned = ", ".join(types(array for _, array in checks))
    passed = f"stablehlo.optimization_barrier {', '.join(names)} : {', '.join(types(inputs))}"
    text = re.sub(r"@main\(.*", f"@main({arguments}) -> ({returned}) {{", CHECK.sub("", text))
    text = re.sub(r"call @inputs.*", passed, text)
    text = re.sub(r"(?m)^    return .*", f"return {', '.join(results)} : {returned}", text, count=1)
    return text, inputs, checks


def assert_conforms(run, path):
    source, inputs, checks = with_arguments(path.read_text())
    assert checks
    for actual, (check, expected) in zip(run(source, *inputs), checks, strict=True):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
        with np.errstate(invalid="ignore"):
            wrong = ~np.asarray(check(actual, expected))
        assert not wrong.any(), f"{wrong.sum()} differ: {actual[wrong]}, not {expected[wrong]}"


BEYOND_3_ULP = {
    "cpu-cumsum_bfloat16_8_9": "the file rounds each partial sum to bf16",
    "simulator-cumsum_bfloat16_8_9": "the file rounds each partial sum to bf16",
    "cpu-random_gamma_float64_3_chlo": "fused multiply-adds move one result by 5 ULP",
    "simulator-random_gamma_float64_3_chlo": "fused multiply-adds move one result by 5 ULP",
    "simulator-tanh_float32_20_20": "the two tanh err on opposite sides of the true value",
}


@pytest.mark.parametrize("path", programs("core", "windows", "control"))
@pytest.mark.sweep
def test_program(run, path, request):
    if reason := BEYOND_3_ULP.get(request.node.callspec.id):
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    assert_conforms(run, path)
