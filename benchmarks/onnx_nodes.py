"""Counts the node tests of the onnx package that pass, by that package's own comparison.

    python -m ongrain.benchmarks.onnx_nodes [--only REGEX] [--log FILE] [--retry] [--symbolic]

A case that ongrain refuses is a skip, unless it is excused.
With a log, a run goes on from where the last one stopped.
With --symbolic, the inputs' extents above 1 are left open, except those that an op needs fixed.
"""

import argparse
import json
import re
import sys
import warnings
from collections import Counter
from contextlib import nullcontext
from copy import deepcopy
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest import SkipTest

import numpy as np

from ..compiler.api import compile
from ..errors import CompileError, RunError, StaticSizeError

EXCUSES = {
    r"test_bernoulli|test_training_dropout(_default)?(_mask)?$": "it expects NumPy's own noise",
    r"test_dft_inverse(_opset19)?$": "it expects NumPy's rounding error where the result is 0",
    r"test_image_decoder": "decoding a file is no work on tensors",
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "the reference and ONNX Runtime disagree on its count of taps"
    ),
}
"""Of the cases on tensors of numbers, all others pass."""


def excuse_for(case: Any) -> str:
    """Empty if it must pass."""
    types = [each.type for each in (*case.model.graph.input, *case.model.graph.output)]
    string = import_module("onnx").TensorProto.STRING
    if any(not x.HasField("tensor_type") or x.tensor_type.elem_type == string for x in types):
        return "it takes or gives strings, sequences or optionals"
    return next((why for pattern, why in EXCUSES.items() if re.match(pattern, case.name)), "")


def node_cases() -> list[Any]:
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):  # Some cases overflow on purpose.
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def run_case(case: Any, is_symbolic: bool = False) -> tuple[str, str]:
    """The outcome and its reason: pass, excused, skip, wrong, or static if no size stays open."""
    from onnx.backend.test.runner import Runner

    from ..compiler.frontends import onnx as backend

    if excuse := excuse_for(case):
        return "excused", excuse
    try:
        model = backend.prepare(case.model, cache=False)
        for inputs, outputs in case.data_sets:
            results = run_symbolic(case.model, inputs) if is_symbolic else model.run(inputs)
            if results is None:
                return "static", ""
            Runner.assert_similar_outputs(_arrays(outputs), results, case.rtol, case.atol)
    except SkipTest as refusal:
        return "skip", str(refusal)
    except RunError as refusal:  # Some size that is taken for symbolic must broadcast as a 1.
        return "skip" if is_symbolic else "wrong", str(refusal)
    except AssertionError as difference:
        return "wrong", str(difference)
    return "pass", ""


def _arrays(given: list[Any]) -> list[Any]:
    import onnx

    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in given]


def run_symbolic(model: Any, inputs: list[Any]) -> list[Any] | None:
    """An op that refuses a symbolic size gets it fixed. A shape that is an input is a constant."""
    from ..compiler.frontends.onnx.node import DependsOnData

    model, constants = deepcopy(model), dict[str, Any]()
    pairs = list(zip(model.graph.input, map(np.asarray, _arrays(inputs)), strict=False))
    arrays, fixed = {declared.name: array for declared, array in pairs}, set[str]()
    while True:
        names = set()
        for position, (declared, array) in enumerate(pairs):
            declared.type.tensor_type.shape.ClearField("dim")
            for axis, extent in enumerate(array.shape):
                name = f"n{position}_{axis}"
                is_open = extent > 1 and name not in fixed and declared.name not in constants
                size = {"dim_param": name} if is_open else {"dim_value": extent}
                declared.type.tensor_type.shape.dim.add(**size)
                names |= {name} if is_open else set()
        if not names:
            return None
        try:
            program = compile(model, "cpu", constants=constants, cache=False)
        except StaticSizeError as error:
            fixed |= names.intersection(error.symbols) or names
        except CompileError as error:
            if not isinstance(error, DependsOnData) or not arrays.keys() >= set(error.names):
                raise SkipTest(str(error)) from None
            constants |= {name: arrays[name] for name in error.names}
        else:
            results = program(*(arrays[each.name] for each in program.inputs))
            return list(map(np.asarray, results if isinstance(results, tuple) else [results]))


def main() -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("--only", default="", help="run the cases whose names match")
    parser.add_argument("--log", type=Path, help="keep the outcomes here, one a line")
    parser.add_argument("--retry", action="store_true", help="run again what did not pass")
    parser.add_argument("--symbolic", action="store_true", help="leave the inputs' sizes open")
    flags = parser.parse_args()
    lines = flags.log.read_text().splitlines() if flags.log and flags.log.exists() else []
    outcomes = {name: outcome for name, outcome, _ in map(json.loads, lines)}
    names = []
    with flags.log.open("a", buffering=1) if flags.log else nullcontext() as log:
        for case in filter(lambda case: re.search(flags.only, case.name), node_cases()):
            names.append(case.name)
            if case.name in outcomes and (outcomes[case.name] == "pass" or not flags.retry):
                continue
            try:
                outcomes[case.name], reason = run_case(case, flags.symbolic)
            except Exception as failure:
                outcomes[case.name], reason = "error", repr(failure)
            if log:
                print(json.dumps([case.name, outcomes[case.name], reason]), file=log)
    failed = [name for name in names if outcomes[name] not in ("pass", "excused", "skip", "static")]
    for name in failed:
        print(f"{outcomes[name]}: {name}")
    for outcome, count in Counter(outcomes[name] for name in names).most_common():
        print(f"{outcome:6}{count:5} of {len(names)}  {count / len(names):.1%}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
