"""Imports a source, and runs the result with upstream's own lowering rather than ongrain's."""

import ctypes

import numpy as np
import pytest
from torch_mlir.dialects import linalg
from torch_mlir.execution_engine import ExecutionEngine

from ongrain.compiler.frontends import Source
from ongrain.compiler.options import Options
from ongrain.dialects.context import mlir_context
from ongrain.dialects.support.elements import dtype_of
from ongrain.dialects.support.entry import RESULTS, UNSIGNED, entry_function, signature_attributes
from ongrain.dialects.support.mlir import ir
from ongrain.dialects.support.ops import name_of, nested_ops
from ongrain.passes.importing.import_stablehlo import ImportStablehlo
from ongrain.passes.importing.import_tosa import ImportTosa
from ongrain.passes.importing.select_entry import SelectEntry
from ongrain.passes.importing.shapes.specialize_shapes import SpecializeShapes
from ongrain.passes.support.signature import signature_types
from ongrain.passes.support.upstream import run_upstream

IMPORTED_DIALECTS = {"func", "linalg", "tensor", "arith", "math", "scf", "affine", "cf"}
TO_BUFFERS = (
    "one-shot-bufferize{bufferize-function-boundaries"
    " function-boundary-type-conversion=identity-layout-map}",
    "buffer-results-to-out-params{modify-public-functions}",
)
TO_LLVM = (
    "convert-linalg-to-loops",
    "expand-strided-metadata",
    "lower-affine",
    "convert-scf-to-cf",
    "convert-math-to-libm",
    "convert-to-llvm",
    "reconcile-unrealized-casts",
)


@pytest.fixture
def context():
    with mlir_context() as context:
        yield context


@pytest.fixture
def imported(context):
    """The module that the import passes leave, after checking what they promise of it."""
    alive = []  # An op does not keep its module from being freed.

    def import_source(given, **options):
        source = Source.read(given)
        with source.diagnostics():
            alive.append(module := source.parse())
            Options(**{"target": "cpu", **options}).apply(module)
            for step in SelectEntry(), SpecializeShapes(), ImportStablehlo(), ImportTosa():
                step.apply(module)
                module.operation.verify()
        for op in nested_ops(module.operation):
            assert name_of(op).partition(".")[0] in IMPORTED_DIALECTS
            for value in (*op.operands, *op.results):
                assert "?" not in str(value.type) and "ui" not in str(value.type)
        return module

    return import_source


@pytest.fixture
def evaluate(imported):
    def run(given, *arrays, **options):
        module = imported(given, example_inputs=arrays, **options)
        function = entry_function(module)
        results = [
            np.empty(tensor.shape, dtype_of(tensor.element_type, UNSIGNED in entry))
            for tensor, entry in zip(
                signature_types(function, RESULTS),
                signature_attributes(function, RESULTS),
                strict=True,
            )
        ]
        function.attributes["llvm.emit_c_interface"] = ir.UnitAttr.get()
        for side in "arg_attrs", "res_attrs":
            del function.attributes[side]
        run_upstream(module, *TO_BUFFERS)
        _copy_with_loops(function)
        run_upstream(module, *TO_LLVM)
        buffers = [*(np.array(array, order="C") for array in arrays), *results]
        descriptors = [_descriptor(buffer) for buffer in buffers]
        pointers = [ctypes.pointer(ctypes.c_void_p(each.ctypes.data)) for each in descriptors]
        ExecutionEngine(module, opt_level=0).invoke("main", *pointers)
        return results

    return run


def _copy_with_loops(function):
    """A strided memref.copy would call a runtime library that the wheel lacks."""
    for op in [op for op in nested_ops(function) if name_of(op) == "memref.copy"]:
        with ir.InsertionPoint(op):
            linalg.copy(op.operands[0], outs=[op.operands[1]])
        op.erase()


def _descriptor(array):
    strides = [step // array.itemsize for step in array.strides]
    return np.array([array.ctypes.data, array.ctypes.data, 0, *array.shape, *strides], np.int64)
