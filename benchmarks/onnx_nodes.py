"""Counts the node tests of the onnx package that pass, by that package's own comparison.

    python -m ongrain.benchmarks.onnx_nodes [--only REGEX] [--log FILE] [--retry]

A case that ongrain refuses is a skip. With a log, a run goes on from where the last one stopped.
"""

import argparse
import json
import re
import sys
import warnings
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest import SkipTest


def node_cases() -> list[Any]:
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):  # Some cases overflow on purpose.
        return sorted(load_model_tests(kind="node"), key=lambda case: case.name)


def run_case(case: Any) -> tuple[str, str]:
    """The outcome, which is pass, skip or wrong, and its reason."""
    import onnx
    from onnx.backend.test.runner import Runner

    from ..compiler.frontends import onnx as backend

    try:
        model = backend.prepare(case.model, cache=False)
        for inputs, outputs in case.data_sets:
            expected = [
                onnx.numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each
                for each in outputs
            ]
            Runner.assert_similar_outputs(expected, model.run(inputs), case.rtol, case.atol)
    except SkipTest as refusal:
        return "skip", str(refusal)
    except AssertionError as difference:
        return "wrong", str(difference)
    return "pass", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").splitlines()[0])
    parser.add_argument("--only", default="", help="run the cases whose names match")
    parser.add_argument("--log", type=Path, help="keep the outcomes here, one a line")
    parser.add_argument("--retry", action="store_true", help="run again what did not pass")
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
                outcomes[case.name], reason = run_case(case)
            except Exception as failure:
                outcomes[case.name], reason = "error", repr(failure)
            if log:
                print(json.dumps([case.name, outcomes[case.name], reason]), file=log)
    failed = [name for name in names if outcomes[name] not in ("pass", "skip")]
    for name in failed:
        print(f"{outcomes[name]}: {name}")
    for outcome, count in Counter(outcomes[name] for name in names).most_common():
        print(f"{outcome:6}{count:5} of {len(names)}  {count / len(names):.1%}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
