"""Whole programs reach the normal form, and still give their expected results."""

import re
from pathlib import Path

import numpy as np
import pytest

from ongrain.compiler.frontends import Source
from ongrain.compiler.options import Options
from ongrain.dialects.support.constants import constant_array
from ongrain.dialects.support.elements import DTYPES
from ongrain.dialects.support.entry import entry_function
from ongrain.dialects.support.mlir import ir
from ongrain.dialects.support.ops import body_of, name_of, terminator_of
from ongrain.passes.importing.import_stablehlo import ImportStablehlo
from ongrain.passes.importing.import_tosa import ImportTosa
from ongrain.passes.importing.select_entry import SelectEntry
from ongrain.passes.importing.shapes.specialize_shapes import SpecializeShapes

SHARED = Path(__file__).resolve().parents[4] / "shared"


def shared(pattern):
    absent = pytest.param(None, marks=pytest.mark.skip(reason=f"shared/{pattern} is absent"))
    return [pytest.param(path, id=path.stem) for path in sorted(SHARED.glob(pattern))] or [absent]


@pytest.fixture
def imported(context, normal_form):
    def run(module):
        for step in SelectEntry(), SpecializeShapes(), ImportStablehlo(), ImportTosa():
            step.run(module)
        return normal_form(module)

    return run


@pytest.mark.parametrize("path", shared("workloads/*.mlir"))
def test_workloads_move_data_by_views_and_concats_alone(imported, path):
    program = imported(Source.read(path).parse())
    assert program.ops
    assert not re.search(r"\^bb0.*\n\s*linalg.yield", program.text), "a generic only copies"


@pytest.mark.parametrize("path", shared("models/*.tosa.mlir"))
def test_models(imported, path):
    data = np.load(str(path).replace(".tosa.mlir", ".npz"))
    module = Source.read(path).parse()
    Options(target="cpu", example_inputs=[data["input"]]).apply(module)
    [found] = imported(module)(data["input"])
    np.testing.assert_allclose(found, data["expected"], rtol=1e-3, atol=1e-6)


def open_up(module):
    """Turns a conformance program's inputs into arguments. Gives them, and the expected values."""
    main, arrays = entry_function(module), {"inputs": [], "expected": []}
    for function in module.body:
        if (name := function.attributes["sym_name"].value) in arrays:
            returned = terminator_of(body_of(function)).operands
            arrays[name] = [constant_array(value.owner).copy() for value in returned]
    for op in reversed(list(block := body_of(main))):
        if name_of(op) == "func.call" and op.attributes["callee"].value == "inputs":
            for result in op.results:
                result.replace_all_uses_with(block.add_argument(result.type, op.location))
        elif name_of(op) == "stablehlo.custom_call" and not op.results:
            op.erase()
    results = main.attributes["function_type"].value.results
    signature = ir.FunctionType.get([argument.type for argument in block.arguments], results)
    main.attributes["function_type"] = ir.TypeAttr.get(signature)
    return arrays["inputs"], arrays["expected"]


def signless(array):
    return array.view(f"i{array.itemsize}") if array.dtype.kind == "u" else array


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", shared("conformance/stablehlo/core/*") + shared("conformance/stablehlo/windows/*")
)
def test_conformance(imported, path):
    module = Source.read(path).parse()
    inputs, expected = open_up(module)
    for found, wanted in zip(imported(module)(*map(signless, inputs)), expected, strict=True):
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(found, signless(wanted), strict=True)
        else:
            # NumPy rounds every step, where the programs' own reference does not.
            tolerance = {DTYPES["bf16"]: 3e-2, DTYPES["f16"]: 4e-3}.get(wanted.dtype, 1e-4)
            np.testing.assert_allclose(
                found.astype(float), wanted.astype(float), tolerance, tolerance
            )
