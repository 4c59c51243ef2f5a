"""docs/report.schema.json follows the report's classes. Running this file rewrites it."""

import json
from dataclasses import is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import get_args, get_origin, get_type_hints

import pytest

import ongrain
from ongrain.compiler.report import Report

DOCS = Path(__file__).parents[2] / "docs"
SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}


def schema_of(kind):
    if is_dataclass(kind):
        properties = {name: schema_of(hint) for name, hint in get_type_hints(kind).items()}
        return {"type": "object", "properties": properties, "required": list(properties)}
    if get_origin(kind) is UnionType:
        return {"anyOf": list(map(schema_of, get_args(kind)))}
    if get_origin(kind) is list:
        return {"type": "array", "items": schema_of(*get_args(kind))}
    return {"type": SCALARS[kind]}


def report_schema():
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "ongrain's report",
        "description": "report.md explains each key. Later versions may add keys.",
        **schema_of(Report),
    }


def test_the_schema_is_the_reports():
    assert json.loads((DOCS / "report.schema.json").read_text()) == report_schema()


def test_the_manual_explains_every_key():
    manual = (DOCS / "report.md").read_text() + (DOCS / "simulator.md").read_text()
    pending = [report_schema()]
    for part in pending:
        pending += [*part.get("properties", {}).values(), *part.get("anyOf", ())]
        pending += [part["items"]] if "items" in part else []
        assert [key for key in part.get("required", ()) if f"`{key}`" not in manual] == []


@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_a_report_meets_the_schema(target):
    jsonschema = pytest.importorskip("jsonschema")
    program = ongrain.compile(DOCS.parent / "examples/inner_concat.mlir", target, fusion="off")
    report = json.loads(json.dumps(program.report.to_dict()))
    assert report["copies"] and report["concats"]
    jsonschema.validate(report, report_schema())


if __name__ == "__main__":
    (DOCS / "report.schema.json").write_text(json.dumps(report_schema(), indent=2) + "\n")
