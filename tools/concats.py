"""The survey of concats: what became of each, in one model or many, and what that saved."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from ..compiler.report import ConcatReport
from .tables import format_bytes, format_shape, print_table

BASELINE = "a kernel for each concat that reads and writes its bytes"
_SUMMED = "operands", "bytes", "launches_saved", "bytes_saved"

Survey = Mapping[Path, Sequence[ConcatReport]]


def print_concats(concats: Sequence[ConcatReport]) -> None:
    headings = ["line", "<concat", "axis", "<outer-\nmost", "oper-\nands", "bytes", "<lowering"]
    rows = [
        [
            _line_or_node(each.location),
            format_shape(each.shape),
            str(each.axis),
            "yes" if each.outermost else "no",
            str(each.operands),
            format_bytes(each.bytes),
            each.lowering,
            str(each.launches_saved),
            format_bytes(each.bytes_saved),
        ]
        for each in concats
    ]
    print_table([*headings, "launches\nsaved", "bytes\nsaved"], rows, gap=1)


def print_survey(survey: Survey) -> None:
    for path, concats in survey.items():
        print(f"{path}\n")
        if concats:
            print_concats(concats)
        _print_totals(concats)
    if len(survey) > 1:
        print("In all\n")
        _print_totals(_all(survey))
    print(f"Savings are against {BASELINE}.")


def survey_as_json(survey: Survey) -> str:
    files = [
        {"file": str(path), "concats": list(map(asdict, concats)), "totals": _totals(concats)}
        for path, concats in survey.items()
    ]
    whole = {"baseline": BASELINE, "files": files, "totals": _totals(_all(survey))}
    return json.dumps(whole, indent=2)


def _line_or_node(location: str) -> str:
    found = re.search(r":(\d+):\d+$|, node '(.*)'$", location)
    return found[1] or found[2] if found else ""


def _all(survey: Survey) -> list[ConcatReport]:
    return [concat for concats in survey.values() for concat in concats]


def _totals(concats: Sequence[ConcatReport]) -> dict[str, int]:
    counts = {"concats": len(concats), "outermost": sum(each.outermost for each in concats)}
    return counts | {name: sum(getattr(each, name) for each in concats) for name in _SUMMED}


def _print_totals(concats: Sequence[ConcatReport]) -> None:
    totals = _totals(concats)
    print(
        f"concats: {totals['concats']}, outermost: {totals['outermost']}, "
        f"launches saved: {totals['launches_saved']}, "
        f"bytes saved: {format_bytes(totals['bytes_saved'])}\n"
    )
